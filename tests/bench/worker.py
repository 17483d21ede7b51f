"""Runs jobs in a child process, so that a kernel that faults or hangs costs only its own row."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection

import torch
from measure import Job, Result, measure
from timing import DeviceLost


def run_jobs(jobs: list[Job]) -> Iterator[Result]:
    """The caller must not have used CUDA, which does not survive a fork."""
    pending = list(jobs)
    while pending:
        for outcome in outcomes_of_child(list(pending)):
            if isinstance(outcome, DeviceLost):
                label, reason = outcome.args
                pending[0].excluded[label] = reason
            else:
                del pending[0]
                yield outcome


def outcomes_of_child(jobs: list[Job]) -> Iterator[Result | DeviceLost]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=serve, args=(jobs, sender))
    child.start()
    sender.close()
    try:
        while True:
            yield receiver.recv()
    except EOFError:
        child.join()
    if child.exitcode:
        sys.exit(f"the benchmark stopped with status {child.exitcode}")


def serve(jobs: list[Job], sender: Connection) -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    try:
        for job in jobs:
            sender.send(measure(job))
            torch.cuda.empty_cache()  # a capture that runs out of memory cannot do this
    except DeviceLost as lost:
        sender.send(lost)
        os._exit(0)  # destructors would wait for the device
