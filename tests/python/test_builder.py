"""Programs written from Python expressions, against the same expressions in NumPy."""

import json
import operator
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
    lambda x: 2 ** (+x / 4) + np.int8(3) ** (x / 8) + abs(x) ** 0.5,
    lambda x: 2 ** abs(x).astype(np.int32),
    lambda x: 8 / (x % 3 + 1),
    lambda x: W.T @ (W[:, :1] * x[0, 0]) - x[0, :2] @ W @ W.T,
    lambda x: ~(x > 0) | (x == 7) & (3 <= x) ^ (x != 9),
    lambda x: x > -np.inf,
    lambda x: x[1, ::-1, 1:3],
    lambda x: x[:, -1, ..., -2::-2],
    lambda x: x[..., 1, 2],
    lambda x: x[:, np.array([2, 0])],
    lambda x: x[..., : x.shape[1]].astype(np.int8),
    lambda x: x[:, None],
    lambda x: x[None, 1, ..., None, 2, None],
    lambda x: x[:, [x.shape[0]]],
    lambda x: x[:, [[x.shape[0], 0], [1, 1]]],
    lambda x: x[[True, False]],
    lambda x: x[..., np.array([True, False, False, True])],
    lambda x: x[x > 3],
    lambda x: x[x[..., 0] > 3],
    lambda x: x[:, x[0, :, 0] < 0, 1:],
    lambda x: x // -2.5 + 7 // (x + 0.5),
    lambda x: x.astype(np.int8) // -4 + -128 // (x.astype(np.int8) * 4 + 1),
    lambda x: np.float32(2) * x + np.int8(3),
    lambda x: x[np.int64(1), np.int32(1) :].T,
    lambda x: x.astype(np.int32) << 3 >> 1,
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


def test_augmented_assignment_changes_a_register_in_place() -> None:
    b = shapevm.Builder()
    i, total = b.variable(0), b.input("x", "float32") * 1
    alias = total
    with b.loop(lambda: i < 3):
        i += 1
        total *= np.sqrt(4.0)
        total //= 0.5
    b.output("y", alias)
    assert shapevm.load(b).run({"x": [1, -2]}, budget=1000)["y"].tolist() == [64, -128]


@pytest.mark.parametrize("is_register", [True, False])
def test_a_loop_whose_counter_is_only_renamed_is_refused(is_register: bool) -> None:
    b = shapevm.Builder()
    n, i = b.input("n", "int64"), b.variable(0) if is_register else 0
    with pytest.raises(TypeError, match="never end.*'i'"), b.loop(lambda: i < n):
        i = i + 1


def test_a_name_of_the_condition_may_be_reused_in_a_loop_that_ends() -> None:
    b = shapevm.Builder()
    x, i = b.input("x", "float32"), b.variable(0)
    with b.loop(lambda: i < x.shape[0]):
        x = x * 2
        i += 1
    b.output("y", i)
    assert shapevm.load(b).run({"x": [1, 2]}, budget=1000)["y"] == 2


def test_a_change_that_numpy_would_share_with_a_view_is_refused_where_it_would_show() -> None:
    b = shapevm.Builder()
    x, z = b.input("x", "float32"), b.input("z", "float32")
    tail, turned = x[1:], z.T
    tail += 1
    z *= 2
    b.output("y", tail + z)
    assert shapevm.load(b).run({"x": [1, 2], "z": [5]})["y"].tolist() == [13]
    for outdated in (x, turned):
        with pytest.raises(TypeError, match="in NumPy"):
            b.output("w", outdated)
    with pytest.raises(TypeError, match="cannot be set"):
        z[0] = 1
    with pytest.raises(TypeError, match="NumPy would change"), b.loop(lambda: z[0] < 3):
        head = z[:1]
        head += 1


def test_an_array_of_text_is_a_constant_of_strings() -> None:
    b = shapevm.Builder()
    b.output("y", b.input("x", str) == np.array(["a", "bc"]))
    assert shapevm.load(b).run({"x": "bc"})["y"].tolist() == [False, True]


def test_a_constant_changes_only_where_that_happens_once() -> None:
    b = shapevm.Builder()
    once, often = b.constant(np.int64(1)), b.constant(np.int64(1))
    once += 2
    b.output("y", once)
    assert shapevm.load(b).run()["y"] == 3
    with pytest.raises(TypeError, match="Builder.variable"), b.loop(lambda: often < 3):
        often += 1


def test_an_index_that_numpy_would_read_otherwise_is_refused() -> None:
    b = shapevm.Builder()
    x = b.input("x", "float32")
    for key in (True, (0, slice(None), [True, False]), slice(1.5, None)):
        with pytest.raises((IndexError, TypeError)):
            x[key]
    b.output("y", x[[True, False]])
    with pytest.raises(shapevm.Error, match="a mask must have the shape"):
        shapevm.load(b).run({"x": [1, 2, 3]})


def test_a_recursive_function_with_an_else_branch() -> None:
    b = shapevm.Builder()
    two = b.constant(np.int64(2))
    f = b.function("fibonacci")
    n = f.input("n", "int64", [])
    result = f.variable(0)
    with f.when(n < two):
        result.assign(n)
    with f.otherwise():
        result.assign(f.call(f, n - 1, results=1) + f.call(f, n - two, results=1))
    f.output("result", result)
    b.output("y", b.call(f, b.input("n", "int64", [], default=10)))
    assert shapevm.load(b).run()["y"] == 55
    with pytest.raises(ValueError, match="right after"):
        b.otherwise()


def test_named_sizes_lists_of_tensors_and_several_results() -> None:
    b = shapevm.Builder()
    x, k = b.input("x", "float32", ["n", 3, 4]), b.input("k", "int64", [])
    left, right = b.split(b.reshape(x, ["n * 3", -1]), [1, 3], axis=1)
    values, indices = b.top_k(b.concat([right, left], axis=1), k)
    b.assert_(b.dims("n") > 1)
    b.output("values", b.reshape(values, ["n", -1, k]))
    b.output("indices", indices)
    outputs = shapevm.load(b).run({"x": X, "k": 2})
    assert_same(outputs["values"], X[..., :1:-1])
    assert_same(outputs["indices"], np.tile([2, 1], (6, 1)))


def test_errors_give_the_python_line() -> None:
    b = shapevm.Builder()
    x = b.input("x", "float32")
    line = test_errors_give_the_python_line.__code__.co_firstlineno + 4
    b.output("y", x[1:] + x)
    with pytest.raises(shapevm.Error, match=f"test_builder.py:{line}"):
        shapevm.load(b).run({"x": [1, 2, 3]})
    b.sum(x)
    with pytest.raises(shapevm.Error, match=f"(?s)^unknown operator.*test_builder.py:{line + 3}"):
        shapevm.load(b)


def test_a_root_of_integers_is_refused_and_not_truncated() -> None:
    b = shapevm.Builder()
    b.output("y", b.input("i", "int32") ** 0.5)
    with pytest.raises(shapevm.Error, match="int32 cannot hold 0.5"):
        shapevm.load(b)
    for exponent in lambda b: b.input("x", "float32"), lambda _: np.full(3, 0.5, np.float32):
        b = shapevm.Builder()
        b.output("y", b.input("i", "int32") ** exponent(b))
        with pytest.raises(shapevm.Error, match="(?s)int32.*float32"):
            shapevm.load(b)


@pytest.mark.parametrize("change", [operator.ipow, operator.ifloordiv])
def test_a_composed_operator_in_place_outdates_a_view(change: Callable[[Any, Any], Any]) -> None:
    b = shapevm.Builder()
    x = b.input("x", "float32")
    tail = x[1:]
    b.output("y", change(x, 2))
    assert_same(shapevm.load(b).run({"x": X})["y"], change(X.copy(), 2))
    with pytest.raises(TypeError, match="in NumPy"):
        b.output("w", tail)
