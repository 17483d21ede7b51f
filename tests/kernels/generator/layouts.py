"""Each tensor's order of names, alignment, strides and offset."""

import random

from dtypes import NIBBLES, element_bytes, elements_in

from .draft import Example

BULK_BYTES = 16
AS_BYTES = {"u4": "u8", "i4": "i8", "e2m1": "e4m3"}


def is_short(draft, tensor, dim):
    return draft.is_fixed(dim) and draft.sizes[dim] < elements_in(tensor.dtype, BULK_BYTES)


def contiguous_choices(draft, tensor):
    dims = tensor.dims
    inner = [dim for dim in dims if dim in "MNUV"]
    if not tensor.summed:
        return dims + inner * 4 + [dim for dim in dims if dim in "PQ"] * 6
    if tensor.is_narrow and draft.chance(0.85):
        return [tensor.summed]
    if tensor.is_narrow or not draft.is_tuned:
        return dims + inner + [tensor.summed] * 2
    has_sparse = any(other.is_sparse for other in draft.inputs)
    if element_bytes(tensor.dtype) != 2 or has_sparse:
        return [tensor.summed]
    return [tensor.summed] * 2 + [dim for dim in inner if not is_short(draft, tensor, dim)]


def whole_byte_choices(draft, output, choices):
    """A kernel writes no half of a byte. If no name allows for that, the output is widened."""
    even = [dim for dim in choices if draft.sizes[dim] % 2 == 0 and dim not in output.scattered]
    if not even:
        output.dtype = AS_BYTES[output.dtype]
    return even or choices


def memory_order(draft, tensor):
    """The names, from the slowest to the contiguous one."""
    choices = contiguous_choices(draft, tensor)
    if tensor.dtype in NIBBLES and tensor in draft.outputs:
        choices = whole_byte_choices(draft, tensor, choices)
    contiguous = draft.choice(choices)
    order = sorted(draft.shuffled(tensor.dims), key=contiguous.__eq__)
    for inner, outer in draft.pairs:
        if inner in order and outer in order[:-1] and draft.chance(0.85):
            order.remove(outer)
            order.insert(order.index(inner), outer)
    return order


def choose_alignment(draft, tensor):
    """In elements."""
    least, bulk = elements_in(tensor.dtype, 1), elements_in(tensor.dtype, BULK_BYTES)
    if tensor.summed and draft.is_tuned:
        return draft.choice([bulk, bulk, 2 * bulk])
    return draft.choice([n for n in (1, 1, 2, 4, 8, 16) if least <= n < bulk] + [bulk, 2 * bulk])


def choose_example(draft, tensor, order):
    """A view with gaps, of which an input may repeat one slice."""
    align, strides, reach = choose_alignment(draft, tensor), {}, 1
    for depth, dim in enumerate(reversed(order)):
        is_packed = depth == 1 and order[-1] in "PQ" and draft.chance(0.7)
        if depth and (tensor.dtype in NIBBLES or not is_packed):
            reach = align * (-(-reach // align) + draft.choice([0, 0, 0, 1, 3]))
        may_repeat = tensor in draft.inputs and not tensor.is_distinct
        if depth and may_repeat and draft.chance(0.08, "stride 0"):
            strides[dim] = 0
        else:
            strides[dim] = reach
            reach *= max(draft.sizes[dim], 1)
    return Example([strides[dim] for dim in tensor.dims], align * draft.choice([0, 1, 1, 2, 3]))


def may_have_example(draft, tensor, order):
    """Where the contiguous size is 1, an example may make another name the contiguous one."""
    is_delicate = tensor.dtype in NIBBLES or (tensor.summed and draft.is_tuned)
    return not tensor.is_sparse and not (is_delicate and draft.sizes[order[-1]] <= 1)


def choose_layout(draft, tensor, order):
    if may_have_example(draft, tensor, order) and draft.chance(0.25, "example"):
        # An output's declared layout must have whole bytes too.
        is_bound = tensor.dtype in NIBBLES and tensor in draft.outputs
        tensor.dims = order if is_bound else draft.choice([order, draft.shuffled(order)])
        # An example of a single column counts as row-major, whatever its strides.
        if tensor.summed and draft.is_tuned and all(draft.sizes[dim] == 1 for dim in order[:-1]):
            tensor.dims = order
        tensor.example = choose_example(draft, tensor, order)
        return
    tensor.dims = order
    if draft.chance(0.2):
        tensor.dims = order[::-1]
        tensor.attributes.append("col_major")
    if draft.chance(0.5 if tensor.summed and not draft.is_tuned else 0.2, "align"):
        tensor.attributes.append(f"align({choose_alignment(draft, tensor)})")
    if tensor.is_sparse:
        tensor.attributes.append(draft.choice(["sparse", "sparse_2d_data_2d_metadata"]))


def pad_rows(draft, tensor, order):
    """A row kernel has wide chunks only if all its tensors are aligned, as chance seldom has it."""
    tensor.dims = order
    tensor.attributes.append(f"align({elements_in(tensor.dtype, BULK_BYTES)})")
    if len(order) > 1 and draft.sizes[order[-1]] % 2 and draft.sizes[order[-1]] > 8:
        draft.features.add("padded odd rows")


def choose_layouts(draft, names):
    is_padded = random.Random(f"padding {draft.seed}").random() < (
        0.5 if "no product" in draft.features else 0.1
    )
    for tensor in draft.inputs + draft.outputs:
        if not tensor.dims:
            continue
        order = memory_order(draft, tensor)
        (pad_rows if is_padded and not tensor.summed else choose_layout)(draft, tensor, order)
        if len(order) > 2 and order[-1] in names.batch:
            draft.features.add("contiguous batch")
        if len(order) > 2 and order[-1] == "Q":
            draft.features.add(f"{'short' if is_short(draft, tensor, 'Q') else 'wide'} inner stack")
        if tensor.dtype in (*NIBBLES, "e8m0") and not tensor.summed:
            kind = "4-bit" if tensor.dtype in NIBBLES else "e8m0"
            draft.features.add(f"{kind} {'output' if tensor in draft.outputs else 'input'}")
        if tensor.is_sparse and len(order) > 2:
            draft.features.add("sparse above rank 2")
    sizes = {draft.sizes[dim] for dim in draft.used_dims()}
    draft.features |= {f"size {size}" for size in sizes & {0, 1}}
