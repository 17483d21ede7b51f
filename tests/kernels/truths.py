"""What each pointwise function means, in float64, and the values on which to try it."""

import math

import numpy as np
from machine import GPU
from numpy import inf, nan

LARGEST = float(np.finfo(np.float32).max)

erf = np.vectorize(math.erf, otypes=[float])
erfc = np.vectorize(math.erfc, otypes=[float])


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


def normal_cdf(v):
    return erfc(-v / math.sqrt(2)) / 2


def tanh_argument(v):
    return math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)


def dgelu_tanh(v):
    u, slope = tanh_argument(v), math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * v * v)
    return sigmoid(2 * u) + v * slope / np.cosh(u) ** 2 / 2


def by_limit(function):
    """Takes the function's limit at infinity, where its formula would give inf * 0."""

    def extended(v):
        values = function(np.clip(v, -1e60, 1e60))
        return np.where(np.abs(values) > 1e50, values * inf, values)

    return extended


# Functions that multiply a gate by v, and so multiply the gate's absolute error too.
GATED = {
    "silu(v)": by_limit(lambda v: v * sigmoid(v)),
    "gelu(v)": by_limit(lambda v: v * normal_cdf(v)),
    "gelu_tanh(v)": by_limit(lambda v: v * sigmoid(2 * tanh_argument(v))),
    "dsilu(v)": by_limit(lambda v: sigmoid(v) * (1 + v * sigmoid(-v))),
    "dgelu(v)": by_limit(lambda v: normal_cdf(v) + v * np.exp(-v * v / 2) / math.sqrt(2 * math.pi)),
    "dgelu_tanh(v)": by_limit(dgelu_tanh),
}
APPROXIMATE = {
    "rsqrt(v)": lambda v: 1 / np.sqrt(v),
    "exp(v)": np.exp,
    "exp2(v)": np.exp2,
    "log(v)": np.log,
    "log2(v)": np.log2,
    "log1p(v)": np.log1p,
    "expm1(v)": np.expm1,
    "sin(v)": np.sin,
    "cos(v)": np.cos,
    "tanh(v)": np.tanh,
    "erf(v)": erf,
    "sigmoid(v)": sigmoid,
    "normal_cdf(v)": normal_cdf,
    "normal_cdf_tanh(v)": lambda v: sigmoid(2 * tanh_argument(v)),
    "elu(v)": lambda v: np.where(v > 0, v, np.expm1(v)),
    "softplus(v)": lambda v: np.logaddexp(v, 0),
    "hardswish(v)": by_limit(lambda v: v * np.clip(v + 3, 0, 6) / 6),
    "pow(v, 2)": np.square,
    "pow(v, -3)": lambda v: v**-3.0,
    "pow(v, 0.5)": lambda v: np.where(v == -inf, inf, np.sqrt(v)),
    "pow(2, v)": np.exp2,
    "sqrt(v)": np.sqrt,
} | GATED

EXACT = {
    "-v": np.negative,
    "abs(v)": np.abs,
    "floor(v)": np.floor,
    "ceil(v)": np.ceil,
    "round(v)": np.rint,
    "relu(v)": lambda v: np.maximum(v, 0),
    "drelu(v)": lambda v: np.heaviside(v, 0),
    "leaky_relu(v, 0.25)": lambda v: np.where(v < 0, v / 4, v),
    "clamp(v, -1.5, 2)": lambda v: np.clip(v, -1.5, 2),
    "v * 0": lambda v: v * 0,
    "v - v": lambda v: v - v,
    "v + 0": lambda v: v + 0,
}


def neighbours(values):
    """The f32 values, those on either side, and the negatives of all."""
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float32)
        near = [values, np.nextafter(values, np.float32(inf)), np.nextafter(values, np.float32(0))]
    return np.concatenate([*near, *(-side for side in near)])


EDGES = neighbours(
    [
        *(0, 2.0**-149, 1e-40, 2.0**-126, 1e-20, 1e-7, 0.5, 1, 1.5, 2, 2.5, 3, 10, 127.5, 128),
        *(
            255.5,
            448,
            464,
            57344,
            65504,
            65520,
            2**23,
            2**24,
            2**31,
            2**32,
            2.0**63,
            1e20,
            2.0**126,
        ),
        *(87.33654, math.log(LARGEST), 103.97, 149, math.pi / 2, math.pi, 1e22, LARGEST, inf, nan),
    ]
)


def sweep():
    """The edges, multiples of pi / 2, even steps where functions bend, and every exponent."""
    count = 1 << (16 if GPU else 12)
    random = np.random.default_rng(0)
    patterns = random.integers(0, 0x7F800000, count, np.uint32).view(np.float32)
    steps = [np.linspace(-reach, reach, count) for reach in (2, 12, 150)]
    steps += [np.linspace(0.99, 1.01, count // 8), np.linspace(-90, -86, count // 8)]
    quarter_turns = neighbours(np.rint(np.geomspace(1, 1e7, 200)) * math.pi / 2)
    # The two f32 that lie nearest to such a multiple.
    quarter_turns = np.append(quarter_turns, [16367173 * 2.0**72, 16573937 * 2.0**-16])
    return np.concatenate([EDGES, quarter_turns, *steps, patterns, -patterns]).astype(np.float32)


def pairs():
    """Every two edges, random pairs, and bases near 1 under large exponents."""
    count = 1 << (16 if GPU else 12)
    random = np.random.default_rng(1)
    parts = [
        [grid.ravel() for grid in np.meshgrid(EDGES, EDGES)],
        random.choice(sweep(), (2, count)),
        [random.uniform(-9, 9, count), random.integers(-40, 40, count)],
        [random.uniform(0, 9, count), random.uniform(-40, 40, count)],
        [random.uniform(0.999, 1.001, count), random.uniform(-8e4, 8e4, count)],
    ]
    return np.concatenate(parts, axis=1).astype(np.float32)
