"""Lives with the simulator, of which each library has a copy, inside a Python process."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

# A signal that lands on another thread does not end the main thread's wait.
SIGNAL_POLL_SECONDS = 0.05

_stack_pool = ctypes.c_void_p()


def share_stacks(library: ctypes.CDLL) -> None:
    if not _stack_pool:
        library.evt_sim_new_stack_pool.restype = ctypes.c_void_p
        _stack_pool.value = library.evt_sim_new_stack_pool()
    library.evt_sim_use_stack_pool(_stack_pool)


def run_interruptibly(library: ctypes.CDLL, launch: Callable[[], None]) -> None:
    """Python handles signals on its main thread, but not while that is in C."""
    if threading.current_thread() is not threading.main_thread():
        return launch()
    stop = ctypes.c_bool()
    outcome: Future[None] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                library.evt_sim_stop_when(ctypes.byref(stop))
                launch()
                outcome.set_result(None)
            except BaseException as problem:
                outcome.set_exception(problem)

    try:
        threading.Thread(target=work, name="evtc simulator").start()
        while not wait([outcome], SIGNAL_POLL_SECONDS).done:
            continue
    finally:
        stop.value = True
        if not outcome.cancel():
            wait([outcome])  # the arrays must outlive the launch
    return outcome.result()
