/* nvcc includes much of the C library in every file, so the lists go beyond the C standard. A test
 * holds them against what the installed nvcc really defines. */
#include "base/c_names.h"

#include "base/base.h"

#include <fnmatch.h>

/* Each list is shell patterns, separated by spaces. */
static const char keywords[] =
    "alignas alignof and and_eq asm auto bitand bitor blockDim blockIdx bool break case catch "
    "char char[0-9]*_t class co_await co_return co_yield compl concept const const_cast consteval "
    "constexpr constinit continue decltype default delete do double dynamic_cast else enum "
    "explicit export extern false float for friend goto gridDim if inline int int[0-9]*_t long "
    "mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
    "register reinterpret_cast requires restrict return short signed size_t sizeof static "
    "static_assert static_cast struct switch template this thread_local threadIdx throw true try "
    "typedef typeid typename typeof typeof_unqual uint[0-9]*_t union unsigned using virtual void "
    "volatile warpSize wchar_t while xor xor_eq";

/* Those of C and CUDA, the prefixes of the runtime, and one for each shape of wgmma. */
static const char macros[] =
    "ADJ_ESTERROR ADJ_FREQUENCY ADJ_MAXERROR ADJ_MICRO ADJ_NANO ADJ_OFFSET* ADJ_SETOFFSET "
    "ADJ_STATUS ADJ_TAI ADJ_TICK ADJ_TIMECONST BIG_ENDIAN BUFSIZ BYTE_ORDER CHAR_BIT CLOCK_* "
    "CLOCKS_PER_SEC complex CU_UUID_HAS_BEEN_DEFINED CUDA* cuda[A-Z]* E2BIG EACCES EADDR* EADV "
    "EAFNOSUPPORT EAGAIN EALREADY EBAD* EBFONT EBUSY ECANCELED ECHILD ECHRNG ECOMM ECONN* EDEAD* "
    "EDESTADDRREQ EDOM EDOTDOT EDQUOT EEXIST EFAULT EFBIG EHOST* EHWPOISON EIDRM EILSEQ "
    "EINPROGRESS EINTR EINVAL EIO EISCONN EISDIR EISNAM EKEY* EL[23][A-Z]* ELIB* ELNRNG ELOOP "
    "EMEDIUMTYPE EMFILE EMLINK EMSGSIZE EMULTIHOP ENAMETOOLONG ENAVAIL ENETDOWN ENETRESET "
    "ENETUNREACH ENFILE ENOANO ENOBUFS ENOCSI ENODATA ENODEV ENOENT ENOEXEC ENOKEY ENOLCK ENOLINK "
    "ENOMEDIUM ENOMEM ENOMSG ENONET ENOPKG ENOPROTOOPT ENOSPC ENOSR ENOSTR ENOSYS ENOTBLK "
    "ENOTCONN ENOTDIR ENOTEMPTY ENOTNAM ENOTRECOVERABLE ENOTSOCK ENOTSUP ENOTTY ENOTUNIQ ENXIO "
    "EOF EOPNOTSUPP EOVERFLOW EOWNERDEAD EPERM EPFNOSUPPORT EPIPE EPROTO* ERANGE EREMCHG EREMOTE* "
    "ERESTART ERFKILL EROFS errno ESHUTDOWN ESOCKTNOSUPPORT ESPIPE ESRCH ESRMNT ESTALE ESTRPIPE "
    "ETIME* ETOOMANYREFS ETXTBSY EUCLEAN EUNATCH EUSERS EVT_* evt_* EWOULDBLOCK EXDEV EXFULL "
    "EXIT_FAILURE EXIT_SUCCESS FD_SETSIZE FP_FAST_FMA* FP_ILOGB* FP_INFINITE FP_INT_* FP_LLOGB* "
    "FP_NAN FP_NORMAL FP_SUBNORMAL FP_ZERO HUGE_VAL* INFINITY L_ctermid L_cuserid L_tmpnam linux "
    "LITTLE_ENDIAN LONG_BIT M_2_SQRTPI* M_[12]_PI* M_E M_E[fl] M_Ef[136]* M_LN[12]* M_LOG10E* "
    "M_LOG2E* M_PI M_PI[fl] M_PI_[24]* M_PIf[136]* M_SQRT[12]* MATH_ERR* math_errhandling "
    "mma_bf16 mma_e[45]m[23]* mma_f16 mma_[iu]8* mma_tf32 "
    "MAX_CANON MAX_INPUT MAXFLOAT MOD_CLK[AB] MOD_ESTERROR MOD_FREQUENCY MOD_MAXERROR MOD_MICRO "
    "MOD_NANO MOD_OFFSET MOD_STATUS MOD_TAI MOD_TIMECONST NAN NFDBITS NL_*MAX NULL NZERO P_tmpdir "
    "PDP_ENDIAN PIPE_BUF PTHREAD_* RENAME_* SEEK_* SNAN SNAN[FL]* STA_CLK STA_CLOCKERR STA_DEL "
    "STA_FLL STA_FREQHOLD STA_INS STA_MODE STA_NANO STA_PLL STA_PPS* STA_RONLY STA_UNSYNC stderr "
    "stdin stdout TIME_UTC TIMER_ABSTIME unix WCONTINUED WEXITED wgmma_n[0-9]* WNOHANG WNOWAIT "
    "WORD_BIT WSTOPPED WUNTRACED";

/* Those of the other headers of C, and of fcntl.h, sys/mman.h, sys/stat.h, termios.h and unistd.h.
 */
static const char callers_macros[] =
    "ACCESSPERMS ALLPERMS AT_[ENRS]* AT_FDCWD ATOMIC_* B0 B110 B134 B[57][05] B150 B[1-9]*00 "
    "BRKINT "
    "BS[01] BSDLY CBAUD* CBRK CDISCARD CDSUSP CEO[FLT] CERASE CFLUSH CIBAUD CINTR CKILL CLNEXT "
    "CLOCAL CLOSE_RANGE_* CMIN CMSPAR CQUIT CR[0-3] CRDLY CREAD CREPRINT CRPRNT CRTSCTS CS[5-8] "
    "CSIZE CSTART CSTATUS CSTOP* CSUSP CTIME CWERASE DBL_* DECIMAL_DIG DEFFILEMODE DN_* ECHO* "
    "EXT[AB] EXTPROC F_*LCK F_[GS]ET* F_*LOCK F_ADD_SEALS F_DUPFD* F_NOTIFY F_OFD_* F_OK F_OWNER_* "
    "F_SEAL_* F_TEST FALLOC_* FAPPEND FASYNC FD_CLOEXEC FE_* FF[01] FFDLY FFSYNC FLT_* FLUSHO "
    "FNDELAY FNONBLOCK FP_XSTATE_* HUPCL I ICANON ICRNL IEXTEN IGNBRK IGNCR IGNPAR imaginary "
    "IMAXBEL INLCR INPCK ISIG ISTRIP IUCLC IUTF8 IXANY IXOFF IXON L_INCR L_SET L_XTND LC_* LDBL_* "
    "LOCK_* MADV_* MAP_* MAX_HANDLE_SZ MCL_* MFD_* MINSIGSTKSZ MLOCK_* MREMAP_* MS_*SYNC "
    "MS_INVALIDATE NCCS NGREG NL[01] NLDLY NOFLSH noreturn NSIG O_*SYNC O_ACCMODE O_APPEND "
    "O_CLOEXEC O_CREAT O_DIRECT* O_EXCL O_LARGEFILE O_NDELAY O_NO* O_PATH O_RD* O_TMPFILE O_TRUNC "
    "O_WRONLY OCRNL OFDEL OFILL OLCUC ONCE_FLAG_INIT ONLCR ONLRET ONOCR OPOST PARENB PARMRK PARODD "
    "PENDIN PKEY_* POSIX_* PRI[bBdiouxX]* PROT_* [RWX]_OK RW[FH]_* S_BLKSIZE S_I[EFRSWX]* SA_* "
    "sa_handler sa_sigaction SCN[bdioux]* si_* SIG[A-Z_]* sigev_notify_* SPLICE_F_* st_[acm]time "
    "STATX_* STD*_FILENO SYNC_FILE_* TAB[0-3] TABDLY TC[IO]*F* TC[IO]*ON TCSA* TIOCSER_TEMT TOSTOP "
    "TSS_DTOR_* "
    "TTYDEF_* UTIME_* VDISCARD VEO[FL]* VERASE VINTR VKILL VLNEXT VMIN VQUIT VREPRINT VSTART VSTOP "
    "VSUSP VSWTC VT[01] VTDLY VTIME VWERASE WEOF XCASE XTABS";

/* Each of these is followed by _MIN, _MAX or _WIDTH. */
static const char limits[] =
    "[SUW]CHAR [UL]LONG AIO_* BC_* BOOL CHAR CHARCLASS_NAME COLL_* DBL DELAYTIMER EXPR_NEST "
    "FILENAME FLT FOPEN HOST_NAME INT INT[0-9]* INT_FAST* INT_LEAST* INTMAX INTPTR IOV LINE "
    "LOGIN_NAME LONG LONG_LONG MB_* MQ_PRIO NAME NGROUPS PATH PTRDIFF RAND RE_DUP RTSIG SEM_VALUE "
    "SHRT SIG_ATOMIC SIZE SSIZE TMP TTY_NAME UINT UINT[0-9]* UINT_FAST* UINT_LEAST* UINTMAX "
    "UINTPTR ULLONG ULONG_LONG USHRT WINT XATTR_*";

/* Each of these may be followed by a suffix for another type, as in sinf. */
static const char maths[] =
    "[df]add [df]div [df]fma [df]mul [df]sqrt [df]sub acos acosh asin asinh atan atan2 atanh cabs "
    "cacos cacosh canonicalize carg casin casinh catan catanh cbrt ccos ccosh ceil cexp cimag "
    "clog clog10 conj copysign cos cosh cospi cpow cproj creal csin csinh csqrt ctan ctanh "
    "cyl_bessel_i[01] drem erf erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 fabs fdim fdivide "
    "finite floor fma fmax fmaximum* fmaxmag fmin fminimum* fminmag fmod frexp fromfp* gamma "
    "getpayload hypot ilogb isinf isnan j[01n] ldexp lgamma llogb llrint llround log log10 log1p "
    "log2 logb lrint lround modf nan nearbyint nextafter nextdown nexttoward nextup norm "
    "norm[34]d normcdf normcdfinv pow pow10 rcbrt remainder remquo rhypot rint rnorm rnorm[34]d "
    "round roundeven rsqrt scalb scalbln scalbn setpayload* significand sin sincos sincospi sinh "
    "sinpi sqrt tan tanh tgamma totalorder* trunc ufromfp* y[01n]";

static const char library[] =
    "*[efg]cvt *ll2double *llmax *llmin *printf *rand48* *scanf [bl]e[136][246]toh [ul]max "
    "[ul]min a64l abort abs ActTypes aligned_alloc all alloca any arc4random* asctime asctime_r "
    "assert assert_perror at_quick_exit atexit ato[fil] atoll atomic[A-Z]* ballot basename bcmp "
    "bcopy blkcnt*_t blksize_t bsearch bzero caddr_t calloc canonicalize_file_name clearenv "
    "clearerr clearerr_unlocked clock clock64 clock_[gs]ettime clock_adjtime clock_getcpuclockid "
    "clock_getres clock_nanosleep clock_t clockid_t close comparison_fn_t cookie_*_t ctermid "
    "ctime ctime_r CU[a-z]*_st cuserid CUuuid daddr_t daylight dcgettext dev_t dgettext difftime "
    "dim3 div div_t double_t dysize ecvt_r exec[lv] exec[lv][ep] exit explicit_bzero f*lockfile "
    "f32*f[36][24]* f64*f[16][24]* fclose* fcvt_r FD_CLR FD_ISSET fd_mask FD_SET fd_set FD_ZERO "
    "fdopen fe*except fe[gs]etenv fe[gs]etexceptflag fe[gs]etround feof feof_unlocked ferror "
    "ferror_unlocked feupdateenv fflush fflush_unlocked ffs* fget[cps]* fgetc_unlocked FILE "
    "fileno fileno_unlocked float_t fmemopen fopen* fork fpclassify fpos*_t fput[cs] "
    "fputc_unlocked fputs_unlocked fread fread_unlocked free freopen* fsblkcnt*_t fseek* fsetpos* "
    "fsfilcnt*_t fsid_t ftell* fwrite fwrite_unlocked getc getc_unlocked getchar getchar_unlocked "
    "getdate* getdelim getenv getline getloadavg getpt getsubopt gettext getw gid_t gmtime "
    "gmtime_r grantpt hto[bl]e[136][246] id_t imaxabs index initstate initstate_r ino64_t ino_t "
    "INT[0-9]*_C int_fast*_t int_least*_t INTMAX_C intmax_t intptr_t isalnum* isalpha* isascii "
    "isascii_l isblank* iscanonical iscntrl* isctype isctype_l isdigit* iseqsig isfinite isgraph* "
    "isgreater* isless* islower* isnormal isprint* ispunct* issignaling isspace* issubnormal "
    "isunordered isupper* iswalnum iswalpha iswblank iswcntrl iswdigit iswgraph iswlower iswprint "
    "iswpunct iswspace iswupper iswxdigit isxdigit* iszero itimerspec key_t l64a labs lcong48 "
    "lcong48_r ldiv ldiv_t lgamma*_r libraryPropertyType libraryPropertyType_t llabs lldiv "
    "lldiv_t locale_t localtime localtime_r loff_t main MAJOR_VERSION make_cuda* malloc max "
    "max_align_t mblen mbstowcs mbtowc memccpy memchr memcmp memcpy memfrob memmem memmove "
    "mempcpy memrchr memset min MINOR_VERSION mkdtemp mkostemp* mkstemp* mktemp mktime mode_t "
    "nanosleep nlink_t nullptr_t obstack off64_t off_t offsetof on_exit open open_memstream "
    "PATCH_LEVEL pclose perror pid_t popen posix_* program_invocation_* pselect pthread_* "
    "ptrdiff_t ptsname ptsname_r putc putc_unlocked putchar putchar_unlocked putenv puts putw "
    "qecvt_r qfcvt_r qsort qsort_r quad_t quick_exit rand rand_r random random_data random_r "
    "raise signal sync rawmemchr read realloc* realpath register_t remove rename renameat* rewind "
    "rindex rpmatch "
    "secure_getenv seed48 seed48_r select setbuf* setenv setlinebuf setstate setstate_r setvbuf "
    "sigabbrev_np sigdescr_np sigevent signbit signgam sigset_t srand srandom srandom_r ssize_t "
    "std stp*cpy strcase* strcat strchr* strcmp strcoll* strcpy strcspn strdup strdupa strerror* "
    "strfmon strfrom* strfry strftime* strlcat strlcpy strlen strncasecmp* strncat strncmp "
    "strncpy strndup* strnlen strpbrk strptime* strrchr strsep strsignal strspn strstr strto[dfl] "
    "strto[dfl]_l strtof[136]* strtok strtok_r strtol[dl]* strtoq strtou[lq]* strverscmp strxfrm* "
    "surf[123C]* suseconds_t syncthreads_* system tempnam tex[123C]* time time_t timegm timelocal "
    "timer_[gs]ettime timer_create timer_delete timer_getoverrun timer_t timespec* timeval timex "
    "timezone tm tmpfile* tmpnam tmpnam_r toascii toascii_l tolower* toupper* towlower towupper "
    "tzname tzset u_char u_int u_int*_t u_long u_quad_t u_short uid_t uint UINT[0-9]*_C "
    "uint_fast*_t uint_least*_t UINTMAX_C uintmax_t uintptr_t ulong ungetc unlockpt unsetenv "
    "useconds_t ushort va_arg va_copy va_end va_list va_start valloc wcstombs wctomb WEXITSTATUS "
    "WIF[CES]*ED write WSTOPSIG WTERMSIG";

/* CUDA's vector types are these and a length, and each has a function make_TYPE. */
static const char vectors[] =
    "char double float int long longlong short uchar uint ulong ulonglong ushort";

/* The runtimes call these, and a kernel of the same name would be called in their place. */
static const char linked[] =
    "bind chmod closedir connect dlclose dlerror dlmopen dlopen dlsym dlvsym fchmod fcntl "
    "ftruncate get_nprocs getcwd getegid geteuid gethostname getpid gettimeofday getuid "
    "gnu_get_libc_version kill listen lseek madvise mkdir mkfifo mmap mprotect munmap nftw "
    "opendir pipe poll readdir recvmsg rmdir sched_yield sem_*wait sem_destroy sem_init sem_post "
    "sendmsg setsockopt shm_open shm_unlink shmat shmctl shmdt shmget socket socketpair syscall "
    "sysconf sysinfo tdelete tfind tsearch uname unlink usleep";

/* Whether the name is the pattern that starts at `word`, followed by `suffix`. */
static bool matches_word(const char *name, const char *word, const char *suffix) {
    char pattern[64];
    const size_t length = strcspn(word, " ");
    memcpy(pattern, word, length);
    memcpy(pattern + length, suffix, strlen(suffix) + 1);
    return fnmatch(pattern, name, 0) == 0;
}

/* Every generated name comes here, so only the patterns whose first character fits are visited. */
static bool matches(const char *name, const char *patterns, const char *suffix) {
    const char firsts[] = {*name, '*', '[', '\0'};
    for (const char *first = firsts; *first; first++)
        for (const char *word = strchr(patterns, *first); word; word = strchr(word + 1, *first))
            if ((word == patterns || word[-1] == ' ') && matches_word(name, word, suffix))
                return true;
    return false;
}

/* C keeps __x and _X for itself. Many of its own end in two underscores, but only one in three. */
static bool is_implementation_name(const char *name) {
    if (same(name, "_LIMITS_H___")) return true;
    return fnmatch("_[A-Z_]*", name, 0) == 0 && fnmatch("*___", name, 0) != 0;
}

/* No library name ends in an underscore, which is why adding one settles a clash. */
static bool is_escaped(const char *name) {
    return name[strlen(name) - 1] == '_';
}

static bool is_vector_name(const char *name) {
    if (strncmp(name, "make_", strlen("make_")) == 0) name += strlen("make_");
    return matches(name, vectors, "[1-4]") || matches(name, vectors, "4_[13][62]a");
}

bool c_owns_name(const char *name) {
    if (is_implementation_name(name)) return true;
    if (is_escaped(name)) return false;
    return matches(name, keywords, "") || matches(name, macros, "") ||
           matches(name, limits, "_M[AI][XN]") || matches(name, limits, "_WIDTH");
}

bool c_may_define_name(const char *name) {
    return !is_escaped(name) && matches(name, callers_macros, "");
}

bool c_owns_global_name(const char *name) {
    if (c_owns_name(name)) return true;
    if (is_escaped(name)) return false;
    return name[0] == '_' || matches(name, library, "") || matches(name, linked, "") ||
           is_vector_name(name) || matches(name, maths, "") || matches(name, maths, "[fl]") ||
           matches(name, maths, "f[136][0-9]*");
}
