"""The programs in docs/cutlass.md."""

import re

import numpy as np
import pytest
from oracle_check import ROOT, assert_agree, evtc, random_values, run

GUIDE = (ROOT / "docs/cutlass.md").read_text()
BLOCKS = re.findall(r"^```evt\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)
PROGRAMS = {re.search(r"^kernel (\w+)", block, re.MULTILINE)[1]: block for block in BLOCKS}


def saved(name, folder):
    path = folder / f"{name}.evt"
    path.write_text(PROGRAMS[name])
    return path


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_compiles_silently(name, tmp_path):
    assert evtc(saved(name, tmp_path), "-o", tmp_path / "k.cu") == ""


def test_top2_softmax_keeps_two_experts_and_their_ties(tmp_path):
    w = random_values((64, 72), seed=1)
    w[40] = w[3]
    path = saved("top2_softmax", tmp_path)
    arguments, results, _ = run(path, tmp_path, {"M": 200, "K": 72}, {"w": w})
    logits = arguments["x"] @ w.T
    best = np.sort(logits)[:, -2:]
    kept = np.exp(logits) * (logits >= best[:, :1])
    assert_agree(results, {"p": kept / np.exp(best).sum(1, keepdims=True)})
