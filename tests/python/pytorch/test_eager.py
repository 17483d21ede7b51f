"""Calls with PyTorch tensors, outside torch.compile."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from programs import LINEAR, RESIDUAL, ROOT, SCALARS, SCALED, SPARSE, fresh, python_blocks
from tensors import (
    DEVICE,
    assert_same,
    linear_inputs,
    linear_of,
    needs_gpu,
    residual_inputs,
    residual_of,
    scaled_inputs,
    scaled_of,
    sparse_weight,
    tensor,
)

pytestmark = pytest.mark.filterwarnings("ignore::evtc.CompileWarning")


def test_a_repeated_call_notices_what_changed():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    wide = tensor(37, 56, dtype=torch.half)
    for view in x, -x, wide[:, :40], wide[:, 8:48], wide[:, 1:41], x.T.contiguous().T, x[:0]:
        assert_same(linear(view, w, bias), linear_of(view, w, bias))
    with pytest.raises(TypeError, match="linear: w must be float16, not bfloat16"):
        linear(x, w.bfloat16(), bias)
    with pytest.raises(ValueError, match=r"linear: bias has shape \(23,\), but its size N"):
        linear(x, w, bias[:23])
    with pytest.raises(ValueError, match=f"linear: bias is on meta, but x is on {DEVICE}"):
        linear(x, w, bias.to("meta"))
    with pytest.raises(TypeError, match="linear: bias is a ndarray, but must be a tensor"):
        linear(x, w, bias.cpu().numpy())
    with pytest.raises(TypeError, match=r"linear: w is torch\.sparse_coo, but must be dense"):
        linear(x, w.to_sparse(), bias)
    with pytest.raises(TypeError, match="linear: x is nested, but must be dense"):
        linear(torch.nested.nested_tensor([x, x], layout=torch.jagged), w, bias)


def test_a_bad_argument_is_named_where_autograd_is_watching():
    residual, (x, w, stream, alpha) = fresh(RESIDUAL), residual_inputs()
    x.requires_grad_()
    with pytest.raises(TypeError, match="residual: w is a ndarray, but must be a tensor"):
        residual(x, np.ones(w.shape), stream, alpha)
    for wrong in "2", torch.tensor(alpha, requires_grad=True):
        with pytest.raises(TypeError, match="residual: alpha is passed by value"):
            residual(x, w, stream, wrong)


def test_several_outputs_a_workspace_and_in_place():
    residual, inputs = fresh(RESIDUAL), residual_inputs()
    expected = residual_of(*inputs)
    assert_same(residual(*inputs), expected)
    stream, total = inputs[2], torch.empty(37, device=DEVICE)
    assert residual(*inputs, out=(stream, total))[0] is stream
    assert_same((stream, total), expected)
    with pytest.raises(TypeError, match="alpha is passed by value"):
        residual(*inputs[:3], total[0])


def test_scalars_change_between_calls():
    kernel, (x, w, _) = fresh(SCALARS), linear_inputs()
    scale = torch.tensor(3.0, device=DEVICE)
    for u in 1, 200:
        y = kernel(x, True, w, -7, 0.5, u, 1000, scale, -9)
        assert_same(y, linear_of(x, w, 0) * 3 - 7 + 2 * u + 3000 - 45)
    assert y.stride() == (1, 40)
    with pytest.raises(ValueError, match="256 is out of range for u"):
        kernel(x, True, w, -7, 0.5, 256, 1000, scale, -9)
    for call in kernel, kernel.op:
        with pytest.raises(ValueError, match=r"70000\.0 is out of range for f: f16"):
            call(x, True, w, -7, 70000.0, 1, 1000, scale, -9)


def test_autograd_learns_that_out_was_overwritten():
    inputs, y = linear_inputs(), tensor(37, 24, dtype=torch.float32)
    loss = (y * torch.ones_like(y, requires_grad=True)).sum()
    fresh(LINEAR)(*inputs, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_registered_gradient_replaces_the_derived_one():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    bias = torch.nn.Parameter(bias)
    linear(x, w, bias).sum().backward()
    assert (bias.grad == 37).all()
    linear.op.register_autograd(lambda _, dy: (None, None, -2 * dy.sum(0)))
    linear(x, w, bias).sum().backward()
    assert (bias.grad == -37).all()


def test_out_is_refused_where_it_would_spoil_a_gradient():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    y, learnt = torch.zeros(37, 24, device=DEVICE), torch.nn.Parameter(bias)
    with pytest.raises(ValueError, match="linear: bias requires grad, but out= has no gradient"):
        linear(x, w, learnt, out=y)
    with pytest.raises(ValueError, match="linear: y requires grad"):
        linear(x, w, bias, out=y + learnt)
    with torch.no_grad():
        assert_same(linear(x, w, learnt, out=y), linear_of(x, w, bias))


def test_the_gradient_of_a_sum_and_other_strides_with_no_1():
    scaled, (x, w, g, r, s) = fresh(SCALED), scaled_inputs()
    leaf = g.clone().requires_grad_()
    (ones,) = torch.autograd.grad(leaf.sum(), leaf)
    assert ones.stride() == (0, 0)
    spaced = tensor(37, 80, dtype=torch.half)[:, ::2]
    for inputs in (x, w, ones, s.expand(37), s), (spaced, w, g[:, 1:2].expand(-1, 24), g[:, 0], s):
        for _ in "new", "remembered":
            assert_same(scaled(*inputs), scaled_of(*inputs))
            s += 1
    assert_same(scaled.op(*inputs), scaled_of(*inputs))

    both = torch.zeros(37, 25, 2, device=DEVICE)
    y, top = both[:, :24, 0], both[:, 24, 0]
    scaled(x, w, g, r, s, out=(y, top))
    assert_same((y, top), scaled_of(x, w, g, r, s))
    assert not both[..., 1].any()
    with pytest.raises(ValueError, match="top overlaps y"):
        scaled(x, w, g, r, s, out=(y, both[:, 2, 0]))
    with pytest.raises(ValueError, match="the output top make it overlap itself"):
        scaled(x, w, g, r, s, out=(y, r[:1].clone().expand(37)))


def test_spare_dimensions_of_size_1():
    scaled, (x, w, g, r, s) = fresh(SCALED), scaled_inputs()
    assert_same(scaled(x[..., None], w, g[None], r[:, None], s[None]), scaled_of(x, w, g, r, s))
    assert_same(scaled(x, w, g, g[:, :1], s[None, None]), scaled_of(x, w, g, g[:, 0], s))


def test_a_sliced_sparse_weight_is_refused_even_after_one_of_its_shape():
    pruned, x = fresh(SPARSE), tensor(8, 256, dtype=torch.float8_e4m3fn)
    (dense, *half), (_, data, metadata) = sparse_weight(64, 256), sparse_weight(128, 256)
    assert_same(pruned(x, *half), linear_of(x, dense, 0))
    assert_same(pruned(x, *(torch.stack([part] * 2)[1] for part in half)), linear_of(x, dense, 0))
    for rows in slice(64), slice(64, None):
        for call in pruned, pruned.op:
            with pytest.raises(ValueError, match="w or its metadata is a slice of a larger array"):
                call(x, data[rows], metadata[rows].detach())


def test_meta_tensors_and_vmap():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    assert linear(x.to("meta"), w.to("meta"), bias.to("meta")).shape == (37, 24)
    both = torch.stack([x, -x])
    assert_same(torch.vmap(lambda x: linear(x, w, bias))(both), linear_of(both, w, bias))


def test_threads_share_a_kernel():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: linear(x, w, bias + i), range(12)))
    assert_same(results, [linear_of(x, w, bias + i) for i in range(12)])


def test_torchao_s_qdata_and_sparse_metadata():
    """The stored arrays have the bytes and shapes of torchao's compressor."""
    dense, qdata, metadata = (
        torch.from_numpy(np.load(ROOT / f"tests/command/golden/n99_k200_{part}.npy")).to(DEVICE)
        for part in ("dense", "data", "meta")
    )
    for bits in dense, qdata:
        bits[bits & 0x7F == 0x7F] = 1  # a NaN would hide the rest of its row
    e4m3 = torch.float8_e4m3fn
    identity = torch.eye(200, 208, device=DEVICE).to(e4m3)[:, :200]
    assert_same(fresh(SPARSE)(identity, qdata.view(e4m3), metadata), dense.view(e4m3).float().T)


def test_the_examples_of_the_manual():
    assert len(python_blocks()) > 1
    exec("".join(python_blocks()), {})


def test_an_eager_call_does_not_wait_for_torch_s_compiler_to_load():
    job = f"""
import sys, evtc
linear = evtc.compile({LINEAR!r})
assert "torch" not in sys.modules
import torch
ones = torch.ones(8, 8, device={DEVICE!r})
assert (linear(ones.half(), ones.half(), ones[0]) == 9).all()
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", job], check=True)


@needs_gpu
def test_a_call_joins_the_current_stream():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    linear(x, w, bias)
    expected = linear_of(x + 1, w, bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # on any other stream, the kernel would read x too early
        y = linear(x.add_(1), w, bias)
    torch.cuda.synchronize()
    assert_same(y, expected)


@needs_gpu
def test_a_cpu_tensor_among_cuda_ones_is_named():
    x, w, bias = linear_inputs()
    with pytest.raises(ValueError, match="linear: w is on cpu, but x is on cuda:0"):
        fresh(LINEAR)(x, w.cpu(), bias)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_call_follows_its_tensors_to_another_gpu():
    inputs = [operand.to("cuda:1") for operand in linear_inputs()]
    assert_same(fresh(LINEAR)(*inputs), linear_of(*inputs))
    assert torch.cuda.current_device() == 0


@needs_gpu
def test_a_cuda_graph_captures_even_a_first_call():
    residual, inputs, graph = fresh(RESIDUAL), residual_inputs(41), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = residual(*inputs)
    for _ in range(2):
        inputs[2].add_(1)
        graph.replay()
        assert_same(outputs, residual_of(*inputs))


@needs_gpu
def test_a_cuda_graph_captures_the_copy_of_an_input():
    scaled, (x, w, _, r, s), graph = fresh(SCALED), scaled_inputs(), torch.cuda.CUDAGraph()
    inputs = x, w, s.expand(37, 24), r, s
    with torch.cuda.graph(graph):
        outputs = scaled(*inputs)
    for _ in range(2):
        s += 1
        graph.replay()
        assert_same(outputs, scaled_of(*inputs))
