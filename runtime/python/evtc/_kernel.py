"""evtc.compile, and the kernel that it returns."""

import functools
import hashlib
import html
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from evtc import _numpy
from evtc._dtypes import EVT_DTYPES
from evtc._errors import CompileError
from evtc._program import Program
from evtc._signature import Signature
from evtc._variants import Variants

# By the name of the custom op, which is all that a traced graph keeps of a kernel.
VARIANTS: dict[str, Variants] = {}


class Kernel:
    """A compiled kernel, from `evtc.compile`. Call it with its inputs, by position or by name."""

    __module__ = "evtc"

    def __init__(
        self,
        program: Program,
        dynamic: tuple[str, ...] | None,
        target: str | None,
        pads: bool = True,
    ):
        self._request = program, dynamic, target, pads
        dump, messages = program.translate("--dump=interface", f"--target={target or 'sm_90a'}")
        signatures = [Signature(json.loads(line), pads) for line in dump.splitlines()]
        if len(signatures) > 1:
            names = ", ".join(signature.name for signature in signatures)
            raise CompileError(f"{program.file_name} has the kernels {names}: pick one by kernel=")
        self._signature = signature = signatures[0]
        for dim in dynamic or ():
            if dim not in signature.dims or dim in signature.fixed:
                raise signature.refuse(
                    ValueError, f"dynamic= has {dim!r}, which is no dynamic size"
                )

        # Graphs are kept on disk, so another source must make another name, and a moved one not.
        meaning: tuple[Any, ...] = program.source, program.options, dynamic, target
        meaning += tuple((file.name, file.text) for file in program.included)
        meaning += () if pads else ("packed",)
        digest = hashlib.sha256(repr(meaning).encode()).hexdigest()
        self._identity = f"{signature.name}_{digest[:12]}"
        variants = Variants(program, signature, dynamic, target)
        self._variants = VARIANTS.setdefault(self._identity, variants)
        self._variants.report(messages)
        self._inputs, self._allocates_all = len(signature.inputs), not signature.scattered
        arrays = (place for place, p in enumerate(signature.parameters) if p.role != "scalar")
        self._first_array = next(arrays)

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        """Runs the kernel, and returns its output, or a tuple of them.

        CUDA tensors run on their device's current stream. CPU tensors and NumPy arrays run on the
        simulator. Outputs are allocated, unless `out` gives the one or a tuple of them all. It must
        give those that the kernel scatters to, and may give just those. Without `out`, tensors that
        require gradients get them from a derived backward kernel.
        """
        if named or len(args) != self._inputs:
            args = self._signature.bind(args, named)
        given = () if out is None and self._allocates_all else self._signature.bind_outputs(out)
        values = args + given
        if self._first_array < len(values) and hasattr(values[self._first_array], "data_ptr"):
            import evtc._torch

            outputs: Any = evtc._torch.call(self._identity, self._variants, args, given)
        else:
            outputs = _numpy.call(self._variants, values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def op(self) -> Any:
        """The `torch.library.custom_op`, which takes the inputs by position.

        Scattered outputs follow them, and it returns only the others.
        """
        import evtc._op

        return evtc._op.hand_out(self._identity)

    def _show(self, *arguments: str) -> str:
        return self._variants.program.translate(*arguments, *self._variants.latest_options)[0]

    @property
    def graph(self) -> str:
        """The text of `evtc --dump=graph`."""
        return self._show("--dump=graph")

    @property
    def cuda(self) -> str:
        """The code of the newest variant or, before any call, of the kernel as declared."""
        return self._show()

    def __repr__(self) -> str:
        return f"<evtc.Kernel {self._signature}>"

    def _repr_html_(self) -> str:
        """The page of `evtc explain`, framed to keep its styles out of the notebook's."""
        base = '<base href="about:srcdoc">'  # or its links to itself would load the notebook
        page = html.escape(base + self._show("explain", "--html"))
        style = "width: 100%; height: 40em; resize: vertical; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_for, self._request


@functools.cache
def _kernel_for(
    program: Program, dynamic: tuple[str, ...] | None, target: str | None, pads: bool = True
) -> Kernel:
    return Kernel(program, dynamic, target, pads)


def _spelled(value: object) -> str:
    """As -D takes it. A dtype may be PyTorch's or NumPy's."""
    text = (value.__name__ if isinstance(value, type) else str(value)).lower()
    return EVT_DTYPES.get(text.removeprefix("torch."), text)


def compile(
    source: str | os.PathLike[str],
    *,
    kernel: str | None = None,
    defines: Mapping[str, object] | None = None,
    dynamic: Iterable[str] | None = None,
    target: Literal["sm_90a", "sm_80"] | None = None,
    pad_outputs: bool = True,
) -> Kernel:
    """Checks an evt program. Its code is built when it is first called.

    source: the program's text, or its path. A string is a path if it is one line that ends in .evt.
    kernel: which one, if the program has several.
    defines: values for constants and sizes, as with -D. Dtype constants that it leaves out are
        taken from each call's arrays.
    dynamic: the sizes that builds leave open; the others are fixed at those of each call. By
        default all are open.
    target: by default, the one that suits the device.
    pad_outputs: whether the rows of allocated outputs are padded to a multiple of 16 bytes.
    """
    options = [f"-D{name}={_spelled(value)}" for name, value in (defines or {}).items()]
    if kernel is not None:
        options.append(f"--kernel={kernel}")
    if dynamic is not None:
        dynamic = (dynamic,) if isinstance(dynamic, str) else tuple(sorted(dynamic))
    return _kernel_for(Program.read(source, tuple(options)), dynamic, target, bool(pad_outputs))
