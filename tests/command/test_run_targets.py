"""Which machine and target `evtc run` picks, told of a GPU by a mock of the driver."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SIZES = ["M=8", "N=8", "K=64"]
PRODUCT = "kernel k(x: {0}[M, K], w: {0}[N, K] {1}) -> (y: {2}[M, N]) {{ y = x @ w }}"
BF16, FP8 = PRODUCT.format("bf16", "", "f32"), PRODUCT.format("e4m3", "", "f32")
TO_FP8, SPARSE = PRODUCT.format("bf16", "", "e5m2"), PRODUCT.format("e4m3", "sparse", "f32")


def install_here(evtc, gpu_runtime):
    """As if evtc had been built with or without the Toolkit, whichever it was."""
    Path("lib").mkdir()
    Path("lib/libevt-sim.a").symlink_to(evtc.build / "lib/libevt-sim.a")
    if gpu_runtime:
        Path("lib/libevt.a").touch()
    Path("include").symlink_to(evtc.build / "include")
    evtc.program = shutil.copy(evtc.program, Path.cwd())


def machine_with(evtc, sm, nvcc="./nvcc", error=0):
    """Its nvcc notes its arguments, and fails."""
    source = evtc.root / "tests/mock/mock_driver.c"
    command = ["cc", "-shared", "-fPIC", f"-DMOCK_SM={sm}", f"-DMOCK_ERROR={error}", source]
    subprocess.run([*command, "-o", "libcuda.so.1"], check=True)
    Path("nvcc").write_text('#!/bin/sh\necho "$@" >arguments\nexit 1\n')
    Path("nvcc").chmod(0o755)
    return {"LD_LIBRARY_PATH": os.getcwd(), "NVCC": nvcc}


@pytest.mark.parametrize(
    ("sm", "program", "options", "target", "arch"),
    [
        (90, BF16, "", "sm_90a", "90a"),
        (90, SPARSE, "", "sm_90a", "90a"),
        (90, BF16, "--target sm_80", "sm_80", "90"),
        (80, BF16, "", "sm_80", "80"),
        (86, BF16, "--on gpu", "sm_80", "86"),
        (89, FP8, "", "sm_80", "89"),
        (120, FP8, "", "sm_80", "120"),
    ],
)
def test_the_target_suits_the_card(evtc, sm, program, options, target, arch):
    install_here(evtc, gpu_runtime=True)
    Path("k.evt").write_text(program)
    env = machine_with(evtc, sm)
    report = evtc("run", "k.evt", *SIZES, *options.split(), "-o", "k.cu", env=env, status=1).stdout
    assert "on the GPU (Mock GPU)" in report and ("sm_80" in report) == (target == "sm_80")
    assert f"-gencode=arch=compute_{arch},code=sm_{arch} " in Path("arguments").read_text()
    assert Path("k.cu").read_text() == evtc("k.evt", "--target", target).stdout


@pytest.mark.parametrize(
    ("sm", "program", "options", "reason"),
    [
        (75, BF16, "", "kernels need sm_80 or newer"),
        (80, BF16, "--target sm_90a", "the target sm_90a needs a Hopper GPU"),
        (86, FP8, "", "FP8 needs sm_89 or newer"),
        (86, TO_FP8, "", "FP8 needs sm_89 or newer"),
        (120, SPARSE, "", "sparse operands need a Hopper GPU"),
    ],
)
def test_an_unsuitable_card_gives_way_to_the_simulator(evtc, sm, program, options, reason):
    install_here(evtc, gpu_runtime=True)
    Path("k.evt").write_text(program)
    env, args = machine_with(evtc, sm), ["run", "k.evt", *SIZES, *options.split()]
    reason = f"the Mock GPU is sm_{sm}, and {reason}"
    assert f"on the simulator ({reason})" in evtc(*args, env=env).stdout
    assert reason in evtc(*args, "--on", "gpu", env=env, status=1).stderr


def test_a_card_is_no_use_without_nvcc(evtc):
    report = evtc("run", "k.evt", *SIZES, env=machine_with(evtc, 90, "no-such-nvcc")).stdout
    assert "on the simulator (no-such-nvcc is not on the PATH)" in report


def test_a_card_is_no_use_without_the_gpus_runtime(evtc):
    """The run is then one with no GPU in every way: in its target, and in its limit on sizes."""
    install_here(evtc, gpu_runtime=False)
    Path("k.evt").write_text(BF16.replace("}", "; schedule { tile(M=64, N=8) } }"))
    env = machine_with(evtc, 86)
    report = evtc("run", "k.evt", *SIZES, "-o", "k.cu", env=env).stdout
    assert "on the simulator (evtc was built without the CUDA Toolkit)" in report
    assert Path("k.cu").read_text() == evtc("k.evt").stdout
    vast = evtc("run", "k.evt", "M=8192", "N=8192", "K=16400", env=env, status=1).stderr
    assert "without a GPU the limit is 2^40" in vast


@pytest.mark.parametrize(
    ("error", "reason"),
    [(100, "no GPU found"), (803, "the CUDA driver fails with error 803: mock trouble")],
)
def test_a_driver_that_fails_is_quoted(evtc, error, reason):
    env = machine_with(evtc, 90, error=error)
    assert reason in evtc("run", "k.evt", *SIZES, "--on", "gpu", env=env, status=1).stderr


@pytest.mark.parametrize("name", ['a "b", $(touch ran)', "o'brien"])
def test_nvccs_shell_never_sees_an_odd_folder(evtc, name):
    """The kernel builds and loads. Then CUDA's runtime finds that the driver is only a mock."""
    nvcc = os.environ.get("NVCC", "nvcc")
    if not shutil.which(nvcc.split()[0]):
        pytest.skip("nvcc is not on the PATH")
    folder = Path(name).absolute()
    folder.mkdir()
    evtc.program = shutil.copy(evtc.program, folder)
    for part in ("include", "lib"):
        (folder / part).symlink_to(evtc.build / part)
    Path("k.evt").write_text(BF16.replace("}", "; schedule { tile(M=64, N=8) } }"))
    env = machine_with(evtc, 90, nvcc) | {"TMPDIR": str(folder)}
    assert "cudaMalloc failed" in evtc("run", "k.evt", *SIZES, env=env, status=1).stderr
    assert sorted(os.listdir(folder)) == ["evtc", "include", "lib"] and not os.path.exists("ran")
