"""What simulated calls take of the process: memory mappings, and work until Ctrl-C is heard."""

import gc
import os
import signal
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import LINEAR, fresh, linear_inputs, linear_of

from evtc import _launch, _numpy, _variants

CLUSTERED = LINEAR.replace("}", "schedule { tile(M=64, N=8); cluster(M=8) } }")


def mappings():
    gc.collect()
    return Path("/proc/self/maps").read_text().splitlines()


def call(kernel, m):
    inputs = linear_inputs(m)
    assert_array_equal(kernel(*inputs), linear_of(*inputs))


def test_builds_share_their_stacks_and_old_ones_are_unloaded(monkeypatch):
    monkeypatch.setattr(_variants, "MOST_SIMULATED_BUILDS", 1)
    monkeypatch.setattr(_variants, "_simulated", type(_variants._simulated)())
    kernel = fresh(CLUSTERED, dynamic=())
    call(kernel, 500)
    before = mappings()
    for m in 501, 502, 500:
        call(kernel, m)
    after = mappings()
    assert len(after) < len(before) + 100
    assert sum("evtc-" in line for line in after) == sum("evtc-" in line for line in before) > 0


# ---- Ctrl-C ----


@pytest.fixture
def ctrl_c():
    """Presses it as soon as an array of zeros has its first element written."""
    over = threading.Event()

    def watch(array):
        while not over.wait(0.001):
            if array.flat[0]:
                return os.kill(os.getpid(), signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield lambda array: threading.Thread(target=watch, args=[array]).start()
    over.set()
    signal.signal(signal.SIGINT, usual)


def product(parts=1):
    return fresh(f"""kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: f32[M, N]) {{
        y = x @ w; schedule {{ split_k({parts}) }} }}""")


def assert_works(kernel):
    small = np.ones((8, 8), ml_dtypes.bfloat16)
    assert (kernel(small, small) == 8).all()


def test_ctrl_c_stops_a_kernel(ctrl_c):
    kernel, x = product(), np.ones((8192, 1024), ml_dtypes.bfloat16)
    y = np.zeros((8192, 8192), np.float32)
    ctrl_c(y)
    with pytest.raises(KeyboardInterrupt):
        kernel(x, x, out=y)
    assert 0 < np.count_nonzero(y) < y.size // 2
    assert_works(kernel)


def test_ctrl_c_stops_the_filling_of_the_workspace(ctrl_c, monkeypatch):
    kernel, x = product(64), np.ones((4096, 1024), ml_dtypes.bfloat16)
    workspace, run = np.zeros(64 * 4096 * 4096, np.uint32), _launch.SimulatedLaunch.run

    def run_with_ours(launch, values, _, stream):
        assert launch.workspace_bytes == workspace.nbytes
        run(launch, values, workspace.ctypes.data, stream)

    ctrl_c(workspace)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_launch.SimulatedLaunch, "run", run_with_ours)
        kernel(x, x)
    assert workspace[0] and not workspace[-1]
    assert_works(kernel)


def test_ctrl_c_stops_the_rounding(ctrl_c, monkeypatch):
    """Python hears it only between two calls of C, so each must have little to do."""
    kernel, x, counts = product(), np.ones((4096, 1024), np.float32), []

    def convert(*arguments):
        counts.append(arguments[-1])
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_numpy._runtime(), "evt_dtype_convert", convert)
        kernel(x, x)
    assert 0 < sum(counts) <= 1 << 20
    assert_works(kernel)
