"""What docs/language.md and docs/reference.md promise of gradients, case by case."""

import math
import re
from pathlib import Path

import pytest
import torch
from training import ROOT, Training, as_tensor, evtc, plausible_inputs, run_on

MATMUL = "x: bf16[M, K], w: bf16[N, K]"
SIZES = {"M": 24, "N": 40, "K": 16}
INF = math.inf


def kernel(inputs, outputs, body):
    return f"kernel k({inputs}) -> ({outputs}) {{ {body} }}\n"


def slopes(formula, values, machine="reference", result="N"):
    """Of the sum of y, as the compiled kernels give them."""
    training = Training(
        kernel("h: f32[N]", f"y: f32[{result}]", f"y = {formula}"), {"N": len(values)}
    )
    ones = torch.ones(training.shape(training.source.outputs[0]), dtype=torch.float64)
    run = run_on(machine, *["--check=none"] * (machine == "sim"))
    return training.step({"h": as_tensor(values)}, {"y": ones}, run)[1]["h"].tolist()


def check(source, sizes=SIZES, *options, machine="reference", **keywords):
    training = Training(source, sizes, *options, **keywords)
    inputs, gradients = plausible_inputs(training), training.random_gradients()
    assert training.check_formulas(inputs, gradients) > 0
    training.check_kernels(inputs, gradients, run_on(machine))
    return training


# ---- Kinks, ties and branches ----


def test_the_branch_that_where_did_not_take_makes_no_nan():
    """R1."""
    found = slopes("where(h > 2, log2(h), 2 * h)", [0, 2, 4], "sim")
    assert found == pytest.approx([2, 2, 0.360674], rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "result", "expected"),
    [
        ("where(h > 0, sqrt(sqrt(h)) + log(h), 0)", "N", [0, 1.25]),
        ("where(h > 0, where(h < 9, log(h), sqrt(h)), 0)", "N", [0, 1]),
        ("where(h <= 0, 3 * h, f16(1 / h))", "N", [3, -1]),
        ("sum(where(h > 0, h * log(h), 0), N)", "", [0, 1]),
        ("where(h > 0, sum(h, N) / h, 0)", "N", [1, 0]),
        ("where(index(N) > 0, log(h)[N=index(N)], 0)", "N", [0, 1]),
        ("where(h > 9, log(h[N=0]), h)", "N", [1, 1]),
    ],
)
def test_nor_does_anything_that_it_is_made_of(formula, result, expected):
    assert slopes(formula, [0, 1], result=result) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "result", "expected"),
    [
        ("max(h, N)", "", [0, 0, 0.5, 0.5]),
        ("min(abs(h) + h, N)", "", [0, 0.5, 0, 0]),
        ("min(h * (h - 3), N)", "", [0, -1, 1, 1]),
        ("maximum(h, 0)", "N", [0, 0.5, 1, 1]),
        ("minimum(3, h)", "N", [1, 1, 0.5, 0.5]),
        ("relu(h)", "N", [0, 0, 1, 1]),
        ("clamp(h, 0, 3)", "N", [0, 1, 1, 1]),
        ("i8(h * 2) + floor(h)", "N", [2, 2, 2, 2]),
    ],
)
def test_ties_share_and_casts_pass(formula, result, expected):
    assert slopes(formula, [-1, 0, 3, 3], result=result) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "softplus", "elu", "hardswish"])
def test_an_activations_slope_is_right_far_out(name):
    assert slopes(f"{name}(h)", [-INF, -3e38, -200, 200, 3e38, INF], "sim") == [0, 0, 0, 1, 1, 1]


def test_a_softmax_of_a_masked_row_has_no_gradient():
    assert slopes("softmax(h, N) * index(N)", [-INF, -INF]) == [0, 0]


def test_the_backward_pass_draws_the_same_mask():
    """R3."""
    body = "y = where(uniform(seed, M, N) >= 0.5, h / 0.5, 0)"
    source = kernel("h: f32[M, N] col_major, seed: i32[]", "y: f32[M, N]", body)
    training, ones = Training(source, {"M": 256, "N": 256}), torch.ones(256, 256).double()
    outputs, found = training.step({"h": ones, "seed": as_tensor(7)}, {"y": ones}, run_on("sim"))
    assert list(outputs) == ["y"] and torch.equal(found["h"], outputs["y"])
    assert abs(int(found["h"].count_nonzero()) - 32768) <= 640


# ---- Forms that the random programs lack ----

FORMS = {
    "a shift": (
        "h: f32[M, N]",
        "y: f32[M, N]",
        "y = h * h[M=index(M) - 1] + h[N=N - 1 - index(N)]",
    ),
    "a permutation": ("h: f32[M, N], at: i32[M]", "y: f32[M, N]", "y = exp(h)[M=at]"),
    "crossed places": (
        "h: f32[M, N]",
        "y: f32[M, N]",
        "y[M=(index(M) + index(N)) % M, N=N - 1 - index(N)] = h * h",
    ),
    "a norm's eps": ("h: f32[M, N], eps: f32[M]", "y: f32[M, N]", "y = layer_norm(h, N, eps)"),
    "bounds and slopes": (
        "h: bf16[N], lo: bf16[N], hi: bf16[N]",
        "y: f32[N]",
        "y = clamp(h, lo, hi) + leaky_relu(h, lo) + var(h, N) + normal_cdf_tanh(normal_cdf(h))",
    ),
    "literal powers": (
        "h: f32[N]",
        "y: f32[N]",
        "y = pow(h, 2) + pow(h, 0.5) + pow(h, 0) + pow(2, h)",
    ),
    "a gradient that lacks dimensions": (MATMUL, "y: f32[]", "y = mean(x @ w, M, N)"),
    "a size that only an unused input has": (
        "a: f32[M], n: i32[N]",
        "y: f32[M]",
        "y = sum(a + n, N)",
    ),
    "a transpose": (MATMUL, "y: f32[N, M]", "y = (x @ w.T).T"),
    "an embedding": ("table: bf16[N, K], token: i64[M]", "y: bf16[M, K]", "y = table[N=token]"),
    "a maximum that does not cancel": (
        MATMUL,
        "y: f32[M]",
        "h = x @ w; y = log(sum(exp(h - max(h, N)), N))",
    ),
    "attention that divides last": (
        f"{MATMUL}, v: bf16[N, D]",
        "y: f32[M, D]",
        "h = x @ w; e = exp(h - max(h, N)); y = bf16(e) @ v / sum(e, N)",
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_has_pytorchs_gradient(name):
    check(kernel(*FORMS[name]), SIZES | {"D": 8})
    evtc("grad.evt", "-Werror", "-o", "grad.cu")


ROUTED = """const A = 2
const HALF = 0
fn linear(v, w) = bf16(v) @ w
fn first(v, unused) = v
fn gated(h, P) = silu(h[P=HALF]) * first(h[P=1], sum(h, P))
kernel k(x: bf16[T, D], router: bf16[E, D], up: bf16[E, P=2, I, D], down: bf16[E, D, I])
    -> (y: bf16[T, D]) {
  score = linear(x, router)
  choice = argtop(score, E, A)
  h = linear(x, up[E=choice])
  y = sum(linear(gated(h, P), down[E=choice]) * softmax(score[E=choice], A), A)
}
"""


@pytest.mark.parametrize("wrt", ["x,router,up,down", "router", "down"])
def test_a_routed_layer_that_is_written_with_functions(wrt):
    training = check(ROUTED, {"T": 20, "D": 16, "E": 4, "I": 8}, "--wrt", wrt)
    assert "choice" in training.ports("backward", "inputs", "saved")


def test_a_scalar_has_a_gradient_if_it_is_asked_for():
    source = kernel(f"{MATMUL}, alpha: f32", "y: f32[M, N]", "y = tanh(alpha * x @ w)")
    assert "dalpha" not in Training(source, SIZES).text
    assert "-> (dalpha: f32[])" in check(source, SIZES, "--wrt", "alpha").text


def test_names_and_items_may_hide_the_functions_that_a_gradient_needs():
    items = "const exp = 2\nfn dgelu(v) = v * exp\nfn twice(v) = dgelu(v)\n"
    body = "dx = twice(x); sum = sin(x) * cos + gelu(dx) + expm1(b)"
    training = check(items + kernel("x: f32[M, N], cos: f32[M], b: f32[N]", "sum: f32[M, N]", body))
    assert training.ports("backward", "outputs", "gradient") == {
        "dx_": "x",
        "dcos": "cos",
        "db": "b",
    }
    assert training.ports("forward", "inputs", "input") == {"x": "x", "cos_": "cos", "b": "b"}


# ---- What is saved ----


def saved_by(body, outputs="y: bf16[M, N]", inputs=MATMUL):
    training = check(kernel(inputs, outputs, body))
    saved = training.ports("forward", "outputs", "saved")
    return [f"{t.dtype}[{', '.join(t.dims)}]" for t in training.forward.outputs if t.name in saved]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = gelu(x @ w + 1)", ["bf16[M, N]"]),
        ("y = x @ w * 2", []),
        ("y = relu(x @ w + 1)", []),
        ("y = bf16(relu(x @ w + 1))", []),
        ("y = softmax(x @ w, N)", []),
        ("y = sin(x @ w * 50)", ["f32[M, N]"]),
        ("h = x @ w; y = h / max(h, N)", ["f32[M, N]"]),
        ("h = x @ w; y = where(h > 0.3, h, 0)", ["bool[M, N]"]),
        ("y = layer_norm(x @ w, N, 1e-5)", ["f32[M]"]),
    ],
)
def test_what_is_saved(body, expected):
    assert saved_by(body) == expected


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu"])
def test_an_activations_input_is_saved_and_its_derivative_called(name):
    text = Training(kernel(MATMUL, "y: bf16[M, N]", f"y = {name}(x @ w)"), SIZES).text
    assert "  z = x @ w\n" in text and f"dy * d{name}(z)" in text


def test_a_short_matmul_is_repeated():
    assert saved_by("y = gelu(x @ w)", inputs="x: bf16[M, K=16], w: bf16[N, K]") == []


def test_tf32_operands_save_in_f32():
    assert saved_by("y = gelu(x @ w)", inputs=MATMUL.replace("bf16", "tf32")) == ["f32[M, N]"]


def workspace_of(name):
    plan = evtc("grad.evt", "--kernel", name, "--single", "--dump=plan").split("variant main")[1]
    return re.findall(r"workspace \w+: (\w+\[[^]]*\])(?! in parts)", plan)


LOSSES = [
    "y = logsumexp(logits, N) - logits[N=target]",
    "y = -log_softmax(logits, N)[N=target]",
    "top = max(logits, N); y = top - logits[N=target] + log(sum(exp(logits - top), N))",
]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_holds_one_bf16_copy_of_its_logits(loss):
    saved = saved_by(f"logits = x @ w; {loss}", "y: f32[M]", f"{MATMUL}, target: i32[M]")
    assert set(saved) == {"f32[M]"}
    assert [held for held in workspace_of("k_backward") if "N" in held] == ["bf16[M, N]"]


def test_logits_that_are_an_output_are_not_repeated():
    body = f"logits = bf16(x @ w); {LOSSES[2]}"
    source = kernel(f"{MATMUL}, target: i32[M]", "y: f32[M], logits: bf16[M, N]", body)
    training = check(source, SIZES, "--of=y")
    assert "logits" in training.ports("backward", "inputs", "output")
    assert training.text.count(" @ ") == 3


def test_a_gates_gradient_is_one_operand_that_its_epilogue_stacks():
    Training((ROOT / "examples/mlp.evt").read_text(), {})
    assert "dh = bf16(stack(P, " in Path("grad.evt").read_text()
    held = workspace_of("mlp_backward")
    assert "bf16[M, P, I]" in held and "f32[M, I]" not in held


def test_a_gate_that_is_picked_after_its_expert_is_a_grouped_matmul_too():
    inputs = "x: bf16[M, K], w: bf16[E, P=2, N, K], e: i32[M]"
    body = "y = silu(x @ w[E=e, P=0]) * (x @ w[E=e][P=1])"
    assert check(kernel(inputs, "y: f32[M, N]", body)).text.count(", x, M, E=e)") == 2


def test_experts_weights_are_never_copied_for_each_row():
    Training((ROOT / "examples/experts.evt").read_text(), {})
    assert "dup = dot(dh, x, T, A, E=choice)" in Path("grad.evt").read_text()
    assert not [held for held in workspace_of("experts_backward") if "I" in held and "D" in held]
