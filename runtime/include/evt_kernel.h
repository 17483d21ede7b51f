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
#include "evt/widths.h"
#else
#define EVT_LIBRARY "libevt-sim"
#define EVT_SIMULATOR 1
#define EVT_BUILDS_SM_90A 1
#define EVT_BUILDS_SM(least) 1
#include "evt/sim.h"
#endif

/* A launcher's first step. It is inline so as to know which headers the kernel was built with. */
static inline evt_status evt_check_call(const char *kernel, const void *args) {
    EVT_TRY(evt_check_runtime(kernel, EVT_RUNTIME(EVT_LIBRARY), evt_linked_runtime()));
    return evt_require_args(kernel, args);
}

/* A launcher's variant, and its choice among a GEMM kernel's tiles. How many there are follows, and
 * then the name of each. `evtc run --cu` overrules both, to check all. */
#ifndef EVT_VARIANT
#define EVT_VARIANT(variant, count, ...) (variant)
#endif
#ifndef EVT_CHOICE
#define EVT_CHOICE(choice, count, ...) (choice)
#endif

/* How a GEMM kernel covers its product. Tests and measurements overrule that too. */
#ifndef EVT_TILING
#define EVT_TILING evt_best_tiling
#endif

/* Follows the launch that completes a computed operand. `evtc run` takes a copy there, to check it.
 */
#ifndef EVT_COMPUTED
#define EVT_COMPUTED(number, tensor) ((void)0)
#endif

/* The same for one whose rows are sorted by group. `rows` has a bit for each dimension of `places`.
 */
#ifndef EVT_COMPUTED_SORTED
#define EVT_COMPUTED_SORTED(number, tensor, places, rows) ((void)0)
#endif

/* A long call asks for more workspace than it needs. Tests overrule how long it must be. */
#ifndef EVT_LEAST_WORK_FOR_RELAY
#define EVT_LEAST_WORK_FOR_RELAY EVT_USUAL_WORK_FOR_RELAY
#endif
#ifndef EVT_LEAST_WORK_FOR_TICKETS
#define EVT_LEAST_WORK_FOR_TICKETS EVT_USUAL_WORK_FOR_TICKETS
#endif

/* The workspace that a call asks for: its arrays, then batons, and then a counter. */
static inline size_t evt_with_spare(size_t arrays, int64_t work, bool may_relay) {
    const size_t spare = (may_relay && work >= EVT_LEAST_WORK_FOR_RELAY ? EVT_RELAY_BYTES : 0) +
                         (work >= EVT_LEAST_WORK_FOR_TICKETS ? EVT_COUNTER_BYTES : 0);
    return spare ? arrays + (0 - arrays) % EVT_COUNTER_BYTES + spare : arrays;
}

/* Either is NULL if the call has not asked for it, or has not been given it. */
typedef struct {
    char *batons;
    uint32_t *counter;
} evt_spare;

static inline evt_spare evt_spare_of(const evt_tensor *workspace, size_t arrays) {
    const size_t bytes = (size_t)workspace->dims[0]->value;
    evt_spare spare = {NULL, NULL};
    if (bytes <= arrays) return spare;
    char *end = (char *)workspace->data + bytes;
    /* The arrays' padding is less than a counter. */
    if ((bytes - arrays) % EVT_RELAY_BYTES >= EVT_COUNTER_BYTES)
        spare.counter = (uint32_t *)(end -= EVT_COUNTER_BYTES);
    if (bytes - arrays < EVT_RELAY_BYTES) return spare;
    spare.batons = end - EVT_RELAY_BYTES + (0 - (uintptr_t)end) % EVT_BATON_ALIGN;
    return spare;
}

#define EVT_USUALLY(condition) __builtin_expect(condition, 1)

/* Choice number `at`, of up to eight. */
#define EVT_PICK(at, ...) EVT_PICK_OF(at, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define EVT_PICK_OF(at, a, b, c, d, e, f, g, h, ...) \
    ((at) < 4 ? EVT_PICK_OF_4(at, a, b, c, d) : EVT_PICK_OF_4((at)-4, e, f, g, h))
#define EVT_PICK_OF_4(at, a, b, c, d) ((at) == 0 ? (a) : (at) == 1 ? (b) : (at) == 2 ? (c) : (d))

/* For moving several elements of any type in one access. */
typedef uint16_t __attribute__((may_alias)) evt_bytes2;
typedef uint32_t __attribute__((may_alias)) evt_bytes4;

typedef struct __attribute__((aligned(8), may_alias)) {
    uint32_t words[2];
} evt_bytes8;

typedef struct __attribute__((aligned(16), may_alias)) {
    uint32_t words[4];
} evt_bytes16;

/* Moves `width` neighbouring elements between memory and an array of words, 16 bytes at a time. */
#define EVT_LOAD_CHUNK(words, pointer, width)                                \
    evt_read_chunk(words, EVT_TO_LOAD(pointer, (width) * sizeof *(pointer)), \
                   (width) * sizeof *(pointer))
#define EVT_STORE_CHUNK(pointer, words, width)                                 \
    evt_write_chunk(EVT_TO_STORE(pointer, (width) * sizeof *(pointer)), words, \
                    (width) * sizeof *(pointer))

/* The same where the row may end sooner, after `left` elements. Those go one by one. A loop cannot
 * index registers, so it shifts the whole chunk past its first place. */
#define EVT_LOAD_PART(words, pointer, width, left)                             \
    do {                                                                       \
        if ((width) == 1 || (left) >= (uint32_t)(width))                       \
            EVT_LOAD_CHUNK(words, pointer, width);                             \
        else                                                                   \
            EVT_NO_UNROLL for (uint32_t evt_i = (left), evt_one; evt_i-- > 0;) \
                EVT_LOAD_CHUNK(&evt_one, (pointer) + evt_i, 1),                \
                evt_push_element(words, width, sizeof *(pointer), evt_one);    \
    } while (0)
#define EVT_STORE_PART(pointer, words, width, left)                         \
    do {                                                                    \
        if ((width) == 1 || (left) >= (uint32_t)(width))                    \
            EVT_STORE_CHUNK(pointer, words, width);                         \
        else                                                                \
            EVT_NO_UNROLL for (uint32_t evt_i = 0; evt_i < (left); evt_i++) \
                EVT_STORE_CHUNK((pointer) + evt_i, words, 1),               \
                evt_drop_element(words, width, sizeof *(pointer));          \
    } while (0)

enum { EVT_MOST_CHUNK_WORDS = 8 };

EVT_DEVICE void evt_push_element(uint32_t *words, int width, int bytes, uint32_t element) {
    EVT_UNROLL for (int i = EVT_MOST_CHUNK_WORDS - 1; i >= 0; i--) {
        if (4 * i >= width * bytes) continue;
        const uint32_t lower = i ? words[i - 1] : element << (32 - 8 * bytes);
        words[i] = (uint32_t)(((uint64_t)words[i] << 32 | lower) >> (32 - 8 * bytes));
    }
}

EVT_DEVICE void evt_drop_element(uint32_t *words, int width, int bytes) {
    EVT_UNROLL for (int i = 0; i < EVT_MOST_CHUNK_WORDS; i++) {
        if (4 * i >= width * bytes) continue;
        const uint64_t higher = 4 * i + 4 < width * bytes ? words[i + 1] : 0;
        words[i] = (uint32_t)((higher << 32 | words[i]) >> 8 * bytes);
    }
}

EVT_DEVICE void evt_read_chunk(uint32_t *words, const void *from, size_t bytes) {
    if (bytes == 1) words[0] = *(const uint8_t *)from;
    if (bytes == 2) words[0] = *(const evt_bytes2 *)from;
    if (bytes == 4) words[0] = *(const evt_bytes4 *)from;
    if (bytes == 8) {
        const evt_bytes8 part = *(const evt_bytes8 *)from;
        EVT_UNROLL for (int i = 0; i < 2; i++) words[i] = part.words[i];
    }
    EVT_UNROLL for (size_t at = 0; at < bytes / 16; at++) {
        const evt_bytes16 part = ((const evt_bytes16 *)from)[at];
        EVT_UNROLL for (size_t i = 0; i < 4; i++) words[4 * at + i] = part.words[i];
    }
}

EVT_DEVICE void evt_write_chunk(void *to, const uint32_t *words, size_t bytes) {
    if (bytes == 1) *(uint8_t *)to = (uint8_t)words[0];
    if (bytes == 2) *(evt_bytes2 *)to = (uint16_t)words[0];
    if (bytes == 4) *(evt_bytes4 *)to = words[0];
    if (bytes == 8) {
        const evt_bytes8 part = {{words[0], words[1]}};
        *(evt_bytes8 *)to = part;
    }
    EVT_UNROLL for (size_t at = 0; at < bytes / 16; at++, words += 4) {
        const evt_bytes16 part = {{words[0], words[1], words[2], words[3]}};
        ((evt_bytes16 *)to)[at] = part;
    }
}

/* Where a thread stands among those that share its row. */
typedef struct {
    uint32_t member, size; /* its place in its team, of so many */
    uint32_t row, rows;    /* its team's place in the block, likewise */
    uint32_t lanes;        /* the bits in which its mates in the warp differ */
    uint32_t first, step,
        warps; /* the thread that stands as it does, in each of the team's warps */
} evt_team;

/* A team's threads are neighbours, unless its row is to be next to those of the neighbours. */
EVT_DEVICE evt_team evt_team_of(uint32_t thread, uint32_t bits, bool across) {
    const uint32_t rest = EVT_ROW_THREAD_BITS - bits, low = across ? rest : 0;
    const uint32_t mask = ((1u << bits) - 1) << low, step_bits = low > 5 ? low : 5;
    const evt_team team = {(thread & mask) >> low,
                           1u << bits,
                           across ? thread & ~mask : thread >> bits,
                           1u << rest,
                           mask & 31,
                           thread & ~(mask & ~31u),
                           1u << step_bits,
                           (mask >> step_bits) + 1};
    return team;
}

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

/* For one that is less than `limit`. A division takes a thread a hundred cycles. */
EVT_DEVICE uint32_t evt_small_quotient(uint32_t total, uint32_t part, uint32_t limit) {
    uint32_t quotient = 0;
    EVT_UNROLL for (uint32_t i = 1; i < limit; i++) quotient += total >= i * part;
    return quotient;
}

/* As much of a length as makes whole units, or all of one that is shorter than a unit. */
EVT_DEVICE uint32_t evt_whole_units(uint32_t length, uint32_t unit) {
    return length < unit ? length : length - length % unit;
}

/* Where a tile's column lies, if a gap follows its whole units. */
EVT_DEVICE uint32_t evt_past_gap(uint32_t column, uint32_t cols, uint32_t unit, uint32_t gap) {
    return column + (column < evt_whole_units(cols, unit) ? 0 : gap);
}

EVT_DEVICE evt_tiling evt_with_size(evt_tiling tiling, uint32_t rows, uint32_t cols,
                                    uint32_t stages, uint32_t pingpong, uint32_t consumers) {
    tiling.rows = rows;
    tiling.cols = cols;
    tiling.stages = stages;
    tiling.pingpong = pingpong;
    tiling.groups = pingpong ? 1 : consumers;
    return tiling;
}

/* Where a block stands in a cluster that the launcher has chosen. Ranks count down its tiles, then
 * across them, and then through the parts of their sums. */
typedef struct {
    uint32_t row, col, part;
    uint32_t first;              /* the least rank that has the same part */
    uint16_t same_row, same_col; /* masks of the blocks with that part, for a multicast */
} evt_place;

EVT_DEVICE evt_place evt_place_of(evt_tiling tiling, uint32_t rank) {
    /* Each is 1, 2 or 4, so half of it is its logarithm. */
    const uint32_t down = tiling.cluster_rows, across = tiling.cluster_cols,
                   all = tiling.neighbours;
    const uint32_t own = rank & (all - 1), row = rank & (down - 1);
    const uint32_t first_row = across == 4 ? 15 : across == 2 ? 1 + (1u << down) : 1;
    const evt_place place = {row,
                             own >> down / 2,
                             rank >> all / 2,
                             rank - own,
                             (uint16_t)(first_row << (rank - own + row)),
                             (uint16_t)(((1u << down) - 1) << (rank - row))};
    return place;
}

static inline uint32_t evt_reciprocal(int64_t divisor) {
    return (uint32_t)(UINT32_MAX / evt_larger(divisor, 1));
}

static inline evt_raster evt_plan_raster(int64_t down, int64_t across, int64_t group,
                                         bool of_rows) {
    const int64_t length = of_rows ? down : across, breadth = of_rows ? across : down;
    const int64_t depth = evt_larger(evt_smaller(group, length), 1);
    const evt_raster raster = {of_rows,
                               (uint32_t)length,
                               (uint32_t)breadth,
                               (uint32_t)depth,
                               {evt_reciprocal(evt_times(depth, breadth)), evt_reciprocal(depth),
                                evt_reciprocal(length % depth)}};
    return raster;
}

typedef struct {
    uint32_t row, col;
} evt_cell;

/* For a total under 2^31. */
EVT_DEVICE uint32_t evt_quotient(uint32_t total, uint32_t divisor, uint32_t reciprocal) {
    const uint32_t least = (uint32_t)((uint64_t)total * reciprocal >> 32);
    return least + (total - least * divisor >= divisor);
}

/* Where an item lies. */
EVT_DEVICE evt_cell evt_cell_of(evt_raster raster, uint32_t item) {
    const uint32_t each = raster.depth * raster.breadth;
    const uint32_t group = evt_quotient(item, each, raster.reciprocals.group);
    const uint32_t in_group = item - group * each, first = group * raster.depth;
    const uint32_t depth = evt_min(raster.depth, raster.length - first);
    const uint32_t step = evt_quotient(in_group, depth,
                                       depth == raster.depth ? raster.reciprocals.depth
                                                             : raster.reciprocals.last_depth);
    const uint32_t along = first + in_group - step * depth;

    /* Odd groups run backwards, over what the last one left in L2. */
    const uint32_t sideways = group % 2 ? raster.breadth - 1 - step : step;
    const evt_cell cell = {raster.of_rows ? along : sideways, raster.of_rows ? sideways : along};
    return cell;
}

/* The K blocks that a cluster takes of an item's sum. */
typedef struct {
    uint32_t item, first_k, k_blocks;
} evt_leg;

/* A runner's leg, once the waves of whole tiles are over. After its last comes an item beyond all.
 */
EVT_DEVICE evt_leg evt_leg_of(const evt_relay *relay, uint32_t runner, uint32_t work) {
    const uint32_t teams = relay->teams, length = relay->k_blocks;
    const uint32_t first_item = relay->waves * relay->runners + runner % teams;
    const uint32_t tiles = (relay->items - first_item + teams - 1) / teams;
    const uint32_t begin = runner / teams * relay->stretch;
    const uint32_t end = evt_min(begin + relay->stretch, tiles * length);
    const uint32_t tile = (end - 1) / length - (work - relay->waves);
    const uint32_t from = begin > tile * length ? begin : tile * length;
    const uint32_t to = evt_min(end, (tile + 1) * length);
    const evt_leg leg = {from < to ? first_item + tile * teams : INT32_MAX, from - tile * length,
                         to - from};
    return leg;
}

/* A lane's first place in the baton that its warp leaves or, with `is_taken`, finds. That is for
 * the mark. Its accumulators follow, four at a time, beside those of the other lanes. */
EVT_DEVICE evt_bytes16 *evt_baton_of(const evt_relay *relay, evt_tiling tiling, uint32_t block,
                                     uint32_t warp, uint32_t lane, bool is_taken) {
    const uint32_t giver = block - (is_taken ? relay->teams * tiling.neighbours : 0);
    const uint32_t number = 4 * tiling.groups * giver + (tiling.pingpong ? warp % 4 : warp);
    return (evt_bytes16 *)(relay->batons + number * tiling.baton_bytes) + lane;
}

/* How many of the `count` places from `first` on lie below `size`. */
EVT_DEVICE uint32_t evt_inside(uint32_t size, uint32_t first, uint32_t count) {
    return first < size ? evt_min(size - first, count) : 0;
}

#endif
