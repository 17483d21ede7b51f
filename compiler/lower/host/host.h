/* What the parts of the host code share. */
#ifndef LOWER_HOST_HOST_H
#define LOWER_HOST_HOST_H

#include "lower/main_loop.h"

typedef struct {
    const Kernel *kernel;
    VEC(Lowering *) bodies;
    Function *choose_tile; /* or NULL if there is one plan */
    Val choice;            /* what that has returned, in the launcher */
} Launch;

/* All that a call does, in one variant. */
typedef struct {
    const Variant *variant;
    VEC(Launch *) launches;
} Call;

typedef VEC(Call *) Calls;

/* For what all of a variant's bodies agree on. */
static inline Lowering *any_body(const Call *call) {
    return call->launches.items[0]->bodies.items[0];
}

typedef struct {
    Calls all;
    Lowering *l; /* the body in hand */
    Val args, stream, gpu, params, tensor_list;
    Val items, items_along[AXIS_COUNT]; /* of the launch in hand */
    Val spare;                          /* the evt_spare of its workspace */
    Val has_all; /* the workspace is as large as was asked for, and not just as is needed */
    Val *sizes, *tensors; /* the runtime's descriptions, by Dim.index and Tensor.index */
    Val *companions;      /* likewise, of the tensors that have one */
    Val *slots;           /* their addresses in the workspace, by Temporary.slot */
    Val *parts;           /* by Temporary.index: how many the tiles leave for each result */
    bool merges;          /* sizes change once they have been checked */
} Launcher;

static inline Val batons_of(const Launcher *h) {
    return member(h->spare, "batons", "char *");
}

static inline bool any_relays(Calls all) {
    EACH (call, all)
        EACH (launch, call->launches)
            EACH (l, launch->bodies)
                if (l->plan && may_relay(l)) return true;
    return false;
}

/* Whether a variant is taken only if the caller has given it room. */
static inline bool is_optional_variant(Calls all, int number) {
    return all.items[number]->variant->graph->schedule.is_optional;
}

/* Those come just before the last, which stands in for them. */
static inline bool has_optional_variant(Calls all) {
    return all.count > 1 && is_optional_variant(all, all.count - 2);
}

/* The blocks of a cluster that is not the launcher's to choose, if the call must ask for it first:
 * it has other launches, or the compiler asked for so large a one by itself. Otherwise 0. */
static inline int fixed_cluster(const Call *call, const Plan *plan) {
    if (!plan || cluster_blocks(plan->tile) == 1) return 0;
    return call->launches.count > 1 || plan->epilogue.inboxes.count ? cluster_blocks(plan->tile)
                                                                    : 0;
}

static inline Val constant(Builder *b, const char *name) {
    return outside(b, name, T_INT);
}

static inline Val argument(const Launcher *h, FieldRole role, const void *subject) {
    const Field *field = find_field(h->l->interface, role, subject);
    return member(h->args, field->name,
                  role == FIELD_DATA || role == FIELD_WORKSPACE ? "void *" : T_I64);
}

/* Which sizes a formula takes, and whether its numbers are those of the body in hand. */
typedef enum {
    AS_WALKED,   /* once dimensions have been merged */
    AS_GIVEN,    /* before that */
    AS_ANY_BODY, /* the same, with bare numbers */
} Reading;

/* lower.c. Where there are several GEMM kernels, each one's names have that of its first result. */
const char *own_name_of(Arena *arena, const Variant *variant, const Kernel *kernel);

/* api.c */
Val args_parameter(Builder *b, const Interface *interface);
void declare_args(Builder *b, const Interface *interface);
/* They are exported, unless they belong to a `build`. */
Val begin_workspace_size(Builder *b, const Interface *interface, Build *build);
Val begin_launcher(Builder *b, const Interface *interface, Build *build, Val *stream);

/* The exported functions of a kernel with both targets. */
void define_dispatch(const Lowering *l, Build hopper, Build portable, int least_sm);
void declare_interface(Builder *b, const Interface *interface); /* all that a header has of it */

/* launcher.c */
void define_launcher(Calls all);

/* launch.c */
Val given_size(const Launcher *h, const Dim *dim);
Val formula_val(const Launcher *h, const Formula *formula, Reading reading);
Val count_parts_of_result(const Launcher *h, const Temporary *partials);
Val entry_of(Builder *b, const Function *kernel);

/* Fills in the parameters of the body in hand, and starts it with the plan of that number. */
void start_body(Launcher h, Val choice);

/* tasks.c: an evt_task. */
Val share_rows(const Launcher *h, const RowTask *task);

/* choice.c. The first returns a GEMM kernel by which the launcher can ask about the GPU, and the
 * last a function; either is NULL if there is no need. */
const Lowering *define_tile_choices(Calls all);
Val ask_about_gpu(const Launcher *h, const Lowering *asking);
Function *define_variant_choice(Calls all);

/* arguments.c */
typedef struct {
    Function *needed,
        *wanted;      /* the workspace's bytes, without and with what is optional; or NULL */
    Function *arrays; /* what is wanted, but for the counter */
} WorkspaceSizes;

WorkspaceSizes define_workspace_size(Calls all, Function *choose_variant);
void lay_out_workspace(Launcher *h);
void describe_sizes(const Launcher *h,
                    bool added); /* the caller's, or those that passes have added */
void check_arguments(Launcher *h, WorkspaceSizes sizes);

#endif
