"""The examples whose matmuls are chained, called from PyTorch and trained."""

import pytest
import torch
from programs import ROOT
from tensors import DEVICE

import evtc

pytestmark = pytest.mark.filterwarnings("error::evtc.CompileWarning")


def normal(*shape, scale=1.0):
    generator = torch.Generator().manual_seed(sum(shape))
    return (scale * torch.randn(shape, generator=generator)).to(DEVICE, torch.bfloat16)


def attention():
    """The heads are views of one projection."""

    def reference(q, k, v):
        hidden = torch.ones(37, 37, dtype=torch.bool, device=DEVICE).triu(1)
        scores = (q @ k[:, :, None].mT / 128**0.5).masked_fill(hidden, -torch.inf)
        return scores.softmax(-1) @ v[:, :, None]

    heads = normal(2, 37, 2, 6, 128).permute(0, 2, 3, 1, 4)
    return reference, [heads[:, :, :4], heads[:, :, 4], heads[:, :, 5]]


def narrow_mlp():
    def reference(x, up, b, down):
        return torch.nn.functional.gelu(x @ up.T + b) @ down.T + x

    up = normal(200, 128, scale=0.1)
    return reference, [normal(3, 50, 128), up, normal(200), up.T.flip(0).contiguous()]


def assert_near(found, expected):
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("example", [attention, narrow_mlp])
def test_it_agrees_with_pytorch(example, trains):
    reference, inputs = example()
    inputs = [tensor.detach().requires_grad_(trains) for tensor in inputs]
    y = evtc.compile(ROOT / f"examples/{example.__name__}.evt")(*inputs)
    y = y[0] if isinstance(y, tuple) else y
    expected = reference(*(tensor.double() for tensor in inputs))
    assert_near(y, expected)
    if trains:
        dy = normal(*y.shape)
        gradients = (torch.autograd.grad(out, inputs, dy.to(out.dtype)) for out in (y, expected))
        for found, wanted in zip(*gradients, strict=True):
            assert_near(found, wanted)
