"""Chooses the build of a kernel that suits a call's arrays, and makes it if it is new.

Builds differ in the order of their sums, so the choice follows from the call alone, never from
earlier ones.
"""

import collections
import ctypes
import itertools
import math
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from evtc._build import SIMULATOR, Toolchain, target_for
from evtc._constants import Signatures
from evtc._dtypes import NIBBLES
from evtc._errors import CompileWarning
from evtc._launch import Launch, SimulatedLaunch
from evtc._outputs import layout_of
from evtc._program import Program
from evtc._signature import CONTIGUOUS, Parameter, Signature
from evtc._views import Shape, Sizes, View

MOST_REMEMBERED_CALLS = 4096
MOST_SIMULATED_BUILDS = 256

# The simulator's builds that are loaded, of every kernel, from the oldest.
_simulated: collections.deque[tuple["Variants", Hashable]] = collections.deque()


def _listed(numbers: Shape) -> str:
    return ",".join(map(str, numbers))


def example_options(examples: dict[str, View]) -> list[str]:
    return [
        f"--example={name}={_listed(shape)}:{_listed(strides)}:{offset}"
        for name, (_, shape, strides, offset) in examples.items()
        if shape
    ]


def _layout_class(view: View) -> Hashable:
    """Examples that agree in this give the same code: none is aligned to over 16 bytes."""
    most = 32 if view.dtype in NIBBLES else 16
    strides = zip(view.shape, view.strides, strict=True)
    steps = [(n == 1, step if step < most else most * math.gcd(step, most)) for n, step in strides]
    return tuple(steps), view.offset


def _is_packed(shape: Shape, strides: Shape) -> bool:
    return all(
        size == 1 or stride == math.prod(shape[place + 1 :])
        for place, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )


class Variants:
    def __init__(
        self,
        program: Program,
        signature: Signature,
        dynamic: tuple[str, ...] | None,
        target: str | None,
    ) -> None:
        self.program, self.signature, self.target = program, signature, target
        self.signatures = Signatures(program, signature, target)
        self.calls: dict[Hashable, Any] = {}  # a front end's, by all that it saw of the arguments
        self.latest_options: list[str] = [f"--target={target}"] if target else []
        # Set by a front end whose users can replace the kernel: whether they have.
        self.is_overridden: Callable[[], bool] | None = None
        self.dynamic = dynamic
        self._libraries: dict[Hashable, ctypes.CDLL] = {}
        self._reported = {""}

    def remember(self, key: Hashable, call: Any) -> None:
        if len(self.calls) >= MOST_REMEMBERED_CALLS:
            self.calls.clear()
        self.calls[key] = call

    def report(self, messages: str) -> None:
        if messages not in self._reported:
            self._reported.add(messages)
            warnings.warn(messages, CompileWarning, stacklevel=_depth_in_package())

    def prepare(
        self, signature: Signature, given: dict[str, View], sizes: Sizes, machine: int
    ) -> Launch:
        """`signature` is the one for the call's dtypes."""
        library, views = self.build(signature, given, sizes, machine)
        kind = SimulatedLaunch if machine == SIMULATOR else Launch
        return kind(signature, library, sizes, views)

    def build(
        self, signature: Signature, given: dict[str, View], sizes: Sizes, machine: int
    ) -> tuple[ctypes.CDLL, dict[str, View]]:
        """The library for a call, and all of its arrays. This does not touch the GPU."""
        views = {p.name: layout_of(signature, p, sizes) for p in signature.outputs} | given
        examples = {}
        for parameter in signature.parameters:
            view = views.get(parameter.name)
            if view and parameter.sparse:
                views[parameter.name] = self._sparse_view(parameter, view, sizes)
            elif view and view.shape and 0 not in view.shape:
                self._check_strides(parameter, view)
                if parameter.role != "metadata":
                    examples[parameter.name] = parameter.in_elements(view, sizes)
        return self._library(signature.defines, self._sizes_to_fix(sizes), examples, machine), views

    def _refuse_strides(self, parameter: Parameter, view: View, rule: str) -> Exception:
        problem = f"{parameter.name} has strides {view.strides}, but {rule}"
        return self.signature.refuse(ValueError, f"{problem}; {CONTIGUOUS}")

    def _check_strides(self, parameter: Parameter, view: View) -> None:
        taken = [step for size, step in zip(view.shape, view.strides, strict=True) if size > 1]
        if parameter.role == "metadata" and not _is_packed(view.shape, view.strides):
            raise self._refuse_strides(parameter, view, "metadata has no gaps")
        if parameter.role == "output" and 0 in taken:
            raise self._refuse_strides(parameter, view, "an output's may not be 0")

    @staticmethod
    def _sparse_view(operand: Parameter, data: View, sizes: Sizes) -> View:
        """With a stride for each declared name, in the declared order."""
        rank = len(operand.dims)
        strides = [0] * rank
        if len(data.shape) == rank:
            for place, stride in zip(operand.order, data.strides, strict=True):
                strides[place] = stride
        else:
            strides[:] = operand.packed_strides(operand.shape(sizes), row_stride=data.strides[0])
            strides[operand.order[-1]] = data.strides[1]
        return data._replace(strides=tuple(strides))

    def _sizes_to_fix(self, sizes: Sizes) -> Sizes:
        if self.dynamic is None:
            return {}
        settled = {*self.dynamic, *self.signature.fixed, *self.signature.invariant}
        return {dim: sizes[dim] for dim in self.signature.dims if dim not in settled}

    def _library(
        self, dtypes: tuple[str, ...], fixed: Sizes, examples: dict[str, View], machine: int
    ) -> ctypes.CDLL:
        layouts = tuple((name, _layout_class(view)) for name, view in examples.items())
        key = machine, dtypes, tuple(fixed.items()), layouts
        if (library := self._libraries.get(key)) is None:
            target = self.target or target_for(machine)
            toolchain = Toolchain(machine, target)
            options = [f"--target={target}", *dtypes]
            options += [f"-D{dim}={size}" for dim, size in fixed.items()]
            options += example_options(examples)
            code, messages = self.program.translate(*options)
            self.report(messages)
            library = self._libraries[key] = toolchain.load(self.signature.name, code)
            self.latest_options = options
            if machine == SIMULATOR:
                self._unload_the_oldest_for(key)
        return library

    def _unload_the_oldest_for(self, key: Hashable) -> None:
        _simulated.append((self, key))
        if len(_simulated) > MOST_SIMULATED_BUILDS:
            owner, oldest = _simulated.popleft()
            owner._libraries.pop(oldest, None)
            owner.calls.clear()


def _depth_in_package() -> int:
    """The `stacklevel` that makes a warning point at the user's own line."""
    callers = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1))]
    package = str(Path(__file__).parent)
    return 1 + len(list(itertools.takewhile(lambda file: file.startswith(package), callers)))
