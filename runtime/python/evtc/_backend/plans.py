"""Reads the compiler's own estimates from `evtc --dump=plan`."""

import math
import re
from collections.abc import Mapping

from evtc._dtypes import BYTES

# The clusters of each size that an H100 runs at once.
CLUSTERS = 0, 132, 66, 39, 30, 22, 17, 15, 15

# Fitted to the regions of tests/bench/models.py.
EPILOGUE_SLOWDOWN = 1.5  # since the tensor cores use the registers too
SPREAD_SLOWDOWN = 1.2  # since blocks that share rows wait for each other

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
    """Summed dimensions are those named K. The launcher finds a tile that fills the last wave, but
    not for rows that are spread over a cluster."""
    total = 0.0
    for gemm in GEMM.finditer(plan):
        extents = dict.fromkeys(gemm["dims"].split(", "), 1) | _extents(gemm["tile"])
        counts = {dim: math.ceil(sizes.get(dim, 1) / extent) for dim, extent in extents.items()}
        main_loop = int(gemm["block"]) * sum(n for dim, n in counts.items() if dim[0] == "K")
        alone = each = main_loop + EPILOGUE_SLOWDOWN * int(gemm["epilogue"])
        if "pingpong" in gemm["schedule"]:  # an epilogue hides behind the other warpgroup's loop
            each = max(main_loop, alone / 2)
        cluster = re.search(r"cluster\(.*?\)", gemm["schedule"])
        blocks = math.prod(_extents(cluster[0] if cluster else "").values())
        waves = (
            math.prod(n for dim, n in counts.items() if dim[0] != "K") / blocks / CLUSTERS[blocks]
        )
        if blocks == 1:
            total += waves * each
        else:
            total += SPREAD_SLOWDOWN * ((math.ceil(waves) - 1) * each + alone)
    return total
