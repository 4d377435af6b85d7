"""Loading a program, and what can be asked of it besides running it."""

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from . import _native
from ._arrays import dense, plain
from .builder import Builder
from .custom import Operator
from .records import Error, ErrorCode
from .stream import Stream

Shape = tuple[int | str | None, ...]


class Program(_native.Program):
    """A verified, compiled program, as `load` gives it. Any number of threads may use it at once.

    It pickles with its weights and its options, and is compiled again for the CPU where it is unpickled.
    """

    def __init__(self, source: str | bytes, options: dict[str, Any]) -> None:
        super().__init__(source, options)
        # The native program only borrows the operators.
        self._options = options

    def stream(self, carry: Mapping[str, str] | None = None) -> Stream:
        """A stream, whose runs each get some inputs from the outputs of the one before: `carry` maps input to output.

        Without it, names with `past` or `past_key_values` pair with those that have `present`.
        """
        stream = Stream(self, None if carry is None else list(carry.items()))
        # The native stream only borrows the operators.
        stream._program = self
        return stream

    def shapes(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Shape | None]:
        """The shape of each output, without running. Raises the Error that a shape check of the run would.

        Give each input as a shape, or as an array if its elements are sizes. A size that depends on data, or on an
        input that is left out and has no default, stays symbolic.
        """
        return {output.name: output.shape for output in self._output_shapes(_input_shapes(inputs))}

    def shape_report(self, inputs: Mapping[str, Any] | None = None) -> str:
        """The shape of every register, as `shapevm shapes` prints it."""
        return self._shape_report(_input_shapes(inputs))

    def dump(self, form: Literal["plain", "lowered", "asm", "dot"] = "plain") -> str:
        """What `shapevm dump` prints."""
        forms = {"plain": self._disassembly, "lowered": self._lowered, "asm": self._assembly, "dot": self._dot}
        if form not in forms:
            raise Error(f"a dump is one of {', '.join(forms)}, not {form!r}")
        return forms[form]()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program as JSON, with its large constants in a safetensors file beside it."""
        self._save(_path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._serialize(), self._options | {"directory": None})

    def __copy__(self) -> "Program":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        return self

    def __repr__(self) -> str:
        inputs, outputs = ([value.name for value in values] for values in (self.inputs, self.outputs))
        return f"<shapevm.Program {inputs} -> {outputs}, {self.isa}>"


def _path(path: str | os.PathLike[str]) -> str:
    """The path's bytes, as the native module's text."""
    raw = os.fsencode(path)
    if b"\0" in raw:
        raise Error("a path cannot hold a null byte", ErrorCode.IO)
    return raw.decode("utf-8", "surrogateescape")


def _integer(value: Any, bits: int, subject: str) -> int:
    number = operator.index(value)
    if number.bit_length() >= bits:
        raise Error(f"{subject} is out of range: {number}")
    return number


def _input_shapes(inputs: Mapping[str, Any] | None) -> list[tuple[str, tuple[int, ...], np.ndarray | None]]:
    shapes: list[tuple[str, tuple[int, ...], np.ndarray | None]] = []
    for name, given in (inputs or {}).items():
        if isinstance(given, list | tuple):
            shapes.append((name, tuple(_integer(size, 64, f"a size of {name!r}") for size in given), None))
        else:
            array = dense(given, None, f"input {name!r}")
            shapes.append((name, array.shape, array))
    return shapes


def _native_source(source: Any) -> str | bytes:
    if isinstance(source, str | os.PathLike):
        return _path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Builder | Mapping):
        return json.dumps(plain(source.to_dict() if isinstance(source, Builder) else source)).encode()
    if hasattr(source, "SerializeToString"):
        return bytes(source.SerializeToString())
    raise TypeError(f"load takes a path, bytes, a dict, a Builder or an ONNX model, not a {type(source).__name__}")


def load(
    source: Any,
    *,
    threads: int | None = None,
    optimize: bool = True,
    isa: str | None = None,
    precision: Literal["float32", "bf16"] = "float32",
    function: str = "main",
    outputs: Iterable[str] = (),
    operators: Iterable[Operator] = (),
    directory: str | os.PathLike[str] | None = None,
    perf_map: bool = False,
    seed: int | None = None,
) -> Program:
    """Verifies and compiles a JSON program or an ONNX model: a path, bytes, a dict, a Builder or an onnx.ModelProto.

    threads: the most that work on one run. By default, the CPUs that the process may use.
    optimize: without it, every operator runs by itself, as written.
    isa: "portable", "avx2" or "avx512". By default, the best that the CPU has.
    precision: with "bf16", float32 products may round their factors to bfloat16.
    function: the entry function.
    outputs: registers to return besides the declared outputs.
    operators: the host's own.
    directory: where a source that is not a path has its weight files. Without it, such a source may name no file.
    perf_map: names the generated code for Linux perf.
    seed: each thread's runs then draw the same random numbers in every process.
    """
    options = {
        "threads": 0 if threads is None else _integer(threads, 32, "threads"),
        "optimize": bool(optimize),
        "isa": isa,
        "precision": precision,
        "function": function,
        "outputs": (outputs,) if isinstance(outputs, str) else tuple(outputs),
        "operators": tuple(operators),
        "directory": None if directory is None else _path(directory),
        "perf_map": bool(perf_map),
        "seed": None if seed is None else _integer(seed, 65, "seed") % 2**64,
    }
    return Program(_native_source(source), options)
