#!/usr/bin/env python3
"""Talk with SmolLM2, or another model that takes its chat format, through a stream. Needs shapevm and tokenizers."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import shapevm

SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
QUESTION = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
CONTEXT = 8192  # The most tokens that SmolLM2 was trained on.


class Model:
    """A decoder, with the keys and values of all that it has read so far in `stream`."""

    def __init__(self, program: shapevm.Program, temperature: float = 0, seed: int | None = None) -> None:
        self.stream = program.stream()
        self.inputs = {spec.name for spec in program.inputs}
        self.temperature, self.random = temperature, np.random.default_rng(seed)

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        """Gives the logits of the token that follows."""
        start, end = self.stream.length, self.stream.length + len(tokens)
        feed = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        return self.stream.run({name: x for name, x in feed.items() if name in self.inputs})["logits"][0, -1]

    def choose(self, logits: np.ndarray, candidates: int = 40) -> int:
        if self.temperature == 0:
            return int(logits.argmax())
        likeliest = np.argpartition(logits, -candidates)[-candidates:]
        noisy = logits[likeliest] / self.temperature + self.random.gumbel(size=candidates)
        return int(likeliest[noisy.argmax()])

    def answer(self, logits: np.ndarray, end: int, most: int) -> Iterator[int]:
        """Each token has been read by the time that it is yielded. `end` is neither."""
        for _ in range(most):
            token = self.choose(logits)
            if token == end:
                return
            logits = self.read([token])
            yield token


def questions() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            return


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has model.onnx and tokenizer.json")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    parser.add_argument("--tokens", type=int, default=300, help="the most in one answer")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if args.temperature < 0:
        parser.error("the temperature cannot be negative")
    for name in ("model.onnx", "tokenizer.json"):
        if not (args.folder / name).exists():
            parser.error(f"{args.folder} has no {name}")

    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    model = Model(shapevm.load(args.folder / "model.onnx", threads=args.threads), args.temperature, args.seed)
    turns: list[int] = []  # The stream's length before each question.
    for line in filter(str.strip, questions()):
        if line == "/undo":
            model.stream.truncate(turns.pop() if turns else 0)
            continue
        if line == "/reset":
            model.stream.reset()
            turns.clear()
            continue
        held = model.stream.length
        prompt = tokenizer.encode((END + "\n" if held else SYSTEM) + QUESTION.format(line)).ids
        if held + len(prompt) + args.tokens > CONTEXT:
            print(f"That would not fit in {CONTEXT} tokens. Try /undo or /reset.", file=sys.stderr)
            continue
        turns.append(held)
        text, started = DecodeStream(skip_special_tokens=True), time.perf_counter()
        try:
            logits = model.read(prompt)
            prompted = time.perf_counter()
            for token in model.answer(logits, tokenizer.token_to_id(END), args.tokens):
                print(text.step(tokenizer, token) or "", end="", flush=True)
        except KeyboardInterrupt:
            print()  # The run that was interrupted has left no trace in the stream.
            continue
        count = model.stream.length - held - len(prompt)
        print(
            f"\n[read {len(prompt)} tokens at {len(prompt) / (prompted - started):.0f} a second, "
            f"wrote {count} at {count / (time.perf_counter() - prompted):.1f} a second]"
        )


if __name__ == "__main__":
    main()
