"""What simulated calls take of the process: memory mappings, and time until Ctrl-C is heard."""

import gc
import os
import signal
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import LINEAR, fresh, linear_inputs, linear_of

from evtc import _variants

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


@pytest.mark.parametrize(
    ("dtype", "rows", "parts"),
    [(ml_dtypes.bfloat16, 4096, 1), (np.float32, 1 << 15, 1), (ml_dtypes.bfloat16, 4096, 64)],
    ids=["in the kernel", "while rounding", "while filling the workspace"],
)
def test_ctrl_c_stops_a_call_within_a_second(dtype, rows, parts):
    kernel = fresh(f"""kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: f32[M, N]) {{
        y = x @ w; schedule {{ split_k({parts}) }} }}""")
    small, x = np.ones((8, 8), dtype), np.ones((rows, 1024), dtype)
    kernel(small, small)
    sent = []

    def interrupt():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, interrupt).start()
            kernel(x, x[:4096])
    finally:
        signal.signal(signal.SIGINT, usual)
    assert time.monotonic() - sent[0] < 1
    assert (kernel(small, small) == 8).all()
