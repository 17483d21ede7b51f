"""Building and installing, and then using the result from outside the checkout."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from tools import BUILD, GENCODE, LINEAR_GELU, NVCC, ROOT, attempt, make, needs_nvcc, run

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
ANSWER = "y[0][0] = 65\n"


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("install") / "my prefix"
    make("install", f"PREFIX={prefix}")
    return prefix


def pkg_config(prefix, *arguments):
    path = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(run("pkg-config", *arguments, env=path))


def write_project(prefix):
    """The program of docs/c-interface.md, and its kernel."""
    page = (ROOT / "docs/c-interface.md").read_text()
    Path("main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    shutil.copy(LINEAR_GELU, "k.evt")
    run(prefix / "bin/evtc", "k.evt", "-o", "k.cu", "--header", "linear_gelu.h")


def simulate_project(prefix):
    write_project(prefix)
    flags = pkg_config(prefix, "--cflags", "--libs", "evt-sim")
    run("cc", "-O1", "main.c", "-x", "c", "k.cu", *flags)
    return run("./a.out")


# ---- make install ----


def test_an_installed_evtc_runs_a_kernel(prefix):
    sizes = ["M=70", "N=37", "K=100"]
    assert "y agrees" in run(prefix / "bin/evtc", "run", LINEAR_GELU, "--on", "sim", *sizes)


def test_a_program_builds_for_the_simulator_through_pkg_config(prefix):
    assert simulate_project(prefix) == ANSWER


@needs_nvcc
def test_a_program_links_for_the_gpu_through_pkg_config(prefix):
    write_project(prefix)
    run(*NVCC, GENCODE, "-c", "k.cu", *pkg_config(prefix, "--cflags", "evt"))
    run("cc", "main.c", "k.o", *pkg_config(prefix, "--cflags", "--libs", "evt"))
    result = attempt("./a.out", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1 and re.search("GPU|CUDA", result.stdout), result.stdout


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11"])
def test_the_header_serves_c_and_cxx(prefix, compiler):
    write_project(prefix)
    Path("caller").write_text(
        '#include "linear_gelu.h"\n#include <stdio.h>\n'
        "int main(void) {\n"
        "    static linear_gelu_args args;\n"
        "    args.M = -1;\n"
        "    if (linear_gelu(&args, NULL) == EVT_BAD_ARGUMENT) puts(evt_last_error());\n"
        "}\n"
    )
    run("cc", "-xc", "-c", "k.cu", *pkg_config(prefix, "--cflags", "evt-sim"))
    flags = pkg_config(prefix, "--cflags", "--libs", "evt-sim")
    run(*compiler.split(), *STRICT, "caller", "-xnone", "k.o", *flags)
    assert "-1" in run("./a.out")


def test_destdir_stages_a_tree_that_works_once_moved(prefix, tmp_path):
    stage, final = tmp_path / "staging area", tmp_path / "final"
    make("install", f"DESTDIR={stage}", f"PREFIX={final}")
    assert not final.exists()
    Path(f"{stage}{final}").rename(final)
    assert files_under(final) == files_under(prefix) and not files_under(stage)
    assert not any(bytes(stage) in (final / path).read_bytes() for path in files_under(final))
    assert simulate_project(final) == ANSWER


# ---- Other machines ----


def path_without_nvcc():
    """nvcc may share its folder with gcc, so such a folder is replaced by links to the rest."""
    links = Path("bin").resolve()
    links.mkdir()
    folders = [Path(folder) for folder in os.environ["PATH"].split(":")]
    with_nvcc = [folder for folder in folders if (folder / "nvcc").exists()]
    programs = {path.name: path for folder in with_nvcc for path in folder.iterdir()}
    for name in programs.keys() - {"nvcc"}:
        (links / name).symlink_to(programs[name])
    return ":".join(str(links if folder in with_nvcc else folder) for folder in folders)


def test_the_demo_builds_in_parallel_and_runs_without_cuda(tmp_path):
    build, env = tmp_path / "build", {"PATH": path_without_nvcc(), "NVCC": "nvcc"}
    report = make("-j4", "demo", "CFLAGS=-O0", build=build, env=env)
    assert "on the simulator" in report and "y agrees" in report
    assert (build / "linear_gelu.cu").read_text() == run(BUILD / "evtc", LINEAR_GELU)
    assert [path.name for path in build.glob("lib/*.a")] == ["libevt-sim.a"]
    assert make("all", build=build, env=env) == ""


@pytest.mark.parametrize(
    ("goals", "build_only"), [("setup demo", True), ("setup test", False), ("setup", False)]
)
def test_setup_comes_first_and_installs_what_the_goals_need(goals, build_only, tmp_path):
    first = make("--dry-run", *reversed(goals.split()), build=tmp_path).splitlines()[0]
    assert ".ci/setup" in first and ("--build-only" in first) == build_only


@needs_nvcc
def test_prebuilt_gpu_tests_build_nothing(tmp_path):
    commands = make("--dry-run", "test-gpu", "PREBUILT=1", build=tmp_path)
    assert all(name in commands for name in ("compare.py", "test_examples.py", "tests/kernels"))
    assert " -o " not in commands
