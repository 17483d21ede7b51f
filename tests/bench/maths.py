"""The workloads in PyTorch. Tensors have the names and shapes that they have in kernels/.

Results are cast to the type of x, so float32 inputs give an unrounded reference.
"""

import math

import torch
import torch.nn.functional as F
from tensors import Tensors
from torch import Tensor


def copy(x: Tensor) -> Tensors:
    return {"y": x.clone()}


def plain(x: Tensor, w: Tensor) -> Tensors:
    return {"y": x @ w.T}


def bias_gelu(x: Tensor, w: Tensor, bias: Tensor) -> Tensors:
    return {"y": F.gelu(F.linear(x, w, bias), approximate="tanh")}


def residual(x: Tensor, w: Tensor, r: Tensor) -> Tensors:
    return {"y": x @ w.T + r}


def gelu_train(x: Tensor, w: Tensor, bias: Tensor) -> Tensors:
    z = F.linear(x, w, bias)
    return {"z": z, "y": F.gelu(z, approximate="tanh")}


def gelu_backward(x: Tensor, w: Tensor, z: Tensor) -> Tensors:
    dz = torch.ops.aten.gelu_backward(x @ w.T, z, approximate="tanh")
    return {"dz": dz, "dbias": dz.sum(0, dtype=torch.float32)}


def residual_rms(x: Tensor, w: Tensor, r: Tensor, gamma: Tensor) -> Tensors:
    h = (x @ w.T).float() + r
    rstd = torch.rsqrt((h * h).mean(1) + 1e-6)
    return {"h": h.to(x.dtype), "scaled": (h * gamma).to(x.dtype), "rstd": rstd}


def swiglu(x: Tensor, w: Tensor) -> Tensors:
    gate, up = (x @ w.flatten(0, 1).T).chunk(2, dim=1)
    return {"y": F.silu(gate) * up}


def swiglu_backward(x: Tensor, w: Tensor, z: Tensor) -> Tensors:
    grad, (gate, up) = x @ w.T, z.unbind(2)
    dgate = torch.ops.aten.silu_backward(grad * up, gate)
    return {"dz": torch.stack((dgate, grad * F.silu(gate)), 2)}


def rope(x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> Tensors:
    rows, heads = x.shape[0], w.shape[0]
    q = (x @ w.flatten(0, 2).T).view(rows, heads, -1).float()
    low, high = q.chunk(2, dim=-1)
    y = q * cos.view(rows, 1, -1) + torch.cat((-high, low), -1) * sin.view(rows, 1, -1)
    return {"y": y.to(x.dtype).view(rows, heads, 2, -1)}


def cross_entropy(x: Tensor, w: Tensor, target: Tensor) -> Tensors:
    return {"loss": F.cross_entropy((x @ w.T).float(), target, reduction="none")}


def loss_above_guessing(inputs: Tensors, loss: Tensor) -> Tensor:
    """Most of a random model's loss is log N, which would hide errors in the rest."""
    return loss - math.log(len(inputs["w"]))


def nearest(x: Tensor, w: Tensor, norm: Tensor) -> Tensors:
    return {"label": (norm - 2 * (x @ w.T).float()).argmin(1)}


def distance_to_label(inputs: Tensors, label: Tensor) -> Tensor:
    """Either side of a near-tie gives nearly the same distance. A label out of range gives NaN."""
    x, w, norm = inputs["x"], inputs["w"], inputs["norm"]
    inside = label.clamp(0, len(w) - 1)
    distance = norm[inside] - 2 * (x * w[inside]).sum(1)
    return torch.where(label == inside, distance, math.nan)


def post_norm(x: Tensor, w: Tensor, bias: Tensor, r: Tensor, **norm: Tensor) -> Tensors:
    return layer_norm(F.linear(x, w, bias) + r, **norm)


def classifier(x: Tensor, w: Tensor) -> Tensors:
    return softmax(x @ w.T)


def mlp(x: Tensor, w: Tensor, down: Tensor) -> Tensors:
    return residual(swiglu(x, w)["y"], down, x)


def narrow_mlp(x: Tensor, w: Tensor, bias: Tensor, down: Tensor, last: Tensor) -> Tensors:
    return {"y": F.linear(F.gelu(F.linear(x, w, bias)), down, last) + x}


def pointwise(x: Tensor, r: Tensor) -> Tensors:
    return {"y": F.silu(x) * r}


def rms_norm(x: Tensor, gamma: Tensor) -> Tensors:
    return {"y": F.rms_norm(x, gamma.shape, gamma, 1e-6)}


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    return {"y": F.layer_norm(x, gamma.shape, gamma, beta, 1e-5)}


def softmax(x: Tensor) -> Tensors:
    return {"y": x.softmax(1)}


def column_sums(x: Tensor) -> Tensors:
    return {"y": x.sum(0, dtype=torch.float32)}


def transpose(x: Tensor) -> Tensors:
    return {"y": x.T.contiguous()}


def total(x: Tensor) -> Tensors:
    return {"y": x.sum(dtype=torch.float32)}
