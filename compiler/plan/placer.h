/* The parts of placement. Private to this folder. */
#ifndef PLAN_PLACER_H
#define PLAN_PLACER_H

#include "plan/placement.h"

/* Kernels run in rounds: the tile kernels first, and then the sweeps that finish their reductions,
 * the most deeply nested last. Reductions of inputs alone make up round -1. */
enum { ROUND_LENGTH = 2 * MAX_NODES };

typedef struct {
    Arena *arena;
    Diags *diags;
    Placement *placement;
    int *rounds;               /* by Node.id: the last round that it depends on */
    bool *needed[MAX_TILINGS]; /* by Node.id, for each tiling: its epilogue needs the value */
} Placer;

/* sweeps.c */
void keep_results(Placer *p, const Node *reduction);
void place_in_sweep(Placer *p, const Node *root);
void finish_reductions_once(Placer *p);

/* in_place.c: a schedule must not keep an output from taking an input's place. */
bool must_precede_outputs(const Placement *placement, const Node *reduction);
void order_outputs(Placement *placement);

/* tilings.c */
void find_rounds(Placer *p);
void place_in_tiling(Placer *p, const Node *root);
void pass_on_needs(Placer *p, const Node *node);
void complete_tilings(Placer *p);

#endif
