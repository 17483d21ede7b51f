"""examples/gpt2, end to end. `make test-gpt2` runs this."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "gpt2"
EVTC = ROOT / os.environ.get("EVT_BUILD", "build") / "evtc"


@pytest.fixture(scope="module")
def layer(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of files that fetch.py writes."""
    if converted := os.environ.get("EVT_GPT2_DIR"):
        return Path(converted)
    if not os.environ.get("EVT_GPT2_FETCH"):
        pytest.skip("downloads GPT-2: run `make test-gpt2`, or set EVT_GPT2_DIR")
    folder = tmp_path_factory.mktemp("gpt2")
    subprocess.run([sys.executable, EXAMPLE / "fetch.py", folder], check=True)
    return folder


def compare(layer: Path, y: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, str(EXAMPLE / "compare.py"), str(layer), str(y)]
    return subprocess.run(command, capture_output=True, text=True)


def test_kernel_agrees_with_the_model(layer: Path, tmp_path: Path) -> None:
    y = tmp_path / "y.npy"
    files = [f"{name}={layer / name}.npy" for name in ("x", "w", "bias")]
    on = os.environ.get("EVT_ON", "sim")
    subprocess.run([EVTC, "run", EXAMPLE / "mlp.evt", *files, f"y={y}", "--on", on], check=True)
    comparison = compare(layer, y)
    print(comparison.stdout)
    assert comparison.returncode == 0, comparison.stderr


@pytest.mark.parametrize("factor", [1.05, np.nan])
def test_comparison_notices_one_wrong_element(layer: Path, tmp_path: Path, factor: float) -> None:
    y = np.load(layer / "expected.npy")
    y.flat[y.argmax()] *= factor
    np.save(tmp_path / "y.npy", y)
    comparison = compare(layer, tmp_path / "y.npy")
    assert comparison.returncode == 1
    assert comparison.stderr.startswith(f"1 of {y.size} elements")
