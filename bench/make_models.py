#!/usr/bin/env python3
"""Write the models of the comparison that no other script makes. Needs torch, transformers and onnx."""

import argparse
import shutil
from pathlib import Path

import onnx
import torch
from huggingface_hub import hf_hub_download
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    ResNetForImageClassification,
    T5Config,
    T5ForConditionalGeneration,
)

T5 = T5Config(vocab_size=97, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, attn_implementation="eager")


class T5Step(torch.nn.Module):
    """A T5 decoder whose cache is four tensors a layer: its own keys and values, then the encoder's."""

    def __init__(self) -> None:
        super().__init__()
        self.model = T5ForConditionalGeneration(T5)

    def forward(self, input_ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        own, cross = DynamicCache(), DynamicCache()
        for layer in range(T5.num_layers):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            cross.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        # Only its shape is read, since the encoder's keys and values are cached.
        encoded = torch.zeros(*mask.shape, T5.d_model)
        result = self.model(
            decoder_input_ids=input_ids,
            attention_mask=mask,
            encoder_outputs=(encoded,),
            cache=EncoderDecoderCache(own, cross),
        )
        return result.logits, *(tensor for layer in own.layers for tensor in (layer.keys, layer.values))


def t5_inputs(batch: int, past: int, source: int) -> tuple[torch.Tensor, ...]:
    cache = [torch.randn(batch, T5.num_heads, n, T5.d_kv) for n in (past, past, source, source) * T5.num_layers]
    return torch.randint(T5.vocab_size, (batch, 1)), torch.ones(batch, source, dtype=torch.int64), *cache


def write_t5_case(folder: Path) -> None:
    """With random weights, in ONNX's test layout. PyTorch gives the expected outputs."""
    model = T5Step().eval()
    axes = {"input_ids": {0: "batch"}, "mask": {0: "batch", 1: "source"}}
    for layer in range(T5.num_layers):
        axes |= {f"{axis}.{layer}.{part}": {0: "batch", 2: axis} for axis in ("past", "source") for part in "kv"}
    folder.mkdir(parents=True, exist_ok=True)
    path, example = folder / "model.onnx", t5_inputs(2, 3, 6)
    torch.onnx.export(model, example, path, input_names=list(axes), dynamic_axes=axes, opset_version=17, dynamo=False)
    for number, sizes in enumerate([(1, 4, 7), (2, 9, 5), (1, 16, 12)]):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        inputs = t5_inputs(*sizes)
        for kind, tensors in [("input", inputs), ("output", model(*inputs))]:
            for index, tensor in enumerate(tensors):
                onnx.save_tensor(onnx.numpy_helper.from_array(tensor.numpy()), data / f"{kind}_{index}.pb")


def write_pretrained(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    torch.onnx.export(
        ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval(),
        (torch.zeros(1, 3, 224, 224),),
        folder / "resnet50.onnx",
        input_names=["pixel_values"],
        dynamic_axes={"pixel_values": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, help="a folder to get t5_past_ts17, a two-layer decoder with past keys")
    parser.add_argument("--pretrained", type=Path, help="a folder to get minilm.onnx and resnet50.onnx")
    options = parser.parse_args()
    if not (options.cases or options.pretrained):
        parser.error("give --cases, --pretrained or both")
    torch.manual_seed(0)
    with torch.no_grad():
        if options.cases:
            write_t5_case(options.cases / "t5_past_ts17")
        if options.pretrained:
            write_pretrained(options.pretrained)


if __name__ == "__main__":
    main()
