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

Named = namedtuple("Named", "array dims")
I32 = np.iinfo(np.int32)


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
    return [array.astype(np.int64) for array in arrays]


def settled(array):
    """Integers wrap."""
    if is_float(array) and not np.array_equal(to_f32(array), array, equal_nan=True):
        raise Inexact
    return array.astype(np.int32).astype(np.int64) if array.dtype.kind == "i" else array


def converted(dtype, array):
    """A tie in tf32 may fall either way."""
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
    return array.sum(axes, keepdims=True)


def extreme(function, float_identity, int_identity):
    def reduce(array, axes):
        identity = float_identity if is_float(array) else int_identity
        return function(array, axes, keepdims=True, initial=identity)

    return reduce


def place_of(function):
    def reduce(array, axes):
        if array.shape[axes[0]] == 0:
            return np.full(array.sum(axes, keepdims=True).shape, -1)
        return function(array, axes[0], keepdims=True)

    return reduce


def on_floats(function):
    return lambda array: function(array) if is_float(array) else array


REDUCTIONS = {
    "sum": exact_sum,
    "max": extreme(np.max, -np.inf, I32.min),
    "min": extreme(np.min, np.inf, I32.max),
    "argmax": place_of(np.argmax),
    "argmin": place_of(np.argmin),
}
ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "USub": operator.neg,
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
    "leaky_relu": lambda v, slope: np.where(v < 0, v * slope, v),
    "clamp": lambda v, low, high: np.minimum(np.maximum(v, low), high),
}


def as_python(expression):
    operand = r"(\w+(?:\[P=\d\])?)"
    return re.sub(f"{operand} @ {operand}", r"dot(\1, \2)", expression).replace("[P=", "[P, ")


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


class Oracle:
    def __init__(self, draft, inputs):
        self.draft, self.axes = draft, draft.used_dims()
        self.values = {dim: self.named(draft.sizes[dim], []) for dim in self.axes}
        for tensor in draft.inputs:
            array = loaded(tensor.dtype, inputs[tensor.name])
            self.values[tensor.name] = self.named(array, tensor.dims)

    def named(self, array, dims):
        array = np.asarray(array).transpose(np.argsort(dims))
        shape = [self.draft.sizes[dim] if dim in dims else 1 for dim in self.axes]
        return Named(array.reshape(shape), frozenset(dims))

    def stored(self, tensor):
        array = converted(tensor.dtype, self.values[tensor.name].array)
        array = array.reshape([self.draft.sizes[dim] for dim in sorted(tensor.dims)])
        return array.transpose([sorted(tensor.dims).index(dim) for dim in tensor.dims])

    def evaluate(self, node):
        match node:
            case ast.Name(name) if name not in self.values:
                raise Inexact
            case ast.Name(name):
                return self.values[name]
            case ast.Constant(number):
                return self.named(to_f32(np.array(number)) if type(number) is float else number, [])
            case ast.Subscript(whole, ast.Tuple([dim, index])):
                array, dims = self.evaluate(whole)
                return Named(array.take([index.value], self.axes.index(dim.id)), dims - {dim.id})
        return self.call(*call_parts(node))

    def call(self, name, arguments):
        if name == "index":
            return self.named(np.arange(self.draft.sizes[arguments[0].id]), [arguments[0].id])
        if name == "dot":
            return self.dot(*map(self.evaluate, arguments[:2]), *(dim.id for dim in arguments[2:]))
        if name == "stack":
            return self.stack(arguments[0].id, [self.evaluate(layer) for layer in arguments[1:]])
        if name in REDUCTIONS:
            return self.reduce(name, self.evaluate(arguments[0]), [dim.id for dim in arguments[1:]])
        arrays, dims = zip(*map(self.evaluate, arguments), strict=True)
        return Named(self.pointwise(name, arrays), frozenset().union(*dims))

    def pointwise(self, name, arrays):
        if name in DTYPES:
            return loaded(name, converted(name, arrays[0]))
        if name == "where":
            return np.where(arrays[0], *common_kind(*arrays[1:]))
        return settled(ARITHMETIC[name](*common_kind(*arrays)))

    def dot(self, left, right, summed=None):
        shared = left.dims & right.dims
        stored = {dim for tensor in self.draft.outputs for dim in tensor.dims}
        (summed,) = summed or (shared if len(shared) == 1 else shared - stored)
        axes, dims = list(range(len(self.axes))), (left.dims | right.dims) - {summed}
        kept = [self.axes.index(dim) for dim in sorted(dims)]
        product = np.einsum(left.array, axes, right.array, axes, kept)
        return self.named(settled(np.asarray(product)), sorted(dims))

    def stack(self, dim, layers):
        arrays = np.broadcast_arrays(*common_kind(*(layer.array for layer in layers)))
        dims = frozenset(dim).union(*(layer.dims for layer in layers))
        return Named(np.concatenate(arrays, self.axes.index(dim)), dims)

    def reduce(self, name, value, over):
        array = REDUCTIONS[name](*common_kind(value.array), tuple(map(self.axes.index, over)))
        return Named(settled(array), value.dims - set(over))


def exact_outputs(draft, inputs):
    """Those that are Inexact are left out."""
    oracle, outputs = Oracle(draft, inputs), {}
    with np.errstate(all="ignore"):
        for statement in draft.statements:
            name, _, expression = statement.partition(" = ")
            if expression:
                with contextlib.suppress(Inexact):
                    tree = ast.parse(as_python(expression), mode="eval")
                    oracle.values[name] = oracle.evaluate(tree.body)
        for tensor in draft.outputs:
            if tensor.name in oracle.values:
                with contextlib.suppress(Inexact):
                    outputs[tensor.name] = oracle.stored(tensor)
    return outputs
