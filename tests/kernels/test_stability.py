"""Results that a careless form of the same maths would lose."""

import numpy as np
from builds import ROOT, Program
from common import assert_exact, compiled, compiled_for, problem, source
from machine import GPU
from numpy import inf, nan
from numpy.testing import assert_allclose

NORMS = source(
    "v = x @ w + r; p = softmax(v, N); logs = log_softmax(v, N); spread = var(v, N)\n"
    "  rms = rms_norm(v, N, eps); layer = layer_norm(v, N, eps)",
    "r: f32[M, N=200], eps: f32",
    "p: f32[M, N], logs: f32[M, N], spread: f32[M], rms: f32[M, N], layer: f32[M, N]",
    "tile(M=64)",
)


@compiled(NORMS)
def test_softmax_and_the_norms_mean_what_they_do_in_numpy(kernel):
    r = np.float32(np.random.default_rng(0).normal(1, 3, (8, 200)))
    found, v = kernel(N=200, x=0, r=r, eps=0.25), np.float64(r)
    p, centred = np.exp(v) / np.exp(v).sum(1, keepdims=True), v - v.mean(1, keepdims=True)
    assert_allclose(found["p"], p, rtol=1e-5)
    assert_allclose(found["logs"], np.log(p), rtol=1e-5)
    assert_allclose(found["spread"], v.var(1), rtol=1e-5)
    assert_allclose(found["rms"], v / np.sqrt((v * v).mean(1, keepdims=True) + 0.25), rtol=1e-5)
    assert_allclose(found["layer"], centred / np.sqrt(v.var(1, keepdims=True) + 0.25), 1e-5, 1e-6)


@compiled(NORMS)
def test_a_large_mean_does_not_cancel_the_variance(kernel):
    signs = np.resize([1, -1], 200)
    found = kernel(N=200, x=0, r=10000 + signs, eps=0)
    assert_exact(found["spread"], 1)
    assert_allclose(found["layer"][0], signs, rtol=1e-6)


@compiled(NORMS)
def test_softmax_takes_any_values(kernel):
    r = np.full((5, 200), -inf)
    r[1, [0, -1]], r[2], r[3], r[4, 7] = 0, -3.4e38, 2**27, nan
    found = kernel(M=5, N=200, x=0, r=r, eps=0)
    wanted = np.array([np.zeros(200), (r[1] == 0) / 2, *np.full((2, 200), 1 / 200), [nan] * 200])
    assert_allclose(found["p"], wanted, rtol=1e-6)
    with np.errstate(divide="ignore"):
        assert_allclose(found["logs"], np.log(wanted), rtol=1e-6)


def example(name):
    return (ROOT / "examples" / f"{name}.evt").read_text()


EQUAL_LOGITS = {"x": 2**11, "w": 2**10, "K": 64}


@compiled(example("cross_entropy"))
def test_the_loss_of_large_equal_logits(kernel):
    found = kernel(**EQUAL_LOGITS, V=64)
    assert_allclose(found["loss"], 4.158883, rtol=1e-6)
    assert_allclose(found["mean_loss"], 4.158883, rtol=1e-6)


@compiled(example("router"))
def test_the_probabilities_of_large_equal_logits(kernel):
    assert_allclose(kernel(**EQUAL_LOGITS, E=64)["p"], 1 / 64, rtol=1e-6)


@compiled_for(
    "schedule",
    ["tile(M=64, N=40)", "tile(M=40, N=64)", "split_k(2)"],
    lambda schedule: source(
        "v = x @ w + r; y = sum(exp(v - max(v, N)), N)", "r: f32[M, N]", "y: f32[M]", schedule
    ),
)
def test_a_row_of_any_length_meets_its_maximum_under_a_sum(kernel, schedule):
    (args, product), r = problem(6, 900, 24), np.zeros((6, 900))
    r[1, :-1], r[2], r[3, 5], r[4, 700], r[5] = -inf, -inf, inf, nan, 1e6
    v = product + r
    with np.errstate(invalid="ignore"):
        wanted = np.exp(v - v.max(1, keepdims=True)).sum(1)
    assert_allclose(kernel(**args, r=r)["y"], wanted, rtol=1e-5)
    assert_exact(kernel(N=0)["y"], 0)


@compiled(
    source(
        "y = x @ w; squares = mean(v * v, Q, R); ramp = logsumexp(v + index(Q) * 1e-4, Q, R)",
        "v: f32[Q, R]",
        "y: f32[M, N], squares: f32[], ramp: f32[]",
        "tile(M=64, N=16)",
    )
)
def test_a_long_sum_does_not_drift(kernel):
    rows, columns = 14336, 4096 if GPU else 128
    found = kernel(Q=rows, R=columns, v=0.02)
    assert_allclose(found["squares"], 0.0004, rtol=1e-6)
    assert_allclose(
        found["ramp"], np.log(columns * np.exp(0.02 + np.arange(rows) * 1e-4).sum()), rtol=1e-6
    )


SCALES = [
    # The term, the operands' value, the two factors, and the sum of two blocks.
    ("/ a / b", 448, 1e22, 1e22, 5.138e-37),
    ("/ a / b", 0, 1e-30, 1e-30, 0),
    ("/ a * b", 2**-9, 1e-40, 1e-30, 9.7657e6),
    ("* a * b", 0, 1e20, 1e20, 0),
    ("* a * b", 448, 0, 3e38, 0),
    ("* a * b", 448, 0, np.inf, np.nan),
    ("* a * b", 448, 1e-22, 1e-22, 5.138e-37),
    ("* a * b", 2**-9, 1e20, 1e20, 9.7656e36),
    ("* a * b * 1e30", 448, 1e-22, 1e-22, 5.138e-7),
    ("* c * b", 448, 1e-30, 1e35, 5.138e12),
]


@compiled_for(
    "target, term, value, a, b, wanted",
    [(target, *row) for target in ("sm_90a", "sm_80") for row in SCALES],
    lambda target, term, *_: Program(
        source(
            f"y = sum(dot(x, w, C) {term}, G); unused = a + b + c",
            "a: f32[M, G], b: f32[G], c: f32",
            "y: f32[M, N], unused: f32[M, G]",
            "tile(M=64, N=16)",
            operands="x: e4m3[M, G, C=128], w: e4m3[N, G, C]",
        ),
        ("--target", target),
    ),
)
def test_block_scales_overflow_only_where_the_written_order_does(
    kernel, target, term, value, a, b, wanted
):
    """Every other row has an ordinary scale, so that a warp's lanes go both ways."""
    by_row = np.resize([a, 1], 8)
    found = kernel(G=2, C=128, x=value, w=value, a=by_row[:, None], b=b, c=a)["y"]
    assert_allclose(found[::2], wanted, rtol=1e-4)


@compiled(
    source(
        "y = sum(dot(x, w, C) * a * a, G)",
        "a: f32[M, G]",
        schedule="tile(M=64, N=16)",
        operands="x: bf16[M, G, C=128], w: bf16[N, G, C]",
    )
)
def test_an_infinite_block_stays_infinite_under_tiny_scales(kernel):
    assert (kernel(G=2, C=128, x=np.inf, w=1, a=1e-30)["y"] == np.inf).all()


@compiled(source("y = sum(dot(x, w, S) / B, B)", operands="x: bf16[B, M, S], w: bf16[B, N, S]"))
def test_a_sum_over_nothing_is_0_whatever_its_terms_are_divided_by(kernel):
    assert_exact(kernel(B=0, S=64)["y"], 0)
    assert_exact(kernel(B=4, S=64)["y"], 64)
