"""Kernels cut long work into pieces, to poll between them. The results must not show the cuts."""

import numpy as np
import pytest
from operator_checks import DTYPES, FLOATS, expect, sample

import shapevm
from support import assert_same, check, declare, op, program

rng = np.random.default_rng(0)


def run(name, *args, outputs=1, **attrs):
    inputs = {f"x{i}": np.asarray(x) for i, x in enumerate(args)}
    names = [f"y{i}" for i in range(outputs)]
    declared = [declare(key, x.dtype.name, [None] * x.ndim) for key, x in inputs.items()]
    results = shapevm.load(program(declared, [op(name, list(inputs), names, **attrs)], names), threads=1).run(inputs)
    return results["y0"] if outputs == 1 else list(results.values())


@pytest.mark.parametrize("length", [2**18 - 1, 2**18, 2**18 + 8, 2**18 + 33, 2**19, 800_003])
def test_long_reduced_rows(length):
    x = rng.integers(-5, 6, (3, length)).astype(np.float32)
    assert_same(run("reduce_sum", x, 1), x.sum(1))
    powers = np.exp(x.astype(np.float64))
    assert_same(run("softmax", x), (powers / powers.sum(1, keepdims=True)).astype(np.float32), 1e-5)


def test_long_loops_and_copies():
    x = rng.integers(0, 100, (3, 1201, 1303), np.uint8)
    assert_same(run("transpose", x, perm=[2, 0, 1]), x.transpose(2, 0, 1))
    assert_same(run("add", x, x[0, :, :1]), x + x[0, :, :1])
    assert_same(run("reduce_max", x, 2), x.max(2))


def test_long_lists_of_indices():
    table, indices = rng.random((2, 50), np.float32), rng.integers(-50, 50, (2, 100_001))
    assert_same(run("gather", table, indices[0], axis=1), table[:, indices[0]])
    assert_same(run("gather_elements", table, indices, axis=1), np.take_along_axis(table, indices, 1))
    counts = run(
        "scatter_elements", np.zeros((2, 50), np.int64), indices, np.ones_like(indices), axis=1, reduction="add"
    )
    assert_same(counts, np.stack([np.bincount(row % 50) for row in indices]))
    assert_same(run("nonzero", indices), np.stack(np.nonzero(indices)))
    indices[1, 70_000] = 50
    with pytest.raises(shapevm.Error, match=r"\[1, 70000\]"):
        run("gather_elements", table, indices, axis=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 300, 1), (2, 64, 1), (2, 300, 37), (2, 4300, 3), (1, 3, 1100)])
def test_extreme_positions_across_blocks(dtype, shape):
    x = sample(dtype, *shape)
    if dtype in FLOATS:
        x[0, [1, -2], 0] = np.nan
    exact = x.astype(np.float64)
    for name in ("argmax", "argmin"):
        find = getattr(np, name)
        assert_same(run(name, x, axis=1), find(exact, 1))
        assert_same(run(name, x, axis=1, select_last=True), shape[1] - 1 - find(exact[:, ::-1], 1))


def test_extreme_positions_need_no_scratch():
    for x in (np.zeros((1000, 1000), np.int8), np.zeros((0, 2**33), np.float16)):
        loaded = shapevm.load(program([declare("x", x.dtype.name)], [op("argmax", ["x"])]))
        assert_same(loaded.run({"x": x}, memory_limit=1 << 17)["y"], np.zeros(len(x), np.int64))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("k", [1, 40, 300, 5000])
def test_top_k_of_long_lines_keeps_equal_values_in_order(dtype, k):
    x = np.stack([rng.integers(-900, 900, 5000), np.arange(5000), np.zeros(5000)]).astype(dtype)
    if dtype in FLOATS:
        x[0, 4000], x[0, 17] = np.nan, np.inf
    for largest in (False, True):
        keys = np.nan_to_num(x.astype(np.float64), nan=1e9, posinf=1e8)
        order = np.argsort(-keys if largest else keys, 1, kind="stable")[:, :k]
        expect("top_k", x, k, gives=[np.take_along_axis(x, order, 1), order], largest=largest)


@pytest.mark.parametrize("shape", [(3000,), (3000, 3)])
def test_unique_of_many(shape):
    x = rng.integers(-6, 6, shape) * 1001 ** (len(shape) % 2 * 3)
    expect("unique", x, gives=[y.squeeze() for y in np.unique(x, True, True, True, axis=0)], axis=0)


@pytest.mark.parametrize(("most", "overlap", "least"), [(5, 0.0, -1), (40, 0.02, 0.3), (10**9, 0.5, 0.5), (3, -1, 0)])
def test_suppression_reaches_far_down_the_candidates(most, overlap, least):
    corners = rng.random((900, 2), np.float32)
    boxes = np.concatenate([corners, corners + np.float32(0.4)], 1)
    scores = np.round(rng.random((2, 900), np.float32), 2)
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    expected = []
    for kind, row in enumerate(scores):
        kept = []
        for i in np.argsort(-row, kind="stable"):
            sides = np.minimum(boxes[i, 2:], boxes[kept, 2:]) - np.maximum(boxes[i, :2], boxes[kept, :2])
            shared = np.prod(np.maximum(sides, 0), 1)
            is_free = not (shared / (areas[i] + areas[kept] - shared) > np.float32(overlap)).any()
            kept += [i] * bool(is_free and row[i] > np.float32(least) and len(kept) < most)
        expected += [[0, kind, i] for i in kept]
    got = run("non_max_suppression", boxes[None], scores[None], most, np.float32(overlap), np.float32(least))
    assert_same(got, np.array(expected))


@pytest.mark.parametrize("shape", [(2, 2050, 1), (2, 1026, 3), (5, 2, 2), (3, 1, 1), (2, 9, 5)])
def test_running_sums_and_reductions_of_narrow_columns(shape):
    x = rng.integers(-99, 99, shape)
    assert_same(run("reduce_min", x, 1), x.min(1))
    for exclusive in (False, True):
        assert_same(run("cumsum", x, 1, exclusive=exclusive), x.cumsum(1) - x * exclusive)
        assert_same(
            run("cumsum", x, 1, exclusive=exclusive, reverse=True), x[:, ::-1].cumsum(1)[:, ::-1] - x * exclusive
        )


@pytest.mark.parametrize("columns", [2, 130])
def test_a_long_sum_down_columns_stays_accurate(columns):
    x = np.full((2**23 // columns, columns), 0.1, np.float32)
    assert_same(run("reduce_sum", x, 0), x.sum(0, np.float64).astype(np.float32), 4e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 700, 130), (3, 1001, 5), (2, 3, 2), (1, 20, 1100), (2, 0, 3)])
@pytest.mark.parametrize("centre", ["mean", "other", "none"])
def test_squared_deviations_down_columns(dtype, shape, centre):
    x, other = (rng.standard_normal(shape).astype(dtype) + 3 for _ in range(2))
    code = [
        op("reduce_mean", ["x", [1]], "mean", keepdims=True),
        op("move", ["x"], "d") if centre == "none" else op("sub", ["x", centre], "d"),
        op("mul", ["d", "d"], "squares"),
        op("reduce_sum", ["squares", [1]]),
    ]
    centres = {"mean": x.sum(1, np.float64, keepdims=True) / max(shape[1], 1), "other": other, "none": 0}
    want = np.square(x - centres[centre]).sum(1, np.float64).astype(dtype)
    check(code, {"x": x, "other": other}, {"y": want}, 1e-5 if dtype == "float32" else 1e-13)
    loaded = shapevm.load(program([declare(name, dtype, "abc") for name in ("x", "other")], code))
    assert "column sum of squared deviations" in loaded.dump("lowered")
