"""shapevm.backend, called directly and by ONNX's own test runner."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper, parser

import shapevm.backend
from support import assert_same

MODEL = """<ir_version: 8, opset_import: ["" : 18]>
g (float[N] a, float[N] b) => (float[N] sum, float[N] product) { sum = Add(a, b) product = Mul(a, b) }"""
A, B = np.array([[1, 2], [3, 4]], np.float32)


def test_a_prepared_model_takes_a_list_or_a_mapping() -> None:
    prepared = shapevm.backend.prepare(parser.parse_model(MODEL), threads=1)
    assert_same(prepared.run([A, B])[0], A + B)
    assert_same(prepared.run({"b": B, "a": A})["product"], A * B)  # type: ignore[call-overload]
    with pytest.raises(shapevm.Error, match="too many"):
        prepared.run([A, B, A])
    with pytest.raises(shapevm.Error, match="CUDA"):
        shapevm.backend.prepare(parser.parse_model(MODEL), "CUDA")


def test_one_node_runs_without_a_model() -> None:
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(shapevm.backend.run_node(node, [B, np.float32(3.5)])[0], np.minimum(B, 3.5))


def test_onnxs_runner_drives_the_backend() -> None:
    with warnings.catch_warnings(action="ignore"):  # ONNX computes its expected values here.
        runner = onnx.backend.test.BackendTest(shapevm.backend, __name__)  # type: ignore[arg-type]
    cases = runner.test_cases["OnnxBackendNodeModelTest"]
    names = ["where_example", "tile", "softmax_axis_1", "if", "sequence_insert_at_back"]
    result = unittest.TestResult()
    unittest.TestSuite(cases(f"test_{name}_cpu") for name in names).run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (len(names), [], [], [])
