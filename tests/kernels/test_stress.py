"""The examples under hard use, and tensors of more than 2^31 elements.

On the simulator, a few examples and small counts keep this code in working order.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import dtypes
import machine
import numpy as np
import pytest
from any_call import SCALES, any_call, kernel_in
from builds import ROOT, Program
from cases import TARGETS, for_target
from common import MM, assert_exact, compiled, compiled_for, ints, problem, require_memory, source
from machine import GPU, cuda
from pinning import Tiling, forced
from placement import Placed
from repetition import Aids, Comparison, Round

LAUNCHES = 10_000 if GPU else 2
EXAMPLES = {path.stem: path for path in sorted(ROOT.glob("examples/**/*.evt"))}
FEW = [
    "adam",
    "cross_entropy",
    "decode_qkv",
    "gemm",
    "int4_linear",
    "rope_interleaved",
    "sparse_linear",
]
NAMES = list(EXAMPLES) if GPU else FEW


def example(name):
    """With its dtypes spelled out, since the harness reads them from the signature."""
    text = re.sub("#.*", "", EXAMPLES[name].read_text())
    for line, constant, dtype in re.findall(r"^(const (\w+) = ([a-z]+\d\w*))", text, re.M):
        text = re.sub(rf"\b{constant}\b", dtype, text.replace(line, ""))
    return Program(text)


@pytest.fixture(scope="module")
def aids(workshop):
    return Aids(workshop.folder)


# ---- The same bits every time ----


def new_round(aids, folder, scales):
    return Round(aids, [any_call(kernel_in(folder), scale) for scale in scales])


@lru_cache(1)
def full_round(aids, folder):
    return new_round(aids, folder, SCALES)


def alone(aids, folder):
    round_, stream = full_round(aids, folder), machine.new_stream()
    for _ in range(0, LAUNCHES, len(SCALES)):
        round_.launch(stream)
    return [round_]


def beside_a_busy_stream(aids, folder):
    round_, stream, other = full_round(aids, folder), machine.new_stream(), machine.new_stream()
    for turn in range(0, LAUNCHES, len(SCALES)):
        aids.keep_busy(turn // len(SCALES), other)
        round_.launch(stream)
    return [round_]


def in_a_graph(aids, folder):
    round_, stream = full_round(aids, folder), machine.new_stream()
    graph = machine.capture(round_.launch, stream)
    for _ in range(100):
        cuda("cudaGraphLaunch", graph, stream)
    return [round_]


def from_four_threads(aids, folder):
    """Each has a stream and tensors of its own."""
    rounds = [new_round(aids, folder, SCALES[:2]) for _ in range(4)]

    def work(round_):
        stream = machine.new_stream()
        for _ in range(100 if GPU else 1):
            round_.launch(stream)

    with ThreadPoolExecutor(len(rounds)) as pool:
        list(pool.map(work, rounds))
    return rounds


WAYS = [alone, beside_a_busy_stream, from_four_threads, *([in_a_graph] if GPU else [])]


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
@compiled_for("name", NAMES, example)
def test_every_launch_gives_the_same_bits(library, aids, name, way):
    assert not any(round_.comparison.has_differed() for round_ in way(aids, library.folder))


@compiled_for(
    "blocks",
    [1, 2],
    lambda blocks: forced(Program(MM), 0, Tiling(cluster_rows=blocks)),
)
def test_tiles_are_all_drawn_however_many_clusters_start_late(kernel, aids, blocks):
    given, product = problem(*((2100, 2000) if GPU else (130, 200)), 1032)
    call = kernel.bind(**given)
    assert_exact(call.run()["y"], product)
    round_, stream, other = Round(aids, [call]), machine.new_stream(), machine.new_stream()
    for turn in range(0, LAUNCHES, 10):
        aids.keep_busy(turn // 10, other)
        round_.launch(stream)
    assert not round_.comparison.has_differed()


@compiled_for(
    "choice, blocks",
    [(1, 1), (1, 2), (2, 1)],
    lambda choice, blocks: forced(Program(MM), choice, Tiling(144, 0, blocks, runners=132)),
)
def test_relays_on_two_streams_finish_beside_a_busy_one(kernel, aids, choice, blocks):
    """None has room for all its runners at once. On a GPU, one is replayed from a graph."""
    given, product = problem(*((2100, 2000) if GPU else (260, 300)), 520)
    calls = [kernel.bind(**given) for _ in range(2)]
    for call in calls:
        assert_exact(call.run()["y"], product)
    plain, replayed = (Round(aids, [call]) for call in calls)
    streams = [machine.new_stream() for _ in range(3)]
    graph = machine.capture(replayed.launch, streams[1]) if GPU else None
    for turn in range(0, LAUNCHES, 10):
        aids.keep_busy(turn // 10, streams[2])
        plain.launch(streams[0])
        if GPU:
            cuda("cudaGraphLaunch", graph, streams[1])
    assert not plain.comparison.has_differed() and not replayed.comparison.has_differed()


@compiled(MM)
def test_one_changed_element_would_be_seen(library, aids):
    round_ = new_round(aids, library.folder, SCALES[:1])
    ((output, first),) = round_.outputs
    machine.poison(first.address + output.span - output.element, output.element)
    round_.launch(None)
    assert round_.comparison.has_differed()


# ---- More than 2^31 elements ----

PERIOD = 251
LONG, WIDE = (65_599, 32_840) if GPU else (PERIOD + 70, 72)


def with_residual(target, *_):
    text = source("y = x @ w + r; t = max(y, N)", "r: bf16[M, N]", "y: f32[M, N], t: f32[M]")
    return for_target(text, target)


@compiled_for(
    "target, n, k",
    [(target, *sizes) for target in TARGETS for sizes in [(WIDE, 16), (16, WIDE)]],
    with_residual,
)
def test_tensors_may_have_more_than_2_to_the_31_elements(kernel, aids, target, n, k):
    """Rows repeat. NumPy checks the first period, and each later row must equal an earlier one."""
    require_memory(14)
    rows, w = {"x": ints(PERIOD, k, seed=1), "r": ints(PERIOD, n, seed=2)}, ints(n, k, seed=3)
    call = kernel.bind(M=LONG, N=n, K=k, x=Placed(), r=Placed(), w=w)
    for name, values in rows.items():
        tensor = call.tensors[name]
        machine.repeat(tensor.address, dtypes.encode("bf16", values), tensor.span)
    call.launch()
    wanted, y = rows["x"] @ w.T + rows["r"], call.tensors["y"]
    found = machine.download(y.address, wanted.nbytes).view(np.float32).reshape(wanted.shape)
    assert_exact(found, wanted, "y")
    assert_exact(call.tensors["t"].read(), np.resize(wanted.max(1), LONG), "t")
    later_rows = Comparison(aids)
    later_rows.add(y.address, y.address + wanted.nbytes, y.span - wanted.nbytes)
    assert not later_rows.has_differed()


# ---- compute-sanitizer ----

# With how many of the scales each is run: racecheck is too slow for the largest.
TOOLS = {"memcheck": len(SCALES), "synccheck": len(SCALES), "racecheck": len(SCALES) - 1}
SANITIZER_SECONDS = 300

# Reads 16 bytes past an allocation.
OVERRUN = """
import ctypes, sys, machine
machine.attach(sys.argv[1])
memory = machine.Memory(16)
at = ctypes.c_void_p(memory.address)
ctypes.CDLL(sys.argv[2]).note_difference(at, at, ctypes.c_size_t(32), at, None)
machine.synchronize()
"""


def sanitize(tool, *arguments):
    """The exit status of Python under the tool, and what both printed."""
    command = ["timeout", "--kill-after=2", SANITIZER_SECONDS, "compute-sanitizer", "--tool", tool]
    command += ["--error-exitcode", 99, "--print-limit", 5, sys.executable, *arguments]
    result = subprocess.run(
        list(map(str, command)),
        cwd=Path(__file__).parent,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    return result.returncode, result.stdout


@pytest.fixture(scope="module")
def sanitizer_runs(workshop, aids):
    """For each tool, the outcomes of its processes, which share the examples among them."""
    if not GPU or not shutil.which("compute-sanitizer"):
        pytest.skip("needs EVT_ON=gpu, and compute-sanitizer on the PATH")
    status, report = sanitize("memcheck", "-c", OVERRUN, workshop.runtime, aids.path)
    if "not supported" in report:
        pytest.skip(f"compute-sanitizer does not run here: {report.splitlines()[1]}")
    assert status and "Invalid __global__ read" in report, f"an overrun went unseen:\n{report}"
    folders = [build.result().folder for build in [workshop.start(example(name)) for name in NAMES]]
    shares = max(len(os.sched_getaffinity(0)) // len(TOOLS), 1)
    with ThreadPoolExecutor(shares * len(TOOLS)) as pool:
        return {
            tool: [
                pool.submit(sanitize, tool, "any_call.py", workshop.runtime, scales, *share)
                for share in (folders[i::shares] for i in range(shares))
            ]
            for tool, scales in TOOLS.items()
        }


@pytest.mark.parametrize("tool", TOOLS)
def test_the_examples_are_clean_under_compute_sanitizer(sanitizer_runs, tool):
    outcomes = [run.result() for run in sanitizer_runs[tool]]
    reports = "".join(f"exit status {status}:\n{report}" for status, report in outcomes)
    print(reports)
    assert not any(status for status, _ in outcomes)
    assert len(re.findall("^launched", reports, re.MULTILINE)) == len(NAMES)
