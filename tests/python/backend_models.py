"""Unmodified pretrained models under backend="evtc", on the GPU or else on the simulator.

In bf16, their logits and the gradients of a loss may be half as far again from float32's as those
of eager PyTorch. This downloads the models.
"""

import argparse
import copy
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

MODELS = {
    "gpt2": ("openai-community/gpt2", "AutoModelForCausalLM"),
    "bert": ("google-bert/bert-base-uncased", "AutoModelForMaskedLM"),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification"),
    "smollm": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
}
TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back into the dark forest."
ALLOWED = 1.5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def batches_for(name: str) -> list[dict[str, Any]]:
    if name == "vit":  # smooth colours, at a size that the simulator can afford
        torch.manual_seed(0)
        pixels = torch.nn.functional.interpolate(torch.randn(1, 3, 6, 6), 64, mode="bicubic") / 2
        labels = torch.tensor([281])
        return [{"pixel_values": pixels, "labels": labels, "interpolate_pos_encoding": True}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name][0])
    tokens = torch.tensor([tokenizer(TEXT).input_ids])
    if name != "bert":
        return [{"input_ids": tokens, "labels": tokens.clone()}]
    # Each word is masked once. A single loss has few terms, and its error in bf16 varies widely.
    places = torch.arange(tokens.shape[1])
    masks = [(places % 4 == phase) & (places > 0) & (places < places[-1]) for phase in range(4)]
    return [
        {
            "input_ids": tokens.masked_fill(mask, tokenizer.mask_token_id),
            "labels": tokens.masked_fill(~mask, -100),
        }
        for mask in masks
    ]


def results(model: Any, call: Any, batch: dict[str, Any]) -> list[list[torch.Tensor]]:
    """The logits, and all the gradients."""
    given = dict(batch)
    for key, value in batch.items():
        if isinstance(value, torch.Tensor):
            given[key] = value.to(DEVICE, model.dtype if value.is_floating_point() else None)
    model.zero_grad()
    output = call(**given)
    output.loss.backward()
    return [[output.logits.detach()], [w.grad for w in model.parameters() if w.grad is not None]]


def distance(found: list[torch.Tensor], truth: list[torch.Tensor]) -> float:
    errors = [(a.float() - b).norm() for a, b in zip(found, truth, strict=True)]
    return float(torch.stack(errors).norm() / torch.stack([b.norm() for b in truth]).norm())


def compare(name: str, report: Path) -> bool:
    repository, loader = MODELS[name]
    exact = getattr(transformers, loader).from_pretrained(repository, dtype=torch.bfloat16)
    model = copy.deepcopy(exact).to(DEVICE)
    exact = exact.to(DEVICE, torch.float32)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="evtc", options={"evtc.report": report})
    distances = []
    for batch in batches_for(name):
        truth = results(exact, exact, batch)
        sides = [results(model, call, batch) for call in (compiled, model)]
        distances.append([[distance(side[n], truth[n]) for side in sides] for n in range(2)])

    text = report.read_text()
    regions = sum(map(int, re.findall(r"Regions fused: (\d+)", text)))
    kernels = len(re.findall(r"^kernel ", text, re.MULTILINE))
    print(f"{name}: {regions} regions, which share {kernels} kernels", flush=True)
    is_close = regions > 0
    means = torch.tensor(distances).mean(0).tolist()
    for what, (own, allowed) in zip(["logits", "gradients"], means, strict=True):
        print(f"  {what}: {own:.2%} from float32's, and eager's are {allowed:.2%}", flush=True)
        is_close &= own <= ALLOWED * allowed
    return is_close


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [compare(name, Path(folder, name)) for name in parser.parse_args().models]
    sys.exit(0 if all(verdicts) else "Some results are too far from float32's.")


if __name__ == "__main__":
    main()
