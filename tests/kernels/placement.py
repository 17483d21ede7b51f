"""Tensors in poisoned device memory, whose padding and surroundings are checked when read."""

from dataclasses import dataclass

import dtypes
import machine
import numpy as np
from machine import POISON, Memory

GUARD = 4096
FAR = 1 << 20  # rows this many bytes apart are guarded one by one


@dataclass
class Placed:
    """An argument with a placement of its own. Strides and offsets count elements."""

    values: object = None  # None leaves the poison
    stride: int | None = None  # by default the least multiple of 16 bytes
    offset: int = 0
    at_end: bool = False  # the tensor's last byte is the last of its allocation


class Tensor:
    """Up to two dimensions, held as `rows` runs of `length` contiguous elements."""

    def __init__(self, name, dtype, shape, col_major, placed):
        self.name, self.dtype, self.shape, self.col_major = name, dtype, shape, col_major
        self.element = dtypes.element_bytes(dtype)
        self.rows, self.length = (1, 1, *(shape[::-1] if col_major else shape))[-2:]
        aligned = -(-self.length * self.element // 16) * 16 // self.element
        self.stride = aligned if placed.stride is None else placed.stride
        self.allocate(placed)
        self.write(placed.values)

    def allocate(self, placed):
        self.span = (max(self.rows - 1, 0) * self.stride + self.length) * self.element
        lead = GUARD + placed.offset * self.element
        self.trail = 0 if placed.at_end else GUARD
        self.memory = Memory(lead + self.span + self.trail, whole_pages=placed.at_end)
        self.address = self.memory.address + (
            self.memory.size - self.span if placed.at_end else lead
        )

    def strides(self):
        """None if the tensor is packed."""
        if len(self.shape) < 2 or self.stride == self.length:
            return None
        return (1, self.stride) if self.col_major else (self.stride, 1)

    def windows(self):
        """The stretches of memory that are watched: address, bytes, and the rows inside."""
        pitch = self.stride * self.element
        if pitch < FAR or self.stride < 2 * self.length:
            return [(self.address - GUARD, GUARD + self.span + self.trail, range(self.rows))]
        size = GUARD + self.length * self.element + GUARD
        return [(self.address - GUARD + r * pitch, size, range(r, r + 1)) for r in range(self.rows)]

    def elements(self, window, rows):
        pitches = (self.stride * self.element, self.element)
        storage = dtypes.STORAGE[self.dtype]
        return np.ndarray((len(rows), self.length), storage, window, GUARD, pitches)

    def write(self, values):
        if values is None:
            for address, size, _ in self.windows():
                machine.poison(address, size)
            return
        encoded = np.broadcast_to(dtypes.encode(self.dtype, values), self.shape)
        encoded = np.atleast_2d(encoded.T if self.col_major else encoded)
        for address, size, rows in self.windows():
            window = np.full(size, POISON, np.uint8)
            self.elements(window, rows)[...] = encoded[rows.start : rows.stop]
            machine.upload(address, window)

    def read_window(self, address, size, rows):
        window = machine.download(address, size)
        elements = self.elements(window, rows)
        found = elements.copy()
        elements.view(f"u{self.element}")[...] = 256**self.element - 1
        if window.min() != POISON:
            strays = np.flatnonzero(window != POISON) + (address - self.address)
            raise AssertionError(f"written outside {self.name}, at bytes {strays} from its start")
        return found

    def raw(self):
        found = np.concatenate([self.read_window(*window) for window in self.windows()])
        return (found.T if self.col_major else found).reshape(self.shape)

    def read(self):
        return dtypes.decode(self.dtype, self.raw())

    def is_untouched(self):
        return set(self.raw().tobytes()) <= {POISON}
