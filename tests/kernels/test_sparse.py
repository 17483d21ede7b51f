"""2:4 sparse operands, with a pattern of their own in every group."""

import dtypes
import numpy as np
import pytest
from builds import ROOT
from cases import HOPPER, Case, each_case
from common import assert_exact, compiled, compiled_for, source
from machine import GPU
from numpy import einsum
from sparse import Sparse, pack
from strided import holding

SIZES = {"M": 50, "N": 139, "K": 420}
VECTOR = {"M": 50, "K": 420}


def on_hopper(signature, body, oracle, sizes, schedule=""):
    return Case(signature, body, oracle, sizes, schedule, (HOPPER,))


def linear(x="e4m3[M, K]", w="e4m3[N, K] sparse", schedule="", allow=""):
    return on_hopper(
        f"(x: {x}, w: {w}, b: f32[N], p: f32[M]) -> (y: f32[M, N], s: f32[M])",
        f"{allow and f'allow({allow}); '}y = x @ w * p + b; s = max(y, N)",
        lambda x, w, b, p: (y := x @ w.T * p[:, None] + b, y.max(1, initial=-np.inf)),
        SIZES,
        schedule,
    )


def gated_groups(x, w):
    h = einsum("mk,phdk->pmhd", x, w)
    return h[0] * h[1] - abs(h[0]).max(2, keepdims=True)


RING = "tile(N=64, M=24, K=128); stages(2)"

CASES = {
    "chosen": linear(),
    "fast": linear(allow="fast_accum"),
    "first_operand": linear("e5m2[M, K] sparse", "e4m3[N, K]"),
    "short_ring": linear(schedule=f"{RING}; cluster(M=1); pingpong"),
    "short_ring_fast": linear(schedule=f"{RING}; cluster(N=2); cooperative", allow="fast_accum"),
    "shared_metadata": linear(schedule="tile(N=192, M=16, K=256); cluster(M=2)"),
    "two_slabs_each": linear(schedule="tile(N=256, M=24, K=128); cooperative"),
    "split": linear(schedule=f"{RING}; split_k(3)"),
    "vector": on_hopper(
        "(x: e4m3[M, K], w: e4m3[K] sparse) -> (y: f32[M])", "y = x @ w", lambda x, w: x @ w, VECTOR
    ),
    "picked_vector": on_hopper(
        "(x: e4m3[M, K], w: e4m3[P=2, K] sparse) -> (y: f32[M])",
        "y = x @ w[P=1]",
        lambda x, w: x @ w[1],
        VECTOR,
    ),
    "column_major": on_hopper(
        "(x: e4m3[M, K], w: e5m2[N, K] sparse, r: bf16[M, N]) -> (y: bf16[M, N] col_major)",
        "y = x @ w + r",
        lambda x, w, r: x @ w.T + r,
        SIZES,
    ),
    "interleaved_gate": on_hopper(
        "(x: e4m3[M, K], w: e4m3[N, P=2, K] sparse) -> (y: f32[M, N])",
        "h = x @ w; y = relu(h[P=0]) * h[P=1]",
        lambda x, w: np.maximum(x @ w[:, 0].T, 0) * (x @ w[:, 1].T),
        SIZES | {"N": 75},
    ),
    "gated_groups": on_hopper(
        "(x: e4m3[M, K], w: e4m3[P=2, H, D=48, K] sparse) -> (y: f32[M, H, D])",
        "allow(fast_accum); h = x @ w; y = h[P=0] * h[P=1] - max(abs(h[P=0]), D)",
        gated_groups,
        {"M": 50, "H": 3, "K": 292},
    ),
    "experts": on_hopper(
        "(x: e4m3[E, M, K], w: e4m3[E, N, K] sparse) -> (y: f32[E, M, N])",
        "y = x @ w",
        lambda x, w: einsum("emk,enk->emn", x, w),
        {"E": 3, "M": 21, "N": 37, "K": 164},
    ),
    "a_vector": on_hopper(
        "(x: e4m3[K], w: e4m3[N, K] sparse) -> (y: f32[N])",
        "y = x @ w",
        lambda x, w: w @ x,
        {"N": 139, "K": 420},
    ),
    "on_both_sides": on_hopper(
        "(x: e4m3[M, K], w: e4m3[N, K] sparse, u: e4m3[M, R] sparse, v: e4m3[N, R])"
        " -> (y: f32[M, N])",
        "y = (x @ w) * (u @ v)",
        lambda x, w, u, v: (x @ w.T) * (u @ v.T),
        {"M": 21, "N": 37, "K": 164, "R": 36},
    ),
    "reduced_two_ways": on_hopper(
        "(x: e4m3[M, K], w: e4m3[G=4, D=32, K] sparse) -> (y: f32[M, G, D])",
        "h = x @ w; y = h - max(h, G) - max(h, D)",
        lambda x, w: (
            (h := einsum("mk,gdk->mgd", x, w)) - h.max(1, keepdims=True) - h.max(2, keepdims=True)
        ),
        {"M": 21, "K": 164},
    ),
    "beside_a_dense_product": on_hopper(
        "(x: e4m3[M, K], w: e4m3[N, K] sparse, d: bf16[M, R], u: bf16[N, R]) -> (y: f32[M, N])",
        "y = x @ w + d @ u",
        lambda x, w, d, u: x @ w.T + d @ u.T,
        SIZES | {"R": 24},
    ),
}


@each_case(CASES)
def test_is_exact(kernel, case, monkeypatch):
    monkeypatch.setenv("EVT_SIM_SMS", "1")
    case.check(kernel)


@each_case({name: CASES[name] for name in ("short_ring", "short_ring_fast")})
def test_a_sum_may_end_anywhere_in_a_slab_or_between_promotions(kernel, case):
    for k in range(0, 1160, 4) if GPU else (0, 4, 28, 36, 64, 128, 132, 512, 516, 1028):
        case.check(kernel, {"M": 9, "N": 11, "K": k})


@each_case({name: CASES[name] for name in ("chosen", "fast")})
def test_many_long_tiles_are_exact_every_time(kernel, case):
    """A metadata register that is reloaded too early spoils only the odd run."""
    call, values = case.bind(kernel, {"M": 1031, "N": 2051, "K": 2052} if GPU else {"K": 2052})
    case.verify(call, values)
    first = call.results()["y"]
    for run in range(50 if GPU else 0):
        call.tensors["y"].write(None)
        assert_exact(call.run()["y"], first, f"run {run}")


LINEAR = compiled(
    source("y = x @ w + b", "b: f32[N]", operands="x: e4m3[M, K], w: e4m3[N, K] sparse")
)


@LINEAR
def test_negative_zeros_a_ragged_sum_and_a_bias_along_the_sparse_side(kernel):
    w = Sparse("e4m3", np.tile([-0.0, 1, -0.0, 2], (72, 40)))
    assert_exact(kernel(N=72, K=160, w=w, b=np.arange(72))["y"], 120 + np.arange(72))


@LINEAR
def test_a_group_may_give_its_two_places_in_either_order(kernel):
    places = [(a, b) for a in range(4) for b in range(4) if a != b]
    dense, meta = np.zeros((len(places), 8, 4)), np.zeros((64, 16), np.uint8)
    for row, (first, second) in enumerate(places):
        dense[row, :, first], dense[row, :, second] = 1, 2
        meta[row, :4] = 0x11 * (first | second << 2)
    w = holding("u8", dtypes.encode("e4m3", np.tile([1.0, 2.0], (len(places), 8))))
    w.meta = holding("u8", meta)
    y = kernel(M=32, N=len(places), K=32, x=np.eye(32), w=w, b=0)["y"]
    assert_exact(y, dense.reshape(-1, 32).T)


@LINEAR
def test_bad_sparse_arguments_are_refused_by_name(kernel):
    def refusal(**changes):
        call = kernel.bind(w=Sparse("e4m3", np.zeros((8, 64))))
        for field, change in changes.items():
            setattr(call.args, field, change(call.args))
        return call.refusal()

    assert "w_meta is NULL" in refusal(w_meta=lambda args: None)
    assert "w_meta is at" in refusal(w_meta=lambda args: args.w_meta + 4)
    assert "y overlaps w_meta" in refusal(y=lambda args: args.w_meta)
    assert refusal(w=lambda args: args.w + 8).endswith("not a multiple of 16 bytes; move it")
    w = Sparse("e4m3", np.zeros((8, 64)))
    assert "K is 62, but w is sparse" in kernel.bind(K=62, w=w).refusal()


@LINEAR
def test_an_empty_sparse_operand_needs_no_memory(kernel):
    assert_exact(kernel(K=0, x=None, w=None, b=3)["y"], 3)
    assert kernel.bind(N=0, w=None, b=None, y=None).try_launch() == 0


# ---- Arrays from torchao's own compressor ----

GOLDEN = pytest.mark.parametrize("name", ["n8_k32", "n64_k128", "n99_k200"])


def golden_arrays(name):
    folder = ROOT / "tests/command/golden"
    return [np.load(folder / f"{name}_{part}.npy") for part in ("dense", "data", "meta")]


def with_format(attribute):
    return source(operands=f"x: e4m3[M, K], w: e4m3[N, K] {attribute}")


@compiled_for("attribute", ["sparse_2d_data_2d_metadata", "sparse_cutlass"], with_format)
@GOLDEN
def test_weights_that_torchao_packed_run_as_they_are(library, attribute, name):
    dense, data, meta = golden_arrays(name)
    w, (n, k) = holding("u8", data), dense.shape
    w.meta = holding("u8", meta)
    y = library.kernel()(M=k, N=n, K=k, x=np.eye(k), w=w)["y"]
    assert_exact(y, np.eye(k) @ dtypes.decode("e4m3", dense).T)  # a NaN spreads along its row
    assert ("deprecated" in library.messages) == (attribute == "sparse_cutlass")


@GOLDEN
def test_the_tests_own_packing_gives_the_same_arrays(name):
    dense, *wanted = golden_arrays(name)
    assert all(map(np.array_equal, pack(dense), wanted))
