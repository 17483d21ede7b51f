"""Dropout. evtc's mask is known in advance, but PyTorch's only from its result."""

import math

import inputs
import torch
import torch.nn.functional as F
from results import Shape
from tensors import Tensors, allocate
from timing import Failure
from torch import Tensor

P = 0.1  # as in kernels/dropout_residual.evt
LOW = 2**32 - 1


def with_seed(shape: Shape) -> Tensors:
    seed = allocate((), torch.int64).random_()
    return inputs.with_bias(shape) | inputs.with_residual(shape) | {"seed": seed}


def residual(x: Tensor, w: Tensor, bias: Tensor, r: Tensor, seed: Tensor) -> Tensors:
    return {"y": F.dropout(F.linear(x, w, bias), P) + r}


def uniform(seed: Tensor, rows: int, columns: int) -> Tensor:
    """As docs/reference.md defines it. A product that wraps still has the right 64 bits."""
    m, n = (torch.arange(size, device=seed.device) for size in (rows, columns))
    c0, c1 = torch.broadcast_tensors(n & ~9, m[:, None])
    c2 = c3 = torch.zeros_like(c0)
    for step in range(10):
        k0, k1 = seed + step * 0x9E3779B9, (seed >> 32) + step * 0xBB67AE85
        p, q = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (word & LOW for word in (q >> 32 ^ c1 ^ k0, q, p >> 32 ^ c3 ^ k1, p))
    odd = n % 2 == 1
    return (torch.where(n & 8 == 8, c3.where(odd, c2), c1.where(odd, c0)) >> 8) / 2**24


def reference(x: Tensor, w: Tensor, bias: Tensor, r: Tensor, seed: Tensor) -> Tensors:
    return {"y": F.linear(x, w, bias) / (1 - P) * (uniform(seed, *r.shape) >= P) + r}


def reference_with_mask_of(
    outputs: Tensors, x: Tensor, w: Tensor, bias: Tensor, r: Tensor, seed: Tensor
) -> Tensors:
    """Each element is taken to be kept or dropped, whichever is nearer."""
    h = F.linear(x, w, bias) / (1 - P)
    added = outputs["y"] - r
    is_dropped = added.abs() < (added - h).abs()
    is_clear = h.abs() > 0.25
    count, dropped = int(is_clear.sum()), int((is_dropped & is_clear).sum())
    if abs(dropped - count * P) > 5 * math.sqrt(count * P * (1 - P)):
        raise Failure(f"dropped {dropped} of {count} elements")
    return {"y": h * ~is_dropped + r}
