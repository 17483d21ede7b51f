"""`evtc explain` agrees with the generated code, with the simulator, and with sums done by hand."""

import html
import math
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = sorted([*ROOT.glob("examples/*.evt"), *ROOT.glob("tests/mutation/kernels/*.evt")])
SYNCHRONISATION = re.compile(
    r"^ +(?:[^/\n]*\) |\w+ = |else )?"
    r"((?:sync|mbar|fence|wait|admit|in_any)_\w+|\w+_(?:wait|commit|fence|mark))\(.*",
    re.MULTILINE,
)


def example(name):
    return ROOT / f"examples/{name}.evt"


def words(text):
    return " ".join(text.split())


def section(text, title):
    parts = re.split(r"^(.*)\n-+\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))[title]


def rows(text):
    """The cells of each table's rows, without their wrapped ends."""
    return [re.split(r"  +", line.strip()) for line in re.findall(r"^  .*", text, re.MULTILINE)]


def number(text):
    return int(text.replace(",", ""))


def traffic(text):
    """For the fused kernel and for the unfused ones: by name, the bytes read and written."""
    return [
        {name: (number(read), number(written)) for name, read, written, *_ in rows(table)[1:]}
        for table in section(text, "The bytes").split("Unfused")
    ]


def explain(evtc, program, *args):
    if isinstance(program, str):
        return evtc("explain", "-", *args, input=program).stdout
    return evtc("explain", program, *args).stdout


def sizes_of(evtc, program):
    advice = re.search(r"as in `(.*)`", words(explain(evtc, program)))
    return advice[1].split() if advice else []


def launches(text):
    table = section(text, "The kernels").split("A call")[1]
    return re.findall(r"^ +\d+  +(\w+)", table, re.MULTILINE)


def tile_config(cuda, text, start):
    """The constants that the explained kernel passes to the code at `start`, if it shares that."""
    names = "|".join(launches(text))
    entry = re.compile(rf"^EVT_KERNEL\w*\((?:{names}),[^}}]*", re.MULTILINE).search(cuda, start)
    if not (choice := re.search(r"config_of\((\d+)\)", entry[0])):
        return {}
    picks = re.findall(r"cfg\.(\w+) = EVT_PICK\(choice,(.*?)\)", cuda[: entry.end()], re.S)
    return {
        key: int(values.split(",")[int(choice[1])])
        for key, values in dict(picks).items()
        if values.count(",") >= int(choice[1])
    }


def is_for_other_variants(lines, config):
    """Whether the last line is under an `if` that these constants make false."""
    indent = math.inf
    for line in reversed(lines):
        depth = len(line) - len(line.lstrip())
        if not line or depth >= indent:
            continue
        indent = depth
        tests = re.findall(r"(?:if \(|&& )cfg\.(\w+(?: [-=>]+ \d+)*)(?=\)| &&)", line)
        if not all(eval(test, dict(config)) for test in tests):
            return True
    return False


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_is_explained_whole(evtc, program):
    sizes = sizes_of(evtc, program)
    text = explain(evtc, program, *sizes)
    page = explain(evtc, program, *sizes, "--html")
    assert page.count("<h2") == text.count("\n---") and "(null)" not in page
    cuda = evtc(program).stdout
    assert not re.search(r"\(null\)|\bnan\b| $|\b1 \w+s\b\.", text, re.MULTILINE)
    assert "the bound is" in words(text)
    reasons = re.findall(r"^`.*?`: (.*?)\n\n", section(text, "The tensors"), re.M | re.DOTALL)
    assert len(set(map(words, reasons))) == len(reasons) > 0

    # Each of the variant's barriers in the functions that it names is listed, at its own line,
    # with a reason.
    listed = {}
    for line, call in re.findall(r"^ +(\d+)  (\w+)\S*  +[A-Z]", text, re.MULTILINE):
        listed[int(line)] = call
    present, lines = {}, cuda.splitlines()
    for name in re.findall(r"^In `(\w+)`:", text, re.MULTILINE):
        start = re.search(rf"^EVT_(DEVICE \w+ {name}\(|KERNEL\w*\({name},)", cuda, re.MULTILINE)
        config = tile_config(cuda, text, start.start())
        for call in SYNCHRONISATION.finditer(cuda, start.start(), cuda.index("\n}", start.start())):
            line = cuda.count("\n", 0, call.start()) + 1
            if not is_for_other_variants(lines[:line], config):
                present[line] = call[1]
    assert listed == present != {}


@pytest.mark.parametrize(
    "sizes", ["M=9 N=99 K=999", "M=4096 N=4096 K=4096", "M=8192 N=4096 K=1024"]
)
def test_each_variant_of_a_shared_body_has_its_barriers_explained(evtc, sizes):
    text = words(explain(evtc, example("linear_gelu"), *sizes.split()))
    assert "mbar_wait(full) Waits until the stage has landed" in text
    assert "subtile's inputs" not in text


def test_each_einsum_computes_its_product(evtc):
    text = explain(
        evtc,
        """kernel k(x: bf16[Batch, Beam, K], w: bf16[K, Batch, N], a: bf16[Beam, R], b: bf16[N, R])
               -> (y: f32[Batch, Beam, N]) { y = x @ w + a @ b }""",
    )
    random = np.random.default_rng(1)
    x, w, a, b = (random.integers(-3, 4, s) for s in [(2, 3, 5), (5, 2, 7), (3, 4), (7, 4)])
    first, second = re.findall(r'einsum\("(.*)", (\w+), (\w+)\)', text)
    assert (first[1:], second[1:]) == (("x", "w"), ("a", "b"))
    assert np.array_equal(np.einsum(first[0], x, w), x @ w.transpose(1, 0, 2))
    assert np.array_equal(np.einsum(second[0], a, b), a @ b.T)


def test_the_bytes_of_a_linear_layer(evtc):
    m, n, k = 1000, 520, 72
    text = explain(evtc, example("linear_gelu"), f"M={m}", f"N={n}", f"K={k}")
    fused, unfused = traffic(text)
    operands, bias, result = 2 * (m * k + n * k), 2 * n, 2 * m * n
    assert fused["in all"] == (operands + bias, result)
    assert unfused == {
        "x @ w": (operands, result),
        "x @ w + bias": (result + bias, result),
        "gelu(x @ w + bias)": (result, result),
        "in all": (operands + bias + 2 * result, 3 * result),
    }
    assert [row[:2] for row in rows(text)[-2:]] == [["fused", "1"], ["unfused", "3"]]


def test_the_bytes_of_picks_wide_inputs_and_copies(evtc):
    m, n, k = 300, 200, 64
    fused, unfused = traffic(
        explain(
            evtc,
            """kernel k(x: bf16[M, K], w: bf16[P=3, N, K], c: f32[M, N], alpha: f32)
                   -> (y: e4m3[M, N], z: f16[M, N]) {
                 h = x @ w
                 y = h[P=0] * (alpha + 1) + c * h[P=2]
                 z = y
               }""",
            f"M={m}",
            f"N={n}",
            f"K={k}",
        )
    )
    assert fused["w"] == (2 * 2 * n * k, 0) and "alpha" not in fused
    assert unfused.pop("x @ w") == (2 * m * k + 2 * 2 * n * k, 2 * 2 * m * n)
    per_element = [(read / (m * n), written / (m * n)) for read, written in unfused.values()]
    assert per_element[:3] == [(2, 2), (4 + 2, 4), (2 + 4, 1)]
    assert per_element[3][1] == 2 and len(per_element) == 5


def test_a_pick_of_what_is_also_used_whole_costs_nothing(evtc):
    program = """kernel k(x: bf16[M, K], w: bf16[P=2, N, K]) -> (y: bf16[M, P, N]) {
                   h = x @ w; y = h * h[P=1] }"""
    text = explain(evtc, program, "M=100", "N=300", "K=64")
    assert text.count("einsum(") == 1 and "tensor cores  7.68 MFLOP" in text
    _, unfused = traffic(text)
    assert unfused["x @ w"] == (2 * (100 + 600) * 64, 2 * 100 * 600)
    assert unfused["h * h[P=1]"] == (2 * 100 * 600,) * 2


def test_the_bytes_of_sparse_weights_and_of_the_workspace(evtc):
    fused, _ = traffic(explain(evtc, example("sparse_linear"), "M=16", "N=256", "K=512"))
    assert fused["w"] == (256 * 512 // 2 + 256 * 512 // 8, 0)
    program = """kernel k(x: bf16[M, K], w: bf16[N, K]) -> (lse: f32[M]) {
                   lse = logsumexp(x @ w, N); schedule { tile(M=128, N=128) } }"""
    fused, _ = traffic(explain(evtc, program, "M=100", "N=1000", "K=64"))
    assert fused["lse_parts"] == (100 * 8 * 8,) * 2


@pytest.mark.parametrize(
    ("x", "w", "element", "rate"),
    [
        ("f16", "", 2, 989.4),
        ("tf32", "", 4, 494.7),
        ("i8", "", 1, 1978.9),
        ("e4m3", "", 1, 1978.9),
        ("e4m3", "sparse", 0.625, 3957.8),
    ],
)
@pytest.mark.parametrize("m", [8, 5000])
def test_the_roofline(evtc, x, w, element, rate, m):
    n, k = 7000, 3072
    program = f"kernel k(x: {x}[M, K], w: {x}[N, K] {w}) -> (y: f32[M, N]) {{ y = x @ w }}"
    text = words(explain(evtc, program, f"M={m}", f"N={n}", f"K={k}"))
    multiplying = 2 * m * n * k / rate / 1e6
    moving = (math.ceil(element) * m * k + element * n * k + 4 * m * n) / 3.35e6
    bound, limit = re.search(r"the bound is (\S+) us, set by ([\w ]+)\.", text).groups()
    assert float(bound) == pytest.approx(max(multiplying, moving), rel=0.005)
    assert limit == ("memory" if m == 8 else "the tensor cores")


def test_the_waves_the_memory_and_the_registers_of_a_schedule(evtc):
    text = explain(evtc, example("scheduled"), "M=3100", "N=5000", "K=200")
    waves = words(section(text, "The waves"))
    assert "25 x 20 = 500 clusters ceil(25 / 2) x ceil(20 / 1) = 260" in waves
    assert "ceil(260 / 66) = 4 The last wave keeps 124 SMs busy" in waves
    assert f"{3100 * 5000 / (4 * 132 * 128 * 256):.0%} of" in waves and "4 K blocks" in waves
    assert "2 down x 1 across x 4 deep = 8 `wgmma` of 64 x 256 x 16" in words(text)
    assert "128 x 256 values / 256 threads = 128 of" in words(text)

    memory, end = section(text, "The shared memory"), 0
    buffers = [row for row in rows(memory) if row[0][0].isdigit()]
    for offset, _, _, size, _ in buffers:
        assert number(offset) == end
        end += number(size)
    assert [row[2] for row in buffers[:2]] == ["4 x 16,384", "4 x 32,768"]
    assert f"SHARED_BYTES = {end}," in evtc(example("scheduled")).stdout
    assert f"uses {end:,} of the 232,448" in memory


CONDITIONS = """kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: f32[M, N]) {
  y = x @ w
  schedule when M / 2 < 8 and not N == 24 { split_k(2) }
  schedule when M * N > 3000 { tile(M=64, N=64) }
  schedule { cooperative }
}"""


@pytest.mark.parametrize(
    ("program", "m", "n"),
    [
        *((None, m, n) for m, n in [(5, 40), (700, 1100), (130, 9000)]),
        *((CONDITIONS, m, n) for m, n in [(15, 40), (15, 24), (16, 200)]),
    ],
    ids=lambda value: "when" if value == CONDITIONS else None,
)
def test_the_kernels_that_are_explained_are_those_that_run(evtc, program, m, n):
    if program:
        Path("k.evt").write_text(program)
    sizes = f"M={m}", f"N={n}", "K=0"
    report = evtc("run", "k.evt", "--on", "sim", *sizes).stdout
    launched = re.split(", | and ", re.search(r"launched (.*);", report)[1])
    assert launches(evtc("explain", "k.evt", *sizes).stdout) == launched


@pytest.mark.parametrize(
    ("name", "options", "phrases"),
    [
        ("gemm", "", ["] col_major", "Passed by value", "`wgmma` transposes them"]),
        (
            "gemm",
            "--target sm_80",
            ["cp.async a_ring", "16 bytes at a time", "`mma.sync` of 16 x 8 x 16"],
        ),
        ("odd_vocabulary", "", ["st.global", "2 bytes at a time, since no access may be wider"]),
        ("residual", "", ["fence_proxy_async_cta A proxy fence, which orders the reads of"]),
        ("fp8_blockwise", "", ["main loop: scales each partial sum", "cannot apply a scale."]),
        ("fp8_rowwise", "", ["since tensor cores keep only about 14 bits"]),
        ("lora", "", ["its terms share one accumulator", "The sum over R"]),
        ("qk_norm", "", ["epilogue pass 1: whole in the tile", "epilogue pass 2: out"]),
        ("nearest", "", ["leaves parts in the workspace; launch 2 combines them"]),
        ("residual", "--example x=64,30:30,1", ["Note that 'x' is aligned to less than 16"]),
    ],
)
def test_what_is_particular_to_a_kernel_is_said(evtc, name, options, phrases):
    text = words(explain(evtc, example(name), *options.split()))
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_a_reason_is_given_once_for_all_the_tensors_that_it_is_true_of(evtc):
    text = section(explain(evtc, ROOT / "tests/bench/kernels/rope.evt"), "The tensors")
    moves = {row[0]: row[1:3] for row in rows(text.split("These instructions")[1])}
    assert moves["sin[P=1]"] == ["cp.async.bulk.tensor, ld.shared", "sin_1_subtiles"]
    assert moves["y[P=0]"] == ["stmatrix, cp.async.bulk.tensor", "y_0_subtiles"]
    assert words(text).count("scattered") == 1 and "`cos`, `sin` and `y`: A thread holds" in text
    assert "`x`: A tile that hangs over the edge" in text


def test_a_kernel_of_several_launches(evtc):
    program = """kernel k(x: bf16[M, K], w: bf16[N, K], v: bf16[L, K])
                     -> (y: f32[M, N], z: f32[M, L]) {
                   y = x @ w; z = x @ v * mean(x * x, K) }"""
    text = explain(evtc, program, "M=300", "N=9000", "L=40", "K=64")
    choice = section(text, "The kernels").split("A call")[0]
    taken = [row[0] for row in rows(choice) if row[-1].endswith("taken")]
    assert taken == launches(text)[1:] and len(taken) == 2
    assert "parts" not in section(text, "The workspace")
    moves = [row[-1] for row in rows(section(text, "The tensors")) if row[0] == "x"]
    assert [move[:9] for move in moves] == ["launch 1,", "launch 2,", "launch 3,"]
    assert traffic(text)[0]["x"] == (3 * 2 * 300 * 64, 0)


def test_the_launches_of_an_mlp_and_their_bounds(evtc):
    m, d, i = 4096, 1024, 4000
    text = explain(evtc, example("mlp"), f"M={m}", f"D={d}", f"I={i}")
    assert "writes gated -> gated bf16[M, I], for launch 3 3 " in words(text)
    fused, unfused = traffic(text)
    assert fused["x"] == (2 * 2 * m * d, 0) and fused["gated"] == (2 * m * i,) * 2
    assert not any(operation.startswith("bf16(") for operation in unfused)
    assert unfused["gated @ down"] == (2 * (m + d) * i, 2 * m * d)
    bound = re.search(r"the bound is their sum, (\S+) us, mostly set by the tensor", words(text))
    expected = 2 * 2 * m * d / 3.35e6 + 3 * 2 * m * d * i / 989.4e6
    assert float(bound[1]) == pytest.approx(expected, rel=0.005)


def test_unfused_an_operand_is_cast_only_to_change_its_width(evtc):
    program = """kernel k(x: bf16[M, K], w: {0}[N, K], v: bf16[M, K])
                     -> (y: f32[M, N], z: f32[M, K]) {{ a = {0}(x * x); y = a @ w; z = a + v }}"""
    size = 64 * 32
    for dtype, width, casts in [("bf16", 2, {}), ("e4m3", 1, {"e4m3(x * x)": (2 * size, size)})]:
        _, unfused = traffic(explain(evtc, program.format(dtype), "M=64", "N=64", "K=32"))
        assert unfused["x * x"] == (2 * size, 2 * size)
        assert unfused["a + v"][0] == (width + 2) * size
        assert {name: each for name, each in unfused.items() if "(" in name} == casts


def test_arrays_share_a_slot_only_in_turn(evtc):
    sizes = ["B=2", "S=24", "T=24", "E=136", "H=2", "I=72"]
    text = section(explain(evtc, example("bert_layer"), *sizes), "The workspace")
    slots = {}
    for _, _, size, slot, writer, readers in rows(text)[1:]:
        life = int(writer.split()[-1]), int(readers.split()[-1]), number(size)
        slots.setdefault(slot, []).append(life)
    assert all(a[1] < b[0] for lives in slots.values() for a, b in pairwise(lives))
    total = sum(max(life[2] for life in lives) for lives in slots.values())
    apart = sum(life[2] for lives in slots.values() for life in lives)
    assert f"takes {total:,} bytes" in words(text) and f"saves {apart - total:,}," in words(text)


HEAD = "kernel k(x: bf16[M, K], w: bf16[N, K], e: f32[B])"


@pytest.mark.parametrize(
    ("result", "value", "phrase"),
    [
        ("M, N", "bf16(x * 2) @ w", "holds `bf16(x * 2)`. It is an operand of a matmul."),
        ("M, N", "softmax(x @ w, N)", "It meets the max over N in `softmax(x @ w, N)`, which is"),
        ("M, N", "bf16(x * 2) @ bf16(w * 3)", "same as for `"),
        ("B, M, N", "x @ w * e", "holds `x @ w`. It meets `e`, which has another shape."),
        ("M", "logsumexp(x @ w, N)", "parts of `logsumexp(x @ w, N)`, of 8 bytes each. Its terms"),
    ],
)
def test_a_cut_has_its_reason(evtc, result, value, phrase):
    text = explain(evtc, f"{HEAD} -> (y: f32[{result}]) {{ y = {value} }}")
    assert phrase in words(section(text, "The workspace"))


def test_a_product_counts_as_often_as_it_is_computed(evtc):
    program = """kernel k(x: bf16[M, K=96], w: bf16[N, K], e: f32[B]) -> (y: bf16[B, M, N]) {
                   y = x @ w * e }"""
    text = words(explain(evtc, program, "B=64", "M=128", "N=128"))
    assert "also has B, and is computed again" in text
    assert "takes 201 MFLOP, rather than 3.15 MFLOP" in text and "cores 201 MFLOP /" in text
    program = program.replace("N]) {", "N], z: f32[M, N]) { z = x @ w;")
    text = words(explain(evtc, program, "B=64", "M=128", "N=128"))
    assert "tiles of launches 1 and 2 each need it" in text and "takes 204 MFLOP" in text


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ("", ["when M < 128 and K > 32,768", "left over", "Unless the chunks of"]),
        ("M=70 K=4096", ["x ld.global.v4 chunks of 8", "256 threads", "2 K 1 reads `x` and `g`"]),
        ("M=8192 K=4096", ["64 threads"]),
        ("M=331 K=139 --target sm_80", ["y st.global single", "256 threads", "us, set by memory."]),
        ("M=4 K=100000", ["makes 3 launches", "spans of 8,192", "M] in parts 208 0 launch 1"]),
        ("M=0 K=8", ["nothing to move"]),
    ],
)
def test_a_kernel_with_no_product(evtc, options, phrases):
    text = words(explain(evtc, example("rms_norm"), *options.split()))
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert not re.search(r"The matmuls|main loop|tensor cores|epilogue|[Ww]aves", text)


def test_a_transpose_and_a_sum_of_columns(evtc):
    program = "kernel k(a: bf16[M, N]) -> (y: bf16[M, N], t: e4m3[N, M]) { y = a; t = a }"
    text = words(explain(evtc, program))
    assert "t ld.shared, st.global.v2 chunks of 8, or 8 bytes, transposed" in text
    program = "kernel k(a: bf16[M, N]) -> (y: f32[N]) { y = sum(a, M) }"
    text = words(explain(evtc, program, "M=4096", "N=4096"))
    assert "Memory runs across the rows, along N" in text
    assert "A team has 32 threads, so a block has room for 64 rows" in text


@pytest.mark.parametrize(
    ("statement", "sizes", "team"),
    [
        ("", "M=70 N=4096", 256),
        ("", "M=70000 N=4096", 4096 // 8 // 8),
        ("invariant(M);", "M=70 N=4096", 4096 // 8 // 8),
        ("", "M=70000 N=1025", 64),  # 129 chunks, of which a trip has only 4
    ],
)
def test_a_team_is_as_large_as_the_launcher_makes_it(evtc, statement, sizes, team):
    program = f"kernel k(a: bf16[M, N] align(8)) -> (y: f32[M]) {{ {statement} y = sum(a, N) }}"
    text = words(explain(evtc, program, *sizes.split()))
    assert f"a chunk has 8 elements. A team has {team} threads" in text
    assert "narrow form" not in text


def test_parts_are_combined_once_however_many_launches_need_the_result(evtc):
    text = words(explain(evtc, example("cross_entropy").read_text(), "M=300", "V=900", "K=64"))
    assert re.findall(r"launch (\d) combines them", text) == ["2", "2", "2"]


def test_sizes_come_from_wherever_a_run_takes_them(evtc):
    np.save("x.npy", np.zeros((24, 40), np.float32))
    given = evtc("explain", "k.evt", "M=24", "N=56", "K=40").stdout
    assert given.startswith("lin at M=24 K=40 N=56\n")
    assert evtc("explain", "k.evt", "x=x.npy", "N=56").stdout == given
    for options in ["-DM=24 -DN=56 -DK=40", "--example x=24,40:40,1 --example w=56,40:40,1"]:
        assert traffic(evtc("explain", "k.evt", *options.split()).stdout) == traffic(given)
    assert "These need sizes" in evtc("explain", "k.evt").stdout


@pytest.mark.parametrize("sizes", ["M=0 N=5 K=5", "M=5 N=5 K=0", "M=2147483647 N=2147483647 K=9"])
def test_empty_and_vast_sizes(evtc, sizes):
    text = evtc("explain", "k.evt", *sizes.split()).stdout
    assert not re.search(r"\b(nan|inf)\b", text)
    assert ("nothing to multiply" in text) == ("but skips" in text) == ("=0" in sizes)


def test_a_long_kernel_has_a_short_tree(evtc):
    steps = "\n".join(f"v{i + 1} = v{i} * b + {i}" for i in range(400))
    head = "kernel k(x: bf16[M, K], w: bf16[N, K], b: f32[N]) -> (y: f32[M, N])"
    program = f"{head} {{ v0 = x @ w\n{steps}\ny = v400; schedule {{}} }}"
    text = explain(evtc, program)
    tree = section(text, "The visitor tree")
    assert "too many to draw" in explain(evtc, program, "--html")
    assert "more are left out" in tree and max(map(len, tree.splitlines())) <= 100


def test_one_kernel_of_a_file_is_explained_and_its_source_is_kept(evtc):
    source = Path("k.evt").read_text()
    Path("k.evt").write_text(source + source.splitlines()[1].replace("lin", "other"))
    assert "choose one of lin and other" in evtc("explain", "k.evt", status=2).stderr
    assert evtc("explain", "k.evt", "--kernel", "other", "-o", "k.txt").stdout == ""
    assert Path("k.txt").read_text().startswith("other\n")
    assert "also an input" in evtc("explain", "k.evt", "--kernel=lin", "-ok.evt", status=1).stderr


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ends_its_last_line", [True, False])
def test_the_page_lists_every_line_however_lines_end(evtc, ending, ends_its_last_line):
    lines = (ROOT / "examples/linear_gelu.evt").read_text().splitlines()
    Path("k.evt").write_bytes((ending.join(lines) + ending * ends_its_last_line).encode())
    page = evtc("explain", "k.evt", "--html").stdout
    listed = re.findall(r'<div data-n="(\d+)" data-span="[\d-]+">(.*)</div>', page)
    texts = [(int(n), html.unescape(re.sub(r"<[^>]*>", "", text))) for n, text in listed]
    assert texts == list(enumerate(lines, 1))


def test_an_epilogue_that_waits_for_its_matrices_is_hidden_by_pingpong(evtc):
    """A larger, cooperative tile would leave the tensor cores idle until a and b had come."""
    Path("k.evt").write_text(
        """kernel f(x: bf16[M, K], w: bf16[N, K], a: bf16[M, N], b: bf16[M, N])
            -> (y: bf16[M, N], z: bf16[M, N]) { h = x @ w; y = h * a + b; z = h * b }"""
    )
    assert "; pingpong;" in evtc("explain", "k.evt").stdout


def test_each_arrival_on_a_spread_rows_barrier_has_its_own_reason(evtc):
    text = words(explain(evtc, ROOT / "tests/bench/kernels/post_norm_768.evt"))
    assert "mbar_expect(delivered) Announces the bytes that the other blocks will send." in text
    assert "mbar_arrive_remote(delivered) Tells another block that its earlier messages" in text


# ---- Indexing ----

LOOKUP = "kernel k(token: i32[M], table: bf16[V, D]) -> (y: bf16[M, D]) { y = table[V=token] }"
LOOKUP_GRADIENT = """kernel k(dy: bf16[M, D], token: i32[M]) -> (dw: f32[V, D]) {
  dw = sum(dy, M, V=token)
}"""
SHIFT = """kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) {
  y = x[M=index(M) - 1] @ w
}"""
SEGMENTS = """kernel k(x: bf16[M, K], ends: i32[E], w: bf16[E, N, K]) -> (y: bf16[M, N]) {
  y = x @ w[E=segment(ends, M)]
}"""
PICKING = "kernel k(x: bf16[M, K], w: bf16[N, K], e: bf16[E, N, K], g: i32[M])"


@pytest.mark.parametrize(
    "program",
    [LOOKUP, LOOKUP_GRADIENT, SHIFT, SEGMENTS, example("expert_gradient")],
    ids=["lookup", "lookup_gradient", "shift", "segments", "expert_gradient"],
)
def test_indices_are_explained_at_any_sizes(evtc, program):
    names = [size.split("=")[0] for size in sizes_of(evtc, program)]
    choices = [[f"{name}={size}" for name in names] for size in (1, 2**31 - 1)]
    choices += [[f"{name}={40 * (name != empty)}" for name in names] for empty in names]
    for sizes in [[], *choices]:
        text = explain(evtc, program, *sizes)
        assert not re.search(r"\(null\)|\b(nan|inf)\b|launch *$|when :|one accumulator", text, re.M)
        assert ("The roofline" in text) == bool(sizes) and "Never read" not in text


@pytest.mark.parametrize("m", [100, 9000])
def test_a_lookup_reads_only_the_rows_that_it_picks(evtc, m):
    v, d = 5000, 64
    fused, unfused = traffic(explain(evtc, LOOKUP, f"M={m}", f"V={v}", f"D={d}"))
    assert fused["table"] == (2 * min(m, v) * d, 0) and fused["token"] == (4 * m, 0)
    assert unfused["table[V=token]"] == fused["in all"] == (2 * min(m, v) * d + 4 * m, 2 * m * d)


def test_a_sum_by_group_reads_each_term_once(evtc):
    m, v, d = 1000, 5000, 64
    text = explain(evtc, LOOKUP_GRADIENT, f"M={m}", f"V={v}", f"D={d}")
    fused, unfused = traffic(text)
    assert fused["dy"] == (2 * m * d, 0) and fused["dw"] == (0, 4 * v * d)
    assert list(unfused.values()) == [(2 * m * d + 4 * m, 4 * v * d)] * 2
    assert "with no atomics" in words(section(text, "The sort")) and "1 member 1 " in words(text)


def test_a_scatter_writes_only_the_rows_that_it_names(evtc):
    sizes = ["T=10", "K=64", "H=2", "G=3", "L=500", "Page=100"]
    text = explain(evtc, example("decode_qkv"), *sizes)
    fused, _ = traffic(text)
    assert fused["keys"] == (0, 2 * 10 * 3 * 128) and fused["slot"] == (4 * 10, 0)
    assert "store keys[Page=slot // S, S=slot % S, P=1] bf16[Page, S, G, D]" in words(text)
    assert "`position` and `slot`: An index" in text
    tensors = words(evtc(example("decode_qkv"), "--dump=tensors").stdout)
    assert tensors.count(", scattered") == tensors.count(", by index") == 2


@pytest.mark.parametrize(("t", "unit"), [(4096, 128), (2, 32)])
def test_the_counts_of_a_mixture_of_experts(evtc, t, unit):
    a, d, i, e = 8, 2048, 768, 128
    rows_, sizes = t * a, [f"T={t}", f"A={a}", f"D={d}", f"I={i}", f"E={e}"]
    text = explain(evtc, example("experts"), *sizes)
    fused, unfused = traffic(text)
    assert fused["up"] == (2 * min(e, rows_) * 2 * i * d, 0) and fused["x"] == (2 * t * d, 0)
    assert unfused["x @ up[E=choice]"][0] == fused["up"][0] + 2 * rows_ * d + 4 * rows_
    moves = [name for name in unfused if name.startswith("(")]
    assert moves == ["(sort by E)", "(x into order)", "(its rows back in order)"]

    fewest = math.ceil(rows_ / unit)
    most = min(rows_, fewest + e)
    story = words(section(text, "The sort"))
    assert f"blocks of {unit}," in story and re.search(f"least {fewest} .* most {most}\\.", story)
    flop = [
        float(value) * {"M": 1e6, "G": 1e9}[prefix]
        for value, prefix in re.findall(r"([\d.]+) (.)FLOP", story)
    ]
    assert flop == pytest.approx([6 * n * d * i for n in (rows_, most * unit)], rel=0.005)
    assert words(text).count("That is an upper bound") == 2 and "when T x A < 32 x E" in text
    assert "tallies" not in text.split("The workspace\n")[1].split("The roofline")[0]


def test_a_product_summed_by_group_counts_each_term_once(evtc):
    text = explain(evtc, example("expert_gradient"), "T=1000", "A=2", "D=512", "I=256", "E=10")
    assert words(text).count("524 MFLOP") == 3  # as written, as sorted, and in the roofline
    assert "as long as its group" in words(section(text, "The waves"))


def test_the_einsums_of_picked_weights_and_of_groups(evtc):
    text = explain(
        evtc,
        """kernel k(x: bf16[T, K], w: bf16[N, E, K], dy: bf16[T, A, N], g: i32[T, A])
               -> (y: f32[T, A, N], dw: f32[K, N, E]) {
             y = x @ w[E=g]; dw = dot(x, dy, T, A, E=g) }""",
    )
    random = np.random.default_rng(1)
    x, w, dy, g = (random.integers(0, 3, s) for s in [(6, 5), (7, 3, 5), (6, 2, 7), (6, 2)])
    picked, grouped = re.findall(r'einsum\("(.*)"', text)
    y, dw = np.zeros((6, 7, 2)), np.zeros((5, 7, 3))
    for t, a in np.ndindex(g.shape):
        y[t, :, a] = w[:, g[t, a]] @ x[t]
        dw[:, :, g[t, a]] += np.outer(x[t], dy[t, a])
    assert np.array_equal(np.einsum(picked, x, w[:, g]), y)
    assert np.array_equal(np.einsum(grouped, x, dy, g[..., None] == np.arange(3)), dw)


def test_segments_are_not_moved(evtc):
    text = explain(evtc, SEGMENTS)
    story = words(section(text, "The sort"))
    assert "lie in order already" in story and "min(M, ceil(M / 128) + E) blocks" in story
    fused, unfused = traffic(explain(evtc, SEGMENTS, "M=1000", "K=64", "N=72", "E=5"))
    assert set(fused) == {"x", "ends", "w", "y", "the sort's tables", "in all"}
    assert list(unfused) == ["segment(ends, M)", "x @ w[E=segment(ends, M)]", "in all"]


@pytest.mark.parametrize(
    ("result", "value", "phrase"),
    [
        ("M, N", "x[M=g] @ w", "holds `x[M=g]`. It is an operand of a matmul, and an index picks"),
        ("M, N", "(x @ w)[M=g]", "An index picks from it"),
        ("M, K", "w[N=argmax(x @ w, N)]", "holds `argmax(x @ w, N)`. It is an index that"),
        ("N", "sum(x @ e[E=g], M)", "sorted by group. It is computed in sorted order"),
        ("M, A=2", "argtop(x @ w, N, A)", "holds terms of `argtop(x @ w, N, A)`"),
    ],
)
def test_a_cut_for_an_index_has_its_reason(evtc, result, value, phrase):
    text = explain(evtc, f"{PICKING} -> (y: f32[{result}]) {{ y = {value} }}")
    assert phrase in words(section(text, "The workspace"))


@pytest.mark.parametrize("rows_", [20, 4096])
@pytest.mark.parametrize("name", ["segments", "expert_gradient", "grouped_fp8"])
def test_the_schedule_of_sorted_rows_can_be_pasted_back(evtc, name, rows_):
    program = SEGMENTS if name == "segments" else example(name).read_text()
    sizes = [
        f"{size[0]}={rows_ if size[0] in 'MT' else 8 if size[0] in 'ABE' else 512}"
        for size in sizes_of(evtc, program)
    ]
    block, directives = re.search(r"(schedule { (.*) })", explain(evtc, program, *sizes)).groups()
    pasted = program.replace("\n}", f"\n{block}\n}}")
    assert directives in evtc("-", "--dump=plan", input=pasted).stdout


def test_a_run_lists_many_launches_on_short_lines(evtc):
    arguments = [example("expert_gradient"), "T=9", "A=2", "D=16", "I=8", "E=3"]
    report = evtc("run", *arguments, "--on", "sim").stdout
    listed = re.search(r"^launched these.*\n((?:  .*\n)+)", report, re.MULTILINE)[1]
    assert words(listed).split(", ") == launches(explain(evtc, *arguments))
    assert max(map(len, listed.splitlines())) <= 100


SORT_BESIDE_PARTS = """kernel k(x: bf16[M, K], w: bf16[N, K], ends: i32[E], e: bf16[E, L, N])
    -> (y: f32[M, L]) {
  h = bf16(x * 2) @ w
  y = bf16(h / max(h, M, N)) @ e[E=segment(ends, M)]
}"""
PICKED_AND_UNFUSED = """kernel k(x: bf16[M, K], w: bf16[H=15, D=17, K], g: i32[M])
    -> (y: f32[M, H, D], z: f32[M, H, D]) {
  h = x @ w
  y = h - mean(h, H, D)
  z = h[M=g]
}"""


@pytest.mark.parametrize("program", [SORT_BESIDE_PARTS, PICKED_AND_UNFUSED], ids=["sort", "pick"])
def test_an_array_is_read_only_after_the_launch_that_writes_it(evtc, program):
    text = section(explain(evtc, program), "The workspace")
    arrays = [row[-2:] for row in rows(text)[1:] if row[0] != "the sort's tables"]
    for writers, readers in ([re.findall(r"\d+", cell) for cell in array] for array in arrays):
        assert max(map(int, writers)) < min(map(int, readers))
    assert arrays
