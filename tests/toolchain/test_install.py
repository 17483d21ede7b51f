"""What `make install` leaves, used from outside the checkout after it has been moved."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from installed import assert_prints, environment, install, needs
from tools import (
    BUILD,
    EVTC,
    GENCODE,
    LINEAR_GELU,
    NVCC,
    ROOT,
    attempt,
    make,
    needs_nvcc,
    run,
)

pytestmark = needs("pkg-config")

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
ANSWER = "y[0][0] = 65\n"
MOCKS = ROOT / "tests/mock"


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def pkg_config(prefix, *arguments):
    return shlex.split(run("pkg-config", *arguments, env=environment(prefix)))


@pytest.fixture
def project(prefix):
    """The program of docs/c-interface.md, and its kernel."""
    page = (ROOT / "docs/c-interface.md").read_text()
    Path("main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    run(prefix / "bin/evtc", LINEAR_GELU, "--single", "-o", "k.cu", "--header", "linear_gelu.h")


def build_for_simulator(prefix, *flags):
    package = pkg_config(prefix, "--cflags", "--libs", "evt-sim")
    return attempt("cc", "-O1", *flags, "main.c", "-x", "c", "k.cu", *package)


def compile_for_gpu(prefix):
    run(*NVCC, GENCODE, "-c", "k.cu", *pkg_config(prefix, "--cflags", "evt"))


# ---- The tree ----


def test_no_installed_file_knows_where_it_was_put(prefix):
    for path in files_under(prefix):
        assert not (prefix / path).is_symlink()
        assert not re.search(b"staging area|my tools", (prefix / path).read_bytes()), path


def test_uninstall_removes_what_install_put_and_nothing_else(prefix, tmp_path):
    where = [f"DESTDIR={tmp_path}/a stage", "PREFIX=/a prefix"]
    tree = tmp_path / "a stage/a prefix"
    others = {Path("bin/evtc2"), Path("include/evt/mine.h"), Path("lib/pkgconfig/other.pc")}
    for path in others:
        (tree / path).parent.mkdir(parents=True)
        (tree / path).touch()
    install(*where)
    assert files_under(tree) == files_under(prefix) | others
    for _ in range(2):
        make("uninstall", *where, "NVCC=none", build=tmp_path / "unbuilt")
        assert files_under(tree) == others
        assert list(tree.rglob("evt")) == [tree / "include/evt"]
    assert not (tmp_path / "unbuilt").exists()


@needs_nvcc
def test_a_built_gpu_runtime_is_installed_though_nvcc_has_left_the_path(prefix, tmp_path):
    install(f"PREFIX={tmp_path}", "NVCC=none")
    assert files_under(tmp_path) == files_under(prefix)


def test_what_the_docs_copy_to_a_gpu_machine_is_installed_without_building(prefix):
    page = (ROOT / "docs/building.md").read_text()
    listed = re.search(r"copy the checkout with (.*?)\. ", page, re.DOTALL)[1]
    copy = Path("copy").resolve()
    copy.mkdir()
    names = set(re.findall(r"`build/(\w+)`", listed)) - {"probes"}
    run("cp", "-r", *(BUILD / name for name in names), copy)
    install(f"PREFIX={Path('tree').resolve()}", build=copy)
    assert {path.name for path in copy.iterdir()} == names
    assert files_under(Path("tree")) == files_under(prefix)


def test_evtc_runs_a_kernel(prefix):
    sizes = ["M=70", "N=37", "K=100"]
    assert "y agrees" in run(prefix / "bin/evtc", "run", LINEAR_GELU, "--on", "sim", *sizes)


@needs_nvcc
def test_evtc_tunes_a_kernel_on_a_mock_gpu(prefix):
    run("cc", "-shared", "-fPIC", "-DMOCK_SM=90", MOCKS / "mock_driver.c", "-o", "libcuda.so.1")
    env = {"LD_LIBRARY_PATH": ".", "NVCC": str(MOCKS / "mock_nvcc.sh"), "MOCK_BUILDS": "ok"}
    run(EVTC, LINEAR_GELU, "-o", "unscheduled.cu")
    report = run(prefix / "bin/evtc", "tune", LINEAR_GELU, "M=8", "N=64", "K=64", env=env)
    assert "with no schedule" in report


# ---- pkg-config ----


@pytest.mark.parametrize("built", [False, True], ids=["installed", "build"])
def test_pkg_config_names_the_compiler_and_its_version(prefix, built):
    prefix = BUILD if built else prefix
    [evtc] = pkg_config(prefix, "--variable=evtc", "evt-sim")
    assert Path(evtc).samefile(prefix / "bin/evtc")
    assert run(evtc, "--version").split()[1:] == pkg_config(prefix, "--modversion", "evt-sim")


def test_a_program_builds_for_the_simulator(prefix, project):
    assert build_for_simulator(prefix).stdout == ""
    assert_prints("./a.out", "sim", ANSWER)


def test_the_simulator_refuses_an_output_that_was_allocated_in_elements(prefix, project):
    Path("main.c").write_text(Path("main.c").read_text().replace("N * sizeof *host", "N", 1))
    build_for_simulator(prefix)
    assert attempt("./a.out").stdout == "linear_gelu: y needs 128 bytes, but evt_alloc gave it 64\n"


@needs_nvcc
def test_a_program_links_for_the_gpu_without_nvcc(prefix, project):
    compile_for_gpu(prefix)
    run("cc", "main.c", "k.o", *pkg_config(prefix, "--cflags", "--libs", "evt"))
    assert_prints("./a.out", "gpu", ANSWER)


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11"])
def test_the_header_serves_c_and_cxx(prefix, project, compiler):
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


# ---- Versions ----


def other_headers(prefix, macro, value):
    """The option for the headers of a runtime in which `macro` has another value."""
    for header in Path(shutil.copytree(prefix / "include", "other")).rglob("*.h"):
        header.write_text(re.sub(f"(#define {macro}) .*", rf"\1 {value}", header.read_text()))
    return "-Iother"


@pytest.mark.parametrize("interface", [1, 99])
def test_headers_of_another_interface_stop_the_build(prefix, project, interface):
    result = build_for_simulator(prefix, other_headers(prefix, "EVT_KERNEL_INTERFACE", interface))
    assert result.returncode == 1 and "run evtc again" in result.stdout


def test_an_object_refuses_a_library_of_another_version(prefix, project):
    headers = other_headers(prefix, "EVT_VERSION", '"99.0.0"')
    assert build_for_simulator(prefix, headers).stdout == ""
    result = attempt("./a.out")
    compiled, linked = result.stdout.split("but linked with")
    assert result.returncode == 1 and "libevt-sim 99.0.0" in compiled and "99" not in linked


@needs_nvcc
def test_an_object_for_the_gpu_refuses_the_simulator(prefix, project):
    compile_for_gpu(prefix)
    run("cc", "main.c", "k.o", *pkg_config(prefix, "--cflags", "--libs", "evt-sim", "evt"))
    assert re.search(
        "compiled for libevt .*, but linked with libevt-sim ", attempt("./a.out").stdout
    )
