"""Calls a compiled kernel through ctypes, with the argument struct that its header declares."""

import ctypes
import re
from pathlib import Path
from typing import Any

import torch
from problem import Failure
from tensors import DEVICE, Tensors

SCALARS = {
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "int8_t": ctypes.c_int8,
    "uint8_t": ctypes.c_uint8,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
}


def struct_type(header: str, name: str) -> type[ctypes.Structure]:
    """The struct that `header` calls `name`, less the underscores that avoid C's keywords."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*|\bconst\b", " ", header, flags=re.DOTALL)
    struct = re.search(r"\{([^{}]*)\}\s*" + name + r"\s*;", code)
    if not struct:
        raise Failure(f"its header does not declare {name}")
    fields: list[tuple[str, Any]] = []
    for base, declarators in re.findall(r"(\w+)([^;]*);", struct[1]):
        for star, field in re.findall(r"(\*?)\s*(\w+)", declarators):
            fields.append((field.removesuffix("_"), ctypes.c_void_p if star else SCALARS[base]))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


class Kernel:
    """The kernel `name` of a shared object, whose header lies beside it."""

    def __init__(self, path: Path, name: str) -> None:
        try:
            self.args_type = struct_type(path.with_suffix(".h").read_text(), f"{name}_args")
            self.library = ctypes.CDLL(str(path.resolve()))
            self.launcher = self.library[name]
            self.workspace_size = self.library[f"{name}_workspace_size"]
        except (OSError, AttributeError) as error:
            raise Failure(str(error)) from error
        self.workspace_size.restype = ctypes.c_size_t
        self.workspace = torch.empty(0)

    def launch(self, values: dict[str, int], tensors: Tensors, stream: int) -> None:
        """Fields that are not given stay zero."""
        strides = {name: (ctypes.c_int64 * t.dim())(*t.stride()) for name, t in tensors.items()}
        args = self.args_type(
            **values,
            **{name: tensor.data_ptr() for name, tensor in tensors.items()},
            **{f"{name}_strides": ctypes.addressof(array) for name, array in strides.items()},
        )
        size = self.workspace_size(ctypes.byref(args))
        if size > self.workspace.nbytes:
            self.workspace = torch.empty(size, dtype=torch.uint8, device=DEVICE)
        args.workspace, args.workspace_size = self.workspace.data_ptr(), size
        status = self.launcher(ctypes.byref(args), ctypes.c_void_p(stream))
        if status:
            raise Failure(self.explain(status))

    def explain(self, status: int) -> str:
        if not hasattr(self.library, "evt_last_error"):
            return f"status {status}"
        self.library.evt_last_error.restype = ctypes.c_char_p
        return str(self.library.evt_last_error().decode())
