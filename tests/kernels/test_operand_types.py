"""Products of FP8, 8-bit integers and tf32: what is exact, and how close the rest comes."""

from dataclasses import replace

import dtypes
import numpy as np
import pytest
from cases import AMPERE, HOPPER, TARGETS, Case, each_case, for_target
from common import assert_exact, compiled_for, source
from machine import GPU
from sparse import Sparse, pruned

SIZES = {"M": 70, "N": 83, "K": 300}


def product(x, w, layouts="MK NK", schedule="", allow="", targets=TARGETS):
    left, right = layouts.split()
    return Case(
        f"(x: {x}[{', '.join(left)}], w: {w}[{', '.join(right)}], p: i8[M])"
        " -> (y: f32[M, N], s: f32[N])",
        f"{allow and f'allow({allow}); '}y = x @ w * p; s = sum(y, M)",
        lambda x, w, p: (y := np.einsum(f"{left},{right},M->MN", x, w, p), y.sum(0)),
        SIZES,
        schedule,
        targets,
    )


def quantised(x, w):
    h = x @ w.T
    return h * 8, h / 2, h, abs(h).max()


PRODUCTS = {
    "e4m3": product("e4m3", "e4m3"),
    "e5m2_e4m3_swapped": product("e5m2", "e4m3", schedule="tile(M=24, N=64, K=64)"),
    "e4m3_e5m2_fast": product("e4m3", "e5m2", allow="fast_accum"),
    "e5m2_long_steps": product("e5m2", "e5m2", schedule="tile(M=64, N=40, K=256); stages(2)"),
    "e4m3_short_steps": product("e4m3", "e4m3", schedule="tile(M=128, N=24, K=32)"),
    "i8_u8": product("i8", "u8"),
    "u8_i8_swapped": product("u8", "i8", schedule="tile(M=24, N=64, K=64)"),
    "tf32": product("tf32", "tf32"),
    "tf32_swapped": product("tf32", "tf32", schedule="tile(M=24, N=64, K=16)"),
    # Hopper has no other main loop for these than sm_80's.
    "e4m3_across": product("e4m3", "e5m2", "KM KN", targets=(HOPPER,)),
    "i8_across": product("i8", "u8", "MK KN", targets=(HOPPER,)),
    "e4m3_split": product("e4m3", "e4m3", schedule="tile(M=24, N=64, K=64); split_k(3)"),
    "i8_split_further_than_it_is_long": product("i8", "i8", schedule="tile(K=128); split_k(4)"),
    "a_gate": Case(
        "(x: e4m3[M, K], w: e4m3[P=2, N, K]) -> (y: f32[M, N])",
        "h = x @ w; y = relu(h[P=0]) * h[P=1]",
        lambda x, w: np.maximum(x @ w[0].T, 0) * (x @ w[1].T),
        SIZES,
    ),
    "integers_too_wide_for_one_wgmma": Case(
        "(x: i8[M, K], w: i8[P=3, N, K]) -> (y: f32[M, N])",
        "h = x @ w; y = maximum(h[P=0], h[P=1]) - abs(h[P=2])",
        lambda x, w: np.maximum(x @ w[0].T, x @ w[1].T) - abs(x @ w[2].T),
        SIZES,
        "tile(M=128, N=24)",
    ),
    "three_types_in_one_kernel": Case(
        "(x: i8[M, K], w: i8[N, K], d: bf16[M, R], u: bf16[N, R], e: e4m3[M, K], f: e4m3[N, K])"
        " -> (y: f32[M, N])",
        "y = x @ w * 0.5 + (d @ u + e @ f)",
        lambda x, w, d, u, e, f: x @ w.T * 0.5 + d @ u.T + e @ f.T,
        SIZES | {"R": 24},
    ),
    "bytes_out": Case(
        "(x: e4m3[M, K], w: e4m3[N, K]) -> (q: e4m3[M, N], i: i8[M, N], u: u8[M, N], most: f32[])",
        "h = x @ w; q = h * 8; i = h / 2; u = h; most = max(abs(h), M, N)",
        quantised,
        SIZES,
    ),
}


@each_case(PRODUCTS)
def test_is_exact(kernel, case):
    case.check(kernel)


@each_case({name: PRODUCTS[name] for name in ("e4m3", "i8_u8", "three_types_in_one_kernel")})
def test_a_sum_may_be_empty_or_shorter_than_one_instruction(kernel, case):
    for k in (0, 1, 129):
        case.check(kernel, {"M": 9, "N": 11, "K": k})


def plain(x, w, target, y="f32", body="y = x @ w"):
    return for_target(source(body, outputs=f"y: {y}[M, N]", operands=f"x: {x}, w: {w}"), target)


# ---- Integers ----


def integer_product(x, w, target):
    return plain(f"{x}[M, K]", f"{w}[N, K]", target, "i32")


INTEGERS = compiled_for(
    "x, w, target",
    [(x, w, target) for x, w in [("u8", "u8"), ("i8", "i8"), ("u8", "i8")] for target in TARGETS],
    integer_product,
)


def extreme(dtype, *shape):
    """Near the end of the type's range that is furthest from 0."""
    offsets = np.random.default_rng(shape).integers(0, 4, shape)
    return 255 - offsets if dtype == "u8" else offsets - 128


@INTEGERS
def test_integer_sums_are_exact_where_f32_is_not(kernel, x, w, target):
    x, w = extreme(x, 9, 2000), extreme(w, 11, 2000)
    wanted = x @ w.T
    assert (wanted.astype(np.float32) != wanted).any()
    assert_exact(kernel(M=9, N=11, K=2000, x=x, w=w)["y"], wanted)


def narrow_integer_product(target):
    body = "y = x @ w; schedule { tile(M=64, N=8, K=128) }"
    return plain("u8[M, K]", "u8[N, K]", target, "i32", body)


@compiled_for("target", TARGETS, narrow_integer_product)
def test_an_integer_sum_wraps(kernel, target):
    k = 140_000 if GPU else 34_000
    x, w = extreme("u8", 3, k), extreme("u8", 5, k)
    assert (x @ w.T > 2**31).all()
    assert_exact(kernel(M=3, N=5, K=k, x=x, w=w)["y"], (x @ w.T).astype(np.int32))


# ---- tf32 ----


def tf32_product(x, w, target):
    return plain(f"tf32[{', '.join(x)}]", f"tf32[{', '.join(w)}]", target)


@compiled_for(
    "x, w, target",
    [(x, w, target) for x in ("MK", "KM") for w in ("NK", "KN") for target in TARGETS],
    tf32_product,
)
def test_tf32_operands_are_rounded_to_nearest(kernel, x, w, target):
    """They are placed as f32, so that the test does not round them first."""
    for name in "xw":
        for value, nearest in [(1 + 3 / 4096, 1 + 1 / 1024), (-1 - 1 / 4096, -1)]:
            call = kernel.bind(K=8)
            call.tensors[name].dtype = "f32"
            call.tensors[name].write(value)
            assert_exact(call.run()["y"], 8 * nearest, f"y for {name}={value}")


# ---- FP8 sums ----


def fp8_product(form, accumulation):
    """`invariant` keeps a long sum in one piece."""
    allow = "allow(fast_accum); invariant(M); " if accumulation == "fast" else ""
    w = "e4m3[N, K] sparse" if form == "sparse" else "e4m3[N, K]"
    return plain("e4m3[M, K]", w, AMPERE if form == AMPERE else HOPPER, body=f"{allow}y = x @ w")


FORMS = ["dense", "sparse", AMPERE]


def multiply(kernel, x, w):
    packed = Sparse("e4m3", w) if kernel.inputs[1].sparse else w
    return kernel(M=len(x), N=len(w), K=x.shape[1], x=x, w=packed)["y"]


@compiled_for("form, accumulation", [(form, "promoted") for form in FORMS], fp8_product)
def test_small_terms_after_a_large_one_are_not_lost(kernel, form, accumulation):
    """The zeros fill the longest stretch that may stay in the tensor core."""
    x = np.ones((8, 4096))
    x[:, : 512 if form == "sparse" else 128] = 0
    x[:, 0] = 256
    w = x * np.tile([1, 0, 1, 0], 1024) if form == "sparse" else x
    assert_exact(multiply(kernel, x, w), {"sparse": 67328}.get(form, 69504))


# An H100's tensor cores lose 3.5% of these sums, or 0.02% if they are promoted every 128 terms.
# Promotion every 512 may lose four times that.
LOSSES = [
    ("dense", "promoted", 0, 0.0004),
    ("sparse", "promoted", 0, 0.0016),
    (AMPERE, "promoted", 0, 0.0004),
    ("dense", "fast", 0.005, 0.06),
    ("sparse", "fast", 0.005, 0.06),
    (AMPERE, "fast", 0, 0.06),  # how coarse mma.sync is depends on the card
]


@compiled_for("form, accumulation, least, most", LOSSES, lambda *case: fp8_product(*case[:2]))
def test_the_loss_in_a_long_sum_of_one_sign(kernel, form, accumulation, least, most):
    random = np.random.default_rng(0)
    x, w = (dtypes.rounded("e4m3", random.random((size, 4096))) for size in (9, 11))
    w = pruned(w)
    loss = abs(1 - multiply(kernel, x, w) / (x @ w.T))
    assert least <= loss.min() and loss.max() <= most


@each_case({"e4m3": replace(PRODUCTS["e4m3"], sizes={"M": 9, "N": 11, "K": 300})})
@pytest.mark.parametrize("at", [0, 299])
def test_an_fp8_nan_spoils_only_its_own_row(kernel, case, at):
    x = np.ones((9, 300))
    x[4, at] = np.nan
    case.check(kernel, x=x)
