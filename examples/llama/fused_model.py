"""Swaps every linear layer of a Hugging Face Llama for fused evt kernels.

Checks the logits of one forward pass, and then answers the prompt.
"""

import argparse
import copy
import sys
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

import evtc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "What is the capital of France?"

KERNELS = """
# The first half of a head turns with the second.
fn rotate(head, cos, sin, P) = stack(P, head[P=0] * cos - head[P=1] * sin,
                                        head[P=1] * cos + head[P=0] * sin)

kernel qkv(x: bf16[B, S, K], wq: bf16[H, P=2, D, K], wk: bf16[G, P, D, K], wv: bf16[G, P, D, K],
           cos: bf16[B, S, D], sin: bf16[B, S, D])
    -> (q: bf16[B, S, H, P, D], k: bf16[B, S, G, P, D], v: bf16[B, S, G, P, D]) {
  q = rotate(x @ wq, cos, sin, P)
  k = rotate(x @ wk, cos, sin, P)
  v = x @ wv
}

# RMSNorm's scale needs a whole row, but it commutes with the next product, which applies it.
kernel residual_norm(x: bf16[B, S, K], w: bf16[N, K], stream: bf16[B, S, N], gamma: bf16[N],
                     eps: f32) -> (h: bf16[B, S, N], scaled: bf16[B, S, N], rstd: f32[B, S]) {
  h = x @ w + stream
  scaled = h * gamma
  rstd = rsqrt(mean(h * h, N) + eps)
}

kernel swiglu(x: bf16[B, S, K], rstd: f32[B, S], w_gate: bf16[N, K], w_up: bf16[N, K])
    -> (y: bf16[B, S, N]) {
  y = silu(x @ w_gate * rstd) * (x @ w_up * rstd)
}

kernel residual(x: bf16[B, S, K], w: bf16[N, K], stream: bf16[B, S, N]) -> (y: bf16[B, S, N]) {
  y = x @ w + stream
}

kernel logits(x: bf16[B, S, K], w: bf16[V, K]) -> (y: bf16[B, S, V]) { y = x @ w }
"""

# One build of each serves a prompt of any length, and then the tokens that follow it.
qkv, residual_norm, swiglu, residual, logits = (
    evtc.compile(KERNELS, kernel=name, dynamic=["S"])
    for name in ("qkv", "residual_norm", "swiglu", "residual", "logits")
)


class FusedLayer(LlamaDecoderLayer):  # type: ignore[misc, unused-ignore]
    """A decoder layer in four calls, on the weights of the original."""

    def attend(self, x: Tensor, angles: list[Tensor], mask: Tensor | None, cache: Any) -> Any:
        attention = self.self_attn
        half = attention.head_dim // 2
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        weights = (linear.weight.unflatten(0, (-1, 2, half)) for linear in projections)
        cos, sin = (angle[..., :half].expand(len(x), -1, -1) for angle in angles)
        q, k, v = (heads.flatten(3).transpose(1, 2) for heads in qkv(x, *weights, cos, sin))
        if cache is not None:
            k, v = cache.update(k, v, attention.layer_idx)
        mixed, _ = sdpa_attention_forward(attention, q, k, v, mask, scaling=attention.scaling)
        return mixed.flatten(2)

    def forward(
        self,
        stream: Tensor,
        position_embeddings: list[Tensor],
        attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        **_: Any,
    ) -> Any:
        mlp, norm = self.mlp, self.post_attention_layernorm
        x = self.input_layernorm(stream)
        mixed = self.attend(x, position_embeddings, attention_mask, past_key_values)
        stream, scaled, rstd = residual_norm(
            mixed, self.self_attn.o_proj.weight, stream, norm.weight, norm.variance_epsilon
        )
        gated = swiglu(scaled, rstd, mlp.gate_proj.weight, mlp.up_proj.weight)
        return residual(gated, mlp.down_proj.weight, stream)


class FusedHead(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, linear: Any) -> None:
        super().__init__()
        self.weight = linear.weight

    def forward(self, x: Tensor) -> Any:
        return logits(x, self.weight)


def fuse(model: Any) -> Any:
    """Changes the model, which is then for inference only."""
    config = model.config
    if (config.model_type, config.hidden_act) != ("llama", "silu"):
        raise ValueError("the model must be a Llama with SwiGLU")
    if config.attention_bias or config.mlp_bias:
        raise ValueError("the model's linear layers must have no biases")
    projections = [layer for name, layer in model.named_modules() if name.endswith("_proj")]
    if any(type(layer) is not nn.Linear for layer in [*projections, model.lm_head]):
        raise ValueError("the kernels read only weights, so adapters must be merged into them")
    model.set_attn_implementation("sdpa")
    for layer in model.model.layers:
        layer.__class__ = FusedLayer  # which keeps its hooks, and its names in a checkpoint
    model.lm_head = FusedHead(model.lm_head)
    return model.requires_grad_(False)


def same_logits(original: Any, fused: Any, tokens: Tensor) -> bool:
    """bf16 accuracy is what PyTorch's own bf16 model attains, against the model in float32."""
    exact = copy.deepcopy(original).float()(tokens).logits
    errors = {}
    for name, model in {"PyTorch": original, "evtc": fused}.items():
        found = model(tokens).logits.float()
        errors[name] = float((found - exact).norm() / exact.norm())
        same = int((found.argmax(-1) == exact.argmax(-1)).sum())
        print(f"{name:8} is {errors[name]:.2%} from float32's logits,", end=" ")
        print(f"and picks its token at {same} of {tokens.numel()} places")
    return errors["evtc"] <= 1.5 * errors["PyTorch"]


@torch.no_grad()  # type: ignore[untyped-decorator, unused-ignore]
def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, help="at most: 100 on a GPU, 0 on the simulator")
    parser.set_defaults(tokens=100 if device == "cuda" else 0)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    original = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    fused = fuse(copy.deepcopy(original.to(device)))
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    tokens = prompt.to(device).input_ids
    if not same_logits(original, fused, tokens):
        sys.exit("the logits are further off than bf16 explains")
    if arguments.tokens:
        answer = fused.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)
        print(tokenizer.decode(answer[0, tokens.shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    main()
