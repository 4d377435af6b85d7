"""ONNX Runtime's fused float operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import by_runtime, check_model, floats, ints, one_node, rng

import shapevm


def fused(kind, *inputs, outputs=1, **attrs):
    """A model and its feed. `outputs` is a count, or the positions of those that are wanted."""
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    model, feed = one_node(kind, 17, inputs, max(wanted) + 1, **attrs)
    node = model.graph.node[0]
    node.domain = "com.microsoft"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for position in reversed(range(len(node.output))):
        if position not in wanted:
            node.output[position] = ""
            del model.graph.output[position]
    return model, feed


def check(kind, *inputs, **attrs):
    check_model(*fused(kind, *inputs, **attrs))


def int32(values):
    return ints(values, np.int32)


X = floats(2, 5, 12)
MASKS = {
    "none": None,
    "ends": int32([3, 5]),
    "ends and starts": int32([5, 4, 1, 2]),
    "keys": int32([[1, 1, 0, 1, 0], [1, 1, 1, 1, 1]]),
    "queries by keys": int32(rng.random((2, 5, 5)) < 0.6) | int32([1, 0, 0, 0, 0]),
}


def test_activations():
    check("Gelu", X * 3)
    check("BiasGelu", X, floats(12))
    check("FastGelu", X * 3)
    check("FastGelu", X, floats(12))
    check("QuickGelu", X)
    check("QuickGelu", X, alpha=1.0)


def test_fused_matmul():
    check("FusedMatMul", X, floats(12, 3), alpha=0.25)
    check("FusedMatMul", X, floats(2, 3, 5), transA=1, transB=1)
    check("FusedMatMul", floats(5, 2, 3, 4), floats(4, 2, 3, 6), transBatchA=1, transBatchB=1)
    check("FusedMatMul", floats(4, 2, 3, 5), floats(2, 3, 4, 6), transBatchA=1, transA=1)


def test_layers_with_their_activations():
    a, b, c = X[0], floats(4, 12), floats(4)
    check("FusedGemm", a, b, c, transB=1, alpha=0.5, activation="Relu")
    check("FusedGemm", a, b, transB=1, activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.4)
    image, weights = floats(1, 3, 6, 6), floats(4, 3, 3, 3)
    check("FusedConv", image, weights, c, floats(1, 4, 6, 6), pads=[1] * 4, activation="Relu")
    check("FusedConv", image, weights, activation="Sigmoid")
    for name, parameters in {"Clip": [0.0, 2.0], "HardSigmoid": [0.1, 0.4], "LeakyRelu": [0.3]}.items():
        check("FusedConv", image, weights, c, strides=[2, 2], activation=name, activation_params=parameters)


def test_quantization_to_16_bits():
    scale, zero = np.float32([0.01, 0.02, 0.03, 0.001, 0.1]), ints([5, -9, 0, 30000, 1], np.int16)
    check("QuantizeLinear", X * 50, scale, zero)
    check("DequantizeLinear", ints(X * 1000, np.int16), scale, zero, axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("skip_shape", [(2, 5, 12), (1, 5, 12), (5, 12)])
def test_skip_normalizations(dtype, skip_shape):
    x, skip, gain, shift, bias = (y.astype(dtype) for y in (X, floats(*skip_shape), *floats(3, 12)))
    check("SkipLayerNormalization", x, skip, gain)
    check("SkipLayerNormalization", x, skip, gain, shift, bias, outputs=[0, 3], epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", x, skip, gain)
    check("SkipSimplifiedLayerNormalization", x, skip, gain, bias, outputs=[0, 3], epsilon=0.1)


def test_skip_normalization_gives_its_statistics():
    skip, gain = floats(2, 5, 12), floats(12)
    mean, deviation = (X + skip).mean(-1, keepdims=True), (X + skip).std(-1, keepdims=True)
    expected = [(X + skip - mean) / deviation * gain, mean, 1 / deviation]
    check_model(*fused("SkipLayerNormalization", X, skip, gain, outputs=3), expected)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_normalization(axis):
    check_model(*one_node("SimplifiedLayerNormalization", 14, [X, floats(*X.shape[axis:])], 2, axis=axis))


def test_embedding():
    ids, segments, places = (int32(rng.integers(0, n, (2, 5))) for n in (9, 2, 7))
    words, positions, kinds, gain, shift = floats(9, 12), floats(7, 12), floats(2, 12), floats(12), floats(12)
    mask = int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    check("EmbedLayerNormalization", ids, segments, words, positions, kinds, gain, shift, mask, outputs=3)
    check("EmbedLayerNormalization", ids, None, words, positions, None, gain, shift, outputs=2, epsilon=0.1)
    check("EmbedLayerNormalization", ids, segments, words, positions, kinds, gain, shift, None, places, outputs=2)
    check("EmbedLayerNormalization", ids, None, words, positions, None, gain, shift, mask, places[:1], outputs=2)


def test_quantized_embedding():
    ids, segments = (int32(rng.integers(0, n, (2, 5))) for n in (9, 2))
    tables = [ints(rng.integers(0, 256, shape), np.uint8) for shape in ((9, 12), (7, 12), (2, 12), 12, 12)]
    scales = [np.array(0.01 * (i + 1), np.float32) for i in range(5)]
    zeros = [ints(120 + 3 * i, np.uint8) for i in range(5)]
    mask = int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    check("QEmbedLayerNormalization", ids, segments, *tables, mask, *scales, *zeros, outputs=2)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_attention_masks(mask):
    check("Attention", X, floats(12, 18) / 3, floats(18), mask, num_heads=2)
    if mask is not MASKS["ends and starts"]:
        check(
            "MultiHeadAttention", X, floats(2, 5, 12), floats(2, 5, 6), None, mask, num_heads=3, mask_filter_value=-2.0
        )


def test_attention_options():
    weights, bias, past = floats(12, 18) / 3, floats(18), floats(2, 2, 2, 3, 3)
    check("Attention", X, weights, bias, MASKS["ends"], None, floats(1, 2, 5, 5), num_heads=2, scale=0.3)
    check("Attention", X, weights, bias, num_heads=2, qkv_hidden_sizes=[4, 4, 10])
    check("Attention", X, weights, bias, MASKS["keys"], num_heads=2, unidirectional=1)
    check("Attention", X, weights, bias, int32(np.ones((2, 8))), past, outputs=2, num_heads=2, unidirectional=1)
    check("Attention", X[:, :1], weights, bias, None, past, outputs=2, num_heads=2, unidirectional=1)


def test_multi_head_attention_forms():
    keys, values, bias = floats(2, 7, 12), floats(2, 7, 12), floats(36)
    past = floats(2, 3, 2, 4), floats(2, 3, 2, 4)
    check("MultiHeadAttention", X, keys, values, bias, None, floats(2, 1, 5, 7), num_heads=3)
    check("MultiHeadAttention", X, keys, floats(2, 7, 6), floats(30), num_heads=3, scale=0.2)
    check("MultiHeadAttention", X, floats(2, 3, 7, 4), floats(2, 3, 7, 4), bias, num_heads=3)
    check("MultiHeadAttention", X, X * 2, X + 1, bias, None, None, *past, outputs=3, num_heads=3, unidirectional=1)
    check("MultiHeadAttention", X[:, :1], keys, values, num_heads=3, unidirectional=1)
    model, feed = fused("MultiHeadAttention", X, X * 2, X + 1, None, int32([6, 7]), None, *past, outputs=4, num_heads=3)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check_model(model, feed)


def test_packed_inputs_of_multi_head_attention_equal_separate_ones():
    packed, bias = floats(2, 5, 3, 3, 4), floats(36)
    separate = [packed[:, :, :, part].reshape(2, 5, 12) for part in range(3)]
    expected = by_runtime(*fused("MultiHeadAttention", *separate, bias, num_heads=3))
    check_model(*fused("MultiHeadAttention", packed, None, None, bias, num_heads=3), expected)
    check_model(*fused("MultiHeadAttention", separate[0], packed[:, :, :, 1:], None, bias, num_heads=3), expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("ids", [ints([2]), rng.integers(0, 9, (2, 5))], ids=["offset", "matrix"])
def test_rotary_embedding(interleaved, ids):
    for x in (X, floats(2, 3, 5, 6)):
        check("RotaryEmbedding", x, ids, floats(9, 3), floats(9, 3), interleaved=interleaved)
        attrs = {"interleaved": interleaved, "rotary_embedding_dim": 4, "num_heads": 2 if x is X else 3}
        check("RotaryEmbedding", x, ids, floats(9, 2), floats(9, 2), **attrs)


@pytest.mark.parametrize("attribute", ["do_rotary", "past_present_share_buffer"])
def test_what_attention_cannot_do_is_refused(attribute):
    model, _ = fused("Attention", X, floats(12, 18), floats(18), num_heads=2, **{attribute: 1})
    with pytest.raises(shapevm.Error, match="is unsupported"):
        shapevm.load(model)
