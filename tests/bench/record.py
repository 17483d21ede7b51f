"""Times every tile and split that a launcher chooses among, on drawn shapes, for costs.py."""

import argparse
import csv
import ctypes
import itertools
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import fresh
import torch
from costs import ROOT, Variant, variants_of
from kernel import Kernel
from measure import rough_seconds
from problem import Problem
from results import Shape
from timing import finish
from workloads import WORKLOADS

GRAPH_SECONDS, MOST_LAUNCHES, TURNS = 150e-6, 24, 3
MOST_SPLIT_BLOCKS = 264  # a launcher never splits into more than one wave
FLUSHED_BYTES = 128 << 20

HOOKS = """
extern "C" { int forced_choice, forced_splits; }
#define EVT_CHOICE(variant, ...) ((void)(variant), forced_choice)
#define EVT_SPLITS(splits, most) forced_splits
"""


def build(tools: Path, name: str, folder: Path) -> Kernel:
    code, header, library = (folder / f"{name}.{suffix}" for suffix in ("cu", "h", "so"))
    program = ROOT / f"tests/bench/kernels/{name}.evt"
    subprocess.check_call([tools / "evtc", program, "-o", code, "--header", header])
    code.write_text(HOOKS + code.read_text())
    flags = f"-gencode=arch=compute_90a,code=sm_90a -I{tools}/include -Xcompiler -fPIC -shared"
    flags += " -cudart shared -Xlinker -Bsymbolic"
    subprocess.check_call(["nvcc", *flags.split(), "-o", library, code, tools / "lib/libevt.a"])
    return Kernel(library, header, name)


def splits_to_try(variant: Variant, shape: Shape) -> range:
    tiles, k_blocks = variant.tiles_and_k_blocks(shape)
    most = min(variant.most_splits, k_blocks, MOST_SPLIT_BLOCKS // tiles)
    return range(1, max(most, 1) + 1)


def timer(kernel: Kernel, problem: Problem, flushed: torch.Tensor) -> Callable[[], float]:
    """Gives the microseconds of a launch, whose inputs are not in the cache."""
    launches = min(MOST_LAUNCHES, max(1, round(GRAPH_SECONDS / rough_seconds(problem))))
    cases = problem.cases[:launches]
    kernel.launch(problem.sizes, problem.arguments[cases[0]])  # loading cannot be captured
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for case in cases:
        kernel.launch(problem.sizes, problem.arguments[case])
    graph.capture_end()

    def sample() -> float:
        start = torch.cuda.Event(enable_timing=True)
        flushed.sum()
        start.record()
        graph.replay()
        return float(start.elapsed_time(finish())) * 1e3 / len(cases)

    return sample


def measure(kernel: Kernel, variants: tuple[Variant, ...], shape: Shape) -> dict[str, str]:
    problem = Problem(WORKLOADS[kernel.name], shape)
    flushed = torch.zeros(FLUSHED_BYTES // 4, device="cuda")
    timers = []
    for choice, variant in enumerate(variants):
        for splits in splits_to_try(variant, shape):
            ctypes.c_int.in_dll(kernel.library, "forced_choice").value = choice
            ctypes.c_int.in_dll(kernel.library, "forced_splits").value = splits
            timers.append((variant.column(splits), timer(kernel, problem, flushed)))
    times: dict[str, list[float]] = {column: [] for column, _ in timers}
    for _ in range(TURNS):
        for column, sample in random.sample(timers, len(timers)):
            times[column].append(sample())
    return {column: f"{statistics.median(each):.4g}" for column, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a CSV file")
    parser.add_argument("--shapes", type=int, default=600)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        kernels = {name: build(arguments.build, name, Path(folder)) for name in fresh.KERNELS}
        for name, shape in itertools.islice(fresh.draw(arguments.seed), arguments.shapes):
            times = measure(kernels[name], variants_of(arguments.build / "evtc", name), shape)
            rows.append({"kernel": name} | shape._asdict() | times)
    with arguments.out.open("w") as out:
        columns = list(dict.fromkeys(itertools.chain(*rows)))
        writer = csv.DictWriter(out, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
