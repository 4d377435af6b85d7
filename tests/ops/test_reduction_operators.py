"""Reductions, cumsum and softmax against NumPy."""

import itertools
from typing import Any

import numpy as np
import pytest
from operator_checks import DTYPES, FLOATS, NUMBERS, counting, expect, ints, refuse, sample, tolerance

from support import assert_same, check, op, variants

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = counting(2, 3, 4)


def reduced(name: str, x: np.ndarray, axes: Any, keepdims: bool = False) -> np.ndarray:
    is_float = x.dtype.name in FLOATS
    wide = x.astype(np.float64 if is_float else np.int64)
    return np.asarray(getattr(np, name)(wide, axes, keepdims=keepdims)).astype(wide.dtype).astype(x.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_over_every_set_of_axes(dtype: str) -> None:
    x = sample(dtype, 5, 3, 11)
    factors = np.where(sample("int8", 5, 3, 11) > 7, 2, 1).astype(dtype)
    subsets = [axes for count in range(4) for axes in itertools.combinations((0, -2, 2), count)]
    for name in ["min", "max"] + (["sum", "prod", "mean"] if dtype != "bool" else []):
        data = factors if name == "prod" else x
        code = [op(f"reduce_{name}", ["x", list(axes)], f"y{i}", keepdims=i % 2 == 0) for i, axes in enumerate(subsets)]
        expected = {f"y{i}": reduced(name, data, axes, i % 2 == 0) for i, axes in enumerate(subsets)}
        check(code, {"x": data}, expected, tolerance(dtype))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "float32", "float64"])
def test_column_reductions_at_every_width(dtype: str) -> None:
    names = ["sum", "min", "max"]
    code = [op(f"reduce_{name}", ["x", [1]], name) for name in names] + [op("cumsum", ["x", 1], "running")]
    shapes = itertools.product([1, 3, 16, 23, 300], [1, 2, 3, 15, 16, 17, 128, 129, 1025])
    arrays = [sample(dtype, 2, rows, columns) for rows, columns in shapes if rows * columns < 50_000]
    for label, loaded in variants(code, {"x": arrays[0]}, [*names, "running"]):
        for x in arrays:
            got = loaded.run({"x": x})
            for name in names:
                assert np.array_equal(got[name], getattr(x, name)(1)), (label, name, x.shape)
            assert np.array_equal(got["running"], x.cumsum(1)), (label, x.shape)


def test_axes_may_be_omitted_empty_or_computed() -> None:
    expect("reduce_sum", X, gives=X.sum())
    expect("reduce_sum", X, [], gives=X)
    expect("reduce_sum", X, [], all_if_empty=True, keepdims=True, gives=X.sum(keepdims=True))
    expect("reduce_sum", X, [2, 0], gives=X.sum((0, 2)))
    expect("reduce_mean", X, 1, gives=X.mean(1))
    expect("reduce_max", counting(), gives=counting())
    refuse("reduce_sum", X, [3], saying="axis 3 is out of range for rank 3")
    refuse("reduce_sum", X, [0, -3], saying="repeated")


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_empty_reduction_gives_its_identity(dtype: str) -> None:
    identities: dict[str, Any] = {"max": False, "min": True}
    if dtype in FLOATS:
        identities = {"max": -np.inf, "min": np.inf, "sum": 0, "prod": 1, "mean": np.nan}
    elif dtype != "bool":
        identities = {"max": np.iinfo(dtype).min, "min": np.iinfo(dtype).max, "sum": 0, "prod": 1, "mean": 0}
    for shape, axes in [((0, 3), [0]), ((3, 0), [1]), ((0, 3, 2), [0, 2]), ((2, 3, 0), [0, 2])]:
        code = [op(f"reduce_{name}", ["x", axes], name) for name in identities]
        check(code, {"x": sample(dtype, *shape)}, {name: np.full(3, v, dtype) for name, v in identities.items()})
    expect("reduce_max", sample(dtype, 0, 3), [1], gives=sample(dtype, 0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_every_extreme(dtype: str, axis: int) -> None:
    x = sample(dtype, 40, 40)
    x[np.arange(0, 40, 3), np.arange(39, -1, -3)] = np.nan
    for name in ("min", "max"):
        expect(f"reduce_{name}", x, [axis], gives=reduced(name, x, axis))
        expect(f"arg{name}", x, axis=axis, gives=getattr(np, f"arg{name}")(x.astype(np.float64), axis))


def test_narrow_dtypes_accumulate_widely() -> None:
    for shape, axis in [((5000, 2), 0), ((2, 5000), 1)]:
        expect("reduce_sum", np.ones(shape, np.float16), [axis], gives=np.full(2, 5000, np.float16))
        expect("reduce_mean", np.full(shape, 100, np.int8), [axis], gives=np.full(2, 100, np.int8))
        expect("reduce_sum", np.full(shape, 100, np.int8), [axis], gives=np.full(2, 500_000).astype(np.int8))
    large = np.array([[2**64 - 1, 1], [5, 2**63]], np.uint64)
    expect("reduce_max", large, [0], gives=large.max(0))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["argmin", "argmax"])
def test_the_first_or_last_extreme_is_found(dtype: str, name: str) -> None:
    x = sample(dtype, 30, 1, 37)
    find = getattr(np, name)
    for axis in (0, 1, -1):
        expect(name, x, axis=axis, gives=find(x, axis))
        last = x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=True)
        expect(name, x, axis=axis, keepdims=True, select_last=True, gives=last)
    refuse(name, sample(dtype, 2, 0), saying="axis 1 has size 0")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_cumsum(dtype: str) -> None:
    x = sample(dtype, 6, 1, 19)
    wide = x.astype(np.float64 if dtype in FLOATS else np.int64)
    cases = list(itertools.product((0, 1, -1), (False, True), (False, True)))
    code = [op("cumsum", ["x", axis], f"y{i}", exclusive=e, reverse=r) for i, (axis, e, r) in enumerate(cases)]
    expected = {}
    for i, (axis, exclusive, reverse) in enumerate(cases):
        sums = np.flip(np.flip(wide, axis).cumsum(axis), axis) if reverse else wide.cumsum(axis)
        expected[f"y{i}"] = (sums - wide * exclusive).astype(dtype)
    check(code, {"x": x}, expected)
    expect("cumsum", sample(dtype, 0, 3), ints(0), gives=sample(dtype, 0, 3))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(dtype: str, axis: int) -> None:
    x = (sample("float64", 5, 9, 21) + 1000 * (dtype not in FLOATS[:2])).astype(dtype)
    x[1, 2, :] = x[:, 4, 4] = -np.inf
    shifted = x.astype(np.float64) - x.astype(np.float64).max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    expect("softmax", x, axis=axis, gives=np.exp(logs).astype(dtype), close=tolerance(dtype))
    expect("log_softmax", x, axis=axis, gives=logs.astype(dtype), close=tolerance(dtype))


@pytest.mark.parametrize(("dtype", "margin"), [("float16", 10), ("float32", 18), ("float64", 40)])
@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_tells_likely_from_certain(dtype: str, margin: int, axis: int) -> None:
    x = (np.eye(3) - 1) * margin
    logs = x - np.log1p(2 * np.exp(-margin))
    check([op("log_softmax", ["x"], axis=axis)], {"x": x.astype(dtype)}, {"y": logs.astype(dtype)}, 1e-3, 0)


def test_softmax_of_one_element_or_none() -> None:
    for label, loaded in variants([op("softmax", ["x"])], {"x": counting(1, 1)}, ["y"]):
        for shape in [(3, 1), (3, 0), (0, 3)]:
            assert_same(loaded.run({"x": counting(*shape)})["y"], np.ones(shape, np.float32), label=label)
    refuse("softmax", counting(), saying="out of range for rank 0")
