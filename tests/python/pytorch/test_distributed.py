"""Kernels and the back end under DDP, FSDP2 and DTensor, with two processes on the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_two_processes_get_the_gradients_of_one(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = []
    try:
        for rank in "01":
            (tmp_path / rank).mkdir()
            command = [
                sys.executable,
                Path(__file__).with_name("ranks.py"),
                rank,
                tmp_path / "meet",
            ]
            ranks.append(subprocess.Popen(command, cwd=rank, env=env, stdout=subprocess.PIPE))
        for process in ranks:
            printed = process.communicate(timeout=600)[0]
            assert process.returncode == 0 and printed.count(b"with_") == 6, printed
    finally:
        for process in ranks:
            process.kill()
