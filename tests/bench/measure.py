"""Checks, then times, every contender on one workload at one size."""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import contenders
import torch
from contenders import PEERS, Contender
from problem import Problem
from results import SWEEPS, Result, Score, Shape
from tensors import Tensors, poison
from timing import HEAT, DeviceLost, Failure, Mode, Replay, describe, finish, race, suspect, watched
from workloads import WORKLOADS

GRAPH_SECONDS = 1e-3
# Rough rates, which only decide how many launches fill a graph.
FLOP_PER_SECOND, BYTES_PER_SECOND, LAUNCH_SECONDS = 700e12, 2.8e12, 3e-6
# The fastest form in one mode may be second in the other.
FINALISTS = 2
# Each costs a new process, so after this many the contender's other forms are given up.
MOST_LOST_FORMS = 3


@dataclass(frozen=True)
class Job:
    part: str
    workload: str
    shape: Shape
    folder: Path
    peers: list[str]
    modes: dict[str, Mode]
    excluded: dict[str, str] = field(default_factory=dict)  # suspect: how it lost the device

    def result(self, scores: dict[str, Score], platform: str = "") -> Result:
        lost = {name: Score(failure=why) for name, why in self.excluded.items() if "/" not in name}
        return Result(self.part, self.workload, self.shape, scores | lost, platform)


def measure(job: Job) -> Result:
    torch.manual_seed(0)
    entrants, scores = enter(job)
    replays: list[Replay] = []
    for contender in entrants:
        scores[contender.label], finalists = qualify(contender, job.excluded)
        replays += finalists
    for name, mode in job.modes.items():
        for replay, time in zip(replays, race(replays, mode), strict=True):
            score = scores[replay.label]
            if time <= score.microseconds.get(name, time):
                score.microseconds[name], score.form = time, replay.form
    versions = f"CUDA {torch.version.cuda}, PyTorch {torch.__version__}"
    return job.result(scores, f"{torch.cuda.get_device_name()}, {versions}")


def enter(job: Job) -> tuple[list[Contender], dict[str, Score]]:
    """The contenders, and the scores of the peers that could not be set up."""
    problem = Problem(WORKLOADS[job.workload], job.shape)
    entrants, scores = [], {}
    for peer in job.peers:
        if peer in job.excluded:
            continue
        try:
            with watched(peer):
                entrants += PEERS[peer](problem, job.folder)
        except Failure as failure:
            scores[peer] = Score(failure=str(failure))
    entrants += contenders.evt(problem, job.folder)
    unwanted = {*job.excluded, *(["evt.sm_80"] if job.part in SWEEPS else [])}
    return [entrant for entrant in entrants if entrant.label not in unwanted], scores


def qualify(contender: Contender, excluded: dict[str, str]) -> tuple[Score, list[Replay]]:
    """The fastest of the forms that pass the check. If none does, the first one's failure."""
    passed, score = [], Score()
    suspects = {form: suspect(contender.label, form) for form in contender.forms}
    failures = {form: excluded[name] for form, name in suspects.items() if name in excluded}
    left = [form for form in suspects if form not in failures]
    for form in left if len(failures) < MOST_LOST_FORMS else []:
        try:
            with watched(suspects[form]):
                passed.append(capture_and_check(contender, form))
                if contender.host_seconds:
                    score.host_microseconds = contender.host_seconds() * 1e6
        except Failure as failure:
            failures[form] = str(failure)
    if not passed:
        return Score(failure=next(iter(failures.values()))), []
    score.failed_forms = failures
    if len(passed) > FINALISTS:
        times = race([replay for replay, _ in passed], HEAT)
        passed = [passed[i] for i in sorted(range(len(passed)), key=times.__getitem__)[:FINALISTS]]
    score.error = max(error for _, error in passed)
    return score, [replay for replay, _ in passed]


def capture_and_check(contender: Contender, form: str) -> tuple[Replay, float]:
    """Checks the very graph that will be timed."""
    contender.forms[form](contender.problem.cases[0])  # loading and compiling cannot be captured
    finish()
    replay, outputs = capture(contender, form)
    for tensor in outputs.values():
        poison(tensor)
    replay.graph.replay()
    finish()
    return replay, contender.problem.check(outputs)


def rough_seconds(problem: Problem) -> float:
    seconds = max(problem.shape.flop / FLOP_PER_SECOND, problem.bytes / BYTES_PER_SECOND)
    return seconds + LAUNCH_SECONDS


def capture(contender: Contender, form: str) -> tuple[Replay, Tensors]:
    """A graph of whole laps over the cases, and the outputs of its last launch."""
    problem = contender.problem
    lap_seconds = len(problem.cases) * rough_seconds(problem)
    cases = problem.cases * max(1, round(GRAPH_SECONDS / lap_seconds))
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()  # torch.cuda.graph would also empty the allocator's cache, slowly
    # PyTorch would else write each launch's outputs over the last one's, which are still in L2.
    recent: deque[Tensors] = deque(maxlen=len(problem.cases) - 1)
    try:
        for case in cases:
            recent.append(contender.forms[form](case))
    finally:
        end_capture(graph)
    return Replay(contender.label, form, graph, len(cases)), recent[-1]


def end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError as error:  # PyTorch's allocator and generator are left capturing
        raise DeviceLost(f"cannot be captured: {describe(error.__context__ or error)}") from error
