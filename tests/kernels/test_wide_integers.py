"""An i64 keeps its 64 bits on every way through a kernel, and so does a sum that leaves i32."""

import numpy as np
import pytest
from builds import Program
from common import assert_exact, compiled, compiled_for, ints, problem, source
from sides import both_ways

M, N = 70, 300


def longs(*shape, seed=0):
    """Neighbours differ only in bits that a double lacks, or only in those that an i32 does."""
    high, low = (np.int64(ints(*shape, seed=seed + i)) for i in range(2))
    return (high << 60) + low


@both_ways(
    "y = i64(x @ w) + matrix + by_row + by_column + scalar + passed\n"
    "  copy = by_row; same = passed + 0",
    "matrix: i64[M, N], by_row: i64[M], by_column: i64[N], scalar: i64[], passed: i64",
    "y: i64[M, N], copy: i64[M], same: i64[]",
)
def test_an_i64_input_of_any_shape_is_read_whole(kernel, way):
    args, product = problem(M, N, 24)
    matrix, by_row, by_column = longs(M, N), longs(M), longs(N)
    found = kernel(
        **args, matrix=matrix, by_row=by_row, by_column=by_column, scalar=2**53 + 1, passed=2**40
    )
    assert_exact(
        found["y"], np.int64(product) + matrix + by_row[:, None] + by_column + (2**53 + 1 + 2**40)
    )
    assert_exact(found["copy"], by_row)
    assert_exact(found["same"], 2**40)


@compiled(
    source(
        "y = where(index(N) == label, x @ w, 0) + (index(N) < label)",
        "label: i64[M]",
        schedule="tile(M=64)",
    )
)
def test_an_index_is_compared_with_all_of_an_i64(kernel):
    label = np.array([3, 2**32 + 3, 3 - 2**32, -1, 2**31, 2**63 - 1, -(2**63), 0])[:, None]
    assert_exact(
        kernel(label=label[:, 0])["y"], 64 * (np.arange(8) == label) + (np.arange(8) < label)
    )


REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "argmax": np.argmax, "argmin": np.argmin}


@compiled_for(
    "name",
    REDUCTIONS,
    lambda name: source(
        f"v = i64(x @ w) + r; across = {name}(v, N); down = {name}(v, M); alone = {name}(r, N)",
        "r: i64[M, N]",
        "across: i64[M], down: i64[N], alone: i64[M]",
        "tile(M=64, N=40)",
    ),
)
def test_a_reduction_of_i64(kernel, name):
    (args, product), r = problem(M, N, 24), longs(M, N)
    found, reduce = kernel(**args, r=r), REDUCTIONS[name]
    assert_exact(found["across"], reduce(np.int64(product) + r, 1))
    assert_exact(found["down"], reduce(np.int64(product) + r, 0))
    assert_exact(found["alone"], reduce(r, 1))
    over_nothing = {"sum": 0, "max": -(2**63), "min": 2**63 - 1}.get(name, -1)
    assert_exact(kernel(N=0)["across"], over_nothing)


@both_ways(
    "v = i64(x @ w) + r; y = v - max(v, N) + argmin(v, N)",
    "r: i64[M, N=40]",
    "y: i64[M, N]",
)
def test_a_tile_uses_a_reduction_of_i64_again(kernel, way):
    (args, product), r = problem(M, 40, 24), longs(M, 40)
    v = np.int64(product) + r
    assert_exact(kernel(**args, r=r)["y"], v - v.max(1, keepdims=True) + v.argmin(1)[:, None])


@compiled(
    source(
        "y = sum(dot(x, w, C) * scale, G)",
        "scale: i64[M, G]",
        "y: i64[M, N]",
        operands="x: i8[M, G, C], w: i8[N, G, C]",
    )
)
def test_a_block_scale_may_be_an_i64(kernel):
    x, w, scale = ints(M, 3, 160), ints(24, 3, 160), longs(M, 3)
    wanted = np.einsum("mgc,ngc,mg->mn", np.int64(x), np.int64(w), scale)
    assert_exact(kernel(M=M, N=24, G=3, C=160, x=x, w=w, scale=scale)["y"], wanted)


def long_sums(target, size="K", schedule=""):
    text = source(
        "h = x @ w; y = h; wide = h; wrapped = h; clipped = relu(h) > 0\n"
        "  centred = (h - zero * w_sum) * 1.0; forced = i32(h)",
        "zero: i32[M], w_sum: i32[N]",
        "y: f32[M, N], wide: i64[M, N], wrapped: i32[M, N], clipped: bool[M, N], "
        "centred: f32[M, N], forced: f32[M, N]",
        schedule,
        operands=f"x: u8[M, {size}], w: u8[N, K]",
    )
    return Program(text, ("--target", target))


LONG_SUMS = [("sm_90a", "K", ""), ("sm_80", "K", ""), ("sm_90a", "K=40000", "split_k(3)")]


@compiled_for("target, size, schedule", LONG_SUMS, long_sums)
def test_a_long_product_wraps_only_if_it_stays_i32(kernel, target, size, schedule):
    # The longest that cannot overflow, and the shortest aligned one that can.
    for k in [40000] if "=" in size else [33024, 33040, 40000]:
        found, h = kernel(K=k, x=255, w=255, zero=254, w_sum=255 * k), 255 * 255 * k
        wrapped = np.int64(h).astype(np.int32)
        assert_exact(found["y"], np.float32(h))
        assert_exact(found["wide"], h)
        assert_exact(found["wrapped"], wrapped)
        assert_exact(found["clipped"], 1)
        assert_exact(found["centred"], 255 * k)
        assert_exact(found["forced"], np.float32(wrapped))


@compiled(
    source(
        "y = x @ w + x @ v",
        "v: u8[N, K]",
        operands="x: u8[M, K], w: u8[N, K]",
        schedule="tile(M=64)",
    )
)
@pytest.mark.parametrize("k", [16512, 16528])
def test_products_that_fit_apart_do_not_wrap_together(kernel, k):
    assert_exact(kernel(K=k, x=255, w=255, v=255)["y"], np.float32(2 * 255 * 255 * k))


WIDEST = "tile(M=128, N=256)"  # which has room for one 32-bit accumulator


@compiled(
    source(
        "y = x @ w + a @ b",
        "a: u8[M, R=64], b: u8[N, R]",
        operands="x: u8[M, K], w: u8[N, K]",
        schedule=WIDEST,
    )
)
@pytest.mark.parametrize("k", [32960, 32976])
def test_a_short_product_takes_its_share_of_the_accumulator(kernel, k):
    assert_exact(
        kernel(K=k, R=64, x=255, w=255, a=255, b=255)["y"], np.float32(255 * 255 * (k + 64))
    )


@compiled(
    source("y = sum(dot(x, w, K), B)", operands="x: u8[B, M, K], w: u8[B, N, K]", schedule=WIDEST)
)
@pytest.mark.parametrize("b", [32, 33])
def test_a_sum_over_a_batch_is_long_when_its_sizes_together_are(kernel, b):
    assert_exact(kernel(B=b, K=1024, x=255, w=255)["y"], np.float32(255 * 255 * 1024 * b))


@compiled(source("y = x @ w * (index(N) == 0) * 100000", operands="x: u8[M, K=16], w: u8[N=1, K]"))
def test_a_comparison_of_zeros_may_still_be_one(kernel):
    assert_exact(kernel(N=1, K=16, x=255, w=255)["y"], np.float32(255 * 255 * 16 * 100000))


@compiled(
    source(
        "y = sum(x @ w, N); wrapped = sum(x @ w, N); total = sum(counts, N)",
        "counts: i32[N]",
        "y: f32[M], wrapped: i32[M], total: i64[]",
        "tile(M=64)",
        operands="x: u8[M, K], w: u8[N, K]",
    )
)
def test_a_reduction_wraps_only_if_it_stays_i32(kernel):
    found, y = kernel(N=512, K=128, x=255, w=255, counts=2**30), 255 * 255 * 128 * 512
    assert_exact(found["y"], y)
    assert_exact(found["wrapped"], y - 2**32)
    assert_exact(found["total"], 2**39)
