"""Pins a program to one of the larger tiles that evtc gives it.

A program with no schedule has several tiles, and at the simulator's small sizes the launcher takes
the smallest. The others take turns, by a hash of the source, so that a test's tile does not depend
on which tests run.
"""

import re
import zlib
from dataclasses import replace
from functools import cache

from builds import EVTC, BuildError, execute


def variants_of(program):
    """For each variant, from the smallest tile up, the schedules of its GEMMs."""
    command = EVTC, "-", "--dump=plan", *program.options
    plan = execute(*command, input=program.source, timeout=300)
    variants = re.findall(r"^  variant (\w+)\n((?:    .*\n)*)", plan, re.M)
    return [
        re.findall(r"^    gemm .*?: (.*)", text, re.M) for name, text in variants if name != "long"
    ]


@cache
def pinned(program):
    """None if there is no choice of tile."""
    if "schedule" in program.source or "sm_80" in program.options:
        return None
    try:
        larger = variants_of(program)[1:]
    except BuildError:  # which the test of the program as written reports
        return None
    if not larger:
        return None
    schedules = larger[zlib.crc32(program.source.encode()) % len(larger)]

    # One schedule cannot speak for several GEMMs.
    if len(schedules) > 1 or len(re.findall(r"\bkernel ", program.source)) > 1:
        return replace(program, options=(*program.options, "--single"))
    body, _, end = program.source.rpartition("}")
    return replace(program, source=f"{body}\n  schedule {{ {schedules[0]} }}\n}}{end}")
