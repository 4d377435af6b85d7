"""What a row of the comparison is. Its calls cycle through inputs of different sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from limits import Work
from runtimes import Feed


@dataclass(frozen=True)
class Row:
    model: Path | onnx.ModelProto
    feeds: list[Feed]
    work: Work = Work()
    numpy: Callable[..., Any] | None = None
    prompt: Feed | None = None
    """For a decoder: an untimed first call. Each of the feeds then goes on from the cache of the call before it."""
    original: Path | None = None
    """The float32 model that this one was quantized from, which then says what is right."""
    answer: Callable[[list[Any]], Any] = lambda outputs: outputs[0]
    """The numbers of a result that are checked."""
    tolerance: float = 1e-3
    """Of their root-mean-square error, relative to their own size."""
    measures_load: bool = False


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
