/* How much work an epilogue is, and how many registers it or a row kernel needs. */
#include "plan/planner.h"

int count_instructions(const Node *node) {
    if (node->type == NODE_REDUCE) return node->reduction >= REDUCE_LOGSUMEXP ? 11 : 4;
    if (node->type == NODE_UNIFORM) return 26; /* a quarter of a call of Philox, as measured */
    if (node->type == NODE_WIDEN && node->args[0]->kind == KIND_LONG) return 8;
    if (node->type != NODE_COMPUTE) return node->type == NODE_STORE ? 3 : 1;
    if (node->op == OP_POW || node->op == OP_SIN || node->op == OP_COS ||
        node->op == OP_FLOOR_DIV || node->op == OP_MOD)
        return 50;
    if (node->op == OP_FMA) return 2; /* the other figures were fitted with it apart */
    return op_info(node->op)->exact && node->op != OP_DIV && node->op != OP_SQRT ? 1 : 8;
}

/* The most values that are alive at once while a pass computes one element. */
static int most_live_values(Arena *arena, const Placement *placement, const TilePass *pass) {
    const Graph *graph = placement->graph;
    bool *live = NEW(arena, bool, (size_t)graph->nodes.count);
    int alive = 0, most = 0;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        const bool computed = contains_node(pass->roots, node) ||
                              (live[id] && !is_leaf(placement, node) && !pass->given[id]);
        alive -= live[id];
        for (int i = 0; i < node->arity - dim_count(node->picks.indexed) && computed; i++) {
            const Node *arg = node->args[i];
            alive += !live[arg->id] && arg->type != NODE_CONSTANT;
            live[arg->id] |= arg->type != NODE_CONSTANT;
        }
        most = max_int(most, alive);
    }
    return most;
}

Workload measure_workload(Arena *arena, const Plan *plan) {
    const Placement *placement = plan->placement;
    const bool *varies = find_varying(arena, placement, ~(DimSet)0);
    Workload work = {0};
    EACH (pass, plan->gemm->passes) {
        const int *uses = count_uses_above(placement, pass->roots, pass->given);
        work.live_values = max_int(work.live_values, most_live_values(arena, placement, pass));
        EACH (root, pass->roots) work.instructions += count_instructions(root);
        EACH (node, placement->graph->nodes) {
            if (!uses[node->id] || node->type == NODE_REDUCE || pass->given[node->id]) continue;
            if (varies[node->id]) work.instructions += count_instructions(node);
            work.longest_operation = max_int(work.longest_operation, count_instructions(node));
            work.draws += node->type == NODE_UNIFORM;
            work.calls |=
                node->type == NODE_COMPUTE && (node->op == OP_DIV || node->op == OP_SQRT ||
                                               node->op == OP_FLOOR_DIV || node->op == OP_MOD);
        }
    }
    return work;
}

/* ---- Registers ---- */

int scale_values_along(const Plan *plan, const Node *load, AxisId id) {
    if (!(load->dims & axis_dims(plan->tile, id))) return 1;
    const bool along_run = load->dims & dim_bit(plan->tile->axes[id].dim);
    if (id == AXIS_ROWS) return slabs_per_group(plan->tile) * (along_run ? 2 : 1);
    return along_run ? plan->tile->axes[id].length / 4 : count_runs(plan->tile, id);
}

bool scales_come_in_fours(const Plan *plan, const Node *load) {
    return !(load->dims & dim_bit(plan->tile->axes[AXIS_COLS].dim));
}

/* One factor spares each element all but one instruction. Scales by column would have too many
 * products to hold. */
const Node *factor_of(const Plan *plan, const Node *product) {
    if (!is_scaled_product(product) || product->kind != KIND_FLOAT) return NULL;
    const Node *term = root_value(product);
    const bool has_several = term->op == OP_DIV || term->args[0]->type != NODE_PARTIAL;
    return has_several && scales_come_in_fours(plan, term) ? term : NULL;
}

/* The next scales are on their way while the last are in use. A matrix of them needs addresses
 * too. */
static int scale_registers(const Plan *plan, const Node *load) {
    const int values =
        scale_values_along(plan, load, AXIS_ROWS) * scale_values_along(plan, load, AXIS_COLS);
    const int each = scales_come_in_fours(plan, load)     ? 3
                     : run_dims(plan->tile) & ~load->dims ? 2
                                                          : 5;
    return each * values * kind_bytes(load->kind) / 4;
}

/* Each lane has a quarter of a K block's steps, and as many on their way, besides the one in use.
 */
static int step_registers(const Plan *plan, const MainLoop *loop, const Node *load) {
    const int rows = load->dims & tile_dims(plan->tile) ? 2 * slabs_per_group(plan->tile) : 1;
    return rows * (2 * max_int(loop->tile / step_length(loop, load) / 4, 1) + 3) *
           kind_bytes(load->kind) / 4;
}

int main_loop_registers(const Plan *plan) {
    if (plan->gemm->chain) return chain_registers(plan, plan->loops.items[0]->tile);
    int most = 0;
    EACH (loop, plan->loops) {
        int registers = plan->target->loop_registers(plan, loop);
        EACH (multiplication, loop->multiplications)
            EACH (load, plan->placement->nodes[multiplication->products.items[0]->id].scale_loads)
                registers +=
                    loop->decodes ? step_registers(plan, loop, load) : scale_registers(plan, load);
        most = max_int(most, registers);
    }
    return most;
}

/* A reduction down the rows keeps a state for each of a subtile's columns, and any other one for
 * each of a thread's two rows. */
static int count_states(const Plan *plan, const Node *reduction) {
    const DimSet reduced = reduced_dims(plan->tile, reduction);
    const int kept_runs = places_along(plan->tile, plan->tile->axes[AXIS_COLS].boxed & ~reduced);
    if (reduced & dim_bit(plan->tile->axes[AXIS_COLS].dim)) return 2 * kept_runs;
    if (reduced & dim_bit(plan->tile->axes[AXIS_ROWS].dim))
        return plan->epilogue.staging.subtile_cols / 4;
    return contains_node(plan->gemm->locals, reduction)
               ? kept_runs * run_length(plan->tile, AXIS_COLS) / 2
               : 2;
}

/* A subtile's accumulators make room for one 16-bit output and one word for each of its columns. */
static int reduction_registers(const Plan *plan) {
    const DimSet rows = dim_bit(plan->tile->axes[AXIS_ROWS].dim);
    const bool has_room = plan->gemm->passes.count == 1 && plan->epilogue.outputs.count == 1 &&
                          plan->epilogue.outputs.items[0]->in_blocks;
    int registers = 0, spare = has_room ? plan->epilogue.staging.subtile_cols / 4 : 0;
    for (int at = 0; at < plan->gemm->passes.count; at++) {
        /* Further passes work in the registers of the first few. */
        const int scratch = at < 4 ? 4 : 0;
        EACH (root, plan->gemm->passes.items[at]->roots) {
            if (root->type != NODE_REDUCE) continue;
            registers += state_bytes(root) / 4 * (scratch + count_states(plan, root));
            if ((root->over & run_dims(plan->tile)) != rows) continue;
            registers -= spare;
            spare = 0;
        }
    }
    /* No accumulator is free until the last pass. */
    if (!plan->epilogue.inboxes.count) return registers + (plan->gemm->passes.count > 1 ? 16 : 0);
    /* A spread row is one run, whose few states and divisions take less than the rest of the
     * estimate allows for, up to two slabs. */
    EACH (inbox, plan->epilogue.inboxes)
        registers += state_bytes(inbox->reduction) * max_int(slabs_per_group(plan->tile) - 2, 0);
    return registers - 26;
}

/* A subtile's results can take the places of the accumulators that they come from, so one output
 * for each is free. One that is written element by element needs many addresses. */
static int staging_registers(const Plan *plan) {
    const int values = plan->epilogue.staging.subtile_cols * SUBTILE_ROWS / WARP_THREADS;
    int registers =
        max_int(plan->epilogue.outputs.count - plan->gemm->accumulators.count, 0) * values / 2;
    EACH (input, plan->epilogue.inputs)
        registers += (input->in_blocks ? values / 4 : 0) + (input->copy.by_tma ? 0 : 16);
    registers += any_copied(plan->epilogue.outputs, false) ? 16 : 0;
    EACH (output, plan->epilogue.outputs) {
        registers += output->in_blocks ? 0 : output->transposed ? values : 8;
        registers += output->layout.pitch > 4 ? 24 : 0; /* 64-bit values lie in aligned pairs */
    }
    return registers;
}

/* Hopper widens each FP8 operand for mma, and then adds up partial sums even if we do not. */
static int widening_registers(const Plan *plan, const MainLoop *loop) {
    return 40 + (loop->multiplications.items[0]->promoted ? 0 : accumulators_per_thread(plan) / 2);
}

/* Threads that copy operands keep addresses, and more of them the smaller the chunks. */
static int copying_registers(const Plan *plan) {
    enum { WHOLE_CHUNKS = 8, SMALL_CHUNKS = 64, FURTHER_NAMES = 8 };
    int most = 0;
    EACH (loop, plan->loops) {
        int registers = 0;
        EACH (operand, loop->operands) {
            if (operand->copy.by_tma) continue;
            const bool whole = operand->copy.chunk_bytes == TMA_ALIGN_BYTES &&
                               !plan->tile->axes[operand->side].boxed;
            registers +=
                (whole ? WHOLE_CHUNKS : SMALL_CHUNKS) + (loop->over ? FURTHER_NAMES : 0) +
                (dtype_is_fp8(operand_dtype(operand)) ? widening_registers(plan, loop) : 0);
        }
        most = max_int(most, registers);
    }
    return most;
}

/* Fitted to what ptxas needs for a range of epilogues, and on the safe side. */
int estimate_registers(const Plan *plan, Workload work) {
    int direct = 0;
    /* What a reduction has left is stored once for a row, and keeps no addresses. */
    EACH (access, plan->gemm->accesses)
        direct += route_of(plan, access) == ROUTE_DIRECT &&
                  (access->type != NODE_STORE || access->needs_tile || !access->has_reduction);
    const int main_loop = main_loop_registers(plan) + copying_registers(plan);
    const int epilogue = staging_registers(plan) + reduction_registers(plan) + 16 * direct +
                         min_int(2 * max_int(work.live_values - 2, 0), work.live_values + 2) +
                         work.longest_operation / 4 + (work.calls ? 12 : 0) +
                         (work.draws ? 14 + 16 * (work.draws - 1) : 0);
    return accumulators_per_thread(plan) + plan->target->costs->base_registers +
           max_int(main_loop, epilogue) + 2 * dim_count(plan->gemm->dims & ~run_dims(plan->tile)) +
           4 * max_int(plan->epilogue.vectors.count - 1, 0);
}

/* ---- Row kernels ---- */

static int chunk_words(const Graph *graph, const RowTask *task, const RowPass *pass,
                       const Node *access) {
    const bool is_packed = moves_in_chunks(graph, pass, access, task->inner);
    return (int)ceil_div(
        (int64_t)task->wide.width * max_int(bytes_in_memory(pass, access), is_packed ? 1 : 4), 4);
}

/* Besides the chunks that it holds. */
static int pass_registers(const Placement *placement, const RowTask *task, const RowPass *pass) {
    Arena *arena = placement->graph->arena;
    const TilePass alike = {.roots = pass->roots,
                            .given = NEW(arena, bool, (size_t)placement->graph->nodes.count)};
    const int *uses = count_uses_above(placement, pass->roots, alike.given);
    int registers = 2 * most_live_values(arena, placement, &alike), longest = 0;
    EACH (node, placement->graph->nodes)
        if (uses[node->id] && !is_leaf(placement, node) && (node->dims & pass->dims))
            longest = max_int(longest, count_instructions(node) * kind_bytes(node->kind) / 4);
    EACH (read, pass->reads)
        registers +=
            (is_streamed(pass, read) ? 0 : chunk_words(placement->graph, task, pass, read)) +
            (read->picks.indexed ? 8 : 0);
    EACH (root, pass->roots)
        registers += root->type == NODE_STORE ? task->wide.width + (root->picks.indexed ? 8 : 0)
                     : goes_across(task)      ? task->wide.width * (state_bytes(root) / 4 + 3)
                                              : state_bytes(root);
    return registers + longest / 2;
}

/* On the safe side of what ptxas needs. */
int estimate_row_registers(const Placement *placement, const RowTask *task) {
    enum { BASE = 18 };
    const int chunks = max_int(task->wide.count, task->tailed.count + 1); /* and the tail */
    Nodes held = {0};
    int holding = 0, most = 0;
    EACH (pass, task->passes) {
        EACH (read, pass->reads) {
            if (!is_streamed(pass, read) || contains_node(held, read)) continue;
            PUSH(placement->graph->arena, held, read);
            holding += max_int(chunks * chunk_words(placement->graph, task, pass, read),
                               task->narrow.count * (int)ceil_div(bytes_in_memory(pass, read), 4));
        }
        most = max_int(most, holding + pass_registers(placement, task, pass));
    }
    return BASE + most + 2 * dim_count(task->rows);
}
