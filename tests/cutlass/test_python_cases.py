"""The maths of each case in NVIDIA/cutlass's test/python/cutlass/evt, under the case's own name.

As there, the product is a batch of row-major f16 matrices.
"""

import math

import numpy as np
import pytest
from oracle_check import assert_agree, run

OPERANDS = "a: f16[L, M, K], b: f16[L, K, N]"
C, D, F = "c: f16[L, M, N]", "d: f16[L, M, N]", "f: f16[L, M, N]"
SCALARS = {"alpha": 1.25, "beta": 0.75, "gamma": 2}
RAGGED = {"L": 3, "M": 136, "N": 264, "K": 72}
# Here many a row is all negative, so a zero from outside the tensor would win a maximum.
TINY = {"L": 3, "M": 2, "N": 3, "K": 72}
both_sizes = pytest.mark.parametrize("sizes", [RAGGED, TINY], ids=["ragged", "tiny"])


@pytest.fixture
def check(tmp_path):
    """`body` and `oracle` both call the product acc. The scalars that `body` names are declared."""

    def check(inputs, outputs, body, oracle, sizes=RAGGED, operands=OPERANDS, warning=""):
        scalars = {name: value for name, value in SCALARS.items() if name in body}
        parameters = ", ".join([operands, *inputs, *(f"{name}: f32" for name in scalars)])
        path = tmp_path / "k.evt"
        path.write_text(
            f"kernel k({parameters}) -> ({', '.join(outputs)}) {{\n  acc = a @ b\n  {body}\n}}\n"
        )
        arguments, results, warnings = run(path, tmp_path, sizes | scalars)
        assert warning in warnings if warning else not warnings
        a, b = arguments.pop("a"), arguments.pop("b")
        acc = a @ np.expand_dims(b, tuple(range(b.ndim - 2, a.ndim - 2)))
        assert_agree(results, oracle(acc=acc, **arguments))

    return check


# ---- Compute ----


def test_arith(check):
    check(
        [C],
        [D],
        "d = (alpha * (acc + c) - gamma) / beta",
        lambda acc, c, alpha, beta, gamma: {"d": (alpha * (acc + c) - gamma) / beta},
    )


def test_func_call(check):
    check(
        [C],
        [D],
        "d = beta * (c + relu(alpha + acc)) + gamma",
        lambda acc, c, alpha, beta, gamma: {"d": beta * (c + (alpha + acc).clip(0)) + gamma},
    )


def test_func_call2(check):
    check(
        [C],
        [D],
        "d = maximum(0, alpha * acc + beta * c)",
        lambda acc, c, alpha, beta: {"d": (alpha * acc + beta * c).clip(0)},
    )


def test_tanh_sigmoid_gelu_and_exp(check):
    def oracle(acc):
        cdf = (1 + np.vectorize(math.erf)(acc / math.sqrt(2))) / 2
        return {"t": np.tanh(acc), "s": 1 / (1 + np.exp(-acc)), "g": acc * cdf, "e": np.exp(acc)}

    outputs = [f"{name}: f16[L, M, N]" for name in "tsge"]
    check([], outputs, "t = tanh(acc); s = sigmoid(acc); g = gelu(acc); e = exp(acc)", oracle)


# ---- Load ----


@pytest.mark.parametrize(
    "shared_dims, own_dims, shared_index, own_index",
    [
        pytest.param("M, N", "L, M, N", np.s_[:], np.s_[:], id="tensor_load"),
        pytest.param("N", "L, N", np.s_[:], np.s_[:, None], id="row_broadcast"),
        pytest.param("M", "L, M", np.s_[:, None], np.s_[:, :, None], id="column_broadcast"),
    ],
)
def test_load(check, shared_dims, own_dims, shared_index, own_index):
    check(
        [C, f"common: f16[{shared_dims}]", f"own: f32[{own_dims}]"],
        [D],
        "d = acc + c + common + own",
        lambda acc, c, common, own: {"d": acc + c + common[shared_index] + own[own_index]},
    )


def test_scalar_broadcast(check):
    check(
        [C, "own: f32[L]"],
        [D],
        "d = acc + c + alpha + own",
        lambda acc, c, alpha, own: {"d": acc + c + alpha + own[:, None, None]},
    )


# ---- Store ----


def test_invalid_store_is_valid_here(check):
    """On Sm90, CUTLASS refuses to read D."""
    check([], [D, F], "d = acc; f = d + 1", lambda acc: {"d": acc, "f": acc + 1})


@both_sizes
@pytest.mark.parametrize(
    "over, axes, own_dims, overall_dims",
    [
        pytest.param("N", (2,), "L, M", "M", id="col_reduce"),
        pytest.param("M", (1,), "L, N", "N", id="row_reduce"),
        pytest.param("M, N", (1, 2), "L", "", id="scalar_reduce"),
    ],
)
def test_reduce(check, sizes, over, axes, own_dims, overall_dims):
    def oracle(acc, c, alpha):
        return {
            "d": alpha * acc + c,
            "own": acc.max(axes),
            "overall": (alpha * acc).max((0, *axes)),
        }

    check(
        [C],
        [D, f"own: f32[{own_dims}]", f"overall: f32[{overall_dims}]"],
        f"d = alpha * acc + c; own = max(acc, {over}); overall = max(alpha * acc, L, {over})",
        oracle,
        sizes,
    )


# ---- Layout ----


@pytest.mark.parametrize(
    "dims, axes",
    [
        # permute_1 transposes its inputs and then transposes their sum back, which is aux_store.
        pytest.param("L, M, N", (0, 1, 2), id="aux_store_and_permute_1"),
        pytest.param("L, N, M", (0, 2, 1), id="permute_2"),
        pytest.param("M, L, N", (1, 0, 2), id="permute_3"),
    ],
)
def test_permute(check, dims, axes):
    check(
        [f"c: f16[{dims}]"],
        [f"d: f16[{dims}]", F],
        "f = alpha * acc; d = f + c",
        lambda acc, c, alpha: {"d": alpha * acc.transpose(axes) + c, "f": alpha * acc},
    )


def test_reshape(check):
    """A matrix with one element for each row of the product."""
    check(
        ["e: f16[G, R]"],
        ["d: f16[L, G, R, N]"],
        "d = alpha * acc + e",
        lambda acc, e, alpha: {"d": alpha * acc + e[:, :, None]},
        {"L": 3, "G": 5, "R": 32, "N": 136, "K": 72},
        "a: f16[L, G, R, K], b: f16[L, K, N]",
    )


def test_reshape2(check):
    """The batch has two dimensions."""
    check(
        ["e: f16[G, L, N]"],
        ["d: f16[G, L, M, N]"],
        "d = alpha * acc + e",
        lambda acc, e, alpha: {"d": alpha * acc + e[:, :, None]},
        RAGGED | {"G": 2, "N": 136},
        "a: f16[G, L, M, K], b: f16[G, L, K, N]",
    )


# ---- Mixed ----


def test_same_variable_used_multiple_times(check):
    check(
        [],
        [D, F],
        "f = relu(acc); d = f + f",
        lambda acc: {"d": 2 * acc.clip(0), "f": acc.clip(0)},
    )


def test_no_lca(check):
    """One branch leads to no output."""
    check(
        ["bias: f16[M]"],
        [D],
        "e = relu(acc); dead_end = e + bias; d = (e + 2) + e",
        lambda acc, bias: {"d": 2 * acc.clip(0) + 2},
        warning="dead_end",
    )


def dag_oracle(acc, c, aux, per_row, per_column, alpha, beta):
    f = alpha * acc + beta * c + aux
    e = (f + 1).clip(0) + per_row[:, None] + per_column
    f_max = f.reshape(-1, len(per_column)).max(0)
    e_max = e.max(-1).reshape(-1, len(per_row)).max(0)
    return {"d": e + f, "f": f, "f_max": f_max, "e_max": e_max}


# The cases after the first three repeat the maths under Ampere's options. Where those split K,
# among warps or by stream-K, these split it among blocks.
@pytest.mark.parametrize(
    "dtype, sizes, schedule",
    [
        pytest.param("f16", RAGGED, "", id="ragged"),
        pytest.param("f16", TINY, "", id="tiny"),
        pytest.param("f16", {"M": 136, "N": 264, "K": 72}, "", id="no_batch"),
        pytest.param("f32", RAGGED | {"M": 135, "N": 141}, "", id="float"),
        pytest.param("f16", RAGGED, "stages(2)", id="stage2"),
        pytest.param("f16", RAGGED, "tile(M=128, N=128); split_k(2)", id="partition_k"),
        pytest.param(
            "f16",
            RAGGED | {"N": 136, "K": 960},
            "tile(M=128, N=128, K=32); stages(3); split_k(3)",
            id="stream_k",
        ),
    ],
)
def test_mixed_dag(check, dtype, sizes, schedule):
    batch = "L, " if "L" in sizes else ""
    matrix = f"{dtype}[{batch}M, N]"
    operand = "tf32" if dtype == "f32" else dtype
    body = f"""f = alpha * acc + beta * c + aux
  e = relu(f + 1) + per_row + per_column
  d = e + f
  f_max = max(f, {batch}M)
  e_max = max(e, {batch}N)"""
    check(
        [f"c: {matrix}", f"aux: {matrix}", f"per_row: {dtype}[M]", f"per_column: {dtype}[N]"],
        [f"d: {matrix}", f"f: {matrix}", "f_max: f32[N]", "e_max: f32[M]"],
        body + (f"\n  schedule {{ {schedule} }}" if schedule else ""),
        dag_oracle,
        sizes,
        f"a: {operand}[{batch}M, K], b: {operand}[{batch}K, N]",
        "wgmma" if operand == "tf32" else "",
    )
