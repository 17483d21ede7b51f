"""The one custom op that runs every region.

It takes the kernel's source, since a graph from Inductor's cache never meets the pass.
The code that Inductor generates goes round the dispatcher, which costs much of a call's host time.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import lowering
from torch._inductor.select_algorithm import extern_kernels

from evtc import _torch
from evtc._backend import builds
from evtc._backend.dims import Size
from evtc._backend.nodes import hint
from evtc._backend.regions import Region
from evtc._backend.source import Parameter, Source
from evtc._build import target_for
from evtc._op import fake_outputs
from evtc._program import Program
from evtc._signature import Signature
from evtc._variants import Variants, example_options
from evtc._views import View


class _Quiet(Variants):
    def report(self, messages: str) -> None:
        """A warning about source that the user did not write is of no use to them."""


def _on_one_line(source: str) -> str:
    """Inductor quotes a graph's arguments in the comments of its code."""
    return source.replace("\n", "\\n")


@functools.cache
def _variants_of(line: str) -> Variants:
    program = Program(line.replace("\\n", "\n").encode(), "<region>", ())
    signature = Signature(json.loads(program.translate("--dump=interface")[0]), pads=False)
    return _Quiet(program, signature, None, None)


@functools.cache
def _plan_of(program: Program, *options: str) -> str:
    return program.translate("--single", "--dump=plan", *options)[0]


class Candidate:
    """A region's kernel, as the traced call would run it. CompileError if evtc refuses it."""

    def __init__(self, region: Region, source: Source) -> None:
        self.region, self.source, self.line = region, source, _on_one_line(source.text)
        self.variants = _variants_of(self.line)
        tensor = region.products[0].meta["val"]
        self._shape_env, self.machine = tensor.fake_mode.shape_env, _torch.machine_of(tensor.device)
        self.sizes = {name: self._hint(size) for name, size in source.sizes.items()}
        tensors = [p for p in self.variants.signature.parameters if p.role != "scalar"]
        given = zip(tensors, source.inputs + source.outputs, strict=True)
        self.views = {declared.name: self._view(parameter) for declared, parameter in given}
        target = f"--target={target_for(self.machine)}"
        self.plan = _plan_of(self.variants.program, target, *example_options(self.views))

    def _hint(self, size: Size) -> int:
        return int(size if size.is_number else self._shape_env.size_hint(size))

    def _view(self, parameter: Parameter) -> View:
        tensor = parameter.node.meta["val"]
        shape, strides = (tuple(map(self._hint, s)) for s in (parameter.sizes, parameter.strides))
        offset = hint(tensor.storage_offset()) % (16 // tensor.dtype.itemsize)
        if parameter.padding or (shape and 1 not in strides):  # it will be a copy
            strides, offset = tuple(map(self._hint, parameter.padded_strides)), 0
        return View(str(tensor.dtype).removeprefix("torch."), shape, strides, offset)


def _run(
    line: str, tensors: Sequence[Tensor], numbers: Sequence[int], dispatched: bool = True
) -> Any:
    if builds.pending:
        builds.finish()
    return _torch.run(_variants_of(line), [*tensors, *numbers], dispatched)


def _fake(line: str, tensors: Sequence[Tensor], numbers: Sequence[int]) -> Any:
    return fake_outputs(_variants_of(line), [*tensors, *numbers])


_library = torch.library.Library("evtc", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]
_library.define(  # type: ignore[no-untyped-call, unused-ignore]
    "region(str source, Tensor[] tensors, SymInt[] numbers) -> Tensor[]",
    tags=[torch.Tag.needs_exact_strides],
)
for _key in "CPU", "CUDA":
    _library.impl("region", _run, _key)  # type: ignore[no-untyped-call, unused-ignore]
torch.library.register_fake("evtc::region", _fake, lib=_library)

REGION = torch.ops.evtc.region.default


def _run_directly(line: str, tensors: Sequence[Tensor], numbers: Sequence[int]) -> Any:
    """The dispatcher still serves the profiler, and tensors such as a lazily negated gradient."""
    outputs = None if _torch.is_profiling() else _run(line, tensors, numbers, dispatched=False)
    return REGION(line, tensors, numbers) if outputs is None else outputs


def _lower(*args: Any, **named: Any) -> Any:
    outputs = lowering.fallback_handler(REGION)(*args, **named)
    (call,) = outputs[0].data.data.inputs
    call.set_python_kernel_name("extern_kernels.evtc_region")
    return outputs


extern_kernels.evtc_region = _run_directly
lowering.lowerings[REGION] = _lower
lowering.add_needs_realized_inputs(REGION)  # type: ignore[no-untyped-call, unused-ignore]
