"""The views, and the operators that build tensors, against NumPy."""

import itertools
from typing import Any

import numpy as np
import pytest
from operator_checks import DTYPES, HIGHEST, LOWEST, NUMBERS, SIZES, counting, expect, ints, refuse, sample

from support import assert_same, check, op, variants

X = counting(2, 3, 4)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 4)])
def test_shape_and_size(shape: tuple[int, ...]) -> None:
    expect("shape", counting(*shape), gives=ints(shape))
    expect("size", counting(*shape), gives=ints(np.prod(shape)))


def test_broadcasts() -> None:
    expect("broadcast_shapes", [3, 1], [], [2, 1, 0], gives=ints([2, 3, 0]))
    expect("broadcast_to", counting(3, 1), [2, 3, 4], gives=np.broadcast_to(counting(3, 1), (2, 3, 4)))
    expect("broadcast_to", counting(1), [0], gives=counting(0))
    expect("broadcast_like", counting(4), sample("bool", 3, 4), gives=np.broadcast_to(counting(4), (3, 4)))
    args = sample("float32", 1, 1, 2), sample("int8", 1, 3, 1), sample("float64", 4, 1, 1)
    expect("broadcast_tensors", *args, gives=np.broadcast_arrays(*args))
    refuse("broadcast_shapes", [2], [3], saying="2 against 3")
    refuse("broadcast_shapes", [-2], saying="-2 is negative")
    refuse("broadcast_to", counting(3), [1], saying="3 against 1")
    refuse("broadcast_to", X, [3, 4], saying="rank 3 to rank 2")
    refuse("broadcast_to", counting(1), [2**32, 2**32], saying="overflows")
    refuse("broadcast_to", counting(1), [1] * 17, saying="limit of 16")
    refuse("broadcast_to", counting(1), [[1]], saying="vector")


def test_reshape() -> None:
    for shape in ([24], [4, -1], [-1, 1, 2], [2, 3, 4]):
        expect("reshape", X, shape, gives=X.reshape(shape))
    expect("reshape", counting(1, 1), [], gives=counting())
    expect("reshape", counting(0, 3), [5, 0], gives=counting(5, 0))
    expect("reshape", counting(0, 3), [-1, 7], gives=counting(0, 7))
    expect("reshape", X, np.array([6, 4], np.int8), gives=X.reshape(6, 4))
    expect("reshape", X, [0, -1, 2], copy_zeros=True, gives=X.reshape(2, 6, 2))
    refuse("reshape", X, [5, 5], saying="24 elements into a shape that holds 25")
    refuse("reshape", X, [5, -1], saying="24 elements.*multiply to 5")
    refuse("reshape", X, [-1, -1], saying="only one size")
    refuse("reshape", X, [-2, -12], saying="-2 is negative")
    refuse("reshape", counting(0), [0, -1], saying="cannot infer")
    refuse("reshape", X, [2, 3, 4, 0], copy_zeros=True, saying="cannot copy axis 3")
    refuse("reshape", counting(0), [2**32, 2**32], saying="overflows")


def test_axes_are_added_removed_and_moved() -> None:
    for axis, shape in {0: (1, 24), 1: (2, 12), -1: (6, 4), 3: (24, 1)}.items():
        expect("flatten", X, axis=axis, gives=X.reshape(shape))
    expect("expand_dims", X, [-1, 1], gives=np.expand_dims(X, (-1, 1)))
    expect("expand_dims", counting(), 0, gives=counting(1))
    expect("squeeze", counting(1, 3, 1, 0), gives=counting(3, 0))
    expect("squeeze", counting(1, 3, 1), [-1], gives=counting(1, 3))
    expect("squeeze", counting(1, 3), [], gives=counting(1, 3))
    expect("move_axis", X, source=0, destination=-1, gives=np.moveaxis(X, 0, -1))
    expect("move_axis", X, source=2, destination=1, gives=np.moveaxis(X, 2, 1))
    refuse("flatten", X, axis=4, saying="axis 4 is out of range")
    refuse("expand_dims", X, [1, -4], saying="repeated")
    refuse("expand_dims", X, [LOWEST], saying="out of range for rank 4")
    refuse("squeeze", X, [1], saying="its size is 3, not 1")


@pytest.mark.parametrize("dtype", SIZES)
def test_transpose(dtype: str) -> None:
    x = sample(dtype, 9, 17, 3)
    expect("transpose", x, gives=x.T)
    for perm in itertools.permutations((0, 1, -1)):
        expect("transpose", x, perm=list(perm), gives=x.transpose(perm))
    refuse("transpose", x, perm=[0, 1], saying="2 axes, but the rank is 3")
    refuse("transpose", x, perm=[0, 1, 1], saying="repeated")


@pytest.mark.parametrize("clamp", ["python", "onnx"])
def test_slices_clamp_every_bound_and_step(clamp: str) -> None:
    bounds = [LOWEST, -HIGHEST, -6, -5, -1, 0, 2, 5, HIGHEST]
    cases = list(itertools.product(bounds, bounds, [LOWEST, -2, -1, 1, 3, HIGHEST]))

    def sliced(x: np.ndarray, begin: int, end: int, step: int) -> np.ndarray:
        return x[max(begin, -len(x)) if clamp == "onnx" else begin : end : step]

    inputs = {"x": counting(5, 2), "begin": ints([0]), "end": ints([0]), "step": ints([0])}
    at_run_time = [op("strided_slice", ["x", "begin", "end", None, "step"], clamp=clamp)]
    for label, loaded in variants(at_run_time, inputs, ["y"]):
        for x, case in itertools.product((counting(5, 2), counting(0, 2)), cases):
            got = loaded.run(dict(zip(inputs, [x, *(ints([value]) for value in case)])))["y"]
            assert got.tolist() == sliced(x, *case).tolist(), (label, case)

    constant = {f"y{i}": case for i, case in enumerate(cases[::5])}
    code = [op("strided_slice", ["x", [b], [e], [0], [s]], name, clamp=clamp) for name, (b, e, s) in constant.items()]
    for x in (counting(5, 2), counting(0, 2)):
        check(code, {"x": x}, {name: sliced(x, *case) for name, case in constant.items()})


def test_slices_take_vectors_shorter_than_the_rank() -> None:
    expect("strided_slice", X, [1], [2], gives=X[1:2])
    expect("strided_slice", X, [], [], gives=X)
    expect("strided_slice", X, [3, 0], [0, 9], [-1, 1], [-2, 2], gives=X[:, 0:9:2, 3:0:-2])
    refuse("strided_slice", X, [0], [1], [0], [0], saying="step of a slice cannot be 0")
    refuse("strided_slice", X, [0, 0], [1], saying="'begin' has 2 elements, but 'end' has 1")
    refuse("strided_slice", X, [0] * 4, [1] * 4, saying="4 axes of a tensor of rank 3")
    refuse("strided_slice", X, [0, 0], [1, 1], [0, -3], saying="repeated")


def test_an_empty_slice_of_computed_integers_keeps_its_other_sizes() -> None:
    code = [op("neg", ["x"], "negated"), op("strided_slice", ["negated", [0], [0], [1]])]
    check(code, {"x": sample("int32", 4, 3, 2)}, {"y": sample("int32", 4, 0, 2)})


def test_split() -> None:
    x = counting(2, 7)
    expect("split", x, [2, 0, 5], axis=-1, gives=np.split(x, [2, 2], -1))
    expect("split", x, axis=1, gives=np.split(x, [3, 6], 1))
    expect("split", x, gives=np.split(x, 2))
    refuse("split", x, [3, 3], axis=1, outputs=2, saying="add up to 6, but the axis has 7")
    refuse("split", x, [8, -1], axis=1, outputs=2, saying="does not fit")
    refuse("split", x, [7], axis=1, outputs=2, saying="1 sizes for 2 outputs")
    refuse("split", x, outputs=4, saying="cannot split a size of 2 into 4")


@pytest.mark.parametrize("dtype", SIZES)
def test_concat(dtype: str) -> None:
    for axis in (0, 1, -1):
        parts = [np.moveaxis(sample(dtype, size, 2, 3), 0, axis).copy() for size in (3, 0, 1, 18)]
        expect("concat", *parts, axis=axis, gives=np.concatenate(parts, axis))
    refuse("concat", sample(dtype, 2, 3), sample(dtype, 2, 4), saying="axis 1 is 3 against 4")
    refuse("concat", sample(dtype, 2, 3), sample(dtype, 3), saying="rank 2 with rank 1")
    refuse("concat", sample(dtype), sample(dtype), saying="out of range for rank 0")


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize(
    ("shape", "reps"),
    [((2, 3, 4), [1, 2]), ((2, 3), [3, 2, 1]), ((), []), ((), [3]), ((2, 1), [0, 5]), ((0,), [2**40]), ((3,), [50])],
)
def test_tile(dtype: str, shape: tuple[int, ...], reps: list[int]) -> None:
    x = sample(dtype, *shape)
    expect("tile", x, reps, gives=np.tile(x, reps))


def test_tile_at_the_limits() -> None:
    x = counting(*[2, 1] * 8)
    expect("tile", x, [2, 1, 1, 2] * 4, gives=np.tile(x, [2, 1, 1, 2] * 4))
    refuse("tile", X, [2, -1], saying="negative number of times: -1")
    refuse("tile", X, [2**62], saying="overflows")
    refuse("tile", X, [2**30] * 3, saying="overflows")


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(dtype: str, mode: Any) -> None:
    x = sample(dtype, 3, 1, 4)
    expect("pad", x, [1, 2, 9, 0, 3, 7], mode=mode, gives=np.pad(x, [(1, 0), (2, 3), (9, 7)], mode))
    expect("pad", x, [2, 0, 1, 1, 0, 3], mode=mode, gives=np.pad(x, [(2, 1), (0, 0), (1, 3)], mode))
    expect("pad", x, [-1, 2], None, [-1], mode=mode, gives=np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 2)], mode))


def test_pad_values_and_errors() -> None:
    expect(
        "pad",
        X,
        [0, 1, 0, 1, 0, -2],
        np.float32(7),
        gives=np.pad(X[..., :2], [(0, 1), (1, 0), (0, 0)], constant_values=7),
    )
    expect("pad", counting(0), [1, 2], gives=np.zeros(3, np.float32))
    expect("pad", counting(), [], gives=counting())
    refuse("pad", X, [1, 1], saying="each of 3 axes, but has 2")
    refuse("pad", counting(3), [-2, -2], saying="crop more than")
    refuse("pad", counting(3), [LOWEST, 0], saying="crop more than")
    refuse("pad", counting(3), [HIGHEST, HIGHEST], saying="overflows")
    refuse("pad", counting(0), [1, 0], mode="edge", saying="its size is 0")
    refuse("pad", counting(3), [1, 0], counting(2), saying="1 element, not 2")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_range_of_each_dtype(dtype: str) -> None:
    for case in [(2, 100, 3), (5, 5, 1), (9, 2, 2), *([(9, -4, -3)] * (dtype[0] != "u"))]:
        expect("range", *np.array(case).astype(dtype), gives=np.arange(*case).astype(dtype))
    refuse("range", *np.array([0, 5, 0]).astype(dtype), saying="step")


@pytest.mark.parametrize(
    "case",
    [
        (0, 40),
        (-3, 4),
        (3, -4, -1),
        (LOWEST, HIGHEST, HIGHEST),
        (HIGHEST, LOWEST, LOWEST),
        (HIGHEST, LOWEST, 1),
        (LOWEST, HIGHEST, -1),
        (LOWEST + 2, LOWEST, -1),
        (HIGHEST - 2, HIGHEST, 1),
    ],
)
def test_integer_ranges_do_not_overflow(case: tuple[int, ...]) -> None:
    expect("range", *case, gives=ints(list(range(*case))))


def test_float_ranges() -> None:
    check([op("range", [1, 2, 0.25])], {}, {"y": np.arange(1, 2, 0.25, np.float32)})
    refuse("range", np.float32(0), np.float32("nan"), saying="NaN")
    refuse("range", np.float32(0), np.float32("inf"), saying="overflows")
    refuse("range", LOWEST, HIGHEST, saying="overflows")


@pytest.mark.parametrize("dtype", DTYPES)
def test_shape_arithmetic_runs_on_any_dtype_of_data(dtype: str) -> None:
    code = [
        op("shape", ["x"], "shape"),
        op("gather", ["shape", [2, 0]], "outer"),
        op("reduce_prod", ["outer"], "rows", keepdims=True),
        op("concat", ["rows", [-1]], "target"),
        op("reshape", ["x", "target"]),
    ]
    x = sample(dtype, 2, 3, 4)
    for label, loaded in variants(code, {"x": x}, ["y"]):
        assert_same(loaded.run({"x": x})["y"], x.reshape(8, 3), label=label)
        assert loaded.stats.kernel_calls == 0 or "optimize=False" in label
