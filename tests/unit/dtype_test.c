/* The expected bits come from the formats' definitions: IEEE 754 and the OCP 8-bit formats. */
#include "base/base.h"
#include "evt/dtype.h"
#include "suite.h"

#include <float.h>
#include <math.h>

typedef struct {
    evt_dtype dtype;
    double value;
    uint64_t bits;
} Encoding;

static const Encoding exact[] = {
    {EVT_F32, 1, 0x3f800000},
    {EVT_F32, -0.0, 0x80000000},
    {EVT_F32, 0x1p-149, 1},
    {EVT_F32, FLT_MAX, 0x7f7fffff},
    {EVT_F32, -INFINITY, 0xff800000},
    {EVT_TF32, 1.5, 0x3fc00000},
    {EVT_F16, 1, 0x3c00},
    {EVT_F16, 65504, 0x7bff},
    {EVT_F16, 0x1p-24, 1},
    {EVT_F16, 0x1p-14, 0x0400},
    {EVT_F16, INFINITY, 0x7c00},
    {EVT_BF16, -2, 0xc000},
    {EVT_BF16, 3.140625, 0x4049},
    {EVT_BF16, 0x1p-133, 1},
    {EVT_E4M3, 1, 0x38},
    {EVT_E4M3, 448, 0x7e},
    {EVT_E4M3, 256, 0x78},
    {EVT_E4M3, -0x1p-9, 0x81},
    {EVT_E5M2, 1, 0x3c},
    {EVT_E5M2, 57344, 0x7b},
    {EVT_E5M2, 0x1p-16, 1},
    {EVT_I8, -128, 0x80},
    {EVT_U8, 255, 0xff},
    {EVT_I32, -1, 0xffffffff},
    {EVT_I64, -0x1p63, 0x8000000000000000},
    {EVT_BOOL, 1, 1},
};

static const Encoding rounded[] = {
    /* Ties go to even, but away from zero in tf32. */
    {EVT_BF16, 1 + 0x1p-8, 0x3f80},
    {EVT_BF16, 1 + 0x3p-8, 0x3f82},
    {EVT_F16, 2049, 0x6800},
    {EVT_F16, 0x1p-25, 0},
    {EVT_E4M3, 17, 0x58},
    {EVT_E4M3, 19, 0x5a},
    {EVT_I8, 2.5, 2},
    {EVT_I8, -1.5, 0xfe},
    {EVT_TF32, 1 + 0x1p-11, 0x3f802000},
    /* Rounding through f32 first would make this a tie. */
    {EVT_BF16, 1 + 0x1p-8 + 0x1p-40, 0x3f81},
    /* Overflow. */
    {EVT_F16, 65519, 0x7bff},
    {EVT_F16, 65520, 0x7c00},
    {EVT_BF16, FLT_MAX, 0x7f80},
    {EVT_E4M3, 465, 0x7e},
    {EVT_E4M3, -INFINITY, 0xfe},
    {EVT_E5M2, INFINITY, 0x7b},
    {EVT_I8, 127.6, 0x7f},
    {EVT_U8, -3, 0},
    {EVT_I32, INFINITY, 0x7fffffff},
    {EVT_I64, 1e30, 0x7fffffffffffffff},
    /* NaN and truth. */
    {EVT_BF16, NAN, 0x7fff},
    {EVT_E4M3, NAN, 0x7f},
    {EVT_I32, NAN, 0},
    {EVT_BOOL, -0.25, 1},
};

static uint64_t bits_of(evt_dtype dtype, double value) {
    uint64_t bits = 0;
    evt_dtype_encode(dtype, value, &bits);
    return bits;
}

START_TEST(exact_values_have_their_known_bits) {
    const Encoding *row = &exact[_i];
    ck_assert_uint_eq(bits_of(row->dtype, row->value), row->bits);
    ck_assert(evt_dtype_decode(row->dtype, &row->bits) == row->value);
}
END_TEST

START_TEST(other_values_round_by_the_rules) {
    ck_assert_uint_eq(bits_of(rounded[_i].dtype, rounded[_i].value), rounded[_i].bits);
}
END_TEST

static const struct {
    evt_dtype dtype;
    int nans, infinities;
} small_floats[] = {{EVT_F16, 2046, 2}, {EVT_BF16, 254, 2}, {EVT_E4M3, 2, 0}, {EVT_E5M2, 6, 2}};

START_TEST(every_small_float_survives_a_round_trip) {
    const evt_dtype dtype = small_floats[_i].dtype;
    int nans = 0, infinities = 0, changed = 0;
    for (uint64_t bits = 0; bits < UINT64_C(1) << 8 * evt_dtype_describe(dtype)->bytes; bits++) {
        const double value = evt_dtype_decode(dtype, &bits);
        nans += isnan(value) != 0;
        infinities += isinf(value) != 0;
        changed += isfinite(value) && bits_of(dtype, value) != bits;
    }
    ck_assert_int_eq(changed, 0);
    ck_assert_int_eq(nans, small_floats[_i].nans);
    ck_assert_int_eq(infinities, small_floats[_i].infinities);
}
END_TEST

START_TEST(f32_rounds_as_the_processor_does) {
    int different = 0;
    for (int step = -12000; step < 10000; step++) {
        const double value = pow(1.01, step);
        different += evt_dtype_round(EVT_F32, value) != (float)value;
    }
    ck_assert_int_eq(different, 0);
}
END_TEST

const char *add_tests(TCase *tests) {
    tcase_add_loop_test(tests, exact_values_have_their_known_bits, 0, COUNT(exact));
    tcase_add_loop_test(tests, other_values_round_by_the_rules, 0, COUNT(rounded));
    tcase_add_loop_test(tests, every_small_float_survives_a_round_trip, 0, COUNT(small_floats));
    tcase_add_test(tests, f32_rounds_as_the_processor_does);
    return "dtype";
}
