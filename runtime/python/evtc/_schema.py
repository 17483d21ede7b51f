"""How a kernel's parameters and results appear in a custom op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from evtc._signature import Parameter

# Unlike float and bool, these take a number that a compiled graph works out as it runs.
SCHEMA_TYPES = {float: "Scalar", int: "SymInt", bool: "SymInt"}


def schema_name(parameter: Parameter) -> str:
    """Not one of the schema language's keywords, nor `self`."""
    return f"{parameter.name}_"


def declare(parameter: Parameter) -> str:
    name = schema_name(parameter)
    if parameter.role == "scalar":
        return f"{'Scalar' if parameter.constant else SCHEMA_TYPES[parameter.scalar_type]} {name}"
    return f"Tensor({name}!) {name}" if parameter.role == "output" else f"Tensor {name}"


def is_flag(parameter: Parameter) -> bool:
    return parameter.role == "scalar" and parameter.dtype == "bool" and not parameter.constant


def returned(outputs: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...] | None:
    return None if not outputs else outputs[0] if len(outputs) == 1 else tuple(outputs)


def register_fake(op: Any, allocate: Callable[[Sequence[Any]], Sequence[Tensor]]) -> None:
    """Every traced call comes by here, so this also keeps the op out of Inductor's CUDA graphs
    once it meets a float that is known only at run time. They are recorded again for a new integer,
    but cannot take a new float. `custom_should_partition_ops` would leave the outputs inside."""

    def fake(*args: Any) -> Any:
        if any(isinstance(arg, torch.SymFloat) and free_unbacked_symbols(arg) for arg in args):
            op._opoverload._tags = list({*op._opoverload.tags, torch.Tag.cudagraph_unsafe})
        return returned(allocate(args))

    op.register_fake(fake)
