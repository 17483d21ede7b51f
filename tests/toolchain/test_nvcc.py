"""What nvcc says of generated code, and the machine code that it makes."""

import os
import re
import shutil
import statistics
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from tools import (
    BENCHMARKS,
    BUILD,
    EVTC,
    EXAMPLES,
    GENCODE,
    INCLUDE,
    LINEAR_GELU,
    NVCC,
    ROOT,
    attempt,
    needs_nvcc,
    options_of,
    relative,
    run,
    translate,
)

pytestmark = needs_nvcc

PLAIN = ROOT / "tests/bench/kernels/plain.evt"
SCHEDULES = sorted(ROOT.glob("tests/mutation/kernels/*.evt"))
FOR_HOPPER = [p for p in EXAMPLES + BENCHMARKS + SCHEDULES if "sm_80" not in options_of(p)]

# A hand-written kernel's, with the same tile and roles, under nvcc 13.0.
HAND_WRITTEN_PRODUCER_LOOP = 28
# What that has no need of: a warp elects a lane (4), which first awaits earlier kernels (3).
ELECTING_AND_AWAITING = 7

TOOL_PATH = f"{os.environ['PATH']}:{BUILD}/cuda-tools/bin"
needs_disassembler = pytest.mark.skipif(
    not all(shutil.which(tool, path=TOOL_PATH) for tool in ("cuobjdump", "nvdisasm")),
    reason="cuobjdump or nvdisasm is missing; `make setup` installs them if it finds micromamba",
)


@dataclass
class Compiled:
    log: str
    binary: Path


@cache
def compile_cuda(code, gencode=GENCODE):
    Path("k.cu").write_text(code)
    flags = [gencode, INCLUDE, "-Xptxas", "-v", "-Xcompiler", "-Wall,-Wextra"]
    return Compiled(run(*NVCC, *flags, "-c", "k.cu", "-o", "k.o"), Path("k.o").resolve())


def edited(program, pattern, replacement):
    code, count = re.subn(pattern, replacement, translate(program))
    assert count
    return code


# ---- Messages ----


def complaints(log):
    pattern = r"warning|\b[1-9]\d* bytes (stack frame|spill)|\bC75\d\d\b"
    return [line for line in log.splitlines() if re.search(pattern, line, re.IGNORECASE)]


@pytest.mark.parametrize("program", EXAMPLES + BENCHMARKS, ids=relative)
@pytest.mark.slow
def test_nvcc_has_no_complaint(program):
    log = compile_cuda(translate(program)).log
    assert "bytes stack frame" in log
    assert complaints(log) == []


@pytest.mark.parametrize(
    "rows, cols, consumers",
    [
        (128, 208, "pingpong"),
        (256, 104, "pingpong"),
        (256, 208, "cooperative"),
        (192, 200, "cooperative"),
    ],
)
def test_the_widest_tile_that_is_accepted_builds_cleanly(rows, cols, consumers):
    for name, width in (("widest.evt", cols), ("wider.evt", cols + 8)):
        Path(name).write_text(
            "kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) {\n"
            f"  y = x @ w; schedule {{ tile(M={rows}, N={width}); {consumers} }}\n}}\n"
        )
    assert complaints(compile_cuda(run(EVTC, "widest.evt")).log) == []
    assert "registers" in attempt(EVTC, "wider.evt").stdout


@pytest.mark.slow
def test_too_few_registers_draw_complaints():
    """This is also why the mutation test lets a dropped registers_acquire survive."""
    log = compile_cuda(edited(PLAIN, r"registers_acquire\(\d+\);", "(void)0;")).log
    found = "\n".join(complaints(log))
    assert "bytes spill" in found and "(C75" in found


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
def test_another_architecture_stops_with_one_error_naming_sm_90a(arch):
    run(EVTC, LINEAR_GELU, "-o", "k.cu")
    result = attempt(*NVCC, f"-arch={arch}", INCLUDE, "-c", "k.cu")
    (error,) = re.findall(r"(?:error:|error +:|fatal +:).*", result.stdout)
    assert result.returncode != 0 and "sm_90a" in error


@pytest.mark.slow
def test_plain_arch_sm_90a_builds_silently():
    run(EVTC, LINEAR_GELU, "-o", "k.cu")
    assert run(*NVCC, "-arch=sm_90a", INCLUDE, "-c", "k.cu") == ""


# ---- The sm_80 target ----


def gencode_for(sm):
    if f"sm_{sm}" not in run(*NVCC, "--list-gpu-code").split():
        pytest.skip(f"this nvcc does not know sm_{sm}")
    return f"-gencode=arch=compute_{sm},code=sm_{sm}"


# Each example stands for a kind of main loop or epilogue.
@pytest.mark.parametrize(
    "example, sm",
    [
        ("linear_gelu", 80),
        ("int8_zero_point", 80),
        ("qk_norm", 86),
        ("odd_vocabulary", 86),
        ("int4_linear", 86),
        ("fp8_blockwise", 89),
        ("swiglu", 89),
        ("fp8_requant", 120),
        ("cross_entropy", 120),
    ],
)
def test_the_sm_80_target_builds_cleanly(example, sm):
    code = translate(ROOT / f"examples/{example}.evt", "--target", "sm_80")
    log = compile_cuda(code, gencode_for(sm)).log
    assert "bytes stack frame" in log
    assert complaints(log) == []


@pytest.mark.parametrize(
    "example, sm, least", [("fp8_rowwise", 86, 89), ("swiglu_to_fp8", 80, 89), ("gemm", 75, 80)]
)
def test_too_old_an_architecture_stops_with_one_error_naming_the_least(example, sm, least):
    run(EVTC, ROOT / f"examples/{example}.evt", "--target", "sm_80", "-o", "k.cu")
    result = attempt(*NVCC, gencode_for(sm), INCLUDE, "-c", "k.cu")
    (error,) = re.findall(r"(?:error:|error +:|fatal +:).*", result.stdout)
    assert result.returncode != 0 and f"sm_{least}" in error


# ---- Machine code ----


@cache
def listings_of(code):
    listing = run("cuobjdump", "-sass", compile_cuda(code).binary, env={"PATH": TOOL_PATH})
    return listing.split("Function :")[1:]


def functions_of(code):
    """Each is a dictionary from address to instruction."""
    return [
        {int(at, 16): text for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?) *;", function)}
        for function in listings_of(code)
    ]


def loops_of(function):
    """For each backward branch, the instructions from its target up to itself."""
    for end, text in function.items():
        if branch := re.search(r"\bBRA\b.* 0x([0-9a-f]+)$", text):
            start = int(branch[1], 16)
            if start <= end:
                yield [function[at] for at in function if start <= at <= end]


def holds(instructions, pattern):
    return any(re.search(pattern, text) for text in instructions)


def serialised_copies(function):
    """A TMA copy runs once per warp. Where ptxas cannot tell that one thread issues it, it wraps
    the copy in a loop that elects each active thread in turn, and repeats while ANY is left."""
    loops = [loop for loop in loops_of(function) if "BRA.U.ANY" in loop[-1]]
    return [loop for loop in loops if holds(loop, "UTMA(LDG|STG)")]


@needs_disassembler
@pytest.mark.parametrize("program", FOR_HOPPER, ids=relative)
@pytest.mark.slow
def test_no_tma_copy_is_serialised(program):
    functions = functions_of(translate(program))
    has_product = "    gemm " in translate(program, "--dump=plan")
    assert any(holds(function.values(), "UTMALDG") for function in functions) == has_product
    assert [loop for function in functions for loop in serialised_copies(function)] == []


@needs_disassembler
@pytest.mark.slow
def test_copies_by_thread_0_are_found_to_be_serialised():
    code = edited(PLAIN, r"elect_one\(\)(?=\) \{\s+const uint32_t full)", "threadIdx.x == 0")
    assert any(serialised_copies(function) for function in functions_of(code))


def loads_that_wait_for_loads(listing):
    """An instruction's second word names the scoreboard that it sets, and those that it awaits."""
    found = re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;.*\n.*0x([0-9a-f]{16})", listing)
    loads = [(text, int(word, 16)) for text, word in found if re.search(r"\bLDG\.", text)]
    assert loads
    return [text for text, word in loads if word >> 52 + (word >> 46 & 7) & 1]


@needs_disassembler
@pytest.mark.parametrize("name", ["int4_linear", "fp8_blockwise"])
@pytest.mark.slow
def test_no_load_of_a_scale_waits_for_the_one_before(name):
    """That would expose the memory's latency in the main loop, and cost up to a quarter."""
    listings = listings_of(translate(ROOT / f"examples/{name}.evt"))
    scaled = [each for each in listings if "GMMA" in each and " LDG." in each]
    assert scaled and [text for each in scaled for text in loads_that_wait_for_loads(each)] == []


@needs_disassembler
def test_the_producers_loop_is_as_short_as_a_hand_written_kernels():
    if "release 13.0," not in run(*NVCC, "--version"):
        pytest.skip("the hand-written kernel's loop was counted under nvcc 13.0")
    (function,) = functions_of(translate(PLAIN, "--single"))
    loops = [loop for loop in loops_of(function) if holds(loop, "UTMALDG")]
    innermost = min((loop for loop in loops if holds(loop, "TRYWAIT")), key=len)
    assert len(innermost) <= HAND_WRITTEN_PRODUCER_LOOP + ELECTING_AND_AWAITING, "\n".join(
        innermost
    )


@needs_disassembler
@pytest.mark.parametrize(
    "value, schedule, sharing",
    [
        ("x @ w", "schedule { tile(M=128, N=128) }", 4),
        ("x @ w", "schedule { tile(M=32, N=128) }", 2),
        ("h", "", 40 / 28),  # whole chunks in pairs; 8 singly in a tail, and 8 if unaligned
    ],
    ids=["epilogue", "swapped", "rows"],
)
def test_neighbours_share_a_call_of_philox(value, schedule, sharing):
    inputs = "h: bf16[M, N]" if value == "h" else "x: bf16[M, K], w: bf16[N, K]"
    Path("k.evt").write_text(
        f"kernel k({inputs}, seed: i64[], p: f32) -> (y: bf16[M, N]) {{\n"
        f"  y = where(uniform(seed, M, N) >= p, {value} * (1 / (1 - p)), 0)\n{schedule}\n}}"
    )
    (function,) = functions_of(translate(Path("k.evt")))
    multiplications, elements, reciprocals = (
        sum(bool(re.search(pattern, text)) for text in function.values())
        for pattern in ("-0x2daee0ad|-0x326172a9", r"FMUL.* 5\.96046\d+e-08", r"MUFU\.RCP ")
    )
    assert 10 < multiplications / elements * sharing <= 20
    assert reciprocals < elements / 2


# ---- The planner's estimate of registers ----


def registers_used(code, name):
    """`ptxas -v` counts those that a thread starts with, so after setmaxnreg the SASS must tell."""
    symbol = rf"_Z\d+{name}_kernel\d"
    (listing,) = [text for text in listings_of(code) if re.match(rf" *{symbol}", text)]
    if "USETMAXREG" in listing:
        return 1 + max(map(int, re.findall(r"\bR(\d+)", listing)))
    return int(re.search(rf"{symbol}.*?Used (\d+) registers", compile_cuda(code).log, re.S)[1])


@needs_disassembler
@pytest.mark.slow
def test_the_estimate_of_registers_is_near_what_ptxas_uses():
    """ptxas takes more than it needs where there is room, so only the median is held close.
    `pytest -rP -k estimate` shows the table."""
    errors = []
    for example in sorted(ROOT.glob("examples/*.evt")):
        plan, code = translate(example, "--dump=plan"), translate(example)
        choices = re.findall(r"gemm \[.*?\] ?(\w*):.*?(\d+) of \d+ reg", plan, re.S)
        if [name for name, _ in choices].count("") != 1:
            continue
        for name, estimate in choices:
            used = registers_used(code, name or plan.split()[1])
            print(f"{example.stem:20} {name:7} estimated {estimate:>3}, used {used:3}")
            errors.append(int(estimate) - used)
    assert statistics.median(map(abs, errors)) <= 16
    assert max(errors) <= 64, "too high an estimate rules out tiles that would fit"
