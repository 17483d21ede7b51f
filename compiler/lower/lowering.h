/* What every part of lowering has in hand. Only lower.h is for other folders.
 *
 * Some words, as the generated code uses them too:
 *   work tile  one tile of one block. A block numbers its work tiles from 0.
 *   K block    one trip through the ring: a tile of each operand, along a summed dimension.
 *   slab       the 64 rows that one wgmma computes.
 *   subtile    the 16 rows of a slab that one warp holds, by a few dozen columns. */
#ifndef LOWER_LOWERING_H
#define LOWER_LOWERING_H

#include "graph/interface.h"
#include "kernel/builder.h"
#include "plan/facts.h"

typedef struct Lowering Lowering;

/* ---- What the functions of one body share ---- */

/* A tensor map fixes the size of its boxes, so those that are cut short need their own. */
typedef enum {
    BOX_WHOLE,
    BOX_LAST_PANEL, /* of a transposed operand, as far as the tile reaches */
    BOX_EDGE,       /* the lines of an operand that whole boxes leave over */
    BOX_NARROW,     /* the last subtile across a tile */
} BoxKind;

/* Something that the launcher tells the kernels. Fields that its kind does not use are zero. */
typedef enum {
    PARAM_MAP,       /* for a `box` of `transfer` */
    PARAM_DATA,      /* the address of `tensor`, or its value */
    PARAM_STRIDE,    /* of `tensor` along `dim` */
    PARAM_TEMPORARY, /* the address of `temporary` */
    PARAM_TICKETS,   /* the counter that blocks draw their tiles from, or NULL */
    PARAM_RELAY,     /* of the last waves, whose tiles have a `formula` of K blocks */
    PARAM_PARTS,     /* that it has for each result */
    PARAM_EXTENT,    /* how far `dim` is walked, once dimensions have been merged */
    PARAM_SIZE,      /* the size of `dim`, as the caller gave it */
    PARAM_RASTER,    /* the order of the items */
    PARAM_TILING,    /* that the launcher has chosen */
    PARAM_TASK,      /* how it has shared out `task` */
    PARAM_BOX_LINES, /* of `transfer`; these three follow from the tiling */
    PARAM_OFFSET,    /* of `buffer` */
    PARAM_PART,      /* its bytes in each */
    PARAM_SHARE,     /* a `formula` of K blocks, over its splits */
    PARAM_K_BLOCKS,  /* these three are a `formula`, and are named after `dim` */
    PARAM_TILES,
    PARAM_ITEMS,
} ParamKind;

typedef struct {
    ParamKind kind;
    BoxKind box;
    const Transfer *transfer;
    const Tensor *tensor;
    const Dim *dim;
    const Temporary *temporary;
    const Formula *formula;
    const Buffer *buffer;
    const RowTask *task;
    const Symbol *member;
} KernelParam;

/* A number of the plan's. `subject` and `name` together say which. */
typedef struct {
    const void *subject;
    const char *name, *note;
    PerConfig values;
    Symbol *symbol; /* once it has been declared */
} Constant;

enum { MAX_CONFIGS = 8 };

/* The code of one launch. Those of a GEMM kernel's choices whose code would differ only in its
 * constants share one body, which takes those as a constant tile_config. */
typedef struct {
    const Variant *variant; /* with the last of `plans`, which is lowered on behalf of all */
    const Kernel *kernel;
    Plans plans; /* none for a row kernel */
    VEC(Constant *) constants;
    bool is_probe; /* no constant is taken as known, so that the code shows what else differs */
    Decl *config;  /* its type, or NULL if there is no need of one */
    Function *config_of;
    Val cfg; /* in the function being built */

    Decl *params;
    VEC(KernelParam *) parameters;
    Function *entries[MAX_CONFIGS]; /* for each of `plans`, or the row kernel's one */
    int shared_bytes;               /* of a row kernel, which has them all in one buffer */
} Body;

#define ROW_BUFFER "exchange"

/* A plan's place among the launcher's choices. */
static inline int choice_number(const Body *body, const Plan *plan) {
    int number = 0;
    while (body->kernel->choices.items[number] != plan) number++;
    return number;
}

/* ---- What the parts of one GEMM kernel share ---- */

/* Its numbers, as the function being built has them: constants, or members of its tiling. */
typedef struct {
    Val tile[AXIS_COUNT], cluster[AXIS_COUNT], cluster_blocks, stages, raster_group;
    Val room[AXIS_COUNT]; /* the most that the tile can be, which is always a constant */
    Val chunks;           /* subtiles across that */
    Val consumers, threads, slabs, subtile_cols, shared_bytes;
    Val extents[MAX_DIMS]; /* of a tile, by Dim.index */
} Named;

/* What has been declared so far. */
typedef struct {
    Grid grid; /* unmerged, since the launcher changes the sizes if it merges dimensions */
    Decl *schedule, *memory, *tile_type;
    const Symbol **range_members;   /* the first K block and their number, for each main loop */
    Function *choose_tiling;        /* the launcher's */
    const Symbol **tile_members;    /* by Dim.index */
    const Symbol *end_member;       /* of an elastic tile's columns */
    const Symbol *gap_member;       /* between their whole panels and the rest */
    const Symbol *whole_members[2]; /* of a chain: where its whole K blocks start and end */
    Function *multiply;             /* an elastic tile's main loop */
    Function *link;                 /* a chain's */
    Function *find_leg, *locate_tile, *fetch_subtile, *copy_subtile,
        **store_subtile /* by a staged store's id */;
    Function **loads, *await_set_up; /* the target's: for the operands, and for its barriers */
} Made;

/* A kernel's code for one of a file's several targets. The exported functions call its own. */
typedef struct {
    const Target *target;
    Function *launcher, *workspace_size;
} Build;

struct Lowering {
    Builder *b;
    const Source *source;
    const Interface *interface;
    Build *build; /* NULL if the file has one target */
    Body *body;
    const Graph *graph;
    const Placement *placement;

    /* In the device function being built: the parameter struct's address, and shared memory's. */
    Val p, smem;

    /* The rest belongs to a GEMM kernel. */
    const Plan *plan;
    const Tile *tile;
    Named named;
    Val tiling, place; /* an open plan's evt_tiling and evt_place, in the function being built */
    Made *made;
};

/* A Val for each Node.id. */
static inline Val *per_node(const Lowering *l) {
    return NEW(l->b->arena, Val, (size_t)l->graph->nodes.count);
}

/* The length of a run along an axis. */
static inline Val run_val(const Lowering *l, AxisId id) {
    return plain(l->named.extents[l->tile->axes[id].dim->index]);
}

static inline bool is_on_host(const Lowering *l) {
    return l->b->function->kind == FUNCTION_EXPORTED;
}

/* ---- constants.c ---- */

/* The body's tile_config, and then its table, once all constants are known. */
void declare_config(const Lowering *l);
void define_config(const Lowering *l);

/* Declares a GEMM kernel's named constants, and sets `named` for the function being built. */
void declare_constants(Lowering *l);
void name_constants(Lowering *l);

/* A lesser constant: a bare number, unless it differs among the body's plans. */
Val tuned(const Lowering *l, const void *subject, const char *name, int value, const char *note);

/* A formula's number: by name if it has one, or as the launcher has chosen it. */
Val number_val(const Lowering *l, const Formula *number);

/* A member of an open plan's tiling. */
Val chosen(const Lowering *l, const char *name);

/* Sets `tiling`, at the start of a block. */
void take_tiling(Lowering *l);

Val k_block_size(const Lowering *l, const MainLoop *loop);

/* A number of the plan's evt_work. */
Val work_number(const Lowering *l, const int *field, const char *name);
#define WORK(l, field) work_number(l, &(l)->plan->work.field, #field)
Val planned_rows(const Lowering *l);
Val planned_stages(const Lowering *l);

/* Of the tile as it is, which may be less than there is room for. */
Val count_chunks(const Lowering *l);
Val last_subtile_cols(const Lowering *l);
Val last_subtile_room(const Lowering *l);
Val is_pingpong(const Lowering *l);
Val groups_in_tile(const Lowering *l);

/* Where a buffer starts in shared memory, its parts, the bytes in each, and the address of one. */
Val buffer_offset(const Lowering *l, const Buffer *buffer);
Val count_parts_of(const Lowering *l, const Buffer *buffer);
Val part_bytes(const Lowering *l, const Buffer *buffer);
Val part_of(const Lowering *l, const Buffer *buffer, Val index);

/* ---- params.c: the struct gains a member when one is first asked for ---- */

void declare_params(Lowering *l);
void check_params(Diags *diags, const Lowering *l);
Val param(const Lowering *l, KernelParam wanted);
Val extent_of(const Lowering *l, const Dim *dim);

/* Starts a device function whose first parameters are `cfg`, `p` and `smem`. In all that a block's
 * own function calls, `tiling` follows. */
Function *begin_block_function(Lowering *l, const char *result, const char *name,
                               const char *comment);
Function *begin_device_function(Lowering *l, const char *result, const char *name,
                                const char *comment);
#define CALL(l, function, ...)                                                               \
    apply_function(                                                                          \
        (l)->b, function,                                                                    \
        (const Val[]){(l)->body->cfg, (l)->p, (l)->smem, (l)->tiling, MAP_VAL(__VA_ARGS__)}, \
        4 + ARGUMENT_COUNT(__VA_ARGS__))

/* ---- gemm.c and rows/: the kernels ---- */

/* Starts a kernel, and sets `p` and `smem` for it. */
Function *begin_kernel(Lowering *l, const char *name, Val threads, const char *comment);
void follow_earlier_kernels(const Lowering *l);

/* Each entry's name has its plan's between `stem` and `own_name`. */
void lower_tile_kernel(Lowering *l, const char *stem, const char *own_name);
void lower_row_kernel(Lowering *l);
void add_heading(Builder *b, const char *text);

#endif
