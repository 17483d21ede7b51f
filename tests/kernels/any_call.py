"""Arguments for any example, made up from its signature.

As a script, for compute-sanitizer: any_call.py RUNTIME SCALES FOLDER... launches each built example
at the first SCALES scales.
"""

import math
import re
import sys
from pathlib import Path

import dtypes
import machine
import numpy as np
from calls import Kernel
from sparse import Sparse, pruned, round_up
from strided import Strided, packed_strides

# The rows, columns and terms of a product. On an H100 they call for each of the compiler's tiles,
# and the last gives every block several.
GPU_SCALES = [(139, 331, 544), (715, 1291, 160), (1499, 1291, 96), (4099, 3083, 288)]
SCALES = GPU_SCALES if machine.GPU else [(75, 40, 96)]
POOL = 4093


class Bare(Strided):
    """The whole of its allocation, so that a sanitizer sees the first byte outside."""

    def __init__(self, dtype, shape, strides):
        self.dtype, self.shape, self.given_strides = dtype, shape, strides
        self.element = dtypes.element_bytes(dtype)
        self.pitches = [self.element * stride for stride in strides]
        self.span = self.bytes_of(1 + int(np.dot(np.subtract(shape, 1), strides)))
        self.memory = machine.Memory(self.span)
        self.address = self.memory.address
        machine.poison(self.address, self.span)

    def raw(self):
        found = dtypes.unpacked(self.dtype, machine.download(self.address, self.span))
        return np.ndarray(self.shape, dtypes.STORAGE[self.dtype], found, 0, self.pitches)


def kernel_in(folder):
    return Kernel(folder, re.search(r"^kernel (\w+)", (folder / "k.evt").read_text(), re.M)[1])


def source_of(kernel):
    return (kernel.folder / "k.evt").read_text()


def sizes_for(kernel, scale):
    """The operands are the first tensor and the next, of its dtype if there is one. Of a side's
    names, the last open one grows."""
    first, *rest = (parameter for parameter in kernel.inputs if parameter.dims)
    rest = rest or [first]
    x, w = first.dims, next((p for p in rest if p.dtype == first.dtype), rest[0]).dims
    sizes = {dim: 3 for parameter in kernel.inputs + kernel.outputs for dim in parameter.dims or ()}
    sizes |= kernel.fixed_sizes
    sides = [d for d in x if d not in w], [d for d in w if d not in x], [d for d in x if d in w]
    for dims, total in zip(sides, scale, strict=True):
        for grown in [dim for dim in dims if dim not in kernel.fixed_sizes][-1:]:
            sizes[grown] = -(-total // math.prod(sizes[dim] for dim in dims if dim != grown))
    return sizes


def strides_for(kernel, parameter, sizes):
    """Rows of an open length are padded to 16 bytes."""
    order = slice(None, None, -1 if parameter.col_major else 1)
    dims = parameter.dims[order]
    extents = [sizes[dim] for dim in dims]
    if dims and dims[-1] not in kernel.fixed_sizes:
        extents[-1] = round_up(extents[-1], dtypes.elements_in(parameter.dtype, 16))
    return packed_strides(extents)[order]


def indices_for(kernel, parameter, sizes, random):
    """None unless it is an index. The places of a scattered store all differ."""
    text, name = source_of(kernel), parameter.name
    count = math.prod(sizes[dim] for dim in parameter.dims)
    if rows := re.search(rf"segment\({name}, (\w+)\)", text):
        return np.sort(random.integers(0, sizes[rows[1]], count))
    if re.search(rf"^ *\w+\[.*={name}\b.*\] =", text, re.M):
        return random.permutation(count)
    along = re.search(rf"([A-Z]\w*)={name}\b", text)
    return random.integers(-1, sizes[along[1]], count) if along else None


def argument_for(kernel, parameter, sizes, random):
    """Floats are not whole numbers, so that the order of a sum shows in its bits."""
    if parameter.dims is None:
        return 0.5 if parameter.dtype in dtypes.FLOATS else 2
    shape = tuple(sizes[dim] for dim in parameter.dims)
    pool = random.normal(0, 0.25 if parameter.dtype in dtypes.FLOATS else 20, POOL)
    if parameter.sparse:
        return Sparse(parameter.dtype, pruned(np.resize(pool, shape)))
    tensor = Bare(parameter.dtype, shape, strides_for(kernel, parameter, sizes))
    if parameter in kernel.inputs:
        indices = indices_for(kernel, parameter, sizes, random)
        pool = abs(pool) if re.search(r"\bsqrt\(", source_of(kernel)) else pool
        pool = pool if indices is None else indices
        count = dtypes.elements_in(parameter.dtype, tensor.span)
        elements = np.resize(dtypes.encode(parameter.dtype, pool), count)
        machine.upload(tensor.address, dtypes.packed(parameter.dtype, elements))
    return tensor


def any_call(kernel, scale):
    sizes, random = sizes_for(kernel, scale), np.random.default_rng(scale)
    parameters = kernel.inputs + kernel.outputs
    return kernel.bind(
        **sizes, **{p.name: argument_for(kernel, p, sizes, random) for p in parameters}
    )


def assert_all_written(call):
    """Poison reads as NaN, or as -1 in an index. A scattered store need not reach all."""
    text = source_of(call.kernel)
    for name, values in call.results().items():
        if re.search(rf"^ *{name}\[.*\] =", text, re.M):
            continue
        unwritten = np.isnan(values) if values.dtype.kind == "f" else values == -1
        assert not unwritten.any(), f"{call.kernel.name} left {name} unwritten at {call.sizes}"


if __name__ == "__main__":
    machine.attach(sys.argv[1])
    for folder in map(Path, sys.argv[3:]):
        for scale in SCALES[: int(sys.argv[2])]:
            call = any_call(kernel_in(folder), scale)
            call.launch()
            assert_all_written(call)
        print("launched", call.kernel.name, flush=True)
