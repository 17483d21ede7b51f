/* The one header that generated code includes. nvcc gets the GPU, any other compiler the
 * simulator. */
#ifndef EVT_KERNEL_H
#define EVT_KERNEL_H

#include "evt/launch.h"

#include <math.h>
#include <string.h>

/* Generated code leaves out a struct's last fields where they are 0. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* A tile_config's members are constants, and none is negative. */
#pragma GCC diagnostic ignored "-Wsign-compare"

/* A program may compare a value with itself, or divide a float by 0, and its code then does too. */
#pragma GCC diagnostic ignored "-Wtautological-compare"

#ifdef __CUDACC__
#pragma nv_diag_suppress divide_by_zero
#define EVT_LIBRARY "libevt"
#include "evt/cuda_launch.h"
#include "evt/gpu.h"
#else
#define EVT_LIBRARY "libevt-sim"
#define EVT_SIMULATOR 1
#include "evt/sim.h"
#endif

/* A launcher's first step. It is inline so as to know which headers the kernel was built with. */
static inline evt_status evt_check_call(const char *kernel, const void *args) {
    EVT_TRY(evt_check_runtime(kernel, EVT_RUNTIME(EVT_LIBRARY), evt_linked_runtime()));
    return evt_require_args(kernel, args);
}

/* A launcher's variant, followed by the name of each. `evtc run --cu` overrules it, to check
 * all. */
#ifndef EVT_CHOICE
#define EVT_CHOICE(variant, ...) (variant)
#endif

/* How many blocks share each tile's sum, of the `most` that can. Tests and measurements overrule
 * it. */
#ifndef EVT_SPLITS
#define EVT_SPLITS(splits, most) (splits)
#endif

/* Choice number `at`, of up to eight. */
#define EVT_PICK(at, ...) EVT_PICK_OF(at, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define EVT_PICK_OF(at, a, b, c, d, e, f, g, h, ...) \
    ((at) < 4 ? EVT_PICK_OF_4(at, a, b, c, d) : EVT_PICK_OF_4((at)-4, e, f, g, h))
#define EVT_PICK_OF_4(at, a, b, c, d) ((at) == 0 ? (a) : (at) == 1 ? (b) : (at) == 2 ? (c) : (d))

/* For moving several elements of any type in one access. */
typedef struct __attribute__((aligned(8), may_alias)) {
    uint32_t words[2];
} evt_bytes8;

typedef struct __attribute__((aligned(16), may_alias)) {
    uint32_t words[4];
} evt_bytes16;

EVT_DEVICE float evt_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

EVT_DEVICE uint32_t evt_bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

EVT_DEVICE uint32_t evt_min(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* How many of the `count` places from `first` on lie below `size`. */
EVT_DEVICE uint32_t evt_inside(uint32_t size, uint32_t first, uint32_t count) {
    return first < size ? evt_min(size - first, count) : 0;
}

#endif
