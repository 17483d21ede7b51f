"""examples/llama, on a small model of the same architecture with random weights."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from programs import ROOT
from tensors import DEVICE
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.append(str(ROOT / "examples/llama"))

import fused_block
import fused_model
import time_block


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    sizes = {"hidden_size": 192, "intermediate_size": 200, "vocab_size": 328}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2}
    original = LlamaForCausalLM(LlamaConfig(**sizes, **counts, initializer_range=0.1))
    for name, weight in original.named_parameters():
        if "norm" in name:
            torch.nn.init.normal_(weight, 1, 0.2)
    original = original.to(DEVICE, torch.bfloat16).requires_grad_(False).eval()
    return original, fused_model.fuse(copy.deepcopy(original))


@pytest.fixture
def tokens():
    return torch.randint(3, 328, (2, 19), generator=torch.manual_seed(1)).to(DEVICE)


def test_the_logits_are_the_same_with_no_linear_layer_of_pytorch_s(models, tokens, monkeypatch):
    assert fused_model.same_logits(*models, tokens)
    monkeypatch.delattr(torch.nn.functional, "linear")
    assert models[1](tokens).logits.shape == (2, 19, 328)


def test_checkpoints_and_hidden_states_are_as_the_original_s(models, tokens):
    assert models[1].state_dict().keys() == models[0].state_dict().keys()
    expected, found = (model(tokens, output_hidden_states=True).hidden_states for model in models)
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() < 0.04 * b.norm()


def test_one_wrong_weight_is_noticed(models, tokens):
    wrong = copy.deepcopy(models[1])
    wrong.model.layers[1].self_attn.k_proj.weight[:8] *= -1
    assert not fused_model.same_logits(models[0], wrong, tokens)


def test_generating_from_padded_prompts_follows_pytorch(models, tokens):
    mask = torch.ones_like(tokens)
    mask[0, :5] = 0
    options = {"output_logits": True, "return_dict_in_generate": True, "min_new_tokens": 4}
    result = models[1].generate(tokens, attention_mask=mask, max_new_tokens=4, **options)
    for row, padding in enumerate([5, 0]):
        expected = models[0](result.sequences[row : row + 1, padding:-1]).logits[0, -4:].float()
        found = torch.stack(result.logits)[:, row]
        assert (found - expected).norm() < 0.04 * expected.norm()


def output_without_a_gpu(script):
    """In a process of its own, since PyTorch remembers for good whether it has found one."""
    command = sys.executable, ROOT / "examples/llama" / script
    return subprocess.check_output(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, text=True
    )


def test_the_block_s_gradients_are_checked():
    assert "grad gate_up" in output_without_a_gpu("time_block.py")


@pytest.mark.slow
def test_the_loss_s_gradients_are_checked():
    assert "grad w" in output_without_a_gpu("time_loss.py")


def test_what_the_kernels_would_leave_out_is_refused(models):
    adapted = copy.deepcopy(models[0])
    mlp = adapted.model.layers[1].mlp
    mlp.up_proj = type("WithAdapter", (torch.nn.Linear,), {})(192, 200, bias=False)
    with pytest.raises(ValueError, match="adapters must be merged"):
        fused_model.fuse(adapted)


def test_the_block_takes_the_gradient_of_a_sum():
    problem = time_block.Problem(time_block.SMALL, DEVICE, torch.bfloat16)
    problem.dy = problem.dy.new_ones(()).expand_as(problem.dy)
    expanded = problem.step(fused_block.fused_block)
    problem.dy = problem.dy.contiguous()
    torch.testing.assert_close(expanded, problem.step(fused_block.fused_block))


def test_a_wrong_gradient_is_noticed(monkeypatch):
    right = fused_block.finish

    def without_the_residual_s_share(x, *inputs):
        return right(x.detach(), *inputs)

    monkeypatch.setattr(fused_block, "finish", without_the_residual_s_share)
    exact = time_block.Problem(time_block.SMALL, "cpu", torch.float32).step(fused_block.plain_block)
    blocks = {"eager": fused_block.plain_block, "evtc": fused_block.fused_block}
    problem = time_block.Problem(time_block.SMALL, "cpu", torch.bfloat16)
    assert not time_block.check(blocks, problem, exact)
