"""Two products in one kernel: attention, and narrow MLPs."""

import ctypes
import re

import dtypes
import numpy as np
import pytest
from builds import Program
from cases import AMPERE, TARGETS, for_target
from common import assert_exact, compiled, compiled_for, gpu_only, ints, normal, source
from layers import run_in_launches
from numpy import inf, nan
from numpy.testing import assert_allclose
from truths import normal_cdf, sigmoid

SCORES = "s = dot(q, k, D) * rsqrt(D)"
CAUSAL = "index(T) <= index(S) + T - S"


def attention(body, inputs="", outputs="", schedule="", d=64, e=None, dtype="bf16"):
    """`body` makes p of s."""
    own = f"E={e}" if e else "D"
    return source(
        f"{SCORES}\n  {body}\n  y = dot({dtype}(p), v, T)",
        inputs,
        ", ".join(filter(None, [f"y: f32[B, S, {own[0]}]", outputs])),
        schedule,
        operands=f"q: {dtype}[B, S, D={d}], k: {dtype}[B, T, D], v: {dtype}[B, T, {own}]",
    )


def masked(condition, inputs="", schedule="", **options):
    return attention(
        f"p = softmax(where({condition}, s, -inf), T)", inputs, "", schedule, **options
    )


def drawn(s, t, d=64, e=None, b=2, dtype="bf16"):
    """The arguments, and the scores."""
    shapes = {"q": (b, s, d), "k": (b, t, d), "v": (b, t, e or d)}
    tensors = {
        name: dtypes.rounded(dtype, normal(*shape, seed=seed))
        for seed, (name, shape) in enumerate(shapes.items())
    }
    scores = np.float64(tensors["q"]) @ tensors["k"].swapaxes(1, 2) / np.sqrt(d)
    return {"B": b, "S": s, "T": t, "D": d} | ({"E": e} if e else {}) | tensors, scores


def softmax(scores):
    powers = np.exp(scores - np.maximum(scores.max(-1, keepdims=True, initial=-inf), -1e300))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1)


def assert_product(found, p, v, bits=8):
    """Each of p may have been rounded once, to so many bits."""
    __tracebackhide__ = True
    error = np.abs(found - p @ v)
    allowed = (2.0**-bits + 2e-5) * (np.abs(p) @ np.abs(v)) + 1e-6
    assert (error <= allowed).all(), f"off by up to {np.max(error / allowed):.3g} of the bound"


def is_chained(library):
    return "chained loop" in library.dump("plan")


def run_chained(kernel, args, launches=1):
    call = kernel.bind(**args)
    assert launches > 1 or call.args.workspace_size == 0
    return run_in_launches(call, launches)


# ---- What lies between the products ----

SINK = np.float32([0.5, 3])[:, None, None]


def with_sink(s):
    return softmax(np.concatenate([s, np.broadcast_to(SINK, (*s.shape[:2], 1))], -1))[..., :-1]


def normalised(v):
    return v / v.sum(-1, keepdims=True)


LINKS = {
    "softmax": ("p = softmax(s, T)", softmax),
    "spelled": ("e = exp(s - max(s, T)); p = e / sum(e, T)", softmax),
    "base_2": ("e = exp2((s - max(s, T)) * 1.44269504); p = e * (1 / sum(e, T))", softmax),
    "logsumexp": ("p = exp(s - logsumexp(s, T))", softmax),
    "log_softmax": ("p = exp(log_softmax(s, T))", softmax),
    "sink": (
        "m = maximum(max(s, T), sink); e = exp(s - m); p = e / (sum(e, T) + exp(sink - m))",
        with_sink,
    ),
    "soft_cap": ("p = softmax(2 * tanh(s / 2), T)", lambda s: softmax(2 * np.tanh(s / 2))),
    "negative": ("p = softmax(s * -3, T)", lambda s: softmax(-3 * s)),
    "gated": ("p = softmax(s, T) * sigmoid(s)", lambda s: softmax(s) * sigmoid(s)),
    "sigmoid": ("p = sigmoid(s - 2)", lambda s: sigmoid(s - 2)),
    "linear": (
        "r = relu(s) + 0.5; p = r / sum(r, T)",
        lambda s: normalised(np.maximum(s, 0) + 0.5),
    ),
    "spread": ("p = s / (max(s, T) - min(s, T))", lambda s: s / np.ptp(s, -1, keepdims=True)),
    "reciprocal": ("p = 1 / (abs(s) + 0.25 * (index(T) < T))", lambda s: 1 / (np.abs(s) + 0.25)),
}


@compiled_for("link", LINKS, lambda link: attention(LINKS[link][0], "sink: f32[B]"))
def test_the_link_stays_in_registers(kernel, link):
    args, scores = drawn(150, 300)
    found = run_chained(kernel, args | {"sink": SINK.ravel()})
    assert_product(found["y"], LINKS[link][1](scores), args["v"])


STATISTICS = "l = logsumexp(s, T); top = max(s, T); entropy = l - sum(p * s, T)"


@compiled(
    attention(
        f"p = softmax(s, T); {STATISTICS}", "", "l: f32[B, S], top: f32[B, S], entropy: f32[B, S]"
    )
)
@pytest.mark.parametrize(("s", "t", "launches"), [(131, 270, 1), (3, 2500, 2)])
def test_reductions_of_the_row_can_be_outputs(kernel, s, t, launches):
    args, scores = drawn(s, t)
    found = run_chained(kernel, args, launches)
    p, total = softmax(scores), np.log(np.exp(scores).sum(-1))
    assert_product(found["y"], p, args["v"])
    assert_allclose(found["l"], total, rtol=1e-5)
    assert_allclose(found["top"], scores.max(-1), rtol=1e-5)
    assert_allclose(found["entropy"], -(p * np.log(p)).sum(-1), rtol=1e-4)


@compiled(
    attention(
        "p = softmax(s * scale * rsqrt(mean(f32(q) * q, D)) + bias + keys + slope * index(T), T)",
        "scale: f32, bias: bf16[S, T], keys: f32[B, T], slope: f32[B]",
    )
)
def test_the_link_reads_scalars_vectors_matrices_and_other_reductions(kernel):
    args, scores = drawn(70, 200)
    bias, keys, slope = ints(70, 200), normal(2, 200), np.float32([0.01, -0.02])
    keys[1, 150:] = -inf
    found = kernel(**args, scale=-0.5, bias=bias, keys=keys, slope=slope)
    scores *= -0.5 / np.sqrt(np.mean(np.float64(args["q"]) ** 2, -1, keepdims=True))
    scores += bias + keys[:, None] + slope[:, None, None] * np.arange(200)
    assert_product(found["y"], softmax(scores), args["v"])


DROPOUT = "p = where(uniform(seed, B, S, T) >= 0.25, softmax(s, T) / 0.75, 0)"


@compiled(attention(f"{DROPOUT}; u = uniform(seed, B, S, T)", "seed: i64", "u: f32[B, S, T]"))
def test_dropout_draws_what_a_row_kernel_does(library, kernel):
    args, scores = drawn(70, 200)
    found = kernel(**args, seed=7)
    assert is_chained(library)
    assert_product(found["y"], softmax(scores) * (found["u"] >= 0.25) / 0.75, args["v"])


@compiled(
    attention("e = exp(s + m - max(s + m, T)); p = where(m == 0, e / sum(e, T), 0)", "m: f32[S, T]")
)
def test_a_where_keeps_the_nan_of_an_empty_row_from_the_result(kernel):
    args, scores = drawn(5, 40)
    m = np.where(np.arange(40) < np.arange(5)[:, None], 0, -inf)
    assert_product(run_chained(kernel, args | {"m": m})["y"], softmax(scores + m), args["v"])


@compiled(attention("p = softmax(s + m, T)", "m: f32[T]", dtype="f16"))
@pytest.mark.parametrize("m", [-3e38, -1e9, 1e4, 3e38])
def test_scores_of_any_size_give_weights_that_f16_holds(kernel, m):
    args, _ = drawn(9, 200, dtype="f16")
    found = run_chained(kernel, args | {"q": 0, "m": m})
    assert_product(found["y"], np.full((9, 200), 1 / 200), args["v"], 11)


def with_scores(scores, values):
    """Arguments for one query, whose scores these are."""
    q, k = np.zeros((1, 1, 64)), np.zeros((1, len(scores), 64))
    q[..., 0], k[0, :, 0] = 8, scores
    return {"B": 1, "S": 1, "T": len(scores), "D": 64, "q": q, "k": k, "v": np.c_[values]}


SHOWN = "index(T) > 0"
RENORMALISED = {
    "its own top": f"e = where({SHOWN}, exp(s - max(where({SHOWN}, s, -inf), T)), 0)",
    "by where": f"e = where({SHOWN}, softmax(s, T), 0)",
    "by a factor": f"e = exp(s - max(s, T)) * ({SHOWN})",
}


@compiled_for(
    "form, dtype",
    [(form, dtype) for form in RENORMALISED for dtype in ("bf16", "f16")],
    lambda form, dtype: attention(f"{RENORMALISED[form]}; p = e / sum(e, T)", dtype=dtype),
)
def test_a_hidden_key_far_above_the_rest_leaves_their_weights(kernel, form, dtype):
    for hidden in (20, 128, nan) if form == "its own top" else (20,):
        found = kernel(**with_scores([hidden, 0, 0], [9, 1, 2]))["y"]
        assert_allclose(found, 1.5, rtol=2**-8)


@compiled(attention("p = softmax(s, T) * b", "b: f32[T]", dtype="f16"))
def test_a_factor_takes_no_term_out_of_the_range_of_f16(kernel):
    assert_allclose(kernel(**with_scores([0] * 40, [1] * 40), b=1e5)["y"], 1e5, rtol=2**-10)


@compiled(attention("p = where(index(T) != 7, softmax(s, T), 0)"))
def test_shares_whose_sums_cancel_before_they_are_scaled_still_count(kernel):
    scores, values = np.zeros((2, 2100))
    scores[[0, 2000]], values[[0, 2000]] = (8, 4), (1, -1)
    found = run_chained(kernel, with_scores(scores, values), 2)["y"]
    assert_allclose(found, softmax(scores) @ values, rtol=2**-8)


# ---- Shapes and layouts ----

HEADS = [(16, 16), (40, 24), (72, 72), (80, 136), (96, 96), (192, 128), (256, 256), (8, 8)]


@compiled_for("d, e", HEADS, lambda d, e: masked(CAUSAL, d=d, e=e))
def test_heads_need_not_be_powers_of_two(kernel, d, e):
    args, scores = drawn(70, 150, d, e)
    scores[:, np.arange(150) > np.arange(70)[:, None] + 80] = -inf
    assert_product(run_chained(kernel, args)["y"], softmax(scores), args["v"])


@compiled(attention("p = softmax(s, T)", d=128))
@pytest.mark.parametrize(("s", "t"), [(1, 1), (129, 128), (128, 129), (300, 700), (5, 0), (0, 5)])
def test_any_numbers_of_queries_and_keys(kernel, s, t):
    args, scores = drawn(s, t, 128)
    assert_product(kernel(**args)["y"], softmax(scores), args["v"])


SCHEDULES = [
    "tile(S=64, T=16); stages(2)",
    "tile(S=192, T=64); stages(3)",
    "tile(S=128, T=176)",
    "tile(S=128, T=32); split_k(3)",
]


@compiled_for("schedule", SCHEDULES, lambda schedule: masked(CAUSAL, "", schedule))
def test_a_schedule_sets_the_tile_and_the_k_block(library, kernel, schedule):
    args, scores = drawn(400, 380)
    scores[:, np.arange(380) > np.arange(400)[:, None] - 20] = -inf
    assert is_chained(library)
    assert_product(kernel(**args)["y"], softmax(scores), args["v"])


LAID_OUT = "q: bf16[S, D=48] {}, k: bf16[T, D] {}, v: bf16[T, E=40] {}"


@compiled_for(
    "q, k, v",
    [("col_major", "", ""), ("", "col_major", ""), ("", "", "col_major")],
    lambda *layouts: source(
        "y = dot(v, bf16(relu(dot(k, q, D))), T)",
        "",
        "y: f32[S, E]",
        operands=LAID_OUT.format(*layouts),
    ),
)
def test_operands_may_lie_either_way(kernel, q, k, v):
    args = {"q": ints(136, 48), "k": ints(200, 48), "v": ints(200, 40)}
    found = run_chained(kernel, args | {"S": 136, "T": 200, "D": 48, "E": 40})
    assert_exact(found["y"], np.maximum(args["q"] @ args["k"].T, 0) @ args["v"])


@compiled(
    source(
        "y = dot(bf16(softmax((dot(q, c, D) + dot(r, e, P)) / 8, T)), c, T)",
        "",
        "y: f32[S, D]",
        operands="q: bf16[S, D=64], r: bf16[S, P=16], c: bf16[T, D], e: bf16[T, P]",
    )
)
def test_two_inner_products_of_which_one_has_the_values_for_keys(kernel):
    q, r, c, e = ints(70, 64), ints(70, 16), ints(150, 64), ints(150, 16)
    found = run_chained(
        kernel, {"S": 70, "T": 150, "D": 64, "P": 16, "q": q, "r": r, "c": c, "e": e}
    )
    assert_product(found["y"], softmax(np.float64(q @ c.T + r @ e.T) / 8), c)


def tied(d):
    body = "y = dot(bf16(relu(dot(q, k, D))), k, T)"
    return source(body, "", "y: f32[S, D]", operands=f"q: bf16[S, D={d}], k: bf16[T, D]")


@compiled_for("d", [8, 32], tied)
def test_the_keys_may_be_the_values_in_boxes_of_another_shape(kernel, d):
    q, k = ints(5, d), ints(40, d)
    found = run_chained(kernel, {"S": 5, "T": 40, "D": d, "q": q, "k": k})
    assert_exact(found["y"], np.maximum(q @ k.T, 0) @ k)


@compiled(
    source(
        "y = dot(bf16(dot(bf16(relu(dot(q, k, D))), v, T)), w, D)",
        "",
        "y: f32[S, N]",
        operands="q: bf16[S, D=16], k: bf16[T=32, D], v: bf16[T, D], w: bf16[D, N=16]",
    )
)
def test_a_third_matmul_reads_the_chains_result(kernel):
    q, k, v, w = ints(9, 16), ints(32, 16), ints(32, 16), ints(16, 16)
    found = kernel(S=9, D=16, T=32, N=16, q=q, k=k, v=v, w=w)["y"]
    assert_exact(found, dtypes.rounded("bf16", np.maximum(q @ k.T, 0) @ v) @ w)


@compiled(
    source(
        "y = dot(bf16(sigmoid(dot(q, k[P=1], D))), v, T)",
        "",
        "y: f32[S, D]",
        operands="q: bf16[S, D=32], k: bf16[P, T, D], v: bf16[T, D]",
    )
)
def test_keys_out_of_range_are_zeros_but_none_at_all_are_refused(kernel):
    args = {"S": 3, "T": 40, "D": 32, "q": 1, "k": 1, "v": 1}
    assert_exact(kernel(**args, P=1)["y"], np.full((3, 32), 20))
    assert not kernel(**args | {"S": 0}, P=0)["y"].size
    assert "P is 0" in kernel.bind(**args, P=0).refusal()


# ---- Masks ----

MASKS = {
    "causal": ("index(T) <= index(S)", lambda s, t, n: t <= s),
    "window": (
        "index(T) <= index(S) and index(S) - index(T) < n",
        lambda s, t, n: (t <= s) & (s - t < n),
    ),
    "band": ("abs(index(S) - index(T)) <= n", lambda s, t, n: abs(s - t) <= n),
    "length": ("index(T) < n", lambda s, t, n: t < n),
    "suffix": ("not (index(T) + n < T)", lambda s, t, n: np.int32(t + n) >= t.size),
    "chunks": ("index(T) // 48 == index(S) // 48", lambda s, t, n: t // 48 == s // 48),
    "prefix": ("index(T) < n or index(S) >= index(T)", lambda s, t, n: (t < n) | (s >= t)),
    "switch": ("n > 100 and index(T) > index(S)", lambda s, t, n: (n > 100) & (t > s)),
    "wrapping": ("index(T) <= index(S) + n", lambda s, t, n: t <= np.int32(s + n)),
}
REACHES = [(0, 130), (33, 2**31 - 100), (-5, 64), (-(2**31), 257)]


def visible(mask, n, s=200, t=260):
    rows, keys = np.arange(s)[:, None], np.arange(t)
    wanted = MASKS[mask][1](rows, keys, np.int64(n)[:, None, None])
    return np.broadcast_to(wanted, (2, s, t))


@compiled_for("mask", MASKS, lambda mask: masked(MASKS[mask][0], "n: i32[B]", "tile(S=64, T=32)"))
@pytest.mark.parametrize("n", REACHES, ids=str)
def test_k_blocks_that_a_mask_rules_out_are_never_read(kernel, mask, n):
    """NaN values there would spoil their rows, whatever their weights. NaN keys never do."""
    args, scores = drawn(200, 260)
    shown, v = visible(mask, n), args["v"].copy()
    args["k"][~shown.any(1)] = nan
    if max(map(abs, map(int, n))) < 1000:
        blocks = np.add.reduceat(shown.any(1), range(0, 260, 32), 1)
        is_ruled_out = (blocks == 0) & (np.int64(n) > 0)[:, None]
        args["v"][np.repeat(is_ruled_out, 32, 1)[:, :260]] = nan
    found = run_chained(kernel, args | {"n": n})
    assert_product(found["y"], softmax(np.where(shown, scores, -inf)), v)


@compiled(masked("index(T) <= index(S)", "", "tile(S=64, T=32)"))
def test_each_tile_skips_for_itself(kernel):
    args, scores = drawn(200, 200)
    v = args["v"].copy()
    args["v"][:, 128:] = nan
    found = kernel(**args)["y"]
    p = softmax(np.where(np.tri(200), scores, -inf))
    assert_product(found[:, :128], p[:, :128], v)
    assert np.isnan(found[:, 128:]).all()


@compiled(masked("of_key == of_query and index(T) <= index(S)", "of_key: i32[T], of_query: i32[S]"))
def test_a_mask_from_memory_is_applied_beside_one_that_skips(library, kernel):
    args, scores = drawn(300, 300)
    document = np.arange(300) // 70
    shown = np.tri(300, dtype=bool) & (document == document[:, None])
    found = run_chained(kernel, args | {"of_key": document, "of_query": document})
    assert_product(found["y"], softmax(np.where(shown, scores, -inf)), args["v"])
    assert re.findall(r"mask over .*: (.*)", library.dump("plan"))[-2:] == [
        "at each term",
        "skips K blocks",
    ]


@compiled(attention("p = where(index(T) > index(S), 0, s * s)"))
def test_a_mask_may_give_zeros_instead(library, kernel):
    args, scores = drawn(150, 300)
    assert_product(run_chained(kernel, args)["y"], scores**2 * np.tri(150, 300), args["v"])
    assert "skips K blocks" in library.dump("plan")


@compiled(attention("p = softmax(where(index(T) <= index(S), s, -3), T)"))
def test_a_finite_mask_hides_nothing(kernel):
    args, scores = drawn(70, 300)
    p = softmax(np.where(np.tri(70, 300), scores, -3))
    assert_product(run_chained(kernel, args)["y"], p, args["v"])


# ---- Faults that other attention kernels have had ----


def level(target, condition, inputs=""):
    return for_target(masked(condition, inputs), target)


def with_values(kernel, queries, values, **others):
    v = np.float32(values)[:, None]
    return kernel(B=1, S=queries, T=len(v), D=64, q=0, k=0, v=v, **others)["y"][0, :, 0]


@compiled_for("target", TARGETS, lambda target: level(target, "sees", "sees: bool[S, T]"))
def test_a_query_that_sees_no_key_gives_zero(kernel, target):
    assert_exact(with_values(kernel, 2, [1, 2, 3, 4], sees=[[False], [True]]), [0, 2.5])


CORNERS = {"index(T) <= index(S)": [1, 1.5], CAUSAL: [2.5, 3]}


@compiled_for("target, corner", [(t, c) for t in TARGETS for c in CORNERS], level)
def test_the_causal_corner_is_where_the_source_puts_it(kernel, target, corner):
    """The cut form rounds 1/5 to bf16."""
    found = with_values(kernel, 2, [1, 2, 3, 4, 5])
    assert_allclose(found, CORNERS[corner], rtol=2**-8 if target == AMPERE else 1e-6)


GROUPED = {
    "named": ("G, R=24, S", "k", "v"),
    "named, one query": ("G, R=24", "k", "v"),
    "picked": ("H, S", "k[G=index(H) // 24]", "v[G=index(H) // 24]"),
}


def grouped(form):
    rows, k, v = GROUPED[form]
    s = f"where(index(T) <= {'index(S)' if 'S' in rows else 99}, dot(q, {k}, D), -inf)"
    return source(
        f"y = dot(bf16(softmax({s}, T)), {v}, T)",
        "",
        f"y: f32[{rows.replace('=24', '')}, D]",
        operands=f"q: bf16[{rows}, D=64], k: bf16[G, T, D], v: bf16[G, T, D]",
    )


@compiled_for("form", GROUPED, grouped)
def test_no_tile_takes_the_keys_of_another_group_of_heads(kernel, form):
    sizes = {"G": 2, "R": 24, "H": 48, "S": 20, "T": 16, "D": 64}
    given = {dim: size for dim, size in sizes.items() if dim in GROUPED[form][0] + "GTD"}
    found = run_chained(kernel, given | {"v": np.float32([1, 2])[:, None, None]})["y"]
    assert_allclose(found.reshape(2, -1) / [[1], [2]], 1, rtol=1e-6)


# ---- Few queries ----

DECODE = source(
    f"{SCORES}\n  y = dot(bf16(softmax(where(index(T) < length, s, -inf), T)), v, T)",
    "length: i32[B]",
    "y: f32[B, D]",
    operands="q: bf16[B, D=64], k: bf16[B, T, D], v: bf16[B, T, D]",
)


@compiled(DECODE)
@pytest.mark.parametrize("has_workspace", [True, False])
def test_blocks_share_the_keys_of_one_query_if_there_is_a_workspace(kernel, has_workspace):
    args, scores = drawn(1, 2100, b=3)
    length = np.int32([2100, 0, 700])
    del args["S"]
    call = kernel.bind(**args | {"q": args["q"][:, 0], "length": length})
    if not has_workspace:
        call.args.workspace, call.args.workspace_size = None, 0
    found = run_in_launches(call, 1 + has_workspace)["y"][:, None]
    shown = np.arange(2100) < length[:, None, None]
    assert_product(found, softmax(np.where(shown, scores, -inf)), args["v"])


def few_queries_of(heads):
    return source(
        f"{SCORES}\n  y = dot(bf16(softmax(where({CAUSAL}, s, -inf), T)), v, T)",
        "",
        "y: f32[B, R, S, D]",
        operands=f"q: bf16[B, R={heads}, S, D=64], k: bf16[B, T, D], v: bf16[B, T, D]",
    )


@compiled_for("heads", [3, 7], few_queries_of)
def test_few_queries_of_any_number_of_heads_read_their_keys_once(library, kernel, heads):
    assert int(re.search(r"share\]: tile\(R=(\d+)", library.dump("plan"))[1]) >= heads
    args, scores = drawn(2 * heads, 2100, b=2)
    call = kernel.bind(**args | {"R": heads, "S": 2, "q": args["q"].reshape(2, heads, 2, 64)})
    found = run_in_launches(call, 2)["y"].reshape(2, 2 * heads, 64)
    shown = np.arange(2100) <= 2098 + np.arange(2 * heads)[:, None] % 2
    assert_product(found, softmax(np.where(shown, scores, -inf)), args["v"])


@compiled(masked("index(T) <= index(S)").replace("  y =", "  invariant(S)\n  invariant(B)\n  y ="))
def test_invariant_rows_have_the_same_bits_among_few_or_many(kernel):
    args, _ = drawn(200, 2100)
    few = (
        args | {"B": 1, "S": 3} | {name: args[name][:1] for name in "kv"} | {"q": args["q"][:1, :3]}
    )
    assert_exact(kernel(**few)["y"], kernel(**args)["y"][:1, :3])


# ---- Narrow MLPs ----

MLP = source(
    "y = dot(bf16(gelu(dot(x, up, D) + b)), down, H) + c + x",
    "b: bf16[H], c: f32[D]",
    "y: bf16[M, D]",
    operands="x: bf16[M, D=128], up: bf16[H, D], down: bf16[D, H]",
)


@compiled(MLP)
def test_a_narrow_mlp_is_one_launch(kernel):
    x, up, down, b, c = (
        ints(300, 128),
        ints(200, 128) / 32,
        ints(128, 200) / 8,
        ints(200),
        ints(128),
    )
    found = run_chained(
        kernel, {"M": 300, "D": 128, "H": 200, "x": x, "up": up, "down": down, "b": b, "c": c}
    )
    h = np.float64(x @ up.T + b)
    assert_allclose(
        found["y"], dtypes.rounded("bf16", h * normal_cdf(h)) @ down.T + c + x, 2**-7, 0.02
    )


@compiled(
    source(
        "h = dot(x, up, D)\n  gated = bf16(relu(h[P=0]) * clamp(h[P=1], -1, 1))\n"
        "  y = rms_norm(dot(gated, down, H) + x, D, 0)",
        "",
        "y: f32[A, M, D]",
        operands="x: bf16[A, M, D=64], up: bf16[P=2, H, D], down: bf16[D, H]",
    )
)
def test_a_gate_and_a_norm_stay_in_the_same_launch(kernel):
    x, up, down = ints(3, 50, 64), ints(2, 136, 64), ints(64, 136)
    found = run_chained(
        kernel, {"A": 3, "M": 50, "D": 64, "P": 2, "H": 136, "x": x, "up": up, "down": down}
    )
    y = np.float64(np.maximum(x @ up[0].T, 0) * np.clip(x @ up[1].T, -1, 1)) @ down.T + x
    assert_allclose(found["y"], y / np.sqrt(np.mean(y * y, -1, keepdims=True)), 1e-5)


# ---- What keeps the cut form ----

CUT = {
    "weights are an output": attention("p = softmax(s, T); w = p", "", "w: f32[B, S, T]"),
    "terms need the mean": attention("p = softmax(abs(s - mean(s, T)), T)"),
    "two softmaxes": attention("p = softmax(s, T) * softmax(-s, T)"),
    "f16 has no range": attention("p = s * s / sum(s * s, T)", dtype="f16"),
    "wide values": attention("p = softmax(s, T)", e=264),
    "pingpong": attention("p = softmax(s, T)", schedule="pingpong"),
}


@compiled_for("case", CUT, CUT.get)
def test_what_one_pass_cannot_do_goes_through_the_workspace(library, kernel, case):
    dtype = "f16" if "f16" in case else "bf16"
    args, s = drawn(20, 72, e=264 if "wide" in case else None, dtype=dtype)
    p = {
        "terms need the mean": softmax(np.abs(s - s.mean(-1, keepdims=True))),
        "two softmaxes": softmax(s) * softmax(-s),
        "f16 has no range": normalised(s * s),
    }.get(case, softmax(s))
    assert not is_chained(library)
    assert ("goes through the workspace" in library.messages) == (case == "pingpong")
    assert_product(kernel(**args)["y"], p, args["v"])


OTHER = "dot(bf16(relu(dot(v, q, D) / 8 + 1)), k, T)"


@compiled(attention("p = softmax(s, T)").replace("y = ", f"y = {OTHER} + "))
def test_two_chains_meet_through_the_workspace(library, kernel):
    args, scores = drawn(70, 150)
    other = np.maximum(np.float64(args["q"]) @ args["v"].swapaxes(1, 2) / 8 + 1, 0)
    assert library.dump("plan").split("variant main")[-1].count("chained loop") == 2
    both = np.concatenate([softmax(scores), other], -1), np.concatenate([args["v"], args["k"]], 1)
    assert_product(kernel(**args)["y"], *both)


@compiled(for_target(attention("p = softmax(s, T)"), "sm_80,sm_90a"))
@pytest.mark.parametrize(("target", "launches"), [("sm_90a", 1), ("sm_80", 3)])
def test_a_file_for_both_targets_chains_on_hopper_alone(kernel, monkeypatch, target, launches):
    monkeypatch.setenv("EVT_SIM_TARGET", target)
    args, scores = drawn(70, 150)
    found = run_in_launches(kernel.bind(**args), launches)
    assert_product(found["y"], softmax(scores), args["v"])


# ---- Long sequences ----

LONG = Program(masked("index(T) <= index(S)", d=128))


@compiled(LONG)
def test_the_workspace_does_not_grow_with_queries_times_keys(kernel):
    args = kernel.args_type(B=32, S=1 << 16, T=1 << 16, D=128)
    assert kernel.workspace_size(ctypes.byref(args)) == 0


@gpu_only
@compiled(LONG)
def test_64k_tokens(kernel):
    tokens, rows = 1 << 16, np.r_[0, 1, 4095, 40001, 65535]
    q, k, v = (dtypes.rounded("bf16", normal(1, tokens, 128, seed=seed)) for seed in range(3))
    found = kernel(B=1, S=tokens, T=tokens, D=128, q=4 * q, k=k, v=v)["y"][0, rows]
    scores = np.float64(4 * q[0, rows]) @ k[0].T / np.sqrt(128)
    assert_product(found, softmax(np.where(np.arange(tokens) <= rows[:, None], scores, -inf)), v[0])
