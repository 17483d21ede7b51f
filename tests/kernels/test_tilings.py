"""What a launcher chooses at each call: the tile's size, multicast, a split sum and tickets. And
`invariant`, which keeps a row's bits whatever it chooses."""

import re

import numpy as np
import pytest
from builds import EVTC, BuildError, Program, execute
from common import MM, assert_exact, compiled, compiled_for, ints, normal, problem, source
from pinning import TILINGS, Tiling, forced, tiles_of

FUSED = Program(
    source(
        "y = relu(x @ w + b) + r; rows = sum(y, N); columns = max(y, M)",
        "b: f32[N], r: f32[M, N]",
        "y: f32[M, N], rows: f32[M], columns: f32[N]",
    )
)
GATE = source(
    "y = (x @ w) * dot(x, v, K) + dot(a, c, R)", "v: bf16[N, K], a: bf16[M, R], c: bf16[N, R]"
)


def forced_tile(program, name, tiling):
    return forced(program, tiles_of(program).index(name), tiling)


def explained(text, sizes):
    return " ".join(execute(EVTC, "explain", "-", *sizes.split(), input=text).split())


CASES = [
    ("tiny", Tiling(32, splits=2)),
    ("tiny", Tiling(pingpong=0, splits=7)),
    ("tiny", Tiling(cluster_cols=2, splits=4)),
    ("wide", Tiling(80, splits=8)),
    ("wide", Tiling(96, 0, 2, 1, 3)),
    ("wide", Tiling(144, 0, splits=5)),
    ("wide", Tiling(112, 1, 2, 2)),
    ("wide", Tiling(80, 1, 4, 1)),
    ("main", Tiling(cluster_cols=4)),
    ("main", Tiling()),
]


@compiled_for("name, tiling", CASES, lambda name, tiling: forced_tile(FUSED, name, tiling))
@pytest.mark.parametrize("k", [0, 8, 1160])
def test_the_whole_epilogue_follows_any_tiling(kernel, name, tiling, k):
    """With a short sum, most blocks of a split have no K block. A long one draws tickets."""
    given, product = problem(133, 140, k)
    b, r = ints(140, seed=3), ints(133, 140, seed=4)
    found, y = kernel(**given, b=b, r=r), np.maximum(product + b, 0) + r
    assert_exact(found["y"], y)
    assert_exact(found["rows"], y.sum(1))
    assert_exact(found["columns"], y.max(0))


@compiled(forced_tile(Program(GATE), "tiny", Tiling(cluster_cols=2, splits=3)))
def test_each_main_loop_is_shared_out(kernel):
    given, product = problem(70, 40, 520)
    v, a, c = ints(40, 520, seed=3), ints(70, 136, seed=4), ints(40, 136, seed=5)
    found = kernel(**given, R=136, v=v, a=a, c=c)["y"]
    assert_exact(found, product * (given["x"] @ v.T) + a @ c.T)


@compiled(source(operands="x: bf16[M, K=16], w: bf16[K, N=304]", outputs="y: f32[N, M]"))
def test_a_ring_with_a_wide_swizzle_follows_one_with_a_narrow(kernel):
    given, product = problem(72, 304, 16)
    assert_exact(kernel(**given | {"w": given["w"].T})["y"], product.T)


def stored(order):
    operands = f"x: bf16[M, K] {order[0]}_major, w: bf16[N, K] {order[1]}_major"
    return Program(source("y = x @ w + r", f"r: bf16[M, N] {order[2]}_major", operands=operands))


ORDERS = [("row", "row", "row"), ("row", "col", "col"), ("col", "col", "row")]
WIDTHS = [(order, cols) for i, order in enumerate(ORDERS) for cols in range(16 + 16 * i, 257, 48)]


@compiled_for(
    "order, cols",
    WIDTHS,
    lambda order, cols: forced_tile(
        stored(order), "wide" if cols > 64 else "tiny", TILINGS[cols // 16 % 11]._replace(cols=cols)
    ),
)
def test_an_elastic_tile_has_every_width(kernel, order, cols):
    given, product = problem(136, 296, 72)
    r = ints(136, 296, seed=3)
    assert_exact(kernel(**given, r=r)["y"], product + r)


GAPPED = Program(
    source(
        "y = relu(x @ w + b) + r; at = f32(index(N)) + 0 * y; rows = sum(y, N); "
        "columns = max(y, M); first = argmax(minimum(y, 9), N); last = argmax(at, N)",
        "b: f32[N], r: bf16[M, N]",
        "y: f32[M, N], rows: f32[M], columns: f32[N], first: i32[M], last: i32[M]",
        operands="x: bf16[M, K], w: bf16[N, K] col_major",
    )
)
BYTES = Program(
    source(
        "y = relu(x @ w) + b",
        "b: f32[N]",
        "y: u8[M, N]",
        operands="x: bf16[M, K], w: bf16[N, K] col_major",
    )
)


@compiled_for(
    "tiling",
    [(Tiling(80, 1, 1, 2),), (Tiling(112, 0, 2, 1, 2),), (Tiling(96, 1, 1, 4),)],
    lambda tiling: forced_tile(GAPPED, "wide", tiling),
)
@pytest.mark.parametrize("n", [41, 152, 201, 328])
def test_a_tile_of_a_column_major_operand_ends_after_all_whole_panels(kernel, tiling, n):
    """The product's edge falls in a whole panel or in the rest, and many maxima tie."""
    given, product = problem(72, n, 136)
    b, r = ints(n, seed=3), ints(72, n, seed=4)
    found, y = kernel(**given, b=b, r=r), np.maximum(product + b, 0) + r
    assert_exact(found["y"], y)
    assert_exact(found["rows"], y.sum(1))
    assert_exact(found["columns"], y.max(0))
    assert_exact(found["first"], np.minimum(y, 9).argmax(1))
    assert_exact(found["last"], np.full(72, n - 1))


@compiled(
    source(
        schedule="tile(M=64, N=72); cluster(N=2)", operands="x: bf16[M, K], w: bf16[N, K] col_major"
    )
)
@pytest.mark.parametrize("n", [9, 201])
def test_a_block_beyond_the_last_tile_has_no_gap_and_stays_aligned(kernel, n):
    given, product = problem(8, n, 16)
    assert_exact(kernel(**given)["y"], product)


@compiled_for("cols", [80, 208], lambda cols: forced_tile(BYTES, "wide", Tiling(cols)))
def test_a_subtile_of_bytes_does_not_span_the_gap(kernel, cols):
    given, product = problem(72, 592, 16)
    b = np.abs(ints(592, seed=3))
    assert_exact(kernel(**given, b=b)["y"], np.minimum(np.maximum(product, 0) + b, 255))


@compiled_for(
    "tiling",
    [(Tiling(16),), (Tiling(16, 0),), (Tiling(16, 1, 2, 1),), (Tiling(32, 0, 1, 2),)],
    lambda tiling: forced_tile(Program(MM), "tiny", tiling),
)
@pytest.mark.parametrize("has_counter, seed", [(True, "0"), (True, "1"), (False, "0")])
def test_tiles_are_drawn_from_a_counter_if_there_is_one(
    kernel, tiling, has_counter, seed, monkeypatch
):
    """Each ticket's slot is used again. With an odd seed, no simulated cluster is late."""
    monkeypatch.setenv("EVT_SIM_SEED", seed)
    given, product = problem(130, 200, 1032)
    call = kernel.bind(**given)
    assert call.args.workspace_size == 16
    if not has_counter:
        call.args.workspace, call.args.workspace_size = None, 0
    assert_exact(call.run()["y"], product)


@compiled_for(
    "name", ["wide", "main"], lambda name: forced_tile(Program(MM), name, Tiling(80, 1, 2))
)
def test_large_tiles_are_drawn_from_a_counter_too(kernel, name):
    given, product = problem(520, 424, 520)
    assert_exact(kernel(**given)["y"], product)


ROW_MAXIMA = Program(source("y = max(x @ w, N)", outputs="y: f32[M]"))


@compiled_for(
    "tiling",
    [(Tiling(),), (Tiling(cluster_rows=2),), (Tiling(pingpong=0, cluster_cols=2),)],
    lambda tiling: forced_tile(ROW_MAXIMA, "tiny", tiling),
)
@pytest.mark.parametrize("k", [512, 768, 896])
def test_a_ticket_is_read_before_its_slot_is_used_again(kernel, tiling, k):
    """Here the sum just fills the ring, and no store's fence or barrier helps."""
    given, product = problem(384, 400, k)
    assert_exact(kernel(**given)["y"], product.max(1))


def test_few_tiles_with_long_sums_are_split_and_many_are_not():
    assert re.search(r"split \d ways, taken", explained(MM, "M=64 N=256 K=7168"))
    assert not re.search(r"split \d ways", explained(MM, "M=4096 N=4096 K=7168"))


@compiled(MM)
def test_a_split_needs_no_workspace_and_repeats_its_bits(kernel):
    x, w = normal(9, 4096), normal(40, 4096, seed=1)
    calls = [kernel.bind(M=9, N=40, K=4096, x=x, w=w) for _ in range(3)]
    calls[0].args.workspace, calls[0].args.workspace_size = None, 0
    first, *others = (call.run()["y"] for call in calls)
    for other in others:
        assert_exact(other, first)


INVARIANT = {
    "plain": source("invariant(M); y = gelu(x @ w)"),
    "rows": source("invariant(M); y = sum(gelu(x @ w), N)", outputs="y: f32[M]"),
    "fp8": source("invariant(M); y = x @ w", operands="x: e4m3[M, K], w: e4m3[N, K]"),
}


@compiled_for("kind", INVARIANT, INVARIANT.get)
def test_an_invariant_row_has_the_same_bits_in_every_batch(kernel, kind):
    x, w = normal(150, 2048), normal(136, 2048, seed=1)
    whole = kernel(M=150, N=136, K=2048, x=x, w=w)["y"]
    for rows in (slice(149, 150), slice(3, 70)):
        part = kernel(M=len(x[rows]), N=136, K=2048, x=x[rows], w=w)["y"]
        assert_exact(part, whole[rows])


@pytest.mark.parametrize("kind", INVARIANT)
def test_all_tiles_of_an_invariant_kernel_agree(workshop, kind):
    program = Program(INVARIANT[kind])
    builds = [forced(program, i, TILINGS[i + 1]) for i in range(len(tiles_of(program)))]
    assert (len(builds) == 1) == (kind == "rows")
    for build in builds:
        workshop.start(build)
    given = {"M": 70, "N": 136, "K": 1040, "x": normal(70, 1040), "w": normal(136, 1040, seed=1)}
    first, *others = (workshop.finish(build).kernel()(**given)["y"] for build in builds)
    for other in others:
        assert_exact(other, first)


SCALED = source(
    "invariant(M); y = sum(dot(x, w, C) * a * b, G)",
    "a: f32[M, G], b: f32[G]",
    operands="x: e4m3[M, G, C=128], w: e4m3[N, G, C]",
)


def test_block_scales_round_alike_in_every_tile_and_beside_any_row(workshop):
    """The last row shares its threads with the first, and its tiny scale takes the slow way."""
    program = Program(SCALED)
    builds = [forced(program, i, Tiling()) for i in range(len(tiles_of(program)))]
    for build in builds:
        workshop.start(build)
    given = {"N": 24, "G": 6, "C": 128, "w": normal(24, 6, 128, seed=1), "b": normal(6, seed=2)}
    x, a = normal(9, 6, 128), normal(9, 6, seed=3)
    a[8] = 1e-40
    kernels = [workshop.finish(build).kernel() for build in builds]
    alone = kernels[0](**given, M=8, x=x[:8], a=a[:8])["y"]
    for kernel in kernels:
        assert_exact(kernel(**given, M=9, x=x, a=a)["y"][:8], alone)


def test_a_schedule_may_not_undo_invariance():
    body = "invariant(M); y = x @ w; schedule when %s < 9 { %s }"
    for harmless in (("M", "tile(M=64, N=64)"), ("N", "split_k(2)")):
        execute(EVTC, "-", input=source(body % harmless))
    with pytest.raises(BuildError, match=r":3:\d+: error: this schedule depends on the invariant"):
        execute(EVTC, "-", input=source(body % ("M", "split_k(2)")))


def test_a_schedule_may_not_regroup_the_scales_of_invariant_rows():
    """Eight rows can only be the tile's columns, whose scales are applied as written."""
    swapped = SCALED.replace("invariant(M);", "invariant(M); schedule when M < 9 { tile(M=8) };")
    with pytest.raises(BuildError, match="this schedule depends on the invariant"):
        execute(EVTC, "-", input=swapped)


def test_invariant_is_still_a_free_name_and_takes_only_dimensions():
    execute(EVTC, "-", input="fn invariant(v) = v\n" + source("y = invariant(x @ w)"))
    execute(EVTC, "-", input=source("invariant = x @ w; y = invariant"))
    for wrong in ("invariant(x)", "invariant(M=2)", "invariant()"):
        with pytest.raises(BuildError, match=r":3:\d+: error: "):
            execute(EVTC, "-", input=source(f"{wrong}; y = x @ w"))


def test_an_invariant_size_may_not_be_fixed():
    with pytest.raises(BuildError, match="must stay dynamic"):
        execute(EVTC, "-", "-DM=8", input=INVARIANT["rows"])
