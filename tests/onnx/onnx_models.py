"""Builds small ONNX models, and compares ShapeVM's results on them with ONNX Runtime's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator

import shapevm
from support import Arrays, assert_same, combinations

rng = np.random.default_rng(0)


def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def ints(values: Any, dtype: Any = np.int64) -> np.ndarray:
    return np.array(values, dtype)


def reals(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def parse(text: str, opset: int = 18, ir_version: int = 10) -> onnx.ModelProto:
    return parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]> {text}')


def one_node(
    kind: str, opset: int, inputs: Sequence[Any], outputs: int, **attrs: Any
) -> tuple[onnx.ModelProto, Arrays]:
    """A model and its feed. An input of None is omitted."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: x for name, x in zip(names, inputs, strict=True) if name}
    node = helper.make_node(kind, names, [f"y{i}" for i in range(outputs)], **attrs)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feed


def by_runtime(model: onnx.ModelProto, feed: Arrays) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, dict(feed)))


def by_reference(model: onnx.ModelProto, feed: Arrays) -> list[Any]:
    """For what ONNX Runtime does not implement."""
    return list(ReferenceEvaluator(model).run(None, dict(feed)))


def forms(model: onnx.ModelProto, feed: Arrays) -> Iterator[tuple[str, onnx.ModelProto, Arrays]]:
    """The model as it is, with the ranks of its inputs hidden, and with all inputs but the first as weights."""
    yield "declared", model, feed
    hidden = onnx.ModelProto.FromString(model.SerializeToString())
    for declared in hidden.graph.input:
        declared.type.tensor_type.ClearField("shape")
    yield "unranked", hidden, feed
    frozen = onnx.ModelProto.FromString(model.SerializeToString())
    frozen.graph.initializer.extend(numpy_helper.from_array(feed[x.name], x.name) for x in frozen.graph.input[1:])
    del frozen.graph.input[1:]
    yield "frozen", frozen, {x.name: feed[x.name] for x in frozen.graph.input}


def check_model(model: onnx.ModelProto, feed: Arrays, expected: Sequence[Any] | None = None) -> None:
    """Asserts that every form of the model gives `expected`, by default what ONNX Runtime gives."""
    expected = by_runtime(model, feed) if expected is None else expected
    ways = (("portable", False), (shapevm.available_isas()[-1], True))
    for (form, variant, inputs), (isa, optimize) in combinations(forms(model, feed), ways, seed=model.graph.node):
        outputs = shapevm.load(variant, isa=isa, optimize=optimize, threads=1).run(inputs)
        for declared, want in zip(model.graph.output, expected, strict=True):
            tolerance = 4e-3 if want.dtype == np.float16 else 2e-5
            assert_same(outputs[declared.name], want, tolerance, tolerance, f"{declared.name}: {form}, {isa}")
