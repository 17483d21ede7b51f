"""Weights that are picked by row, and sums by group."""

import re
from functools import partial

import numpy as np
import pytest
from builds import EVTC, Program, execute
from cases import AMPERE, Case, each_case, for_target, program_text
from common import assert_exact, compiled, compiled_for, gpu_only, ints, normal, require_memory
from indices import EXTREMES, run_guarded, segment, single, sums_by_group, take, wild
from machine import capture, cuda, new_stream
from numpy import nan
from pinning import TILINGS, steer, steerable, tiles_of
from placement import Placed, Tensor

WEIGHTS = "(x: bf16[M, K], w: bf16[E, N, K], b: f32[E, N], {}) -> (y: f32[M, N])"
TERMS = "(dy: bf16[M, N], x: bf16[M, K], {}) -> (dw: f32[E, N, K])"
FORMS = {
    "product": (WEIGHTS.format("choice: i32[M]"), "y = x @ w[E=choice] + b[E=choice]"),
    "segment": (WEIGHTS.format("ends: i32[E]"), "g = segment(ends, M); y = x @ w[E=g] + b[E=g]"),
    "dot": (TERMS.format("choice: i32[M]"), "dw = dot(dy, x, M, E=choice)"),
    "segment_dot": (TERMS.format("ends: i32[E]"), "dw = dot(dy, x, M, E=segment(ends, M))"),
}
OPEN = ["product", "segment", "dot"]


def build(form):
    if form in OPEN:
        return steerable(Program(program_text(*FORMS[form])))
    return single(*FORMS[form])


def for_forms(*forms):
    return compiled_for("form", forms, build)


def ends_for(choice, e):
    return np.cumsum(np.bincount(choice[(choice >= 0) & (choice < e)], minlength=e))


def check(kernel, form, choice, e, n=24, k=40, ends=None):
    """A segment's groups have the sizes of those of `choice`, unless `ends` is given."""
    m, routing = len(choice), {"choice": choice}
    if "segment" in form:
        routing = {"ends": ends_for(choice, e) if ends is None else ends}
        choice = segment(routing["ends"], m)
    x, w, b, dy = ints(m, k, seed=1), ints(e, n, k, seed=2), ints(e, n, seed=3), ints(m, n, seed=4)
    if "dot" in form:
        given, wanted = {"dy": dy}, sums_by_group(dy[:, :, None] * x[:, None], choice, e)
    else:
        given, wanted = (
            {"w": w, "b": b},
            np.einsum("mk,mnk->mn", x, take(w, choice)) + take(b, choice),
        )
    (found,) = run_guarded(kernel.bind(M=m, N=n, K=k, E=e, x=x, **given, **routing)).values()
    assert_exact(found, wanted)


def uneven(m, e):
    """Expert 1 has half of the rows, and expert 2 none."""
    choice = np.where(np.arange(m) % 2, 1, wild(m, e))
    return np.where(choice == 2, 0, choice)


# ---- Any routing ----

# With fewer than 32 rows for each group, the variant `thin` runs.
THIN, USUAL = (75, 4), (270, 4)
ROUTINGS = {
    "wild": wild,
    "all_on_one": lambda m, e: np.full(m, e - 1),
    "none_on_any": lambda m, e: np.resize([*EXTREMES, e], m),
    "whole_blocks": lambda m, e: np.arange(m) // (32 if (m, e) == THIN else 128),
}


@for_forms(*FORMS)
@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize("sizes", [THIN, USUAL], ids=["thin", "usual"])
def test_any_routing(kernel, form, routing, sizes):
    check(kernel, form, ROUTINGS[routing](*sizes), sizes[1])


@for_forms(*FORMS)
def test_most_groups_may_be_empty(kernel, form):
    check(kernel, form, np.resize([69, 3, 33], 40), 70, n=8, k=8)


@for_forms(*FORMS)
@pytest.mark.parametrize("empty", ["m", "e", "n", "k", "me"])
def test_any_size_may_be_0(kernel, form, empty):
    m, e, n, k = (
        0 if dim in empty else size for dim, size in zip("menk", (40, 3, 8, 8), strict=True)
    )
    check(kernel, form, wild(m, e), e, n, k)


@for_forms("segment", "segment_dot")
@pytest.mark.parametrize(
    "ends",
    [(40, 9, 70, 50), (-5, -(2**31), 3, 3), (7, 2**31 - 1, 20, -1), (2**31 - 1,) * 4, (-1,) * 4],
)
@pytest.mark.parametrize("m", [THIN[0], 140])
def test_an_end_counts_as_at_least_the_one_before_and_at_most_all(kernel, form, ends, m):
    check(kernel, form, np.zeros(m), 4, n=8, k=8, ends=np.array(ends))


# ---- Any tile ----


@for_forms(*OPEN)
@pytest.mark.parametrize("sizes", [THIN, USUAL], ids=["thin", "usual"])
def test_every_tile(library, kernel, form, sizes):
    for choice in range(len(tiles_of(library.program))):
        for tiling in TILINGS[choice::5][:2]:
            with steer(kernel, choice, tiling):
                check(kernel, form, uneven(*sizes), sizes[1], n=40, k=72)


SCHEDULES = [
    ("product", "tile(M=64, N=32); cluster(M=2); pingpong"),
    ("product", "tile(M=128, N=32); cluster(N=2); cooperative"),
    ("product", "tile(M=64, N=32); split_k(2)"),
    ("segment", "tile(M=128, N=32); cluster(M=2, N=2); pingpong"),
    ("segment", "tile(M=128, N=32); cooperative; split_k(3)"),
    ("dot", "tile(N=64, K=32); cluster(N=2); cooperative"),
    ("dot", "tile(N=128, K=32); split_k(2)"),
    ("dot", "tile(N=64, K=32); cluster(K=2); pingpong"),
]


@compiled_for("form, schedule", SCHEDULES, lambda form, text: program_text(*FORMS[form], text))
def test_a_written_schedule(kernel, form, schedule):
    check(kernel, form, uneven(*USUAL), USUAL[1], n=72, k=136)


@compiled_for("form", OPEN, lambda form: for_target(program_text(*FORMS[form]), AMPERE))
@pytest.mark.parametrize("sizes", [THIN, USUAL, (40, 0)], ids=["thin", "usual", "no_groups"])
def test_on_sm_80(kernel, form, sizes):
    check(kernel, form, uneven(*sizes), sizes[1])


THICK = Program(
    program_text(
        "(x: e4m3[M, G, C=128], w: e4m3[E, N, G, C], xs: f32[M, G], ws: f32[E, G], choice: i32[M])"
        " -> (y: f32[M, N])",
        "y = sum(dot(x, w[E=choice], C) * xs * ws[E=choice], G)",
    )
)


@pytest.mark.parametrize("tiles", ["written"])
@compiled(THICK)
@pytest.mark.parametrize(("m", "is_thick"), [(4096, False), (4097, True)])
def test_large_groups_of_fp8_go_in_thick_blocks(kernel, m, is_thick):
    explained = execute(EVTC, "explain", "-", f"M={m}", "E=2", "N=8", "G=2", input=THICK.source)
    (taken,) = re.findall(r"^  (\w+) .*, taken$", explained, re.MULTILINE)
    assert (taken == "thick_kernel") == is_thick
    x, w, choice = ints(m, 2, 128), ints(2, 8, 2, 128), wild(m, 2)
    xs, ws = ints(m, 2), np.array([[1, 2], [-3, 4]])
    call = kernel.bind(M=m, E=2, N=8, G=2, C=128, x=x, w=w, xs=xs, ws=ws, choice=choice)
    wanted = np.einsum("mgc,mngc,mg->mn", x, take(w, choice), xs * take(ws, choice))
    assert_exact(run_guarded(call)["y"], wanted)


# ---- Faults of other systems. Expert e's weights are all e + 1 ----


def experts(e):
    return {"E": e, "w": np.arange(1, e + 1)[:, None, None], "b": 0}


@for_forms("dot", "segment_dot")
def test_an_expert_with_no_tokens_gets_a_gradient_of_0(kernel, form):
    choice = np.array([0, 0, 0, 2, 2])
    for m, wanted in [(5, [3, 0, 2]), (0, 0)]:
        routing = {"choice": choice[:m]} if form == "dot" else {"ends": ends_for(choice[:m], 3)}
        assert_exact(kernel(M=m, E=3, **routing)["dw"].T, wanted)


@for_forms("dot", "segment_dot")
def test_nan_reaches_the_gradient_of_its_own_group_alone(kernel, form):
    routing = {"choice": segment([2, 5], 8)} if form == "dot" else {"ends": [2, 5]}
    rows = np.array([1, 1, 1, 1, 1, nan, nan, nan])[:, None]
    assert_exact(kernel(E=2, x=rows, dy=rows, **routing)["dw"].T, [2, 3])
    rows[2] = nan
    assert_exact(kernel(E=2, x=rows, dy=rows, **routing)["dw"].T, [2, nan])


@for_forms("segment")
def test_rows_past_the_last_end_are_0(kernel, form):
    y = kernel(**experts(2), ends=[2, 5])["y"]
    assert_exact(y.T, [64, 64, 128, 128, 128, 0, 0, 0])


@for_forms("product", "segment")
def test_an_expert_times_its_stride_reaches_past_32_bits(kernel, form):
    require_memory(9)
    w = Tensor("w", "bf16", (5, 8 * 64), False, Placed(np.arange(1, 6)[:, None], stride=1 << 30))
    routing = {"choice": [2, 4]} if form == "product" else {"ends": [0, 0, 1, 1, 2]}
    call = kernel.bind(M=2, E=5, w=w, b=0, **routing)
    call.set_strides("w", 1 << 30, 64, 1)
    assert_exact(call.run()["y"].T, [192, 320])


def follows_each_routing(kernel, form, prepare):
    name = "choice" if form == "product" else "ends"
    call = kernel.bind(**experts(2), **{name: segment([4, 8], 8) if name == "choice" else [4, 8]})
    launch = prepare(call)
    for first in (4, 0, 7):
        call.tensors[name].write(segment([first, 8], 8) if name == "choice" else [first, 8])
        launch()
        assert_exact(call.results()["y"].T, [64] * first + [128] * (8 - first))


@for_forms("product", "segment")
def test_a_call_keeps_nothing_of_the_last_routing(kernel, form):
    follows_each_routing(kernel, form, lambda call: call.launch)


@gpu_only
@for_forms("product", "segment")
def test_a_graph_keeps_nothing_of_the_captured_routing(kernel, form):
    stream = new_stream()

    def replay(graph):
        cuda("cudaDeviceSynchronize")
        cuda("cudaGraphLaunch", graph, stream)
        cuda("cudaStreamSynchronize", stream)

    follows_each_routing(kernel, form, lambda call: partial(replay, capture(call.launch, stream)))


@for_forms("segment")
def test_a_segment_takes_its_rows_where_they_lie(kernel, form):
    sizes = [kernel.bind(M=512, E=2, N=n, K=k).args.workspace_size for n, k in [(8, 8), (64, 512)]]
    assert sizes[0] == sizes[1] < 512 * 16


# ---- Whole layers ----


def layer(x, choice, gate, up, down):
    h = np.einsum("td,tapid->ptai", x, take(up, choice))
    return np.einsum("tai,tadi,ta->td", np.clip(h[0], 0, 2) * h[1], take(down, choice), gate)


LAYER = Case(
    "(x: bf16[T, D], choice: i32[T, A], gate: f32[T, A], up: bf16[E, P=2, H, D],"
    " down: bf16[E, D, H]) -> (y: f32[T, D])",
    "h = x @ up[E=choice]\n"
    "  y = sum(bf16(clamp(h[P=0], 0, 2) * h[P=1]) @ down[E=choice] * gate, A)",
    layer,
    {"T": 90, "A": 2, "D": 8, "H": 24, "E": 3},
    "tile(T=64)",
    ("sm_90a",),
)


@each_case({"layer": LAYER})
def test_two_products_share_one_sort(library, kernel, case):
    """`@` sums over D and H, though the operands also share the names of `choice`."""
    assert library.dump("plan").count("workspace tallies") == 1
    case.check(kernel, choice=wild(180, 3).reshape(90, 2))


# ---- Sums by group ----

SUMS = Program(
    program_text(
        "(dy: f32[T, D], token: i32[T]) -> (table: f32[V, D], counts: i32[V], few: f32[F=3, D])",
        "table = sum(dy, T, V=token); counts = sum(1, T, V=token); few = sum(dy, T, F=token)",
    ),
    ("--single",),
)


@compiled(SUMS)
@pytest.mark.parametrize(("t", "v"), [(700, 3001), (1100, 5), (0, 5), (5, 0)])
def test_an_embedding_gets_its_gradient(kernel, t, v):
    token = np.where(np.arange(t) % 5, wild(t, v), 2)
    dy = np.where((token >= 0) & (token < max(v, 3)), ints(9, t), nan).T
    found = run_guarded(kernel.bind(T=t, V=v, D=9, F=3, dy=dy, token=token))
    assert_exact(found["table"], sums_by_group(dy, token, v))
    assert_exact(found["counts"], sums_by_group(np.ones(t), token, v))
    assert_exact(found["few"], sums_by_group(dy, token, 3))


# ---- The same bits ----

INVARIANT = f"invariant(M); {FORMS['product'][1]}"


def assert_bits_repeat(call, monkeypatch):
    """The simulator takes its warps in another order for each seed."""
    results = set()
    for seed in "012":
        monkeypatch.setenv("EVT_SIM_SEED", seed)
        monkeypatch.setenv("EVT_SIM_SMS", str(1 + 2 * int(seed)))
        results.add(b"".join(values.tobytes() for values in call.run().values()))
    assert len(results) == 1


@compiled(SUMS)
def test_a_grouped_sum_repeats_its_bits(kernel, monkeypatch):
    call = kernel.bind(T=600, V=20, D=4, F=3, dy=normal(600, 4), token=wild(600, 20))
    assert_bits_repeat(call, monkeypatch)


@for_forms("dot")
def test_a_grouped_dot_repeats_its_bits(kernel, form, monkeypatch):
    given = {"dy": normal(600, 8), "x": normal(600, 8, seed=1), "choice": wild(600, 2)}
    assert_bits_repeat(kernel.bind(M=600, E=2, K=8, **given), monkeypatch)


@compiled(steerable(Program(program_text(FORMS["product"][0], INVARIANT))))
def test_an_invariant_row_has_the_same_bits_in_any_company(kernel):
    x, choice = normal(150, 1040), uneven(150, 3)
    given = {"E": 3, "K": 1040, "w": normal(3, 8, 1040, seed=1), "b": 0}
    whole = kernel(M=150, x=x, choice=choice, **given)["y"]
    for rows in (slice(149, 150), slice(3, 70)):
        part = kernel(M=len(x[rows]), x=x[rows], choice=choice[rows], **given)["y"]
        assert_exact(part, whole[rows])
