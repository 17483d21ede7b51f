"""Puts the compiler and its runtimes into the wheel, by `make install`, and says what they need."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PREFIX = "runtime/python/evtc/prefix"

OLDEST_CUDA = "12.8"


def glibc_needed(program: Path) -> str:
    """That of its newest symbol, or nothing if it has another C library."""
    minors = [int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", program.read_bytes())]
    return f"2.{max(minors)}" if minors else ""


def cuda_needed() -> str:
    """Objects link only with the Toolkit that made them, or a later one."""
    command = f"{os.environ.get('NVCC') or 'nvcc'} --version"
    banner = subprocess.run(command, shell=True, capture_output=True, text=True, check=False).stdout
    release = re.search(r"release (\d+\.\d+)", banner)
    return release[1] if release else OLDEST_CUDA


class MakeInstall(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        shutil.rmtree(root / PREFIX, ignore_errors=True)
        subprocess.run(["make", "install", f"PREFIX={PREFIX}", "DESTDIR="], cwd=root, check=True)
        glibc = glibc_needed(root / PREFIX / "bin/evtc")
        needs = {"glibc": glibc, "cuda": cuda_needed()}
        (root / PREFIX / "requirements.json").write_text(json.dumps(needs))

        platform = sysconfig.get_platform()
        if glibc:  # pip then refuses the wheel on an older system
            platform = platform.replace("linux", f"manylinux_{glibc}")
        # Nothing in it is an extension module, so one wheel serves every version of Python.
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", platform)
        build_data["pure_python"] = False
        build_data["artifacts"].append(f"/{PREFIX}")
