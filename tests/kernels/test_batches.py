"""Batches, and several names on one side of a product."""

import dtypes
import machine
import numpy as np
import pytest
from common import assert_exact, compiled, compiled_for, gpu_only, ints, require_memory, source
from machine import GPU, download
from placement import Placed, Tensor
from sides import TILES, both_ways
from strided import Strided, holding
from test_vast import PERIOD

BATCHED = "x: bf16[B, M, K], w: bf16[B, N, K]"
BMM = both_ways("y = x @ w", "", "y: f32[B, M, N]", operands=BATCHED)


def multiply(kernel, x, w, **given):
    (b, m, k), n = x.shape, w.shape[1]
    tensors = {"x": holding("bf16", x), "w": holding("bf16", w), "y": Strided("f32", (b, m, n))}
    return kernel(B=b, M=m, N=n, K=k, **tensors | given)["y"]


@BMM
def test_more_than_65535_batches(kernel, way):
    b = 65537 if GPU else 33
    values = np.arange(b)[:, None, None] % PERIOD
    y = multiply(kernel, np.broadcast_to(values, (b, 8, 8)), np.ones((b, 8, 8)))
    assert_exact(y, 8 * values)


@compiled_for("way", ["x_rows", "w_rows"], lambda way: source(schedule=TILES[way]))
@pytest.mark.parametrize(("dim", "operand"), [("M", "x"), ("N", "w")])
def test_more_than_65535_tiles_with_either_operand_as_rows(kernel, way, dim, operand):
    size = (65536 if GPU else 32) * 64 + 1
    values = np.arange(size)[:, None] % PERIOD
    y = kernel(K=8, **{dim: size, operand: values})["y"]
    assert_exact(y if dim == "M" else y.T, 8 * values)


def clustered(m, n, dim):
    schedule = f"tile(M={m}, N={n}); cluster({dim}=2)"
    return source("y = x @ w", "", "y: f32[B, M, N]", schedule, operands=BATCHED)


CLUSTERS = [(*tile, dim) for tile in [(128, 128), (128, 136), (136, 128)] for dim in "MN"]


@compiled_for("m, n, dim", CLUSTERS, clustered)
@pytest.mark.parametrize("size", [384, 8])
def test_a_cluster_never_spans_two_batches(kernel, m, n, dim, size):
    """Each batch has three tiles along the cluster, or one."""
    x, w = ints(2, size, 128, seed=1), ints(2, size, 128, seed=2)
    assert_exact(multiply(kernel, x, w), x @ w.transpose(0, 2, 1))


@compiled(
    source(
        "y = x @ w; each = sum(y, M); whole = sum(y, B, M)",
        "",
        "each: f32[B, N], whole: f32[N]",
        "tile(M=128, N=40); pingpong",
        operands=BATCHED,
    )
)
@pytest.mark.parametrize("m", [20, 150])
def test_a_tall_tile_sums_columns_within_batches_and_through_them(kernel, m):
    x, w = ints(3, m, 24, seed=1), ints(3, 56, 24, seed=2)
    found = kernel(B=3, M=m, N=56, K=24, x=holding("bf16", x), w=holding("bf16", w))
    y = x @ w.transpose(0, 2, 1)
    assert_exact(found["each"], y.sum(1))
    assert_exact(found["whole"], y.sum((0, 1)))


def far_apart(name, dtype, values=None):
    """Batches of 64 elements, 2^31 elements apart."""
    return Tensor(
        name,
        dtype,
        (2 if values is None else len(values), 64),
        False,
        Placed(values, stride=1 << 31),
    )


@BMM
@pytest.mark.parametrize("name", ["x", "w", "y"])
def test_a_batch_stride_of_2_to_the_31(kernel, way, name):
    require_memory(9)
    x, w = ints(2, 8, 8, seed=1), ints(2, 8, 8, seed=2)
    args = {"x": holding("bf16", x), "w": holding("bf16", w), "y": Strided("f32", (2, 8, 8))}
    values = {"x": x.reshape(2, 64), "w": w.reshape(2, 64)}.get(name)
    args[name] = far_apart(name, args[name].dtype, values)
    call = kernel.bind(B=2, K=8, **args)
    call.set_strides(name, 1 << 31, 8, 1)
    assert_exact(call.run()["y"].reshape(2, 8, 8), x @ w.transpose(0, 2, 1))


@both_ways(
    "y = x[gap=0] @ w",
    "",
    "y: f32[B, M, N]",
    operands=f"x: bf16[B, gap={1 << 25}, M, K], w: bf16[N, K]",
)
def test_a_packed_batch_stride_is_derived_in_64_bits(kernel, way):
    """The pick skips nearly all of each batch, so this is cheap."""
    require_memory(9)
    x = ints(3, 8, 8)  # the third only marks the end of the second
    far = far_apart("x", "bf16", x.reshape(3, 64))
    call = kernel.bind(B=2, K=8, x=far, y=Strided("f32", (2, 8, 8)))
    call.args.x_strides = None
    assert_exact(call.run()["y"], x[:2].sum(2, keepdims=True))


@gpu_only
@BMM
def test_packed_batches_of_2_to_the_31_elements(kernel, way):
    require_memory(9)
    m, k = 32768, 65536
    x = Tensor("x", "bf16", (2, m * k), False, Placed())
    for batch in range(2):
        machine.repeat(
            x.address + batch * 2 * m * k, dtypes.encode("bf16", np.full(k, batch)), 2 * m * k
        )
    w, y = Strided("bf16", (2, 8, k), 1), Strided("f32", (2, m, 8))
    assert_exact(kernel(B=2, M=m, K=k, x=x, w=w, y=y)["y"], np.reshape([0, k], (2, 1, 1)))


SEQUENCES = both_ways(
    "y = x @ w + r; s = sum(y, B, M); t = max(y, N)",
    "r: f32[B, M]",
    "y: f32[B, M, N], s: f32[N], t: f32[B, M]",
    operands="x: bf16[B, M, K], w: bf16[N, K]",
)


def strides_of(layout, shape):
    """For [B, M] and perhaps one more name, which is contiguous."""
    b, m, row = (*shape, 1)[:3]
    strides = {
        "packed": None,
        "padded rows": (m * (row + 8), row + 8, 1),
        "padded batches": ((m + 3) * row, row, 1),
        "batch inside": (row, b * row, 1),
    }[layout]
    return strides and strides[: len(shape)]


def check_sequences(kernel, b, m, layouts):
    x, w, r = ints(b, m, 24), ints(72, 24), ints(b, m)
    args = {"x": ("bf16", x.shape, x), "r": ("f32", r.shape, r)}
    args |= {"y": ("f32", (b, m, 72), None), "t": ("f32", (b, m), None)}
    tensors = {
        name: Strided(dtype, shape, values, strides_of(layouts.get(name, "packed"), shape))
        for name, (dtype, shape, values) in args.items()
    }
    found, y = kernel(B=b, M=m, N=72, K=24, w=w, **tensors), x @ w.T + r[..., None]
    assert_exact(found["y"], y, f"y with {layouts}")
    assert_exact(found["s"], y.sum((0, 1)), f"s with {layouts}")
    assert_exact(found["t"], y.max(2), f"t with {layouts}")


@SEQUENCES
@pytest.mark.parametrize(("b", "m"), [(3, 50), (70, 1), (1, 70)])
def test_two_names_on_a_side_with_any_strides(kernel, way, b, m):
    """One tensor with a gap between its batches is enough to keep the names apart."""
    b = b if GPU else min(b, 11)
    check_sequences(kernel, b, m, {})
    check_sequences(kernel, b, m, dict.fromkeys("xy", "padded rows"))
    check_sequences(kernel, b, m, dict.fromkeys("xyrt", "padded batches"))
    for name in "xyrt":
        check_sequences(kernel, b, m, {name: "padded batches"})
    for name in "xy":
        check_sequences(kernel, b, m, {name: "batch inside"})


def workspace_words_used(kernel, b, m):
    """Those that depend on x."""
    r, t, y = Strided("f32", (b, m), 0), Strided("f32", (b, m)), Strided("f32", (b, m, 8))
    call = kernel.bind(B=b, M=m, x=Strided("bf16", (b, m, 64)), r=r, t=t, y=y)
    contents = []
    for x in (1, 2):
        call.tensors["x"].write(x)
        assert_exact(call.run()["s"], 64 * b * m * x)
        contents.append(download(call.args.workspace, call.args.workspace_size).view(np.int32))
    return np.count_nonzero(contents[0] != contents[1])


@SEQUENCES
def test_one_token_from_each_sequence_wastes_no_tiles(kernel, way):
    """Each tile leaves a part in the workspace, which shows how many there were."""
    assert workspace_words_used(kernel, 300, 1) == workspace_words_used(kernel, 1, 300) > 0


@compiled(source("s = sum(dot(x, w, K), B)", "", "s: f32[M, N]", operands=BATCHED))
@pytest.mark.parametrize("b", [0, 1, 3])
def test_a_sum_over_the_batch(kernel, b):
    x, w = ints(b, 70, 24), ints(b, 45, 24)
    found = kernel(B=b, M=70, N=45, K=24, x=holding("bf16", x), w=holding("bf16", w))
    assert_exact(found["s"], np.einsum("bmk,bnk->mn", x, w))
