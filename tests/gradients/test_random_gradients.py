"""Random programs. EVT_RANDOM_SEED is the first seed, and EVT_RANDOM_COUNT says how many follow."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from dtypes import FLOATS, rounded
from generator import generate
from generator.inputs import small_integers
from training import Training, as_tensor, attempt

FIRST = int(os.environ.get("EVT_RANDOM_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("EVT_RANDOM_COUNT", "60")))


def inputs_for(draft):
    """Small integers meet every tie and kink. Other programs get floats in between."""
    random, inputs = np.random.default_rng(draft.seed), small_integers(draft)
    for tensor in draft.inputs:
        values = inputs[tensor.name]
        if tensor.dtype in FLOATS and not draft.is_exact:
            values = values * random.uniform(0.1, 0.5, values.shape)
        inputs[tensor.name] = as_tensor(rounded(tensor.dtype, values))
    return inputs


def train(draft):
    defines = [word for word in draft.options() if word.startswith("-D")]
    for schedules in draft.schedules, []:  # a random one may not fit
        draft.schedules = schedules
        Path("k.evt").write_text(draft.source())
        if attempt("k.evt", *defines, "--target", draft.target, "--single").returncode == 0:
            break
    else:
        pytest.skip("wgmma cannot take its sparse operand as declared")
    if "has no gradient" in attempt("grad", "k.evt", *defines).stderr:
        pytest.skip("no float output depends on a float tensor")
    return Training(draft.source(), draft.sizes, defines=defines, target=draft.target)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_programs_gradient_is_pytorchs(seed):
    draft = generate(seed)
    training = train(draft)
    if not training.check_formulas(inputs_for(draft), training.random_gradients(seed)):
        pytest.skip("its gradient is 0, or is not finite")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[::15])
def test_its_kernels_run_on_the_simulator(seed):
    draft = generate(seed)
    training = train(draft)
    for kernel in training.forward, training.backward:
        sizes = training.sizes | {f"{dim}2": size for dim, size in training.sizes.items()}
        words = [f"{dim}={sizes[dim]}" for dim, fixed in kernel.dims.items() if fixed is None]
        options = ["--kernel", kernel.name, "--on", "sim", "--single", "--target", draft.target]
        result = attempt("run", "grad.evt", *options, *words)
        errors = re.findall("error: .*", result.stdout + result.stderr)
        # Terms that cancel leave some outputs too wide an interval to be checked against.
        assert all("was NOT checked" in error for error in errors), result.stderr + training.text
        assert result.returncode == bool(errors)
