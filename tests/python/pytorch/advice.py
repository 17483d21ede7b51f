"""Takes the fixes that evtc prints for lines of NumPy or PyTorch, and runs what comes of them."""

import re
import subprocess
from dataclasses import dataclass

import numpy as np

from evtc._program import EVTC

# No two are equal, so a result's shape says which dimensions it has.
SIZES = {"B": 3, "P": 2, "K": 16, "M": 40, "N": 41}
DTYPES = {"float32": "f32", "int32": "i32", "int64": "i64", "uint8": "u8", "bool": "bool"}

# evtc lists 20 errors of a file, and takes 128 tensors in a kernel.
KERNELS_A_FILE, OUTPUTS_A_KERNEL, PRODUCTS_A_KERNEL = 5, 90, 8


@dataclass
class Advice:
    """Statements that end by assigning `out`, as far as the fixes took them."""

    lines: list[str]
    errors: str = "not yet compiled"

    @property
    def value(self):
        return self.lines[-1].removeprefix("out = ")


def batches(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def tensor_type(dtype, shape):
    names = {size: name for name, size in SIZES.items()}
    return f"{dtype}[{', '.join(f'{names[size]}={size}' for size in shape)}]"


def kernel(name, inputs, operands, outputs, lines):
    """A kernel needs a product, so it gets one that has nothing to do with the rest."""
    used = set(re.findall(r"\w+", " ".join(lines))) | {"tame"}
    declared = [
        f"{key}: {tensor_type('bf16' if key in operands else DTYPES[a.dtype.name], a.shape)}"
        for key, a in inputs.items()
        if key in used
    ]
    heading = (
        f"kernel {name}({', '.join(declared)}, left: bf16[I=1, L=16], right: bf16[J=1, L]) "
        f"-> ({', '.join(['aside: f32[I, J]', *outputs])}) {{ aside = left @ right"
    )
    return [heading, *lines, "schedule {} }"], [key for key in inputs if key in used]


def take_first_fixes(batch, inputs, operands):
    """One round. Gives those that changed."""
    source, owners = ["kernel spares_the_code_generator() -> () {}"], [None]
    for number, advice in enumerate(batch):
        lines, _ = kernel(f"k{number}", inputs, operands, [], advice.lines)
        source += lines
        owners += [(advice, place - 1) for place in range(len(lines))]
        advice.errors = ""
    report = subprocess.run(
        [EVTC, "-"], input="\n".join(source), capture_output=True, text=True, check=False
    ).stderr
    assert "has no output" in report and "left out" not in report, report
    changed = {}
    for message in re.split(r"(?m)^(?=<stdin>:\d+:\d+: error)", report)[2:]:
        advice, place = owners[int(message.split(":")[1]) - 1]
        advice.errors += message
        fix = re.search(r"(?m)^  fix \| (.*)", message)
        if fix and id(advice) not in changed:
            advice.lines[place] = fix[1]
            changed[id(advice)] = advice
    return list(changed.values())


def mend(programs, inputs, operands):
    """For each list of lines, what is left once every fix has been taken."""
    waiting = advice = [Advice(list(lines)) for lines in programs]
    for _ in range(10):
        files = batches(waiting, KERNELS_A_FILE)
        waiting = [a for batch in files for a in take_first_fixes(batch, inputs, operands)]
    assert not waiting, f"the fixes of {waiting[0]} go round in circles"
    return advice


def simulate_together(jobs, inputs, operands, folder):
    outputs, body = [], []
    for number, (lines, dtype, shape) in enumerate(jobs):
        assigned = "|".join(line.split(" = ")[0] for line in lines)
        body += [re.sub(rf"\b({assigned})\b(?!\()", rf"\1_{number}", line) for line in lines]
        outputs.append(f"out_{number}: {tensor_type(dtype, shape)}")
    source, used = kernel("all", inputs, operands, outputs, body)
    (folder / "all.evt").write_text("\n".join(source))
    names = [f"out_{number}" for number in range(len(jobs))]
    files = [f"{name}={name}.npy" for name in [*used, "left", "right", *names]]
    command = [EVTC, "run", "all.evt", "--on", "sim", "--check=none", *files]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    return {job: np.load(folder / f"{name}.npy") for job, name in zip(jobs, names, strict=True)}


def simulate(jobs, inputs, operands, folder):
    """The `out` of each (lines, dtype, shape), on the simulator: float64 would hide instability."""
    for name, array in (inputs | {"left": np.ones((1, 16)), "right": np.ones((1, 16))}).items():
        np.save(folder / f"{name}.npy", array)
    products = [job for job in jobs if re.search(r"@|dot\(", " ".join(job[0]))]
    others = [job for job in jobs if job not in products]
    results = {}
    for batch in [*batches(products, PRODUCTS_A_KERNEL), *batches(others, OUTPUTS_A_KERNEL)]:
        results |= simulate_together(batch, inputs, operands, folder)
    return results
