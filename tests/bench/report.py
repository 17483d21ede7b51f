"""Results as a table, and as JSON."""

import dataclasses
import json

import torch
from measure import Result, Score

BASELINES = ("cublaslt", "bare")


def table(results: list[Result], modes: list[str]) -> str:
    width = max(len(label) for result in results for label in ["contender", *result.scores])
    heading = "".join(f"{mode + ' us':>16} TFLOP/s  ratio compile" for mode in modes)
    lines = [
        f"{results[0].device}, torch {torch.__version__}. A ratio above 1 is faster.",
        "The column 'compile' is the ratio to torch.compile.",
        f"  {'contender':{width}}{heading}    error",
    ]
    for result in results:
        baseline = baseline_of(result)
        against = f", ratios to {baseline}" if baseline else ""
        lines.append(f"{result.workload} {result.shape}{against}")
        lines += [f"  {label:{width}}{row(result, s)}" for label, s in result.scores.items()]
    return "\n".join(lines)


def baseline_of(result: Result) -> str | None:
    timed = [label for label, score in result.scores.items() if score.microseconds]
    return next((label for label in BASELINES if label in timed), None)


def row(result: Result, score: Score) -> str:
    if score.failure:
        return f"  FAILED: {score.failure}"
    baseline, compiled = result.scores.get(baseline_of(result) or ""), result.scores.get("compile")
    cells = ""
    for mode, time in score.microseconds.items():
        cells += f"{time:16.1f} {result.shape.flop / time / 1e6:7.0f}"
        cells += f" {ratio(baseline, mode, time):>6} {ratio(compiled, mode, time):>7}"
    return f"{cells}  {score.error:.1e}"


def ratio(peer: Score | None, mode: str, time: float) -> str:
    return f"{peer.microseconds[mode] / time:.3f}" if peer and peer.microseconds else "-"


def as_json(results: list[Result]) -> str:
    entries = [dataclasses.asdict(result) for result in results]
    return json.dumps({"torch": torch.__version__, "results": entries}, indent=1) + "\n"
