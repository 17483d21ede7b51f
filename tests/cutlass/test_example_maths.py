"""Each example with an oracle does what that says, at the sizes of its `# run:` line."""

import re
from ast import literal_eval

import example_oracles
import numpy as np
import pytest
from oracle_check import ROOT, assert_agree, random_values, run

RUN_LINE = re.compile(r"^# run: (.*)", re.MULTILINE)
EXAMPLES = {path.stem: path for path in sorted(ROOT.glob("examples/*.evt"))}
WITH_ORACLES = [name for name in EXAMPLES if hasattr(example_oracles, name)]


def settings_of(path):
    words = RUN_LINE.search(path.read_text())[1].split()
    return {name: literal_eval(value) for name, value in (word.split("=") for word in words)}


def targets(size):
    """The first and last words of the vocabulary, padding, and random words."""
    target = np.random.default_rng(0).integers(size["V"], size=size["M"])
    target[:3] = 0, size["V"] - 1, -100
    return {"target": target}


def centroids_with_a_twin(size):
    """The last repeats the first, so some points have a tie that spans tiles."""
    points = random_values((size["M"], size["K"]), seed=0)
    centroids = random_values((size["N"], size["K"]), seed=1)
    centroids[0] = centroids[-1] = points[0]
    return {"x": points, "centroids": centroids, "norm": (centroids**2).sum(1)}


def second_moments(size):
    return {"v": random_values((size["N"], size["K"]), seed=9) ** 2 + 2**-10}


SPECIAL_INPUTS = {
    "cross_entropy": targets,
    "nearest": centroids_with_a_twin,
    "adam": second_moments,
}


@pytest.mark.parametrize("name", WITH_ORACLES)
def test_example(name, tmp_path):
    settings = settings_of(EXAMPLES[name])
    given = SPECIAL_INPUTS[name](settings) if name in SPECIAL_INPUTS else {}
    arguments, results, warnings = run(EXAMPLES[name], tmp_path, settings, given)
    assert not warnings
    assert_agree(results, getattr(example_oracles, name)(**arguments))
