"""Make and CMake projects, built outside the checkout against an install that has been moved.

Programs for the GPU are compiled and linked, and with EVT_ON=gpu they are run too.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from installed import assert_prints, environment, needs
from tools import BUILD, OUTSIDE_MAKE, ROOT, attempt, needs_nvcc, run

PAGE = (ROOT / "docs/projects.md").read_text()

MACHINES = ["sim", pytest.param("gpu", marks=needs_nvcc)]
HAS_GPU_RUNTIME = (BUILD / "lib/libevt.a").exists()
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
    ignored = shutil.ignore_patterns("*.o", "*.cu", "*.evt.h", "*.evt-cmd", "*-sim", "*-gpu")
    shutil.copytree(ROOT / "examples" / name, f"examples/{name}", ignore=ignored)
    return f"examples/{name}"


def write_sources(caller, folder="."):
    Path(folder).mkdir(parents=True, exist_ok=True)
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
    assert output.count("bin/evtc") == 2 and Path("first.evt.cu").exists()
    assert "warning" not in output
    assert_prints(f"./{machine}", machine, "32 48 ")


def test_make_rebuilds_just_what_a_change_reaches(prefix):
    tree = Path(shutil.copytree(prefix, "a  copy")).resolve()
    write_makefile(tree)
    run("make", "-j8")
    run("make", "--question")

    edit("second.evt", "* SCALE", "* SCALE + 1")
    output = run("make", "-j8")
    assert "main.c" in output and "first.evt.cu" not in output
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
    assert "for sm_80" in Path("first.evt.cu").read_text()


@pytest.mark.parametrize(
    "arch", ["sm_80 sm_90a", "sm_90a sm_80", "sm_80,sm_86", "sm_80;sm_86", "90", ""]
)
def test_make_refuses_anything_but_one_architecture(prefix, arch):
    write_makefile(prefix)
    result = attempt("make", "first.evt.h", f"EVT_ARCH={arch}")
    assert result.returncode == 2 and f"one name such as sm_86, not '{arch}'" in result.stdout


def test_make_takes_a_target_among_the_options_unless_the_architecture_has_another(prefix):
    write_makefile(prefix)
    run("make", "first.evt.h", "EVTFLAGS=--target sm_80")
    assert "for sm_80" in Path("first.evt.h").read_text()
    result = attempt("make", "first.evt.h", "EVTFLAGS=--target sm_90a", "EVT_ARCH=sm_86")
    assert result.returncode == 2 and "--target takes one value" in result.stdout


def remade(*arguments):
    """The files that a make wrote, and that a dry run foretold. Then nothing is left to do."""
    foretold, output = run("make", "--dry-run", *arguments), run("make", *arguments)
    run("make", "--question", *arguments)
    files = [set(re.findall(r" -o (\w+\.\S+)", text)) for text in (foretold, output)]
    assert files[0] == files[1]
    return files[0]


@pytest.mark.parametrize("preamble", ["", ".SECONDARY:\n"], ids=["plain", "secondary"])
def test_make_rebuilds_what_a_changed_variable_reaches(prefix, preamble):
    """Only the commands matter here, so a script stands in for both compilers."""
    write_makefile(prefix)
    Path("compile").write_text('until [ "$1" = -o ]; do shift; done; touch "$2"')
    Path("Makefile").write_text(
        f"{preamble}include {fragment(prefix)}\nCC = sh compile\nNVCC = sh compile\n"
        f"all: first.sim.o second.sim.o {'first.gpu.o' * HAS_GPU_RUNTIME}\n"
        "debug: CFLAGS += -g\ndebug: all\n"
    )
    gpu, sim = {"first.gpu.o"} if HAS_GPU_RUNTIME else set(), {"first.sim.o", "second.sim.o"}
    everything = {"first.evt.cu", "second.evt.cu"} | sim | gpu
    assert remade() == everything
    changes = {
        "EVTFLAGS=-D SCALE=2": everything,
        "EVTFLAGS_second=-D SCALE=3": {"second.evt.cu", "second.sim.o"},
        "EVT_ARCH=sm_86": everything,
        "EVT_ARCH=sm_89": gpu,
        "NVCCFLAGS=-lineinfo": gpu,
        "NVCC=bash compile": gpu,
        "CC=bash compile": sim,
        "CPPFLAGS=-DNOTE='\"a, $$b #\"'": sim,
        "CFLAGS=-O2": sim,
    }
    settings = []
    for setting, reached in changes.items():
        settings.append(setting)
        assert remade(*settings) == reached, setting
    assert remade() == everything
    assert remade("debug") == sim


def test_make_runs_the_kernel_of_the_latest_options(prefix):
    write_makefile(prefix)
    run("make", "-j2")
    run("make", "-j2", "EVTFLAGS_first=-DSCALE=5")
    assert run("./sim") == "80 32 "


def write_by_hand(*paths):
    """Each is older than anything that make will write."""
    for path in paths:
        Path(path).write_text("int mine = 7;\n")
        os.utime(path, (1e9, 1e9))


def is_untouched(path):
    return Path(path).read_text() == "int mine = 7;\n" and os.stat(path).st_mtime == 1e9


@pytest.mark.parametrize("folder", [".", "out"])
def test_make_builds_a_hand_written_file_beside_the_kernel_of_its_name(prefix, folder):
    write_makefile(prefix)
    write_by_hand("first.cu")
    with open("Makefile", "a") as makefile:
        makefile.write("sim: mine.o\nmine.o: first.cu\n\t$(CC) -c -o $@ -x c $<\n")
    Path(folder).mkdir(exist_ok=True)
    command = ["make", "-C", folder, "-f", "../Makefile", "VPATH=..", "CFLAGS=-I."]
    command = command if folder == "out" else ["make"]
    run(*command, "-j2")
    run(*command, "--question")
    assert run(f"{folder}/sim") == "32 32 " and " D mine" in run("nm", f"{folder}/sim")
    run(*command, "--always-make", "first.evt.h", "mine.o")
    assert is_untouched("first.cu")


@pytest.mark.parametrize("name", ["first.evt.h", "first.evt.cu"])
def test_make_stops_rather_than_replace_a_file_that_evtc_did_not_write(prefix, name):
    write_makefile(prefix)
    write_by_hand(name)
    result = attempt("make")
    assert result.returncode == 2 and f"evtc did not write {name}" in result.stdout
    assert is_untouched(name)


def test_make_keeps_a_copy_of_the_cuda_for_a_rule_that_asks_for_it(prefix):
    write_makefile(prefix)
    for scale in 2, 3:
        run("make", "first.cu", f"EVTFLAGS=-DSCALE={scale}")
        assert f"-DSCALE={scale}" in Path("first.cu").read_text()


def test_the_make_example_cleans_only_what_it_made(prefix):
    folder = Path(copy_example("make"))
    write_by_hand(folder / "layer.cu", folder / "other.o")
    before = sorted(folder.iterdir())
    for goal in "layer-sim", "clean":
        run("make", "-j2", "-C", folder, f"EVT_MK={fragment(prefix)}", goal)
    assert sorted(folder.iterdir()) == before and is_untouched(folder / "layer.cu")


@pytest.mark.parametrize("machine", MACHINES)
def test_kernels_may_lie_in_both_a_program_and_its_shared_library(prefix, machine):
    """Linked as evt.mk and as pkg-config say, with the library before the runtime and after it."""
    write_sources("main.c")
    package = {"sim": "evt-sim", "gpu": "evt"}[machine]
    Path("Makefile").write_text(
        f"include {fragment(prefix)}\n"
        "CPPFLAGS += $(EVT_CPPFLAGS)\n"
        "EVTFLAGS_second = -D SCALE=3\n"
        f"LIBS := $(or $(shell $(FIND)),$(EVT_LIBS_{machine}))\n"
        "all: before after\n"
        f"libfirst.so: first.{machine}.o\n\t$(CC) -shared -o $@ $< $(LIBS)\n"
        f"before after: main.o second.{machine}.o libfirst.so\n"
        "\t$(CC) -o $@ $(filter %.o,$^) -L. -Wl,-rpath,. $(ORDER_$@)\n"
        "ORDER_before = -lfirst $(LIBS)\n"
        "ORDER_after = $(LIBS) -lfirst\n"
        "main.o: first.evt.h second.evt.h\n"
    )
    for find in ["true", *[f"pkg-config --libs {package}"] * bool(shutil.which("pkg-config"))]:
        Path("libfirst.so").unlink(missing_ok=True)
        run("make", "-j2", f"FIND={find}")
        assert_prints("./before", machine, "16 48 ")
        assert_prints("./after", machine, "16 48 ")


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
@pytest.mark.slow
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


SCOPES = {
    "function": "function(add)\nfind_package(evt REQUIRED)\n{calls}\nendfunction()\nadd()",
    "after a function": "function(f)\nfind_package(evt REQUIRED)\nendfunction()\nf()\n{calls}",
    "subdirectory": "add_subdirectory(kernels)",
}


@needs("cmake")
@pytest.mark.parametrize(
    ("machine", "scope"),
    [("sim", scope) for scope in SCOPES] + [pytest.param("gpu", "subdirectory", marks=needs_nvcc)],
)
def test_cmake_finds_the_package_in_any_scope_of_a_project_without_c(machine, scope):
    write_sources("main.cpp", "kernels")
    on, folder = KEYWORDS[machine], "${PROJECT_SOURCE_DIR}/kernels"
    calls = (
        f'evt_add_kernels(first {on} ARCH sm_80 "{folder}/first.evt")\n'
        f'evt_add_kernels(program {on} "{folder}/second.evt" OPTIONS -D SCALE=${{SCALE}})'
    )
    Path("kernels/CMakeLists.txt").write_text(f"find_package(evt REQUIRED)\n{calls}\n")
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p CXX)\n"
        "add_library(first STATIC)\nadd_executable(program main.cpp)\n"
        f"target_link_libraries(program first)\n{SCOPES[scope].format(calls=calls)}\n"
    )
    configure("-DSCALE=2")
    build()
    assert_prints("out/program", machine, "16 32 ")
    if (machine, scope) == ("sim", "function"):
        configure("-DSCALE=3")
        assert compiled_files(build()) == ["second.evt"]
        assert_prints("out/program", machine, "16 48 ")


@needs("cmake")
def test_cmake_spares_hand_written_files_where_it_builds():
    write_sources("main.c", "evt/program")
    write_by_hand("evt/program/first.c", "evt/program/first.cu")
    files = "evt/program/first.evt evt/program/second.evt"
    write_lists(f"add_executable(program main.c)\nevt_add_kernels(program SIMULATOR {files})")
    run("cmake", ".")
    run("make", "program_first_evt")
    assert Path("evt/program/first.evt.h").exists()
    run("make", "clean")
    assert is_untouched("evt/program/first.c") and is_untouched("evt/program/first.cu")


@needs("cmake")
@needs_nvcc
def test_cmake_says_which_of_its_cuda_settings_do_not_reach_a_kernel():
    write_sources("main.c")
    write_lists(
        "add_executable(told main.c)\nadd_executable(untold main.c)\n"
        'set_target_properties(told untold PROPERTIES CUDA_ARCHITECTURES "86;90")\n'
        "evt_add_kernels(told GPU first.evt ARCH sm_90a NVCC_OPTIONS)\n"
        "evt_add_kernels(untold GPU first.evt)"
    )
    output = " ".join(run("cmake", "-S", ".", "-B", "out", "-DCMAKE_CUDA_FLAGS=-G").split())
    assert "not for '86' of CUDA_ARCHITECTURES" in output and "without CMAKE_CUDA_FLAGS" in output
    assert "'told'" not in output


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
        "evt_add_kernels(p SIMULATOR first.evt ARCH sm_80 sm_90a)": "not 'sm_80;sm_90a'",
        'evt_add_kernels(p SIMULATOR first.evt ARCH "sm_90a;sm_80")': "not 'sm_90a;sm_80'",
        "evt_add_kernels(p SIMULATOR first.evt ARCH sm_86 ARCH sm_89)": "not 'sm_86;sm_89'",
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
