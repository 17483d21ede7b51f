/* The parts of planning. Private to this folder and the targets. */
#ifndef PLAN_PLANNER_H
#define PLAN_PLANNER_H

#include "plan/facts.h"
#include "plan/shortlist.h"

/* Why a candidate cannot run. Later kinds are met by candidates that came closer to working. */
typedef enum {
    OBSTACLE_PRODUCTS,
    OBSTACLE_REUSE,
    OBSTACLE_OPERAND, /* TMA or wgmma cannot take it */
    OBSTACLE_NAMES,
    OBSTACLE_BOX,
    OBSTACLE_TILE_ROWS,
    OBSTACLE_TILE,
    OBSTACLE_CLUSTER,
    OBSTACLE_REGISTERS,
    OBSTACLE_SHARED_MEMORY,
    OBSTACLE_NONE,
} ObstacleKind;

typedef struct Obstacle {
    ObstacleKind kind;
    Span span;
    const char *message;
    const char *advice; /* or NULL */
} Obstacle;

static const Obstacle no_obstacle = {.kind = OBSTACLE_NONE};

static inline void keep_first(Obstacle *first, Obstacle next) {
    if (first->kind == OBSTACLE_NONE) *first = next;
}

/* plan.c: NULL after an error, and `met` then says of what kind. */
Variant *make_variant(Diags *diags, const Graph *checked, const Schedule *schedule,
                      const Target *target, ObstacleKind *met);

/* Another plan for one of a variant's GEMM kernels. Reports nothing, and gives NULL if there is
 * none. */
Plan *try_plan(Arena *arena, const Variant *variant, const Gemm *gemm, const Schedule *schedule);

/* Once a kernel has gained choices. */
void settle_merges(Arena *arena, const Variant *variant);

/* choices.c: gives each GEMM kernel smaller tiles too, within the limit on `operations`. */
void add_choices(Arena *arena, Variant *variant, int operations);

/* quotas.c */
void check_program_size(Diags *diags, const Graph *graph);
void check_operations(Diags *diags, const Placement *placement);
bool has_room_for(const Plan *plan, int *operations);
bool check_scheduled_operations(Diags *diags, const Variant *variant, int *operations);
void check_schedule_counts(Diags *diags, const Graph *graph);

/* search.c: `best` comes with its `gemm` and `target`, and is filled in as far as it can be. With a
 * shortlist, more tile widths are tried, and it is told of every candidate that can run. */
Obstacle search_plans(Arena *arena, Plan *best, const Schedule *wanted, Shortlist *shortlist);
void note_candidate(Shortlist *shortlist, const Plan *plan, double cycles);

/* axes.c: `assign_axes` says whether two dimensions can be the tile's axes, and walks the rest. */
Obstacle assign_axes(const Plan *plan);
const Node *operand_on(const Tile *tile, const Node *product, AxisId side);

/* The dimensions that a tile must hold whole, since it uses a reduction along them. */
DimSet whole_dims(const Gemm *gemm);

/* One of those that is too long for a tile, and so is spread over a cluster; or NULL. */
const Dim *spread_dim(const Graph *graph, const Gemm *gemm);

/* What a directive says of an axis, through any of its dimensions. */
Setting setting_along(const Tile *tile, const Setting settings[MAX_DIMS], AxisId id);

/* transfers.c */
Obstacle check_tma_operand(const Plan *plan, const Node *load, const Dim *summed, const Dim *own);
Transfer *plan_operand(Arena *arena, const Plan *plan, MainLoop *loop, const Node *load,
                       AxisId side);
Transfer plan_subtile(const Plan *plan, const Node *access, int cols);

/* Whether two picks of an interleaved tensor differ only along its contiguous dimension. */
bool share_a_subtile(const Node *a, const Node *b);

/* loops.c */
bool is_promoted(const Plan *plan, const Node *product);
Obstacle plan_loops(Arena *arena, Plan *plan, const Schedule *wanted);

/* Those of a load's dimensions that an index picks along, and that may be empty. */
DimSet empty_picks(const Plan *plan, const Node *load);

/* chains.c: the same steps for a chained product, and what its K block costs. */
Obstacle check_inner_operands(const Plan *plan);
Obstacle check_chained_tile(Arena *arena, const Plan *plan);
Obstacle plan_chain(Arena *arena, Plan *plan, const Schedule *wanted);
int chain_registers(const Plan *plan, int k_block);
double chain_cycles(const Plan *plan, const MainLoop *loop);

static inline int lowest_bit(int64_t value) {
    return (int)(value & -value);
}

/* limits.c: what the hardware allows. Each check relies on those before it. */
Obstacle check_names(Arena *arena, const Plan *plan, const Schedule *wanted);
Obstacle check_tile(Arena *arena, const Plan *plan);
Obstacle check_k_block(Arena *arena, const Plan *plan, const MainLoop *loop);
Obstacle check_cluster(Arena *arena, const Plan *plan);
bool can_share(const Plan *plan, const Transfer *operand, int blocks);
Obstacle check_registers(Arena *arena, const Plan *plan);

/* Points at the number to blame if the user wrote it, and otherwise at the schedule or kernel. */
Obstacle obstacle(const Plan *plan, ObstacleKind kind, Setting blamed, const char *message);
Obstacle bad_axis(Arena *arena, const Plan *plan, AxisId id, const char *rule);

/* memory.c: chooses the staging, and the stage count if that is 0, and places every buffer. Naming
 * those of every candidate would take most of the compiler's time. */
Obstacle plan_memory(Arena *arena, Plan *plan, bool named);

/* What the epilogue does for one element, whatever the plan. */
typedef struct {
    int instructions, longest_operation, live_values;
    bool calls; /* exact division and square roots call a subroutine for their rare cases */
    int draws;  /* of random numbers */
} Workload;

/* registers.c */
int count_instructions(const Node *node); /* for one element. Only large differences matter */
Workload measure_workload(Arena *arena, const Plan *plan);
int main_loop_registers(const Plan *plan); /* besides the accumulators */
int estimate_registers(const Plan *plan, Workload work);

/* invariance.c: whether each result that keeps an invariant dimension is sure to get the same bits
 * from both, and an error for each `when` under which it may not. */
bool plans_add_alike(const Plan *a, const Plan *b);
bool check_invariance(Diags *diags, Variants variants);

/* Whether any such result is a reduction whose order the tile decides. */
bool has_invariant_sums(const Graph *graph);

/* tiling.c */
bool can_be_elastic(const Plan *plan);
evt_work describe_work(const Plan *plan, Workload workload);

/* cost.c: the time is in cycles, and serves only to rank candidates. */
double guess_tiles(const Plan *plan, AxisId id);
double estimate_time(const Plan *plan, Workload work);
void estimate_cycles(const Plan *plan, Workload workload, evt_work *work);
bool gains_from_rolling(const Plan *plan, Workload work);
bool gains_from_stacking(const Plan *plan);

/* The bytes that one K block moves: from L2, into shared memory, and from there to the tensor
 * cores. */
typedef struct {
    double fetched, filled, read;
} KBlockBytes;

/* For the targets. `readers` is how often the columns' operand is read. `moving` is the time that
 * shared memory takes, and `busy` the K block's own before any slowdown. */
double bytes_read(const MainLoop *loop, int readers);
double busy_cycles(const Plan *plan, const MainLoop *loop, KBlockBytes bytes, double moving);
double lost_cycles(const Plan *plan, KBlockBytes bytes);

#endif
