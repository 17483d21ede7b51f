/* The host code that lays out the workspace. */
#include "lower/launcher.h"
#include "lower/points.h"

enum { WORKSPACE_ALIGN = 16 };

static DimSet dims_of(const Temporary *temporary) {
    return temporary->reduction->dims | (temporary->partial ? temporary->reduction->over : 0);
}

/* From the sizes as given: merging names can only make an array smaller. */
static Val temporary_bytes(const Launcher *h, const Temporary *temporary) {
    Builder *b = h->l->b;
    const int *lengths = part_lengths(h->l->strategy, temporary);
    Val count = VAL(1);
    EACH (dim, h->l->graph->dims)
        if (dims_of(temporary) & dim_bit(dim))
            count = times(b, count, parts_of(b, given_size(h, dim), VAL(lengths[dim->index])));
    return mul(temporary_element_bytes(temporary) * parts_per_cell(h->l->strategy, temporary),
               count);
}

/* Wide states come first, for alignment. */
static Temporaries in_address_order(const Lowering *l) {
    Temporaries ordered = {0};
    for (int bytes = WORKSPACE_ALIGN; bytes; bytes /= 2)
        EACH (temporary, l->placement->temporaries)
            if (temporary_element_bytes(temporary) == bytes) PUSH(l->b->arena, ordered, temporary);
    return ordered;
}

static Val total_bytes(const Launcher *h) {
    const Temporaries temporaries = in_address_order(h->l);
    Val total = VAL(0);
    EACH (temporary, temporaries) total = add(total, temporary_bytes(h, temporary));
    return total;
}

void lay_out_workspace(Launcher *h) {
    Builder *b = h->l->b;
    const Temporaries temporaries = in_address_order(h->l);
    h->offsets = NEW(b->arena, Val, (size_t)temporaries.count);
    Val end = VAL(0);
    EACH (temporary, temporaries) {
        const Val start = let(b, format(b->arena, "%s_at", temporary_name(h->l, temporary)), end);
        h->offsets[temporary->index] = start;
        end = add(start, temporary_bytes(h, temporary));
    }
}

bool needs_workspace(Lowerings all) {
    EACH (l, all)
        if (l->placement->temporaries.count) return true;
    return false;
}

static bool is_among(Val value, const Val *others, int count) {
    for (int i = 0; i < count; i++)
        if (same_val(others[i], value)) return true;
    return false;
}

/* The compiler's own strategies ask for the most that any of them needs. Then a workspace that was
 * sized for a large problem serves a smaller one, whichever of them that takes. */
static Val most_bytes(Launcher h) {
    Builder *b = LAST(h.all)->b;
    Val *seen = NEW(b->arena, Val, (size_t)h.all.count);
    int count = 0;
    Val most = VAL(0);
    EACH (l, h.all) {
        h.l = l;
        Val bytes = total_bytes(&h);
        if (l->graph->schedule.when || is_known(bytes, 0) || is_among(bytes, seen, count)) continue;
        seen[count++] = bytes;
        if (l->strategy->name || !is_known(most, 0))
            bytes = let(b, format(b->arena, "%s_bytes", strategy_name(l)), bytes);
        most = is_known(most, 0) ? bytes : apply(b, P_evt_larger, most, bytes);
    }
    return most;
}

void define_workspace_size(Lowerings all) {
    Builder *b = LAST(all)->b;
    Launcher h = {all, .args = begin_workspace_size(b, LAST(all)->interface)};
    if (!needs_workspace(all)) {
        perform(b, cast(b, T_VOID, h.args));
        give_back(b, VAL(0));
        return;
    }
    IF (b, unary(C_NOT, h.args)) give_back(b, VAL(0));
    EACH (l, all) {
        h.l = l;
        if (l->graph->schedule.when)
            IF (b, written_condition(&h, l->graph->schedule.when))
                give_back(b, cast(b, "size_t", total_bytes(&h)));
    }
    const Val most = most_bytes(h);
    give_back(b, most.expr ? cast(b, "size_t", most) : most);
}

Val describe_workspace(const Launcher *h, Val needed) {
    Builder *b = h->l->b;
    const Val bytes =
        let_typed(b, "evt_size", "bytes",
                  apply(b, P_EVT_SIZE, string(b, "workspace_size"), cast(b, T_I64, needed)));
    return let_typed(b, "evt_tensor", "workspace",
                     list(b, string(b, "workspace"), constant(b, "EVT_WORKSPACE"),
                          constant(b, "EVT_U8"), list(b, address_of(bytes)),
                          constant(b, "EVT_ROW_MAJOR"), WORKSPACE_ALIGN,
                          argument(h, FIELD_WORKSPACE, NULL), constant(b, "NULL")));
}
