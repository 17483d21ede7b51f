"""Compiles functions with the back end, and says what it made of them."""

import itertools
import re
from pathlib import Path

import torch
from torch._inductor.compile_fx import compile_fx
from torch.utils._pytree import tree_leaves

from evtc._backend.hooks import with_hooks
from evtc._backend.settings import Settings

_serial = itertools.count()


def _without_codegen(report, everything):
    """Inductor's own graphs go through the pass, and are then interpreted, which saves its C++."""

    def interpret(module, inputs, **options):
        torch._inductor.config.post_grad_custom_pre_pass(module.graph)
        module.recompile()

        def run(args):
            return module(*args)

        run._boxed_call = True
        return run

    def backend(module, inputs):
        patches = with_hooks({}, Settings(str(report), everything))
        return compile_fx(module, inputs, inner_compile=interpret, config_patches=patches)

    return backend


class Fused:
    def __init__(self, function, everything=True, codegen=True, options=None, **others):
        torch.compiler.reset()
        self.path = Path(f"report{next(_serial)}.evt").absolute()
        if codegen:
            own = {"evtc.report": self.path, "evtc.everything": everything}
            others |= {"backend": "evtc", "options": own | (options or {})}
        else:
            others["backend"] = _without_codegen(self.path, everything)
        self.function, self.compiled = function, torch.compile(function, **others)

    def __call__(self, *args, **named):
        return self.compiled(*args, **named)

    @property
    def report(self):
        return self.path.read_text()

    @property
    def regions(self):
        """The operations of each, once for each place that it runs in."""
        found = re.findall(r"^# Fused \((\d+)\): (.*)", self.report, re.MULTILINE)
        return [ops.split() for count, ops in found for _ in range(int(count))]

    def has(self, *ops):
        return any(set(ops) <= set(region) for region in self.regions)


def distance(found, truth):
    return (found.double() - truth.double()).norm().item()


def results_of(function, inputs, with_gradients):
    inputs = [x.detach().requires_grad_(with_gradients and x.is_floating_point()) for x in inputs]
    outputs = tree_leaves(function(*inputs))
    tracked = [y for y in outputs if y.requires_grad]
    if not tracked:
        return outputs, []
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randint(-2, 3, y.shape, generator=generator).to(y) for y in tracked]
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(tracked, leaves, weights, allow_unused=True)
    return outputs, [gradient for gradient in gradients if gradient is not None]


def assert_agrees(fused, inputs, with_gradients=False, reference=None):
    """It has eager's dtypes and strides. Its error, against float64, is at most twice eager's and
    one rounding more."""
    exact = [x.double() if x.is_floating_point() else x for x in inputs]
    found, eager, truth = (
        results_of(function, args, with_gradients)
        for function, args in [
            (fused, inputs),
            (fused.function, inputs),
            (reference or fused.function, exact),
        ]
    )
    for y, expected in zip(found[0], eager[0], strict=True):
        assert (y.dtype, y.shape) == (expected.dtype, expected.shape), fused.report
        steps = zip(y.shape, y.stride(), expected.stride(), strict=True)
        assert all(size == 1 or a == b for size, a, b in steps), fused.report
    results = (outputs + gradients for outputs, gradients in (found, eager, truth))
    for place, (y, expected, true) in enumerate(zip(*results, strict=True)):
        allowed = 2 * distance(expected, true) + 2**-8 * true.double().norm().item()
        assert distance(y, true) <= allowed, f"result {place}\n{fused.report}"
