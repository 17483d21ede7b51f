/* nvcc includes much of the C library in every file, so the lists go beyond the C standard. A test
 * holds them against what the installed nvcc really defines. */
#include "base/c_names.h"

#include "base/common.h"

#include <fnmatch.h>
#include <stdio.h>

/* Each list is shell patterns, separated by spaces. */
static const char keywords[] =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await "
    "co_return co_yield compl concept const const_cast consteval constexpr constinit continue "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float "
    "for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator "
    "or or_eq private protected public register reinterpret_cast requires restrict return short "
    "signed sizeof static static_assert static_cast struct switch template this thread_local throw "
    "true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void "
    "volatile while xor xor_eq char[0-9]*_t wchar_t size_t int[0-9]*_t uint[0-9]*_t "
    "threadIdx blockIdx blockDim gridDim warpSize";

static const char macros[] =
    "evt_* EVT_* cuda[A-Z]* CUDA* CU_* NULL NAN SNAN* INFINITY HUGE_VAL* MAXFLOAT EOF BUFSIZ NZERO "
    "NFDBITS E2BIG EL[23][A-Z]* EDOM EIO EADV EACCES EADDR* EAFNOSUPPORT EAGAIN EALREADY EBAD* "
    "EBFONT EBUSY ECANCELED ECHILD ECHRNG ECOMM ECONN* EDEAD* EDESTADDRREQ EDOTDOT EDQUOT EEXIST "
    "EFAULT EFBIG EHOST* EHWPOISON EIDRM EILSEQ EINPROGRESS EINTR EINVAL EIS[CDN]* EKEY* ELIB* "
    "ELNRNG ELOOP EMEDIUMTYPE EMFILE EMLINK EMSGSIZE EMULTIHOP ENAMETOOLONG ENAVAIL ENET* ENFILE "
    "ENO* ENXIO EOPNOTSUPP EOVERFLOW EOWNERDEAD EPERM EPFNOSUPPORT EPIPE EPROTO* ERANGE EREM* "
    "ERESTART ERFKILL EROFS ESHUTDOWN ESOCKTNOSUPPORT ESPIPE ESRCH ESRMNT ESTALE ESTRPIPE ETIME* "
    "ETOOMANYREFS ETXTBSY EUCLEAN EUNATCH EUSERS EWOULDBLOCK EXDEV EXFULL EXIT_* ADJ_* CLOCK_* "
    "CLOCKS_PER_SEC FD_SETSIZE FP_* L_ctermid L_cuserid L_tmpnam P_tmpdir MATH_ERR* MOD_* "
    "PTHREAD_* "
    "RENAME_* SEEK_* STA_* TIME_UTC TIMER_ABSTIME M_PI* M_[12]_*PI* M_E M_E[fl]* M_LN[12]* "
    "M_LOG[12]* M_SQRT[12]* *_ENDIAN BYTE_ORDER PIPE_BUF MAX_CANON MAX_INPUT WCONTINUED WEXITED "
    "WNOHANG WNOWAIT WSTOPPED WUNTRACED CHAR_BIT LONG_BIT WORD_BIT NL_*MAX errno linux unix "
    "math_errhandling stdin stdout stderr complex imaginary noreturn";

/* Each of these is followed by _MIN, _MAX or _WIDTH. */
static const char limits[] =
    "BOOL *CHAR *SHRT INT* UINT* WINT *LONG SIZE SSIZE PTRDIFF SIG_ATOMIC RAND PATH *NAME LINE TMP "
    "FOPEN IOV FLT DBL AIO_* BC_* COLL_* DELAYTIMER EXPR_NEST MB_* MQ_PRIO NGROUPS RE_DUP RTSIG "
    "SEM_VALUE XATTR_*";

/* Each of these may be followed by a suffix for another type, as in sinf. */
static const char maths[] =
    "acos acosh asin asinh atan atan2 atanh canonicalize cbrt ceil copysign cos cosh cospi "
    "cyl_bessel_i[01] [df]add [df]sub [df]mul [df]div [df]fma [df]sqrt drem erf erfc erfcinv erfcx "
    "erfinv exp exp10 exp2 expm1 fabs fdim fdivide finite floor fma fmax fmin fmaximum* fminimum* "
    "fmaxmag fminmag fmod frexp fromfp* ufromfp* gamma getpayload setpayload* hypot ilogb isinf "
    "isnan j[01n] y[01n] ldexp lgamma llogb llrint llround log log10 log1p log2 logb lrint lround "
    "modf nan nearbyint nextafter nextdown nexttoward nextup norm norm[34]d normcdf normcdfinv pow "
    "rcbrt remainder remquo rhypot rint rnorm rnorm[34]d round roundeven rsqrt scalb scalbln "
    "scalbn "
    "significand sin sincos sincospi sinh sinpi sqrt tan tanh tgamma totalorder* trunc";

static const char library[] =
    "main std FILE *_t *_r *_unlocked *_np *printf *scanf *rand48* ActTypes *_VERSION PATCH_LEVEL "
    "a64l l64a abort abs labs llabs aligned_alloc all alloca any arc4random* asctime assert* "
    "at_quick_exit atexit ato[fil] atoll atomic[A-Z]* ballot basename bcmp bcopy bsearch bzero "
    "calloc canonicalize_file_name clearenv clearerr clock clock64 clock_* close ctermid ctime "
    "cuserid daylight difftime dim3 div ldiv lldiv dysize *[efg]cvt exit explicit_bzero "
    "f32[a-z]*f* "
    "f64[a-z]*f* fclose* fd_mask fd_set fdopen feof ferror fflush ffs* fget[cps]* fileno "
    "f*lockfile "
    "fmemopen fopen* fpclassify fput[cs] fread free freopen* fseek* fsetpos* ftell* fwrite getc "
    "getchar getdate* getdelim getenv getline getloadavg getpt getsubopt getw gmtime grantpt index "
    "rindex initstate isalnum* isalpha* isascii isblank* iscanonical iscntrl* isctype isdigit* "
    "iseqsig isfinite isgraph* isgreater* isless* islower* isnormal isprint* ispunct* issignaling "
    "isspace* isunordered isupper* isxdigit* iszero itimerspec lcong48 seed48 libraryPropertyType "
    "*ll2double localtime make_*[1-4]* malloc max min [ul]max [ul]min *llmax *llmin mblen mbstowcs "
    "mbtowc memccpy memchr memcmp memcpy memfrob memmem memmove mempcpy memrchr memset mk*temp* "
    "mktime nanosleep obstack offsetof on_exit open open_memstream pclose perror popen posix_* "
    "program_invocation_* pselect pthread_* ptsname putc putchar putenv puts putw qsort quick_exit "
    "rand random random_data rawmemchr read realloc* realpath remove rename* rewind rpmatch "
    "secure_getenv select setbuf* setenv setlinebuf setstate setvbuf sigevent signbit signgam "
    "srand "
    "srandom stp*cpy strcase* strcat strchr* strcmp strcoll* strcpy strcspn strdup strerror* "
    "strfrom* strfry strftime* strlen strn* strpbrk strptime* strrchr strsep strsignal strspn "
    "strstr "
    "strto* strverscmp strxfrm* surf[123C]* tex[123C]* syncthreads_* system tempnam time timegm "
    "timelocal timer_* timespec* timeval timex timezone tm tmpfile* tmpnam toascii tolower* "
    "toupper* "
    "tzname tzset u_char u_int u_long u_short uint ulong ushort ungetc unlockpt unsetenv va_* "
    "valloc "
    "wcstombs wctomb write *char[1-4] *short[1-4] *int[1-4] *long[1-4] *long4_* float[1-4] "
    "double[1-4] double4_* CU[a-z]*";

/* Whether the name is one of the patterns followed by `suffix`. */
static bool matches(const char *name, const char *patterns, const char *suffix) {
    for (const char *word = patterns; *word; word += strspn(word, " ")) {
        const int length = (int)strcspn(word, " ");
        if (*word == *name || *word == '*' || *word == '[') {
            char pattern[64];
            snprintf(pattern, sizeof pattern, "%.*s%s", length, word, suffix);
            if (fnmatch(pattern, name, 0) == 0) return true;
        }
        word += length;
    }
    return false;
}

/* C keeps __x and _X for itself, and many of its own end in two underscores; none in three. */
static bool is_implementation_name(const char *name) {
    return fnmatch("_[A-Z_]*", name, 0) == 0 && fnmatch("*___", name, 0) != 0;
}

/* No library name ends in an underscore, which is why adding one settles a clash. */
static bool is_escaped(const char *name) {
    return name[strlen(name) - 1] == '_';
}

bool c_owns_name(const char *name) {
    if (is_implementation_name(name)) return true;
    if (is_escaped(name)) return false;
    return matches(name, keywords, "") || matches(name, macros, "") ||
           matches(name, limits, "_M[AI][XN]") || matches(name, limits, "_WIDTH");
}

bool c_owns_global_name(const char *name) {
    if (c_owns_name(name)) return true;
    if (is_escaped(name)) return false;
    return name[0] == '_' || matches(name, library, "") || matches(name, maths, "") ||
           matches(name, maths, "[fl]") || matches(name, maths, "f[136][0-9]*");
}
