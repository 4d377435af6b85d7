"""The real models of the comparison: each is downloaded as it is published, or written by the usual tool."""

import importlib.metadata
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from rows import normal

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"


def from_hub(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def copy_from_hub(repository: str, file: str, target: Path) -> None:
    shutil.copyfile(from_hub(repository, file), target)


def copy_from_package(package: str, file: str, target: Path) -> None:
    shutil.copyfile(str(importlib.metadata.distribution(package).locate_file(file)), target)


def export_with_optimum(repository: str, task: str, part: str, target: Path) -> None:
    from optimum.exporters.onnx import main_export

    with tempfile.TemporaryDirectory() as folder:
        for file in ("config.json", "model.safetensors"):
            Path(folder, file).symlink_to(from_hub(repository, file))
        main_export(folder, Path(folder, "onnx"), task=task, do_validation=False)
        shutil.move(Path(folder, "onnx", part), target)


def export_from_timm(name: str, target: Path) -> None:
    import timm
    import torch

    model = timm.create_model(name, checkpoint_path=from_hub(f"timm/{name}", "model.safetensors")).eval()
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model, example, target, input_names=["x"], dynamic_axes=axes, opset_version=17, dynamo=False)


def quantize_to_int8(source: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(source), target, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def quantize_to_4_bits(accuracy_level: int | None, source: Path, target: Path) -> None:
    """An `accuracy_level` of 4 lets a runtime round the other factor to 8 bits, which is its fastest way."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=accuracy_level)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def calibrate_to_int8(source: Path, target: Path) -> None:
    from onnxruntime import quantization

    images = [{"x": image[None]} for image in normal(4, 3, 224, 224)]

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return images.pop() if images else None

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, target, Reader(), per_channel=True, activation_type=unsigned)


def fit_forest(target: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    x, y = make_classification(4000, 20, n_informative=6, n_classes=3, random_state=0)
    forest = RandomForestClassifier(100, max_depth=10, random_state=0).fit(x, y)
    onnx.save(to_onnx(forest, x[:1].astype("float32")), target)


RECIPES: dict[str, Callable[[Path], None]] = {
    "minilm": partial(copy_from_hub, MINILM, "onnx/model.onnx"),
    "minilm_int8": partial(copy_from_hub, MINILM, "onnx/model_quantized.onnx"),
    "smollm2": partial(export_with_optimum, SMOLLM2, "text-generation-with-past", "model.onnx"),
    "gpt2": partial(export_with_optimum, GPT2, "text-generation-with-past", "model.onnx"),
    "whisper": partial(
        export_with_optimum, "openai/whisper-tiny", "automatic-speech-recognition", "encoder_model.onnx"
    ),
    "piper": partial(copy_from_hub, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": partial(copy_from_hub, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "silero": partial(copy_from_package, "silero-vad", "silero_vad/data/silero_vad.onnx"),
    "magika": partial(copy_from_package, "magika", "magika/models/standard_v3_3/model.onnx"),
    "ocr_detect": partial(copy_from_package, "rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx"),
    "ocr_read": partial(copy_from_package, "rapidocr", "rapidocr/models/PP-OCRv6_rec_small.onnx"),
    "resnet18": partial(export_from_timm, "resnet18.a1_in1k"),
    "forest": fit_forest,
}
# Any of those with one of these endings is that model, quantized.
QUANTIZERS: dict[str, Callable[[Path, Path], None]] = {
    "int8": quantize_to_int8,
    "q4": partial(quantize_to_4_bits, None),
    "q4a8": partial(quantize_to_4_bits, 4),
    "qdq": calibrate_to_int8,
}


def path_of(name: str, folder: Path) -> Path:
    """FOLDER/NAME/model.onnx, which is made unless it is there."""
    path = folder / name / "model.onnx"
    if not path.exists():
        original, _, ending = name.rpartition("_")
        make = RECIPES.get(name) or partial(QUANTIZERS[ending], path_of(original, folder))
        print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        make(unfinished := path.with_name("unfinished.onnx"))
        unfinished.rename(path)
    return path
