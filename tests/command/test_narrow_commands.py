"""`evtc explain`, `--dump` and `evtc run`, with 4-bit and 8-bit tensors."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from test_explain import example, explain, rows, section, traffic, words

TARGETS = ["sm_90a", "sm_80"]
INT4 = ["N=4096", "K=4096", "G=32"]
SCALED = "bf16(w * s[G=index(K) // 32])"


def linear(operand=SCALED, x="bf16[M, K]", w="i4[N, K]", s="bf16[N, G]", y="[M, N]", more=""):
    return f"kernel k(x: {x}, w: {w}, s: {s}) -> (y: f32{y}) {{ y = x @ {operand}; {more} }}"


# ---- Decoded ----


@pytest.mark.parametrize("target", TARGETS)
def test_a_decoded_product_is_told_as_it_is_planned(evtc, target):
    text = explain(evtc, example("int4_linear"), "M=16", *INT4, "--target", target)
    k_block = int(re.search(r"tile\(N=\d+, M=\d+, K=(\d+)\)", text)[1])
    decoding = section(text, "The decoding")
    assert "`w` stays u4 until it is in registers" in words(decoding)
    assert ("`wgmma` takes only that operand" in words(decoding)) == (target == "sm_90a")
    step = min(128, k_block)
    assert rows(decoding)[1:] == [
        [name, dtype, str(step), str(k_block // step)]
        for name, dtype in [("zero[G=group]", "u4"), ("scale[G=group]", "bf16")]
    ]
    assert "The workspace" not in text and "share one accumulator" not in text
    assert re.search(r"\+ cast bf16 .* main loop: decoding", text)
    assert "partial sums, so the main loop" not in words(text)


@pytest.mark.parametrize(
    ("w", "s", "pairs"),
    [("i4", "bf16", True), ("e2m1", "e8m0", True), ("i4", "f32", False), ("e4m3", "bf16", False)],
)
def test_pairs_are_claimed_where_the_code_has_them(evtc, w, s, pairs):
    program = linear(w=f"{w}[N, K]", s=f"{s}[N, G]", more="schedule {}")
    assert ("is decoded in pairs" in words(explain(evtc, program))) == pairs
    assert ("fma_bf16x2(" in evtc("-", input=program).stdout) == pairs


def test_nibbles_are_half_a_byte_fused_and_unfused(evtc):
    fused, unfused = traffic(explain(evtc, example("int4_linear"), "M=16", *INT4))
    assert fused["w"] == (4096 * 4096 // 2, 0) and fused["zero"] == (4096 * 32 // 2, 0)
    assert unfused["(w - zero[G=group])"][0] == 2 * 4096 * 4096 // 2
    fused, unfused = traffic(explain(evtc, example("quantise_mxfp4"), "M=64", "G=4"))
    assert fused["w"][1] == unfused["x / scale"][1] == 64 * 4 * 32 // 2


def test_narrow_weights_on_the_left_multiply_at_the_16_bit_rate(evtc):
    program = "kernel k(w: i8[N, K], x: f16[M, K]) -> (y: f32[N, M]) { y = w @ x }"
    text = explain(evtc, program, "M=512", "N=512", "K=512")
    assert "/ 989 TFLOP/s" in text and "`w` stays i8" in text and "is made from `w`" in words(text)


def test_the_plan_lists_what_is_decoded(evtc):
    plan = evtc("-", "--dump=plan", input=linear(more="schedule {}")).stdout
    assert "decode w: i4 to bf16\n          with s: steps of 32\n" in plan


# ---- Converted ----


@pytest.mark.parametrize(("m", "converted"), [(4096, False), (4097, True)])
def test_many_uses_take_a_variant_whose_workspace_is_optional(evtc, m, converted):
    text = words(explain(evtc, example("int8_linear"), f"M={m}", "N=256", "K=256"))
    assert "when M > 4,096" in text and "one variant converts them once" in text
    for phrase in ["more than 4,096 times each", "takes the last one, which needs none"]:
        assert (phrase in text) == converted
    assert ("The decoding" in text) != converted


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (linear(w="i4[N, K] align(2)"), "the rows of `w` are not sure to be aligned to 16 bytes"),
        (linear(w="i4[K, N]"), "`w` is not contiguous along the sum over K"),
        (linear("bf16(w * exp(s))", s="f32[N]"), "`exp(s)` is not correctly rounded"),
        (linear("bf16(w * max(s, G))"), "and a main loop has only loads of inputs"),
        (linear(SCALED.replace("32", "4")), "`s[G=index(K) // 4]` is not sure to stay the same"),
        (linear("tf32(w * s)", x="tf32[M, K]", s="f32[N]"), "decodes only to 16 bits"),
        (linear("bf16(w * s)", w="i4[K]", s="f32[]", y="[M]"), "no dimension of their own"),
        (linear(x="bf16[M=8192, K]"), "more than 4,096 times each"),
        (linear(more="schedule { tile(M=64, N=32) }"), "no tile that agrees with the schedule"),
        (
            linear(x="i8[M, K]").replace("x @", "bf16(x) @"),
            "decodes only one of a matmul's operands",
        ),
        (linear("w[N=s]", s="i32[R]", y="[M, R]"), "registers, since an index picks its rows"),
        (linear("bf16(w * 3)[N=s]", s="i32[R]", y="[M, R]"), "registers, since an index picks"),
        (linear(w="bf16[N, K]", s="e8m0[N, G]"), "so it is computed once, beforehand"),
    ],
    ids=lambda text: "k" if text.startswith("kernel") else text,
)
def test_a_conversion_has_its_reason(evtc, program, reason):
    assert reason in words(section(explain(evtc, program), "The workspace"))


# ---- Outputs ----


@pytest.mark.parametrize(("layout", "how"), [("", "one thread has both"), ("col_major", "shuffle")])
def test_a_tile_stores_nibbles_in_pairs(evtc, layout, how):
    program = f"""kernel k(x: bf16[M, K], w: bf16[N, K], r: i4[M, N]) -> (y: u4[M, N] {layout}) {{
        y = x @ w + r; schedule {{ tile(M=128, N=32) }} }}"""
    text = words(section(explain(evtc, program), "The tensors"))
    assert "pairs, of one byte" in text and how in text and "No lines run" not in text
    assert "`r`: Subtiles hold only whole bytes, so a thread loads" in text


def test_a_row_kernel_never_stores_less_than_a_byte(evtc):
    text = words(explain(evtc, example("quantise_mxfp4")))
    assert "the narrow form, with pairs that fill a byte" in text


@pytest.mark.parametrize("target", TARGETS)
def test_the_page_has_the_decoding(evtc, target):
    page = explain(evtc, example("nvfp4_linear"), "M=1", *INT4, "--html", "--target", target)
    assert "stays e2m1 until it is in registers" in html.unescape(page)


# ---- Files ----

COPY = "kernel k(x: %s[M, K]) -> (y: %s[M, K]) { y = x }"


@pytest.mark.parametrize(
    ("dtype", "values", "saved"),
    [
        ("u4", np.arange(16), np.uint8),
        ("i4", np.arange(-8, 8), np.int8),
        ("e2m1", np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]), np.float32),
        ("e8m0", 2.0 ** np.array([-127, -126, 0, 127]), np.float32),
    ],
)
def test_files_hold_values(evtc, dtype, values, saved):
    Path("k.evt").write_text(COPY % (dtype, dtype))
    np.save("x.npy", values.reshape(2, -1))
    evtc("run", "k.evt", "x=x.npy", "y=y.npy", "--on", "reference")
    y = np.load("y.npy")
    assert y.dtype == saved and np.array_equal(y, values.reshape(2, -1))


def test_examples_of_nibbles_count_elements(evtc):
    Path("k.evt").write_text(COPY % ("i4", "i4"))
    x = np.arange(24).reshape(4, 6) % 16 - 8
    np.save("x.npy", x)
    views = ["--example", "x=4,6:1,10:2", "--example", "y=4,6:14,1:6"]
    evtc("run", "k.evt", "x=x.npy", "y=y.npy", "--on", "sim", *views)
    assert np.array_equal(np.load("y.npy"), x)
    error = evtc("k.evt", "--example", "x=4,6:7,1", status=1).stderr
    assert "starts in the middle of a byte" in error


@pytest.mark.parametrize(
    ("dtype", "array", "sizes", "advice"),
    [
        ("u4", np.full((2, 8), 0x88, np.uint8), [], "not packed bytes"),
        ("u4", np.ones((2, 8), np.uint8), ["K=16"], "not packed bytes"),
        ("i4", np.ones((2, 2), np.int32), ["K=16"], "not packed bytes"),
        ("e2m1", np.full((2, 8), 9, np.uint8), [], "not codes or packed bytes"),
        ("e8m0", np.full((2, 8), 127, np.uint8), [], "2.0 ** (code - 127)"),
        ("u4", np.ones((2, 8), np.uint8), ["K=12"], None),
        ("e8m0", np.full((2, 8), 3.0), [], None),
    ],
)
def test_a_file_of_codes_is_refused_with_advice(evtc, dtype, array, sizes, advice):
    Path("k.evt").write_text(COPY % (dtype, "f32"))
    np.save("x.npy", array)
    error = evtc("run", "k.evt", *sizes, "x=x.npy", status=1).stderr
    assert advice in error if advice else "one value for each element" not in error


@pytest.mark.parametrize("command", [["run"], ["run", "--on", "reference"], ["explain"]])
def test_an_output_of_nibbles_needs_an_even_size(evtc, command):
    Path("k.evt").write_text(COPY % ("f32", "u4"))
    assert "needs an even size" in evtc(*command, "k.evt", "M=3", "K=5", status=1).stderr
