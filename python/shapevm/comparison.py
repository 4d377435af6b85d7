"""Finding the first register in which two runs differ."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _native
from ._arrays import dense
from .debugger import Debugger
from .program import Program, load
from .records import Error, Location


@dataclass(frozen=True)
class Difference:
    """The last value of one register, against what was expected of it."""

    name: str
    #: The last instruction in the code that sets it. Its position is -1 for an input.
    location: Location
    agrees: bool
    #: Not empty if the elements cannot be paired, as when the shapes differ.
    mismatch: str
    differing: int
    size: int
    #: The position of the element that uses most of its tolerance, and its value on either side.
    worst: tuple[int, ...]
    actual: float
    expected: float
    absolute_error: float
    relative_error: float


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. It prints as the command's report."""

    registers: tuple[Difference, ...]
    #: The expected tensors for which the run set no register.
    unmatched: tuple[str, ...]
    report: str
    _program: Program = field(repr=False)
    _inputs: dict[str, Any] = field(repr=False)

    @property
    def first(self) -> Difference | None:
        """The first register, in program order, that does not agree."""
        return next((register for register in self.registers if not register.agrees), None)

    @property
    def agrees(self) -> bool:
        return self.first is None

    def debugger(self) -> Debugger:
        """A debugger that has stopped before the instruction of the first difference."""
        if self.first is None:
            raise Error("no register differs")
        debugger = Debugger(self._program, self._inputs)
        place = self.first.location
        if debugger.current is not None and debugger.current.location.position < place.position:
            debugger.until(place.position)
        return debugger

    def __bool__(self) -> bool:
        raise TypeError("a Comparison is neither true nor false: ask for its .agrees or its .first")

    def __repr__(self) -> str:
        return self.report.rstrip("\n")


def _read(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    if os.fspath(path).lower().endswith(".npz"):
        with np.load(path) as archive:
            return dict(archive)
    return _native.load_safetensors(os.fspath(path))


def _from_onnx_runtime(source: Any, program: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Runs the model with every register that is a value of its graph as an output."""
    import onnx
    import onnxruntime

    if isinstance(source, Program | Mapping) or hasattr(source, "to_dict"):
        raise Error("comparing with ONNX Runtime needs the ONNX model: pass its path, its bytes or its ModelProto")
    if onnxruntime.__name__ != "onnxruntime":
        raise Error("shapevm.ort stands in for ONNX Runtime in this process, so there is nothing to compare with")
    if isinstance(source, str | os.PathLike):
        model = onnx.load(os.fspath(source))
    else:
        model = onnx.load_from_string(source.SerializeToString() if hasattr(source, "graph") else bytes(source))
    wanted = set(_native.registers(program)) - {output.name for output in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name in wanted
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = program.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    tensors = {declared.name: declared.dtype for declared in program.inputs if declared.shape is not None}
    feed = {name: dense(x, tensors[name], f"input {name!r}") if name in tensors else x for name, x in inputs.items()}
    results = zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True)
    return {name: value for name, value in results if isinstance(value, np.ndarray) or _is_sequence(value)}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(item, np.ndarray) for item in value)


def _flat(expected: Mapping[str, Any]) -> dict[str, np.ndarray]:
    flat: dict[str, np.ndarray] = {}
    for name, value in expected.items():
        items = {f"{name}[{i}]": item for i, item in enumerate(value)} if _is_sequence(value) else {name: value}
        flat |= {key: dense(item, None, f"expected tensor {key!r}") for key, item in items.items()}
    return flat


def compare(
    program: Any,
    inputs: Mapping[str, Any] | None = None,
    expect: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    rtol: float | None = None,
    atol: float = 1e-7,
) -> Comparison:
    """Finds the first register, in program order, that differs from what is expected of it.

    program: a Program, or anything that `load` takes.
    expect: arrays by register name, a .npz or safetensors file of them, or "onnxruntime", for which `program` must be
        the ONNX model itself. By default, the program's own run with no optimization and no generated code.
    rtol, atol: floats agree where |actual - expected| <= atol + rtol * (|expected| + the tensor's typical magnitude).
        `rtol` defaults to 2e-4, or more for 16-bit floats.
    """
    if not (atol >= 0 and (rtol is None or rtol >= 0)):
        raise Error("a tolerance must be a number of 0 or more")
    loaded = program if isinstance(program, Program) else load(program)
    feed = dict(inputs or {})
    if isinstance(expect, str) and expect == "onnxruntime":
        expect = _from_onnx_runtime(program, loaded, feed)
    elif isinstance(expect, str | os.PathLike):
        expect = _read(expect)
    expected = None if expect is None else _flat(expect)
    rows, unmatched, report = _native.compare(loaded, feed, expected, -1.0 if rtol is None else rtol, atol)
    registers = tuple(Difference(*row) for row in rows)
    saved = {
        one.name: expected[one.name]
        for one in registers
        if expected is not None and one.location.position < 0 and one.name in expected
    }
    return Comparison(registers, tuple(unmatched), report, loaded, saved | feed)
