"""Random reductions, batches, picks and several products, with test_random.py's variables."""

import re
import warnings

import pytest
from builds import ptxas_complaints
from test_random import COUNT, FIRST, Trial
from visitor_generator import VisitorGenerator


class VisitorTrial(Trial):
    stem = "visitors"
    generator_type = VisitorGenerator


def unconfirmed_outputs(generator, report):
    names = [output.split(":")[0] for output in generator.outputs]
    return [name for name in names if not re.search(rf"^\s*{name}\b.*\bagrees\b", report, re.M)]


@pytest.mark.parametrize(
    "program", map(VisitorTrial, range(FIRST, FIRST + COUNT)), ids=lambda trial: f"seed{trial.seed}"
)
def test_random_visitors_agree_with_the_reference(workshop, program):
    generator, result = workshop.finish(program)
    if result.returncode or unconfirmed_outputs(generator, result.stdout):
        pytest.fail(f"status {result.returncode}\n{generator.source()}{result.stdout}", False)
    # A random schedule may leave too few registers for a random epilogue, so this is no failure.
    if complaints := ptxas_complaints(result.stdout):
        warnings.warn(generator.source() + "\n".join(complaints), stacklevel=1)
