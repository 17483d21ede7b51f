"""Building evtc on machines that lack something, and building it again."""

import os
from pathlib import Path

import pytest
from tools import BUILD, LINEAR_GELU, ROOT, attempt, make, needs_nvcc, run

VARIABLES = ["CC", "CPPFLAGS", "CFLAGS", "LDFLAGS", "NVCC"]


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


@pytest.mark.slow
def test_the_demo_builds_in_parallel_and_runs_without_cuda(tmp_path):
    build, env = tmp_path / "build", {"PATH": path_without_nvcc(), "NVCC": "nvcc"}
    report = make("-j4", "demo", "CFLAGS=-O0", build=build, env=env)
    assert "on the simulator" in report and "y agrees" in report
    assert (build / "linear_gelu.cu").read_text() == run(BUILD / "evtc", LINEAR_GELU)
    assert [path.name for path in build.glob("lib/*.a")] == ["libevt-sim.a"]
    assert make("all", "CFLAGS=-O0", build=build, env=env) == ""

    unset = [word for name in VARIABLES for word in ("-u", name)]
    assert " -c " not in run(
        "env", *unset, "make", "-n", "install", f"B={build}", cwd=ROOT, env=env
    )


@pytest.mark.parametrize("change", ["CC=gcc -g", "CPPFLAGS=-DA='b c'", "CFLAGS=-O1", "LDFLAGS=-s"])
def test_a_changed_variable_builds_again(change, tmp_path):
    goal = [tmp_path / "obj/runtime/host/call.o", "CC=gcc", "CFLAGS=-O0"]
    builds = [make(*goal, *more, build=tmp_path) for more in ([], [], [change], [change], [])]
    assert ["  CC  " in output for output in builds] == [True, False, True, False, True]


@pytest.mark.parametrize("shared", [False, True])
def test_clean_spares_a_folder_that_was_there_for_something_else(shared, tmp_path):
    if shared:
        Path("notes").touch()
    make(tmp_path / "obj/runtime/host/call.o", build=tmp_path)
    result = attempt("make", "clean", f"B={tmp_path}", cwd=ROOT)
    assert tmp_path.exists() == shared == ("had files of its own" in result.stdout)


@pytest.mark.parametrize("headers", ["include", "targets/x86_64-linux/include"])
@pytest.mark.parametrize(("version", "usable"), [(9020, False), (12060, False), (12080, True)])
def test_a_toolkit_is_used_unless_it_is_too_old(headers, version, usable, tmp_path):
    for folder in ("bin", headers):
        Path(folder).mkdir(parents=True)
    Path("bin/nvcc").touch(0o755)
    Path(headers, "cuda.h").write_text(f"#define CUDA_VERSION {version}\n")
    commands = make("--dry-run", f"NVCC={tmp_path}/bin/nvcc", build=tmp_path / "build")
    assert f"-isystem {tmp_path / headers}" in commands and "libevt-sim.a" in commands
    assert ("libevt.a" in commands) == usable == ("older than CUDA 12.8" not in commands)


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
    assert "test_projects.py" in commands
    assert " -o " not in commands
