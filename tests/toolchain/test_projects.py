"""Make and CMake projects, built outside the checkout against an install that has been moved.

Programs for the GPU are compiled and linked, and with EVT_ON=gpu they are run too.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from installed import assert_prints, blocks, environment, needs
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
    built = "*.o", "*.cu", "*.evt.h", "*.grad.evt", "*.evt-cmd", "*-sim", "*-gpu"
    ignored = shutil.ignore_patterns(*built)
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


def test_the_page_shows_the_examples_as_they_are():
    [makefile], [lists] = blocks("make", "Make"), blocks("cmake", "CMake")
    assert (ROOT / "examples/make/Makefile").read_text().startswith(makefile)
    assert (ROOT / "examples/cmake/CMakeLists.txt").read_text() == lists


def page_commands():
    """test_standalone.py runs those that vendor a kernel."""
    for number, block in enumerate(blocks("shell")):
        if block in blocks("shell", "Vendoring"):
            continue
        marks = [needs("pkg-config", *re.findall("^cmake", block)[:1])]
        yield pytest.param(block, id=str(number), marks=marks + [needs_nvcc] * ("nvcc" in block))


@pytest.mark.parametrize("commands", list(page_commands()))
def test_the_commands_of_the_page_run(commands):
    copy_example("make")
    copy_example("cmake")
    copy_example("train")
    output = run("bash", "-eo", "pipefail", "-c", commands)
    assert "warning" not in output.lower()
    assert "nvcc" in commands or re.search(r"^(\d+) of \1 results are right\n\Z", output, re.M)


TRAINED = """include "common.evt"
kernel k(x: f32[N], w: f32[N]) -> (y: f32[N]) { y = activation(x * w) }
"""


@pytest.mark.parametrize("tool", ["make", pytest.param("cmake", marks=needs("cmake"))])
def test_a_gradient_follows_its_source_its_includes_and_its_options(tool, prefix):
    Path("k.evt").write_text(TRAINED)
    Path("common.evt").write_text("fn activation(v) = gelu(v)\n")
    Path("Makefile").write_text(
        "include $(shell pkg-config --variable=makefile evt-sim)\nEVT_GRADFLAGS_k = --wrt x\n"
    )
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(k C)\nfind_package(evt REQUIRED)\n"
        "add_library(k STATIC)\nevt_add_kernels(k SIMULATOR k.evt GRADIENT --wrt x)\n"
    )

    def derived():
        if tool == "cmake":
            run("cmake", "-B", "out")
        run(*(["make", "k.grad.sim.o"] if tool == "make" else ["cmake", "--build", "out"]))
        folder = Path("." if tool == "make" else "out/evt/k")
        assert "k_backward" in (folder / "k.grad.evt.h").read_text()
        return (folder / "k.grad.evt").read_text(), (folder / "k.grad.evt").stat().st_mtime_ns

    first = derived()
    assert "dgelu" in first[0] and "dx =" in first[0] and "dw =" not in first[0]
    assert derived() == first
    edit("common.evt", "gelu", "silu")
    assert "dsilu" in derived()[0]
    edit("Makefile" if tool == "make" else "CMakeLists.txt", "--wrt x", "")
    assert "dw =" in derived()[0]


def test_make_spares_a_gradient_that_was_written_by_hand():
    Path("k.evt").write_text(TRAINED)
    Path("k.grad.evt").write_text("# Mine\n")
    Path("Makefile").write_text("include $(shell pkg-config --variable=makefile evt-sim)\n")
    assert "evtc did not write k.grad.evt" in attempt("make", "k.grad.sim.o").stdout
    assert Path("k.grad.evt").read_text() == "# Mine\n"


BOTH_DTYPES = """#include "layer.evt.h"
#include "half.evt.h"
#include <evt_device.h>
#include <stdio.h>

#define CALL(kernel) { \\
    kernel##_args args = {.M = 1, .N = 1, .K = 4, .x = x, .w = x, .bias = x, .y = y}; \\
    if (kernel(&args, NULL) || evt_download(&result, y, 4)) return !!puts(evt_last_error()); \\
    printf("%g ", result); }

int main(void) {
    const uint16_t bits[4] = {0x4080}; /* 4 in bf16, and 2.25 in f16 */
    void *x, *y;
    float result;
    if (evt_alloc(&x, 8) || evt_alloc(&y, 4) || evt_upload(x, bits, 8)) return 1;
    CALL(layer) CALL(f16_layer)
}
"""


@pytest.mark.parametrize("tool", ["make", pytest.param("cmake", marks=needs("cmake"))])
def test_the_page_builds_one_source_for_two_dtypes(tool, prefix):
    [text] = blocks(tool, "Two dtypes")
    layer = (ROOT / "examples/make/layer.evt").read_text()
    Path("layer.evt").write_text(layer.replace("\n}", "\n  schedule { tile(M=64, N=64) }\n}"))
    Path("main.c").write_text(BOTH_DTYPES)
    if tool == "make":
        Path("Makefile").write_text(text)
        run("make", "CFLAGS=-O0")
        runtime = [f"-I{prefix}/include", prefix / "lib/libevt-sim.a", "-lm"]
        run("cc", "main.c", "liblayers.a", *runtime, "-o", "p")
    else:
        write_lists(f"{text}add_executable(p main.c)\ntarget_link_libraries(p layers)")
        configure()
        build()
    assert run("./p" if tool == "make" else "out/p") == "20 7.3125 "


def write_includes(folder="."):
    """first.evt takes its SCALE from a file that another includes."""
    Path(folder, "my lib").mkdir()
    Path(folder, "my lib/common.evt").write_text('include "scale.evt"\n')
    Path(folder, "my lib/scale.evt").write_text("const SCALE = 1\n")
    edit(f"{folder}/first.evt", "const SCALE = 1", 'include "my lib/common.evt"')


def assert_follows_includes(command, output, folder="."):
    """The command brings the output of `write_includes` up to date."""

    def compiles():
        before = output.exists() and output.stat().st_mtime_ns
        run(*command)
        return output.stat().st_mtime_ns != before

    def compiles_once():
        return [compiles(), compiles()] == [True, False]

    common, scale = Path(folder, "my lib/common.evt"), Path(folder, "my lib/scale.evt")
    assert compiles_once()
    edit(scale, "1", "2")
    assert compiles_once()

    scale = scale.rename(scale.with_name("renamed.evt"))
    for _ in range(2):
        result = attempt(*command)
        assert result.returncode and re.search(r"common.evt:1:\d+: error", result.stdout)
    edit(common, "scale.evt", "renamed.evt")
    assert compiles_once()
    edit(scale, "2", "3")
    assert compiles_once()

    scale.rename(common)
    common.touch()
    assert compiles_once()


def test_the_pages_own_rule_follows_includes():
    [text] = blocks("make", "Includes and dependency files")
    Path("Makefile").write_text(text.replace("layer", "first"))
    write_sources("main.c")
    write_includes()
    assert_follows_includes(["make"], Path("first.cu"))


def architectures(heading):
    """A table's lists, each with its target, SASS and PTX."""
    rows = PAGE.split(f"\n| {heading} |")[1].split("\n\n")[0].splitlines()[2:]
    cells = [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows]
    assert cells
    return {listed: tuple(rest) for listed, *rest in cells}


def built_for(commands):
    """The same, from the commands of one kernel."""
    commands = re.sub(r".*printf.*", "", commands)  # evt.mk's records repeat them
    [target] = re.findall(r"--target (\S+)", commands) or ["sm_90a"]
    codes = re.findall(r"-gencode=arch=compute_(\w+),code=(sm|compute)_\1\b", commands)
    assert len(codes) == commands.count("arch=")
    codes.sort(key=lambda code: int(code[0].rstrip("af")))
    return target, *(" ".join(n for n, kind in codes if kind == k) for k in ("sm", "compute"))


NAMED_LISTS = architectures("list") | {
    "sm_120,sm_89": ("sm_80", "89 120", "120"),
    "sm_90a;sm_90;sm_80;sm_80": ("sm_80,sm_90a", "80 90a", "90"),
    "sm_86 sm_100f sm_120a": ("sm_80", "86 100f 120a", "86"),
}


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
def test_make_picks_the_target_and_the_gencodes(prefix):
    write_makefile(prefix)
    for listed, expected in NAMED_LISTS.items():
        commands = run("make", "--dry-run", "first.gpu.o", f"EVT_ARCH={listed}")
        assert built_for(commands) == expected, listed
    for name, listed in ("first", "sm_86"), ("second", "sm_90a"):
        commands = run("make", "--dry-run", f"{name}.gpu.o", "EVT_ARCH_first=sm_86")
        assert built_for(commands) == NAMED_LISTS[listed]


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["make", pytest.param("cmake", marks=needs("cmake"))])
def test_nvcc_takes_the_gencodes_of_a_list(tool, prefix):
    Path("k.evt").write_text("kernel k(x: f32[M]) -> (y: f32[M]) { y = x + 1 }")
    if tool == "make":
        output = run("make", "-f", f"{prefix}/share/evt/evt.mk", "k.gpu.o", "EVT_ARCH=sm_86 sm_90a")
    else:
        write_lists("add_library(k STATIC)\nevt_add_kernels(k GPU k.evt)")
        configure("-DCMAKE_CUDA_ARCHITECTURES=86;90a")
        output = build("--target", "k_k_evt")
    assert "warning" not in output
    [made] = Path().glob("**/k.*.o")
    assert b"-arch sm_86" in made.read_bytes() and b"-arch sm_90a" in made.read_bytes()


@pytest.mark.parametrize("arch", ["sm_80 90", "sm_75 sm_80", "sm_8x", "sm_%", ",", ""])
def test_make_refuses_a_list_with_anything_but_architectures(prefix, arch):
    write_makefile(prefix)
    result = attempt("make", "first.evt.h", f"EVT_ARCH={arch}")
    assert result.returncode == 2 and f"from sm_80 on, not '{arch}'" in result.stdout


@pytest.mark.parametrize(
    ("folder", "goal"), [(".", "first"), ("kernels", "kernels/first"), ("kernels", "first")]
)
def test_make_follows_includes(prefix, folder, goal):
    write_sources("main.c", folder)
    write_includes(folder)
    Path("Makefile").write_text(f"include {fragment(prefix)}\nVPATH = {folder}\n")
    assert_follows_includes(["make", f"{goal}.evt.h"], Path(f"{goal}.evt.h"), folder)


@pytest.mark.parametrize("name", ["a#b$c.evt", "a:b.evt", "50%.evt", "a;b=(c).evt", "[a]|b.evt"])
def test_make_follows_an_include_whose_name_means_something_to_it(prefix, name):
    write_makefile(prefix)
    edit("first.evt", "const SCALE = 1", f'include "{name}"')
    for scale in 1, 2:
        Path(name).write_text(f"const SCALE = {scale}")
        assert "-o first.evt.cu" in run("make", "first.evt.h")


def test_make_follows_the_source_of_a_second_build(prefix):
    write_makefile(prefix)
    for source in "first", "second":
        assert remade("other.evt.h", f"EVT_SOURCE_other={source}.evt") == {"other.evt.cu"}
        assert f"{source}_args" in Path("other.evt.h").read_text()
    Path("second.evt").touch()
    assert remade("other.evt.h", "EVT_SOURCE_other=second.evt") == {"other.evt.cu"}


def test_make_refuses_a_second_dependency_file(prefix):
    write_makefile(prefix)
    result = attempt("make", "first.evt.h", "EVTFLAGS=-MD")
    assert result.returncode == 2 and "tracks included files itself" in result.stdout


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
        "EVT_ARCH=sm_89 sm_90a": everything,
        "EVT_ARCH=sm_90a,sm_89": set(),
        "EVT_ARCH_second=sm_90a": {"second.evt.cu", "second.sim.o"},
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
    return output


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
def test_cmake_says_that_its_cuda_flags_do_not_reach_a_kernel():
    write_sources("main.c")
    write_lists(
        "add_executable(told main.c)\nadd_executable(untold main.c)\n"
        "evt_add_kernels(told GPU first.evt NVCC_OPTIONS)\n"
        "evt_add_kernels(untold GPU first.evt)"
    )
    output = " ".join(run("cmake", "-S", ".", "-B", "out", "-DCMAKE_CUDA_FLAGS=-G").split())
    assert "without CMAKE_CUDA_FLAGS" in output and "'told'" not in output


def kernel_commands(target):
    return run("ninja", "-C", "out", "-t", "commands", f"{target}_first_evt")


@needs("cmake", "ninja")
@needs_nvcc
def test_cmake_picks_the_target_and_the_gencodes():
    hopper, ampere = NAMED_LISTS["sm_90a"], NAMED_LISTS["sm_86"]
    numbered = architectures("CMake's list") | {
        "52": hopper,
        "75": hopper,
        "OFF": hopper,
        "75;86": ampere,
        "90-virtual": ("sm_80,sm_90a", "90a", "90"),
        "86-virtual": ("sm_80", "", "86"),
    }
    # The arguments, the property, and what comes of them. The variable is 86.
    cases = [(f'ARCH "{listed}"', "89", expected) for listed, expected in NAMED_LISTS.items()]
    cases += [("", listed, expected) for listed, expected in numbered.items()]
    cases += [
        ("", None, ampere),
        ("ARCH 80 90a", None, NAMED_LISTS["sm_80 sm_90a"]),
        ("OPTIONS --target sm_90a", "80;90", hopper),
        ("OPTIONS --target sm_80", "80;90a", ("sm_80", "80 90a", "80")),
    ]
    text = "".join(
        f"add_library(t{i} STATIC)\nevt_add_kernels(t{i} GPU first.evt {arguments})\n"
        + f'set_property(TARGET t{i} PROPERTY CUDA_ARCHITECTURES "{listed}")\n' * bool(listed)
        for i, (arguments, listed, _) in enumerate(cases)
    )
    write_sources("main.c")
    write_lists(f"{text}add_library(sim STATIC)\nevt_add_kernels(sim SIMULATOR first.evt)")
    output = configure("-GNinja", "-DCMAKE_CUDA_ARCHITECTURES=86")
    assert re.findall(r"leave out '(.*?)'", output) == ["52", "75", "75"]
    for i, (arguments, listed, expected) in enumerate(cases):
        assert built_for(kernel_commands(f"t{i}")) == expected, (arguments, listed)
    assert "--target" not in kernel_commands("sim")


@needs("cmake", "ninja")
@needs_nvcc
@pytest.mark.slow
def test_cmake_asks_nvcc_what_its_words_mean():
    """With no GPU in sight, and then with a script for an nvcc that finds two."""
    write_sources("main.c")
    Path("nvcc").write_text('#!/bin/sh\necho "gcc -D__CUDA_ARCH_LIST__=890,900 -E" >&2\n')
    Path("nvcc").chmod(0o755)
    add = "add_library({0} STATIC)\nevt_add_kernels({0} GPU first.evt ARCH {1})\n".format
    write_lists(
        add("every", "all")
        + add("major", "all-major")
        + add("none", "native")
        + 'set_property(TARGET evt::gpu PROPERTY EVT_NVCC "${CMAKE_SOURCE_DIR}/nvcc")\n'
        + add("two", "native")
    )
    output = run("cmake", "-GNinja", "-S", ".", "-B", "out", env={"CUDA_VISIBLE_DEVICES": ""})
    assert output.count("Warning") == 1 and "'native' finds no GPU" in output
    targets = "every", "major", "none", "two"
    every, major, none, two = (built_for(kernel_commands(target)) for target in targets)
    assert every[1].startswith("80 86 ") and major[1].startswith("80 90a 100 ")
    assert every[0] == major[0] == "sm_80,sm_90a" and every[2] == major[2] == major[1].split()[-1]
    assert none == NAMED_LISTS["sm_90a"] and two == ("sm_80,sm_90a", "89 90a", "")


@needs("cmake")
@pytest.mark.parametrize("generator", GENERATORS)
def test_cmake_follows_includes_and_architectures(generator):
    write_sources("main.c")
    Path("first.evt").write_text(
        "const SCALE = 1\nkernel first(x: f32[M]) -> (y: f32[M]) { y = x * SCALE }\n"
    )
    write_includes()
    write_lists("add_library(k STATIC)\nevt_add_kernels(k SIMULATOR first.evt ARCH ${ARCH})")
    configure("-G", generator)
    header = Path("out/evt/k/first.evt.h")
    assert_follows_includes(["cmake", "--build", "out"], header)
    configure("-DARCH=86;90")
    assert compiled_files(build()) == ["first.evt"] and "for sm_80,sm_90a" in header.read_text()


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
        "evt_add_kernels(p SIMULATOR first.evt ARCH sm_80 hopper)": "'hopper' is not an arch",
        "evt_add_kernels(p SIMULATOR first.evt ARCH sm_75 sm_80)": "sm_80 or later, not 'sm_75'",
        "evt_add_kernels(p SIMULATOR first.evt ARCH all)": "'all' needs the CUDA Toolkit",
        "evt_add_kernels(p SIMULATOR first.evt second.evt OUTPUT_NAME a)": "for one file",
        "evt_add_kernels(p SIMULATOR first.evt OPTIONS -MD)": "tracks included files itself",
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
