"""The cases of sweep.py. An operand is an input made on demand, a Weight, a small constant, or None."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Weight:
    array: np.ndarray


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -1
    high: float = 1
    is_weight: bool = False

    def __call__(self) -> np.ndarray | Weight:
        x = rng.random(self.shape) * (self.high - self.low) + self.low
        array = np.asarray(x > 0 if self.dtype == "bool" else x).astype(self.dtype)
        return Weight(array) if self.is_weight else array

    def __repr__(self) -> str:
        return f"{'' if self.dtype == 'float32' else self.dtype}{list(self.shape)}"


class Case:
    def __init__(self, kind: str, *inputs: Any, outputs: int = 1, **attrs: Any) -> None:
        self.kind, self.inputs, self.outputs, self.attrs = kind, inputs, outputs, attrs
        self.name = " ".join([kind, *map(str, inputs), *(f"{key}={value}" for key, value in attrs.items())])
        self.name = self.name.replace(", ", ",")


def x(*shape: int, dtype: str = "float32", low: float = -1, high: float = 1) -> Input:
    return Input(shape, dtype, low, high)


def w(*shape: int, dtype: str = "float32", low: float = -1, high: float = 1) -> Input:
    return Input(shape, dtype, low, high, is_weight=True)


def ids(limit: int, *shape: int, dtype: str = "int64") -> Input:
    return Input(shape, dtype, 0, limit - 0.001)


f32 = np.float32
TOKENS, IMAGE = (1, 128, 768), (1, 64, 56, 56)


def elementwise() -> Iterator[Case]:
    for kind in (
        "Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN "
        "LeakyRelu Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh "
        "ThresholdedRelu com.microsoft.FastGelu com.microsoft.QuickGelu"
    ).split():
        yield Case(kind, x(*TOKENS))
    for kind in ("Acosh", "Log", "Sqrt"):
        yield Case(kind, x(*TOKENS, low=1, high=9))
    for kind in ("Exp", "Sin", "Tanh", "Sqrt"):
        yield Case(kind, x(*TOKENS, dtype="float64", low=0))
    for kind in "Add Sub Mul Div Max Min Equal Less GreaterOrEqual PRelu Mean".split():
        yield Case(kind, x(*TOKENS), x(*TOKENS))
    for a, b in [
        (IMAGE, (64, 1, 1)),
        (TOKENS, (768,)),
        (TOKENS, (1, 128, 1)),
        ((224, 224, 3), (3,)),
        ((50_000, 2), (50_000, 1)),
        ((64, 2048, 1, 1), (2048, 1, 1)),
        ((8, 512, 2, 2), (512, 1, 1)),
        ((300, 1, 4), (1, 300, 4)),
        ((100_000, 1), (1,)),
    ]:
        yield Case("Mul", x(*a), x(*b))
    for dtype in ("int8", "uint8", "int32", "int64", "float16", "float64"):
        for kind in ("Add", "Mul", "Div", "Max", "Less"):
            yield Case(kind, x(*TOKENS, dtype=dtype, low=1, high=9), x(*TOKENS, dtype=dtype, low=1, high=9))
    for dtype in ("int32", "int64"):
        yield Case("Mod", ids(10**6, *TOKENS, dtype=dtype), np.dtype(dtype).type(97))
        yield Case("Pow", ids(9, *TOKENS, dtype=dtype), ids(5, *TOKENS, dtype=dtype))
        yield Case("BitwiseXor", ids(99, *TOKENS, dtype=dtype), ids(99, *TOKENS, dtype=dtype))
    yield Case("BitShift", ids(99, *TOKENS, dtype="uint8"), ids(4, *TOKENS, dtype="uint8"), direction="LEFT")
    yield Case("Mod", x(*TOKENS, high=99), f32(0.7), fmod=1)
    yield from (Case("Pow", x(*TOKENS, low=0), exponent) for exponent in (f32(2), f32(0.3), f32(-0.5), x(*TOKENS)))
    yield from (Case(kind, x(*TOKENS, dtype="bool"), x(*TOKENS, dtype="bool")) for kind in ("And", "Or", "Xor"))
    yield Case("Not", x(*TOKENS, dtype="bool"))
    yield Case("Where", x(1, 1, 128, 128, dtype="bool"), x(1, 12, 128, 128), f32(-1e4))
    yield Case("Clip", x(*IMAGE), f32(0), f32(0.5))
    codes = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}
    for other in list(codes)[1:]:
        yield Case("Cast", x(*TOKENS, low=0, high=99), to=codes[other])
        yield Case("Cast", x(*TOKENS, dtype=other, low=0, high=99), to=1)
    for zero in (np.uint8(128), np.int8(3)):
        yield Case("QuantizeLinear", x(*IMAGE), f32(0.01), zero)
        yield Case("DequantizeLinear", ids(99, *IMAGE, dtype=zero.dtype.name), f32(0.01), zero)
    yield Case("DynamicQuantizeLinear", x(*TOKENS), outputs=3)
    yield from (Case(kind, x(*TOKENS)) for kind in ("RandomNormalLike", "RandomUniformLike"))


def reductions() -> Iterator[Case]:
    for shape, axes in [
        (TOKENS, [2]),
        (TOKENS, [1]),
        (TOKENS, [0, 1, 2]),
        (IMAGE, [2, 3]),
        (IMAGE, [1]),
        ((8, 64, 14, 14), [0, 2, 3]),
        ((50_000, 3), [1]),
        ((50_000, 3), [0]),
        ((20_000, 3, 2), [1]),
        ((100_000, 1), [1]),
    ]:
        yield from (Case(kind, x(*shape), axes) for kind in ("ReduceSum", "ReduceMax"))
        if len(axes) == 1:
            yield from (Case(kind, x(*shape), axis=axes[0]) for kind in ("ArgMax", "Softmax"))
            yield Case("CumSum", x(*shape), axes[0])
    for kind in "Mean Min Prod L1 L2 LogSum LogSumExp SumSquare".split():
        yield Case("Reduce" + kind, x(*TOKENS, low=0), [2])
    for dtype in ("uint8", "int32", "int64", "float64"):
        yield from (Case("ReduceMax", ids(99, *TOKENS, dtype=dtype), [axis]) for axis in (1, 2))
    yield from (Case(kind, x(1, 50_257), axis=1) for kind in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax"))
    yield from (Case(kind, x(1, 12, 128, 128)) for kind in ("Softmax", "LogSoftmax"))
    yield Case("LayerNormalization", x(*TOKENS), w(768), w(768))
    yield Case("LayerNormalization", x(20_000, 4), w(4), w(4))
    yield Case("com.microsoft.SkipLayerNormalization", x(*TOKENS), x(*TOKENS), w(768), w(768), w(768))
    yield Case("InstanceNormalization", x(*IMAGE), w(64), w(64))
    yield Case("GroupNormalization", x(*IMAGE), w(64), w(64), num_groups=8)
    for shape in (IMAGE, (256, 64), (256, 64, 2, 1)):
        yield Case("BatchNormalization", x(*shape), w(64), w(64), w(64), w(64, low=0.5))
    yield from (Case("LpNormalization", x(*TOKENS), axis=axis) for axis in (1, 2))
    for shape in (IMAGE, (1, 2048, 7, 7), (64, 512, 1, 1)):
        yield from (Case(kind, x(*shape)) for kind in ("GlobalAveragePool", "GlobalMaxPool"))


def movement() -> Iterator[Case]:
    for shape, perm in [
        ((1, 128, 12, 64), [0, 2, 1, 3]),
        ((1, 128, 12, 64), [0, 2, 3, 1]),
        (IMAGE, [0, 2, 3, 1]),
        ((1, 224, 224, 3), [0, 3, 1, 2]),
        ((1, 3, 224, 224), [0, 2, 3, 1]),
        ((512, 512), [1, 0]),
        ((20_000, 2, 2), [0, 2, 1]),
    ]:
        yield from (Case("Transpose", x(*shape, dtype=dtype, low=0), perm=perm) for dtype in ("float32", "uint8"))
    for shape, axis in [(IMAGE, 1), (TOKENS, 2), ((50_000, 1), 1), ((20_000, 3), 1)]:
        yield Case("Concat", x(*shape), x(*shape), axis=axis)
    yield from (Case("Split", x(*shape), outputs=3, axis=-1, num_outputs=3) for shape in (TOKENS, (50_000, 3)))
    yield from (Case("Slice", x(*IMAGE), [1], [55], [3], [step]) for step in (1, 2, 16))
    yield Case("Slice", x(*IMAGE), [-1], [-99], [3], [-1])
    for mode in ("constant", "reflect", "edge"):
        yield Case("Pad", x(*IMAGE), [0, 0, 1, 1] * 2, mode=mode)
        yield Case("Pad", x(1, 128, 128, 3), [0, 2, 2, 0] * 2, mode=mode)
    yield from (Case("Expand", x(*shape), [128, 768]) for shape in ((128, 1), (768,)))
    yield Case("Expand", x(50_000, 1), [1, 3])
    yield from (Case("Tile", x(128, 3), repeats) for repeats in ([200, 1], [1, 200]))
    yield from (Case(kind, x(*IMAGE), blocksize=2) for kind in ("DepthToSpace", "SpaceToDepth"))
    yield Case("Trilu", x(4, 256, 256))
    yield Case("EyeLike", x(256, 256))
    yield Case("OneHot", ids(100, 1000), 100, Weight(np.array([0, 1], f32)))
    yield Case("ReverseSequence", x(128, 8, 96), ids(128, 8))


def indexing() -> Iterator[Case]:
    yield Case("Gather", w(5000, 384), ids(5000, 1, 256))
    yield Case("Gather", x(50_000), ids(50_000, 50_000))
    yield Case("Gather", x(128, 768), ids(768, 300), axis=1)
    yield Case("Gather", x(50_000, 4), ids(4, 2), axis=1)
    yield Case("Gather", x(50_000, 4), 2, axis=1)
    for shape, axis in [((128, 768), 0), ((128, 768), 1), ((50_000, 2), 1)]:
        yield Case("GatherElements", x(*shape), ids(shape[axis], *shape), axis=axis)
        yield Case("ScatterElements", x(*shape), ids(shape[axis], *shape), x(*shape), axis=axis, reduction="add")
    yield Case("GatherND", x(200, 200), ids(200, 20_000, 2))
    yield Case("GatherND", x(200, 200, 16), ids(200, 5000, 2))
    yield Case("ScatterND", x(200, 200), ids(200, 20_000, 2), x(20_000), reduction="add")
    yield Case("ScatterND", x(512, 256), ids(512, 64, 1), x(64, 256), reduction="max")
    yield from (Case("NonZero", x(*shape, dtype="bool")) for shape in ((100_000,), IMAGE, (50_000, 2)))
    yield Case("Compress", x(20_000, 4), x(20_000, dtype="bool"), axis=0)
    for shape, k, axis in [((1, 50_257), 50, 1), ((512, 64), 4, 1), ((5000, 8), 2, 1), ((1, 20_000), 20_000, 1)]:
        yield Case("TopK", x(*shape), [k], outputs=2, axis=axis)
    yield from (Case("TopK", x(128, 768), [k], outputs=2, axis=axis) for k, axis in ((1, 1), (1, 0), (5, 0)))
    yield from (Case("Unique", ids(limit, 20_000), outputs=4) for limit in (10, 10**6))
    for classes, most, least in [(1, 100, 0.0), (80, 100, 0.98), (80, 10, 0.0), (1, 10**6, 0.5)]:
        boxes = Input((1, 5000, 4), low=0, high=100)
        yield Case("NonMaxSuppression", boxes, x(1, classes, 5000, low=0), [most], f32(0.5), f32(least))


def layers() -> Iterator[Case]:
    for a, b in [((128, 384), (384, 384)), ((1, 768), (768, 768)), ((20_000, 3), (3, 3)), ((1000, 512), (512, 1))]:
        yield from (Case("MatMul", x(*a), make(*b)) for make in (w, x))
    yield from (Case("MatMul", x(*shape), x(*shape)) for shape in ((12, 64, 64), (5000, 4, 4)))
    yield Case("Gemm", x(32, 512), w(1000, 512), w(1000), transB=1)
    yield Case("MatMulInteger", ids(255, 128, 384, dtype="uint8"), w(384, 384, dtype="int8", low=-60, high=60))
    yield Case("Einsum", x(12, 64, 64), x(12, 64, 64), equation="hqd,hkd->hqk")
    convolutions: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
        ((1, 32, 28, 28), (32, 32, 3, 3), {"pads": [1] * 4}),
        ((1, 3, 112, 112), (16, 3, 3, 3), {"strides": [2, 2]}),
        ((1, 3, 224, 224), (48, 3, 16, 16), {"strides": [16, 16]}),
        (IMAGE, (64, 1, 3, 3), {"group": 64, "pads": [1] * 4}),
        ((64, 512, 1, 1), (128, 512, 1, 1), {}),
        ((1, 64, 512, 1), (64, 64, 5, 1), {}),
        ((1, 64, 500), (64, 64, 3), {"dilations": [5]}),
        ((1, 1, 16_000), (1, 1, 31), {}),
        ((1, 1, 16_000), (64, 1, 10), {"strides": [5]}),
        ((1, 64, 4000), (1, 64, 7), {}),
        ((1, 256, 500), (256, 1, 31), {"group": 256, "pads": [15] * 2}),
        ((1, 256, 200), (256, 16, 64), {"group": 16, "pads": [32] * 2}),
        ((1, 128, 28, 28), (128, 4, 3, 3), {"group": 32, "pads": [1] * 4}),
        ((1, 64, 28, 28), (64, 2, 3, 3), {"group": 32, "pads": [1] * 4}),
        ((1, 32, 128, 128), (3, 32, 3, 3), {"pads": [1] * 4}),
        ((1, 3, 128, 128), (3, 1, 5, 5), {"group": 3}),
        ((32, 64, 4, 4), (64, 64, 3, 3), {"pads": [1] * 4}),
        ((1, 64, 33, 33), (64, 64, 3, 3), {"dilations": [12, 12], "pads": [12] * 4}),
        ((1, 16, 8, 20, 20), (16, 16, 3, 3, 3), {"pads": [1] * 6}),
    ]
    for shape, kernel, attrs in convolutions:
        yield Case("Conv", x(*shape), w(*kernel), **attrs)
        image, filters = ids(255, *shape, dtype="uint8"), w(*kernel, dtype="int8", low=-60, high=60)
        scale, zero = f32(0.01), np.uint8(120)
        yield Case("ConvInteger", image, w(*kernel, dtype="uint8", low=0, high=255), zero, zero, **attrs)
        yield Case("QLinearConv", image, scale, zero, filters, scale, np.int8(0), f32(0.1), zero, **attrs)
    yield Case("ConvTranspose", x(1, 64, 200), w(64, 32, 16), strides=[8])
    yield Case("ConvTranspose", x(1, 32, 28, 28), w(32, 16, 2, 2), strides=[2, 2])
    yield Case("ConvTranspose", x(1, 256, 100), w(256, 1, 4), strides=[2], group=256)
    yield Case("ConvTranspose", x(1, 514, 60), w(514, 1, 512), strides=[128])
    yield Case("ConvTranspose", x(1, 32, 64, 64), w(32, 3, 4, 4), strides=[2, 2])
    for shape, taps, step in [
        (IMAGE, [3, 3], 2),
        (IMAGE, [2, 2], 2),
        ((1, 64, 20, 20), [9, 9], 1),
        ((1, 64, 2000), [4], 4),
    ]:
        for kind in ("MaxPool", "AveragePool"):
            yield Case(kind, x(*shape), kernel_shape=taps, strides=[step] * len(taps))
    for mode in ("nearest", "linear", "cubic"):
        yield Case("Resize", x(1, 16, 40, 40), None, None, [1, 16, 80, 80], mode=mode)
        yield Case("Resize", x(1, 3, 480, 640), None, None, [1, 3, 60, 80], mode=mode)
    for kind, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        for batch, size in ((1, 128), (16, 64), (1, 8)):
            weights = w(1, gates * size, size, low=-0.1, high=0.1)
            yield Case(kind, x(50, batch, size), weights, weights, hidden_size=size)
    yield Case("DFT", x(64, 512, 1), onesided=1)
    yield Case("DFT", x(1, 1009, 2))
    yield Case("STFT", x(1, 8000, 1), 160, w(400), 400)
    yield Case("com.microsoft.MultiHeadAttention", x(1, 128, 384), x(1, 128, 384), x(1, 128, 384), num_heads=12)


def cases() -> Iterator[Case]:
    for family in (elementwise, reductions, movement, indexing, layers):
        yield from family()
