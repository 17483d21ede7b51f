"""Random numbers: the same ones wherever they are drawn."""

from functools import partial

import numpy as np
import pytest
from cases import HOPPER, TARGETS, Case, each_case, for_target, program_text
from common import assert_exact, compiled, gpu_only
from indices import take
from machine import capture, cuda, new_stream
from philox import philox, uniform, uniform_at

DRAWS = program_text("(seed: i64) -> (u: f32[M, N])", "u = uniform(seed, M, N)")


def words(text):
    return [int(word, 16) for word in text.split()]


def test_the_oracle_gives_the_known_answers_of_random123():
    ones, pi = 2**32 - 1, words("243f6a88 85a308d3 13198a2e 03707344")
    assert list(philox(0)) == words("6627e8d5 e169c58d bc57ac4c 9b00dbd8")
    assert list(philox(-1, ones, ones, ones, ones)) == words("408f276d 41c83b0e a20bc7c6 6d5451fd")
    assert list(philox(0x299F31D0A4093822, *pi)) == words("d16cfe09 94fdcceb 5001e420 24126ea1")


@compiled(DRAWS)
def test_a_second_counter_word_is_that_of_the_same_generator(kernel):
    found = kernel(seed=0, M=2, N=10)["u"][:, [0, 1, 8, 9]] * 2**24
    wanted = [words("6627e8 e169c5 bc57ac 9b00db"), words("6ad0c5 ea2362 73a459 074944")]
    assert_exact(found, wanted)


@compiled(DRAWS)
@pytest.mark.parametrize("seed", [1, -1, 2**32, 2**63 - 1, -(2**63)])
def test_all_64_bits_of_a_seed_count_and_no_size_does(kernel, seed):
    for m, n in (5, 64), (3, 37):
        assert_exact(kernel(seed=seed, M=m, N=n)["u"], uniform(seed, 5, 64)[:m, :n])


def on_product(body, oracle, schedule="", targets=TARGETS, columns="N"):
    return Case(
        f"(x: bf16[M, K], w: bf16[{columns}, K], seed: i64[]) -> (y: f32[M, N])",
        body,
        lambda x, w, seed: oracle(x @ w.T, seed),
        {"M": 150, "N": 232, "K": 16},
        schedule,
        targets,
    )


def drawn_in_tiles(schedule, targets=TARGETS):
    """Both axes of the tile are tried as the last coordinate."""
    return on_product(
        "y = x @ w + floor(uniform(seed, M, N) * 1024) * 1024 + floor(uniform(seed, N, M) * 1024)",
        lambda h, seed: (
            h + uniform(seed, *h.shape) // 2**-10 * 1024 + uniform(seed, *h.T.shape).T // 2**-10
        ),
        schedule,
        targets=targets,
    )


def dropped(v, seed):
    return np.where(uniform(seed, *v.shape) >= 0.5, v, 0)


CASES = {
    "the launcher's tile": drawn_in_tiles(""),
    "a tile that starts at an odd multiple of 8": drawn_in_tiles("tile(M=64, N=40)"),
    "swapped operands": drawn_in_tiles("tile(M=24, N=128)"),
    "after split-K": drawn_in_tiles("split_k(2)", (HOPPER,)),
    "a tile of several runs": Case(
        "(x: bf16[B, S, K], w: bf16[H, D=16, K], seed: i32[]) -> (y: f32[B, S, H, D])",
        "y = where(uniform(seed, B, H, S, D) >= 0.5, x @ w, 0)",
        lambda x, w, seed: dropped(np.einsum("bsk,hdk->bhsd", x, w), seed).swapaxes(1, 2),
        {"B": 5, "S": 20, "H": 4, "K": 16},
        "tile(B=4, S=16, H=3, D=16)",
    ),
    "two passes over a tile": on_product(
        "h = where(uniform(seed, M, N) >= 0.5, x @ w, 0); y = h - max(h, N)",
        lambda h, seed: dropped(h, seed) - dropped(h, seed).max(1, keepdims=True),
        targets=(HOPPER,),
        columns="N=232",
    ),
    "one number for a row, and one for all": on_product(
        "y = where(uniform(seed, M) >= uniform(seed + 1), x @ w, 0)",
        lambda h, seed: h * (uniform(seed, len(h)) >= uniform(seed + 1))[:, None],
        targets=(HOPPER,),
    ),
    "an operand, of narrow weights": Case(
        "(x: bf16[M, K], w: i8[N, K], seed: i64[]) -> (y: f32[M, N])",
        "y = x @ bf16(where(uniform(seed, N, K) >= 0.5, w, 0))",
        lambda x, w, seed: x @ dropped(w, seed).T,
        {"M": 9, "N": 70, "K": 64},
        targets=(HOPPER,),
    ),
    "sorted rows": Case(
        "(x: bf16[T, K], w: bf16[E, N, K], g: i32[T], seed: i64[]) -> (y: f32[T, N])",
        "y = where(uniform(seed, T, N) >= 0.5, x @ w[E=g], 0)",
        lambda x, w, g, seed: dropped(np.einsum("tk,tnk->tn", x, take(w, g.astype(int))), seed),
        {"T": 50, "E": 3, "N": 24, "K": 16},
        "tile(T=64)",
        (HOPPER,),
    ),
    "an unrolled dimension": Case(
        "(x: bf16[M, K], w: bf16[P=2, N, K], seed: i64[]) -> (y: f32[M, N])",
        "h = where(uniform(seed, M, N, P) >= 0.5, x @ w, 0); y = h[P=0] - h[P=1]",
        lambda x, w, seed: dropped(np.einsum("mk,pnk->mnp", x, w), seed) @ [1, -1],
        {"M": 20, "N": 24, "K": 16},
        "tile(M=64, N=32)",
        (HOPPER,),
    ),
    "a seed for each row, and a pick": Case(
        "(seed: i32[M], at: i64[M], x: f32[N]) -> (y: f32[M])",
        "y = where(x == x, uniform(seed, N), 0)[N=at]",
        lambda seed, at, x: uniform_at(seed, at.astype(int).clip(0)) * (at >= 0),
        {"M": 70, "N": 9},
        targets=(HOPPER,),
    ),
    "transposed, and summed down the columns": Case(
        "(x: bf16[M, N], seed: i64[]) -> (y: bf16[N, M], s: f32[N])",
        "y = where(uniform(seed, M, N) >= 0.5, x, 0); s = sum(y, M)",
        lambda x, seed: (dropped(x, seed).T, dropped(x, seed).sum(0)),
        {"M": 72, "N": 88},
        targets=(HOPPER,),
    ),
    "more dimensions than a counter has words": Case(
        "(seed: i64[]) -> (u: f32[A, B, C, D, E, F])",
        "u = uniform(seed, A, B, C, D, E, F)",
        lambda seed: uniform(seed, 2, 3, 2, 3, 2, 12),
        {"A": 2, "B": 3, "C": 2, "D": 3, "E": 2, "F": 12},
        targets=(HOPPER,),
    ),
}


@each_case(CASES)
def test_every_kernel_draws_the_numbers_that_the_manual_defines(kernel, case):
    case.check(kernel)


DROPOUT = program_text(
    "(x: bf16[M, K], w: bf16[N, K], dy: bf16[M, N] LAYOUT, seed: i64[])"
    " -> (y: f32[M, N], dh: f32[M, N] LAYOUT)",
    "keep = uniform(seed, M, N) >= 0.5\n"
    "  y = where(keep, x @ w / (1 - 0.5), 0)\n"
    "  dh = where(keep, dy / (1 - 0.5), 0)",
)


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(for_target(DROPOUT.replace("LAYOUT", layout), target), id=layout)
        for layout, target in zip(("row_major", "col_major"), TARGETS, strict=True)
    ],
)
def test_a_backward_pass_draws_the_same_mask_in_which_neighbours_are_independent(kernel):
    """The bounds are five standard deviations."""
    found = kernel(M=256, N=256, K=8, x=1 / 8, seed=7)
    assert_exact(found["dh"], found["y"])
    kept = found["y"] == 2
    assert (kept | (found["y"] == 0)).all() and abs(kept.sum() - 32768) <= 640
    for mask in kept, kept.T:
        for step in 1, 8:
            pairs = mask.reshape(256, -1, 2, step)
            assert abs((pairs[:, :, 0] == pairs[:, :, 1]).sum() - 16384) <= 453


SEED_IN_MEMORY = compiled(DRAWS.replace("i64", "i64[]"))


def follows_each_seed(kernel, prepare):
    call = kernel.bind(seed=9, M=8, N=64)
    launch = prepare(call)
    for seed in 1, 2, 1:
        call.tensors["seed"].write(seed)
        launch()
        assert_exact(call.results()["u"], uniform(seed, 8, 64))


@SEED_IN_MEMORY
def test_each_launch_reads_a_seed_in_memory(kernel):
    follows_each_seed(kernel, lambda call: call.launch)


@gpu_only
@SEED_IN_MEMORY
def test_each_replay_of_a_graph_reads_a_seed_in_memory(kernel):
    stream = new_stream()

    def replay(graph):
        cuda("cudaDeviceSynchronize")
        cuda("cudaGraphLaunch", graph, stream)
        cuda("cudaStreamSynchronize", stream)

    follows_each_seed(kernel, lambda call: partial(replay, capture(call.launch, stream)))
