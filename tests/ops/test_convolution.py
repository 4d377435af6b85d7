"""What convolutions do beyond their definition: Winograd's method, exact 8-bit sums, and channels that stay last."""

from typing import Any

import numpy as np
import pytest
from test_windows import WINDOWS, convolve, per_channel, tap_views

import shapevm
from support import Json, assert_same, check, check_refused, declare, op, program

rng = np.random.default_rng(0)
BEST = shapevm.available_isas()[-1]
needs_vectors = pytest.mark.skipif(BEST == "portable", reason="the portable kernels convolve directly")


def normal(*shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def uniform_bytes(dtype: Any, *shape: int) -> Any:
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def load(code: list[Json], x: Any, weights: Json, isa: str = BEST, threads: int = 1) -> shapevm.Program:
    """A program of `x`, whose channels alone are known at load."""
    shape = [None, x.shape[1], *[None] * (x.ndim - 2)]
    constants = {
        name: {"dtype": w.dtype.name, "shape": w.shape, "data": w.ravel().tolist()} for name, w in weights.items()
    }
    return shapevm.load(
        program([declare("x", x.dtype.name, shape)], code, constants=constants), isa=isa, threads=threads
    )


def kernels(loaded: shapevm.Program) -> list[str]:
    lines = [line.strip() for line in loaded.dump("lowered").splitlines()]
    return [line.removeprefix("kernel ").split(" -> ")[0] for line in lines if line.startswith("kernel ")]


# The spatial sizes, the taps, and the attributes.
WINOGRAD_WINDOWS: list[tuple[tuple[int, ...], tuple[int, ...], Json]] = [
    ((23, 30), (3, 3), {"pads": [1, 1, 1, 1]}),
    ((19, 26), (3, 3), {"pads": [0, 5, 3, 0], "dilations": [2, 3]}),
    ((40, 5), (7, 1), {"pads": [3, 0, 3, 0]}),
    ((3, 41), (1, 3), {}),
    ((901,), (3,), {"pads": [1, 1]}),
    ((300,), (4,), {"pads": [3, 0]}),
    ((333,), (5,), {"pads": [12, 12], "dilations": [6]}),
    ((200,), (6,), {}),
    ((700,), (9,), {"pads": [8, 8], "dilations": [2]}),
    ((450,), (11,), {"pads": [25, 25], "dilations": [5]}),
]


@needs_vectors
@pytest.mark.parametrize(("sizes", "taps", "attrs"), [*WINOGRAD_WINDOWS, ((13, 12), (5, 5), {"pads": [2] * 4})])
def test_winograd_is_nearly_as_accurate_as_direct_sums(sizes: Any, taps: Any, attrs: Json) -> None:
    x, w = normal(2, 35, *sizes), normal(68, 35, *taps) / np.float32(np.sqrt(35 * np.prod(taps)))
    code = [op("conv", ["x", "w"], **attrs)]
    loaded = load(code, x, {"w": w})
    assert any("Winograd" in kernel for kernel in kernels(loaded))
    got = loaded.run({"x": x})["y"]
    assert_same(got, convolve(x.astype(np.float64), w, attrs).astype(np.float32), atol=1.5e-5)
    assert_same(load(code, x, {"w": w}, threads=2).run({"x": x})["y"], got)


@pytest.mark.parametrize("threads", [1, 2])
def test_long_filters_with_many_channels(isa: str, threads: int) -> None:
    x, w = normal(1, 70, 700), normal(150, 70, 11) / np.float32(28)
    attrs = {"pads": [15, 15], "dilations": [3]}
    got = load([op("conv", ["x", "w"], **attrs)], x, {"w": w}, isa, threads).run({"x": x})["y"]
    assert_same(got, convolve(x.astype(np.float64), w, attrs).astype(np.float32), atol=1.5e-5)


@pytest.mark.parametrize(("channels", "taps", "dilation"), [(70_001, 1, 1), (900, 41, 1), (900, 41, 2)])
def test_sums_that_are_taken_in_pieces(isa: str, channels: int, taps: int, dilation: int) -> None:
    x, w = (rng.integers(-4, 5, shape) for shape in [(1, channels, taps * dilation + 2), (35, channels, taps)])
    attrs = {"dilations": [dilation], "pads": [0, 1]}
    for name, dtype, sums in [("conv", "float32", "float32"), ("conv_integer", "int8", "int32")]:
        source = program([declare("x", dtype), declare("w", dtype)], [op(name, ["x", "w"], **attrs)])
        got = shapevm.load(source, isa=isa).run({"x": x.astype(dtype), "w": w.astype(dtype)})["y"]
        assert_same(got, convolve(x.astype(np.float64), w.astype(np.float64), attrs).astype(sums))


@pytest.mark.parametrize(("sizes", "taps"), [((90,), (31,)), ((9, 20), (2, 4))])
def test_one_filter_on_one_channel(sizes: Any, taps: Any) -> None:
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(2, 1, *sizes), (1, 1, *taps)])
    attrs = {"pads": [3] * 2 * len(taps)}
    assert_same(load([op("conv", ["x", "w"], **attrs)], x, {"w": w}).run({"x": x})["y"], convolve(x, w, attrs))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("stride", [1, 2])
def test_max_pools_that_overlap_widely(isa: str, dtype: Any, stride: int) -> None:
    x = rng.integers(-99, 99, (2, 3, 14, 19)).astype(dtype)
    attrs = {"pads": [4, 1, 2, 3], "strides": [stride, 1]}
    got = load([op("max_pool", ["x"], kernel_shape=[9, 5], **attrs)], x, {}, isa).run({"x": x})["y"]
    assert_same(got, np.max([view for _, view in tap_views(x, (9, 5), attrs, -128)], 0))


@pytest.mark.parametrize("taps", [(3, 3), (1, 7)])
def test_an_infinity_or_a_nan_reaches_only_the_outputs_that_read_it(taps: Any) -> None:
    x, w = normal(1, 32, 24, 40), normal(16, 32, *taps)
    x[0, 3, 5, 6], x[0, 0, 17, 30], x[0, 9, 20, 2], x[0, 1, 11, 20] = np.inf, np.nan, -np.inf, 2e37
    got = load([op("conv", ["x", "w"])], x, {"w": w}).run({"x": x})["y"]
    want = convolve(x.astype(np.float64), w, {}).astype(np.float32)
    assert_same(got, want, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("groups", [1, 8])
def test_only_a_constant_subnormal_weight_counts_as_zero(isa: str, groups: int) -> None:
    x, w = np.full((1, 8, 5), 2.0**100, np.float32), np.full((8, 8 // groups, 3), 2.0**-130, np.float32)
    code = [op("conv", ["x", "w"], group=groups)]
    assert not load(code, x, {"w": w}, isa).run({"x": x})["y"].any()
    check(code, {"x": x, "w": w}, {"y": convolve(x, w, {"group": groups})})


def shifted_sums(x: Any, w: Any, x_zero: Any, zeros: Any, attrs: Json) -> Any:
    centered = w.astype(np.int64) - per_channel(zeros, w.ndim - 1)
    return convolve(x.astype(np.int64) - x_zero, centered, attrs).astype(np.int32)


@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINDOWS)
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "x_dtype", "w_dtype"),
    [
        (3, 18, 1, np.uint8, np.int8),
        (16, 70, 2, np.uint8, np.uint8),
        (6, 4, 2, np.int8, np.uint8),
        (9, 18, 9, np.uint8, np.uint8),
    ],
)
def test_conv_integer(
    sizes: Any, taps: Any, attrs: Json, channels: int, filters: int, groups: int, x_dtype: Any, w_dtype: Any
) -> None:
    x, w = uniform_bytes(x_dtype, 2, channels, *sizes), uniform_bytes(w_dtype, filters, channels // groups, *taps)
    parameters = {"w": w, "x_zero": uniform_bytes(x_dtype), "zeros": uniform_bytes(w_dtype, filters)}
    attrs = attrs | {"group": groups}
    code = [op("conv_integer", ["x", *parameters], **attrs)]
    want = shifted_sums(x, *parameters.values(), attrs)
    assert_same(load(code, x, parameters).run({"x": x})["y"], want)
    check(code, {"x": x, **parameters}, {"y": want})


@pytest.mark.parametrize("x_zero", [0, 77])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(
    ("channels", "filters", "sizes", "taps", "attrs"),
    [
        (37, 70, (17, 22), (3, 3), {"pads": [1] * 4}),
        (3, 65, (20, 33), (7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
        (5, 100, (2,), (3,), {"pads": [4, 4], "group": 2}),
        (130, 200, (150,), (7,), {"pads": [9, 9], "dilations": [3]}),
    ],
)
def test_zero_points_of_wide_layers(
    isa: str, x_zero: int, is_symmetric: bool, channels: int, filters: int, sizes: Any, taps: Any, attrs: Json
) -> None:
    x = uniform_bytes(np.uint8, 1, channels * attrs.get("group", 1), *sizes)
    zeros = np.zeros(filters, np.int8) if is_symmetric else uniform_bytes(np.int8, filters)
    parameters = {"w": uniform_bytes(np.int8, filters, channels, *taps), "x_zero": np.uint8(x_zero), "zeros": zeros}
    loaded = load([op("conv_integer", ["x", *parameters], **attrs)], x, parameters, isa, threads=2)
    assert_same(loaded.run({"x": x})["y"], shifted_sums(x, *parameters.values(), attrs))


@needs_vectors
@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINOGRAD_WINDOWS)
def test_winograd_is_exact_for_the_largest_bytes(sizes: Any, taps: Any, attrs: Json) -> None:
    x, w = (rng.choice(np.array([0, 255], np.uint8), shape) for shape in [(1, 33, *sizes), (17, 33, *taps)])
    parameters = {"w": w, "x_zero": np.array(255, np.uint8), "zeros": rng.choice(np.array([0, 255], np.uint8), 17)}
    for isa in shapevm.available_isas()[1:]:
        loaded = load([op("conv_integer", ["x", *parameters], **attrs)], x, parameters, isa)
        # Along one axis, direct sums with VNNI are as fast.
        assert any("Winograd" in kernel for kernel in kernels(loaded)) or (isa == "avx512" and taps != (3, 3))
        assert_same(loaded.run({"x": x})["y"], shifted_sums(x, *parameters.values(), attrs))


@pytest.mark.parametrize(("channels", "taps"), [(57, (3, 3)), (58, (3, 3)), (920, (3, 3)), (380, (1, 11))])
def test_sums_near_the_range_of_each_transform_are_exact(isa: str, channels: int, taps: Any) -> None:
    x, w = np.full((1, channels, 12, 30), 255, np.uint8), np.full((16, channels, *taps), 255, np.uint8)
    got = load([op("conv_integer", ["x", "w"])], x, {"w": w}, isa).run({"x": x})["y"]
    assert (got == 255 * 255 * w[0].size).all()


@pytest.mark.parametrize(("channels", "filters", "groups"), [(1, 1, 1), (1, 20, 1), (3, 3, 3), (8, 12, 4)])
@pytest.mark.parametrize("has_many_zeros", [False, True])
def test_integer_groups_of_one_or_two_channels(channels: int, filters: int, groups: int, has_many_zeros: bool) -> None:
    x, w = uniform_bytes(np.uint8, 2, channels, 6, 19), uniform_bytes(np.uint8, filters, channels // groups, 2, 5)
    zeros, attrs = uniform_bytes(np.uint8, filters if has_many_zeros else 1), {"group": groups, "pads": [1] * 4}
    parameters = {"w": w, "x_zero": np.uint8(200), "zeros": zeros}
    want = shifted_sums(x, *parameters.values(), attrs)
    assert_same(load([op("conv_integer", ["x", *parameters], **attrs)], x, parameters).run({"x": x})["y"], want)
    code = [
        op("dequantize", ["x", "scale", "x_zero"], "image"),
        op("dequantize", ["w", "scale", "zeros"], "filters", axis=0),
        op("conv", ["image", "filters"], **attrs),
    ]
    assert_same(load(code, x, parameters | {"scale": np.float32(2)}).run({"x": x})["y"], want.astype(np.float32) * 4)


def test_bad_zero_points_are_refused() -> None:
    inputs = {"x": np.zeros((1, 1, 4), np.uint8), "w": np.zeros((3, 1, 2), np.int8), "zeros": np.zeros(2, np.int8)}
    check_refused([op("conv_integer", ["x", "w", None, "zeros"])], inputs, "2 zero points for 3 filters")
    with pytest.raises(shapevm.Error, match="dtype of its tensor"):
        load([op("conv_integer", ["x", "w", None, "x"])], inputs["x"], {"w": inputs["w"]})


def test_channels_stay_last_from_the_first_convolution_to_the_last() -> None:
    weights = {"a": normal(16, 3, 3, 3), "b": normal(16, 1, 3, 3), "c": normal(8, 32, 1, 1), "gain": normal(16, 1, 1)}
    weights["scales"] = np.array([1, 1, 2, 2], np.float32)
    code = [
        op("transpose", ["x"], "planes", perm=[0, 3, 1, 2]),
        op("conv", ["planes", "a"], "first", pads=[1] * 4),
        op("max_pool", ["first"], "small", kernel_shape=[2, 2], strides=[2, 2]),
        op("conv", ["small", "b"], "filtered", pads=[1] * 4, group=16),
        op("add", ["filtered", "small"], "sum"),
        op("resize", ["sum", None, "scales"], "large"),
        op("mul", ["large", "gain"], "scaled"),
        op("concat", ["scaled", "first"], "both", axis=1),
        op("conv", ["both", "c"], "last"),
        op("transpose", ["last"], perm=[0, 2, 3, 1]),
    ]
    x = normal(2, 6, 8, 3)
    first = convolve(x.transpose(0, 3, 1, 2), weights["a"], {"pads": [1] * 4})
    small = np.max([view for _, view in tap_views(first, (2, 2), {"strides": [2, 2]}, 0)], 0)
    large = (convolve(small, weights["b"], {"pads": [1] * 4, "group": 16}) + small).repeat(2, 2).repeat(2, 3)
    want = convolve(np.concatenate([large * weights["gain"], first], 1), weights["c"], {}).transpose(0, 2, 3, 1)
    loaded = load(code, x, weights)
    assert_same(loaded.run({"x": x})["y"], want, rtol=1e-4, atol=1e-3)
    # Three convolutions, the pool, and a loop for each half of the concatenation.
    assert loaded.stats.kernel_calls <= 6
    assert sum(kernel == "copy" for kernel in kernels(loaded)) == 1


@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINDOWS)
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pools_of_channels_last_equal_those_of_planes(sizes: Any, taps: Any, attrs: Json, ceil_mode: int) -> None:
    x = rng.integers(-99, 99, (2, 37, *sizes)).astype(np.float32)
    with_nan = np.where(rng.random(x.shape) < 0.02, np.float32(np.nan), x)
    there, back = [0, *range(2, x.ndim), 1], [0, x.ndim - 1, *range(1, x.ndim - 1)]
    pools: list[tuple[str, Any, Json]] = [
        ("max_pool", y, {}) for y in (with_nan, x.astype(np.int8), x.astype(np.int8).view(np.uint8))
    ]
    pools += [("average_pool", x, {"count_include_pad": counts}) for counts in (0, 1)]
    for name, image, more in pools:
        pool = op(name, ["x"], kernel_shape=taps, ceil_mode=ceil_mode, **attrs, **more)
        want = load([pool], image, {}, "portable").run({"x": image})["y"]
        code = [op("transpose", ["pixels"], "x", perm=back), pool]
        declared = [declare("pixels", image.dtype.name, [*[None] * (x.ndim - 1), 37])]
        for isa in shapevm.available_isas():
            loaded = shapevm.load(program(declared, code), isa=isa)
            assert not any("planar" in kernel for kernel in kernels(loaded))
            assert_same(loaded.run({"pixels": np.ascontiguousarray(image.transpose(there))})["y"], want)


@pytest.mark.parametrize(("taps", "stride"), [(2, 1), (3, 1), (3, 2), (5, 2), (7, 1), (11, 3), (12, 1)])
def test_depthwise_lines_of_every_length(taps: int, stride: int) -> None:
    w = rng.integers(-4, 5, (21, 1, 2, taps)).astype(np.float32)
    attrs = {"group": 21, "strides": [1, stride], "pads": [1, taps // 2] * 2}
    loaded = load([op("conv", ["x", "w"], **attrs)], normal(1, 21, 1, 1), {"w": w})
    for width in range(1, 30 * stride, stride):
        x = rng.integers(-4, 5, (1, 21, 3, width)).astype(np.float32)
        assert_same(loaded.run({"x": x})["y"], convolve(x, w, attrs))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("channels", "copies", "stride"), [(9, 1, 1), (70, 1, 1), (37, 1, 2), (12, 2, 1)])
def test_depthwise_reads_a_quantized_image(isa: str, dtype: Any, channels: int, copies: int, stride: int) -> None:
    x, zero = uniform_bytes(dtype, 2, channels, 9, 31), uniform_bytes(dtype)
    w = rng.integers(-4, 5, (channels * copies, 1, 3, 3)).astype(np.float32)
    attrs = {"group": channels, "strides": [stride] * 2, "pads": [1] * 4}
    code = [op("dequantize", ["x", "scale", "zero"], "wide"), op("conv", ["wide", "w"], **attrs)]
    loaded = load(code, x, {"w": w, "scale": np.float32(0.25), "zero": zero}, isa)
    assert_same(loaded.run({"x": x})["y"], convolve((x.astype(np.float32) - zero) / 4, w, attrs))
    assert copies > 1 or any("of bytes" in kernel for kernel in kernels(loaded))


@pytest.mark.parametrize("filters", [8, 17, 24, 40, 64, 72, 100, 121])
def test_an_epilogue_on_pixels_of_any_length(isa: str, filters: int) -> None:
    x, a, b, bias = (
        rng.integers(-4, 5, shape).astype(np.float32)
        for shape in [(2, 5, 13, 21), (filters, 5, 1, 1), (filters, 1, 3, 3), (filters,)]
    )
    attrs = {"group": filters, "pads": [1] * 4}
    code = [
        op("conv", ["x", "a", "bias"], "sums"),
        op("relu", ["sums"], "first"),
        op("conv", ["first", "b", "bias"], "second", **attrs),
        op("add", ["second", "first"], "both"),
        op("conv", ["both", "b"], **attrs),
    ]
    first = np.maximum(convolve(x, a, {}) + bias[:, None, None], 0)
    want = convolve(convolve(first, b, attrs) + bias[:, None, None] + first, b, attrs)
    assert_same(load(code, x, {"a": a, "b": b, "bias": bias}, isa).run({"x": x})["y"], want)


@pytest.mark.parametrize(("taps", "pads"), [((33,), [16, 16]), ((20,), [19, 0]), ((2, 40), [1, 3, 0, 30])])
@pytest.mark.parametrize("groups", [1, 2])
def test_long_padded_lines(isa: str, taps: Any, pads: list[int], groups: int) -> None:
    w, attrs = uniform_bytes(np.int8, 10, 5, *taps), {"pads": pads, "group": groups}
    x = uniform_bytes(np.int8, 2, 5 * groups, *[3] * (len(taps) - 1), 23)
    parameters = {"w": w, "x_zero": np.int8(-9), "zeros": uniform_bytes(np.int8, 10)}
    loaded = load([op("conv_integer", ["x", *parameters], **attrs)], x, parameters, isa)
    assert_same(loaded.run({"x": x})["y"], shifted_sums(x, *parameters.values(), attrs))
    x, w = x.astype(np.float32), w.astype(np.float32)
    assert_same(load([op("conv", ["x", "w"], **attrs)], x, {"w": w}, isa).run({"x": x})["y"], convolve(x, w, attrs))


@pytest.mark.parametrize(("filters", "taps", "stride"), [(1, 64, 16), (3, 4, 4), (7, 6, 2), (1, 20, 8)])
@pytest.mark.parametrize(("before", "after", "extra"), [(0, 0, 0), (3, 1, 1), (0, 0, 1)])
def test_a_transposed_convolution_with_few_filters_and_a_long_stride(
    isa: str, filters: int, taps: int, stride: int, before: int, after: int, extra: int
) -> None:
    w = rng.integers(-4, 5, (5, filters, 2, taps)).astype(np.float32)
    attrs = {"strides": [2, stride], "pads": [0, before, 0, after], "output_padding": [0, extra]}
    loaded = load([op("conv_transpose", ["x", "w"], **attrs)], normal(1, 5, 1, 1), {"w": w}, isa)
    for width in (1, 2, 15):
        x = rng.integers(-4, 5, (2, 5, 3, width)).astype(np.float32)
        full = np.zeros((2, filters, 6, (width - 1) * stride + taps + extra), np.float32)
        for row, tap in np.ndindex(2, taps):
            full[:, :, row::2, tap::stride][..., :width] += np.einsum("nchw,cf->nfhw", x, w[:, :, row, tap])
        assert_same(loaded.run({"x": x})["y"], full[..., before : full.shape[3] - after])


@pytest.mark.parametrize(
    ("sizes", "taps", "attrs"),
    [
        ((300,), (5,), {"pads": [90, 7], "dilations": [20]}),
        ((9, 17), (3, 2), {"pads": [1, 0, 2, 0], "strides": [2, 1]}),
        ((7, 150), (2, 5), {"pads": [3, 2, 0, 2], "dilations": [3, 1]}),
    ],
)
def test_a_filter_for_each_of_a_few_planes(isa: str, sizes: Any, taps: Any, attrs: Json) -> None:
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(2, 3, *sizes), (3, 1, *taps)])
    attrs = attrs | {"group": 3}
    code = [op("conv", ["x", "w"], "sums", **attrs), op("relu", ["sums"])]
    assert_same(load(code, x, {"w": w}, isa).run({"x": x})["y"], np.maximum(convolve(x, w, attrs), 0))


def test_conv_transpose_needs_no_temporary() -> None:
    x, w = np.ones((1, 1, 100, 100), np.float32), np.ones((1, 1, 65, 65), np.float32)
    loaded = load([op("conv_transpose", ["x", "w"])], x, {"w": w})
    line = np.convolve(np.ones(100), np.ones(65))
    assert_same(loaded.run({"x": x})["y"], np.outer(line, line).astype(np.float32)[None, None])
    assert loaded.stats.peak_bytes < 1 << 20
