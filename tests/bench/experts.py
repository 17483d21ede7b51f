"""The workloads whose weights are picked by row: their inputs, and their forms in PyTorch.

A layer's shape is that of its first product: a row for each token and choice, by gate and up, by D.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import inputs
import torch
import torch.nn.functional as F
from quantised import BLOCK, blockwise_reference
from results import Shape
from tensors import Tensors, allocate, normal
from torch import Tensor

GROUPS = 8
# Of every eight experts, a routing with most of them empty uses one.
SPARED = 8
# The rows of each group, against an even share. `_scaled_mm` needs a multiple of 4.
GROUP_SHARES, GROUP_ROWS = (1.1, 0.85, 1.0, 1.2, 0.8, 1.05, 0.95, 1.05), 4

# ---- Routings: from each token's scores to its choices ----


def uneven(scores: Tensor, choices: int) -> Tensor:
    return scores.topk(choices).indices


def one_expert(scores: Tensor, choices: int) -> Tensor:
    return torch.full_like(uneven(scores, choices), scores.shape[1] // 2)


def mostly_empty(scores: Tensor, choices: int) -> Tensor:
    return SPARED * uneven(scores[:, ::SPARED], choices)


# ---- A whole layer ----


@dataclass(frozen=True)
class Layer:
    choices: int
    experts: int
    route: Callable[[Tensor, int], Tensor] = uneven

    def sizes(self, shape: Shape) -> dict[str, int]:
        tokens = shape.M // self.choices
        return {"T": tokens, "A": self.choices, "E": self.experts, "I": shape.N // 2, "D": shape.K}

    def inputs(self, shape: Shape) -> Tensors:
        tokens, inner = shape.M // self.choices, shape.N // 2
        scores = normal(tokens, self.experts, dtype=torch.float32)
        scores += normal(self.experts, dtype=torch.float32, scale=0.5)
        choice = self.route(scores, self.choices)
        return {
            "x": normal(tokens, shape.K),
            "choice": allocate(choice.shape, torch.int32, alignment=4).copy_(choice),
            "gate": allocate(choice.shape, torch.float32, alignment=4).copy_(
                scores.gather(1, choice).softmax(1)
            ),
            "up": inputs.weights(shape, self.experts, 2, inner),
            "down": normal(self.experts, shape.K, inner, scale=inner**-0.5),
        }


def gated(h: Tensor) -> Tensor:
    gate, up = h.chunk(2, dim=1)
    return F.silu(gate) * up


def layer(x: Tensor, choice: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensors:
    ids, order = choice.flatten().sort()
    experts = torch.arange(len(up), dtype=ids.dtype, device=x.device)
    ends = torch.searchsorted(ids, experts, right=True, out_int32=True)
    h = torch._grouped_mm(x[order // choice.shape[1]], up.flatten(1, 2).mT, ends)
    rows = torch._grouped_mm(gated(h), down.mT, ends)
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    return {"y": (rows[places.view_as(choice)] * gate[..., None]).sum(1).to(x.dtype)}


def layer_reference(x: Tensor, choice: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensors:
    y = torch.zeros_like(x)
    for expert in range(len(up)):
        token, rank = torch.where(choice == expert)
        rows = gated(x[token] @ up[expert].flatten(0, 1).T) @ down[expert].T
        y.index_add_(0, token, rows * gate[token, rank, None])
    return {"y": y}


def sorted_routing(choice: Tensor, experts: int) -> Tensors:
    """Each row's token, in the order of the experts, and the bounds of each expert's rows."""
    ids, order = choice.flatten().sort(stable=True)
    numbers = torch.arange(experts + 1, dtype=ids.dtype, device=ids.device)
    bounds = torch.searchsorted(ids, numbers, out_int32=True)
    return {"tokens": (order // choice.shape[1]).int(), "bounds": bounds}


def rows_reference(x: Tensor, choice: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensors:
    """The two products alone: rows in the order of `sorted_routing`, neither weighted nor added."""
    chosen = (x[torch.where(choice == expert)[0]] for expert in range(len(up)))
    operands = zip(chosen, up.flatten(1, 2), down, strict=True)
    return {"y": torch.cat([gated(rows @ first.T) @ second.T for rows, first, second in operands])}


# ---- Block-scaled FP8 on sorted rows ----


def fp8_sizes(shape: Shape) -> dict[str, int]:
    return {"E": GROUPS, "B": shape.N // BLOCK, "N": BLOCK, "G": shape.K // BLOCK}


def fp8_inputs(shape: Shape) -> Tensors:
    blocks, runs = shape.N // BLOCK, shape.K // BLOCK
    fractions = torch.tensor(GROUP_SHARES, dtype=torch.float64).cumsum(0) / GROUPS
    ends = (fractions * shape.M / GROUP_ROWS).round() * GROUP_ROWS
    return {
        "x": inputs.fp8(shape.M, runs, BLOCK),
        "x_scale": inputs.scales(shape.M, runs),
        "ends": allocate([GROUPS], torch.int32).copy_(ends),
        "w": inputs.fp8(GROUPS, blocks, BLOCK, runs, BLOCK),
        "w_scale": inputs.scales(GROUPS, blocks, runs, mean=shape.K**-0.5),
    }


def fp8_groups(
    x: Tensor, x_scale: Tensor, ends: Tensor, w: Tensor, w_scale: Tensor
) -> Iterator[tuple[slice, Tensors]]:
    """Each group's rows, and its inputs as `fp8_blockwise` has them. This waits for the GPU."""
    bounds = [0, *ends.tolist()]
    for group, rows in enumerate(map(slice, bounds, bounds[1:])):
        scales = {"x_scale": x_scale[rows].T.contiguous(), "w_scale": w_scale[group].contiguous()}
        yield rows, {"x": x[rows], "w": w[group], **scales}


def fp8_reference(**tensors: Tensor) -> Tensors:
    return {"y": torch.cat([blockwise_reference(**each)["y"] for _, each in fp8_groups(**tensors)])}
