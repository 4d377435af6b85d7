"""Seeded random convolution nets, in float32 and as ONNX Runtime's quantizer writes them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import by_runtime, check_model, one_node
from onnxruntime import quantization

import shapevm
from support import assert_same


class Net:
    """Grows one layer at a time. Every layer takes any size of image, and keeps its values near 1."""

    def __init__(self, seed: int, rank: int, channels: int) -> None:
        self.rng, self.rank = np.random.default_rng(seed), rank
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.x, self.input_channels, self.channels = "x", channels, channels

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, kind: str, *inputs: str, **attrs: Any) -> str:
        self.x = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [self.x], self.x, **attrs))
        return self.x

    def conv(self, filters: int = 0, groups: int = 1, stride: int = 1, taps: int = 0) -> str:
        filters = filters or self.pick(1, 3, 8, 20, 32, 40, 72)
        shape = [taps or self.pick(1, 2, 3, 3, 5, 7)] * self.rank
        if self.rank > 1 and self.pick(0, 0, 1):
            shape[self.rng.integers(self.rank)] = 1
        dilation = self.pick(1, 1, 2, 3)
        spans = [(size - 1) * dilation for size in shape]
        w = self.rng.standard_normal((filters, self.channels // groups, *shape))
        inputs = [self.x, self.constant(w / np.sqrt(w[0].size)), self.constant(self.rng.standard_normal(filters) / 4)]
        self.channels = filters
        pads = [span // 2 for span in spans] + [span - span // 2 for span in spans]
        return self.node(
            "Conv", *inputs, group=groups, pads=pads, strides=[stride] * self.rank, dilations=[dilation] * self.rank
        )

    def strided(self) -> None:
        self.conv(stride=2)

    def grouped(self) -> None:
        groups = int(np.gcd(self.channels, self.pick(2, 4, 8)))
        self.conv(groups * self.pick(1, 2, 5, 18), groups)

    def depthwise(self) -> None:
        self.conv(self.channels * self.pick(1, 1, 2), self.channels, self.pick(1, 2))

    def transposed(self) -> None:
        groups = self.pick(1, 1, self.channels)
        filters, taps = self.pick(1, 2, 24) if groups == 1 else 1, self.pick(2, 3, 4)
        w = self.rng.standard_normal((self.channels, filters, *[taps] * self.rank)) / np.sqrt(self.channels // groups)
        self.node(
            "ConvTranspose",
            self.x,
            self.constant(w),
            group=groups,
            strides=[2] * self.rank,
            pads=[(taps - 1) // 2] * 2 * self.rank,
        )
        self.channels = filters * groups

    def pool(self) -> None:
        self.node(
            self.pick("MaxPool", "AveragePool"),
            self.x,
            kernel_shape=[3] * self.rank,
            pads=[1] * 2 * self.rank,
            strides=[self.pick(1, 2)] * self.rank,
        )

    def resize(self) -> None:
        scales = self.constant([1, 1, *[self.pick(2, 1.5)] * self.rank])
        self.node("Resize", self.x, "", scales, mode=self.pick("nearest", "linear"))

    def activation(self) -> None:
        self.node(self.pick("Relu", "LeakyRelu", "Sigmoid"), self.x)

    def residual(self) -> None:
        x = self.x
        self.node("Add", self.conv(self.channels), x)

    def concat(self) -> None:
        x, channels = self.x, self.channels
        self.node("Concat", x, self.conv(), axis=1)
        self.channels += channels

    def squeeze_and_excite(self) -> None:
        x = self.x
        self.node("GlobalAveragePool", x)
        self.node("Mul", x, self.node("Sigmoid", self.conv(self.channels, taps=1)))

    def pad(self) -> None:
        self.node(
            "Pad", self.x, self.constant([0, 0, *[1] * self.rank] * 2, np.int64), mode=self.pick("constant", "edge")
        )

    def normalize(self) -> None:
        gain, shift = (self.constant(self.rng.uniform(0.5, 1.5, self.channels)) for _ in range(2))
        kind = self.pick("BatchNormalization", "InstanceNormalization", "LayerNormalization")
        if kind == "LayerNormalization":
            self.node("Transpose", self.x, perm=[0, *range(2, self.rank + 2), 1])
            self.node(kind, self.x, gain, shift, epsilon=0.1)
            self.node("Transpose", self.x, perm=[0, self.rank + 1, *range(1, self.rank + 1)])
        else:
            self.node(kind, self.x, gain, shift, *[shift, gain] * (kind == "BatchNormalization"), epsilon=0.1)

    def softmax(self) -> None:
        self.node("Softmax", self.x, axis=1)

    def model(self) -> onnx.ModelProto:
        shape = ["n", self.input_channels, *"abc"[: self.rank]]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(self.x, onnx.TensorProto.FLOAT, [None] * len(shape))
        graph = helper.make_graph(self.nodes, "net", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])

    def image(self) -> dict[str, np.ndarray]:
        sizes = self.rng.integers(1, [0, 150, 18, 6][self.rank], self.rank)
        return {"x": self.rng.standard_normal((self.pick(1, 2), self.input_channels, *sizes), np.float32)}


LAYERS = [
    Net.conv,
    Net.strided,
    Net.grouped,
    Net.depthwise,
    Net.transposed,
    Net.pool,
    Net.resize,
    Net.activation,
    Net.residual,
    Net.concat,
    Net.squeeze_and_excite,
    Net.pad,
    Net.normalize,
    Net.softmax,
]


@pytest.mark.parametrize("seed", range(40))
def test_random_nets_agree_with_the_plain_interpreter(seed: int) -> None:
    net = Net(seed, rank=[1, 2, 2, 1, 2, 3][seed % 6], channels=[1, 3, 33, 40][seed % 4])
    net.conv()
    for _ in range(6):
        net.pick(*LAYERS)(net)
    model = net.model()
    plain = shapevm.load(model, isa="portable", optimize=False, threads=1)
    loaded = shapevm.load(model, threads=1 + seed % 2)
    compilations = set()
    for _ in range(3):
        feed = net.image()
        assert_same(loaded.run(feed)[net.x], plain.run(feed)[net.x], 1e-4, 1e-4)
        compilations.add(loaded.stats.jit_compilations)
    assert len(compilations) == 1


def quantized(net: Net, folder: Path, **options: Any) -> onnx.ModelProto:
    class Images(quantization.CalibrationDataReader):
        feeds = iter([net.image() for _ in range(3)])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    quantization.quantize_static(net.model(), folder / "model.onnx", Images(), **options)
    return onnx.load(folder / "model.onnx")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("dtype", "per_channel"), [("QUInt8", True), ("QInt8", False)])
def test_a_quantized_net_sums_integers(tmp_path: Path, form: str, dtype: str, per_channel: bool) -> None:
    net = Net(1, rank=2, channels=3)
    net.conv(64, taps=5)
    net.node("MaxPool", net.x, kernel_shape=[3, 3], pads=[1] * 4)
    net.node("Add", net.x, net.conv(64, taps=3))
    net.node("LeakyRelu", net.x)
    for layer in (Net.squeeze_and_excite, Net.concat, Net.depthwise):
        layer(net)
    net.node("AveragePool", net.x, kernel_shape=[3, 3], pads=[1] * 4)
    net.node("Softmax", net.conv(10, taps=3), axis=1)
    # Seven bits keep ONNX Runtime's own sums from saturating.
    options = {"activation_type": quantization.QuantType[dtype], "per_channel": per_channel, "reduce_range": True}
    model, feed = quantized(net, tmp_path, quant_format=quantization.QuantFormat[form], **options), net.image()
    loaded = shapevm.load(model)
    got, want = loaded.run(feed)[net.x], by_runtime(model, feed)[0]
    # One value that rounds the other way moves its neighbours in later layers by a step or two.
    assert np.abs(got - want).max() <= 3.5 / 256
    assert (got != want).mean() < 0.2
    lowered = loaded.dump("lowered")
    assert lowered.count("kernel 8-bit") >= 4
    assert any("kernel max pool" in line and "int" in line.split("->")[1] for line in lowered.splitlines())


@pytest.mark.parametrize("per_channel", [False, True])
def test_integer_convolutions_give_what_onnx_runtime_gives(per_channel: bool) -> None:
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 6, 7, 8), np.uint8), rng.integers(0, 256, (4, 3, 3, 2), np.uint8)
    zero, attrs = np.array(120, np.uint8), {"group": 2, "pads": [1, 0, 2, 1]}
    check_model(*one_node("ConvInteger", 10, [x, w, zero, np.array(129, np.uint8)], 1, **attrs))
    check_model(*one_node("ConvInteger", 10, [x, w], 1, **attrs))
    scale = np.array([1 / 64, 1 / 32, 1 / 128, 1 / 64] if per_channel else 1 / 64, np.float32)
    bias, x_scale, y_scale = rng.integers(-9000, 9000, 4, np.int32), np.array(0.25, np.float32), np.array(2, np.float32)
    check_model(
        *one_node(
            "QLinearConv", 10, [x, x_scale, zero, w, scale, np.full(scale.shape, zero), y_scale, zero, bias], 1, **attrs
        )
    )


def test_quantized_selection_and_pools_of_channels_last() -> None:
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 256, (2, 1, 5, 7, 9), np.uint8)
    given, wanted = (
        [np.array(scale, np.float32), np.array(zero, np.uint8)] for scale, zero in [(0.5, 100), (0.37, 130)]
    )
    nodes = [
        one_node("QLinearWhere", 18, [x > y, x, *given, y, *wanted, *wanted], 1),
        one_node("QLinearGlobalAveragePool", 18, [x, *given, *wanted], 1, channels_last=1),
        one_node("QLinearAveragePool", 18, [x, *given, *wanted], 1, channels_last=1, kernel_shape=[3, 3]),
    ]
    for model, feed in nodes:
        model.graph.node[0].domain = "com.microsoft"
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        check_model(model, feed)
