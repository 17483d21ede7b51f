"""`evtc run` with 8-bit, tf32 and sparse operands, and with views."""

from pathlib import Path

import numpy as np
import pytest

PRODUCT = "kernel k(x: {}, w: {}) -> (y: {}) {{ y = x @ w }}"
SPARSE = PRODUCT.format("e4m3[M, K]", "e4m3[N, K] sparse", "f32[M, N]")


def simulate(evtc, program, args, **options):
    if program:
        Path("k.evt").write_text(program)
    return evtc("run", "k.evt", "--on", "sim", *args.split(), **options)


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [
        ("e4m3[M, K]", "e5m2[N, K]", "f32[M, N]"),
        ("u8[M, K]", "i8[N, K]", "i32[M, N]"),
        ("tf32[M, K]", "tf32[N, K]", "f32[M, N]"),
        ("e4m3[M, K]", "e4m3[N, K] sparse", "f32[M, N]"),
        ("e5m2[M, K] sparse align(64)", "e4m3[N, K]", "f32[M, N]"),
        ("e4m3[M, K]", "e4m3[K, N] col_major sparse", "f32[M, N]"),
        ("e4m3[M, K]", "e4m3[H=3, N, K] sparse", "f32[M, H, N]"),
        ("e4m3[M, K]", "e4m3[N, H=3, K] sparse", "f32[M, H, N]"),
        ("bf16[M, K] align(1)", "bf16[N, K] align(2)", "bf16[M, N] align(1)"),
    ],
)
def test_random_operands_agree_with_the_reference(evtc, x, w, y):
    assert "y agrees" in simulate(evtc, PRODUCT.format(x, w, y), "M=37 N=75 K=652").stdout


def test_a_sparse_operand_is_given_dense(evtc):
    random = np.random.default_rng(0)
    x = random.integers(-3, 4, (9, 164))
    w = random.integers(-3, 4, (70, 164)) * (random.random((70, 41, 4)).argsort() < 2).reshape(
        70, -1
    )
    np.save("x.npy", x)
    np.save("w.npy", w)
    simulate(evtc, SPARSE, "x=x.npy w=w.npy y=y.npy")
    assert np.array_equal(np.load("y.npy"), x @ w.T)

    w[66, 160:163] = 1
    np.save("w.npy", w)
    message = simulate(evtc, SPARSE, "x=x.npy w=w.npy", status=1).stderr
    assert "w ('w.npy'): row 66, group 40" in message


@pytest.mark.parametrize("sizes", ["M=8 N=8 K=0", "M=8 N=0 K=64", "M=1 N=1 K=4"])
def test_a_sparse_operand_may_be_tiny_or_empty(evtc, sizes):
    assert "y agrees" in simulate(evtc, SPARSE, sizes).stdout


def test_a_sparse_operand_needs_whole_groups(evtc):
    assert "K is 30, but w is sparse" in simulate(evtc, SPARSE, "M=8 N=8 K=30", status=1).stderr


@pytest.mark.parametrize("attribute", ["", "sparse"])
def test_the_check_notices_sums_that_stay_in_the_tensor_core(evtc, attribute):
    random = np.random.default_rng(0)
    np.save("x.npy", random.random((8, 4096)))
    np.save("w.npy", random.random((8, 4096)) * np.tile([1, 0, 0, 1], 1024))
    exact = PRODUCT.format("e4m3[M, K]", f"e4m3[N, K] {attribute}", "f32[M, N]")
    simulate(evtc, exact.replace("{ y", "{ allow(fast_accum); y"), "x=x.npy w=w.npy -o fast.cu")
    simulate(evtc, exact, "x=x.npy w=w.npy")
    # The two kernels may use different instructions, which would count as editing the PTX.
    fast = Path("fast.cu").read_text()
    Path("fast.cu").write_text(fast.replace("#ifndef EVT_SIMULATOR", "#if !defined EVT_SIMULATOR"))
    assert "y is wrong" in simulate(evtc, exact, "x=x.npy w=w.npy --cu fast.cu", status=1).stderr


@pytest.mark.parametrize(
    ("dtype", "x", "w"), [("e4m3", "M, G, C=128", "N, G, C"), ("i8", "M, G, C=32", "N, G, C")]
)
def test_block_scales(evtc, dtype, x, w):
    program = f"""kernel k(x: {dtype}[{x}], w: {dtype}[{w}], xs: f32[M, G], ws: f32[N, G])
                  -> (y: f32[M, N]) {{ y = sum(dot(x, w, C) * xs * ws, G) }}"""
    for groups in (1, 5):
        assert "y agrees" in simulate(evtc, program, f"M=20 N=40 G={groups}").stdout


# ---- Views ----


@pytest.mark.parametrize(
    "examples",
    [
        "x=40,60:64,1 w=24,60:1,24",
        "x=40,60:0,1 y=40,24:1,48:8 b=24:1:3",
        "x=40,60:64,1:4 w=24,60:61,1 y=40,24:25,1:1",
    ],
)
def test_examples_give_the_sizes_and_the_strides(evtc, examples):
    options = " ".join(f"--example {example}" for example in examples.split())
    assert "M=40 K=60 N=24" in simulate(evtc, None, options).stdout
    assert "M=33 K=60 N=24" in simulate(evtc, None, f"{options} M=33").stdout
    assert "M=70 K=60 N=24" in simulate(evtc, None, f"{options} M=70").stdout


def test_a_batch_of_column_major_matrices(evtc):
    x, w = np.random.default_rng(0).integers(-3, 4, (2, 3, 24, 40))
    np.save("x.npy", x)
    np.save("w.npy", w)
    program = PRODUCT.format("f16[B, M, K]", "f16[B, N, K]", "f32[B, M, N]")
    examples = "--example x=3,24,40:960,1,24 --example y=3,24,24:800,1,32"
    simulate(evtc, program, f"{examples} x=x.npy w=w.npy y=y.npy")
    assert np.array_equal(np.load("y.npy"), x @ w.transpose(0, 2, 1))


def test_a_file_must_fit_an_expanded_example(evtc):
    np.save("x.npy", np.ones((4, 1)) * np.arange(8))
    simulate(evtc, None, "--example x=4,8:0,1 x=x.npy N=8")
    np.save("x.npy", np.eye(4, 8))
    assert "one address" in simulate(evtc, None, "--example x=4,8:0,1 x=x.npy N=8", status=1).stderr


@pytest.mark.parametrize(
    ("x", "w", "y", "sizes"),
    [
        ("bf16[M, K]", "bf16[E=2, K]", "f32[M, E]", "M=70 K=64"),
        ("bf16[M, K=3]", "bf16[N, K]", "bf16[M, N]", "M=70 N=24"),
        ("bf16[B, M, K=3]", "bf16[R=4, K]", "bf16[B, M, R]", "B=3 M=5"),
    ],
)
def test_short_rows_run_packed(evtc, x, w, y, sizes):
    assert "y agrees" in simulate(evtc, PRODUCT.format(x, w, y), sizes).stdout
