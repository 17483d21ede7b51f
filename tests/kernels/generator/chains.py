"""Two products that can share a kernel, as attention's and a narrow MLP's do."""

import random
from types import SimpleNamespace

from .draft import FLOAT, Schedule, Tensor, Value
from .layers import as_operand
from .pointwise import Chain, combined

WIDTHS = [8, 16, 24, 40, 64, 64, 72, 128, 136, 256]
BOUNDS = [
    "index(T) <= index(S) + {n}",
    "index(S) - index(T) < {n}",
    "abs(index(T) - index(S)) <= {n}",
    "index(T) < {n}",
    "T - {n} <= index(T)",
    "index(T) // 24 >= index(S) // 40",
    "index(T) % 3 != 1",
]
WEIGHTS = [
    "softmax({0}, T)",
    "softmax({0}, T)",
    "exp(log_softmax({0}, T))",
    "exp({0} - maximum(logsumexp({0}, T), -9))",
    "exp({0} - maximum(max({0}, T), 1)) / (sum(exp({0} - maximum(max({0}, T), 1)), T) + 1)",
    "sigmoid({0})",
]


def has_chain(seed):
    return random.Random(f"chain {seed}").random() < 1 / 10


def add_operand(draft, dtype, dims, contiguous):
    order = [*draft.shuffled(dims - {contiguous}), contiguous]
    draft.inputs.append(Tensor(f"in{len(draft.inputs)}", dtype, order, summed=contiguous))
    return draft.inputs[-1].value()


def scores(draft, dtype, rows, batch):
    """A product, or the sum or the product of two."""
    total = None
    for summed in "DP"[: draft.choice([1, 1, 1, 2])]:
        draft.add_dim(summed, draft.choice(WIDTHS[: 6 if total else None]), is_fixed=True)
        q = add_operand(draft, dtype, rows | batch | {summed}, draft.choice([summed] * 3 + ["S"]))
        k = add_operand(draft, dtype, batch | {"T", summed}, draft.choice([summed] * 3 + ["T"]))
        first, second = draft.random.sample([q.text, k.text], 2)
        product = Value(f"dot({first}, {second}, {summed})", FLOAT, rows | batch | {"T"})
        total = (
            combined(draft.choice(["{} + {}", "{} * {}"]), FLOAT, total, product)
            if total
            else product
        )
    return draft.assign(total)


def mask(draft, batch):
    draft.features.add("mask in a chain")
    bounds = []
    for form in draft.random.sample(BOUNDS, draft.choice([1, 1, 2, 3])):
        if "{n}" in form and draft.chance(0.4):
            n = draft.add_input(draft.some(batch, 0.5), dtypes=["i32", "i64", "u8"]).text
        else:
            n = draft.choice([0, 1, 17, 64, 130])
        bounds.append(form.format(n=n))
    text = bounds[0]
    for bound in bounds[1:]:
        text = draft.choice(["({}) and {}", "({}) or {}", "not (not ({}) or not ({}))"]).format(
            text, bound
        )
    return text


def choose_schedule(draft):
    directives = [f"tile(S={draft.choice([64, 128])}, T={draft.choice([16, 32, 64, 80])})"]
    directives += [f"stages({draft.choice([2, 3])})"] * draft.chance(0.5)
    directives += [f"split_k({draft.choice([2, 5])})"] * draft.chance(0.3)
    draft.schedules.append(Schedule(None, directives, set()))


def write_chain(draft):
    """Returns its names, as far as the choice of layouts needs them."""
    draft.features.add("chain")
    dtype = draft.choice(["bf16", "bf16", "f16"])
    draft.add_dim("S", draft.choice([1, 7, 64, 65, 130, 200]))
    draft.add_dim(
        "T", draft.choice([1, 16, 100, 128, 129, 300, 2100 if draft.sizes["S"] < 9 else 0])
    )
    batch = frozenset(draft.add_dim(dim, draft.choice([1, 2])) for dim in draft.some("BG", 0.4))
    rows = frozenset("S") | {
        draft.add_dim(dim, draft.choice([2, 3]), True) for dim in draft.some("R", 0.3)
    }
    link = Chain(draft, scores(draft, dtype, rows, batch))
    link.extend(2)
    value = combined("f32({})", FLOAT, link.newest)
    if draft.is_exact:
        if draft.chance(0.6):
            value = combined(f"where({mask(draft, batch)}, {{}}, 0)", FLOAT, value)
        operand = as_operand(draft, value, dtype)
    else:
        value = combined("3 * tanh({})", FLOAT, value)
        if draft.chance(0.7):
            value = combined(f"where({mask(draft, batch)}, {{}}, -inf)", FLOAT, value)
        value = draft.assign(value)
        operand = combined(f"{dtype}({draft.choice(WEIGHTS)})", FLOAT, value)
    if draft.chance(0.3, "reduction of a chain's row"):
        reduction = draft.choice(["max", "sum"] + ["logsumexp"] * 4 * (not draft.is_exact))
        draft.add_output(Value(f"{reduction}({value.text}, T)", FLOAT, value.dims - {"T"}))
    own = draft.add_dim(draft.choice("DE"), draft.choice(WIDTHS), is_fixed=True)
    v = add_operand(draft, dtype, batch | {"T", own}, draft.choice([own] * 3 + ["T"]))
    result = Chain(draft, Value(f"dot({operand.text}, {v.text}, T)", FLOAT, rows | batch | {own}))
    result.extend(2)
    draft.add_output(result.newest)
    if draft.chance(0.35):
        choose_schedule(draft)
    return SimpleNamespace(batch=batch)
