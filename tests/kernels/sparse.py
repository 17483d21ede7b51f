"""2:4 sparse operands in torchao's format, packed by NumPy and sharing no code with evtc."""

import math

import dtypes
import numpy as np
from strided import Strided

GROUP, ROW_UNIT, SLAB, SLAB_ROWS = 4, 32, 128, 64

# A group's two kept positions, as i0 | i1 << 2, by the bit mask of its non-zeros.
NIBBLES = np.array([0x0, 0xC, 0xD, 0x4, 0xE, 0x8, 0x9, -1, 0xC, 0xC, 0xD, -1, 0xE, -1, -1, -1])


def round_up(value, unit):
    return -(-value // unit) * unit


def pruned(values, seed=0):
    """Each group keeps two positions of its own, drawn at random."""
    groups = values.reshape(*values.shape[:-1], values.shape[-1] // GROUP, GROUP)
    kept = np.random.default_rng(seed).random(groups.shape).argsort() < 2
    return np.where(kept, groups, 0).reshape(values.shape)


def pack(dense):
    """The data and the metadata of a matrix of FP8 bytes."""
    rows, columns = dense.shape
    padded = np.zeros((round_up(rows, SLAB_ROWS), round_up(columns, SLAB)), np.uint8)
    padded[:rows, :columns] = np.where(dense & 0x7F, dense, 0)
    height, width = padded.shape
    groups = padded.reshape(height, width // GROUP, GROUP)
    nibbles = NIBBLES[(groups != 0) @ [1, 2, 4, 8]]
    assert (nibbles >= 0).all(), "a group has more than two non-zeros"
    data = np.take_along_axis(groups, np.stack([nibbles & 3, nibbles >> 2], -1), -1)
    data = data.reshape(height, width // 2)[:rows, : round_up(columns, ROW_UNIT) // 2]
    meta = (nibbles[:, 0::2] | nibbles[:, 1::2] << 4).reshape(height, width // SLAB, SLAB // 8)
    return data, meta.transpose(1, 0, 2).reshape(height, width // 8).astype(np.uint8)


class Sparse(Strided):
    """The compressed data of values that are sparse along their last axis, and its `meta`."""

    def __init__(self, dtype, values, row_gap=0):
        *outer, columns = values.shape
        data, meta = pack(dtypes.encode(dtype, values).reshape(math.prod(outer), columns))
        pitch = data.shape[1] + row_gap
        strides = (*(pitch * int(np.prod(outer[i + 1 :])) for i in range(len(outer))), 1)
        shape = (*outer, data.shape[1])
        super().__init__("u8", shape, data.reshape(shape), strides if row_gap else None)
        self.meta = Strided("u8", meta.shape, meta)
