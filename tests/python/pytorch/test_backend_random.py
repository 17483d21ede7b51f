"""Random functions under backend="evtc" agree with eager. EVT_FUNCTIONS=FIRST:END picks seeds."""

import os

import pytest
from fusing import Fused, assert_agrees
from random_functions import draw

SEEDS = range(*map(int, os.environ.get("EVT_FUNCTIONS", "0:12").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_function_and_its_gradients_agree_with_eager(seed):
    function, inputs, source = draw(seed)
    print(source)
    is_dynamic, everything, codegen = seed % 5 == 4, seed % 7 != 6, seed % 13 == 12
    fused = Fused(function, everything, codegen, dynamic=is_dynamic, fullgraph=True)
    assert_agrees(fused, inputs, with_gradients=seed % 2 == 1)
