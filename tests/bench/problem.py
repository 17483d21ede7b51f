"""A workload at one size: its data, and the check of a contender's result."""

import math
from dataclasses import dataclass

import torch
from tensors import Tensors, allocate, written_outside
from torch import Tensor
from workloads import Shape, Workload

# Four and two times bf16's worst rounding error: eager PyTorch rounds after every operation.
ELEMENT_TOLERANCE = 2**-6
NORM_TOLERANCE = 2**-7
MOST_CASES = 256


class Failure(Exception):
    """A contender refused to run, or was wrong."""


@dataclass(frozen=True)
class Case:
    inputs: Tensors
    outputs: Tensors


class Problem:
    """Cases to rotate through, whose inputs fill the cache twice. The last one is checked."""

    def __init__(self, workload: Workload, shape: Shape, cache_bytes: int) -> None:
        self.workload = workload
        self.shape = shape
        self.sizes = shape._asdict() | workload.sizes(shape)
        inputs = workload.random_inputs(shape)
        outputs = workload.function(**inputs)
        self.bytes = size_of(inputs) + size_of(outputs)
        count = min(max(2, math.ceil(2 * cache_bytes / size_of(inputs))), MOST_CASES)
        self.cases = [Case(workload.random_inputs(shape), like(outputs)) for _ in range(count)]
        self.widened = {name: widen(t) for name, t in self.cases[-1].inputs.items()}
        self.reference = workload.function(**self.widened)

    def check(self, outputs: Tensors) -> float:
        """The worst relative error among the last case's outputs, which were poisoned before."""
        errors = []
        for name, reference in self.reference.items():
            got = self.workload.compared(self.widened, outputs[name])
            want = self.workload.compared(self.widened, reference)
            errors.append(relative_error(name, got.float(), want.float()))
            # PyTorch allocates its own outputs, which have no guard bands.
            if outputs[name] is self.cases[-1].outputs[name] and written_outside(outputs[name]):
                raise Failure(f"wrote outside {name}")
        return max(errors)


def size_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def like(tensors: Tensors) -> Tensors:
    return {name: allocate(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def relative_error(name: str, got: Tensor, want: Tensor) -> float:
    """The error in norm. Fails if that is too large, or the error of any one element is."""
    error = (got - want).abs()
    typical = want.square().mean().sqrt()
    wrong = ~(error <= ELEMENT_TOLERANCE * (want.abs() + typical))
    if wrong.any():
        first = tuple(torch.nonzero(wrong)[0].tolist())
        raise Failure(
            f"{int(wrong.sum())} of {want.numel()} wrong, {int(got.isnan().sum())} unwritten or "
            f"NaN; {name}{list(first)} is {float(got[first]):.4g}, not {float(want[first]):.4g}"
        )
    relative = float(error.square().mean().sqrt() / typical)
    if relative > NORM_TOLERANCE:
        raise Failure(f"{name} has a relative error of {relative:.1e}")
    return relative
