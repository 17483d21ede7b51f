"""Questions about the nodes of Inductor's graphs."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from evtc._backend.dims import Size, size_of
from evtc._backend.operations import RULES, Kind
from evtc._backend.terms import HALVES


def hint(number: Any) -> int:
    """Its value in the call that was traced, which may guide a choice but adds no guard."""
    return int((number.node.hint or 0) if isinstance(number, torch.SymInt) else number)


def tensors_of(node: Node) -> list[Tensor]:
    value = node.meta.get("val")
    values = value if isinstance(value, list | tuple) else [value]
    return [value for value in values if isinstance(value, Tensor)]


def shape_of(node: Node) -> list[Size]:
    return [size_of(size) for size in node.meta["val"].shape]


def elements(node: Node) -> int:
    return sum(math.prod(map(hint, tensor.shape)) for tensor in tensors_of(node))


def bytes_of(node: Node) -> int:
    return sum(math.prod(map(hint, t.shape)) * t.dtype.itemsize for t in tensors_of(node))


def argument(node: Node, place: int = 0) -> Node:
    found = node.args[place]
    assert isinstance(found, Node)
    return found


def kind_of(node: Node) -> Kind | None:
    if node.op != "call_function":
        return None
    if node.target is operator.getitem:
        whole = kind_of(argument(node))
        return whole if whole in ("slice", "reduction") else None
    return RULES[node.target].kind if node.target in RULES else None


def loaded_by(node: Node) -> list[Node]:
    """The arguments that it reads from memory, whatever made them."""
    places = RULES[node.target].loaded if node.target in RULES else ()
    return [arg for n, arg in enumerate(node.args) if n in places and isinstance(arg, Node)]


def is_free(node: Node) -> bool:
    """Whether whatever reads it can as well read its argument, which takes no more bytes."""
    if node.target is torch.ops.prims.convert_element_type.default:
        return node.args[1] == torch.float32 and argument(node).meta["val"].dtype in HALVES
    return kind_of(node) in ("view", "slice")


def is_fusible(node: Node) -> bool:
    """Whether Inductor would compute it in one kernel with its neighbours."""
    is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_tagged or kind_of(node) in ("pointwise", "reduction")


def readers(node: Node) -> Iterator[Node]:
    """Its users, seen through those that are free."""
    for user in node.users:
        yield from readers(user) if is_free(user) else [user]


def is_barrier(node: Node) -> bool:
    """Nothing is moved across a mutation, a collective or any other effect."""
    if node.op != "call_function":
        return bool(node.op == "output")
    schema = getattr(node.target, "_schema", None)
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    is_collective = schema is not None and "c10d" in schema.name
    return bool(is_collective or node.is_impure(impure_random=False))
