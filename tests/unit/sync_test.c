/* Where the sync pass puts proxy fences, in kernels that are written as one letter a statement:
 *
 *   r w   a thread reads or writes buffer A       |   a barrier           ( )  a loop
 *   x     a thread writes buffer B                ^   a release           [ ]  a branch
 *   L S   TMA loads into A, or stores from it     F   a proxy fence       { }  a function
 *   T     TMA stores from B */
#include "kernel/builder.h"
#include "suite.h"
#include "test_arena.h"

static const char *const kernels[] = {
    /* Before the last barrier ahead of the conflict, or else just before the conflict. */
    "wF|S", "w|F|S", "wFS", "wF|wFS", "rF|L", "wF|L",
    /* One fence pays for all that came before it. */
    "wxF|ST", "wF|S|S", "wwF|SwF|S",
    /* No conflict, no fence. */
    "r|S", "x|S", "w|r", "w^", "LS", "S|w",
    /* A release hands the buffer to another role, wherever that is. */
    "[L][rF^]", "[rF^][L]", "[S][r^]",
    /* The next trip of a loop follows this one. */
    "(wF|S)", "(S|wF)", "(SwF)", "(w)F|S", "[L](rF^)",
    /* A barrier in a nested block might not be reached. */
    "wF[|]S", "wF(|)S", "wF{|}S", "[w]F|S", "wF|[S]",
    /* Through calls, in both directions. */
    "{w}F|S", "wF|{S}", "{wF|}S"};

static const Buffer buffers[] = {{.name = "a"}, {.name = "b"}};

static const struct {
    char letter;
    PrimitiveId primitive;
    int buffer;
} statements[] = {
    {'r', P_EVT_LOAD_SHARED}, {'w', P_EVT_STORE_SHARED}, {'x', P_EVT_STORE_SHARED, 1},
    {'L', P_tma_load_2d},     {'S', P_tma_store_2d},     {'T', P_tma_store_2d, 1},
    {'|', P_sync_block},      {'^', P_mbar_arrive},      {'F', P_fence_proxy_async_cta}};

/* Every argument points into the buffer: only those that the primitive's row names may count. */
static void build_statement(Builder *b, char letter) {
    int row = 0;
    while (statements[row].letter != letter) row++;
    Val args[MAX_PARAMS];
    for (int i = 0; i < MAX_PARAMS; i++)
        args[i] = within(outside(b, "address", T_U32), &buffers[statements[row].buffer]);
    perform(b, apply_id(b, statements[row].primitive, args, MAX_PARAMS));
}

static Function *build_function(Unit *unit, const char **text, bool with_fences);

static void build_block(Builder *b, const char **text, bool with_fences) {
    const Val unknown = outside(b, "unknown", T_U32);
    while (!strchr(")]}", **text)) {
        const char letter = *(*text)++;
        if (letter == '(') {
            FOR (b, i, unknown) build_block(b, text, with_fences);
        } else if (letter == '[') {
            IF (b, unknown) build_block(b, text, with_fences);
        } else if (letter == '{') {
            perform(b, apply_function(b, build_function(b->unit, text, with_fences), NULL, 0));
        } else if (letter != 'F' || with_fences) {
            build_statement(b, letter);
        }
    }
    *text += **text != 0;
}

static Function *build_function(Unit *unit, const char **text, bool with_fences) {
    Builder b = {&arena, unit, ""};
    Function *function = begin_function(&b, FUNCTION_DEVICE, T_VOID, "f", NULL);
    build_block(&b, text, with_fences);
    return function;
}

static char letter_of(const Expr *call) {
    int row = 0;
    while (statements[row].primitive != call->primitive->id ||
           (call->args.count && call->args.items[0]->buffer != &buffers[statements[row].buffer]))
        row++;
    return statements[row].letter;
}

static const char *letters_of(Block block) {
    Text text = {.arena = &arena};
    EACH (stmt, block) {
        if (stmt->kind != STMT_CALL)
            append(&text, stmt->kind == STMT_FOR ? "(%s)" : "[%s]", letters_of(stmt->body));
        else if (stmt->value->function)
            append(&text, "{%s}", letters_of(stmt->value->function->body));
        else
            append(&text, "%c", letter_of(stmt->value));
    }
    return text_string(&text);
}

static Block after_the_pass(const char *text, bool with_fences, FenceForm form) {
    Function *kernel = build_function(MAKE(&arena, Unit, &arena, {&arena}), &text, with_fences);
    insert_fences(&arena, kernel, form);
    return kernel->body;
}

START_TEST(fences_go_where_the_letters_say) {
    ck_assert_str_eq(letters_of(after_the_pass(kernels[_i], false, FENCE_SHARED_CTA)), kernels[_i]);
}
END_TEST

START_TEST(fences_that_are_there_suffice) {
    ck_assert_str_eq(letters_of(after_the_pass(kernels[_i], true, FENCE_SHARED_CTA)), kernels[_i]);
}
END_TEST

START_TEST(a_fence_has_the_schedules_form_and_names_its_buffers) {
    const Stmt *fence = after_the_pass("rx|LT", false, FENCE_ALL_SPACES).items[2];
    ck_assert_str_eq(fence->value->primitive->name, "fence_proxy_async");
    ck_assert_int_eq(fence->buffers.count, 2);
    ck_assert_ptr_eq(fence->buffers.items[0], &buffers[0]);
    ck_assert_ptr_eq(fence->buffers.items[1], &buffers[1]);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_loop_test(tests, fences_go_where_the_letters_say, 0, COUNT(kernels));
    tcase_add_loop_test(tests, fences_that_are_there_suffice, 0, COUNT(kernels));
    tcase_add_test(tests, a_fence_has_the_schedules_form_and_names_its_buffers);
    return "sync";
}
