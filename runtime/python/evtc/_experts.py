"""The experts modules of transformers, each as a kernel written for its layout and gate."""

import functools
from typing import Any

import torch
from torch import Tensor

from evtc._formula import Formula, Untranslatable
from evtc._kernel import Kernel, compile

DTYPES = torch.bfloat16, torch.float16

# The first product's columns, by how the gate splits them: their names, and how to view them so.
COLUMNS = {"": ("I", (-1,)), "halves": ("P=2, I", (2, -1)), "pairs": ("J", (-1,))}

# An id that names no expert, as a foreign one does under expert parallelism, picks only zeros.
SOURCE = """\
const Operand = bf16
const Index = i64
const Share = f32
kernel experts(x: Operand[T, D], choice: Index[T, A], share: Share[T, A],
               up: Operand[E, {up}], down: Operand[E, {down}]{biases}) -> (y: Operand[T, D]) {{
  h = x @ up[E=choice]{up_bias}
  hidden = Operand({gate})
  y = sum(Operand((dot(hidden, down[E=choice], I){down_bias}) * share), A)
}}
"""


def _source(gate: Formula, is_transposed: bool, has_bias: bool) -> str:
    columns = COLUMNS[gate.split_as][0]
    biases = f", up_bias: Operand[E, {columns}], down_bias: Operand[E, D]"
    return SOURCE.format(
        gate=gate.text,
        up=f"D, {columns}" if is_transposed else f"{columns}, D",
        down="I, D" if is_transposed else "D, I",
        biases=biases if has_bias else "",
        up_bias=" + up_bias[E=choice]" if has_bias else "",
        down_bias=" + down_bias[E=choice]" if has_bias else "",
    )


@functools.cache
def _kernel(source: str) -> Kernel:
    """Its output is packed, because models view it in other shapes."""
    return compile(source, dynamic=["T"], pad_outputs=False)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _op_name(source: str) -> str:
    """torch.compile runs this rather than tracing it."""
    return str(_kernel(source).op._name)


def _refuse(module: Any, problem: str) -> Exception:
    return NotImplementedError(f"evtc cannot run {type(module).__name__}: {problem}")


def _gate_of(module: Any) -> Formula:
    function, name = (module._apply_gate, "gate") if module.has_gate else (module.act_fn, "act_fn")
    try:
        gate = function(Formula("h"))
    except (Untranslatable, TypeError) as error:
        raise _refuse(module, f"its {name} has no translation: {error}") from error
    if not isinstance(gate, Formula) or bool(gate.split_as) != bool(module.has_gate):
        raise _refuse(module, f"its {name} does not give one value for each of down_proj's inputs")
    return gate


def _check(module: Any, x: Tensor, weights: list[Tensor]) -> None:
    dtype = weights[0].dtype
    if dtype not in DTYPES:
        raise _refuse(module, f"its weights are {dtype}, but must be bfloat16 or float16")
    if x.dtype != dtype:
        raise _refuse(module, f"its input is {x.dtype}, but its weights are {dtype}")


def forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Some models pass these by name."""
    gate = _gate_of(module)
    first, sizes = "gate_up_proj" if module.has_gate else "up_proj", COLUMNS[gate.split_as][1]
    columns, inner = (2, 1) if module.is_transposed else (1, 2)
    weights = [getattr(module, first).unflatten(columns, sizes), module.down_proj]
    if gate.split_as == "pairs" and weights[0].shape[columns] != 2 * weights[1].shape[inner]:
        raise _refuse(module, "gate_up_proj does not have a pair for each of down_proj's inputs")
    if module.has_bias:
        weights += [getattr(module, f"{first}_bias").unflatten(1, sizes), module.down_proj_bias]

    x, device = hidden_states, hidden_states.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        x = x.to(torch.get_autocast_dtype(device))
    _check(module, x, weights)
    source = _source(gate, module.is_transposed, module.has_bias)
    is_traced = torch.compiler.is_compiling()
    kernel = getattr(torch.ops.evtc, _op_name(source)) if is_traced else _kernel(source)
    y: Tensor = kernel(x, top_k_index, top_k_weights, *weights)
    return y.to(hidden_states.dtype)
