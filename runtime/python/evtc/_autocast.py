"""Under torch.autocast, float inputs are cast to what a kernel takes.

A call that is valid as it stands is never changed.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from evtc._dtypes import ARRAY_DTYPES
from evtc._kernel import VARIANTS
from evtc._signature import Parameter

HALVES = "bfloat16", "float16"
FLOATS = "float32", *HALVES


@functools.cache
def _choose(identity: str, found: tuple[str, ...], preferred: str) -> tuple[str, ...]:
    """For each input, the dtype to cast it to, or nothing. `found` has nothing for a scalar."""
    variants = VARIANTS[identity]
    inputs = list(zip(variants.signature.inputs, found, strict=True))

    def is_free(parameter: Parameter) -> bool:
        return bool(parameter.constant) and parameter.constant not in variants.program.defined

    def suits(dtypes: dict[str, str]) -> bool:
        try:
            variants.signatures.suiting(dtypes)
        except TypeError:
            return False
        return True

    all_suit = suits({p.name: dtype for p, dtype in inputs if dtype})

    def wanted(parameter: Parameter, dtype: str) -> str:
        declared = ARRAY_DTYPES[parameter.dtype]
        if not is_free(parameter):
            return declared
        peers = {p.name: own for p, own in inputs if own and p.constant == parameter.constant}
        return dtype if all_suit or suits(peers) else preferred if declared in HALVES else declared

    chosen = [wanted(p, dtype) if dtype in FLOATS else dtype for p, dtype in inputs]
    pairs = zip(chosen, found, strict=True)
    return tuple(new if new != old and new in FLOATS else "" for new, old in pairs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _chosen(identity: str, found: tuple[Any, ...], preferred: torch.dtype) -> tuple[str, ...]:
    """torch.compile runs this rather than tracing it."""
    *names, last = (str(dtype or "").removeprefix("torch.") for dtype in (*found, preferred))
    return _choose(identity, tuple(names), last)


def cast(identity: str, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    devices = [arg.device.type for arg in inputs if isinstance(arg, Tensor)]
    if not devices or devices[0] not in ("cpu", "cuda"):
        return inputs
    if not torch.is_autocast_enabled(devices[0]):
        return inputs
    found = tuple([arg.dtype if isinstance(arg, Tensor) else None for arg in inputs])
    dtypes = _chosen(identity, found, torch.get_autocast_dtype(devices[0]))
    pairs = zip(inputs, dtypes, strict=True)
    return tuple([arg.to(getattr(torch, dtype)) if dtype else arg for arg, dtype in pairs])
