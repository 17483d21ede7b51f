"""Leading sizes, the padding of outputs, and workspaces that a call could do without."""

import re
import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import (
    LINEAR,
    ROOT,
    SCALED,
    fresh,
    integers,
    linear_inputs,
    linear_of,
    python_blocks,
    scaled_of,
)

import evtc
from evtc._launch import Launch

X, W, BIAS = linear_inputs(36)
G, R, S = integers(36, 24), integers(36), np.float32(3)
Y = linear_of(X, W, BIAS)


def test_the_manuals_example():
    exec(python_blocks()[1], {"evtc": evtc, "np": np})


@pytest.mark.parametrize("leading", [(4, 9), (1, 36), (36, 1), (2, 1, 3, 6), (0, 9), (4, 0)])
def test_outputs_keep_the_leading_sizes(leading):
    m = np.prod(leading)
    y = evtc.compile(LINEAR)(X[:m].reshape(*leading, 40), W, BIAS)
    assert_array_equal(y, Y[:m].reshape(*leading, 24), strict=True)
    assert y.flags.c_contiguous


def test_tensors_that_share_a_name_agree_or_are_flat():
    scaled, x = fresh(SCALED), X.reshape(4, 9, 40)
    y, top = scaled_of(X, W, G, R, S)
    for g, r in (G.reshape(4, 9, 24), R.reshape(4, 9, 1)), (G, R):
        found = scaled(x, W, g, r, S)
        assert_array_equal(found[0], y.reshape(4, 9, 24), strict=True)
        assert_array_equal(found[1], top.reshape(4, 9), strict=True)
    assert scaled(X, W, G, R[:, None], S)[0].shape == y.shape
    with pytest.raises(ValueError, match=r"g has shape \(9, 4, 24\), but x has \(4, 9\) for M"):
        scaled(x, W, G.reshape(9, 4, 24), R, S)
    with pytest.raises(ValueError, match=r"is that of g, 36, and its first 2 sizes come to 27"):
        scaled(x[:3], W, G, R, S)


def test_strides_must_merge_and_out_is_written_where_it_lies():
    linear, x, whole = fresh(LINEAR), X.reshape(4, 9, 40), np.zeros((4, 9, 32), np.float32)
    out = whole[..., :24]
    assert linear(x, W, BIAS, out=out) is out
    assert_array_equal(whole[..., :24], Y.reshape(4, 9, 24))
    assert_array_equal(linear(x[:, 2:3], W, BIAS), out[:, 2:3])
    for name, array in ("x", x[:, :5]), ("x", x.swapaxes(0, 1)), ("y", out[:, :5]):
        inputs = (array if name == "x" else x[:, :5].copy()), W, BIAS
        with pytest.raises(ValueError, match=f"{name} has shape .* cannot be viewed as one, M"):
            linear(*inputs, out=array if name == "y" else None)
    ragged = np.ndarray((4, 9, 24), np.float32, whole, 0, (9 * 96 + 1, 96, 4))
    with pytest.raises(ValueError, match="strides of the output y do not let it be viewed"):
        linear(x, W, BIAS, out=ragged)


def test_a_stack_of_weights_is_refused():
    summed = "kernel k(x: f16[M, K], w: f16[N, K]) -> (y: f32[M]) { y = sum(x @ w, N) }"
    for source, rest in (LINEAR, [BIAS]), (summed, []):
        with pytest.raises(ValueError, match=re.escape("but it is declared w: f16[N, K]")):
            fresh(source)(X, W.reshape(2, 12, 40), *rest)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_an_odd_output_keeps_the_next_kernel_on_tma(dtype):
    source = f"kernel k(x: {dtype}[M, K], w: {dtype}[N, K]) -> (y: {dtype}[M, N]) {{ y = x @ w }}"
    held = np.float16 if dtype == "f16" else np.float32
    kernel, x, up = fresh(source), integers(2, 3, 8, dtype=held), integers(13, 8, dtype=held)
    down = np.eye(16, dtype=held)[:, :13]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        h = kernel(x, up)
        assert h.strides == tuple(step * h.itemsize for step in (48, 16, 1))
        assert_array_equal(kernel(h, down)[..., :13], x @ up.T)
    assert "wgmma" in kernel.cuda and "mma.sync" not in kernel.cuda


def test_what_is_padded():
    source = """kernel k(x: f32[M, N]) -> (a: f32[M, N], b: f32[M, N] col_major, c: f32[M, P=3]) {
        a = x; b = x; c = sum(x, N) + index(P) }"""
    x = integers(2, 3, 5)
    a, b, c = fresh(source)(x)
    assert (a.strides, b.strides, c.strides) == ((96, 32, 4), (12, 4, 32), (36, 12, 4))
    assert_array_equal([a, b], [x, x])
    assert fresh(source, pad_outputs=False)(x)[0].flags.c_contiguous


def test_a_workspace_is_passed_though_the_call_could_do_without(monkeypatch):
    kernel, passed = evtc.compile(ROOT / "tests/bench/kernels/post_norm_768.evt"), []
    monkeypatch.setenv("EVT_SIM_SMS", "132")

    def note(self, values, workspace, stream):
        assert workspace and workspace % 16 == 0
        passed.append(self.workspace_bytes)

    def call(m, k):
        shapes = (m, k), (768, k), 768, (m, 768), 768, 768
        return kernel(*(np.zeros(shape, ml_dtypes.bfloat16) for shape in shapes))

    assert not call(8, 64).any()
    monkeypatch.setattr(Launch, "run", note)  # the large ones are too long to simulate
    call(8, 64)
    call(16384, 64)
    square = np.zeros((8192, 2048), np.float16)
    fresh(LINEAR)(square, square, np.zeros(8192, np.float32))  # for a relay and a counter
    assert passed[0] >= 8 * 768 * 4
    assert passed[1:] == [0, (18 << 20) + 16]
