"""Takes one random program through `evtc run`, and judges what comes of it.

`evtc run` checks each output against the float64 reference, and the guard bytes around it and
between its rows. Where the inputs are small integers, the outputs must also equal NumPy's.
"""

import os
import re
import subprocess
from dataclasses import dataclass, field

import numpy as np
from builds import CC, CFLAGS, EVTC, NVCC, ptxas_complaints
from common import assert_exact
from generator import generate
from generator.inputs import small_integers
from generator.oracle import exact_outputs
from machine import ON

PATIENCE = 300  # seconds for one command
FALLBACK_NOTE = "uses the slower sm_80 main loop"


@dataclass
class Outcome:
    source: str = ""
    features: set = field(default_factory=set)
    failure: str | None = None
    complaints: list = field(default_factory=list)  # from ptxas


def evtc(folder, *arguments, **settings):
    return subprocess.run(
        [EVTC, *arguments],
        cwd=folder,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def require_success(result):
    if result.returncode:
        raise AssertionError(f"status {result.returncode}\n{result.stdout}")


def compile_draft(folder, draft):
    (folder / "k.evt").write_text(draft.source())
    return evtc(folder, "k.evt", "-o", "k.cu", *draft.options())


def settle_schedule(folder, draft):
    """A schedule that is refused gives way to the one that the error suggests, or to none."""
    result = compile_draft(folder, draft)
    if draft.schedule and result.returncode == 1:
        suggestion = re.search(r"this would fit: schedule \{ (.*) \}", result.stdout)
        draft.schedule = [suggestion[1]] if suggestion else []
        draft.features.add("schedule refused")
        result = compile_draft(folder, draft)
    elif draft.schedule:
        draft.features |= {"schedule accepted", *draft.schedule_features}
    require_success(result)
    if FALLBACK_NOTE in result.stdout:
        draft.features.add("fallback from Hopper")


def file_arguments(folder, draft, inputs):
    for name, values in inputs.items():
        np.save(folder / f"{name}.npy", values)
    return [f"{tensor.name}={tensor.name}.npy" for tensor in draft.inputs + draft.outputs]


def run_draft(folder, draft, files):
    """Returns the report."""
    result = evtc(
        folder,
        *["run", "k.evt", "--on", ON, *draft.size_arguments(), *draft.options(), *files],
        CC=" ".join(CC + CFLAGS),
        NVCC=" ".join([*NVCC, "-Xptxas", "-v", "-Werror=all-warnings"]),
        EVT_SIM_SEED=str(draft.seed % 3),
        EVT_SIM_SMS=str(1 + draft.seed % 8),
    )
    require_success(result)
    for tensor in draft.outputs:
        assert re.search(rf"^{tensor.name} agrees\b", result.stdout, re.M), result.stdout
    return result.stdout


def check_draft(folder, draft):
    if not draft.is_exact:
        return run_draft(folder, draft, [])
    inputs = small_integers(draft)
    report = run_draft(folder, draft, file_arguments(folder, draft, inputs))
    for name, wanted in exact_outputs(draft, inputs).items():
        assert_exact(np.load(folder / f"{name}.npy"), wanted, name)
        draft.features.add("equal to NumPy")
    return report


@dataclass(frozen=True)
class Trial:
    """A job for the workshop, so that trials run side by side."""

    seed: int

    def build(self, parent, runtime):
        folder, draft = parent / f"random{self.seed}", generate(self.seed)
        folder.mkdir()
        outcome = Outcome(features=draft.features)
        try:
            settle_schedule(folder, draft)
            outcome.complaints = ptxas_complaints(check_draft(folder, draft))
        except (AssertionError, subprocess.TimeoutExpired) as error:
            outcome.failure = f"in {folder}: {error}"
        outcome.source = draft.source()
        return outcome
