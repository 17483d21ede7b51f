"""Make and CMake projects, built outside the checkout against an install that has been moved.

Programs for the GPU are compiled and linked, and with EVT_ON=gpu they are run too.
"""

import re
import shutil
from pathlib import Path

import pytest
from installed import assert_prints, environment, needs
from tools import OUTSIDE_MAKE, ROOT, attempt, needs_nvcc, run

PAGE = (ROOT / "docs/projects.md").read_text()

MACHINES = ["sim", pytest.param("gpu", marks=needs_nvcc)]
KEYWORDS = {"sim": "SIMULATOR", "gpu": "GPU"}
GENERATORS = [pytest.param("Ninja", marks=needs("ninja")), "Unix Makefiles"]

# Two files with the same names inside, but for the kernel's.
KERNEL = """const SCALE = 1
kernel %s(x: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) {
  y = x @ w * SCALE
  schedule { tile(M=64, N=64) }
}
"""

# In both C and C++. Each kernel's one result is 16 * SCALE.
CALLER = """#include "first.evt.h"
#include "second.evt.h"
#include <evt_device.h>
#include <stdio.h>
#include <string.h>

#define CALL(kernel) { \\
    static kernel##_args args; \\
    args.M = args.N = 1, args.K = 16, args.x = args.w = x, args.y = y; \\
    if (kernel(&args, NULL) || evt_download(&result, y, 4)) return !!puts(evt_last_error()); \\
    printf("%d ", result); }

int main(void) {
    char ones[16];
    void *x, *y;
    int result;
    memset(ones, 1, 16);
    if (evt_alloc(&x, 16) || evt_alloc(&y, 16) || evt_upload(x, ones, 16))
        return !!puts(evt_last_error());
    CALL(first) CALL(second)
}
"""


@pytest.fixture(autouse=True)
def project_folder(scratch_folder, prefix, monkeypatch):
    Path("my project").mkdir()
    monkeypatch.chdir("my project")
    for name, value in environment(prefix).items():
        monkeypatch.setitem(OUTSIDE_MAKE, name, value)


def copy_example(name):
    ignored = shutil.ignore_patterns("*.o", "*.cu", "*.evt.h", "*-sim", "*-gpu")
    shutil.copytree(ROOT / "examples" / name, f"examples/{name}", ignore=ignored)
    return f"examples/{name}"


def write_sources(caller, folder="."):
    Path(folder).mkdir(exist_ok=True)
    for name in ("first", "second"):
        Path(folder, f"{name}.evt").write_text(KERNEL % name)
    Path(caller).write_text(CALLER)


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def without_gpu_runtime(prefix):
    return Path(
        shutil.copytree(prefix, "bare", ignore=shutil.ignore_patterns("libevt.a"))
    ).resolve()


# ---- The page ----


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_the_page_shows_the_examples_as_they_are():
    [makefile], [lists] = blocks("make"), blocks("cmake")
    assert (ROOT / "examples/make/Makefile").read_text().startswith(makefile)
    assert (ROOT / "examples/cmake/CMakeLists.txt").read_text() == lists


def page_commands():
    for number, block in enumerate(blocks("shell")):
        marks = [needs("pkg-config", *re.findall("^cmake", block)[:1])]
        yield pytest.param(block, id=str(number), marks=marks + [needs_nvcc] * ("nvcc" in block))


@pytest.mark.parametrize("commands", list(page_commands()))
def test_the_commands_of_the_page_run(commands):
    copy_example("make")
    copy_example("cmake")
    output = run("bash", "-eo", "pipefail", "-c", commands)
    assert "warning" not in output.lower()
    assert "nvcc" in commands or re.search(r"^(\d+) of \1 results are right\n\Z", output, re.M)


# ---- Make ----


def fragment(prefix):
    return f"{prefix}/share/evt/evt.mk".replace(" ", "\\ ")


def write_makefile(prefix, caller="main.c"):
    write_sources(caller)
    Path("Makefile").write_text(
        f"include {fragment(prefix)}\n"
        "CPPFLAGS += $(EVT_CPPFLAGS)\n"
        "EVTFLAGS = -D SCALE=2\n"
        "sim gpu: %: first.%.o second.%.o main.o\n"
        "\t$(CXX) -o $@ $^ $(EVT_LIBS_$*)\n"
        "main.o: first.evt.h second.evt.h\n"
    )


@needs_nvcc
def test_the_make_example_on_the_gpu(prefix):
    folder = copy_example("make")
    output = run("make", "-j2", "-C", folder, f"EVT_MK={fragment(prefix)}", "layer-gpu")
    assert "warning" not in output
    assert_prints(f"{folder}/layer-gpu", "gpu", "3300 of 3300 results are right\n")


@pytest.mark.parametrize("machine", MACHINES)
def test_make_links_several_files_each_with_its_own_options(prefix, machine):
    write_makefile(prefix, "main.cpp")
    output = run("make", "-j8", machine, "EVTFLAGS_second=-D SCALE=3")
    assert output.count("bin/evtc") == 2 and Path("first.cu").exists()
    assert_prints(f"./{machine}", machine, "32 48 ")


def test_make_rebuilds_just_what_a_change_reaches(prefix):
    tree = Path(shutil.copytree(prefix, "a  copy")).resolve()
    write_makefile(tree)
    run("make", "-j8")
    run("make", "--question")

    edit("second.evt", "* SCALE", "* SCALE + 1")
    output = run("make", "-j8")
    assert "main.c" in output and "first.cu" not in output
    assert run("./sim") == "32 33 "

    (tree / "bin/evtc").touch()
    assert run("make", "--dry-run").count("bin/evtc") == 2


def test_make_stops_at_a_mistake_in_a_kernel(prefix):
    write_makefile(prefix)
    edit("first.evt", "x @ w", "x @ v")
    result = attempt("make")
    assert result.returncode == 2 and re.search(r"first.evt:3:\d+: error", result.stdout)


def test_make_builds_in_another_folder_and_spares_a_header_of_the_same_name(prefix):
    write_makefile(prefix)
    Path("out").mkdir()
    Path("out/first.h").write_text("mine")
    run("make", "-j8", "-C", "out", "-f", "../Makefile", "VPATH=..", "CFLAGS=-I.")
    assert run("out/sim") == "32 32 " and Path("out/first.h").read_text() == "mine"


@needs_nvcc
def test_make_builds_for_another_architecture(prefix):
    write_makefile(prefix)
    assert "-arch=sm_86" in run("make", "first.gpu.o", "EVT_ARCH=sm_86")
    assert "for sm_80" in Path("first.cu").read_text()


def test_make_says_when_there_is_only_the_simulator(prefix):
    write_makefile(without_gpu_runtime(prefix))
    assert "built without the CUDA Toolkit" in attempt("make", "gpu").stdout


# ---- CMake ----


def write_lists(text, language="C", find="0.1 REQUIRED"):
    Path("CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(p {language})\n"
        f"find_package(evt {find})\n{text}\n"
    )


def configure(*options, source="."):
    output = run("cmake", "-Werror=dev", "-S", source, "-B", "out", *options)
    assert "Warning" not in output


def compiled_files(output):
    return re.findall(r"Compiling (\S+\.evt)", output)


def build(*options):
    return run("cmake", "--build", "out", "-j2", *options)


@needs("cmake")
@needs_nvcc
def test_the_cmake_example_on_the_gpu():
    configure(source=copy_example("cmake"))
    assert "warning" not in build("--target", "classify-gpu")
    assert_prints("out/classify-gpu", "gpu", "70 of 70 results are right\n")


@needs("cmake")
@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize("machine", MACHINES)
def test_cmake_links_several_files_and_rebuilds_the_one_that_changed(machine, generator):
    """The first file has a library to itself. The second is added from another directory."""
    on = KEYWORDS[machine]
    write_sources("main.cpp", "kernels")
    Path("kernels/CMakeLists.txt").write_text(
        f"evt_add_kernels(program {on} second.evt OPTIONS -D SCALE=3 NVCC_OPTIONS -Xptxas -v)\n"
    )
    kind = "STATIC" if generator == "Ninja" else "SHARED"
    write_lists(
        "set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)\n"  # as the page says, for a prefix with a space
        f"add_library(first {kind})\n"
        f"evt_add_kernels(first {on} kernels/first.evt ARCH sm_80)\n"
        "add_executable(program main.cpp)\n"
        "target_link_libraries(program first)\n"
        "add_subdirectory(kernels)",
        language="CXX",
    )
    configure("-G", generator)
    assert sorted(compiled_files(build())) == ["first.evt", "second.evt"]
    assert_prints("out/program", machine, "16 48 ")
    assert "for sm_80" in Path("out/evt/first/first.evt.h").read_text()
    # One CUDA runtime has all the kernels.
    for binary in ["out/program", *Path("out").glob("*.so")]:
        assert not re.search("[Tt] __cudaRegisterFunction", run("nm", binary))
    assert not re.search("Compiling|Building|Linking", build())

    edit("kernels/second.evt", "* SCALE", "* SCALE + 1")
    output = build()
    assert compiled_files(output) == ["second.evt"]
    assert "main.cpp" in output and "Linking CXX executable" in output
    assert ("ptxas info" in output) == (machine == "gpu")
    assert_prints("out/program", machine, "16 49 ")


@needs("cmake")
def test_cmake_keeps_kernels_out_of_a_unity_build_and_precompiled_headers():
    write_sources("main.cpp")
    write_lists(
        "add_executable(program main.cpp)\n"
        "target_precompile_headers(program PRIVATE <cstdio>)\n"
        "evt_add_kernels(program SIMULATOR first.evt second.evt)",
        language="CXX",
    )
    configure("-DCMAKE_UNITY_BUILD=ON")
    build()
    assert run("out/program") == "16 16 "


def refusal(*options):
    result = attempt("cmake", "-S", ".", "-B", "out", *options)
    assert result.returncode == 1
    return " ".join(result.stdout.split())


@needs("cmake")
def test_cmake_explains_each_misuse(prefix):
    write_sources("main.c")
    mistakes = {
        "evt_add_kernels(p first.evt)": "GPU or SIMULATOR",
        "evt_add_kernels(p SIMULATOR)": "and then .evt files",
        "evt_add_kernels(p SIMULATOR first.evt ARCH 86)": "such as sm_86, not '86'",
        "evt_add_kernels(p SIMULATOR first.evt old/first.evt)": "already has a file named first",
        "evt_add_kernels(p GPU first.evt)": "GPU needs the CUDA Toolkit",
        "add_library(o OBJECT main.c)\nevt_add_kernels(o SIMULATOR first.evt)": "Make it STATIC",
        "find_package(evt REQUIRED COMPONENTS sim gpu)": "No component 'gpu'",
    }
    bare = f"-DCMAKE_PREFIX_PATH={without_gpu_runtime(prefix)}"
    for text, message in mistakes.items():
        write_lists(f"add_executable(p main.c)\n{text}")
        assert message in refusal(bare)


@needs("cmake")
@needs_nvcc
def test_cmake_refuses_both_runtimes_in_one_target():
    write_sources("main.c")
    calls = "evt_add_kernels(p GPU first.evt)\nevt_add_kernels(p SIMULATOR second.evt)"
    write_lists(f"add_executable(p main.c)\n{calls}")
    assert "both the GPU and the SIMULATOR" in refusal()


@needs("cmake")
def test_cmake_checks_the_version(prefix):
    version = run("evtc", "--version").split()[1]
    accepted = ["", "0.0.1", f"{version} EXACT", f"0.0.1...{version}"]
    refused = ["99", "0.0.1 EXACT", f"0.0.1...<{version}", "0.0.1...0.0.2"]
    for wanted in accepted + refused:
        write_lists("", find=f"{wanted} REQUIRED")
        result = attempt("cmake", "-S", ".", "-B", "out", f"-Devt_DIR={prefix}/lib/cmake/evt")
        assert (result.returncode == 0) == (wanted in accepted), result.stdout
