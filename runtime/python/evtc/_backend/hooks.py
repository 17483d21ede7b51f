"""Puts the passes into Inductor's configuration, and keeps its cache in step with them."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph

from evtc._backend import fusion, shields
from evtc._backend.settings import Settings
from evtc._program import EVTC

SLOTS = "joint_custom_pre_pass", "joint_custom_post_pass", "post_grad_custom_pre_pass"


@functools.cache
def _own_digest() -> str:
    files = [EVTC, *sorted(Path(__file__).parents[1].glob("**/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@dataclass
class Hook(CustomGraphPass):  # type: ignore[misc, unused-ignore]
    """Each slot holds one pass, so this one runs the user's too, on a graph with no shields."""

    slot: str
    settings: Settings
    first: Callable[[Graph], None] | None

    def __call__(self, graph: Graph) -> None:
        if self.slot == "joint_custom_post_pass":
            shields.unshield(graph)
        if self.first:
            self.first(graph)
        if self.slot == "joint_custom_pre_pass":
            shields.shield(graph)
        if self.slot == "post_grad_custom_pre_pass":
            fusion.fuse(graph, self.settings)

    def uuid(self) -> Any:
        """None keeps a graph out of the cache, a hit in which would skip the report."""
        first = self.first.uuid() if isinstance(self.first, CustomGraphPass) else None
        if self.settings.report or (self.first and not first):
            return None
        return _own_digest(), repr(self.settings), first


def with_hooks(patches: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """A patch, unlike a `with`, reaches the backward graph, which is compiled later."""
    users = {slot: patches.get(slot, getattr(config, slot)) for slot in SLOTS}
    return {**patches, **{slot: Hook(slot, settings, first) for slot, first in users.items()}}
