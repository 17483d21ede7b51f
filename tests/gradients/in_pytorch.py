"""Evaluates a kernel in float64 with PyTorch's own functions, which autograd differentiates.

Every array has an axis for each of the kernel's dimensions. Integers and bools are float64 too, so
that a cast to one can pass a gradient; they neither wrap nor keep more than 53 bits.
"""

import functools
import math
import operator
from collections import namedtuple

import numpy as np
import torch
import torch.nn.functional as F
from dtypes import DTYPES, FLOATS, rounded
from parsing import Call, Pick
from philox import uniform_at

# `plain` are the dimensions that no index brought in. A dimension's size also has the `dim`.
Named = namedtuple("Named", "array dims plain dim", defaults=[None])
EXACT, AS_WRITTEN, NOISY = range(3)
CONSTANTS = {"inf": math.inf, "nan": math.nan, "true": 1, "false": 0}


def straight_through(forward, backward=lambda gradient: gradient):
    class Step(torch.autograd.Function):
        @staticmethod
        def forward(ctx, array):
            return forward(array.detach())

        @staticmethod
        def backward(ctx, gradient):
            return backward(gradient)

    return Step.apply


def round_to(dtype, array):
    return torch.from_numpy(np.array(rounded(dtype, array.numpy()), np.float64))


def in_16_bits(array):
    """Off by bf16's rounding error, even where that would happen to be 0."""
    return array * (1 + 2.0**-8 * (2 * torch.rand_like(array) - 1))


def on_bits(function):
    return lambda a, b: function(a.detach().long(), b.detach().long()).double()


def truth(function):
    return lambda *arrays: function(*arrays).double()


def unless_by_zero(function):
    return lambda a, b: torch.where(b == 0, 0, function(a, torch.where(b == 0, 1, b)))


def clamp(v, lo, hi):
    """Where the bounds meet, PyTorch's gives an input that lies below them to neither."""
    return torch.where(lo == hi, torch.where(v < lo, lo, v.clamp(lo, hi)), v.clamp(lo, hi))


def slope_of(function):
    def slope(v):
        v = v if v.requires_grad else v.clone().requires_grad_()
        return torch.autograd.grad(function(v).sum(), v, create_graph=True)[0]

    return lambda v: slope(v) if v.requires_grad else slope(v).detach()


def gelu_tanh(v):
    return F.gelu(v, approximate="tanh")


POINTWISE = {
    **{"+": torch.add, "-": torch.sub, "*": torch.mul, "/": torch.div, "neg": torch.neg},
    **{"==": truth(torch.eq), "!=": truth(torch.ne), "<": truth(torch.lt), ">": truth(torch.gt)},
    **{"<=": truth(torch.le), ">=": truth(torch.ge), "not": truth(torch.logical_not)},
    **{"and": truth(torch.logical_and), "or": truth(torch.logical_or)},
    **{"&": on_bits(operator.and_), "|": on_bits(operator.or_), "^": on_bits(operator.xor)},
    **{"<<": on_bits(operator.lshift), ">>": on_bits(operator.rshift)},
    "//": unless_by_zero(lambda a, b: a.detach() // b.detach()),
    "%": unless_by_zero(torch.remainder),
    "where": lambda c, a, b: torch.where(c != 0, a, b),
    **{
        name: getattr(torch, name)
        for name in [
            *["maximum", "minimum", "abs", "floor", "ceil", "round", "sqrt", "rsqrt", "pow", "erf"],
            *["exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "sigmoid"],
        ]
    },
    **{name: getattr(F, name) for name in ["relu", "elu", "silu", "hardswish", "gelu"]},
    "clamp": clamp,
    "softplus": lambda v: -F.logsigmoid(-v),
    "leaky_relu": lambda v, slope: torch.where(v > 0, v, slope * v),
    "gelu_tanh": gelu_tanh,
    "normal_cdf": torch.special.ndtr,
    "normal_cdf_tanh": lambda v: (1 + torch.tanh((2 / math.pi) ** 0.5 * (v + 0.044715 * v**3))) / 2,
    "drelu": lambda v: (v > 0).double(),
    **{"dsilu": slope_of(F.silu), "dgelu": slope_of(F.gelu), "dgelu_tanh": slope_of(gelu_tanh)},
}


def softmax(v, axis):
    is_empty = (v == -math.inf).all(axis, keepdim=True)
    return torch.where(is_empty, 0, torch.where(is_empty, 0, v).softmax(axis))


def rms_norm(v, axis, eps):
    return v * torch.rsqrt(v.square().mean(axis, keepdim=True) + eps)


def layer_norm(v, axis, eps):
    return rms_norm(v - v.mean(axis, keepdim=True), axis, eps)


ALONG_A_ROW = {
    "softmax": softmax,
    "log_softmax": torch.log_softmax,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
}
REDUCTIONS = {  # with the result over nothing
    "sum": (torch.sum, 0),
    "mean": (torch.mean, math.nan),
    "var": (functools.partial(torch.var, correction=0), math.nan),
    "max": (torch.amax, -math.inf),
    "min": (torch.amin, math.inf),
    "logsumexp": (torch.logsumexp, -math.inf),
    "argmax": (lambda v, axes, keepdim: v.argmax(*axes, keepdim).double(), -1),
    "argmin": (lambda v, axes, keepdim: v.argmin(*axes, keepdim).double(), -1),
}


def joined(array, *values):
    dims, plain = (frozenset().union(*(value[i] for value in values)) for i in (1, 2))
    return Named(array, dims, plain)


class Evaluation:
    """Under EXACT no cast to a float rounds. Under NOISY, a matmul's result and gradient are also
    disturbed as much as PyTorch's own would be in bf16."""

    def __init__(self, items, kernel, sizes, rounding):
        self.items, self.kernel, self.sizes, self.rounding = items, kernel, sizes, rounding
        self.axes = list(kernel.dims)

    # ---- Arrays ----

    def named(self, array, dims):
        places = [self.axes.index(dim) for dim in dims]
        shape = [self.sizes[dim] if dim in dims else 1 for dim in self.axes]
        array = array.permute(np.argsort(places).tolist()).reshape(shape)
        return Named(array, frozenset(dims), frozenset(dims))

    def declared(self, array, dims):
        present = [dim for dim in self.axes if dim in dims]
        array = array.reshape([self.sizes[dim] for dim in present])
        return array.permute([present.index(dim) for dim in dims])

    def number(self, number):
        return self.named(torch.tensor(float(number), dtype=torch.float64), [])

    def index(self, dim):
        return self.named(torch.arange(self.sizes[dim], dtype=torch.float64), [dim])

    def cast(self, dtype, array):
        if dtype == "bool":
            return (array != 0).double()
        if dtype in FLOATS and self.rounding == EXACT:
            return array
        return straight_through(functools.partial(round_to, dtype))(array)

    # ---- Forms ----

    def pick(self, value, dim, index):
        """Whatever is out of range takes a zero that is put after the last place."""
        axis, size = self.axes.index(dim), self.sizes[dim]
        places = torch.where((index.array >= 0) & (index.array < size), index.array, size).long()
        padded = F.pad(value.array.movedim(axis, -1), (0, 1)).movedim(-1, axis)
        array = padded.take_along_dim(places, axis)
        return Named(array, value.dims - {dim} | index.dims, value.plain - {dim})

    def reduce(self, name, value, over):
        function, of_nothing = REDUCTIONS[name]
        axes, over = [self.axes.index(dim) for dim in over], set(over)
        if any(self.sizes[dim] == 0 for dim in over):
            array = value.array.sum(axes, keepdim=True) + of_nothing
        else:
            array = function(value.array, axes, keepdim=True)
        return Named(array, value.dims - over, value.plain - over)

    def in_groups(self, value, dim, groups):
        is_member = groups.array == self.index(dim).array
        return joined(torch.where(is_member, value.array, 0), value, groups, self.index(dim))

    def dot(self, a, b, over):
        if not over:
            over = a.plain & b.plain or a.dims & b.dims
            stored = {dim for tensor in self.kernel.outputs for dim in tensor.dims}
            over = over if len(over) == 1 else over - stored
        kept = [dim for dim in self.axes if dim in (a.dims | b.dims) - set(over)]
        operands = []
        for side in a, b:
            dims = [dim for dim in self.axes if dim in side.dims]
            operands += [self.declared(side.array, dims), [self.axes.index(dim) for dim in dims]]
        array = torch.einsum(*operands, [self.axes.index(dim) for dim in kept])
        if self.rounding == NOISY:
            array = straight_through(in_16_bits, in_16_bits)(array)
        return self.named(array, kept)._replace(plain=(a.plain | b.plain) - set(over))

    def stack(self, dim, layers):
        arrays = torch.broadcast_tensors(*(layer.array for layer in layers))
        return joined(torch.cat(arrays, self.axes.index(dim)), self.index(dim), *layers)

    def segment(self, ends, rows):
        ends = ends.array.flatten().cummax(0).values
        places = torch.arange(self.sizes[rows], dtype=torch.float64)
        return self.named(torch.searchsorted(ends, places, right=True).double(), [rows])

    def argtop(self, value, dim, ranks):
        axis, count = self.axes.index(dim), self.sizes[ranks]
        order = value.array.argsort(dim=axis, descending=True, stable=True).movedim(axis, -1)
        best = F.pad(order, (0, count), value=-1)[..., :count].movedim(-1, axis)
        dims = value.dims - {dim} | {ranks}
        return Named(best.swapaxes(axis, self.axes.index(ranks)).double(), dims, dims)

    def uniform(self, seed, *dims):
        places = [self.index(dim) for dim in dims]
        arrays = torch.broadcast_tensors(
            *(value.array.detach().long() for value in [seed, *places])
        )
        return joined(torch.tensor(uniform_at(*(array.numpy() for array in arrays))), seed, *places)

    def form(self, name, values, groups):
        first, dims = values[0], [value.dim for value in values]
        if groups:
            side = name == "dot" and len(values[1].dims) < len(first.dims)
            values[side] = self.in_groups(values[side], *groups)
        if name in ("dot", "@"):
            return self.dot(values[0], values[1], dims[2:])
        if name in REDUCTIONS:
            return self.reduce(name, values[0], dims[1:])
        if name in ALONG_A_ROW:
            rest = [value.array for value in values[2:]]
            return joined(ALONG_A_ROW[name](first.array, self.axes.index(dims[1]), *rest), *values)
        if name == "stack":
            return self.stack(dims[0], values[1:])
        if name == "index":
            return self.index(dims[0])
        return getattr(self, name)(first, *dims[1:])

    # ---- Terms ----

    def dtype_of(self, name):
        return self.dtype_of(self.items[name].body) if name in self.items else name

    def call(self, term, names):
        values = [self.evaluate(arg, names) for arg in term.args]
        item = self.items.get(term.name)
        if item and item.parameters is not None:
            return self.evaluate(item.body, dict(zip(item.parameters, values, strict=True)))
        if self.dtype_of(term.name) in DTYPES:
            return joined(self.cast(self.dtype_of(term.name), values[0].array), *values)
        if term.name in POINTWISE:
            arrays = torch.broadcast_tensors(*(value.array for value in values))
            return joined(POINTWISE[term.name](*arrays), *values)
        groups = [(names[dim].dim, self.evaluate(index, names)) for dim, index in term.labelled]
        return self.form(term.name, values, *groups or [None])

    def evaluate(self, term, names):
        if isinstance(term, Call):
            return self.call(term, names)
        if isinstance(term, Pick):
            value = self.evaluate(term.whole, names)
            for dim, index in term.places:
                value = self.pick(value, names[dim].dim, self.evaluate(index, names))
            return value
        if term in names:
            return names[term]
        if term in self.items:
            return self.evaluate(self.items[term].body, {})
        return self.number(CONSTANTS.get(term, int(term, 16) if term[:2] == "0x" else term))

    def scattered(self, tensor, value, places):
        """Values for one element add up, so that each has that element's gradient."""
        places = [(places.get(dim) or self.index(dim)).array.detach() for dim in tensor.dims]
        array, *places = torch.broadcast_tensors(value.array, *places)
        whole = torch.zeros([self.sizes[dim] for dim in tensor.dims], dtype=torch.float64)
        inside = [(p >= 0) & (p < size) for p, size in zip(places, whole.shape, strict=True)]
        inside = functools.reduce(operator.and_, inside)
        return whole.index_put([p[inside].long() for p in places], array[inside], accumulate=True)

    def outputs(self, inputs):
        names = {dim: self.number(self.sizes[dim])._replace(dim=dim) for dim in self.axes}
        names |= {t.name: self.named(inputs[t.name], t.dims) for t in self.kernel.inputs}
        places = {}
        for name, written, term in self.kernel.statements:
            places[name] = {dim: self.evaluate(index, names) for dim, index in written}
            names[name] = self.evaluate(term, names)
        return {
            t.name: self.scattered(t, names[t.name], places[t.name])
            if places[t.name]
            else self.declared(names[t.name].array, t.dims)
            for t in self.kernel.outputs
        }
