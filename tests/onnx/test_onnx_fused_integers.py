"""ONNX Runtime's fused integer operators, against ONNX Runtime.

Signed weights stay within 7 bits, where its AVX2 kernels cannot saturate.
"""

import numpy as np
import pytest
from onnx_models import floats, ints, reals, rng
from test_onnx_fused import check

WEIGHTS = [np.int8, np.uint8]


def codes(dtype, *shape):
    return ints(rng.integers(-63, 64, shape) if dtype == np.int8 else rng.integers(0, 256, shape), dtype)


def scales(*shape):
    return reals(rng.uniform(0.001, 0.004, shape))


def weights(dtype, depth, columns, per_column, *leading):
    """The values, the scale and the zero point."""
    shape = (*leading, columns) if per_column else leading
    return codes(dtype, *leading, depth, columns), scales(*shape), codes(dtype, *shape)


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("dtype", WEIGHTS)
def test_products(dtype, per_column):
    b, scale, zero = weights(dtype, 20, 9, per_column)
    a, a_zero, bias = codes(np.uint8, 2, 5, 20), codes(np.uint8), floats(9)
    check("DynamicQuantizeMatMul", floats(2, 5, 20), b, scale, zero, bias)
    check("DynamicQuantizeMatMul", floats(1, 20), b, scale)
    check("MatMulIntegerToFloat", a, b, scales(), scale, a_zero, zero, bias)
    check("MatMulIntegerToFloat", a[0], b, scales(1), scale)
    offsets = ints(rng.integers(-999, 999, 9), np.int32)
    check("QGemm", a[0], scales(), a_zero, b, scale, zero, offsets, alpha=0.5)
    flipped = np.ascontiguousarray(a[0].T), scales(), a_zero, np.ascontiguousarray(b.T), scale, zero
    check("QGemm", *flipped, offsets, reals(0.004), ints(100, np.uint8), transA=1, transB=1)


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("dtype", WEIGHTS)
def test_attention(dtype, per_column):
    b, scale, zero = weights(dtype, 8, 24, per_column)
    x, bias, x_scale, x_zero = codes(np.uint8, 2, 5, 8), floats(24), reals(0.01), ints(128, np.uint8)
    check("QAttention", x, b, bias, x_scale, scale, ints([3, 5], np.int32), x_zero, zero, num_heads=2)
    past = floats(2, 2, 2, 3, 4)
    check("QAttention", x, b, bias, x_scale, scale, None, x_zero, zero, past, outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("dtype", WEIGHTS)
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_lstm(dtype, per_column, direction, count):
    (w, w_scale, _), (r, r_scale, _) = (weights(dtype, depth, 16, per_column, count) for depth in (6, 4))
    zero = np.full(w_scale.shape, 0 if dtype == np.int8 else 120, dtype)  # ONNX Runtime takes no others.
    state = floats(count, 3, 4), floats(count, 3, 4)
    inputs = floats(4, 3, 6), w, r, floats(count, 32), None, *state, None, w_scale, zero, r_scale, zero
    check("DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=4, direction=direction)
