"""Puts a call of the op in a region's place, between views that give it the kernel's dimensions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor import inductor_prims
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from evtc._backend import nodes
from evtc._backend.dims import Size, size_of
from evtc._backend.op import REGION, Candidate
from evtc._backend.source import Parameter
from evtc._formula import Untranslatable

aten = torch.ops.aten

# By the name of SymPy's class, or of PyTorch's own.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
}


def _fake(arguments: Any) -> Any:
    return map_arg(arguments, lambda node: node.meta["val"])


class Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._padded: dict[tuple[object, ...], Node] = {}

    def replace(self, candidate: Candidate, window: list[Node]) -> None:
        """`window` is a stretch of the graph that has the region, and no effects. If this raises
        Untranslatable, the graph is as it was."""
        self._added: list[Node] = []
        try:
            self._replace(candidate, window)
        except Untranslatable:
            for node in reversed(self._added):
                self.graph.erase_node(node)
            raise

    def _replace(self, candidate: Candidate, window: list[Node]) -> None:
        region, source = candidate.region, candidate.source
        self._mode = detect_fake_mode(_fake(region.products))
        self._known = [*region.inputs, *self.graph.find_nodes(op="placeholder")]
        last = max(node for node in [*region.members, *region.inputs] if node in window)
        self._earlier = window[: window.index(last) + 1]
        with self.graph.inserting_before(last.next):
            tensors = [self._as_input(parameter) for parameter in source.inputs]
            call = self._add(REGION, candidate.line, tensors, source.numbers)
            call.meta["eager_input_vals"] = _fake(call.args), {}  # or Inductor picks the strides
            results = [
                self._as_output(self._add(operator.getitem, call, place), parameter)
                for place, parameter in enumerate(source.outputs)
            ]
        for parameter, result in zip(source.outputs, results, strict=True):
            parameter.node.replace_all_uses_with(result)
        self._erase_unused([*region.inside, *region.inputs])
        self._move_readers()

    def _add(self, target: Callable[..., Any], *args: Any, **named: Any) -> Node:
        node = self.graph.call_function(target, args, named)
        with self._mode:
            node.meta["val"] = target(*_fake(args), **named)
        self._added.append(node)
        return node

    def _erase_unused(self, candidates: Sequence[Node]) -> None:
        for node in sorted(set(candidates), reverse=True):
            is_pure = nodes.kind_of(node) or node.target is inductor_prims.lookup_seed
            if is_pure and not node._erased:
                for user in [user for user in node.users if nodes.is_free(user)]:
                    self._erase_unused([user])
                if not node.users:
                    self.graph.erase_node(node)

    def _move_readers(self) -> None:
        """What read an output before the region's end now follows it."""
        moved, end = set(self._added), self._added[-1]
        for node in self._earlier:
            if not node._erased and not moved.isdisjoint(node.all_input_nodes):
                end.append(node)
                moved.add(end := node)

    # ---- Views ----

    def _number(self, size: Size) -> Any:
        """An int, or a node that computes it from the graph's symbols."""
        if size.is_number:
            return int(size)
        for node in self._known:
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt) and size_of(value) == size:
                return node
            if isinstance(value, torch.Tensor) and size in (shape := nodes.shape_of(node)):
                return self._add(aten.sym_size.int, node, shape.index(size))
        if size.is_Pow:
            factors = [self._number(size.base)] * int(size.exp)
            return functools.reduce(functools.partial(self._add, operator.mul), factors)
        if type(size).__name__ not in OPERATORS:
            raise Untranslatable(f"the graph does not give the size {size}")
        combine = functools.partial(self._add, OPERATORS[type(size).__name__])
        return functools.reduce(combine, map(self._number, size.args))

    def _reshape(self, node: Node, sizes: Sequence[Size]) -> Node:
        if nodes.shape_of(node) == list(sizes):
            return node
        is_only_one = sum(not size.is_number for size in sizes) == 1
        shape = [-1 if is_only_one and not s.is_number else self._number(s) for s in sizes]
        return self._add(aten.reshape.default, node, shape)

    def _permuted(self, node: Node, sizes: Sequence[Size], order: list[int]) -> Node:
        if order == sorted(order):
            return node
        return self._add(aten.permute.default, self._reshape(node, sizes), order)

    def _as_input(self, parameter: Parameter) -> Node:
        node = parameter.node
        if node.target is inductor_prims.lookup_seed:  # which would take a launch to copy
            return self._add(aten.select.int, node.args[0], 0, node.args[1])
        key = node, *parameter.order, *parameter.sizes
        if parameter.padding and self._padded.get(key) in self._earlier:
            return self._padded[key]
        node = self._permuted(node, [dim.size for dim in parameter.dims], parameter.order)
        node = self._reshape(node, parameter.sizes)
        if parameter.padding:  # Inductor fuses this into whatever makes the operand
            layout = (
                list(map(self._number, s)) for s in (parameter.sizes, parameter.padded_strides)
            )
            tensor = node.meta["val"]
            room = self._add(
                aten.empty_strided.default, *layout, dtype=tensor.dtype, device=tensor.device
            )
            node = self._padded[key] = self._add(aten.copy.default, room, node)
        return node

    def _as_output(self, node: Node, parameter: Parameter) -> Node:
        order = parameter.order
        inverse = sorted(range(len(order)), key=order.__getitem__)
        node = self._permuted(node, [parameter.dims[place].size for place in order], inverse)
        return self._reshape(node, nodes.shape_of(parameter.node))
