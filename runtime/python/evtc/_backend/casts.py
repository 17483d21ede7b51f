"""Keeps a round trip such as `v.half().float()`, which Inductor removes before regions are found.

Its pattern needs the two casts side by side. So a multiplication by 1 stands between them while
its patterns run.
"""

import torch
from torch.fx import Graph

from evtc._backend.nodes import argument
from evtc._backend.terms import HALVES

CONVERT, MULTIPLY = torch.ops.prims.convert_element_type.default, torch.ops.aten.mul.Tensor
MARK = "evtc_shield"


def shield(graph: Graph) -> None:
    for second in graph.find_nodes(op="call_function", target=CONVERT):
        first = argument(second)
        if first.target is CONVERT and first.args[1] in HALVES and first.args[1] != second.args[1]:
            with graph.inserting_after(first):
                between = graph.call_function(MULTIPLY, (first, 1))
            between.meta = first.meta | {MARK: True}
            second.replace_input_with(first, between)


def unshield(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=MULTIPLY):
        if node.meta.get(MARK) and node.args[1] == 1:
            node.replace_all_uses_with(argument(node))
            graph.erase_node(node)
