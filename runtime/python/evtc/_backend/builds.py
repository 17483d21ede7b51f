"""Builds kernels in the background, from when the pass finds them until the first one is called."""

import concurrent.futures
import functools
import os
import sys
from collections.abc import Hashable
from typing import Any

from evtc._variants import Variants
from evtc._views import View

pending: list[concurrent.futures.Future[Any]] = []
_started: set[Hashable] = set()


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """Threads only wait for compilers. A forked process has none of its parent's."""
    return concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)), "evtc-build")


os.register_at_fork(after_in_child=pending.clear)


def start(variants: Variants, views: dict[str, View], machine: int) -> None:
    """`views` are those that the call is expected to have. If it has others, it builds its own."""
    key = variants, machine, *views.values()
    if key not in _started:
        _started.add(key)
        signature = variants.signature
        sizes = signature.measure(views).sizes
        pending.append(_pool(os.getpid()).submit(variants.build, signature, views, sizes, machine))


def finish() -> None:
    """A build that failed is made again by its call, which raises the error."""
    futures = list(pending)
    is_shown = sys.stderr.isatty() and not all(future.done() for future in futures)

    def show(text: str) -> None:
        if is_shown:
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    try:
        show(f"evtc: built 0 of {len(futures)} kernels")
        for done, _ in enumerate(concurrent.futures.as_completed(futures), 1):
            show(f"evtc: built {done} of {len(futures)} kernels")
    finally:
        show("")
    pending[:] = [future for future in pending if not future.done()]
