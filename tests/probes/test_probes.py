"""The probes' results on the simulator, against the layouts and roundings of the PTX manual."""

import os
import struct
from dataclasses import replace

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


def operand(values, descriptor, transposed, rows):
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    width = (0, 128, 64, 32)[descriptor >> 62]
    row, k = np.indices((rows, 16))
    if not width:
        within = k % 8 * 16 + row % 8 * 2 if transposed else row % 8 * 16 + k % 8 * 2
        distance = within + row // 8 * stride + k // 8 * leading
    elif transposed:
        panel, column = np.divmod(row, width // 2)
        distance = column * 2 + panel * leading + k % 8 * width + k // 8 * stride
    else:
        distance = k * 2 + row % 8 * width + row // 8 * stride
    return values[swizzle(start + distance, width) // 2]


def test_wgmma_descriptors_and_accumulators(records):
    for record in named(records, "wgmma"):
        s = record.settings
        bits = np.frombuffer(record.given, np.uint16)
        values = bits.view(np.float16) if s["f16"] else (bits.astype(np.uint32) << 16).view("f4")
        a = operand(values.astype(float), s["a"], s["transposed_a"], 64)
        b = operand(values.astype(float), s["b"], s["transposed_b"], s["n"])
        thread, j = np.indices((128, s["n"] // 2))
        row = thread // 32 * 16 + thread % 32 // 4 + j // 2 % 2 * 8
        expected = j + 2 * (a @ b.T)[row, j // 4 * 8 + thread % 4 * 2 + j % 2]
        assert (np.frombuffer(record.result, "f4") == expected.ravel()).all(), record.title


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
    "sin_approx": lambda x, y: np.sin(flushed(x)),
    "cos_approx": lambda x, y: np.cos(x),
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
