"""A kernel and what `evtc grad` makes of it, and the two ways to hold those to autograd."""

import json
import os
import subprocess
from collections import namedtuple
from pathlib import Path

import numpy as np
import torch
from dtypes import FLOATS, rounded
from in_pytorch import AS_WRITTEN, EXACT, NOISY, Evaluation
from parsing import parse

ROOT = Path(__file__).parents[2]
EVTC = Path(os.environ.get("EVT_BUILD", ROOT / "build")) / "evtc"

Tensor = namedtuple("Tensor", "name dtype dims by_value is_sparse")
Kernel = namedtuple("Kernel", "name file items statements dims inputs outputs")  # dims: fixed sizes


def attempt(*arguments):
    return subprocess.run([EVTC, *arguments], capture_output=True, text=True, check=False)


def evtc(*arguments):
    result = attempt(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def kernels_of(file, *options):
    """This compiles them too."""
    items, bodies = parse(Path(file).read_text())
    for line in evtc(file, "--single", "--dump=interface", *options).splitlines():
        interface = json.loads(line)
        sizes, inputs, outputs = {}, [], []
        for field in interface["fields"]:
            if field["role"] == "size":
                sizes[field["of"]] = field.get("fixed")
            if "dtype" in field:
                tensor = Tensor(
                    *[field["of"], field["dtype"], field.get("dims", [])],
                    *[field["role"] == "scalar", field.get("sparse")],
                )
                (outputs if field["role"] == "output" else inputs).append(tensor)
        name = interface["kernel"]
        yield Kernel(name, file, items, bodies[name], sizes, inputs, outputs)


def as_tensor(values):
    return torch.from_numpy(np.array(values, np.float64))


def sizes_from(kernel, inputs, known):
    """Those of the source's dimensions are known. An alias has its size from a tensor."""
    given = {d: n for t in kernel.inputs for d, n in zip(t.dims, inputs[t.name].shape, strict=True)}
    return known | given


def in_float64(kernel, inputs, sizes, rounding=EXACT):
    return Evaluation(kernel.items, kernel, sizes_from(kernel, inputs, sizes), rounding).outputs(
        inputs
    )


def run_on(machine, *options):
    """The reference rounds where the kernel's casts and stores do, and nowhere else."""

    def run(kernel, inputs, sizes):
        words = [f"{d}={sizes[d]}" for d, fixed in kernel.dims.items() if d in sizes and not fixed]
        for tensor in kernel.inputs:
            np.save(f"in_{tensor.name}.npy", inputs[tensor.name].numpy())
            words.append(f"{tensor.name}=in_{tensor.name}.npy")
        words += [f"{tensor.name}=out_{tensor.name}.npy" for tensor in kernel.outputs]
        evtc("run", kernel.file, "--kernel", kernel.name, "--on", machine, *options, *words)
        return {t.name: as_tensor(np.load(f"out_{t.name}.npy")) for t in kernel.outputs}

    return run


class Training:
    def __init__(self, source, sizes, *options, defines=(), target="sm_90a"):
        Path("k.evt").write_text(source)
        (self.source,) = kernels_of("k.evt", *defines, "--target", target)
        asked = ["k.evt", *options, *defines, "--target", target]
        self.roles = json.loads(evtc("grad", *asked, "-o", "grad.evt", "--dump=interface"))
        self.text = Path("grad.evt").read_text()
        self.forward, self.backward = kernels_of("grad.evt", "--target", target)
        of = [option[5:].split(",") for option in options if option.startswith("--of=")]
        self.asked_of = of[0] if of else [tensor.name for tensor in self.source.outputs]
        fixed = {dim: size for dim, size in self.source.dims.items() if size is not None}
        self.sizes = {dim: sizes.get(dim, 5) for dim in self.source.dims} | fixed

    def ports(self, kernel, side, role):
        return {
            port["name"]: port["of"] for port in self.roles[kernel][side] if port["role"] == role
        }

    def shape(self, tensor):
        return [self.sizes[dim] for dim in tensor.dims]

    def random_gradients(self, seed=0):
        """For every float output, in values that each 16-bit dtype holds."""
        random = np.random.default_rng(seed)
        return {
            t.name: as_tensor(np.rint(random.normal(size=self.shape(t)) * 16) / 16)
            for t in self.source.outputs
            if t.dtype in FLOATS and t.name in self.asked_of
        }

    def step(self, inputs, gradients, run):
        """The outputs and the inputs' gradients, by the source's names."""
        names = self.ports("forward", "inputs", "input")
        results = run(self.forward, {name: inputs[of] for name, of in names.items()}, self.sizes)
        results = {port["of"]: results[port["name"]] for port in self.roles["forward"]["outputs"]}
        having = {"input": inputs, "output": results, "saved": results, "gradient": gradients}
        taken = {p["name"]: having[p["role"]][p["of"]] for p in self.roles["backward"]["inputs"]}
        found = run(self.backward, taken, self.sizes)
        names = self.ports("backward", "outputs", "gradient")
        return results, {of: found[name] for name, of in names.items()}

    def autograd(self, inputs, gradients, rounding):
        wanted = self.ports("backward", "outputs", "gradient").values()
        leaves = {name: inputs[name].clone().requires_grad_() for name in wanted}
        outputs = in_float64(self.source, inputs | leaves, self.sizes, rounding)
        reached = [name for name in gradients if outputs[name].requires_grad]
        torch.autograd.backward([outputs[n] for n in reached], [gradients[n] for n in reached])
        found = {n: torch.zeros_like(t) if t.grad is None else t.grad for n, t in leaves.items()}
        return {name: array.detach() for name, array in outputs.items()}, found

    def check_formulas(self, inputs, gradients):
        """Evaluates the printed kernels in float64 too, with no rounding on either side.

        Where autograd's gradient is not finite, evt's may be anything. Returns the number of
        elements that were compared and are not 0."""
        outputs, expected = self.autograd(inputs, gradients, EXACT)
        results, found = self.step(inputs, gradients, in_float64)
        for name, array in outputs.items():
            torch.testing.assert_close(results[name], array, rtol=0, atol=0, equal_nan=True)
        noise = None
        for name, array in expected.items():
            counts = array.isfinite()
            if not counts.any():
                continue
            error = (found[name] - array)[counts].abs().max()
            allowed = 1e-8 * array[counts].abs().max() + 1e-11
            if not error <= allowed:  # it may be what is left of terms that cancel
                noise = noise or self.noise(inputs, gradients, expected)
                allowed += 1e-7 * noise[name]
            assert error <= allowed, f"d{name} is off by {error:g}, beyond {allowed:g}\n{self.text}"
        return sum(int((array.isfinite() & (array != 0)).sum()) for array in expected.values())

    def noise(self, inputs, gradients, expected):
        torch.manual_seed(0)
        _, noisy = self.autograd(inputs, gradients, NOISY)
        return {n: (noisy[n] - array).nan_to_num(0, 0, 0).norm() for n, array in expected.items()}

    def check_kernels(self, inputs, gradients, run):
        """Runs the printed kernels. Each gradient's error, as a norm, may be 2^-7 of the gradient,
        and four times what matmuls in bf16 cause in PyTorch."""
        _, expected = self.autograd(inputs, gradients, AS_WRITTEN)
        _, found = self.step(inputs, gradients, run)
        noise = self.noise(inputs, gradients, expected)
        for name, array in expected.items():
            error, allowed = (found[name] - array).norm(), 2.0**-7 * array.norm() + 4 * noise[name]
            assert error <= allowed, f"d{name} is off by {error:g}, beyond {allowed:g}\n{self.text}"


def plausible_inputs(training, seed=0):
    """Matmuls of order 1, positive scales, and indices of which a few are out of range."""
    random, inputs = np.random.default_rng(seed), {}
    for tensor in training.source.inputs:
        shape = training.shape(tensor)
        if tensor.dtype == "bool":
            values = random.random(shape) < 0.7
        elif tensor.dtype not in FLOATS:
            values = random.integers(-1, 4, shape)
        elif tensor.dtype in ("f32", "e8m0"):
            values = random.uniform(0.5, 1.5, shape)
        else:
            values = random.normal(size=shape) * (0.3 if tensor.dtype != "e2m1" else 1)
        if tensor.is_sparse:
            values = values * (np.arange(shape[-1]) % 2)
        inputs[tensor.name] = as_tensor(rounded(tensor.dtype, values))
    return inputs
