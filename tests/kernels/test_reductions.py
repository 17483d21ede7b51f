"""Reductions at their edges: ragged tiles, nothing to reduce, NaN, ties and infinities."""

import numpy as np
import pytest
from common import assert_exact, compiled, compiled_for, ints, problem, source
from placement import Placed
from sides import both_ways

INF, NAN = np.inf, np.nan
AXES = {"M": 0, "N": 1}


def along_each(*reductions, dtype="f32"):
    """Outputs such as max_M, which is max(x @ w + r, M)."""
    cases = [(f"{name}_{dim}", name, dim) for name in reductions for dim in AXES]
    body = "; ".join(f"{output} = {name}(e, {dim})" for output, name, dim in cases)
    outputs = ", ".join(f"{output}: {dtype}[{'MN'.replace(dim, '')}]" for output, _, dim in cases)
    return both_ways(f"e = x @ w + r; {body}", "r: f32[M, N]", outputs)


def reduce_lines(kernel, dim, lines):
    """Each row of `lines` is laid along `dim`, and reaches the reductions unchanged."""
    r = lines if dim == "N" else lines.T
    return kernel(M=r.shape[0], N=r.shape[1], K=8, x=0, r=r)


EXTREMES = along_each("max", "min")
INDICES = along_each("argmax", "argmin", dtype="i32")
SUMS = along_each("sum", "mean", "logsumexp")
BIASED = both_ways(
    "e = x @ w + b; y = relu(e); s = sum(e, M); t = max(e, N)",
    "b: f32[N]",
    "y: f32[M, N], s: f32[N], t: f32[M]",
)


@both_ways("e = x @ w + b; s = sum(e, M); t = max(e, N)", "b: f32[N]", "s: f32[N], t: f32[M]")
def test_the_padding_of_the_last_tile_is_not_reduced(kernel, way):
    found = kernel(M=129, N=136, x=0, b=-1)
    assert_exact(found["s"], -129)
    assert_exact(found["t"], -1)


@both_ways("y = x @ w + b; s = sum(y, M)", "b: f32[N]", "y: f32[M, N], s: f32[N]")
def test_a_sum_over_no_rows_is_written_as_zero(kernel, way):
    assert_exact(kernel(M=0, x=None, y=None)["s"], np.zeros(8))
    s = kernel.bind().tensors["s"]
    kernel(N=0, w=None, b=None, y=None, s=s)
    assert s.is_untouched()
    assert kernel(N=0, w=None, b=None, y=None, s=None) == {}


@BIASED
def test_a_product_over_nothing_is_still_reduced(kernel, way):
    found = kernel(M=70, N=45, K=0, x=None, w=None, b=3)
    assert_exact(found["s"], 210)
    assert_exact(found["t"], 3)


@BIASED
@pytest.mark.parametrize("place", [0, 277, 519])
def test_one_nan_reaches_every_maximum(kernel, way, place):
    b = np.where(np.arange(520) == place, NAN, 1)
    found = kernel(N=520, x=0, b=b)
    assert_exact(found["y"], b)
    assert_exact(found["s"], 8 * b)
    assert_exact(found["t"], NAN)


@EXTREMES
@pytest.mark.parametrize("dim", AXES)
def test_extremes_keep_nan_and_infinities(kernel, way, dim):
    lines = ints(8, 267) + np.array([[0], [0], [0], [9], [-9], [INF], [-INF], [0]])
    lines[[0, 1, 2], [0, 133, 266]] = NAN
    lines[7, [5, 200]] = INF, -INF
    found = reduce_lines(kernel, dim, lines)
    assert_exact(found[f"max_{dim}"], lines.max(1))
    assert_exact(found[f"min_{dim}"], lines.min(1))


def assert_indices(kernel, dim, lines):
    found = reduce_lines(kernel, dim, lines)
    assert_exact(found[f"argmax_{dim}"], lines.argmax(1), "argmax")
    assert_exact(found[f"argmin_{dim}"], lines.argmin(1), "argmin")


def pairs_of_places(first, second, rest=0.0):
    """Lines with two marks, from neighbours in a thread to tiles apart."""
    starts, gaps = [0, 1, 7, 39, 63, 130], [1, 2, 8, 16, 64, 136]
    lines = np.full((len(starts), len(gaps), 267), rest)
    for i, j in np.ndindex(lines.shape[:2]):
        lines[i, j, [starts[i], starts[i] + gaps[j]]] = first, second
    return lines.reshape(-1, 267)


@INDICES
@pytest.mark.parametrize("dim", AXES)
def test_a_tie_goes_to_the_lowest_index(kernel, way, dim):
    level = np.repeat([[0], [-5], [5], [INF], [-INF]], 267, 1)
    assert_indices(kernel, dim, np.vstack([pairs_of_places(2, 2), pairs_of_places(-2, -2), level]))


@INDICES
@pytest.mark.parametrize("dim", AXES)
def test_the_first_nan_wins_an_index(kernel, way, dim):
    marks = [(NAN, NAN), (INF, NAN), (-INF, NAN), (NAN, INF), (NAN, NAN, NAN)]
    assert_indices(kernel, dim, np.vstack([pairs_of_places(*mark) for mark in marks]))


@both_ways(
    "e = (x @ w) * r; high = argmax(e, N); low = argmin(e, M)",
    "r: f32[M, N]",
    "high: i32[M], low: i32[N]",
)
def test_zeros_of_either_sign_tie(kernel, way):
    found = kernel(M=70, N=75, x=0, r=ints(70, 75))
    assert_exact(found["high"], 0)
    assert_exact(found["low"], 0)


@SUMS
@pytest.mark.parametrize("dim", AXES)
def test_logsumexp_of_infinities_and_of_large_values(kernel, way, dim):
    cases = [
        ((-INF, -INF, -INF), -INF),
        ((3, -INF, -INF), 3),
        ((-INF, -1e30, -INF), np.float32(-1e30)),
        ((INF, 1), INF),
        ((INF, INF, -INF), INF),
        ((0, 3e38, -3e38), np.float32(3e38)),
        ((INF, NAN), NAN),
        ((NAN, -INF, -INF), NAN),
    ]
    lines = np.stack([pairs_of_places(*marks)[::5] for marks, _ in cases])
    found = reduce_lines(kernel, dim, lines.reshape(-1, 267))[f"logsumexp_{dim}"]
    assert_exact(found.reshape(len(cases), -1), [[wanted] for _, wanted in cases])


@SUMS
def test_sums_are_exact_on_small_integers(kernel, way):
    args, product = problem(128, 256, 24)
    r = ints(128, 256)
    found, e = kernel(r=r, **args), (product + r).astype(np.float64)
    for dim, axis in AXES.items():
        assert_exact(found[f"sum_{dim}"], e.sum(axis))
        assert_exact(found[f"mean_{dim}"], e.mean(axis))
        np.testing.assert_allclose(found[f"logsumexp_{dim}"], np.logaddexp.reduce(e, axis), 1e-5)


def assert_identities(kernel, **identities):
    for dim in AXES:
        found = reduce_lines(kernel, dim, np.zeros((70, 0)))
        for name, identity in identities.items():
            assert_exact(found[f"{name}_{dim}"], np.full(70, identity), f"{name} over {dim}")


@SUMS
def test_empty_sums(kernel, way):
    assert_identities(kernel, sum=0, mean=NAN, logsumexp=-INF)


@EXTREMES
def test_empty_extremes(kernel, way):
    assert_identities(kernel, max=-INF, min=INF)


@INDICES
def test_empty_indices(kernel, way):
    assert_identities(kernel, argmax=-1, argmin=-1)


@both_ways(
    "e = i32(x @ w) + c; s = sum(e, M, N); high = max(e, N); low = min(e, M); n = sum(e > c, N)",
    "c: i32[]",
    "s: i32[], high: i32[M], low: i32[N], n: i32[M]",
)
def test_integers_are_reduced_as_integers(kernel, way):
    args, product = problem(70, 75, 24)
    for c in (2**30 + 1, -(2**30) - 1):
        found, e = kernel(c=c, **args), product.astype(np.int32) + np.int32(c)
        assert_exact(found["s"], e.sum(dtype=np.int32))
        assert_exact(found["high"], e.max(1))
        assert_exact(found["low"], e.min(0))
        assert_exact(found["n"], (product > 0).sum(1))
    found = kernel(N=0, w=Placed())
    assert_exact(found["s"], 0)
    assert_exact(found["high"], -(2**31))
    assert_exact(found["n"], 0)


TALL_TILES = [
    "tile(M=128, N=136); pingpong",
    "tile(M=192, N=24); pingpong; cluster(M=2)",
    "tile(M=256, N=72); cooperative",
]


def down_columns(schedule):
    return source(
        "y = x @ w + r; s = sum(y, M); low = min(y, M); at = argmax(y, M); l = logsumexp(y, M)",
        "r: bf16[M, N]",
        "y: bf16[M, N], s: f32[N], low: f32[N], at: i32[N], l: f32[N]",
        schedule,
    )


@compiled_for("schedule", TALL_TILES, down_columns)
@pytest.mark.parametrize("rows", [1, 17, 65, 128, 129, 403])
def test_a_warp_reduces_a_column_through_all_its_slabs(kernel, schedule, rows):
    """Some warps have no rows in the last tile, and some have them only in its first slab."""
    (args, product), r = problem(rows, 152, 24), ints(rows, 152) + 90
    found, y = kernel(r=r, **args), product + r
    assert_exact(found["y"], y)
    assert_exact(found["s"], y.sum(0))
    assert_exact(found["low"], y.min(0))
    assert_exact(found["at"], y.argmax(0))
    np.testing.assert_allclose(found["l"], np.logaddexp.reduce(np.float64(y), 0), 1e-5)


MANY = range(120)
MAXIMA = " + ".join(f"max(r * {i} + index(J), J)" for i in MANY)


@compiled(source(f"y = x @ w + ({MAXIMA})", "r: f32[M, J]", schedule="tile(M=64, N=16)"))
def test_a_sweep_may_have_more_states_than_shared_memory_holds(kernel):
    args, product = problem(19, 8, 16)
    r = ints(19, 45, least=-99, most=99)
    maxima = sum((r * i + np.arange(45)).max(1, keepdims=True) for i in MANY)
    assert_exact(kernel(**args, J=45, r=r)["y"], product + maxima)
