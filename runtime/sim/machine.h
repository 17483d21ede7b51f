/* The simulated GPU: a launch runs its clusters one after another, and each thread of the running
 * cluster is a fiber. Every part of the simulator keeps its state here. */
#ifndef EVT_SIM_MACHINE_H
#define EVT_SIM_MACHINE_H

#include "evt/sim.h"
#include "sim/arena.h"
#include "sim/fiber.h"

enum {
    LANES = 32,
    WARPGROUP_WARPS = 4,
    MAX_BLOCK_WARPS = 32,
    MAX_CLUSTER_BLOCKS = 8,
    MAX_BLOCK_MBARRIERS = 512, /* a limit of the simulator alone */
    NAMED_BARRIERS = 16,
    SHARED_BASE = 1024, /* the system keeps the first kilobyte */
    RANK_SHIFT = 24,    /* a shared address holds its block's rank from this bit up */
    CHUNK = 16,         /* bytes: what swizzles move, and what TMA and wgmma access at once */
};

typedef struct Launch Launch;
typedef struct Cluster Cluster;
typedef struct Block Block;
typedef struct Warp Warp;
typedef struct Thread Thread;

typedef struct Accumulators Accumulators; /* accumulators.h */
typedef struct Cell Cell;                 /* shadow.c */
typedef struct Clock Clock;               /* clock.h */
typedef struct Collective Collective;     /* warp.h */
typedef struct Copy Copy;                 /* tma.c */
typedef struct Derived Derived;           /* clock.c */
typedef struct Fetch Fetch;               /* cp_async.c */
typedef struct Journal Journal;           /* journal.h */
typedef struct Mbarrier Mbarrier;         /* mbarrier.h */
typedef struct Pin Pin;                   /* pin.c */
typedef struct Product Product;           /* wgmma.c */
typedef struct Region Region;             /* global.c */
typedef struct Request Request;           /* banks.c */
typedef struct Requests Requests;         /* banks.c */
typedef struct Results Results;           /* pin.c */

/* One execution of an instruction, as a report cites it. */
typedef struct {
    const Thread *thread;
    const char *instruction;
    int line;
} Site;

/* The commit groups of TMA stores, cp.async or wgmma. They count from 1, and complete in order. */
typedef struct {
    uint32_t committed, awaited;
    uint32_t newest; /* the group of the last operation issued */
    Site newest_site;
    int slot; /* in the clocks, or 0 before the first operation */
} Groups;

typedef struct {
    Copy *first, *last;
} Copies;

/* A barrier of the hardware's own: bar.sync's or barrier.cluster's. */
typedef struct {
    int arrived;
    int expected; /* threads, or 0 for all that have not exited */
    Thread *waiters;
    Clock *gathered;
    int slot;
    uint32_t openings;
    Site last_opener;
    bool has_vote, had_vote; /* of in_any_thread: so far, and when the gate last opened */
} Gate;

/* What a thread sleeps on. At most one is set. */
typedef struct {
    const Mbarrier *mbarrier;
    const Gate *gate;
    int registers;
} Obstacle;

/* One thread's access to global memory. Line 0 is nobody's. A time that wraps can only hide a race.
 */
typedef struct {
    uint64_t line : 20, block : 10, thread : 10, time : 24;
} Use;

struct Thread {
    Fiber fiber;
    Launch *launch;
    Cluster *cluster;
    Block *block;
    Warp *warp;
    int id, lane; /* id counts through the cluster */

    Site site; /* of the instruction it is in */
    int64_t steps;
    bool gave_way;  /* in this time slice */
    void *operands; /* that it brought to a collective */
    Obstacle obstacle;
    Thread *next_waiter;

    Copies stores;
    Groups store_groups;
    Fetch *first_fetch, *last_fetch; /* issued but not yet awaited */
    Groups fetch_groups;

    Use marked;                   /* the posting of the latest mark that it has awaited */
    bool follows_earlier_kernels; /* it has waited for them */
    uint32_t wgmma_fences;        /* how many it has run */
    bool wgmma_fenced;            /* since it last read an accumulator */
    Site accumulator_read;
    Pin *pins;
    Results *results;

    Clock *known;
    uint32_t proxy_fenced;   /* the time of its last proxy fence */
    uint32_t inits_released; /* the time of its last fence_mbarrier_init */
    int init_slot;
};

struct Warp {
    Thread *lanes;
    Block *block;
    int index;                        /* in its block */
    uint32_t live, runnable, arrived; /* sets of lanes */
    const Collective *collective;     /* that the arrived lanes are in */
    int registers;                    /* per thread */

    Product *first_product, *last_product; /* issued but not yet awaited */
    Accumulators *in_flight;
    Groups wgmma_groups;
    int64_t wgmmas, wgmma_waits;
    Site wgmma_wait_site;

    Requests *requests; /* to shared memory, if bank conflicts are counted */

    uint32_t now;
    Derived *derived;
};

struct Block {
    Cluster *cluster;
    Warp *warps;
    int rank, index;
    int live_threads;
    Site last_exit;

    uint8_t *shared;
    Cell *shadow;
    Mbarrier *mbarriers[MAX_BLOCK_MBARRIERS];
    int mbarrier_count;
    Gate gates[NAMED_BARRIERS];

    int spare_registers;
    Thread *register_waiters;
    Clock *at_exit;
};

struct Cluster {
    Launch *launch;
    Arena arena;
    int index;
    Block *blocks;
    Warp *warps;
    Thread *threads;
    int block_count, warp_count, thread_count, live_threads;
    Gate gate;
    Journal *journal; /* or NULL */

    Copies loads;
    Copy *spare_copies;
    Fetch *spare_fetches;
    Product *spare_products;
    Request *spare_requests;
    Accumulators *spare_accumulators;

    int slots, max_slots;
    uint64_t clocks_made;
    Clock *spare_clocks;
};

struct Launch {
    const evt_kernel *kernel;
    const void *params;
    const evt_tensor *const *tensors;
    int grid_blocks;
    uint32_t tickets;  /* taken so far */
    int64_t max_steps; /* per thread */
    bool checking, counting_banks, starts_together;
    bool follows;    /* an earlier launch of the same call may have written to the tensors */
    uint64_t random; /* 0 for the fixed schedule */

    Arena arena;
    Region *regions;
    int region_count;

    Stacks stacks;
    Fiber host, scheduler;
    Cluster cluster;
    Thread *running; /* or NULL, in the scheduler */

    evt_status status;
    char report[4000];
    size_t report_length;
};

static inline int first_lane(uint32_t lanes) {
    return __builtin_ctz(lanes);
}

static inline bool has_lane(uint32_t lanes, int lane) {
    return lanes >> lane & 1;
}

/* Where a swizzle of `width` bytes (or 0) moves an address: within each line of 128 bytes, the
 * chunks are permuted by the line's number. TMA and wgmma both apply it to the address itself. */
static inline uint32_t swizzle_address(uint32_t address, int width) {
    return width ? address ^ (address >> 3 & (uint32_t)(width - CHUNK)) : address;
}

#endif
