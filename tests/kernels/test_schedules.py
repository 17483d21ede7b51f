"""A schedule changes nothing but the order of sums."""

import functools

import numpy as np
import pytest
from builds import Program
from common import assert_exact, compiled, compiled_for, ints, problem, source
from dtypes import rounded
from machine import GPU

SCHEDULES = [
    "tile(M=64, N=8); pingpong",
    "tile(M=64, N=256); pingpong",
    "tile(M=64, N=256); cooperative",
    "tile(M=128, N=104); pingpong",
    "tile(M=128, N=176); pingpong",
    "tile(M=128, N=256); cooperative",
    "tile(M=192, N=72); pingpong",
    "tile(M=192, N=136); cooperative",
    "tile(M=256, N=40); pingpong",
    "tile(M=256, N=144); cooperative",
    "tile(M=16, N=128); pingpong",
    "tile(M=24, N=192); cooperative",
    "tile(M=120, N=256); cooperative",
    "tile(M=128, N=80); stages(1); pingpong; cluster(M=2)",
    "tile(M=128, N=80); stages(1); cooperative; cluster(N=2)",
    "tile(M=64, N=32); cluster(M=4)",
    "tile(M=64, N=32); cluster(N=4)",
    "tile(M=64, N=32); cluster(M=8)",
    "tile(M=64, N=32); cluster(N=8); cooperative",
    "tile(M=128, N=48); cluster(M=2, N=2); pingpong",
    "tile(M=192, N=24); cluster(M=4, N=2); cooperative",
    "tile(M=40, N=64); cluster(M=2, N=4); pingpong",
    "tile(M=64, N=32); cluster(M=1); raster(M=1)",
    "tile(M=64, N=32); cluster(M=1); raster(M=3)",
    "tile(M=64, N=32); cluster(M=1); raster(N=5)",
    "tile(M=64, N=32); cluster(M=2); raster(N=3)",
    "tile(M=64, N=32); cluster(M=2, N=2); raster(N=6)",
    "tile(M=32, N=64); cluster(N=2); raster(M=32768)",
]
# Each other tile K gets a narrow tile and a swapped one.
STEPS = [16, 32, 128, 192, 256]
BY_STEP = [
    "tile(M=128, N=24); cluster(M=2); cooperative",
    "tile(M=72, N=64); cluster(M=2); pingpong",
]
FENCES = {
    '"async.shared", space="cta"': "fence.proxy.async.shared::cta;",
    '"async.shared", space="cluster"': "fence.proxy.async.shared::cluster;",
    '"async"': "fence.proxy.async;",
}
SIZES = [(1, 1, 1), (37, 21, 24), (2309, 2003, 331) if GPU else (331, 277, 267)]


def scheduled(schedule, step=64, layout="row_major"):
    """A kernel with one argument of each kind that a schedule could disturb."""
    return source(
        "y = (x @ w) * p + q + r; z = y",
        "p: f32[M], q: bf16[N], r: f16[M, N]",
        "y: f32[M, N], z: bf16[M, N] col_major",
        schedule.replace(")", f", K={step})", 1),
        operands=f"x: bf16[M, K] {layout}, w: bf16[N, K] {layout}",
    )


@functools.cache
def exact_case(m, n, k):
    args, product = problem(m, n, k)
    args |= {"p": ints(m, seed=3), "q": ints(n, seed=4), "r": ints(m, n, seed=5)}
    y = product * args["p"][:, None] + args["q"] + args["r"]
    return args, y, rounded("bf16", y)


def assert_exact_at_every_size(kernel):
    for size in SIZES:
        args, y, z = exact_case(*size)
        results = kernel(**args)
        assert_exact(results["y"], y, "y")
        assert_exact(results["z"], z, "z")


# A transposed operand is cut up differently among a cluster's blocks.
CASES = [(schedule, 64, "row_major") for schedule in SCHEDULES]
CASES += [(schedule, 64, "col_major") for schedule in SCHEDULES[:: 3 if GPU else 1]]
CASES += [(BY_STEP[0], step, "row_major") for step in STEPS]
CASES += [(BY_STEP[1], step, "col_major") for step in STEPS]


@compiled_for("schedule, step, layout", CASES, scheduled)
def test_is_exact(kernel, schedule, step, layout):
    assert_exact_at_every_size(kernel)


def inexact_results(kernel):
    m, n, k = 133, 75, 300
    shapes = {"x": (m, k), "w": (n, k), "p": m, "q": n, "r": (m, n)}
    random = np.random.default_rng(0)
    return kernel(M=m, N=n, K=k, **{name: random.normal(size=s) for name, s in shapes.items()})


@pytest.fixture
def baseline(workshop, step):
    schedule = SCHEDULES[0] if step == 64 else BY_STEP[0]
    return workshop.finish(Program(scheduled(schedule, step))).kernel()


@compiled_for(
    "schedule, step, layout",
    [case for case in CASES[1:] if case[0] != BY_STEP[0]],
    scheduled,
)
def test_gives_the_same_bits_as_others_with_its_tile_k(kernel, baseline, schedule, step, layout):
    results, wanted = inexact_results(kernel), inexact_results(baseline)
    assert np.isfinite(wanted["y"]).all()
    for name in "yz":
        assert_exact(results[name].view(np.uint32), wanted[name].view(np.uint32), name)


@compiled_for("form", FENCES, lambda form: scheduled(f"tile(M=128, N=64); fence_proxy({form})"))
def test_each_form_of_proxy_fence_is_emitted_and_suffices(kernel, form):
    code = (kernel.folder / "k.cu").read_text()
    assert [text for text in FENCES.values() if text in code] == [FENCES[form]]
    assert_exact_at_every_size(kernel)


@compiled(
    source(
        "y = dot(a, b, G, K) - sum(dot(x, w, K) * s, G)",
        "s: f32[G]",
        schedule="tile(M=64, N=64, G=64, K=16)",
        operands="a: bf16[M, K, G], b: bf16[N, K, G], x: bf16[M, G, K], w: bf16[N, G, K]",
    )
)
def test_a_k_block_may_lie_along_what_another_main_loop_walks(kernel):
    a, b, x, w, s = ints(70, 16, 8), ints(72, 16, 8), ints(70, 8, 16), ints(72, 8, 16), ints(8)
    y = np.einsum("mkg,nkg->mn", a, b) - np.einsum("mgk,ngk,g->mn", x, w, s)
    assert_exact(kernel(M=70, N=72, G=8, K=16, a=a, b=b, x=x, w=w, s=s)["y"], y)
