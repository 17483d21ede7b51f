"""The workloads, and the named parts of the benchmark."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import attention
import dropout
import experts
import inputs
import maths
import narrow
import quantised
import sparsity
import torch
from inputs import HEAD
from quantised import BLOCK
from results import Shape
from tensors import ROW_ALIGNMENT, Tensors
from torch import Tensor, bfloat16, float32

USUAL_PEERS = ("bare", "eager", "compile")
ANY_SIZE = Shape(1, 1, 1)


@dataclass(frozen=True)
class Workload:
    """Tensors and sizes go by their names in the .evt file. The first operands are x and w."""

    kernel: str  # kernels/KERNEL.evt
    inputs: Callable[[Shape], Tensors]
    # From inputs to outputs, in PyTorch.
    function: Callable[..., Tensors]
    # The same from float32 inputs, where `function` cannot take them.
    reference: Callable[..., Tensors] | None = None
    # The same for PyTorch's results, which it takes first, where they have random numbers in them.
    reference_given: Callable[..., Tensors] | None = None
    outputs: dict[str, torch.dtype] = field(default_factory=lambda: {"y": bfloat16})
    output_alignment: int = ROW_ALIGNMENT
    # Sizes other than the product's, or in their place.
    sizes: Callable[[Shape], dict[str, int]] = lambda shape: {}
    # What the product's sizes must be multiples of.
    multiples: Shape = ANY_SIZE
    width: int | None = None  # N, if the kernel fixes it
    # The kernel's arguments, where they are not the inputs themselves.
    arguments: Callable[[Tensors], Tensors] = lambda inputs: inputs
    # What to compare, given inputs and an output: for an argmin, whose near-ties may fall either
    # way, the value that it points at.
    compared: Callable[[Tensors, Tensor], Tensor] = lambda inputs, output: output
    # How much wider the check's tolerances are, where PyTorch rounds between two products.
    slack: float = 1
    # Of contenders.PEERS.
    peers: tuple[str, ...] = USUAL_PEERS
    # The product alone, where it is not in bf16.
    bare: "Workload | None" = None
    # `function` without fast accumulation.
    promoted: Callable[..., Tensors] | None = None
    # `function` by FlexAttention, for sequences of this length.
    flex: Callable[[int], Callable[..., Tensors]] | None = None


def with_packed_weights(tensors: Tensors) -> Tensors:
    data, meta = sparsity.pack(tensors["w"])
    return tensors | {"w": data, "w_meta": meta}


QUACK_PEERS = ("quack", *USUAL_PEERS)
FUSED_PEERS = ("cublaslt", "cutlass", *QUACK_PEERS)

PLAIN = Workload(
    "plain",
    inputs.operands,
    maths.plain,
    peers=("cublaslt", "cutlass", "quack", "eager", "compile"),
)
COPY = Workload("copy", inputs.vector, maths.copy)
BIAS_GELU = Workload("bias_gelu", inputs.with_bias, maths.bias_gelu, peers=FUSED_PEERS)
RESIDUAL = Workload("residual", inputs.with_residual, maths.residual, peers=FUSED_PEERS)
GELU_TRAIN = Workload(
    "gelu_train",
    inputs.with_bias,
    maths.gelu_train,
    outputs={"z": bfloat16, "y": bfloat16},
    peers=FUSED_PEERS,
)
GELU_BACKWARD = Workload(
    "gelu_backward",
    inputs.gelu_backward,
    maths.gelu_backward,
    outputs={"dz": bfloat16, "dbias": float32},
    peers=("cutlass", *QUACK_PEERS),
)
RESIDUAL_RMS = Workload(
    "residual_rms",
    inputs.residual_rms,
    maths.residual_rms,
    outputs={"h": bfloat16, "scaled": bfloat16, "rstd": float32},
    peers=QUACK_PEERS,
)
SWIGLU = Workload(
    "swiglu",
    inputs.swiglu,
    maths.swiglu,
    sizes=lambda shape: {"N": shape.N // 2},
    multiples=Shape(1, 2, 1),
    peers=QUACK_PEERS,
)
SWIGLU_BACKWARD = Workload(
    "swiglu_backward",
    inputs.swiglu_backward,
    maths.swiglu_backward,
    outputs={"dz": bfloat16},
    output_alignment=4,  # the pairs are not padded
    multiples=Shape(1, 4, 1),
    peers=QUACK_PEERS,
)
ROPE = Workload(
    "rope",
    inputs.rope,
    maths.rope,
    sizes=lambda shape: {"H": shape.N // HEAD},
    multiples=Shape(1, HEAD, 1),
    peers=QUACK_PEERS,
)
CROSS_ENTROPY = Workload(
    "cross_entropy",
    inputs.cross_entropy,
    maths.cross_entropy,
    outputs={"loss": float32},
    compared=maths.loss_above_guessing,
    peers=QUACK_PEERS,
)
NEAREST = Workload(
    "nearest",
    inputs.nearest,
    maths.nearest,
    outputs={"label": torch.int64},
    compared=maths.distance_to_label,
)
ODD_VOCABULARY = Workload(
    "odd_vocabulary", inputs.operands, maths.plain, output_alignment=2, peers=("padded", "eager")
)

FP8_PRODUCT = Workload("", inputs.fp8_product, quantised.fp8_product, quantised.product_reference)
INT8_PRODUCT = Workload(
    "",
    inputs.int8_operands,
    quantised.int8_product,
    quantised.product_reference,
    outputs={"y": torch.int32},
)
FP8_ROWWISE = Workload(
    "fp8_rowwise",
    inputs.fp8_rowwise,
    quantised.rowwise,
    quantised.rowwise_reference,
    bare=FP8_PRODUCT,
    promoted=quantised.rowwise_promoted,
)
FP8_REQUANT = Workload(
    "fp8_requant",
    inputs.fp8_requant,
    quantised.requant,
    quantised.requant_reference,
    outputs={"y": torch.float8_e4m3fn, "amax": float32},
    bare=FP8_PRODUCT,
)
FP8_BLOCKWISE = Workload(
    "fp8_blockwise",
    inputs.fp8_blockwise,
    quantised.blockwise,
    quantised.blockwise_reference,
    sizes=lambda shape: {"B": shape.N // BLOCK, "G": shape.K // BLOCK},
    multiples=Shape(1, BLOCK, BLOCK),
    peers=("eager", "compile"),
)
INT8_AZP = Workload(
    "int8_azp", inputs.int8_azp, quantised.azp, quantised.azp_reference, bare=INT8_PRODUCT
)
SPARSE = replace(
    FP8_ROWWISE,
    kernel="sparse",
    inputs=inputs.sparse,
    multiples=Shape(1, 1, 32),
    arguments=with_packed_weights,
    peers=("cusparselt", "eager"),
)

POST_NORM = Workload("post_norm", inputs.post_norm, maths.post_norm)
CLASSIFIER = Workload("classifier", inputs.classifier, maths.classifier)
MLP = replace(SWIGLU, kernel="mlp", inputs=inputs.mlp, function=maths.mlp, peers=("hand_cut",))

without_product = functools.partial(Workload, peers=("copy", "eager", "compile"))
RMS_QUANTISE = without_product(
    "rms_quantise",
    inputs.rms_norm,
    quantised.rms_quantise,
    quantised.rms_quantise_reference,
    outputs={"y": torch.float8_e4m3fn, "scale": float32},
)
# Those whose shapes are drawn.
NO_PRODUCT = {
    "pointwise": without_product("pointwise", inputs.two_matrices, maths.pointwise),
    "rms_norm": without_product("rms", inputs.rms_norm, maths.rms_norm),
    "layer_norm": without_product("standardise", inputs.layer_norm, maths.layer_norm),
    "softmax": without_product("row_softmax", inputs.matrix, maths.softmax),
    "column_sums": without_product(
        "column_sums", inputs.matrix, maths.column_sums, outputs={"y": float32}
    ),
    "transpose": without_product("transpose", inputs.matrix, maths.transpose),
    "total": without_product("total", inputs.matrix, maths.total, outputs={"y": float32}),
}

GROUPED_FP8 = Workload(
    "grouped_fp8",
    experts.fp8_inputs,
    experts.fp8_reference,
    sizes=experts.fp8_sizes,
    multiples=Shape(experts.GROUPS * 2 * experts.GROUP_ROWS, BLOCK, BLOCK),
    peers=("by_group",),
)

with_narrow_weights = functools.partial(Workload, peers=("bf16",))
INT4 = with_narrow_weights(
    "int4_linear",
    narrow.int4_inputs,
    narrow.int4,
    sizes=narrow.int4_sizes,
    multiples=Shape(1, 2, 2),
    arguments=narrow.as_nibbles,
)
MXFP4 = with_narrow_weights(
    "mxfp4_linear",
    narrow.mxfp4_inputs,
    narrow.mxfp4,
    sizes=narrow.mxfp4_sizes,
    multiples=Shape(1, 1, narrow.MX_BLOCK),
    arguments=narrow.as_nibbles,
)
INT8 = with_narrow_weights("int8_linear", narrow.int8_inputs, narrow.int8)


def expert_layer(layer: experts.Layer) -> Workload:
    return Workload(
        "experts",
        layer.inputs,
        experts.layer,
        experts.layer_reference,
        sizes=layer.sizes,
        multiples=Shape(layer.choices, 16, 8),  # `_grouped_mm` needs rows of whole 16 bytes
        slack=3,
        peers=("quack", "eager", "compile"),
    )


MAIN = {
    "plain": (PLAIN, Shape(4096, 4096, 4096)),
    "bias_gelu": (BIAS_GELU, Shape(8192, 4096, 1024)),
    "residual": (RESIDUAL, Shape(8192, 4096, 1024)),
    "gelu_train": (GELU_TRAIN, Shape(8192, 4096, 1024)),
    "gelu_backward": (GELU_BACKWARD, Shape(8192, 4096, 1024)),
    "residual_rms": (RESIDUAL_RMS, Shape(8192, 4096, 4096)),
    "swiglu": (SWIGLU, Shape(4096, 28672, 4096)),
    "swiglu_backward": (SWIGLU_BACKWARD, Shape(8192, 4096, 1024)),
    "rope": (ROPE, Shape(8192, 4096, 4096)),
    "cross_entropy": (CROSS_ENTROPY, Shape(4096, 32768, 2048)),
    "nearest": (NEAREST, Shape(262144, 1024, 128)),
    "decode": (replace(SWIGLU, peers=("copy", *QUACK_PEERS)), Shape(16, 28672, 4096)),
    "skinny": (replace(RESIDUAL, peers=("cublaslt", "copy", *QUACK_PEERS)), Shape(32, 4096, 14336)),
    "fp8_rowwise": (FP8_ROWWISE, Shape(8192, 6144, 4096)),
    "fp8_requant": (FP8_REQUANT, Shape(8192, 4096, 1024)),
    "fp8_blockwise": (FP8_BLOCKWISE, Shape(4096, 7168, 8192)),
    "int8_azp": (INT8_AZP, Shape(8192, 4096, 4096)),
    "sparse": (SPARSE, Shape(4096, 14336, 4096)),
}
UNALIGNED = {"odd_vocabulary": (ODD_VOCABULARY, Shape(4096, 50257, 768))}
LAYERS = {
    "post_norm_768": (
        replace(POST_NORM, kernel="post_norm_768", width=768),
        Shape(16384, 768, 768),
    ),
    "post_norm_768_open": (POST_NORM, Shape(16384, 768, 768)),
    "post_norm_4096": (POST_NORM, Shape(8192, 4096, 4096)),
    "softmax_1000": (
        replace(CLASSIFIER, kernel="classifier_1000", width=1000),
        Shape(32768, 1000, 512),
    ),
    "softmax_1000_open": (CLASSIFIER, Shape(32768, 1000, 512)),
    "rms_norm": (NO_PRODUCT["rms_norm"], Shape(16384, 4096, 0)),
    "rms_quantise": (RMS_QUANTISE, Shape(16384, 7168, 0)),
    "mlp": (MLP, Shape(4096, 28672, 4096)),
}
FINE, FINE_SHAPE = experts.Layer(choices=8, experts=128), Shape(8192 * 8, 2 * 768, 2048)
EXPERTS = {
    "moe_fine": (expert_layer(FINE), FINE_SHAPE),
    "moe_coarse": (expert_layer(experts.Layer(2, 8)), Shape(4096 * 2, 2 * 14336, 4096)),
    "moe_decode": (expert_layer(FINE), FINE_SHAPE._replace(M=64 * 8)),
    "moe_one_expert": (expert_layer(replace(FINE, route=experts.one_expert)), FINE_SHAPE),
    "moe_mostly_empty": (expert_layer(replace(FINE, route=experts.mostly_empty)), FINE_SHAPE),
    "grouped_fp8": (GROUPED_FP8, Shape(experts.GROUPS * 4096, 4096, 7168)),
}
NARROW = {
    f"{name}_{tokens}": (workload, Shape(tokens, 28672, 4096))
    for name, workload in {"int4": INT4, "mxfp4": MXFP4, "int8": INT8}.items()
    for tokens in (1, 16, 64, 256, 4096)
}
DROPOUT_RESIDUAL = Workload(
    "dropout_residual",
    dropout.with_seed,
    dropout.residual,
    dropout.reference,
    dropout.reference_with_mask_of,
)
TRAINING = {"dropout_residual": (DROPOUT_RESIDUAL, Shape(16384, 1024, 1024))}


def attention_of(name: str, kind: attention.Attention, shape: Shape) -> tuple[Workload, Shape]:
    workload = Workload(
        name,
        attention.inputs,
        kind.by_cudnn,
        kind.reference,
        sizes=attention.sizes,
        slack=2,
        peers=("flex",) if kind.is_capped else ("cudnn",),
        flex=kind.by_flex,
    )
    return workload, shape


HEADS_128, HEADS_64 = Shape(4 * 16 * 4096, 4096, 128), Shape(8 * 32 * 2048, 2048, 64)
CHAINS = {
    name: attention_of(name, kind, shape)
    for name, kind, shape in [
        ("attention_128", attention.Attention(is_causal=False), HEADS_128),
        ("attention_128_causal", attention.Attention(is_causal=True), HEADS_128),
        ("attention_64_causal", attention.Attention(is_causal=True), HEADS_64),
        ("attention_soft_cap", attention.Attention(is_causal=True, is_capped=True), HEADS_128),
    ]
}
NARROW_MLP = Workload(
    "narrow_mlp", inputs.narrow_mlp, maths.narrow_mlp, slack=2, peers=("eager", "compile")
)
CHAINS["narrow_mlp"] = NARROW_MLP, Shape(262144, 512, 128)
GRADIENTS = {
    name: Workload(name, draw, maths.plain, peers=("cublaslt", "eager"))
    for name, draw in [
        ("input_gradient", inputs.input_gradient),
        ("weight_gradient", inputs.weight_gradient),
    ]
}
WORKLOADS = {
    name: workload
    for name, (workload, _) in (
        MAIN | UNALIGNED | LAYERS | EXPERTS | NARROW | TRAINING | CHAINS
    ).items()
}
WORKLOADS |= GRADIENTS | NO_PRODUCT | {"int4": INT4}

SWEEP_ROWS = (1, 16, 64, 128, 512, 2048, 8192)
SWEEP_WEIGHTS = ((6144, 4096), (4096, 14336), (3072, 768), (1000, 2048))
AWKWARD_ROWS = (96, 200, 384, 768, 1500)
AWKWARD_WEIGHTS = ((4096, 4096), (768, 3072), (5120, 13824))

# Each is a list of workloads and their sizes.
PARTS = {
    "main": [(name, shape) for name, (_, shape) in MAIN.items()],
    "unaligned": [(name, shape) for name, (_, shape) in UNALIGNED.items()],
    "layers": [(name, shape) for name, (_, shape) in LAYERS.items()],
    "experts": [(name, shape) for name, (_, shape) in EXPERTS.items()],
    "narrow": [(name, shape) for name, (_, shape) in NARROW.items()],
    "training": [(name, shape) for name, (_, shape) in TRAINING.items()],
    "chains": [(name, shape) for name, (_, shape) in CHAINS.items()],
    "sweep": [("plain", Shape(m, n, k)) for n, k in SWEEP_WEIGHTS for m in SWEEP_ROWS],
    "awkward": [("plain", Shape(m, n, k)) for n, k in AWKWARD_WEIGHTS for m in AWKWARD_ROWS],
}
