"""Random well-typed programs, with sizes and schedules. `python3 generator.py SEED` prints one.

A program grows from a pool of values, each with a kind and a set of dimensions. To cover a new
feature, add a row to OPERATIONS or OPERAND_DTYPES, or a method to STEPS: a reduction is a step
whose result has fewer dimensions, and a batch is one more name in `Generator.dims`.
"""

import random
import sys
from collections import namedtuple

from dtypes import DTYPES, FLOATS

BOOL, INT, FLOAT = range(3)
Value = namedtuple("Value", "text kind dims")

OPERAND_DTYPES = ["bf16", "f16"]
LITERALS = {
    BOOL: ["true", "false"],
    INT: ["0", "1", "2", "(-3)", "100", "2147483647"],
    FLOAT: ["0.0", "0.5", "1.0", "(-1.25)", "3e-3", "1e4"],
}
REAL_FUNCTIONS = """exp exp2 sin cos tanh erf elu sigmoid silu hardswish softplus gelu gelu_tanh
    drelu dsilu dgelu dgelu_tanh"""

# The text, the widest kind of each operand, and the least kind of the result. None is a bool.
ANY, TWO = [FLOAT], [FLOAT, FLOAT]
OPERATIONS = [
    *[(f"{{}} {sign} {{}}", TWO, INT) for sign in "+++--***"],
    *[(f"{{}} {sign} {{}}", TWO, None) for sign in ["==", "!=", "<", "<=", ">", ">="]],
    *[(f"{{}} {word} {{}}", [BOOL, BOOL], None) for word in ["and", "or"]],
    *[(f"{name}({{}})", ANY, INT) for name in ["-", "abs", "floor", "ceil", "round", "relu"]],
    *[(f"{name}({{}})", ANY, FLOAT) for name in REAL_FUNCTIONS.split()],
    *[(f"{name}(abs({{}}) + 0.5)", ANY, FLOAT) for name in ["sqrt", "rsqrt", "log", "log2"]],
    *[(f"{name}({{}}, {{}})", TWO, INT) for name in ["maximum", "minimum", "leaky_relu"]],
    *[("where({}, {}, {})", [BOOL, *TWO], BOOL)] * 4,
    ("not {}", [BOOL], None),
    ("{} / {}", TWO, FLOAT),
    ("pow(abs({}), {})", TWO, FLOAT),
    ("clamp({}, -2, {})", TWO, INT),
]


def kind_of(dtype):
    return FLOAT if dtype in FLOATS else BOOL if dtype == "bool" else INT


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dims, self.summed = ["M", "N"], "K"
        self.inputs, self.outputs, self.statements, self.pool = [], [], [], []
        self.sizes = {dim: self.size() for dim in [*self.dims, self.summed]}
        self.fixed = [dim for dim, size in self.sizes.items() if size >= 16 and self.chance(0.15)]
        if self.chance(0.25):
            self.statements.append("allow(fast_math)")
        self.product()
        for _ in range(self.random.randint(0, 8)):
            self.random.choice(STEPS)(self)
        for value in self.pool[-self.random.choice([1, 1, 2, 3]) :]:
            self.output(value)
        self.schedule = self.directives() if self.chance(0.8) else []

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        if self.chance(0.1):
            return self.random.choice([0, 1, 1, 2])
        if self.chance(0.25):
            return 64 * self.random.randint(1, 5) + self.random.choice([-1, 0, 0, 1])
        return self.random.randint(1, self.random.choice([40, 400]))

    def declare(self, name, dtype, dims):
        layout = " col_major" if len(dims) > 1 and self.chance(0.3) else ""
        return f"{name}: {dtype}[{', '.join(self.random.sample(sorted(dims), len(dims)))}]{layout}"

    def assign(self, text, kind, dims):
        name = f"v{len(self.pool)}"
        self.statements.append(f"{name} = {text}")
        self.pool.append(Value(name, kind, frozenset(dims)))

    def product(self):
        dtype = self.random.choice(OPERAND_DTYPES)
        for name, dim in zip("xw", self.dims, strict=True):
            self.inputs.append(self.declare(name, dtype, [dim, self.summed]))
        self.assign(self.random.choice(["x @ w", "w @ x", "dot(x, w, K)"]), FLOAT, self.dims)

    def new_input(self, widest):
        dtype = self.random.choice([dtype for dtype in DTYPES if kind_of(dtype) <= widest])
        name, dims = f"in{len(self.inputs)}", [dim for dim in self.dims if self.chance(0.6)]
        by_value = not dims and self.chance(0.5)
        self.inputs.append(f"{name}: {dtype}" if by_value else self.declare(name, dtype, dims))
        return Value(name, kind_of(dtype), frozenset(dims))

    def operand(self, widest):
        known = [value for value in self.pool if value.kind <= widest]
        if known and self.chance(0.3):
            return self.random.choice(known)
        if self.chance(0.65):
            return self.new_input(widest)
        if widest >= INT and self.chance(0.4):
            dim = self.random.choice(self.dims)
            choices = [(f"index({dim})", [dim]), (self.random.choice(list(self.sizes)), [])]
            text, dims = self.random.choice(choices)
            return Value(text, INT, frozenset(dims))
        kind = self.random.randint(BOOL, widest)
        return Value(self.random.choice(LITERALS[kind]), kind, frozenset())

    def pointwise(self):
        """The newest value is always an operand, so that nothing is dead."""
        newest = self.pool[-1]
        text, kinds, least = self.random.choice([o for o in OPERATIONS if o[1][-1] >= newest.kind])
        place = self.random.choice([i for i, kind in enumerate(kinds) if kind >= newest.kind])
        operands = [newest if i == place else self.operand(kind) for i, kind in enumerate(kinds)]
        kind = BOOL if least is None else max(least, *(value.kind for value in operands))
        dims = frozenset().union(*(value.dims for value in operands))
        self.assign(text.format(*(value.text for value in operands)), kind, dims)

    def combine(self):
        """Brings in a side input, perhaps through a function of its own."""
        newest, other = self.pool[-1], self.new_input(FLOAT)
        text, kind = other.text, max(INT, newest.kind, other.kind)
        if self.chance(0.3):
            text, kind = f"{self.random.choice(REAL_FUNCTIONS.split())}({text})", FLOAT
        sign = self.random.choice("+-*")
        self.assign(f"{newest.text} {sign} {text}", kind, newest.dims | other.dims)

    def cast(self):
        newest, dtype = self.pool[-1], self.random.choice(DTYPES)
        self.assign(f"{dtype}({newest.text})", kind_of(dtype), newest.dims)

    def output(self, value):
        name = f"out{len(self.outputs)}"
        self.outputs.append(self.declare(name, self.random.choice([*DTYPES, "f32"]), value.dims))
        self.statements.append(f"{name} = {value.text}")

    def directives(self):
        """They may ask for more than fits."""
        choice = self.random.choice
        rows, columns = self.random.sample(self.dims[-2:], 2)
        width = 8 * self.random.randint(1, choice([8, 32]))
        step = choice([16, 32, 64, 64, 128, 192, 256])
        across = choice([(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (2, 4), (8, 1), (1, 8)])
        options = [
            (0.9, f"tile({rows}={64 * self.random.randint(1, 4)}, {columns}={width}, K={step})"),
            (0.4, f"stages({self.random.randint(1, 6)})"),
            (0.6, f"cluster({rows}={across[0]}, {columns}={across[1]})"),
            (0.6, choice(["pingpong", "cooperative"])),
            (0.4, f"raster({choice([rows, columns])}={max(across) * self.random.randint(1, 3)})"),
            (0.2, choice(['fence_proxy("async")', 'fence_proxy("async.shared", space="cluster")'])),
        ]
        return [text for probability, text in options if self.chance(probability)]

    def arguments(self):
        words = [f"{dim}={size}" for dim, size in self.sizes.items()]
        return [f"-D{word}" if word.split("=")[0] in self.fixed else word for word in words]

    def source(self):
        schedule = [f"schedule {{ {'; '.join(self.schedule)} }}"] if self.schedule else []
        body = "".join(f"  {line}\n" for line in self.statements + schedule)
        head = f"kernel k({', '.join(self.inputs)})\n    -> ({', '.join(self.outputs)})"
        return f"# evtc run k.evt {' '.join(self.arguments())}\n{head} {{\n{body}}}\n"


STEPS = [*[Generator.pointwise] * 5, *[Generator.combine] * 3, Generator.cast]

if __name__ == "__main__":
    print(Generator(int(sys.argv[1])).source(), end="")
