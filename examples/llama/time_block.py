"""Checks the gradients of fused_block.py and, on a GPU, times it at the size of Llama 3 8B."""

import argparse
import sys
from typing import NamedTuple

import torch
from fused_block import Weights, fused_block, plain_block
from racing import Block, check, print_times, race
from torch import Tensor


class Size(NamedTuple):
    batch: int
    length: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int


LLAMA_8B = Size(batch=2, length=4096, heads=32, kv_heads=8, head_size=128, hidden=14336)
SMALL = Size(batch=2, length=37, heads=4, kv_heads=2, head_size=32, hidden=200)


class Problem:
    """The same random values for any dtype."""

    def __init__(self, size: Size, device: str, dtype: torch.dtype) -> None:
        torch.manual_seed(0)

        def normal(*shape: int, scale: float = 1, mean: float = 0) -> Tensor:
            return (torch.randn(shape, device=device) * scale + mean).bfloat16().to(dtype)

        def linear(outputs: int, inputs: int) -> Tensor:
            return normal(outputs, inputs, scale=inputs**-0.5)

        width, half = size.heads * size.head_size, size.head_size // 2
        self.batch = size.batch
        self.x, self.dy = (normal(size.batch * size.length, width, scale=2) for _ in range(2))
        self.weights = Weights(
            attention_norm=normal(width, scale=0.2, mean=1),
            qkv=linear(width + 2 * size.kv_heads * size.head_size, width),
            out=linear(width, width),
            mlp_norm=normal(width, scale=0.2, mean=1),
            gate_up=linear(2 * size.hidden, width),
            down=linear(width, size.hidden),
        )
        self.labels = ["y", "grad x", *(f"grad {field}" for field in Weights._fields)]
        self.leaves = [leaf.requires_grad_() for leaf in (self.x, *self.weights)]
        positions = torch.arange(size.length, device=device).repeat(size.batch)
        angles = positions[:, None] * 500_000 ** -(torch.arange(half, device=device) / half)
        self.cos, self.sin = angles.cos(), angles.sin()

    def step(self, block: Block) -> list[Tensor]:
        """The result, and then every gradient."""
        y = block(self.x, self.weights, self.cos, self.sin, self.batch)
        return [y.detach(), *torch.autograd.grad(y, self.leaves, self.dy)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="of 40 steps for each block")
    rounds = parser.parse_args().rounds
    device, size = ("cuda", LLAMA_8B) if torch.cuda.is_available() else ("cpu", SMALL)
    backend = "inductor" if device == "cuda" else "aot_eager"  # the CPU's is slow to build
    blocks: dict[str, Block] = {
        "eager": plain_block,
        "torch.compile": torch.compile(plain_block, fullgraph=True, backend=backend),
        "evtc": fused_block,
        "evtc + torch.compile": torch.compile(fused_block, fullgraph=True, backend=backend),
    }
    problem = Problem(size, device, torch.bfloat16)
    if not check(blocks, problem, Problem(size, device, torch.float32).step(plain_block)):
        sys.exit("some are further off than bf16 explains")
    if device == "cpu":
        print("There is no GPU, so this was a small block on the simulator, and is not timed.")
        return

    times = race(blocks, problem, rounds)
    print(f"\nforward and backward, {size.batch} x {size.length} tokens,", end=" ")
    print(f"on {torch.cuda.get_device_name()}")
    print_times(times)


if __name__ == "__main__":
    main()
