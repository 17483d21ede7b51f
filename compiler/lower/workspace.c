/* The host code that lays out the workspace. */
#include "lower/launcher.h"
#include "lower/points.h"

enum { WORKSPACE_ALIGN = 16 };

/* Wide states come first, for alignment. */
static Temporaries in_address_order(Arena *arena, const Strategy *strategy) {
    Temporaries ordered = {0};
    for (int bytes = WORKSPACE_ALIGN; bytes; bytes /= 2)
        EACH (temporary, strategy->placement->temporaries)
            if (temporary_unit_bytes(temporary) == bytes) PUSH(arena, ordered, temporary);
    return ordered;
}

/* From the sizes as given: merging names can only make an array smaller. */
void lay_out_workspace(Launcher *h) {
    Builder *b = h->l->b;
    const Strategy *strategy = h->l->body->strategy;
    const Temporaries temporaries = in_address_order(b->arena, strategy);
    h->arrays = NEW(b->arena, Val, (size_t)temporaries.count);
    Val end = VAL(0);
    EACH (temporary, temporaries) {
        const Val start = let(b, format(b->arena, "%s_at", temporary_name(h->l, temporary)), end);
        const Val base = argument(h, FIELD_WORKSPACE, NULL);
        const Tensor *tensor = temporary->node->tensor;
        h->arrays[temporary->index] =
            is_known(start, 0) ? base : add(cast(b, "char *", base), start);
        if (tensor)
            h->tensors[tensor->index] = describe_tensor(h, tensor, h->arrays[temporary->index]);
        end = add(start, formula_val(h, temporary_bytes(strategy, temporary), AS_GIVEN));
    }
}

static Val total_bytes(const Launcher *h, const Strategy *strategy) {
    Val total = VAL(0);
    EACH (temporary, strategy->placement->temporaries)
        total = add(total, formula_val(h, temporary_bytes(strategy, temporary), AS_ANY_BODY));
    return total;
}

bool needs_workspace(Lowerings all) {
    EACH (l, all)
        if (l->placement->temporaries.count) return true;
    return false;
}

/* The compiler's own strategies ask for the most that any of them needs. Then a workspace that was
 * sized for a large problem serves a smaller one, whichever of them that takes. */
static Val most_bytes(const Launcher *h, Strategies choices) {
    Builder *b = h->l->b;
    Val most = VAL(0), last = VAL(0);
    EACH (strategy, choices) {
        Val bytes = total_bytes(h, strategy);
        if (is_known(bytes, 0) || same_val(bytes, last)) continue;
        last = bytes;
        if (choices.count > 1)
            bytes = let(b, format(b->arena, "%s_bytes", strategy->name ? strategy->name : "large"),
                        bytes);
        most = is_known(most, 0) ? bytes : apply(b, P_evt_larger, most, bytes);
    }
    return most;
}

Function *define_workspace_size(Lowerings all, Function *choose_variant) {
    Builder *b = LAST(all)->b;
    const Launcher h = {all, LAST(all), .args = begin_workspace_size(b, LAST(all)->interface)};
    if (!needs_workspace(all) || h.l->body->is_probe) {
        perform(b, cast(b, T_VOID, h.args));
        give_back(b, VAL(0));
        return b->function;
    }
    IF (b, unary(C_NOT, h.args)) give_back(b, VAL(0));
    const Val variant =
        choose_variant ? let(b, "variant", invoke(b, choose_variant, h.args)) : VAL(0);
    for (int i = 0; all.items[i]->graph->schedule.when; i++)
        IF (b, equal(variant, i))
            give_back(b, cast(b, "size_t", total_bytes(&h, all.items[i]->body->strategy)));
    const Val most = most_bytes(&h, h.l->body->choices);
    give_back(b, most.expr ? cast(b, "size_t", most) : most);
    return b->function;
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
