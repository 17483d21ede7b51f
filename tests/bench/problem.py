"""A workload at one size: its data, and the check of a contender's result."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from results import Shape
from tensors import Tensors, allocate, written_outside
from timing import Failure
from torch import Tensor
from workloads import Workload

# Four and two times bf16's worst rounding error: eager PyTorch rounds after every operation.
ELEMENT_TOLERANCE = 2**-6
NORM_TOLERANCE = 2**-7
# How much wider they are for a coarser type.
SLACK = {torch.float8_e4m3fn: 6}
MOST_CASES = 256


@dataclass(frozen=True, eq=False)
class Case:
    inputs: Tensors
    outputs: Tensors


class Problem:
    """Cases to rotate through, whose inputs fill the cache twice. The last one is checked."""

    def __init__(self, workload: Workload, shape: Shape) -> None:
        self.workload = workload
        self.shape = shape
        self.sizes = shape._asdict() | workload.sizes(shape)
        checked = workload.inputs(shape)
        self.widened = {name: widen(tensor) for name, tensor in checked.items()}
        self.reference = (workload.reference or workload.function)(**self.widened)
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        count = min(max(2, math.ceil(2 * cache_bytes / size_of(checked))), MOST_CASES)
        others = [workload.inputs(shape) for _ in range(count - 1)]
        self.cases = [Case(inputs, self.new_outputs()) for inputs in [*others, checked]]
        self.bytes = size_of(checked) + size_of(self.cases[0].outputs)

    def new_outputs(self) -> Tensors:
        return {
            name: allocate(self.reference[name].shape, dtype, self.workload.output_alignment)
            for name, dtype in self.workload.outputs.items()
        }

    @functools.cached_property
    def arguments(self) -> dict[Case, Tensors]:
        """What a compiled kernel is called with."""
        return {case: self.workload.arguments(case.inputs) | case.outputs for case in self.cases}

    def judged_by(self, reference: Callable[..., Tensors]) -> "Problem":
        """Another function of the same inputs."""
        other = copy.copy(self)
        other.reference = reference(**self.widened)
        return other

    def check(self, outputs: Tensors) -> float:
        """The worst relative error among the last case's outputs, which were poisoned before."""
        errors, references = [], self.reference
        if self.workload.reference_given and outputs is not self.cases[-1].outputs:
            references = self.workload.reference_given(outputs, **self.widened)
        for name, reference in references.items():
            got = self.workload.compared(self.widened, outputs[name])
            want = self.workload.compared(self.widened, reference)
            slack = self.workload.slack * SLACK.get(self.workload.outputs[name], 1)
            errors.append(relative_error(name, got.float(), want.float(), slack))
            # PyTorch allocates its own outputs, which have no guard bands.
            if outputs[name] is self.cases[-1].outputs[name] and written_outside(outputs[name]):
                raise Failure(f"wrote outside {name}")
        return max(errors)


def size_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def relative_error(name: str, got: Tensor, want: Tensor, slack: float) -> float:
    """The error in norm. Fails if that is too large, or the error of any one element is."""
    error = (got - want).abs()
    typical = want.square().mean().sqrt()
    wrong = ~(error <= slack * ELEMENT_TOLERANCE * (want.abs() + typical))
    if wrong.any():
        first = tuple(torch.nonzero(wrong)[0].tolist())
        raise Failure(
            f"{int(wrong.sum())} of {want.numel()} wrong, {int(got.isnan().sum())} unwritten or "
            f"NaN; {name}{list(first)} is {float(got[first]):.4g}, not {float(want[first]):.4g}"
        )
    relative = float(error.square().mean().sqrt() / typical)
    if relative > slack * NORM_TOLERANCE:
        raise Failure(f"{name} has a relative error of {relative:.1e}")
    return relative
