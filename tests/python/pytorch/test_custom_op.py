"""A kernel under torch.compile, and PyTorch's own checks of its op."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from programs import LINEAR, RESIDUAL, SCALARS, SCALED, SPARSE, fresh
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
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import evtc

pytestmark = pytest.mark.filterwarnings("ignore::evtc.CompileWarning")

# Inductor needs long to build loops for the CPU, so only graphs that have none use it there.
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"


def test_opcheck():
    torch.library.opcheck(fresh(RESIDUAL).op, residual_inputs())


def test_fullgraph_by_inductor_with_a_first_call_inside():
    kernel, (x, w, _) = fresh(SCALARS), linear_inputs()
    scale = torch.tensor(3.0, device=DEVICE)

    @torch.compile(fullgraph=True)
    def call(x):
        return kernel(x, True, w, -7, 0.5, 200, 1000, int=-9, scale=scale)

    assert_same(call(x), linear_of(x, w, 0) * 3 - 7 + 400 + 3000 - 45)


def test_dynamic_shapes_need_one_graph():
    residual, counter = fresh(RESIDUAL), CompileCounterWithBackend(BACKEND)

    @torch.compile(fullgraph=True, dynamic=True, backend=counter)
    def call(x, w, stream):
        y, total = residual(x + 1, w, stream, 2.0)
        return y, -total

    for m in 37, 5, 130:
        x, w, stream, alpha = residual_inputs(m)
        y, total = residual_of(x + 1, w, stream, alpha)
        assert_same(call(x, w, stream), (y, -total))
    assert counter.frame_count == 1


def test_out_in_place():
    residual, inputs = fresh(RESIDUAL), residual_inputs()
    expected = residual_of(*inputs)

    @torch.compile(fullgraph=True, backend=BACKEND)
    def update(x, w, stream, alpha):
        return residual(x, w, stream, alpha, out=(stream, x.new_empty(37, dtype=torch.float32)))[1]

    assert_same((inputs[2], update(*inputs)), expected)


linear_for_out = fresh(LINEAR)


def into_out(x, w, bias):
    return linear_for_out(x, w, bias, out=bias.new_empty(37, 24))


class IntoOut(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, bias):
        return into_out(x, w, bias)

    @staticmethod
    def backward(ctx, dy):
        return None, None, dy.sum(0)


def test_out_is_for_a_function_that_has_its_own_gradient():
    x, w, bias = linear_inputs()
    bias.requires_grad_()
    call = torch.compile(lambda *args: IntoOut.apply(*args), fullgraph=True, backend=BACKEND)
    call(x, w, bias).sum().backward()
    assert (bias.grad == 37).all()
    with pytest.raises(ValueError, match="bias requires grad, but out= has no gradient"):
        torch.compile(into_out, backend=BACKEND)(x, w, bias)


def test_each_value_of_a_float_has_its_own_graph():
    residual, counter = fresh(RESIDUAL), CompileCounterWithBackend(BACKEND)
    call = torch.compile(lambda *args: residual(*args), fullgraph=True, backend=counter)
    inputs = residual_inputs()[:3]
    for alpha in 2.0, -1.0, 0.5:
        assert_same(call(*inputs, alpha), residual_of(*inputs, alpha))
    assert counter.frame_count >= 3


def test_an_integer_may_be_symbolic():
    kernel, scale = fresh(SCALARS), torch.tensor(3.0, device=DEVICE)

    def call(x, w, scale):
        return kernel(x, True, w, 0, 0.5, 0, 0, scale, x.shape[0])

    graph = make_fx(call, tracing_mode="symbolic")(*linear_inputs(5)[:2], scale)
    x, w, _ = linear_inputs(37)
    assert_same(graph(x, w, scale), linear_of(x, w, 0) * 3 + 5 * 37)


def test_a_sparse_weight_with_dynamic_shapes():
    pruned, x = fresh(SPARSE), tensor(21, 144, dtype=torch.float8_e4m3fn)
    dense, data, metadata = sparse_weight(70, 144)
    call = torch.compile(lambda *args: pruned(*args), fullgraph=True, dynamic=True, backend=BACKEND)
    assert_same(call(x, data, metadata), linear_of(x, dense, 0))
    with pytest.raises(ValueError, match="slice of a larger array"):
        call(x, data[:64], metadata[:64])


def test_sizes_may_depend_on_data():
    scaled, (x, w, g, r, s) = fresh(SCALED), scaled_inputs()

    @torch.compile(fullgraph=True, backend=BACKEND)
    def call(keep, keep_too):
        y, top = scaled(x[keep], w, g[keep], r[keep_too][:, None], s[None])
        return y + g[keep], top

    for keep in r > 0, r > 9, torch.arange(37, device=DEVICE) == 5:
        y, top = scaled_of(x[keep], w, g[keep], r[keep], s)
        assert_same(call(keep, keep.clone()), (y + g[keep], top))
    with pytest.raises((ValueError, RuntimeError), match=r"its size M is that of x|assertion"):
        call(r > 0, r > 1)


def test_rows_that_depend_on_data_may_meet_a_sparse_weight():
    pruned, x, (dense, *weight) = fresh(SPARSE), tensor(21, 144), sparse_weight(70, 144)
    keep = x[:, 0] > 0
    call = torch.compile(
        lambda: pruned(x[keep].to(torch.float8_e4m3fn), *weight), fullgraph=True, backend=BACKEND
    )
    assert_same(call(), linear_of(x[keep], dense, 0))


@pytest.mark.parametrize("mode", [None, pytest.param("reduce-overhead", marks=needs_gpu)])
def test_scalars_may_come_from_numpy_or_from_a_tensor(mode):
    kernel, (x, w, _) = fresh(SCALARS), linear_inputs()
    scale = torch.tensor(3.0, device=DEVICE)

    def call(on, small, f, read):
        given = kernel(x, on, w, small, f, 0, 0, scale, 0)
        computed = kernel(x, x.shape[0] < 2, w, np.int8(1), 1 / np.sqrt(64), 0, 0, scale, 0)
        return given, computed, kernel(x, read.item() > 4, w, 0, read.item(), 0, 0, scale, 0)

    compiled = torch.compile(call, fullgraph=True, backend=BACKEND, mode=mode)
    for step in range(4):
        scalars = np.bool_(step % 2), np.int32(-step), np.float32(step / 4), scale + step
        assert_same(compiled(*scalars), call(*scalars))
    assert (call(*scalars)[1] == 1.125).all()
    assert torch.Tag.cudagraph_unsafe in kernel.op._opoverload.tags


def test_python_s_floats_leave_a_kernel_in_cuda_graphs():
    residual, (x, w, stream, _) = fresh(RESIDUAL), residual_inputs()
    compiled = torch.compile(lambda *args: residual(*args), fullgraph=True, backend=BACKEND)
    for alpha in 0.5, 2.0, 4.0:
        assert_same(compiled(x, w, stream, alpha), residual_of(x, w, stream, alpha))
    assert torch.Tag.cudagraph_unsafe not in residual.op._opoverload.tags


@pytest.mark.parametrize("mode", [None, pytest.param("reduce-overhead", marks=needs_gpu)])
def test_training_takes_a_float_that_is_known_only_at_run_time(mode):
    residual, (x, w, stream, _) = fresh(RESIDUAL), residual_inputs()
    x.requires_grad_()

    def call(alpha):
        return residual(x + 1, w, stream, alpha)

    def step(function, alpha):
        y = function(alpha)[0]
        return y.detach().clone(), torch.autograd.grad(y.sum(), x)[0].clone()

    compiled = torch.compile(call, fullgraph=True, backend=BACKEND, mode=mode)
    for alpha in np.float32([0.5, 2, 4, 1]):
        assert_same(step(compiled, alpha), step(call, alpha))


def test_a_tangent_is_refused_in_a_compiled_function():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()

    @torch.compile(fullgraph=True, backend=BACKEND)
    def derivative(bias):
        return torch.func.jvp(lambda b: linear(x, w, b) + b, (bias,), (torch.ones_like(bias),))

    with pytest.raises(RuntimeError, match="bias has a tangent"):
        derivative(bias)


def test_kernels_of_one_name_stay_apart():
    plus, minus = fresh(LINEAR), fresh(LINEAR.replace("+", "-"))
    x, w, bias = linear_inputs()
    call = torch.compile(lambda kernel: kernel(x, w, bias), fullgraph=True, backend=BACKEND)
    assert_same([call(plus), call(minus)], [linear_of(x, w, bias), linear_of(x, w, -bias)])


def test_a_bad_argument_is_named_while_tracing():
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs()
    with pytest.raises(Exception, match="linear: bias must be float32, not float16"):
        torch.compile(lambda: linear(x, w, bias.half()), fullgraph=True, backend=BACKEND)()


def test_an_export_loads_in_another_process_though_the_source_has_moved():
    linear, inputs = evtc.compile(LINEAR), linear_inputs()

    class Layer(torch.nn.Module):
        def forward(self, x, w, bias):
            return linear(x, w, bias) + linear(x, w, bias, out=bias.new_empty(37, 24))

    torch.export.save(torch.export.export(Layer(), inputs), "layer.pt2")
    Path("moved.evt").write_text(LINEAR)
    job = """
import evtc, torch
evtc.compile("moved.evt").op
layer = torch.export.load("layer.pt2")
torch.save(layer.module()(*layer.example_inputs[0]), "y.pt")
"""
    subprocess.run([sys.executable, "-c", job], check=True)
    assert_same(torch.load("y.pt"), 2 * linear_of(*inputs))


@needs_gpu
@pytest.mark.parametrize("m", [2200, 17800], ids=["batons", "and a counter"])
@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
def test_a_long_call_runs_in_a_workspace_that_others_have_used(mode, m):
    """Its tiles leave most of a last wave empty, so the launcher takes a relay."""
    linear, (x, w, bias) = fresh(LINEAR), linear_inputs(m, 2048, 4096)

    def twice(x):
        return linear(x, w, bias), linear(-x, w, bias)

    call = twice if mode == "eager" else torch.compile(twice, fullgraph=True, mode=mode)
    for step in range(4):
        rows = x.roll(step, 0)
        assert_same(call(rows), (linear_of(rows, w, bias), linear_of(-rows, w, bias)))


@needs_gpu
def test_inductor_s_cuda_graphs():
    residual = fresh(RESIDUAL)
    call = torch.compile(lambda *args: residual(*args), fullgraph=True, mode="reduce-overhead")
    x, w, stream, alpha = residual_inputs()
    for step in range(4):
        assert_same(call(x, w, stream + step, alpha), residual_of(x, w, stream + step, alpha))
