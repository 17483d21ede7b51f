"""Alignment picks each tensor's copy instruction, and views run as they lie in memory."""

import re

import numpy as np
import pytest
from cases import AMPERE, HOPPER, TARGETS, Case, copies, each_case, for_target, place_on
from common import assert_exact, compiled, compiled_for, ints, problem, source
from machine import GPU
from placement import Placed
from strided import Strided

BULK = "cp.async.bulk.tensor"


def loaded_by(size):
    return f"cp.async, {size} bytes" if size >= 4 else f"ld.global, {size} byte{'s' * (size > 1)}"


def stored_by(size):
    return f"st.global, {size} byte{'s' * (size > 1)}"


# ---- Side inputs and outputs ----


def sides(align):
    """Elements of 1, 2 and 4 bytes, along both axes, beside an output that is aligned."""
    a = f"align({align})"
    return Case(
        f"(x: bf16[M, K], w: bf16[N, K], r: bf16[M, N] {a}, t: u8[N, M] {a}, s: f32[M, N])"
        f" -> (y: bf16[M, N] {a}, z: f32[N, M] {a}, q: i8[M, N] {a}, u: bf16[M, N])",
        "y = x @ w + r; z = y * s; q = z + t; u = q",
        lambda x, w, r, t, s: (y := x @ w.T + r, (y * s).T, y * s + t.T, y * s + t.T),
        {"M": 83, "N": 75, "K": 24},
        "tile(M=64, N=64)",
    )


def for_each_alignment(aligns, make_case):
    cases = [(align, target) for align in aligns for target in TARGETS]
    return compiled_for("align, target", cases, lambda a, target: make_case(a).program(target))


@for_each_alignment([1, 2, 4, 8], sides)
def test_side_tensors_move_as_widely_as_they_may_and_keep_the_main_loop(library, align, target):
    sides(align).check(library.kernel())
    found = copies(library)
    sizes = {"x": 16, "r": 2 * align, "t": align, "s": 16}
    sizes |= {"y": 2 * align, "z": min(4 * align, 16), "q": align, "u": 16}
    for name, size in sizes.items():
        by_threads = stored_by(size) if name in "yzqu" else loaded_by(size)
        assert found[name].startswith(BULK if target == HOPPER and size == 16 else by_threads), name
    assert library.messages == ""


@for_each_alignment([1, 4], sides)
def test_rows_may_end_anywhere_in_a_copy(kernel, align, target):
    for size in range(1, 35) if GPU else (1, 2, 7, 17):
        sides(align).check(kernel, {"M": size + 1, "N": size})


@for_each_alignment([1, 2], sides)
def test_an_unaligned_output_may_be_exactly_its_input(kernel, align, target):
    call, values = sides(align).bind(kernel)
    place_on(call, y="r")
    sides(align).verify(call, values)


@compiled(source(outputs="y: bf16[M, N] align(1)"))
def test_a_packed_output_as_wide_as_gpt2s_vocabulary(library):
    m, n, k = (1031, 50257, 16) if GPU else (5, 1105, 16)
    args, product = problem(m, n, k)
    assert_exact(library.kernel()(**args, y=Placed(stride=n))["y"], product)
    assert copies(library)["x"].startswith(BULK)


# ---- Operands ----

# The dtype, the alignments of x and w, and the copies that those allow.
OPERANDS = [
    ("bf16", "MK", 1, "KN", 2, 2, 4),
    ("f16", "KM", 1, "NK", 4, 2, 8),
    ("bf16", "KM", 4, "NK", 8, 8, 16),
    ("i8", "MK", 1, "NK", 2, 1, 2),
    ("e4m3", "MK", 4, "NK", 8, 4, 8),
    ("tf32", "MK", 1, "NK", 2, 4, 8),
]


def operands(dtype, x, x_align, w, w_align, *_):
    return Case(
        f"(x: {dtype}[{', '.join(x)}] align({x_align}),"
        f" w: {dtype}[{', '.join(w)}] align({w_align})) -> (y: f32[M, N])",
        "y = x @ w",
        lambda **given: np.einsum(f"{x},{w}->MN", given["x"], given["w"]),
        {"M": 83, "N": 75, "K": 203},
    )


@compiled_for(
    "dtype, x, x_align, w, w_align, x_bytes, w_bytes",
    OPERANDS,
    lambda *case: operands(*case).program(HOPPER),
)
def test_an_unaligned_operand_takes_the_sm_80_main_loop_with_a_note(
    library, dtype, x, x_align, w, w_align, x_bytes, w_bytes
):
    case = operands(dtype, x, x_align, w, w_align)
    case.check(library.kernel())
    case.check(library.kernel(), {"M": 1, "N": 3, "K": 1})
    assert re.search("note: '[xw]' is aligned to less .* sm_80 main loop", library.messages)
    assert [copies(library)[name] for name in "xw"] == [loaded_by(x_bytes), loaded_by(w_bytes)]


@compiled(source(operands="x: bf16[M, K] align(2), w: bf16[N, K] align(1)"))
def test_nothing_is_read_past_the_end_of_an_unaligned_operand(kernel):
    args, product = problem(9, 11, 26)
    at_end = {name: Placed(args[name], stride=26, at_end=True) for name in "xw"}
    assert_exact(kernel(**args | at_end)["y"], product)


# ---- Launches that break the declared alignment ----


def residual(target, **aligns):
    x, r, y = (f"align({aligns[name]})" if name in aligns else "" for name in "xry")
    head = f"x: bf16[M, K] {x}, w: bf16[N, K]"
    text = source("y = x @ w + r", f"r: f16[M, N] {r}", f"y: bf16[M, N] {y}", operands=head)
    return for_target(text, target)


@compiled_for("target", TARGETS, residual)
@pytest.mark.parametrize("name", ["x", "r", "y"])
@pytest.mark.parametrize(
    ("stride", "offset", "align"), [(64, 1, 1), (64, 12, 4), (66, 0, 2), (68, 2, 2), (65, 4, 1)]
)
def test_the_refusal_names_the_alignment_that_would_do(kernel, target, name, stride, offset, align):
    message = kernel.bind(**{name: Placed(stride=stride, offset=offset)}).refusal()
    assert re.search(rf"\b{name} (is at|has stride) .* 16 bytes.* align\({align}\)$", message)
    assert_exact(kernel()["y"], 65)


@compiled(residual(HOPPER, x=2, r=2, y=2))
def test_the_named_alignment_does(kernel):
    placed = {name: Placed(1, stride=68, offset=2) for name in "xry"}
    assert_exact(kernel(**placed)["y"], 65)
    assert "align(1)" in kernel.bind(y=Placed(stride=68, offset=1)).refusal()


# ---- Example tensors ----

# Each view is a shape, strides and an offset.
VIEWS = {
    "padded_rows": {"x": ((1, 40, 60), (2560, 64, 1), 0), "y": ((1, 40, 27), (0, 28, 1), 4)},
    "expanded": {"x": ((3, 40, 60), (0, 64, 1), 4), "r": ((3, 40, 27), (32, 0, 1), 0)},
    "column_major_batches": {
        "x": ((3, 40, 60), (2400, 1, 40), 0),
        "r": ((3, 40, 27), (1111, 1, 41), 3),
        "y": ((3, 40, 27), (1296, 1, 48), 8),
    },
    "batch_innermost": {"x": ((3, 40, 60), (1, 180, 3), 0), "y": ((3, 40, 27), (1, 4, 160), 0)},
}


def with_examples(views, target):
    head = "x: f16[B, M, K], w: f16[N, K]"
    text = source("y = x @ w + r", "r: f16[B, M, N]", "y: f16[B, M, N]", operands=head)
    options = [
        f"--example={name}={','.join(map(str, shape))}:{','.join(map(str, strides))}:{offset}"
        for name, (shape, strides, offset) in VIEWS[views].items()
    ]
    return for_target(text, target, *options)


def view(shape, strides, offset):
    """The tensor, and its values: they repeat where a stride is 0."""
    distinct = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    values = np.broadcast_to(ints(*distinct), shape)
    return Strided("f16", shape, values, strides, offset), values


@compiled_for("views, target", [(v, t) for v in VIEWS for t in TARGETS], with_examples)
def test_a_kernel_runs_on_the_views_that_were_its_examples(kernel, views, target):
    b = VIEWS[views]["x"][0][0]
    aligned = ((b, 40, 27), (1280, 32, 1), 0)
    (x, x_values), (r, r_values), (y, _) = (view(*VIEWS[views].get(n, aligned)) for n in "xry")
    y.write(None)
    w = ints(27, 60)
    found = kernel(B=b, M=40, N=27, K=60, x=x, w=w, r=r, y=y)
    assert_exact(found["y"], x_values @ w.T + r_values)


# ---- The sm_80 main loop's ring ----


def ring(stages):
    return Case(
        "(x: bf16[M, K], w: bf16[K, N]) -> (y: f32[M, N])",
        "y = x @ w",
        lambda x, w: x @ w,
        {"M": 9, "N": 40},
        f"tile(M=64, N=16, K=32); stages({stages})",
        (AMPERE,),
    )


@each_case({f"{stages}_stages": ring(stages) for stages in (2, 3, 5)})
def test_the_cp_async_ring_wraps_at_every_length_of_sum(kernel, case, monkeypatch):
    monkeypatch.setenv("EVT_SIM_SMS", "1")
    for k in [0, 8, *range(32, 32 * 12, 32)]:
        case.check(kernel, {"K": k})
