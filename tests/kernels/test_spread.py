"""Rows that are wider than a tile, and meet across a cluster through distributed shared memory."""

import ctypes
import re

import numpy as np
import pytest
from builds import EVTC, Program, execute
from common import assert_exact, compiled, compiled_for, ints, problem, source

CENTRED = "h = x @ w + r; e = h - max(h, N); y = e - min(e, N) + sum(e, N); top = argmax(h, N)"


def centred(width, schedule="", body=CENTRED, options=()):
    text = source(body, "r: f32[M, N]", "y: f32[M, N], top: i32[M]", schedule)
    return Program(text, (f"-DN={width}", *options))


def check_centred(call_with, m, n):
    given, product = problem(m, n, 24)
    r = ints(m, n, seed=3)
    found, h = call_with(**given, r=r), product + r
    e = h - h.max(1, keepdims=True)
    assert_exact(found["y"], e - e.min(1, keepdims=True) + e.sum(1, keepdims=True))
    assert_exact(found["top"], h.argmax(1))


def plan_of(program):
    return execute(EVTC, "-", "--dump=plan", *program.options, input=program.source)


def launches_of(program):
    """Of each variant."""
    variants = re.split(r"^  variant ", plan_of(program), flags=re.M)[1:]
    return [
        len(re.findall(r"^    (?:gemm \[[^]]*\]:|row kernel)", text, re.M)) for text in variants
    ]


CASES = [
    (257, "tile(M=128); cooperative"),
    (500, "tile(M=64, N=128); cluster(M=2); pingpong"),
    (768, "tile(M=192, N=96); pingpong"),
    (2041, "tile(M=64)"),
]


@compiled_for("width, schedule", CASES, centred)
@pytest.mark.parametrize("m", [1, 450])
def test_a_cluster_finishes_its_rows_in_one_launch(kernel, program, width, schedule, m):
    assert launches_of(program) == [1]
    check_centred(kernel, m, width)


@compiled(
    Program(
        source(
            "h = i64(x @ w) << 33; y = i32((h - sum(h, N)) >> 33); last = argmin(h, N)",
            outputs="y: i32[B, M, H, N], last: i32[B, M, H] align(1)",
            operands="x: i8[B, M, K], w: i8[B, H, N=528, K]",
        ),
        ("--single",),
    )
)
def test_wide_states_cross_the_cluster_for_each_batch_and_head(kernel, program):
    x, w = ints(2, 140, 32, seed=1), ints(2, 3, 528, 32, seed=2)
    found = kernel(B=2, M=140, H=3, N=528, K=32, x=x, w=w)
    h = np.einsum("bmk,bhnk->bmhn", x, w)
    assert launches_of(program) == [2, 1], "the first, for very long sums, is short of registers"
    assert_exact(found["y"], h - h.sum(3, keepdims=True))
    assert_exact(found["last"], h.argmin(3))


@compiled(centred(300))
def test_few_rows_are_cut_instead_if_the_call_brings_a_workspace(kernel, program):
    def without_workspace(**given):
        call = kernel.bind(**given)
        assert call.args.workspace_size > 0
        call.args.workspace, call.args.workspace_size = None, 0
        return call.run()

    assert launches_of(program) == [2, 1]
    check_centred(kernel, 70, 300)
    check_centred(without_workspace, 70, 300)
    args = kernel.args_type(M=50_000, N=300, K=64)
    assert kernel.workspace_size(ctypes.byref(args)) == 0


@pytest.mark.parametrize(
    ("program", "launches"),
    [
        (centred(768, options=["-DM=16384"]), [1]),
        (centred(768, options=["-DM=16"]), [2]),
        (centred(768, body=f"invariant(M); {CENTRED}"), [1]),
        (centred(2049), [2]),
        (centred(768, "tile(N=128)"), [2]),
        (centred(768, options=["--target=sm_80"]), [2]),
    ],
    ids=["many", "few", "invariant", "too wide", "six blocks", "no clusters"],
)
def test_rows_are_cut_where_no_cluster_can_hold_them_or_they_are_few(program, launches):
    assert launches_of(program) == launches


def test_a_residual_is_fetched_for_the_first_pass_alone():
    code = execute(EVTC, "-", "-DN=768", "--single", input=centred(768).source)
    assert code.count("Wait for the subtile's inputs") == 1
    assert code.count("A pass over the tile") == 2


def test_a_softmax_takes_each_exponential_once():
    text = source("y = softmax(x @ w, N)")
    code = execute(EVTC, "-", "-DN=1000", "--single", input=text)
    assert len(re.findall(r"\bexp\w*\(", code.split(" epilogue(")[1])) == 1


def test_room_for_the_cluster_is_checked_before_any_launch():
    text = source("u = x + 1; y = softmax(bf16(u) @ w, N)", outputs="u: f32[M, K], y: f32[M, N]")
    code = execute(EVTC, "-", "-DN=1024", "--single", input=text)
    assert code.count("evt_launch(") == 2
    assert code.index('evt_check_cluster("k", &gpu, 8)') < code.index("evt_launch(")
