"""A host that uses the whole Python API of version 1. It is never edited: later versions must run it as it is."""

import pickle
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, parser

import shapevm
import shapevm.backend

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
SOURCE = {
    "shapevm": 1,
    "constants": {"zero": {"dtype": "int64", "shape": [1], "data": [0]}},
    "functions": {
        "main": {
            "inputs": [
                {"name": "x", "dtype": "float32", "shape": ["rows", 3]},
                {"name": "at", "dtype": "int64", "shape": [None], "default": "zero"},
            ],
            "outputs": ["y"],
            "code": [
                {"op": "call", "function": "flip", "args": ["x"], "out": ["flipped"]},
                {"op": "gather", "args": ["flipped", "at"], "out": "picked", "name": "pick"},
                {"op": "add", "args": ["picked", "x"], "out": "y"},
            ],
        },
        "flip": {
            "inputs": [{"name": "x", "dtype": "float32"}],
            "outputs": ["y"],
            "code": [{"op": "neg", "args": ["x"], "out": "y"}],
        },
    },
}


def failure(program: shapevm.Program, inputs: dict[str, Any], **options: Any) -> shapevm.Error:
    try:
        program.run(inputs, **options)
    except shapevm.Error as error:
        return error
    raise AssertionError("the run should have failed")


def load_and_run(folder: Path) -> None:
    assert shapevm.__version__ and shapevm.available_isas()[0] == "portable" and "where" in shapevm.operators()
    program = shapevm.load(
        SOURCE,
        threads=2,
        optimize=True,
        isa="portable",
        function="main",
        outputs=["flipped"],
        directory=folder,
        perf_map=False,
    )
    assert (program.isa, program.threads, program.compilations) == ("portable", 2, 0)
    assert set(program.functions) == {"main", "flip"} and [value.name for value in program.outputs] == ["y", "flipped"]
    x, at = program.inputs
    assert (x.name, x.dtype, x.shape, x.is_sequence, at.has_default) == ("x", "float32", ("rows", 3), False, True)
    assert program.shapes({"x": (5, 3), "at": np.array([1])})["y"] == (5, 3) and program.shape_report({"x": (5, 3)})
    assert all(
        isinstance(text, str)
        for text in (program.dump(), program.dump("lowered"), program.dump("asm"), program.dump("dot"))
    )

    outputs = program.run({"x": X}, memory_limit=1 << 24, budget=1000, timeout=60, cancel=threading.Event())
    assert np.array_equal(outputs["y"], X - X[0]) and np.array_equal(outputs["flipped"], -X)
    stats = program.stats
    assert min(stats.instructions, stats.shape_function_calls, stats.kernel_calls, stats.peak_bytes) > 0
    assert stats.jit_compilations == 0
    assert np.array_equal(program.run({"x": X}, function="flip")["y"], -X)
    program.release_memory()

    program.save(folder / "saved.json")
    saved = folder / "saved.json"
    for copy in (shapevm.load(saved), shapevm.load(saved.read_bytes()), pickle.loads(pickle.dumps(program))):
        assert np.array_equal(copy.run({"x": X, "at": [1]})["y"], X - X[1])


def fail() -> None:
    program = shapevm.load(SOURCE)
    error = failure(program, {"x": X, "at": [0, 1, 0]})
    assert error.code == shapevm.ErrorCode.SHAPE == "shape" and error.summary in str(error) and error.axis == -2
    place, operand = error.stack[0], error.operands[1]
    assert (place.function, place.position, place.name, place.text) == ("main", 2, "", "y = add(picked, x)")
    assert (operand.name, operand.dtype, operand.shape) == ("x", "float32", (2, 3))
    clash = operand.clashes[0]
    assert (
        (clash.is_element, clash.value, clash.inputs) == (False, 2, ("x",)) and clash.index in (0, -2) and clash.origin
    )
    index = failure(program, {"x": X, "at": [2]}).index
    assert index is not None and (index.value, index.position, index.lowest, index.highest) == (2, (0,), -2, 1)
    assert failure(program, {}).code == shapevm.ErrorCode.INVALID_INPUT


def build_and_extend() -> None:
    head = shapevm.Operator(
        "head",
        lambda x, count, scale: x[: count[0]] * np.float32(scale),
        inputs={"x": ("float32", ["rows", "..."]), "count": shapevm.Sizes(["n"])},
        outputs=[("float32", ["n", "..."])],
        attributes={"scale": 1.0},
        requires=["n <= rows"],
    )
    b = shapevm.Builder()
    x: shapevm.Value = b.input("x", np.float32, ["rows", 3])
    b.require("rows >= 1")
    total, i = b.variable(b.head(x, [1], scale=2.0)), b.variable(0)
    with b.loop(lambda: i < x.shape[0]):
        with b.when(i > 0):
            total.assign(total + x[i])
        i.assign(i + 1)
    wide, _ = b.ops("broadcast_tensors", 2, total, b.constant(X, "other"))
    b.output("y", b.op("abs", wide, name="magnitude").astype(np.int32))
    assert shapevm.load(b.to_dict(), operators=[head]).run({"x": X})["y"].tolist() == [[2, 1, 0], [2, 1, 0]]


def debug() -> None:
    steps: list[shapevm.Step] = []
    program = shapevm.load(SOURCE)
    debugger = shapevm.Debugger(program, {"x": X}, lowered=False, history_limit=1 << 20, on_instruction=steps.append)
    assert debugger.dimensions() == {"rows": 2} and debugger.constants() == ("zero",)
    assert debugger.back().reason == shapevm.StopReason.NO_HISTORY
    debugger.step()
    assert len(debugger.backtrace()) == 2 and np.array_equal(debugger.get("x", frame=1), X)
    debugger.finish()
    debugger.restart()
    first, watch = debugger.add_breakpoint("pick", "rows > 1"), debugger.add_watch("picked")
    assert debugger.resume().breakpoint == first
    point, line, current = debugger.breakpoints()[0], debugger.listing("main")[1], debugger.current
    assert (point.id, point.is_watch, point.where, point.condition, point.hits) == (first, False, "pick", "rows > 1", 1)
    assert line.is_current and line.has_breakpoint and not line.is_label and line.location.name == "pick"
    assert current is not None and current.location == line.location and isinstance(debugger.assembly(), str)
    assert (current.count, current.op, current.args, current.outs) == (1, "gather", ("flipped", "at"), ("picked",))
    debugger.remove_breakpoint(first)

    debugger["at"] = [9]
    assert debugger.next().error is not None
    debugger.set("at", np.array([1]))
    debugger.step_phase()
    assert debugger.phase == "allocation" and debugger.pending_results()[0].shape == (1, 3)
    stop = debugger.resume()
    assert (stop.reason, stop.breakpoint, stop.register, stop.last) == ("watch", watch, "picked", steps[-1])
    assert debugger.registers()["picked"].shape == (1, 3) and debugger.history_size > 0
    assert np.array_equal(debugger.evaluate("z = neg(picked)")["z"], X[1:]) and np.array_equal(debugger["z"], X[1:])
    assert debugger.resume().reason == "finished" and debugger.is_finished
    assert np.array_equal(debugger.outputs()["y"], X - X[1])
    debugger.interrupt()


def serve_onnx() -> None:
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]> g (float[A,B] x) => (float[A,B] y) { y = Abs(x) }'
    )
    assert shapevm.backend.supports_device("CPU") and shapevm.backend.is_compatible(model)
    for y in (
        shapevm.load(model).run({"x": X})["y"],
        shapevm.backend.prepare(model).run([X])[0],
        shapevm.backend.run_model(model, [X])[0],
        shapevm.backend.run_node(helper.make_node("Abs", ["x"], ["y"]), [X])[0],
    ):
        assert np.array_equal(y, np.abs(X))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        load_and_run(Path(scratch))
    fail()
    build_and_extend()
    debug()
    serve_onnx()
    print("ok")
