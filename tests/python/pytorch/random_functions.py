"""Seeded PyTorch functions around products, as source text, with their inputs.

Inputs are multiples of 1/4, so that products are exact even in bf16. Whatever has a kink or a jump
is applied only to exact values, so that no rounding can put an element on its other side.
"""

import math
import random
from dataclasses import dataclass

import torch
from tensors import DEVICE

SMOOTH = [
    "F.gelu({})",
    "F.gelu({}, approximate='tanh')",
    "F.silu({})",
    "F.softplus({})",
    "torch.sigmoid({})",
    "torch.tanh({})",
    "torch.erf({})",
    "torch.sin({})",
    "torch.cos({})",
    "torch.atan({})",  # which has no translation
    "torch.exp(torch.tanh({}))",
    "torch.log1p({}.square())",
    "torch.rsqrt({} ** 2 + 1)",
    "({} ** 2 + 1) ** 0.3",
    "2 / (1.5 + torch.tanh({}))",
    "1 - {} / 3",
    "-{} * 0.3",
    "wide({})",
    "{}.clone()",
]
KINKED = [
    "torch.relu({})",
    "F.leaky_relu({}, 0.25)",
    "F.hardtanh({}, -0.3, 0.6)",
    "{}.abs()",
    "{}.clamp(min=0.1)",
    "{}.floor()",
    "torch.where({0} > 0.25, {0}, 2 * {0})",
    "{0} * (({0} >= 0) & ({0} != 0.5))",
]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "torch.add({}, {}, alpha=0.5)", "{} / (2 + {} ** 2)"]
BY_ROW = [
    "torch.softmax({}, -1)",
    "torch.log_softmax({}, -1)",
    "F.layer_norm({0}, {0}.shape[-1:], eps=0.1)",
    "F.rms_norm({0}, {0}.shape[-1:], eps=0.1)",
    "{0} - {0}.mean(0, keepdim=True)",
]
REDUCTIONS = ["{}.sum({})", "{}.mean({})", "{}.sum({}, keepdim=True)", "{}.logsumexp({})"]

PRELUDE = """\
import torch
import torch.nn.functional as F

def wide(v):
    return v if v.dtype == torch.float64 else v.float()

"""


@dataclass
class Value:
    name: str
    is_exact: bool


class Draft:
    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.dtype = self.random.choice([torch.bfloat16] * 3 + [torch.float16])
        self.inputs, self.lines, self.values, self.scope = {}, [], [], {}
        exec(PRELUDE, self.scope)

    def tensor(self, *shape):
        """In any order in memory, and now and then a slice of a larger one."""
        order = list(range(len(shape)))
        if self.random.random() < 0.25:
            self.random.shuffle(order)
        stored = [shape[place] for place in order]
        spare = self.random.choice([0, 0, 0, 0, 1, 8]) if shape else 0
        sizes = [*stored[:-1], stored[-1] + spare] if shape else []
        data = (torch.randint(-2, 3, sizes, generator=self.generator) / 4).to(DEVICE, self.dtype)
        data = data[..., spare:] if spare else data
        return self.given(data.permute([order.index(place) for place in range(len(shape))]))

    def given(self, data):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.scope[name] = data
        return name

    def let(self, text, is_exact=False):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        exec(self.lines[-1], self.scope)
        self.values.append(Value(name, is_exact))

    def shape(self, value):
        return list(self.scope[value.name].shape)

    def product(self, shape=None):
        pick = self.random.choice
        shape = shape or [
            *pick([[], [], [2], [3], [2, 2]]),
            pick([1, 6, 16, 37]),
            pick([8, 9, 32, 48]),
        ]
        *batch, rows, columns = shape
        depth = pick([8, 24, 33, 64])
        x = self.tensor(*batch, rows, depth)
        forms = [
            lambda: f"{x} @ {self.tensor(depth, columns)}",
            lambda: f"F.linear({x}, {self.tensor(columns, depth)}, {self.tensor(columns)})",
            lambda: f"{x} @ {self.tensor(*batch, depth, columns)}",
        ]
        self.let(pick(forms)(), is_exact=True)

    # ---- Each of these adds to the function, or does nothing if the value does not suit it. ----

    def unary(self, v):
        self.let(self.random.choice(SMOOTH + KINKED * 2 * v.is_exact).format(v.name))

    def side_input(self, v):
        shape = [self.random.choice([size, size, 1]) for size in self.shape(v)]
        other = self.tensor(*shape[self.random.randint(0, len(shape)) // 2 :])
        if self.random.random() < 0.3:
            other = f"({self.random.choice(SMOOTH + KINKED).format(other)})"
        self.let(self.random.choice(BINARY).format(*self.random.sample([v.name, other], 2)))

    def join(self, v):
        other = self.random.choice([w for w in self.values if self.shape(w) == self.shape(v)])
        self.let(self.random.choice(BINARY).format(v.name, other.name))

    def second_product(self, v):
        if len(self.shape(v)) >= 2:
            self.product(self.shape(v))
            self.let(self.random.choice(BINARY).format(v.name, self.values[-1].name))

    def chain(self, v):
        if shape := self.shape(v):
            w = self.tensor(shape[-1], self.random.choice([shape[-1], 16]))
            self.let(f"{v.name}.to({w}.dtype) @ {w}")

    def view(self, v):
        shape, forms = self.shape(v), ["{}.unsqueeze(0)", "{}.flatten()"]
        if len(shape) >= 2:
            a, b = self.random.sample(range(len(shape)), 2)
            forms += [f"{{}}.transpose({a}, {b})", f"{{}}.transpose({a}, {b}).contiguous()"] * 2
            forms += ["{}.flatten(0, 1)", "{}[0]", "{}.flatten(-2)"]
        for factor in 2, 3, 4:
            if shape and shape[-1] % factor == 0:
                forms += [f"{{}}.unflatten(-1, ({factor}, -1))", f"{{}}.reshape(-1, {factor})"]
        if shape and shape[-1] > 2:
            forms += ["{}[..., 1:]"]
        if len(shape) < 5:
            self.let(self.random.choice(forms).format(v.name), v.is_exact)

    def halves(self, v):
        if (shape := self.shape(v)) and shape[-1] % 2 == 0:
            pairs = [
                ("{}[..., ::2]", "{}[..., 1::2]"),
                ("{}.chunk(2, -1)[1]", "{}.chunk(2, -1)[0]"),
            ]
            a, b = (part.format(v.name) for part in self.random.choice(pairs))
            forms = ["F.silu({0}) * {1}", "torch.cat([-{0}, {1}], -1) * {2}"]
            forms += ["torch.stack([{0} + {1}, {0} - {1}], -1).flatten(-2)"]
            self.let(self.random.choice(forms).format(a, b, v.name))

    def transpose(self, v):
        if len(shape := self.shape(v)) >= 2 and shape[-1] == shape[-2]:
            self.let(f"{v.name} + 2 * {v.name}.mT")

    def mask(self, v):
        if len(shape := self.shape(v)) >= 2:
            rows, columns = (f"torch.arange({n}, device='{DEVICE}')" for n in shape[-2:])
            self.let(f"{v.name}.masked_fill({columns} > {rows}[:, None], -1.0)", v.is_exact)

    def by_row(self, v):
        if self.shape(v):
            self.let(self.random.choice(BY_ROW).format(v.name))

    def reduce(self, v):
        if shape := self.shape(v):
            forms = REDUCTIONS + ["{}.amax({})", "{}.amin({})"] * v.is_exact
            dim = self.random.randrange(len(shape))
            forms += ["{}.var({})"] * (shape[dim] > 1)
            self.let(self.random.choice(forms).format(v.name, dim))

    def loss(self, v):
        if len(shape := self.shape(v)) >= 2:
            target = torch.randint(shape[-1], [math.prod(shape[:-1])], generator=self.generator)
            target[1:2] = -100
            labels = self.given(target.to(DEVICE))
            self.let(f"F.cross_entropy(wide({v.name}).flatten(0, -2), {labels})")


STEPS = [Draft.unary, Draft.side_input, Draft.view] * 3 + [Draft.join, Draft.halves] * 2
STEPS += [Draft.second_product, Draft.chain, Draft.transpose, Draft.mask, Draft.by_row]
STEPS += [Draft.reduce, Draft.loss]


def draw(seed):
    """A function, its inputs and its source."""
    draft = Draft(seed)
    draft.product()
    for _ in range(draft.random.randint(2, 7)):
        draft.random.choice(STEPS)(draft, draft.random.choice(draft.values[-2:]))
    returned = [v.name for v in draft.values[:-1] if draft.random.random() < 0.2]
    lines = [*draft.lines, f"return {', '.join([*returned, draft.values[-1].name])}"]
    source = f"def f({', '.join(draft.inputs)}):\n" + "".join(f"    {line}\n" for line in lines)
    scope = {"__name__": __name__}
    exec(PRELUDE + source, scope)
    return scope["f"], list(draft.inputs.values()), source
