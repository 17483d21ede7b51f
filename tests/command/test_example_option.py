"""What --example says of a tensor, and what it refuses."""

from pathlib import Path

import pytest

PROGRAM = "kernel k(x: {0}[{1}], w: {0}[N, K]) -> (y: f32[{2}]) {{ y = x @ w }}"


@pytest.mark.parametrize(
    ("dtype", "example", "words"),
    [
        ("f16", "128,64:64,1", "row_major align=8 max_alignment=8"),
        ("f16", "128,64:1,128", "col_major align=8 max_alignment=8"),
        ("f16", "128,60:64,1", "row_major align=8 max_alignment=4"),
        ("e4m3", "16,33:33,1", "row_major align=1 max_alignment=1"),
    ],
)
def test_the_dump_shows_what_was_inferred(evtc, dtype, example, words):
    Path("k.evt").write_text(PROGRAM.format(dtype, "M, K", "M, N"))
    dump = evtc("k.evt", "--example", f"x={example}", "--dump=tensors").stdout
    (line,) = [line for line in dump.splitlines() if line.split()[0] == "x:"]
    assert set(words.split()) <= set(line.split())


@pytest.mark.parametrize(
    ("examples", "status", "words"),
    [
        *[
            (text, 2, "NAME=SHAPE:STRIDES[:OFFSET]")
            for text in ("x", "=8:1", "x=8,8", "x=8,:1", "x=8:1:", "x=8:1:2:3", "x=8:1,", "x=a:1")
        ],
        ("x=1,1,1,1,1,1,1,1,1:1", 2, "at most 8 dimensions"),
        ("x=8,8:1", 2, "one stride for each size"),
        ("x=8,8:-8,1", 2, "a stride is from 0"),
        ("x=8,8:99999999999999999999,1", 2, "a stride is from 0"),
        ("x=8,4294967296:8,1", 2, "a size is from 0"),
        ("x=8,8:8,1:-1", 2, "cannot be negative"),
        ("x=8,8:8,1 x=8,8:8,1", 2, "given twice"),
        ("z=8,8:8,1", 1, "no tensor of that name"),
        ("x=8:1", 1, "but x is bf16[M, K]"),
        ("x=128,64:128,2", 1, "shape (128, 64) and strides (128, 2), and so no dimension with"),
        ("y=8,8:0,1", 1, "only an input can have a stride of 0"),
        ("x=8,16:16,1 w=8,32:32,1", 1, "K is 16 in the example of x"),
        ("b=9:1", 1, "N is fixed at 8"),
    ],
)
def test_a_bad_example_is_explained(evtc, examples, status, words):
    options = [f"--example={example}" for example in examples.split()]
    assert words in evtc("k.evt", "-DN=8", *options, status=status).stderr


def test_the_banner_records_the_options_that_made_the_file(evtc):
    options = "-DC=3 --target sm_80 --example x=128,60:64,1:4 --example b=8:1"
    banner = " ".join(evtc("k.evt", *options.split()).stdout.replace("//", "").split())
    assert f"from k.evt {options}." in banner
