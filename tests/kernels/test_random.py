"""Random programs. EVT_RANDOM_SEED is the first seed, and EVT_RANDOM_COUNT says how many follow."""

import os
import warnings
from collections import Counter

import pytest
from generator import generate
from trials import UNCHECKED, Trial, may_be_beyond_limits

USUAL_COUNT = 46
FIRST = int(os.environ.get("EVT_RANDOM_SEED", "0"))
COUNT = int(os.environ.get("EVT_RANDOM_COUNT", USUAL_COUNT))

DRAWN = [
    *["bf16", "f16", "tf32", "fp8", "int8", "several dtypes", "fast_accum", "fast_math"],
    *["block scales", "sparse", "sparse above rank 2", "invariant"],
    *["batch", "several names on a side", "vector operand", "size 0", "size 1"],
    *["gate", "picked operand", "sum of products", "broadcast product", "summed name kept"],
    *["outer product of products", "product after a reduction", "outputs of different products"],
    *["reuse", "reuse over several names", "nested reuse", "softmax or norm"],
    "wide row under --single",
    *["reduced output", "reduced input", "reduced operand", "matrix-sized reduced input"],
    *["picked input", "name from a side input", "stack", "short inner stack", "wide inner stack"],
    *["layer", "no product", "long row", "computed operand of inputs", "two computed operands"],
    *["computed bf16", "computed tf32", "computed fp8", "computed int8", "dot over several names"],
    *[
        "reuse of any row",
        "residual around a product",
        "reduction around a product",
        "reduced scale",
        "an operand that is an output",
    ],
    *["align", "example", "stride 0", "contiguous batch", "padded odd rows", "sm_80"],
    *["gathered input", "gathered operand", "gathered value", "two indices", "nested index"],
    *["i32 index", "i64 index", "i8 index", "index of coordinates", "shifted index", "segment"],
    *["weights picked by row", "weights picked by several names", "index used again"],
    *["grouped sum", "grouped dot", "scattered store", "index by argmax", "argtop", "ranked NaN"],
    *["4-bit input", "4-bit output", "e8m0 input", "e8m0 output", "narrow operand with no cast"],
    *["scale by channel", "scale by group", "partial last group", "zero point", "groups in a dot"],
    *["pick inside a cast", "pick outside a cast", "uniform"],
    *["chain", "mask in a chain", "reduction of a chain's row"],
]
# These count only once evtc has accepted or run the program.
OBSERVED = [
    *["tile", "box", "stages", "cluster", "teamwork", "raster", "split_k", "when", "fence_proxy"],
    *[
        "reuse along the rows",
        "rows spread over a cluster",
        "fallback from Hopper",
        "equal to NumPy",
        "decoded operand",
        "chained loop",
    ],
]


def sure_features(seed):
    draft = generate(seed)
    return set() if may_be_beyond_limits(draft) else draft.features


def batch_seeds():
    """A whole batch is topped up with the next seeds that draw what it lacks."""
    seeds, missing = [], set(DRAWN if COUNT >= USUAL_COUNT else [])
    for seed in range(FIRST, FIRST + COUNT + 1000):
        drawn = missing & sure_features(seed) if missing else set()
        if drawn or seed < FIRST + COUNT:
            seeds.append(seed)
            missing -= drawn
    return seeds


TRIALS = [Trial(seed) for seed in batch_seeds()]
whole_batch = pytest.mark.skipif(COUNT < USUAL_COUNT, reason="too few programs to count on")


@pytest.fixture
def tally(workshop):
    """How many programs have each feature. `pytest -rP -k covers` shows it."""
    builds = [workshop.start(trial) for trial in TRIALS]
    return Counter(feature for build in builds for feature in build.result().features)


@pytest.mark.parametrize("program", TRIALS, ids=lambda trial: f"seed{trial.seed}")
def test_a_random_program_gives_the_right_results(workshop, program):
    outcome = workshop.finish(program)
    if outcome.failure:
        pytest.fail(outcome.source + outcome.failure, pytrace=False)
    # A random schedule may leave too few registers for a random epilogue, so this is no failure.
    if outcome.complaints:
        warnings.warn(outcome.source + "\n".join(outcome.complaints), stacklevel=1)


@whole_batch
@pytest.mark.slow
def test_the_batch_covers_every_feature(tally):
    print(", ".join(f"{feature}: {count}" for feature, count in sorted(tally.items())))
    assert [feature for feature in DRAWN + OBSERVED if not tally[feature]] == []


@whole_batch
@pytest.mark.slow
def test_most_written_schedules_are_accepted(tally):
    assert tally["schedule accepted"] > 2 * tally["schedule refused"]


@whole_batch
@pytest.mark.slow
def test_few_programs_are_beyond_checking(tally):
    assert tally[UNCHECKED] <= len(TRIALS) // 10
