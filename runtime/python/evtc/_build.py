"""Builds generated code and its runtime into a library, and loads it."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shlex
import subprocess
import tempfile
import weakref
from pathlib import Path

from evtc import _cache, _simulator
from evtc._errors import BuildError
from evtc._requirements import PREFIX, check_toolkit

# Where a kernel runs: on a GPU of a compute capability, such as 90, or on the simulator.
SIMULATOR, AMPERE, HOPPER = 0, 80, 90

# A kernel's name may be one that the process already has, so each library binds to its own symbols.
LINK_OPTIONS = ["-shared", "-Xlinker", "-Bsymbolic"]

# What Python calls in a library for the simulator, whether or not its kernel does.
SIMULATOR_SYMBOLS = "evt_dtype_convert", "evt_sim_use_stack_pool"

# nvcc takes options from these too.
NVCC_SETTINGS = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"

MFD_CLOEXEC = 1

# By key, since many calls' layouts give the same code.
_loaded: weakref.WeakValueDictionary[str, ctypes.CDLL] = weakref.WeakValueDictionary()


@functools.cache
def _runtime_digest(runtime: Path) -> str:
    files = [runtime, *sorted(PREFIX.glob("include/**/*.h"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _is_plain(path: Path) -> bool:
    """nvcc passes paths through a shell, splits some at commas, and spoils apostrophes in -I."""
    return set(str(path)).isdisjoint("'\"$`\\,\n")


def _temporary_folder() -> Path:
    """A link would not do here, since nvcc looks up the real name of its source."""
    given = Path(tempfile.gettempdir()).resolve()
    return given if _is_plain(given) else Path("/tmp")


def _plain_name(path: Path, folder: Path) -> Path:
    """If need be, a link to it in that folder."""
    if _is_plain(path):
        return path
    link = folder / path.name
    link.symlink_to(path)
    return link


class Toolchain:
    """The compiler for a machine, and the runtime that goes with it."""

    def __init__(self, machine: int, target: str) -> None:
        self.machine = machine
        if machine == SIMULATOR:
            self.variable, usual, self.suffix, runtime = "CC", "cc", "c", "libevt-sim.a"
            options = ["-O1", "-fPIC", *(f"-Wl,--undefined={name}" for name in SIMULATOR_SYMBOLS)]
        else:
            self.variable, usual, self.suffix, runtime = "NVCC", "nvcc", "cu", "libevt.a"
            arch = _architecture(machine, target)
            options = [f"-gencode=arch=compute_{arch},code=sm_{arch}", "-Xcompiler", "-fPIC"]
        self.compiler = shlex.split(os.environ.get(self.variable, "")) or [usual]
        self.options = [*options, *LINK_OPTIONS]
        self.runtime = PREFIX / "lib" / runtime
        if not self.runtime.exists():
            raise BuildError(
                "this evtc was built without the CUDA Toolkit, so it has only the simulator. For a "
                "GPU, install the Toolkit, put nvcc on the PATH, and build and install evtc again"
            )

    def _run(self, *arguments: str, **settings: str) -> str:
        program = self.compiler[0]
        try:
            result = subprocess.run(
                [*self.compiler, *arguments],
                env=os.environ | settings,
                capture_output=True,
                errors="replace",
                check=False,
            )
        except OSError as problem:
            remedy = f"put it on the PATH, or name the compiler in {self.variable}"
            raise BuildError(f"cannot run {program}: {problem.strerror}; {remedy}") from None
        if result.returncode:
            raise BuildError(f"{program} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def _key(self, code: str, version: str) -> str:
        # The comment at the top quotes the examples, many of which give the same code.
        facts = [re.sub(r"\A(//.*\n)*", "", code), self.compiler, self.options]
        facts += [version, _runtime_digest(self.runtime)]
        facts += [platform.machine(), *platform.libc_ver()]
        facts += [os.environ.get(setting, "") for setting in NVCC_SETTINGS]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def _build(self, name: str, code: str) -> bytes:
        try:
            with tempfile.TemporaryDirectory(prefix="evtc-", dir=_temporary_folder()) as path:
                folder = Path(path)
                source, library = folder / f"kernel.{self.suffix}", folder / "kernel.so"
                source.write_text(f'#line 1 "{name}.cu"\n{code}', encoding="utf-8")
                include = _plain_name(PREFIX / "include", folder)
                runtime = _plain_name(self.runtime, folder)
                files = [f"-I{include}", "-o", library, source, runtime, "-lm"]
                # The compiler's own temporary files go into the folder too, in case it is stopped.
                self._run(*self.options, *map(str, files), TMPDIR=path)
                return library.read_bytes()
        except OSError as problem:
            raise BuildError(f"cannot build {name} in TMPDIR: {problem}") from problem

    def load(self, name: str, code: str) -> ctypes.CDLL:
        version = self._run("--version")
        if self.machine != SIMULATOR:
            check_toolkit(self.compiler[0], version)
        key = self._key(code, version)
        if (library := _loaded.get(key)) is None:
            library = _open(name, _cache.fetch(key, lambda: self._build(name, code)))
            if self.machine == SIMULATOR:  # a GPU's may be needed by a CUDA graph, so it stays
                _simulator.share_stacks(library)
                weakref.finalize(library, _close, library._handle).atexit = False
            _loaded[key] = library
        return library


def _open(name: str, library: bytes) -> ctypes.CDLL:
    """From a copy in memory: on NFS, a mapped file that another machine removes is a crash.

    The loader knows a library by its path, so a link gives each a path of its own.
    """
    try:
        # conda's Python is built without os.memfd_create.
        libc = ctypes.CDLL(None, use_errno=True)
        file = libc.memfd_create(f"evtc-{name[:200]}".encode(), MFD_CLOEXEC)
        if file < 0:
            raise OSError(os.strerror(ctypes.get_errno()))
        with (
            open(file, "wb", buffering=0) as copy,
            tempfile.TemporaryDirectory(prefix="evtc-") as folder,
        ):
            copy.write(library)
            path = Path(folder, "kernel.so").absolute()
            path.symlink_to(f"/proc/self/fd/{copy.fileno()}")
            return ctypes.CDLL(str(path))
    except OSError as problem:
        raise BuildError(f"cannot load the build of {name}: {problem}") from None


def _close(handle: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))


def _architecture(machine: int, target: str) -> str:
    if machine < AMPERE:
        raise BuildError(f"the GPU is sm_{machine}, and kernels need sm_80 or newer")
    if target == "sm_90a" and machine != HOPPER:
        raise BuildError(f"the GPU is sm_{machine}, and the target sm_90a needs a Hopper GPU")
    return "90a" if target == "sm_90a" else str(machine)


def target_for(machine: int) -> str:
    return "sm_90a" if machine in (SIMULATOR, HOPPER) else "sm_80"
