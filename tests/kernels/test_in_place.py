"""Outputs that lie on inputs, in kernels with reductions."""

from common import assert_exact, compiled, compiled_for, ints, problem, source
from sides import both_ways

M, N = 130, 136


def bind_in_place(kernel, output, on, **given):
    """Returns the call and its product."""
    args, product = problem(M, N, 24)
    shared = kernel.bind(**args, **given).tensors[on]
    return kernel.bind(**args | given | {on: shared, output: shared}), product


@both_ways(
    "y = x @ w + r; s = sum(y * r, N); moved = 2 * old + sum(y, M)",
    "r: f32[M, N], old: f32[N]",
    "y: f32[M, N], s: f32[M], moved: f32[N]",
)
def test_a_matrix_or_a_vector_is_updated_in_place_beside_reductions(kernel, way):
    r, old = ints(M, N), ints(N)
    for output, on in [("y", "r"), ("moved", "old")]:
        call, product = bind_in_place(kernel, output, on, r=r, old=old)
        found, y = call.run(), product + r
        assert_exact(found["y"], y)
        assert_exact(found["s"], (y * r).sum(1))
        assert_exact(found["moved"], 2 * old + y.sum(0))


@both_ways("y = x @ w + r - max(r, N)", "r: f32[M, N]")
def test_a_matrix_is_reduced_before_it_is_overwritten(kernel, way):
    r = ints(M, N, least=-900, most=900)
    call, product = bind_in_place(kernel, "y", "r", r=r)
    assert_exact(call.run()["y"], product + r - r.max(1, keepdims=True))


@both_ways("moved = b - sum(x @ w + b, M) + max(b, N)", "b: f32[N]", "moved: f32[N]")
def test_a_vector_is_overwritten_after_its_last_use(kernel, way):
    b = ints(N, least=-900, most=900)
    call, product = bind_in_place(kernel, "moved", "b", b=b)
    assert_exact(call.run()["moved"], b - (product + b).sum(0) + b.max())


@compiled_for(
    "schedule",
    ["", "split_k(2)"],
    lambda schedule: source(
        "h = x @ w; y = h + b + r; c = 0.5 * b + sum(h * r, M); s = sum(h * b, N)",
        "b: f32[N], r: f32[M, N]",
        "y: f32[M, N], c: f32[N], s: f32[M]",
        schedule,
    ),
)
def test_a_schedule_does_not_keep_an_output_from_its_place(kernel, schedule):
    b, r = ints(N), ints(M, N)
    for output, on in [("c", "b"), ("y", "r")]:
        call, h = bind_in_place(kernel, output, on, b=b, r=r)
        found = call.run()
        assert_exact(found["y"], h + b + r)
        assert_exact(found["c"], 0.5 * b + (h * r).sum(0))
        assert_exact(found["s"], h @ b)


def assert_refused(call, *names):
    message = call.refusal()
    assert "overlaps" in message
    assert set(names) <= set(message.replace(",", " ").split())


@both_ways("y = x @ w + r; s = sum(r, N)", "r: f32[M, N]", "y: f32[M, N], s: f32[M]")
def test_a_matrix_that_is_read_again_later_is_not_overwritten(kernel, way):
    assert_refused(bind_in_place(kernel, "y", "r")[0], "y", "r")


@compiled(
    source(
        "s = sum(x @ w, M); first = b + s; second = sum(b * c, N)",
        "b: f32[N], c: f32[N, M]",
        "first: f32[N], second: f32[M]",
    )
)
def test_a_vector_is_overwritten_after_the_outputs_that_need_it(kernel):
    b, c = ints(N), ints(N, M)
    call, product = bind_in_place(kernel, "first", "b", b=b, c=c)
    found = call.run()
    assert_exact(found["first"], b + product.sum(0))
    assert_exact(found["second"], b @ c)
