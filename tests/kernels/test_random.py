"""Random programs through `evtc run`. EVT_RANDOM_COUNT and EVT_RANDOM_SEED pick the seeds."""

import os
import re
import subprocess
import warnings
from dataclasses import dataclass

import pytest
from builds import CC, CFLAGS, EVTC, NVCC, ptxas_complaints
from generator import Generator
from machine import ON

FIRST = int(os.environ.get("EVT_RANDOM_SEED", "0"))
COUNT = int(os.environ.get("EVT_RANDOM_COUNT", "40"))


@dataclass(frozen=True)
class Trial:
    """A job for the workshop, so that trials run side by side."""

    seed: int
    stem = "random"
    generator_type = Generator

    def build(self, parent, runtime):
        """A schedule that cannot fit gives way to the one that the error suggests."""
        path, generator = parent / f"{self.stem}{self.seed}.evt", self.generator_type(self.seed)
        result = self.run(path, generator)
        if suggestion := re.search(r"this would fit: schedule \{ (.*) \}", result.stdout):
            generator.schedule = [suggestion[1]]
            result = self.run(path, generator)
        return generator, result

    def run(self, path, generator):
        path.write_text(generator.source())
        settings = {
            "CC": " ".join(CC + CFLAGS),
            "NVCC": " ".join([*NVCC, "-Xptxas", "-v"]),
            "EVT_SIM_SEED": str(self.seed % 3),
            "EVT_SIM_SMS": str(1 + self.seed % 8),
        }
        return subprocess.run(
            [EVTC, "run", path, "--on", ON, *generator.arguments()],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )


@pytest.mark.parametrize(
    "program", map(Trial, range(FIRST, FIRST + COUNT)), ids=lambda trial: f"seed{trial.seed}"
)
def test_a_random_program_agrees_with_the_reference(workshop, program):
    generator, result = workshop.finish(program)
    if result.returncode:
        pytest.fail(f"status {result.returncode}\n{generator.source()}{result.stdout}", False)
    for output in generator.outputs:
        assert output.split(":")[0] in result.stdout
    # A random schedule may leave too few registers for a random epilogue, so this is no failure.
    if complaints := ptxas_complaints(result.stdout):
        warnings.warn(generator.source() + "\n".join(complaints), stacklevel=1)
