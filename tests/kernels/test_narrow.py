"""Weights of 8 bits or fewer, which a main loop decodes, and outputs of 4 bits."""

import re

import dtypes
import numpy as np
import pytest
from builds import Program
from cases import AMPERE, HOPPER, TARGETS, Case, each_case, program_text
from common import assert_exact, compiled, ints
from dtypes import rounded
from indices import run_guarded, single, take, wild
from numpy import inf, nan
from pinning import Tiling, steer, steerable, tiles_of
from strided import Strided

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of NaN and infinity

TILE = "tile(N=64, M=16, K=128); stages(2)"


def is_decoded(library):
    """Otherwise a row kernel would convert the weights first."""
    return not re.search(r"row kernel.*\n +gemm", library.dump("plan"), re.DOTALL)


def all_codes(dtype):
    return np.arange(2 ** dtypes.element_bits(dtype), dtype=np.uint8).view(dtypes.STORAGE[dtype])


def by_term(per_group, size, terms):
    return per_group.repeat(size, -1)[..., :terms]


def times(x, w):
    """BLAS may skip a zero, and so miss 0 * inf."""
    return np.einsum("mk,nk->mn", x, w)


# ---- Every code ----


def every_code(dtype, half, target):
    """A 16-bit scale allows decoding in pairs, and an f32 one does not."""

    def oracle(x, w, v, s, t):
        scaled = (rounded("f32", a * b[:, None]) for a, b in [(w, s), (v, t)])
        return tuple(times(x, rounded(half, weights)) for weights in scaled)

    return Case(
        f"(x: {half}[M, K], w: {dtype}[N, K], v: {dtype}[N, K], s: {half}[N], t: f32[N])"
        " -> (y: f32[M, N], z: f32[M, N])",
        f"y = x @ {half}(w * s); z = x @ {half}(v * t)",
        oracle,
        {"M": 16, "K": 16},
        TILE,
        (target,),
    )


@each_case(
    {
        f"{dtype}-{half}": every_code(dtype, half, TARGETS[(i + j) % 2])
        for i, dtype in enumerate(["u4", "i4", "e2m1", "i8", "u8", "e4m3", "e5m2"])
        for j, half in enumerate(["bf16", "f16"])
    }
)
def test_every_code_in_every_place_of_a_fragment(kernel, library, case):
    half, dtype = (parameter.dtype for parameter in kernel.inputs[:2])
    codes = all_codes(dtype)
    is_finite = np.isfinite(dtypes.decode(dtype, codes))
    rows = [np.roll(codes[is_finite], -i)[:16] for i in range(is_finite.sum())]
    rows += [np.roll([other, *codes[:15]], i) for i, other in enumerate(codes[~is_finite])]
    stored = np.vstack([rows, rows])
    w = dtypes.decode(dtype, stored).astype(float)
    scale = np.append(np.ones(len(rows)), np.linspace(-1, 1, len(rows)) ** 5)
    scales = {"s": rounded(half, scale), "t": rounded("f32", scale)}
    call, values = case.bind(kernel, {"N": len(w)}, x=np.eye(16), w=w, v=w, **scales)
    for tensor in call.tensors["w"], call.tensors["v"]:  # a store would saturate e5m2's infinities
        tensor.write_window(*tensor.windows()[0], stored)
    case.verify(call, values)
    assert is_decoded(library)
    assert (f"fma_{half}x2(" in library.code()) == (dtype not in ("e4m3", "e5m2"))


def block_scaled(half, target):
    return Case(
        f"(x: {half}[M, K], w: e2m1[N, K], s: e8m0[N, G]) -> (y: f32[M, N])",
        f"y = x @ {half}(w * s[G=index(K) // 32])",
        lambda x, w, s: times(x, rounded(half, w * by_term(s, 32, w.shape[1]))),
        {"M": 16, "N": 256, "K": 16, "G": 1},
        TILE,
        (target,),
    )


@each_case({"bf16": block_scaled("bf16", HOPPER), "f16": block_scaled("f16", AMPERE)})
def test_every_scale_of_mxfp4(kernel, library, case):
    """The least give subnormals or 0, and the greatest overflow."""
    w = np.tile(dtypes.E2M1.astype(float), (256, 1))
    case.check(kernel, x=np.eye(16), w=w, s=dtypes.E8M0.astype(float)[:, None])
    assert is_decoded(library)


# ---- Groups ----


def in_groups(size, operator, target, schedule=TILE):
    def oracle(x, w, s, zero):
        s, zero = (by_term(per_group, size, w.shape[1]) for per_group in (s, zero))
        return times(x, (w - zero) * (s if operator == "*" else 1 / s))

    return Case(
        "(x: bf16[M, K], w: u4[N, K], s: bf16[N, G], zero: u4[N, G] col_major) -> (y: f32[M, N])",
        f"g = index(K) // {size}; y = x @ bf16((w - zero[G=g]) {operator} s[G=g])",
        oracle,
        {"M": 5, "N": 67},
        schedule,
        (target,),
    )


def grouped_inputs(case, k):
    """Sizes, and inputs whose sums are exact."""
    size = int(re.search(r"// (\d+)", case.body)[1])
    n, g = case.sizes["N"], -(-k // size)
    w, zero = (ints(n, length, seed=5, least=0, most=15) for length in (k, g))
    return {"K": k, "G": g}, {"w": w, "zero": zero, "s": 2 ** ints(n, g, least=-2, most=2)}


GROUPS = {
    "8": in_groups(8, "*", HOPPER),
    "16": in_groups(16, "*", AMPERE),
    "48": in_groups(48, "*", HOPPER),
    "128": in_groups(128, "*", HOPPER),
    "divided_by_48": in_groups(48, "/", AMPERE),
    "divided_by_16": in_groups(16, "/", HOPPER),
    "split": in_groups(48, "*", HOPPER, f"{TILE}; split_k(3)"),
}


@each_case(GROUPS)
def test_groups_end_where_the_sum_does(kernel, library, case):
    """Past the end a division is 0 / 0, and an odd K leaves half a byte that is no weight."""
    for k in (1, 31, 128, 200, 657):
        sizes, inputs = grouped_inputs(case, k)
        case.check(kernel, sizes, **inputs)
    assert is_decoded(library)


@each_case({name: GROUPS[name] for name in ("48", "16", "divided_by_16")})
def test_nan_and_infinity_reach_only_their_own_results(kernel, case):
    """A last group's infinity would be NaN if it met the zeros that pad x."""
    sizes, inputs = grouped_inputs(case, 137)
    x = ints(5, 137, least=1)
    x[3, 136], x[4, 0] = inf, nan
    inputs["w"][:4], inputs["zero"][:4] = 9, 2
    inputs["s"][0, -1], inputs["s"][1, -1], inputs["s"][2, 0], inputs["s"][3, 1] = inf, 0, -inf, nan
    case.check(kernel, sizes, x=x, **inputs)


def experts(target):
    def oracle(x, w, s, choice):
        return np.einsum("mk,mnk->mn", x, take(w * by_term(s, 32, w.shape[2]), choice))

    return Case(
        "(x: bf16[M, K], w: e2m1[E, N, K], s: e8m0[E, N, G], choice: i32[M]) -> (y: f32[M, N])",
        "y = x @ bf16(w[E=choice] * s[E=choice, G=index(K) // 32])",
        oracle,
        {"M": 70, "N": 67, "K": 150, "G": 5, "E": 3},
        TILE,
        (target,),
    )


@each_case({"experts": experts(HOPPER)})
def test_an_expert_that_is_out_of_range_has_weights_of_zero(kernel, case):
    case.check(kernel, choice=wild(70, 3))
    case.check(kernel, choice=np.full(70, -1))


# ---- Four warpgroups ----


def fused(x, w, s, zero, r):
    y = times(x, (w - by_term(zero, 256, w.shape[1])) * by_term(s, 48, w.shape[1])) + r
    return y, y.sum(1), y.max(0)


FUSED = Case(
    "(x: bf16[M, K], w: u4[N, K], s: bf16[N, G], zero: u4[N, G], r: bf16[M, N])"
    " -> (y: f32[M, N], rows: f32[M], columns: f32[N])",
    "y = x @ bf16(s[G=index(K) // 48] * (w - zero[G=index(K) // 256])) + r\n"
    "  rows = sum(y, N); columns = max(y, M)",
    fused,
    {"M": 19, "N": 300},
)


@compiled(steerable(FUSED.program(HOPPER)))
@pytest.mark.parametrize(
    "tiling",
    [Tiling(), Tiling(splits=3), Tiling(cluster_rows=2), Tiling(cluster_cols=2, splits=2)],
    ids=["plain", "split", "cluster", "both"],
)
def test_four_warpgroups_decode_a_slab_each(library, kernel, tiling):
    """The zero points would last for several K blocks, but are fetched with the scales."""
    assert re.search(r"small: tile\(N=256, .*\n +wgmma: 4 warpgroups", library.dump("plan"))
    sizes, inputs = grouped_inputs(FUSED, 657)
    with steer(kernel, tiles_of(library.program).index("small"), tiling):
        FUSED.check(kernel, sizes, **inputs)


# ---- Weights that are used often ----


@compiled(
    Program(
        program_text(
            "(x: bf16[M, K=32], w: i4[N=8, K], s: bf16[N]) -> (y: f32[M, N])",
            "y = x @ bf16(w * s)",
        ),
        ("--target", AMPERE),
    )
)
def test_weights_are_converted_once_only_if_there_is_a_workspace(kernel):
    w, s = ints(8, 32, least=-8, most=7), ints(8)
    for m, is_converted in (4096, False), (4097, True):
        x = ints(m, 32)
        call = kernel.bind(M=m, N=8, K=32, x=x, w=w, s=s)
        assert (call.args.workspace_size > 0) == is_converted
        assert_exact(run_guarded(call)["y"], x @ (w.T * s))
    workspace = Strided("u8", (call.args.workspace_size,))
    for size in 0, workspace.span - 1, workspace.span:
        call.args.workspace, call.args.workspace_size = workspace.address if size else None, size
        call.tensors["y"].write(None)
        assert_exact(call.run()["y"], x @ (w.T * s))
        assert workspace.is_untouched() == (size < workspace.span)


# ---- Outputs ----


def nibble_outputs(tile, target):
    return Case(
        "(x: bf16[M, K], w: bf16[N, K], r: i4[M, N])"
        " -> (a: e2m1[M, N], b: i4[M, N] col_major, c: u4[M, N], d: i8[M, N])",
        "h = x @ w / 4; a = h; b = h; c = h + r; d = r",
        lambda x, w, r: (h := x @ w.T / 4, h, h + r, r),
        {"K": 8},
        f"{tile}; stages(2)",
        (target,),
    )


@each_case(
    {
        "tile": nibble_outputs("tile(M=64, N=32, K=16)", HOPPER),
        "swapped_tile": nibble_outputs("tile(N=64, M=16, K=16)", AMPERE),
        "rows": Case(
            "(x: f32[M, N], r: i4[M, N]) -> (a: e2m1[M, N], b: i4[M, N] col_major, c: u4[M, N])",
            "a = x / 2; b = 3 * x + r; c = max(x, N) * r",
            lambda x, r: (x / 2, 3 * x + r, x.max(1, keepdims=True) * r),
            {},
            targets=(HOPPER,),
        ),
    }
)
def test_nibbles_are_stored_and_their_neighbours_are_not(kernel, case):
    """Rows start at odd addresses, and the guards between them must stay."""
    for m, n in (2, 2), (70, 38), (18, 134):
        case.check(kernel, {"M": m, "N": n})


@compiled(
    single(
        "(x: f32[N]) -> (a: e2m1[N], b: e8m0[N], c: i4[N], d: u4[N], e: f32[N], f: f32[N])",
        "a = x; b = x; c = x; d = x; e = e2m1(x); f = e8m0(x)",
    )
)
def test_encoders_at_ties_and_at_the_ends_of_f32(kernel):
    marks = np.float32([*np.arange(0, 17, 0.25), *2.0 ** np.arange(-149, 128), inf, nan])
    near = [np.nextafter(marks, np.float32(to)) for to in (0, inf)]
    x = np.outer(np.float32([1, -1]), [marks, *near]).ravel()
    found = kernel(N=len(x), x=x)
    for name, dtype in zip("abcdef", ["e2m1", "e8m0", "i4", "u4", "e2m1", "e8m0"], strict=True):
        assert_exact(found[name], rounded(dtype, x), name)
    assert_exact(np.signbit(found["a"]), np.signbit(x) & ~np.isnan(x))
