"""Kernels with no product: every way that a team of threads has of going through its rows."""

import ctypes

import numpy as np
import pytest
from cases import HOPPER, Case, awkwardly_placed, each_case, place_on
from common import assert_exact, compiled, compiled_for, ints, require_memory
from indices import scattered, take, wild
from layers import noise, run_in_launches, with_guarded_workspace
from numpy.testing import assert_allclose
from philox import uniform_at
from placement import Placed


def rows(inputs, outputs, body):
    return f"kernel k({inputs})\n    -> ({outputs}) {{\n  {body}\n}}\n"


# ---- Along the rows ----

ALONG = rows(
    "x: bf16[M, N], g: f32[N], b: f32[M]",
    "y: bf16[M, N], s: f32[M], best: i32[M]",
    "gap = x - max(x, N); y = gap * g + b; s = sum(gap * b, N) + b; best = argmax(x, N)",
)


def along(m, n):
    x = ints(m, n, least=-20, most=20) + ints(m, 1, least=-9, most=9)
    return {"M": m, "N": n, "x": x, "g": ints(n), "b": ints(m, least=1)}


def assert_along(found, args):
    x, b = args["x"], args["b"]
    gap = x - x.max(1, keepdims=True)
    assert_exact(found["y"], gap * args["g"] + b[:, None], "y")
    assert_exact(found["s"], gap.sum(1) * b + b, "s")
    assert_exact(found["best"], x.argmax(1), "best")


SHAPES = {
    "a warp, wide": (19, 1024),
    "a warp, narrow": (19, 255),
    "one element": (1, 1),
    "a thread, wide": (300, 8),
    "a thread, narrow": (300, 7),
    "part of a warp": (70, 136),
    "two warps, wide": (9, 1032),
    "two warps, narrow": (9, 257),
    "all that registers hold, wide": (3, 8192),
    "all that registers hold, narrow": (3, 2047),
    "a chunk more, wide": (3, 8200),
    "a chunk more, narrow": (3, 2049),
    "many trips": (2, 20001),
}


@compiled(ALONG)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_row_of_any_length_takes_one_launch(kernel, shape):
    """Packed, since padding would allow the odd ones wide chunks too."""
    args = along(*SHAPES[shape])
    call = kernel.bind(**args | {"x": Placed(args["x"], stride=args["N"])})
    assert_along(run_in_launches(call, 1), args)


PLACEMENTS = {
    "x starts at an odd element": ("x", {"offset": 1}),
    "x starts 8 bytes off": ("x", {"offset": 4}),
    "x has an odd stride": ("x", {"stride": 1033}),
    "x has rows 8 bytes off": ("x", {"stride": 1036}),
    "x ends its memory": ("x", {"at_end": True}),
    "x reaches past 32 bits": ("x", {"stride": 1 << 30}),
    "g starts 8 bytes off": ("g", {"offset": 2}),
    "y starts at an odd element": ("y", {"offset": 1}),
    "y has an odd stride": ("y", {"stride": 1033}),
    "y reaches past 32 bits": ("y", {"stride": 1 << 30}),
}


@compiled(ALONG)
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_row_may_lie_anywhere(kernel, placement):
    args, (name, place) = along(5, 1032), PLACEMENTS[placement]
    require_memory(9 if "32 bits" in placement else 0)
    assert_along(kernel(**args | {name: Placed(args.get(name), **place)}), args)


@compiled(ALONG)
@pytest.mark.parametrize("n", [40000, 32769])
def test_blocks_share_a_few_long_rows(kernel, n):
    args = along(2, n)
    call = kernel.bind(**args)
    workspace = with_guarded_workspace(call)
    assert_along(call.run(), args)
    assert not workspace.is_untouched()


@compiled(ALONG)
@pytest.mark.parametrize("fault", ["missing", "short"])
def test_long_rows_can_do_without_a_workspace(kernel, fault):
    args = along(2, 40000)
    call = kernel.bind(**args)
    workspace = with_guarded_workspace(call)
    if fault == "missing":
        call.args.workspace = None
    else:
        call.args.workspace_size -= 1
    assert_along(run_in_launches(call, 1), args)
    assert workspace.is_untouched()


@compiled(ALONG)
def test_only_a_few_long_rows_ask_for_a_workspace(kernel):
    call = kernel.bind()
    for m, n, asks in [(127, 32769, True), (128, 32769, False), (1, 32768, False)]:
        call.args.M, call.args.N = m, n
        assert bool(kernel.workspace_size(ctypes.byref(call.args))) == asks


@compiled(rows("x: f32[M, N]", "s: f32[M]", "s = sum(x, N); schedule when M < 2 {}"))
@pytest.mark.parametrize("m", [2, 1])
def test_long_rows_beside_a_schedule_for_some_sizes(kernel, m):
    x = ints(m, 40000)
    assert_exact(kernel(M=m, N=40000, x=x)["s"], x.sum(1))


@compiled(ALONG)
@pytest.mark.parametrize(("m", "n"), [(9, 1032), (70, 7), (3, 8200), (3, 2049), (2, 40000)])
def test_a_matrix_and_a_vector_are_updated_in_place(kernel, m, n):
    args = along(m, n)
    call = kernel.bind(**args)
    place_on(call, y="x", s="b")
    assert_along(call.run(), args)


@compiled(
    rows(
        "x: f32[M, N], b: f32[M]",
        "y: f32[M, N], moved: f32[M]",
        "top = max(x, N); y = x - top + b; moved = b + top",
    )
)
@pytest.mark.parametrize("n", [2048, 40, 32772])
def test_a_row_s_value_is_overwritten_once_its_whole_team_has_read_it(kernel, n, monkeypatch):
    """No reduction makes the threads meet between the two stores."""
    x, b = ints(3, n), ints(3)
    top = x.max(1)
    for seed in range(3):
        monkeypatch.setenv("EVT_SIM_SEED", str(seed))
        call = kernel.bind(M=3, N=n, x=x, b=b)
        place_on(call, moved="b")
        found = call.run()
        assert_exact(found["y"], x + (b - top)[:, None])
        assert_exact(found["moved"], b + top)


@compiled(ALONG)
def test_rows_of_nothing_and_no_rows(kernel):
    found = kernel(M=3, N=0, b=[1, 2, 3])
    assert_exact(found["s"], [1, 2, 3])
    assert_exact(found["best"], -1)
    assert run_in_launches(kernel.bind(M=0, N=40000), 0)["y"].shape == (0, 40000)


# ---- Across the rows, and through everything ----

ACROSS = rows(
    "x: f16[M, N]",
    "s: f32[N], least: i32[N], total: f32[], y: f32[M, N]",
    "s = sum(x, M); least = argmin(x, M); total = sum(x * x, M, N); y = x - total",
)


@compiled(ACROSS)
@pytest.mark.parametrize(
    ("m", "n", "place"),
    [
        (1100, 24, {}),
        (1100, 24, {"offset": 1}),
        (513, 37, {"stride": 37}),
        (512, 16, {}),
        (1, 1, {}),
        (3, 2056, {}),
        (9000, 1, {"stride": 1}),
    ],
    ids=str,
)
def test_sums_of_columns_and_of_everything(kernel, m, n, place):
    x = ints(m, n, least=-15, most=15)
    call = kernel.bind(M=m, N=n, x=Placed(x, **place))
    workspace = with_guarded_workspace(call)
    found = run_in_launches(call, 3)
    assert_exact(found["s"], x.sum(0))
    assert_exact(found["least"], x.argmin(0))
    assert_exact(found["total"], (x * x).sum())
    assert_exact(found["y"], x - (x * x).sum())
    assert not workspace.is_untouched()


@compiled(ACROSS)
@pytest.mark.parametrize(("m", "n"), [(0, 24), (24, 0), (0, 0)])
def test_sums_of_nothing(kernel, m, n):
    found = kernel(M=m, N=n)
    assert_exact(found["s"], 0)
    assert_exact(found["least"], -1)
    assert_exact(found["total"], 0)


@compiled(rows("x: i8[B, M=100, N]", "y: i8[B, M, N]", "y = x - min(x, M)"))
@pytest.mark.parametrize(("b", "n"), [(2, 136), (3, 37), (1, 1)])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_short_column_meets_its_own_least(kernel, b, n, in_place):
    x = ints(b, 100, n, least=-60, most=60)
    call = kernel.bind(B=b, M=100, N=n, x=x)
    place_on(call, **{"y": "x"} if in_place else {})
    assert_exact(run_in_launches(call, 1)["y"], x - x.min(1, keepdims=True))


# ---- Transposes ----

TRANSPOSES = rows(
    "x: f32[B, M, N], r: i8[B, N, M], g: f32[N]",
    "y: bf16[B, N, M], z: f32[B, M, N]",
    "y = x * g + r; z = x - r",
)


@compiled(TRANSPOSES)
@pytest.mark.parametrize(
    "shape", [(2, 72, 136), (1, 64, 64), (3, 65, 63), (2, 1, 1), (1, 8, 129), (2, 0, 8)], ids=str
)
@pytest.mark.parametrize("way", ["packed", "in place", "awkward"])
def test_inputs_and_outputs_that_lie_both_ways_round(kernel, shape, way):
    b, m, n = shape
    x, r, g = ints(b, m, n, least=-40, most=40), ints(b, n, m, least=-99, most=99), ints(n)
    sizes, tensors = {"B": b, "M": m, "N": n}, {"x": x, "r": r, "g": g}
    if way == "awkward":
        tensors = {
            p.name: awkwardly_placed(kernel, p, sizes, tensors.get(p.name))
            for p in kernel.inputs + kernel.outputs
        }
    call = kernel.bind(**sizes, **tensors)
    place_on(call, **{"z": "x"} if way == "in place" else {})
    found = run_in_launches(call, int(m > 0))
    assert_exact(found["y"], (x * g).swapaxes(1, 2) + r)
    assert_exact(found["z"], x - r.swapaxes(1, 2))


# ---- Padded rows that end within a chunk ----


@compiled(ALONG)
@pytest.mark.parametrize(
    ("m", "n"),
    [(300, 7), (70, 9), (19, 255), (9, 1028), (3, 8191), (3, 8193), (2, 20001), (2, 40963)],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_padded_row_has_a_tail(kernel, m, n, in_place):
    """8,192 elements fill a trip and a span, so one more has a trip or a span to itself."""
    args = along(m, n)
    call = kernel.bind(**args)
    place_on(call, **{"y": "x"} if in_place else {})
    assert_along(call.run(), args)


def padded(inputs, outputs, body, oracle, sizes):
    """With these alignments declared, a launcher has no single elements to fall back on."""
    inputs, outputs = (text.replace("]", "] align(16)") for text in (inputs, outputs))
    return Case(f"({inputs}) -> ({outputs})", body, oracle, sizes, targets=(HOPPER,))


def has_only_wide_chunks(library):
    return "EVT_STORE_PART" in library.code() and "is_wide" not in library.code()


def every_width(x, h, i, q, e, wide):
    top = (x + h).max(1, keepdims=True)
    return x * e - top, h + i + wide, q + i, x > h, (i * q).sum(1), (x - q).argmin(1)


EVERY_WIDTH = padded(
    "x: f32[M, N], h: f16[M, N], i: i8[M, N], q: e4m3[N], e: e8m0[M, N], wide: i64[M, N]",
    "a: f32[M, N], b: bf16[M, N], c: e5m2[M, N], d: bool[M, N], s: f32[M], least: i32[M]",
    "a = x * e - max(x + h, N); b = h + i + wide; c = q + i; d = x > h\n"
    "  s = sum(i * q, N); least = argmin(x - q, N)",
    every_width,
    {"M": 3},
)


@each_case({"every_width": EVERY_WIDTH})
def test_a_tail_of_any_length_and_dtype(library, kernel, case):
    for n in *range(1, 10), 70, 2049, 2055, 4099:
        case.check(kernel, {"N": n})
    assert has_only_wide_chunks(library)


MOVED = padded(
    "x: bf16[V, N], g: f32[N], source: i32[M], target: i32[M]",
    "y: f32[M, N], z: f32[W, N]",
    "y = x[V=source] * g; z[W=target] = y + index(N)",
    lambda x, g, source, target: (
        y := take(x, source) * g,
        scattered(9, target, y + np.arange(len(g))),
    ),
    {"M": 7, "V": 5, "W": 9},
)


@each_case({"moved": MOVED})
def test_a_tail_is_gathered_and_scattered(library, kernel, case):
    """A gathered row goes in spans of 256."""
    for n in 0, 3, 255, 257, 519:
        case.check(kernel, {"N": n}, source=wild(7, 5), target=np.array([8, -1, 0, 3, 9, 4, 1]))
    assert has_only_wide_chunks(library)


TURNED = padded(
    "x: f32[M, N], r: i8[N, M]",
    "y: bf16[N, M], z: f32[M, N]",
    "y = x + r; z = x - r",
    lambda x, r: (x.T + r, x - r.T),
    {},
)


@each_case({"turned": TURNED})
def test_both_sides_of_a_transpose_have_tails(library, kernel, case):
    for m, n in (1, 1), (65, 63), (7, 130), (133, 69), (0, 5):
        case.check(kernel, {"M": m, "N": n})
    assert has_only_wide_chunks(library)


def kept_at_random(x):
    kept = x * (uniform_at(*np.broadcast_arrays(5, *np.indices(x.shape))) < 0.5)
    return kept - kept.sum(1, keepdims=True)


FIXED = padded(
    "x: bf16[M, N=197]",
    "y: f32[M, N]",
    "kept = where(uniform(5, M, N) < 0.5, x, 0); y = kept - sum(kept, N)",
    kept_at_random,
    {"M": 37},
)


@each_case({"fixed": FIXED})
def test_a_fixed_odd_size_has_a_tail(library, kernel, case):
    case.check(kernel)
    assert has_only_wide_chunks(library)


# ---- Tasks ----


@compiled(
    rows(
        "x: f32[M, N], u: f32[M, K]",
        "y: f32[M, N]",
        "top = max(x, N); y = x - top + sum(top, M) + sum(u, K)",
    )
)
def test_a_store_follows_a_reduction_of_its_own_launch(kernel, monkeypatch):
    """`top`, which gives the store its rows, is due a launch earlier than the sum over K."""
    x, u = ints(70, 40), ints(70, 300)
    top = x.max(1, keepdims=True)
    for seed in "012":
        monkeypatch.setenv("EVT_SIM_SEED", seed)
        found = kernel(M=70, N=40, K=300, x=x, u=u)["y"]
        assert_exact(found, x - top + top.sum() + u.sum(1, keepdims=True))


# ---- invariant ----


@compiled_for(
    "layout",
    ["row_major", "col_major"],
    lambda layout: rows(f"x: f32[M, N] {layout}", "s: f32[M]", "invariant(M); s = sum(x, N)"),
)
@pytest.mark.parametrize(("m", "n"), [(132, 600), (4, 40000)])
def test_an_invariant_row_has_the_same_bits_among_any_others(kernel, layout, m, n):
    """The first rows are packed without padding, so their number may decide their alignment."""
    x = noise(m, n)
    whole = kernel(M=m, N=n, x=x)["s"]
    assert_allclose(whole, np.float64(x).sum(1), atol=1e-6 * np.abs(x).sum(1).max())
    for first, count in [(0, 1), (1, 3)]:
        part = Placed(x[first : first + count], stride=n if layout == "row_major" else count)
        assert_exact(kernel(M=count, N=n, x=part)["s"], whole[first : first + count])


@compiled_for(
    "dims",
    ["M", "M, N"],
    lambda dims: rows("x: f32[M, N] align(4)", "s: f32[M]", f"invariant({dims}); s = sum(x, N)"),
)
@pytest.mark.parametrize("n", [200, 203])
def test_the_number_of_invariant_rows_does_not_size_their_teams(kernel, dims, n):
    """Otherwise few rows would get more threads each."""
    x = noise(2100, n)
    assert_exact(kernel(M=20, N=n, x=x[:20])["s"], kernel(M=2100, N=n, x=x)["s"][:20])


@compiled(rows("x: f32[M, N]", "s: f32[M]", "invariant(M); s = sum(x, N)"))
def test_a_few_long_invariant_rows_are_not_shared_out(kernel):
    assert kernel.bind(M=1, N=40000).args.workspace_size == 0


@compiled(
    rows(
        "x: f32[M], g: f32[N]",
        "y: f32[M], s: f32[]",
        "invariant(M); y = x * sum(g, N); s = sum(y, M)",
    )
)
@pytest.mark.parametrize("n", [100, 20000])
def test_a_sum_over_an_invariant_size_leaves_other_sums_their_order(kernel, n):
    for turn in range(4):
        g = noise(n + turn)[turn:]
        found = [kernel(M=m, N=n, g=g)["y"][0] for m in (1, 4, 3000, 3001, 32772)]
        assert_allclose(found[0], np.float64(g).sum(), atol=1e-6 * np.abs(g).sum())
        assert_exact(np.array(found), found[0])
