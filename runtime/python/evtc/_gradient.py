"""What `evtc grad` makes of a kernel, as kernels that can be called."""

import functools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from evtc._kernel import Kernel, _kernel_for
from evtc._program import Program
from evtc._signature import Signature
from evtc._variants import Variants
from evtc._views import Sizes

Names = tuple[str, ...]

# Further lines of a statement are indented more deeply.
STATEMENT = re.compile(r"^  (\w+) = (.*(?:\n   .*)*)", re.MULTILINE)


class Port(NamedTuple):
    """What a parameter of a derived kernel is."""

    role: str  # an input or an output of the source, a saved value, or an output's gradient
    of: str


class Derivation:
    """The gradients of the inputs `wrt`, given those of the outputs `of`, or else of them all."""

    def __init__(self, variants: Variants, signature: Signature, wrt: Names, of: Names = ()):
        self._variants, self._signature, self.wrt = variants, signature, wrt
        options = ["grad", f"--wrt={','.join(wrt)}", *signature.defines]
        options += [f"--of={','.join(of)}"] if of else []
        options += [f"--target={variants.target}"] if variants.target else []
        self.source = variants.program.translate(*options)[0]
        interface = json.loads(variants.program.translate(*options, "--dump=interface")[0])
        self._forward, self._backward = interface["forward"], interface["backward"]
        self.results = [Port(port["role"], port["of"]) for port in self._forward["outputs"]]
        self._statements = [
            dict(STATEMENT.findall(text)) for text in self.source.split("\nkernel ")[1:]
        ]

    @functools.cached_property
    def takes(self) -> list[Port]:
        """One for each input of the backward kernel."""
        names, ports = [p.name for p in self._signature.inputs], []
        for port in self._backward["inputs"]:
            ports.append(Port(port["role"], port["of"]))
            place = names.index(port["of"]) if port["role"] == "input" else None
            if place is not None and self._signature.inputs[place].sparse:
                ports.append(Port("input", names[place + 1]))
        return ports

    @property
    def copies(self) -> dict[str, str]:
        """The inputs whose gradient is just that of an output, as a residual's is."""
        dims = {p.name: p.dims for p in self._signature.parameters}
        given = {p["name"]: p["of"] for p in self._backward["inputs"] if p["role"] == "gradient"}
        pairs = [
            (port["of"], given.get(self._statements[1].get(port["name"], "")))
            for port in self._backward["outputs"]
        ]
        return {name: output for name, output in pairs if output and dims[name] == dims[output]}

    def _definition(self, name: str) -> dict[str, str]:
        """The statements of the forward kernel that lead to a value."""
        found, names = {}, {name}
        for own, text in reversed(self._statements[0].items()):
            if own in names:
                found[own] = text
                names.update(re.findall(r"\w+", text))
        return found

    def can_follow(self, other: "Derivation") -> bool:
        """Whether the other's backward kernel takes all that this one's does."""
        theirs = dict(zip(other.takes, other.backward._signature.inputs, strict=True))
        return all(
            port in theirs
            and (own.dtype, own.dims) == (theirs[port].dtype, theirs[port].dims)
            and (port.role != "saved" or self._definition(port.of) == other._definition(port.of))
            for port, own in zip(self.takes, self.backward._signature.inputs, strict=True)
        )

    def _kernel(self, name: str, options: Iterable[str] = ()) -> Kernel:
        variants, source = self._variants, self._signature
        file_name = f"<gradient of {variants.program.file_name}>"
        program = Program(self.source.encode(), file_name, (f"--kernel={name}", *options))
        kernel = _kernel_for(program, None, variants.target, source.pads)
        if variants.dynamic is None:
            return kernel
        own, constant = kernel._signature, set(source.dims) - set(variants.dynamic)
        dynamic = tuple(sorted(set(own.dims) - set(own.fixed) - constant))
        return _kernel_for(program, dynamic, variants.target, source.pads)

    @functools.cached_property
    def forward(self) -> Kernel:
        """If nothing is saved it is the source's kernel, whose builds are then shared."""
        variants = self._variants
        if any(port.role == "saved" for port in self.results):
            return self._kernel(self._forward["kernel"])
        return _kernel_for(
            variants.program, variants.dynamic, variants.target, self._signature.pads
        )

    @functools.cached_property
    def backward(self) -> Kernel:
        return self._kernel(self._backward["kernel"])

    def backward_for(self, sizes: Sizes) -> Kernel:
        """One that needs no out=, since those sizes are fixed that only its outputs have."""
        own = self.backward._signature
        missing = set(own.dims) - set(own.fixed) - {dim for p in own.inputs for dim in p.dims}
        options = [f"-D{dim}={sizes[dim]}" for dim in sorted(missing)]
        return self._kernel(self._backward["kernel"], options)


derive = functools.cache(Derivation)
