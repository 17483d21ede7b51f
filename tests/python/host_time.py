"""Times a first call, and the host's share of a warm one. Without a GPU, the simulator's too."""

import functools
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch

import evtc

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
DEVICE, SIZE, RUNS = ("cuda", 4096, 60) if torch.cuda.is_available() else ("cpu", 64, 1)


def seconds(action, calls=1):
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        action()
    return (time.perf_counter() - start) / calls


def report_warm(name, action):
    median = statistics.median(seconds(action, 50) for _ in range(RUNS))
    print(f"{name:24} {median * 1e6:8.1f} µs")


def report_kernel(name, *inputs):
    kernel = evtc.compile(EXAMPLES / f"{name}.evt", dynamic=())
    kernel._variants.calls.clear()
    outputs = kernel(*inputs)
    report_warm(name, lambda: kernel(*inputs))
    (launch,) = (call.launch for alike in kernel._variants.calls.values() for call in alike)
    tensors = *inputs, *(outputs if isinstance(outputs, tuple) else [outputs])
    addresses = [tensor.data_ptr() for tensor in tensors]
    workspace = torch.empty(launch.workspace_bytes, dtype=torch.uint8, device=DEVICE)
    scratch = workspace.data_ptr()
    report_warm("  its C launcher", lambda: launch.run(addresses, scratch, 0))


def normal(*shape):
    return torch.randn(shape, device=DEVICE).bfloat16()


def main():
    square, row = normal(SIZE, SIZE), normal(SIZE)
    for name, dynamic in {"a first call": None, "  with dynamic=()": ()}.items():
        kernel = evtc.compile(EXAMPLES / "linear_gelu.evt", dynamic=dynamic)
        print(f"{name:24} {seconds(functools.partial(kernel, square, square, row)):8.1f} s")
    m, n, k = SIZE // 16, SIZE // 32 * 3, SIZE // 8
    x, w, bias = normal(m, k), normal(n, k), normal(n)
    report_kernel("linear_gelu", x, w, bias)
    report_kernel("residual_rms", x, w, normal(m, n), bias)
    report_warm("F.linear", lambda: torch.nn.functional.linear(x, w, bias))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["EVT_CACHE_DIR"]:
        main()
