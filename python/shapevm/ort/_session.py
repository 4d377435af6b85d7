"""InferenceSession, and what it says of its model."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..program import load
from ..records import Error, ErrorCode, ValueInfo
from ._binding import IOBinding
from ._environment import CPU
from ._errors import InvalidArgument, load_failure, run_failure
from ._options import RunOptions, SessionOptions, load_keywords
from ._values import OrtValue, tensor_type, unwrapped

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
Size = int | str | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Size]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int


def _require_cpu_among(providers: Providers, provider_options: Sequence[Any] | None) -> None:
    if providers and provider_options and len(providers) != len(provider_options):
        raise ValueError("providers and provider_options must have the same length")
    listed = [providers] if isinstance(providers, str) else providers or ()
    names = [provider if isinstance(provider, str) else provider[0] for provider in listed]
    if names and CPU not in names:
        raise ValueError(f"ShapeVM runs on the CPU, and the providers {names} leave out {CPU!r}")


_TYPES = {
    "tensor": "{}",
    "sequence": "seq({})",
    "optional_tensor": "optional({})",
    "optional_sequence": "optional(seq({}))",
    "integer_map": "map(int64,{})",
    "string_map": "map(string,{})",
    "integer_maps": "seq(map(int64,{}))",
    "string_maps": "seq(map(string,{}))",
}


class InferenceSession:
    """`program` is the shapevm.Program behind it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a session loads a path or bytes, not a {type(path_or_bytes).__name__}")
        _require_cpu_among(providers, provider_options)
        # Optimum and others read these attributes of ONNX Runtime's sessions.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._providers = [CPU]
        try:
            self.program = load(path_or_bytes, **load_keywords(self._sess_options))
        except Error as error:
            raise load_failure(error) from error
        self._run = self.program.run
        self._fixed_sizes = dict(self._sess_options._fixed_sizes)
        self._profiling_start = time.time_ns() if self._sess_options.enable_profiling else 0
        self._is_profiling = self._sess_options.enable_profiling
        if self._is_profiling:
            self.program.start_profiling(trace=True)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        try:
            if not output_names:
                return [*self._run(input_feed, cancel=run_options).values()]
            results = self._run(input_feed, outputs=output_names, cancel=run_options)
        except Error as error:
            raise self._failure(error, input_feed) from error
        return [*results.values()] if len(results) == len(output_names) else self._repeated(results, output_names)

    @staticmethod
    def _repeated(results: dict[str, Any], output_names: Sequence[str]) -> list[Any]:
        if isinstance(output_names, str):
            raise TypeError("output_names is a list of names, not one name")
        return [results[name] for name in output_names]

    def _failure(self, error: Error, input_feed: Mapping[str, Any]) -> Exception:
        if error.code == ErrorCode.INVALID_INPUT:
            missing = [
                value.name
                for value in self.get_inputs()
                if value.name not in input_feed and not value.type.startswith("optional")
            ]
            if missing:
                return ValueError(f"{error}\nThe feed lacks {missing}, and has {list(input_feed)}.")
        return run_failure(error)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` on another thread. `error` is empty after a success."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, error = self.run(output_names, feed, run_options), ""
            except Exception as failure:
                results, error = [], str(failure)
            callback(results, user_data, error)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise RuntimeError("no output is bound")
        try:
            results = self._run(
                iobinding._inputs, outputs=iobinding._outputs, out=iobinding._buffers, cancel=run_options
            )
        except Error as error:
            raise RuntimeError(str(error)) from error
        iobinding._take(results)

    def _argument(self, value: ValueInfo, shape: Sequence[Size] | None) -> NodeArg:
        sizes = [self._fixed_sizes.get(size, size) if isinstance(size, str) else size for size in shape or ()]
        return NodeArg(value.name, _TYPES[value.kind].format(tensor_type(value.dtype)), sizes)

    def get_inputs(self) -> list[NodeArg]:
        return [self._argument(value, value.shape) for value in self.program.inputs if not value.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._argument(value, value.shape) for value in self.program.inputs if value.has_default]

    def get_outputs(self) -> list[NodeArg]:
        """A size is the declared one, or else what inference finds, if that is a number or an input's name for it."""
        names = {size for value in self.program.inputs for size in value.shape or ()}
        arguments = []
        for value in self.program.outputs:
            found = [size if isinstance(size, int) or size in names else None for size in value.shape or ()]
            declared = self.program.declared_shape(value.name)
            if declared is not None and len(declared) == len(found):
                found = [
                    ours if theirs is None or isinstance(ours, int) else theirs for ours, theirs in zip(found, declared)
                ]
            elif declared is not None and value.shape is None and value.kind == "tensor":
                found = list(declared)
            arguments.append(self._argument(value, found))
        return arguments

    def get_modelmeta(self) -> ModelMetadata:
        known = self.program.provenance
        return ModelMetadata(
            self.program.metadata,
            known.get("producer_name", ""),
            known.get("graph_name", ""),
            known.get("domain", ""),
            known.get("description", ""),
            known.get("graph_description", ""),
            int(known.get("version", 2**63 - 1)),  # As ONNX Runtime has it for a model without a version.
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: Sequence[Any] | None = None) -> None:
        _require_cpu_among(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    enable_fallback = disable_fallback

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start

    def end_profiling(self) -> str:
        """Writes the trace of the runs on the thread that made the session, and gives the file's name."""
        if not self._is_profiling:
            return ""
        try:
            trace = self.program.trace()
        except Error as error:
            raise InvalidArgument("end_profiling must be called on the thread that made the session") from error
        self._is_profiling = False
        self.program.stop_profiling()
        path = f"{self._sess_options.profile_file_prefix}_{self._profiling_start}.json"
        Path(path).write_text(json.dumps(json.loads(trace)["traceEvents"]))
        return path
