"""A kernel as custom ops: one that returns its outputs, and one that writes to those given.

Scattered outputs are given to both.
"""

import functools
import numbers
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental import symbolic_shapes

from evtc import _autograd, _torch
from evtc._kernel import VARIANTS
from evtc._outputs import as_returned, layout_of
from evtc._schema import declare, is_flag, register_fake, returned, schema_name
from evtc._signature import Parameter, Signature
from evtc._variants import Variants

SYMBOLS = torch.SymFloat, torch.SymInt, torch.SymBool, torch.fx.Proxy

_defining = threading.Lock()
_library = torch.library.Library("evtc", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]

# ---- Defining them ----


def fake_outputs(variants: Variants, args: Sequence[Any]) -> Sequence[Tensor]:
    views, device = _torch.describe(variants.signature, args)
    signature = variants.signatures.suiting({name: view.dtype for name, view in views.items()})
    _, sizes, leading = signature.measure(views, symbolic_shapes.guard_or_false)
    outputs = []
    for output in signature.outputs:
        if output.name in views:
            continue
        view = layout_of(signature, output, sizes, torch.sym_max)
        name, shape, strides, _ = as_returned(output, view, leading, torch.sym_max)
        dtype = getattr(torch, name)
        outputs.append(torch.empty_strided(shape, strides, dtype=dtype, device=device))
    return outputs


def _is_derived(op: Any, variants: Variants, args: Sequence[Any]) -> bool:
    """Whether gradients are needed, and neither they nor the kernel are a user's own."""
    if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)) or op._backward_fn:
        return False
    return not (variants.is_overridden and variants.is_overridden())


def _register_derivatives(op: Any, variants: Variants, name: str, key: str) -> None:
    """A custom op's own autograd kernel can save only what the op takes and returns. It also drops
    tangents, and does not see what the op writes to."""
    signature, usual = variants.signature, torch.library.get_kernel(f"evtc::{name}", key)

    def checked(keys: Any, *args: Any) -> Any:
        if len(args) > len(signature.inputs) and torch.is_grad_enabled():
            _refuse_gradients(signature, args)
        may_be_dual = args if forward_ad._current_level >= 0 else ()
        for parameter, arg in zip(signature.parameters_of(args), may_be_dual, strict=False):
            if isinstance(arg, Tensor) and forward_ad.unpack_dual(arg).tangent is not None:
                problem = f"{parameter.name} has a tangent, but a kernel has only a backward pass"
                remedy = "call it in a torch.autograd.Function that has a jvp"
                raise signature.refuse(NotImplementedError, f"{problem}; {remedy}")
        if _is_derived(op, variants, args):
            return _autograd.record(op, name, args)
        return usual.call_boxed(keys, *args)

    _library.impl(name, checked, key, with_keyset=True)


def _run_negated(op: Any, first_output: int, *args: Any) -> Any:
    """PyTorch's own way with lazily negated tensors needs one output, which the op returns."""
    plain = [arg.resolve_neg() if isinstance(arg, Tensor) else arg for arg in args]
    allocated = op(*plain)
    for output, result in zip(args[first_output:], plain[first_output:], strict=True):
        if result is not output:
            output.copy_(result)
    return allocated


@functools.cache
def _define(identity: str, writes: bool) -> Any:
    variants = VARIANTS[identity]
    signature, name = variants.signature, _name(identity, writes)
    parameters = signature.parameters if writes else signature.inputs + signature.scattered
    results = ", ".join(["Tensor"] * (len(signature.parameters) - len(parameters)))
    flags = [place for place, parameter in enumerate(parameters) if is_flag(parameter)]

    def run(*args: Any) -> Any:
        typed = list(args)
        for place in flags:
            typed[place] = bool(typed[place])
        return returned(_torch.run(variants, typed, dispatched=True) or ())

    op = torch.library.custom_op(
        f"evtc::{name}",
        run,
        mutates_args=[schema_name(p) for p in parameters if p.role == "output"],
        schema=f"({', '.join(map(declare, parameters))}) -> ({results})",
    )
    register_fake(op, functools.partial(fake_outputs, variants))
    for key in "AutogradCPU", "AutogradCUDA":
        _register_derivatives(op, variants, name, key)
    if writes or signature.scattered:
        _library.impl(name, functools.partial(_run_negated, op, len(signature.inputs)), "Negative")
    return op


def _name(identity: str, writes: bool) -> str:
    return f"{identity}_out" if writes else identity


@functools.cache
def _hand_out(identity: str) -> Any:
    _define(identity, True)  # a saved graph may have either
    op, name = _define(identity, False), f"evtc::{identity}"
    own_kernels, with_autocast = dict(op._backend_fns), _torch.DEVICE_KEYS | _torch.AUTOCAST_KEYS

    def is_overridden() -> bool:
        keys = with_autocast if torch._C._is_any_autocast_enabled() else _torch.DEVICE_KEYS
        has_kernel = torch._C._dispatch_has_kernel_for_any_dispatch_key(name, keys)
        return bool(has_kernel or op._backend_fns != own_kernels)

    VARIANTS[identity].is_overridden = is_overridden
    return op


def hand_out(identity: str) -> Any:
    """The op, for a user, whose registrations on it eager calls must honour from now on."""
    with _defining:
        return _hand_out(identity)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _defined_name(identity: str, writes: bool) -> str:
    """torch.compile runs this rather than tracing it, so an op can be defined during a trace."""
    with _defining:
        _define(identity, writes)
    return _name(identity, writes)


# ---- Calling them ----


def _refuse_gradients(signature: Signature, args: Sequence[Any]) -> None:
    """Autograd cannot see an op that returns nothing, and would go on to wrong gradients."""
    for parameter, arg in zip(signature.parameters_of(args), args, strict=True):
        if isinstance(arg, Tensor) and arg.requires_grad:
            problem = f"{parameter.name} requires grad, but out= has no gradient"
            raise signature.refuse(ValueError, f"{problem}; call it under torch.no_grad()")


# Under CUDA graphs, Inductor sends a graph's scalar tensors to the GPU in one, and so in one dtype.
# It leaves alone those that an op of another's reads.
_library.define("on_host(Tensor number) -> Tensor")  # type: ignore[no-untyped-call, unused-ignore]
_library.impl("on_host", torch.clone, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call, unused-ignore]


def _traced(parameter: Parameter, arg: Any) -> Any:
    """To torch.compile, a NumPy scalar is an array, and its value is known only at run time."""
    if parameter.role == "scalar" and isinstance(arg, (np.ndarray, np.generic)):
        value = torch.ops.evtc.on_host(torch.as_tensor(arg))
        return (value.long() if is_flag(parameter) else value).item()
    if is_flag(parameter) and isinstance(arg, (bool, torch.SymBool)):
        is_constant = symbolic_shapes.has_static_value(arg)
        return bool(arg) if is_constant else torch.sym_ite(arg, 1, 0)
    return arg


def _checked(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """The dispatcher would read a tensor as a number, and knows only Python's own numbers."""
    values, to_check = list(inputs), list(inputs)
    for place, (p, arg) in enumerate(zip(signature.inputs, inputs, strict=True)):
        if isinstance(arg, SYMBOLS):
            to_check[place] = False
        elif p.role == "scalar" and p.constant and isinstance(arg, (numbers.Real, np.bool_)):
            to_check[place] = False  # its dtype is not yet known
            values[place] = arg.item() if isinstance(arg, np.generic) else arg
    signature.check_scalars(to_check)
    return [
        p.scalar_type(arg)
        if p.role == "scalar" and not p.constant and isinstance(arg, numbers.Real)
        else arg
        for p, arg in zip(signature.inputs, values, strict=True)
    ]


def _call_eagerly(op: Any, signature: Signature, args: Sequence[Any]) -> Any:
    try:
        return op(*args)
    except (RuntimeError, TypeError):
        # Only now, since a mode would see these checks, and a subclass may have rules of its own.
        _torch.describe(signature, args)
        raise


def call(
    identity: str, signature: Signature, inputs: Sequence[Any], given: tuple[Any, ...]
) -> Sequence[Tensor]:
    is_eager = not torch.compiler.is_compiling()
    inputs = _checked(signature, inputs) if is_eager else inputs
    args = [*(_traced(p, arg) for p, arg in zip(signature.inputs, inputs, strict=True)), *given]
    if given and torch.is_grad_enabled():
        _refuse_gradients(signature, args)
    name = _defined_name(identity, len(given) > len(signature.scattered))
    op = getattr(torch.ops.evtc, name).default
    results = _call_eagerly(op, signature, args) if is_eager else op(*args)
    count = len(signature.outputs) - len(given)
    allocated = [results] if count == 1 else [results[place] for place in range(count)]
    return signature.all_outputs(given, allocated)
