/* Mutants of valid programs must compile or be refused with a message: never crash or reach BUG.
 * EVT_FUZZ_ROUNDS makes the run longer. */
#include "program.h"

#include <ctype.h>
#include <stdlib.h>

/* Tokens are separated by spaces, so that a mutation can take them whole. */
static const char *const programs[] = {
    "const C = 0.5 \n fn f ( v , s ) = where ( v > 0 and not v == s , v , s * v ) \n "
    "kernel k ( x : bf16 [ M , K ] , w : bf16 [ N , K ] , b : f32 [ N ] , a : f32 ) -> "
    "( y : bf16 [ M , N ] ) { \n h = a * x @ w . T + b \n y = gelu ( f ( h , C ) ) \n }",
    "kernel k ( x : f16 [ K , M = 64 ] , w : f16 [ N , K ] col_major , r : i8 [ M , N ] "
    "align ( 16 ) , s : i32 [ ] ) -> ( y : f32 [ M , N ] , z : bool [ N , M ] ) { "
    "allow ( fast_math ) ; y = dot ( x , w , K ) / s - r ; z = i32 ( y ) < index ( N ) + M \n "
    "schedule { tile ( M = 64 , N = 32 , K = 64 ) ; stages ( 2 ) ; cluster ( M = 2 ) ; pingpong ; "
    "raster ( N = 4 ) ; fence_proxy ( 'async.shared' , space = 'cta' ) } }",
    "kernel k ( x : bf16 [ M , K ] , w : bf16 [ V , K ] , t : i64 [ M ] ) -> ( l : f32 [ M ] , a "
    ": i32 [ M ] , c : f32 [ V ] , m : f32 [ ] ) { h = x @ w ; l = logsumexp ( h , V ) - sum ( "
    "where ( index ( V ) == t , h , 0 ) , V ) ; a = argmin ( h , V ) ; c = max ( h , M ) ; m = "
    "mean ( l , M ) / sum ( t >= 0 , M ) }",
    "kernel k ( x : bf16 [ M , K ] , w : bf16 [ H , D = 64 , P = 2 , K ] , c : f32 [ M , D ] ) -> "
    "( q : bf16 [ M , H , D , P ] ) { h = x @ w ; a = h [ P = 0 ] ; b = h [ P = 1 ] ; q = stack ( "
    "P , a * c - b , silu ( b ) * a ) }",
    "kernel k ( x : bf16 [ B , M , K ] , w : bf16 [ H , D = 64 , K ] , g : bf16 [ D ] ) -> ( q : "
    "bf16 [ B , M , H , D ] , s : f32 [ H ] ) { h = x @ w ; q = h * rsqrt ( mean ( h * h , D ) ) "
    "* g / max ( g , D ) ; s = min ( q , B , M , D ) }",
    "kernel k ( x : f16 [ E , M , K ] , w : f16 [ E , N , K ] , u : f16 [ E , M , R = 16 ] , v : "
    "f16 [ R , N ] , r : f16 [ E , M , P = 2 , N ] ) -> ( y : f32 [ E , M , N ] , z : f32 [ N ] ) "
    "{ y = dot ( x , w , K ) + u @ v * r [ P = 1 ] ; z = sum ( y , E , M ) ; schedule { tile ( M "
    "= 64 , N = 32 , R = 16 ) ; cluster ( M = 2 ) } }",
    "kernel k ( x : e4m3 [ M , G , C = 128 ] , w : e5m2 [ B , D = 64 , G , C ] , p : f32 [ M , G ] "
    ", q : f32 [ B , G ] ) -> ( y : e4m3 [ M , B , D ] align ( 1 ) ) { h = sum ( dot ( x , w , C ) "
    "* p * q , G ) ; y = h / max ( h , D ) ; schedule { tile ( M = 16 , B = 2 , D = 64 ) } }",
    "kernel k ( x : e4m3 [ M , K ] , w : e4m3 [ N , P = 2 , K ] sparse , u : i8 [ M , R ] , v : u8 "
    "[ R , J ] align ( 4 ) , g : i8 [ R ] ) -> ( y : f16 [ M , N ] , z : i32 [ M , J ] ) { allow ( "
    "fast_accum ) ; h = x @ w ; y = h [ P = 0 ] * h [ P = 1 ] ; z = u @ v * max ( y , N ) + u @ g "
    "}",
};

static const char *const extras =
    "0 1 3 8 256 -1 2147483647 1e38 inf nan true e4m3 i64 u8 tf32 max sum stack when or pow tanh "
    "min mean argmax logsumexp index cooperative sparse # \" \r \xff \xc3\xa9 ProxyKind.alias";

typedef VEC(const char *) Words;

static uint64_t state;

static int below(int limit) {
    if (limit <= 0) abort();
    state = state * 6364136223846793005 + 1442695040888963407;
    return (int)((state >> 33) % (uint64_t)limit);
}

static Words split(const char *text) {
    Words words = {0};
    for (char *word = strtok(TEXT("%s", text), " "); word; word = strtok(NULL, " "))
        PUSH(&arena, words, word);
    return words;
}

static bool is_symbol(const char *word) {
    return strchr("()[]{},:;=\n", word[0]) != NULL;
}

static bool is_dim(const char *word) {
    return isupper((unsigned char)word[0]) && !word[1];
}

/* Most mutations leave the punctuation alone, so as to get past the parser. Many put one dimension
 * for another, so as to get past the checker with a shape that nobody thought of. */
static const char *mutant_of(const char *program) {
    const Words words = split(program), spare = split(TEXT("%s %s", program, extras));
    const bool gently = below(4) > 0, dims_only = gently && below(2);
    for (int left = 1 + below(2); left > 0;) {
        const char **word = &words.items[below(words.count)];
        const char *other = spare.items[below(spare.count)];
        if (gently && (is_symbol(*word) || is_symbol(other))) continue;
        if (dims_only && !(is_dim(*word) && is_dim(other))) continue;
        const int choice = gently ? 0 : below(3);
        *word = choice == 0 ? other : choice == 1 ? " " : TEXT("%s %s", *word, other);
        left--;
    }
    Text text = {.arena = &arena};
    EACH (word, words) append(&text, "%s ", word);
    return TEXT("%.*s", below(20) ? (int)text.length : below((int)text.length), text.bytes);
}

START_TEST(mutants_compile_or_are_refused) {
    const char *wanted = getenv("EVT_FUZZ_ROUNDS");
    const long rounds = wanted ? strtol(wanted, NULL, 10) : SANITIZED ? 200 : 1000;
    expect_success(programs[_i]);
    state = (uint64_t)_i;
    int compiled = 0;
    for (long round = 0; round < rounds; round++) {
        const char *text = mutant_of(programs[_i]);
        const CompileOptions options = {.dumps = ~0u,
                                        .target = round % 4 ? TARGET_SM_90A : TARGET_SM_80};
        const Compilation result = compile(&arena, source_of(text), &options);
        const bool refused = strstr(diags_render(&result.diags, false), "error: ") != NULL;
        ck_assert_msg(refused == !result.cuda, "neither refused nor compiled: %s", text);
        compiled += !refused;
        release();
    }
    ck_assert_int_gt(compiled, rounds / 100);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, mutants_compile_or_are_refused, 0, COUNT(programs));
    return "fuzz";
}
