/* What the compiler knows of a kind of GPU. Each folder under target/ fills in one of these. */
#ifndef PLAN_TARGET_H
#define PLAN_TARGET_H

#include "plan/plan.h"

/* The cost model's numbers. A time is in cycles of one SM, and a penalty is a share of the
 * whole. */
typedef struct {
    int sm_count, dram_bytes_per_cycle;

    /* One trip through the ring. */
    int products_per_cycle;    /* 16-bit multiply-adds, in the tensor cores */
    int fill_bytes_per_cycle;  /* into shared memory, while the tensor cores read it */
    int read_bytes_per_cycle;  /* by them, meanwhile */
    int fetch_bytes_per_cycle; /* from L2, by each SM while all do */
    int least_k_block_cycles;
    int promotion_cycles; /* from the end of a partial sum to the start of the next */
    /* The card is limited by its power, so every byte that moves slows the clock a little. */
    int fetched_bytes_per_lost_cycle, read_bytes_per_lost_cycle;

    struct {
        double alone, each; /* for a term of a slab, and more for each warpgroup at work */
        double exposed;     /* the share of the shorter, it or the MMAs, that is not hidden */
    } decoding;

    /* The epilogue. */
    int subtile_cycles; /* waits and fences, for each subtile */
    int cached_instructions;
    int base_registers; /* besides the accumulators, with no epilogue to speak of */

    /* A row kernel that adds up the parts of a split sum. */
    int combining_launch_cycles, combining_bytes_per_cycle;

    struct {
        double narrow_input, narrow_output, transposed; /* lines shorter than the cache's */
        double straddling_input, one_input_slot, direct_access;
        double outer_axis; /* an axis along a dimension that no other can fold into */
        double odd_small_tile, odd_decoded_tile, short_k_blocks;
        double elastic_epilogue, elastic_products; /* of those that could else be one wgmma */
    } penalty;
} Costs;

struct Consumer;
struct Function;
struct Lowering;
struct Obstacle;

struct Target {
    const char *name;
    int sm;                 /* the oldest GPU that has its instructions, as in 80 */
    const Target *fallback; /* for operands that TMA cannot take */

    /* Copies. */
    bool has_tma, has_stmatrix, has_clusters;
    int shared_bytes;    /* that a block may have */
    int deep_ring_bytes; /* small stages are worth adding until the ring is this large */

    /* Warps. With no producer, every thread copies, and the ring is idle during the epilogue. */
    int producers; /* warpgroups */

    /* Tensor cores. */
    const char *mma;        /* the instruction */
    int mma_rows, mma_cols; /* the most that one computes */
    int operand_cols;       /* an operand is read in multiples of this many */
    int small_tile_slices;  /* instructions deep that a K block is, where the tile is small */
    bool async_mma;         /* it reads shared memory and writes accumulators behind ptxas's back */
    bool has_sparse_mma;

    const Costs *costs;

    /* Planning. `deal_registers` is told what a consumer is expected to need. */
    struct Obstacle (*check_mma)(Arena *arena, const Plan *plan);
    bool (*has_width)(Kind operands, int cols);
    void (*deal_registers)(Plan *plan, int needed);
    int (*loop_registers)(const Plan *plan, const MainLoop *loop); /* fragments and partial sums */
    double (*k_block_cycles)(const Plan *plan, const MainLoop *loop);

    /* Lowering. `multiply` may leave its last K block running, and `finish` then waits for it. */
    void (*define_loads)(struct Lowering *l);
    void (*define_elastic_loop)(struct Lowering *l);
    void (*multiply)(struct Consumer *c);
    void (*finish)(const struct Consumer *c);
    void (*multiply_chain)(struct Consumer *c); /* in place of both; or NULL */
    void (*run_roles)(const struct Consumer *c, struct Function *consumer);
};

#endif
