"""`evtc grad` as a command. tests/gradients has the mathematics."""

import json
import os
from pathlib import Path

import pytest

MIXED = """kernel k(x: e4m3[M, K], w: e4m3[N, K] sparse, codes: e2m1[M, N], at: i32[M],
         s: f32[N], a: f32) -> (y: bf16[M, N], z: f32[M], best: i32[M]) {
  y = x @ w * s * a + codes
  z = y[N=at]
  best = argmax(y, N)
}
"""
GENERIC = """const T = bf16
const SCALE = 2.0
kernel k(x: T[M, K], w: T[N, K]) -> (y: T[M, N]) { y = gelu(x @ w * SCALE) }
"""


def gradients(evtc, *options):
    backward = json.loads(evtc("grad", "k.evt", "--dump=interface", *options).stdout)["backward"]
    return [
        [port["name"] for port in backward[side] if port["role"] == "gradient"]
        for side in ("inputs", "outputs")
    ]


def test_what_has_no_gradient_is_left_out(evtc):
    Path("k.evt").write_text(MIXED)
    assert gradients(evtc) == [["dy", "dz"], ["dx", "ds"]]
    assert gradients(evtc, "--wrt", "a, s", "--of=z") == [["dz"], ["ds", "da"]]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--wrt=x,w", "k.evt:1:25: error: 'w' has no gradient: it is sparse"),
        ("--wrt=codes", "k.evt:1:47: error: 'codes' has no gradient: it is packed"),
        ("--wrt=at", "k.evt:1:66: error: 'at' has no gradient: it is not a float"),
        ("--of=best", "k.evt:2:59: error: 'best' has no gradient: it is not a float"),
        ("--wrt=y", "k.evt:1:8: error: --wrt: 'k' has no input 'y', only x, w, codes, at, s and a"),
        ("--of=x", "k.evt:1:8: error: --of: 'k' has no output 'x', only y, z and best"),
    ],
)
def test_asking_for_it_is_an_error(evtc, option, message):
    Path("k.evt").write_text(MIXED)
    assert evtc("grad", "k.evt", option, "-o", "g.evt", status=1).stderr.startswith(message + "\n")
    assert os.listdir() == ["k.evt"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("k.evt --wrt x", "--wrt and --of are options of `evtc grad`"),
        ("run k.evt --of y", "--wrt and --of are options of `evtc grad`"),
        ("grad k.evt --wrt x,,w", "--wrt takes names with commas between, not 'x,,w'"),
        ("grad k.evt --header k.h", "`evtc grad` writes evt source"),
        ("grad k.evt --dump=plan", "`evtc grad` writes evt source"),
        ("grad k.evt --on sim", "--on and --cu are options of `evtc run`"),
        ("grad", "no input file"),
    ],
)
def test_bad_usage_is_refused(evtc, command, message):
    assert message in evtc(*command.split(), status=2).stderr


def test_the_source_is_never_replaced_and_its_errors_are_its_own(evtc):
    before = Path("k.evt").read_text()
    assert "will not overwrite" in evtc("grad", "k.evt", "-o", "k.evt", status=1).stderr
    assert Path("k.evt").read_text() == before
    Path("k.evt").write_text(before.replace("+ b", "+ bias"))
    assert evtc("grad", "k.evt", status=1).stderr == evtc("k.evt", status=1).stderr


def test_each_kernel_that_has_a_gradient_gets_one(evtc):
    others = "kernel count(n: i32[M]) -> (y: f32[]) { y = sum(n, M) }\n" + MIXED
    Path("k.evt").write_text(Path("k.evt").read_text() + others)
    lines = evtc("grad", "k.evt", "--dump=interface", "-o", "g.evt").stdout.splitlines()
    assert [json.loads(line)["kernel"] for line in lines] == ["lin", "k"]
    evtc("g.evt", "--single", "-Werror", "-o", "g.cu")
    assert "with --kernel" in evtc("grad", "k.evt", "--wrt=x", status=2).stderr
    assert gradients(evtc, "--kernel=lin", "--wrt=b") == [["dy"], ["db"]]
    assert "'count' has no gradient" in evtc("grad", "k.evt", "--kernel=count", status=1).stderr


def test_constants_stay_constants_unless_they_are_defined(evtc):
    Path("k.evt").write_text(GENERIC)
    evtc("grad", "k.evt", "-o", "g.evt")
    assert "bf16" not in evtc("g.evt", "-DT=f16", "--dump=interface").stdout
    text = evtc("grad", "k.evt", "-DT=f16", "-DSCALE=3", "-DN=64").stdout
    assert "const T = f16\nconst SCALE = f32(3)\n" in text and text.count("N=64") == 2


def test_the_result_needs_no_included_file(evtc):
    Path("common.evt").write_text("fn twice(v) = 2 * v\n")
    source = 'include "common.evt"\nkernel k(x: f32[N]) -> (y: f32[N]) { y = twice(sin(x)) }\n'
    evtc("grad", "-", "-o", "g.evt", "-MD", input=source)
    assert Path("g.d").read_text() == "g.evt: common.evt\n"
    os.remove("common.evt")
    assert "y = twice(sin(x))" in Path("g.evt").read_text()
    evtc("g.evt", "-o", "g.cu")


@pytest.mark.parametrize(("stages", "is_kept"), [(3, True), (6, False)])
def test_a_schedule_is_kept_if_it_has_room_for_what_is_saved(evtc, stages, is_kept):
    schedule = f"schedule {{ tile(M=128, N=160, K=64); stages({stages}) }}"
    Path("k.evt").write_text(GENERIC.replace("gelu", "sin").replace(" }", f"; {schedule} }}"))
    evtc("k.evt", "-o", "k.cu")
    evtc("grad", "k.evt", "-o", "g.evt")
    assert (schedule in Path("g.evt").read_text()) == is_kept
    evtc("g.evt", "-o", "g.cu")


def test_a_long_chain_is_printed_in_lines_that_fit(evtc):
    steps = "".join(f"  v{i + 1} = tanh(v{i}) * w + v{i}\n" for i in range(600))
    Path("k.evt").write_text(f"kernel k(v0: f32[N], w: f32[N]) -> (v600: f32[N]) {{\n{steps}}}\n")
    assert max(map(len, evtc("grad", "k.evt").stdout.splitlines())) <= 100


def test_a_gradient_beyond_the_limits_is_an_error(evtc):
    steps = "".join(f"  v{i + 1} = pow(v{i}, w)\n" for i in range(2000))
    Path("k.evt").write_text(f"kernel k(v0: f32[N], w: f32[N]) -> (v2000: f32[N]) {{\n{steps}}}\n")
    report = evtc("grad", "k.evt", status=1).stderr
    assert report.startswith("<gradient of k.evt>:") and "more than 10000 nodes" in report


@pytest.mark.parametrize(("function", "saved"), [("gelu", 2), ("relu", 1)])
def test_an_operand_between_matmuls_is_saved_and_stored_once(evtc, function, saved):
    Path("k.evt").write_text(
        "kernel k(x: bf16[M, D], up: bf16[I, D], down: bf16[D, I]) -> (y: bf16[M, D]) {\n"
        f"  y = bf16({function}(x @ up)) @ down\n}}\n"
    )
    evtc("grad", "k.evt", "-o", "g.evt")
    outputs = Path("g.evt").read_text().split("->")[1].split("{")[0]
    assert outputs.count("bf16[M, I]") == saved
    assert "workspace" not in evtc("g.evt", "--kernel=k_forward", "--dump=plan").stdout
    assert "row kernel" not in evtc("g.evt", "--kernel=k_backward", "--dump=plan").stdout


def test_an_operand_without_a_name_is_called_after_its_weights(evtc):
    source = "kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: f32[M, K]) { y = bf16(sin(x @ w)) @ w }"
    assert "w_input: bf16[M, N]" in evtc("grad", "-", input=source).stdout
