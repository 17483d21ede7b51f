"""What ptxas says of the other tests' kernels. With -k test_ptxas, this needs no GPU."""

import shlex

from builds import Program, ptxas_complaints
from common import gpu_only


@gpu_only
def test_no_kernel_spills_or_has_a_stack_or_serialises_wgmma(workshop, all_programs):
    builds = [workshop.start(job) for job in all_programs if isinstance(job, Program)]
    libraries = [build.result() for build in builds if build.result().folder]
    assert libraries, "collect the whole folder, and select this test with -k"
    assert all("bytes stack frame" in library.log for library in libraries)
    reports = [
        "\n".join(
            [shlex.join(["evtc", *library.program.options]), library.program.source, *complaints]
        )
        for library in libraries
        if (complaints := ptxas_complaints(library.log))
    ]
    if reports:
        raise AssertionError("\n\n".join(reports))


def test_complaints_are_told_from_a_clean_log():
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    bad = [
        "40 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads",
        "0 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads",
        "ptxas info    : (C7510) Potential Performance Loss",
    ]
    assert ptxas_complaints("\n".join([clean, *bad])) == bad
