"""`evtc pack` and `evtc unpack`. The golden arrays came from the compressor that torchao uses."""

import os
from pathlib import Path

import numpy as np
import pytest

GOLDEN = Path(__file__).parent / "golden"
CASES = ["n8_k32", "n64_k128", "n99_k200"]
FILES = ["--data", "d.npy", "--meta", "m.npy"]
E4M3 = ["--dtype", "e4m3", *FILES]


def golden(case, part):
    return np.load(GOLDEN / f"{case}_{part}.npy")


def e4m3_values(codes):
    exponent, mantissa = (codes >> 3 & 15).astype(int), codes & 7
    size = np.ldexp(np.where(exponent, 8.0 + mantissa, mantissa), np.maximum(exponent, 1) - 10)
    return np.where(codes & 0x80, -1, 1) * np.where(codes & 0x7F == 0x7F, np.nan, size)


def round_trip(evtc, dense, *options, dtype="e4m3"):
    np.save("w.npy", dense)
    assert evtc("pack", "w.npy", "--dtype", dtype, *FILES, *options).stdout == ""
    evtc("unpack", "back.npy", "--dtype", dtype, *FILES, f"K={dense.shape[-1]}")
    return np.load("back.npy")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("order", "CF")
def test_packing_gives_the_golden_arrays(evtc, case, order):
    np.save("w.npy", np.asarray(e4m3_values(golden(case, "dense")), order=order))
    evtc("pack", "w.npy", *E4M3)
    data = golden(case, "data")
    expected = np.where(data == 0xFF, 0x7F, data)  # as a value, a NaN has no sign
    np.testing.assert_array_equal(np.load("d.npy"), expected, strict=True)
    np.testing.assert_array_equal(np.load("m.npy"), golden(case, "meta"), strict=True)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("order", "CF")
def test_unpacking_the_golden_arrays(evtc, case, order):
    dense = e4m3_values(golden(case, "dense")).astype(np.float32)
    np.save("d.npy", np.asarray(golden(case, "data"), order=order))
    np.save("m.npy", np.asarray(golden(case, "meta"), order=order))
    evtc("unpack", *E4M3, f"K={dense.shape[1]}", "-o", "w.npy")
    np.testing.assert_array_equal(np.load("w.npy"), dense, strict=True)


@pytest.mark.parametrize("shape", [(1, 4), (65, 132), (3, 5, 36), (0, 32), (5, 0)])
@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
def test_a_round_trip_keeps_the_values(evtc, shape, dtype):
    random = np.random.default_rng(0)
    places = random.random((*shape[:-1], shape[-1] // 4, 4)).argsort(-1).reshape(shape)
    dense = np.asfortranarray(random.integers(-7, 8, shape) * (places < 2))
    rows = np.prod(shape[:-1])
    assert np.array_equal(round_trip(evtc, dense, dtype=dtype), dense.reshape(rows, shape[-1]))


def test_values_are_rounded_before_zeros_are_counted(evtc):
    assert round_trip(evtc, np.array([[1e-9, 1.05, -0.0, 460]])).tolist() == [[0, 1, 0, 448]]


@pytest.mark.parametrize("options", [[], ["--prune"]])
@pytest.mark.parametrize(
    ("dtype", "value"), [("e4m3", 1000), ("e4m3", -465), ("e4m3", np.inf), ("e5m2", 61440)]
)
def test_a_value_out_of_range_is_refused(evtc, dtype, value, options):
    dense = np.zeros((3, 8), order="F")
    dense[2, 5] = value
    np.save("w.npy", dense)
    message = evtc("pack", "w.npy", "--dtype", dtype, *FILES, *options, status=1).stderr
    assert f"'w.npy' has {value} at [2, 5]: that is outside the range of {dtype}" in message
    assert not Path("d.npy").exists()


def test_e5m2_keeps_its_infinities(evtc):
    dense = np.array([[np.inf, 0, -np.inf, 0]])
    np.testing.assert_array_equal(round_trip(evtc, dense, dtype="e5m2"), dense)


def test_pruning_keeps_the_two_largest_and_the_earlier_of_equals(evtc):
    dense = np.array([[1, -4, 3, 2, 1, 1, -1, 1], [0, 2, 1, np.nan, 1.01, 1, 1.02, 0]])
    expected = [[0, -4, 3, 0, 1, 1, 0, 0], [0, 2, 0, np.nan, 1, 0, 1, 0]]
    np.testing.assert_array_equal(round_trip(evtc, dense, "--prune"), expected)


def test_the_first_crowded_group_is_named_and_old_files_stay(evtc):
    dense = np.zeros((9, 64))
    dense[5, 21:24] = dense[5, 40:44] = dense[7, 0:3] = 1
    np.save("w.npy", dense)
    Path("d.npy").write_text("old")
    message = evtc("pack", "w.npy", *E4M3, status=1).stderr
    assert "'w.npy': row 5, group 5 (columns 20 to 23)" in message and "--prune" in message
    assert Path("d.npy").read_text() == "old" and not os.path.exists("m.npy")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("pack", 2, "no file with the dense matrix"),
        ("pack w.npy --data d.npy --meta m.npy", 2, "--dtype is needed"),
        ("pack w.npy --dtype bf16", 2, "e4m3 or e5m2, not 'bf16'"),
        ("pack w.npy --dtype e4m3 --data d.npy", 2, "both --data and --meta"),
        ("pack w.npy ... -o x.npy", 2, "not -o"),
        ("pack w.npy ... --target sm_80", 2, "unknown option '--target'"),
        ("pack w.npy --dtype e4m3 --data d.npy --meta w.npy", 1, "w.npy"),
        ("pack w.npy --dtype e4m3 --data d.npy --meta d.npy", 1, "d.npy"),
        ("pack missing.npy ...", 1, "cannot read 'missing.npy'"),
        ("pack k.evt ...", 1, "'k.evt'"),
        ("pack vector.npy ...", 1, "(8,), and is not a matrix"),
        ("pack ragged.npy ...", 1, "multiple of 4"),
        ("unpack ... K=32", 2, "no file for the dense matrix"),
        ("unpack a.npy b.npy ... K=32", 2, "writes one file"),
        ("unpack a.npy ...", 2, "K=4096"),
        ("unpack a.npy ... K=30", 2, "multiple of 4"),
        ("unpack a.npy ... K=32 --prune", 2, "option of `evtc pack`"),
        ("unpack d.npy ... K=32", 1, "d.npy"),
        ("unpack a.npy ... K=64", 1, "(8, 16), but a matrix of 8 rows with K=64 needs (8, 32)"),
        ("unpack a.npy K=32 --dtype e4m3 --data d.npy --meta d.npy", 1, "needs (64, 16)"),
        ("unpack a.npy K=32 --dtype e4m3 --data w.npy --meta m.npy", 1, "2-D array of uint8"),
    ],
)
def test_mistakes_are_explained(evtc, args, status, words):
    for name, shape in {"w": (8, 32), "vector": 8, "ragged": (8, 30)}.items():
        np.save(name, np.zeros(shape))
    evtc("pack", "w.npy", *E4M3)
    assert words in evtc(*args.replace("...", " ".join(E4M3)).split(), status=status).stderr


def test_unpacking_refuses_a_width_that_would_drop_values(evtc):
    np.save("w.npy", np.tile([0.0, 1, 0, 2], (2, 8)))
    evtc("pack", "w.npy", *E4M3)
    assert "24 non-zeros" in evtc("unpack", "back.npy", *E4M3, "K=8", status=1).stderr


@pytest.mark.parametrize("place", range(4))
def test_unpacking_refuses_two_values_in_one_place(evtc, place):
    """Only one of them is non-zero, so that none would go missing."""
    np.save("w.npy", np.tile([0.0, 1, 0, 0], (3, 8)))
    evtc("pack", "w.npy", *E4M3)
    meta = np.load("m.npy")
    meta[2, 1] = meta[2, 1] & 15 | 0x50 * place
    np.save("m.npy", meta)
    message = evtc("unpack", "back.npy", *E4M3, "K=32", status=1).stderr
    assert f"'m.npy' puts both values of row 2, group 3 in place {place}" in message
    assert not os.path.exists("back.npy")
