"""Timing on a card whose power limit makes its clock swing."""

import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

BLOCKS = 5
PATIENCE_SECONDS = 3


class DeviceLost(Exception):
    """The contender with this label faulted or hung, for this reason. CUDA is now unusable."""


@dataclass(frozen=True)
class Replay:
    """A CUDA graph of one contender's launches."""

    label: str
    graph: torch.cuda.CUDAGraph
    launches: int


@dataclass(frozen=True)
class Mode:
    rounds: int  # in each block
    rest: float  # the pause after a sample, as a multiple of its length


MODES = {
    "burst": Mode(rounds=2, rest=5),  # the card keeps its full clock
    "interleaved": Mode(rounds=20, rest=0),  # all contenders share one throttled clock
}
HEAT = Mode(rounds=1, rest=2)


@contextmanager
def watched(label: str) -> Iterator[torch.cuda.Event]:
    """Ends by recording the event that it gives and waiting for it, though not for ever."""
    end = torch.cuda.Event(enable_timing=True)
    try:
        yield end
        end.record()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not end.query():
            if time.monotonic() > deadline:
                raise DeviceLost(label, f"still running after {PATIENCE_SECONDS} s")
    except RuntimeError as error:
        raise DeviceLost(label, str(error).partition("\n")[0]) from error


def sample(replay: Replay) -> float:
    """The seconds that one replay takes. An untimed one before it hides the host's latency."""
    start = torch.cuda.Event(enable_timing=True)
    with watched(replay.label) as end:
        replay.graph.replay()
        start.record()
        replay.graph.replay()
    return float(start.elapsed_time(end)) / 1e3


def race(replays: Sequence[Replay], mode: Mode) -> list[float]:
    """Microseconds per launch. Single samples jump between two clocks, hence a median of means."""
    samples: list[list[float]] = [[] for _ in replays]
    order = list(range(len(replays)))
    for _ in range(BLOCKS * mode.rounds):
        random.shuffle(order)  # so that nobody always follows the same rival
        for i in order:
            seconds = sample(replays[i])
            samples[i].append(seconds * 1e6 / replays[i].launches)
            if mode.rest:
                time.sleep(mode.rest * 2 * seconds)
    return [median_of_means(times) for times in samples]


def median_of_means(times: list[float]) -> float:
    return statistics.median(statistics.fmean(times[block::BLOCKS]) for block in range(BLOCKS))
