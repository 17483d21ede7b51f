"""What a region saves over cuBLAS and Inductor, in bytes of memory traffic.

Fusion saves traffic, and risks a GEMM that is a little slower than cuBLAS's. So the first must pay
for the second, at an H100's ratio of arithmetic to bandwidth.
"""

from torch.fx import Node

from evtc._backend import nodes, plans
from evtc._backend.nodes import bytes_of, is_fusible
from evtc._backend.op import Candidate
from evtc._backend.regions import Growth, Region
from evtc._backend.terms import HALVES
from evtc._outputs import TMA_ALIGNMENT

FLOPS_PER_BYTE = 260
BYTES_PER_CYCLE = 132 * 4096 / FLOPS_PER_BYTE
LAUNCH = 3e6  # about what an H100 moves in the time of one
DRAW = 12  # and in the time that Inductor takes for a random number

# As shares of a kernel's time.
RISK = 0.03
UNALIGNED_LOSS = 1.0  # cuBLAS's, when it cannot use TMA


def _gemm_time(product: Node) -> float:
    """FP8 runs at twice the rate of 16 bits."""
    operand = nodes.loaded_by(product)[0].meta["val"]
    depth: int = nodes.hint(operand.shape[-1]) * operand.dtype.itemsize
    return nodes.elements(product) * depth / FLOPS_PER_BYTE


def _is_unaligned(matrix: Node) -> bool:
    """In a way that padding mends: rows that are shorter than TMA's unit never go by TMA."""
    tensor = matrix.meta["val"]
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    steps = [step for size, step in pairs if nodes.hint(size) > 1 and isinstance(step, int)]
    unit = TMA_ALIGNMENT // tensor.dtype.itemsize
    return any(step > unit and step % unit for step in steps)


def _for_bare_product(product: Node) -> float:
    operands = [operand for operand in nodes.loaded_by(product)[:2] if _is_unaligned(operand)]
    loss = UNALIGNED_LOSS if operands or _is_unaligned(product) else 0
    return (loss - RISK) * _gemm_time(product) - 2 * sum(map(bytes_of, operands))


def is_worth_taking_unaligned(product: Node) -> bool:
    matrices = [product, *nodes.loaded_by(product)]
    is_known = all(nodes.tensors_of(matrix) for matrix in matrices)
    return is_known and product.meta["val"].dtype in HALVES and _for_bare_product(product) > 0


def _for_product(product: Node) -> float:
    """cuBLAS would store it, and something would read it."""
    return 2 * bytes_of(product) + _for_bare_product(product)


def _for_output(region: Region, output: Node, epilogue: set[Node]) -> float:
    """The traffic that it would not have caused, had Inductor fused it with its readers."""
    readers = set(region.outside_readers(output))
    is_read_again = not readers.isdisjoint(epilogue)
    if output in region.products:
        is_read_inside = not region.inside.isdisjoint(nodes.readers(output))
        return bytes_of(output) * (1 + (is_read_again or not is_read_inside))
    return bytes_of(output) * (is_read_again + (readers <= epilogue))


def _for_input(region: Region, node: Node, epilogue: set[Node]) -> float:
    """Likewise: the rest of the epilogue may read it again, and it may be stored just for this."""
    if any(node in nodes.loaded_by(product) for product in region.products):
        return 0
    while nodes.is_free(node):
        node = nodes.argument(node)
    readers = set(nodes.readers(node))
    later = readers.union(*(nodes.readers(copy) for copy in readers & region.copies))
    is_elementwise = is_fusible(node) and nodes.kind_of(node) != "reduction"
    is_stored_for_this = is_elementwise and readers <= region.inside
    return bytes_of(node) * (bool(later & epilogue - region.inside) + 2 * is_stored_for_this)


def at_best(region: Region, growth: Growth) -> float:
    """If it runs with no cut."""
    saved = sum(map(_for_product, region.products))
    saved += DRAW * sum(nodes.elements(n) for n in region.members if nodes.kind_of(n) == "random")
    saved -= sum(_for_output(region, output, growth.epilogue) for output in region.outputs)
    return saved - sum(_for_input(region, node, growth.epilogue) for node in region.inputs)


def as_planned(candidate: Candidate, growth: Growth) -> float:
    """With its cuts, and with an epilogue that may hold up the tensor cores."""
    region, plan, sizes = candidate.region, candidate.plan, candidate.sizes
    operands = {operand for product in region.products for operand in nodes.loaded_by(product)}
    bare = max(sum(map(_gemm_time, region.products)), sum(map(bytes_of, operands)))
    moved = sum(map(bytes_of, [*region.outputs, *region.inputs - operands]))
    expected = bare + max(moved - sum(map(bytes_of, region.products)), 0) + LAUNCH
    delay = max(plans.gemm_cycles(plan, sizes) * BYTES_PER_CYCLE - expected, 0)
    return at_best(region, growth) - (1 + RISK) * plans.cut_bytes(plan, sizes) - delay
