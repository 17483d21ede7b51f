"""Calls with PyTorch tensors.

PyTorch's dispatcher would take longer than all the rest of a call. So a call goes round it where
it would do nothing but reach the kernel: where its dispatch keys are those of plain tensors, and
nothing outside the keys is watching. Every other call goes through the custom op.
For the same reason, it finds the stream and allocates as the code that Inductor generates does.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from evtc._build import SIMULATOR
from evtc._layouts import Footprint, check_outputs_apart, distinct_part, needs_copy, view_of_copy
from evtc._outputs import as_returned
from evtc._requirements import check_torch
from evtc._signature import Signature
from evtc._sparse import Allocation, check_whole
from evtc._variants import Variants
from evtc._views import View

check_torch(torch.__version__)

PLAIN_TENSORS = Tensor, torch.nn.Parameter

is_compiling = torch.compiler.is_compiling
is_recording = torch.is_grad_enabled
is_autocasting = torch._C._is_any_autocast_enabled
is_profiling = torch._C._autograd._profiler_enabled
has_torch_function = torch.overrides.has_torch_function


def key_set(*names: str) -> Any:
    keys = (torch._C.DispatchKeySet(torch._C._dispatch_key_parse(name)) for name in names)
    return functools.reduce(operator.or_, keys)


# The op does nothing under these, unless a gradient is needed or a user has registered a kernel.
DEVICE_KEYS, AUTOCAST_KEYS = key_set("CPU", "CUDA"), key_set("AutocastCPU", "AutocastCUDA")
PLAIN_KEYS = key_set("BackendSelect", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA")
PLAIN_KEYS |= DEVICE_KEYS | AUTOCAST_KEYS


def _has_plain_keys(tensors: Sequence[Tensor]) -> bool:
    """Modes, transforms, tracers, lazy negation and other devices and layouts all add a key."""
    keys = torch._C._dispatch_tls_local_include_set()
    for tensor in tensors:
        keys |= torch._C._dispatch_keys(tensor)
    return bool((keys | PLAIN_KEYS).raw_repr() == PLAIN_KEYS.raw_repr())


def describe(signature: Signature, args: Sequence[Any]) -> tuple[dict[str, View], torch.device]:
    """The tensors, by name, and the device that they share. It reads no address."""
    views: dict[str, View] = {}
    first = None
    for parameter, tensor in zip(signature.parameters_of(args), args, strict=False):
        name = parameter.name
        if parameter.role == "scalar":
            continue
        if not isinstance(tensor, Tensor):
            problem = f"{name} is a {type(tensor).__name__}, but must be a tensor like the others"
            raise signature.refuse(TypeError, problem)
        if tensor.is_nested or tensor.layout != torch.strided:
            kind = "nested" if tensor.is_nested else tensor.layout
            raise signature.refuse(TypeError, f"{name} is {kind}, but must be dense")
        if first is None:
            first, device = name, tensor.device
        if tensor.device != device:
            problem = f"{name} is on {tensor.device}, but {first} is on {device}"
            raise signature.refuse(ValueError, problem)
        dtype = str(tensor.dtype).removeprefix("torch.")
        views[name] = View(dtype, tuple(tensor.shape), tensor.stride())
    if first is None:
        raise signature.refuse(ValueError, "no input is a tensor, so only out= can give the device")
    return views, device


def is_supported(device: torch.device) -> bool:
    return bool(device.type == "cpu" or (device.type == "cuda" and not torch.version.hip))


def machine_of(device: torch.device) -> int:
    if device.type == "cpu":
        return SIMULATOR
    major, minor = torch.cuda.get_device_capability(device)
    return int(10 * major + minor)


def _allocation(tensor: Tensor) -> Allocation:
    storage, whole = tensor.untyped_storage(), tensor if tensor._base is None else tensor._base
    before = int(tensor.storage_offset())
    return Allocation(storage.data_ptr(), tuple(whole.shape), storage.nbytes(), before)


def _footprint(tensor: Tensor) -> Footprint:
    unit = tensor.element_size()
    strides = tuple(step * unit for step in tensor.stride())
    return Footprint(tensor.data_ptr(), tuple(tensor.shape), strides, unit)


class Call:
    """A call with tensors of certain shapes, strides, dtypes and alignments, on one device."""

    def __init__(self, variants: Variants, args: Sequence[Any], tensors: Sequence[Tensor]) -> None:
        described, self.device = describe(variants.signature, args)
        dtypes = {name: view.dtype for name, view in described.items()}
        self.signature = signature = variants.signatures.suiting(dtypes)
        signature.check_scalars(args)
        self.views, sizes, leading = signature.measure(described)
        views, self.copied = dict(self.views), []
        self.parameters = signature.parameters_of(args)
        for place, parameter in enumerate(self.parameters):
            if not (view := views.get(parameter.name)):
                continue
            if needs_copy(parameter, view):
                self.copied.append(place)
                views[parameter.name] = view_of_copy(parameter, view)
            else:
                offset = args[place].data_ptr() % 16 // args[place].element_size()
                views[parameter.name] = view._replace(offset=offset)
        self.sparse = [place for place, p in enumerate(signature.inputs) if p.sparse]
        self.given = slice(len(signature.inputs), None)
        self._check_memory(args)

        self.gpu: int | None = self.device.index if self.device.type == "cuda" else None
        machine = self._machine(signature, next(iter(views)))
        self.launch = variants.prepare(signature, views, sizes, machine)
        self.empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{self.device.type}")
        self.missing = []
        for output, view in zip(signature.outputs, self.launch.outputs, strict=True):
            if output not in self.parameters:
                dtype, shape, strides, _ = as_returned(output, view, leading)
                place = signature.parameters.index(output)
                self.missing.append((place, shape, strides, getattr(torch, dtype)))

        # TorchDynamo's guard compares, in one call of C++, the tensors' types, dtypes, devices and
        # requires_grad, and the dispatch keys that they have under this thread's modes.
        self.takes = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        self.requires_grad = any(tensor.requires_grad for tensor in tensors)

    def _machine(self, signature: Signature, name: str) -> int:
        if not is_supported(self.device):
            problem = f"{name} is on {self.device}, but kernels run on an NVIDIA GPU or the CPU"
            raise signature.refuse(ValueError, problem)
        return machine_of(self.device)

    def _check_memory(self, args: Sequence[Any]) -> None:
        """What can differ between two calls whose tensors look the same."""
        signature = self.signature
        for place in self.sparse:
            data, metadata = args[place : place + 2]
            if data.untyped_storage().nbytes() + metadata.untyped_storage().nbytes() != (
                data.numel() + metadata.numel()
            ):
                operand, its_metadata = signature.inputs[place : place + 2]
                parts = (self.views[operand.name], _allocation(data))
                described = (self.views[its_metadata.name], _allocation(metadata))
                check_whole(signature, operand, parts, described)
        if self.copied and self.copied[-1] >= self.given.start:
            outputs = zip(self.parameters[self.given], args[self.given], strict=True)
            check_outputs_apart(signature, {p: _footprint(output) for p, output in outputs})

    def _run_on_copies(self, args: Sequence[Any], values: list[Any]) -> Sequence[Tensor]:
        pairs = {}
        for place in self.copied:
            parameter = self.parameters[place]
            view = self.views[parameter.name]
            part = distinct_part(parameter, view)
            original = args[place].detach().as_strided(part, view.strides)
            if original.dtype == torch.float4_e2m1fn_x2:  # which PyTorch cannot copy
                original = original.view(torch.uint8)
            copy = original.new_empty_strided(part, parameter.packed_strides(part))
            pairs[place], values[place] = (original, copy), copy.data_ptr()
            if parameter.role == "input" or parameter.scattered or parameter.nibble_dim:
                copy.copy_(original)
        outputs = self._launch(args, values)
        for place, (original, copy) in pairs.items():
            if place >= self.given.start:
                original.copy_(copy)
        return outputs

    def _launch(self, args: Sequence[Any], values: list[Any]) -> Sequence[Tensor]:
        gpu, launch, empty = self.gpu, self.launch, self.empty
        if gpu is not None and gpu != torch._C._cuda_getDevice():
            with torch.cuda.device(gpu):
                return self._launch(args, values)
        stream = 0 if gpu is None else torch._C._cuda_getCurrentRawStream(gpu)

        outputs = []
        for place, shape, strides, dtype in self.missing:
            output = empty(shape, strides, dtype)
            outputs.append(output)
            values.insert(place, output.data_ptr())
        if launch.workspace_bytes:
            # Freed at once, but the allocator lends it again only to later work on this stream.
            workspace = empty((launch.workspace_bytes,), (1,), torch.uint8)
            launch.run(values, workspace.data_ptr(), stream)
        else:
            launch.run(values, 0, stream)
        return outputs

    def run(self, args: Sequence[Any], values: list[Any]) -> Sequence[Tensor]:
        if self.sparse or self.copied:
            self._check_memory(args)
        return self._run_on_copies(args, values) if self.copied else self._launch(args, values)


def run(variants: Variants, args: Sequence[Any], dispatched: bool) -> Sequence[Tensor] | None:
    """Gives the outputs that it allocates: those that do not follow the inputs in `args`.

    Unless the call comes from the dispatcher, gives None for tensors that need it.
    """
    facts: list[Any] = [dispatched]
    values: list[Any] = []
    tensors: list[Tensor] = []  # each once, or a guard would refuse them
    first_places: dict[int, int] = {}
    try:
        for arg in args:
            kind = type(arg)
            if kind in PLAIN_TENSORS or (dispatched and isinstance(arg, Tensor)):
                address, place = arg.data_ptr(), len(values)
                first = first_places.setdefault(id(arg), place)
                if first == place:
                    facts += arg.shape, arg.stride(), address & 15
                    tensors.append(arg)
                else:
                    facts.append(first)
                values.append(address)
            elif isinstance(arg, (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)):
                return None
            else:
                facts.append(kind)
                values.append(arg)
    except RuntimeError:  # a tensor that has no address
        if not dispatched:
            return None
        describe(variants.signature, args)
        raise
    key = tuple(facts)
    alike: tuple[Call, ...] = variants.calls.get(key, ())
    for known in alike:
        if known.takes(*tensors):
            if known.requires_grad and not dispatched and is_recording():
                return None
            return known.run(args, values)

    needs_gradient = is_recording() and any(tensor.requires_grad for tensor in tensors)
    if not dispatched and (needs_gradient or not _has_plain_keys(tensors)):
        return None
    known = Call(variants, args, tensors)
    variants.remember(key, (*alike, known))
    return known.run(args, values)


def call(
    identity: str, variants: Variants, inputs: tuple[Any, ...], given: tuple[Any, ...]
) -> Sequence[Tensor]:
    if is_autocasting():
        import evtc._autocast  # which imports TorchDynamo, and so takes a second

        inputs = evtc._autocast.cast(identity, inputs)
    args = inputs + given
    if not (
        is_compiling()
        or has_torch_function(args)
        or is_profiling()
        or forward_ad._current_level >= 0
        or (variants.is_overridden is not None and variants.is_overridden())
    ):
        outputs = run(variants, args, False)
        if outputs is not None:
            if not given:
                return outputs
            torch.autograd.graph.increment_version(given)
            return variants.signature.all_outputs(given, outputs)

    import evtc._op  # likewise

    return evtc._op.call(identity, variants.signature, inputs, given)
