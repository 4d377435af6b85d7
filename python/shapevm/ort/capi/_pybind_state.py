"""The same names, and the native functions that ONNX Runtime's quantizers import from here."""

from collections.abc import Callable
from typing import Any

from .._install import real_native_module
from .onnxruntime_pybind11_state import *  # noqa: F403


def __getattr__(name: str) -> Callable[..., Any]:
    if not name.startswith("quantize_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Only a call loads ONNX Runtime's library.
    return lambda *arguments, **keywords: getattr(real_native_module(), name)(*arguments, **keywords)
