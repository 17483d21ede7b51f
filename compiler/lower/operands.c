/* A step's tiles of the operands, on their way into a stage. */
#include "lower/boxes.h"
#include "lower/main_loop.h"
#include "lower/tiles.h"

enum { METADATA_BOX_ROWS = 128 };

/* ---- Steps ---- */

static Val steps_along_dim(Lowering *l, const Phase *phase) {
    if (phase->over && phase->dim->fixed > 0) return VAL(ceil_div(phase->dim->fixed, phase->tile));
    return param(l, (KernelParam){PARAM_STEPS, .dim = phase->dim, .owner = l, .phase = phase});
}

Val all_steps_of(Lowering *l, const Phase *phase) {
    const Val laps = count_along(l, phase->over, NULL, T_U32);
    return mul(laps, steps_along_dim(l, phase));
}

/* Every part takes as many. Those that lie past the sum's end bring zeros. */
Val steps_of(Lowering *l, const Phase *phase) {
    return quot(add(all_steps_of(l, phase), count_parts(phase) - 1), count_parts(phase));
}

Val step_in_sum(Lowering *l, const Phase *phase, Val tile, Val k) {
    if (!phase->split) return k;
    const Val part = point_in_tile(l, tile, (Offset){0}).at[phase->split->index];
    return let(l->b, "step", add(mul(part, steps_of(l, phase)), k));
}

const char *phase_name(const Lowering *l, const Phase *phase, const char *what) {
    return l->plan->phases.count > 1 ? format(l->b->arena, "%s_%s", what, phase->dim->name) : what;
}

void locate_step(Lowering *l, const Phase *phase, Val k, Point *point) {
    if (phase->over) {
        const Val steps = steps_along_dim(l, phase);
        split_index(l, quot(k, steps), phase->over, NULL, point);
        k = rem(k, steps);
    }
    point->at[phase->dim->index] = mul(k, step_size(l, phase));
}

/* ---- Copies ---- */

typedef struct {
    Lowering *l;
    const Phase *phase;
    const Operand *operand;
    Filling filling;
    Point step;
    Val exists;       /* threads also fill steps past the last, with zeros */
    Val stage, share; /* the blocks that share an operand each fetch some lines, for all */
} Filler;

static Point corner_at(const Filler *f, Val offset) {
    Offset in_tile = {0};
    in_tile.at[f->operand->side] = offset;
    Point corner = point_in_tile(f->l, f->filling.tile, in_tile);
    EACH (dim, f->l->graph->dims)
        if ((f->phase->over | dim_bit(f->phase->dim)) & dim_bit(dim))
            corner.at[dim->index] = f->step.at[dim->index];
    return corner;
}

static void move_corner(Point *corner, const Dim *dim, Val by) {
    corner->at[dim->index] = add(corner->at[dim->index], by);
}

static Val sharing_blocks(const Filler *f) {
    return blocks_along(f->l, f->filling.rank, !f->operand->side);
}

static Val lines_from(Lowering *l, const Operand *operand, const Point *corner, Val most) {
    const Dim *own = l->plan->axes[operand->side].dim;
    return apply(l->b, P_evt_inside, extent_of(l, own), corner->at[own->index], most);
}

Val lines_in_tile(Lowering *l, const Operand *operand, Val tile, const Trim *trims) {
    if (operand->sharers == 1) return trims[operand->load->id].lines;
    const Point corner = point_in_tile(l, tile, (Offset){0});
    return lines_from(l, operand, &corner, l->tile[operand->side]);
}

static int runs_per_panel(const Lowering *l, const Operand *operand) {
    return operand->transposed ? 1 : count_runs(l->plan, operand->side);
}

/* A box holds one run's lines of one panel. A transposed panel lies within one run anyway. */
static Box box_of(const Lowering *l, const Phase *phase, const Operand *operand) {
    const Dim *own = l->plan->axes[operand->side].dim, *summed = phase->dim;
    return (Box){operand->load,
                 operand->transposed ? own : summed,
                 operand->transposed ? summed : own,
                 operand->line_bytes / dtype_bytes(operand_dtype(operand)),
                 operand->lines / runs_per_panel(l, operand) / operand->sharers,
                 operand->line_bytes,
                 1,
                 .rounds = operand_dtype(operand) == EVT_TF32};
}

/* A map fixes the size of its boxes, so the one at the tensor's edge needs a map of its own. */
static Trim choose_trim(Lowering *l, const Phase *phase, const Operand *operand, Val tile,
                        Val rank) {
    Builder *b = l->b;
    const char *name = operand->load->tensor->name;
    Box box = box_of(l, phase, operand);
    Point corner = point_in_tile(l, tile, (Offset){0});
    move_corner(&corner, box.across, mul(box.outer, rank_along(l, rank, !operand->side)));
    const Val most = operand->sharers > 1 ? VAL(box.outer) : l->tile[operand->side];
    const Val lines =
        let_once(b, format(b->arena, "%s_lines", name), lines_from(l, operand, &corner, most));
    const Val whole = map_for(l, box);
    box.at_edge = true;
    return (Trim){lines, let_once(b, format(b->arena, "%s_map", name),
                                  choose(b, less(lines, most), map_for(l, box), whole))};
}

const Trim *choose_trims(Lowering *l, const Phase *phase, Val tile, Val rank) {
    Trim *trims = NEW(l->b->arena, Trim, (size_t)l->graph->nodes.count);
    EACH (operand, phase->operands)
        if (operand->trimmed)
            FOR_NODE (l->b, operand->load)
                trims[operand->load->id] = choose_trim(l, phase, operand, tile, rank);
    return trims;
}

static void load_in_bulk(const Filler *f, Box box, Val map, const Point *corner, Val to) {
    if (f->operand->sharers > 1)
        copy_box(f->l, TMA_MULTICAST, box, map, corner, VALS(to),
                 VALS(f->filling.full, sharing_blocks(f)));
    else
        copy_box(f->l, TMA_LOAD, box, map, corner, VALS(to), VALS(f->filling.full));
}

/* Only in a cluster can a box lie wholly outside. */
static void load_trimmed(const Filler *f, Box box, const Point *corner, Val to) {
    const Trim trim = f->filling.trims[f->operand->load->id];
    IF (f->l->b, cluster_blocks(f->l->plan) > 1 ? greater(trim.lines, 0) : VAL(1))
        load_in_bulk(f, box, trim.map, corner, to);
}

static void load_box(const Filler *f, Box box, const Point *corner, Val to) {
    Lowering *l = f->l;
    const Copy copy = f->operand->copy;
    if (!copy.bulk)
        load_by_threads(l, box, corner, to,
                        (Crew){f->filling.thread, GROUP_THREADS * l->plan->consumers,
                               copy.chunk_bytes, f->exists});
    else if (f->operand->trimmed)
        load_trimmed(f, box, corner, to);
    else
        load_in_bulk(f, box, map_for(l, box), corner, to);
}

static void load_operand(const Filler *f) {
    Lowering *l = f->l;
    const Operand *operand = f->operand;
    const Dim *summed = f->phase->dim;
    const int runs = runs_per_panel(l, operand), lines = operand->lines / runs;
    const Box box = box_of(l, f->phase, operand);
    UNROLLED_FOR (l->b, panel, operand->panels) {
        UNROLLED_FOR (l->b, run, runs) {
            Point corner =
                corner_at(f, operand->transposed ? mul(box.inner, panel) : mul(lines, run));
            if (operand->load->tensor->sparse)
                corner.at[summed->index] = quot(corner.at[summed->index], 2);
            if (!operand->transposed) move_corner(&corner, summed, mul(box.inner, panel));
            move_corner(&corner, box.across, mul(box.outer, f->share));
            Val to = add(add(f->stage, operand->offset),
                         mul(operand->lines * operand->line_bytes, panel));
            to = add(add(to, mul(lines * operand->line_bytes, run)),
                     mul(box.outer * operand->line_bytes, f->share));
            load_box(f, box, &corner, to);
        }
    }
}

/* evt_make_metadata_map says what the coordinates are. */
static void load_metadata_box(const Filler *f, int rows, const Point *corner, Val to) {
    Lowering *l = f->l;
    const Tensor *tensor = f->operand->load->tensor;
    const Dim *own = l->plan->axes[AXIS_ROWS].dim;
    Val args[MAX_PARAMS] = {to, address_of(param(l, (KernelParam){PARAM_METADATA_MAP, .outer = rows,
                                                                  .tensor = tensor, .dim = own}))};
    const bool adjoins = tensor->rank > 1 && dim_at_depth(tensor, 1) == own;
    int count = adjoins ? 2 : 3;
    args[count++] = mul(adjoins ? 2 : 1, corner->at[own->index]);
    args[count++] = quot(corner->at[f->phase->dim->index], METADATA_SUM);
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] != own && tensor->dims[i] != f->phase->dim)
            args[count++] = coordinate(f->operand->load, corner, i);
    const bool shared = f->operand->sharers > 1;
    const PrimitiveId instruction = tma_primitive(shared ? TMA_MULTICAST : TMA_LOAD, count - 2);
    args[count++] = f->filling.full;
    if (shared) args[count++] = sharing_blocks(f);
    perform(l->b, apply_id(l->b, instruction, args, count));
}

static void load_metadata(const Filler *f) {
    const Lowering *l = f->l;
    const Operand *operand = f->operand;
    const int run = run_length(l->plan, AXIS_ROWS), share = run / operand->sharers;
    const int rows = share > METADATA_BOX_ROWS ? share / 2 : share;
    UNROLLED_FOR (l->b, slab, f->phase->tile / METADATA_SUM) {
        UNROLLED_FOR (l->b, part, operand->lines / operand->sharers / rows) {
            const Val row = mul(rows, add(mul(operand->sharers, part), f->share));
            Point corner = corner_at(f, row);
            move_corner(&corner, f->phase->dim, mul(METADATA_SUM, slab));
            load_metadata_box(f, rows, &corner,
                              add(add(f->stage, operand->metadata_offset),
                                  mul(METADATA_BYTES, add(mul(operand->lines, slab), row))));
        }
    }
}

void fill_operands(Lowering *l, const Phase *phase, Filling filling) {
    Filler f = {l, phase, .filling = filling};
    const Val step = step_in_sum(l, phase, filling.tile, filling.k);
    locate_step(l, phase, step, &f.step);
    f.exists = phase->over && !on_hopper(l->plan) ? less(step, all_steps_of(l, phase)) : VAL(1);
    EACH (operand, phase->operands) {
        f.operand = operand;
        f.stage = part_of(l, l->plan->rings[operand->side], filling.stage);
        f.share = rank_along(l, filling.rank, !operand->side);
        FOR_NODE (l->b, operand->load) load_operand(&f);
        if (operand->load->tensor->sparse) load_metadata(&f);
    }
}
