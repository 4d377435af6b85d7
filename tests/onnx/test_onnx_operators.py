"""Each ONNX operator, in every opset that changed its meaning, against ONNX Runtime or ONNX's reference."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, defs, numpy_helper
from onnx_models import by_reference, by_runtime, check_model, floats, ints, one_node, parse, reals, rng

import shapevm
from support import ROOT


@dataclass
class Case:
    kind: str
    opset: int
    inputs: tuple[Any, ...]
    outputs: int
    by_reference: bool
    attrs: dict[str, Any]


CASES: list[Case] = []


def case(kind: str, opset: int, *inputs: Any, outputs: int = 1, reference: bool = False, **attrs: Any) -> None:
    CASES.append(Case(kind, opset, inputs, outputs, reference, attrs))


X = floats(2, 3, 4)
IMAGES = floats(2, 4, 5, 6)
POSITIVE = np.abs(X) + 0.1
WHOLE = rng.integers(-9, 10, (2, 3, 4))
SPECIAL = reals([-np.inf, -100, -1, -0.0, 0.5, 100, np.inf, np.nan])
NOTHING = reals([])


def elementwise_cases() -> None:
    for kind in "Abs Asinh Atan Ceil Cos Cosh Elu Erf Exp Floor HardSigmoid Identity LeakyRelu Neg".split():
        case(kind, 9, X)
    for kind in "Reciprocal Relu Selu Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh".split():
        case(kind, 9, X)
    for kind in "Celu Gelu HardSwish Mish Round ThresholdedRelu".split():
        case(kind, 22, X * 3)
    for kind in "Acos Asin Atanh".split():
        case(kind, 9, np.tanh(X) * 0.9)
    for kind in "Acosh Log Sqrt".split():
        case(kind, 9, POSITIVE + 1)
    for kind in "Add Sub Mul Div Max Min Equal Less Greater LessOrEqual GreaterOrEqual PRelu".split():
        case(kind, 16, X, floats(3, 1))
    for kind in "And Or Xor".split():
        case(kind, 9, X > 0, floats(4) > 0)
    for kind in "BitwiseAnd BitwiseOr BitwiseXor Mod".split():
        case(kind, 18, WHOLE, ints([3, -5, 6, 7]))
    for kind in "Celu Elu LeakyRelu HardSigmoid Selu ThresholdedRelu".split():
        case(kind, 18, X, alpha=0.3)
    for kind in "Sum Mean Max".split():
        case(kind, 9, X, floats(4), floats(3, 1))
    for negative, positive in ((0, 0), (0, 1), (1, 0), (1, 1)):
        case("IsInf", 10, SPECIAL, detect_negative=negative, detect_positive=positive)
    for direction in ("LEFT", "RIGHT"):
        case("BitShift", 11, ints([200, 3], np.uint8), ints([1, 2], np.uint8), direction=direction)
    case("Softplus", 9, SPECIAL)
    case("Swish", 24, X, alpha=1.5, reference=True)
    case("Gelu", 20, X * 3, approximate="tanh")
    case("Gelu", 20, X.astype(np.float16))
    case("Not", 9, X > 0)
    case("BitwiseNot", 18, WHOLE)
    case("IsNaN", 9, SPECIAL)
    case("Mod", 10, X, reals(-0.3), fmod=1)
    case("Pow", 9, POSITIVE, X)
    case("Pow", 12, X, ints(3))
    case("Where", 9, X > 0, floats(4), reals(2))
    case("Cast", 9, X * 9, to=TensorProto.INT16)
    case("CastLike", 15, WHOLE, NOTHING)
    case("Clip", 9, X, min=-0.5)
    case("Clip", 10, X, min=-0.5, max=0.25)
    case("Clip", 11, X, None, reals(0.25))
    case("Clip", 13, WHOLE, ints(4), ints(-4))
    case("Dropout", 9, X, ratio=0.3)
    case("Dropout", 13, X, reals(0.5), np.array(False), outputs=2)


def layout_cases() -> None:
    case("Constant", 9, value=numpy_helper.from_array(X))
    for name, value in (("int", 3), ("ints", [3, 4]), ("float", 0.5), ("floats", [0.5, 2.0])):
        case("Constant", 12, **{f"value_{name}": value})
    case("ConstantOfShape", 9, ints([2, 0]))
    case("ConstantOfShape", 9, ints([]), value=numpy_helper.from_array(ints([7], np.int32)))
    case("Shape", 9, X)
    case("Shape", 15, X, start=-9, end=-1)
    case("Size", 9, X)
    case("Reshape", 9, X, ints([0, -1, 2]))
    case("Reshape", 14, floats(3, 0), ints([0, 5]), allowzero=1)
    for axis in (0, -1, 3):
        case("Flatten", 11, X, axis=axis)
    case("Squeeze", 9, floats(1, 3, 1))
    case("Squeeze", 11, floats(1, 3, 1), axes=[-1])
    case("Squeeze", 13, floats(1, 3, 1), ints([0]))
    case("Unsqueeze", 11, X, axes=[-1, 0])
    case("Unsqueeze", 13, X, ints([3, 1]))
    case("Transpose", 9, X)
    case("Transpose", 9, X, perm=[1, 0, 2])
    case("Concat", 11, X, floats(2, 0, 4), floats(2, 1, 4), axis=-2)
    case("Split", 9, X, outputs=2, axis=2)
    case("Split", 11, X, outputs=2, axis=-1, split=[1, 3])
    case("Split", 13, X, ints([0, 3]), outputs=2, axis=1)
    case("Split", 18, floats(7), outputs=3, num_outputs=3)
    case("Slice", 9, X, starts=[1, -2], ends=[1000, -1])
    case("Slice", 9, X, starts=[1], ends=[3], axes=[2])
    case("Slice", 10, X, ints([-99]), ints([-999]), ints([2]), ints([-1]))
    case("Slice", 13, X, *(ints(part, np.int32) for part in ([1, 3], [2, 0])), None, ints([1, -2], np.int32))
    case("Expand", 9, floats(3, 1), ints([2, 1, 4]))
    case("Tile", 9, X, ints([2, 1, 3]))
    case("Range", 11, ints(7), ints(-3), ints(-4))
    case("Range", 11, reals(0.5), reals(3), reals(0.75))
    case("Pad", 9, X, pads=[0, 1, 2, 1, 0, -1], value=1.5)
    case("Pad", 10, X, pads=[0, 1, 2, 0, 2, 1], mode="reflect")
    case("Pad", 11, X, ints([0, 1, 2, 1, 0, 1]), mode="edge")
    case("Pad", 19, X, ints([2, 1]), None, ints([-1]), mode="wrap")
    for pads in ([-4, 2], [3, -5]):
        case("Pad", 13, reals([1, 2, 3]), ints(pads), reals(9))
    case("DepthToSpace", 9, floats(2, 8, 2, 3), blocksize=2)
    case("DepthToSpace", 11, floats(2, 8, 2, 3), blocksize=2, mode="CRD")
    case("SpaceToDepth", 9, floats(2, 3, 4, 6), blocksize=2)
    for mode in ("nearest", "linear"):
        case("Upsample", 9, IMAGES, reals([1, 1, 2, 1.5]), mode=mode)
        case("Resize", 10, IMAGES, reals([1, 1, 2.5, 0.6]), mode=mode)
        case("Resize", 11, IMAGES, NOTHING, NOTHING, ints([2, 4, 7, 4]), mode=mode)
    case("Resize", 11, IMAGES, NOTHING, reals([1, 1, 2, 2]), coordinate_transformation_mode="tf_half_pixel_for_nn")
    case("Resize", 18, IMAGES, None, reals([1.5, 2]), axes=[2, 3], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)


def indexing_cases() -> None:
    at = rng.integers(0, 3, (2, 2, 4))
    case("Gather", 9, X, ints([[2, 0]]), axis=1)
    case("GatherElements", 11, X, at, axis=-2)
    case("GatherND", 12, X, ints([[1], [2]]), batch_dims=1)
    case("Scatter", 9, X, at[:, :1], floats(2, 1, 4), axis=1)
    case("ScatterElements", 16, X, at, floats(2, 2, 4), axis=1, reduction="add")
    case("ScatterND", 11, X, ints([[1, 2], [0, 0]]), floats(2, 4))
    case("TensorScatter", 24, IMAGES, floats(2, 4, 2, 6), reference=True)
    case("TensorScatter", 24, IMAGES, floats(2, 3, 5, 6), ints([3, 1]), axis=1, mode="circular", reference=True)
    case("Compress", 9, X, np.array([True, False, True, True]))
    case("Compress", 11, X, np.array([False, True]), axis=-2)
    case("NonZero", 9, X > 0)
    case("ReverseSequence", 10, X, ints([2, 0, 1]))
    case("ReverseSequence", 10, X, ints([3, 2]), batch_axis=0, time_axis=1)
    for axis in (0, 1, -1, -2):
        case("OneHot", 11, ints([[0, -1, 9], [2, 1, -9]]), ints([4]), reals([-1, 5]), axis=axis)
    case("Trilu", 14, X)
    case("Trilu", 14, X > 0, ints(-1), upper=0)
    case("EyeLike", 9, floats(3, 5), k=1, dtype=TensorProto.INT64)
    case("TopK", 9, X, outputs=2, k=2)
    case("TopK", 11, X, ints([2]), outputs=2, axis=1, largest=0)
    case("Unique", 11, WHOLE, outputs=4, sorted=0)
    case("Unique", 11, reals([[2, 1], [0, 3], [2, 1]]), outputs=2, axis=0)
    case("NonMaxSuppression", 10, np.abs(floats(2, 9, 4)), floats(2, 3, 9), ints([3]), reals([0.1]), reals([-0.5]))


def reduction_cases() -> None:
    for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        kind = f"Reduce{name}"
        case(kind, 9, POSITIVE)
        case(kind, 11, POSITIVE, axes=[0, -1], keepdims=0)
        case(kind, 18, POSITIVE, ints([1]))
        case(kind, 18, POSITIVE, ints([]), keepdims=0)
        case(kind, 18, POSITIVE, noop_with_empty_axes=1)
    case("ReduceSum", 13, X, ints([1]))
    case("ReduceMean", 13, X, axes=[1])
    case("ReduceL2", 13, WHOLE, axes=[1])
    case("ReduceLogSumExp", 13, reals([[1000, 1000], [-np.inf, -np.inf], [-np.inf, 3]]), axes=[1])
    for kind in ("ArgMax", "ArgMin"):
        case(kind, 9, X)
        case(kind, 12, np.sign(X), axis=-1, keepdims=0, select_last_index=1)
    case("CumSum", 11, X, ints(1, np.int32), exclusive=1, reverse=1)
    for kind in ("Softmax", "LogSoftmax"):
        for opset in (9, 12, 13):
            case(kind, opset, X)
            case(kind, opset, X, axis=0)
    for x in (IMAGES, floats(2, 4, 3)):
        case("GlobalAveragePool", 9, x)
        case("GlobalMaxPool", 9, x)
        case("InstanceNormalization", 9, x, floats(4), floats(4), epsilon=0.01)
        case("GroupNormalization", 21, x, floats(4), floats(4), num_groups=2)
    statistics = (floats(4), floats(4), floats(4), np.abs(floats(4)))
    case("BatchNormalization", 9, IMAGES, *statistics)
    case("BatchNormalization", 15, floats(3, 4), *statistics, epsilon=0.1)
    case("BatchNormalization", 15, IMAGES, *statistics, outputs=3, training_mode=1, momentum=0.8)
    case("LayerNormalization", 17, X + 5, floats(4))
    case("LayerNormalization", 17, X.astype(np.float16) * 300, floats(4, dtype=np.float16))
    for axis in (1, -2):
        case("LayerNormalization", 17, X, floats(3, 4), floats(3, 4), outputs=3, axis=axis)
        case("RMSNormalization", 23, X, floats(3, 4), axis=axis)
    for p in (1, 2):
        case("LpNormalization", 9, reals([[0, 0], [3, -4]]), p=p)


def layer_cases() -> None:
    case("MatMul", 9, X, floats(4))
    case("Gemm", 9, floats(4, 3), floats(5, 4), floats(5), transA=1, transB=1, alpha=0.5, beta=2.0)
    case("Gemm", 11, floats(3, 4), floats(4, 5))
    case("Conv", 9, IMAGES, floats(6, 2, 3, 2), floats(6), group=2, pads=[1, 0, 2, 1], dilations=[1, 2])
    case("Conv", 11, X, floats(2, 3, 2), auto_pad="SAME_LOWER", kernel_shape=[2])
    case("ConvTranspose", 11, IMAGES, floats(4, 3, 3, 3), floats(3), strides=[2, 2], output_padding=[1, 0])
    case("MaxPool", 9, IMAGES, outputs=2, kernel_shape=[2, 3], storage_order=1)
    case("MaxPool", 12, IMAGES, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    case("AveragePool", 9, IMAGES, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1)
    for equation, *shapes in (
        ("bij, bjk -> bik", (2, 3, 4), (2, 4, 5)),
        ("ji", (3, 4)),
        ("...ii->...i", (2, 3, 3)),
        ("iji->j", (3, 2, 3)),
        ("i,j", (3,), (4,)),
        ("i,i", (3,), (3,)),
        ("...qd,...kd->...qk", (2, 1, 3, 4), (1, 5, 6, 4)),
        ("ab,bcd,dae->ce", (2, 3), (3, 4, 5), (5, 2, 3)),
        ("ax,by->ba", (2, 3), (4, 5)),
    ):
        case("Einsum", 12, *(floats(*shape) for shape in shapes), equation=equation)


def quantization_cases() -> None:
    unsigned = rng.integers(0, 256, (2, 3, 4), np.uint8)
    signed = rng.integers(-60, 60, (4, 5), np.int8)
    case("QuantizeLinear", 10, reals([-9, 0.25, 0.75, 1.25, 999]), reals(0.5))
    case("QuantizeLinear", 13, X, reals([0.01, 0.02, 0.5]), ints([-100, 0, 5], np.int8))
    case(
        "QuantizeLinear",
        21,
        X,
        POSITIVE[..., :2] / 99,
        axis=-1,
        block_size=3,
        output_dtype=TensorProto.INT16,
        reference=True,
    )
    case("DequantizeLinear", 10, ints(7, np.uint8), reals(0.5), ints(9, np.uint8))
    case("DequantizeLinear", 13, unsigned, reals([0.5, 2]), ints([3, 200], np.uint8), axis=0)
    case("DequantizeLinear", 21, unsigned, floats(2, 2, 4), unsigned[:, :2], block_size=2)
    for x in (X, POSITIVE, X * 0):
        case("DynamicQuantizeLinear", 11, x, outputs=3)
    case("MatMulInteger", 10, unsigned, signed)
    case("MatMulInteger", 10, unsigned, signed, ints(130, np.uint8), signed[0])


def attention_cases() -> None:
    q, k, v = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
    past = floats(2, 2, 2, 8), floats(2, 2, 2, 6)
    hides_a_row = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)
    heads: dict[str, Any] = {"q_num_heads": 4, "kv_num_heads": 2}
    case("Attention", 23, q, k, v, is_causal=1, reference=True)
    case("Attention", 23, q, k, v, hides_a_row, scale=0.2, reference=True, **heads)
    case(
        "Attention", 23, floats(2, 3, 32), floats(2, 5, 16), floats(2, 5, 12), floats(4, 3, 5), reference=True, **heads
    )
    for mode in range(4):
        settings: dict[str, Any] = {"qk_matmul_output_mode": mode, "softcap": 2.0 if mode else 0.0, "is_causal": 1}
        case("Attention", 23, q, k, v, floats(2, 1, 3, 7), *past, outputs=4, reference=True, **settings)
    case("Attention", 24, q, k, v, floats(3, 4), None, None, ints([4, 2]), is_causal=1, reference=True)
    case("Attention", 25, q, k, v, None, *past, left_window_size=1, right_window_size=2, outputs=3, reference=True)
    positions = ints([[0, 4, 2], [1, 1, 6]])
    case("RotaryEmbedding", 23, q, floats(7, 4), floats(7, 4), positions)
    case("RotaryEmbedding", 23, q, floats(2, 3, 2), floats(2, 3, 2), interleaved=1, rotary_embedding_dim=4)
    case("RotaryEmbedding", 23, floats(2, 3, 16), floats(7, 4), floats(7, 4), positions, num_heads=2)


def recurrent_cases() -> None:
    lengths = ints([5, 2, 4], np.int32)
    for kind, gates, states in (("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)):
        for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
            weights = floats(count, gates * 6, 4) / 2, floats(count, gates * 6, 6) / 2
            bias, initial = floats(count, gates * 12), [floats(count, 3, 6) for _ in range(states)]
            common: dict[str, Any] = {"outputs": 1 + states, "hidden_size": 6, "direction": direction}
            case(kind, 9, floats(5, 3, 4), *weights, **common)
            case(kind, 14, floats(5, 3, 4), *weights, bias, lengths, *initial, **common)
        x = floats(5, 3, 4)
        case(kind, 14, x, *weights, bias, clip=0.5, **common)
        case(kind, 14, x, *(w[:1] for w in weights), outputs=2, hidden_size=6, layout=1, reference=True)
        if kind == "RNN":
            case(
                kind,
                14,
                x,
                *weights,
                activations=["LeakyRelu", "ScaledTanh"],
                activation_alpha=[0.1, 0.5],
                activation_beta=[2.0, 2.0],
                **common,
            )
        elif kind == "GRU":
            case(kind, 14, x, *weights, bias, linear_before_reset=1, **common)
            case(kind, 14, x, *weights, activations=["HardSigmoid", "Softsign", "Sigmoid", "Elu"], **common)
        else:
            case(kind, 14, x, *weights, bias, None, *initial, floats(2, 18), **common)
            case(kind, 14, x, *weights, bias, input_forget=1, **common)


elementwise_cases()
layout_cases()
indexing_cases()
reduction_cases()
layer_cases()
quantization_cases()
attention_cases()
recurrent_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.kind}-{case.opset}-")
def test_operator_follows_its_opset(case: Case) -> None:
    model, feed = one_node(case.kind, case.opset, case.inputs, case.outputs, **case.attrs)
    check_model(model, feed, (by_reference if case.by_reference else by_runtime)(model, feed))


def test_group_normalization_of_opset_18_has_a_scale_per_group() -> None:
    scale, bias = floats(2), floats(2)
    expected = by_runtime(
        *one_node("GroupNormalization", 21, [IMAGES, scale.repeat(2), bias.repeat(2)], 1, num_groups=2)
    )
    check_model(*one_node("GroupNormalization", 18, [IMAGES, scale, bias], 1, num_groups=2), expected)


def test_matmul_integer_takes_a_zero_point_per_row() -> None:
    a, b, zero = (
        rng.integers(0, 256, (3, 3), np.uint8),
        rng.integers(0, 256, (3, 2), np.uint8),
        ints([1, 99, 255], np.uint8),
    )
    check_model(*one_node("MatMulInteger", 10, [a, b, zero], 1), [(a.astype(np.int32) - zero[:, None]) @ b])


@pytest.mark.parametrize(
    ("kind", "opset", "inputs", "outputs", "attrs", "message"),
    [
        ("Tile", 13, [X, ints([2])], 1, {}, "one repeat count for each axis"),
        ("Split", 13, [floats(5)], 2, {}, "equal parts"),
        ("Dropout", 13, [X, reals(1), np.array(True)], 1, {}, "ratio of Dropout"),
        ("LayerNormalization", 17, [X, floats(4)], 1, {"axis": 3}, "out of range"),
        ("GroupNormalization", 21, [X, floats(3), floats(3)], 1, {"num_groups": 2}, "do not divide"),
        ("Einsum", 12, [X], 1, {"equation": "ij"}, "rank 3, but 2 letters"),
        ("Einsum", 12, [X], 1, {"equation": "ijk->z"}, "new or repeated"),
        ("Einsum", 12, [X], 1, {"equation": "iij"}, "sizes 2 and 3"),
        ("Einsum", 12, [X], 1, {"equation": "ijk,k"}, "for 2 operands"),
        ("RNN", 14, [X, floats(1, 2, 4), floats(1, 2, 2), None, ints([1, 3, 1], np.int32)], 1, {}, "sequence length"),
    ],
)
def test_invalid_use_is_refused(
    kind: str, opset: int, inputs: list[Any], outputs: int, attrs: dict[str, Any], message: str
) -> None:
    model, feed = one_node(kind, opset, inputs, outputs, **attrs)
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(model).run(feed)


def test_the_manual_lists_exactly_the_operators_that_import() -> None:
    section = (ROOT / "docs/onnx.md").read_text().split("## Operators")[1].split("\n#")[0]
    listed = set(re.findall(r"`([A-Z]\w+)`", section))
    every = {schema.name for schema in defs.get_all_schemas_with_history() if not schema.domain}
    nodes = "\n".join(f"y{i} = {kind}(x)" for i, kind in enumerate(every))
    with pytest.raises(shapevm.Error, match="unsupported") as refusal:
        shapevm.load(parse(f"g (float x) => (float y0) {{ {nodes} }}"))
    assert listed == every - set(re.findall(r"(\w+) \(1 node\)", str(refusal.value)))

    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert listed <= {case.kind for case in CASES} | set(re.findall(r"\w+", tests))


def test_the_old_softmax_over_the_last_axis_fuses_like_the_new() -> None:
    text = """g (float[B,4,S,16] q, float[B,4,16,S] k, float[B,4,S,16] v) => (y) {
        scores = MatMul(q, k)
        weights = Softmax<axis = 3>(scores)
        y = MatMul(weights, v)
    }"""
    program = shapevm.load(parse(text, 11))
    program.run({"q": floats(2, 4, 9, 16), "k": floats(2, 4, 16, 9), "v": floats(2, 4, 9, 16)})
    assert program.stats.kernel_calls == 1


@pytest.mark.parametrize(("steps", "batch"), [(0, 3), (2, 0)])
def test_a_recurrent_layer_takes_an_empty_input(steps: int, batch: int) -> None:
    state = floats(1, batch, 2)
    inputs = [floats(steps, batch, 4), floats(1, 6, 4), floats(1, 6, 2), None, None, state]
    check_model(*one_node("GRU", 14, inputs, 2, hidden_size=2), [floats(steps, 1, batch, 2), state])
