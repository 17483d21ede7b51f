"""Takes one random program through `evtc run`, and judges what comes of it.

`evtc run` checks each output against the float64 reference, and the guard bytes around it and
between its rows. Where the inputs are small integers, the outputs must also equal NumPy's.
A random program may be NaN or ill-conditioned whatever its inputs. `evtc run` then fails it as not
checked, and unless NumPy can check it, it is counted as that.
"""

import os
import re
import subprocess
from dataclasses import dataclass, field

import numpy as np
from builds import CC, CFLAGS, EVTC, NVCC, ptxas_complaints
from common import assert_exact
from generator import generate
from generator.draft import Schedule
from generator.inputs import small_integers
from generator.oracle import exact_outputs
from machine import ON

PATIENCE = 300  # seconds for one command
NOTES = {
    "fallback from Hopper": "uses the slower sm_80 main loop",
    "not fused": "go through the workspace",
}
SIGNS = {
    "rows spread over a cluster": "_inbox",
    "decoded operand": "a lane decodes",
    "chained loop": "is_masked",
}
UNCHECKED = "not checked"
TOO_MANY_NAMES = "has more dimensions than TMA takes"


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


def take_suggestion(draft, message):
    """The schedule that the error points at gives way to the one that it suggests, or goes."""
    error = re.search(r"^k.evt:(\d+):\d+: error", message, re.M)
    blamed = error and draft.source().splitlines()[int(error[1]) - 1].strip()
    blocks = draft.schedule_blocks()
    assert blamed in blocks, message
    place = blocks.index(blamed)
    schedule = draft.schedules.pop(place)
    assert "suggested" not in schedule.features, message
    if suggestion := re.search(r"this would fit: schedule \{ (.*) \}", message):
        draft.schedules.insert(place, Schedule(schedule.condition, [suggestion[1]], {"suggested"}))


def settle_schedules(folder, draft):
    """Returns what evtc says of the program as it then is."""
    if not draft.schedules:
        return compile_draft(folder, draft)
    verdict = "schedule accepted"
    while (result := compile_draft(folder, draft)).returncode == 1 and draft.schedules:
        if is_beyond_limits(draft, result):
            return result
        verdict = "schedule refused"
        take_suggestion(draft, result.stdout)
    draft.features.update([verdict], *(schedule.features for schedule in draft.schedules))
    return result


def may_be_beyond_limits(draft):
    """Only wgmma multiplies sparse operands, and its copies have at most five coordinates."""
    has_sparse = any(tensor.is_sparse for tensor in draft.inputs)
    most = 3 if draft.indexing.is_on else 4  # an index may leave an operand no name of its own
    return has_sparse and any(len(tensor.dims) > most for tensor in draft.inputs if tensor.summed)


def is_beyond_limits(draft, result):
    is_refused = result.returncode == 1 and TOO_MANY_NAMES in result.stdout
    return is_refused and may_be_beyond_limits(draft)


def file_arguments(folder, draft, inputs):
    for name, values in inputs.items():
        np.save(folder / f"{name}.npy", values)
    return [f"{tensor.name}={tensor.name}.npy" for tensor in draft.inputs + draft.outputs]


def run_draft(folder, draft, *arguments):
    """Every other program is given its own CUDA, which makes all of its variants run."""
    arguments += ("--cu", "k.cu") if draft.seed % 2 else ()
    return evtc(
        folder,
        *["run", "k.evt", "--on", ON, *draft.size_arguments(), *draft.options(), *arguments],
        CC=" ".join(CC + CFLAGS),
        NVCC=" ".join([*NVCC, "-Xptxas", "-v", "-Werror=all-warnings"]),
        EVT_SIM_SEED=str(draft.seed % 3),
        EVT_SIM_SMS=str(1 + draft.seed % 8),
    )


def unchecked_outputs(draft, result):
    """Each of the others must agree, and nothing else may be amiss."""
    unchecked = re.findall(r"^evtc: error: (\w+) was NOT checked: in ", result.stdout, re.M)
    agreed = re.findall(r"^(\w+) agrees\b", result.stdout, re.M)
    outputs = sorted(tensor.name for tensor in draft.outputs)
    assert sorted(name for name in unchecked + agreed if name in outputs) == outputs, result.stdout
    assert result.stdout.count("evtc: error") == len(unchecked), result.stdout
    assert result.returncode == bool(unchecked), result.stdout
    return unchecked


def check_draft(folder, draft):
    """Returns the report."""
    inputs = small_integers(draft) if draft.is_exact else None
    files = file_arguments(folder, draft, inputs) if draft.is_exact else []
    result = run_draft(folder, draft, *files)
    unchecked = unchecked_outputs(draft, result)
    if not draft.is_exact:
        draft.features.update([UNCHECKED] if unchecked else [])
        return result.stdout
    if unchecked:
        require_success(run_draft(folder, draft, *files, "--check=none"))
    for name, wanted in exact_outputs(draft, inputs).items():
        assert_exact(np.load(folder / f"{name}.npy"), wanted, name)
        draft.features.add("equal to NumPy")
    return result.stdout


def try_draft(folder, draft):
    result = settle_schedules(folder, draft)
    if is_beyond_limits(draft, result):
        draft.features.clear()
        return ""
    require_success(result)
    draft.features.update(feature for feature, note in NOTES.items() if note in result.stdout)
    code = (folder / "k.cu").read_text()
    draft.features.update(feature for feature, sign in SIGNS.items() if sign in code)
    return check_draft(folder, draft)


@dataclass(frozen=True)
class Trial:
    """A job for the workshop, so that trials run side by side."""

    seed: int

    def build(self, parent, runtime):
        folder, draft = parent / f"random{self.seed}", generate(self.seed)
        folder.mkdir()
        outcome = Outcome(features=draft.features)
        try:
            outcome.complaints = ptxas_complaints(try_draft(folder, draft))
        except (AssertionError, subprocess.TimeoutExpired) as error:
            outcome.failure = f"in {folder}: {error}"
        outcome.source = draft.source()
        return outcome
