"""Judges the launcher's cost model by recorded times, and fits its numbers. Needs no GPU.

The fit sees every other shape, and is judged on the rest.
"""

import argparse
import csv
import ctypes
import functools
import math
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from results import Shape

ROOT = Path(__file__).resolve().parents[2]
TIMES = ROOT / "compiler/target/sm90/times.csv"

# Factors on numbers in compiler/target/sm90/target.c, but for the last, which is the number itself.
AS_BUILT = {"alone": 1.0, "crowding": 1.0, "gather": 1.0, "dram_bytes_per_cycle": 1700}
STEPS = (1.5, 1.2, 1.05)

Numbers = dict[str, float]


class Work(ctypes.Structure):
    """evt_work."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("items", "k_blocks", "memory")),
        *((name, ctypes.c_int) for name in ("cluster", "k_block", "crowding", "epilogue")),
        ("pingpong", ctypes.c_bool),
        *((name, ctypes.c_int) for name in ("most_splits", "gather")),
    )


class Estimate(ctypes.Structure):
    """evt_estimate."""

    _fields_ = (("cycles", ctypes.c_double), ("splits", ctypes.c_int), ("admits", ctypes.c_bool))


@dataclass(frozen=True)
class Variant:
    tile: Shape
    pingpong: bool
    most_splits: int
    cycles: tuple[int, ...]  # of a K block, of crowding, of the epilogue and of the gather

    def column(self, splits: int) -> str:
        return f"{self.tile.M}x{self.tile.N}/{splits}"

    def tiles_and_k_blocks(self, shape: Shape) -> tuple[int, int]:
        down, across, k_blocks = (-(-a // b) for a, b in zip(shape, self.tile, strict=True))
        return down * across, k_blocks

    def work(self, shape: Shape, numbers: Numbers) -> Work:
        m, n, k = shape
        k_block, crowding, epilogue, gather = self.cycles
        return Work(
            *self.tiles_and_k_blocks(shape),
            round(2 * (m * k + n * k + m * n) / numbers["dram_bytes_per_cycle"]),
            1,
            round(k_block * numbers["alone"]),
            round(crowding * numbers["crowding"]),
            epilogue,
            self.pingpong,
            self.most_splits,
            round(gather * numbers["gather"]),
        )


@dataclass(frozen=True)
class Row:
    variants: tuple[Variant, ...]
    shape: Shape
    microseconds: dict[str, float]  # by column


def parse_variant(text: str) -> Variant:
    tile = re.findall(r"tile\((.*?)\)", text)[0]
    sizes = {dim: int(size) for dim, size in re.findall(r"(\w)=(\d+)", tile)}
    most = re.search(r"split among up to (\d+)", text)
    cycles = re.findall(r"\d+", re.findall(r"cycles: .*", text)[0])
    return Variant(
        Shape(**sizes), "pingpong" in text, int(most[1]) if most else 1, tuple(map(int, cycles))
    )


@functools.cache
def variants_of(evtc: Path, kernel: str) -> tuple[Variant, ...]:
    program = ROOT / f"tests/bench/kernels/{kernel}.evt"
    plan = subprocess.check_output([evtc, program, "--dump=plan"], text=True)
    return tuple(map(parse_variant, plan.split("  variant ")[1:]))


def load(evtc: Path, path: Path) -> list[Row]:
    with path.open() as lines:
        return [
            Row(
                variants_of(evtc, row.pop("kernel")),
                Shape(*(int(row.pop(dim)) for dim in Shape._fields)),
                {column: float(time) for column, time in row.items() if time},
            )
            for row in csv.DictReader(lines)
        ]


@functools.cache
def model() -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(suffix=".so") as built:
        source, include = ROOT / "runtime/host/estimate.c", f"-I{ROOT}/runtime/include"
        subprocess.check_call(["cc", "-O2", "-shared", "-fPIC", include, source, "-o", built.name])
        library = ctypes.CDLL(built.name)
    library.evt_estimate_work.restype = Estimate
    return library


def loss(row: Row, numbers: Numbers) -> float:
    """The chosen time over the best. What was too poor to be timed counts as the worst."""
    choices = {}
    for variant in row.variants:
        estimate = model().evt_estimate_work(ctypes.byref(variant.work(row.shape, numbers)), None)
        choices[estimate.cycles] = variant.column(estimate.splits)
    times = row.microseconds.values()
    return row.microseconds.get(choices[min(choices)], max(times)) / min(times)


def mean_loss(rows: list[Row], numbers: Numbers) -> float:
    return statistics.geometric_mean(loss(row, numbers) for row in rows)


def fit(rows: list[Row]) -> Numbers:
    """One number at a time, for as long as the choices get clearly better."""
    numbers, least = AS_BUILT, mean_loss(rows, AS_BUILT)
    for step in STEPS:
        for name in AS_BUILT:
            for factor in (step, 1 / step):
                trial = numbers | {name: numbers[name] * factor}
                while (found := mean_loss(rows, trial)) < least - 5e-4:
                    numbers, least = trial, found
                    trial = numbers | {name: numbers[name] * factor}
    return numbers


def verdict(rows: list[Row], numbers: Numbers) -> str:
    losses = sorted(loss(row, numbers) for row in rows)
    mean, tail = statistics.geometric_mean(losses), losses[math.floor(0.95 * len(losses))]
    return f"mean {mean:.3f}, 95th percentile {tail:.2f}, worst {losses[-1]:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", nargs="?", type=Path, default=TIMES, help="from record.py")
    parser.add_argument("--evtc", type=Path, default=ROOT / "build/evtc")
    arguments = parser.parse_args()
    rows = load(arguments.evtc, arguments.times)
    numbers = fit(rows[::2])
    print(f"The chosen time over the best, on {len(rows[1::2])} shapes")
    print(f"as built: {verdict(rows[1::2], AS_BUILT)}")
    print(f"fitted:   {verdict(rows[1::2], numbers)}")
    print("with", ", ".join(f"{name} {number:.4g}" for name, number in numbers.items()))


if __name__ == "__main__":
    main()
