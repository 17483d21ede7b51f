/* How each tensor lies in memory, which instructions move it, and why. Two tables hold the facts.
 * Their reasons follow, each once, with the tensors that it is true of. */
#include "explain/explainer.h"

typedef struct {
    const char *text;
    VEC(const Tensor *) tensors;
} Reason;

typedef struct {
    const Explainer *e;
    VEC(Reason *) reasons;
    Map by_text;
    const Tensor *tensor; /* the one in hand */
    const Start *start;   /* likewise */
    int moves;            /* that have been listed */
} Account;

static void give_reason(Account *a, const char *text) {
    Arena *arena = a->e->arena;
    Reason *reason = map_get(&a->by_text, text);
    if (!reason) {
        reason = MAKE(arena, Reason, text);
        map_put(&a->by_text, text, reason);
        PUSH(arena, a->reasons, reason);
    }
    if (!reason->tensors.count || LAST(reason->tensors) != a->tensor)
        PUSH(arena, reason->tensors, a->tensor);
}

static void say_reason(const Explainer *e, const Reason *reason) {
    Text names = {.arena = e->arena};
    for (int i = 0; i < reason->tensors.count; i++)
        append_listed(&names, format(e->arena, "`%s`", reason->tensors.items[i]->name), i,
                      reason->tensors.count, "and");
    say(e->doc, "%s: %s", text_string(&names), reason->text);
}

/* ---- Layouts ---- */

static double aligned_bytes(const Tensor *tensor) {
    return (double)tensor->align * dtype_bits(tensor->dtype) / 8;
}

static void explain_layout(Account *a) {
    Arena *arena = a->e->arena;
    const Tensor *tensor = a->tensor;
    Row *row =
        ROW(a->e->doc, format(arena, "%s: %s", tensor->name, tensor_type_text(arena, tensor)),
            tensor->rank > 1 ? layout_text(arena, tensor)
            : tensor->rank   ? "a vector"
                             : "a scalar");
    if (!tensor->rank) return;
    row->cells[2] = contiguous_dim(tensor)->name;
    row->cells[3] = format(arena, "%d x %g = %s", tensor->align, dtype_bits(tensor->dtype) / 8.0,
                           counted(arena, aligned_bytes(tensor), "byte"));
    if (tensor->use == EVT_WORKSPACE)
        give_reason(a, "In the workspace, so the compiler chooses the layout, and pads the rows to "
                       "the alignment.");
    if (tensor->holds)
        give_reason(a, "A later launch reads this output back, so its values need no copy in the "
                       "workspace.");
    if (dtype_is_nibble(tensor->dtype))
        give_reason(a, "Two elements share a byte, the first in its low half. Sizes and strides "
                       "count elements.");
    if (tensor->example) give_reason(a, "Layout and alignment are those of the example.");
    if (tensor->interleaved)
        give_reason(a, format(arena, "%s is so short that it is packed together with %s.",
                              contiguous_dim(tensor)->name, row_dim(tensor)->name));
    if (tensor->scattered)
        give_reason(a, "Only the elements that an index names are written, and the others keep "
                       "their contents.");
    if (tensor->sparse)
        give_reason(a, "Only two of every four elements are stored, and metadata says which.");
}

/* ---- Moves ---- */

/* `buffer` is NULL if nothing is kept in shared memory. */
static void add_move(Account *a, const char *what, const Buffer *buffer, const char *instructions,
                     const char *shape) {
    a->moves++;
    ROW(a->e->doc, what, instructions, buffer ? buffer->name : NULL,
        in_launch(a->e, a->start, shape));
}

static const char *view_of(const Account *a, const Node *access) {
    return node_text(a->e->arena, access);
}

static const char *why_this_copy(Arena *arena, const Plan *plan, const Transfer *transfer) {
    const Copy copy = transfer->copy;
    if (copy.by_tma)
        return format(arena,
                      "TMA moves a whole box with one `%s`, which needs an alignment of %d bytes.",
                      copying_instruction(transfer), TMA_ALIGN_BYTES);
    const char *why = "the tile's shape or the tensor's rank does not suit TMA";
    if (!plan->target->has_tma) why = "this main loop, sm_80's, does without TMA";
    const bool is_picked = plan->target->has_tma && transfer->access->picks.indexed;
    if (is_picked) why = "an index says where each line lies";
    if (copy.chunk_bytes < TMA_ALIGN_BYTES)
        why = copy.chunk_bytes == aligned_bytes(transfer->access->tensor)
                  ? "no access may be wider than the alignment"
                  : "no more of what the tile needs is sure to lie side by side";
    return format(arena, "Threads do the copying, %s at a time, since %s.%s",
                  counted(arena, copy.chunk_bytes, "byte"), why,
                  is_picked ? " TMA could not follow the index." : "");
}

static const char *lines_text(Arena *arena, int line_bytes) {
    return format(arena, "%slines of %d bytes", swizzle_for(line_bytes) ? "swizzled " : "",
                  line_bytes);
}

static void explain_operand(Account *a, const Plan *plan, const MainLoop *loop,
                            const Transfer *operand) {
    Arena *arena = a->e->arena;
    const bool is_decoded = loop->decodes && operand->side == AXIS_ROWS;
    add_move(a, view_of(a, operand->access), operand->slots,
             format(arena, "%s%s", copying_instruction(operand), is_decoded ? ", ld.shared" : ""),
             format(arena, "%d %s, for the %s", operand->layout.panels * operand->layout.lines,
                    lines_text(arena, operand->layout.line_bytes),
                    operand->turn == TURN_INNER  ? "first matmul"
                    : operand->side == AXIS_ROWS ? "tile's rows"
                                                 : "tile's columns"));
    give_reason(a, why_this_copy(arena, plan, operand));
    if (is_decoded)
        give_reason(a, "It lies in the ring as it does in memory, and each lane reads the elements "
                       "that it will decode.");
    if (operand->access->picks.indexed)
        give_reason(a, "An index only says where a tile's box lies, so nothing is gathered first. "
                       "What lies outside the tensor comes as zeros.");
    if (operand->trimmed && !operand->transposed)
        give_reason(a, "A tile that hangs over the edge is copied through a second tensor map, "
                       "with a shorter box, since TMA is slow to fill in zeros.");
    if (operand->trimmed && operand->transposed)
        give_reason(a, "Only the panels that reach into the tensor are copied, and the last only "
                       "as far as the tile goes.");
    if (operand->sharers > 1)
        give_reason(a, format(arena,
                              "%d blocks of a cluster need the same tile, so each fetches 1/%d of "
                              "it and multicasts that to all.",
                              operand->sharers, operand->sharers));
    if (operand->transposed)
        give_reason(a, format(arena, "The lines do not run along the sum, so `%s` transposes them.",
                              plan->target->async_mma ? "wgmma" : "ldmatrix"));
}

static void explain_staged(Account *a, const Plan *plan, const Transfer *staged) {
    Arena *arena = a->e->arena;
    const bool is_output = staged->access->type == NODE_STORE;
    const char *far = copying_instruction(staged);
    const char *near = format(arena, "%s%s", is_output ? "st" : "ld",
                              !staged->in_blocks   ? ".shared"
                              : staged->transposed ? "matrix.trans"
                                                   : "matrix");
    add_move(a, views_text(arena, staged->accesses), staged->slots,
             format(arena, "%s, %s", is_output ? near : far, is_output ? far : near),
             format(arena, "epilogue subtiles of %d x %d, in %s", SUBTILE_ROWS,
                    plan->epilogue.staging.subtile_cols,
                    lines_text(arena, staged->layout.line_bytes)));
    give_reason(a, why_this_copy(arena, plan, staged));
    give_reason(a, "A thread holds scattered elements, but global memory is fast only in whole "
                   "lines. So each warp takes its subtiles through shared memory.");
}

static void explain_vector(Account *a, const Plan *plan, const Vector *vector) {
    add_move(a, view_of(a, vector->load), vector->values, "ld.global",
             counted(a->e->arena, plan->tile->axes[vector->axis].length, "value"));
    give_reason(a, "A tile needs few values, but each of them many times. So a warpgroup loads "
                   "them once, before its main loop, and keeps them in shared memory.");
}

static void explain_plain(Account *a, const char *what, bool stores, const char *reason) {
    add_move(a, what, NULL, stores ? "st.global" : "ld.global", "single elements");
    give_reason(a, reason);
}

static void explain_nibbles(Account *a, const Plan *plan, const Node *access) {
    if (!paired_dim(access)) {
        explain_plain(a, view_of(a, access), false,
                      "Subtiles hold only whole bytes, so a thread loads the byte of each 4-bit "
                      "element for itself, which is slow.");
        return;
    }
    add_move(a, view_of(a, access), NULL, "st.global", "pairs, of one byte");
    give_reason(a,
                format(a->e->arena,
                       "Subtiles hold only whole bytes, so each pair of 4-bit elements goes "
                       "straight to global memory, which is slow. %s",
                       paired_dim(access) == plan->tile->axes[AXIS_ROWS].dim
                           ? "A pair lies in two rows of the tile, so a shuffle brings it together."
                           : "A pair lies in one row of the tile, where one thread has both."));
}

static void explain_access(Account *a, const Plan *plan, const Node *access) {
    const Transfers list =
        access->type == NODE_STORE ? plan->epilogue.outputs : plan->epilogue.inputs;
    EACH (staged, list)
        if (staged->access == access) explain_staged(a, plan, staged);
    EACH (vector, plan->epilogue.vectors)
        if (vector->load == access) explain_vector(a, plan, vector);
    if (route_of(plan, access) == ROUTE_SCALAR)
        explain_plain(a, view_of(a, access), false,
                      "One value serves the whole tile, so a thread loads it once.");
    if (route_of(plan, access) != ROUTE_DIRECT) return;
    if (dtype_is_nibble(access->tensor->dtype))
        explain_nibbles(a, plan, access);
    else if (plan->gemm->dims & ~access->dims & ~implied_dims(plan->graph) &&
             access->type == NODE_STORE)
        explain_plain(a, view_of(a, access), true,
                      "It is what a reduction has left, so one thread stores each value.");
    else
        explain_plain(a, view_of(a, access), access->type == NODE_STORE,
                      "No lines run along the tile's rows or columns, so nothing can be moved in "
                      "subtiles. Each element takes an instruction of its own, which is slow.");
}

static void explain_in_tiles(Account *a, const Start *start) {
    const Plan *plan = start->plan;
    EACH (loop, plan->loops)
        EACH (operand, loop->operands)
            if (operand->access->tensor == a->tensor) explain_operand(a, plan, loop, operand);
    EACH (product, plan->gemm->products)
        EACH (load, plan->placement->nodes[product->id].scale_loads)
            if (load->tensor == a->tensor)
                explain_plain(a, view_of(a, load), false,
                              is_chained_product(product)
                                  ? "It is needed between two chained matmuls, where each thread "
                                    "loads it straight into registers."
                              : is_decoded_product(product)
                                  ? "Decoding needs one value for many terms, so the main loop "
                                    "loads it straight into registers."
                                  : "A scale multiplies partial sums, so the main loop loads it.");
    EACH (access, plan->gemm->accesses)
        if (access->tensor == a->tensor) explain_access(a, plan, access);
}

static const char *access_text(Arena *arena, bool stores, int bytes) {
    return format(arena, "%s.global%s", stores ? "st" : "ld",
                  bytes >= 16  ? ".v4"
                  : bytes == 8 ? ".v2"
                               : "");
}

static void explain_in_pass(Account *a, const RowTask *task, const RowPass *pass,
                            const Node *access) {
    Arena *arena = a->e->arena;
    const bool stores = access->type == NODE_STORE, crosses = contains_node(task->crossed, access);
    const Dim *inner = crosses ? task->crossing : task->inner;
    const bool has_chunks = moves_in_chunks(a->e->variant->graph, pass, access, inner) &&
                            ((pass->dims | task->rows) & dim_bit(inner));
    const int width = has_chunks ? chunks_taken(a->e, task).width : 1;
    const int bytes = (int)ceil_div((int64_t)width * bits_in_memory(pass, access), 8);
    const char *far = access_text(arena, stores, bytes);
    const char *shape =
        width > 1 ? format(arena, "chunks of %d, or %s", width, counted(arena, bytes, "byte"))
                  : "single elements";
    add_move(a, view_of(a, access), NULL,
             crosses ? format(arena, stores ? "ld.shared, %s" : "%s, st.shared", far) : far,
             format(arena, "%s%s", shape, crosses ? ", transposed in shared memory" : ""));
    if (crosses)
        give_reason(a, "It lies the other way round than the rest, so a row kernel takes square "
                       "tiles of it through shared memory.");
    else if (width > 1)
        give_reason(a, "A row kernel's threads move whole chunks straight between registers and "
                       "global memory, up to 16 bytes with an instruction.");
    else if (has_chunks)
        give_reason(a, "A row kernel's neighbouring threads take neighbouring elements, but only "
                       "one each: wider chunks are ruled out, or would gain nothing.");
    else
        give_reason(a, "A row kernel moves it an element at a time, since it is not contiguous "
                       "along the chunks, or its elements are too wide for them.");
}

/* A later pass moves it as the first does. */
static void explain_in_rows(Account *a, const Start *start) {
    EACH (task, start->tasks) {
        if (is_sorting_task(a->e, task)) continue;
        Nodes seen = {0};
        EACH (pass, task->passes) {
            const Nodes lists[] = {pass->reads, pass->roots};
            for (int i = 0; i < COUNT(lists); i++)
                EACH (access, lists[i]) {
                    if (access->tensor != a->tensor || contains_node(seen, access)) continue;
                    PUSH(a->e->arena, seen, access);
                    explain_in_pass(a, task, pass, access);
                }
        }
    }
}

static void explain_in_launch(Account *a, const Array *array, const Start *start) {
    const int moves = a->moves;
    a->start = start;
    (start->plan ? explain_in_tiles : explain_in_rows)(a, start);
    EACH (flow, start->reads)
        if (flow->array == array && a->moves == moves)
            explain_plain(a, array->name, false,
                          "An index, or part of one. Whoever needs the address loads it.");
}

static void explain_moves(Account *a) {
    const Array *array = a->e->arrays.items[a->tensor->index];
    if (a->tensor->by_value)
        give_reason(a, "Passed by value, so nothing is loaded.");
    else if (!array->readers.count && !array->writers.count)
        give_reason(a, "Never read.");
    else
        EACH (start, a->e->starts) explain_in_launch(a, array, start);
}

static void for_each_tensor(Account *a, void (*explain_one)(Account *a)) {
    EACH (array, a->e->arrays) {
        a->tensor = array->tensor;
        const bool is_dead = a->tensor && a->tensor->cut && !array->writers.count;
        if (a->tensor && !is_dead && !is_sorting_table(a->e, array)) explain_one(a);
    }
    EACH (reason, a->reasons) say_reason(a->e, reason);
}

void explain_tensors(const Explainer *e) {
    heading(e->doc, "The tensors");
    say(e->doc,
        "Neighbours along the contiguous dimension are neighbours in memory. The address and "
        "the other strides are multiples of the alignment.");
    TABLE(e->doc, {"tensor", STYLE_CODE}, {"layout"}, {"contiguous"}, {"alignment", STYLE_NUMBER});
    for_each_tensor(&(Account){e, .by_text.arena = e->arena}, explain_layout);
    say(e->doc, "These instructions move them%s:",
        e->variant->plans.count ? ", most by way of a buffer in shared memory" : "");
    TABLE(e->doc, {"tensor", STYLE_CODE}, {"instructions", STYLE_CODE}, {"buffer", STYLE_CODE},
          {"as"});
    for_each_tensor(&(Account){e, .by_text.arena = e->arena}, explain_moves);
}
