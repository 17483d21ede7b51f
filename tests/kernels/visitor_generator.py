"""Random programs with reductions, batches, picks and several products.

`python3 visitor_generator.py SEED` prints one. M and N are the names that a tile can always lie
along. S joins M's side and H joins N's, B and C are batches, P is picked and Q is stacked.
"""

import math
import random
import sys

from dtypes import DTYPES, element_bytes
from generator import BOOL, FLOAT, INT, LITERALS, OPERAND_DTYPES, STEPS, Generator, Value, kind_of

AXES = frozenset("MN")
MOST_ELEMENTS = 40_000  # of a product
REDUCTIONS = ["sum", "sum", "max", "min", "mean", "logsumexp", "argmax", "argmin"]


class VisitorGenerator(Generator):
    def __init__(self, seed):
        self.random = random.Random(f"visitors {seed}")
        self.inputs, self.outputs, self.statements, self.pool = [], [], [], []
        self.values, self.accumulators, self.reduced, self.pinned = 0, 0, [], {}
        self.choose_names()
        self.choose_sizes()
        self.has_matrix = self.chance(0.6)
        if self.chance(0.15):
            self.statements.append("allow(fast_math)")
        self.products()
        if self.reused:  # all of it must fit in registers, once for each accumulator
            self.sizes[self.reused] = min(self.sizes[self.reused], 256 // self.accumulators)
        self.tile_steps()
        self.results()
        self.schedule = self.directives() if self.chance(0.75) else []

    # ---- Names and sizes ----

    def choose_names(self):
        self.sides = [["M"], ["N"]]
        for side, name in zip(self.sides, "SH", strict=True):
            if self.chance(0.3):
                side.append(name)
        batches = self.random.choice(["", "", "", "B", "B", "BC"])
        for name in batches[: 4 - sum(map(len, self.sides)) + self.chance(0.5)]:
            for side in self.random.choice([self.sides] * 3 + [self.sides[:1], self.sides[1:]]):
                side.append(name)
        self.dims = sorted({*self.sides[0], *self.sides[1]})
        # Names that always appear together can share a tile's axis.
        self.pairs = [p for p in ("MS", "NH") if p[1] in self.dims and self.chance(0.5)]
        self.reused = self.random.choice("NNM") if self.chance(0.25) else None

    def choose_sizes(self):
        outer = [0, *[1, 2, 2, 3, 3, 5] * 4, 19]
        self.sizes = {d: self.size() if d in AXES else self.random.choice(outer) for d in self.dims}
        if self.reused:
            self.sizes[self.reused] = self.random.choice([16, 17, 24, 40, 64, 100, 128, 200, 256])
        while math.prod(self.sizes.values()) > MOST_ELEMENTS:
            dim = self.random.choice([d for d in self.dims if d != self.reused])
            self.sizes[dim] = self.sizes[dim] // 2 + 1
        self.sizes["K"] = self.size() % 200
        self.fixed = [
            dim
            for dim, size in self.sizes.items()
            if dim == self.reused or (size >= (16 if dim in "MNK" else 1) and self.chance(0.15))
        ]

    def some(self, dims, probability):
        """A subset that keeps pairs whole."""
        chosen = {dim for dim in sorted(dims) if self.chance(probability)}
        for inner, outer in self.pairs:
            if inner in dims and outer in dims:
                chosen = chosen | {outer} if inner in chosen else chosen - {outer}
        return chosen

    # ---- Declarations ----

    def order(self, dims, contiguous):
        """The names, from the slowest to the contiguous one."""
        names = self.random.sample(sorted(dims), len(dims))
        if contiguous:
            names.sort(key=self.random.choice(sorted(contiguous)).__eq__)
        for inner, outer in self.pairs:
            if inner in names and outer in names and self.chance(0.85):
                names.remove(outer)
                names.insert(names.index(inner), outer)
        return names

    def spell(self, name, dtype, names):
        names = [f"{dim}={self.pinned[dim]}" if dim in self.pinned else dim for dim in names]
        if len(names) > 1 and self.chance(0.2):
            return f"{name}: {dtype}[{', '.join(reversed(names))}] col_major"
        return f"{name}: {dtype}[{', '.join(names)}]"

    def declare(self, name, dtype, dims):
        """A picked or stacked name goes anywhere, even innermost if it takes 2, 4 or 8 bytes."""
        plain = set(dims) - set(self.pinned)
        names = self.order(plain, AXES if plain >= AXES else None)
        for dim in sorted(set(dims) - plain):
            place = self.random.randrange(len(names) or 1)
            interleaves = self.pinned[dim] * element_bytes(dtype) in (2, 4, 8) and self.chance(0.4)
            names.insert(len(names) if interleaves else place, dim)
        return self.spell(name, dtype, names)

    def add_input(self, dims, widest=FLOAT):
        dtype = self.random.choice([d for d in DTYPES if kind_of(d) <= widest])
        name = f"in{len(self.inputs)}"
        self.inputs.append(self.declare(name, dtype, dims))
        return Value(name, kind_of(dtype), frozenset(dims))

    def new_input(self, widest):
        dims = self.some(self.dims, 0.55)
        if len(dims) > 4 or not self.chance(0.12):
            return self.add_input(dims, widest)
        whole = self.add_input({*dims, self.pin("P")}, widest)
        picked = f"{whole.text}[P={self.random.randrange(self.pinned['P'])}]"
        return Value(picked, whole.kind, frozenset(dims))

    def pin(self, dim):
        self.pinned.setdefault(dim, self.random.choice([2, 2, 2, 2, 3, 4]))
        return dim

    def operand(self, widest):
        """Nothing that hides all that went before, as in `v - v` or `where(false, v, r)`."""
        value = super().operand(widest) if self.dims else self.pool[-1]
        hides = value == self.pool[-1] or value.text in LITERALS[BOOL]
        return self.new_input(widest) if hides else value

    def assign(self, text, kind, dims):
        self.values += 1
        self.statements.append(f"v{self.values} = {text}")
        self.pool.append(Value(f"v{self.values}", kind, frozenset(dims)))
        return self.pool[-1]

    def output(self, value):
        name, dtype = f"out{len(self.outputs)}", self.random.choice(DTYPES + ["f32"] * 15)
        self.outputs.append(self.declare(name, dtype, value.dims))
        self.statements.append(f"{name} = {value.text}")

    # ---- Products ----

    def add_operand(self, dims, summed, dtype):
        name, plain = f"op{len(self.inputs)}", {*dims, summed} - {"P"}
        names = self.order(plain, {summed} if self.chance(0.65) else plain & AXES)
        if "P" in dims:
            names.insert(self.random.randrange(len(names)), "P")
        self.inputs.append(self.spell(name, dtype, names))
        return Value(name, FLOAT, frozenset({*dims, summed}))

    def multiply(self, left, right, summed):
        """Where the outputs may not say which shared name is summed, `dot` does."""
        self.accumulators += 1
        a, b = (value.text for value in self.random.sample([left, right], 2))
        is_clear = len(left.dims & right.dims) == 1 or self.has_matrix
        return f"{a} @ {b}" if is_clear and self.chance(0.8) else f"dot({a}, {b}, {summed})"

    def products(self):
        dtype, side = self.random.choice(OPERAND_DTYPES), self.random.choice([0, 1, 1])
        is_picked = len(self.sides[side]) < 4 and self.chance(0.22)
        extra = [self.pin("P")] if is_picked else []
        shared = self.add_operand(self.sides[1 - side], "K", dtype)
        own = self.add_operand(self.sides[side] + extra, "K", dtype)
        self.operands = [shared] if is_picked else [shared, own]
        if is_picked:
            self.picked_product(shared, own)
        elif self.chance(0.15):
            other = self.add_operand(self.sides[side], "K", dtype)
            self.gate([self.multiply(shared, operand, "K") for operand in (own, other)])
        elif self.chance(0.25):
            self.summed_products(self.multiply(shared, own, "K"), dtype)
        else:
            self.assign(self.multiply(shared, own, "K"), FLOAT, self.dims)

    def picked_product(self, shared, own):
        picks = self.random.sample(range(self.pinned["P"]), self.random.choice([1, 2, 2, 2]))
        if self.chance(0.3):
            slices = [own._replace(text=f"{own.text}[P={pick}]") for pick in picks]
            self.gate([self.multiply(shared, part, "K") for part in slices])
            return
        text = self.multiply(shared, own, "K")
        if self.chance(0.3):
            text += f" + {self.add_input({'P', *self.some(self.sides[1], 0.7)}).text}"
        whole = self.assign(text, FLOAT, [*self.dims, "P"])
        self.pool.clear()
        self.accumulators = len(picks)
        self.gate([f"{whole.text}[P={pick}]" for pick in picks])

    def gate(self, texts):
        parts = [self.assign(text, FLOAT, self.dims).text for text in texts]
        if len(parts) > 1:
            form = self.random.choice(["silu({}) * {}", "{} - {}", "maximum({}, {})", "{} + {}"])
            self.assign(form.format(*parts), FLOAT, self.dims)

    def summed_products(self, first, dtype):
        terms = [first]
        for summed in self.random.choice(["K", "L", "L", "L", "LJ"]):
            self.sizes.setdefault(summed, self.size() % 100)
            sides = [self.sides[0], self.sides[1][:1] if self.chance(0.2) else self.sides[1]]
            dtype = self.random.choice([dtype, *OPERAND_DTYPES])
            terms.append(
                self.multiply(*(self.add_operand(s, summed, dtype) for s in sides), summed)
            )
        scales = [self.random.choice(["", "", "", "0.5 * ", "-"]) for _ in terms]
        self.accumulators = len(terms) if any(scales) else 1
        self.assign(" + ".join(map(str.__add__, scales, terms)), FLOAT, self.dims)

    # ---- Reductions ----

    def reduce(self, value, over=None):
        name = self.random.choice(REDUCTIONS)
        over = sorted(
            over or self.some(value.dims, 0.4) or [self.random.choice(sorted(value.dims))]
        )
        if name.startswith("arg") and len(over) > 1:
            name = self.random.choice(REDUCTIONS[:-2] + [name] * 4)
        over = self.random.sample(over, 1 if name.startswith("arg") else len(over))
        kind = {"mean": FLOAT, "logsumexp": FLOAT, "argmax": INT, "argmin": INT}.get(name)
        text = f"{name}({value.text}, {', '.join(over)})"
        return Value(text, kind or max(value.kind, INT), value.dims - set(over))

    def join(self, other):
        newest, sign = self.pool[-1], self.random.choice("+-*")
        kind = max(INT, newest.kind, other.kind)
        self.assign(f"{newest.text} {sign} {other.text}", kind, newest.dims | other.dims)

    def join_reduced_input(self):
        """What is left of the input lacks M or N, so it is smaller than the product."""
        if self.chance(0.3) and self.operands[-1].dims - {"K"} <= set(self.dims):
            self.join(self.reduce(self.operands[-1], ["K"]))
            return
        over = self.random.choice("MNR")
        self.sizes.setdefault(over, self.size() % 100)
        dims = self.some(self.dims, 0.5) - {self.random.choice("MN") if over == "R" else over}
        self.join(self.reduce(self.add_input({*dims, over}), [over]))

    def reuse(self):
        value = self.assign(*self.reduce(self.pool[-1], [self.reused]))
        self.reduced.append(self.pool.pop())
        self.join(value)

    # ---- The program ----

    def steps(self, most):
        """Mostly arithmetic, through which a wrong sum still shows."""
        for _ in range(self.random.randint(0, most)):
            self.random.choice(STEPS if self.chance(0.6) else [Generator.combine])(self)

    def tile_steps(self):
        self.steps(2)
        if self.chance(0.2):
            self.join_reduced_input()
        for _ in range(self.random.choice([1, 1, 2]) if self.reused else 0):
            self.reuse()
            self.steps(1)

    def stacked(self, values):
        """The first of the values is always among the parts."""
        parts = [values[0], *self.random.choices(values, k=self.pinned[self.pin("Q")] - 1)]
        self.random.shuffle(parts)
        texts = [f"{part.text} * {i + 1}" if i else part.text for i, part in enumerate(parts)]
        kind = max(INT, *(part.kind for part in parts))
        return Value(f"stack(Q, {', '.join(texts)})", kind, values[0].dims | {"Q"})

    def store(self, value):
        if len(value.dims) < 5 and self.chance(0.2):
            value = self.stacked([value, *(v for v in self.pool if v.dims == value.dims)])
        self.output(value)

    def reduced_result(self, value):
        """One reduction of the tile, and what follows from it."""
        if self.chance(0.15):
            self.pool = [value]
            value = self.assign(f"{value.text} > 0.25", BOOL, value.dims)
        for _ in range(self.random.choice([1, 1, 2, 3])):
            if not value.dims:
                break
            value = self.assign(*self.reduce(value))
            self.dims, self.pool = sorted(value.dims), [value]
            earlier = [other for other in self.reduced if other.dims <= value.dims]
            self.reduced.append(value)
            if earlier and self.chance(0.5):
                self.join(self.random.choice(earlier))
            if self.chance(0.12):
                self.join_reduced_input()
            self.steps(self.random.choice([0, 2]))
            value = self.pool[-1]
        self.store(value)

    def results(self):
        tile, dims = list(self.pool), self.dims
        if self.has_matrix:
            self.store(tile[-1])
        for i in range(self.random.choice([0, 1, 1, 2] if self.has_matrix else [1, 1, 2, 3])):
            self.dims = dims
            self.reduced_result(self.random.choice(tile) if i else tile[-1])
        self.dims = dims

    def directives(self):
        """Most fit. A name that is reduced and used again must be the columns, and be whole."""
        choice = self.random.choice
        columns = self.reused or choice("MN")
        (rows,) = AXES - {columns}
        height = choice([64, 64, 128, 128, 192, 256])
        step = choice([8, 16, 16])
        width = step * self.random.randint(
            1, 32768 // max(height, 128) // self.accumulators // step
        )
        if self.reused:
            height, width = choice([64, 128]), -(-self.sizes[columns] // 16) * 16
        across = choice([(1, 1), (2, 1), (2, 1), (1, 2), (1, 2), (2, 2), (4, 1), (1, 4)])
        depth = choice(["", ", K=16", ", K=32", ", K=64", ", K=128"])
        options = [
            (0.9, f"tile({rows}={height}, {columns}={width}{depth})"),
            (0.3, f"stages({self.random.randint(1, 4)})"),
            (0.55, f"cluster({rows}={across[0]}, {columns}={across[1]})"),
            (0.6, choice(["pingpong", "cooperative"])),
            (0.3, f"raster({choice([rows, columns])}={max(across) * self.random.randint(1, 3)})"),
        ]
        return [text for probability, text in options if self.chance(probability)]


if __name__ == "__main__":
    print(VisitorGenerator(int(sys.argv[1])).source(), end="")
