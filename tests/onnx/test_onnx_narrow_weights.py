"""Each way in which ONNX models spell a narrow weight: right beside ONNX Runtime, and packed in its own width."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import by_reference, by_runtime, floats, rng

import shapevm
from support import assert_same


def model_of(nodes, feed, constants):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]])
        for name, x in feed.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name="y")], initializers)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def compare(nodes, feed, constants, listed, tolerance=1e-5, oracle=by_runtime):
    model = model_of(nodes, feed, constants)
    (want,) = oracle(model, feed)
    for optimize in (False, True):
        loaded = shapevm.load(model.SerializeToString(), optimize=optimize, threads=1)
        assert_same(loaded.run(feed)["y"], want, 0, tolerance * np.abs(want).max())
    assert listed in loaded.dump("lowered")


def bytes_of(*shape, dtype=np.uint8):
    return rng.integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("depth", "block"), [(96, 32), (150, 64)])
def test_matmul_nbits(bits, has_zeros, depth, block):
    constants = {"w": bytes_of(70, 3, block * bits // 8), "s": floats(70 * 3), "bias": floats(70)}
    constants |= {"z": bytes_of(70, -(-3 * bits // 8))} if has_zeros else {}
    names = ["a", "w", "s", "z" if has_zeros else "", "", "bias"]
    attributes = {"K": depth, "N": 70, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    node = helper.make_node("MatMulNBits", names, ["y"], **attributes)
    compare([node], {"a": floats(2, 5, depth)}, constants, f"matmul with packed {bits}-bit weights")


def test_accuracy_level_4_rounds_the_rows():
    attributes = {"K": 128, "N": 70, "block_size": 32, "accuracy_level": 4, "domain": "com.microsoft"}
    node = helper.make_node("MatMulNBits", ["a", "w", "s"], ["y"], **attributes)
    listed = "4-bit weights" if shapevm.available_isas() == ["portable"] else "8-bit rows"
    compare([node], {"a": floats(5, 128)}, {"w": bytes_of(70, 4, 16), "s": floats(70, 4)}, listed, 1e-2)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(bits, has_zeros):
    constants = {"w": bytes_of(200, 48 * bits // 8), "s": floats(200, 3)}
    constants |= {"z": bytes_of(200, -(-3 * bits // 8))} if has_zeros else {}
    names = ["w", "i", "s"] + ["z"] * has_zeros
    node = helper.make_node("GatherBlockQuantized", names, ["y"], bits=bits, block_size=16, domain="com.microsoft")
    compare([node], {"i": rng.integers(-200, 200, (2, 9))}, constants, "-> uint8[")


@pytest.mark.parametrize(
    ("scales", "attributes"),
    [((), {}), ((80,), {"axis": 1}), ((4, 80), {"axis": 0, "block_size": 32})],
    ids=["tensor", "channel", "blocked"],
)
def test_dequantize_linear_before_a_product(scales, attributes):
    constants = {"w": bytes_of(100, 80, dtype=np.int8), "s": floats(*scales), "z": bytes_of(*scales, dtype=np.int8)}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s", "z"], ["wide"], **attributes),
        helper.make_node("MatMul", ["a", "wide"], ["y"]),
    ]
    compare(nodes, {"a": floats(6, 100)}, constants, "matmul with packed 8-bit weights")


def test_dynamic_quantization_and_an_integer_product():
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["a"], ["q", "scale", "zero"]),
        helper.make_node("MatMulInteger", ["q", "w", "zero", "z"], ["y"]),
    ]
    constants = {"w": bytes_of(100, 80), "z": bytes_of(80)}
    compare(nodes, {"a": floats(2, 6, 100)}, constants, "matmul with packed int8 weights", 0)


def test_qlinear_matmul():
    names = ["a", "as", "az", "w", "ws", "wz", "ys", "yz"]
    scales = {"as": np.float32(0.02), "ws": np.float32(0.01), "ys": np.float32(0.3)}
    constants = scales | {"w": bytes_of(100, 80), "az": np.uint8(120), "wz": np.uint8(131), "yz": np.uint8(100)}
    node = helper.make_node("QLinearMatMul", names, ["y"])
    compare([node], {"a": bytes_of(6, 100)}, constants, "packed int8 weights, then uint8(", oracle=by_reference)
