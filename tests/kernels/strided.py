"""Guarded tensors of any rank, with any strides."""

import math

import dtypes
import machine
import numpy as np
from machine import POISON, Memory
from placement import GUARD, Tensor


def packed_strides(shape):
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


class Strided(Tensor):
    """Strides and offsets count elements. Without strides it is packed, without values poison."""

    def __init__(self, dtype, shape, values=None, strides=None, offset=0):
        self.name, self.dtype, self.shape = f"a {dtype}{list(shape)}", dtype, shape
        self.element, self.given_strides = dtypes.element_bytes(dtype), strides
        self.pitches = [self.element * stride for stride in strides or packed_strides(shape)]
        last = sum((size - 1) * pitch for size, pitch in zip(shape, self.pitches, strict=True))
        self.span = last + self.element if all(shape) else 0
        self.memory = Memory(GUARD + offset * self.element + self.span + GUARD)
        self.address = self.memory.address + GUARD + offset * self.element
        self.write(values)

    def strides(self):
        return self.given_strides

    def windows(self):
        return [(self.address - GUARD, GUARD + self.span + GUARD, None)]

    def elements(self, window, rows):
        return np.ndarray(self.shape, dtypes.STORAGE[self.dtype], window, GUARD, self.pitches)

    def write(self, values):
        ((address, size, rows),) = self.windows()
        window = np.full(size, POISON, np.uint8)
        if values is not None:
            self.elements(window, rows)[...] = dtypes.encode(self.dtype, values)
        machine.upload(address, window)

    def raw(self):
        return self.read_window(*self.windows()[0])


def holding(dtype, values, strides=None):
    return Strided(dtype, values.shape, values, strides)
