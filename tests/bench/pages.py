"""Writes benchmark.md and benchmark.svg from the JSON that bench.py saved. Needs no GPU."""

import argparse
import math
import statistics
from pathlib import Path

import chart
import ratios
from ratios import Standing
from results import SWEEPS, Record, Result, Shape, load

TITLES = {
    "main": "Workloads",
    "unaligned": "Unaligned outputs",
    "layers": "Whole layers",
    "experts": "Experts",
    "narrow": "Narrow weights",
    "training": "Training",
    "chains": "Two matmuls in one kernel",
    "sweep": "The shape sweep",
    "awkward": "Awkward shapes",
    "fresh": "Fresh shapes",
    "no_product": "Fresh shapes with no product",
    "fresh_int4": "Fresh shapes with int4 weights",
    "other": "Other sizes",
}
# The kernels in kernels/. Trials are left out.
VARIANTS = {
    "evt": "at the default accuracy",
    "evt.fast_math": "with `fast_math`",
    "evt.divided": "with a division for each element",
    "evt.rounded": "with the value in the workspace cast to bf16",
    "evt.promoted": "with promoted sums",
    "evt.sm_80": "for `sm_80`",
}
CHARTED_MODE = "interleaved"
LOSSES = (0.95, 0.9)
DURATIONS = ((0, 10), (10, 50), (50, 200), (200, math.inf))  # µs


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def by_mode(values: list[float], digits: int) -> str:
    return " / ".join(f"{value:.{digits}f}" for value in values)


def standings_of(result: Result, label: str, modes: list[str]) -> list[Standing]:
    return [found for mode in modes if (found := ratios.standing(result, mode, label))]


def cells(standings: list[Standing]) -> list[str]:
    to_bare = [
        bare / found.time
        for found in standings
        if (bare := ratios.yardstick(found.result, found.mode))
    ]
    return [
        by_mode([found.time for found in standings], 0),
        " / ".join(dict.fromkeys(found.peer_name for found in standings)),
        by_mode([found.peer_time for found in standings], 0),
        by_mode([found.ratio for found in standings], 2),
        by_mode(to_bare, 2),
    ]


def workload_rows(result: Result, modes: list[str]) -> list[list[str]]:
    name, size = f"`{result.workload}`", str(result.shape).replace("x", " x ")
    headline = [found for mode in modes if (found := ratios.headline(result, mode))]
    if not headline:
        return [[name, size, "not timed", "", "", "", ""]]
    shown = {found.label for found in headline}
    if "evt.fast_math" in shown:
        name += f" {VARIANTS['evt.fast_math']}"
    rows = [[name, size, *cells(headline)]]
    for label, words in VARIANTS.items():
        if shown != {label} and (standings := standings_of(result, label, modes)):
            rows.append([f"... {words}", "", *cells(standings)])
    return rows


def workload_table(results: list[Result], modes: list[str]) -> str:
    heading = ["workload", "M x N x K", "evtc, µs", "best peer", "µs", "ratio", "ratio to bare"]
    return table(heading, [row for result in results for row in workload_rows(result, modes)])


def sweep_table(results: list[Result], modes: list[str]) -> str:
    found = {
        result.shape: by_mode([each.ratio for each in standings_of(result, "evt", modes)], 2)
        for result in results
    }
    weights = list(dict.fromkeys(shape[1:] for shape in found))
    rows = [
        [str(m), *(found.get(Shape(m, *size), "") for size in weights)]
        for m in dict.fromkeys(shape.M for shape in found)
    ]
    heading = ["M", *(f"N = {n}, K = {k}" for n, k in weights)]
    return f"The ratio of `plain` to cuBLASLt.\n\n{table(heading, rows)}"


def fresh_row(title: str, each: list[list[Standing]]) -> list[str]:
    """`each` has the standings of every mode."""
    found = [[standing.ratio for standing in standings] for standings in each]
    summaries = (statistics.geometric_mean, statistics.median, min)
    return [
        title,
        str(len(found[0])),
        *(by_mode([summarise(values) for values in found], 2) for summarise in summaries),
        *(by_mode([sum(r < bar for r in values) for values in found], 0) for bar in LOSSES),
    ]


def fresh_table(results: list[Result], modes: list[str], seed: int | None) -> str:
    groups = {"all": results}
    for least, most in DURATIONS:
        title = f"{least} to {most} µs" if most < math.inf else f"longer than {least} µs"
        timed = ratios.headlines(results, modes[0])
        groups[title] = [found.result for found in timed if least < found.peer_time <= most]
    rows = [
        fresh_row(title, each)
        for title, group in groups.items()
        if all(each := [ratios.headlines(group, mode) for mode in modes])
    ]
    heading = ["cuBLASLt's time", "shapes", "geometric mean", "median", "lowest"]
    heading += [f"under {bar}" for bar in LOSSES]
    return f"The ratio to cuBLASLt on the draw of seed {seed}.\n\n{table(heading, rows)}"


def means(results: list[Result], modes: list[str]) -> str:
    each = [found for mode in modes if (found := ratios.headlines(results, mode))]
    if not each or len(each[0]) < 2:
        return ""
    mean = by_mode([ratios.geometric_mean(standings) for standings in each], 2)
    median = by_mode([statistics.median(f.ratio for f in standings) for standings in each], 2)
    worst = by_mode([min(found.ratio for found in standings) for standings in each], 2)
    return (
        f"The geometric mean of the {len(each[0])} ratios is {mean}, the median is {median}, "
        f"and the lowest is {worst}."
    )


def quack_products(results: list[Result], modes: list[str]) -> str:
    rows = []
    for result in filter(ratios.quack_is_yardstick, results):
        if times := [time for mode in modes if (time := ratios.yardstick(result, mode))]:
            rows.append([f"`{result.workload}`", by_mode(times, 0), result.scores["quack"].form])
    intro = "For a layer of experts, *bare* is QuACK's two products, with no sort and no combining."
    return f"{intro}\n\n{table(['workload', 'QuACK, µs', 'tiles'], rows)}" if rows else ""


def against_quack(results: list[Result], modes: list[str]) -> str:
    each = [found for mode in modes if (found := ratios.headlines(results, mode, "quack"))]
    if not each:
        return ""
    mean = by_mode([ratios.geometric_mean(standings) for standings in each], 2)
    listed = [
        f"`{standings[0].result.workload}` {by_mode([found.ratio for found in standings], 2)}"
        for standings in zip(*each, strict=True)
    ]
    return f"Against QuACK alone, where it ran, the geometric mean is {mean}: {', '.join(listed)}."


def bandwidth(results: list[Result]) -> list[str]:
    times = [(result.workload, ratios.times_of(result, CHARTED_MODE)) for result in results]
    shares = [
        f"`{name}` {each['copy'] / each['evt']:.0%}"
        for name, each in times
        if {"copy", "evt"} <= each.keys()
    ]
    intro = "Where memory sets the pace, the share of the bandwidth of a copy with the same traffic"
    return ["## Memory traffic", f"{intro}: {', '.join(shares)}."] if shares else []


def host_time(results: list[Result]) -> list[str]:
    scores = [(result.scores.get("evt"), result.workload) for result in results]
    times = [(s.host_microseconds, name) for s, name in scores if s and s.host_microseconds]
    if not times:
        return []
    median, (most, workload) = statistics.median(time for time, _ in times), max(times)
    return [
        "## Host time",
        f"A call of the launcher takes {median:.1f} µs at the median, and at most {most:.1f} µs, "
        f"for `{workload}`.",
    ]


def build_time(seconds: dict[str, float]) -> list[str]:
    rows = []
    for kernel, ours in seconds.items():
        if theirs := [t for name, t in seconds.items() if name.startswith(f"cutlass/{kernel}.")]:
            best = min(theirs)
            rows.append([f"`{kernel}`", f"{ours:.1f}", f"{best:.1f}", f"{best / ours:.0f}"])
    if not rows:
        return []
    return [
        "## Build time",
        "Wall time from source to object file. CUTLASS's is that of its quickest schedule.",
        table(["kernel", "evtc and nvcc, s", "CUTLASS, s", "ratio"], rows),
    ]


def failures(results: list[Result]) -> list[str]:
    lines = [
        f"- `{label}` on `{result.workload}` at {result.shape}: {score.failure}"
        for result in results
        for label, score in result.scores.items()
        if score.failure and (label in VARIANTS or not ratios.is_evt(label))
    ]
    return ["## Contenders that failed", "\n".join(lines)] if lines else []


def markdown(record: Record, charted: bool) -> str:
    modes = ratios.modes_of(record.results)
    paragraphs = [
        "# Benchmark results",
        f"Written by `make bench`, on {record.platform}.\n"
        f"Each figure is *{' / '.join(modes)}*. A ratio above 1 means that evtc is faster, and "
        "gaps under 3% are ties.\n"
        "Contenders take turns: in *burst* with a pause after each, and *interleaved* without, so "
        "that all share one throttled clock.\n"
        "*Bare* is the vendor's GEMM with no epilogue, at the next aligned size.",
        "![The ratio to the best peer, by workload](benchmark.svg)" if charted else "",
    ]
    parts = ratios.by_part(record.results)
    for part in sorted(parts, key=list(TITLES).index):
        results = parts[part]
        if part == "fresh":
            paragraphs += [f"## {TITLES[part]}", fresh_table(results, modes, record.seed)]
            continue
        tabulate = sweep_table if part in SWEEPS else workload_table
        paragraphs += [f"## {TITLES[part]}", tabulate(results, modes), means(results, modes)]
        paragraphs += [quack_products(results, modes), against_quack(results, modes)]
    paragraphs += bandwidth(record.results)
    paragraphs += host_time(record.results) + build_time(record.build_seconds)
    paragraphs += failures(record.results)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def draw(record: Record) -> str | None:
    results = ratios.by_part(record.results).get("main", [])
    for mode in (CHARTED_MODE, *ratios.modes_of(results)):
        if standings := ratios.headlines(results, mode):
            return chart.svg(standings, f"{record.platform}; {mode}. Grey is a tie.")
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a later file overrides an earlier")
    parser.add_argument("--into", type=Path, default=".", metavar="FOLDER")
    arguments = parser.parse_args()
    try:
        record = load(arguments.results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the results: {error}")
    arguments.into.mkdir(parents=True, exist_ok=True)
    if svg := draw(record):
        (arguments.into / "benchmark.svg").write_text(svg, encoding="utf-8")
    (arguments.into / "benchmark.md").write_text(markdown(record, bool(svg)), encoding="utf-8")


if __name__ == "__main__":
    main()
