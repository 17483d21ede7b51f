"""The functions of evt_sparse.h. With EVT_ON=gpu, those for device memory run on the GPU."""

import ctypes
import os
import subprocess
from contextlib import contextmanager
from ctypes import c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("EVT_BUILD", "build")
GOLDEN = Path(__file__).parent / "golden"
FUNCTIONS = "measure pack unpack pack_device unpack_device"
OK, BAD_ARGUMENT, POISON, GUARD = 0, 1, 0xFF, 256


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if "-fsanitize" in os.environ.get("CC", "") + os.environ.get("CFLAGS", ""):
        pytest.skip("Python cannot load a sanitized library")
    on_gpu = os.environ.get("EVT_ON") == "gpu"
    compiler = os.environ.get("NVCC", "nvcc") if on_gpu else os.environ.get("CC", "cc")
    names = [f"sparse_{name}" for name in FUNCTIONS.split()] + ["alloc"]
    wanted = [word for name in names for word in ("-Xlinker", f"--undefined=evt_{name}")]
    archive = BUILD / "lib" / ("libevt.a" if on_gpu else "libevt-sim.a")
    path = tmp_path_factory.mktemp("packing") / "packing.so"
    subprocess.run([*compiler.split(), "-shared", *wanted, archive, "-lm", "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.evt_last_error.restype = ctypes.c_char_p
    return library


class Packer:
    def __init__(self, library, on_device):
        self.library, self.on_device = library, on_device

    @contextmanager
    def placed(self, array):
        """The address of a copy, which is read back afterwards. Its guard must be untouched."""
        guarded = np.append(array, np.full(GUARD, POISON, np.uint8))
        host, size = c_void_p(guarded.ctypes.data), c_size_t(guarded.size)
        if self.on_device:
            device = c_void_p()
            assert self.library.evt_alloc(ctypes.byref(device), size) == OK
            assert self.library.evt_upload(device, host, size) == OK
            yield device
            assert self.library.evt_download(host, device, size) == OK
            self.library.evt_free(device)
        else:
            yield host
        assert (guarded[-GUARD:] == POISON).all()
        array[...] = guarded[:-GUARD].reshape(array.shape)

    def call(self, verb, pointers, *numbers):
        function = getattr(self.library, f"evt_sparse_{verb}{'_device' * self.on_device}")
        return function(*pointers, *map(c_int64, numbers), *[None] * self.on_device)

    def run(self, verb, arrays, *numbers):
        with self.placed(arrays[0]) as a, self.placed(arrays[1]) as b, self.placed(arrays[2]) as c:
            return self.call(verb, (a, b, c), *numbers)

    def room_for(self, rows, columns):
        sizes = (c_int64 * 6)()
        assert self.library.evt_sparse_measure(sizes, c_int64(rows), c_int64(columns)) == OK
        data, meta = np.full(sizes[0:2], POISON, np.uint8), np.full(sizes[2:4], POISON, np.uint8)
        assert sizes[4:6] == [data.size, meta.size]
        return data, meta

    def error(self):
        return self.library.evt_last_error().decode()


@pytest.fixture(params=["host", "device"])
def packer(library, request):
    return Packer(library, request.param == "device")


@pytest.mark.parametrize("case", ["n8_k32", "n64_k128", "n99_k200"])
@pytest.mark.parametrize("padding", [0, 3])
def test_the_golden_arrays(packer, case, padding):
    dense, data, meta = (np.load(GOLDEN / f"{case}_{x}.npy") for x in ("dense", "data", "meta"))
    padded = np.pad(dense, ((0, 0), (0, padding)), constant_values=POISON)
    numbers = (*dense.shape, padded.shape[1] if padding else 0)
    packed = packer.room_for(*dense.shape)
    assert packer.run("pack", (*packed, padded), *numbers) == OK, packer.error()
    assert np.array_equal(packed[0], data) and np.array_equal(packed[1], meta)

    back = np.full_like(padded, POISON)
    assert packer.run("unpack", (back, data, meta), *numbers) == OK, packer.error()
    assert np.array_equal(back, np.where(padded == 0x80, 0, padded))


def test_a_round_trip_of_more_groups_than_a_grid_has_threads(packer):
    rows, columns = 8200, 8196
    random = np.random.default_rng(0)
    places = np.uint8([3, 5, 6, 9, 10, 12])[
        random.integers(0, 6, (rows, columns // 4, 1), np.uint8)
    ]
    kept = (places >> np.uint8([0, 1, 2, 3]) & 1).reshape(rows, columns)
    dense = kept * random.integers(0, 128, kept.shape, np.uint8)
    packed, back = packer.room_for(rows, columns), np.full_like(dense, POISON)
    assert packer.run("pack", (*packed, dense), rows, columns, 0) == OK, packer.error()
    assert packer.run("unpack", (back, *packed), rows, columns, 0) == OK, packer.error()
    assert np.array_equal(back, dense)


def test_the_first_crowded_group_is_refused_before_anything_is_written(packer):
    dense = np.zeros((300, 512), np.uint8)
    dense[123, 41:] = dense[124:] = 1
    packed = packer.room_for(*dense.shape)
    assert packer.run("pack", (*packed, dense), *dense.shape, 0) == BAD_ARGUMENT
    assert "row 123, group 10 (columns 40 to 43)" in packer.error()
    assert all((array == POISON).all() for array in packed)


@pytest.mark.parametrize("verb", ["pack", "unpack"])
@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        ((8, 30, 0), "not a multiple of 4"),
        ((-1, 32, 0), "from 0 to 2^31 - 1"),
        ((8, 32, 16), "the stride is 16"),
        ((8, 32, 2**62), "beyond any memory"),
        ((8, 32, 0), "is NULL"),
    ],
)
def test_bad_arguments_are_refused(packer, verb, numbers, words):
    assert packer.call(verb, [None] * 3, *numbers) == BAD_ARGUMENT
    assert words in packer.error()


def test_packing_in_place_is_refused(packer):
    with packer.placed(np.zeros(2048, np.uint8)) as at:
        assert packer.call("pack", (at, c_void_p(at.value + 1024), at), 8, 32, 0) == BAD_ARGUMENT
    assert "data overlaps dense" in packer.error()


@pytest.mark.parametrize("shape", [(0, 32), (8, 0)])
def test_an_empty_matrix_needs_no_memory(packer, shape):
    assert packer.call("pack", [None] * 3, *shape, 0) == OK
    assert packer.call("unpack", [None] * 3, *shape, 0) == OK
