/* The compiler's containers, strings, positions and messages. */
#include "base/base.h"
#include "base/diag.h"
#include "program.h"

#include <float.h>
#include <math.h>
#include <stdalign.h>
#include <stdlib.h>

START_TEST(arena_memory_is_zeroed_aligned_and_separate) {
    const size_t sizes[] = {1, 3, 17, 4096, 65535, 65536, 65537, 1, 1 << 20, 5};
    unsigned char *blocks[COUNT(sizes)];
    for (int i = 0; i < COUNT(sizes); i++) {
        blocks[i] = NEW(&arena, unsigned char, sizes[i]);
        ck_assert_uint_eq((uintptr_t)blocks[i] % alignof(max_align_t), 0);
        ck_assert(blocks[i][0] == 0 && memcmp(blocks[i], blocks[i] + 1, sizes[i] - 1) == 0);
        memset(blocks[i], i + 1, sizes[i]);
    }
    for (int i = 0; i < COUNT(sizes); i++)
        ck_assert(blocks[i][0] == i + 1 && blocks[i][sizes[i] - 1] == i + 1);
    arena_free(&arena);
    ck_assert_int_eq(*NEW(&arena, int, 1), 0);
}
END_TEST

START_TEST(a_vec_keeps_its_order_as_it_grows) {
    VEC(int *) numbers = {0};
    EACH (number, numbers) ck_abort_msg("an empty vec holds %d", *number);
    for (int i = 0; i < 1000; i++) PUSH(&arena, numbers, MAKE(&arena, int, i));
    int seen = 0;
    EACH (number, numbers) ck_assert_int_eq(*number, seen++);
    ck_assert_int_eq(seen, 1000);
}
END_TEST

START_TEST(a_map_finds_what_was_put) {
    Map map = {.arena = &arena};
    ck_assert_ptr_null(map_get(&map, "absent"));
    for (int i = 0; i < 2000; i++) map_put(&map, TEXT("key%d", i), MAKE(&arena, int, i));
    map_put(&map, "key7", MAKE(&arena, int, -1));
    for (int i = 0; i < 2000; i++)
        ck_assert_int_eq(*(int *)map_get(&map, TEXT("key%d", i)), i == 7 ? -1 : i);
    ck_assert_ptr_null(map_get(&map, "key"));
    ck_assert_uint_eq(map.count, 2000);
}
END_TEST

START_TEST(a_map_copies_keys_of_any_bytes) {
    Map map = {.arena = &arena};
    char key[] = "a\0b";
    *map_slot(&map, key, 3) = &map;
    key[2] = 'c';
    ck_assert_ptr_null(*map_slot(&map, key, 3));
    ck_assert_ptr_null(*map_slot(&map, key, 2));
    ck_assert_ptr_eq(*map_slot(&map, "a\0b", 3), &map);
}
END_TEST

START_TEST(text_grows_and_lists) {
    Text text = {.arena = &arena};
    ck_assert_str_eq(text_string(&text), "");
    for (int i = 0; i < 500; i++) append(&text, "%s%d", "a", 1);
    ck_assert_str_eq(text_string(&text), repeat("a1", 500));
    const char *lists[] = {"a", "a or b", "a, b or c"};
    for (int count = 1; count <= COUNT(lists); count++) {
        Text list = {.arena = &arena};
        for (int i = 0; i < count; i++) append_listed(&list, TEXT("%c", 'a' + i), i, count, "or");
        ck_assert_str_eq(text_string(&list), lists[count - 1]);
    }
    ck_assert_str_eq(upper_case(&arena, "x_ring2"), "X_RING2");
}
END_TEST

START_TEST(floats_are_written_briefly) {
    ck_assert_str_eq(float_digits(&arena, 0.1f), "0.1");
    ck_assert_str_eq(float_digits(&arena, -0.0f), "-0.0");
    ck_assert_str_eq(float_digits(&arena, 128), "128.0");
    ck_assert_str_eq(float_digits(&arena, 1.0000001f), "1.0000001");
    ck_assert_str_eq(float_digits(&arena, FLT_MAX), "3.4028235e+38");
    ck_assert_str_eq(float_digits(&arena, FLT_TRUE_MIN), "1e-45");
}
END_TEST

START_TEST(floats_read_back_exactly_and_as_floats) {
    for (uint64_t pattern = 0; pattern <= UINT32_MAX; pattern += 104729) {
        const union {
            uint32_t bits;
            float value;
        } number = {(uint32_t)pattern};
        if (!isfinite(number.value)) continue;
        const char *digits = float_digits(&arena, number.value);
        if (strtof(digits, NULL) != number.value || !strpbrk(digits, ".e"))
            ck_abort_msg("%a is written %s", number.value, digits);
    }
}
END_TEST

static const char *guess(const char *written) {
    static const char *const choices[] = {"relu", "gelu", "gelu_tanh", "M", "sigmoid"};
    const char *nearest = nearest_spelling(written, choices, COUNT(choices));
    return nearest ? nearest : "";
}

START_TEST(only_close_spellings_are_suggested) {
    ck_assert_str_eq(guess("gleu"), "gelu");
    ck_assert_str_eq(guess("ReLU"), "relu");
    ck_assert_str_eq(guess("gelutanh"), "gelu_tanh");
    ck_assert_str_eq(guess("sigmoidd"), "sigmoid");
    ck_assert_str_eq(guess("m"), "M");
    ck_assert_str_eq(guess("N"), "");
    ck_assert_str_eq(guess("softmax"), "");
    ck_assert_str_eq(guess(repeat("relu", 1000)), "");
}
END_TEST

START_TEST(positions_count_characters_and_any_line_ending) {
    const Source *source = source_of("\xef\xbb\xbfp\r\nq\rr\n\n\xc3\xa9\ts");
    const struct {
        char letter;
        Position at;
    } places[] = {{'p', {1, 1}}, {'q', {2, 1}}, {'r', {3, 1}}, {'s', {5, 3}}};
    for (int i = 0; i < COUNT(places); i++) {
        const Position at =
            source_position(source, (int)(strchr(source->text, places[i].letter) - source->text));
        ck_assert_int_eq(at.line, places[i].at.line);
        ck_assert_int_eq(at.column, places[i].at.column);
    }
    ck_assert_str_eq(source_text(&arena, source, source_line(source, 3)), "q");
}
END_TEST

START_TEST(a_quote_is_one_plain_line) {
    const Source *source = source_of("f(  # caf\xc3\xa9 \\\r\n\ta,\n b\n)");
    ck_assert_str_eq(source_quote(&arena, source, (Span){0, source->length}), "f(a, b)");
}
END_TEST

START_TEST(a_repeated_message_is_listed_once) {
    Diags diags = {.arena = &arena, .source = source_of("one two")};
    ck_assert(diags_lists(&diags, diag_error(&diags, (Span){4, 7}, "bad")));
    ck_assert(!diags_lists(&diags, diag_error(&diags, (Span){4, 7}, "bad")));
    ck_assert_str_eq(diags_render(&diags, false),
                     "k.evt:1:5: error: bad\n    1 | one two\n      |     ^~~\n");
    ck_assert_ptr_nonnull(strstr(diags_render(&diags, true), "\033[1;31merror:\033[0m bad"));
}
END_TEST

START_TEST(a_byte_that_is_not_utf8_is_named) {
    expect_error("const caf\xe9 = 1", "unexpected byte 0xe9");
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, arena_memory_is_zeroed_aligned_and_separate);
    tcase_add_test(tests, a_vec_keeps_its_order_as_it_grows);
    tcase_add_test(tests, a_map_finds_what_was_put);
    tcase_add_test(tests, a_map_copies_keys_of_any_bytes);
    tcase_add_test(tests, text_grows_and_lists);
    tcase_add_test(tests, floats_are_written_briefly);
    tcase_add_test(tests, floats_read_back_exactly_and_as_floats);
    tcase_add_test(tests, only_close_spellings_are_suggested);
    tcase_add_test(tests, positions_count_characters_and_any_line_ending);
    tcase_add_test(tests, a_quote_is_one_plain_line);
    tcase_add_test(tests, a_repeated_message_is_listed_once);
    tcase_add_test(tests, a_byte_that_is_not_utf8_is_named);
    return "base";
}
