"""Gathers, scatters and the searching operators against NumPy."""

import itertools
from typing import Any

import numpy as np
import pytest
from operator_checks import (
    DTYPES,
    HIGHEST,
    LOWEST,
    SIZES,
    counting,
    expect,
    expect_bits,
    ints,
    refuse,
    sample,
    tolerance,
)

import shapevm
from support import assert_same, declare, op, program, variants

X = counting(2, 3, 4)
JOINS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def positions(size: int, *shape: int) -> np.ndarray:
    return np.random.default_rng([size, *shape]).integers(-size, size, shape)


def coordinates(indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """The element that each index of gather_elements or scatter_elements stands for."""
    grid = list(np.indices(indices.shape))
    grid[axis] = indices
    return tuple(grid)


def scattered(data: np.ndarray, where: tuple[np.ndarray, ...], updates: np.ndarray, reduction: str) -> np.ndarray:
    if reduction == "update":
        result = data.copy()
        for at in np.ndindex(where[0].shape):
            result[tuple(axis[at] for axis in where)] = updates[at]
        return result
    wide = np.float64 if "float" in data.dtype.name else np.int64
    result = data.astype(wide)
    JOINS.get(reduction, np.add).at(result, where, updates.astype(wide))
    if reduction == "mean":
        counts = np.ones(data.shape)
        np.add.at(counts, where, 1)
        result = (result / counts).astype(wide)
    return result.astype(data.dtype)


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather(dtype: str, axis: int) -> None:
    x = sample(dtype, 5, 4, 3)
    for indices in (positions(3, 2, 9), positions(3, 7).astype(np.int32), positions(3, 4).astype(np.int8)):
        expect("gather", x, indices, axis=axis, gives=np.take(x, indices, axis))
    for listed in (-1, [2], [[0]], [], [2, -3]):
        expect("gather", x, listed, axis=axis, gives=np.take(x, ints(listed), axis))


def test_gather_from_constants() -> None:
    table = [[1, 2, 3], [4, 5, 6]]
    expect("gather", table, [[2], [-3]], axis=1, gives=np.take(table, [[2], [-3]], 1))
    expect("gather", table, [1, 1, 0], gives=np.take(table, [1, 1, 0], 0))


def test_indices_are_checked_even_if_the_result_is_empty() -> None:
    for bad in (3, -4, LOWEST, HIGHEST):
        refuse("gather", X, bad, axis=1, saying=f"index {bad}")
        refuse("gather", X, [0, bad], axis=1, saying=f"index {bad}")
    for shape in ((0, 3, 4), (2, 3, 0), (2**40, 3, 0)):
        refuse("gather", counting(*shape), [0, 3], axis=1, saying="index 3")
    refuse("gather", counting(0), 0, saying="index 0")
    refuse("gather_nd", counting(2, 0), [[2]], saying="index 2")
    refuse("gather_elements", counting(2, 0), [[0]], axis=1, saying="index 0")
    refuse("scatter_elements", counting(2, 0), [[0]], counting(1, 1), axis=1, saying="index 0")
    refuse("scatter_nd", counting(2, 0), [[2]], counting(1, 0), saying="index 2")
    expect("gather", counting(2**40, 3, 0), [0, 2], axis=1, gives=counting(2**40, 2, 0))


@pytest.mark.parametrize("name", ["gather", "gather_elements", "scatter_elements"])
def test_a_bad_index_is_reported_with_its_position_and_range(name: str) -> None:
    at = np.zeros((2, 3, 2), np.int64)
    at[1, 2, 0] = 4
    inputs = {"x": X, "at": at} | ({"updates": counting(2, 3, 2)} if name == "scatter_elements" else {})
    for _, loaded in variants([op(name, list(inputs), axis=2)], inputs, ["y"]):
        with pytest.raises(shapevm.Error, match=r"(?s)index 4.*\[1, 2, 0\]") as caught:
            loaded.run(inputs)
        assert caught.value.code == "index"


@pytest.mark.parametrize("dtype", SIZES)
def test_gather_elements(dtype: str) -> None:
    x = sample(dtype, 4, 5, 6)
    for axis, shape in [(0, (9, 5, 6)), (1, (3, 7, 2)), (-1, (4, 2, 11)), (1, (4, 0, 6))]:
        for indices in (positions(4, *shape), positions(4, *shape).astype(np.int32), positions(4, *shape) % 4):
            expect("gather_elements", x, indices, axis=axis, gives=x[coordinates(indices, axis)])
    refuse("gather_elements", x, positions(4, 5, 5, 5), axis=1, saying="axis 0 of the indices is 5, more than .* 4")
    refuse("gather_elements", x, [0], saying="rank 1, but the data has rank 3")


@pytest.mark.parametrize("dtype", SIZES)
def test_gather_nd(dtype: str) -> None:
    x = sample(dtype, 3, 4, 5)
    for shape in [(1,), (6, 2), (2, 2, 3), (0, 2)]:
        indices = positions(3, *shape)
        expect("gather_nd", x, indices, gives=x[tuple(np.moveaxis(indices, -1, 0))])
    for shape in [(3, 1), (3, 6, 1), (3, 6, 2)]:
        indices = positions(4, *shape)
        want = np.stack([block[tuple(np.moveaxis(at, -1, 0))] for block, at in zip(x, indices)])
        expect("gather_nd", x, indices, batch_dims=1, gives=want)
    refuse("gather_nd", x, [0, 0, 0, 0], saying="is 4, but must be between 1 and 3")
    refuse("gather_nd", x, [[0], [0]], batch_dims=1, saying="3 in the data, but 2 in the indices")
    refuse("gather_nd", x, [0], batch_dims=1, saying="batch_dims")
    refuse("gather_nd", x, [[0, 0], [2, 4]], saying="index 4")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduction", ["update", "add", "mul", "min", "max", "mean"])
def test_scatters_join_duplicates(dtype: str, reduction: str) -> None:
    data = sample(dtype, 4, 5, 19)
    for axis, shape in [(0, (6, 4, 19)), (-1, (3, 5, 7))]:
        indices, updates = positions(4, *shape), sample(dtype, *shape)
        want = scattered(data, coordinates(indices, axis), updates, reduction)
        expect(
            "scatter_elements",
            data,
            indices,
            updates,
            axis=axis,
            reduction=reduction,
            gives=want,
            close=tolerance(dtype),
        )
    indices, updates = positions(3, 7, 2), sample(dtype, 7, 19)
    want = scattered(data, tuple(indices.T), updates, reduction)
    expect("scatter_nd", data, indices, updates, reduction=reduction, gives=want, close=tolerance(dtype))


def test_scatter_conventions() -> None:
    expect("scatter_elements", [0, 0, 0, 0], [2, 0], [1, 2], gives=ints([2, 0, 1, 0]))
    expect("scatter_elements", [0, 0], [1, 1, -1], [1, 2, 3], gives=ints([0, 3]))
    expect("scatter_elements", [4, 9], [0, 0], [1, 2], reduction="mean", gives=ints([2, 9]))
    expect("scatter_elements", X, np.zeros((2, 0, 4), np.int32), counting(2, 0, 4), axis=1, gives=X)
    expect("scatter_nd", X, [1, 2, 3], np.float32(-1), gives=np.where(X == 23, np.float32(-1), X))
    data, updates = np.array([1, np.nan], np.float32), np.array([np.nan, 5, 0], np.float32)
    for reduction in ("min", "max"):
        expect("scatter_elements", data, [0, 0, 1], updates, reduction=reduction, gives=np.full(2, np.nan, np.float32))
    odd = np.array([0x80000000, 0x7F800001], np.uint32).view(np.float32)
    expect_bits("scatter_elements", odd, [1, 0], odd, gives=odd[::-1].copy())
    refuse("scatter_elements", X, [[[0, 1]]], counting(1, 1, 3), saying="axis 2 of the updates is 3, but must be 2")
    refuse("scatter_nd", X, [[0]], counting(3, 4), saying="rank 2, but the indices call for rank 3")


@pytest.mark.parametrize("shape", [(0, 300, 400), (300, 0, 400), (300, 400, 0)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_empty_data_is_never_touched(shape: tuple[int, ...], axis: int) -> None:
    x, at = counting(*shape), np.zeros(shape, np.int64)
    expect("scatter_elements", x, at, x, axis=axis, gives=x)
    expect("gather_elements", x, at, axis=axis, gives=x)
    expect("top_k", x, shape[axis], axis=axis, gives=[x, at])
    expect("cumsum", x, axis, gives=x)
    expect("scatter_nd", x, np.zeros((0, axis + 1), np.int64), counting(0, *shape[axis + 1 :]), gives=x)
    expect("unique", x, axis=axis, gives=x.take(range(min(shape[axis], 1)), axis))


def test_threads_share_the_rows_of_gathers_and_scatters() -> None:
    inputs = {"x": sample("float32", 701, 1024), "at": positions(700, 650, 300), "new": sample("float32", 650, 300)}
    code = [
        op("scatter_elements", ["x", "at", "new"], "sums", axis=1, reduction="add"),
        op("gather_elements", ["x", "at"], "elements", axis=1),
        op("gather", ["at", 0], "row"),
        op("gather", ["x", "row"], "columns", axis=1),
    ]
    declared = [declare(name, x.dtype.name) for name, x in inputs.items()]
    got = shapevm.load(program(declared, code, ["sums", "elements", "columns"]), threads=3).run(inputs)
    x, at, new = inputs.values()
    assert_same(got["sums"], scattered(x, coordinates(at, 1), new, "add"))
    assert_same(got["elements"], x[coordinates(at, 1)])
    assert_same(got["columns"], x[:, at[0]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_nonzero(dtype: str) -> None:
    for shape in [(40,), (3, 1, 7), (2, 0)]:
        x = sample(dtype, *shape)
        expect("nonzero", x, gives=ints(np.nonzero(x)))


def test_nonzero_conventions() -> None:
    expect("nonzero", np.array([-0.0, np.nan, 0, 1e-45], np.float32), gives=ints([[1, 3]]))
    expect("nonzero", np.zeros((2, 3)), gives=np.zeros((2, 0), np.int64))
    expect("nonzero", np.float32(2), gives=np.zeros((0, 1), np.int64))


@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_keeps_equal_values_in_order(dtype: str) -> None:
    x = sample(dtype, 3, 150, 2)
    for k, largest in [(0, True), (1, True), (7, False), (150, True)]:
        order = np.argsort(x.astype(np.float64) * (-1 if largest else 1), 1, kind="stable")[:, :k]
        expect("top_k", x, ints(k), axis=1, largest=largest, gives=[np.take_along_axis(x, order, 1), order])


def test_top_k_conventions() -> None:
    x = np.array([0.0, np.inf, -np.nan, -0.0, -np.inf], np.float32)
    expect("top_k", x, [4], gives=[x[[2, 1, 0, 3]], ints([2, 1, 0, 3])])
    expect("top_k", counting(500), 2, gives=[np.array([499, 498], np.float32), ints([499, 498])])
    refuse("top_k", x, 6, outputs=2, saying="k is 6.* 5")
    refuse("top_k", x, -1, outputs=2, saying="k is -1")


@pytest.mark.parametrize("dtype", DTYPES)
def test_unique(dtype: str) -> None:
    for x, axis in [(sample(dtype, 6, 7), None), (sample("bool", 2, 20, 2).astype(dtype), 1), (sample(dtype, 0), None)]:
        values, first, inverse, counts = np.unique(x.astype(np.float64), True, True, True, axis)
        attrs: dict[str, Any] = {} if axis is None else {"axis": axis}
        expect("unique", x, gives=[values.astype(dtype), first, inverse.ravel(), counts], **attrs)
        order = np.argsort(first)
        unsorted = [np.take(values, order, axis).astype(dtype), first[order], np.argsort(order)[inverse.ravel()]]
        expect("unique", x, sorted=False, gives=unsorted, **attrs)


def test_all_nans_are_one_unique_value() -> None:
    expect("unique", np.array([np.nan, 1, -np.nan, 0.0, -0.0]), gives=np.array([0, 1, np.nan]))


def test_non_max_suppression() -> None:
    rng = np.random.default_rng(0)
    centers, sizes = rng.integers(0, 8, (2, 30, 2)), 2 * rng.integers(1, 4, (2, 30, 2))
    low, high = centers - sizes // 2, centers + sizes // 2
    scores = rng.integers(0, 20, (2, 3, 30)).astype(np.float32)

    def overlap(batch: int, a: int, b: int) -> float:
        shared = np.prod(np.maximum(high[batch, [a, b]].min(0) - low[batch, [a, b]].max(0), 0))
        return float(shared / (sizes[batch, a].prod() + sizes[batch, b].prod() - shared))

    def selected(most: int, least_score: float) -> np.ndarray:
        rows = []
        for batch, kind in itertools.product(range(2), range(3)):
            kept: list[int] = []
            for box in np.argsort(-scores[batch, kind], kind="stable"):
                if scores[batch, kind, box] > least_score and all(overlap(batch, box, other) <= 0.25 for other in kept):
                    kept.append(box)
            rows += [(batch, kind, box) for box in kept[:most]]
        return ints(rows).reshape(-1, 3)

    name, iou = "non_max_suppression", np.float32(0.25)
    corners = np.concatenate([high, low], -1).astype(np.float32)
    centered = np.concatenate([centers, sizes], -1).astype(np.float32)
    expect(name, corners, scores, HIGHEST, iou, gives=selected(30, -1))
    expect(name, centered, scores, [4], iou, np.float32(15), center_point_box=True, gives=selected(4, 15))
    expect(name, corners, scores, gives=selected(0, -1))
    expect(name, corners[:, :0], scores[..., :0], 5, gives=selected(0, -1))
    refuse(name, corners, scores[..., :29].copy(), saying="30 boxes, but 29 scores")
    refuse(name, corners[..., :3].copy(), scores, saying="4 coordinates, not 3")
