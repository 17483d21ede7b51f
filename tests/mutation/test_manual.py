"""The example of docs/simulator.md prints what the page says."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def without_numbers(text):
    """Lines and offsets move with every change to the compiler."""
    return re.sub(r"\d+", "N", text)


def test_deleting_the_proxy_fences_gives_the_documented_report(tmp_path):
    page = (ROOT / "docs/simulator.md").read_text()
    commands, report = re.search(r"```sh\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{os.environ.get('EVT_BUILD', ROOT / 'build')}:{os.environ['PATH']}"
    run = subprocess.run(
        ["sh", "-ec", commands],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert without_numbers(report) in without_numbers(run.stderr)
