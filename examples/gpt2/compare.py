"""Checks that a result of mlp.evt differs from GPT-2's own output by bf16 rounding alone."""

import argparse
import math
import sys
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

ROUNDING = 2.0**-8  # the largest relative error of rounding to bf16
DEVIATIONS = 6
GELU_CURVATURE = 0.8  # the largest second derivative
FLOAT32_SLACK = 1e-5  # both sides sum, and evaluate GELU, in float32


def load(path: Path) -> Array:
    return np.asarray(np.load(path), dtype=np.float64)


def gelu_slope(z: Array) -> Array:
    scale, cubic = math.sqrt(2 / math.pi), 0.044715
    tanh = np.tanh(scale * (z + cubic * z**3))
    slope: Array = 0.5 * (1 + tanh) + 0.5 * z * (1 - tanh**2) * scale * (1 + 3 * cubic * z**2)
    return slope


def error_bound(x: Array, w: Array, bias: Array, expected: Array) -> Array:
    """How far rounding x, w, bias and y to bf16 may move each element of y.

    Rounding v adds an error uniform within ROUNDING * |v| at most, so of variance
    (ROUNDING * v)^2 / 3. These add up in z = x @ w + bias, where each term has two. A bound that
    let all the errors share one sign would be loose enough to hide real mistakes.
    """
    variance = ROUNDING**2 / 3 * (2 * (x**2 @ w**2) + bias**2)
    in_z = DEVIATIONS * np.sqrt(variance)
    in_gelu = np.abs(gelu_slope(x @ w + bias)) * in_z + GELU_CURVATURE / 2 * in_z**2
    bound: Array = in_gelu + ROUNDING * (np.abs(expected) + in_gelu) + FLOAT32_SLACK
    return bound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as given to fetch.py")
    parser.add_argument("y", type=Path, help="the .npy file that `evtc run` wrote")
    arguments = parser.parse_args()
    try:
        y = load(arguments.y)
        x, w, bias, expected = (
            load(arguments.folder / f"{name}.npy") for name in ("x", "w", "bias", "expected")
        )
    except (OSError, ValueError) as problem:
        sys.exit(str(problem))
    if y.shape != expected.shape:
        sys.exit(f"y has shape {y.shape}, but the model's output has {expected.shape}")

    error = np.abs(y - expected)
    share = error / error_bound(x, w, bias, expected)
    outside = np.count_nonzero(~(share <= 1))  # NaN counts too
    print(f"{y.shape[0]} tokens x {y.shape[1]} features, values up to {np.abs(expected).max():.3g}")
    print(f"relative error in norm: {np.linalg.norm(error) / np.linalg.norm(expected):.2e}")
    print(f"largest error: {error.max():.2e}")
    print(f"largest share of an element's bound: {share.max():.2f}")
    if outside:
        sys.exit(f"{outside} of {y.size} elements are further off than bf16 rounding explains")
    print("y agrees with GPT-2 to bf16 accuracy")


if __name__ == "__main__":
    main()
