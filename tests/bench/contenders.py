"""Who races: evtc's kernels, and their peers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from kernel import Kernel
from problem import Case, Problem
from tensors import Tensors
from workloads import Workload

PEERS = ("cublaslt", "bare", "eager", "compile")
CUBLASLT_SUGGESTIONS = 8

Run = Callable[[Case], Tensors]


@dataclass(frozen=True)
class Contender:
    """Its result is that of the fastest of its `forms`."""

    label: str
    problem: Problem
    forms: list[Run]


def compiled_forms(problem: Problem, path: Path, name: str, *options: dict[str, int]) -> list[Run]:
    # Loaded at the first launch, so that a bad file fails like any other contender.
    load = functools.cache(lambda: Kernel(path, name))

    def run(option: dict[str, int], case: Case) -> Tensors:
        stream = torch.cuda.current_stream().cuda_stream
        load().launch(problem.sizes | option, case.inputs | case.outputs, stream)
        return case.outputs

    return [functools.partial(run, option) for option in options]


def evt_contenders(problem: Problem, folder: Path, name: str) -> list[Contender]:
    """NAME.so as `evt`, and every NAME.LABEL.so as `evt.LABEL`."""
    paths = [*folder.glob(f"{name}.so"), *sorted(folder.glob(f"{name}.*.so"))]
    labels = ["evt" + path.stem.removeprefix(name) for path in paths]
    return [
        Contender(label, problem, compiled_forms(problem, path, name, {}))
        for label, path in zip(labels, paths, strict=True)
    ]


def cublaslt_contender(label: str, problem: Problem, folder: Path) -> Contender:
    ranks = [{"rank": rank} for rank in range(CUBLASLT_SUGGESTIONS)]
    forms = compiled_forms(problem, folder / "cublaslt.so", "cublaslt", *ranks)
    return Contender(label, problem, forms)


def eager_contender(problem: Problem) -> Contender:
    return Contender("eager", problem, [lambda case: problem.workload.function(**case.inputs)])


def compiled(workload: Workload, **options: Any) -> Callable[..., Tensors]:
    torch.compiler.reset()  # or after a few shapes it would fall back to eager
    function: Callable[..., Tensors]
    function = torch.compile(workload.function, dynamic=False, fullgraph=True, **options)
    return function


def compile_contender(problem: Problem) -> Contender:
    function = compiled(problem.workload)
    return Contender("compile", problem, [lambda case: function(**case.inputs)])
