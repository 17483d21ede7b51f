/* The host code that lays out the workspace. */
#include "lower/launcher.h"

enum { WORKSPACE_ALIGN = 16 };

static DimSet dims_of(const Temporary *temporary) {
    return temporary->reduction->dims | (temporary->partial ? temporary->reduction->over : 0);
}

/* From the sizes as given: merging names can only make an array smaller. */
static Val temporary_bytes(const Launcher *h, const Temporary *temporary) {
    Builder *b = h->l->b;
    const int *lengths = part_lengths(h->l->strategy, temporary);
    Val bytes = VAL(same(temporary_type(temporary), T_U64) ? 8 : 4);
    EACH (dim, h->l->graph->dims)
        if (dims_of(temporary) & dim_bit(dim))
            bytes = times(b, bytes, parts_of(b, given_size(h, dim), VAL(lengths[dim->index])));
    return bytes;
}

/* The bytes before an array, or all of them if that is NULL. Wide states come first, for alignment.
 */
Val workspace_offset(const Launcher *h, const Temporary *end) {
    Val offset = VAL(0);
    for (int wide = 1; wide >= 0; wide--) {
        EACH (temporary, h->l->placement->temporaries) {
            if (same(temporary_type(temporary), T_U64) != wide) continue;
            if (temporary == end) return offset;
            offset = add(offset, temporary_bytes(h, temporary));
        }
    }
    return offset;
}

void define_workspace_size(Lowering *l) {
    Builder *b = l->b;
    const Launcher h = {l, begin_workspace_size(b, l->interface)};
    bool uses_sizes = false;
    EACH (temporary, l->placement->temporaries)
        EACH (dim, l->graph->dims)
            uses_sizes |= dim->fixed == SIZE_AT_RUN_TIME && (dims_of(temporary) & dim_bit(dim));
    if (!uses_sizes) perform(b, cast(b, T_VOID, h.args));
    const Val bytes = workspace_offset(&h, NULL);
    give_back(b, bytes.expr ? cast(b, "size_t", bytes) : bytes);
}

Val describe_workspace(const Launcher *h, Val needed) {
    Builder *b = h->l->b;
    const Val bytes =
        let_typed(b, "evt_size", "bytes",
                  apply(b, "EVT_SIZE", string(b, "workspace_size"), cast(b, T_I64, needed)));
    return let_typed(b, "evt_tensor", "workspace",
                     list(b, string(b, "workspace"), constant(b, "EVT_WORKSPACE"),
                          constant(b, "EVT_U8"), list(b, address_of(bytes)),
                          constant(b, "EVT_ROW_MAJOR"), WORKSPACE_ALIGN,
                          argument(h, FIELD_WORKSPACE, NULL), constant(b, "NULL")));
}
