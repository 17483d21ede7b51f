"""Grows a region from a product, through whatever could run in its epilogue."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch._inductor import inductor_prims
from torch.fx import Node

from evtc._backend import nodes
from evtc._backend.nodes import argument, elements, is_free, kind_of, loaded_by

# A region runs where its last node was. So that it does not keep its operands alive for long, it
# reaches past only this many matmuls on either side.
REACH = 6
MOST_PRODUCTS = 3
MOST_NODES = 200

aten = torch.ops.aten


@dataclass(frozen=True)
class Region:
    members: tuple[Node, ...]  # which it replaces
    copies: frozenset[Node]  # which it computes too, from inputs alone, in place of reading them

    @cached_property
    def inside(self) -> frozenset[Node]:
        return self.copies | frozenset(self.members)

    @cached_property
    def products(self) -> list[Node]:
        return [node for node in self.members if kind_of(node) == "product"]

    @cached_property
    def inputs(self) -> set[Node]:
        read = {arg for node in self.inside for arg in node.all_input_nodes} - self.inside
        return read.union(*map(loaded_by, self.members))

    def outside_readers(self, node: Node) -> Iterator[Node]:
        for user in node.users:
            if is_free(user):
                yield from self.outside_readers(user)
            elif user not in self.inside:
                yield user

    @cached_property
    def outputs(self) -> list[Node]:
        """Views that are read outside stay there, and so alias what they did."""
        return [n for n in self.members if not is_free(n) and any(self.outside_readers(n))]


def _is_kernel(node: Node) -> bool:
    return getattr(node.target, "namespace", "") == "evtc"


def _neighbours(node: Node, direction: str) -> Iterator[Node]:
    passed = 0
    while passed <= REACH:
        node = getattr(node, direction)
        if node.op in ("root", "placeholder") or nodes.is_barrier(node):
            return
        passed += kind_of(node) == "product" or _is_kernel(node)
        yield node


def _has_private_seed(draw: Node) -> bool:
    """evt draws other numbers than Inductor, so nothing else may draw them again, as a backward
    graph does from a seed that was saved."""
    seed = argument(draw, 1)
    if seed.target is not inductor_prims.lookup_seed or len(seed.users) > 1:
        return False
    seeds = argument(seed)
    lookups = inductor_prims.lookup_seed, aten.select.int  # the second is a region's
    places = [user.args[-1] for user in seeds.users if user.target in lookups]
    return seeds.target is inductor_prims.seeds and len(set(places)) == len(seeds.users)


class Growth:
    """`steps` has ever larger regions, and `stops` why each node at their edge is outside."""

    def __init__(self, product: Node, refused: Mapping[Node, str], reductions: bool) -> None:
        self.product, self.refused, self.reductions = product, refused, reductions
        later = list(_neighbours(product, "next"))
        window = [*reversed(list(_neighbours(product, "prev"))), product, *later]
        self.place = {node: place for place, node in enumerate(window)}
        self.ancestry: dict[Node, int] = {}  # a bit for itself and each ancestor in the window
        for node, place in self.place.items():
            self.ancestry[node] = 1 << place
            for arg in node.all_input_nodes:
                self.ancestry[node] |= self.ancestry.get(arg, 0)

        self.region = Region((), frozenset())
        self.steps: list[Region] = []
        self.stops: dict[Node, str] = {}
        self._take(product)
        while edge := self._edge():
            self._take(min(edge, key=lambda node: self.place.get(node, len(window))))

    @cached_property
    def epilogue(self) -> set[Node]:
        """What Inductor could fuse into the kernel that reads the products."""
        products = sum(1 << self.place[product] for product in self.region.products)
        found = set(self.region.products)
        for node in self.place:
            args = [arg for arg in node.all_input_nodes if self.ancestry.get(arg, 0) & products]
            if args and found.issuperset(args) and (is_free(node) or nodes.is_fusible(node)):
                found.add(node)
        return found

    def _edge(self) -> set[Node]:
        users = {user for node in self.region.members for user in node.users}
        return users - self.region.inside - self.stops.keys()

    def _objection(self, node: Node) -> str | None:
        if node in self.refused:
            return self.refused[node]
        if not self.region.inside.isdisjoint(loaded_by(node)):
            return "a matmul loads its operands from memory"
        if _is_kernel(node):
            return "it is another kernel of evtc's"
        if kind_of(node) is None:
            return "it has no translation"
        if kind_of(node) == "reduction" and not self.reductions:
            return "reductions are left to Inductor here"
        if node not in self.place:
            return "it lies beyond an effect, or too far on"
        largest = max(map(elements, [self.product, *self.region.members]))
        if elements(node) > largest and node.target is not aten.cat.default:
            return "it would repeat the matmul"
        if len(self.region.inside) > MOST_NODES:
            return "the region is full"
        if kind_of(node) == "product" and len(self.region.products) >= MOST_PRODUCTS:
            return "the region has matmuls enough"
        return None

    def _take(self, node: Node) -> None:
        if objection := self._objection(node):
            self.stops[node] = objection
            return
        for may_own in True, False:
            grown = self._with([*self._upstream_of(node, elements(node), may_own, {}), node])
            if not self._has_cycle(grown):
                self.region = grown
                self.steps.append(grown)
                return
        self.stops[node] = "it needs the region's results from memory"

    def _with(self, added: list[Node]) -> Region:
        members, copies = dict.fromkeys(self.region.members), set(self.region.copies)
        for node in added:
            is_source = kind_of(node) in ("product", "random")
            if is_source or any(arg in members for arg in node.all_input_nodes):
                members[node] = None
                if kind_of(node) == "reduction":  # a tuple cannot be an output, but its items can
                    members.update({u: None for u in node.users if u.target is operator.getitem})
            else:
                copies.add(node)
        return Region(tuple(sorted(members, key=self.place.__getitem__)), frozenset(copies))

    def _has_cycle(self, region: Region) -> bool:
        members = sum(1 << self.place[node] for node in region.members)
        return any(self.ancestry.get(node, 0) & members for node in region.inputs | region.copies)

    def _upstream_of(
        self, node: Node, size: int, may_own: bool, seen: dict[Node, list[Node]]
    ) -> list[Node]:
        """What is better computed than read, for the sake of `node`, with arguments first."""
        found: dict[Node, None] = {}
        for arg in node.all_input_nodes:
            if arg not in self.region.inside and arg not in loaded_by(node):
                if arg not in seen:
                    seen[arg] = self._computation(arg, size, may_own, seen)
                found.update(dict.fromkeys(seen[arg]))
        return list(found)

    def _computation(
        self, node: Node, size: int, may_own: bool, seen: dict[Node, list[Node]]
    ) -> list[Node]:
        """The nodes that would compute it within the region, or none if it is better read."""
        kind = kind_of(node)
        if kind == "constant" and node not in self.refused:
            return [node]
        if kind == "reduction" or self._objection(node) or len(seen) > MOST_NODES:
            return []
        if kind in ("product", "random") and not (may_own and self._can_own(node)):
            return []
        seen[node] = []  # so that it counts towards the limit on the way down
        chain = [*self._upstream_of(node, size, may_own, seen), node]
        read = {arg for link in chain for arg in link.all_input_nodes}.difference(chain)
        is_owned = any(kind_of(link) in ("product", "random") for link in chain)
        if is_owned or not read.isdisjoint(self.region.members):
            return chain
        if kind == "slice":
            return []
        if is_free(node):
            is_plain_view = kind == "view" and node.target is not aten.expand.default
            return [] if is_plain_view and len(chain) == 1 else chain
        if elements(node) < size or not all(map(nodes.is_fusible, nodes.readers(node))):
            return []
        wide = [arg for arg in read - self.region.inside if elements(arg) >= size]
        return chain if sum(map(nodes.bytes_of, wide)) <= 2 * nodes.bytes_of(node) else []

    def _can_own(self, node: Node) -> bool:
        if kind_of(node) == "random":
            return _has_private_seed(node)
        if nodes.shape_of(node) != nodes.shape_of(self.product):
            return False
        pairs = [(node, other) for other in self.region.products]
        pairs += [(b, a) for a, b in pairs]
        return not any(self.ancestry[a] >> self.place[b] & 1 for a, b in pairs)
