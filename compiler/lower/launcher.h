/* What the parts of the host code share. */
#ifndef LOWER_LAUNCHER_H
#define LOWER_LAUNCHER_H

#include "lower/lowering.h"

/* One for each of the kernel's strategies. */
typedef VEC(Lowering *) Lowerings;

typedef struct {
    Lowerings all;
    Lowering *l; /* the strategy in hand */
    Val args, stream, params, tensor_list;
    Val *sizes, *tensors; /* the runtime's descriptions, by Dim.index and Tensor.index */
    Val items[MAX_TILINGS][AXIS_COUNT]; /* in the order of the plans */
    Val *metadata;                      /* likewise, for sparse tensors */
    Val *offsets;                       /* in the workspace, by Temporary.index */
    bool merges;                        /* sizes change once they have been checked */
} Launcher;

/* What the variables for a strategy are named after. */
static inline const char *strategy_name(const Lowering *l) {
    return l->strategy->name ? l->strategy->name : "large";
}

static inline Val constant(Builder *b, const char *name) {
    return outside(b, name, T_INT);
}

static inline Val argument(const Launcher *h, FieldRole role, const void *subject) {
    const Field *field = find_field(h->l->interface, role, subject);
    return member(h->args, field->name,
                  role == FIELD_DATA || role == FIELD_WORKSPACE ? "void *" : T_I64);
}

static inline Val given_size(const Launcher *h, const Dim *dim) {
    return dim->fixed == SIZE_AT_RUN_TIME ? argument(h, FIELD_SIZE, dim) : VAL(dim->fixed);
}

/* As the kernels walk it, once names have been merged. */
static inline Val size_of(const Launcher *h, const Dim *dim) {
    return member(h->sizes[dim->index], "value", T_I64);
}

static inline Val times(Builder *b, Val left, Val right) {
    return is_known(left, 1)    ? right
           : is_known(right, 1) ? left
                                : apply(b, P_evt_times, left, right);
}

static inline Val parts_of(Builder *b, Val total, Val part) {
    if (!total.expr && !part.expr) return VAL(ceil_div(total.immediate, part.immediate));
    return is_known(part, 1) ? total : apply(b, P_evt_ceil_div, total, part);
}

static inline Val count_of(const Launcher *h, DimSet dims, const int *lengths) {
    Val count = VAL(1);
    EACH (dim, h->l->graph->dims)
        if (dims & dim_bit(dim))
            count =
                times(h->l->b, count,
                      parts_of(h->l->b, size_of(h, dim), VAL(lengths ? lengths[dim->index] : 1)));
    return count;
}

/* api.c */
void declare_args(Builder *b, const Interface *interface);
Val begin_workspace_size(Builder *b, const Interface *interface);
Val begin_launcher(Builder *b, const Interface *interface, Val *stream);
void declare_interface(Builder *b, const Interface *interface); /* all that a header has of it */

/* launcher.c */
void define_launcher(Lowerings lowerings);

/* workspace.c */
void define_workspace_size(Lowerings all);
bool needs_workspace(Lowerings all);
void lay_out_workspace(Launcher *h);
Val describe_workspace(const Launcher *h, Val needed);

/* arguments.c */
void describe_sizes(const Launcher *h, bool implied);
void check_arguments(Launcher *h, Function *workspace_size);

/* choice.c: the conditions under which the launcher takes each strategy, if it took none before. */
Val written_condition(const Launcher *h, const Node *condition);
Val *conditions_for(const Launcher *h);

/* start.c */
Val count_tiles(const Launcher *h, const Lowering *tiles, const Dim *dim);
Val items_along(const Launcher *h, const Lowering *tiles, AxisId id);
void count_items_of_tiles(Launcher *h);
void start_kernel(const Launcher *h, const Launch *launch);

#endif
