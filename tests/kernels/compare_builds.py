"""Says whether two builds of evtc make the same kernels: the same CUDA, or else the same SASS.

The programs are the examples, the benchmark's, the kernel tests' and random ones. Equal SASS says
nothing of the launcher, which the kernel tests check.
"""

import argparse
import contextlib
import difflib
import io
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from builds import BUILD, NVCC, ROOT, Program, execute
from conftest import programs_of
from generator import generate

SAME_CUDA, SAME_SASS, DIFFERENT = "same CUDA", "same SASS", "DIFFERENT"
TOOLS = os.environ | {"PATH": f"{os.environ['PATH']}:{BUILD}/cuda-tools/bin"}


def programs_in_files():
    for path in sorted([*ROOT.glob("examples/**/*.evt"), *ROOT.glob("tests/*/kernels/*.evt")]):
        source = path.read_text()
        options = tuple(" ".join(re.findall(r"^# evtc (.*)", source, re.M)).split())
        yield str(path.relative_to(ROOT)), Program(source, options)
        if path.is_relative_to(ROOT / "examples"):
            yield f"{path.relative_to(ROOT)} for sm_80", Program(source, ("--target", "sm_80"))


def programs_in_tests():
    items = []

    class Collector:
        def pytest_collection_finish(self, session):
            items.extend(session.items)

    with contextlib.redirect_stdout(io.StringIO()) as output:
        failed = pytest.main(["--collect-only", str(Path(__file__).parent)], [Collector()])
    if failed:
        sys.exit(output.getvalue())
    for item in items:
        yield from ((item.nodeid, job) for job in programs_of([item]) if isinstance(job, Program))


def random_programs(count):
    for seed in range(count):
        draft = generate(seed)
        yield f"random program {seed}", Program(draft.source(), tuple(draft.options()))


def translate(build, program, folder):
    """The CUDA, or None if the program is refused."""
    (folder / "k.evt").write_text(program.source)
    command = [build / "evtc", "k.evt", *program.options]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode not in (0, 1):
        raise RuntimeError(f"{build}/evtc failed on\n{program.source}\n{result.stderr}")
    return None if result.returncode else result.stdout


def machine_code(build, code, folder):
    """Each kernel's instructions. Their names and their order in the file do not count."""
    (folder / "k.cu").write_text(code)
    execute(*NVCC, "-arch=sm_90a", f"-I{build}/include", "-cubin", "k.cu", cwd=folder)
    listing = execute("cuobjdump", "-sass", "k.cubin", cwd=folder, env=TOOLS)
    kernels = listing.split("Function :")[1:]
    return sorted(re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;", kernel) for kernel in kernels)


def compare(builds, program, with_sass):
    """The verdict, and the start of the difference."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old, new = (translate(build, program, folder) for build in builds)
        if old == new:
            return SAME_CUDA, []
        if old is None or new is None:
            return DIFFERENT, [f"only the {'old' if old is None else 'new'} build refuses it"]
        if with_sass and machine_code(builds[0], old, folder) == machine_code(
            builds[1], new, folder
        ):
            return SAME_SASS, []
    return DIFFERENT, list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0))[3:9]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="the build folder to compare this checkout's with")
    parser.add_argument(
        "-k", default="", metavar="TEXT", help="only programs with this in the name"
    )
    parser.add_argument("--random", type=int, default=200, metavar="COUNT", help="(%(default)s)")
    parser.add_argument("--cuda", action="store_true", help="require the same CUDA; needs no nvcc")
    arguments = parser.parse_args()
    builds = arguments.old.resolve(), BUILD
    everything = [*programs_in_files(), *programs_in_tests(), *random_programs(arguments.random)]
    names = {program: name for name, program in everything if arguments.k in name}
    if not names:
        parser.error(f"no program has '{arguments.k}' in its name")
    tally = Counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda program: compare(builds, program, not arguments.cuda), names)
        for name, (verdict, lines) in zip(names.values(), results, strict=True):
            tally[verdict] += 1
            if verdict == DIFFERENT:
                print(name, *(line.rstrip() for line in lines), sep="\n    ", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in sorted(tally.items())))
    return tally[DIFFERENT] > 0


if __name__ == "__main__":
    sys.exit(main())
