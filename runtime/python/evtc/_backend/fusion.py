"""The pass over each forward and backward graph."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

from evtc._backend import builds, gain, nodes
from evtc._backend.op import Candidate
from evtc._backend.regions import Growth, Region
from evtc._backend.report import Report, notes_on
from evtc._backend.rewrite import Rewriter
from evtc._backend.source import Source
from evtc._backend.translation import Refusal, Translation
from evtc._errors import CompileError
from evtc._formula import Untranslatable
from evtc._program import EVTC

PREFIX = "evtc."
MOST_TRIES = 6  # of the compiler, for one product


@dataclasses.dataclass(frozen=True)
class Settings:
    report: str = ""
    everything: bool = False
    reductions: bool = True

    @classmethod
    def take_from(cls, options: Mapping[str, Any]) -> tuple["Settings", dict[str, Any]]:
        """And the options that are Inductor's."""
        own, others = {}, {}
        defaults = {PREFIX + name: value for name, value in dataclasses.asdict(cls()).items()}
        for key, value in options.items():
            if not key.startswith(PREFIX):
                others[key] = value
                continue
            if key not in defaults:
                raise ValueError(f"there is no option {key}; evtc has {', '.join(defaults)}")
            value, wanted = str(value) if isinstance(value, Path) else value, type(defaults[key])
            if not isinstance(value, wanted):
                raise TypeError(f"the option {key} must be a {wanted.__name__}, not {value!r}")
            own[key.removeprefix(PREFIX)] = value
        return cls(**own), others


@functools.cache
def _own_digest() -> str:
    files = [EVTC, *sorted(Path(__file__).parents[1].glob("**/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _grown(product: Node, reductions: bool) -> Growth:
    """As far as it translates."""
    refused: dict[Node, str] = {}
    while (growth := Growth(product, refused, reductions)).steps:
        try:
            Translation(growth.steps[-1])
            break
        except Refusal as refusal:
            refused[refusal.node] = str(refusal)
    return growth


def _candidates(growth: Growth, everything: bool, problems: list[str]) -> Iterator[Candidate]:
    """Those that compile, from the most promising."""
    regions: list[Region] = [region for region in growth.steps if region.outputs]
    if everything:
        regions.reverse()
    else:
        gains = {region: gain.at_best(region, growth) for region in regions}
        regions = sorted((r for r in regions if gains[r] > 0), key=lambda r: -gains[r])
    for region in regions[:MOST_TRIES]:
        try:
            yield Candidate(region, Source(Translation(region)))
        except (Refusal, Untranslatable, CompileError) as problem:
            problems.append(str(problem).splitlines()[0])


def _choose(product: Node, settings: Settings) -> tuple[Growth, Candidate | str]:
    """The best region for the product, or why there is none.

    Reductions may need a cut or a cluster, which only the compiler knows. So a region that has
    them competes with one that has not.
    """
    growths = [_grown(product, settings.reductions)]
    if not growths[0].steps:
        return growths[0], growths[0].stops[product]
    if not settings.everything and "reduction" in map(nodes.kind_of, growths[0].region.members):
        growths.append(_grown(product, False))
    problems: list[str] = []
    found = [
        (growth, candidate)
        for growth in growths
        if (candidate := next(_candidates(growth, settings.everything, problems), None))
    ]
    if found:
        growth, best = max(found, key=lambda pair: gain.as_planned(pair[1], pair[0]))
        if settings.everything or gain.as_planned(best, growth) > 0:
            return growth, best
    return growths[0], problems[0] if problems else "it has too little to gain"


class Fusion(CustomGraphPass):  # type: ignore[misc, unused-ignore]
    """Inductor has room for one such pass, so this one runs the user's first."""

    def __init__(self, settings: Settings, first: Callable[[Graph], None] | None) -> None:
        self.settings, self.first = settings, first

    def uuid(self) -> Any:
        """None keeps a graph out of Inductor's cache, a hit in which would skip the report."""
        first = self.first.uuid() if isinstance(self.first, CustomGraphPass) else None
        if self.settings.report or (self.first and not first):
            return None
        return _own_digest(), repr(self.settings), first

    def __call__(self, graph: Graph) -> None:
        if self.first:
            self.first(graph)
        report, rewriter = Report(), Rewriter(graph)
        for product in [node for node in graph.nodes if nodes.kind_of(node) == "product"]:
            if product._erased:
                continue
            growth, choice = _choose(product, self.settings)
            if isinstance(choice, str):
                report.add_left(product, growth, choice)
                continue
            notes = notes_on(choice.region, growth)
            try:
                rewriter.replace(choice, list(growth.place))
            except Untranslatable as problem:
                report.add_left(product, growth, str(problem))
                continue
            report.add_fused(notes, choice.source)
            builds.start(choice.variants, choice.views, choice.machine)
        graph.lint()  # type: ignore[no-untyped-call, unused-ignore]
        if self.settings.report:
            report.write(Path(self.settings.report))
