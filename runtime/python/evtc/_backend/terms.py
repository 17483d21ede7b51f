"""Expressions of evt, over dimensions that are yet to be named."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from evtc._backend.dims import Axis, leaves
from evtc._dtypes import EVT_DTYPES

HALVES = torch.bfloat16, torch.float16
FLOATS = *HALVES, torch.float32
FP8 = torch.float8_e4m3fn, torch.float8_e5m2
INTEGERS = torch.int8, torch.uint8, torch.int32, torch.int64

REDUCTIONS = "sum", "mean", "max", "min", "var", "dot"


def spelled(dtype: torch.dtype) -> str:
    return EVT_DTYPES[str(dtype).removeprefix("torch.")]


@dataclass(eq=False)
class Term:
    op: str  # an operator or a function of evt, or else "input", "number" or "pick"
    operands: tuple["Term", ...] = ()
    dtype: torch.dtype = torch.float32  # one that holds it exactly
    axis: Axis = field(default_factory=list)  # the dimensions that it names
    detail: Any = None  # an input's Use, a number's value, or whether a dot may be fast_accum
    dims: Axis = field(init=False)  # those that it varies along

    def __post_init__(self) -> None:
        first, *others = [leaves(term.dims) for term in self.operands] or [[]]
        later, named = [dim for dims in others for dim in dims], leaves(self.axis)
        if self.op in REDUCTIONS:
            dims = [dim for dim in first + later if dim not in named]
        elif self.op == "pick":
            dims = [dim for dim in first if dim not in named] + later
        elif self.op == "segment":
            dims = named
        else:
            dims = first + later + named
        self.dims = list(dict.fromkeys(dims))

    def has(self, axis: Axis) -> bool:
        return set(leaves(axis)) <= set(leaves(self.dims))

    def is_number(self, value: float) -> bool:
        return self.op == "number" and self.detail == value


def number(value: bool | int | float) -> Term:
    if isinstance(value, float):
        return Term("number", detail=_rounded(value, torch.float32))
    return Term(
        "number", dtype=torch.bool if isinstance(value, bool) else torch.int64, detail=value
    )


def _rounded(value: float, dtype: torch.dtype) -> float:
    with torch.utils._python_dispatch._disable_current_modes():  # type: ignore[no-untyped-call, unused-ignore]
        return float(torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype))


def cast(term: Term, dtype: torch.dtype) -> Term:
    """To a float, a bool or an integer that holds it."""
    if term.dtype == dtype or (dtype == torch.float32 and term.dtype.is_floating_point):
        return term
    if term.op != "number":
        return Term(spelled(dtype), (term,), dtype)
    if dtype.is_floating_point:
        return Term("number", dtype=dtype, detail=_rounded(term.detail, dtype))
    return number(bool(term.detail) if dtype == torch.bool else int(term.detail))


def call(op: str, *operands: Term | float) -> Term:
    """Arithmetic in f32."""
    terms = [term if isinstance(term, Term) else number(float(term)) for term in operands]
    return Term(op, tuple(cast(term, torch.float32) for term in terms))


def in_order(roots: Iterable[Term]) -> list[Term]:
    """With all that they are made of, operands before their users."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for operand in term.operands:
                visit(operand)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def pick(term: Term, axis: Axis, index: Term) -> Term:
    """A value that waits for a reduction would be cut, so its operands are picked instead."""

    @functools.cache
    def is_late(term: Term) -> bool:
        return term.op != "dot" and (term.op in REDUCTIONS or any(map(is_late, term.operands)))

    @functools.cache
    def picked(term: Term) -> Term:
        if set(leaves(axis)).isdisjoint(leaves(term.dims)):
            return term
        if is_late(term) and not term.axis:
            return Term(term.op, tuple(map(picked, term.operands)), term.dtype)
        return Term("pick", (term, index), term.dtype, axis)

    return picked(term)


@dataclass
class Value:
    """A tensor. Its term lacks the dimensions that it was expanded along."""

    term: Term
    axes: list[Axis]
    dtype: torch.dtype

    @property
    def rounded(self) -> Term:
        """As PyTorch would have stored it."""
        return cast(self.term, self.dtype) if self.dtype in HALVES else self.term
