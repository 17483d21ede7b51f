"""Races evtc's kernels against cuBLASLt and PyTorch. Needs a Hopper GPU and `make bench-build`.

The contenders are KERNEL.so and every KERNEL.LABEL.so in --dir, each with its header beside it.
One that fails its check is reported and not timed, and the exit status is then 1.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

import report
from contenders import PEERS
from measure import Job
from timing import MODES
from warm import warm_compile_cache
from worker import run_jobs
from workloads import WORKLOADS, Shape


def shape(text: str) -> Shape:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not MxNxK, as in 512x4096x1024")
    return Shape(*map(int, text.split("x")))


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(choices) if text == "all" else [name for name in text.split(",") if name]
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(choices)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=some_of(WORKLOADS), help=f"of {', '.join(WORKLOADS)}")
    add("--dir", type=Path, default="build/bench", help="the built kernels (%(default)s)")
    add("--shape", type=shape, action="append", metavar="MxNxK", help="another size; repeatable")
    add("--peers", type=some_of(PEERS), default="all", help=f"{','.join(PEERS)} by default")
    add("--modes", type=some_of(MODES), default="all", help=f"{','.join(MODES)} by default")
    add("--out", type=Path, metavar="FILE", help="also write the results as JSON")
    arguments = parser.parse_args()
    if not (arguments.dir / "cublaslt.so").exists():
        parser.error(f"nothing is built in {arguments.dir}: run `make bench-build`")
    return arguments


def plan_jobs(arguments: argparse.Namespace) -> list[Job]:
    names = [name for group in arguments.workloads for name in group] or list(WORKLOADS)
    jobs = [
        Job(name, size, arguments.dir, arguments.peers, arguments.modes)
        for name in names
        for size in arguments.shape or [WORKLOADS[name].shape]
    ]
    for job in jobs:
        workload = WORKLOADS[job.workload]
        if job.shape.N % workload.n_multiple:
            sys.exit(f"{job.workload} needs N to be a multiple of {workload.n_multiple}")
        if not any(job.folder.glob(f"{workload.kernel}.*so")):
            sys.exit(f"{workload.kernel} is not built in {job.folder}: run `make bench-build`")
    return jobs


def main() -> int:
    arguments = parse_arguments()
    jobs = plan_jobs(arguments)
    began, results = time.monotonic(), []
    if "compile" in arguments.peers:
        warm_compile_cache(jobs)
    try:
        for result in run_jobs(jobs):
            results.append(result)
            elapsed = time.monotonic() - began
            print(f"[{elapsed:.0f} s] {result.workload} {result.shape}", file=sys.stderr)
            if arguments.out:
                arguments.out.write_text(report.as_json(results))
    finally:
        if results:
            print(report.table(results, arguments.modes))
    return int(any(score.failure for result in results for score in result.scores.values()))


if __name__ == "__main__":
    sys.exit(main())
