"""Translates a region, operation by operation, into terms for its outputs."""

import inspect
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg

from evtc._backend import nodes
from evtc._backend.dims import Axis, flattened, new_axis, size_of
from evtc._backend.identities import simplified
from evtc._backend.operations import RULES
from evtc._backend.regions import Region
from evtc._backend.terms import FLOATS, FP8, HALVES, INTEGERS, Term, Value, spelled
from evtc._build import AMPERE, SIMULATOR
from evtc._formula import Untranslatable
from evtc._torch import is_supported, machine_of

DTYPES = *FLOATS, *FP8, *INTEGERS, torch.bool


class Refusal(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


@dataclass(eq=False)
class Use:
    """A node that is read or written under certain dimensions, as an input may be under several."""

    node: Node
    axes: list[Axis]
    role: str  # what its parameter is named after


class Translation:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.device = region.products[0].meta["val"].device
        self.values: dict[Node, Any] = {}
        self._operands: dict[tuple[Node, str], Value] = {}
        self._tensors: list[Value] = []
        for node in region.members:
            self._value(node)
        uses = [Use(node, self.values[node].axes, "y") for node in region.outputs]
        stored = simplified([self._stored(node) for node in region.outputs])
        self.outputs = dict(zip(uses, stored, strict=True))

    def _stored(self, node: Node) -> Term:
        value: Value = self.values[node]
        if not value.term.has(flattened(value.axes)):
            raise Refusal(node, "it would store copies of one element")
        is_rounding = value.dtype in HALVES and value.term.op == spelled(value.dtype)
        return value.term.operands[0] if is_rounding else value.term  # a store rounds

    def _check(self, tensor: Tensor) -> None:
        if tensor.dtype not in DTYPES:
            raise Untranslatable(f"it has a tensor of {tensor.dtype}")
        if not is_supported(self.device) or SIMULATOR < machine_of(self.device) < AMPERE:
            raise Untranslatable(f"it runs on {self.device}")
        if tensor.device != self.device or tensor.layout != torch.strided or tensor.is_neg():
            raise Untranslatable("it has a tensor that is not plain memory on the matmul's device")
        if free_unbacked_symbols(tensor):
            raise Untranslatable("it has a size that depends on data")
        if 0 in map(nodes.hint, tensor.shape):
            raise Untranslatable("it has an empty tensor")

    def _input(self, node: Node, role: str) -> Any:
        """Each use has dimensions of its own, or `x @ w + x` would make K and N one."""
        tensor = node.meta.get("val")
        if isinstance(tensor, torch.SymInt):
            return Value(Term("input", (), torch.int64, [], Use(node, [], "n")), [], torch.int64)
        if not isinstance(tensor, Tensor):
            raise Untranslatable("it takes a number that is known only at run time")
        self._check(tensor)
        axes = [new_axis(size_of(size)) for size in tensor.shape]
        term = Term("input", (), tensor.dtype, flattened(axes), Use(node, axes, role))
        self._tensors.append(Value(term, axes, tensor.dtype))
        return self._tensors[-1]

    def _operand(self, node: Node, role: str) -> Value:
        """Products that share an operand share its dimensions, and so load it once."""
        if (node, role) not in self._operands:
            if node.target is torch.ops.aten.permute.default:
                base = self._operand(nodes.argument(node), role)
                value = RULES[node.target].translate(node.meta["val"], base, node.args[1])
            else:
                value = self._input(node, role)
            self._operands[node, role] = value
        return self._operands[node, role]

    def _argument(self, node: Node) -> Any:
        return self._value(node) if node in self.region.inside else self._input(node, "a")

    def _apply(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self._value(nodes.argument(node))[node.args[1]]
        for tensor in nodes.tensors_of(node):
            self._check(tensor)
        rule = RULES[node.target]
        names = ("seed",) if rule.kind == "random" else ("x", "w", "ends")
        roles = dict(zip(rule.loaded, names, strict=False))
        args = [
            self._operand(arg, roles[place])
            if place in roles and isinstance(arg, Node)
            else map_arg(arg, self._argument)
            for place, arg in enumerate(node.args)
        ]
        named: Any = map_arg(node.kwargs, self._argument)
        try:
            inspect.signature(rule.translate).bind(node.meta["val"], *args, **named)
        except TypeError:
            raise Untranslatable("it has an option that has no translation") from None
        return rule.translate(node.meta["val"], *args, **named)

    def _value(self, node: Node) -> Any:
        if node in self.values:
            return self.values[node]
        try:
            value = self._apply(node)
        except Untranslatable as problem:
            raise Refusal(node, str(problem)) from None
        if isinstance(value, Value):
            # A backward pass goes on from what was stored, so the forward pass must too.
            if node in self.region.outputs or config.emulate_precision_casts:
                value = Value(value.rounded, value.axes, value.dtype)
            self._tensors.append(value)
        for tensor in self._tensors:
            dims = flattened(tensor.axes)
            if len(set(dims)) < len(dims):
                raise Refusal(node, "it meets a value with its own transpose")
        self.values[node] = value
        return value
