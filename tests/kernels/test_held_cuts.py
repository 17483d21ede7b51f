"""A value that is both an output and needed by a later kernel is stored once, in the output."""

import numpy as np
import pytest
from builds import EVTC, Program, execute
from common import assert_exact, compiled, compiled_for, ints, source
from strided import Strided

TARGETS = ["sm_90a", "sm_80"]
COUNTER_BYTES = 16
MLP = "a = bf16(relu(x @ w)); y = a @ v"


def mlp(a, body=MLP, schedule=""):
    return source(body, "v: bf16[D, N]", f"y: f32[M, D], a: {a}", schedule)


def on_both(text):
    return compiled_for("target", TARGETS, lambda target: Program(text, ("--target", target)))


def arguments(m, n=40):
    x, w, v = ints(m, 16), ints(n, 16, seed=1), ints(24, n, seed=2)
    return {"M": m, "N": n, "K": 16, "D": 24, "x": x, "w": w, "v": v}, np.maximum(x @ w.T, 0)


def run_without_workspace(call):
    assert call.args.workspace_size <= COUNTER_BYTES
    return call.run()


@compiled_for(
    "target, attributes",
    [(target, a) for target in TARGETS for a in ["", "col_major"]],
    lambda target, attributes: Program(mlp(f"bf16[M, N] {attributes}"), ("--target", target)),
)
@pytest.mark.parametrize(("m", "n"), [(130, 136), (1, 37), (0, 40), (5, 0)])
def test_an_operand_is_read_from_the_output(kernel, target, attributes, m, n):
    args, a = arguments(m, n)
    found = run_without_workspace(kernel.bind(**args))
    assert_exact(found["a"], a)
    assert_exact(found["y"], a @ args["v"].T)


@on_both(mlp("bf16[M, N]"))
def test_an_empty_output_may_be_null(kernel, target):
    args, _ = arguments(5, 0)
    assert_exact(kernel(**args, a=None)["y"], np.zeros((5, 24)))


@on_both(
    source(
        MLP,
        "v: bf16[D, N]",
        "y: f32[B, M, D], a: bf16[B, M, N]",
        operands="x: bf16[B, M, K], w: bf16[N, K]",
    )
)
@pytest.mark.parametrize("strides", [None, (50 * 64, 64, 1), (4096, 48, 1), (40, 120, 1)])
def test_the_output_has_the_callers_strides(kernel, target, strides):
    args, a = arguments(150)
    args |= {"B": 3, "M": 50, "x": args["x"].reshape(3, 50, 16)}
    found = kernel(**args, a=Strided("bf16", (3, 50, 40), strides=strides))
    assert_exact(found["a"].reshape(a.shape), a)
    assert_exact(found["y"].reshape(150, 24), a @ args["v"].T)


@on_both(
    source(
        "h = x @ w + r; y = bf16(h) - max(bf16(h), N)",
        "r: bf16[M, N]",
        "y: f32[M, N], h: bf16[M, N]",
    )
)
def test_a_later_use_is_read_from_an_output_that_lies_on_an_input(kernel, target):
    x, w, r = ints(70, 16), ints(136, 16, seed=1), ints(70, 136, seed=2)
    args = {"M": 70, "N": 136, "K": 16, "x": x, "w": w}
    shared = kernel.bind(**args, r=r).tensors["r"]
    call = kernel.bind(**args, r=shared, h=shared)
    assert call.args.workspace_size < 70 * 136
    found, h = call.run(), x @ w.T + r
    assert_exact(found["h"], h)
    assert_exact(found["y"], h - h.max(1, keepdims=True))


def around(residual):
    return source(
        f"a = bf16(2 * x + 1); y = bf16(relu(a @ w) > 0) @ w{residual}",
        outputs="y: bf16[M, N], a: bf16[M, N]",
        operands="x: bf16[M, N], w: bf16[D, N]",
    )


@compiled_for("residual", ["", " + x"], around)
@pytest.mark.parametrize("output", ["a", "y"])
def test_a_row_kernel_does_not_overwrite_an_input_too_soon(kernel, residual, output):
    x, w = ints(70, 40), ints(24, 40, seed=1)
    args = {"M": 70, "N": 40, "D": 24, "w": w}
    shared = kernel.bind(**args, x=x).tensors["x"]
    call = kernel.bind(**args, **{"x": shared, output: shared})
    assert (call.args.workspace_size >= (x.size + 70 * 24) * 2) == bool(residual)
    found, a = call.run(), 2 * x + 1
    assert_exact(found["a"], a)
    assert_exact(found["y"], (a @ w.T > 0) @ w + bool(residual) * x)


@compiled(
    source(
        "z = x @ w; a = bf16(stack(P, z[P=1], relu(z[P=0]))); y = dot(a, v, P, N)",
        "v: bf16[D, P, N]",
        "y: f32[M, D], a: bf16[P, M, N]",
        operands="x: bf16[M, K], w: bf16[P=2, N, K]",
    )
)
def test_an_output_may_be_stored_pick_by_pick_and_in_another_order(kernel):
    x, w, v = ints(70, 16), ints(2, 40, 16, seed=1), ints(24, 2, 40, seed=2)
    found = run_without_workspace(kernel.bind(M=70, N=40, K=16, D=24, P=2, x=x, w=w, v=v))
    a = np.stack([x @ w[1].T, np.maximum(x @ w[0].T, 0)])
    assert_exact(found["a"], a)
    assert_exact(found["y"], np.einsum("pmn,dpn->md", a, v))


@pytest.mark.parametrize("a", ["bf16[M, N] align(4)", "f16[M, N]", "f32[M, N]"])
def test_an_output_that_cannot_be_an_operand_leaves_it_in_the_workspace(a):
    plan = execute(EVTC, "-", "--single", "--dump=plan", input=mlp(a))
    assert "workspace a2: bf16[M, N]" in plan


@pytest.mark.parametrize("a", ["bf16[M, N]", "bf16[M, N] align(32)", "bf16[M, N] col_major"])
def test_the_reference_checks_an_operand_that_an_output_holds(a):
    sizes = ["M=70", "N=37", "K=16", "D=24"]
    assert "the cut a2 agrees" in execute(EVTC, "run", "-", *sizes, "--on=sim", input=mlp(a))


def test_explain_says_that_the_output_is_read_back():
    text = " ".join(execute(EVTC, "explain", "-", input=mlp("bf16[M, N]")).split())
    assert "reads this output back" in text
    assert "The workspace has" not in text
