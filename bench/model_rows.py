"""The rows of real models. Each is a function of the models' folder, so that only the chosen ones are made."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnx
from limits import Work
from rows import Row, normal
from runtimes import Feed

PROSE = (
    "A clock maker kept two ledgers: one for the hours that she billed, and one for the hours that the work took. "
    "When her apprentice asked which was true, she wound every clock in the shop and told him to listen until noon. "
)


def token_ids(repository: str, count: int) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(models.from_hub(repository, "tokenizer.json"))
    tokenizer.no_padding()
    return np.resize(np.array(tokenizer.encode(PROSE, add_special_tokens=False).ids), (1, count))


def transformer_work(weights: float, layers: int, width: int, lengths: Sequence[int]) -> Work:
    """`weights` counts those of the products."""
    return Work(float(np.mean([2 * n * weights + 4 * layers * width * n * n for n in lengths])))


def encoder(lengths: Sequence[int], path: Path) -> Row:
    ids = [token_ids(models.MINILM, n) for n in lengths]
    feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in ids]
    return Row(path, feeds, transformer_work(10.6e6, 6, 384, lengths))


def decoder_feed(ids: Any, first: int, end: int) -> Feed:
    positions = np.arange(first, end)[None]
    return {"input_ids": ids[:, first:end], "attention_mask": np.ones((1, end), np.int64), "position_ids": positions}


def prompts(repository: str, lengths: Sequence[int], path: Path) -> list[Feed]:
    cache = {}
    for value in onnx.load(path).graph.input:
        if value.name.startswith("past"):
            _, heads, _, width = (size.dim_value for size in value.type.tensor_type.shape.dim)
            cache[value.name] = np.zeros((1, heads, 0, width), np.float32)
    return [decoder_feed(token_ids(repository, n), 0, n) | cache for n in lengths]


def reading(path: Path) -> Row:
    lengths = (170, 200)
    return Row(path, prompts(models.SMOLLM2, lengths, path), transformer_work(134.5e6, 30, 576, lengths))


def writing(context: int, path: Path) -> Row:
    ids = token_ids(models.SMOLLM2, context + 8)
    feeds = [decoder_feed(ids, n, n + 1) for n in range(context, context + 8)]
    return Row(path, feeds, Work(bytes_read=4 * 134.5e6), prompt=prompts(models.SMOLLM2, [context], path)[0])


def loading(repository: str, path: Path) -> Row:
    return Row(path, prompts(repository, (5, 128), path), measures_load=True)


def pictures(shapes: Sequence[Sequence[int]], path: Path) -> Row:
    return Row(path, [{"x": normal(*shape)} for shape in shapes])


def whisper(path: Path) -> Row:
    return Row(path, [{"input_features": normal(1, 80, 3000) / 3}], transformer_work(7.7e6, 4, 384, [1500]))


def phonemes(count: int) -> Any:
    return np.random.default_rng(count).integers(20, 60, (1, count))


def piper(path: Path) -> Row:
    without_noise = np.array([0, 1, 0], np.float32)
    feeds = [{"input": phonemes(n), "input_lengths": np.array([n]), "scales": without_noise} for n in (55, 80)]
    return Row(path, feeds)


def kokoro(path: Path) -> Row:
    def mean_spectrum(outputs: list[Any]) -> Any:
        """The phase of its speech follows the rounding, so the samples themselves cannot be compared."""
        sound = outputs[0].ravel()
        return np.abs(np.fft.rfft(sound[: sound.size // 120 * 120].reshape(-1, 120))).mean(axis=0)

    feed = {
        "input_ids": np.pad(phonemes(14), [(0, 0), (1, 1)]),
        "style": normal(1, 256) / 10,
        "speed": np.ones(1, np.float32),
    }
    return Row(path, [feed], answer=mean_spectrum, tolerance=0.1)


def silero(path: Path) -> Row:
    feed = {"input": normal(1, 576) / 10, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    return Row(path, [feed])


def magika(path: Path) -> Row:
    text = np.frombuffer(PROSE.encode(), np.uint8).astype(np.int32)
    return Row(path, [{"bytes": np.resize(text, (files, 2048))} for files in (1, 3)])


def forest(path: Path) -> Row:
    feeds = [{"X": normal(count, 20)} for count in (1, 30, 1000)]
    return Row(path, feeds, answer=lambda outputs: np.array([list(odds.values()) for odds in outputs[1]]))


SHORT, LONG = partial(encoder, (5, 12, 19, 8, 16)), partial(encoder, (122, 128, 134))
PHOTOS = partial(pictures, [(1, 3, 224, 224), (1, 3, 192, 256)])
# By the row's name: its model, and what is asked of that.
WORKLOADS: dict[str, tuple[str, Callable[[Path], Row]]] = {
    "minilm_short": ("minilm", SHORT),
    "minilm_long": ("minilm", LONG),
    "minilm_int8_short": ("minilm_int8", SHORT),
    "minilm_int8_long": ("minilm_int8", LONG),
    "minilm_q4_short": ("minilm_q4", SHORT),
    "smollm2_prompt": ("smollm2", reading),
    "smollm2_token": ("smollm2", partial(writing, 128)),
    "smollm2_late_token": ("smollm2", partial(writing, 2000)),
    "smollm2_int8_prompt": ("smollm2_int8", reading),
    "smollm2_int8_token": ("smollm2_int8", partial(writing, 128)),
    "smollm2_int8_load": ("smollm2_int8", partial(loading, models.SMOLLM2)),
    "smollm2_q4_token": ("smollm2_q4", partial(writing, 128)),
    "smollm2_q4a8_prompt": ("smollm2_q4a8", reading),
    "smollm2_q4a8_token": ("smollm2_q4a8", partial(writing, 128)),
    "gpt2_load": ("gpt2", partial(loading, models.GPT2)),
    "whisper_encoder": ("whisper", whisper),
    "piper": ("piper", piper),
    "kokoro": ("kokoro", kokoro),
    "silero": ("silero", silero),
    "magika": ("magika", magika),
    "ocr_detect": ("ocr_detect", partial(pictures, [(1, 3, 480, 640), (1, 3, 704, 512)])),
    "ocr_read": ("ocr_read", partial(pictures, [(4, 3, 48, 320), (2, 3, 48, 480)])),
    "resnet18": ("resnet18", PHOTOS),
    "resnet18_qdq": ("resnet18_qdq", PHOTOS),
    "forest": ("forest", forest),
}


def make_row(name: str, folder: Path) -> Row:
    model, workload = WORKLOADS[name]
    row = workload(models.path_of(model, folder))
    original, _, ending = model.rpartition("_")
    if ending not in models.QUANTIZERS:
        return row
    # The limits are those of float32.
    return replace(row, original=models.path_of(original, folder), work=Work())
