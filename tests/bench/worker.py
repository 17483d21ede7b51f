"""Runs jobs in a child process, so that a fault, a hang or a crash costs only its own row."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection

import torch
from measure import Job, measure
from results import Result, Score
from timing import SUSPECT, describe

JOB_SECONDS = 120  # enough for torch.compile with a cold cache
NO_GPU = 3


def run_jobs(jobs: list[Job]) -> Iterator[Result]:
    """The caller must not have used CUDA, which does not survive a fork."""
    pending = list(jobs)
    while pending:
        SUSPECT.value = b""
        for outcome in outcomes_of_child(list(pending)):
            if isinstance(outcome, Result):
                del pending[0]
                yield outcome
            elif (label := SUSPECT.value.decode()) and label not in pending[0].excluded:
                pending[0].excluded[label] = outcome
            else:
                yield pending.pop(0).result({"harness": Score(failure=outcome)})


def outcomes_of_child(jobs: list[Job]) -> Iterator[Result | str]:
    """Results, and then why the child stopped, if that was early."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=serve, args=(jobs, sender))
    child.start()
    sender.close()
    try:
        for _ in jobs:
            outcome = receiver.recv() if receiver.poll(JOB_SECONDS) else "it hung on the host"
            yield outcome
            if not isinstance(outcome, Result):
                break
    except EOFError:
        child.join()
        if child.exitcode == NO_GPU:
            sys.exit("PyTorch finds no GPU")
        yield f"the process ended with status {child.exitcode}"
    finally:
        child.kill()
        child.join()


def serve(jobs: list[Job], sender: Connection) -> None:
    if not torch.cuda.is_available():
        os._exit(NO_GPU)
    # Inductor's pool of compilers would outlive this process.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    try:
        for job in jobs:
            sender.send(measure(job))
            torch.cuda.empty_cache()  # a capture that runs out of memory cannot do this
    except Exception as error:
        if not SUSPECT.value:
            traceback.print_exc()
        sender.send(describe(error))
        os._exit(1)  # destructors would wait for the device
    os._exit(0)
