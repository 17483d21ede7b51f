"""Fills Inductor's disk cache for many jobs at once, since one compilation uses about one core."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from contenders import compiled
from measure import Job
from workloads import WORKLOADS

MOST_PROCESSES = 12  # each holds a CUDA context and a workload's tensors


def warm_compile_cache(jobs: list[Job]) -> None:
    """The caller must not have used CUDA. After a failure here, the job compiles for itself."""
    jobs = [job for job in jobs if "compile" in job.peers]
    count = min(len(jobs), len(os.sched_getaffinity(0)), MOST_PROCESSES)
    if count < 2:
        return
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
        futures = [pool.submit(compile_job, job) for job in jobs]
    for job, future in zip(jobs, futures, strict=True):
        if error := future.exception():
            reason = str(error).partition("\n")[0]
            print(f"{job.workload} was not compiled ahead: {reason}", file=sys.stderr)


def compile_job(job: Job) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    workload = WORKLOADS[job.workload]
    compiled(workload, backend=compile_without_running)(**workload.inputs(job.shape))


def compile_without_running(graph: Any, inputs: list[torch.Tensor]) -> Any:
    """A kernel's first run tunes it, and timings from a shared GPU must not reach the cache."""
    torch._dynamo.lookup_backend("inductor")(graph, inputs)
    return graph.forward
