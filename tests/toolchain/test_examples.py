"""Each example agrees with its reference: on the simulator, or on the GPU with EVT_ON=gpu.

An example's `# run:` comments give the arguments of `evtc run`. Without any, its sizes are ragged.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, filterfalse, repeat
from pathlib import Path

import pytest
from tools import (
    EVTC,
    EXAMPLES,
    LINEAR_GELU,
    ROOT,
    attempt,
    is_sparse,
    relative,
    run,
)

ON = os.environ.get("EVT_ON", "sim")

# No multiple of any tile, or of 16 bytes. A GPU needs more before any block gets a second tile.
RAGGED = [(331, 139, 277), *([(4099, 523, 3083)] if ON == "gpu" else [])]


def signatures(source):
    """Each kernel's name, and its text up to the body."""
    return dict(re.findall(r"^kernel (\w+)([^{]*)", re.sub("#.*", "", source), re.MULTILINE))


def free_sizes(signature):
    dims = re.findall(r"(\w+) *(=?)[^,]*", ",".join(re.findall(r"\[(.*?)\]", signature)))
    fixed = {name for name, equals in dims if equals}
    return [name for name in dict(dims) if name not in fixed]


def ragged_sizes(signature, values):
    pairs = zip(free_sizes(signature), chain(values, repeat(3)), strict=False)
    return " ".join(f"{name}={value}" for name, value in pairs)


def runs_of(source):
    given = re.findall(r"^# run: (.*)", source, re.MULTILINE)
    for kernel, signature in signatures(source).items():
        for line in given or [ragged_sizes(signature, values) for values in RAGGED]:
            yield line if "--kernel" in line else f"--kernel={kernel} {line}"


@dataclass(frozen=True)
class Runs:
    example: Path
    options: tuple

    def reports(self, folder):
        command = [EVTC, "run", self.example, "--on", ON, *self.options]
        if "sm_90a" in self.options:
            # With --cu every variant runs, and not only the one that these sizes launch.
            cuda = folder / f"{self.example.parent.name}_{self.example.stem}.cu"
            run(EVTC, self.example, "-o", cuda, cwd=folder)
            command += ["--cu", cuda]
        lines = dict.fromkeys(runs_of(self.example.read_text()))
        return [run(*command, *arguments.split(), cwd=folder) for arguments in lines]


def each_run(examples, *options):
    cases = [pytest.param(Runs(example, options), id=relative(example)) for example in examples]
    return pytest.mark.parametrize("runs", cases)


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    """Most of a run is its build, so those of all the selected tests go side by side."""
    ours = [item for item in request.session.items if item.path == request.path]
    wanted = [item.callspec.params["runs"] for item in ours if "runs" in item.fixturenames]
    folder = tmp_path_factory.mktemp("examples")
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    yield {runs: pool.submit(runs.reports, folder) for runs in wanted}
    pool.shutdown(cancel_futures=True)


def assert_agrees(future):
    reports = future.result()
    assert reports
    for report in reports:
        assert "agrees with the float64 reference" in report


@each_run(EXAMPLES, "--target", "sm_90a")
def test_every_variant_of_an_example_agrees_with_the_reference(started, runs):
    assert_agrees(started[runs])


@each_run(filterfalse(is_sparse, EXAMPLES), "--target", "sm_80")
def test_an_example_agrees_with_the_reference_on_sm_80(started, runs):
    """The simulator holds it to that GPU's instructions, and to 99 KB of shared memory."""
    assert_agrees(started[runs])


@pytest.mark.parametrize("example", list(filter(is_sparse, EXAMPLES)), ids=relative)
def test_a_sparse_example_is_refused_on_sm_80(example):
    result = attempt(EVTC, example, "--target", "sm_80", "-o", "k.cu")
    assert result.returncode == 1 and not os.path.exists("k.cu")
    assert re.search(r"error: .*sparse.*\bsm_90a\b", result.stdout)


def test_linear_gelu_is_short_enough_to_read():
    cuda = run(EVTC, LINEAR_GELU)
    assert len(cuda.splitlines()) < 1000
    assert cuda.count("EVT_KERNEL(") > cuda.count(" void epilogue(") == 1
    assert len(run(EVTC, LINEAR_GELU, "--single").splitlines()) < 600


def test_the_readme_shows_linear_gelu_as_it_is():
    assert f"```evt\n{LINEAR_GELU.read_text()}```" in (ROOT / "README.md").read_text()
