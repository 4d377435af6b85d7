"""The operators with kernels of their own, and those composed from them, against ONNX Runtime or ONNX's reference."""

import itertools
from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from onnx_models import by_reference, check_model, floats, ints, one_node, parse, reals, rng

import shapevm
from support import assert_same


def like_runtime(kind: str, opset: int, *inputs: Any, outputs: int = 1, **attrs: Any) -> None:
    check_model(*one_node(kind, opset, inputs, outputs, **attrs))


def like_reference(kind: str, opset: int, *inputs: Any, outputs: int = 1, **attrs: Any) -> None:
    model, feed = one_node(kind, opset, inputs, outputs, **attrs)
    check_model(model, feed, by_reference(model, feed))


def run(kind: str, opset: int, *inputs: Any, **attrs: Any) -> np.ndarray:
    model, feed = one_node(kind, opset, inputs, 1, **attrs)
    return shapevm.load(model, threads=1).run(feed)["y0"]


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode: str, padding: str) -> None:
    for aligned in (0, 1):
        attrs = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        like_runtime("GridSample", 20, floats(2, 43, 5, 4), floats(2, 3, 7, 2) * 1.5, **attrs)
    if mode != "cubic":
        like_runtime("GridSample", 20, floats(2, 2, 3, 5, 4), floats(2, 2, 3, 2, 3), **attrs)


def test_grid_sample_in_its_other_forms() -> None:
    like_runtime("GridSample", 16, floats(1, 3, 4, 4), floats(1, 2, 2, 2), mode="bicubic")
    like_runtime("GridSample", 20, floats(1, 21, 4, 4, dtype=np.float64), floats(1, 2, 2, 2, dtype=np.float64))
    like_reference("GridSample", 20, floats(1, 2, 6), floats(1, 5, 1), mode="cubic")
    far = reals([[[[np.nan, 0], [np.inf, 0], [-1e30, 1e30]]]])
    assert not run("GridSample", 20, floats(1, 2, 3, 3), far).any()
    assert np.isfinite(run("GridSample", 20, floats(1, 2, 3, 3), far, padding_mode="reflection")).all()
    assert not run("GridSample", 20, floats(1, 2, 0, 3), far, padding_mode="border").any()


REGIONS = reals([[0, 0, 9, 7], [2.3, 1.1, 4.2, 6.7], [-6, -5, 30, 12], [3, 3, 3, 3], [40, 40, 50, 50]])


@pytest.mark.parametrize(("mode", "samples"), list(itertools.product(["avg", "max"], [0, 1, 3])))
def test_roi_align(mode: str, samples: int) -> None:
    attrs = {"mode": mode, "sampling_ratio": samples, "output_height": 3, "output_width": 2, "spatial_scale": 0.75}
    for opset in (10, 16):
        like_runtime("RoiAlign", opset, floats(2, 41, 8, 10), REGIONS, ints([0, 1, 1, 0, 1]), **attrs)


def test_regions_may_be_huge_but_must_name_an_image() -> None:
    x = np.ones((1, 1, 4, 4), np.float32)
    assert_same(
        run("RoiAlign", 16, x, reals([[-1e9, -1e9, 1e9, 1e9], [np.nan, 0, np.inf, 1]]), ints([0, 0])),
        np.zeros((2, 1, 1, 1), np.float32),
        0,
        1e-6,
    )
    with pytest.raises(shapevm.Error, match="index 1"):
        run("RoiAlign", 16, x, REGIONS[:1], ints([1]))


def test_max_roi_pool() -> None:
    regions = np.concatenate([reals([[0], [1], [1], [0], [1]]), REGIONS], 1)
    like_runtime("MaxRoiPool", 13, floats(2, 9, 8, 10), regions, pooled_shape=[3, 2], spatial_scale=0.75)


def test_deform_conv() -> None:
    like_runtime("DeformConv", 19, floats(2, 4, 5, 6), floats(3, 4, 2, 3), floats(2, 12, 4, 4))
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1], "kernel_shape": [3, 2]}
    inputs = floats(2, 6, 5, 6), floats(4, 3, 3, 2), floats(2, 36, 3, 5), floats(4), floats(2, 18, 3, 5)
    like_runtime("DeformConv", 19, *inputs, group=2, offset_group=3, **window)


def test_operators_that_rearrange_images() -> None:
    for aligned in (0, 1):
        like_runtime("AffineGrid", 20, floats(2, 2, 3), ints([2, 3, 4, 5]), align_corners=aligned)
    like_runtime("AffineGrid", 20, floats(2, 3, 4), ints([2, 3, 2, 4, 5]))
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    like_runtime("Col2Im", 18, floats(2, 18, 15), ints([5, 6]), ints([3, 2]), **window)
    like_reference("CenterCropPad", 18, floats(5, 4, 3), ints([6, 2]), axes=[-1, 0])
    like_reference("CenterCropPad", 18, floats(5, 4), ints([2, 7], np.int32))
    like_runtime("MaxUnpool", 11, floats(1, 2, 2), ints([[[0, 3], [5, 6]]]), kernel_shape=[2], strides=[2])


def test_pools_of_powers() -> None:
    x = floats(2, 5, 6, 7)
    like_runtime("LpPool", 18, x, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 2], p=3)
    like_runtime("LpPool", 18, x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)
    like_runtime("LpPool", 11, x, kernel_shape=[3, 2], auto_pad="SAME_LOWER", p=1)
    like_reference("GlobalLpPool", 22, x * 1e20, p=3)
    like_runtime("LRN", 13, x, size=3, alpha=0.5)
    like_reference("LRN", 13, x[..., 0], size=4, alpha=0.5, beta=0.6, bias=2.0)


@pytest.mark.parametrize(
    ("length", "taps", "dilation"), [(1, 4, 1), (1, 3, 1), (1, 1, 1), (0, 3, 1), (2, 4, 2), (43, 3, 3)]
)
def test_causal_conv(length: int, taps: int, dilation: int) -> None:
    x, weights = floats(2, 3, length), floats(3, 1, taps)
    past = floats(2, 3, (taps - 1) * dilation)
    like_reference(
        "CausalConvWithState", 29, x, weights, floats(3), past, outputs=2, dilation=dilation, activation="silu"
    )
    like_reference("CausalConvWithState", 27, x, weights, outputs=2)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "keys", "values", "steps"), [(4, 2, 0, 5), (2, 2, 6, 3), (1, 1, 0, 0)])
def test_linear_attention(rule: str, queries: int, keys: int, values: int, steps: int) -> None:
    heads = values or keys
    decay = -np.abs(floats(2, steps, heads * (5 if values else 1))) if "gated" in rule else None
    beta = floats(2, steps, 1 if values else heads) if "delta" in rule else None
    inputs = floats(2, steps, queries * 5), floats(2, steps, keys * 5) / 3, floats(2, steps, heads * 43)
    state = floats(2, heads, 5, 43) if queries < 4 else None
    attrs = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values, "update_rule": rule}
    like_reference("LinearAttention", 29, *inputs, state, decay, beta, outputs=3 if queries < 4 else 2, **attrs)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 7, 1050), (150, 9, 5), (0, 3, 2), (3, 0, 2)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(rows: int, depth: int, columns: int, transposed: int) -> None:
    x, weights, bias, groups = (
        floats(rows, depth),
        floats(3, depth, columns),
        floats(3, columns),
        rng.integers(0, 3, (rows, 2)),
    )
    inputs = [x, weights.swapaxes(1, 2).copy() if transposed else weights, groups, bias]
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    check_model(*one_node("GroupedMatMul", 29, inputs, 1, transB=transposed), [expected])


def test_grouped_matmul_reads_float16_weights() -> None:
    x, weights, groups = floats(3, 9, dtype=np.float16), floats(2, 9, 19, dtype=np.float16), ints([[1], [0], [1]])
    expected = np.einsum("mk,mskn->msn", x.astype(np.float32), weights[groups]).astype(np.float16)
    check_model(*one_node("GroupedMatMul", 29, [x, weights, groups], 1), [expected])
    check_model(*one_node("GroupedMatMul", 29, [x, weights.swapaxes(1, 2).copy(), groups], 1, transB=1), [expected])


def test_onnx_runtimes_forms_of_adopted_operators() -> None:
    def check(kind: str, *inputs: Any, outputs: int = 1, **attrs: Any) -> None:
        model, feed = one_node(kind, 21, inputs, outputs, domain="com.microsoft", **attrs)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        check_model(model, feed)

    gates = -np.abs(floats(1, 3, 4)), floats(1, 3, 4)
    check(
        "LinearAttention",
        floats(1, 3, 10),
        floats(1, 3, 10) / 3,
        floats(1, 3, 24),
        floats(1, 4, 5, 6),
        *gates,
        outputs=2,
        q_num_heads=2,
        kv_num_heads=4,
    )
    check("CausalConvWithState", floats(1, 3, 5), floats(3, 1, 4), floats(3), floats(1, 3, 3), outputs=2, ndim=1)
    check("GridSample", floats(1, 2, 4, 4), floats(1, 3, 3, 2), mode="bilinear")
    check("Trilu", floats(3, 4), upper=0)


def test_a_group_out_of_range_is_an_error() -> None:
    for group in (-1, 3):
        with pytest.raises(shapevm.Error, match=f"index {group}"):
            run("GroupedMatMul", 29, floats(1, 2), floats(3, 2, 2), ints([[group]]))


def test_det() -> None:
    for x in floats(2, 3, 5, 5), floats(1, 1), floats(2, 0, 0), np.ones((3, 3)), np.diag([1e200, 1e200, 1e-300]):
        expected = np.asarray(np.linalg.det(x.astype(np.float64)), x.dtype)
        check_model(*one_node("Det", 11, [x], 1), [expected])


def test_running_totals_and_statistics() -> None:
    x = floats(2, 3, 4, 5)
    for axis, exclusive in (1, 1), (-1, 0):
        like_reference("CumProd", 26, x, ints(axis), exclusive=exclusive, reverse=exclusive)
        check_model(*one_node("LogCumSumExp", 29, [x * 90], 1, axis=axis), [np.logaddexp.accumulate(x * 90, axis)])
    special = reals([[-np.inf, -np.inf, 1, np.inf, np.inf, np.nan, 0]])
    assert_same(
        run("LogCumSumExp", 29, special, axis=1), reals([[-np.inf, -np.inf, 1, np.inf, np.inf, np.nan, np.nan]])
    )
    for opset in (11, 13):
        like_runtime("Hardmax", opset, x, axis=1)
    like_runtime("MeanVarianceNormalization", 13, x)
    like_reference("MeanVarianceNormalization", 29, x, axes=[1], epsilon=0.5)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses(reduction: str) -> None:
    scores, classes = floats(3, 4, 2), ints([[0, 3], [-100, 1], [2, 2]])
    like_reference("NegativeLogLikelihoodLoss", 13, scores, classes, reduction=reduction, ignore_index=-100)
    like_reference(
        "SoftmaxCrossEntropyLoss", 13, scores, classes % 4, np.abs(floats(4)), outputs=2, reduction=reduction
    )


def test_small_activations() -> None:
    x = floats(3, 4)
    like_runtime("Shrink", 9, x, lambd=0.4, bias=0.1)
    like_reference("GeGLU", 29, x, floats(3, 4), approximate="tanh")
    like_reference("SwiGLU", 28, x, floats(3, 4), alpha=0.5)
    near = reals([1e-45, -1e-20, 1e-7, -1e-3, 0.5, -0.99, 88, np.inf, np.nan])
    assert_same(run("Expm1", 29, near), np.expm1(near), 2e-6, 0)
    assert_same(run("Log1p", 29, near), np.log1p(near), 2e-6, 0)


@pytest.mark.parametrize(
    "attrs", [{"bits": 1}, {"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 200, "group_size": 8}]
)
@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
def test_packed_codes(attrs: dict[str, int], word: int) -> None:
    codes = rng.integers(0, attrs.get("radix") or 2 ** attrs["bits"], (2, 37, 3)).astype(np.uint8)
    model, feed = one_node("Pack", 29, [codes], 1, axis=1, output_type=word, **attrs)
    [words] = by_reference(model, feed)
    check_model(model, feed, [words])
    check_model(*one_node("Unpack", 29, [words, ints(37)], 1, axis=1, **attrs), [codes])


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_block_formats(name: str) -> None:
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = rng.integers(0, 256, 6 * size).astype(np.uint8)
    model, feed = one_node("DequantizePacked", 29, [blocks], 1, format=name, shape=[3, 2 * elements])
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(shapevm.Error, match=f"{name}' is unsupported"):
            shapevm.load(model)
    else:
        with np.errstate(all="ignore"):
            assert_same(shapevm.load(model).run(feed)["y0"], by_reference(model, feed)[0], 1e-4, 0)


def test_flex_attention_shares_heads_and_runs_its_modifiers() -> None:
    model = parse("""g (float[2,4,3,8] q, float[2,2,5,8] k, float[2,2,5,6] v) => (y) {
        y = ai.onnx.preview.FlexAttention<score_mod = m (s) => (t) { t = Tanh(s) },
                                          prob_mod = n (p) => (r) { r = Neg(p) }>(q, k, v)
    }""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    q, k, v = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
    powers = np.exp(np.tanh(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5))
    check_model(model, {"q": q, "k": k, "v": v}, [-powers / powers.sum(-1, keepdims=True) @ v.repeat(2, 1)])
