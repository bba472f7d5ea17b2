#!/usr/bin/env python3
"""Decodes greedily with GPT-2 and its key-value cache, beside onnxruntime. The model is exported if it is not there.

Each engine gets a new session in every round. The tokens must agree.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import mnn_cl

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

LAYERS, HEADS, HEAD_SIZE = 12, 12, 64
PAST = [f"past{index}" for index in range(2 * LAYERS)]
PROMPT = [464, 3139, 286, 4881, 318]


def export(path: Path, dynamo: bool) -> None:
    import torch
    from transformers import DynamicCache, GPT2LMHeadModel

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.gpt2 = GPT2LMHeadModel.from_pretrained("openai-community/gpt2", attn_implementation="eager")

        def forward(self, ids: Any, mask: Any, pos: Any, past: list[Any]) -> tuple[Any, ...]:
            cache = DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.gpt2(input_ids=ids, attention_mask=mask, position_ids=pos, past_key_values=cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    past = [torch.randn(1, HEADS, 5, HEAD_SIZE) for _ in PAST]
    example = (torch.arange(3)[None], torch.ones(1, 8, dtype=torch.int64), torch.arange(5, 8)[None], past)
    axes = {"ids": {1: "new"}, "mask": {1: "all"}, "pos": {1: "new"}} | {name: {2: "past"} for name in PAST}
    any_size = torch.export.Dim.DYNAMIC
    sizes = (
        {"dynamic_shapes": (*[{1: any_size}] * 3, [{2: any_size}] * len(PAST))} if dynamo else {"dynamic_axes": axes}
    )
    torch.onnx.export(Step().eval(), example, path, input_names=list(axes), dynamo=dynamo, **sizes)


def decode(load: Callable[[Path], Any], path: Path, count: int) -> tuple[list[int], float, float]:
    """The tokens, the seconds for loading, and the seconds for all the steps."""
    start = time.perf_counter()
    session = load(path)
    loaded, tokens, done = time.perf_counter(), list(PROMPT), 0
    past = [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)] * len(PAST)
    for _ in range(count):
        feeds = {"ids": [tokens[done:]], "mask": [[1] * len(tokens)], "pos": [range(done, len(tokens))]}
        feeds = {name: np.array(values, np.int64) for name, values in feeds.items()}
        logits, *past = session.run(None, feeds | dict(zip(PAST, past)))
        done = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens, loaded - start, time.perf_counter() - loaded


def main() -> None:
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dynamo", action="store_true", help="export with PyTorch's dynamo exporter")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not options.model.exists():
        export(options.model, options.dynamo)

    decoding, whole = [], []
    for _ in range(options.rounds):
        (tokens, *ours), (expected, *theirs) = (
            decode(load, options.model, options.tokens) for load in (mnn_cl.Session, onnxruntime.InferenceSession)
        )
        assert tokens == expected
        print("mnn_cl loads in {:.2f} s and decodes in {:.2f}; onnxruntime {:.2f} and {:.2f}".format(*ours, *theirs))
        decoding.append(ours[1] / theirs[1])
        whole.append(sum(ours) / sum(theirs))
    print(f"median ratio: {statistics.median(decoding):.2f} for decoding, {statistics.median(whole):.2f} with loading")


if __name__ == "__main__":
    main()
