"""Offsets, tile counts and sizes that overflow 16 or 32 bits. The simulator has smaller forms."""

import dtypes
import machine
import numpy as np
import pytest
from common import assert_exact, compiled, compiled_for, source
from machine import GPU, POISON
from placement import GUARD, Placed

PERIOD = 251


def require_memory(gigabytes):
    if GPU and machine.free_bytes() < gigabytes << 30:
        pytest.skip(f"needs {gigabytes} GiB of free GPU memory")


@compiled(source("y = x @ w + r", "r: f32[M, N]"))
@pytest.mark.parametrize("name", ["x", "w", "r", "y"])
@pytest.mark.parametrize("n", [4, 5])
def test_offsets_reach_past_32_bits(kernel, name, n):
    """With N=5, rows end off 16 bytes, and their last element is stored on its own."""
    require_memory(17)
    m, columns = np.arange(5)[:, None], np.arange(1, n + 1)
    args = {"x": m, "w": columns[:, None], "r": m - columns}
    args[name] = Placed(args.get(name), stride=1 << 30)
    assert_exact(kernel(M=5, N=n, **args)["y"], 64 * m * columns + m - columns)


@compiled(source(schedule="tile(M=64, N=16)"))
@pytest.mark.parametrize(("dim", "operand", "tile"), [("M", "x", 64), ("N", "w", 16)])
def test_more_than_65535_tiles_along_one_axis(kernel, dim, operand, tile):
    size = (65536 if GPU else 256) * tile + 1
    values = np.arange(size)[:, None] % PERIOD
    y = kernel(K=8, **{dim: size, operand: values})["y"]
    assert_exact(y if dim == "M" else y.T, 8 * values)


def repeat(address, pattern, size):
    """Fills `size` bytes by doubling, which needs no copy of them all on the host."""
    machine.upload(address, pattern)
    done = pattern.nbytes
    while done < size:
        more = min(done, size - done)
        machine.copy(address + done, address, more)
        done += more


def read_rows(y, first, count):
    def run(start, length):
        return machine.download(y.address + 4 * start, 4 * length).view(np.int32)

    if y.col_major:
        return np.stack([run(n * y.stride + first, count) for n in range(y.rows)], axis=1)
    return run(first * y.stride, count * y.stride).reshape(count, y.stride)


def fill_with_row_numbers(x):
    pattern = dtypes.encode("bf16", np.arange(PERIOD))
    if not x.col_major:
        repeat(x.address, pattern.repeat(x.stride), x.span)
        return
    for k in range(x.rows):
        repeat(x.address + 2 * k * x.stride, pattern, 2 * x.length)


def tallest(layout):
    operands = f"x: bf16[M, K] {layout}, w: bf16[N, K]"
    return source("y = index(M) - i32(x @ w)", "", f"y: i32[M, N] {layout}", operands=operands)


@compiled_for("layout", ["row_major", "col_major"], tallest)
def test_the_largest_size(kernel, layout):
    n, k, gigabytes = (4, 8, 65) if layout == "row_major" else (2, 2, 25)
    require_memory(gigabytes)
    m = 2**31 - 1 if GPU else 2**12 - 1
    call = kernel.bind(M=m, N=n, K=k, x=Placed())
    fill_with_row_numbers(call.tensors["x"])
    call.launch()
    y = call.tensors["y"]
    for first in np.linspace(0, m - 1000, 129).astype(int).tolist():
        rows = np.arange(first, first + 1000)[:, None]
        assert_exact(read_rows(y, first, 1000), rows - k * (rows % PERIOD), f"y[{first}:]")
    for outside in (y.address - GUARD, y.address + y.span):
        assert_exact(machine.download(outside, GUARD), POISON, "the memory beside y")
