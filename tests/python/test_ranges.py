"""A value that its dtype cannot hold is refused by name, and any other arrives as it should."""

import math
import re
import struct

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import fresh

from evtc._dtypes import LARGEST_ROUNDED

X = np.zeros((8, 16), np.float16)

NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
FLOATS = NARROW | {"f16": np.float16}


def above(value):
    return np.nextafter(np.float32(value), np.float32(np.inf))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_limits_are_where_rounding_overflows(dtype):
    largest = np.float32(LARGEST_ROUNDED[dtype])
    assert largest.astype(FLOATS[dtype]) == ml_dtypes.finfo(FLOATS[dtype]).max
    assert not np.isfinite(above(largest).astype(FLOATS[dtype]))


@pytest.mark.parametrize("dtype", NARROW)
def test_float32_that_stands_in(dtype):
    kernel = fresh(f"""kernel k(x: f16[M, K], w: f16[N, K], a: {dtype}[M, N])
        -> (y: f32[M, N], z: {dtype}[M, N]) {{ y = x @ w + a; z = x @ w }}""")
    largest, a = LARGEST_ROUNDED[dtype], np.zeros((8, 8), np.float32)
    a[0, :4] = largest, -largest, np.nan, 1e-44
    a[1, :2] = (0, 0) if dtype == "e4m3" else (np.inf, -np.inf)
    stale = np.full((8, 8), 3.4e38, np.float32)
    y, _ = kernel(X, X, a, out=(np.empty_like(a), stale))
    assert_array_equal(y, a.astype(NARROW[dtype]).astype(np.float32))
    assert not stale.any()
    for wrong in [above(largest), -above(largest)] + [np.float32("inf")] * (dtype == "e4m3"):
        a[2, 5] = wrong
        message = f"k: a[2, 5] is {wrong!s}, which is out of range for {dtype}"
        with pytest.raises(ValueError, match=re.escape(message)):
            kernel(X, X, a)


@pytest.fixture(scope="module")
def by_value():
    names = [*LARGEST_ROUNDED, "i8", "u8", "i32", "i64"]
    declared = ", ".join(f"a_{dtype}: {dtype}" for dtype in names)
    kernel = fresh(f"""kernel k(x: f16[M, K], w: f16[N, K], {declared}) -> (y: f32[M, N]) {{
        y = x @ w + {" + ".join(f"a_{dtype}" for dtype in names)} }}""")
    zeros = {f"a_{dtype}": 0 for dtype in names}
    return lambda dtype, value: kernel(X, X, **zeros | {f"a_{dtype}": value})[0, 0]


@pytest.mark.parametrize("dtype", LARGEST_ROUNDED)
def test_a_float_by_value(by_value, dtype):
    largest = LARGEST_ROUNDED[dtype]
    assert by_value(dtype, -largest) == pytest.approx(-largest, rel=1 / 8)
    assert math.isnan(by_value(dtype, math.nan))
    if dtype not in ("e4m3", "e5m2"):
        assert by_value(dtype, -math.inf) == -math.inf
    just_over = largest * (1 + 2**-23)
    for wrong in [just_over, -1e39, 10**400] + [math.inf] * (dtype == "e4m3"):
        with pytest.raises(ValueError, match=f"is out of range for a_{dtype}: {dtype}"):
            by_value(dtype, wrong)


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [("i8", -128, 127), ("u8", 0, 255), ("i32", -(2**31), 2**31 - 1), ("i64", -(2**63), 2**63 - 1)],
)
def test_an_integer_by_value(by_value, dtype, least, most):
    assert by_value(dtype, least) <= 0 < by_value(dtype, most)
    for wrong in least - 1, most + 1, np.uint64(most + 1):
        with pytest.raises(ValueError, match=f"{wrong} is out of range for a_{dtype}"):
            by_value(dtype, wrong)


def test_all_64_bits_of_an_integer_reach_the_launcher(by_value, monkeypatch):
    packed, usual = [], struct.Struct

    class Recording(usual):
        def pack(self, *values):
            packed.append(usual.pack(self, *values))
            return packed[-1]

    monkeypatch.setattr(struct, "Struct", Recording)
    by_value("i64", -(2**62) - 12345)
    assert (-(2**62) - 12345).to_bytes(8, "little", signed=True) in packed[-1]
