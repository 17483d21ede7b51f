"""What became of a graph's products, as a file that evtc can compile."""

import collections
from pathlib import Path

from torch.fx import Node

from evtc._backend import nodes
from evtc._backend.regions import Growth, Region
from evtc._backend.source import Source

# For each file that this process has begun, the kernels in it, which a later graph may share.
_written: dict[Path, set[str]] = {}


def _comment(text: str) -> str:
    """A user's op may have any name."""
    return "# " + "".join(c if c.isprintable() else " " for c in text) + "\n"


def _op_name(node: Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).split(".")[0]


def _described(product: Node) -> str:
    shapes = [" x ".join(map(str, nodes.shape_of(arg))) for arg in nodes.loaded_by(product)[:2]]
    return f"{_op_name(product)} of {' by '.join(shapes)}"


def _stops(growth: Growth) -> list[str]:
    found = [
        f"It stops at {_op_name(node)}: {reason}."
        for node, reason in growth.stops.items()
        if node is not growth.product and node.op != "output"
    ]
    return list(dict.fromkeys(found))


def notes_on(region: Region, growth: Growth) -> list[str]:
    """Its operations, and why it has no more. Take them before its nodes are erased."""
    ops = [node for node in growth.region.members if not nodes.is_free(node)]
    notes = [" ".join(_op_name(node) for node in ops if node in region.inside), *_stops(growth)]
    if rest := dict.fromkeys(_op_name(node) for node in ops if node not in region.inside):
        notes.append(f"It would gain nothing from {' '.join(rest)}.")
    return notes


class Report:
    def __init__(self) -> None:
        self._fused: collections.Counter[str] = collections.Counter()
        self._kernels: dict[str, tuple[list[str], str]] = {}
        self._left: collections.Counter[tuple[str, ...]] = collections.Counter()

    def add_left(self, product: Node, growth: Growth, reason: str) -> None:
        self._left[(f"{_described(product)}: {reason}.", *_stops(growth))] += 1

    def add_fused(self, notes: list[str], source: Source) -> None:
        self._kernels.setdefault(source.name, (notes, source.text))
        self._fused[source.name] += 1

    def write(self, path: Path) -> None:
        path = path.absolute()
        mode = "a" if path in _written and path.exists() else "w"
        written = _written[path] = _written[path] if mode == "a" else set()
        fused, left = self._fused.total(), self._left.total()
        parts = [_comment(f"---- A graph. Regions fused: {fused}. Matmuls left: {left}. ----")]
        for name, ((ops, *notes), text) in self._kernels.items():
            lines = [f"Fused ({self._fused[name]}): {ops}", *notes]
            source = _comment(f"It is {name}, above.") if name in written else text
            parts.append("".join(map(_comment, lines)) + source)
            written.add(name)
        for (first, *notes), count in self._left.items():
            parts.append("".join(map(_comment, [f"Left ({count}): {first}", *notes])))
        with path.open(mode, encoding="utf-8") as file:
            file.write("\n".join(parts) + "\n")
