"""Whole layers: computed operands, reductions that meet their rows again, and no product at all."""

from .draft import FLOAT, INT, Value, kind_of
from .epilogue import MOST_NAMES, NORMS, Epilogue, reduce
from .names import MOST_ELEMENTS, long_size
from .narrow import narrow_operand
from .pointwise import Chain, combined
from .products import FAMILIES, HALVES, add_operand

FURTHER_NAMES = "WXY"


def as_operand(draft, value, family):
    """Small integers stay so, and their products exact."""
    dtype = draft.choice(FAMILIES[family])
    if draft.is_exact:
        text = f"round({value.text} + 0) % 7 - 3"
    else:
        text = f"{'40 * ' * (family == 'int8')}tanh({value.text})"
    draft.features.add(f"computed {family}")
    operand = draft.assign(Value(f"{dtype}({text})", kind_of(dtype), value.dims))
    if draft.chance(0.3, "an operand that is an output"):
        draft.add_output(operand, dtype=dtype)
    return operand


def reuse_rows(draft, chain):
    """Of any size, and along any names."""
    if not chain.newest.dims:
        return
    draft.features.add("reuse of any row")
    if not draft.is_exact and draft.chance(0.5):
        form = draft.choice(NORMS).format("{}", draft.choice(chain.newest.dims))
        chain.add(combined(form, FLOAT, chain.newest))
        return
    reduced = Chain(draft, reduce(draft, chain.newest))
    reduced.extend(1)
    if draft.chance(0.3):
        draft.add_output(reduced.newest)
    chain.join(reduced.newest)


class Layer:
    def __init__(self, draft):
        self.draft, self.earlier, self.free = draft, [], list(FURTHER_NAMES)

    def partner(self, family, dims, summed):
        draft = self.draft
        if draft.chance(0.2, "two computed operands"):
            alike = [value for value in self.earlier if value.dims == dims]
            return as_operand(draft, draft.choice([*alike, draft.add_input(dims)]), family)
        if draft.has_narrow_operands and family in HALVES:
            return narrow_operand(draft, family, dims, summed, self.current - dims)
        return draft.indexing.operand(
            dims, lambda dims: add_operand(draft, family, dims, summed), self.current - dims
        )

    def own_name(self, kept):
        """Often one that an earlier value has, as where an MLP comes back to its input's width."""
        draft = self.draft
        gone = {dim for value in self.earlier if kept < value.dims for dim in value.dims}
        room = MOST_ELEMENTS // draft.count(kept)
        gone = [dim for dim in sorted(gone - self.current) if draft.sizes[dim] <= room]
        if gone and draft.chance(0.6):
            return draft.choice(gone)
        return draft.add_dim(self.free.pop(), min(long_size(draft, 130), max(room, 1)))

    def multiply(self, value):
        draft, self.current = self.draft, value.dims
        family = draft.choice([*FAMILIES, "bf16", "bf16"] + HALVES * 4 * draft.has_narrow_operands)
        summed = draft.shuffled(value.dims)[: draft.choice([1, 1, 1, 2])]
        if len(summed) > 1:
            draft.features.add("dot over several names")
        kept = value.dims - set(summed)
        batch = {dim for dim in draft.some(kept, 0.3) if draft.sizes[dim] <= 5}
        dims = frozenset({self.own_name(kept), *summed, *batch})
        operands = [as_operand(draft, value, family), self.partner(family, dims, summed[0])]
        a, b = draft.random.sample(operands, 2)
        product = draft.indexing.dot(a, b, summed)
        self.earlier.append(operands[0])
        if draft.is_exact:
            return product
        return combined(f"{{}} * {1e-4 if a.kind == INT else 0.3}", FLOAT, product)

    def go_on(self, chain):
        draft = self.draft
        self.earlier += chain.values
        if draft.chance(0.15):
            draft.add_output(chain.newest)
        chain = Chain(draft, self.multiply(chain.newest))
        chain.extend(2)
        around = [value for value in self.earlier if value.dims <= chain.newest.dims]
        if around and draft.chance(0.7, "residual around a product"):
            chain.join(draft.choice(around))
        if self.earlier[0].dims and draft.chance(0.15, "reduction around a product"):
            skipped = draft.choice([value for value in self.earlier if value.dims])
            chain.join(reduce(draft, skipped, skipped.dims - chain.newest.dims))
        return chain

    def grow(self, chain, products):
        draft = self.draft
        for left in range(products, -1, -1):
            for _ in range(draft.choice([0, 1] if products else [0, 1, 1, 2, 3])):
                reuse_rows(draft, chain)
                chain.extend(1)
            if left and 0 < len(chain.newest.dims) <= MOST_NAMES:
                chain = self.go_on(chain)
        return chain


def extend_to_layer(draft, tile):
    """What follows a main tile."""
    return Layer(draft).grow(tile, draft.choice([0, 1, 1, 2]))


def write_layer_of_inputs(draft, names):
    """Any products that it has are of computed operands."""
    dims = frozenset([*names.sides[0], *names.sides[1], *names.batch])
    products = draft.choice([1, 2] if draft.has_narrow_operands else [0, 0, 0, 1, 2])
    if not products and draft.chance(0.25, "long row"):
        long = draft.add_dim("Z", draft.choice([8200, 16384, 33000, 40001]))
        dims = frozenset({long, *(dim for dim in dims if draft.sizes[dim] == 2)})
    draft.features.add("computed operand of inputs" if products else "no product")
    draft.target = "sm_80" if draft.chance(0.25) else "sm_90a"
    draft.is_tuned = draft.chance(0.75)
    chain = Chain(draft, draft.add_input(dims))
    chain.extend(3)
    Epilogue(draft, names, None).store_results(Layer(draft).grow(chain, products))
