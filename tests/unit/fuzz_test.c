/* Mutants of valid programs must compile or be refused with a message: never crash or reach BUG.
 * EVT_FUZZ_ROUNDS makes the run longer. */
#include "program.h"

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
};

static const char *const extras =
    "0 1 3 8 256 -1 2147483647 1e38 inf nan true e4m3 i64 u8 tf32 max sum stack when or pow tanh "
    "cooperative sparse # \" \r \xff \xc3\xa9 ProxyKind.alias";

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

/* Most mutations leave the punctuation alone, so as to get past the parser. */
static const char *mutant_of(const char *program) {
    const Words words = split(program), spare = split(TEXT("%s %s", program, extras));
    const bool gently = below(4) > 0;
    for (int left = 1 + below(2); left > 0;) {
        const char **word = &words.items[below(words.count)];
        const char *other = spare.items[below(spare.count)];
        if (gently && (is_symbol(*word) || is_symbol(other))) continue;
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
    const long rounds = wanted ? strtol(wanted, NULL, 10) : SANITIZED ? 400 : 1500;
    expect_success(programs[_i]);
    state = (uint64_t)_i;
    int compiled = 0;
    for (long round = 0; round < rounds; round++) {
        const char *text = mutant_of(programs[_i]);
        const Compilation result =
            compile(&arena, source_of(text), &(CompileOptions){.dumps = ~0u});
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
