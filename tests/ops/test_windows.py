"""Convolution and pooling against their definitions, written as NumPy slices of a padded array."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytest

import shapevm
from support import Json, assert_same, check, check_refused, declare, op, program

rng = np.random.default_rng(0)

# The spatial sizes, the taps, and the attributes.
WINDOWS: list[tuple[tuple[int, ...], tuple[int, ...], Json]] = [
    ((300,), (5,), {"pads": [2, 1]}),
    ((70,), (4,), {"strides": [3], "dilations": [2], "pads": [3, 3]}),
    ((9, 11), (1, 1), {}),
    ((9, 21), (1, 1), {"strides": [2, 2]}),
    ((7, 7), (3, 3), {"pads": [1, 1, 1, 1]}),
    ((23, 37), (3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ((18, 19), (2, 3), {"pads": [0, 2, 1, 0], "dilations": [3, 2]}),
    ((6, 1), (3, 1), {"pads": [1, 0, 1, 0]}),
    ((5, 6, 7), (2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1], "strides": [1, 2, 1]}),
    ((3, 4, 3, 4), (2, 2, 1, 3), {}),
]


def integers(*shape: int, dtype: Any = np.float32) -> Any:
    return rng.integers(-4, 5, shape).astype(dtype)


def tap_views(x: Any, taps: Sequence[int], attrs: Json, fill: float) -> Iterator[tuple[tuple[int, ...], Any]]:
    """For each tap, the elements that it reads at every position."""
    rank = len(taps)
    pads, strides = attrs.get("pads", [0] * 2 * rank), attrs.get("strides", [1] * rank)
    dilations = attrs.get("dilations", [1] * rank)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:])], constant_values=fill)
    for tap in itertools.product(*map(range, taps)):
        axes = zip(tap, taps, dilations, strides, padded.shape[2:])
        yield tap, padded[(..., *(slice(t * d, size - (n - 1 - t) * d, s) for t, n, d, s, size in axes))]


def convolve(x: Any, w: Any, attrs: Json) -> Any:
    groups = attrs.get("group", 1)
    total: Any = 0
    for tap, view in tap_views(x, w.shape[2:], attrs, 0):
        matrices = w[(..., *tap)].reshape(groups, len(w) // groups, w.shape[1])
        grouped = view.reshape(len(x), groups, w.shape[1], *view.shape[2:])
        total += np.einsum("gmc,ngc...->ngm...", matrices, grouped).reshape(len(x), len(w), *view.shape[2:])
    return total


def per_channel(vector: Any, rank: int) -> Any:
    return vector.reshape(-1, *[1] * rank)


@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINDOWS)
@pytest.mark.parametrize(("channels", "filters", "groups"), [(3, 7, 1), (4, 6, 2), (19, 19, 19), (2, 6, 2)])
def test_conv(sizes: Any, taps: Any, attrs: Json, channels: int, filters: int, groups: int) -> None:
    x, w, b = integers(2, channels, *sizes), integers(filters, channels // groups, *taps), integers(filters)
    attrs = attrs | {"group": groups}
    want = convolve(x, w, attrs) + per_channel(b, len(taps))
    check([op("conv", ["x", "w", "b"], **attrs)], {"x": x, "w": w, "b": b}, {"y": want})


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("groups", [1, 4])
def test_conv_in_other_floats(dtype: Any, groups: int) -> None:
    x, w = integers(1, 4, 9, 10, dtype=dtype), integers(4, 4 // groups, 3, 3, dtype=dtype)
    attrs = {"pads": [1, 1, 1, 1], "group": groups}
    check([op("conv", ["x", "w"], **attrs)], {"x": x, "w": w}, {"y": convolve(x, w, attrs)})


@pytest.mark.parametrize(
    ("channels", "filters", "taps", "groups"), [(70, 301, 3, 1), (1300, 14, 1, 2), (20, 20, 3, 20)]
)
def test_constant_weights_and_an_epilogue(isa: str, channels: int, filters: int, taps: int, groups: int) -> None:
    w = integers(filters, channels // groups, taps, taps)
    attrs = {"pads": [taps // 2] * 4, "group": groups}
    constants = {"w": {"dtype": "float32", "shape": w.shape, "data": w.ravel().tolist()}}
    code = [op("conv", ["x", "w"], "c", **attrs), op("add", ["c", "other"], "sum"), op("relu", ["sum"])]
    x = integers(2, channels, 17, 18)
    convolved = convolve(x, w, attrs)
    # Only the first two of these can be walked with one stride across the spatial axes. The other two kernels take the
    # image to channels last and back.
    for shape in [(2, filters, 17, 18), (filters, 1, 1), (17, 1), (18,)]:
        declared = [size if size == 1 else name for size, name in zip(shape[::-1], ["width", "height", filters, "n"])]
        inputs = [declare("x", shape=["n", channels, "height", "width"]), declare("other", shape=declared[::-1])]
        loaded = shapevm.load(program(inputs, code, constants=constants), isa=isa, threads=2)
        other = integers(*shape)
        assert_same(loaded.run({"x": x, "other": other})["y"], np.maximum(convolved + other, 0))
        assert loaded.stats.kernel_calls == 3


@pytest.mark.parametrize(
    ("mode", "pads"), [("SAME_UPPER", [0, 1, 1, 1]), ("SAME_LOWER", [1, 1, 0, 1]), ("VALID", [0] * 4)]
)
def test_automatic_pads(mode: str, pads: list[int]) -> None:
    x, w = integers(1, 2, 6, 7), integers(3, 2, 3, 3)
    want = convolve(x, w, {"pads": pads, "strides": [2, 2]})
    check([op("conv", ["x", "w"], auto_pad=mode, strides=[2, 2])], {"x": x, "w": w}, {"y": want})


def test_empty_operands() -> None:
    code, b = [op("conv", ["x", "w", "b"], pads=[1, 1])], integers(2)
    biases = np.zeros((1, 2, 5), np.float32) + b[:, None]
    check(code, {"x": integers(0, 3, 5), "w": integers(2, 3, 3), "b": b}, {"y": biases[:0]})
    check(code, {"x": integers(1, 0, 5), "w": integers(2, 0, 3), "b": b}, {"y": biases})
    check(code, {"x": integers(1, 3, 0), "w": integers(2, 3, 3), "b": b}, {"y": biases[..., :0]})
    check(code, {"x": integers(1, 3, 0), "w": integers(2, 3, 1), "b": b}, {"y": biases[..., :2]})


@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINDOWS)
@pytest.mark.parametrize("groups", [1, 2])
def test_conv_transpose_is_the_adjoint_of_conv(sizes: Any, taps: Any, attrs: Json, groups: int) -> None:
    w, b = integers(6, 4 // groups, *taps), integers(4)
    attrs = attrs | {"group": groups}
    want = np.zeros((2, 4, *sizes), np.float32)
    x = integers(*convolve(want, w, attrs).shape)
    for tap, places in tap_views(np.arange(want.size).reshape(want.shape), taps, attrs, -1):
        matrices, grouped = w[(..., *tap)].reshape(groups, 6 // groups, -1), x.reshape(2, groups, 6 // groups, -1)
        values = np.einsum("gmc,ngmp->ngcp", matrices, grouped).reshape(places.shape)
        want.ravel()[places[places >= 0]] += values[places >= 0]
    rank = len(taps)
    pads, strides, dilations = (
        attrs.get(key, [n] * 2 * rank) for key, n in [("pads", 0), ("strides", 1), ("dilations", 1)]
    )
    extra = [(sizes[i] + pads[i] + pads[rank + i] - (taps[i] - 1) * dilations[i] - 1) % strides[i] for i in range(rank)]
    code = [op("conv_transpose", ["x", "w", "b"], output_padding=extra, **attrs)]
    check(code, {"x": x, "w": w, "b": b}, {"y": want + per_channel(b, rank)})


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ({}, [1, 1, 3, 2, 2]),
        ({"auto_pad": "SAME_UPPER"}, [1, 1, 3, 2]),
        ({"auto_pad": "SAME_LOWER"}, [1, 3, 2, 2]),
        ({"output_shape": [3]}, [1, 3, 2]),
        ({"output_shape": [6]}, [1, 1, 3, 2, 2, 0]),
    ],
)
def test_conv_transpose_sizes(attrs: Json, want: list[int]) -> None:
    inputs = {"x": np.array([[[1, 2]]], np.float32), "w": np.ones((1, 1, 3), np.float32)}
    check([op("conv_transpose", ["x", "w"], strides=[2], **attrs)], inputs, {"y": np.array([[want]], np.float32)})


@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINDOWS)
def test_max_pool_and_its_indices(sizes: Any, taps: Any, attrs: Json) -> None:
    x = integers(2, 19, *sizes) - 5
    x[rng.random(x.shape) < 0.02] = np.nan
    windows = np.stack([view for _, view in tap_views(x, taps, attrs, -np.inf)])
    check([op("max_pool", ["x"], kernel_shape=taps, **attrs)], {"x": x}, {"y": windows.max(0)})
    row_major = np.arange(x.size).reshape(x.shape)
    column_major = row_major.reshape(2, 19, *sizes[::-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
    for order, numbers in enumerate([row_major, column_major]):
        places = np.stack([view for _, view in tap_views(numbers, taps, attrs, -1)])
        indices = np.take_along_axis(places, windows.argmax(0)[None], 0)[0]
        code = [op("max_pool", ["x"], ["y", "at"], kernel_shape=taps, storage_order=order, **attrs)]
        check(code, {"x": x}, {"y": windows.max(0), "at": indices})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, np.float64])
def test_max_pool_in_other_dtypes(dtype: Any) -> None:
    x = integers(1, 2, 12, dtype=dtype)
    check([op("max_pool", ["x"], kernel_shape=[3], strides=[3])], {"x": x}, {"y": x.reshape(1, 2, 4, 3).max(-1)})


@pytest.mark.parametrize(("sizes", "taps", "attrs"), WINDOWS)
@pytest.mark.parametrize("count_padding", [0, 1])
def test_average_pool(sizes: Any, taps: Any, attrs: Json, count_padding: int) -> None:
    x = integers(2, 19, *sizes)
    total = sum(view for _, view in tap_views(x, taps, attrs, 0))
    count = sum(view for _, view in tap_views(np.ones_like(x), taps, attrs, count_padding))
    code = [op("average_pool", ["x"], kernel_shape=taps, count_include_pad=count_padding, **attrs)]
    check(code, {"x": x}, {"y": total / count})


@pytest.mark.parametrize(
    ("name", "attrs", "want"),
    [
        ("max_pool", {"kernel_shape": [2]}, [2, 4, 5]),
        ("max_pool", {"kernel_shape": [6]}, [5]),
        ("max_pool", {"kernel_shape": [2], "pads": [1, 1]}, [1, 3, 5]),
        ("average_pool", {"kernel_shape": [2]}, [1.5, 3.5, 5]),
        ("average_pool", {"kernel_shape": [4], "pads": [1, 1], "count_include_pad": 1}, [1.5, 3.5, 3]),
    ],
)
def test_ceil_mode_keeps_a_last_window_that_starts_inside(name: str, attrs: Json, want: list[float]) -> None:
    x = np.array([[[1, 2, 3, 4, 5]]], np.float32)
    check([op(name, ["x"], strides=[2], ceil_mode=1, **attrs)], {"x": x}, {"y": np.array([[want]], np.float32)})


@pytest.mark.parametrize(
    ("x", "w", "b", "attrs", "message"),
    [
        ((1, 3, 5), (2, 4, 3), 2, {}, "input has 3 channels, but the weights take 4"),
        ((1, 4, 5), (3, 2, 3), 3, {"group": 2}, "2 groups do not divide"),
        ((1, 3, 5), (2, 3, 3), 3, {}, "bias has 3 elements for 2"),
        ((1, 3, 2), (2, 3, 5), 2, {}, "spans 5 does not fit in a size of 2"),
        ((1, 3, 5), (2, 3, 3), 2, {"kernel_shape": [2]}, "kernel_shape says 2"),
        ((1, 3, 5), (2, 3, 0), 2, {}, "kernel size of 0"),
    ],
)
def test_bad_shapes_are_refused(x: Any, w: Any, b: int, attrs: Json, message: str) -> None:
    inputs = {"x": integers(*x), "w": integers(*w), "b": integers(b)}
    check_refused([op("conv", ["x", "w", "b"], **attrs)], inputs, message)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"strides": [0]}, "stride of 0"),
        ({"dilations": [1 << 62]}, "dilation of"),
        ({"pads": [-1, 0]}, "pad of -1"),
        ({"pads": [1]}, "pads has 1 entries"),
        ({"kernel_shape": [2, 2]}, "kernel_shape has 2 entries for 1"),
    ],
)
def test_bad_attributes_are_refused(attrs: Json, message: str) -> None:
    source = program([declare("x")], [op("max_pool", ["x"], **{"kernel_shape": [2], **attrs})])
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(source).run({"x": integers(1, 1, 5)})


def test_a_window_whose_taps_overflow_is_refused() -> None:
    code = [op("max_pool", ["x"], kernel_shape=[(1 << 31) - 1] * 3, auto_pad="SAME_UPPER")]
    with pytest.raises(shapevm.Error, match="overflow|too large"):
        shapevm.load(program([declare("x")], code)).run({"x": integers(1, 1, 2, 2, 2)})
