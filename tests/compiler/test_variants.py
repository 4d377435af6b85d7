"""Neither the values of inputs nor their broadcast patterns make a site compile for ever."""

import numpy as np
import pytest

import shapevm
from support import assert_same, declare, op, program

NAMES = [f"x{i}" for i in range(12)]


def serve(code, inputs, make_feed, expected):
    """Checks 400 runs, and that the last 300 of them compile nothing and trace nothing anew."""
    loaded, rng = shapevm.load(program(inputs, code), threads=1), np.random.default_rng(0)
    calls = []
    for run in range(400):
        feed = make_feed(rng)
        assert_same(loaded.run(feed)["y"], expected(*feed.values()))
        assert run < 100 or loaded.stats.jit_compilations == 0, run
        calls.append(loaded.stats.shape_function_calls)
    # A site that is full tries all of its variants before it compiles another.
    assert max(calls) <= 10 * len(code)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_products_that_wrap_for_some_values(dtype):
    code = [step for x in NAMES for step in (op("mul", [x, 3], "product"), op("mod", ["product", 97], x))]
    inputs, limits = [declare(x, dtype.__name__, [1]) for x in NAMES], np.iinfo(dtype)
    serve(
        [*code, op("concat", NAMES)],
        inputs,
        lambda rng: {x: rng.integers(limits.min // 2, limits.max // 2, 1, dtype) for x in NAMES},
        lambda *xs: np.concatenate(xs) * dtype(3) % 97,
    )


def test_casts_that_wrap_for_some_values():
    serve(
        [*(op("cast", [x], x + "_", dtype="int8") for x in NAMES), op("concat", [x + "_" for x in NAMES])],
        [declare(x, "int64", [1]) for x in NAMES],
        lambda rng: {x: rng.integers(-256, 256, 1) for x in NAMES},
        lambda *xs: np.concatenate(xs).astype(np.int8),
    )


def test_sizes_of_a_reshape_that_are_sometimes_left_to_be_inferred():
    parts = [op("reshape", ["data", x], x + "_") for x in NAMES]
    data = np.arange(6, dtype=np.float32)
    serve(
        [*parts, op("concat", [x + "_" for x in NAMES])],
        [declare("data", shape=["n"]), *(declare(x, "int64", [2]) for x in NAMES)],
        lambda rng: {"data": data} | {x: rng.choice([[2, 3], [-1, 3], [2, -1]]) for x in NAMES},
        lambda data, *shapes: np.concatenate([data.reshape(shape) for shape in shapes]),
    )


def test_slices_whose_bounds_and_directions_change():
    parts = [op("strided_slice", ["data", x, x + "_end", [0], x + "_step"], x + "_") for x in NAMES]
    names = [x + part for x in NAMES for part in ("", "_end", "_step")]
    data = np.arange(9, dtype=np.float32)

    def expected(data, *bounds):
        return np.concatenate([data[start:end:step] for start, end, step in np.reshape(bounds, (-1, 3))])

    serve(
        [*parts, op("concat", [x + "_" for x in NAMES])],
        [declare("data", shape=["n"]), *(declare(x, "int64", [1]) for x in names)],
        lambda rng: {"data": data} | {x: rng.choice([-5, -2, -1, 1, 2, 7], 1) for x in names},
        expected,
    )


def test_more_broadcast_patterns_than_could_each_have_code():
    serve(
        [op("move", [NAMES[0]]), *(op("add", ["y", x]) for x in NAMES[1:])],
        [declare(x, "int32", [None] * 3) for x in NAMES],
        lambda rng: {x: rng.integers(99, size=np.where(rng.random(3) < 0.5, 1, [2, 3, 5]), dtype="i") for x in NAMES},
        lambda *xs: sum(xs),
    )
