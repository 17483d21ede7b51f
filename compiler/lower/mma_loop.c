/* sm_80's main loop. Every thread copies operands into a stage some steps ahead, and every warp
 * multiplies its own rows with mma. Its sums lie in the registers just as wgmma would leave them.
 */
#include "lower/lowering.h"

enum { FRAGMENT_REGISTERS = 4, MMA_COLS = 8 };

typedef struct {
    const Consumer *c;
    const Phase *phase;
    Val tiles[AXIS_COUNT];
    Promoter promoter;
} Multiplier;

/* ---- Fragments ---- */

/* ldmatrix reads four quarters of 16 rows by one slice. mma wants the rows' operand down and then
 * along the sum, and the columns' the other way round. */
static Val line_for_lane(const Multiplier *m, const Operand *operand, Val first_row, Val slice) {
    Builder *b = m->c->l->b;
    const Val lane = m->c->lane, quarter = quot(lane, 8), line = rem(lane, 8);
    const Val lower = operand->side == AXIS_ROWS ? rem(quarter, 2) : quot(quarter, 2);
    const Val later = operand->side == AXIS_ROWS ? quot(quarter, 2) : rem(quarter, 2);
    const Val first_line = operand->transposed ? mul(m->phase->slice, slice) : first_row;
    const Val along = operand->transposed ? mul(2, first_row) : mul(SLICE_BYTES, slice);
    const bool one_panel = operand->panels == 1 && !operand->transposed;
    const Val panel = one_panel ? VAL(0) : quot(along, operand->line_bytes);
    const Val byte = add(one_panel ? along : rem(along, operand->line_bytes),
                         mul(16, operand->transposed ? lower : later));
    LET(b, start,
        add(add(m->tiles[operand->side], operand->offset),
            mul(operand->line_bytes, add(mul(operand->lines, panel), first_line))));
    return add(start, apply(b, "swizzled", add(mul(8, operand->transposed ? later : lower), line),
                            byte, operand->line_bytes));
}

static void load_fragment(const Multiplier *m, const Operand *operand, Val fragment, Val first_row,
                          Val slice) {
    Builder *b = m->c->l->b;
    DO(b, operand->transposed ? "ldmatrix_x4_trans" : "ldmatrix_x4", fragment,
       line_for_lane(m, operand, first_row, slice));
    if (operand_dtype(operand) != EVT_TF32) return;
    UNROLLED_FOR (b, i, FRAGMENT_REGISTERS)
        assign(b, element(fragment, i), apply(b, "tf32_bits", element(fragment, i)));
}

static const char *fragment_name(Builder *b, const Operand *operand) {
    return format(b->arena, "%s_fragment", operand->load->tensor->name);
}

/* ---- Products ---- */

/* One slice of `slabs` slabs from `first` on. */
static void multiply_slice(const Multiplier *m, const Multiplication *multiplication, Val first,
                           Val slabs, Val slice) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    const Operand *rows = multiplication->operands[AXIS_ROWS],
                  *cols = multiplication->operands[AXIS_COLS];
    const Primitive *mma = mma_primitive(b->arena, operand_dtype(rows), operand_dtype(cols));
    const Val width = mul(multiplication->products.count, l->tile[AXIS_COLS]);
    const Val down = ARRAY(b, T_U32, fragment_name(b, rows), slabs, FRAGMENT_REGISTERS);
    UNROLLED_FOR (b, slab, slabs)
        load_fragment(m, rows, element(down, slab),
                      first_row_of_piece(l, m->c->warp, add(first, slab)), slice);
    FOR_STEP (b, column, 0, width, BLOCK_COLS, UNROLL_ALWAYS) {
        const Val across = ARRAY(b, T_U32, fragment_name(b, cols), FRAGMENT_REGISTERS);
        load_fragment(m, cols, across, column, slice);
        UNROLLED_FOR (b, half, BLOCK_COLS / MMA_COLS) {
            LET(b, at, add(column, mul(MMA_COLS, half)));
            IF (b, multiplication_cols(l->plan, multiplication) % BLOCK_COLS ? less(at, width)
                                                                             : VAL(1)) {
                UNROLLED_FOR (b, slab, slabs) {
                    const Val sums =
                        multiplication->promoted
                            ? partial_sums(&m->promoter, multiplication)
                            : add(slab_of_sums(m->c->sums, multiplication->accumulator, slab),
                                  start_of_sums(l, multiplication->accumulator));
                    perform(b,
                            apply_primitive(b, mma,
                                            VALS(add(sums, values_per_thread(at)),
                                                 element(down, slab), add(across, mul(2, half)))));
                }
            }
        }
    }
}

static void multiply_promoted(const Multiplier *m, const Multiplication *multiplication, Val k) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    const int length = slices_per_promotion(m->phase);
    FOR_STEP (b, first, 0, m->phase->tile / m->phase->slice, length, UNROLL_ALWAYS) {
        UNROLLED_FOR (b, slab, l->slabs) {
            UNROLLED_FOR (b, i, values_per_thread(l->tile[AXIS_COLS]))
                assign(b, element(partial_sums(&m->promoter, multiplication), i), VAL(0));
            UNROLLED_FOR (b, slice, length)
                multiply_slice(m, multiplication, slab, VAL(1), add(first, slice));
            promote(&m->promoter, multiplication, k, slab);
        }
    }
}

/* `refill` comes once the first products are under way, so that its arithmetic hides behind them.
 */
static void multiply_stage(Multiplier *m, Val k, Val refill) {
    const Lowering *l = m->c->l;
    Builder *b = l->b;
    for (AxisId side = AXIS_ROWS; side < AXIS_COUNT; side++)
        m->tiles[side] =
            let(b,
                format(b->arena, "%s_tile",
                       m->phase->multiplications.items[0]->operands[side]->load->tensor->name),
                part_of(l, l->plan->rings[side], rem(k, l->stages)));
    const bool all_promoted = count_promoted(m->phase) == m->phase->multiplications.count;
    UNROLLED_FOR (b, slice, all_promoted ? VAL(1) : quot(step_size(l, m->phase), m->phase->slice)) {
        EACH (multiplication, m->phase->multiplications)
            if (!multiplication->promoted)
                multiply_slice(m, multiplication, VAL(0), l->slabs, slice);
        IF (b, equal(slice, 0)) perform(b, refill);
    }
    advance_scales(&m->promoter, k);
    EACH (multiplication, m->phase->multiplications)
        if (multiplication->promoted) multiply_promoted(m, multiplication, k);
}

/* ---- Steps ---- */

static Function *define_fill(Lowering *l, const Phase *phase) {
    Builder *b = l->b;
    Function *function = begin_device_function(
        l, T_VOID, format(b->arena, "fill_stage_%s", phase->dim->name),
        "Starts this thread's share of the copies for step k. Past the last step they bring zeros, "
        "which costs less than a branch in the main loop.");
    Filling filling = {parameter(b, l->tile_type->name, "tile")};
    filling.k = parameter(b, T_U32, "k");
    filling.thread = parameter(b, T_U32, "thread");
    filling.stage = let(b, "stage", rem(filling.k, l->stages));
    fill_operands(l, phase, filling);
    DO0(b, "cp_async_commit");
    return function;
}

static void run_phase(const Consumer *c, const Phase *phase, Function *fill, Val thread) {
    Lowering *l = c->l;
    Builder *b = l->b;
    const Val ahead = sub(l->stages, 1);
    comment(b, "%s", quote_products(l, phase));
    DO0(b, "sync_block");
    note(b, "every warp has finished with the ring");
    IF (b, phase->over ? binary(C_GT, steps_of(l, phase), VAL(0)) : VAL(1))
        FOR_STEP (b, k, 0, ahead, 1, UNROLL_NEVER) perform(b, CALL(l, fill, c->tile, k, thread));
    Multiplier m = {c, phase, .promoter = start_promoting(c, phase)};
    FOR_STEP (b, k, 0, steps_of(l, phase), 1, UNROLL_NEVER) {
        DO(b, "cp_async_wait", sub(l->stages, 2));
        DO0(b, "sync_block");
        note(b, "this step has landed, and the last one's stage is free");
        multiply_stage(&m, k, CALL(l, fill, c->tile, add(k, ahead), thread));
    }
    DO(b, "cp_async_wait", 0);
    note(b, "the zeros must not land on what comes next");
}

static void multiply(const Consumer *c) {
    const Lowering *l = c->l;
    const Val thread = outside(l->b, "threadIdx.x", T_U32);
    for (int i = 0; i < l->plan->phases.count; i++)
        run_phase(c, l->plan->phases.items[i], l->fill_stage[i], thread);
}

MainLoop mma_loop(Lowering *l) {
    l->fill_stage = NEW(l->b->arena, Function *, (size_t)l->plan->phases.count);
    for (int i = 0; i < l->plan->phases.count; i++)
        l->fill_stage[i] = define_fill(l, l->plan->phases.items[i]);
    return (MainLoop){.multiply = multiply};
}
