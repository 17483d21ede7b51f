"""Checks workloads without a GPU: evtc's kernels on the simulator, and PyTorch's on the CPU.

The kernels are called and judged as bench.py does it, at small sizes. Nothing is timed.
"""

import argparse
import ctypes
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import contenders
import torch
from problem import Problem
from quantised import BLOCK
from results import Shape
from tensors import poison
from timing import Failure
from torch import Tensor
from workloads import CHAINS, EXPERTS, LAYERS, NO_PRODUCT, TRAINING, WORKLOADS

ROOT = Path(__file__).resolve().parents[2]
# Kernels with no product ignore K. The last has rows so long that several blocks share each.
SHAPES = Shape(70, 1000, 72), Shape(331, 139, 136), Shape(3, 40001, 8)
HAND_CUT = "swiglu", "residual"
# With a row or none for most experts, and with several blocks of rows for some.
EXPERT_SHAPES = Shape(64, 48, 72), Shape(2400, 144, 136)
# One token; a last group that is half full; and so many tokens that the weights are converted once.
NARROW_SHAPES = Shape(1, 256, 256), Shape(16, 200, 320), Shape(2100, 64, 128)
CHECKS = {
    "layers": (
        list({WORKLOADS[name].kernel: name for name in [*LAYERS, *NO_PRODUCT]}.values()),
        SHAPES,
    ),
    "experts": ([name for name in EXPERTS if name != "moe_decode"], EXPERT_SHAPES),
    "narrow": (["int4", "mxfp4_1", "int8_1"], NARROW_SHAPES),
    "chains": (list(CHAINS), [Shape(400, 200, 128)]),
    "training": (list(TRAINING), SHAPES[:2]),
}


def scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, **options: Any) -> Tensor:
    """PyTorch has no block scales on the CPU."""
    a = a.float() * a_scale.repeat_interleave(BLOCK, 1)
    b = b.float() * b_scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    out: Tensor = options["out"]
    return out.copy_(a @ b)


def build(tools: Path, name: str, folder: Path) -> None:
    code, header, library = (folder / f"{name}.{suffix}" for suffix in ("c", "h", "so"))
    if not library.exists():
        program = ROOT / f"tests/bench/kernels/{name}.evt"
        subprocess.check_call([tools / "evtc", program, "-o", code, "--header", header])
        compiler = shlex.split(os.environ.get("CC", "cc"))
        flags = ["-O1", "-fPIC", "-shared", "-Wl,-Bsymbolic", f"-I{tools}/include"]
        runtime = [str(tools / "lib/libevt-sim.a"), "-lm"]
        subprocess.check_call([*compiler, *flags, "-o", library, code, *runtime])


def passes(name: str, shape: Shape, tools: Path, folder: Path) -> bool:
    workload = WORKLOADS[name]
    shape = shape._replace(K=CHAINS[name][1].K) if name in CHAINS else shape
    sizes = zip(shape._replace(N=workload.width or shape.N), workload.multiples, strict=True)
    problem = Problem(workload, Shape(*(size + -size % step for size, step in sizes)))
    build(tools, workload.kernel, folder)
    entrants = contenders.evt(problem, folder)
    if not workload.flex:  # whose peers need a GPU
        peer = contenders.by_group if "by_group" in workload.peers else contenders.eager
        entrants += peer(problem, folder)
    if "hand_cut" in workload.peers:
        for kernel in HAND_CUT:
            build(tools, kernel, folder)
        entrants += contenders.hand_cut(problem, folder)
    passed, case = True, problem.cases[-1]
    for entrant in entrants:
        for output in case.outputs.values():
            poison(output)
        try:
            outcome = f"{problem.check(entrant.forms[''](case)):.1e}"
        except Failure as failure:
            passed, outcome = False, f"FAILED: {failure}"
        print(f"{name:20}{problem.shape!s:14}{entrant.label:10}{outcome}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--only", choices=CHECKS, help="`layers` includes `no_product`")
    arguments = parser.parse_args()
    chosen = [CHECKS[arguments.only]] if arguments.only else CHECKS.values()
    cases = [case for names, shapes in chosen for case in itertools.product(names, shapes)]
    torch.manual_seed(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("tensors.DEVICE", "cpu"),
        patch("inputs.DEVICE", "cpu"),
        patch("kernel.DEVICE", "cpu"),
        patch("torch._scaled_mm", scaled_mm),
        patch("kernel.current_stream", ctypes.c_void_p),
        patch("torch.cuda.get_device_properties", lambda: SimpleNamespace(L2_cache_size=0)),
    ):
        passed = [passes(*case, arguments.build, Path(folder)) for case in cases]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
