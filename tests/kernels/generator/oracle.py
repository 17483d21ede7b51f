"""Evaluates a program's text in NumPy, wherever the language allows only one result.

It shares nothing with evtc, and has no tolerance: a value that f32 might round is Inexact, and so
is all that depends on it. Every array has an axis for each of the program's names.
"""

import ast
import contextlib
import operator
import re
from collections import namedtuple

import numpy as np
from dtypes import DTYPES, FLOATS, loaded, rounded
from philox import uniform_at

# An i32 also has the `wide` value that 64 bits would give. That counts if it comes from a sum, and
# anything but an i32 is made of it.
Named = namedtuple("Named", "array dims wide from_sum", defaults=[None, False])
RING = ("Add", "Sub", "Mult", "USub")


class Inexact(Exception):
    pass


def is_float(array):
    return array.dtype.kind == "f"


def to_f32(array):
    return array.astype(np.float32).astype(np.float64)


def common_kind(*arrays):
    """The wider kind, and at least integers."""
    if any(map(is_float, arrays)):
        return [to_f32(array) for array in arrays]
    kind = np.result_type(np.int32, *arrays)
    return [array.astype(kind) for array in arrays]


def is_narrow(value):
    return value.array.dtype in (np.int32, np.bool_)


def wide(value):
    return (value.array if value.wide is None else value.wide).astype(np.int64)


def exact(value):
    return wide(value) if value.from_sum else value.array


def of_kind(dtype, array):
    """What a kernel computes with, for elements of this type."""
    array = loaded(dtype, array)
    return (
        array if dtype in (*FLOATS, "i64") else array.astype(bool if dtype == "bool" else np.int32)
    )


def settled(array):
    if is_float(array) and not np.array_equal(to_f32(array), array, equal_nan=True):
        raise Inexact
    return array


def converted(dtype, value):
    """A tie in tf32 may fall either way."""
    array = value.array if dtype == "i32" else exact(value)
    result = rounded(dtype, to_f32(array) if dtype in FLOATS else array)
    if dtype == "tf32" and not np.array_equal(result, to_f32(array), equal_nan=True):
        raise Inexact
    return result


def exact_sum(array, axes):
    """Floats must be whole numbers of some unit, so few that they add up alike in any order."""
    if is_float(array):
        terms = np.abs(np.where(np.isfinite(array), array, 0))
        unit = next((2.0**-n for n in range(12) if not (terms % 2.0**-n).any()), 0)
        if terms.sum(axes).max(initial=0) >= unit * 2**24:
            raise Inexact
    return array.sum(axes, array.dtype, keepdims=True)


def extreme(function, float_identity, end):
    def reduce(array, axes):
        identity = float_identity if is_float(array) else getattr(np.iinfo(array.dtype), end)
        return function(array, axes, keepdims=True, initial=identity)

    return reduce


def place_of(function):
    def reduce(array, axes):
        if array.shape[axes[0]] == 0:
            return np.full(array.sum(axes, keepdims=True).shape, -1, np.int32)
        return function(array, axes[0], keepdims=True).astype(np.int32)

    return reduce


def on_floats(function):
    return lambda array: function(array) if is_float(array) else array


def unless_by_zero(function):
    return lambda a, b: np.where(b == 0, a.dtype.type(0), function(a, b))


REDUCTIONS = {
    "sum": exact_sum,
    "max": extreme(np.max, -np.inf, "min"),
    "min": extreme(np.min, np.inf, "max"),
    "argmax": place_of(np.argmax),
    "argmin": place_of(np.argmin),
}
ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "USub": operator.neg,
    "FloorDiv": unless_by_zero(operator.floordiv),
    "Mod": unless_by_zero(operator.mod),
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "abs": np.abs,
    "floor": on_floats(np.floor),
    "ceil": on_floats(np.ceil),
    "round": on_floats(np.rint),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "relu": lambda v: np.maximum(v, 0),
}


def as_python(expression):
    """A pick becomes a slice."""
    operand = r"(\w+(?:\[[^]]*\])*)"
    expression = re.sub(f"{operand} @ {operand}", r"dot(\1, \2)", expression)
    return re.sub(r"\[[^]]*\]", lambda picks: picks[0].replace("=", ":"), expression)


def picks_of(subscript):
    picks = subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]
    return [(pick.lower.id, pick.upper) for pick in picks]


def call_parts(node):
    """An operator is a function, with the name of its class in `ast`."""
    match node:
        case ast.Call(function, arguments):
            return function.id, arguments
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return type(op).__name__, [left, right]
        case ast.BoolOp(op, arguments):
            return type(op).__name__, arguments
    return type(node.op).__name__, [node.operand]


def pointwise(name, values, condition=None):
    """`where` takes its condition apart, since that keeps its kind."""
    function = ARITHMETIC.get(name) or (lambda a, b: np.where(condition.array, a, b))
    dims = frozenset().union(*(value.dims for value in [*values, *filter(None, [condition])]))
    if not all(map(is_narrow, values)):
        return Named(settled(function(*common_kind(*map(exact, values)))), dims)
    array = function(*common_kind(*(value.array for value in values)))
    from_sum = any(value.from_sum for value in values)
    widened = function(*map(wide, values)) if from_sum or name in RING else None
    if array.dtype == np.bool_:
        return Named(widened if from_sum else array, dims)
    return Named(array, dims, widened, from_sum)


def rearranged(value, function, dims):
    both = [None if array is None else function(array) for array in (value.array, value.wide)]
    return Named(both[0], dims, both[1], value.from_sum)


class Oracle:
    def __init__(self, draft, inputs):
        self.draft, self.axes = draft, draft.used_dims()
        self.values = {dim: self.number(draft.sizes[dim]) for dim in self.axes}
        self.places = {}  # the indices of each scattered output
        for tensor in draft.inputs:
            array = of_kind(tensor.dtype, inputs[tensor.name])
            self.values[tensor.name] = self.named(array, tensor.dims)

    def named(self, array, dims):
        array = np.asarray(array).transpose(np.argsort(dims))
        shape = [self.draft.sizes[dim] if dim in dims else 1 for dim in self.axes]
        return Named(array.reshape(shape), frozenset(dims))

    def number(self, number):
        if type(number) is float:
            return self.named(to_f32(np.array(number)), [])
        return self.named(np.array(number, np.int32 if number < 2**31 else np.int64), [])

    def index(self, dim):
        return self.named(np.arange(self.draft.sizes[dim], dtype=np.int32), [dim])

    def stored(self, tensor):
        array = converted(tensor.dtype, self.values[tensor.name])
        if tensor.name in self.places:
            array = self.scattered(tensor, array)
        array = array.reshape([self.draft.sizes[dim] for dim in sorted(tensor.dims)])
        return array.transpose([sorted(tensor.dims).index(dim) for dim in tensor.dims])

    def evaluate(self, node):
        match node:
            case ast.Name(name) if name not in self.values:
                raise Inexact
            case ast.Name(name):
                return self.values[name]
            case ast.Constant(number):
                return self.number(number)
            case ast.Subscript(whole):
                value = self.evaluate(whole)
                for dim, index in picks_of(node):
                    value = self.gather(value, dim, self.evaluate(index))
                return value
            case ast.Call(function, arguments, [group]):
                is_member = self.apply("Eq", self.evaluate(group.value), self.index(group.arg))
                return self.grouped(function.id, arguments, is_member)
        return self.call(*call_parts(node))

    def call(self, name, arguments):
        if name == "index":
            return self.index(arguments[0].id)
        if name == "dot":
            return self.dot(*map(self.evaluate, arguments[:2]), *(dim.id for dim in arguments[2:]))
        if name == "stack":
            return self.stack(arguments[0].id, [self.evaluate(layer) for layer in arguments[1:]])
        if name == "segment":
            return self.segment(self.evaluate(arguments[0]), arguments[1].id)
        if name == "uniform":
            values = [self.evaluate(arguments[0]), *(self.index(dim.id) for dim in arguments[1:])]
            dims = frozenset().union(*(value.dims for value in values))
            return Named(uniform_at(*map(exact, values)), dims)
        if name == "argtop":
            return self.argtop(self.evaluate(arguments[0]), arguments[1].id, arguments[2].id)
        if name in REDUCTIONS:
            return self.reduce(name, self.evaluate(arguments[0]), [dim.id for dim in arguments[1:]])
        return self.apply(name, *map(self.evaluate, arguments))

    def apply(self, name, first, *rest):
        if name in DTYPES:
            return Named(of_kind(name, converted(name, first)), first.dims)
        if name == "where":
            return pointwise(name, rest, first)
        if name == "clamp":
            return self.apply("minimum", self.apply("maximum", first, rest[0]), rest[1])
        if name == "leaky_relu":
            below = self.apply("Lt", first, self.number(0))
            return self.apply("where", below, self.apply("Mult", rest[0], first), first)
        return pointwise(name, [first, *rest])

    def dot(self, left, right, *summed):
        shared = left.dims & right.dims
        stored = {dim for tensor in self.draft.outputs for dim in tensor.dims}
        summed = summed or (shared if len(shared) == 1 else shared - stored)
        axes, dims = list(range(len(self.axes))), (left.dims | right.dims) - set(summed)
        kept = [self.axes.index(dim) for dim in sorted(dims)]
        a, b = (wide(side) if is_narrow(side) else side.array for side in (left, right))
        product = self.named(settled(np.asarray(np.einsum(a, axes, b, axes, kept))), sorted(dims))
        if is_float(product.array):
            return product
        return Named(product.array.astype(np.int32), product.dims, product.array, True)

    def stack(self, dim, layers):
        stacked = layers[-1]
        for place in reversed(range(max(len(layers) - 1, 1))):
            here = self.apply("Eq", self.index(dim), self.number(place))
            stacked = self.apply("where", here, layers[place], stacked)
        return stacked

    def reduce(self, name, value, over):
        function, axes = REDUCTIONS[name], tuple(map(self.axes.index, over))
        dims = value.dims - set(over)
        if not is_narrow(value) or name in ("argmax", "argmin"):
            return Named(settled(function(*common_kind(exact(value)), axes)), dims)
        from_sum = value.from_sum or name == "sum"
        widened = function(wide(value), axes) if from_sum else None
        return Named(function(*common_kind(value.array), axes), dims, widened, from_sum)

    # ---- Indexing ----

    def gather(self, value, dim, index):
        """Whatever is out of range takes a zero that is put after the last place."""
        axis, size, places = self.axes.index(dim), self.draft.sizes[dim], exact(index)
        places = np.where((places >= 0) & (places < size), places, size)
        padding = [(0, other == dim) for other in self.axes]
        return rearranged(
            value,
            lambda array: np.take_along_axis(np.pad(array, np.array(padding, int)), places, axis),
            value.dims - {dim} | index.dims,
        )

    def grouped(self, name, arguments, is_member):
        count = 2 if name == "dot" else 1
        terms = [self.evaluate(term) for term in arguments[:count]]
        terms = [self.apply("where", is_member, term, self.number(0)) for term in terms]
        over = [dim.id for dim in arguments[count:]]
        return self.dot(*terms, *over) if name == "dot" else self.reduce(name, *terms, over)

    def segment(self, ends, rows):
        size = self.draft.sizes[rows]
        ends = np.maximum.accumulate(np.clip(exact(ends).ravel().astype(np.int64), 0, size))
        return self.named(np.searchsorted(ends, np.arange(size), "right").astype(np.int32), [rows])

    def argtop(self, value, dim, ranks):
        """The sort is stable, and puts NaN last. So it takes each row from its end."""
        axis, size, count = self.axes.index(dim), self.draft.sizes[dim], self.draft.sizes[ranks]
        order = np.argsort(np.flip(exact(value), axis), axis, kind="stable")
        padding = [(0, count * (other == dim)) for other in self.axes]
        best = np.pad(size - 1 - np.flip(order, axis), padding, constant_values=-1)
        best = best.take(range(count), axis).swapaxes(axis, self.axes.index(ranks))
        return Named(best.astype(np.int32), value.dims - {dim} | {ranks})

    def scattered(self, tensor, array):
        given = self.places[tensor.name]
        places = [exact(given.get(dim) or self.index(dim)) for dim in sorted(tensor.dims)]
        array, *places = np.broadcast_arrays(array, *places)
        shape = [self.draft.sizes[dim] for dim in sorted(tensor.dims)]
        whole = np.full(shape, rounded(tensor.dtype, 0), array.dtype)
        inside = np.all([(p >= 0) & (p < n) for p, n in zip(places, whole.shape, strict=True)], 0)
        whole[tuple(place[inside] for place in places)] = array[inside]
        return whole

    def assign(self, target, expression):
        if isinstance(target, ast.Subscript):
            self.places[target.value.id] = {d: self.evaluate(i) for d, i in picks_of(target)}
            target = target.value
        self.values[target.id] = self.evaluate(expression)


def exact_outputs(draft, inputs):
    """Those that are Inexact are left out."""
    oracle, outputs = Oracle(draft, inputs), {}
    with np.errstate(all="ignore"):
        for statement in draft.statements:
            if " = " in statement:
                with contextlib.suppress(Inexact):
                    (tree,) = ast.parse(as_python(statement)).body
                    oracle.assign(*tree.targets, tree.value)
        for tensor in draft.outputs:
            if tensor.name in oracle.values:
                with contextlib.suppress(Inexact):
                    outputs[tensor.name] = oracle.stored(tensor)
    return outputs
