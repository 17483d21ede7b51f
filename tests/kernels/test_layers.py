"""Whole layers: GEMM kernels and row kernels that follow each other in one call."""

import ctypes
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import dtypes
import machine
import numpy as np
import pytest
from builds import EVTC, ROOT, BuildError, Program, execute
from cases import place_on
from common import assert_exact, compiled, compiled_for, ints, problem, source
from layers import noise, run_in_launches, with_guarded_workspace
from numpy import inf
from numpy.testing import assert_allclose

# For a test of the launcher's own choice of tile.
as_written = pytest.mark.parametrize("tiles", ["written"])


def one_tile(text):
    return Program(text, ("--single",))


def bf16(values):
    return dtypes.rounded("bf16", values)


# ---- No needless launch ----


@as_written
@compiled(
    source("y = argmax(x @ w, N)", "", "y: i32[M]", operands="x: bf16[M, K], w: bf16[N=8, K]")
)
@pytest.mark.parametrize("m", [200, 1])
def test_an_argmax_over_8_columns_takes_one_launch(kernel, m):
    args, product = problem(m, 8, 72)
    assert_exact(run_in_launches(kernel.bind(**args), 1)["y"], product.argmax(1))


@compiled((ROOT / "tests/bench/kernels/rms_quantise.evt").read_text())
@pytest.mark.parametrize(("m", "n"), [(9, 4096), (70, 139)])
def test_a_norm_with_a_quantiser_takes_one_launch(kernel, m, n):
    x, gamma = bf16(noise(m, n)), bf16(noise(n))
    found = run_in_launches(kernel.bind(M=m, N=n, x=x, gamma=gamma), 1)
    h = x / np.sqrt(np.mean(np.float64(x) ** 2, 1, keepdims=True) + 1e-6) * gamma
    scale = np.abs(h).max(1, keepdims=True) / 448
    assert_allclose(found["scale"], scale[:, 0], rtol=1e-5)
    ends = [dtypes.rounded("e4m3", np.abs(h) / scale * (1 + error)) for error in (-1e-5, 1e-5)]
    assert_exact(found["y"], np.sign(h) * np.clip(np.abs(found["y"]), *ends))


# A dimension I is a union in the header, which Kernel cannot read.
MLP = re.sub(r"\bI\b", "H", (ROOT / "examples/mlp.evt").read_text())


@compiled(MLP)
@pytest.mark.parametrize(("m", "d", "i"), [(70, 136, 200), (1, 8, 8)])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_gated_mlp_takes_three_launches(kernel, m, d, i, in_place):
    """x is 1 or -1 and so its own norm, and no gate is near enough 0 for silu to round."""
    x, g = np.where(ints(m, d) > 0, 1.0, -1.0), ints(d)
    up, down = ints(2, i, d) * np.reshape([256, 1], (2, 1, 1)), ints(d, i)
    call = kernel.bind(M=m, D=d, H=i, P=2, x=x, g=g, up=up, down=down)
    workspace = with_guarded_workspace(call)
    place_on(call, **{"y": "x"} if in_place else {})
    gate, value = (x * g) @ up.swapaxes(1, 2)
    gated = bf16(np.maximum(gate, 0) * value)
    assert (np.abs(gated) @ np.abs(down).T).max() < 256 << 24, "the sums would round"
    assert_exact(run_in_launches(call, 3)["y"], bf16(np.float32(gated @ down.T + x)))
    assert not workspace.is_untouched()


# ---- The workspace ----

CHAIN = source(
    "a = bf16(x - max(x, K)); b = bf16(a @ w); c = bf16(b - min(b, N)); y = c @ w",
    "",
    "y: f32[M, K]",
    "tile(M=64); stages(2)",
    operands="x: bf16[M, K], w: bf16[N, K]",
)


@compiled(CHAIN)
@pytest.mark.parametrize(("m", "n", "k"), [(70, 136, 8), (70, 3, 200), (1, 1, 1)])
def test_arrays_that_no_launch_needs_together_share_a_slot(kernel, m, n, k):
    """a and c do, though either may be the larger."""
    args, _ = problem(m, n, k)
    call = kernel.bind(**args)
    workspace = with_guarded_workspace(call)
    a_bytes, b_bytes = (2 * m * (-(-length // 8) * 8) for length in (k, n))
    assert call.args.workspace_size == max(a_bytes, b_bytes) + b_bytes
    x, w = args["x"], args["w"]
    b = bf16((x - x.max(1, keepdims=True)) @ w.T)
    assert_exact(run_in_launches(call, 4)["y"], bf16(b - b.min(1, keepdims=True)) @ w)
    assert not workspace.is_untouched()


@compiled(CHAIN)
@pytest.mark.parametrize("empty", ["N", "M", "K"])
def test_a_chain_with_an_empty_size(kernel, empty):
    assert_exact(kernel(**{empty: 0})["y"], 0)


# ---- A tile for each GEMM kernel ----


def kernels_run(call):
    """The simulator lists them for each thread."""

    def run():
        call.launch()
        listed = machine.runtime.evt_sim_kernels_run
        listed.restype = ctypes.POINTER(ctypes.c_char_p)
        return [name.decode() for name in itertools.takewhile(bool, listed())]

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


@as_written
@compiled(source("h = bf16(x @ w); y = h @ v", "v: bf16[R, N]", "y: f32[M, R]"))
@pytest.mark.parametrize(
    ("m", "n", "r", "taken"), [(130, 8, 9000, "tiny wide"), (130, 9000, 8, "wide tiny")]
)
def test_two_products_of_one_call_take_different_tiles(kernel, m, n, r, taken):
    args, h = problem(m, n, 8)
    v = ints(r, n)
    call = kernel.bind(**args, R=r, v=v)
    if machine.GPU:
        call.launch()
    else:
        assert [name.split("_")[0] for name in kernels_run(call)] == taken.split()
    assert_exact(call.results()["y"], h @ v.T)


@as_written
@compiled(source("invariant(M); y = max(x @ w, N) + sum(r, R)", "r: f32[M, R]", "y: f32[M]"))
def test_the_choice_of_tile_leaves_an_invariant_sum_its_order(kernel):
    """Each tile leaves a part of the maximum, and one team takes those and the sum."""
    r = noise(130, 60)
    whole = kernel(M=130, N=4200, K=8, R=60, x=0, r=r)["y"]
    assert_allclose(whole, np.float64(r).sum(1), atol=1e-6 * np.abs(r).sum(1).max())
    assert_exact(kernel(M=16, N=4200, K=8, R=60, x=0, r=r[7:23])["y"], whole[7:23])


# ---- Rows that no tile holds ----

NORMS = "p = softmax(v, N); y = layer_norm(v, N, 0)", "p: f32[M, N], y: f32[M, N]"
FRONTS = {
    "alone": source(f"v = r; {NORMS[0]}", "", NORMS[1], operands="r: f32[M, N]"),
    "after a product": one_tile(
        source(f"invariant(M); v = x @ w + r; {NORMS[0]}", "r: f32[M, N]", NORMS[1])
    ),
}
with_and_without_a_product = compiled_for("front", FRONTS, FRONTS.get)


def norms_of(kernel, front, v):
    """A product adds 64 to each element."""
    m, n = v.shape
    return kernel(M=m, N=n, r=v if front == "alone" else v - 64)


@with_and_without_a_product
def test_a_large_mean_does_not_cancel_a_long_row_s_variance(kernel, front):
    signs = np.resize([1, -1], (2, 1000))
    assert_allclose(norms_of(kernel, front, 10000 + signs)["y"], signs, rtol=1e-6)


@with_and_without_a_product
@pytest.mark.parametrize("n", [4097, 4104])
def test_chunks_of_nothing_but_minus_infinity_do_not_spoil_a_softmax(kernel, front, n):
    v = np.full((5, n), -inf)
    v[0, :2] = v[1, -2:] = v[2, [0, -1]] = 0
    v[4] = -3.4e38
    found = norms_of(kernel, front, v)["p"]
    assert_exact(found[:4], (v[:4] == 0) / 2)
    assert_allclose(found[4], 1 / n, rtol=1e-6)


@compiled(FRONTS["alone"])
def test_blocks_that_see_nothing_but_minus_infinity_do_not_spoil_a_softmax(kernel):
    v = np.full((3, 32776), -inf)
    v[0, :2] = v[1, -2:] = 0
    assert_exact(norms_of(kernel, "alone", v)["p"], (v == 0) / 2)


@compiled(FRONTS["after a product"])
def test_an_invariant_row_has_the_same_bits_after_a_cut(kernel):
    x, w, r = noise(70, 64), noise(300, 64) / 64, noise(70, 300)
    whole, part = (kernel(M=len(x[at]), N=300, x=x[at], w=w, r=r[at]) for at in np.s_[:, 66:67])
    for name, found in part.items():
        assert np.isfinite(found).all()
        assert_exact(found, whole[name][66:67], name)


@compiled(
    Program(
        source(
            "y = " + " + ".join(f"relu(f32(x @ w{i}))" for i in range(12)),
            operands="x: i8[M, K], " + ", ".join(f"w{i}: i8[N, K]" for i in range(12)),
        ),
        ("--target=sm_80",),
    )
)
def test_more_long_integer_sums_than_a_tile_holds_take_several_launches(kernel):
    x, weights = ints(20, 48), {f"w{i}": ints(24, 48, seed=i) for i in range(12)}
    found = kernel(M=20, N=24, K=48, x=x, **weights)["y"]
    assert_exact(found, sum(np.maximum(x @ w.T, 0) for w in weights.values()))


def test_a_suggested_schedule_suits_a_later_gemm_that_cannot_use_tma():
    def program(schedule):
        body = "y = dot(v, bf16(x @ w), M, N)"
        return source(body, "v: bf16[N, M, Y] align(1)", "y: f32[Y]", schedule or " ")

    with pytest.raises(BuildError) as refusal:
        execute(EVTC, "-", input=program("tile(M=192, N=32); stages(60)"))
    suggested = re.search(r"this would fit: schedule \{ (.*) \}", str(refusal.value))[1]
    assert "error" not in execute(EVTC, "-", "--dump=tensors", input=program(suggested))
