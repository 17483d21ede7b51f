"""torch.compile(backend="evtc"): what it fuses, what it leaves, and what it must never change."""

import os
import pty
import re
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from fusing import Fused, assert_agrees
from programs import ROOT
from tensors import DEVICE, assert_same, needs_gpu
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes import pad_mm

import evtc
from evtc._backend import builds, op
from evtc._program import EVTC

slow = pytest.mark.slow


def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def randoms(*shapes, dtype=torch.bfloat16):
    torch.manual_seed(0)
    return [(torch.randn(shape) / 2).to(DEVICE, dtype) for shape in shapes]


def quick(function, everything=False, **options):
    return Fused(function, everything, codegen=False, **options)


def linear_gelu(x, w, bias):
    return F.gelu(F.linear(x, w, bias))


LINEAR = (2, 20, 64), (48, 64), (48,)

# ---- Never wrong ----


def test_a_written_round_trip_through_f16_is_kept():
    def f(x, w):
        y = ((x @ w).float() + 1985).half().float()
        return y, y.sum(1)

    fused = quick(f, everything=True)
    y, sums = fused(ones(4, 64), ones(64, 8))
    assert fused.has("mm", "add", "sum")
    assert (y == 2048).all() and (sums == 16384).all()


def test_equal_outputs_stay_two_tensors():
    def f(x, w):
        h = x @ w
        return h.relu(), h.relu()

    fused = Fused(f)
    first, second = fused(ones(4, 64), ones(64, 8))
    first += 1
    assert fused.has("mm", "relu") and (first == 65).all() and (second == 64).all()


def test_only_a_lazy_gradient_goes_through_the_dispatcher(monkeypatch):
    dispatched, region = [], op.REGION
    fused = Fused(lambda x, w: (x.sin() @ w).relu() @ w)
    x, w = randoms((8, 64), (64, 64))
    y = fused(x.requires_grad_(), w)

    def gradient(dy):
        return torch.autograd.grad(y, x, dy, retain_graph=True)[0]

    plain = gradient(ones(8, 64))
    monkeypatch.setattr(op, "REGION", lambda *args: dispatched.append(args) or region(*args))
    assert plain.any() and torch.equal(gradient(ones(8, 64)), plain) and not dispatched
    assert torch.equal(gradient(ones(8, 64)._neg_view()), -plain) and dispatched
    assert not torch.autograd.grad(y.sgn().sum(), x)[0].any()  # its gradient has no storage


def test_an_output_and_its_view_still_alias():
    def f(x, w):
        y = (x @ w).relu()
        return y, y.t()[2:]

    fused = Fused(f)
    whole, part = fused(ones(4, 64), ones(64, 8))
    whole += 1
    assert fused.has("mm", "relu") and (part == 65).all()


@slow
def test_a_region_reads_each_input_before_or_after_its_mutation_as_written():
    def f(x, w, c):
        h = x @ w
        x *= 2
        c += 1
        return (h + c).relu()

    fused, x, c = Fused(f), ones(4, 64), ones(4, 8)
    y = fused(x, ones(64, 8), c)
    assert fused.has("mm", "add", "relu")
    assert (y == 66).all() and (x == 2).all() and (c == 2).all()


@slow
def test_a_result_may_be_written_over_an_operand():
    def f(x, w):
        x.add_((x @ w).relu())

    fused, x = Fused(f), ones(4, 64)
    fused(x, ones(64, 64))
    assert fused.has("mm", "relu", "add") and (x == 65).all()


def test_outputs_have_eager_s_strides():
    def f(x, w):
        h = x @ w
        return h.relu(), h.t() * 2

    fused = Fused(f)
    y, doubled = fused(ones(4, 64), ones(64, 9))
    assert fused.has("mm", "relu", "mul")
    assert (y.stride(), doubled.stride()) == ((9, 1), (1, 9))
    assert (y == 64).all() and (doubled == 128).all()


@slow
def test_no_dynamic_size_is_baked_in():
    fused = Fused(lambda x, w: x @ w / x.shape[1], dynamic=True)
    for batch, length in (3, 2), (2, 4), (1, 1), (0, 2):
        assert_same(
            fused(ones(batch, length, 64), ones(64, 8)), ones(batch, length, 8) * 64 / length
        )
        if length == 4:
            assert len(fused.regions) == 1 and fused.has("mm", "div")  # from one graph


def test_a_value_that_meets_its_own_transpose_is_left():
    def f(x, w):
        h = (x @ w).relu()
        return h - 2 * h.t()

    fused = quick(f, everything=True)
    assert_agrees(fused, randoms((16, 32), (32, 16)))
    assert fused.has("mm", "relu") and "its own transpose" in fused.report


def test_an_operand_may_also_be_the_other_operand_and_the_residual():
    fused = quick(lambda x: x @ x.t() + x)
    assert_agrees(fused, randoms((24, 24)))
    assert fused.has("mm", "add")


def test_a_cast_that_evt_rounds_otherwise_is_left():
    fused = quick(lambda x, w: (x @ w * 0.027).to(torch.int32), everything=True)
    assert (fused(ones(4, 64), ones(64, 8)) == 1).all()
    assert "rounds otherwise to torch.int32" in fused.report


def test_an_unknown_option_of_an_operation_leaves_it():
    fused = quick(lambda x, w, at: (x @ w + 1).gather(1, at, sparse_grad=True), everything=True)
    assert (fused(ones(4, 64), ones(64, 8), ones(4, 1, dtype=torch.int64)) == 65).all()
    assert fused.regions == [["mm", "add"]] and "gather: it has an option" in fused.report


def test_a_comparison_rounds_its_number_as_eager_does():
    def f(x, w):
        return x @ w > 0.1

    x, w = torch.eye(8, device=DEVICE).bfloat16(), ones(8, 8) * 0.1  # a little over 0.1
    fused = quick(f)
    assert_same(fused(x, w), f(x, w))
    assert fused.has("mm", "gt")


def test_nan_and_infinity_pass_as_in_eager():
    def f(x, w, c):
        h = x @ w + c
        return h.relu(), h.clamp(-1, 1), torch.sigmoid(h), h.amax(1), torch.softmax(h, 1), h / c

    c = torch.tensor([[0, 1], [torch.nan, 1], [torch.inf, 1], [-torch.inf] * 2]).repeat(1, 4)
    inputs = ones(4, 8) / 8, ones(8, 8), c.to(DEVICE).bfloat16()
    fused = quick(f, everything=True)
    torch.testing.assert_close(fused(*inputs), f(*inputs), equal_nan=True)
    assert fused.has("mm", "relu", "sigmoid", "amax", "exp", "div")


def test_a_loss_s_gradient_is_that_of_the_logits_that_were_saved():
    """Logits near 100 round by up to 0.25, so a sum of the unrounded ones would be 28% off."""

    def f(bias, x, w, target):
        return F.cross_entropy((x @ w + bias).float(), target, reduction="sum")

    x, w = randoms((16, 32), (32, 40))
    bias = torch.full_like(x @ w, 100, requires_grad=True)
    fused = quick(f, everything=True)
    fused(bias, x, w, torch.arange(16, device=DEVICE)).backward()
    assert fused.has("mm", "exp", "gather")
    assert bias.grad.float().sum(1).abs().max() < 2**-7  # a row's gradients add up to 0


# ---- What it fuses ----


def swiglu(x, gate, up, down):
    return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def rope(x, w, cos, sin):
    q = F.linear(x, w).unflatten(-1, (-1, 32)).transpose(1, 2)
    return q * cos + torch.cat([-q[..., 16:], q[..., :16]], -1) * sin


def post_norm(x, w, bias, gain):
    return F.layer_norm(x + F.linear(x, w, bias), x.shape[-1:], gain, bias)


def two_layers(x, w, bias, down):
    return F.linear(linear_gelu(x, w, bias), down)


def packed_gate(x, w, down):
    gate, up = F.linear(x, w).chunk(2, -1)
    return F.linear(F.silu(gate) * up, down)


def scores(q, k):
    return torch.softmax(q @ k.mT / 8, -1)


LAYERS = {
    swiglu: [(2, 20, 64), (96, 64), (96, 64), (64, 96)],
    rope: [(2, 16, 64), (64, 64), (16, 32), (16, 32)],
    post_norm: [(2, 20, 64), (64, 64), (64,), (64,)],
    two_layers: [*LINEAR, (32, 48)],
    packed_gate: [(40, 64), (96, 64), (64, 48)],
    scores: [(2, 3, 20, 16), (2, 3, 24, 16)],
}
# Operations that must share a region, forward or backward.
TOGETHER = {
    swiglu: ["mm mul convert_element_type", "mm add"],
    rope: ["mm neg cat add"],
    post_norm: ["addmm add var_mean rsqrt"],
    two_layers: ["addmm erf", "mm mul sum"],
    packed_gate: ["mm mul", "mm mul cat"],
    scores: ["bmm amax exp sum"],
}


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.__name__)
def test_a_layer_is_fused_and_has_eager_s_gradients(layer):
    fused = quick(layer)
    assert_agrees(fused, randoms(*LAYERS[layer]), with_gradients=True)
    assert all(fused.has(*ops.split()) for ops in TOGETHER[layer]), fused.report


def test_gates_are_found_in_their_decompositions():
    fused = quick(lambda x, w: (F.gelu(h := x @ w), h / (1 + torch.exp(-h))))
    assert_agrees(fused, randoms((16, 32), (32, 16)))
    body = fused.report.split("{")[1]
    assert "normal_cdf(" in body and "sigmoid(" in body and "/" not in body


@slow
def test_dynamic_sizes_that_a_view_splits_share_one_kernel():
    (w,) = randoms((96, 48))
    w = torch.nn.Parameter(w, requires_grad=False)  # whose sizes are static
    fused = Fused(lambda x, cos, sin: rope(x, w.to(x.dtype), cos, sin), dynamic=True)
    for batch, length in (2, 5), (3, 18):
        assert_agrees(fused, randoms((batch, length, 48), (length, 32), (length, 32)))
    assert len(fused.regions) == 1 and fused.has("mm", "cat", "add")


@slow
def test_autocast_s_casts_are_kept():
    def f(*inputs):
        with torch.autocast(DEVICE, torch.bfloat16):
            return two_layers(*inputs)

    fused = quick(f)
    assert_agrees(fused, randoms(*LAYERS[two_layers], dtype=torch.float32), with_gradients=True)
    assert fused.has("addmm", "erf")


@pytest.mark.parametrize("by_row", [False, True])
def test_a_scaled_fp8_product_is_fused(by_row):
    def f(x, w, x_scale, w_scale):
        return torch._scaled_mm(x, w.t(), x_scale, w_scale, out_dtype=torch.bfloat16).relu()

    x, w = (t.to(torch.float8_e4m3fn) for t in randoms((32, 64), (48, 64)))
    scales = randoms(*[(32, 1), (1, 48)] if by_row else [(), ()], dtype=torch.float32)
    fused = quick(f)
    expected = (x.float() @ w.float().t() * scales[0] * scales[1]).relu()
    torch.testing.assert_close(fused(x, w, *scales), expected.bfloat16(), rtol=2**-7, atol=2**-9)
    assert fused.has("_scaled_mm", "relu")


@slow
def test_a_grouped_product_is_fused_with_its_gate():
    def gated(h):
        gate, up = h.chunk(2, -1)
        return F.silu(gate) * up

    def by_group(x, w, ends):
        return gated(torch.cat([x[:7] @ w[0].t(), x[7:] @ w[2].t()]))

    fused = quick(lambda x, w, ends: gated(torch._grouped_mm(x, w.mT, ends)))
    ends = torch.tensor([7, 7, 40], dtype=torch.int32, device=DEVICE)
    assert_agrees(fused, [*randoms((40, 32), (3, 64, 32)), ends], reference=by_group)
    assert fused.has("_grouped_mm", "mul")


def dropped(x, w, bias):
    return F.dropout(x @ w + bias, 0.25)


def checkpointed(*inputs):
    return torch.utils.checkpoint.checkpoint(dropped, *inputs, use_reentrant=False)


@slow
@pytest.mark.parametrize("function", [dropped, checkpointed])
def test_dropout_has_one_mask_in_both_passes_and_another_at_each_call(function):
    fused, x, w = Fused(function), ones(128, 8), ones(8, 128) * 0.375
    bias = torch.zeros_like(x @ w, requires_grad=True)
    torch.manual_seed(0)
    y = fused(x, w, bias)
    y.backward(torch.full_like(y, 3))
    assert_same(bias.grad, y.detach())
    assert abs((y == 4).sum() - 12288) < 280 and ((y == 4) | (y == 0)).all()  # five deviations
    assert not torch.equal(fused(x, w, bias), y)
    torch.manual_seed(0)
    assert torch.equal(fused(x, w, bias), y)
    assert function is checkpointed or "uniform(" in fused.report


def test_each_dropout_of_a_graph_is_drawn_in_its_region():
    fused = quick(lambda x, w: (F.dropout(x @ w), F.dropout(x @ (w + 0.0))))
    first, second = fused(ones(16, 8), ones(8, 32))
    assert ["inductor_random" in region for region in fused.regions] == [True, True]
    assert first.unique().tolist() == [0, 16] and not torch.equal(first, second)


@pytest.fixture
def traced(monkeypatch):
    """Gives a function's regions, at sizes that are too large to simulate."""

    def stop(*arguments, **named):
        raise InterruptedError

    def regions(function, *shapes):
        fused = quick(function)
        with pytest.raises(InterruptedError):
            fused(*(ones(*shape) for shape in shapes))
        return fused.regions

    monkeypatch.setattr(builds, "start", lambda *arguments: None)
    monkeypatch.setattr(evtc._torch, "run", stop)
    return regions


def test_an_epilogue_that_would_hold_up_the_tensor_cores_is_left(traced):
    def f(x, w):
        light, heavy = (x @ w).relu(), x @ (2 * w)
        for _ in range(12):
            heavy = torch.sin(heavy)
        return light, heavy

    assert traced(f, (8192, 256), (256, 2048)) == [["mm", "relu"]]


def test_a_norm_whose_cluster_would_cost_more_than_it_saves_is_left(traced):
    def f(x, w, r):
        return (h := x @ w + r), F.rms_norm(h, h.shape[-1:])

    assert traced(f, (8192, 2048), (2048, 2048), (8192, 2048)) == [["mm", "add"]]


def test_dropout_is_worth_a_slower_epilogue(traced):
    (region,) = traced(lambda x, w: F.dropout(x @ w, 0.1), (16384, 768), (768, 768))
    assert "inductor_random" in region


def test_inductor_s_padding_does_not_end_a_region(traced, monkeypatch):
    """Left to itself, it pads only on a GPU, and only where it has timed a gain."""
    monkeypatch.setattr(pad_mm, "check_device", lambda *operands: True)
    with torch._inductor.config.patch(force_shape_pad=True):
        assert traced(lambda x, w: F.linear(x, w).relu(), (512, 256), (1001, 256)) == [
            ["mm", "relu"]
        ]


def test_what_inductor_may_not_pad_is_taken(traced):
    assert traced(F.linear, (8192, 1001), (600, 1001)) == [["mm"]]


def test_the_user_s_pass_sees_an_unaligned_matmul_as_it_was(traced):
    seen = []
    with torch._inductor.config.patch(
        joint_custom_post_pass=lambda graph: seen.extend(node.target for node in graph.nodes)
    ):
        traced(F.linear, (512, 256), (1001, 256))
    assert torch.ops.aten.mm.default in seen


def test_an_unaligned_product_is_taken_bare():
    fused = quick(F.linear)
    assert_agrees(fused, randoms((16, 64), (9, 64)))
    assert fused.regions == [["mm"]]


@slow
def test_an_unaligned_operand_is_padded_for_tma(monkeypatch):
    started = []
    monkeypatch.setattr(builds, "start", lambda variants, views, machine: started.append(variants))
    fused = Fused(lambda x, w: (x * 2 @ w).relu())
    assert_agrees(fused, randoms((16, 33), (33, 24)))
    assert "--example=x=16,33:40,1:0" in started[0].latest_options


@pytest.mark.parametrize(
    ("function", "shapes", "dtype", "reason"),
    [
        (torch.mm, [(16, 32), (32, 16)], torch.bfloat16, "too little to gain"),
        (F.linear, LINEAR, torch.bfloat16, "too little to gain"),
        (linear_gelu, [(8, 32768), (8, 32768), (8,)], torch.bfloat16, "too little to gain"),
        (linear_gelu, LINEAR, torch.float32, "its operands are torch.float32"),
        (linear_gelu, LINEAR, torch.float64, "torch.float64"),
    ],
)
def test_a_product_is_left_with_its_reason(function, shapes, dtype, reason):
    fused = quick(function)
    assert_agrees(fused, randoms(*shapes, dtype=dtype))
    assert fused.regions == [] and reason in fused.report


def test_a_norm_that_would_be_cut_is_left_to_inductor():
    fused = quick(lambda x, w, r: (h := x @ w + r, F.rms_norm(h, h.shape[-1:])))
    assert_agrees(fused, randoms((4, 16), (16, 2304), (4, 2304)))
    assert fused.regions == [["mm", "add"]]


# ---- Around it ----


def test_layers_that_are_alike_share_a_kernel_and_the_report_compiles():
    def f(x, *weights):
        for w in weights:
            x = (x @ w).relu()
        return x

    fused = quick(f)
    assert_agrees(fused, randoms((8, 16), *[(16, 16)] * 3))
    assert len(fused.regions) == 3 and fused.report.count("\nkernel ") == 1
    subprocess.run([EVTC, "-Werror", fused.path, "-o", "report.cu"], check=True)


@slow
def test_the_examples_of_the_manual_and_the_readme(capsys):
    page, readme = ((ROOT / name).read_text() for name in ("docs/torch-compile.md", "README.md"))
    scope = {}
    for text in page, readme:
        torch.compiler.reset()
        (block,) = re.findall(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
        exec(block, scope)
    assert capsys.readouterr().out.strip() in page
    assert all(weight.grad.any() for weight in scope["model"].parameters())


class Doubling(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
            node.args = node.args[0], 2 * node.args[1]

    def uuid(self):
        return "doubling"


def test_the_user_s_own_pass_runs_first():
    fused = Fused(lambda x, w: x @ w * 3, options={"post_grad_custom_pre_pass": Doubling()})
    assert (fused(ones(4, 64), ones(64, 8)) == 384).all() and fused.has("mm", "mul")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"evtc.reprot": "a"}}, "there is no option evtc.reprot; evtc has evtc.report"),
        ({"options": {"evtc.everything": "no"}}, "evtc.everything must be a bool, not 'no'"),
        ({"options": {"no_such_option": 1}}, "no_such_option"),
        ({"options": {"cpp_wrapper": True}}, "turn cpp_wrapper off"),
        ({"mode": "no-such-mode"}, "no-such-mode"),
    ],
)
def test_a_bad_option_is_named(arguments, message):
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(linear_gelu, backend="evtc", **arguments)(*randoms(*LINEAR))


@pytest.mark.parametrize("version", ["2.9.1", "2.12.0a0+git", "3.0.0"])
def test_another_version_of_pytorch_is_refused(version, monkeypatch):
    backend = torch._dynamo.lookup_backend("evtc")
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(evtc.BuildError, match=r"needs PyTorch 2\.10 to 2\.11, and this is [23]"):
        backend(None, [])


class Meeting:
    """A build that ends only once another has begun."""

    def __init__(self, barrier):
        self.barrier, self.signature, self.sizes, self.has_met = barrier, self, {}, False

    def measure(self, views):
        return self

    def build(self, *arguments):
        self.barrier.wait(30)
        threading.Event().wait(0.2)
        self.has_met = True


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_builds_run_together_and_a_terminal_sees_their_progress(monkeypatch):
    builds.finish()
    screen, terminal = pty.openpty()
    barrier = threading.Barrier(2)
    both = [Meeting(barrier), Meeting(barrier)]
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        for build in both * 2:
            builds.start(build, {}, 0)
        builds.finish()
        monkeypatch.undo()
        text = b""
        while not text.endswith(b"kernels\r\x1b[K"):
            text += shown.read(1000)
    assert all(build.has_met for build in both) and b"evtc: built 2 of 2 kernels" in text


CACHED = """
import torch
from torch._dynamo.utils import counters

x, w = torch.ones(4, 64).bfloat16(), torch.ones(64, 8).bfloat16()
with torch.profiler.profile() as profile:
    y = torch.compile(lambda x, w: x @ w * 2, backend="evtc")(x, w)
assert (y == 128).all() and "evtc::region" in [event.name for event in profile.events()]
print(counters["inductor"]["fxgraph_cache_hit"])
"""


@slow
def test_a_second_process_takes_the_graph_from_inductor_s_cache(tmp_path):
    env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # or Inductor spends long on trying the C++ compiler
    command = [sys.executable, "-c", CACHED]
    hits = [subprocess.check_output(command, env=env, text=True).strip() for _ in range(2)]
    assert hits == ["0", "1"]


@needs_gpu
def test_cuda_graphs_replay_with_new_inputs():
    fused = Fused(swiglu, options={"triton.cudagraphs": True})
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for scale in 1, 0.5, 2, 0.25:
        torch.compiler.cudagraph_mark_step_begin()
        assert_agrees(fused, [x * scale for x in randoms(*LAYERS[swiglu])], with_gradients=True)
    assert fused.regions and torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips
