"""Checks a linear layer with cross-entropy, forward and backward, and on a GPU times it."""

import argparse
import sys
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from racing import Block, check, print_times, race
from torch import Tensor

import evtc

KERNELS = """
fn losses(v, target, V) = max(v, V) - v[V=target] + log(sum(exp(v - max(v, V)), V))

kernel repeats(x: bf16[M, K], w: bf16[V, K], target: i64[M]) -> (loss: f32[]) {
  loss = mean(losses(x @ w, target, V), M)
}

# The backward pass reads an output rather than repeat it.
kernel keeps(x: bf16[M, K], w: bf16[V, K], target: i64[M]) -> (loss: f32[], logits: bf16[M, V]) {
  logits = bf16(x @ w)
  loss = mean(losses(logits, target, V), M)
}

# What `evtc grad` makes of `keeps`, edited so that the logits' gradient can take their place.
kernel forward(x: bf16[M, K], w: bf16[V, K], target: i64[M])
    -> (loss: f32[], logits: bf16[M, V], top: f32[M], total: f32[M]) {
  logits = bf16(x @ w)
  top = max(logits, V)
  total = sum(exp(logits - top), V)
  loss = mean(losses(logits, target, V), M)
}

kernel to_gradient(dloss: f32[], logits: bf16[M, V], top: f32[M], total: f32[M], target: i64[M])
    -> (dlogits: bf16[M, V]) {
  dlogits = dloss / M / total * exp(logits - top) - where(target == index(V), dloss / M, 0)
}

kernel backward(dlogits: bf16[M, V], x: bf16[M, K], w: bf16[V, K])
    -> (dx: bf16[M, K], dw: bf16[V, K]) {
  dx = dlogits @ w
  dw = dlogits @ x
}
"""

repeats, keeps, forward, to_gradient, backward = (
    evtc.compile(KERNELS, kernel=name, dynamic=())
    for name in ("repeats", "keeps", "forward", "to_gradient", "backward")
)


class Size(NamedTuple):
    tokens: int
    words: int
    width: int


LLAMA_1B, SMALL = Size(4096, 128256, 2048), Size(70, 520, 72)


def plain_loss(x: Tensor, w: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, w).float(), target)


def loss_of_kept_logits(x: Tensor, w: Tensor, target: Tensor) -> Any:
    return keeps(x, w, target)[0]


class Overwrites(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Autograd sees the logits change, and so refuses a second backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, target: Tensor) -> Any:
        loss, *saved = forward(x, w, target)
        ctx.save_for_backward(x, w, target, *saved)
        return loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        x, w, target, logits, top, total = ctx.saved_tensors
        dlogits = to_gradient(grads[0], logits, top, total, target, out=logits)
        return *backward(dlogits, x, w), None


class Problem:
    """The same random values for any dtype."""

    def __init__(self, size: Size, device: str, dtype: torch.dtype) -> None:
        torch.manual_seed(0)
        x = torch.randn(size.tokens, size.width, device=device)
        w = torch.randn(size.words, size.width, device=device) * size.width**-0.5
        self.leaves = [leaf.bfloat16().to(dtype).requires_grad_() for leaf in (x, w)]
        self.target = torch.randint(size.words, (size.tokens,), device=device)
        self.labels = ["loss", "grad x", "grad w"]

    def step(self, block: Block) -> list[Tensor]:
        loss = block(*self.leaves, self.target)
        return [loss.detach(), *torch.autograd.grad(loss, self.leaves)]


def peak_bytes(block: Block, problem: Problem) -> int:
    """During a step, beyond its inputs and their gradients."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = problem.step(block)
    return int(torch.cuda.max_memory_allocated() - before - sum(r.nbytes for r in results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of 40 steps for each form")
    rounds = parser.parse_args().rounds
    device, size = ("cuda", LLAMA_1B) if torch.cuda.is_available() else ("cpu", SMALL)
    backend = "inductor" if device == "cuda" else "aot_eager"  # the CPU's is slow to build
    blocks: dict[str, Block] = {
        "eager": plain_loss,
        "torch.compile": torch.compile(plain_loss, fullgraph=True, backend=backend),
        "evtc, repeats": repeats,
        "evtc, keeps": loss_of_kept_logits,
        "evtc, overwrites": Overwrites.apply,
    }
    problem = Problem(size, device, torch.bfloat16)
    if not check(blocks, problem, Problem(size, device, torch.float32).step(plain_loss)):
        sys.exit("some are further off than bf16 explains")
    if device == "cpu":
        print("There is no GPU, so this was a small layer on the simulator, and is not timed.")
        return

    print(f"\nforward and backward, {size}, on {torch.cuda.get_device_name()}")
    print_times(race(blocks, problem, rounds))
    print("\npeak memory, beyond the inputs and their gradients")
    for name, block in blocks.items():
        peak = peak_bytes(block, problem)
        copies = peak / (2 * size.tokens * size.words)
        print(f"{name:24} {peak / 1e9:6.2f} GB, {copies:.2f} copies of the bf16 logits")


if __name__ == "__main__":
    main()
