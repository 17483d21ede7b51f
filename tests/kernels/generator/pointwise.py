"""Chains of element-by-element steps."""

from collections import namedtuple

from dtypes import DTYPES

from .draft import BOOL, FLOAT, INT, Value, kind_of

# `kinds` has the widest kind of each operand, and `least` the result's least kind. None is a bool.
Operation = namedtuple("Operation", "text kinds least")
ONE, TWO = [FLOAT], [FLOAT, FLOAT]
REAL_FUNCTIONS = [
    *["exp", "exp2", "sin", "cos", "tanh", "erf", "elu", "sigmoid", "silu", "hardswish"],
    *["softplus", "expm1", "gelu", "gelu_tanh", "drelu", "dsilu", "dgelu", "dgelu_tanh"],
]
EXACT_OPERATIONS = [
    *[Operation(f"{{}} {sign} {{}}", TWO, INT) for sign in "+++--***"],
    *[Operation(f"{{}} {sign} {{}}", TWO, None) for sign in ["==", "!=", "<", "<=", ">", ">="]],
    *[Operation(f"{{}} {word} {{}}", [BOOL, BOOL], None) for word in ["and", "or"]],
    *[Operation(f"{f}({{}})", ONE, INT) for f in ["-", "abs", "floor", "ceil", "round", "relu"]],
    *[Operation(f"{f}({{}}, {{}})", TWO, INT) for f in ["maximum", "minimum", "leaky_relu"]],
    *[Operation("where({}, {}, {})", [BOOL, *TWO], BOOL)] * 4,
    *[Operation(f"{{}} {sign} {{}}", TWO, INT) for sign in ["//", "%"]],
    *[
        Operation(f"({{}} + 0) {sign} {{}}", [INT, INT], INT)
        for sign in ["&", "|", "^", "<<", ">>"]
    ],
    Operation("not {}", [BOOL], None),
    Operation("clamp({}, -2, {})", TWO, INT),
]
OPERATIONS = [
    *EXACT_OPERATIONS,
    *[Operation(f"{f}({{}})", ONE, FLOAT) for f in REAL_FUNCTIONS],
    *[
        Operation(f"{f}(abs({{}}) + 0.5)", ONE, FLOAT)
        for f in ["sqrt", "rsqrt", "log", "log2", "log1p"]
    ],
    Operation("{} / {}", TWO, FLOAT),
    Operation("pow(abs({}), {})", TWO, FLOAT),
]
# These round, but to the same bits on every machine.
ROUNDING_OPERATIONS = [
    *EXACT_OPERATIONS,
    *[Operation(text, TWO, FLOAT) for text in ["{} / {}", "{} * 0.3 + {}", "{} - {} * 1.7"] * 4],
    *[Operation("sqrt(abs({}))", ONE, FLOAT)] * 3,
]
LITERALS = {
    INT: ["0", "1", "2", "(-3)", "100", "2147483647", "4294967297"],
    FLOAT: ["0.0", "0.5", "1.0", "(-1.25)", "3e-3", "1e4"],
}


def combined(text, least, *operands):
    kind = BOOL if least is None else max(least, *(value.kind for value in operands))
    dims = frozenset().union(*(value.dims for value in operands))
    return Value(text.format(*(value.text for value in operands)), kind, dims)


def picked_dim(draft):
    return draft.add_dim("P", draft.choice([2, 2, 2, 2, 3, 4]), is_fixed=True)


def pick(value, index):
    return Value(f"{value.text}[P={index}]", value.kind, value.dims - {"P"})


def side_input(draft, dims, widest=FLOAT):
    if not draft.chance(0.1, "picked input"):
        return draft.indexing.side_input(dims, widest)
    whole = draft.add_input({*dims, picked_dim(draft)}, widest)
    return pick(whole, draft.random.randrange(draft.sizes["P"]))


def passed_through_function(draft, value):
    if draft.is_exact:
        return combined(draft.choice(["abs({})", "relu({})", "({} + 1)"]), INT, value)
    return combined(f"{draft.choice(REAL_FUNCTIONS)}({{}})", FLOAT, value)


class Chain:
    """The newest value is an operand of each step, so that nothing is dead."""

    def __init__(self, draft, value):
        self.draft, self.values = draft, []
        self.add(value)

    @property
    def newest(self):
        return self.values[-1]

    def add(self, value):
        self.values.append(value if value.text.isidentifier() else self.draft.assign(value))

    def join(self, other):
        self.add(combined(f"{{}} {self.draft.choice('+-*')} {{}}", INT, self.newest, other))

    def new_input(self, widest=FLOAT):
        return side_input(self.draft, self.draft.some(self.newest.dims, 0.6), widest)

    def operand(self, widest):
        """Nothing that hides all that went before, as in `v - v` or `where(false, v, r)`."""
        draft = self.draft
        earlier = [value for value in self.values[:-1] if value.kind <= widest]
        if earlier and draft.chance(0.3):
            return draft.choice(earlier)
        if widest == BOOL or draft.chance(0.65):
            return self.new_input(widest)
        if self.newest.dims and draft.chance(0.4):
            dim = draft.choice(self.newest.dims)
            index = Value(f"index({dim})", INT, frozenset(dim))
            return draft.choice([index, index, Value(dim, INT, frozenset())])
        kind = draft.random.randint(INT, widest)
        return Value(draft.choice(LITERALS[kind]), kind, frozenset())

    def apply_operation(self):
        draft, kind = self.draft, self.newest.kind
        choices = EXACT_OPERATIONS if draft.is_exact else OPERATIONS
        choices = ROUNDING_OPERATIONS if draft.rounds else choices
        text, kinds, least = draft.choice([o for o in choices if o.kinds[-1] >= kind])
        place = draft.choice([i for i, widest in enumerate(kinds) if widest >= kind])
        operands = [self.newest if i == place else self.operand(k) for i, k in enumerate(kinds)]
        self.add(combined(text, least, *operands))

    def join_input(self):
        other = self.new_input()
        self.join(passed_through_function(self.draft, other) if self.draft.chance(0.3) else other)

    def cast(self):
        dtype = self.draft.choice(DTYPES)
        self.add(Value(f"{dtype}({self.newest.text})", kind_of(dtype), self.newest.dims))

    def draw(self):
        """Dropout, or whole numbers that are added, so that what was exact stays so."""
        draft = self.draft
        draft.features.add("uniform")
        seed = Value(draft.choice(LITERALS[INT]), INT, frozenset())
        if draft.chance(0.8):
            seed = draft.add_input(draft.some(self.newest.dims, 0.15), INT, ["i32", "i64", "u8"])
        dims = draft.shuffled(draft.some(self.newest.dims, 0.9))[:8]
        drawn = Value(f"uniform({', '.join([seed.text, *dims])})", FLOAT, seed.dims | set(dims))
        if draft.chance(0.5):
            self.add(combined("where({} >= 0.25, {}, 0.0)", FLOAT, drawn, self.newest))
        else:
            self.join(combined("floor({} * 4)", FLOAT, drawn))

    def extend(self, most):
        """Mostly arithmetic, through which a wrong sum still shows."""
        steps = [*[self.apply_operation] * 5, *[self.join_input] * 6, self.cast]
        for _ in range(self.draft.random.randint(0, most)):
            self.draft.choice(steps)()
        if self.draft.has_draws and self.draft.chance(0.6):
            self.draw()
        self.draft.indexing.step(self)
