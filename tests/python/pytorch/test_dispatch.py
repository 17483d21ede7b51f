"""An eager call behaves as the op does, whatever is watching. Each kernel has been called before,
so that the path round the dispatcher is there to be taken."""

import pytest
import torch
from programs import LINEAR, SCALARS, SCALED, fresh
from tensors import DEVICE, assert_same, linear_inputs, linear_of, scaled_inputs, scaled_of
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from evtc import _op

pytestmark = pytest.mark.filterwarnings("ignore::evtc.CompileWarning")

X, W, BIAS = linear_inputs()
Y = linear_of(X, W, BIAS)


@pytest.fixture
def linear():
    kernel = fresh(LINEAR)
    kernel(X, W, BIAS, out=kernel(X, W, BIAS))
    return kernel


def test_plain_calls_go_round_the_dispatcher_and_are_remembered(linear, monkeypatch):
    linear.op.register_autograd(lambda _, dy: (None, None, dy.sum(0)))
    monkeypatch.setattr(_op, "call", pytest.fail)
    for context in torch.no_grad, torch.inference_mode, lambda: torch.autocast(DEVICE):
        with context(), torch.no_grad():
            for call in linear, linear.op:
                call(X, W, torch.nn.Parameter(BIAS))
                known = sum(map(len, linear._variants.calls.values()))
                found = call(X, W, torch.nn.Parameter(BIAS))
                assert sum(map(len, linear._variants.calls.values())) == known
        assert_same(found, Y)


def test_a_tensor_that_is_given_twice_is_remembered_as_such(linear):
    counts = []
    for _ in range(2):
        assert_same(linear(W, W, BIAS), linear_of(W, W, BIAS))
        counts.append(sum(map(len, linear._variants.calls.values())))
    assert counts[0] == counts[1]
    with pytest.raises(TypeError, match="w must be float16"):
        linear(W, W.bfloat16(), BIAS)


def test_a_gradient_is_seen_after_a_call_that_needed_none(linear):
    bias = torch.nn.Parameter(BIAS)
    with torch.no_grad():
        linear(X, W, bias)
    assert linear(X, W, bias).requires_grad


# ---- Forward derivatives ----


@pytest.mark.parametrize("form", ["call", "op", "out"])
def test_a_tangent_is_never_dropped(linear, form):
    forms = {"call": linear, "op": linear.op, "out": lambda *args: linear(*args, out=Y.clone())}

    def layer(bias):
        return forms[form](X, W, bias) + bias

    def by_dual_numbers():
        with forward_ad.dual_level():
            layer(forward_ad.make_dual(BIAS, BIAS))

    def from_an_outer_level(bias):
        return torch.func.jvp(lambda y: y * layer(bias), (Y,), (Y,))[1]

    for differentiate in [
        by_dual_numbers,
        torch.no_grad()(by_dual_numbers),
        lambda: torch.func.jvp(layer, (BIAS,), (BIAS,)),
        lambda: torch.func.jacfwd(layer)(BIAS),
        lambda: torch.func.jvp(from_an_outer_level, (BIAS,), (BIAS,)),
    ]:
        with pytest.raises(NotImplementedError, match="linear: bias has a tangent"):
            differentiate()


def test_a_derivative_that_does_not_pass_through_the_kernel_or_has_a_rule(linear):
    assert_same(torch.func.jvp(lambda y: y * linear(X, W, BIAS), (Y,), (Y,))[1], Y * Y)

    class WithRule(torch.autograd.Function):
        forward = staticmethod(lambda bias: linear(X, W, bias))
        setup_context = staticmethod(lambda *_: None)
        jvp = staticmethod(lambda _, tangent: tangent.repeat(37, 1))

    assert_same(torch.func.jvp(WithRule.apply, (BIAS,), (BIAS,)), (Y, BIAS.expand(37, -1)))
    with forward_ad.dual_level():
        y = WithRule.apply(forward_ad.make_dual(BIAS, BIAS))
        assert_same(forward_ad.unpack_dual(y).tangent, BIAS.expand(37, -1))


# ---- Tensors whose memory is not their value ----


def test_lazily_negated_and_zero_inputs():
    scaled, (x, w, g, r, s) = fresh(SCALED), scaled_inputs()
    scaled(x, w, g, r, s)
    minus_two = torch.tensor(1 + 2j, device=DEVICE).conj().imag
    assert_same(scaled(x, w, g, r, minus_two), scaled_of(x, w, g, r, -2))
    assert_same(scaled(torch._neg_view(x), w, g, r, s), scaled_of(-x, w, g, r, s))
    zero = torch._efficientzerotensor(37, device=DEVICE)
    assert_same(scaled(x, w, g, zero, s), scaled_of(x, w, g, 0 * r, s))


def test_lazily_negated_outputs():
    scaled, inputs = fresh(SCALED), scaled_inputs()
    y, top = scaled(*inputs)
    negated = torch._neg_view(y.clone()), torch.complex(top, top).conj().imag
    for out in negated, (y, negated[1]):
        scaled(*inputs, out=[output.zero_() for output in out])
        assert_same([output.resolve_neg() for output in out], scaled_of(*inputs))


# ---- Tracers and observers ----


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "trace",
    [
        lambda f: make_fx(f)(X, W, BIAS),
        lambda f: make_fx(f, pre_dispatch=True)(X, W, BIAS),
        lambda f: torch.jit.trace(f, (X, W, BIAS)),
        torch.fx.symbolic_trace,
        torch.func.functionalize,
    ],
    ids=["make_fx", "pre_dispatch", "jit", "symbolic_trace", "functionalize"],
)
def test_a_tracer_records_the_call_and_not_its_result(linear, trace):
    traced = trace(lambda x, w, bias: linear(x, w, bias))
    assert_same(traced(-X, W, BIAS), linear_of(-X, W, BIAS))


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
def test_a_mode_sees_the_op_and_nothing_else(linear, base):
    class Recorder(base):
        def record(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **kwargs or {})

    hook = "__torch_function__" if base is TorchFunctionMode else "__torch_dispatch__"
    setattr(Recorder, hook, Recorder.record)
    seen = []
    with Recorder():
        linear(X, W, BIAS)
    assert seen == [linear.op._opoverload]


def test_a_subclass_keeps_its_type(linear):
    class Tagged(torch.Tensor):
        pass

    assert type(linear(X, W, BIAS.as_subclass(Tagged))) is Tagged


def test_the_profiler_sees_the_op(linear):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        linear(X, W, BIAS)
    assert any(event.name.startswith("evtc::linear") for event in profile.events())


def test_numbers_of_any_kind_and_width_pass_through_the_op():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(args[6])
            return op(*args)

    kernel, scale, seen = fresh(SCALARS), BIAS[0], []
    extremes = [-(2**63), 2**40, 2**63 - 1]
    with Recorder():
        for big in extremes:
            kernel(X, True, W, 0, 1, 0, big, scale, 0)
        with pytest.raises(ValueError, match="9223372036854775808 is out of range for out: i64"):
            kernel(X, True, W, 0, 1, 0, 2**63, scale, 0)
    assert seen == extremes


# ---- What a user registers on the op ----


def test_autocast_applies_with_no_gradient():
    kernel = fresh(LINEAR.replace("bias: f32", "bias: f16"))
    kernel.op.register_autocast(DEVICE, torch.half)
    with torch.no_grad(), torch.autocast(DEVICE):
        assert_same(kernel(X.float(), W, BIAS), Y)
    with pytest.raises(TypeError, match="x must be float16"):
        kernel(X.float(), W, BIAS)


@pytest.mark.parametrize("device_types", [DEVICE, None])
def test_a_registered_kernel_is_used(linear, device_types):
    linear.op.register_kernel(device_types, lambda *args: -linear_of(*args))
    assert_same(linear(X, W, BIAS), -Y)
