"""Hides from Inductor's patterns, which run before regions are found, what they would spoil.

They remove a round trip such as `v.half().float()`. That needs the two casts side by side, so a
multiplication by 1 stands between them meanwhile.

They also pad an unaligned matmul and slice its result, which ends any region there. They know
it by its overload, so it goes without one meanwhile.
"""

import torch
from torch.fx import Graph, Node

from evtc._backend import gain
from evtc._backend.nodes import argument
from evtc._backend.terms import HALVES

aten = torch.ops.aten

CONVERT, MULTIPLY = torch.ops.prims.convert_element_type.default, aten.mul.Tensor
MARK = "evtc_shield"


def _retarget(node: Node, target: object, is_marked: bool) -> None:
    """A graph files its nodes by target, so this makes a new one."""
    with node.graph.inserting_after(node):
        new = node.graph.create_node("call_function", target, node.args, node.kwargs, node.name)  # type: ignore[arg-type, unused-ignore]
    new.meta = node.meta | {MARK: is_marked}
    node.replace_all_uses_with(new)
    node.graph.erase_node(node)


def shield(graph: Graph) -> None:
    for second in graph.find_nodes(op="call_function", target=CONVERT):
        first = argument(second)
        if first.target is CONVERT and first.args[1] in HALVES and first.args[1] != second.args[1]:
            with graph.inserting_after(first):
                between = graph.call_function(MULTIPLY, (first, 1))
            between.meta = first.meta | {MARK: True}
            second.replace_input_with(first, between)
    for matmul in aten.mm, aten.addmm:
        for node in graph.find_nodes(op="call_function", target=matmul.default):
            if gain.is_worth_taking_unaligned(node):
                _retarget(node, matmul, True)


def unshield(graph: Graph) -> None:
    for node in [node for node in graph.nodes if node.meta.get(MARK)]:
        if node.target is MULTIPLY and node.args[1] == 1:
            node.replace_all_uses_with(argument(node))
            graph.erase_node(node)
        elif node.target in (aten.mm, aten.addmm):
            _retarget(node, node.target.default, False)  # type: ignore[union-attr, unused-ignore]
