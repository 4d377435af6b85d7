"""What each opset defines: the signatures of operators, and the meanings that changed."""

import re
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import check_model, floats, ints, one_node, parse, reals
from signatures import ANY_COUNT, Row, rows

import shapevm
from support import ROOT

X = floats(2, 3, 4)
FOLDERS = {"": "standard", "ai.onnx.ml": "ml", "ai.onnx.preview": "preview", "com.microsoft": "microsoft"}


def table(domain: str) -> list[Row]:
    text = (ROOT / "onnx/converters" / FOLDERS[domain] / "domain.cpp").read_text()
    found = re.findall(r'\{"(\w+)",\s+(\d+),\s+([\w:]+)(?:,\s+"([^}]*)")?\}', text)
    return [
        Row(kind, int(since), int(count) if count.isdigit() else ANY_COUNT, re.sub(r'"\s+"', "", attributes))
        for kind, since, count, attributes in found
    ]


@pytest.mark.parametrize("domain", FOLDERS)
def test_signatures_are_those_of_the_installed_schemas(domain: str) -> None:
    listed = table(domain)
    defined = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == domain}
    assert listed == list(rows(domain, {row.type for row in listed} | defined - {"ImageDecoder"}))


def test_the_newest_opset_of_the_installed_onnx_loads() -> None:
    check_model(*one_node("Neg", onnx.defs.onnx_opset_version(), [X], 1), [-X])


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [
        (
            18,
            "ReduceMean<axes = [1]>(x)",
            "opset 18 defines no attribute 'axes' for it: that belongs to opsets 1 to 17",
        ),
        (13, "Reshape<allowzero = 1>(x, i)", "'allowzero' for it: that belongs to opset 14 and later"),
        (27, 'SpaceToDepth<blocksize = 1, mode = "CRD">(x)', "'mode' for it: that belongs to opset 28 and later"),
        (18, "Softmax<axes = 1>(x)", "did you mean 'axis'"),
        (13, "ReduceMean(x, i)", "no input 'i': that belongs to opset 18 and later"),
        (10, "Clip(x, x)", "opset 10 defines only 1"),
        (18, "Relu(x, x)", "it has 2 inputs"),
        (13, "ReduceMean<axes = 1>(x)", "'axes' must be a list of integers, not an integer"),
        (18, "Softmax<axis = 0, axis = 1>(x)", "given twice"),
        (19, "Gelu(x)", "belongs to opset 20 and later"),
        (28, 'ScatterElements<reduction = "mean">(x, i, x)', "not one of"),
    ],
)
def test_what_an_opset_does_not_define_is_refused(opset: int, node: str, message: str) -> None:
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(parse(f"g (float[2,3] x, int64[1] i) => (y) {{ y = {node} }}", opset))


def test_reserved_attributes_and_omitted_inputs_pass() -> None:
    model = parse('g (float[1,2,3] x) => (y) { y = MaxPool<kernel_shape = [1], __note = "kept">(x, "") }')
    x = floats(1, 2, 3)
    check_model(model, {"x": x}, [x])


def test_a_repeated_graph_field_merges() -> None:
    first = parse("g (float[2] x) => () { a = Neg(x) }")
    second = onnx.ModelProto(graph=parse("g () => (y) { y = Add(a, a) }").graph)
    program = shapevm.load(first.SerializeToString() + second.SerializeToString())
    assert program.run({"x": reals([1, 2])})["y"].tolist() == [-2, -4]


def gives(expected: Any, kind: str, opset: int, *inputs: Any, **attrs: Any) -> None:
    check_model(*one_node(kind, opset, inputs, 1, **attrs), [expected])


def test_opset_6_broadcasts_from_an_axis() -> None:
    vector, last = floats(3), floats(4)
    gives(X - vector[:, None], "Sub", 6, X, vector, broadcast=1, axis=1)
    gives(X[..., :1] > X, "Greater", 6, X[..., :1].repeat(4, 2), X)
    gives(X * X[..., :1], "Mul", 6, X, X[..., 0].copy(), broadcast=1, axis=0)
    gives(X + last, "Add", 6, X, last, broadcast=1)
    gives(np.where(X < 0, X * vector[:, None], X), "PRelu", 6, X, vector)


def test_operators_of_opsets_7_and_8() -> None:
    gives(X.repeat(2, 2), "Upsample", 7, X, scales=[1.0, 1.0, 2.0])
    gives(X[None].repeat(3, 2), "Upsample", 6, X[None], height_scale=3.0, width_scale=1.0)
    scale, bias, mean, variance = floats(3, 4), floats(3, 4), floats(3, 4), np.abs(floats(3, 4)) + 1
    expected = (X - mean) / np.sqrt(variance + 1e-5) * scale + bias
    gives(expected, "BatchNormalization", 7, X, scale, bias, mean, variance, spatial=0)
    model = parse(
        """g (int64[2] lengths, float[2,4] start, float[2,3,4] x) => (end, sums) {
        end, sums = Scan<num_scan_inputs = 1, directions = [1],
                         body = b (float[4] s, float[4] e) => (float[4] t, float[4] u) {
            t = Add(s, e)
            u = Identity(t)
        }>(lengths, start, x)
    }""",
        8,
    )
    sums = np.zeros_like(X)
    sums[0], sums[1, :2] = X[0, ::-1].cumsum(0), X[1, 1::-1].cumsum(0)
    feed = {"lengths": ints([3, 2]), "start": np.zeros((2, 4), np.float32), "x": X}
    check_model(model, feed, [sums[[0, 1], [2, 1]], sums])


def test_batch_normalization_trains_when_it_names_more_outputs() -> None:
    ones, zeros = np.ones(3, np.float32), np.zeros(3, np.float32)
    mean, variance = X.mean((0, 2)), X.var((0, 2))
    y = (X - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    model, feed = one_node("BatchNormalization", 9, [X, ones, zeros, zeros, ones], 5, momentum=0.5)
    check_model(model, feed, [y, mean / 2, (variance + 1) / 2, mean, variance])


def test_space_to_depth_has_two_orders() -> None:
    x = floats(1, 2, 4, 6)
    blocks = x.reshape(1, 2, 2, 2, 3, 2)
    gives(blocks.transpose(0, 1, 3, 5, 2, 4).reshape(1, 8, 2, 3), "SpaceToDepth", 28, x, blocksize=2, mode="CRD")
    gives(blocks.transpose(0, 3, 5, 1, 2, 4).reshape(1, 8, 2, 3), "SpaceToDepth", 28, x, blocksize=2)


def test_gemm_of_opset_29_takes_any_rank() -> None:
    b, c = floats(4, 5), floats(5)
    gives(X @ b + c, "Gemm", 29, X, b, c)
    gives(X[0, 0] @ b, "Gemm", 29, X[0, 0], b, transA=1)
    gives(X @ b, "Gemm", 29, X.swapaxes(1, 2).copy(), b, transA=1)
    with pytest.raises(shapevm.Error, match="before opset 29"):
        gives(X @ b, "Gemm", 28, X, b)


def test_an_index_of_no_coordinates_scatters_everywhere() -> None:
    gives(X.sum(0) + X[0], "ScatterND", 29, X[0], np.zeros((2, 0), np.int32), X, reduction="add")


def test_the_experiments_of_old_opsets() -> None:
    x = floats(1, 2, 4, 5)
    for kind in "Affine", "ParametricSoftplus", "ScaledTanh":
        check_model(*one_node(kind, 8, [x], 1, alpha=2.0, beta=0.5))
    check_model(*one_node("Scale", 8, [x], 1, scale=2.0))
    check_model(*one_node("ImageScaler", 8, [x], 1, scale=2.0, bias=[1.0, -3.0]))
    check_model(*one_node("Crop", 8, [x], 1, border=[1, 0, 2, 1]))
    check_model(*one_node("Crop", 8, [x], 1, border=[1, 2, 0, 0], scale=[2, 3]))
    check_model(*one_node("DynamicSlice", 8, [x, ints([1]), ints([-1]), ints([3])], 1))
    for across in 0, 1:
        check_model(*one_node("MeanVarianceNormalization", 8, [floats(2, 2, 4, 5)], 1, across_channels=across))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_the_mean_of_scattered_integers_rounds_down(dtype: Any) -> None:
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    data, updates = ints([low, high, low + 1, 5], dtype), ints([low + 1, high, high - 1, 0], dtype)
    expected = ints([(2 * low + 1) // 2, (3 * high - 1) // 3, (low + 1) // 2, 5], dtype)
    gives(expected, "ScatterElements", 29, data, ints([0, 1, 1, 2]), updates, reduction="mean")
    gives(expected, "ScatterND", 29, data, ints([[0], [1], [1], [2]]), updates, reduction="mean")


@pytest.mark.parametrize("shape", [(1, 0, 4), (0,), (0, 5, 4), (0, 0, 0), (7, 0)])
@pytest.mark.parametrize("sized", [True, False])
def test_concat_skips_an_empty_operand_of_other_sizes(shape: tuple[int, ...], sized: bool) -> None:
    model, feed = one_node("Concat", 13, [floats(*shape), X, floats(*shape), X], 1, axis=1)
    for declared in [] if sized else model.graph.input:
        for size in declared.type.tensor_type.shape.dim:
            size.Clear()
    check_model(model, feed, [np.concatenate([X, X], 1)])


def test_the_length_of_a_concat_stays_a_sum() -> None:
    model = parse("g (float[a,p] past, float[b,s] x) => (y) { y = Concat<axis = 1>(past, x) }")
    assert shapevm.load(model).outputs[0].shape[1] == "p + s"


def test_concat_still_refuses_operands_with_elements_that_clash() -> None:
    nodes = [helper.make_node("Concat", ["a", "b", "c"], ["y"], axis=1)]
    inputs = [helper.make_tensor_value_info(name, 1, [None, None]) for name in "abc"]
    program = shapevm.load(helper.make_model(helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name="y")])))
    for first in floats(0, 0), floats(2, 1):
        with pytest.raises(shapevm.Error, match="axis 0 is . against ."):
            program.run({"a": first, "b": floats(2, 3), "c": floats(3, 3)})
