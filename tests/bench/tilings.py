"""The launcher's model of runtime/host/cost.c, through ctypes, and the file of recorded times."""

import csv
import ctypes
import functools
import gzip
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from results import Shape

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "runtime/host/cost.c"


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Side(ctypes.Structure):
    """evt_side."""

    _fields_ = (
        *fields(ctypes.c_int64, "length repeats"),
        *fields(ctypes.c_int, "tile stage_bytes unit most_cluster"),
    )


class Work(ctypes.Structure):
    """evt_work."""

    _fields_ = (
        *fields(Side, "rows cols"),
        *fields(ctypes.c_int64, "batch k_blocks bytes"),
        *fields(ctypes.c_int, "least_cols consumers pingpong stages ring_bytes sum_bytes"),
        *fields(ctypes.c_int, "baton_bytes k_block_cycles epilogue_cycles unused"),
    )

    def numbers(self) -> list[int]:
        parts = (
            (self.rows, Side._fields_),
            (self.cols, Side._fields_),
            (self, Work._fields_[2:-1]),
        )
        return [getattr(part, field[0]) for part, its_fields in parts for field in its_fields]

    @staticmethod
    def of(numbers: list[int]) -> "Work":
        side = len(Side._fields_)
        return Work(Side(*numbers[:side]), Side(*numbers[side : 2 * side]), *numbers[2 * side :])


class Wish(NamedTuple):
    """What a launcher is free to choose."""

    cols: int
    pingpong: int
    cluster_rows: int
    cluster_cols: int
    splits: int
    runners: int
    rasters_rows: int
    admits_next: int
    raster_group: int


class Tiling(ctypes.Structure):
    """evt_tiling."""

    _fields_ = (
        *fields(ctypes.c_uint32, " ".join(Wish._fields)),
        *fields(ctypes.c_uint32, "rows stages groups neighbours teams baton_bytes takes_tickets"),
        ("microseconds", ctypes.c_float),
    )

    def wish(self) -> Wish:
        return Wish(*(getattr(self, name) for name in Wish._fields))


@functools.cache
def model() -> ctypes.CDLL:
    """Built so that its `evt_costs` can be changed."""
    with tempfile.NamedTemporaryFile(suffix=".so") as built:
        flags = ["-O2", "-shared", "-fPIC", "-DEVT_FITTED="]
        flags += [f"-I{ROOT}/runtime", f"-I{ROOT}/runtime/include"]
        sources = MODEL, MODEL.with_name("tiling.c")
        subprocess.check_call(["cc", *flags, *sources, "-o", built.name])
        library = ctypes.CDLL(built.name)
    library.evt_best_tiling.restype = library.evt_nearest_tiling.restype = Tiling
    return library


def nearest(work: Work, wish: Wish) -> Tiling:
    tiling: Tiling = model().evt_nearest_tiling(
        ctypes.byref(work), None, ctypes.byref(Tiling(*wish))
    )
    return tiling


@dataclass(frozen=True)
class Timed:
    """One variant of a kernel, at one shape."""

    kernel: str
    shape: Shape
    work: Work
    microseconds: dict[Wish, float]


def spaced(numbers: Iterable[int]) -> str:
    return " ".join(map(str, numbers))


def save(path: Path, rows: Iterable[Timed]) -> None:
    """A line has the kernel, the shape, the evt_work, and then each wish and its time."""
    with gzip.open(path, "wt") as out:
        for row in rows:
            times = (f"{spaced(wish)}:{time:.4g}" for wish, time in row.microseconds.items())
            print(
                row.kernel, spaced(row.shape), spaced(row.work.numbers()), *times, sep=",", file=out
            )


def load(path: Path) -> list[Timed]:
    def numbers(text: str) -> list[int]:
        return [int(word) for word in text.split()]

    rows = []
    with gzip.open(path, "rt") as lines:
        for kernel, shape, work, *cells in csv.reader(lines):
            pairs = (cell.split(":") for cell in cells)
            times = {Wish(*numbers(wish)): float(time) for wish, time in pairs}
            rows.append(Timed(kernel, Shape(*numbers(shape)), Work.of(numbers(work)), times))
    return rows
