"""`evtc tune`, with a mock GPU whose nvcc builds for the simulator and makes up the times."""

import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

SIZES = ["M=40", "N=136", "K=64"]
PLAIN = "kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: f32[M, N]) {\n  y = x @ w\n%s\n}\n"
TWO_SHAPES = """kernel k(x: bf16[M, K], w: bf16[N, K], v: bf16[R, K])
    -> (y: f32[M, N], z: f32[M, R]) {\n  y = x @ w\n  z = x @ v\n%s\n}\n"""
SPARSE = "kernel k(x: e4m3[M, K], w: e4m3[N, K] sparse) -> (y: f32[M, N]) {\n  y = x @ w\n%s\n}\n"
SUMMED = "kernel k(x: i8[M, K], w: i8[N, K]) -> (y: i32[M]) {\n  y = sum(x @ w, N)\n%s\n}\n"
EXPERTS = """kernel k(x: bf16[M, K], g: i32[M, A], w: bf16[E, N, K])
    -> (y: f32[M, A, N]) {\n  y = x @ w[E=g]\n%s\n}\n"""
GRADIENT = """kernel k(x: bf16[M, K], g: i32[M], dy: bf16[M, N])
    -> (y: f32[E, N, K]) {\n  y = dot(dy, x, M, E=g)\n%s\n}\n"""
NARROW = """kernel k(x: bf16[M, K], w: e2m1[N, K], s: e8m0[N, G]) -> (y: f32[M, N]) {
  y = x @ bf16(w * s[G=index(K) // 32])\n%s\n}\n"""
ATTENTION = """kernel k(q: bf16[S, D=64], k: bf16[T, D], v: bf16[T, D]) -> (y: f32[S, D]) {
  y = dot(bf16(softmax(where(index(T) <= index(S), dot(q, k, D), -inf), T)), v, T)\n%s\n}\n"""


def machine(evtc, builds="ok ok ok", sm=90, options=()):
    if not (evtc.build / "lib/libevt.a").exists():
        pytest.skip("evtc was built without the CUDA Toolkit")
    mocks = evtc.root / "tests/mock"
    command = ["cc", "-shared", "-fPIC", f"-DMOCK_SM={sm}", mocks / "mock_driver.c"]
    subprocess.run([*command, "-o", "libcuda.so.1"], check=True)
    Path("tmp").mkdir()
    evtc("k.evt", "-o", "unscheduled.cu", *options)
    return {
        "LD_LIBRARY_PATH": os.getcwd(),
        "NVCC": str(mocks / "mock_nvcc.sh"),
        "MOCK_BUILDS": builds,
        "TMPDIR": "tmp",
    }


def times_of(report):
    return {text: float(us) for us, text in re.findall(r"^ *([\d.]+) us  (.*)$", report, re.M)}


def tried(report):
    return re.findall(r"^dropped schedule { (.*) }", report, re.M) + list(times_of(report))


@pytest.mark.parametrize(
    ("program", "sizes", "options"),
    [
        (PLAIN, SIZES, []),
        (PLAIN, ["M=8", "N=64"], ["-DK=512", "--target", "sm_80"]),
        (PLAIN, ["N=72"], ["--example", "x=24,60:61,1"]),
        (TWO_SHAPES, [*SIZES, "R=16"], []),
        (SPARSE, ["M=8", "N=72", "K=256"], []),
        (SUMMED, SIZES, []),
        (EXPERTS, ["M=20", "A=2", "N=72", "K=32", "E=2"], []),
        (GRADIENT, ["M=40", "N=24", "K=32", "E=2"], []),
        (NARROW, ["M=8", "N=72", "K=64", "G=2"], []),
        (ATTENTION, ["S=70", "T=200"], []),
    ],
    ids=[
        "plain",
        "sm_80",
        "unaligned",
        "two_shapes",
        "sparse",
        "reduction",
        "sorted",
        "ragged",
        "decoded",
        "chained",
    ],
)
def test_the_printed_block_compiles_to_the_code_that_won(evtc, program, sizes, options):
    Path("k.evt").write_text(program % "")
    result = evtc("tune", "k.evt", *sizes, *options, env=machine(evtc, "ok ok", options=options))
    best = min(us for text, us in times_of(result.stderr).items() if text != "no schedule")
    assert f"# {best:.2f} us" in result.stdout and "with no schedule" in result.stdout
    unscheduled = times_of(result.stderr)["no schedule"]
    assert ("leave this block out" in result.stdout) == (unscheduled < best)
    Path("k.evt").write_text(program % result.stdout)
    assert evtc("k.evt", *options).stdout == Path(f"built/{best:.0f}.cu").read_text()
    assert "\r" not in result.stderr and not os.listdir("tmp")


def test_the_shortlist_is_short_and_varied(evtc):
    env = machine(evtc) | {"NVCC": "false"}
    report = evtc("tune", "k.evt", "M=2048", "N=3000", "K=512", env=env, status=1).stderr
    assert "no schedule is left" in report
    schedules = tried(report)
    assert len(schedules) == len(set(schedules)) == 31
    for wanted in [
        "pingpong",
        "cooperative",
        r"tile\(M",
        r"tile\(N",
        r"M=2\b",
        r"N=2\b",
        r"=1, .=1\)",
    ]:
        assert any(re.search(wanted, schedule) for schedule in schedules), wanted
    assert "split_k" not in report


def test_the_candidates_for_a_wide_norm_hold_its_rows_in_a_cluster(evtc):
    Path("k.evt").write_text((evtc.root / "tests/bench/kernels/post_norm_768.evt").read_text())
    env = machine(evtc) | {"NVCC": "false"}
    report = evtc("tune", "k.evt", "M=2048", "K=64", "--check=none", env=env, status=1).stderr
    widths = re.findall(r"tile\(M=\d+, N=(\d+),.*cluster\(M=\d, N=(\d)\)", report)
    assert sum(int(width) * int(blocks) >= 768 for width, blocks in widths) > 8


def test_a_long_sum_with_few_tiles_is_split(evtc):
    env = machine(evtc) | {"NVCC": "false"}
    report = evtc("tune", "k.evt", "M=16", "N=512", "K=8192", env=env, status=1).stderr
    assert len(set(re.findall(r"split_k\(\d+\)", report))) > 1


def narrow_candidates(evtc, *sizes):
    Path("k.evt").write_text(NARROW % "")
    env = machine(evtc) | {"NVCC": "false"}
    report = evtc("tune", "k.evt", *sizes, "--check=none", env=env, status=1).stderr
    return re.findall(r"^dropped schedule { (.*) }", report, re.M)


def test_the_candidates_for_narrow_weights_have_them_as_their_rows(evtc):
    schedules = narrow_candidates(evtc, "M=16", "N=512", "K=2048", "G=64")
    assert len(schedules) > 8 and all(schedule.startswith("tile(N=") for schedule in schedules)
    assert len(set(re.findall(r"K=\d+", " ".join(schedules)))) > 1
    assert any("split_k" in schedule for schedule in schedules)


def test_weights_that_fixed_sizes_convert_get_the_tiles_of_a_plain_matmul(evtc):
    schedules = narrow_candidates(evtc, "-DM=8192", "N=512", "K=64", "G=2")
    assert {schedule[:6] for schedule in schedules} == {"tile(M", "tile(N"}


@pytest.mark.parametrize("queries", [8, 4096])
def test_the_candidates_for_a_chain_are_chains(evtc, queries):
    Path("k.evt").write_text(ATTENTION % "")
    env = machine(evtc) | {"NVCC": "false"}
    sizes = f"S={queries}", "T=4096", "--check=none"
    schedules = tried(evtc("tune", "k.evt", *sizes, env=env, status=1).stderr)
    assert any("split_k" in schedule for schedule in schedules)
    for schedule in schedules:
        Path("k.evt").write_text(ATTENTION % f"schedule {{ {schedule} }}")
        assert "chained loop" in evtc("k.evt", "--dump=plan").stdout, schedule


def block_lengths(schedules):
    return [int(re.search(r"tile\([^)]*M=(\d+)", schedule)[1]) for schedule in schedules]


@pytest.mark.parametrize(("m", "usual"), [(16, {16, 32, 64}), (4096, {128, 192, 256})])
def test_blocks_of_sorted_rows_are_tried_at_lengths_that_suit_the_groups(evtc, m, usual):
    Path("k.evt").write_text(EXPERTS % "")
    sizes = [f"M={m}", "A=2", "N=1024", "K=256", "E=8", "--check=none"]
    report = evtc("tune", "k.evt", *sizes, env=machine(evtc) | {"NVCC": "false"}, status=1).stderr
    lengths = block_lengths(tried(report))
    assert len(set(lengths)) > 2 and sum(length in usual for length in lengths) > len(lengths) / 2
    assert not re.search(r"\b(row|block)=|cluster\([^)]*M=2", report)


def test_the_second_round_keeps_the_leaders_block_of_sorted_rows(evtc):
    Path("k.evt").write_text(EXPERTS % "")
    sizes = ["M=8", "A=1", "N=136", "K=64", "E=2"]
    first, second, *_ = evtc("tune", "k.evt", *sizes, env=machine(evtc, "ok")).stderr.split(
        "building"
    )[1:]
    (leader,) = set(times_of(first)) - {"no schedule"}
    assert set(block_lengths(re.findall(r"^dropped schedule { (.*) }", second, re.M))) == set(
        block_lengths([leader])
    )


def test_bad_candidates_are_dropped_and_a_wrong_one_fails_the_command(evtc):
    result = evtc("tune", "k.evt", *SIZES, env=machine(evtc, "ok wrong fail"), status=1)
    for reason in ["y is wrong", "failed its check", "out of order", "spills registers"]:
        assert reason in result.stderr
    assert len(times_of(result.stderr)) == 2 and "schedule {" in result.stdout
    assert len(tried(result.stderr)) <= 48 and not os.listdir("tmp")


def test_nothing_is_timed_unchecked_unless_that_is_asked_for(evtc):
    Path("k.evt").write_text((PLAIN % "").replace("x @ w", "x @ w + nan"))
    env = machine(evtc, "ok wrong")
    result = evtc("tune", "k.evt", *SIZES, env=env, status=1)
    assert "y was NOT checked" in result.stderr and not result.stdout
    assert not Path("built").exists()
    result = evtc("tune", "k.evt", *SIZES, "--check=none", env=env, status=1)
    assert "; not checked\n" in result.stdout and "never written" in result.stderr


def test_a_value_out_of_range_is_refused(evtc):
    Path("k.evt").write_text(SUMMED % "")
    np.save("x.npy", np.full((8, 64), 300))
    message = evtc("tune", "k.evt", "x=x.npy", "N=8", env=machine(evtc), status=1).stderr
    assert "x ('x.npy') has 300 at [0, 0]: that is not a value of i8" in message


def test_other_kernels_are_not_warned_of(evtc):
    unused = (PLAIN % "").replace("(x:", "(spare: f32, x:")
    Path("k.evt").write_text(unused.replace(" k(", " other(") + unused)
    stderr = evtc("tune", "k.evt", "--kernel", "k", env={"NVCC": "none"}, status=1).stderr
    assert stderr.count("'spare' is never used") == 1


def test_other_kernels_need_not_suit_the_card(evtc):
    Path("k.evt").write_text(PLAIN % "")
    env = machine(evtc, sm=80)
    Path("k.evt").write_text(SPARSE.replace(" k(", " other(") % "" + PLAIN % "")
    assert "needs sizes" in evtc("tune", "k.evt", "--kernel", "k", env=env, status=2).stderr


def test_other_kernels_and_written_schedules_are_ignored(evtc):
    Path("k.evt").write_text(PLAIN % "")
    env = machine(evtc, "ok")
    impossible = "schedule when M < 8 { stages(60) }; schedule { tile(M=7, N=7) }"
    Path("k.evt").write_text(SUMMED.replace(" k(", " other(") % impossible + PLAIN % impossible)
    np.save("x.npy", np.ones((8, 64)))
    assert "choose one of other and k" in evtc("tune", "k.evt", env=env, status=2).stderr
    report = evtc("tune", "k.evt", "--kernel", "k", "x=x.npy", "N=64", env=env).stdout
    assert report.startswith("# k M=8 K=64 N=64 on the GPU (Mock GPU)\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("M=8", "needs sizes"),
        ("M=0 N=8 K=8", "nothing to tune"),
        ("M=8 N=8 K=8 y=y.npy", "y is an output"),
        ("M=8 N=8 K=8 --on sim", "on the GPU"),
        ("M=8 N=8 K=8 -o k.cu", "takes no -o"),
    ],
)
def test_bad_usage(evtc, args, message):
    assert message in evtc("tune", "k.evt", *args.split(), env=machine(evtc), status=2).stderr


@pytest.mark.parametrize("program", ["", "kernel k(", "kernel k(x: f32[M]) -> (y: f32[M]) {}"])
def test_a_bad_program_gets_the_usual_messages(evtc, program):
    Path("k.evt").write_text(program)
    assert evtc("tune", "k.evt", status=1).stderr == evtc("k.evt", status=1).stderr


def test_it_needs_a_suitable_gpu(evtc):
    result = evtc("tune", "k.evt", *SIZES, env=machine(evtc, sm=75), status=1)
    assert "needs a GPU to time kernels on: the Mock GPU is sm_75" in result.stderr
    assert not result.stdout


def test_ctrl_c_leaves_no_files_and_no_progress_line(evtc):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [evtc.program, "tune", "k.evt", *SIZES],
        env=os.environ | machine(evtc, "spill hang"),
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("hanging").exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == -signal.SIGINT and not os.listdir("tmp")
    shown, message = os.read(screen, 1 << 16).split(b"\r\n", 1)
    assert message.startswith(b"evtc: interrupted")
    assert b"building 1 of 32" in shown and b"\n" not in shown and shown.endswith(b" \r")
