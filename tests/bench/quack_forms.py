"""The workloads in QuACK, whose epilogues are Python functions. Importing this may start CUDA."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from experts import sorted_routing
from inputs import HEAD
from quack.activation import dswiglu, gelu_tanh_approx
from quack.cross_entropy import cross_entropy_fwd
from quack.epilogue import Pair, gemm_epilogue, library
from quack.epilogue.ops import RowVecLoad
from quack.epilogue.rotary import rotary_cos_sin_load
from quack.gemm import SplitKMode, _split_k_buffers
from quack.rms_final_reduce import rms_final_reduce
from results import Shape
from tensors import Tensors
from torch import Tensor

FEW_ROWS = 64
FEW_ROUTED_ROWS = 1024  # of all experts together


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    cluster: tuple[int, int] = (1, 1)
    pingpong: bool = False
    splits: int = 1
    transposed: bool = False  # w gives the tile's rows
    then: "Tiling | None" = None  # that of a second product

    def __str__(self) -> str:
        words = [f"{'pingpong' if self.pingpong else 'cooperative'} {self.rows}x{self.columns}"]
        words += ["cluster {}x{}".format(*self.cluster)] * (self.cluster != (1, 1))
        words += [f"split {self.splits}"] * (self.splits > 1) + ["transposed"] * self.transposed
        return ", ".join(words) + (f"; then {self.then}" if self.then else "")


# From the space that QuACK's own tuner searches.
LARGE = [
    Tiling(128, 256, (2, 1)),
    Tiling(128, 256, (1, 2)),
    Tiling(256, 128, (1, 2)),
    Tiling(256, 192, (1, 2)),
    Tiling(128, 192, (2, 1), pingpong=True),
    Tiling(128, 192, (1, 2), pingpong=True),
    Tiling(128, 128, (2, 1), pingpong=True),
    Tiling(128, 128, (1, 2), pingpong=True),
    Tiling(192, 128, (1, 2), pingpong=True),
]
# For few rows, where those would leave most SMs idle.
SHORT = [
    *(Tiling(64, columns) for columns in (32, 64, 128, 224, 256)),
    *(Tiling(64, columns, pingpong=True) for columns in (64, 128, 224)),
    Tiling(64, 128, (1, 2)),
]
SPLIT = [
    Tiling(64, 32),
    Tiling(64, 32, (1, 2)),
    *(Tiling(64, 32 * splits, splits=splits) for splits in (2, 4, 8)),
    Tiling(64, 32, transposed=True),
    *(Tiling(32 * splits, 32, splits=splits, transposed=True) for splits in (2, 4, 8)),
]
DEFAULT = Tiling(128, 192, (2, 1), pingpong=True)  # QuACK's choice when it does not tune
GROUPED = [DEFAULT, Tiling(128, 256, (2, 1)), Tiling(128, 256, (1, 2))]
GROUPED_SHORT = [DEFAULT, Tiling(64, 128)]


def tilings(kernel: str, shape: Shape) -> list[Tiling]:
    if kernel == "experts":
        # Pairs cost no more compilations. A cluster cannot share gathered rows.
        found = GROUPED if shape.M > FEW_ROUTED_ROWS else GROUPED_SHORT
        return [replace(a, cluster=(a.cluster[0], 1), then=b) for a in found for b in found]
    found = LARGE if shape.M > FEW_ROWS else SPLIT if kernel == "residual" else SHORT
    if kernel == "rope":
        return [each for each in found if each.columns % HEAD == 0 or HEAD % each.columns == 0]
    return found


@functools.cache
def split_buffers(tiling: Tiling, shape: torch.Size, device: torch.device) -> Any:
    """A launch leaves them ready for the next. Without these, each would clear its own."""
    like = torch.empty((), device=device).expand(1, *shape)
    tile = tiling.rows, tiling.columns
    return _split_k_buffers(like, SplitKMode.SERIAL, *tile, *tiling.cluster, False)


def launch(
    epilogue: Any,
    tiling: Tiling,
    x: Tensor,
    w: Tensor,
    d: Any = None,
    c: Any = None,
    bounds: Tensor | None = None,
    gather: Tensor | None = None,
    **rest: Any,
) -> None:
    """`d` is the output that the epilogue calls D, and `c` is its operand c.

    `bounds` divides the rows among the matrices of w, and `gather` picks them from x.
    """
    if tiling.transposed:
        x, w, d, c = w, x, d.T, c.T
    epilogue.gemm(
        x,
        w,
        d,
        c,
        epi_args=rest,
        tile_M=tiling.rows,
        tile_N=tiling.columns,
        cluster_M=tiling.cluster[0],
        cluster_N=tiling.cluster[1],
        pingpong=tiling.pingpong,
        cu_seqlens_m=bounds,
        A_idx=gather,
        split_k=tiling.splits,
        split_k_buffers=split_buffers(tiling, d.shape, d.device) if tiling.splits > 1 else None,
    )


def floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def tiles(tensor: Tensor, size: int) -> int:
    return -(-len(tensor) // size)


# ---- The epilogues that QuACK's library lacks, or has only with another output ----


def add(acc: Any, c: Any) -> dict[str, Any]:
    return {"D": acc + c}


def activate(acc: Any, bias: Any) -> dict[str, Any]:
    return {"D": gelu_tanh_approx(acc + bias)}


def save_and_activate(acc: Any, bias: Any) -> dict[str, Any]:
    z = acc + bias
    return {"D": z, "y": gelu_tanh_approx(z)}


def gate_gradients(acc: Any, c: Any) -> dict[str, Any]:
    gate, up = c
    return {"D": Pair(*dswiglu(gate, up, acc)[:2])}


def rotate(acc: Any, cos: Any, sin: Any) -> dict[str, Any]:
    low, high = acc
    return {"D": acc * cos + Pair(-high, low) * sin}


BIAS = {"bias": RowVecLoad("bias")}
TABLES = {name: rotary_cos_sin_load(name) for name in ("cos", "sin")}
RESIDUAL = gemm_epilogue()(add)
BIAS_GELU = gemm_epilogue(ops=BIAS)(activate)
GELU_TRAIN = gemm_epilogue(ops=BIAS, outputs=("y",))(save_and_activate)
SWIGLU_BACKWARD = gemm_epilogue(mode="packed_cd_b16x2")(gate_gradients)
ROPE = gemm_epilogue(ops=TABLES, mode="acc_pair")(rotate)


# ---- The workloads. Each takes a tiling, outputs to fill, and inputs as `arrange` leaves them ----


def arrange(kernel: str, inputs: Tensors) -> Tensors:
    """QuACK pairs neighbouring columns, so weights and tables are interleaved before timing."""
    if kernel == "swiglu":
        return inputs | {"w": inputs["w"].transpose(0, 1).flatten(0, 1)}
    if kernel == "rope":
        tables = {name: inputs[name].transpose(1, 2).flatten(1) for name in TABLES}
        return inputs | tables | {"w": inputs["w"].transpose(1, 2).flatten(0, 2)}
    if kernel == "experts":
        up = inputs["up"].transpose(1, 2).flatten(1, 2)
        routing = sorted_routing(inputs["choice"], len(up))
        return {"x": inputs["x"], "up": up, "down": inputs["down"], **routing}
    return inputs


def plain(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor) -> Tensors:
    launch(library.identity_epi, tiling, x, w, out["y"])
    return out


def bias_gelu(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, bias: Tensor) -> Tensors:
    launch(BIAS_GELU, tiling, x, w, out["y"], bias=bias[None])
    return out


def residual(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, r: Tensor) -> Tensors:
    launch(RESIDUAL, tiling, x, w, out["y"], r)
    return out


def gelu_train(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, bias: Tensor) -> Tensors:
    launch(GELU_TRAIN, tiling, x, w, out["z"], bias=bias[None], y=out["y"])
    return out


def gelu_backward(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, z: Tensor) -> Tensors:
    sums = floats(x, tiles(x, tiling.rows), len(w))
    launch(library.dgelu_dbias_epi, tiling, x, w, out["dz"], z, dwb=sums)
    torch.sum(sums, 0, out=out["dbias"])
    return out


def residual_rms(
    tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, r: Tensor, gamma: Tensor
) -> Tensors:
    sums = floats(x, len(x), tiles(w, tiling.columns))
    rest = {"weight": gamma[None], "resid_out": out["h"], "sqsum": sums}
    launch(library.rms_partial_epi, tiling, x, w, out["scaled"], r, **rest)
    return out | {"rstd": rms_final_reduce(sums, 1 / len(w), 1e-6)}


def swiglu(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor) -> Tensors:
    launch(library.swiglu_mod, tiling, x, w, postact=out["y"])
    return out


def swiglu_backward(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, z: Tensor) -> Tensors:
    launch(SWIGLU_BACKWARD, tiling, x, w, out["dz"].flatten(1), z.flatten(1))
    return out


def rope(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> Tensors:
    """The result stays interleaved in memory, which attention does not mind."""
    y = out["y"].flatten(1)
    launch(ROPE, tiling, x, w, y, cos=cos, sin=sin)
    return {"y": y.view(len(x), -1, HEAD // 2, 2).transpose(2, 3)}


def cross_entropy(tiling: Tiling, out: Tensors, x: Tensor, w: Tensor, target: Tensor) -> Tensors:
    parts, chosen = floats(x, len(x), tiles(w, tiling.columns)), floats(x, len(x))
    rest = {"target": target[None], "lse": parts, "target_logit": chosen}
    launch(library.lse_target_epi, tiling, x, w, **rest)
    return {"loss": cross_entropy_fwd(parts, target, chosen)}


def experts(
    tiling: Tiling,
    out: Tensors,
    x: Tensor,
    up: Tensor,
    down: Tensor,
    tokens: Tensor,
    bounds: Tensor,
) -> Tensors:
    """The two products alone. They leave a row for each token and choice, so `out` is no use."""
    assert tiling.then
    h, y = (x.new_empty(len(tokens), width) for width in (down.shape[2], down.shape[1]))
    launch(library.swiglu_mod, tiling, x, up, bounds=bounds, gather=tokens, postact=h)
    launch(library.identity_epi, tiling.then, h, down, y, bounds=bounds)
    return {"y": y}


FORMS: dict[str, Callable[..., Tensors]] = {
    "plain": plain,
    "bias_gelu": bias_gelu,
    "residual": residual,
    "gelu_train": gelu_train,
    "gelu_backward": gelu_backward,
    "residual_rms": residual_rms,
    "swiglu": swiglu,
    "swiglu_backward": swiglu_backward,
    "rope": rope,
    "cross_entropy": cross_entropy,
    "experts": experts,
}
