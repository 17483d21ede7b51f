"""Who races: evtc's kernels, and their peers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import experts
import quantised
import torch
from kernel import Kernel
from problem import Case, Problem
from results import Shape
from tensors import Tensors, allocate
from timing import DeviceLost, describe
from workloads import COPY, PLAIN, Workload

CUBLASLT_SUGGESTIONS = 8
CUTLASS_SWIZZLES = (1, 2, 8)
PADDED_MULTIPLE = 64

Run = Callable[[Case], Tensors]


@dataclass(frozen=True)
class Contender:
    """Its result is that of the fastest of its `forms`.

    Whatever can fail waits for a form's first run, which is not captured, so as to fail alone.
    """

    label: str
    problem: Problem
    forms: dict[str, Run]
    host_seconds: Callable[[], float] | None = None


def launches(kernel: Kernel, problem: Problem, **options: int) -> Run:
    def run(case: Case) -> Tensors:
        kernel.launch(problem.sizes | options, problem.arguments[case])
        return case.outputs

    return run


def evt(problem: Problem, folder: Path) -> list[Contender]:
    """KERNEL.so as `evt`, and every KERNEL.LABEL.so as `evt.LABEL`."""
    name = problem.workload.kernel

    def contender(path: Path) -> Contender:
        kernel = Kernel(path, path.with_suffix(".h"), name)
        return Contender(
            "evt" + path.stem.removeprefix(name),
            problem,
            {"": launches(kernel, problem)},
            lambda: kernel.host_seconds(problem.sizes, list(problem.arguments.values())),
        )

    return [
        contender(path) for path in [folder / f"{name}.so", *sorted(folder.glob(f"{name}.*.so"))]
    ]


def cublaslt(problem: Problem, folder: Path, label: str = "cublaslt") -> list[Contender]:
    kernel = Kernel(folder / "cublaslt.so", folder / "cublaslt.h", "cublaslt")
    ranks = range(CUBLASLT_SUGGESTIONS)
    forms = {f"rank {rank}": launches(kernel, problem, rank=rank) for rank in ranks}
    return [Contender(label, problem, forms)]


def cutlass(problem: Problem, folder: Path) -> list[Contender]:
    """Whichever schedules are built, each in several tile orders."""
    forms = {}
    for path in sorted(folder.glob(f"cutlass/{problem.workload.kernel}.*.so")):
        kernel = Kernel(path, folder / "cutlass/cutlass_gemm.h", "cutlass_gemm")
        for swizzle in CUTLASS_SWIZZLES:
            name = f"{path.stem.partition('.')[2]}, swizzle {swizzle}"
            forms[name] = launches(kernel, problem, swizzle=swizzle)
    return [Contender("cutlass", problem, forms)] if forms else []


def quack(problem: Problem, folder: Path) -> list[Contender]:
    import quack_forms  # optional, and not for a process that will fork

    kernel = problem.workload.kernel
    form = quack_forms.FORMS[kernel]
    if kernel == "experts":
        problem = problem.judged_by(experts.rows_reference)
    arranged = {case: quack_forms.arrange(kernel, case.inputs) for case in problem.cases}

    def tiled(tiling: quack_forms.Tiling) -> Run:
        def run(case: Case) -> Tensors:
            try:
                return form(tiling, case.outputs, **arranged[case])
            except RuntimeError as error:
                # A kernel that fails to load leaves a lock held, on which the next would spin.
                if "Got Cuda Runtime Error" in str(error):
                    raise DeviceLost(describe(error)) from error
                raise

        return run

    forms = {str(tiling): tiled(tiling) for tiling in quack_forms.tilings(kernel, problem.shape)}
    return [Contender("quack", problem, forms)]


def cusparselt(problem: Problem, folder: Path) -> list[Contender]:
    """The product alone, since it has no scales per row. Its default algorithm is slow."""
    product = problem.judged_by(quantised.product_reference)
    compressed = functools.cache(
        lambda: {case: torch._cslt_compress(case.inputs["w"]) for case in product.cases}
    )

    @functools.cache
    def algorithm() -> dict[str, int]:
        case = product.cases[0]
        w, x = compressed()[case], case.inputs["x"]
        found = torch._C._cusparselt.mm_search(w, x.T, None, None, torch.bfloat16, True)
        return dict(zip(("alg_id", "split_k", "split_k_mode"), found, strict=False))

    def run(case: Case) -> Tensors:
        w, x = compressed()[case], case.inputs["x"]
        y = torch._cslt_sparse_mm(
            w, x.T, out_dtype=torch.bfloat16, transpose_result=True, **algorithm()
        )
        return {"y": y}

    return [Contender("cusparselt", product, {"": run})]


def hand_cut(problem: Problem, folder: Path) -> list[Contender]:
    """The MLP as two of evtc's kernels. Like a workspace, what lies between serves every case."""
    first, second = (
        Kernel(folder / f"{name}.so", folder / f"{name}.h", name) for name in ("swiglu", "residual")
    )
    m, n, k = (problem.sizes[name] for name in "MNK")
    gated = allocate((m, n), torch.bfloat16)

    def run(case: Case) -> Tensors:
        x, w, down = (case.inputs[name] for name in ("x", "w", "down"))
        first.launch(problem.sizes, {"x": x, "w": w, "y": gated})
        second.launch({"M": m, "N": k, "K": n}, {"x": gated, "w": down, "r": x} | case.outputs)
        return case.outputs

    return [Contender("hand_cut", problem, {"": run})]


def by_group(problem: Problem, folder: Path) -> list[Contender]:
    """A call of `_scaled_mm` for each group. The host reads the ends before anything is timed."""
    groups = {case: list(experts.fp8_groups(**case.inputs)) for case in problem.cases}

    def run(case: Case) -> Tensors:
        for rows, operands in groups[case]:
            quantised.blockwise(**operands, out=case.outputs["y"][rows].flatten(1))
        return case.outputs

    return [Contender("by_group", problem, {"": run})]


def in_pytorch(label: str, problem: Problem, function: Callable[..., Tensors]) -> Contender:
    return Contender(label, problem, {"": lambda case: function(**case.inputs)})


def bare(problem: Problem, folder: Path) -> list[Contender]:
    if product := problem.workload.bare:
        return [in_pytorch("bare", Problem(product, problem.shape), product.function)]
    return cublaslt(Problem(PLAIN, problem.shape), folder, "bare")


def bf16(problem: Problem, folder: Path) -> list[Contender]:
    """The same product with weights that were never quantised."""
    return cublaslt(Problem(PLAIN, problem.shape), folder, "bf16")


def padded(problem: Problem, folder: Path) -> list[Contender]:
    shape = problem.shape._replace(N=problem.shape.N + -problem.shape.N % PADDED_MULTIPLE)
    return [in_pytorch("padded", Problem(PLAIN, shape), PLAIN.function)]


def copy(problem: Problem, folder: Path) -> list[Contender]:
    """Reads and writes as many bytes, in all, as the workload must."""
    same_traffic = Problem(COPY, Shape(1, problem.bytes // 4, 1))
    return [in_pytorch("copy", same_traffic, COPY.function)]


def eager(problem: Problem, folder: Path) -> list[Contender]:
    functions = {"eager": problem.workload.function, "eager.promoted": problem.workload.promoted}
    return [in_pytorch(label, problem, each) for label, each in functions.items() if each]


def cudnn(problem: Problem, folder: Path) -> list[Contender]:
    return [in_pytorch("cudnn", problem, problem.workload.function)]


def flex(problem: Problem, folder: Path) -> list[Contender]:
    assert problem.workload.flex
    return [in_pytorch("flex", problem, problem.workload.flex(problem.shape.N))]


def compiled(workload: Workload, **options: Any) -> Callable[..., Tensors]:
    torch.compiler.reset()  # or after a few shapes it would fall back to eager
    function: Callable[..., Tensors]
    function = torch.compile(workload.function, dynamic=False, fullgraph=True, **options)
    return function


def inductor(problem: Problem, folder: Path) -> list[Contender]:
    return [in_pytorch("compile", problem, compiled(problem.workload))]


PEERS: dict[str, Callable[[Problem, Path], list[Contender]]] = {
    "cublaslt": cublaslt,
    "cutlass": cutlass,
    "quack": quack,
    "cusparselt": cusparselt,
    "hand_cut": hand_cut,
    "by_group": by_group,
    "bf16": bf16,
    "cudnn": cudnn,
    "flex": flex,
    "bare": bare,
    "padded": padded,
    "copy": copy,
    "eager": eager,
    "compile": inductor,
}
