"""A relay shares the K blocks of the last waves evenly among the clusters, and changes no bit."""

import re
from dataclasses import replace

import machine
import numpy as np
import pytest
from builds import EVTC, Program, execute
from common import MM, assert_exact, compiled, compiled_for, normal, source
from pinning import Tiling, steer, steerable, tiles_of

RELAY_BYTES, COUNTER_BYTES = 18 << 20, 16
SIZES = {"M": 260, "N": 296, "K": 584}

PROGRAMS = {
    "fused": source(
        "y = relu(x @ w + b) + r; rows = sum(y, N); columns = max(y, M)",
        "b: f32[N], r: bf16[M, N]",
        "y: f32[M, N], rows: f32[M], columns: f32[N]",
    ),
    "column_major": source(operands="x: bf16[M, K], w: bf16[N, K] col_major"),
    "gated": source("y = silu(x @ w) * (x @ v)", "v: bf16[N, K]", "y: bf16[M, N]"),
    "batched": source(outputs="y: f32[B, M, N]", operands="x: bf16[B, M, K], w: bf16[B, N, K]"),
    "invariant": source("invariant(M); y = gelu(x @ w)"),
    "integers": source(outputs="y: i32[M, N]", operands="x: i8[M, K], w: i8[N, K]"),
    "fp8": source("allow(fast_accum); y = x @ w", operands="x: e4m3[M, K], w: e4m3[N, K]"),
    "normed": source(
        "h = dot(x, w, K); y = h / max(abs(h), D)",
        outputs="y: f32[M, H, D]",
        operands="x: bf16[M, K], w: bf16[H, D=32, K]",
    ),
}
OTHER_SIZES = {"batched": {"B": 2}, "normed": {"H": 9, "D": 32}}
MOST = 132  # of runners: one fewer than there are items, so that each hands a tile over
TILINGS = (Tiling(96, 0, runners=MOST), Tiling(80, runners=5), Tiling(112, 1, 2, runners=MOST))


def steered(text, tickets="INT64_MAX"):
    program = steerable(Program(text))
    macros = (re.sub("(?<=TICKETS )1", tickets, macro) for macro in program.macros)
    return replace(program, macros=tuple(macros))


def drawn(kernel, sizes):
    """Sums of such values are rounded, so another order of adding would show."""
    given = {dim: sizes[dim] for parameter in kernel.inputs for dim in parameter.dims}
    for seed, parameter in enumerate(kernel.inputs):
        values = normal(*(sizes[dim] for dim in parameter.dims), seed=seed)
        if parameter.dtype.startswith("i"):
            values = np.clip(np.round(2 * values), -7, 7)
        given[parameter.name] = values
    return given


def has_batons(call):
    """Clearing a mark leaves 8 bytes of zeros in a lane's 16, which no poison has."""
    words = machine.download(call.workspace.address, call.args.workspace_size).view(np.uint8)
    start = len(words) - RELAY_BYTES - COUNTER_BYTES
    return bytes(8) in words[max(start, 0) :].tobytes()


def compare(kernel, given, choice, tiling):
    """Returns whether the tiling had a relay. Its workspace serves a second call too."""
    with steer(kernel, choice, tiling._replace(runners=0)):
        wanted = kernel(**given)
    with steer(kernel, choice, tiling):
        call = kernel.bind(**given)
        for _ in range(2):
            for name, found in call.run().items():
                assert_exact(found, wanted[name], f"{name} with tile {choice} and {tiling}")
    return has_batons(call)


@compiled_for("kind", PROGRAMS, lambda kind: steered(PROGRAMS[kind]))
def test_a_relay_gives_the_same_bits(kernel, kind):
    given = drawn(kernel, SIZES | OTHER_SIZES.get(kind, {}))
    count = len(tiles_of(Program(PROGRAMS[kind])))
    for choice in range(1, count):
        compare(kernel, given, choice, TILINGS[choice % len(TILINGS)])
    assert compare(kernel, given, count - 1, TILINGS[0]), "the largest tile has a relay"


@compiled(steered(MM))
@pytest.mark.parametrize("k", [128, 200, 840])
def test_any_number_of_runners_shares_fifteen_tiles(kernel, k):
    """Some have no leg, some teams have a tile fewer, and legs may be one K block long."""
    given = drawn(kernel, {"M": 130, "N": 390, "K": k})
    tilings = [Tiling(80, runners=runners) for runners in (2, 4, 6, 7, 11, 14)]
    assert sum(compare(kernel, given, 1, tiling) for tiling in tilings) >= 3


@compiled(steered(MM, tickets="1"))
@pytest.mark.parametrize("tiling", [Tiling(80, runners=4), Tiling(80, 0, 1, 2, runners=2)])
@pytest.mark.parametrize("is_late", [False, True])
def test_clusters_that_start_late_draw_whole_tiles_instead(kernel, tiling, is_late, monkeypatch):
    """With an even seed, the simulator's first cluster draws every ticket."""
    monkeypatch.setenv("EVT_SIM_SEED", "0" if is_late else "1")
    relayed = compare(kernel, drawn(kernel, {"M": 260, "N": 470, "K": 520}), 1, tiling)
    assert machine.GPU or relayed != is_late


@compiled(steered(MM))
def test_a_call_does_without_the_batons(kernel):
    given = drawn(kernel, SIZES)
    with steer(kernel, 1, TILINGS[0]):
        whole, short, none = (kernel.bind(**given) for _ in range(3))
        assert whole.args.workspace_size == RELAY_BYTES
        short.args.workspace_size -= 1
        none.args.workspace, none.args.workspace_size = None, 0
        first, *others = (call.run()["y"] for call in (whole, short, none))
    for other in others:
        assert_exact(other, first)
    short.args.workspace_size += 1
    assert has_batons(whole) and not has_batons(short)


def test_a_long_call_with_an_uneven_last_wave_is_relayed():
    def explained(sizes):
        return " ".join(execute(EVTC, "explain", "-", *sizes.split(), input=MM).split())

    assert "relayed, taken" in explained("M=8519 N=2048 K=14912")
    assert "as a relay" in explained("M=8519 N=2048 K=14912")
    assert "relayed" not in explained("M=8519 N=2048 K=512")
    assert "relayed, taken" not in explained("M=4224 N=4096 K=14912")
