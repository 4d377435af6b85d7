"""matmul and fused attention against NumPy. Small integers keep the sums exact, so most comparisons are too."""

import itertools
import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import shapevm
from support import Json, assert_same, check, check_refused, declare, op, program

rng = np.random.default_rng(0)
MATMUL = [op("matmul", ["a", "b"])]


def integers(*shape: int, dtype: Any = np.float32) -> Any:
    return np.asarray(rng.integers(-4, 5, shape)).astype(dtype)


def load_with_weights(folder: Path, inputs: list[Json], code: list[Json], weights: Json, **options: Any) -> Any:
    save_file({name: np.ascontiguousarray(value) for name, value in weights.items()}, folder / "weights.safetensors")
    (folder / "program.json").write_text(json.dumps(program(inputs, code, weights="weights.safetensors")))
    return shapevm.load(folder / "program.json", **options)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 8, 64), (64, 1)),
        ((2, 3, 4, 5, 6), (6, 1)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((4, 1, 7, 9), (1, 3, 9, 20)),
        ((3, 1, 9), (3, 9, 4)),
        ((7, 9), (2, 3, 9, 4)),
        ((3, 0), (0, 4)),
        ((0,), (0,)),
        ((0, 3), (3, 4)),
        ((2, 3), (3, 0)),
        ((0, 2, 3), (1, 3, 4)),
    ],
)
def test_shapes_follow_numpy(a: tuple[int, ...], b: tuple[int, ...]) -> None:
    x, y = integers(*a), integers(*b)
    check(MATMUL, {"a": x, "b": y}, {"y": x @ y})


@pytest.mark.parametrize("dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_wrap(dtype: str) -> None:
    limits = np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype, True) for shape in ((2, 41, 19), (19, 37)))  # type: ignore
    check(MATMUL, {"a": a, "b": b}, {"y": a @ b})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_short_floats_accumulate_in_float32(dtype: Any) -> None:
    check(MATMUL, {"a": np.ones((2, 4096), dtype), "b": np.ones((4096, 3), dtype)}, {"y": np.full((2, 3), 4096, dtype)})


def test_float64_keeps_its_precision() -> None:
    a, b = rng.standard_normal((45, 700)), rng.standard_normal((700, 21))
    check(MATMUL, {"a": a, "b": b}, {"y": a @ b}, atol=1e-11)


@pytest.mark.parametrize(("flip_a", "flip_b"), list(itertools.product([False, True], repeat=2)))
def test_every_tile_and_block_edge(isa: str, flip_a: bool, flip_b: bool) -> None:
    code = [op("matmul", ["a", "b"], transpose_a=flip_a, transpose_b=flip_b)]
    inputs = [declare(name, shape=[None, None]) for name in "ab"]
    loaded = shapevm.load(program(inputs, code), isa=isa, threads=2)
    sizes = [(m, n, 1 + (m + n) % 11) for m in range(1, 27) for n in (1, 7, 8, 9, 16, 17, 31, 32, 33, 50)]
    sizes += [(301, 270, 5), (40, 70, 512), (50, 33, 1100), (3, 1100, 700), (20, 300, 1030)]
    for m, n, k in sizes:
        a, b = integers(m, k), integers(k, n)
        got = loaded.run({"a": a.T.copy() if flip_a else a, "b": b.T.copy() if flip_b else b})
        assert_same(got["y"], a @ b, label=f"{m=} {n=} {k=}")


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize(("columns", "depth"), [(19, 512), (32, 7), (300, 700)])
def test_several_blocks_of_rows_share_a_right_factor(isa: str, flip_a: bool, columns: int, depth: int) -> None:
    code = [op("matmul", ["a", "b"], "p", transpose_a=flip_a), op("add", ["p", "c"])]
    loaded = shapevm.load(program([declare(name, shape=[None, None]) for name in "abc"], code), isa=isa, threads=1)
    for rows in (289, 577, 901):
        a, b, c = integers(rows, depth), integers(depth, columns), integers(rows, columns)
        assert_same(loaded.run({"a": a.T.copy() if flip_a else a, "b": b, "c": c})["y"], a @ b + c, label=f"{rows=}")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("depth", "columns", "flip"), [(33, 8, False), (700, 300, False), (1000, 531, True)])
def test_packed_weights_with_an_epilogue(
    tmp_path: Path, isa: str, threads: int, depth: int, columns: int, flip: bool
) -> None:
    w, bias = integers(depth, columns), integers(columns)
    code = [op("matmul", ["x", "w"], "p", transpose_b=flip), op("add", ["p", "bias"], "q"), op("relu", ["q"])]
    inputs = [declare("x", shape=["batch", "rows", depth])]
    weights = {"w": w.T if flip else w, "bias": bias}
    loaded = load_with_weights(tmp_path, inputs, code, weights, isa=isa, threads=threads)
    assert "packed weights" in loaded.dump("lowered")
    for batch, rows in [(1, 1), (2, 3), (3, 7), (0, 2), (2, 151)]:
        x = integers(batch, rows, depth)
        assert_same(loaded.run({"x": x})["y"], np.maximum(x @ w + bias, 0))
    assert loaded.stats.kernel_calls == 1


def test_factors_may_be_any_view() -> None:
    x = integers(2, 45, 60)
    code = [
        op("strided_slice", ["x", [44, 1], [0, 60], [1, 2], [-1, 3]], "a"),
        op("strided_slice", ["x", [2, 59], [42, 4], [1, 2], [2, -1]], "b"),
        op("matmul", ["a", "b"]),
    ]
    check(code, {"x": x}, {"y": x[:, 44:0:-1, 1::3] @ x[:, 2:42:2, 59:4:-1]})


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("flip", [False, True])
def test_infinities_and_nan_reach_only_their_rows_and_columns(rows: int, flip: bool) -> None:
    a, b = np.zeros((rows, 11), np.float32), integers(11, 21)
    b[10, 20], b[0, 3], a[rows // 2, 5] = np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        want = (a[:, :, None] * b).sum(1)
    check([op("matmul", ["a", "b"], transpose_b=flip)], {"a": a, "b": b.T.copy() if flip else b}, {"y": want})


def test_bad_shapes_are_refused() -> None:
    check_refused(MATMUL, {"a": integers(2, 3), "b": integers(4, 5)}, "inner sizes .* 3 against 4")
    check_refused(MATMUL, {"a": integers(2, 1), "b": integers(4, 5)}, "inner sizes .* 1 against 4")
    check_refused(MATMUL, {"a": integers(2, 3, 4), "b": integers(5, 4, 6)}, "axis -3: 2 against 5")


@pytest.mark.parametrize("depth", [8, 20, 64])
def test_attention_with_grouped_heads_is_one_kernel(isa: str, depth: int) -> None:
    inputs = [declare("q", shape=["batch", 2, 3, "queries", depth]), declare("keep", "bool", ["queries", "keys"])]
    inputs += [declare(name, shape=["batch", 2, 1, "keys", depth]) for name in "kv"]
    code = [
        op("matmul", ["q", "k"], "raw", transpose_b=True),
        op("mul", ["raw", 0.25], "scaled"),
        op("where", ["keep", "scaled", -1e4], "masked"),
        op("softmax", ["masked"], "weights"),
        op("matmul", ["weights", "v"]),
    ]
    loaded = shapevm.load(program(inputs, code), isa=isa, threads=2)
    for batch, queries, keys in [(2, 5, 5), (1, 1, 130), (2, 19, 33), (1, 150, 601), (1, 3, 1)]:
        q = rng.standard_normal((batch, 2, 3, queries, depth), np.float32)
        k, v = rng.standard_normal((2, batch, 2, 1, keys, depth), np.float32)
        keep = np.tri(queries, keys, keys - queries, bool) | (np.arange(keys) == 0)
        weights = np.exp(np.where(keep, q.astype(np.float64) @ k.swapaxes(-1, -2) / 4, -1e4))
        want = (weights / weights.sum(-1, keepdims=True) @ v).astype(np.float32)
        assert_same(loaded.run({"q": q, "k": k, "v": v, "keep": keep})["y"], want, 1e-4, 1e-5)
        assert loaded.stats.kernel_calls == 1


@pytest.mark.parametrize("tied", [False, True])
def test_a_large_weight_is_packed_only_if_nothing_else_reads_it(tmp_path: Path, tied: bool) -> None:
    table, x = integers(9000, 512), integers(5, 512)
    first = op("gather", ["table", [3, 1, 8999, 0, 7]], "rows") if tied else op("move", ["x"], "rows")
    code = [first, op("add", ["rows", "x"], "sum"), op("matmul", ["sum", "table"], transpose_b=True)]
    loaded = load_with_weights(tmp_path, [declare("x", shape=["n", 512])], code, {"table": table})
    assert ("packed weights" in loaded.dump("lowered")) != tied
    assert_same(loaded.run({"x": x})["y"], ((table[[3, 1, 8999, 0, 7]] if tied else x) + x) @ table.T)


@pytest.mark.parametrize("cache_dtype", ["float32", "float16"])
def test_threads_share_the_long_keys_of_one_query_and_change_no_bit(isa: str, cache_dtype: str) -> None:
    inputs = [declare("q", shape=[3, 2, "m", 24])] + [declare(name, cache_dtype, [3, 1, "n", 24]) for name in "kv"]
    code = [
        op("cast", ["k"], "keys", dtype="float32"),
        op("cast", ["v"], "values", dtype="float32"),
        op("matmul", ["q", "keys"], "scores", transpose_b=True),
        op("softmax", ["scores"], "weights"),
        op("matmul", ["weights", "values"]),
    ]
    alone, shared = (shapevm.load(program(inputs, code), isa=isa, threads=threads) for threads in (1, 4))
    assert shared.dump("lowered").count("kernel matmul") == 1
    for queries, keys in [(1, 2003), (1, 40), (2, 600), (100, 700)]:
        feed = {name: rng.standard_normal((3, 1, keys, 24)).astype(cache_dtype) for name in "kv"}
        feed["q"] = rng.standard_normal((3, 2, queries, 24), np.float32)
        weights = np.exp(feed["q"].astype(float) @ feed["k"].swapaxes(2, 3))
        want = weights / weights.sum(-1, keepdims=True) @ feed["v"]
        assert_same(shared.run(feed)["y"], want.astype(np.float32), atol=2e-5)
        assert_same(shared.run(feed)["y"], alone.run(feed)["y"])
