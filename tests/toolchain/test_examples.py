"""Each example agrees with its reference: on the simulator, or on the GPU with EVT_ON=gpu.

An example's `# run:` comments give the arguments of `evtc run`. Without any, its sizes are ragged.
"""

import os
import re
from itertools import chain, filterfalse, repeat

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


def assert_agrees(example, target, *options):
    runs = dict.fromkeys(runs_of(example.read_text()))
    assert runs
    for arguments in runs:
        command = [EVTC, "run", example, "--on", ON, "--target", target, *options]
        report = run(*command, *arguments.split())
        assert "agrees with the float64 reference" in report


@pytest.mark.parametrize("example", EXAMPLES, ids=relative)
def test_an_example_agrees_with_the_reference(example):
    assert_agrees(example, "sm_90a")


@pytest.mark.parametrize("example", list(filterfalse(is_sparse, EXAMPLES)), ids=relative)
def test_an_example_agrees_with_the_reference_on_sm_80(example):
    """The simulator holds it to that GPU's instructions, and to 99 KB of shared memory."""
    assert_agrees(example, "sm_80")


@pytest.mark.parametrize("example", list(filter(is_sparse, EXAMPLES)), ids=relative)
def test_a_sparse_example_is_refused_on_sm_80(example):
    result = attempt(EVTC, example, "--target", "sm_80", "-o", "k.cu")
    assert result.returncode == 1 and not os.path.exists("k.cu")
    assert re.search(r"error: .*sparse.*\bsm_90a\b", result.stdout)


def has_no_schedule(example):
    return not re.search(r"^ *schedule", example.read_text(), re.MULTILINE)


@pytest.mark.parametrize("example", list(filter(has_no_schedule, EXAMPLES)), ids=relative)
def test_the_large_tile_of_an_example_agrees_with_the_reference(example):
    assert_agrees(example, "sm_90a", "--single")


def test_linear_gelu_with_a_single_tile_is_short_enough_to_read():
    assert len(run(EVTC, LINEAR_GELU, "--single").splitlines()) < 600


def test_the_readme_shows_linear_gelu_as_it_is():
    assert f"```evt\n{LINEAR_GELU.read_text()}```" in (ROOT / "README.md").read_text()
