"""Turns evt programs into shared objects, in the background and on every core."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from calls import Kernel
from machine import GPU

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("EVT_BUILD", "build")
EVTC = BUILD / "evtc"

CC = shlex.split(os.environ.get("CC", "cc"))
CFLAGS = [*shlex.split(os.environ.get("CFLAGS", "-O1")), "-Wall", "-Wextra", "-Werror"]
NVCC = shlex.split(os.environ.get("NVCC", "nvcc"))
NVCC_FLAGS = ["-gencode=arch=compute_90a,code=sm_90a", "-Xptxas", "-v", "-Werror=all-warnings"]


class BuildError(Exception):
    pass


def execute(*command, **options):
    """Returns what the command printed."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    if result.returncode:
        raise BuildError(f"{shlex.join(map(str, command))}\n{result.stdout}")
    return result.stdout


def shared_object_command():
    """The runtime and all kernels share one copy of CUDA's own runtime."""
    if not GPU:
        return [*CC, *CFLAGS, "-shared", "-fPIC"]
    toolkit = Path(shutil.which(NVCC[0])).resolve().parents[1]
    search = f"-rpath={toolkit}/lib64:{toolkit}/lib"
    linking = ["-shared", "-Xcompiler", "-fPIC", "-cudart", "shared", "-Xlinker", search]
    return [*NVCC, *NVCC_FLAGS, *linking]


def build_runtime(folder):
    archive = BUILD / "lib" / ("libevt.a" if GPU else "libevt-sim.a")
    whole, path = folder / "runtime.o", folder / "runtime.so"
    execute("ld", "-r", "--whole-archive", archive, "-o", whole)
    execute(*shared_object_command(), "-o", path, whole, "-lm")
    return path


@dataclass(frozen=True)
class Program:
    source: str
    options: tuple = ()
    may_be_refused: bool = False
    macros: tuple = ()  # defined ahead of the generated code
    declarations: str = ""  # that those need

    def build(self, parent, runtime):
        folder = Path(tempfile.mkdtemp(dir=parent))
        source, code = folder / "k.evt", folder / "k.cu"
        source.write_text(self.source)
        outputs = "-o", code, "--header", folder / "k.h"
        try:
            messages = execute(EVTC, source, *outputs, *self.options, timeout=300)
        except BuildError as error:
            if self.may_be_refused:
                return Library(self, None, str(error), "")
            raise
        defined = "".join(f"#define {macro}\n" for macro in self.macros)
        head = f"#include <evt/tiling.h>\n{self.declarations}\n{defined}#line 1\n" * bool(defined)
        code.write_text(head + code.read_text())
        inputs = [code, "-Xlinker", runtime] if GPU else ["-x", "c", code, "-x", "none", runtime]
        command = [*shared_object_command(), f"-I{BUILD}/include", "-o", folder / "k.so"]
        return Library(self, folder, messages, execute(*command, *inputs, "-lm"))


@dataclass
class Library:
    """A built program. If evtc refused it, there is no folder."""

    program: Program
    folder: Path | None
    messages: str  # from evtc
    log: str  # from cc or nvcc

    def kernel(self, name=None):
        name = name or re.search(r"\bkernel (\w+)", self.program.source)[1]
        return Kernel(self.folder, name)

    def code(self):
        return (self.folder / "k.cu").read_text()

    def dump(self, stage):
        return execute(EVTC, self.folder / "k.evt", f"--dump={stage}", *self.program.options)


def ptxas_complaints(log):
    """The lines about spills, stack frames and serialised wgmma."""
    pattern = r"\b[1-9]\d* bytes (stack frame|spill)|\bC75\d\d\b"
    return [line.strip() for line in log.splitlines() if re.search(pattern, line)]


class Workshop:
    """Builds each job once. A job is anything hashable with a `build` like Program's."""

    def __init__(self, folder):
        self.folder = folder
        self.runtime = build_runtime(folder)
        self.pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self.futures = {}

    def start(self, job):
        if job not in self.futures:
            self.futures[job] = self.pool.submit(job.build, self.folder, self.runtime)
        return self.futures[job]

    def finish(self, job):
        return self.start(job).result()
