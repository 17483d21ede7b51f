/* The parts of planning. Private to this folder. */
#ifndef PLAN_PLANNER_H
#define PLAN_PLANNER_H

#include "plan/plan.h"

/* Why a candidate cannot run. Later kinds are met by candidates that came closer to working. */
typedef enum {
    OBSTACLE_PRODUCTS,
    OBSTACLE_REUSE,
    OBSTACLE_LAYOUT,
    OBSTACLE_NAMES,
    OBSTACLE_TILE_ROWS,
    OBSTACLE_TILE,
    OBSTACLE_CLUSTER,
    OBSTACLE_REGISTERS,
    OBSTACLE_SHARED_MEMORY,
    OBSTACLE_NONE,
} ObstacleKind;

typedef struct {
    ObstacleKind kind;
    Span span;
    const char *message;
    const char *advice; /* or NULL */
} Obstacle;

/* search.c: `best` comes with its graph and placement, and is filled in as far as it can be. */
Obstacle search_plans(Arena *arena, Plan *best, const Schedule *wanted);

/* axes.c: `check_axes` says whether the plan's two names can be a tile's. */
Obstacle check_axes(const Plan *plan);
void assign_walked_dims(Plan *plan);
const Node *operand_on(const Plan *plan, const Node *product, AxisId side);

/* phases.c */
Obstacle plan_phases(Arena *arena, Plan *plan, const Schedule *wanted);

/* A swizzle repeats every eight lines, and a tile must start where it does. */
static inline int tile_align(int line_bytes) {
    return 8 * line_bytes;
}

/* limits.c: what the hardware allows. Each check relies on those before it. */
Obstacle check_names(Arena *arena, const Plan *plan, const Schedule *wanted);
Obstacle check_tile(Arena *arena, const Plan *plan);
Obstacle check_step(Arena *arena, const Plan *plan, const Phase *phase);
Obstacle check_cluster(Arena *arena, const Plan *plan);
Obstacle check_registers(Arena *arena, const Plan *plan);

/* Points at the number to blame if the user wrote it, and otherwise at the schedule or kernel. */
Obstacle obstacle(const Plan *plan, ObstacleKind kind, Setting blamed, const char *message);

/* memory.c: chooses the staging, and the stage count if that is 0, and places every buffer. */
Obstacle plan_memory(Arena *arena, Plan *plan);

/* What the epilogue does for one element, whatever the plan. */
typedef struct {
    int instructions, longest_operation, live_values;
    bool calls; /* exact division and square roots call a subroutine for their rare cases */
} Workload;

/* cost.c: the time is in cycles, and serves only to rank candidates. */
Workload measure_workload(Arena *arena, const Placement *placement);
double estimate_time(const Plan *plan, Workload work);

#endif
