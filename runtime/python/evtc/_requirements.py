"""What the package needs of a machine, checked before anything can fail half way."""

import functools
import json
import platform
import re
from pathlib import Path

from evtc._errors import BuildError

PREFIX = Path(__file__).with_name("prefix")

LEAST_TORCH = "2.10"
LATEST_TORCH_OF_BACKEND = "2.11"  # it uses hooks of Inductor's that are private

REBUILD = "install evtc from its source on this machine"


@functools.cache
def _built_for(part: str) -> str:
    """The least version that the compiled files work with, as the wheel's build found it."""
    return str(json.loads((PREFIX / "requirements.json").read_text())[part])


def _is_older(version: str, least: str) -> bool:
    """By the first two numbers, so that a build from source, such as 2.10.0a0, counts as 2.10."""
    found, wanted = ([int(n) for n in re.findall(r"\d+", text)[:2]] for text in (version, least))
    return found < wanted


def check_glibc() -> None:
    (name, version), least = platform.libc_ver(), _built_for("glibc")
    if least and (name != "glibc" or _is_older(version, least)):
        found = version if name == "glibc" else "another C library"
        problem = f"this wheel of evtc needs glibc {least} or later, and the system has {found}"
        raise BuildError(f"{problem}; {REBUILD}")


def check_toolkit(nvcc: str, banner: str) -> None:
    """`banner` is from --version. nvcc links its own CUDA runtime to the wheel's objects."""
    release, least = re.search(r"release (\d+\.\d+)", banner), _built_for("cuda")
    if release and _is_older(release[1], least):
        problem = f"this wheel of evtc needs CUDA {least} or later, and {nvcc} is of {release[1]}"
        raise BuildError(f"{problem}; name a newer one in NVCC, or {REBUILD}")


def check_torch(version: str) -> None:
    if _is_older(version, LEAST_TORCH):
        raise BuildError(f"evtc needs PyTorch {LEAST_TORCH} or later, and this is {version}")


def check_torch_for_backend(version: str) -> None:
    if _is_older(version, LEAST_TORCH) or _is_older(LATEST_TORCH_OF_BACKEND, version):
        versions = f"PyTorch {LEAST_TORCH} to {LATEST_TORCH_OF_BACKEND}"
        problem = f'backend="evtc" needs {versions}, and this is {version}'
        raise BuildError(f'{problem}; install one of those, or use backend="inductor"')
