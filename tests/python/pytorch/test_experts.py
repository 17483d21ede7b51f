"""evtc as the experts of transformers' own layers, which are small and have random weights."""

import copy
import subprocess
import sys

import pytest
import torch
import transformers
from tensors import DEVICE, assert_same
from transformers.activations import ACT2FN
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock
from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts
from transformers.models.openai_privacy_filter.modeling_openai_privacy_filter import (
    OpenAIPrivacyFilterExperts,
)
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts, Qwen3MoeSparseMoeBlock

import evtc
from evtc._formula import Formula

# A note would say that some layout has lost TMA.
pytestmark = pytest.mark.filterwarnings("error::evtc.CompileWarning")

TOKENS, WIDTH, INNER, EXPERTS, CHOICES = 70, 72, 40, 8, 2

evtc.register_experts()


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def made(
    kind,
    dtype=torch.bfloat16,
    width=WIDTH,
    inner=INNER,
    experts=EXPERTS,
    choices=CHOICES,
    **options,
):
    """Each model has its own names for the sizes."""
    config = transformers.PretrainedConfig(
        hidden_size=width,
        num_experts_per_tok=choices,
        **dict.fromkeys(["intermediate_size", "moe_intermediate_size"], inner),
        **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], experts),
        **{"hidden_act": "silu", "mlp_hidden_act": "relu2", "moe_latent_size": None},
        **{"norm_topk_prob": True, "router_jitter_noise": 0},
        experts_implementation="evtc",
    )
    config.update(options)
    module = kind(config)
    for weight in module.parameters():
        weight.normal_(std=width**-0.5)
    return module.to(DEVICE, dtype).eval()


def run_by(name, experts, dtype=None):
    twin = copy.deepcopy(experts).to(dtype)
    twin.config._experts_implementation = name
    return twin


def routed(dtype=torch.bfloat16, tokens=TOKENS):
    x = 4 * torch.randn(tokens, WIDTH, device=DEVICE)  # enough for some gates to be clamped
    share, choice = torch.rand(tokens, EXPERTS, device=DEVICE).topk(CHOICES)
    return x.to(dtype), choice, share.to(dtype)


def assert_as_close(found, experts, x, choice, share, peer="eager"):
    """To float32, as transformers' own is in the same dtype, and with no stray element."""
    exact = run_by(peer, experts, torch.float32)(x.float(), choice, share.float())
    theirs = run_by(peer, experts)(x, choice, share)
    assert found.dtype == theirs.dtype and found.numel() == theirs.numel()
    ours, own = (y.reshape(exact.shape) - exact for y in (found, theirs))
    print(f"evtc {ours.norm() / exact.norm():.1e}, {peer} {own.norm() / exact.norm():.1e}")
    assert ours.norm() <= own.norm()
    assert ours.abs().max() <= 2 * own.abs().max()


@pytest.mark.skipif(DEVICE == "cpu", reason="needs EVT_ON=gpu")
@pytest.mark.parametrize(
    "kind, width, inner, experts, choices",
    [(Qwen3MoeSparseMoeBlock, 2048, 768, 128, 8), (MixtralSparseMoeBlock, 4096, 14336, 8, 2)],
    ids=["Qwen3-30B-A3B", "Mixtral-8x7B"],
)
def test_layers_at_full_size(kind, width, inner, experts, choices):
    with torch.device(DEVICE):
        layer = made(kind, width=width, inner=inner, experts=experts, choices=choices)
    for tokens in 16, 4096:
        x = torch.randn(1, tokens, width, device=DEVICE).bfloat16()
        _, share, choice = layer.gate(x)
        assert_as_close(layer(x), layer.experts, x[0], choice, share)


@pytest.mark.parametrize("kind", [Qwen3MoeSparseMoeBlock, MixtralSparseMoeBlock])
def test_whole_layers(kind):
    layer, x = made(kind), torch.randn(2, TOKENS // 2, WIDTH, device=DEVICE).bfloat16()
    _, share, choice = layer.gate(x)
    assert_as_close(layer(x), layer.experts, x.flatten(0, 1), choice, share)


@pytest.mark.parametrize("kind", [Qwen3MoeSparseMoeBlock, MixtralSparseMoeBlock])
@pytest.mark.parametrize("used", [[5], [1, 7]], ids=["one expert", "most empty"])
def test_lopsided_routings(kind, used):
    layer, (x, choice, _) = made(kind), routed()
    choice, share = torch.tensor(used, device=DEVICE)[choice % len(used)], layer.gate(x)[1]
    assert_as_close(layer.experts(x, choice, share), layer.experts, x, choice, share)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(GptOssExperts, torch.bfloat16), (NemotronHExperts, torch.float16)],
    ids=["interleaved, transposed and biased", "no gate"],
)
def test_layouts_with_ids_of_other_ranks(kind, dtype):
    experts, (x, choice, share) = made(kind, dtype), routed(dtype)
    foreign = choice % 3 == 0
    inputs = x, choice.masked_fill(foreign, EXPERTS), share.masked_fill(foreign, 0)
    assert_as_close(experts(*inputs), experts, *inputs, peer="batched_mm")


def test_transposed_halves():
    experts, inputs = made(OpenAIPrivacyFilterExperts), routed()
    assert_as_close(experts(*inputs), experts, *inputs, peer="batched_mm")


def test_compiled_layers_follow_their_own_gates():
    experts, inputs = made(GptOssExperts), routed()
    compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*inputs), experts(*inputs))
    layer, inputs = made(Qwen3MoeExperts), routed()
    assert_same(torch.compile(layer, fullgraph=True, backend="aot_eager")(*inputs), layer(*inputs))
    experts.limit = 0.5
    assert_same(compiled(*inputs), experts(*inputs))


def test_autocast_rounds_the_input():
    experts, (x, choice, share) = made(Qwen3MoeExperts), routed()
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_same(experts(x.float(), choice, share), experts(x, choice, share).float())


def test_every_activation_without_parameters_is_translated():
    names = sorted(set(ACT2FN) - {"prelu", "xielu"})
    outputs = ", ".join(f"y{place}: f32[N]" for place in range(len(names)))
    lines = [f"y{place} = {ACT2FN[name](Formula('h')).text}" for place, name in enumerate(names)]
    kernel = evtc.compile("\n".join([f"kernel all(h: f32[N]) -> ({outputs}) {{", *lines, "}"]))
    h = torch.linspace(-30, 30, 601, device=DEVICE)
    for name, found in zip(names, kernel(h), strict=True):
        expected = ACT2FN[name](h.double()).float()
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6, msg=name)


def updating(gate_up):
    gate, up = gate_up.chunk(2, dim=-1)
    same = gate
    gate += 1
    return same * up


@pytest.mark.parametrize(
    ("gate", "reason"),
    [
        (lambda h: h.chunk(2, -1)[0].softmax(-1), "softmax"),
        (lambda h: torch.cumsum(h.chunk(2, -1)[0], 1), "cumsum"),
        (lambda h: h.chunk(2, -1)[0] * h[:, ::2], "split in different ways"),
        (lambda h: h.chunk(2)[0], "2 chunks along dimension 0"),
        (lambda h: h[..., :INNER], "a subscript"),
        (lambda h: h[..., ::2] * torch.ones(INNER), "a tensor of its own"),
        (lambda h: torch.add(*h.chunk(2, -1), alpha=2), "an option of add"),
        (lambda h: h[..., ::2] if h.abs() else h[..., 1::2], "a branch"),
        (lambda h: h, "one value for each"),
        (updating, "in place"),
    ],
)
def test_a_gate_that_has_no_translation_is_refused(gate, reason):
    experts = made(Qwen3MoeExperts)
    experts._apply_gate = gate
    with pytest.raises(NotImplementedError, match=f"cannot run Qwen3MoeExperts: .*{reason}"):
        experts(*routed())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Qwen3MoeExperts, GptOssExperts])
def test_gradients_are_about_as_close_to_float32_as_transformers_own(kind):
    experts, (x, choice, share) = made(kind), routed()
    dy = torch.randn_like(x)

    @torch.enable_grad()
    def gradients(module, dtype):
        tokens, shares = (leaf.to(dtype, copy=True).requires_grad_() for leaf in (x, share))
        y = module(tokens, choice, shares)
        return torch.autograd.grad(y, [tokens, shares, *module.parameters()], dy.to(dtype))

    exact = gradients(run_by("batched_mm", experts, torch.float32), torch.float32)
    theirs = gradients(run_by("batched_mm", experts), x.dtype)
    for found, own, wanted in zip(gradients(experts, x.dtype), theirs, exact, strict=True):
        assert (found - wanted).norm() <= 1.5 * (own - wanted).norm()


def test_dtypes_and_learned_activations_are_refused():
    x, choice, share = routed()
    experts = made(Qwen3MoeExperts)
    with pytest.raises(NotImplementedError, match=r"its input is torch\.float32"):
        experts(x.float(), choice, share)
    with pytest.raises(NotImplementedError, match=r"its weights are torch\.float32"):
        experts.float()(x.float(), choice, share)
    with pytest.raises(NotImplementedError, match="prelu"):
        made(Qwen3MoeExperts, hidden_act="prelu")(x, choice, share)


def test_importing_evtc_imports_neither_library():
    script = "import sys, evtc; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
