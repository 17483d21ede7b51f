"""A Llama block for training, in plain PyTorch and with evt kernels, whose gradients are derived.

Attention and the first norm stay with PyTorch.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import evtc

EPS = 1e-5

KERNELS = """
# The heads of q, k and v lie one after another in w, and those of v are not rotated.
kernel project(x: bf16[M, K], w: bf16[H, P=2, D, K], cos: f32[M, D], sin: f32[M, D], rotated: i32)
    -> (y: bf16[M, H, P, D]) {
  head = x @ w
  c = where(index(H) < rotated, cos, 1)
  s = where(index(H) < rotated, sin, 0)
  y = stack(P, head[P=0] * c - head[P=1] * s, head[P=1] * c + head[P=0] * s)
}

# One kernel, so that the backward pass too has its elementwise work in the matmuls' epilogues.
# RMSNorm's scale needs a whole row, but it commutes with the next matmul, which applies it.
kernel finish(x: bf16[M, N], mixed: bf16[M, K], out: bf16[N, K], gamma: bf16[N],
              gate_up: bf16[P=2, I, N], down: bf16[N, I], eps: f32) -> (y: bf16[M, N]) {
  h = mixed @ out + x
  rstd = rsqrt(mean(h * h, N) + eps)
  z = bf16(h * gamma) @ gate_up * rstd
  y = bf16(silu(z[P=0]) * z[P=1]) @ down + bf16(h)
}
"""

project = evtc.compile(KERNELS, kernel="project", dynamic=())
finish = evtc.compile(KERNELS, kernel="finish", dynamic=())


class Weights(NamedTuple):
    """Those of q, k and v are stacked, as are the gate's and the up projection's."""

    attention_norm: Tensor
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


def head_counts(w_qkv: Tensor, half: int) -> list[int]:
    """Of q, k and v."""
    queries, total = w_qkv.shape[1] // (2 * half), w_qkv.shape[0] // (2 * half)
    return [queries, (total - queries) // 2, (total - queries) // 2]


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, -1)
    cos, sin = cos[:, None].to(heads.dtype), sin[:, None].to(heads.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def attend(q: Tensor, k: Tensor, v: Tensor, batch: int) -> Tensor:
    q, k, v = (heads.unflatten(0, (batch, -1)).transpose(1, 2) for heads in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)


def norm(x: Tensor, gamma: Tensor) -> Tensor:
    return F.rms_norm(x, gamma.shape, gamma, EPS)


def plain_block(x: Tensor, w: Weights, cos: Tensor, sin: Tensor, batch: int) -> Tensor:
    """x, cos and sin have a row for each token of each sequence."""
    half = cos.shape[1]
    heads = F.linear(norm(x, w.attention_norm), w.qkv).unflatten(1, (-1, 2 * half))
    q, k, v = heads.split(head_counts(w.qkv, half), 1)
    h = x + F.linear(attend(rotate(q, cos, sin), rotate(k, cos, sin), v, batch), w.out)
    gate, up = F.linear(norm(h, w.mlp_norm), w.gate_up).chunk(2, 1)
    return h + F.linear(F.silu(gate) * up, w.down)


def fused_block(x: Tensor, w: Weights, cos: Tensor, sin: Tensor, batch: int) -> Any:
    half = cos.shape[1]
    counts, qkv = head_counts(w.qkv, half), w.qkv.unflatten(0, (-1, 2, half))
    heads = project(norm(x, w.attention_norm), qkv, cos, sin, counts[0] + counts[1])
    q, k, v = heads.flatten(2).split(counts, 1)
    gate_up = w.gate_up.unflatten(0, (2, -1))
    return finish(x, attend(q, k, v, batch), w.out, w.mlp_norm, gate_up, w.down, EPS)
