"""The probes' results on the simulator, against the layouts and roundings of the PTX manual."""

import os
import struct
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from compare import differences
from records import Record, run_probes

PITCH, ROWS, WINDOW, FILLER = 256, 24, 4096, 0xEE


@pytest.fixture(scope="module")
def records():
    found, failure = run_probes(os.environ.get("EVT_BUILD", "build") + "/probes/simulator")
    assert not failure
    return found


def named(records, name):
    found = [record for record in records if record.name == name]
    assert found
    return found


# ---- Copies ----


def swizzle(address, width):
    return address ^ (address // 128 % max(width // 16, 1) * 16)


def box_bytes(s, row_bytes):
    """Each byte of a box: where it is in shared memory, and in the matrix (or None)."""
    width = s["width"] * s["element"]
    for line, byte in np.ndindex(s["height"], width):
        shared = swizzle(s["offset"] + line * (s["swizzle"] or width) + byte, s["swizzle"])
        row, column = s["outer"] + line, s["inner"] * s["element"] + byte
        yield shared, row * PITCH + column if 0 <= row < ROWS and 0 <= column < row_bytes else None


def loaded(record, *boxes):
    window = bytearray([FILLER] * WINDOW)
    for box in boxes:
        for shared, source in box_bytes(box, box["row_bytes"]):
            window[shared] = 0 if source is None else record.given[source]
    return window


def test_loads_swizzle_and_fill_with_zeros(records):
    for record in named(records, "load"):
        assert record.result == loaded(record, record.settings), record.title


def test_stores_clip_at_16_bytes(records):
    for record in named(records, "store"):
        matrix = bytearray([FILLER] * ROWS * PITCH)
        for shared, to in box_bytes(record.settings, -(-record.settings["row_bytes"] // 16) * 16):
            if to is not None:
                matrix[to] = record.given[shared]
        assert record.result == matrix, record.title


def test_multicast_reaches_the_blocks_of_its_mask(records):
    (record,) = named(records, "multicast")
    slices = [record.settings | {"outer": 5 * rank, "offset": 640 * rank} for rank in range(4)]
    windows = (loaded(record, slices[rank], slices[rank - 1]) for rank in range(4))
    assert record.result == b"".join(windows)


def test_remote_stores_reach_their_block_and_its_barrier(records):
    (record,) = named(records, "remote")
    words = [[(rank - 1) % 3, 31 - place, 0, 7] for rank in range(3) for place in range(32)]
    assert record.result == np.array(words, np.uint32).tobytes()


def deep_box(s):
    """Each element of a box inside its tensor: where it is in the box, and in the tensor."""
    shape = (2, 3, 2, 5, 24)[-s["rank"] :]
    between = [s[f"c{i}"] for i in range(2, s["rank"])]
    for line, column in np.ndindex(4, 16):
        at = (s["c1"] + line, *between, s["c0"] + column)
        if np.less(at, shape).all():
            yield 16 * line + column, np.ravel_multi_index(at, shape)


def test_loads_and_multicasts_with_more_coordinates(records):
    for record in named(records, "deep_load"):
        box, tensor = np.zeros(64, np.uint16), np.frombuffer(record.given, np.uint16)
        for place, source in deep_box(record.settings):
            box[place] = tensor[source]
        assert record.result == 4 * box.tobytes(), record.title


def test_stores_with_more_coordinates(records):
    for record in named(records, "deep_store"):
        box, tensor = np.frombuffer(record.given, np.uint16), np.full(1440, FILLER * 257, np.uint16)
        for place, to in deep_box(record.settings):
            tensor[to] = box[place]
        assert record.result == tensor.tobytes(), record.title


def test_matrix_fragments(records):
    (record,) = named(records, "matrix")
    given = np.frombuffer(record.given, np.uint16)
    rows = np.arange(32) * 13 % 32
    plain, turned, stored, stored_turned = np.frombuffer(record.result, np.uint16).reshape(4, -1)

    def in_memory(values):
        return values.reshape(32, 8)[rows].reshape(4, 8, 8)

    def in_registers(values):  # [row, quarter of the row, matrix, half of the register]
        return values.reshape(8, 4, 4, 2).transpose(2, 0, 1, 3).reshape(4, 8, 8)

    assert (in_registers(plain) == in_memory(given)).all()
    assert (in_registers(turned) == in_memory(given).transpose(0, 2, 1)).all()
    assert (in_memory(stored) == in_registers(given)).all()
    assert (in_memory(stored_turned) == in_registers(given).transpose(0, 2, 1)).all()


# ---- Tensor cores ----

TF32, F16, BF16, E4M3, E5M2, I8, U8 = range(1, 8)  # as evt_dtype has them
DECODERS = {
    TF32: lambda data: as_float(data.view(np.uint32) >> 13 << 13),
    F16: lambda data: data.view(np.float16),
    BF16: lambda data: as_float(data.view(np.uint16).astype(np.uint32) << 16),
    E4M3: lambda data: e4m3(data.astype(int)),
    E5M2: lambda data: as_half(data.astype(int) << 8),
    I8: lambda data: data.view(np.int8),
    U8: lambda data: data,
}


def decoded(data, dtype):
    """Each row of bytes as a row of numbers."""
    return DECODERS[dtype](np.ascontiguousarray(data)).astype(float)


def operand(record, side, rows, depth):
    """The `depth` bytes along K that wgmma reads of each row, as numbers."""
    descriptor, transposed = record.settings[side], record.settings[f"transposed_{side}"]
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    width = (0, 128, 64, 32)[descriptor >> 62]
    row, byte = np.indices((rows, depth))
    k, half = np.divmod(byte, 2)
    if not width:
        within = k % 8 * 16 + row % 8 * 2 + half if transposed else row % 8 * 16 + byte % 16
        distance = within + row // 8 * stride + byte // 16 * leading
    elif transposed:
        panel, column = np.divmod(row, width // 2)
        distance = column * 2 + half + panel * leading + k % 8 * width + k // 8 * stride
    else:
        distance = byte + row % 8 * width + row // 8 * stride
    data = np.frombuffer(record.given, np.uint8)[swizzle(start + distance, width)]
    return decoded(data, record.settings[f"{side}_type"])


def expanded(stored, metadata):
    """A sparse operand with its zeros, from each thread's metadata register."""
    dense = np.zeros((64, 64))
    for thread, i in np.ndindex(128, 16):
        row = thread // 32 * 16 + thread % 32 // 4 + thread % 2 * 8
        k = thread // 2 % 2 * 16 + i
        dense[row, k // 2 * 4 + (int(metadata[thread]) >> 2 * i & 3)] += stored[row, k]
    return dense


def in_fragments(sums):
    thread, j = np.indices((2 * len(sums), sums.shape[1] // 2))
    row = thread // 32 * 16 + thread % 32 // 4 + j // 2 % 2 * 8
    return sums[row, j // 4 * 8 + thread % 4 * 2 + j % 2]


def sums_found_and_expected(record, product):
    """Adds what the accumulators started as. Integer sums wrap."""
    expected = in_fragments(product)
    integer, j = record.settings["a_type"] in (I8, U8), np.arange(expected.shape[1])
    if not record.settings.get("overwrites"):
        expected = expected + (2**31 - 1 - j if integer else j)
    if integer:
        return np.frombuffer(record.result, np.int32), expected.astype(int).astype(np.int32).ravel()
    return np.frombuffer(record.result, np.float32), expected.ravel()


def wgmma_sums(record):
    s = record.settings
    a, b = operand(record, "a", 64, 32), operand(record, "b", s["n"], 64 if s["sparse"] else 32)
    metadata = np.frombuffer(record.given[48 << 10 :], np.uint32).reshape(128, 2).T
    both = sum(expanded(a, words) if s["sparse"] else a for words in metadata)
    return sums_found_and_expected(record, s["steps"] // 2 * both @ b.T)


def test_wgmma_descriptors_and_accumulators(records):
    for record in named(records, "wgmma"):
        np.testing.assert_array_equal(*wgmma_sums(record), record.title)


def test_long_fp8_sums_of_one_sign_fall_short(records):
    for record in named(records, "wgmma_rounding"):
        found, expected = wgmma_sums(record)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if record.settings["steps"] > 2:
            assert 0.005 < error < 0.05 and (found <= expected).all(), record.title
        else:
            assert 0 < error < 3e-4, record.title


def from_fragments(data):
    """Registers are [warp, line, word of the line's half, half of K, half of the rows, byte]."""
    return data.reshape(-1, 8, 4, 2, 2, 4).transpose(0, 4, 1, 3, 2, 5).reshape(-1, 32)


def test_wgmma_takes_a_from_registers_as_mma_does(records):
    for record in named(records, "wgmma_registers"):
        steps = from_fragments(np.frombuffer(record.given[: 2 * 128 * 16], np.uint8))
        a = decoded(steps, record.settings["a_type"]).reshape(2, 64, 16).sum(0)
        product = a @ operand(record, "b", record.settings["n"], 32).T
        np.testing.assert_array_equal(*sums_found_and_expected(record, product), record.title)


def test_mma_fragments(records):
    for record in named(records, "mma"):
        given, s = np.frombuffer(record.given, np.uint8), record.settings
        a = from_fragments(given[:512])
        b = given[512:].reshape(8, 4, 2, 4).transpose(0, 2, 1, 3).reshape(8, 32)
        product = decoded(a, s["a_type"]) @ decoded(b, s["b_type"]).T
        np.testing.assert_array_equal(*sums_found_and_expected(record, product), record.title)


# ---- Threads ----


def test_cp_async_fills_with_zeros(records):
    (record,) = named(records, "cp_async")
    pieces = (
        record.given[size * (31 - lane) :][: lane % (size + 1)].ljust(size, b"\0")
        for size in (16, 8, 4)
        for lane in range(32)
    )
    assert record.result == b"".join(pieces).ljust(1024, bytes([FILLER]))


def test_threads(records):
    (record,) = named(records, "threads")
    thread = np.arange(384)
    for rank, block in enumerate(np.frombuffer(record.result, np.uint32).reshape(2, 384, 4)):
        passed, shuffled, elected, base = block.T
        assert (passed == np.frombuffer(record.given, np.uint32)[thread ^ 127]).all()
        assert (shuffled == thread // 32 * 32 + (7 * thread + 3) % 32).all()
        assert (elected == (thread % 32 == 0)).all()
        assert (base == (rank << 24) + 1024).all()


def test_butterfly_shuffles(records):
    (record,) = named(records, "butterfly")
    mask, lane = np.indices((32, 32))
    assert record.result == np.frombuffer(record.given, np.uint32)[lane ^ mask].tobytes()


def test_one_thread_wins_its_own_warpgroups_vote(records):
    (record,) = named(records, "vote")
    voter, warp = np.indices((257, 8))
    assert record.result == (voter // 128 == warp // 4).astype(np.uint32).tobytes()


# ---- Conversions and arithmetic ----


def as_float(bits):
    return bits.astype(np.uint32).view(np.float32)


def as_half(bits):
    return bits.astype(np.uint16).view(np.float16)


def e4m3(bits):
    exponent, mantissa = bits >> 3 & 15, bits & 7
    size = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    return np.where(bits & 127 == 127, np.nan, np.where(bits & 128, -size, size))


def rounded(x, places, least_exponent, most, beyond, to_whole=np.rint):
    step = 2.0 ** (np.maximum(np.frexp(x)[1] - 1, least_exponent) - places)
    size = to_whole(abs(x) / step) * step
    return np.copysign(np.where(size > most, beyond, size), x)


def top(x):
    return x.view(np.uint32).astype(np.int64) >> 16


def flushed(x):
    return np.where(abs(x) < 2.0**-126, np.copysign(0, x), x)


def wide(x):
    return x.astype(float)


def tf32(x):
    size = rounded(wide(x), 10, -126, 2.0**128 - 2.0**117, np.inf, lambda v: np.floor(v + 0.5))
    return np.where(np.isnan(x), as_float(x.view(np.uint32) >> 13 << 13), size)


def integer(x, bits, nan):
    return np.where(np.isnan(x), nan, np.clip(np.rint(wide(x)), -(2.0**bits), 2.0**bits - 1))


# How to read a result's low end as a number, and what that should be.
EXACT = {
    "pack_bf16": (
        lambda r: as_float(r << 16),
        lambda x, y: rounded(wide(x), 7, -126, 2.0**128 - 2.0**120, np.inf),
    ),
    "pack_f16": (lambda r: as_half(r >> 16), lambda x, y: y.astype(np.float16)),
    "pack_e4m3": (e4m3, lambda x, y: rounded(wide(x), 3, -6, 448, 448)),
    "pack_e5m2": (lambda r: as_half(r << 8), lambda x, y: rounded(wide(x), 2, -14, 57344, 57344)),
    "unpack_f16": (as_float, lambda x, y: as_half(top(x))),
    "widen_e4m3": (lambda r: as_half(r >> 16), lambda x, y: e4m3(top(x) >> 8)),
    "widen_e5m2": (as_half, lambda x, y: as_half(top(x) << 8)),
    "round_tf32": (as_float, lambda x, y: tf32(x)),
    "round_to_i32": (wide, lambda x, y: integer(x, 31, 0)),
    "round_to_i64": (wide, lambda x, y: integer(x, 63, -(2.0**63))),
    "max_nan": (as_float, np.maximum),
    "min_nan": (as_float, np.minimum),
}

APPROXIMATE = {
    "ex2_approx": lambda x, y: flushed(np.exp2(x)),
    "lg2_approx": lambda x, y: np.log2(x),
    "rcp_approx": lambda x, y: flushed(1 / flushed(x)),
    "rsqrt_approx": lambda x, y: 1 / np.sqrt(x),
    "sqrt_approx": lambda x, y: np.sqrt(x),
    "tanh_approx": lambda x, y: np.tanh(x),
    "div_approx": lambda x, y: x / y,
}


def arguments_and_results(records, name):
    (record,) = named(records, name)
    x, y = np.frombuffer(record.given, np.float32).reshape(-1, 2).T.copy()
    return x, y, np.frombuffer(record.result, np.int64)


@pytest.mark.parametrize("name", EXACT)
@np.errstate(all="ignore")
def test_conversion(records, name):
    x, y, results = arguments_and_results(records, name)
    read, expected = EXACT[name]
    np.testing.assert_array_equal(read(results), expected(x, y))


@pytest.mark.parametrize("name", APPROXIMATE)
@np.errstate(all="ignore")
def test_approximate_function(records, name):
    x, y, results = arguments_and_results(records, name)
    expected = APPROXIMATE[name](wide(x), wide(y)).astype(np.float32)
    np.testing.assert_allclose(as_float(results), expected, rtol=2.0**-22)


def fused(a, b, c, places, least_exponent, most):
    """Fractions keep the sum exact, so that it is rounded only once."""
    rough = a * b + c
    if rough == 0 or not np.isfinite(rough):
        return rough
    step = Fraction(2) ** int(max(np.frexp(rough)[1] - 1, least_exponent) - places)
    size = float(round(abs(Fraction(a) * Fraction(b) + Fraction(c)) / step) * step)
    return np.copysign(size if size <= most else np.inf, rough)


@pytest.mark.parametrize(
    ("name", "dtype", "form"),
    [("fma_bf16x2", BF16, (7, -126, 2.0**128 - 2.0**120)), ("fma_f16x2", F16, (10, -14, 65504))],
)
@np.errstate(all="ignore")
def test_a_pair_is_fused_with_one_rounding(records, name, dtype, form):
    (record,) = named(records, name)
    given, found = (
        decoded(np.frombuffer(d, np.uint8), dtype) for d in (record.given, record.result)
    )
    triples = given.reshape(-1, 3, 2).transpose(0, 2, 1).reshape(-1, 3)
    expected = np.array([fused(*triple, *form) for triple in triples])
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def test_masked_xor(records):
    (record,) = named(records, "masked_xor")
    a, b, c = np.frombuffer(record.given, np.uint32).reshape(-1, 3).T
    assert record.result == (a & b ^ c).tobytes()


def test_funnel_shift(records):
    (record,) = named(records, "funnel_left")
    a, b, c = np.frombuffer(record.given, np.uint32).reshape(-1, 3).T.astype(np.uint64)
    assert record.result == ((b << 32 | a) << c % 32 >> 32).astype(np.uint32).tobytes()


def test_permuted_bytes_and_their_signs(records):
    (record,) = named(records, "permute_bytes")
    given = np.frombuffer(record.given, np.uint8).reshape(-1, 12)
    signs = np.where(given[:, :8] < 128, 0, 255).astype(np.uint8)
    choices = np.stack([given[:, 8:10] % 16, given[:, 8:10] // 16], 2).reshape(-1, 4)
    assert len(np.unique(choices)) == 16
    expected = np.take_along_axis(np.hstack([given[:, :8], signs]), choices, 1)
    assert record.result == expected.tobytes()


@pytest.mark.parametrize("kind", ["load", "ties", "specials", "vector"])
@np.errstate(all="ignore")
def test_a_tf32_map_rounds_to_nearest_even(records, kind):
    (record,) = named(records, f"tf32_{kind}")
    expected = rounded(
        wide(np.frombuffer(record.given, "f4")), 10, -126, 2.0**128 - 2.0**117, np.inf
    )
    if kind == "vector":
        expected[51:] = 0
    np.testing.assert_array_equal(np.frombuffer(record.result, "f4"), expected)


def test_the_comparison_of_fp8_sums_notices_a_lossless_gpu(records):
    record = named(records, "wgmma_rounding")[-1]
    lossless = wgmma_sums(record)[1].astype(np.float32).tobytes()
    assert differences(record, replace(record, result=lossless))
    assert not differences(record, record)


def test_the_comparison_with_a_gpu_forgives_only_documented_error():
    def differs(name, x, ours, theirs):
        simulated = Record(name, struct.pack("<2f", x, 0), struct.pack("<fi", ours, 0))
        return bool(
            differences(simulated, replace(simulated, result=struct.pack("<fi", theirs, 0)))
        )

    assert not differs("tanh_approx", 1, 0.7616, 0.7617)
    assert differs("tanh_approx", 1, 0.7616, 0.7626)
    assert differs("tanh_approx", np.inf, 1, 0.9999)
    assert differs("sqrt_approx", -0.0, -0.0, 0.0)
    assert differs("max_nan", 1, 1, 1 + 2.0**-23)
