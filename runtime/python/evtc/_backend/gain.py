"""What a region saves over cuBLAS and Inductor, in bytes of memory traffic.

Fusion saves traffic, and risks a GEMM that is a little slower than cuBLAS's. So the first must pay
for the second, at an H100's ratio of arithmetic to bandwidth.
"""

import math
import re

from torch.fx import Node

from evtc._backend import nodes
from evtc._backend.nodes import bytes_of, is_fusible
from evtc._backend.op import Candidate
from evtc._backend.regions import Growth, Region
from evtc._dtypes import BYTES
from evtc._outputs import TMA_ALIGNMENT
from evtc._views import round_up

FLOPS_PER_BYTE = 260
INNER_ROWS = 16  # the unit of a tile along the inner of several dimensions

# As shares of the GEMM's time.
RISK = 0.03
CLUSTER_LOSS = 0.1  # clusters that hold whole rows leave some SMs idle
UNALIGNED_LOSS = 1.0  # cuBLAS's, when it cannot use TMA


def _gemm_time(product: Node) -> float:
    depth = nodes.hint(nodes.loaded_by(product)[0].meta["val"].shape[-1])
    return 2 * nodes.elements(product) * depth / FLOPS_PER_BYTE


def _is_unaligned(matrix: Node) -> bool:
    tensor = matrix.meta["val"]
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    steps = [step for size, step in pairs if nodes.hint(size) > 1 and isinstance(step, int)]
    return any(step > 1 and step * tensor.dtype.itemsize % TMA_ALIGNMENT for step in steps)


def _for_product(product: Node) -> float:
    """cuBLAS would store it, and something would read it."""
    operands = [operand for operand in nodes.loaded_by(product)[:2] if _is_unaligned(operand)]
    loss = UNALIGNED_LOSS if operands or _is_unaligned(product) else 0
    padding = 2 * sum(map(bytes_of, operands))
    return 2 * bytes_of(product) + (loss - RISK) * _gemm_time(product) - padding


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
    saved -= sum(_for_output(region, output, growth.epilogue) for output in region.outputs)
    return saved - sum(_for_input(region, node, growth.epilogue) for node in region.inputs)


def _idle_rows(sizes: dict[str, int]) -> float:
    """Tiles stop at the end of each sequence, where the epilogue tells sequences apart."""
    *outer, inner = [size for name, size in sizes.items() if name[0] == "M"] or [1]
    count = math.prod(outer)
    return count * round_up(inner, INNER_ROWS) / round_up(count * inner, INNER_ROWS) - 1


def as_planned(candidate: Candidate, growth: Growth) -> float:
    saved, loss = at_best(candidate.region, growth), _idle_rows(candidate.sizes)
    for dtype, dims in re.findall(r"^ +workspace \w+: (\w+)\[(.*)\], slot", candidate.plan, re.M):
        sizes = [candidate.sizes.get(dim, 1) for dim in dims.split(", ")]
        saved -= 2 * BYTES[dtype] * math.prod(sizes)
    if "_inbox: " in candidate.plan:  # where a cluster's blocks leave their parts of a row
        loss += CLUSTER_LOSS
    return saved - loss * sum(map(_gemm_time, candidate.region.products))
