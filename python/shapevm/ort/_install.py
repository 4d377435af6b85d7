"""Puts this package in the place of `onnxruntime`, and keeps the real package's tools, where it is installed."""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from ._environment import get_version_string


@functools.cache
def real_package() -> str | None:
    """The folder of ONNX Runtime's own package, if it is installed. Nothing of it is imported."""
    for entry in sys.path:
        spec = importlib.machinery.PathFinder.find_spec("onnxruntime", [entry])
        if spec and spec.origin and spec.submodule_search_locations:
            return os.path.dirname(spec.origin)
    return None


@functools.cache
def real_native_module() -> ModuleType:
    """For the few functions of ONNX Runtime's quantizers that are native."""
    folder = real_package()
    spec = folder and importlib.machinery.PathFinder.find_spec("onnxruntime_pybind11_state", [f"{folder}/capi"])
    if not spec or not spec.loader:
        raise ImportError("this quantizer needs the onnxruntime package")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Distribution(importlib.metadata.Distribution):
    """Libraries ask `importlib.metadata.version("onnxruntime")` whether there is a runtime."""

    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {get_version_string()}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        return [_Distribution()] if context is not None and context.name == "onnxruntime" else []


def install() -> None:
    """From here on, `import onnxruntime` gives `shapevm.ort`. A module that has imported it already keeps its own."""
    package = __name__.rpartition(".")[0]
    layer = sys.modules[package]
    if sys.modules.get("onnxruntime") is layer:
        return
    if folder := real_package():
        layer.__path__.append(folder)
        layer.capi.__path__.append(f"{folder}/capi")
    else:
        sys.meta_path.append(_DistributionFinder())
    for name in list(sys.modules):
        if name.startswith("onnxruntime."):
            del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name == package or name.startswith(f"{package}.capi"):
            sys.modules["onnxruntime" + name.removeprefix(package)] = module
