"""The pass over each forward and backward graph."""

import math
from pathlib import Path

from torch.fx import Graph, Node

from evtc._backend import builds, gain, nodes
from evtc._backend.op import Candidate
from evtc._backend.regions import Growth, Region
from evtc._backend.report import Report, notes_on
from evtc._backend.rewrite import Rewriter
from evtc._backend.settings import Settings
from evtc._backend.source import Source
from evtc._backend.translation import Refusal, Translation
from evtc._errors import CompileError
from evtc._formula import Untranslatable

MOST_TRIES = 16  # of the compiler, for one product
GAINLESS = "it has too little to gain"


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


def _options(
    product: Node, settings: Settings
) -> tuple[Growth, list[tuple[float, Region, Growth]]]:
    """The fullest growth, and regions with the most that they could gain, from the greatest."""
    growths = [fullest := _grown(product, settings.reductions)]
    if settings.everything:
        return fullest, [(math.inf, r, fullest) for r in reversed(fullest.steps) if r.outputs]
    # A reduction may need a cut or a cluster, and then what lies beside it may do better alone.
    if "reduction" in map(nodes.kind_of, fullest.region.members):
        growths.append(_grown(product, reductions=False))
    options = [
        (gain.at_best(region, growth), region, growth)
        for growth in growths
        for region in growth.steps
        if region.outputs
    ]
    return fullest, sorted(options, key=lambda option: (-option[0], len(option[1].members)))


def _choose(product: Node, settings: Settings) -> tuple[Growth, Candidate | str]:
    """The best region for the product, or why there is none."""
    fullest, options = _options(product, settings)
    best: tuple[Growth, Candidate | str] = fullest, fullest.stops.get(product, GAINLESS)
    tried: set[tuple[Node, ...]] = set()
    most = -math.inf if gain.is_worth_taking_unaligned(product) else 0.0  # `shields` counts on it
    for bound, region, growth in options:
        if bound <= most or len(tried) >= MOST_TRIES:
            break
        if (outputs := tuple(region.outputs)) in tried:
            continue
        tried.add(outputs)
        try:
            candidate = Candidate(region, Source(Translation(region)))
        except (Refusal, Untranslatable, CompileError) as problem:
            if isinstance(best[1], str):
                best = growth, str(problem).splitlines()[0]
            continue
        planned = bound if settings.everything else gain.as_planned(candidate, growth)
        if planned > most:
            most, best = planned, (growth, candidate)
    return best


def fuse(graph: Graph, settings: Settings) -> None:
    report, rewriter = Report(), Rewriter(graph)
    for product in [node for node in graph.nodes if nodes.kind_of(node) == "product"]:
        if product._erased:
            continue
        growth, choice = _choose(product, settings)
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
    if settings.report:
        report.write(Path(settings.report))
