"""Names a translation's dimensions and values, and prints it as a kernel.

No name comes from the graph, so layers that are alike get the same text, and so the same build.
"""

import collections
import hashlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import sympy
from torch.fx import Node

from evtc._backend import nodes
from evtc._backend.dims import Axis, Dim, Size, extent, flattened, leaves, same, size_of
from evtc._backend.terms import REDUCTIONS, Term, in_order, spelled
from evtc._backend.translation import Translation, Use
from evtc._formula import Untranslatable
from evtc._outputs import TMA_ALIGNMENT

PRECEDENCE = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "neg": 7}
PRECEDENCE |= dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], 4)
ATOM = 8
LONGEST_INLINED = 48
WIDTH = 94
CACHE_LINE = 128
LONG_ROW = 512  # elements, from which it is worth starting each row at a cache line


@dataclass
class Parameter:
    """A node's tensor is viewed by `dims`, put in `order`, and viewed by the kernel's `sizes`."""

    node: Node
    dims: Axis
    order: list[int]
    sizes: list[Size]
    strides: list[Size]
    is_operand: bool

    @property
    def padding(self) -> int:
        """The elements that a copy adds to each row of an operand, so that TMA can load it."""
        unit = TMA_ALIGNMENT // self.node.meta["val"].dtype.itemsize
        if not self.is_operand or len(self.sizes) < 2 or not self.sizes[-1].is_number:
            return 0
        is_unaligned = any(step.is_number and step % unit for step in self.strides[:-1])
        if self.sizes[-1] >= LONG_ROW:
            unit *= CACHE_LINE // TMA_ALIGNMENT
        return int(-self.sizes[-1] % unit) if is_unaligned else 0

    @property
    def padded_strides(self) -> list[Size]:
        """Those of a copy."""
        steps = [sympy.Integer(1)]
        for size in reversed([*self.sizes[1:-1], self.sizes[-1] + self.padding]):
            steps.insert(0, steps[0] * size)
        return steps[-len(self.sizes) :]


def _memory_order(use: Use) -> list[tuple[Dim, Size]]:
    """Its dimensions and their strides, from the outermost."""
    found = []
    tensor = use.node.meta["val"]
    for place, axis in enumerate(use.axes):
        dims, stride = leaves(axis), tensor.stride(place)
        for n, dim in enumerate(dims):
            found.append(
                (nodes.hint(stride) or math.inf, dim, size_of(stride) * extent(dims[n + 1 :]))
            )
    return [(dim, stride) for _, dim, stride in sorted(found, key=lambda item: -item[0])]


def _wrapped(parameters: list[str]) -> str:
    lines = [""]
    for parameter in parameters:
        if lines[-1] and len(lines[-1] + parameter) > WIDTH:
            lines.append("")
        lines[-1] += f" {parameter},"
    return "\n".join(f"   {line}" for line in lines).removesuffix(",")


def _literal(value: bool | int | float) -> str:
    if isinstance(value, float):
        return str(np.float32(value)).replace("e+", "e")
    return str(value).lower()


class Source:
    def __init__(self, translation: Translation) -> None:
        self._terms = in_order(translation.outputs.values())
        reads: list[Use] = [term.detail for term in self._terms if term.op == "input"]
        self._layouts = {use: _memory_order(use) for use in [*reads, *translation.outputs]}
        self._merge_dims()
        self._name_dims(translation)

        self._counts: collections.Counter[str] = collections.Counter()
        self._names: dict[tuple[object, ...], str] = {}
        self.inputs: list[Parameter] = []
        self.numbers: list[Node] = []
        self.outputs = [self._parameter(use) for use in translation.outputs]
        self._undeclared = set(self._dim_names)
        declared = self._declare_inputs(reads)
        stores = {self._new_name("y"): item for item in translation.outputs.items()}
        results = [f"{name}: {self._type(use)}" for name, (use, _) in stores.items()]
        body = self._statements({name: term for name, (_, term) in stores.items()})

        text = f"(\n{_wrapped(declared)}\n) -> (\n{_wrapped(results)}\n) {{\n"
        text += "".join(f"  {line}\n" for line in body) + "}\n"
        product = str(translation.region.products[0].target).split(".")[1].strip("_")
        self.name = f"{product}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        self.text = f"kernel {self.name}{text}"

    # ---- Dimensions ----

    def _merge_dims(self) -> None:
        """Views split more than the kernel needs, and a tile is best along one long dimension. So
        neighbours that are never apart become one."""
        runs: list[Axis] = []
        for layout in self._layouts.values():
            for n, (dim, stride) in enumerate(layout):
                if n == 0 or not same(layout[n - 1][1], stride * dim.size):
                    runs.append([])
                runs[-1].append(dim)
        runs += [
            leaves(t.axis) for t in self._terms if t.op not in (*REDUCTIONS, "input", "uniform")
        ]
        sets = [set(leaves(t.axis)) for t in self._terms if t.op in (*REDUCTIONS, "uniform")]

        self._sizes = {dim: dim.size for run in runs for dim in run}
        merged: dict[Dim, Dim] = {}
        for a, b in dict.fromkeys(pair for run in runs for pair in itertools.pairwise(run)):
            concerned = [run for run in runs if a in run or b in run]
            are_adjacent = all((a, b) in itertools.pairwise(run) for run in concerned)
            if are_adjacent and all((a in dims) == (b in dims) for dims in sets):
                merged[b] = a
        for inner, outer in merged.items():
            while outer in merged:
                outer = merged[outer]
            self._sizes[outer] *= self._sizes.pop(inner)

    def _kept(self, dims: Iterable[Dim]) -> Axis:
        return [dim for dim in leaves(dims) if dim in self._sizes]

    def _name_dims(self, translation: Translation) -> None:
        *batch, rows, columns = translation.values[translation.region.products[0]].axes
        summed = flattened(term.axis for term in self._terms if term.op == "dot")
        groups = {"B": flattened(batch), "M": rows, "N": columns, "K": summed, "D": self._sizes}
        self._dim_names: dict[Dim, str] = {}
        for letter, group in groups.items():
            dims = [dim for dim in dict.fromkeys(self._kept(group)) if dim not in self._dim_names]
            for n, dim in enumerate(dims):
                self._dim_names[dim] = letter if len(dims) == 1 else f"{letter}{n}"

    @property
    def sizes(self) -> dict[str, Size]:
        return {name: self._sizes[dim] for dim, name in self._dim_names.items()}

    # ---- Parameters ----

    def _new_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return stem if self._counts[stem] == 1 else f"{stem}{self._counts[stem]}"

    def _parameter(self, use: Use) -> Parameter:
        dims, stored = flattened(use.axes), [dim for dim, _ in self._layouts[use]]
        sizes = [self._sizes[dim] for dim in self._kept(stored)]
        order = [dims.index(dim) for dim in stored]
        strides = [
            stride * dim.size / self._sizes[dim]
            for dim, stride in self._layouts[use]
            if dim in self._sizes
        ]
        return Parameter(use.node, dims, order, sizes, strides, use.role in ("x", "w"))

    def _type(self, use: Use) -> str:
        names = []
        for dim in self._kept(dim for dim, _ in self._layouts[use]):
            is_fixed = dim in self._undeclared and self._sizes[dim].is_number
            names.append(self._dim_names[dim] + (f"={self._sizes[dim]}" if is_fixed else ""))
            self._undeclared.discard(dim)
        return f"{spelled(use.node.meta['val'].dtype)}[{', '.join(names)}]"

    @staticmethod
    def _key(use: Use) -> tuple[object, ...]:
        return use.node, *flattened(use.axes)

    def _declare_inputs(self, reads: list[Use]) -> list[str]:
        declared = []
        for use in sorted(reads, key=lambda use: (use.role == "n", use.role not in ("x", "w"))):
            if self._key(use) not in self._names:
                name = self._names[self._key(use)] = self._new_name(use.role)
                if use.role == "n":
                    self.numbers.append(use.node)
                    declared.append(f"{name}: i64")
                else:
                    self.inputs.append(self._parameter(use))
                    declared.append(f"{name}: {self._type(use)}")
        if not all(self._sizes[dim].is_number for dim in self._undeclared):
            raise Untranslatable("no input gives one of its dynamic sizes")
        return declared

    # ---- The body ----

    def _statements(self, stores: dict[str, Term]) -> list[str]:
        """A value is named if it is used twice, or if its text is long."""
        first: dict[Term, Term] = {}
        distinct: dict[object, Term] = {}
        for term in self._terms:
            detail = self._key(term.detail) if term.op == "input" else repr(term.detail)
            key = term.op, detail, *map(first.get, term.operands), *leaves(term.axis)
            first[term] = distinct.setdefault(key, term)
        uses = collections.Counter(first[o] for t in distinct.values() for o in t.operands)
        uses.update(first[term] for term in stores.values())

        are_fast = all(term.detail for term in distinct.values() if term.op == "dot")
        lines = ["allow(fast_accum)"] if are_fast else []
        stored = {first[term] for term in stores.values()}
        texts: dict[Term, tuple[str, int]] = {}
        for term in distinct.values():
            text, precedence = self._text(term, [texts[first[o]] for o in term.operands])
            is_long = len(text) > LONGEST_INLINED and term not in stored
            is_named = uses[term] > 1 or is_long or term.op == "dot"
            if is_named and term.operands:
                name = self._new_name("h" if term.op == "dot" else "v")
                lines.append(f"{name} = {text}")
                text, precedence = name, ATOM
            texts[term] = text, precedence
        return lines + [f"{name} = {texts[first[term]][0]}" for name, term in stores.items()]

    def _text(self, term: Term, operands: list[tuple[str, int]]) -> tuple[str, int]:
        def operand(place: int, least: int) -> str:
            text, precedence = operands[place]
            return text if precedence >= least else f"({text})"

        op, plain = term.op, [text for text, _ in operands]
        dims = [] if op == "input" else self._kept(term.axis)
        names = [self._dim_names[dim] for dim in dims]
        if op == "input":
            return self._names[self._key(term.detail)], ATOM
        if op == "number":
            text = _literal(term.detail)
            return text, PRECEDENCE["neg"] if text[0] == "-" else ATOM
        if level := PRECEDENCE.get(op):
            if len(operands) == 1:
                return ("-" if op == "neg" else "not ") + operand(0, level + 1), level
            is_chained = level != PRECEDENCE["=="]
            return f"{operand(0, level + (not is_chained))} {op} {operand(1, level + 1)}", level
        if op == "size":
            return " * ".join(f"i64({name})" for name in names), PRECEDENCE["*"]
        if op == "index":
            text = f"index({names[0]})"
            for name in names[1:]:
                text = f"(i64({text}) * {name} + index({name}))"
            return text, ATOM
        if op == "pick" and term.operands[1].op == "number":
            places = np.unravel_index(term.operands[1].detail, [int(self._sizes[d]) for d in dims])
            picks = [f"{name}={place}" for name, place in zip(names, places, strict=True)]
            return f"{operand(0, ATOM)}[{', '.join(picks)}]", ATOM
        if op in ("pick", "stack", "segment") and len(names) != 1:
            raise Untranslatable(f"a view splits the dimension of its {op}")
        if op == "pick":
            return f"{operand(0, ATOM)}[{names[0]}={plain[1]}]", ATOM
        return f"{op}({', '.join(names + plain if op == 'stack' else plain + names)})", ATOM
