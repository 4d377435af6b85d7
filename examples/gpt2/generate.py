#!/usr/bin/env python3
"""Continue a text with GPT-2, choosing the likeliest token each time. Needs shapevm and tokenizers 1."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import shapevm

CONTEXT = 1024  # GPT-2 has no position embedding past this.
END_OF_TEXT = 50256


def greedy_tokens(program: shapevm.Program, prompt: Sequence[int]) -> Iterator[int]:
    """The first run takes the whole prompt, and each later one a single token and a past that is one longer."""
    feed: dict[str, np.ndarray] = {"input_ids": np.array([prompt], np.int64)}
    past: dict[str, Any] = {
        spec.name: spec.shape for spec in program.inputs if spec.name.startswith("past.") and spec.shape
    }
    feed |= {name: np.zeros((1, shape[1], 0, shape[3]), np.float32) for name, shape in past.items()}
    while True:
        outputs = program.run(feed)
        token = int(outputs["logits"][0, -1].argmax())
        yield token
        feed = {name: outputs[name.replace("past", "present")] for name in past}
        feed["input_ids"] = np.array([[token]], np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that export.py wrote")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=50, help="the most tokens to add")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(args.folder / "tokenizer.json").compile()
    prompt = tokenizer.encode(args.prompt).ids or [END_OF_TEXT]
    if len(prompt) + args.tokens > CONTEXT:
        parser.error(f"the prompt and the new tokens must fit in {CONTEXT} tokens")
    tokens = islice(greedy_tokens(shapevm.load(args.folder / "gpt2.onnx"), prompt), args.tokens)

    print(args.prompt, end="", flush=True)
    stream = tokenizer.decode_stream()  # One character may take several tokens.
    for token in takewhile(lambda token: token != END_OF_TEXT, tokens):
        print(stream.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
