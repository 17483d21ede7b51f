"""Makes a program's launcher take another tile, and another split of its sum.

A program with no schedule has several tiles, and at the tests' small sizes the launcher takes the
smallest, unsplit. The others take turns, by a hash of the source, so that a test's tile does not
depend on which tests run.
"""

import re
import zlib
from dataclasses import replace
from functools import cache

from builds import EVTC, BuildError, execute

SPLITS = (1, 2, 1, 3, 1, 5, 8)


def variants_of(program):
    """The names of its variants, in the launcher's order."""
    command = EVTC, "-", "--dump=plan", *program.options
    plan = execute(*command, input=program.source, timeout=300)
    return re.findall(r"^  variant (\w+)\n", plan, re.M)


def forced(program, choice, splits):
    """Where the sizes call for long sums, those come first, and stand."""
    kept = int("long" in variants_of(program))
    macros = (
        f"EVT_CHOICE(variant, ...) ((variant) < {kept} ? (variant) : {choice})",
        f"EVT_SPLITS(splits, most) ((most) < {splits} ? (most) : {splits})",
    )
    return replace(program, macros=macros)


def turn_of(program, count):
    """Which of `count` variants, other than the first, and how many splits."""
    number = zlib.crc32(program.source.encode())
    return 1 + number % (count - 1), SPLITS[number // count % len(SPLITS)]


@cache
def pinned(program, may_split=True):
    """None if there is no choice of tile."""
    if "schedule" in program.source or "sm_80" in program.options or program.macros:
        return None
    try:
        count = len(variants_of(program))
    except BuildError:  # which the test of the program as written reports
        return None
    if count < 2:
        return None
    # One number cannot speak for several launchers.
    if len(re.findall(r"\bkernel ", program.source)) > 1:
        return replace(program, options=(*program.options, "--single"))
    choice, splits = turn_of(program, count)
    return forced(program, choice, splits if may_split else 1)
