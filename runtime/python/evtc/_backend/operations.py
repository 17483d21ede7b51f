"""What each ATen operation is in evt.

A rule takes the result's fake tensor, and then the operation's own arguments, with a Value for each
tensor. It raises Untranslatable unless it keeps the meaning.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import sympy
import torch
from torch import Tensor
from torch._inductor import inductor_prims

from evtc._backend import terms
from evtc._backend.dims import Axis, extent, flattened, new_axis, quotient, regroup, size_of, unify
from evtc._backend.terms import FLOATS, FP8, HALVES, Term, Value, call, cast, number
from evtc._formula import Untranslatable

aten, prims = torch.ops.aten, torch.ops.prims

MOST_UNROLLED = 16  # the longest dimension that a tile picks along or stacks

Kind = Literal["product", "pointwise", "reduction", "view", "slice", "constant", "random"]
Translate = Callable[..., Any]


class Rule(NamedTuple):
    kind: Kind
    translate: Translate
    loaded: tuple[int, ...]  # the places of the arguments that must lie in memory


RULES: dict[Any, Rule] = {}


def rule(kind: Kind, *ops: Any, loaded: tuple[int, ...] = ()) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        RULES.update(dict.fromkeys(ops, Rule(kind, translate, loaded)))
        return translate

    return register


def _overloads(name: str, *overloads: str) -> list[Any]:
    return [getattr(getattr(aten, name), overload) for overload in overloads or ["default"]]


def _new_axes(result: Tensor) -> list[Axis]:
    return [new_axis(size_of(size)) for size in result.shape]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Untranslatable(problem)


def _whole(value: Any) -> int:
    _require(isinstance(value, int), "an argument is known only at run time")
    return int(value)


# ---- Pointwise ----


def _term(operand: Any) -> Term:
    _require(isinstance(operand, Value | bool | int | float), f"it takes {operand!r}")
    return operand.term if isinstance(operand, Value) else number(operand)


def _as(operand: Any, dtype: torch.dtype) -> Term:
    """Exactly what PyTorch would have after promoting it."""
    return cast(operand.rounded if isinstance(operand, Value) else _term(operand), dtype)


def _broadcast(result: Tensor, term: Callable[[], Term], *operands: Any) -> Value:
    """The term is made once the operands' dimensions are unified."""
    axes = _new_axes(result)
    for operand in operands:
        if isinstance(operand, Value):
            for axis, own in zip(reversed(axes), reversed(operand.axes), strict=False):
                if own:
                    unify(own, axis)
    return Value(term(), axes, result.dtype)


def _arithmetic(formula: Callable[..., Term], *ops: Any, is_smooth: bool = True) -> None:
    """As in Inductor, f32 is carried from one 16-bit operation to the next, if that is smooth."""

    def translate(result: Tensor, *operands: Any, **named: Any) -> Value:
        _require(result.dtype in FLOATS, f"its arithmetic is in {result.dtype}")
        _require(set(named) <= {"alpha"}, f"it has the option {', '.join(named)}")
        operands += tuple(named.values())

        def term(operand: Any) -> Term | None:
            if operand is None:
                return None
            is_carried = not isinstance(operand, Value) or operand.dtype == result.dtype
            return _term(operand) if is_carried and is_smooth else _as(operand, torch.float32)

        return _broadcast(result, lambda: formula(*map(term, operands)), *operands)

    rule("pointwise", *ops)(translate)


def _scaled(term: Term, alpha: Term | None) -> Term:
    return call("*", term, alpha) if alpha else term


def _power(base: Term, exponent: Term) -> Term:
    square = call("*", base, base)
    forms = {
        1: cast(base, torch.float32),
        2: square,
        3: call("*", square, base),
        0.5: call("sqrt", base),
        -0.5: call("rsqrt", base),
        -1: call("/", 1, base),
        -2: call("/", 1, square),
    }
    known = forms.get(exponent.detail) if exponent.op == "number" else None
    return known or call("pow", base, exponent)


def _clamp(term: Term, low: Term | None = None, high: Term | None = None) -> Term:
    term = call("maximum", term, low) if low else term
    return call("minimum", term, high) if high else term


BOTH = "Tensor", "Scalar"
UNARY = "abs cos erf exp exp2 expm1 log log1p log2 neg relu rsqrt sigmoid sin sqrt tanh"

for _name in [*UNARY.split(), "maximum", "minimum"]:
    _arithmetic(functools.partial(call, _name), *_overloads(_name))
for _name in "floor", "ceil", "round":
    _arithmetic(functools.partial(call, _name), *_overloads(_name), is_smooth=False)
_arithmetic(lambda a, b, alpha=None: call("+", a, _scaled(b, alpha)), *_overloads("add", *BOTH))
_arithmetic(lambda a, b, alpha=None: call("-", a, _scaled(b, alpha)), *_overloads("sub", *BOTH))
_arithmetic(functools.partial(call, "*"), *_overloads("mul", *BOTH))
_arithmetic(functools.partial(call, "/"), *_overloads("div", *BOTH), prims.div.default)
_arithmetic(functools.partial(call, "/", 1), aten.reciprocal.default)
_arithmetic(lambda a, b, c: call("+", call("*", a, b), c), inductor_prims.fma)
_arithmetic(_power, *_overloads("pow", "Tensor_Scalar", "Tensor_Tensor", "Scalar"))
_arithmetic(_clamp, *_overloads("clamp", "default", "Tensor"))
_arithmetic(_clamp, *_overloads("clamp_min", "default", "Tensor"))
_arithmetic(lambda v, high: _clamp(v, None, high), *_overloads("clamp_max", "default", "Tensor"))


def _common_dtype(*operands: Any) -> torch.dtype:
    def stand_in(operand: Any) -> Any:
        if not isinstance(operand, Value):
            return _term(operand).detail
        return torch.empty([1] * len(operand.axes), dtype=operand.dtype, device="meta")

    return torch.result_type(*map(stand_in, operands))


def _compare(op: str, result: Tensor, a: Any, b: Any) -> Value:
    common = _common_dtype(a, b)
    _require(common in (*FLOATS, torch.int64), f"it compares in {common}")
    operands = _as(a, common), _as(b, common)
    return _broadcast(result, lambda: Term(op, operands, torch.bool), a, b)


def _logic(op: str, takes_numbers: bool, result: Tensor, *operands: Value) -> Value:
    _require(takes_numbers or result.dtype == torch.bool, "it works on the bits of integers")
    truths = tuple(_as(operand, torch.bool) for operand in operands)
    return _broadcast(result, lambda: Term(op, truths, torch.bool), *operands)


for _name, _op in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    rule("pointwise", *_overloads(_name, *BOTH))(functools.partial(_compare, _op))
for _op in "and", "or", "not":
    rule("pointwise", *_overloads(f"logical_{_op}"))(functools.partial(_logic, _op, True))
    _bitwise = _overloads(f"bitwise_{_op}", "default" if _op == "not" else "Tensor")
    rule("pointwise", *_bitwise)(functools.partial(_logic, _op, False))


@rule("pointwise", aten.where.self)
def _where(result: Tensor, condition: Value, a: Value, b: Value) -> Value:
    _require(result.dtype in (*FLOATS, torch.int64, torch.bool), f"it selects {result.dtype}")
    branches = [v.term if v.dtype == result.dtype else _as(v, result.dtype) for v in (a, b)]
    held = branches[0].dtype if branches[0].dtype == branches[1].dtype else torch.float32
    operands = cast(condition.term, torch.bool), *branches
    return _broadcast(result, lambda: Term("where", operands, held), condition, a, b)


@rule("pointwise", prims.convert_element_type.default)
def _convert(result: Tensor, value: Value, dtype: torch.dtype) -> Value:
    """evt rounds to integers and saturates FP8, where PyTorch truncates and overflows."""
    is_exact = dtype == torch.int64 and not value.dtype.is_floating_point
    _require(is_exact or dtype in (*FLOATS, torch.bool), f"evt rounds otherwise to {dtype}")
    return Value(_as(value, dtype), value.axes, dtype)


@rule("pointwise", aten.clone.default)
def _clone(result: Tensor, value: Value, memory_format: Any = None) -> Value:
    return value


# ---- Constants and random numbers ----


@rule("constant", aten.scalar_tensor.default)
def _constant(result: Tensor, fill: Any, **placement: Any) -> Value:
    _require(result.dtype in (*FLOATS, torch.int64, torch.bool), f"it is {result.dtype}")
    _require(not isinstance(fill, Value), "its value is known only at run time")
    return Value(_as(fill, result.dtype), _new_axes(result), result.dtype)


@rule("constant", aten.full.default)
def _full(result: Tensor, shape: Any, fill: Any, **placement: Any) -> Any:
    return _constant(result, fill)


@rule("constant", prims.iota.default)
def _iota(result: Tensor, length: Any, start: Any, step: Any, **placement: Any) -> Value:
    _require(result.dtype == torch.int64, f"it is {result.dtype}")
    (axis,) = _new_axes(result)
    term = cast(Term("index", (), torch.int32, axis) if axis else number(0), torch.int64)
    term = term if step == 1 else Term("*", (term, _term(step)), torch.int64)
    term = term if start == 0 else Term("+", (term, _term(start)), torch.int64)
    return Value(term, [axis], result.dtype)


@rule("random", inductor_prims.random, loaded=(1,))
def _random(result: Tensor, shape: Any, seed: Value, mode: str, **options: Any) -> Value:
    _require(mode == "rand" and not options, "only plain uniform numbers are drawn in evt")
    axes = _new_axes(result)
    return Value(Term("uniform", (seed.term,), axis=flattened(axes)), axes, result.dtype)


# ---- Views ----


@rule("view", aten.view.default, aten.reshape.default, aten._unsafe_view.default)
@rule("view", aten.unsqueeze.default, *_overloads("squeeze", "default", "dim", "dims"))
@rule("view", aten.alias.default)
def _reshape(result: Tensor, value: Value, *shape: Any) -> Value:
    sizes = [size_of(size) for size in result.shape]
    return Value(value.term, regroup(flattened(value.axes), sizes), value.dtype)


@rule("view", aten.permute.default)
def _permute(result: Tensor, value: Value, order: Sequence[int]) -> Value:
    return Value(value.term, [value.axes[place] for place in order], value.dtype)


@rule("view", aten.expand.default)
def _expand(result: Tensor, value: Value, shape: Any, implicit: bool = False) -> Value:
    return _broadcast(result, lambda: value.term, value)


def _part(value: Value, dim: int, start: int, length: Any, step: int = 1) -> Value:
    """One of the equal parts of an axis, which lie one after another or are interleaved."""
    count = quotient(extent(value.axes[dim]), length)
    place = sympy.Integer(start) if step > 1 else start / length
    is_even = count and count.is_number and count <= MOST_UNROLLED and step in (1, count)
    _require(is_even and place.is_Integer, "its part is not one of a few equal ones")
    if step > 1:
        kept, picked = regroup(value.axes[dim], [length, count])
    else:
        picked, kept = regroup(value.axes[dim], [count, length])
    axes = list(value.axes)
    axes[dim] = kept
    return Value(terms.pick(value.term, picked, number(int(place))), axes, value.dtype)


def _from_start(value: Value, dim: int, index: Any) -> int:
    size = extent(value.axes[dim])
    _require(_whole(index) >= 0 or size.is_number, "it counts from the end of a dynamic size")
    return int(index if index >= 0 else max(index + size, 0))


@rule("slice", aten.slice.Tensor)
def _slice(
    result: Tensor, value: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    first = _from_start(value, dim, start or 0)
    return _part(value, dim, first, size_of(result.shape[dim]), _whole(step))


@rule("slice", aten.select.int)
def _select(result: Tensor, value: Value, dim: int, index: Any) -> Any:
    return _reshape(result, _part(value, dim, _from_start(value, dim, index), sympy.Integer(1)))


@rule("slice", aten.split.Tensor, aten.split_with_sizes.default)
def _split(results: Sequence[Tensor], value: Value, sizes: Any, dim: int = 0) -> list[Value]:
    lengths = [_whole(result.shape[dim]) for result in results]
    _require(len(set(lengths)) == 1, "its parts are not equal")
    length = lengths[0]
    return [_part(value, dim, n * length, sympy.Integer(length)) for n in range(len(lengths))]


@rule("pointwise", aten.cat.default)
def _cat(result: Tensor, parts: Sequence[Value], dim: int = 0) -> Value:
    first = parts[0]
    shapes = {(part.dtype, *(extent(axis) for axis in part.axes)) for part in parts}
    is_even = len(shapes) == 1 and len(parts) <= MOST_UNROLLED
    _require(is_even, "its parts are not a few equal ones")
    for part in parts[1:]:
        for a, b in zip(first.axes, part.axes, strict=True):
            unify(a, b)
    stacked, axes = new_axis(sympy.Integer(len(parts))), list(first.axes)
    axes[dim] = stacked + axes[dim]
    dtypes = {part.term.dtype for part in parts}
    held = dtypes.pop() if len(dtypes) == 1 else torch.float32
    term = Term("stack", tuple(part.term for part in parts), held, stacked)
    return Value(term if stacked else first.term, axes, result.dtype)


@rule("reduction", aten.gather.default)
def _gather(result: Tensor, value: Value, dim: int, index: Value) -> Value:
    _require(value.axes and value.axes[dim], "it has one element to pick from")
    _require(not index.axes[dim], "it picks several elements of a row")
    for place, (a, b) in enumerate(zip(value.axes, index.axes, strict=True)):
        if place != dim % len(value.axes):
            _require(extent(a) == extent(b), "its index leaves out some rows")
            unify(a, b)
    return Value(terms.pick(value.term, value.axes[dim], index.term), index.axes, value.dtype)


# ---- Reductions ----


def _reduce(
    op: str,
    result: Tensor,
    value: Value,
    dims: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Value:
    _require(result.dtype in FLOATS and value.dtype in FLOATS, f"it reduces {value.dtype}")
    _require(value.axes, "it reduces a single element")
    places = {dim % len(value.axes) for dim in dims or range(len(value.axes))}
    axis = flattened(value.axes[place] for place in sorted(places))
    _require(axis and value.term.has(axis), "it reduces copies of one element")
    axes = [
        [] if n in places else a for n, a in enumerate(value.axes) if keepdim or n not in places
    ]
    operand = _as(value, result.dtype)
    held = operand.dtype if op in ("max", "min") else torch.float32
    return Value(Term(op, (operand,), held, axis), axes, result.dtype)


for _op, _ops in {
    "sum": _overloads("sum", "default", "dim_IntList"),
    "mean": _overloads("mean", "default", "dim"),
    "max": [aten.amax.default, aten.max.default],
    "min": [aten.amin.default, aten.min.default],
}.items():
    rule("reduction", *_ops)(functools.partial(_reduce, _op))


@rule("reduction", aten.var.correction)
def _var(
    result: Tensor, value: Value, dims: Any = None, correction: Any = None, keepdim: bool = False
) -> Value:
    biased: Value = _reduce("var", result, value, dims, keepdim)
    if correction == 0:
        return biased
    count = Term("size", (), torch.int64, biased.term.axis)
    freedom = call("maximum", call("-", count, 1 if correction is None else _term(correction)), 0)
    return Value(call("*", biased.term, call("/", count, freedom)), biased.axes, result.dtype)


@rule("reduction", aten.var_mean.correction)
def _var_mean(results: Sequence[Tensor], value: Value, dims: Any = None, **options: Any) -> Any:
    mean = _reduce("mean", results[1], value, dims, options.get("keepdim", False))
    return [_var(results[0], value, dims, **options), mean]


# ---- Products ----


@rule("product", aten.mm.default, aten.bmm.default, loaded=(0, 1))
def _mm(result: Tensor, a: Value, b: Value) -> Value:
    are_taken = a.dtype == b.dtype in HALVES or (a.dtype in FP8 and b.dtype in FP8)
    _require(are_taken, f"its operands are {a.dtype}")
    _require(result.dtype in FLOATS, f"its result is {result.dtype}")
    *batch, rows, summed = a.axes
    for axis, other in zip([*batch, summed], b.axes, strict=False):
        unify(axis, other)
    _require(summed and a.term.has(summed) and b.term.has(summed), "it is an outer product")
    term = Term("dot", (a.term, b.term), axis=summed)
    return Value(term, [*batch, rows, b.axes[-1]], result.dtype)


@rule("product", aten.addmm.default, aten.baddbmm.default, loaded=(1, 2))
def _addmm(result: Tensor, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    product = _mm(result, a, b)
    term = call("*", product.term, _term(alpha))
    if beta != 0:  # which drops even a NaN
        term = call("+", term, call("*", bias.term, _term(beta)))
    return _broadcast(result, lambda: term, product, bias)


@rule("product", aten._scaled_mm.default, loaded=(0, 1))
def _scaled_mm(
    result: Tensor,
    a: Value,
    b: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None = None,
    scale_result: Value | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Value:
    product = _mm(result, a, b)
    for scale, side in (scale_a, 0), (scale_b, 1):
        sizes = [extent(axis) for axis in scale.axes]
        by_row = [extent(axis) if n == side else 1 for n, axis in enumerate(product.axes)]
        is_plain = scale.dtype == torch.float32 and (sizes == by_row or not any(scale.axes))
        _require(is_plain and scale_result is None, "its scales are not by tensor or by row")
    product.term.detail = use_fast_accum
    term = call("*", call("*", product.term, scale_a.term), scale_b.term)
    term = call("+", term, bias.term) if bias else term
    return _broadcast(result, lambda: term, product, scale_a, scale_b, bias)


@rule("product", aten._grouped_mm.default, loaded=(0, 1, 2))
def _grouped_mm(
    result: Tensor, a: Value, b: Value, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    is_by_row = (len(a.axes), len(b.axes)) == (2, 3) and offs and a.axes[0] and b.axes[0]
    _require(is_by_row and bias is None, "its groups are not of rows")
    unify(b.axes[0], offs.axes[0])
    group = Term("segment", (offs.term,), torch.int32, a.axes[0])
    return _mm(result, a, Value(terms.pick(b.term, b.axes[0], group), b.axes[1:], b.dtype))
