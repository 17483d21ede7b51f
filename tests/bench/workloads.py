"""The workloads. A new one is a file kernels/NAME.evt and an entry in WORKLOADS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch.nn.functional as F
from tensors import Tensors, normal
from torch import Tensor


class Shape(NamedTuple):
    """The size of the product."""

    M: int
    N: int
    K: int

    def __str__(self) -> str:
        return f"{self.M}x{self.N}x{self.K}"

    @property
    def flop(self) -> int:
        return 2 * self.M * self.N * self.K


@dataclass(frozen=True)
class Workload:
    """Tensors and sizes go by their names in the .evt file. The operands are always x and w."""

    shape: Shape
    # From inputs to outputs, in PyTorch. Given float32 inputs, it is the reference.
    function: Callable[..., Tensors]
    # Random inputs other than x[M, K] and w[N, K], or in their place.
    inputs: Callable[[Shape], Tensors] = lambda shape: {}
    # Sizes other than the product's, or in their place.
    sizes: Callable[[Shape], dict[str, int]] = lambda shape: {}
    # What to compare, given inputs and an output: for an argmin, whose near-ties may fall either
    # way, the value that it points at.
    compared: Callable[[Tensors, Tensor], Tensor] = lambda inputs, output: output
    # Whether cublaslt.h can do all of it.
    in_cublaslt: bool = False

    def random_inputs(self, shape: Shape) -> Tensors:
        x, w = normal(shape.M, shape.K), normal(shape.N, shape.K, scale=shape.K**-0.5)
        return {"x": x, "w": w} | self.inputs(shape)


WORKLOADS = {
    "plain": Workload(
        Shape(4096, 4096, 4096),
        lambda x, w: {"y": x @ w.T},
        in_cublaslt=True,
    ),
    "bias_gelu": Workload(
        Shape(8192, 4096, 1024),
        lambda x, w, bias: {"y": F.gelu(F.linear(x, w, bias), approximate="tanh")},
        inputs=lambda shape: {"bias": normal(shape.N)},
        in_cublaslt=True,
    ),
    "residual": Workload(
        Shape(8192, 4096, 1024),
        lambda x, w, r: {"y": x @ w.T + r},
        inputs=lambda shape: {"r": normal(shape.M, shape.N)},
        in_cublaslt=True,
    ),
}
