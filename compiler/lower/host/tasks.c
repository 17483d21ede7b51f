/* The launcher's choices for a row task: the width of its chunks, and the size of its teams. */
#include "lower/host/host.h"

/* 128 bytes of neighbouring rows are what a team that goes across them must leave the others. */
enum { MOST_BITS_ACROSS = EVT_ROW_THREAD_BITS - 3 };

static Val suits_wide_chunks(const Launcher *h, const RowTask *task) {
    Builder *b = h->l->b;
    const Variant *variant = h->l->body->variant;
    const Nodes unsure = unsure_of_alignment(variant->graph, task);
    Val suits = VAL(1);
    EACH (dim, variant->graph->dims)
        if ((dim == task->inner || dim == task->crossing) && may_be_uneven(variant, task, dim) &&
            !may_end_within_chunk(variant->graph, task))
            suits =
                both(suits,
                     equal(rem(member(h->sizes[dim->index], "value", T_I64), task->wide.width), 0));
    EACH (access, unsure)
        suits = both(suits, apply(b, P_evt_is_aligned,
                                  address_of(h->tensors[access->tensor->index]), task->wide.width));
    return let_typed(b, T_BOOL, format(b->arena, "%s_is_wide", task_name(b->arena, task)), suits);
}

static Val count_of(const Launcher *h, DimSet dims) {
    return formula_val(h, formula_elements(h->l->b->arena, h->l->graph, dims), AS_WALKED);
}

static Val parts_of(const Launcher *h, Val total, Val part) {
    return is_known(part, 1) ? total : apply(h->l->b, P_evt_ceil_div, total, part);
}

static Val count_tiles(const Launcher *h, const RowTask *task) {
    const DimSet sides[] = {dim_bit(task->inner), dim_bit(task->crossing)};
    Val count = count_of(h, task->passes.items[0]->dims & ~sides[0] & ~sides[1]);
    for (int i = 0; i < COUNT(sides); i++) {
        const Val along = parts_of(h, count_of(h, sides[i]), VAL(TRANSPOSED_SIDE));
        count = is_known(count, 1) ? along : apply(h->l->b, P_evt_times, count, along);
    }
    return count;
}

/* In chunks. A team's size sets the order of all its sums. So beside an invariant pass, a length
 * that an invariant size decides, itself or through the choice of tile, gives way to a guess. */
static Val length_of_walk(const Launcher *h, const RowTask *task, const RowPass *pass, Val width) {
    enum { TYPICAL_TILE = 128 };
    const Variant *variant = h->l->body->variant;
    const Temporary *partials = variant->placement->nodes[pass->roots.items[0]->id].partials;
    const bool has_inner = task->inner && (pass->dims & dim_bit(task->inner));
    const Dim *ragged = ragged_dim(variant->graph, pass->dims);
    if (ragged && ragged->typical) return formula_val(h, ragged->typical, AS_GIVEN);
    if (has_invariant_pass(variant->graph, task)) {
        if (pass->dims & variant->graph->invariant) return VAL(INT32_MAX);
        if (pass->combines && partials->gemm && (pass->dims & ~implied_dims(variant->graph)))
            return parts_of(h, count_of(h, pass->dims), VAL(TYPICAL_TILE));
    }
    return pass->combines ? count_parts_of_result(h, partials)
                          : parts_of(h, count_of(h, pass->dims), has_inner ? width : VAL(1));
}

static Val longest_walk(const Launcher *h, const RowTask *task, Val width) {
    Val longest = VAL(1);
    VEC(Val) lengths = {0};
    EACH (pass, task->passes) {
        const Val length = length_of_walk(h, task, pass, width);
        bool is_new = !is_known(length, 1);
        for (int i = 0; i < lengths.count; i++) is_new &= !same_val(lengths.items[i], length);
        if (!is_new) continue;
        longest = lengths.count ? apply(h->l->b, P_evt_larger, longest, length) : length;
        PUSH(h->l->b->arena, lengths, length);
    }
    return longest;
}

static Val count_wide_chunks(const Launcher *h, const RowTask *task) {
    if (!has_tailed_form(h->l->body->variant, task)) return VAL(task->wide.count);
    return choose(h->l->b, greater(rem(count_of(h, dim_bit(task->inner)), task->wide.width), 0),
                  task->tailed.count, task->wide.count);
}

Val share_rows(const Launcher *h, const RowTask *task) {
    Builder *b = h->l->b;
    const Val is_wide =
        has_narrow_form(h->l->body->variant, task) ? suits_wide_chunks(h, task) : VAL(1);
    if (tally_of(task->roots.items[0]))
        return apply(b, P_evt_share_rows, is_wide, count_of(h, task->rows), 1, WARP_THREADS,
                     EVT_ROW_THREAD_BITS);
    if (task->crossing) return apply(b, P_evt_share_rows, is_wide, 1, count_tiles(h, task), 1, 0);
    const Val width = choose(b, is_wide, task->wide.width, task->narrow.width);
    const Val chunks = choose(b, is_wide, count_wide_chunks(h, task), task->narrow.count);
    const Val rows = quot(count_of(h, task->rows), goes_across(task) ? width : VAL(1));
    const Val spans = task->is_split
                          ? parts_of(h, count_of(h, task->passes.items[0]->dims), VAL(task->span))
                          : VAL(1);
    if (!has_teams(h->l->graph, task))
        return apply(b, P_evt_share_rows, is_wide, rows, spans, 1, 0);
    const Val length = let(b, "length", longest_walk(h, task, width));
    if (goes_across(task))
        return apply(b, P_evt_share_rows, is_wide, rows, spans,
                     choose(b, greater(length, LONGEST_SOLO_PASS), parts_of(h, length, chunks), 1),
                     MOST_BITS_ACROSS);
    const Val teams = has_invariant_teams(h->l->graph, task) ? VAL(INT32_MAX)
                      : is_known(spans, 1)                   ? rows
                                                             : apply(b, P_evt_times, rows, spans);
    const Val own =
        task->is_split ? apply(b, P_evt_smaller, length, quot(task->span, width)) : length;
    return apply(b, P_evt_share_rows, is_wide, rows, spans,
                 apply(b, P_evt_threads_for_row, own, width, chunks, teams), EVT_ROW_THREAD_BITS);
}
