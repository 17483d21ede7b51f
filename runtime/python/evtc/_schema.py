"""How a kernel's parameters and results appear in a custom op."""

from collections.abc import Sequence

from torch import Tensor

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
