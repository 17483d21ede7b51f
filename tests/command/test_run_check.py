"""`evtc run` exits with 0 only if every output was written, and checked, and is right."""

import re
from pathlib import Path

import numpy as np
import pytest

SMALL = "M=8 N=8 K=64"


def write_kernel(outputs, body, inputs="", operands="bf16", schedule="schedule {}"):
    Path("k.evt").write_text(
        f"kernel k(x: {operands}[M, K], w: {operands}[N, K], {inputs}) -> ({outputs}) {{\n"
        f"  h = x @ w\n  {body}\n  {schedule}\n}}\n"
    )


def simulate(evtc, args, **options):
    return evtc("run", "k.evt", "--on", "sim", *args.split(), **options)


def write_launcher(evtc, body):
    """edited.cu gets a launcher of its own, which may call `generated`."""
    Path("edited.cu").write_text(
        f"#define k generated\n{evtc('k.evt').stdout}#undef k\n"
        f"evt_status k(const k_args *args, evt_stream stream) {{ {body}; return EVT_OK; }}\n"
    )


# ---- Elements that are never written ----


@pytest.mark.parametrize(
    ("dtype", "width", "value"),
    [
        ("f32", 4, "-nan"),
        ("bf16", 2, "nan"),
        ("e4m3", 1, "-nan"),
        ("i8", 1, "-1"),
        ("u8", 1, "255"),
        ("i32", 4, "-1"),
        ("i64", 8, "-1"),
    ],
)
def test_an_unwritten_element_fails_though_the_fill_is_its_value(evtc, dtype, width, value):
    write_kernel(f"y: {dtype}[M, N]", f"y = where(index(N) == 3, {value}, {dtype}(9 * h))")
    assert "y agrees" in simulate(evtc, SMALL).stdout
    write_launcher(
        evtc,
        f"char old[{width}], *at = (char *)args->y + 3 * sizeof old; memcpy(old, at, sizeof old);"
        "EVT_TRY(generated(args, stream)); memcpy(at, old, sizeof old)",
    )
    for check in ["sample", "none"]:
        result = simulate(evtc, f"{SMALL} --cu edited.cu --check={check} y=y.npy", status=1)
        assert "y[M=0, N=3] was never written" in result.stderr and "agrees" not in result.stdout
    assert not Path("y.npy").exists()


def test_a_random_scalar_keeps_the_reference_finite(evtc):
    write_kernel("y: f32[M, N]", "y = h / sqrt(d)", "d: f32")
    simulate(evtc, f"{SMALL} y=y.npy")
    assert np.isfinite(np.load("y.npy")).all()
    write_launcher(evtc, "")
    for scalar in ["", "d=-1"]:
        message = simulate(evtc, f"{SMALL} {scalar} --cu edited.cu", status=1).stderr
        assert "y is wrong in 64 of 64" in message


# ---- Outputs that cannot be checked ----


@pytest.mark.parametrize(
    ("value", "scalar", "words"),
    [
        ("h / sqrt(d)", "d=-1", "is NaN or has overflowed"),
        ("h / d", "d=0", "is NaN or has overflowed"),
        ("h + d - d", "d=1e9", "allows too much"),
    ],
)
def test_a_reference_that_tells_nothing_fails_unless_waived(evtc, value, scalar, words):
    write_kernel("y: f32[M, N], z: f32[M, N]", f"y = {value}; z = h", "d: f32")
    np.save("ones.npy", np.ones((8, 16)))
    args = f"x=ones.npy w=ones.npy {scalar} y=y.npy"
    result = simulate(evtc, args, status=1)
    assert "y was NOT checked" in result.stderr and words in result.stderr
    assert "--check=none" in result.stderr and not Path("y.npy").exists()
    assert "z agrees" in result.stdout and "y agrees" not in result.stdout
    report = simulate(evtc, f"{args} --check=none").stdout
    assert "not checked" in report and "agrees" not in report and Path("y.npy").exists()


def test_a_value_that_is_used_twice_is_rounded_once_for_both(evtc):
    write_kernel("y: f32[M, N]", "y = softmax(h * 3.7e7, N)")
    assert "y agrees" in simulate(evtc, "-D N=8 M=64 K=64").stdout


def test_an_output_that_random_inputs_leave_constant_is_pointed_out(evtc):
    write_kernel("y: bool[M, N], z: f32[M, N]", "y = h > 1e9; z = h")
    assert simulate(evtc, SMALL).stdout.count("each of them is 0") == 1


def test_random_i64_inputs_have_high_bits(evtc):
    write_kernel("y: i64[M, N]", "y = i64(h) + r", "r: i64[M, N]")
    simulate(evtc, f"{SMALL} y=y.npy")
    assert abs(np.load("y.npy")).max() > 2**32


def test_a_long_batch_of_small_products_is_no_endless_loop(evtc):
    Path("k.evt").write_text(
        "kernel k(x: bf16[B, M, K], w: bf16[B, N, K], s: f32[B]) -> (y: f32[M, N]) {\n"
        "  y = sum(dot(x, w, K) * s, B); schedule { tile(M=64, N=8) } }"
    )
    assert "y agrees" in simulate(evtc, "B=6000 M=8 N=8 K=8").stdout


def test_the_mean_of_nothing_is_checked(evtc):
    write_kernel("y: f32[M]", "y = mean(h, N)")
    assert "y agrees" in simulate(evtc, "M=8 N=0 K=64").stdout


def test_an_output_that_would_take_too_long_fails(evtc):
    """The launcher does nothing but write, since the simulator too would take long."""
    write_kernel("s: f32[]", f"s = max({'sin(' * 20}h{')' * 20}, M, N)")
    write_launcher(evtc, "*(float *)args->s = 0")
    message = simulate(evtc, "M=40000 N=40000 K=1 --cu edited.cu s=s.npy", status=1).stderr
    assert "s was NOT checked" in message and not Path("s.npy").exists()
    assert "--check=full" in message and "--check=none" in message


# ---- Large outputs and long sums ----


@pytest.mark.parametrize(
    ("operands", "sizes", "change"),
    [("bf16", "M=1024 N=512 K=64", "+= 20"), ("e4m3", "M=256 N=256 K=512", "*= 0")],
)
def test_a_sum_of_all_elements_is_checked_closely(evtc, operands, sizes, change):
    write_kernel("s: f32[]", "s = sum(h, M, N)", operands=operands)
    assert "s agrees" in simulate(evtc, sizes).stdout
    write_launcher(evtc, f"EVT_TRY(generated(args, stream)); *(float *)args->s {change}")
    assert "s is wrong" in simulate(evtc, f"{sizes} --cu edited.cu", status=1).stderr


def test_a_sum_of_fp8_that_cancels_is_not_said_to_agree(evtc):
    write_kernel("s: f32[]", "s = sum(h, M, N)", operands="e4m3")
    x = np.random.default_rng(0).normal(size=(64, 512))
    np.save("x.npy", np.vstack([x, -x]))
    assert "allows too much" in simulate(evtc, "x=x.npy w=x.npy", status=1).stderr


@pytest.mark.parametrize(
    ("spoil", "check", "words"),
    [
        ("", "sample", "a sample of"),
        ("", "full", "all 4194304 elements"),
        ("for (int n = 0; n < 2048; n++) y[1234 * 2048 + n] = 1", "sample", "y[M=1234, N=0] is 1"),
        ("for (int m = 1; m < 2047; m++) y[m * 2048 + 777] = 1", "sample", "N=777] is 1"),
        ("y[1234 * 2048 + 777] = 1", "full", "y[M=1234, N=777] is 1"),
        ("y[1234 * 2048 + 777] = old", "sample", "y[M=1234, N=777] was never written"),
    ],
    ids=["sample", "full", "row", "column", "element", "unwritten"],
)
def test_a_large_output(evtc, spoil, check, words):
    """Where K is 0, a loop can stand in for the kernel."""
    write_kernel("y: i32[M, N]", "y = where(h == 0, -1, 0)")
    write_launcher(
        evtc,
        "int *y = args->y, old = y[1234 * 2048 + 777]; (void)old;"
        f"memset(y, 0xff, 4 * 2048 * 2048); {spoil}",
    )
    result = simulate(evtc, f"M=2048 N=2048 K=0 --cu edited.cu --check={check}", status=bool(spoil))
    assert words in result.stdout + result.stderr


# ---- Every variant of an edited file ----

CASES = "schedule when M <= 16 { split_k(2) }; schedule when M > 9000 { split_k(3) }; schedule {}"


def fence_lines(cuda):
    return [at for at, line in enumerate(cuda) if re.match(r"\s+fence_proxy\w*\(\);", line)]


def test_a_fence_that_is_missing_from_any_one_tile_is_reported(evtc):
    Path("k.evt").write_text((evtc.root / "examples/linear_gelu.evt").read_text())
    evtc("k.evt", "-o", "k.cu")
    cuda = Path("k.cu").read_text().splitlines()
    report = simulate(evtc, "M=256 N=256 K=128 --cu k.cu").stdout
    assert "also ran wide_kernel and linear_gelu_kernel" in report
    at = fence_lines(cuda)[-1]
    for name, cols in [("tiny_kernel", 64), ("wide_kernel", 256), ("linear_gelu_kernel", 208)]:
        fence = f"if (cfg.MOST_COLS != {cols}) {cuda[at]}"
        Path("edited.cu").write_text("\n".join([*cuda[:at], fence, *cuda[at + 1 :]]))
        result = simulate(evtc, "M=256 N=256 K=128 --cu edited.cu", status=1)
        assert (f"in the variant {name}," in result.stderr) == (name != "tiny_kernel")
        assert "no proxy fence" in result.stderr and "agrees" not in result.stdout
        cited = int(re.search(r"edited.cu:(\d+):.* stmatrix", result.stderr)[1])
        assert at - 4 < cited <= at and f"{cited} | stmatrix" in result.stderr


def test_a_wait_that_only_a_split_sum_needs_is_missed_at_any_size(evtc):
    write_kernel("y: f32[M, N]", "y = h", schedule="")
    cuda = evtc("k.evt").stdout
    Path("k.cu").write_text(cuda)
    assert "split-K among a cluster's blocks" in simulate(evtc, f"{SMALL} --cu k.cu").stdout
    Path("k.cu").write_text(cuda.replace("mbar_wait(landed, 0);", ""))
    assert (
        "split-K among a cluster's blocks" in simulate(evtc, f"{SMALL} --cu k.cu", status=1).stderr
    )


def test_each_variant_runs_with_each_of_its_tiles(evtc):
    Path("k.evt").write_text(
        """kernel k(x: bf16[M, K], ends: i32[E], w: bf16[E, N, K]) -> (y: bf16[M, N]) {
             y = x @ w[E=segment(ends, M)] }"""
    )
    evtc("k.evt", "-o", "k.cu")
    kernels = re.findall(r"^EVT_KERNEL\((\w+_kernel),", Path("k.cu").read_text(), re.MULTILINE)
    report = simulate(evtc, "M=70 K=16 N=16 E=2 --cu k.cu").stdout
    assert sorted(re.findall(r"\w+_kernel", report)) == sorted(kernels)
    assert sum(name.startswith("thin_") for name in kernels) > 1


def test_each_written_schedule_runs_with_its_own_workspace(evtc):
    write_kernel("y: f32[M, N]", "y = h * 1.25", schedule=CASES)
    cuda = evtc("k.evt").stdout
    Path("k.cu").write_text(cuda)
    assert (
        "also ran case1_kernel and case2_kernel"
        in simulate(evtc, "M=99 N=9 K=200 --cu k.cu").stdout
    )
    factors = [found.start() for found in re.finditer(r"1\.25f", cuda)]
    assert len(factors) == 3
    for at, name in zip(factors, ["case1_kernel", "case2_kernel", "k_kernel"], strict=True):
        Path("edited.cu").write_text(f"{cuda[:at]}2{cuda[at + 1 :]}")
        message = simulate(evtc, "M=8 N=9 K=200 --cu edited.cu y=y.npy", status=1).stderr
        assert "y is wrong" in message and (name in message) == (name != "case1_kernel")
    assert not Path("y.npy").exists()


def test_variants_are_found_in_a_reformatted_file_of_several_kernels(evtc):
    write_kernel("y: f32[M, N]", "y = h", schedule=CASES)
    source = Path("k.evt").read_text()
    Path("k.evt").write_text(source.replace(" k(", " other(") + source)
    cuda = evtc("k.evt").stdout.replace("    if (", '/* if ("{ */ if\n(')
    Path("edited.cu").write_text(cuda)
    report = simulate(evtc, f"{SMALL} --kernel k --cu edited.cu").stdout
    assert re.search(r"also ran (k_)?case2_kernel and k_kernel", report)


def test_tiles_for_short_integer_sums_are_not_given_long_ones(evtc):
    write_kernel("y: f32[M, N]", "y = h", operands="u8")
    evtc("k.evt", "-o", "k.cu")
    assert "also ran long_kernel" in simulate(evtc, f"{SMALL} --cu k.cu").stdout
    np.save("x.npy", np.full((1, 40000), 255, np.uint8))
    assert "did not run k_kernel" in simulate(evtc, "x=x.npy w=x.npy --cu k.cu").stdout


# ---- Scattered outputs ----


def scatter_to(*slots):
    """The arguments of a kernel that writes ones to those of five rows."""
    Path("k.evt").write_text(
        "kernel k(v: f32[T, D], slot: i32[T]) -> (cache: f32[S, D]) { cache[S=slot] = v }"
    )
    np.save("v.npy", np.ones((len(slots), 4)))
    np.save("slot.npy", np.int32(slots))
    return "S=5 v=v.npy slot=slot.npy cache=cache.npy"


def test_a_scattered_output_starts_at_0(evtc):
    assert "cache agrees" in simulate(evtc, scatter_to(3, -1, 0, 5)).stdout
    assert (np.load("cache.npy").T == [1, 0, 0, 1, 0]).all()


@pytest.mark.parametrize(
    ("edit", "element"),
    [
        ("cache[17] = 1", "cache[S=4, D=1]"),
        ("cache[14] = 0", "cache[S=3, D=2]"),
        ("cache[14] = old", "cache[S=3, D=2]"),
    ],
    ids=["stray", "wrong", "skipped"],
)
def test_a_kernel_that_scatters_wrongly_fails(evtc, edit, element):
    args = scatter_to(3, -1, 0, 5)
    write_launcher(
        evtc,
        "float *cache = args->cache, old = cache[14]; (void)old;"
        f"EVT_TRY(generated(args, stream)); {edit}",
    )
    assert element in simulate(evtc, f"{args} --cu edited.cu", status=1).stderr
    assert not Path("cache.npy").exists()


@pytest.mark.parametrize(
    ("checking", "words"), [("1", "two values for cache[S=3, D=0]"), ("0", "which is a race")]
)
def test_the_simulator_or_else_the_reference_finds_a_place_named_twice(evtc, checking, words):
    result = simulate(evtc, scatter_to(3, 0, 3), status=1, env={"EVT_SIM_CHECK": checking})
    assert words in result.stderr


def test_a_broken_relay_is_reported_in_every_body_and_none_is_claimed_without_one(evtc):
    operands = "x: bf16[M, K], w: bf16[N, K] col_major"
    Path("k.evt").write_text(f"kernel k({operands}) -> (y: bf16[M, N]) {{ y = x @ w }}\n")
    evtc("k.evt", "-o", "k.cu")
    assert "a relay" in simulate(evtc, "M=256 N=256 K=192 --cu k.cu").stdout
    assert "a relay" not in simulate(evtc, "M=256 N=256 K=64 --cu k.cu").stdout
    cuda = Path("k.cu").read_text().splitlines()
    posts = [at for at, line in enumerate(cuda) if "post_mark(baton" in line]
    assert len(posts) == 2
    for at in posts:
        Path("edited.cu").write_text("\n".join(cuda[:at] + cuda[at + 1 :]))
        report = simulate(evtc, "M=256 N=256 K=192 --cu edited.cu", status=1).stderr
        assert "awaits a mark" in report and "That was with a relay" in report
