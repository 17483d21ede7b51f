"""Makes a program's launcher take another tile and another tiling.

At the tests' small sizes, a program with no schedule takes its smallest tile. The others take
turns, by a hash of the source, so that a test's tile does not depend on which tests run.
"""

import ctypes
import re
import zlib
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from builds import EVTC, BuildError, execute


class Tiling(NamedTuple):
    """A wish: the first fields of an evt_tiling."""

    cols: int = 256
    pingpong: int = 1
    cluster_rows: int = 1
    cluster_cols: int = 1
    splits: int = 1
    runners: int = 0
    rasters_rows: int = 1
    admits_next: int = 1


TILINGS = (
    Tiling(),
    Tiling(80, 0, splits=3),
    Tiling(144, 0, 2, 1, rasters_rows=0),
    Tiling(48, 1, 1, 2, 2),
    Tiling(128, 1, 2, 2),
    Tiling(112, 1, splits=8),
    Tiling(176, 0, 1, 4),
    Tiling(16, 0, splits=5),
    Tiling(192, 1, 4, 1, 2),
    Tiling(pingpong=0, rasters_rows=0),
    Tiling(160, 1, 1, 2, admits_next=0),
    Tiling(80, 1, runners=2),
    Tiling(96, 0, runners=4, rasters_rows=0),
)


def tiles_of(program):
    """The names of the choices of the GEMM kernel that has most, in the launcher's order."""
    command = EVTC, "-", "--dump=plan", *program.options
    plan = execute(*command, input=program.source, timeout=300)
    names = " ".join(
        name or "main" for name in re.findall(r"^    gemm \[.*?\] ?(\w*):", plan, re.M)
    )
    return max((run.split() for run in re.findall(r".*?main", names)), key=len, default=[])


def forced(program, choice, tiling):
    """A GEMM kernel with fewer choices takes its last."""
    macros = (
        f"EVT_CHOICE(own, count, ...) ((void)(own), {choice} < (count) ? {choice} : (count) - 1)",
        "EVT_TILING(work, gpu) evt_nearest_tiling(work, gpu, &wish)",
        f"EVT_LEAST_WORK_FOR_TICKETS {'INT64_MAX' if tiling.runners else 1}",
        f"EVT_LEAST_WORK_FOR_RELAY {1 if tiling.runners else 'INT64_MAX'}",
    )
    fields = ", ".join(f".{name} = {value}" for name, value in tiling._asdict().items())
    wish = f"static const evt_tiling wish = {{{fields}}};"
    return replace(program, macros=macros, declarations=wish)


def steerable(program):
    """One build for all tiles and tilings, of which `steer` picks one."""
    macros = (
        "EVT_CHOICE(own, count, ...) (wish.cols ? wished_choice % (count) : (own))",
        "EVT_TILING(work, gpu)"
        " (wish.cols ? evt_nearest_tiling(work, gpu, &wish) : evt_best_tiling(work, gpu))",
        "EVT_LEAST_WORK_FOR_TICKETS 1",
        "EVT_LEAST_WORK_FOR_RELAY (wish.cols && wish.runners ? 1 : EVT_USUAL_WORK_FOR_RELAY)",
    )
    return replace(program, macros=macros, declarations="int wished_choice; evt_tiling wish;")


@contextmanager
def steer(kernel, choice, tiling):
    library = ctypes.CDLL(str(kernel.folder / "k.so"))
    ctypes.c_int.in_dll(library, "wished_choice").value = choice
    wish = (ctypes.c_uint32 * len(tiling)).in_dll(library, "wish")
    wish[:] = tiling
    try:
        yield
    finally:
        wish[0] = 0


def turn_of(program, count):
    """Which of `count` tiles, other than the first, and which tiling."""
    number = zlib.crc32(program.source.encode())
    return 1 + number % (count - 1), TILINGS[number // count % len(TILINGS)]


@cache
def pinned(program, may_split=True):
    """None if there is no choice of tile."""
    if "schedule" in program.source or "sm_80" in program.options or program.macros:
        return None
    try:
        count = len(tiles_of(program))
    except BuildError:  # which the test of the program as written reports
        return None
    if count < 2:
        return None
    choice, tiling = turn_of(program, count)
    return forced(program, choice, tiling if may_split else tiling._replace(splits=1))
