"""Checks, then times, every contender on one workload at one size."""

from dataclasses import dataclass, field
from pathlib import Path

import contenders
import torch
from contenders import Contender, Run
from problem import Failure, Problem
from tensors import Tensors, poison
from timing import HEAT, MODES, Replay, race, watched
from workloads import WORKLOADS, Shape

GRAPH_SECONDS = 1e-3
# Rough rates, which only decide how many launches fill a graph.
FLOP_PER_SECOND, BYTES_PER_SECOND, LAUNCH_SECONDS = 700e12, 2.8e12, 3e-6
# The fastest form in one mode may be second in the other.
FINALISTS = 2


@dataclass(frozen=True)
class Job:
    workload: str
    shape: Shape
    folder: Path
    peers: list[str]
    modes: list[str]
    excluded: dict[str, str] = field(default_factory=dict)  # label: how it lost the device


@dataclass
class Score:
    error: float | None = None
    failure: str | None = None
    microseconds: dict[str, float] = field(default_factory=dict)  # by mode


@dataclass(frozen=True)
class Result:
    workload: str
    shape: Shape
    device: str
    scores: dict[str, Score]  # by label


def measure(job: Job) -> Result:
    torch.manual_seed(0)
    scores = {label: Score(failure=why) for label, why in job.excluded.items()}
    entrants = [c for c in enter(job) if c.label not in job.excluded]
    replays: list[Replay] = []
    for contender in entrants:
        scores[contender.label], finalists = qualify(contender)
        replays += finalists
    for mode in job.modes:
        for replay, time in zip(replays, race(replays, MODES[mode]), strict=True):
            best = scores[replay.label].microseconds
            best[mode] = min(time, best.get(mode, time))
    return Result(job.workload, job.shape, torch.cuda.get_device_name(), scores)


def enter(job: Job) -> list[Contender]:
    workload, plain = WORKLOADS[job.workload], WORKLOADS["plain"]
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    problem = Problem(workload, job.shape, cache_bytes)
    peers = []
    if "cublaslt" in job.peers and workload.in_cublaslt:
        peers.append(contenders.cublaslt_contender("cublaslt", problem, job.folder))
    if "bare" in job.peers and not (peers and workload is plain):
        product = Problem(plain, job.shape, cache_bytes)
        peers.append(contenders.cublaslt_contender("bare", product, job.folder))
    if "eager" in job.peers:
        peers.append(contenders.eager_contender(problem))
    if "compile" in job.peers:
        peers.append(contenders.compile_contender(problem))
    return peers + contenders.evt_contenders(problem, job.folder, workload.kernel)


def qualify(contender: Contender) -> tuple[Score, list[Replay]]:
    """The fastest of the forms that pass the check. If none does, the first one's failure."""
    passed, failures = [], []
    for run in contender.forms:
        try:
            passed.append(capture_and_check(contender, run))
        except Failure as failure:
            failures.append(str(failure))
    if not passed:
        return Score(failure=failures[0]), []
    if len(passed) > FINALISTS:
        times = race([replay for replay, _ in passed], HEAT)
        passed = [passed[i] for i in sorted(range(len(passed)), key=times.__getitem__)[:FINALISTS]]
    return Score(error=max(error for _, error in passed)), [replay for replay, _ in passed]


def capture_and_check(contender: Contender, run: Run) -> tuple[Replay, float]:
    """Checks the very graph that will be timed."""
    with watched(contender.label):
        run(contender.problem.cases[0])  # loading and compiling cannot be captured
    replay, outputs = capture(contender, run)
    for tensor in outputs.values():
        poison(tensor)
    with watched(contender.label):
        replay.graph.replay()
    return replay, contender.problem.check(outputs)


def capture(contender: Contender, run: Run) -> tuple[Replay, Tensors]:
    """A graph of whole laps over the cases, and the outputs of its last launch."""
    problem = contender.problem
    seconds = max(problem.shape.flop / FLOP_PER_SECOND, problem.bytes / BYTES_PER_SECOND)
    lap_seconds = len(problem.cases) * (seconds + LAUNCH_SECONDS)
    cases = problem.cases * max(1, round(GRAPH_SECONDS / lap_seconds))
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()  # torch.cuda.graph would also empty the allocator's cache, slowly
    try:
        for case in cases:
            outputs = run(case)
    finally:
        graph.capture_end()
    return Replay(contender.label, graph, len(cases)), outputs
