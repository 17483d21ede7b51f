"""A program while it is being drawn, and its text."""

import math
import random
import re
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass, field

from dtypes import DTYPES, FLOATS, NIBBLES

BOOL, INT, FLOAT = range(3)
Value = namedtuple("Value", "text kind dims")
Schedule = namedtuple("Schedule", "condition directives features")
Example = namedtuple("Example", "strides offset")


def kind_of(dtype):
    return FLOAT if dtype in FLOATS else BOOL if dtype == "bool" else INT


def dtypes_for(dims, dtypes=DTYPES):
    """A tensor of nibbles needs a dimension."""
    return [dtype for dtype in dtypes if dims or dtype not in NIBBLES]


@dataclass
class Tensor:
    name: str
    dtype: str
    dims: list  # in the declared order, once layouts are chosen
    summed: str | None = None  # of an operand
    is_sparse: bool = False
    is_narrow: bool = False  # an operand that is widened to 16 bits
    by_value: bool = False
    scattered: frozenset = frozenset()  # an output's names that an index gives or has
    attributes: list = field(default_factory=list)
    example: Example | None = None
    fill: Callable | None = None  # gives the values of an input that small integers would not test
    is_distinct: bool = False  # no two of those may be the same

    def value(self):
        return Value(self.name, kind_of(self.dtype), frozenset(self.dims))


class Draft:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.is_exact = False  # inputs are small integers, and operations keep them exact
        self.rounds = False  # even so, the products alone are exact
        self.target, self.is_tuned = "sm_90a", True  # tuned: wgmma can take every operand
        self.is_single, self.has_narrow_operands, self.indexing = False, False, None
        self.has_draws = random.Random(f"draws {seed}").random() < 1 / 6  # calls of `uniform`
        self.sizes, self.fixed, self.defined = {}, set(), set()  # fixed in the source, or by -D
        self.pairs = []  # (inner, outer) names that appear together, and so can be merged
        self.inputs, self.outputs, self.statements = [], [], []
        self.schedules, self.features = [], set()

    # ---- Choices ----

    def chance(self, probability, feature=None):
        happens = self.random.random() < probability
        if happens and feature:
            self.features.add(feature)
        return happens

    def choice(self, choices):
        return self.random.choice(sorted(choices) if isinstance(choices, frozenset) else choices)

    def shuffled(self, items):
        return self.random.sample(sorted(items), len(items))

    def some(self, dims, probability):
        """A subset that keeps pairs whole."""
        chosen = {dim for dim in sorted(dims) if self.chance(probability)}
        for inner, outer in self.pairs:
            if inner in dims and outer in dims:
                chosen = chosen | {outer} if inner in chosen else chosen - {outer}
        return frozenset(chosen)

    # ---- Names ----

    def add_dim(self, dim, size, is_fixed=False):
        """A name that is there already keeps its size."""
        if dim not in self.sizes:
            self.sizes[dim] = size
            if is_fixed:
                self.fixed.add(dim)
            elif size and self.chance(0.12):
                self.choice([self.fixed, self.defined]).add(dim)
        return dim

    def is_fixed(self, dim):
        return dim in self.fixed or dim in self.defined

    def shape(self, tensor):
        return [self.sizes[dim] for dim in tensor.dims]

    def count(self, dims):
        return math.prod(self.sizes[dim] or 1 for dim in dims)

    def mentions(self, dim):
        return any(re.search(rf"\b{dim}\b", line) for line in self.statements)

    def used_dims(self):
        return sorted({dim for tensor in self.inputs + self.outputs for dim in tensor.dims})

    # ---- Tensors and statements ----

    def add_input(self, dims, widest=FLOAT, dtypes=DTYPES):
        dtype = self.choice(
            [dtype for dtype in dtypes_for(dims, dtypes) if kind_of(dtype) <= widest]
        )
        by_value = not dims and self.chance(0.5)
        self.inputs.append(Tensor(f"in{len(self.inputs)}", dtype, sorted(dims), by_value=by_value))
        return self.inputs[-1].value()

    def add_output(self, value, places="", scattered=frozenset(), dtype=None):
        """Mostly f32, which hides the least."""
        dtype = dtype or self.choice(dtypes_for(value.dims) + ["f32"] * 11 + ["bf16"] * 2)
        self.outputs.append(Tensor(f"out{len(self.outputs)}", dtype, sorted(value.dims)))
        self.outputs[-1].scattered = scattered
        self.statements.append(f"{self.outputs[-1].name}{places} = {value.text}")

    def assign(self, value):
        name = f"v{len(self.statements)}"
        self.statements.append(f"{name} = {value.text}")
        return value._replace(text=name)

    # ---- Text ----

    def declaration(self, tensor):
        dims = [f"{dim}={self.sizes[dim]}" if dim in self.fixed else dim for dim in tensor.dims]
        brackets = "" if tensor.by_value else f"[{', '.join(dims)}]"
        return " ".join([f"{tensor.name}: {tensor.dtype}{brackets}", *tensor.attributes])

    def options(self):
        words = [f"-D{dim}={self.sizes[dim]}" for dim in self.used_dims() if dim in self.defined]
        for tensor in self.inputs + self.outputs:
            if tensor.example:
                parts = [self.shape(tensor), tensor.example.strides, [tensor.example.offset]]
                layout = ":".join(",".join(map(str, part)) for part in parts)
                words += ["--example", f"{tensor.name}={layout}"]
        words += ["--single"] * self.is_single
        return [*words, "--target", self.target]

    def size_arguments(self):
        return [f"{dim}={self.sizes[dim]}" for dim in self.used_dims() if not self.is_fixed(dim)]

    def schedule_blocks(self):
        return [
            f"schedule {f'when {condition} ' if condition else ''}{{ {'; '.join(directives)} }}"
            for condition, directives, _ in self.schedules
        ]

    def source(self):
        inputs, outputs = (", ".join(map(self.declaration, t)) for t in (self.inputs, self.outputs))
        body = "".join(f"  {line}\n" for line in self.statements + self.schedule_blocks())
        command = " ".join(["evtc run k.evt", *self.size_arguments(), *self.options()])
        return f"# {command}\nkernel k({inputs})\n    -> ({outputs}) {{\n{body}}}\n"
