"""Judges the launcher's cost model by recorded times, and fits its numbers. Needs no GPU.

The fit is judged on every other shape, having seen only the rest.
"""

import argparse
import ctypes
import itertools
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tilings import MODEL, Timed, load, model, nearest

TEMPERATURE = 0.012  # of the softmin that stands in for the choice
TAIL = 4  # one large loss is worse than several small ones
ACCURACY = 0.3  # the weight of the times' own errors, beside that of the choices
LEVEL = 0.25  # how much of an error counts that all tilings of a shape share
ROUNDS, STEPS, STEP_SIZE, NUDGE = 8, 150, 0.003, 0.02

Array = NDArray[np.float64]


def costs() -> Array:
    """The model's own table, to read or to change."""
    numbers = re.findall(r"evt_costs = \{(.*?)\}", MODEL.read_text(), re.DOTALL)[0]
    table = (ctypes.c_double * len(numbers.split(","))).in_dll(model(), "evt_costs")
    return np.frombuffer(memoryview(table), np.float64)


class Shapes:
    """Every timing of some shapes, in one row. All times are logarithms."""

    def __init__(self, shapes: list[list[Timed]]) -> None:
        timings = [
            (number, row.work, wish, time)
            for number, rows in enumerate(shapes)
            for row in rows
            for wish, time in row.microseconds.items()
        ]
        self.tilings = [(work, wish) for _, work, wish, _ in timings]
        self.shape = np.array([number for number, *_ in timings])
        self.starts = np.unique(self.shape, return_index=True)[1]
        self.measured = np.log([time for *_, time in timings])
        self.loss = self.above_least(self.measured)
        self.weight = 1 / (1 + (self.loss / 0.15) ** 2)  # poor tilings hardly matter

    def above_least(self, times: Array) -> Array:
        return np.asarray(times - np.minimum.reduceat(times, self.starts)[self.shape])

    def mean(self, values: Array, weights: Array) -> Array:
        """Within each shape."""
        sums = np.bincount(self.shape, values * weights) / np.bincount(self.shape, weights)
        return np.asarray(sums[self.shape])

    def predicted(self, numbers: Array) -> Array:
        costs()[:] = numbers
        return np.asarray(np.log([nearest(*tiling).microseconds for tiling in self.tilings]))

    def gradient(self, predicted: Array) -> Array:
        """Of the expected loss of the choices, and of the absolute errors."""
        odds = np.exp(-self.above_least(predicted) / TEMPERATURE)
        chance = odds / np.bincount(self.shape, odds)[self.shape]
        regret = self.loss + TAIL * self.loss**2
        choosing = chance * (self.mean(regret, odds) - regret) / TEMPERATURE
        error = predicted - self.measured
        error -= (1 - LEVEL) * self.mean(error, self.weight)
        pull = error / np.hypot(error, 0.03)
        pull -= (1 - LEVEL) * self.mean(pull, self.weight)
        fitting = ACCURACY * pull * self.weight / self.weight.sum()
        return np.asarray(choosing / len(self.starts) + fitting)

    def verdict(self, numbers: Array) -> str:
        chosen = np.lexsort((self.predicted(numbers), self.shape))[self.starts]
        mean, tail = np.exp([self.loss[chosen].mean(), np.percentile(self.loss[chosen], 95)])
        return f"mean {mean:.3f}, 95th percentile {tail:.2f}"


def fit(shapes: Shapes, numbers: Array) -> Array:
    """Each round takes the model for linear in the numbers' logarithms, and descends on that."""
    for _ in range(ROUNDS):
        base = shapes.predicted(numbers)
        nudged = numbers * np.exp(NUDGE * np.eye(len(numbers)))
        slopes = np.array([shapes.predicted(row) - base for row in nudged]) / NUDGE
        change, momentum = np.zeros((2, len(numbers)))
        for _ in range(STEPS):
            momentum = 0.9 * momentum + slopes @ shapes.gradient(base + change @ slopes)
            change -= STEP_SIZE * np.tanh(300 * momentum)
        numbers = numbers * np.exp(change)
    return numbers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", nargs="?", type=Path, default=MODEL.with_name("times.csv.gz"))
    arguments = parser.parse_args()
    by_shape = itertools.groupby(load(arguments.times), lambda row: (row.kernel, row.shape))
    shapes = [list(rows) for _, rows in by_shape]
    seen, unseen, built = Shapes(shapes[::2]), Shapes(shapes[1::2]), costs().copy()
    print(f"The chosen time over the best, on {len(unseen.starts)} shapes")
    print(f"as built: {unseen.verdict(built)}")
    print(f"fitted to the others: {unseen.verdict(fit(seen, built))}")
    rounded = (float(f"{cost:.3g}") for cost in fit(Shapes(shapes), built))
    print("fitted to all:", ", ".join(f"{cost:g}" for cost in rounded))


if __name__ == "__main__":
    main()
