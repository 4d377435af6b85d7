"""Finding the first register that differs, from the command and from Python."""

from typing import Any

import numpy as np
import onnx
import pytest
from test_command import ATTENTION, LOOP, in_scratch_folder, written  # noqa: F401

import shapevm
from support import ROOT, assert_same, command, declare, op, program

GENERATOR = np.random.default_rng(0)
X, W1, W2 = (GENERATOR.standard_normal(shape, np.float32) for shape in [(5, 8), (8, 8), (8, 8)])
REGISTERS = {"a": X @ W1, "b": np.tanh(X @ W1), "c": np.tanh(X @ W1) @ W2, "y": np.maximum(np.tanh(X @ W1) @ W2, 0)}


def layers(second: Any = W2) -> onnx.ModelProto:
    body = "g (float[n, 8] x) => (float[n, 8] y) { a = MatMul(x, w1) b = Tanh(a) c = MatMul(b, w2) y = Relu(c) }"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 18]> ' + body)
    model.graph.initializer.extend([onnx.numpy_helper.from_array(W1, "w1"), onnx.numpy_helper.from_array(second, "w2")])
    return model


def changed() -> Any:
    weights = W2.copy()
    weights[3, 6] += 0.01
    return weights


@pytest.mark.parametrize("saved", ["all.npz", "all.safetensors", "folder"])
def test_the_first_reader_of_a_changed_weight_is_named(saved: str) -> None:
    onnx.save(layers(), "good.onnx")
    onnx.save(layers(changed()), "bad.onnx")
    command("run", "good.onnx", "x=random:5x8", "--all-registers", "-o", saved)
    assert "all 5 registers agree" in command("compare", "good.onnx", "--expect", saved).stdout
    report = command("compare", "bad.onnx", "--expect", saved, status=1).stdout
    assert report.startswith("first difference: c\n  at main:2  c = matmul(b, w2)") and ", 6], is " in report
    command("compare", "bad.onnx", "--expect", saved, "--atol", "0.02")
    lines = "step\nnonzero(abs(c - expected) > 1e-5)[1].min()"
    opened = command("compare", "bad.onnx", "--expect", saved, "--repl", stdin=lines, status=1).stdout
    assert "=> main:2  c = matmul" in opened and opened.endswith("result = int64[] 6\n")


def test_python_gives_the_facts_and_a_debugger() -> None:
    assert shapevm.compare(layers(), {"x": X}, REGISTERS).agrees
    result = shapevm.compare(
        layers(changed()), {"x": X}, {name: np.float64(x) for name, x in REGISTERS.items()} | {"z": X}
    )
    assert [(one.name, one.agrees) for one in result.registers][:3] == [("a", True), ("b", True), ("c", False)]
    first, wrong = result.first, REGISTERS["b"] @ changed()
    assert first.worst[1] == 6 and first.location.position == 2 and result.unmatched == ("z",)
    assert (first.actual, first.expected) == pytest.approx((wrong[first.worst], REGISTERS["c"][first.worst]), abs=1e-5)
    assert first.absolute_error == pytest.approx(abs(wrong - REGISTERS["c"]).max(), abs=1e-5)
    assert_same(result.debugger()["b"], REGISTERS["b"], atol=1e-5)


def test_python_compares_with_onnx_runtime() -> None:
    pytest.importorskip("onnxruntime")
    result = shapevm.compare(layers(), {"x": X.tolist()}, "onnxruntime")
    assert result.agrees and [one.name for one in result.registers] == ["a", "b", "c", "y"]
    assert not shapevm.compare(layers(), {"x": X}, "onnxruntime", rtol=0, atol=0).agrees


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1.00001]), True),
        (np.float32([np.nan, 1]), np.float32([1, 1]), False),
        (np.float32([1, 1]), np.float32([np.inf, 1]), False),
        (np.float32([1e-5, 1, 2]), np.float32([0, 1, 2]), True),
        (np.float32([1.1, -3e38, -3e38, -3e38]), np.float32([1, -3e38, -3e38, -3e38]), False),
        (np.float32([1.0004]), np.float16([1]), True),
        (np.int64([2**62]), np.int64([2**62 + 1]), False),
        (np.int64([-3]), np.int8([-3]), True),
        (np.float32([1, 2]), np.float32([[1, 2]]), False),
    ],
)
def test_what_counts_as_a_difference(actual: Any, expected: Any, agrees: bool) -> None:
    source = program([declare("x", actual.dtype.name)], [op("move", ["x"])])
    assert shapevm.compare(source, {"x": actual}, {"y": expected}).agrees == agrees


def test_a_register_that_is_set_again_comes_at_its_last_write() -> None:
    source = program([declare("x")], [op("neg", ["x"], "h"), op("abs", ["h"], "t"), op("add", ["t", "h"], "h")], ["h"])
    assert shapevm.compare(source, {"x": 1}, {"h": 5.0, "t": 6.0}).first.name == "t"


def test_without_expected_tensors_the_optimized_run_meets_the_plain_one() -> None:
    for path in (ATTENTION, LOOP, ROOT / "examples/beam_search.json"):
        assert "agree with the unoptimized portable run" in command("compare", path).stdout
    onnx.save(layers(), "m.onnx")
    assert "generated 1 input" in command("compare", "m.onnx").stdout
    if len(shapevm.available_isas()) > 1:
        assert "first difference" in command("compare", "m.onnx", "--rtol", "0", "--atol", "0", status=1).stdout


def test_a_file_that_names_no_register_is_an_error() -> None:
    np.savez("e.npz", contxt=X)
    assert "did you mean 'context'" in command("compare", ATTENTION, "--expect", "e.npz", status=1).stderr
