"""Attention. M counts the queries of all heads, N is a sequence's length, and K a head's size."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from results import Shape
from tensors import Tensors, normal
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

CAP = 50  # as in kernels/attention_soft_cap.evt


def sizes(shape: Shape) -> dict[str, int]:
    return {"B": shape.M // shape.N, "S": shape.N, "T": shape.N, "D": shape.K}


def inputs(shape: Shape) -> Tensors:
    return {name: normal(shape.M // shape.N, shape.N, shape.K) for name in "qkv"}


def soft_cap(score: Tensor, *places: Tensor) -> Tensor:
    return CAP * torch.tanh(score / CAP)


@dataclass(frozen=True)
class Attention:
    is_causal: bool
    is_capped: bool = False

    def reference(self, q: Tensor, k: Tensor, v: Tensor) -> Tensors:
        """A head at a time, since all the scores would take gigabytes."""
        hidden = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool, device=q.device).triu(1)
        y = torch.empty_like(q)
        for head in range(len(q)):
            scores = q[head] @ k[head].T / math.sqrt(q.shape[2])
            scores = soft_cap(scores) if self.is_capped else scores
            y[head] = scores.masked_fill(hidden & self.is_causal, -math.inf).softmax(1) @ v[head]
        return {"y": y}

    def by_cudnn(self, q: Tensor, k: Tensor, v: Tensor) -> Tensors:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            y = F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=self.is_causal)
        return {"y": y[0]}

    def by_flex(self, length: int) -> Callable[..., Tensors]:
        """The blocks that the mask leaves are found beforehand."""
        blocks = create_block_mask(lambda b, h, s, t: t <= s, None, None, length, length)
        options = {
            "score_mod": soft_cap if self.is_capped else None,
            "block_mask": blocks if self.is_causal else None,
        }
        flex = torch.compile(flex_attention, dynamic=False)
        return lambda q, k, v: {"y": flex(q[None], k[None], v[None], **options)[0]}
