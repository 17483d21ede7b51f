/* The simulator's conversions and arithmetic instructions. None of them has any state. */
#ifndef EVT_SIM_MATH_H
#define EVT_SIM_MATH_H

#include "dtype.h"

/* A project's -ffast-math would take a kernel's tests for NaN and infinity away. */
#if __FINITE_MATH_ONLY__ && defined(__clang__)
#pragma float_control(precise, on)
#elif __FINITE_MATH_ONLY__
#pragma GCC optimize("no-fast-math")
#endif

EVT_API uint32_t evt_sim_pack_bf16(float low, float high);
EVT_API uint32_t evt_sim_pack_f16(float low, float high);
EVT_API uint16_t evt_sim_pack_fp8(evt_dtype dtype, float low, float high);
EVT_API float evt_sim_unpack_f16(uint16_t half);
EVT_API uint32_t evt_sim_widen_fp8(evt_dtype dtype, uint16_t pair);
EVT_API uint32_t evt_sim_fma_pair(evt_dtype dtype, uint32_t a, uint32_t b, uint32_t c);
EVT_API uint32_t evt_sim_permute_bytes(uint32_t a, uint32_t b, uint32_t choices);
EVT_API uint32_t evt_sim_round_tf32(float value);
EVT_API int32_t evt_sim_round_to_i32(float value);
EVT_API int64_t evt_sim_round_to_i64(float value);

#define pack_bf16(low, high) evt_sim_pack_bf16(low, high)
#define pack_f16(low, high) evt_sim_pack_f16(low, high)
#define pack_e4m3(low, high) evt_sim_pack_fp8(EVT_E4M3, low, high)
#define pack_e5m2(low, high) evt_sim_pack_fp8(EVT_E5M2, low, high)
#define unpack_f16(half) evt_sim_unpack_f16(half)
#define widen_e4m3(pair) evt_sim_widen_fp8(EVT_E4M3, pair)
#define widen_e5m2(pair) evt_sim_widen_fp8(EVT_E5M2, pair)
#define fma_bf16x2(a, b, c) evt_sim_fma_pair(EVT_BF16, a, b, c)
#define fma_f16x2(a, b, c) evt_sim_fma_pair(EVT_F16, a, b, c)
#define funnel_left(a, b, c) ((uint32_t)(((uint64_t)(b) << 32 | (a)) << (c) % 32 >> 32))
#define multiply_wide(a, b) ((uint64_t)(a) * (b))
#define masked_xor(a, b, c) (((a) & (b)) ^ (c))
#define permute_bytes(a, b, c) evt_sim_permute_bytes(a, b, c)
#define round_tf32(value) evt_sim_round_tf32(value)
#define round_to_i32(value) evt_sim_round_to_i32(value)
#define round_to_i64(value) evt_sim_round_to_i64(value)

EVT_API float evt_sim_max_nan(float a, float b);
EVT_API float evt_sim_min_nan(float a, float b);
EVT_API float evt_sim_ex2(float value);
EVT_API float evt_sim_lg2(float value);
EVT_API float evt_sim_rcp(float value);
EVT_API float evt_sim_rsqrt(float value);
EVT_API float evt_sim_sqrt(float value);
EVT_API float evt_sim_tanh(float value);
EVT_API float evt_sim_div(float a, float b);

#define masked_f32(value, inside, otherwise) ((inside) ? (value) : (otherwise))
#define max_nan(a, b) evt_sim_max_nan(a, b)
#define min_nan(a, b) evt_sim_min_nan(a, b)
#define ex2_approx(value) evt_sim_ex2(value)
#define lg2_approx(value) evt_sim_lg2(value)
#define rcp_approx(value) evt_sim_rcp(value)
#define rsqrt_approx(value) evt_sim_rsqrt(value)
#define sqrt_approx(value) evt_sim_sqrt(value)
#define tanh_approx(value) evt_sim_tanh(value)
#define div_approx(a, b) evt_sim_div(a, b)

/* Each rounds once. They are calls, so that no flag of the C compiler's can fuse them. */
EVT_API float evt_sim_add(float a, float b);
EVT_API float evt_sim_mul(float a, float b);
EVT_API float evt_sim_fma(float a, float b, float c);

/* NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names */
#define __fadd_rn(a, b) evt_sim_add(a, b)
#define __fsub_rn(a, b) evt_sim_add(a, -(b))
#define __fmul_rn(a, b) evt_sim_mul(a, b)
#define __fmaf_rn(a, b, c) evt_sim_fma(a, b, c)
#define __fdiv_rn(a, b) evt_sim_div(a, b)
#define __fsqrt_rn(value) evt_sim_sqrt(value)
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
