"""`backward()` through a kernel. Small integers make the gradients exact."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from philox import uniform
from programs import EMBED, GENERIC, LINEAR, RESIDUAL, SCALARS, SPARSE, fresh
from tensors import (
    DEVICE,
    assert_same,
    linear_inputs,
    linear_of,
    needs_gpu,
    residual_inputs,
    residual_of,
    sparse_weight,
    tensor,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import evtc
from evtc import _launch

pytestmark = pytest.mark.filterwarnings("ignore::evtc.CompileWarning")

BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"

# Its backward pass takes the matmul as saved, and draws the mask again.
LAYER = """kernel layer(x: f16[M, K], w: f16[N, K], gain: f32[N], r: f32[M, N], seed: i64[])
    -> (y: f32[M, N]) {
  h = x @ w
  y = where(uniform(seed, M, N) >= 0.5, h * abs(h) * gain, 0) + r
}
"""
layer = evtc.compile(LAYER)


def layer_of(x, w, gain, r, seed):
    h = x.float() @ w.float().T
    keep = torch.from_numpy(uniform(int(seed), r.numel() // len(w), len(w)) >= 0.5).to(DEVICE)
    return h * h.abs() * gain * keep.view(r.shape) + r


def layer_inputs(m=19, dtype=torch.half):
    """So few of the operands are not 0 that f16 holds every gradient."""
    x, w = (tensor(rows, 16, dtype=dtype).clamp(0, 1) for rows in (m, 24))
    gain, r = (tensor(*shape, dtype=torch.float32) for shape in [(24,), (m, 24)])
    return [*needing_gradients(x, w, gain, r), torch.tensor(5, device=DEVICE)]


def needing_gradients(*args):
    floats = [torch.is_tensor(arg) and arg.is_floating_point() for arg in args]
    return [a.detach().requires_grad_() if f else a for a, f in zip(args, floats, strict=True)]


def step(function, inputs):
    """The result, and the gradient of each input that needs one."""
    y = function(*inputs)
    leaves = [arg for arg in inputs if torch.is_tensor(arg) and arg.requires_grad]
    dy = tensor(y.numel(), dtype=y.dtype).view(y.shape)
    return y.detach(), *torch.autograd.grad(y, leaves, dy)


def assert_same_step(function, reference, inputs):
    assert_same(step(function, inputs), step(reference, inputs))


@pytest.fixture
def launched(monkeypatch):
    """The name and the outputs of each kernel that is called."""
    calls, run = [], _launch.Launch.run

    def recorded(launch, *args):
        calls.append((launch.signature.name, *(p.name for p in launch.signature.outputs)))
        return run(launch, *args)

    monkeypatch.setattr(_launch.Launch, "run", recorded)
    return calls


# ---- Eagerly ----


def test_every_float_input_gets_its_gradient():
    assert_same_step(layer, layer_of, layer_inputs())
    assert_same_step(layer.op, layer_of, layer_inputs())


@pytest.mark.parametrize(
    "needed, launches",
    [
        ([3], [("layer", "y")]),
        ([0, 3], [("layer_forward", "y", "h"), ("layer_backward", "dx")]),
        ([], [("layer", "y")]),
    ],
    ids=["a residual's is passed on", "frozen weights", "none"],
)
def test_only_the_gradients_that_are_needed_are_computed(needed, launches, launched):
    inputs = [arg.requires_grad_(at in needed) for at, arg in enumerate(layer_inputs())]
    if needed:
        assert_same_step(layer, layer_of, inputs)
    else:
        assert not layer(*inputs).requires_grad
    assert launched == launches


def test_only_what_the_backward_kernel_takes_is_saved_and_under_no_grad_nothing(launched):
    saved, inputs = [], layer_inputs()
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        for context in torch.no_grad, torch.inference_mode:
            with context():
                layer(*inputs)
        assert (saved, launched) == ([], [("layer", "y")] * 2)
        layer(*inputs)
    assert [tuple(each.shape) for each in saved] == [(19, 16), (24, 16), (24,), (), (19, 24)]
    assert saved[-1].dtype == torch.half


def test_a_seed_or_a_weight_that_has_changed_since_is_an_error():
    inputs = layer_inputs()
    y = layer(*inputs)
    inputs[-1] += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_leading_and_spare_sizes_and_an_output_that_is_changed_in_place():
    x, w, gain, r, seed = layer_inputs(20)
    inputs = needing_gradients(x.view(4, 5, 16), w, gain[None], r.view(4, 5, 24), seed)
    assert_same_step(lambda *a: layer(*a).mul_(2), lambda *a: 2 * layer_of(*a), inputs)


@pytest.mark.parametrize("used", [[1], [0], [0, 1]], ids=str)
def test_any_of_the_outputs_may_be_used(used):
    residual, (x, w, stream, alpha) = evtc.compile(RESIDUAL), residual_inputs(5)

    def loss(function):
        return lambda *args: sum(function(*args)[at].float().sum() for at in used)

    inputs = needing_gradients(x, w[:24], stream[:, :24], alpha)
    assert_same_step(loss(residual), loss(residual_of), inputs)


UNUSED = """kernel unused(x: f32[M, N]) -> (y: f32[M], size: f32[M], best: i32[M]) {
  y = sum(x * x, N)
  size = sqrt(sum(abs(x), N))
  best = argmax(x, N)
}"""


def test_an_output_that_is_not_used_is_left_out_with_its_infinite_slope():
    x = torch.zeros(3, 8, device=DEVICE, requires_grad=True)
    y, _, best = evtc.compile(UNUSED)(x)
    y.sum().backward()
    assert (x.grad == 0).all() and not best.requires_grad


def test_scalars_of_every_kind_reach_the_backward_kernel():
    kernel, (x, w, _) = evtc.compile(SCALARS), linear_inputs()
    inputs = needing_gradients(x, w, torch.tensor(3.0, device=DEVICE))
    for on in True, False:
        assert_same_step(
            lambda x, w, scale, on=on: kernel(x, on, w, 0, 0.0, 0, 0, scale, 0),
            lambda x, w, scale, on=on: linear_of(x, w, 0) * scale * on,
            inputs,
        )


def test_a_size_that_only_a_gradient_has_and_a_dtype_from_the_tensors():
    ids = torch.tensor([3, 0, 3, 6], device=DEVICE)
    inputs = needing_gradients(tensor(9, 8, dtype=torch.float32), ids)
    assert_same_step(evtc.compile(EMBED), lambda table, ids: table[ids], inputs)
    inputs = needing_gradients(*linear_inputs(8)[:2], 2.0)
    generic = evtc.compile(GENERIC, dynamic=["M"])
    assert_same_step(generic, lambda x, w, gain: gain * x @ w.T, inputs)


def test_an_input_that_can_have_no_gradient_fails_only_in_the_backward_pass():
    pruned, x = evtc.compile(SPARSE), tensor(8, 64, dtype=torch.float8_e4m3fn)
    dense, data, metadata = sparse_weight(64, 64)
    y = pruned(x, data.clone().requires_grad_(), metadata)
    assert_same(y, linear_of(x, dense, 0))
    with pytest.raises(evtc.CompileError, match="'w' has no gradient: it is sparse"):
        y.sum().backward()
    pruned(x.requires_grad_(), data, metadata)[:, 3].sum().backward()
    assert_same(x.grad.float(), dense[3].float().expand(8, -1))


# ---- Second derivatives ----


def penalty(function):
    def penalised(x, *rest):
        y = function(x, *rest)
        (dx,) = torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)
        return y.sum() + (dx.float() * dx.float()).sum()

    return penalised


CUBE = "kernel cube(x: f32[V, D], i: i64[T]) -> (y: f32[T, D]) { y = x[V=i] * x[V=i] * x[V=i] }"


def test_a_second_derivative_is_right_where_only_inputs_and_outputs_are_saved():
    inputs = needing_gradients(
        tensor(9, 8, dtype=torch.float32), torch.arange(6, device=DEVICE) % 4
    )
    assert_same_step(penalty(evtc.compile(CUBE)), penalty(lambda x, i: x[i] ** 3), inputs)
    inputs = needing_gradients(*linear_inputs(8, 8, 8))
    assert_same_step(penalty(evtc.compile(LINEAR)), penalty(linear_of), inputs)


def test_a_second_derivative_through_a_saved_value_is_an_error():
    """The backward kernel does not take x, so only the saved matmul leads back to it."""
    inputs = [arg.requires_grad_(at == 0) for at, arg in enumerate(layer_inputs())]
    with pytest.raises(NotImplementedError, match=r"layer: .* no second derivative.* h as saved"):
        step(penalty(layer), inputs)


# ---- With the rest of PyTorch ----


def test_compiled_with_dynamic_shapes():
    counter = CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(lambda *a: layer(*a), fullgraph=True, dynamic=True, backend=counter)
    for m in 19, 70:
        assert_same_step(compiled, layer_of, layer_inputs(m))
    assert counter.frame_count == 1


def test_compiled_with_an_unused_output_and_a_seed_that_is_passed_by_value():
    kernel = evtc.compile("""kernel drop(x: f32[M, N], seed: i64) -> (y: f32[M, N], s: f32[M]) {
      y = where(uniform(seed, M, N) >= 0.5, x, 0); s = sqrt(sum(0 * x, N)) }""")
    compiled = torch.compile(lambda *a: kernel(*a)[0], fullgraph=True, backend=BACKEND)
    for seed in 2, 3, 2**40:
        keep = torch.from_numpy(uniform(seed, 5, 8) >= 0.5).to(DEVICE)
        inputs = needing_gradients(tensor(5, 8, dtype=torch.float32), seed)
        assert_same_step(compiled, lambda x, _, keep=keep: x * keep, inputs)


@pytest.mark.slow
def test_a_compiled_backward_pass_comes_from_inductor_s_cache_in_another_process():
    job = f"""
import torch, evtc
from torch._dynamo.utils import counters
kernel = evtc.compile({UNUSED!r})
x = torch.ones(3, 8, device={DEVICE!r}, requires_grad=True)
torch.compile(lambda x: kernel(x)[0], fullgraph=True)(x).backward(x[:, 0].detach().clone())
print(x.grad.unique().tolist(), counters["aot_autograd"]["autograd_cache_hit"])
"""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(Path("inductor").absolute())}
    for hits in 0, 1:
        printed = subprocess.check_output([sys.executable, "-c", job], env=environment, text=True)
        assert printed == f"[2.0] {hits}\n"


def test_opcheck():
    torch.library.opcheck(layer.op, layer_inputs())


@pytest.mark.parametrize("way", ["non-reentrant", "reentrant", "compiled"])
def test_activation_checkpointing(way, launched):
    def checkpointed(*args):
        return checkpoint(layer, *args, use_reentrant=way == "reentrant")

    if way == "compiled":
        checkpointed = torch.compile(checkpointed, fullgraph=True, backend=BACKEND)
    inputs = layer_inputs()
    y, *wanted = step(layer_of, inputs)
    checkpointed(*inputs).backward(tensor(y.numel(), dtype=y.dtype).view(y.shape))
    assert_same([leaf.grad for leaf in inputs[:4]], wanted)
    assert [name for name, *_ in launched][1:] == ["layer_forward", "layer_backward"]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_autocast_with_float32_parameters(compiled):
    def mixed(*args):
        with torch.autocast(DEVICE):
            return layer(*args)

    inputs = layer_inputs(dtype=torch.float32)
    inputs[2] = inputs[2].detach().bfloat16().requires_grad_()  # and that is widened
    mixed = torch.compile(mixed, fullgraph=True, backend=BACKEND) if compiled else mixed
    assert_same_step(mixed, layer_of, inputs)
    with pytest.raises(TypeError, match="x must be float16"):
        layer(*inputs)


def test_autocast_sets_a_dtype_constant_only_where_the_call_would_be_refused():
    generic, (x, w, _) = fresh(GENERIC), linear_inputs(8)
    double = fresh("const T = bf16\nkernel double(x: T[N]) -> (y: T[N]) { y = 2 * x }")
    with torch.autocast(DEVICE, torch.half):
        assert generic(x.float(), w.float(), 1).dtype == torch.half
        assert generic(x.bfloat16(), w.float(), 1).dtype == torch.half
        assert generic(x.bfloat16(), w.bfloat16(), 1).dtype == torch.bfloat16
        assert double(x[0].float()).dtype == torch.float32


def test_torch_func_is_refused():
    x, *rest = (arg.detach() for arg in layer_inputs())
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.grad(lambda x: layer(x, *rest).sum())(x)


@needs_gpu
def test_a_cuda_graph_of_a_whole_step_replays_with_new_seeds():
    inputs, graph, side = layer_inputs(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    dy = tensor(19 * 24, dtype=torch.float32).view(19, 24)

    def captured():
        y = layer(*inputs)
        return y.detach(), *torch.autograd.grad(y, inputs[:4], dy)

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        captured()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        found = captured()
    for seed in 1, 2, 1:
        inputs[-1].fill_(seed)
        graph.replay()
        assert_same(found, step(layer_of, needing_gradients(*inputs)))


@needs_gpu
def test_inductor_s_cuda_graphs():
    compiled = torch.compile(lambda *a: layer(*a), fullgraph=True, mode="reduce-overhead")
    for seed in 1, 2, 3, 1:
        inputs = layer_inputs()
        inputs[-1].fill_(seed)
        torch.compiler.cudagraph_mark_step_begin()
        assert_same_step(compiled, layer_of, inputs)
