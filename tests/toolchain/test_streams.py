"""Which stream a launch goes to, and how much of the GPU it takes there.

Programs for the GPU are compiled and linked, and with EVT_ON=gpu they are run too.
"""

from pathlib import Path

import pytest
from installed import ON_GPU, assert_prints, needs
from tools import BUILD, EVTC, GENCODE, INCLUDE, NVCC, needs_nvcc, run

HERE = Path(__file__).parent
RUNTIME = BUILD / "lib/libevt.a"
PER_THREAD = "--default-stream=per-thread"

KERNEL = """kernel first(x: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) {
  y = x @ w
  schedule { tile(M=64, N=64) }
}
"""

# In both C and C++.
CALLER = """#include "first.evt.h"
#include <evt_sparse.h>
int main(void) {
    evt_status (*const pointer)(const first_args *, evt_stream) = first;
    first(NULL, NULL);
    pointer(NULL, NULL);
    first(NULL, (evt_stream)1);
    first(NULL, (evt_stream)4096);
    evt_sparse_pack_device(NULL, NULL, NULL, 0, 0, 0, NULL);
    evt_sparse_unpack_device(NULL, NULL, NULL, 0, 0, 0, NULL);
}
"""

SPIES = """#include <stdio.h>
int first(void *args, long stream) { return printf("%ld ", stream) < 0; }
#define SPY(name) int name(void *a, void *b, void *c, long d, long e, long f, long stream) \\
    { return first(a, stream); }
SPY(evt_sparse_pack_device) SPY(evt_sparse_unpack_device)
"""


@pytest.fixture
def kernel():
    run(EVTC, "-", "-o", "first.cu", "--header", "first.evt.h", input=KERNEL)


@pytest.mark.parametrize(
    "compiler",
    [
        "cc -xc -std=c11 -O0",
        "c++ -xc++ -std=c++11 -O2 -flto",
        pytest.param("clang -xc -O2", marks=needs("clang")),
    ],
)
@pytest.mark.parametrize(
    ("define", "streams"), [("-U", "0 0 1 4096 0 0 "), ("-D", "2 2 1 4096 2 2 ")]
)
def test_stream_0_means_what_it_does_in_the_callers_file(kernel, compiler, define, streams):
    """CUDA's handles are 1 for the legacy stream, and 2 for the thread's own."""
    Path("caller").write_text(CALLER)
    run("cc", "-xc", "-c", "-", "-o", "spies.o", input=SPIES)
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", INCLUDE]
    mode = f"{define}CUDA_API_PER_THREAD_DEFAULT_STREAM"
    run(*compiler.split(), *flags, mode, "caller", "-xnone", "spies.o")
    assert run("./a.out") == streams


@needs_nvcc
@pytest.mark.parametrize("flagged", ["caller", "kernel"])
def test_stream_0_is_captured_on_the_gpu_if_either_file_is_per_thread(kernel, flagged):
    for part, source in ("caller", HERE / "default_stream.cu"), ("kernel", "first.cu"):
        flags = [GENCODE, INCLUDE, "-I.", *[PER_THREAD] * (part == flagged)]
        assert run(*NVCC, *flags, "-c", source, "-o", f"{part}.o") == ""
    assert ("cudaLaunchKernelExC_ptsz" in run("nm", "kernel.o")) == (flagged == "kernel")
    run(*NVCC, GENCODE, "caller.o", "kernel.o", RUNTIME)
    assert_prints("./a.out", "gpu", "1 node, " * (1 + (flagged == "caller")) + "16\n")


@needs_nvcc
def test_a_grid_fills_its_green_context_or_the_whole_gpu_whatever_ran_before():
    assert run(*NVCC, GENCODE, INCLUDE, HERE / "green_contexts.cu", RUNTIME) == ""
    if not ON_GPU:
        assert_prints("./a.out", "gpu", None)
        return
    report = run("./a.out")
    print(report)
    blocks = {name: int(count) for name, count in map(str.split, report.splitlines())}
    assert blocks["whole"] == blocks["whole_afterwards"] == blocks["whole_stream_afterwards"]
    assert blocks["small_context"] == blocks["small_stream_afterwards"]
    assert 0 < blocks["small_context"] < blocks["larger_in_its_place"] < blocks["whole"]
