"""Random inputs for a product of a given shape, scaled so that the result is of order 1."""

import sparsity
import torch
from quantised import BLOCK
from results import Shape
from tensors import DEVICE, Tensors, allocate, normal
from torch import Tensor

HEAD = 128
INT8_DEVIATION = 74


def weights(shape: Shape, *rows: int) -> Tensor:
    return normal(*rows, shape.K, scale=shape.K**-0.5)


def operands(shape: Shape) -> Tensors:
    return {"x": normal(shape.M, shape.K), "w": weights(shape, shape.N)}


def input_gradient(shape: Shape) -> Tensors:
    return {"x": normal(shape.M, shape.K), "w": normal(shape.K, shape.N, scale=shape.K**-0.5).T}


def weight_gradient(shape: Shape) -> Tensors:
    return {"x": normal(shape.K, shape.M).T, "w": normal(shape.K, shape.N, scale=shape.K**-0.5).T}


def vector(shape: Shape) -> Tensors:
    return {"x": normal(shape.N)}


def with_bias(shape: Shape) -> Tensors:
    return operands(shape) | {"bias": normal(shape.N)}


def with_residual(shape: Shape) -> Tensors:
    return operands(shape) | {"r": normal(shape.M, shape.N)}


def gelu_backward(shape: Shape) -> Tensors:
    return operands(shape) | {"z": normal(shape.M, shape.N)}


def gains(shape: Shape) -> Tensors:
    """Near 1, as a trained norm's are."""
    return {"gamma": normal(shape.N, scale=0.1).add_(1)}


def residual_rms(shape: Shape) -> Tensors:
    return with_residual(shape) | gains(shape)


def swiglu(shape: Shape) -> Tensors:
    return {"x": normal(shape.M, shape.K), "w": weights(shape, 2, shape.N // 2)}


def swiglu_backward(shape: Shape) -> Tensors:
    return operands(shape) | {"z": normal(shape.M, 2 * shape.N).unflatten(1, (shape.N, 2))}


def rope(shape: Shape) -> Tensors:
    cos, sin = (normal(shape.M, 2, HEAD // 2, dtype=torch.float32) for _ in range(2))
    w = weights(shape, shape.N // HEAD, 2, HEAD // 2)
    return {"x": normal(shape.M, shape.K), "w": w, "cos": cos.cos_(), "sin": sin.sin_()}


def cross_entropy(shape: Shape) -> Tensors:
    return operands(shape) | {"target": allocate([shape.M], torch.int64).random_(shape.N)}


def nearest(shape: Shape) -> Tensors:
    return operands(shape) | {"norm": normal(shape.N, dtype=torch.float32)}


def post_norm(shape: Shape) -> Tensors:
    return residual_rms(shape) | {"bias": normal(shape.N), "beta": normal(shape.N, scale=0.1)}


def classifier(shape: Shape) -> Tensors:
    """PyTorch rounds the logits to bf16, and would fail the check if any reached 4."""
    return {"x": normal(shape.M, shape.K, scale=0.5), "w": weights(shape, shape.N)}


def mlp(shape: Shape) -> Tensors:
    return swiglu(shape) | {"down": normal(shape.K, shape.N // 2, scale=(shape.N // 2) ** -0.5)}


def narrow_mlp(shape: Shape) -> Tensors:
    down = normal(shape.K, shape.N, scale=shape.N**-0.5)
    return with_bias(shape) | {"down": down, "last": normal(shape.K)}


def matrix(shape: Shape) -> Tensors:
    return {"x": normal(shape.M, shape.N)}


def two_matrices(shape: Shape) -> Tensors:
    return matrix(shape) | {"r": normal(shape.M, shape.N)}


def rms_norm(shape: Shape) -> Tensors:
    return matrix(shape) | gains(shape)


def layer_norm(shape: Shape) -> Tensors:
    return rms_norm(shape) | {"beta": normal(shape.N, scale=0.1)}


def fp8(*shape: int) -> Tensor:
    return allocate(shape, torch.float8_e4m3fn).copy_(torch.randn(shape, device=DEVICE))


def scales(*shape: int, mean: float = 1) -> Tensor:
    return allocate(shape, torch.float32).uniform_(mean / 2, 3 * mean / 2)


def scales_and_bias(shape: Shape, deviation: float = 1) -> Tensors:
    """For operands with this standard deviation."""
    return {
        "x_scale": scales(shape.M, mean=1 / deviation),
        "w_scale": scales(shape.N, mean=shape.K**-0.5 / deviation),
        "bias": normal(shape.N),
    }


def fp8_operands(shape: Shape) -> Tensors:
    return {"x": fp8(shape.M, shape.K), "w": fp8(shape.N, shape.K)}


def fp8_product(shape: Shape) -> Tensors:
    return fp8_operands(shape) | {"one": torch.ones((), device=DEVICE)}


def fp8_rowwise(shape: Shape) -> Tensors:
    return fp8_operands(shape) | scales_and_bias(shape)


def fp8_requant(shape: Shape) -> Tensors:
    return fp8_rowwise(shape) | {"y_scale": scales(mean=32)}


def fp8_blockwise(shape: Shape) -> Tensors:
    blocks, groups = shape.N // BLOCK, shape.K // BLOCK
    return {
        "x": fp8(shape.M, groups, BLOCK),
        "w": fp8(blocks, BLOCK, groups, BLOCK),
        "x_scale": scales(groups, shape.M),
        "w_scale": scales(blocks, groups, mean=shape.K**-0.5),
    }


def integers(*shape: int, dtype: torch.dtype = torch.int8) -> Tensor:
    return allocate(shape, dtype).random_(-127, 128)


def int8_operands(shape: Shape) -> Tensors:
    return {"x": integers(shape.M, shape.K), "w": integers(shape.N, shape.K)}


def int8_azp(shape: Shape) -> Tensors:
    tensors = int8_operands(shape) | scales_and_bias(shape, INT8_DEVIATION)
    w_sum = tensors["w"].sum(1, dtype=torch.int32)
    return tensors | {"x_zero": integers(shape.M, dtype=torch.int32), "w_sum": w_sum}


def sparse(shape: Shape) -> Tensors:
    """With w as a dense matrix, which each contender compresses in its own way."""
    tensors = fp8_rowwise(shape)
    sparsity.prune(tensors["w"])
    return tensors
