"""Each test runs the built evtc in a folder of its own, which starts with k.evt."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("EVT_BUILD", "build")

LINEAR = """const C = 0
kernel lin(x: bf16[M, K], w: bf16[N, K], b: f32[N]) -> (y: f32[M, N]) { y = x @ w + b + C }
"""


class Command:
    root = ROOT
    build = BUILD

    def __init__(self):
        self.program = BUILD / "evtc"

    def __call__(self, *args, status=0, env=None, **options):
        options.setdefault("stdout", subprocess.PIPE)
        result = subprocess.run(
            [self.program, *args],
            env=os.environ | (env or {}),
            stderr=subprocess.PIPE,
            text=True,
            timeout=300,
            check=False,
            **options,
        )
        assert result.returncode == status, result.stderr
        return result


@pytest.fixture
def evtc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.evt").write_text(LINEAR)
    return Command()
