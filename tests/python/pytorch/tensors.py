"""Tensors for the tests: on the CPU, and so the simulator, or with EVT_ON=gpu on the GPU."""

import os

import numpy as np
import pytest
import sparse
import torch
from programs import integers

DEVICE = "cuda" if os.environ.get("EVT_ON") == "gpu" else "cpu"

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="runs with EVT_ON=gpu")


def tensor(*shape, dtype=torch.bfloat16):
    return torch.from_numpy(integers(*shape)).to(DEVICE, dtype)


def linear_inputs(m=37, n=24, k=40):
    x, w = tensor(m, k, dtype=torch.half), tensor(n, k, dtype=torch.half)
    return x, w, tensor(n, dtype=torch.float32)


def linear_of(x, w, bias):
    return x.float() @ w.float().T + bias


def residual_inputs(m=37):
    return tensor(m, 16), tensor(600, 16), tensor(m, 600), 2.0


def residual_of(x, w, stream, alpha):
    y = alpha * linear_of(x, w, 0) + stream
    return y.bfloat16(), y.sum(1)


def scaled_inputs():
    g, r = (tensor(*shape, dtype=torch.float32) for shape in [(37, 24), (37,)])
    return *linear_inputs()[:2], g, r, torch.tensor(3.0, device=DEVICE)


def scaled_of(x, w, g, r, s):
    y = linear_of(x, w, 0) * g * s + r[:, None]
    return y, y.amax(1)


def sparse_weight(rows, columns):
    """Dense, and then its data and its metadata."""
    dense, e4m3 = torch.from_numpy(sparse.pruned(integers(rows, columns))), torch.float8_e4m3fn
    parts = sparse.pack(dense.to(e4m3).view(torch.uint8).numpy())
    data, metadata = (torch.from_numpy(np.array(part)).to(DEVICE) for part in parts)
    return dense.to(DEVICE), data.view(e4m3), metadata


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
