"""Runs GPT-2 on a sentence, and saves what its first MLP layer read and wrote as .npy files."""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "openai-community/gpt2"
SENTENCE = (
    "It was the best of times, it was the worst of times, it was the age of wisdom, it was the "
    "age of foolishness, it was the epoch of belief, it was the epoch of incredulity, it was the "
    "season of Light, it was the season of Darkness, it was the spring of hope, it was the winter "
    "of despair."
)


def record_layer(sentence: str) -> dict[str, torch.Tensor]:
    """The tensors of mlp.evt, in float32, with the model's own y as `expected`."""
    tokens = AutoTokenizer.from_pretrained(MODEL)(sentence, return_tensors="pt")
    model = AutoModel.from_pretrained(MODEL).float().eval()
    mlp = model.h[0].mlp
    tensors = {"w": mlp.c_fc.weight, "bias": mlp.c_fc.bias}
    # Index 0 drops the batch of one sentence.
    mlp.c_fc.register_forward_pre_hook(lambda _, inputs: tensors.update(x=inputs[0][0]))
    mlp.act.register_forward_hook(lambda _, inputs, output: tensors.update(expected=output[0]))
    with torch.no_grad():
        model(**tokens)
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument("--sentence", default=SENTENCE, help="another text, of up to 1024 tokens")
    arguments = parser.parse_args()
    if not arguments.sentence:
        parser.error("the sentence is empty")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in record_layer(arguments.sentence).items():
        path = arguments.folder / f"{name}.npy"
        np.save(path, tensor.detach().numpy())
        print(path, list(tensor.shape))


if __name__ == "__main__":
    main()
