"""Each argument is honoured exactly, or refused by name before anything is written."""

import re

import machine
import numpy as np
import pytest
from cases import AMPERE, HOPPER, for_target
from common import LIN, MM, OPERANDS, assert_exact, compiled, compiled_for, ints, problem, source
from placement import Placed

RESIDUAL = source("y = x @ w + r", "r: bf16[M, N]", "y: bf16[M, N]")


def names(message, *words):
    return all(re.search(rf"\b{word}\b", message) for word in words)


def row_scaled(dtype, target):
    operands = OPERANDS.replace("bf16", dtype)
    text = source("y = (x @ w) * p * q", "p: f32[M], q: f32[N]", "y: bf16[M, N]", operands=operands)
    return for_target(text, target)


@compiled_for("dtype, target", [("bf16", HOPPER), ("e4m3", HOPPER), ("e4m3", AMPERE)], row_scaled)
def test_nothing_is_read_past_the_end_of_an_input(kernel, dtype, target):
    inputs = {"x": 1, "w": 1, "p": 2, "q": 0.5}
    placed = {name: Placed(value, at_end=True) for name, value in inputs.items()}
    assert_exact(kernel(M=65, N=72, K=128, **placed)["y"], 128)


def linear(dtype, target):
    return for_target(LIN.replace("bf16", dtype), target)


EVERY_MAIN_LOOP = compiled_for(
    "dtype, target", [("bf16", HOPPER), ("e4m3", HOPPER), ("bf16", AMPERE)], linear
)


@EVERY_MAIN_LOOP
@pytest.mark.parametrize(("dim", "null"), [("M", "xy"), ("N", "wby")])
def test_an_empty_output_succeeds_and_writes_nothing(kernel, dtype, target, dim, null):
    assert kernel.bind(**{dim: 0}, **dict.fromkeys(null)).try_launch() == 0
    call = kernel.bind()
    setattr(call.args, dim, 0)
    call.launch()
    assert call.tensors["y"].is_untouched()


@EVERY_MAIN_LOOP
def test_an_empty_sum_is_zero_and_silent(kernel, dtype, target, capfd):
    capfd.readouterr()
    assert_exact(kernel(K=0, x=None, w=None, b=3)["y"], 3)
    assert capfd.readouterr() == ("", "")


@compiled(MM)
def test_an_empty_sum_does_not_store_old_accumulators(kernel):
    size = 2048 if machine.GPU else 520
    assert_exact(kernel(M=size, N=size, K=64)["y"], 64)
    assert_exact(kernel(M=size, N=size, K=0)["y"], 0)


@compiled(MM)
@pytest.mark.parametrize("sliced", ["x", "w", "y", "xwy"])
def test_slices_keep_their_strides(kernel, sliced):
    args, product = problem(64, 72, 128)
    for name in sliced:
        args[name] = Placed(args.get(name), stride={"x": 256, "w": 192, "y": 80}[name], offset=8)
    assert_exact(kernel(**args)["y"], product)


@compiled(MM)
def test_the_stride_of_a_single_row_is_ignored(kernel):
    args, product = problem(1, 1, 72)
    call = kernel.bind(**args)
    call.set_strides("x", 3, 1)
    call.set_strides("w", -1, 1)
    call.set_strides("y", 0, 1 << 50)
    assert_exact(call.run()["y"], product)


@compiled(LIN)
@pytest.mark.parametrize("name", ["x", "w", "y"])
def test_a_misaligned_matrix_is_refused_by_name(kernel, name):
    for placed in (Placed(1, offset=1), Placed(1, stride=65)):
        assert names(kernel.bind(**{name: placed}).refusal(), name, "16 bytes")
        assert_exact(kernel()["y"], 65)


@compiled(LIN)
def test_a_vector_needs_only_the_alignment_of_an_element(kernel):
    assert_exact(kernel(b=Placed(1, offset=1))["y"], 65)


@compiled(LIN)
@pytest.mark.parametrize(
    ("field", "value"), [("M", -1), ("K", 1 << 31), ("N", 1 << 32 | 8), ("b", None), ("y", None)]
)
def test_a_bad_size_or_null_tensor_is_refused_by_name(kernel, field, value):
    call = kernel.bind()
    setattr(call.args, field, value)
    assert names(call.refusal(), field)


@compiled(RESIDUAL)
@pytest.mark.parametrize(("other", "rows"), [("x", 0), ("w", 0), ("r", 1)])
def test_an_output_that_overlaps_an_input_is_refused(kernel, other, rows):
    call = kernel.bind(M=256, N=256, K=256, r=2)
    call.args.y = call.tensors[other].address + rows * 256 * 2
    assert names(call.refusal(), "y", other)


@compiled(RESIDUAL)
def test_an_output_may_be_exactly_its_elementwise_input(kernel):
    r = kernel.bind(M=256, N=256, K=256, r=2).tensors["r"]
    assert_exact(kernel(M=256, N=256, K=256, r=r, y=r)["y"], 258)


def in_place(layout):
    matrix = f"f16[M, N] {layout}"
    return source("y = x @ w + r; z = r", f"r: {matrix}", f"y: {matrix}, z: {matrix}")


@compiled_for("layout", ["row_major", "col_major"], in_place)
def test_in_place_at_ragged_sizes_reads_each_element_before_writing_it(kernel, layout):
    args, product = problem(389, 301, 24)
    r = kernel.bind(**args, r=ints(389, 301)).tensors["r"]
    results = kernel(**args, r=r, y=r)
    assert_exact(results["y"], product + ints(389, 301))
    assert_exact(results["z"], ints(389, 301))


@compiled(RESIDUAL)
def test_an_output_with_stride_zero_is_refused(kernel):
    assert names(kernel.bind(y=Placed(stride=0)).refusal(), "y")


@compiled(RESIDUAL)
@pytest.mark.parametrize("name", ["x", "w", "r"])
def test_an_input_with_stride_zero_repeats_its_row_or_is_refused(kernel, name):
    inputs = {"x": ints(200, 24), "w": ints(136, 24), "r": ints(200, 136)}
    inputs[name][:] = inputs[name][0]
    call = kernel.bind(M=200, N=136, K=24, **inputs | {name: Placed(inputs[name], stride=0)})
    if call.try_launch():
        assert names(call.refusal(), name, "stride")
    else:
        assert_exact(call.results()["y"], inputs["x"] @ inputs["w"].T + inputs["r"])


@compiled(RESIDUAL)
@pytest.mark.parametrize("name", ["x", "w", "r"])
def test_the_rows_of_an_input_may_overlap(kernel, name):
    inputs = {"x": ints(70, 24), "w": ints(40, 24), "r": ints(70, 40)}
    rows, length = inputs[name].shape
    inputs[name] = ints(8 * rows + length)[8 * np.arange(rows)[:, None] + np.arange(length)]
    results = kernel(M=70, N=40, K=24, **inputs | {name: Placed(inputs[name], stride=8)})
    assert_exact(results["y"], inputs["x"] @ inputs["w"].T + inputs["r"])
