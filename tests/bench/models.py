"""Times whole models under Inductor and under backend="evtc", side by side on one GPU.

The models are transformers', with random bf16 weights, so nothing is downloaded. Each side compiles
in a process of its own with empty caches, and the processes then take turns on the GPU.
"""

import argparse
import collections
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Model(NamedTuple):
    family: str
    head: str
    sizes: dict[str, Any]
    layers: int
    batch: tuple[int, ...]


LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256, "head_dim": 64}
LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
QWEN = {"hidden_size": 2048, "moe_intermediate_size": 768, "vocab_size": 32000, "head_dim": 128}
QWEN |= {"num_attention_heads": 32, "num_key_value_heads": 4}
QWEN |= {"num_experts": 128, "num_experts_per_tok": 8}

MODELS = {
    "llama": Model("Llama", "ForCausalLM", LLAMA, 4, (4, 2048)),
    "gpt2": Model("GPT2", "LMHeadModel", {}, 4, (16, 1024)),
    "qwen": Model("Qwen3Moe", "ForCausalLM", QWEN, 2, (4, 2048)),
    "bert": Model("Bert", "ForSequenceClassification", {}, 12, (32, 512)),
    "vit": Model("ViT", "ForImageClassification", {}, 12, (64, 3, 224, 224)),
}
MODES = "inference", "training"

# Beside Inductor. The second shows whether reductions pay their way.
SIDES: dict[str, dict[str, Any]] = {"evtc": {}, "evtc-no-reductions": {"evtc.reductions": False}}


def step_of(name: str, mode: str, side: str, args: argparse.Namespace) -> Callable[[], Any]:
    """Inference gives a language model's last logits, and training the gradients of its loss."""
    import torch
    import transformers

    # Compiled, "sdpa" gets a mask, which rules out the best kernels. Under a new name it gets none.
    transformers.AttentionInterface.register("unmasked", transformers.AttentionInterface()["sdpa"])
    torch.backends.cuda.enable_math_sdp(args.device == "cpu")
    model = MODELS[name]
    sizes = model.sizes | {"num_hidden_layers": args.layers or model.layers, "use_cache": False}
    config = getattr(transformers, f"{model.family}Config")(**sizes, attn_implementation="unmasked")
    torch.manual_seed(0)
    with torch.device(args.device):
        module = getattr(transformers, model.family + model.head)(config).bfloat16()
        small = (1, 3, 224, 224) if name == "vit" else (2, 16)
        shape = small if args.device == "cpu" else model.batch
        x = torch.randn(shape).bfloat16() if name == "vit" else torch.randint(1000, shape)
        is_causal = "Classification" not in model.head
        labels = x if is_causal else torch.randint(2, shape[:1])
    module.train(mode == "training")
    # Without it, a warning would break the graph.
    module.loss_type = "ForCausalLM" if is_causal else "ForSequenceClassification"

    options = {"triton.cudagraphs": args.cuda_graphs} | SIDES.get(side, {})
    if side in SIDES and args.out:
        options["evtc.report"] = args.out / f"{name}-{mode}-{side}.evt"
    backend = "evtc" if side in SIDES else side
    compiled = torch.compile(module, backend=backend, options=options, dynamic=False)

    def step() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        if mode == "inference":
            with torch.no_grad():
                return compiled(x, **({"logits_to_keep": 1} if is_causal else {})).logits
        module.zero_grad()
        compiled(x, labels=labels).loss.backward()
        return witness.grad

    witness = [weight for weight in module.parameters() if weight.dim() == 2][-3]
    return step


def kernel_times(step: Callable[[], Any], steps: int) -> dict[str, float]:
    """In ms a step, by name."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    times: dict[str, float] = collections.defaultdict(float)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name] += event.device_time / 1000 / steps
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def serve(pipe: Any, name: str, mode: str, side: str, args: argparse.Namespace) -> None:
    """Compiles, and then answers each request of the parent's."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for variable in "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "EVT_CACHE_DIR":
            os.environ[variable] = f"{folder}/{variable}"
        import torch

        wait = torch.cuda.synchronize if args.device == "cuda" else lambda: None
        try:
            step, start = step_of(name, mode, side, args), time.perf_counter()
            result = step()
            wait()
            pipe.send((time.perf_counter() - start, result.float().flatten()[:4096].tolist()))
            while request := pipe.recv():
                for _ in range(3):
                    step()
                wait()
                start = time.perf_counter()
                if request == "kernels":
                    pipe.send(kernel_times(step, args.steps) if args.device == "cuda" else {})
                    continue
                for _ in range(args.steps):
                    step()
                wait()
                pipe.send((time.perf_counter() - start) * 1000 / args.steps)
        except EOFError:  # the parent has what it needs
            pass
        except Exception:
            pipe.send(RuntimeError(f"{name}, {mode}, {side}:\n{traceback.format_exc()}"))


def answer(pipe: Any, request: str | None = None) -> Any:
    if request:
        pipe.send(request)
    if isinstance(reply := pipe.recv(), Exception):
        raise reply
    return reply


def distance(found: list[float], expected: list[float]) -> float:
    squares = sum((a - b) ** 2 for a, b in zip(found, expected, strict=True))
    return float((squares / sum(b * b for b in expected)) ** 0.5)


def race(name: str, mode: str, args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    pipes, workers, first = {}, [], {}
    try:
        for side in "inductor", *args.sides:
            pipes[side], theirs = context.Pipe()
            workers.append(context.Process(target=serve, args=(theirs, name, mode, side, args)))
            workers[-1].start()
            theirs.close()
            if args.compile_alone:
                first[side] = answer(pipes[side])
        first = first or {side: answer(pipe) for side, pipe in pipes.items()}
        rounds = [{s: answer(p, "time") for s, p in pipes.items()} for _ in range(args.rounds)]
        return {
            side: {
                "compile_s": first[side][0],
                "distance": distance(first[side][1], first["inductor"][1]),
                "ms": statistics.median(times[side] for times in rounds),
                "kernels_ms": answer(pipe, "kernels"),
            }
            for side, pipe in pipes.items()
        }
    finally:
        for pipe in pipes.values():
            pipe.close()
        for worker in workers:
            worker.join(10)
            worker.kill()


def attention_of(kernels: dict[str, float]) -> set[str]:
    return {name for name in kernels if any(word in name for word in ("flash", "fmha", "sdpa"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["evtc"])
    parser.add_argument("--layers", type=int, help="fewer compile sooner")
    parser.add_argument("--cuda-graphs", action="store_true", help="on every side")
    parser.add_argument("--compile-alone", action="store_true", help="for fair compile times")
    parser.add_argument("--steps", type=int, default=10, help="in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="a folder for reports and each kernel's time")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu: a dry run")
    args = parser.parse_args()
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)

    ratios = collections.defaultdict(list)
    print("model mode       side                   ms  ratio  kernels, ms  compile, s  distance")
    for name in args.models:
        for mode in args.modes:
            try:
                results = race(name, mode, args)
            except (RuntimeError, EOFError) as problem:
                print(f"{name:6}{mode:11}failed: {problem}", flush=True)
                ratios["failed"].append(0.0)
                continue
            peer = results["inductor"]
            for side, result in results.items():
                ratio, kernels = peer["ms"] / result["ms"], result["kernels_ms"]
                ratios[side].append(ratio)
                figures = f"{result['ms']:7.2f}{ratio:7.3f}{sum(kernels.values()):13.2f}"
                figures += f"{result['compile_s']:12.1f}{result['distance']:10.4f}"
                is_fair = attention_of(kernels) == attention_of(peer["kernels_ms"])
                note = "" if is_fair else "  with another attention kernel"
                print(f"{name:6}{mode:11}{side:18}{figures}{note}", flush=True)
            if args.out:
                (args.out / f"{name}-{mode}.json").write_text(json.dumps(results, indent=1))
    if "failed" in ratios:
        raise SystemExit(1)
    for side in args.sides:
        print(f"{side}: {statistics.geometric_mean(ratios[side]):.3f} in the geometric mean")


if __name__ == "__main__":
    main()
