"""2:4 sparse FP8 matrices, and torchao's SPARSE_2D_DATA_2D_METADATA format."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

# The two positions that a group stores, as first | second << 2, by the bit mask of its non-zeros.
NIBBLES = (0x0, 0xC, 0xD, 0x4, 0xE, 0x8, 0x9, 0x0, 0xC, 0xC, 0xD, 0x0, 0xE)
SLAB_COLUMNS, SLAB_ROWS = 128, 64


def prune(dense: Tensor) -> Tensor:
    """Zeroes a random two of every four bytes of a row, in place."""
    pairs = itertools.combinations(range(4), 2)
    patterns = [[position in pair for position in range(4)] for pair in pairs]
    masks = torch.tensor(patterns, dtype=torch.uint8, device=dense.device)
    choice = torch.randint(len(masks), (len(dense), dense.shape[1] // 4), device=dense.device)
    dense.view(torch.uint8).mul_(masks[choice].flatten(1))
    return dense


def pack(dense: Tensor) -> tuple[Tensor, Tensor]:
    """The data and the metadata, as bytes."""
    rows, columns = dense.shape
    bits = dense.view(torch.uint8)
    bits = bits * (bits != 0x80)  # -0 is stored as 0
    groups = F.pad(bits, (0, -columns % SLAB_COLUMNS, 0, -rows % SLAB_ROWS)).unflatten(1, (-1, 4))
    occupied = ((groups != 0) * torch.tensor([1, 2, 4, 8], device=dense.device)).sum(-1)
    nibbles = torch.tensor(NIBBLES, device=dense.device)[occupied]
    data = groups.gather(-1, torch.stack([nibbles % 4, nibbles // 4], -1)).flatten(1)
    meta = (nibbles[:, 0::2] + 16 * nibbles[:, 1::2]).to(torch.uint8)
    slabs = meta.unflatten(1, (-1, SLAB_COLUMNS // 8)).transpose(0, 1)
    stored = (columns + -columns % 32) // 2
    return data[:rows, :stored].contiguous(), slabs.contiguous().view(meta.shape)
