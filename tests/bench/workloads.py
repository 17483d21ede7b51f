"""The workloads. A new one is kernels/NAME.evt, a function NAME in maths.py and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import maths
import torch
from tensors import Tensors, allocate, normal
from torch import Tensor

HEAD = 128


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
    # What the product's N must be a multiple of.
    n_multiple: int = 1

    @property
    def kernel(self) -> str:
        return self.function.__name__

    def random_inputs(self, shape: Shape) -> Tensors:
        return {"x": normal(shape.M, shape.K), "w": weights(shape, shape.N)} | self.inputs(shape)


def weights(shape: Shape, *rows: int) -> Tensor:
    """Scaled so that the product is of order 1."""
    return normal(*rows, shape.K, scale=shape.K**-0.5)


def rope_inputs(shape: Shape) -> Tensors:
    cos, sin = (normal(shape.M, 2, HEAD // 2, dtype=torch.float32) for _ in range(2))
    w = weights(shape, shape.N // HEAD, 2, HEAD // 2)
    return {"w": w, "cos": cos.cos_(), "sin": sin.sin_()}


WORKLOADS = {
    "plain": Workload(Shape(4096, 4096, 4096), maths.plain, in_cublaslt=True),
    "bias_gelu": Workload(
        Shape(8192, 4096, 1024),
        maths.bias_gelu,
        inputs=lambda shape: {"bias": normal(shape.N)},
        in_cublaslt=True,
    ),
    "residual": Workload(
        Shape(8192, 4096, 1024),
        maths.residual,
        inputs=lambda shape: {"r": normal(shape.M, shape.N)},
        in_cublaslt=True,
    ),
    "gelu_train": Workload(
        Shape(8192, 4096, 1024),
        maths.gelu_train,
        inputs=lambda shape: {"bias": normal(shape.N)},
    ),
    "gelu_backward": Workload(
        Shape(8192, 4096, 1024),
        maths.gelu_backward,
        inputs=lambda shape: {"z": normal(shape.M, shape.N)},
    ),
    "residual_rms": Workload(
        Shape(8192, 4096, 4096),
        maths.residual_rms,
        inputs=lambda shape: {
            "r": normal(shape.M, shape.N),
            "gamma": normal(shape.N, scale=0.1).add_(1),  # as a trained norm's gains are
        },
    ),
    "swiglu": Workload(
        Shape(4096, 28672, 4096),
        maths.swiglu,
        inputs=lambda shape: {"w": weights(shape, 2, shape.N // 2)},
        sizes=lambda shape: {"N": shape.N // 2},
        n_multiple=2,
    ),
    "rope": Workload(
        Shape(8192, 4096, 4096),
        maths.rope,
        inputs=rope_inputs,
        sizes=lambda shape: {"H": shape.N // HEAD},
        n_multiple=HEAD,
    ),
    "cross_entropy": Workload(
        Shape(4096, 32768, 2048),
        maths.cross_entropy,
        inputs=lambda shape: {"target": allocate([shape.M], torch.int64).random_(shape.N)},
        compared=maths.loss_above_guessing,
    ),
    "nearest": Workload(
        Shape(262144, 1024, 128),
        maths.nearest,
        inputs=lambda shape: {"norm": normal(shape.N, dtype=torch.float32)},
        compared=maths.distance_to_label,
    ),
}
WORKLOADS["decode"] = replace(WORKLOADS["swiglu"], shape=Shape(16, 28672, 4096))
WORKLOADS["skinny"] = replace(WORKLOADS["residual"], shape=Shape(32, 4096, 14336))
