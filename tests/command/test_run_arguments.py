"""How `evtc run` takes sizes, scalars and .npy files. The reference does the computing."""

import gzip
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

X = np.arange(15).reshape(3, 5) % 4
W = np.arange(35).reshape(7, 5) % 3
B = np.arange(7)


def on_reference(evtc, args, **options):
    return evtc("run", "k.evt", "--on", "reference", *args.split(), **options)


def write_kernel(inputs, dtype, value):
    Path("k.evt").write_text(
        f"kernel k(x: bf16[M, K], w: bf16[N, K], {inputs}) -> (y: {dtype}[M, N]) {{ y = {value} }}"
    )


@pytest.fixture
def files(evtc):
    for name, array in {"x": X, "w": W, "b": B}.items():
        np.save(name, array)
    return "x=x.npy w=w.npy b=b.npy y=y.npy"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("code", "efdgbhiqBHIQ?")
def test_every_real_type_and_order_is_read(evtc, files, code, byte_order, order):
    dtype = np.dtype(code).newbyteorder(byte_order)
    x = (X - 2 if dtype.kind in "fi" else X).astype(dtype, order=order)
    np.save("x", x)
    on_reference(evtc, files)
    np.testing.assert_array_equal(np.load("y.npy"), x.astype(float) @ W.T + B)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions_are_read(evtc, files, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    on_reference(evtc, files)
    np.testing.assert_array_equal(np.load("y.npy"), X @ W.T + B)


@pytest.mark.parametrize(
    ("dtype", "saved_as", "row"),
    [
        ("bf16", "float32", [0, 2.5, -1.5, 256, 99840]),
        ("f16", "float32", [0, 2.5, -1.5, 257, np.inf]),
        ("e4m3", "float32", [0, 2.5, -1.5, 256, 448]),
        ("i8", "int8", [0, 2, -2, 127, 127]),
        ("u8", "uint8", [0, 2, 0, 255, 255]),
        ("i32", "int32", [0, 2, -2, 257, 100000]),
        ("i64", "int64", [0, 2, -2, 257, 100000]),
        ("bool", "bool", [False, True, True, True, True]),
    ],
)
def test_outputs_hold_the_rounded_values(evtc, dtype, saved_as, row):
    write_kernel("b: f32[N]", dtype, "x @ w + b")
    np.save("b", [0, 2.5, -1.5, 257, 1e5])
    on_reference(evtc, "M=2 K=0 b=b.npy y=y.npy")
    y = np.load("y.npy")
    assert y.dtype == saved_as and y.tolist() == [row, row]


def test_scalars_come_from_numbers_or_files_and_are_rounded(evtc):
    write_kernel("a: bf16, s: f32[], n: i32, on: bool", "f32", "x @ w + a + s + n * on")
    np.save("s", 0.5)
    on_reference(evtc, "M=1 N=1 K=0 a=257 s=s.npy n=-6 on=true y=y.npy")
    assert np.load("y.npy").tolist() == [[250.5]]
    assert "not a value of i32" in on_reference(evtc, "n=0.5", status=2).stderr
    assert "neither a number nor a file" in on_reference(evtc, "a=0,5", status=2).stderr


def test_an_output_is_saved_only_with_every_input_or_none(evtc, files):
    message = on_reference(evtc, files.replace("b=b.npy", ""), status=2).stderr
    assert "y would be saved, but b would be random" in message
    on_reference(evtc, "x=x.npy w=w.npy")
    write_kernel("a: f32", "f32", "a * x @ w")
    assert "but a would" in on_reference(evtc, "x=x.npy w=w.npy y=y.npy", status=2).stderr
    assert "but x and w would" in on_reference(evtc, "M=1 N=1 K=1 a=2 y=y.npy", status=2).stderr
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("dtype", "taken", "refused"),
    [
        ("i8", [-128, 127], [300, -129, 0.5, np.nan, np.inf]),
        ("u8", [0, 255], [-1, 256]),
        ("i32", [-(2**31), 2**31 - 1], [2**31, 1.5]),
        ("i64", [-(2**63), 2**63 - 1], [2**63, -1e19, np.nan]),
        ("bool", [0, 1], [2, -1, 0.5, np.nan]),
        ("e4m3", [448, -464, np.nan], [465, np.inf]),
        ("e5m2", [57344, -np.inf], [61440]),
        ("f16", [65519, np.inf, 1e-30], [65520, -1e5]),
        ("bf16", [3.39e38, -np.inf], [3.4e38]),
        ("tf32", [3.4e38], [3.4025e38]),
        ("f32", [3.4028235e38, np.nan], [3.5e38, -1e300]),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_refused(evtc, dtype, taken, refused):
    write_kernel(f"b: {dtype}[N], s: {dtype}", "f32", "x @ w + b + s")
    for value in taken:
        np.save("b", [0, value])
        on_reference(evtc, f"M=1 K=1 b=b.npy s={value}")
    for value in refused:
        np.save("b", np.array([0, value], np.array(value).dtype))
        np.save("s", value)
        message = on_reference(evtc, "M=1 K=1 b=b.npy", status=1).stderr
        assert "b ('b.npy') has " in message and " at [1]: " in message and dtype in message
        assert "s ('s.npy') has" in on_reference(evtc, "M=1 N=1 K=1 s=s.npy", status=1).stderr
        assert f"s={value}: that" in on_reference(evtc, f"s={value}", status=2).stderr
    assert "s=1e9999: that" in on_reference(evtc, "s=1e9999", status=2).stderr


def test_inputs_not_given_are_random_but_repeatable(evtc):
    on_reference(evtc, "M=20 N=20 K=100 y=first.npy")
    on_reference(evtc, "M=20 N=20 K=100 y=second.npy")
    assert Path("first.npy").read_bytes() == Path("second.npy").read_bytes()
    assert 1 < np.load("first.npy").std() < 2


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("M=8 K=8", "N=512"),
        ("M=-1", "from 0 to 2^31 - 1"),
        ("M=1e3", "whole number"),
        ("M=2147483648", "from 0 to 2^31 - 1"),
        ("M=8 M=8", "M is given twice"),
        ("Q=8", "no size or tensor 'Q', only M, K, N, x, w, b and y"),
        ("M", "expected NAME=VALUE"),
        ("x=1", "takes a .npy file"),
        ("-D K=64 K=32", "K is 64 in the kernel, but 32 in the command"),
        ("--kernel other", "no kernel 'other', only lin"),
        ("--on cpu", "gpu, sim or reference"),
        ("--cu k.cu", "cannot take --cu"),
        ("--check=some", "full, sample or none"),
        ("--check=full", "cannot take --check"),
    ],
)
def test_bad_usage(evtc, args, words):
    assert words in on_reference(evtc, args, status=2).stderr


def test_a_size_before_the_file_is_named(evtc):
    assert "put it before 'M=9'" in evtc("run", "M=9", "k.evt", status=2).stderr


def test_one_of_several_kernels_must_be_chosen(evtc):
    source = Path("k.evt").read_text()
    Path("k.evt").write_text(source + source.splitlines()[1].replace("lin", "other"))
    assert "lin and other with --kernel" in on_reference(evtc, "M=1 N=1 K=1", status=2).stderr
    assert on_reference(evtc, "M=1 N=1 K=1 --kernel other").stdout.startswith("other ")


def test_only_the_chosen_kernel_is_warned_of(evtc):
    """Both the checker and the planner warn here, and `other` more often than a list holds."""
    kernel = "kernel {}(x: bf16[M, K], w: bf16[N, K] align(1), {}) -> (y: f32[M, N]) {{ {} }}\n"
    unused = ", ".join(f"u{i}: f32" for i in range(30))
    lin = kernel.format("lin", "own: f32", "y = x @ w")

    def messages(*kernels, status=0):
        Path("k.evt").write_text("".join(kernels))
        stderr = on_reference(evtc, "M=1 N=1 K=1 --kernel lin", status=status).stderr
        return [line.split(":")[1:4:2] for line in stderr.splitlines() if line.startswith("k.evt")]

    others = [kernel.format(name, unused, "y = x @ w") for name in ["first", "last"]]
    assert messages(others[0], lin, others[1]) == [["2", " warning"], ["2", " note"]]
    for body in ["y = q", "y = x @ w; schedule { stages(65) }"]:
        assert ["2", " error"] in messages(lin, kernel.format("bad", "", body), status=1)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda file: np.save(file, W.T), "K is 5 in 'x.npy'"),
        (lambda file: np.save(file, B), "has the shape (7,), but w is bf16[N, K]"),
        (lambda file: np.save(file, W.astype(complex)), "'<c16'"),
        (lambda file: np.save(file, W.astype(object)), "'|O'"),
        (lambda file: np.savez(file, W), "zip archive"),
        (lambda file: np.savetxt(file, W), "not a .npy file; numpy.save writes one"),
        (lambda file: pickle.dump(W, file), "may be a pickle"),
        (lambda file: None, "is empty"),
        (lambda file: file.write(gzip.compress(saved(W))), "compressed with gzip"),
        (lambda file: file.write(saved(W).replace(b"\n", b"\r\n")), "change of line endings"),
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda file: file.truncate(1 << 36), "not a .npy file"),
        (lambda file: (np.save(file, W), file.truncate(200)), "cut short"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_lost(evtc, files, save, words):
    with open("w.npy", "wb") as file:
        save(file)
    Path("y.npy").write_text("old")
    message = on_reference(evtc, files, status=1).stderr
    assert words in message and "'w.npy'" in message
    assert Path("y.npy").read_text() == "old"


def test_an_input_file_is_never_overwritten(evtc, files):
    assert "also an input" in on_reference(evtc, files.replace("y.npy", "./x.npy"), status=1).stderr
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_sizes_beyond_memory_are_refused_at_once(evtc):
    message = on_reference(evtc, "M=2000000000 N=2000000000 K=8 y=y.npy", status=1).stderr
    assert "GB of memory" in message and os.listdir() == ["k.evt"]


@pytest.mark.parametrize("machine", ["sim", "reference"])
def test_sizes_that_would_take_hours_are_refused_at_once(evtc, machine):
    message = evtc(
        "run", "k.evt", "--on", machine, "M=10400", "N=10400", "K=10400", status=1
    ).stderr
    assert "1.12e+12 multiply-adds, and without a GPU the limit is 2^40" in message


def test_an_output_with_no_folder_is_refused_before_the_run(evtc):
    result = on_reference(evtc, "M=1 N=1 K=1 y=absent/y.npy", status=1)
    assert "cannot write 'absent/y.npy': No such file" in result.stderr and not result.stdout
