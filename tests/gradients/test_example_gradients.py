"""The gradient of every example is PyTorch's."""

import re

import pytest
import torch
from training import ROOT, Training, attempt, plausible_inputs, run_on

WITHOUT_A_GRADIENT = [ROOT / "examples/nearest.evt"]
EXAMPLES = sorted(set(ROOT.glob("examples/*.evt")) - set(WITHOUT_A_GRADIENT))
SIMULATED = ["mlp", "cross_entropy", "experts", "sparse_linear", "decode_qkv"]
# Inputs that must be distinct, or rise.
PLACES = {
    "slot": lambda count: torch.arange(count) - 1,
    "ends": lambda count: 9 * torch.arange(count),
}


def train(path):
    source = path.read_text()
    line, *_ = [*re.findall("^# run: (.*)", source, re.MULTILINE), "M=70 N=40 K=72"]
    training = Training(source, {d: min(int(n), 24) for d, n in re.findall(r"(\w+)=(\d+)\b", line)})
    inputs = plausible_inputs(training)
    inputs |= {n: make(len(inputs[n])).double() for n, make in PLACES.items() if n in inputs}
    return training, inputs, training.random_gradients()


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_examples_gradient_is_pytorchs(path):
    training, inputs, gradients = train(path)
    assert training.check_formulas(inputs, gradients) > 0
    training.check_kernels(inputs, gradients, run_on("reference"))


@pytest.mark.parametrize("name", SIMULATED)
def test_it_is_on_the_simulator_too(name):
    training, inputs, gradients = train(ROOT / f"examples/{name}.evt")
    training.check_kernels(inputs, gradients, run_on("sim", "--single"))


@pytest.mark.parametrize("path", WITHOUT_A_GRADIENT, ids=lambda path: path.stem)
def test_an_example_with_no_float_output_has_none(path):
    assert f"'{path.stem}' has no gradient" in attempt("grad", path).stderr
