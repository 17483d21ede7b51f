"""Checks and times forms of one training step."""

import random
import statistics
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

Block = Callable[..., Any]


class Problem(Protocol):
    labels: list[str]

    def step(self, block: Block) -> list[Tensor]:
        """The result, and then every gradient."""


def errors(found: list[Tensor], exact: list[Tensor]) -> list[float]:
    return [float((a - b).norm() / b.norm()) for a, b in zip(found, exact, strict=True)]


def check(blocks: dict[str, Block], problem: Problem, exact: list[Tensor]) -> bool:
    """Each must be about as close to float32 as eager PyTorch is in bf16."""
    table = {name: errors(problem.step(block), exact) for name, block in blocks.items()}
    print(f"{'error, against float32':24}", *(f"{name:>21}" for name in table))
    for row, name in enumerate(problem.labels):
        print(f"{name:24}", *(f"{column[row]:21.2%}" for column in table.values()))
    pairs = (pair for column in table.values() for pair in zip(column, table["eager"], strict=True))
    # In a single number, such as a loss, eager's roundings may happen to cancel.
    return all(error <= max(1.5 * eager, 1e-5) for error, eager in pairs)


def race(blocks: dict[str, Block], problem: Problem, rounds: int) -> dict[str, list[float]]:
    """Milliseconds a step. Turns are long, since the GPU's clock follows its power draw."""
    steps = 40
    times: dict[str, list[float]] = {name: [] for name in blocks}
    for _ in range(rounds):
        for name in random.sample(list(blocks), len(blocks)):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            problem.step(blocks[name])  # lets the host get ahead
            start.record()
            for _ in range(steps):
                problem.step(blocks[name])
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) / steps)
    return times


def print_times(times: dict[str, list[float]]) -> None:
    rival = statistics.median(times["torch.compile"])
    for name, samples in times.items():
        low, median, high = statistics.quantiles(samples, n=4)
        print(f"{name:24} {median:6.2f} ms (quartiles {low:.2f} and {high:.2f})", end=" ")
        print(f"{rival / median:6.3f}x torch.compile's speed")
