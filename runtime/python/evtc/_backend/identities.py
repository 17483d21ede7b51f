"""Cheaper forms of the arithmetic that PyTorch's decompositions leave, equal but for f32 rounding.

An epilogue has few cycles for each element, and evtc itself never reorders arithmetic.
"""

import collections
import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from evtc._backend.terms import Term, call, cast, in_order, number

EPSILON = 2.0**-23


def _factor(term: Term) -> tuple[Term | None, float]:
    """As something times a number of moderate size."""
    if term.op == "number" and 2.0**-20 <= abs(term.detail) <= 2.0**20:
        return None, term.detail
    if term.op == "*" and term.dtype == torch.float32:
        rest, scale = _factor(term.operands[1]) if term.operands[1].op == "number" else (term, 1)
        if rest is None:
            return term.operands[0], scale
    return term, 1


def _times(a: Term, b: Term | float) -> Term:
    """Numbers move outwards and meet, so that `0.5 * v * (2 * gate)` is one multiplication."""
    (x, p), (y, q) = _factor(a), _factor(b if isinstance(b, Term) else number(float(b)))
    rest = call("*", x, y) if x and y else x or y
    if rest is None:
        return number(float(p * q))
    return cast(rest, torch.float32) if abs(p * q - 1) <= EPSILON else call("*", rest, p * q)


def _beside_one(term: Term) -> Term | None:
    """The v of `1 + v`."""
    if term.op != "+":
        return None
    a, b = term.operands
    return b if a.is_number(1) else a if b.is_number(1) else None


def _quotient(term: Term) -> Term:
    a, b = term.operands
    if (power := _beside_one(b)) and power.op == "exp":
        (v,) = power.operands
        return _times(a, call("sigmoid", v.operands[0] if v.op == "neg" else call("neg", v)))
    if b.op == "number" and _factor(b)[0] is None:
        return _times(a, 1 / b.detail)  # as eager PyTorch divides on a GPU
    return term if b.has(a.dims) else _times(a, call("/", 1, b))


def simplified(roots: Sequence[Term]) -> list[Term]:
    terms = in_order(roots)
    uses = collections.Counter([*roots, *(operand for term in terms for operand in term.operands)])
    new: dict[Term, Term] = {}
    for old in terms:
        term = new[old] = replace(old, operands=tuple(new[operand] for operand in old.operands))
        if term.op == "*" and term.dtype == torch.float32:
            new[old] = _times(*term.operands)
        elif term.op == "/":
            new[old] = _quotient(term)
        elif (gate := _beside_one(old)) and gate.op in ("erf", "tanh") and uses[gate] == 1:
            name, scale = ("normal_cdf", math.sqrt(2)) if gate.op == "erf" else ("sigmoid", 2)
            new[old] = _times(call(name, _times(new[gate].operands[0], scale)), 2)
    return [new[root] for root in roots]
