"""Regions, variants, fusion, folding and the memory plan, seen through results and statistics."""

import numpy as np
import pytest

import shapevm
from support import assert_same, check, check_refused, declare, op, program

rng = np.random.default_rng(5)


def floats(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def constant(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.ravel().tolist()}


def counted(code, inputs, want, shapes=None, **top_level):
    """Checks every variant of the code, and gives the optimized program's statistics."""
    check(code, inputs, {"y": want}, rtol=1e-4, atol=1e-5, **top_level)
    declared = [declare(n, x.dtype.name, (shapes or {}).get(n, [None] * x.ndim)) for n, x in inputs.items()]
    loaded = shapevm.load(program(declared, code, **top_level), threads=1)
    loaded.run(inputs)
    assert_same(loaded.run(inputs)["y"], want, 1e-4, 1e-5)
    return loaded.stats


def test_a_chain_with_views_casts_and_a_where_is_one_kernel():
    x, bias, keep = floats(5, 7), floats(5), rng.integers(0, 2, (7, 1)).astype(np.int32)
    code = [
        op("tanh", ["x"], "t"),
        op("transpose", ["t"], "u"),
        op("add", ["u", "bias"], "v"),
        op("cast", ["keep"], "mask", dtype="bool"),
        op("where", ["mask", "v", 0.5]),
    ]
    want = np.where(keep != 0, np.tanh(x).T + bias, np.float32(0.5))
    stats = counted(code, {"x": x, "bias": bias, "keep": keep}, want, {"keep": [None, 1]})
    assert (stats.shape_function_calls, stats.kernel_calls) == (1, 1)


def test_a_spelled_out_layer_norm_is_one_kernel():
    x, gain = floats(2, 3, 19), floats(19)
    code = [
        op("reduce_mean", ["x", [-1]], "mean", keepdims=True),
        op("sub", ["x", "mean"], "centred"),
        op("mul", ["centred", "centred"], "square"),
        op("reduce_mean", ["square", [-1]], "variance", keepdims=True),
        op("add", ["variance", 1e-5], "safe"),
        op("sqrt", ["safe"], "deviation"),
        op("div", ["centred", "deviation"], "normal"),
        op("mul", ["normal", "gain"]),
    ]
    want = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5)) * gain
    assert counted(code, {"x": x, "gain": gain}, want, {"x": [None, None, 19]}).kernel_calls == 1


def test_a_bias_a_reshape_and_a_transpose_join_the_product_before_them():
    x, w, bias = floats(6, 8), floats(8, 12), floats(12)
    code = [
        op("matmul", ["x", "w"], "p"),
        op("add", ["p", "bias"], "q"),
        op("reshape", ["q", [-1, 3, 12]], "r"),
        op("relu", ["r"]),
    ]
    want = np.maximum(x @ w + bias, 0).reshape(2, 3, 12)
    stats = counted(code, {"x": x, "bias": bias}, want, {"x": [6, 8]}, constants={"w": constant(w)})
    assert stats.kernel_calls == 1


def test_attention_with_scaled_keys_and_shared_heads_copies_neither():
    q, k, v, mask = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8), floats(2, 1, 3, 5)
    code = []
    for name in "kv":
        code += [
            op("expand_dims", [name, [2]], "split"),
            op("tile", ["split", [1, 1, 2, 1, 1]], "repeated"),
            op("reshape", ["repeated", [0, 4, -1, 8]], name + "s", copy_zeros=True),
        ]
    code += [
        op("mul", ["q", 0.5], "qs"),
        op("mul", ["ks", 0.25], "ks"),
        op("matmul", ["qs", "ks"], "scores", transpose_b=True),
        op("add", ["scores", "mask"], "masked"),
        op("softmax", ["masked"], "weights"),
        op("matmul", ["weights", "vs"], "heads"),
        op("transpose", ["heads"], perm=[0, 2, 1, 3]),
    ]
    weights = softmax(q @ np.repeat(k, 2, 1).swapaxes(2, 3) / 8 + mask)
    want = (weights @ np.repeat(v, 2, 1)).transpose(0, 2, 1, 3)
    shapes = {"q": ["b", 4, "s", 8], "k": ["b", 2, "t", 8], "v": ["b", 2, "t", 8], "mask": ["b", 1, "s", "t"]}
    # One kernel scales the queries, and one is the attention.
    assert counted(code, {"q": q, "k": k, "v": v, "mask": mask}, want, shapes).kernel_calls == 2


def test_attention_is_one_kernel_when_its_mask_and_its_softmax_see_different_axes():
    q, k, v, mask = floats(6, 4, 8), floats(6, 5, 8), floats(6, 5, 8), floats(2, 1, 4, 5)
    code = [
        op("matmul", ["q", "k"], "scores", transpose_b=True),
        op("reshape", ["scores", [2, 3, 4, 5]], "heads"),
        op("add", ["heads", "mask"], "masked"),
        op("flatten", ["masked"], "rows", axis=3),
        op("softmax", ["rows"], "weights"),
        op("reshape", ["weights", [6, 4, 5]], "weights"),
        op("matmul", ["weights", "v"]),
    ]
    want = softmax(q @ k.swapaxes(1, 2) + np.repeat(mask[:, 0], 3, 0)) @ v
    inputs = {"q": q, "k": k, "v": v, "mask": mask}
    assert counted(code, inputs, want, {name: x.shape for name, x in inputs.items()}).kernel_calls == 1


def test_shape_arithmetic_runs_no_kernel():
    x = floats(3, 4, 6)
    code = [
        op("shape", ["x"], "shape"),
        op("gather", ["shape", [0]], "batch"),
        op("strided_slice", ["shape", [1], [3]], "rest"),
        op("reduce_prod", ["rest"], "width", keepdims=True),
        op("div", ["width", 2], "half"),
        op("concat", ["batch", "half", [2]], "wanted"),
        op("reshape", ["x", "wanted"]),
    ]
    stats = counted(code, {"x": x}, x.reshape(3, 12, 2))
    assert (stats.shape_function_calls, stats.kernel_calls) == (1, 0)


def test_repeated_dead_and_constant_work_runs_no_kernel():
    x, table = floats(300), floats(300)
    code = [
        op("exp", ["table"], "folded"),
        op("cumsum", ["x", 0], "a"),
        op("cumsum", ["x", 0], "b"),
        op("cumsum", ["b", 0], "unused"),
        op("add", ["a", "b"], "sum"),
        op("mul", ["sum", "folded"]),
    ]
    assert (
        counted(code, {"x": x}, 2 * x.cumsum() * np.exp(table), constants={"table": constant(table)}).kernel_calls == 2
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integers_wrap_in_a_shape_function_as_in_a_kernel(dtype):
    code = [op("add", ["x", 1], "next"), op("greater", ["next", "x"])]
    for value in (5, np.iinfo(dtype).max):
        x = np.array(value, dtype)
        check(code, {"x": x}, {"next": np.add(x, 1, dtype=dtype), "y": np.array(value == 5)})


@pytest.mark.parametrize(
    ("unused", "message"),
    [
        (op("add", ["x", "at"], "unused"), "cannot broadcast"),
        (op("gather", ["x", "at"], "unused"), "out of range"),
        (op("div", ["x", "x"], "unused"), "zero"),
    ],
)
def test_an_unused_result_keeps_its_checks(unused, message):
    check_refused([unused, op("neg", ["x"])], {"x": np.arange(30), "at": np.arange(20, 40)}, message)


def test_only_a_new_broadcast_pattern_compiles(optimize):
    inputs = [declare("a", shape=[None, None]), declare("b", shape=[None, None])]
    loaded = shapevm.load(program(inputs, [op("sub", ["a", "b"])]), optimize=optimize)
    seen = set()
    for _ in range(200):
        rows, columns = rng.integers(2, 40, 2)
        pattern = tuple(rng.integers(0, 3, 2))
        a = floats(1 if pattern[0] == 1 else rows, 1 if pattern[1] == 1 else columns)
        b = floats(1 if pattern[0] == 2 else rows, 1 if pattern[1] == 2 else columns)
        assert_same(loaded.run({"a": a, "b": b})["y"], a - b)
        assert pattern not in seen or loaded.stats.jit_compilations == 0
        seen.add(pattern)


def test_more_patterns_than_a_site_keeps_still_run():
    loaded = shapevm.load(program([declare("a"), declare("b")], [op("sub", ["a", "b"])]))
    for pattern in np.ndindex(3, 3, 3, 3, 3):
        a, b = (floats(*(1 if kind == side else 2 for kind in pattern)) for side in (1, 2))
        assert_same(loaded.run({"a": a, "b": b})["y"], a - b)


def test_a_long_chain_needs_memory_for_two_links():
    code = [op("cumsum", ["x", 0], "y")] + [op("cumsum", ["y", i % 2], "y", reverse=i % 3 == 0) for i in range(20)]
    loaded = shapevm.load(program([declare("x", shape=["n", "m"])], code))
    x = np.zeros((64, 256), np.float32)
    loaded.run({"x": x})
    assert x.nbytes < loaded.stats.peak_bytes <= 3 * x.nbytes + 4096


def test_many_tensors_alive_at_once_do_not_overlap():
    count = 150
    code = [op("cumsum", [f"t{i - 1}" if i else "x", 0], f"t{i}", exclusive=True) for i in range(count)]
    code += [op("concat", [f"t{i}" for i in range(count)])]
    x = rng.integers(-9, 9, 200).astype(np.int32)
    parts = [x]
    for _ in range(count):
        parts.append(np.cumsum(parts[-1], dtype=np.int32) - parts[-1])
    check(code, {"x": x}, {"y": np.concatenate(parts[1:])})


def test_registers_swapped_inside_a_region_keep_their_values():
    a, b = floats(3), floats(2, 2)
    code = [op("move", ["a"], "t"), op("move", ["b"], "a"), op("move", ["t"], "b"), op("neg", ["a"])]
    check(code, {"a": a, "b": b}, {"a": b, "b": a, "y": -b})


def test_a_scale_keeps_a_product_finite_on_either_side():
    a = b = np.full((1, 1), 3e19, np.float32)
    for scaled in "ab":
        code = [op("mul", [scaled, 0.125], scaled), op("matmul", ["a", "b"])]
        check(code, {"a": a, "b": b}, {"y": (a * np.float32(0.125)) @ b}, rtol=1e-6)


def test_steps_whose_product_overflows_still_slice():
    x = floats(3)
    check([op("strided_slice", ["x", [0], [9], [0], [2]], "x")] * 70, {"x": x}, {"x": x[:1]})


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
def test_a_branch_that_only_a_wrapped_sum_takes_is_not_ruled_out_at_load(dtype, optimize):
    code = [
        op("add", ["x", 1], "next"),
        op("less", ["next", "x"], "wrapped"),
        {"op": "branch", "args": ["wrapped"], "then": "double", "else": "end"},
        {"label": "double"},
        op("concat", ["a", "a"], "a"),
        {"label": "end"},
        op("reshape", ["a", [2, 3]]),
    ]
    inputs = [declare("x", np.dtype(dtype).name, []), declare("a", shape=[3])]
    a = floats(3)
    outputs = shapevm.load(program(inputs, code), optimize=optimize).run({"x": dtype(np.iinfo(dtype).max), "a": a})
    assert_same(outputs["y"], np.stack([a, a]))
