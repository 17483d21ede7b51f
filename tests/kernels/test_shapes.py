"""Vector operands, products of different shapes, and names in unusual places."""

from dataclasses import replace

import numpy as np
from cases import HOPPER, Case, each_case, place_on
from numpy import einsum

SIZES = {"M": 70, "N": 83, "K": 40}
XW = "x: bf16[M, K], w: bf16[N, K]"


def grouped_queries(x, wq, wk):
    q, k = einsum("bsk,hdk->bshd", x, wq), einsum("bsk,gdk->bsgd", x, wk)
    return q, k, q.sum() + k.max()


def interleaved(w, r, y, size):
    """`r` and `y` are the attributes of those tensors."""
    return Case(
        f"(x: bf16[M, K], w: bf16[{w}], r: bf16[M, N, P={size}] {r}) -> (y: bf16[M, N, P] {y})",
        "y = x @ w + r",
        lambda x, r, w, order=w: einsum(f"MK,{order.replace(', ', '')}->MNP", x, w) + r,
        SIZES | {"N": 43},
    )


def stacked(dtype, size):
    layers = ", ".join(f"h + {i}" for i in range(size))
    return Case(
        f"({XW}) -> (y: {dtype}[M, N, Q={size}])",
        f"h = x @ w; y = stack(Q, {layers})",
        lambda x, w: (x @ w.T)[..., None] + np.arange(size),
        SIZES | {"N": 19},
        targets=(HOPPER,),
    )


SHAPES = {
    "vector_by_matrix": Case(
        "(x: bf16[K], w: bf16[N, K], b: f32[N]) -> (y: bf16[N], s: f32[])",
        "y = x @ w + b; s = sum(y, N)",
        lambda x, w, b: (w @ x + b, (w @ x + b).sum()),
        {"N": 300, "K": 100},
    ),
    "vector_by_vector": Case(
        "(x: bf16[K], w: bf16[K]) -> (y: f32[])", "y = x @ w", lambda x, w: x @ w, {"K": 100}
    ),
    "a_batch_of_vectors": Case(
        "(x: bf16[B, K, M], w: bf16[B, K]) -> (y: f32[B, M])",
        "y = x @ w",
        lambda x, w: einsum("bkm,bk->bm", x, w),
        {"B": 3, "M": 150, "K": 100},
    ),
    "a_vector_gates_a_matrix": Case(
        f"({XW}, g: bf16[K]) -> (y: f32[M, N])",
        "y = relu(x @ g) * (x @ w)",
        lambda x, w, g: np.maximum(x @ g, 0)[:, None] * (x @ w.T),
        SIZES,
    ),
    "two_widths": Case(
        "(x: bf16[B, S, K], wq: bf16[H, D=32, K], wk: bf16[G, D, K])"
        " -> (q: bf16[B, S, H, D], k: bf16[B, S, G, D], t: f32[])",
        "q = x @ wq; k = x @ wk; t = sum(q, B, S, H, D) + max(k, B, S, G, D)",
        grouped_queries,
        {"B": 2, "S": 37, "H": 5, "G": 2, "K": 24},
    ),
    "after_a_reduction": Case(
        f"({XW}, v: bf16[J, K]) -> (y: f32[M, J])",
        "y = (x @ v) * max(x @ w, N)",
        lambda x, w, v: (x @ v.T) * (x @ w.T).max(1, keepdims=True),
        SIZES | {"J": 45},
    ),
    "by_broadcasting": Case(
        f"({XW}, u: bf16[M, R], v: bf16[J, R]) -> (y: f32[M, J, N])",
        "y = (u @ v) * (x @ w)",
        lambda x, w, u, v: einsum("mj,mn->mjn", u @ v.T, x @ w.T),
        SIZES | {"J": 3, "R": 24},
    ),
    "summed_and_kept": Case(
        f"({XW}, u: f32[K]) -> (y: f32[K, M, N])",
        "y = dot(x, w, K) * u",
        lambda x, w, u: einsum("mn,k->kmn", x @ w.T, u),
        {"M": 20, "N": 27, "K": 5},
    ),
    "a_contiguous_batch": Case(
        "(x: bf16[M, K, B], w: bf16[N, K, B], r: f16[M, N, B]) -> (y: f32[M, N, B])",
        "y = x @ w + r",
        lambda x, w, r: einsum("mkb,nkb->mnb", x, w) + r,
        SIZES | {"B": 3},
    ),
    "a_sum_over_two_shared_names": Case(
        "(x: bf16[B, S, K], d: bf16[B, S, N]) -> (y: f32[N, K])",
        "y = sum(dot(d, x, S), B)",
        lambda x, d: einsum("bsn,bsk->nk", d, x),
        {"B": 3, "S": 70, "N": 45, "K": 83},
    ),
    "a_matrix_reduced_from_an_input": Case(
        f"({XW}, r: f32[M, N, J], t: i8[J, M, N]) -> (y: f32[M, N])",
        "y = x @ w * sum(r, J) + argmax(t, J)",
        lambda x, w, r, t: x @ w.T * r.sum(2) + t.argmax(0),
        SIZES | {"J": 3},
    ),
    "short_rows": Case(
        "(x: bf16[M, K=3], w: bf16[E=2, K]) -> (y: f32[M, E])",
        "y = x @ w",
        lambda x, w: x @ w.T,
        {"M": 70},
    ),
    "six_names": Case(
        "(x: bf16[A, B, C, D, M, K], w: bf16[N, K]) -> (y: f32[A, B, C, D, M, N])",
        "y = x @ w",
        lambda x, w: x @ w.T,
        {"A": 2, "B": 1, "C": 3, "D": 2, "M": 5, "N": 11, "K": 24},
        targets=(HOPPER,),
    ),
    "pairs_in_the_operand": interleaved("N, K, P", "", "", 2),
    "pairs_unaligned": interleaved("N, P, K", "align(1)", "align(4)", 2),
    "triples": interleaved("N, P, K", "", "", 3),
    "a_stack_of_5_bytes": stacked("i8", 5),
    "a_stack_of_16_bytes": stacked("f32", 4),
    "a_stack_of_24_bytes": stacked("f32", 6),
}


@each_case(SHAPES)
def test_is_exact(kernel, case):
    case.check(kernel)


@each_case({"broadcast": SHAPES["by_broadcasting"]})
def test_one_product_may_be_empty_while_another_is_not(kernel, case):
    for dim in "KRJN":
        case.check(kernel, {dim: 0})


# ---- In place, when a call has several tile kernels ----

TWO_KERNELS = Case(
    f"({XW}, v: bf16[J, K], r: f32[M, N], t: f32[M, J]) -> (y: f32[M, N], z: f32[M, J])",
    "y = x @ w + r; z = x @ v + t * max(y, N)",
    lambda x, w, v, r, t: (x @ w.T + r, x @ v.T + t * (x @ w.T + r).max(1, keepdims=True)),
    SIZES | {"J": 45},
)


@each_case({"two": TWO_KERNELS})
def test_each_tile_kernel_may_work_in_place(kernel, case):
    call, values = case.bind(kernel)
    place_on(call, y="r", z="t")
    case.verify(call, values)


def three_rounds(x, w, v, r):
    y = x @ w.T + r
    return y, x @ w.T * (x @ v.T + y.max(1, keepdims=True)).min(1, keepdims=True) + r


READ_TWICE = Case(
    f"({XW}, v: bf16[J, K], r: f32[M, N]) -> (y: f32[M, N], z: f32[M, N])",
    "y = x @ w + r; z = x @ w * min(x @ v + max(y, N), J) + r",
    three_rounds,
    SIZES | {"J": 45},
    targets=(HOPPER,),
)


@each_case({"twice": READ_TWICE})
def test_an_input_that_a_later_tile_kernel_reads_is_not_overwritten(kernel, case):
    case.check(kernel)
    call, _ = case.bind(kernel)
    place_on(call, y="r")
    assert "the output y overlaps r, an input that is read again" in call.refusal()


@each_case({"two": replace(TWO_KERNELS, targets=(HOPPER,))})
def test_a_bad_argument_of_the_last_kernel_stops_the_first(kernel, case):
    call, _ = case.bind(kernel)
    call.args.v += 2
    assert "v is at" in call.refusal()
