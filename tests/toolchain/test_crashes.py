"""`evtc run` explains a crash in the plain C of an edited kernel."""

import os
from pathlib import Path

import pytest
from tools import EVTC, LINEAR_GELU, attempt, run

HELPERS = """#include <stdlib.h>
static volatile int zero, seven = 7;
static int descend(int depth) {
    volatile char frame[256] = {0};
    return depth < 0 ? 0 : descend(depth + 1) + frame[zero];
}
"""


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        pytest.param(
            "zero = seven / zero;",
            "an integer division by zero",
            marks=pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86 traps it"),
        ),
        ("volatile int few[4]; for (int i = 0; seven; i++) few[i] = -1;", "an array overrun"),
        ("zero = descend(0);", "recursion"),
        ("__builtin_trap();", "a trap"),
        ("abort();", "an abort"),
    ],
)
def test_a_crash_is_named_and_leaves_no_files(statement, words):
    code = run(EVTC, LINEAR_GELU)
    start = code.index("{\n", code.index("EVT_KERNEL(")) + 2
    Path("edited.cu").write_text(f"{HELPERS}{code[:start]}{statement}\n{code[start:]}")
    os.mkdir("tmp")
    arguments = ["--on", "sim", "--cu", "edited.cu", "M=8", "N=8", "K=8", "y=y.npy"]
    result = attempt(EVTC, "run", LINEAR_GELU, *arguments, env={"TMPDIR": "tmp"})
    *_, message = result.stdout.splitlines()
    assert result.returncode == 1
    assert message.startswith("evtc: error: the code in 'edited.cu' crashed") and words in message
    assert sorted(map(str, Path().rglob("*"))) == ["edited.cu", "tmp"]
