"""Programs written from Python expressions, against the same expressions in NumPy."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import shapevm
from support import assert_same

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5
W = np.arange(8, dtype=np.float32).reshape(4, 2)
EXPRESSIONS: list[Callable[[Any], Any]] = [
    lambda x: (2 - x) * x / 4 + abs(-x) ** 2,
    lambda x: 8 / (x % 3 + 1),
    lambda x: W.T @ (W[:, :1] * x[0, 0]) - x[0, :2] @ W @ W.T,
    lambda x: ~(x > 0) | (x == 7) & (3 <= x) ^ (x != 9),
    lambda x: x > -np.inf,
    lambda x: x[1, ::-1, 1:3],
    lambda x: x[:, -1, ..., -2::-2],
    lambda x: x[..., 1, 2],
    lambda x: x[:, np.array([2, 0])],
    lambda x: x[..., : x.shape[1]].astype(np.int8),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_numpy(expression: Callable[[Any], Any]) -> None:
    b = shapevm.Builder()
    b.output("y", expression(b.input("x", np.float32, ["n", 3, None])))
    assert_same(shapevm.load(b).run({"x": X})["y"], expression(X), rtol=1e-6)


def test_operators_are_methods_and_the_result_is_strict_json() -> None:
    b = shapevm.Builder()
    x = b.input("x", "float32", ["n", 3, 4])
    b.require("n <= 2")
    wide, _ = b.ops("broadcast_tensors", 2, b.constant(np.float32(np.inf)), x)
    b.output("y", b.reshape(b.transpose(b.where(x > 0, x, wide), perm=(0, 2, 1)), [x.shape[0], -1]))
    loaded = shapevm.load(json.dumps(b.to_dict(), allow_nan=False).encode())
    assert_same(loaded.run({"x": X})["y"], np.where(X > 0, X, np.inf).transpose(0, 2, 1).reshape(2, -1))
    with pytest.raises(shapevm.Error, match="n <= 2"):
        loaded.run({"x": np.zeros((3, 3, 4), np.float32)})


def test_loops_and_branches_count_the_steps_of_a_collatz_sequence() -> None:
    b = shapevm.Builder()
    n, steps = b.variable(b.input("start", "int64", [])), b.variable(0)
    with b.loop(lambda: n != 1):
        odd = n % 2 == 1
        with b.when(odd):
            n.assign(3 * n + 1)
        with b.when(~odd):
            n.assign(n / 2)
        steps.assign(steps + 1)
    b.output("steps", steps)
    assert shapevm.load(b).run({"start": 27})["steps"] == 111


def test_mistakes_are_refused_where_they_are_made() -> None:
    b = shapevm.Builder()
    x = b.input("x", "float32")
    with pytest.raises(TypeError, match="Builder.when"):
        bool(x > 0)
    with pytest.raises(ValueError, match="'x' is taken"):
        b.output("x", -x)
    with pytest.raises(ValueError, match="another builder"):
        shapevm.Builder().neg(x)
