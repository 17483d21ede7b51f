"""Shapes of program and particular values that other compilers have got wrong."""

import itertools

import numpy as np
import pytest
from builds import Program
from common import assert_exact, compiled, compiled_for, ints, source
from numpy import inf, nan


def with_bias(body="y = x @ w + b", outputs="y: f32[M, N]"):
    return source(body, "b: f32[N]", outputs)


@compiled(with_bias("y = relu(x @ w + b)"))
@pytest.mark.parametrize("column", [0, 77, 519])
def test_nan_passes_through_relu(kernel, column):
    b = np.ones(520)
    b[column] = nan
    assert_exact(kernel(N=520, x=0, b=b)["y"], b)


@compiled(with_bias(outputs="y: e4m3[M, N]"))
def test_a_store_to_e4m3_saturates(kernel):
    y = kernel(N=16, x=0, b=[448, 464, 465, 1000, -1000, inf, nan, 0] * 2)["y"]
    assert_exact(y, [448, 448, 448, 448, -448, 448, nan, 0] * 2)


@compiled(with_bias(outputs="y: i8[M, N]"))
def test_a_store_to_i8_rounds_to_even_and_saturates(kernel):
    y = kernel(N=16, x=0, b=[0.5, 1.5, 2.5, -1.5, 2.7, 127.6, -200, nan] * 2)["y"]
    assert_exact(y, [0, 2, 2, -2, 3, 127, -128, 0] * 2)


@compiled(with_bias("z = relu(x @ w + b); y = z + z", "z: f32[M, N], y: f32[M, N]"))
def test_one_value_may_be_both_operands(kernel):
    results = kernel()
    assert_exact(results["z"], 65)
    assert_exact(results["y"], 130)


DOUBLINGS = "; ".join(f"v{i + 1} = v{i} + v{i}" for i in range(40))


@compiled(with_bias(f"v0 = relu(x @ w + b); {DOUBLINGS}; y = v40"))
def test_chained_doublings_are_computed_once_each(library, kernel):
    """A pass that walked them as a tree would take 2^40 steps, and outlast the build's timeout."""
    assert library.dump("graph").count(" = ") < 2 * 40
    assert_exact(kernel()["y"], 65 * 2.0**40)


def outputs_in(order):
    outputs = ", ".join(f"{name}: f32[M, N]" for name in order)
    return with_bias("d = x @ w; e = d + b; f = d; dead = e * 2", outputs)


@compiled_for("order", map("".join, itertools.permutations("def")), outputs_in)
def test_no_output_is_special(library, kernel, order):
    results = kernel()
    for name, wanted in {"d": 64, "e": 65, "f": 64}.items():
        assert_exact(results[name], wanted, name)
    assert "warning" in library.messages
    assert "'dead'" in library.messages


@compiled(
    with_bias("h = x @ w + b; y = h; z = bf16(h)", "h: bf16[M, N], y: f32[M, N], z: f32[M, N]")
)
def test_an_outputs_name_means_its_unrounded_value(kernel):
    results = kernel(b=0.125)
    for name, wanted in {"h": 64, "y": 64.125, "z": 64}.items():
        assert_exact(results[name], wanted, name)


CONSTANTS = {
    "-inf": -inf,
    "-3.4028235e38": -3.4028235e38,
    "1e-30": 1e-30,
    "1.0000001": 1.0000001,
    "1/2": 0.5,
    "nan": nan,
    "1e-45": 1e-45,
    "16777217": 16777216,
    "(-2147483647 - 1)": -(2.0**31),
}


@compiled_for("constant", CONSTANTS, lambda constant: source(f"y = x @ w + {constant}"))
def test_a_constant_is_the_nearest_f32(kernel, constant):
    assert_exact(kernel(x=0)["y"], np.float32(CONSTANTS[constant]))


SCALED = "const C = 2\nfn scaled(v, by) = v * by\n" + source("y = scaled(x @ w, C)")


@compiled(Program(SCALED, ("-D", "C=-0.25")))
def test_a_const_is_overridden_on_the_command_line(kernel):
    assert_exact(kernel()["y"], -16)


@compiled(
    source("y = x @ w + int * p - smem", "int: f32[M], p: f32[N], smem: f32[M, N], lane: f32")
)
def test_names_may_be_those_of_c_or_of_the_generated_code(kernel):
    assert_exact(kernel(int=2, p=3, smem=5, lane=7)["y"], 65)


NARROW = "y = x @ w + (c < 0) + 2 * (d <= 255) + 4 * (e >= -128) + 8 * ((x @ w > 0) == 2)"


@compiled(source(NARROW, "c: bool[M], d: u8[M, N], e: i8"))
def test_a_comparison_that_its_types_decide_builds_without_warnings(kernel):
    assert_exact(kernel()["y"], 70)


@compiled(
    source(
        "h = x @ w; y = h - h[P=0][Q=0]",
        outputs="y: f32[P, Q, M, N]",
        operands="x: bf16[P=12, M, K], w: bf16[Q=16, N, K]",
    )
)
def test_names_with_too_many_products_for_a_tile_are_walked(kernel):
    x, w = ints(12, 8, 64), ints(16, 8, 64)
    h = np.einsum("pmk,qnk->pqmn", x, w)
    assert_exact(kernel(P=12, Q=16, x=x, w=w)["y"], h - h[0, 0])


COPIES = range(52)


@compiled(
    source(
        "y = x @ w\n  " + "\n  ".join(f"y{i} = r + {i}" for i in COPIES),
        "r: f32[M, N]",
        "y: f32[M, N], " + ", ".join(f"y{i}: f32[M, N]" for i in COPIES),
        "stages(2)",
    )
)
def test_more_outputs_than_a_tile_has_room_for(library, kernel):
    assert "is not fused" in library.messages
    found = kernel()
    assert_exact(found["y"], 64)
    for i in COPIES:
        assert_exact(found[f"y{i}"], 1 + i)


@compiled(
    Program(
        source(
            "h = dot(x, w[P=1], G, K) * sum(dot(x, w[P=0], K) * a * b, G); y = h - sum(h, N, H)",
            "a: i8[H, N, G, M], b: i8[M, N=20, H=8]",
            "y: f32[M, H, N]",
            operands="x: bf16[M, G, K], w: bf16[H=8, N, P=2, G, K]",
        ),
        ("--target=sm_80",),
    )
)
def test_more_scaled_matmuls_than_a_tile_has_room_for(library, kernel):
    assert "is not fused" in library.messages
    x, w = (ints(*shape, least=-1, most=1) for shape in [(32, 2, 16), (8, 20, 2, 2, 16)])
    a, b = ints(8, 20, 2, 32), ints(32, 20, 8)
    scaled = np.einsum("mgk,hngk,hngm,mnh->mhn", x, w[:, :, 0], a, b)
    h = np.einsum("mgk,hngk->mhn", x, w[:, :, 1]) * scaled
    found = kernel(M=32, N=20, H=8, P=2, G=2, K=16, x=x, w=w, a=a, b=b)
    assert_exact(found["y"], h - h.sum((1, 2), keepdims=True))


PAIRS = range(8)


@compiled(
    Program(
        source(
            "y = " + " + ".join(f"x{i} @ w{i}" for i in PAIRS),
            operands=", ".join(f"x{i}: bf16[K, M], w{i}: bf16[K, N]" for i in PAIRS),
        ),
        ("--target=sm_80",),
    )
)
def test_more_operands_than_a_stage_has_room_for(library, kernel):
    assert "is not fused" in library.messages
    xs, ws = ([ints(40, size, seed=i) for i in PAIRS] for size in (24, 72))
    given = {f"x{i}": xs[i] for i in PAIRS} | {f"w{i}": ws[i] for i in PAIRS}
    assert_exact(kernel(M=24, N=72, K=40, **given)["y"], np.einsum("ikm,ikn->mn", xs, ws))
