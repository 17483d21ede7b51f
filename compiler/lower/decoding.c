/* A narrow operand's expression runs between shared memory and the tensor cores. Each lane reads
 * just the elements of its own fragments, so the checkpoint's layout serves as it is. */
#include "lower/elements.h"
#include "lower/main_loop.h"

enum { PAIRED_TERMS = 2 * LANES_PER_ROW }; /* of a row, that one register of each lane holds */

/* ---- Two neighbouring terms of a row ---- */

typedef struct {
    const Scales *scales;
    const Node *product;
    Val stored;      /* both, as they lie in memory */
    Val row, second; /* among the thread's, and 0 or 1 */
} Pair;

static Val read_pair_leaf(Element *in_hand, const Node *leaf) {
    const Pair *pair = in_hand->context;
    Builder *b = in_hand->l->b;
    const evt_dtype dtype = leaf->tensor->dtype;
    if (leaf->tensor->by_value) return read_at(in_hand->l, leaf, &in_hand->point);
    if (leaf != pair->product->args[1])
        return scale_value(pair->scales, leaf, quot(pair->row, ROWS_PER_THREAD),
                           mul(2, rem(pair->row, ROWS_PER_THREAD)));
    const Val bits = binary(C_SHR, pair->stored, mul(dtype_bits(dtype), pair->second));
    return decode(b, dtype, leaf->kind, cast(b, storage_type(dtype), bits));
}

static Val read_stored_pair(const Scales *scales, const Transfer *operand, Val stage, Val row,
                            Val term) {
    const Lowering *l = scales->c->l;
    Builder *b = l->b;
    const Val line_bytes = LAYOUT(l, operand, line_bytes);
    const Val byte = quot(term, operand->packing),
              own = quot(first_column(scales->c->lane), operand->packing);
    const Val offset = layout_offset(l, operand, (Place){.panel = quot(byte, line_bytes)},
                                     (Place){.line = row, add(rem(byte, line_bytes), own)});
    const Val address =
        add(add(part_of(l, operand->slots, stage), operand_offset(l, operand)), offset);
    return let_typed(b, T_U32, format(b->arena, "%s_pair", view_name(b->arena, operand->access)),
                     load_shared(b, operand->packing == 2 ? T_U8 : T_U16, address));
}

static Val decode_pair(Pair pair, Point point) {
    Lowering *l = pair.scales->c->l;
    Builder *b = l->b;
    const Node *cast = pair.product->args[2];
    Element in_hand = {l, &pair, point, read_pair_leaf};
    if (decodes_in_pairs(pair.product)) return decode_in_pairs(&in_hand, pair.product, pair.stored);
    const Val values = ARRAY(b, T_FLOAT, "values", 2);
    UNROLLED_FOR (b, second, 2) {
        Val *term = &in_hand.point.at[pair.product->dim->index];
        pair.second = second;
        *term = add(*term, second);
        assign(b, element(values, second),
               compute_nodes(&in_hand, just_node(b->arena, cast->args[0]))[cast->args[0]->id]);
    }
    return encode_pair(b, cast->dtype, element(values, 0), element(values, 1));
}

/* ---- Slices ---- */

static Val register_of(const Scales *scales, const Slices *s, const Node *product, Val half,
                       Val row) {
    const Val fragment = add(add(s->offset, mul(scales->c->l->named.slabs, quot(half, 2))),
                             quot(row, ROWS_PER_THREAD));
    return element(element(s->fragments[product->id], fragment),
                   add(mul(2, rem(half, 2)), rem(row, ROWS_PER_THREAD)));
}

/* Whatever the expression makes of the zeros that lie outside the operand, such as 0 / 0, it must
 * be 0 there. */
static void clear_outside(const Scales *scales, const Slices *s, const Node *product,
                          const Point *k_block, Val exists) {
    Lowering *l = scales->c->l;
    Builder *b = l->b;
    const MainLoop *loop = scales->loop;
    const Point corner = point_in_k_block(scales, k_block, (Offset){0}, mul(loop->slice, s->first));
    exists = both(exists, locate(l, product->args[1], &corner).exists);
    if (is_known(exists, 1) && loop->dim->fixed > 0 &&
        divides(k_block_size(l, loop), VAL(loop->dim->fixed)))
        return;
    const Val left = cast(b, T_INT, sub(extent_of(l, loop->dim), corner.at[loop->dim->index]));
    LET(b, terms, choose(b, exists, left, 0));
    IF (b, less(terms, cast(b, T_INT, mul(loop->slice, s->count)))) {
        comment(b, "The operand ends here.");
        UNROLLED_FOR (b, half, mul(2, s->count)) {
            LET(b, own,
                sub(terms,
                    cast(b, T_INT, add(mul(PAIRED_TERMS, half), first_column(scales->c->lane)))));
            const Val mask = let_typed(
                b, T_U32, "mask",
                choose(b, greater(own, 1), UINT32_MAX, choose(b, greater(own, 0), UINT16_MAX, 0)));
            UNROLLED_FOR (b, r, mul(ROWS_PER_THREAD, l->named.slabs)) {
                const Val target = register_of(scales, s, product, half, r);
                assign(b, target, binary(C_BIT_AND, target, mask));
            }
        }
    }
}

void decode_slices(const Scales *scales, Slices s) {
    Lowering *l = scales->c->l;
    Builder *b = l->b;
    IF (b, scales->loads.count ? equal(s.first, 0) : VAL(0)) advance_scales(scales, s.k);
    Point k_block = {0};
    const Val exists = locate_terms(scales, s.k, &k_block);
    comment(b, "Of each eight terms of a row, a lane decodes two.");
    UNROLLED_FOR (b, half, mul(2, s.count)) {
        LET(b, term, add(mul(scales->loop->slice, s.first), mul(PAIRED_TERMS, half)));
        UNROLLED_FOR (b, slab, scales->loads.count ? l->named.slabs : VAL(0))
            share_scales(scales, scales->loads, s.k, term, slab);
        UNROLLED_FOR (b, r, mul(ROWS_PER_THREAD, l->named.slabs)) {
            LET(b, row,
                add(first_row_of_subtile(l, scales->c->warp, quot(r, ROWS_PER_THREAD)),
                    row_of(scales->c->lane, rem(r, ROWS_PER_THREAD))));
            EACH (multiplication, scales->loop->multiplications) {
                const Node *product = multiplication->products.items[0];
                const Pair pair = {scales, product,
                                   read_stored_pair(scales, multiplication->operands[AXIS_ROWS],
                                                    s.stage, row, term),
                                   r};
                assign(
                    b, register_of(scales, &s, product, half, r),
                    decode_pair(pair, point_in_k_block(scales, &k_block, (Offset){{row}},
                                                       add(term, first_column(scales->c->lane)))));
            }
        }
    }
    EACH (multiplication, scales->loop->multiplications)
        clear_outside(scales, &s, multiplication->products.items[0], &k_block, exists);
}
