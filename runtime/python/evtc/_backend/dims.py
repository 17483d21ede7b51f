"""Named dimensions for tensors that have only positions.

An axis of a tensor is a list of dimensions, from the outermost. A view regroups them, and splits
those that it must. Where two tensors meet, their dimensions are unified. Splitting and unifying
change a dimension for every tensor that has it, so read an axis through `leaves`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from evtc._formula import Untranslatable

Size = Any  # an expression of SymPy's


@dataclass(eq=False)
class Dim:
    size: Size
    parts: list["Dim"] = field(default_factory=list)  # what it has become, if anything


Axis = list[Dim]


def size_of(number: Any) -> Size:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


def same(a: Size, b: Size) -> bool:
    return bool(a == b or sympy.expand(a - b) == 0)


def quotient(a: Size, b: Size) -> Size | None:
    """If it is whole for all values of the symbols."""
    ratio = a / b
    ratio = ratio if ratio.is_integer or ratio.is_number else sympy.cancel(ratio)
    return ratio if ratio.is_integer else None


def new_axis(size: Size) -> Axis:
    return [] if size == 1 else [Dim(size)]


def leaves(dims: Iterable[Dim]) -> Axis:
    return [leaf for dim in dims for leaf in (leaves(dim.parts) if dim.parts else [dim])]


def flattened(axes: Iterable[Axis]) -> Axis:
    return [dim for axis in axes for dim in leaves(axis)]


def extent(axis: Axis) -> Size:
    return sympy.Mul(*[dim.size for dim in axis])


def regroup(dims: Axis, sizes: Sequence[Size]) -> list[Axis]:
    """The axes of a view with those sizes."""
    rest = leaves(dims)
    axes: list[Axis] = []
    for size in sizes:
        axes.append([])
        while size != 1:
            if rest and (left := quotient(size, rest[0].size)):
                axes[-1].append(rest.pop(0))
                size = left
            elif rest and (inner := quotient(rest[0].size, size)):
                rest[0].parts = [Dim(size), Dim(inner)]
                rest[:1] = rest[0].parts
            else:
                raise Untranslatable("its sizes cut across those of an earlier view")
    return axes


def unify(a: Axis, b: Axis) -> None:
    while (first := leaves(a)) != (second := leaves(b)):
        pairs = [(x, y) for x, y in zip(first, second, strict=False) if x is not y]
        if not pairs:
            raise Untranslatable("its operands' sizes are not known to be equal")
        x, y = pairs[0]
        if inner := quotient(y.size, x.size):
            y.parts = [x, *new_axis(inner)]
        elif inner := quotient(x.size, y.size):
            x.parts = [y, *new_axis(inner)]
        else:
            raise Untranslatable("its operands are viewed with sizes that cut across each other")
