"""Times the tilings that a launcher chooses among, on drawn shapes, for costs.py."""

import argparse
import ctypes
import itertools
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fresh
import torch
from kernel import Kernel, current_stream
from measure import rough_seconds
from problem import Problem
from results import Shape
from tilings import ROOT, Timed, Wish, Work, nearest, save
from timing import Failure, finish
from workloads import PARTS, WORKLOADS

GRAPH_SECONDS, MOST_LAUNCHES, TURNS = 150e-6, 16, 3
FLUSHED_BYTES = 128 << 20
SECONDS_A_SHAPE, FEWEST_WISHES, MOST_WISHES = 0.06, 24, 96
DOUBT = 0.07  # how far the model is taken to err, so that others than its favourites are timed
SHARE_WITH_EPILOGUE = 0.3
SMS, MOST_SPLITS, FEWEST_RELAYING = 132, 8, 120
RASTER_GROUPS, MOST_ORDERS = (4, 8, 12, 20), 5
CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))

HOOKS = """
#include <evt/tiling.h>
extern "C" {
int choice;
evt_tiling wish;
evt_work asked;
int64_t least_relayed = EVT_USUAL_WORK_FOR_RELAY;
}
#define EVT_LEAST_WORK_FOR_RELAY 0
#define EVT_CHOICE(own, ...) ((void)(own), asked = evt_work{}, ::choice)
#define EVT_TILING(work, gpu) (asked = *(work), granted(work, gpu))
static evt_tiling granted(const evt_work *work, const evt_gpu *gpu) {
    evt_tiling tiling = evt_nearest_tiling(work, gpu, &wish);
    tiling.takes_tickets = false;
    return tiling;
}
"""


class Hooked(Kernel):
    """A kernel whose launcher does as it is told."""

    def __init__(self, tools: Path, name: str, folder: Path) -> None:
        code, header, library = (folder / f"{name}.{suffix}" for suffix in ("cu", "h", "so"))
        program = ROOT / f"tests/bench/kernels/{name}.evt"
        subprocess.check_call([tools / "evtc", program, "-o", code, "--header", header])
        choice = re.search(r"evt_quickest\(times, (\d+)\)", code.read_text())
        self.variants = int(choice[1]) if choice else 1
        code.write_text(HOOKS + code.read_text())
        flags = f"-gencode=arch=compute_90a,code=sm_90a -I{tools}/include -Xcompiler -fPIC -shared"
        flags += " -cudart shared -Xlinker -Bsymbolic"
        runtime = tools / "lib/libevt.a"
        subprocess.check_call(["nvcc", *flags.split(), "-o", library, code, runtime])
        super().__init__(library, header, name)

    def pin(self, variant: int, wish: Wish) -> None:
        ctypes.c_int.in_dll(self.library, "choice").value = variant
        (ctypes.c_uint32 * len(wish)).in_dll(self.library, "wish")[:] = list(wish)

    def work(self, variant: int, problem: Problem) -> Work:
        """Launches it, and checks the result. All zero if the variant leaves nothing open."""
        cluster, splits = random.choice(CLUSTERS), 2 if problem.shape.M < 256 else 1
        tile = 16 * random.randint(1, 16), random.randrange(2)
        self.pin(variant, Wish(*tile, *cluster, splits, random.choice((0, SMS)), 0, 0, 3))
        case = problem.cases[-1]
        self.launch(problem.sizes, problem.arguments[case])
        problem.check(case.outputs)
        return Work.from_buffer_copy(Work.in_dll(self.library, "asked"))


def orders(wish: Wish, down: int, across: int) -> list[Wish]:
    """The same work, for so many tiles, in other orders and places."""
    is_alone = wish.cluster_rows * wish.cluster_cols * wish.splits == 1
    lengths = -(-across // wish.cluster_cols), -(-down // wish.cluster_rows)
    if min(lengths) == 1:
        return [wish]
    found = set()
    for (by_rows, length), depth, admits in itertools.product(
        enumerate(lengths), RASTER_GROUPS if down * across > SMS else (8, SMS), {1, 1 - is_alone}
    ):
        group = -(-length // max(round(length / depth), 1))
        group = min(group + group % 2 * is_alone, length)
        found.add(wish._replace(rasters_rows=by_rows, admits_next=admits, raster_group=group))
    return random.sample(sorted(found), min(len(found), MOST_ORDERS))


def candidates(work: Work, may_relay: bool) -> dict[Wish, float]:
    """With their times by the model. Of the widths that take equally many tiles, two narrowest."""
    widths = range(work.least_cols or work.cols.tile, work.cols.tile + 1, 16)
    counts = itertools.groupby(widths, lambda cols: -(-work.cols.length // cols))
    found = {}
    for cols, pingpong, cluster in itertools.product(
        [cols for _, alike in counts for cols in list(alike)[:2]], (0, 1), CLUSTERS
    ):
        whole = nearest(work, Wish(cols, pingpong, *cluster, 1, 0, 0, 1, 0))
        down, across = -(-work.rows.length // whole.rows), -(-work.cols.length // cols)
        most_splits = max(min(SMS // (down * across), work.k_blocks, MOST_SPLITS), 1)
        wishes = [whole.wish()._replace(splits=count + 1) for count in range(most_splits)]
        wishes += [whole.wish()._replace(runners=SMS)] * may_relay
        for tiling in (nearest(work, order) for w in wishes for order in orders(w, down, across)):
            if not 0 < tiling.runners * tiling.neighbours < FEWEST_RELAYING:
                found[tiling.wish()] = tiling.microseconds
    return found


def timer(launch: Callable[[], int], flushed: torch.Tensor) -> Callable[[], float]:
    """Gives the microseconds of a launch, whose inputs are not in the cache."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    launches = launch()
    graph.capture_end()

    def sample() -> float:
        start = torch.cuda.Event(enable_timing=True)
        flushed.sum()
        start.record()
        graph.replay()
        return float(start.elapsed_time(finish())) * 1e3 / launches

    return sample


def measure(kernel: Hooked, problem: Problem, flushed: torch.Tensor) -> list[Timed]:
    works = [kernel.work(variant, problem) for variant in range(kernel.variants)]
    may_relay = (
        math.prod(problem.shape) >= ctypes.c_int64.in_dll(kernel.library, "least_relayed").value
    )
    hopes = {
        (variant, wish): microseconds * random.lognormvariate(0, DOUBT)
        for variant, work in enumerate(works)
        if work.consumers
        for wish, microseconds in candidates(work, may_relay).items()
    }
    seconds = rough_seconds(problem)
    cases = problem.cases[: min(MOST_LAUNCHES, max(1, round(GRAPH_SECONDS / seconds)))]
    bound = [kernel.bind(problem.sizes, problem.arguments[case]) for case in cases]

    def launch() -> int:
        stream, launcher = current_stream(), kernel.library[kernel.name]
        return sum(launcher(ctypes.byref(args), stream) == 0 for args in bound)

    count = min(max(round(SECONDS_A_SHAPE / TURNS / seconds), FEWEST_WISHES), MOST_WISHES)
    timers = {}
    for choice in sorted(hopes, key=hopes.__getitem__)[:count]:
        kernel.pin(*choice)
        timers[choice] = timer(launch, flushed)
    samples: dict[tuple[int, Wish], list[float]] = {choice: [] for choice in timers}
    for _ in range(TURNS):
        for choice in random.sample(list(timers), len(timers)):
            samples[choice].append(timers[choice]())
    rows = [Timed(kernel.name, problem.shape, work, {}) for work in works]
    for (variant, wish), each in sorted(samples.items()):
        rows[variant].microseconds[wish] = statistics.median(each)
    return [row for row in rows if row.microseconds]


def draw(seed: int) -> Iterator[tuple[str, Shape]]:
    """The benchmark's fresh shapes, of which some take the epilogues of its other workloads."""
    fused, source = [name for name, _ in PARTS["main"] if name != "plain"], random.Random(seed)
    for name, shape in fresh.draw(seed):
        if source.random() >= SHARE_WITH_EPILOGUE:
            yield name, shape
            continue
        other = source.choice(fused)
        steps = [max(pair) for pair in zip(WORKLOADS[other].multiples, (1, 128, 128), strict=True)]
        sizes = zip(fresh.draw_shape(source, "plain"), steps, strict=True)
        yield other, Shape(*(-(-size // step) * step for size, step in sizes))


def record(kernels: dict[str, Hooked], seed: int, seconds: float) -> Iterator[Timed]:
    flushed = torch.zeros(FLUSHED_BYTES // 4, device="cuda")
    deadline = time.monotonic() + seconds
    for name, shape in itertools.takewhile(lambda _: time.monotonic() < deadline, draw(seed)):
        workload = WORKLOADS[name]
        try:
            yield from measure(kernels[workload.kernel], Problem(workload, shape), flushed)
        except Failure as failure:  # as fast accumulation does, in a long sum
            print(f"{name} {shape} is left out: {failure}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a CSV file, compressed by gzip")
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    names = {*fresh.KERNELS, *(WORKLOADS[name].kernel for name, _ in PARTS["main"])}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        built = pool.map(lambda name: Hooked(arguments.build, name, Path(folder)), names)
        kernels = {kernel.name: kernel for kernel in built}
        save(arguments.out, record(kernels, arguments.seed, arguments.seconds))


if __name__ == "__main__":
    main()
