"""Holds the simulator to the GPU: compare.py SIMULATOR_PROBES GPU_PROBES"""

import math
import struct
import sys
from array import array

from records import Record, run_probes

# The PTX manual's bounds, as (relative, absolute). The simulator's libm adds a last place.
ERRORS = {
    "ex2_approx": (2.0**-22, 0.0),
    "lg2_approx": (2.0**-22, 2.0**-22),
    "rcp_approx": (2.0**-23, 0.0),
    "rsqrt_approx": (2.0**-22.9, 0.0),
    "sqrt_approx": (2.0**-23, 0.0),
    "tanh_approx": (2.0**-11, 0.0),
    "div_approx": (2.0**-22, 2.0**-148),
}


def close_enough(name: str, given: bytes, simulated: bytes, real: bytes) -> bool:
    """For an approximate function. Special values must be exact, and so are not close enough."""
    x, ours, theirs = (struct.unpack_from("<f", value)[0] for value in (given, simulated, real))
    if x == 0 or not all(map(math.isfinite, (x, ours, theirs))) or ours == theirs:
        return False
    relative, absolute = ERRORS[name]
    return abs(ours - theirs) <= (relative + 2.0**-23) * abs(ours) + absolute


def word(data: bytes) -> str:
    return data[::-1].hex()


def rounding_differences(simulated: Record, real: Record) -> list[str]:
    """No manual says how FP8 sums are rounded, so each step may differ in its last bit or two."""
    ours, theirs = (array("f", record.result) for record in (simulated, real))
    slack = real.settings["steps"] * 2.0**-13 * max(map(abs, theirs))
    return [
        f"sum {at}: simulator {x}, GPU {y}"
        for at, (x, y) in enumerate(zip(ours, theirs, strict=True))
        if not abs(x - y) <= slack
    ]


def differences(simulated: Record, real: Record) -> list[str]:
    if (simulated.title, simulated.given) != (real.title, real.given):
        return ["the two builds ran different probes"]
    if real.name == "wgmma_rounding":
        return rounding_differences(simulated, real)
    found = []
    for at in range(0, len(real.result), 8):
        given, ours, theirs = (d[at : at + 8] for d in (real.given, simulated.result, real.result))
        if ours == theirs or (real.name in ERRORS and close_enough(real.name, given, ours, theirs)):
            continue
        found.append(f"byte {at}: input {word(given)}, simulator {word(ours)}, GPU {word(theirs)}")
    return found


def main(simulator: str, gpu: str) -> int:
    (ours, our_failure), (theirs, their_failure) = run_probes(simulator), run_probes(gpu)
    agreed = 0
    for simulated, real in zip(ours, theirs, strict=False):
        found = differences(simulated, real)
        agreed += not found
        if found:
            print(f"{real.title}: {len(found)} words differ", *sorted(set(found))[:6], sep="\n  ")
        elif real.name == "wgmma_rounding" and simulated.result != real.result:
            print(f"{real.title}: close, but not bit for bit")
    print(f"{our_failure}{their_failure}{agreed} of {len(ours)} probes agree with the GPU")
    return int(agreed < len(ours) or bool(our_failure or their_failure))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
