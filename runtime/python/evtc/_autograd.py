"""A kernel's place in autograd: its derived forward and backward kernels run instead.

This is reached from the op's autograd kernel, so torch.compile traces it as it does any other.
"""

import functools
import hashlib
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from evtc import _torch
from evtc._dtypes import ARRAY_DTYPES
from evtc._errors import CompileError
from evtc._gradient import Derivation, Names, Port, derive
from evtc._kernel import VARIANTS, Kernel
from evtc._outputs import layout_of
from evtc._schema import declare, is_flag, register_fake, returned
from evtc._signature import Parameter, Signature
from evtc._views import Sizes

_defining = threading.Lock()


def _run(kernel: Kernel, args: Sequence[Any], out: Sequence[Tensor] | None = None) -> list[Tensor]:
    """An op has turned its flags into integers."""
    inputs = zip(kernel._signature.inputs, args, strict=True)
    typed = [bool(arg) if is_flag(p) and isinstance(arg, int) else arg for p, arg in inputs]
    outputs = kernel(*typed, out=out)
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def _dtype(parameter: Parameter) -> Any:
    return getattr(torch, ARRAY_DTYPES[parameter.dtype])


class Backward:
    """The gradients of some of a kernel's inputs, for one choice of its dtypes.

    They are one op, whichever outputs turn out to have gradients. A compiled graph that comes from
    the cache may call it without tracing, so the forward pass has to define it.
    """

    def __init__(self, identity: str, signature: Signature, wrt: Names) -> None:
        self._variants, self._signature = VARIANTS[identity], signature
        self.whole = whole = derive(self._variants, signature, wrt)
        self._own = whole.backward._signature
        self._dims = [dim for dim in self._own.dims if dim in signature.dims]
        self._fitting: dict[Names, Derivation] = {}
        parameters = [
            declare(p).replace("Tensor", "Tensor?", port.role == "gradient")
            for port, p in zip(whole.takes, self._own.inputs, strict=True)
        ]
        parameters += "SymInt[] sizes", "Device device"
        results = ", ".join(["Tensor"] * len(whole.wrt))
        meaning = identity, signature.defines, whole.source
        digest = hashlib.sha256(repr(meaning).encode()).hexdigest()
        self._op = torch.library.custom_op(
            f"evtc::{self._own.name}_{digest[:12]}",
            self._launch,
            mutates_args=(),
            schema=f"({', '.join(parameters)}) -> ({results})",
        )
        register_fake(self._op, lambda args: self._allocate(*args[-2:]))

    def _allocate(self, sizes: Sequence[int], device: torch.device) -> list[Tensor]:
        named, outputs = dict(zip(self._dims, sizes, strict=True)), self._own.outputs
        views = [layout_of(self._own, p, self._own.fixed | named, torch.sym_max) for p in outputs]
        return [
            torch.empty_strided(view.shape, view.strides, dtype=_dtype(p), device=device)
            for p, view in zip(outputs, views, strict=True)
        ]

    def _derivation_for(self, given: Names) -> Derivation:
        """It leaves out the other outputs, unless it would then need something else saved."""
        whole = self.whole
        if len(given) == sum(port.role == "gradient" for port in whole.takes) or not given:
            return whole
        if given not in self._fitting:
            part = derive(self._variants, self._signature, whole.wrt, given)
            self._fitting[given] = part if part.can_follow(whole) else whole
        return self._fitting[given]

    def _choose(
        self, args: Sequence[Any], sizes: Sizes, device: torch.device
    ) -> tuple[Derivation, list[Any]]:
        values = dict(zip(self.whole.takes, args, strict=True))
        given = [port for port in values if port.role == "gradient" and values[port] is not None]
        derivation = self._derivation_for(tuple(port.of for port in given))
        return derivation, [
            torch.zeros(p.shape(sizes), dtype=_dtype(p), device=device)
            if values[port] is None
            else values[port]
            for port, p in zip(derivation.takes, derivation.backward._signature.inputs, strict=True)
        ]

    def _launch(self, *args: Any) -> Any:
        *values, sizes, device = args
        derivation, inputs = self._choose(values, dict(zip(self._dims, sizes, strict=True)), device)
        return returned(_run(derivation.backward, inputs, self._allocate(sizes, device)))

    def __call__(self, values: dict[Port, Any], sizes: Sizes, device: torch.device) -> list[Tensor]:
        args = [
            _as_operand(values[port], p) if port.role == "gradient" else values[port]
            for port, p in zip(self.whole.takes, self._own.inputs, strict=True)
        ]
        if torch.is_grad_enabled():  # for a second derivative
            derivation, inputs = self._choose(args, sizes, device)
            if any(isinstance(arg, Tensor) and arg.requires_grad for arg in inputs):
                return _run(derivation.backward_for(sizes), inputs)
        with torch.no_grad():
            results = self._op(*args, [sizes[dim] for dim in self._dims], device)
        return [results] if isinstance(results, Tensor) else list(results)


def _as_operand(gradient: Tensor | None, parameter: Parameter) -> Tensor | None:
    """That of a `sum()` is expanded, and TMA could not read it."""
    if gradient is None:
        return None
    is_expanded = any(guard_or_false(step == 0) for step in gradient.stride())
    return (gradient.contiguous() if is_expanded else gradient).to(_dtype(parameter))


_backward = functools.cache(Backward)


class Plan:
    """How a call runs, if these inputs need gradients."""

    def __init__(self, identity: str, signature: Signature, wrt: Names) -> None:
        derivation = derive(VARIANTS[identity], signature, wrt)
        self.signature, self.copies = signature, derivation.copies
        computed = tuple(name for name in wrt if name not in self.copies)
        self.backward = _backward(identity, signature, computed) if computed else None
        self.kept: list[Port] = []
        if self.backward:
            derivation = self.backward.whole
            self.kept = [p for p in dict.fromkeys(derivation.takes) if p.role != "gradient"]
        self.forward, self.results = derivation.forward, derivation.results


@functools.cache
def _plan(identity: str, signature: Signature, wrt: Names) -> Plan | str:
    """Or else why there is no gradient."""
    try:
        return Plan(identity, signature, wrt)
    except CompileError as error:
        return str(error)


class Kernels(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The saved values are outputs too, so that a second derivative cannot pass them unseen."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, sizes: Sizes, *inputs: Any) -> Any:
        outputs = _run(plan.forward, inputs)
        ports = [Port("input", p.name) for p in plan.signature.inputs] + plan.results
        values = dict(zip(ports, [*inputs, *outputs], strict=True))
        kept = {port: values[port] for port in plan.kept}
        ctx.scalars = {port: value for port, value in kept.items() if not torch.is_tensor(value)}
        ctx.save_for_backward(*filter(torch.is_tensor, kept.values()))
        ctx.plan, ctx.sizes, ctx.device = plan, sizes, outputs[0].device
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        plan: Plan = ctx.plan
        incoming = {}
        for port, gradient in zip(plan.results, gradients, strict=True):
            if port.role != "saved":
                incoming[Port("gradient", port.of)] = gradient
            elif gradient is not None:
                problem = (
                    f"it has no second derivative, since its gradient takes {port.of} as saved"
                )
                raise plan.signature.refuse(NotImplementedError, problem)
        found = {name: incoming[Port("gradient", output)] for name, output in plan.copies.items()}
        if plan.backward and any(gradient is not None for gradient in gradients):
            tensors = [port for port in plan.kept if port not in ctx.scalars]
            values = incoming | ctx.scalars | dict(zip(tensors, ctx.saved_tensors, strict=True))
            results = plan.backward(values, ctx.sizes, ctx.device)
            found |= zip(plan.backward.whole.wrt, results, strict=True)
        return None, None, *(found.get(p.name) for p in plan.signature.inputs)


class WithoutGradient(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """A call that is never differentiated must not fail for want of a gradient."""

    @staticmethod
    def forward(ctx: Any, op: Any, message: str, *inputs: Any) -> Any:
        ctx.message = message
        return op(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise CompileError(ctx.message)


@torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
def record(op: Any, identity: str, args: Sequence[Any]) -> Any:
    """As the op, for arguments of which some need gradients."""
    variants = VARIANTS[identity]
    views, _ = _torch.describe(variants.signature, args)
    signature = variants.signatures.suiting({name: view.dtype for name, view in views.items()})
    declared, sizes, leading = signature.measure(views, guard_or_false)
    named = list(zip(signature.inputs, args, strict=True))
    wrt = tuple(p.name for p, arg in named if isinstance(arg, Tensor) and arg.requires_grad)
    with _defining:
        plan = _plan(identity, signature, wrt)
    if isinstance(plan, str):
        return WithoutGradient.apply(op, plan, *args)  # type: ignore[no-untyped-call, unused-ignore]

    # The derived kernels have other tensors, and might read leading or spare sizes in another way.
    inputs = [
        arg.view(declared[p.name].shape)
        if p.name in views and arg.dim() != len(declared[p.name].shape)
        else arg
        for p, arg in named
    ]
    outputs = Kernels.apply(plan, sizes, *inputs)  # type: ignore[no-untyped-call, unused-ignore]
    return returned(
        [
            output.unflatten(0, leading[p.dims[0]]) if p.dims and p.dims[0] in leading else output
            for p, output in zip(signature.outputs, outputs, strict=False)
        ]
    )
