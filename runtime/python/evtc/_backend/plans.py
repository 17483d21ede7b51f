"""Reads the compiler's own estimates from `evtc --dump=plan`."""

import math
import re
from collections.abc import Mapping

from evtc._dtypes import BYTES

# An H100's SMs that clusters of each size can fill.
SMS = {1: 132, 2: 132, 4: 128, 8: 120}

GEMM = re.compile(
    r"^ +gemm \[(?P<dims>.*?)\]: tile\((?P<tile>.*?)\)(?P<schedule>.*)$"
    r"(?s:.*?)^ +cycles: K block (?P<block>\d+), epilogue (?P<epilogue>\d+)",
    re.MULTILINE,
)


def _extents(text: str) -> dict[str, int]:
    return {name: int(extent) for name, extent in re.findall(r"(\w+)=(\d+)", text)}


def _count(dims: str, sizes: Mapping[str, int]) -> int:
    return math.prod(sizes.get(dim, 1) for dim in dims.split(", "))


def _workspace_bytes(plan: str, sizes: Mapping[str, int]) -> int:
    """Of the values that are cut. Partial sums and the tables of a sort are small."""
    arrays = re.findall(r"^ +workspace \w+: (\w+)\[(.*)\], slot", plan, re.MULTILINE)
    return sum(BYTES[dtype] * _count(dims, sizes) for dtype, dims in arrays)


def _walked_elements(plan: str, sizes: Mapping[str, int]) -> int:
    """By row kernels, other than to add up partial sums."""
    total = 0
    for rows, passes in re.findall(r"^ +rows \[(.*?)\].*\n((?: {8}.*\n)*)", plan, re.MULTILINE):
        walks = re.findall(r"pass \[(.*?)\]:", passes)
        total += max((_count(f"{rows}, {dims}", sizes) for dims in walks), default=0)
    return total


def cut_bytes(plan: str, sizes: Mapping[str, int]) -> int:
    """Written and read at cuts. A row kernel may read an output, of at least 16 bits, instead."""
    stored = _workspace_bytes(plan, sizes)
    return stored + max(stored, 2 * _walked_elements(plan, sizes))


def gemm_cycles(plan: str, sizes: Mapping[str, int]) -> float:
    """With the tiles spread evenly over the SMs. Summed dimensions are those named K."""
    total = 0.0
    for gemm in GEMM.finditer(plan):
        extents = dict.fromkeys(gemm["dims"].split(", "), 1) | _extents(gemm["tile"])
        counts = {dim: math.ceil(sizes.get(dim, 1) / extent) for dim, extent in extents.items()}
        main_loop = int(gemm["block"]) * sum(n for dim, n in counts.items() if dim[0] == "K")
        cycles: float = main_loop + int(gemm["epilogue"])
        if "pingpong" in gemm["schedule"]:  # an epilogue hides behind the other warpgroup's loop
            cycles = max(main_loop, cycles / 2)
        cluster = re.search(r"cluster\(.*?\)", gemm["schedule"])
        sms = SMS[math.prod(_extents(cluster[0] if cluster else "").values())]
        total += cycles * math.prod(n for dim, n in counts.items() if dim[0] != "K") / sms
    return total
