#!/usr/bin/env python3
"""Download GPT-2 and export it to ONNX with past keys and values. Needs torch, transformers and onnx."""

import argparse
from pathlib import Path

import torch
from transformers import AutoTokenizer, DynamicCache, GPT2LMHeadModel


class WithPast(torch.nn.Module):
    """GPT-2 with its cache spelled out as tensors: each layer's keys, then its values."""

    def __init__(self, model: GPT2LMHeadModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        seen = past[0].shape[2]
        keys = torch.arange(seen + input_ids.shape[1])
        queries = torch.arange(input_ids.shape[1]) + seen
        # A ready 4-D mask keeps the library's Python-side length tests out of the trace.
        mask = torch.where(keys <= queries[:, None], 0.0, torch.finfo(torch.float32).min)[None, None]
        result = self.model(input_ids, cache=cache, attention_mask=mask, position_ids=queries[None])
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write gpt2.onnx and tokenizer.json")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    args = parser.parse_args()

    model = GPT2LMHeadModel.from_pretrained(args.model, attn_implementation="eager").eval()
    config = model.config
    parts = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past_names, present_names = [f"past.{part}" for part in parts], [f"present.{part}" for part in parts]
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    axes = {name: {0: "batch", 1: "seq"} for name in ("input_ids", "logits")}
    axes |= {name: {0: "batch", 2: "past"} for name in past_names}
    axes |= {name: {0: "batch", 2: "total"} for name in present_names}

    args.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(
            WithPast(model).eval(),
            (torch.zeros(2, 3, dtype=torch.int64), *past),
            args.folder / "gpt2.onnx",
            input_names=["input_ids", *past_names],
            output_names=["logits", *present_names],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    AutoTokenizer.from_pretrained(args.model).backend_tokenizer.save(str(args.folder / "tokenizer.json"))


if __name__ == "__main__":
    main()
