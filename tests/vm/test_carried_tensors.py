"""A tensor that a loop carries grows and changes in place, unless something else can still see it."""

import numpy as np
import pytest

import shapevm
from support import assert_same, check, declare, op, program


def loop(body, before=(), after=()):
    """`n` trips with the counter `i`, from `t = start`."""
    return [
        op("move", ["start"], "t"),
        op("move", [0], "i"),
        *before,
        {"label": "test"},
        op("less", ["i", "n"], "more"),
        {"op": "branch", "args": ["more"], "then": "body", "else": "done"},
        {"label": "body"},
        op("cast", ["i"], "number", dtype="float32"),
        op("add", ["row", "number"], "new"),
        *body,
        op("add", ["i", 1], "i"),
        {"op": "jump", "to": "test"},
        {"label": "done"},
        *after,
    ]


def feed_of(start, row, n):
    return {"start": np.zeros(start, np.float32), "row": np.ones(row, np.float32), "n": np.array(n)}


def copied_bytes(code, feed):
    inputs = [declare(name, x.dtype.name, [None] * x.ndim) for name, x in feed.items()]
    loaded = shapevm.load(program(inputs, code, ["t"]), threads=1)
    result = loaded.run(feed)["t"]
    return loaded.stats, result


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_tensor_that_grows_in_a_loop_is_copied_only_as_its_capacity_doubles(axis):
    start, row = [2, 3, 2], [2, 3, 2]
    start[axis], row[axis] = 0, 1
    code = loop([op("concat", ["t", "new"], "t", axis=axis)])
    stats, result = copied_bytes(code, feed_of(start, row, 1000))
    assert_same(result, np.concatenate([np.full(row, i + 1, np.float32) for i in range(1000)], axis))
    assert 0 < stats.copied_bytes <= 2 * result.nbytes
    assert stats.jit_compilations == 0


WRITES = {
    "scatter_nd": [op("reshape", ["i", [1, 1]], "at"), op("scatter_nd", ["t", "at", "new"], "t")],
    "scatter_elements": [op("broadcast_like", ["i", "new"], "at"), op("scatter_elements", ["t", "at", "new"], "t")],
    "twice": [
        op("reshape", ["i", [1, 1]], "at"),
        op("scatter_nd", ["t", "at", "row"], "half"),
        op("scatter_nd", ["half", "at", "new"], "t", reduction="max"),
    ],
}


@pytest.mark.parametrize("kind", WRITES)
def test_writing_one_row_each_trip_needs_one_copy_of_the_tensor(kind):
    feed = feed_of((500, 64), (1, 64), 500)
    stats, result = copied_bytes(loop(WRITES[kind]), feed)
    assert_same(result, np.repeat(np.arange(1, 501, dtype=np.float32)[:, None], 64, 1))
    assert not feed["start"].any()
    assert stats.peak_bytes < 1.1 * result.nbytes


@pytest.mark.parametrize("keeper", [op("move", ["t"], "old"), op("reshape", ["t", [-1, 2]], "old")])
def test_an_old_value_that_is_still_held_is_not_written(keeper):
    code = loop([keeper, *WRITES["scatter_nd"]], [op("move", ["t"], "old")])
    rows = np.repeat(np.float32([[1], [2], [3]]), 2, 1)
    check(code, feed_of((3, 2), (1, 2), 3), {"t": rows, "old": rows * np.float32([[1], [1], [0]])})


def test_an_old_value_that_is_read_after_the_write_is_not_written():
    body = [
        op("reshape", ["i", [1, 1]], "at"),
        op("scatter_nd", ["t", "at", "new"], "next"),
        op("sub", ["next", "t"], "change"),
        op("move", ["next"], "t"),
    ]
    code = loop(body, [op("move", ["t"], "change")])
    check(code, feed_of((3, 2), (1, 2), 3), {"change": np.float32([[0, 0], [0, 0], [3, 3]])})


def test_two_tensors_that_grow_from_one_keep_their_own_entries():
    body = [op("concat", ["t", "row"], "other", axis=1), op("concat", ["t", "new"], "t", axis=1)]
    code = loop(body, [op("move", ["t"], "other")], [op("sequence_construct", ["t", "other"], "both")])
    code.append(op("sequence_stack", ["both"], "y"))
    check(code, feed_of((2, 0), (2, 1), 5), {"y": np.float32([[[1, 2, 3, 4, 5]] * 2, [[1, 2, 3, 4, 1]] * 2])})


@pytest.mark.parametrize("rows", [1, 2])
def test_sizes_that_grew_in_a_loop_can_be_read(rows):
    code = loop(
        [op("concat", ["sizes", "ones"], "sizes", axis=1)],
        [op("move", ["ones"], "sizes")],
        [op("reshape", ["sizes", [-1]], "shape"), op("broadcast_to", [7, "shape"], "y")],
    )
    feed = feed_of((1,), (1,), 2) | {"ones": np.full((rows, 1), 2)}
    check(code, feed, {"y": np.full((2,) * 3 * rows, 7)})


@pytest.mark.parametrize("axis", [1, 2, -1])
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter_writes_each_row_of_the_batch_from_its_own_start(axis, mode):
    rng = np.random.default_rng(0)
    data, starts = rng.integers(9, size=(2, 5, 6, 7), dtype=np.int16), np.array([3, -8 if mode == "circular" else 0])
    updates = -data.take([0, 1], axis)
    want = data.copy()
    for row, start in enumerate(starts):
        along = axis % 4 - 1
        np.moveaxis(want[row], along, 0)[(start + np.arange(2)) % data.shape[axis]] = np.moveaxis(
            updates[row], along, 0
        )
    code = [
        op("transpose", ["turned"], "data"),
        op("tensor_scatter", ["data", "updates", "starts"], axis=axis, mode=mode),
    ]
    check(code, {"turned": data.T.copy(), "updates": updates, "starts": starts}, {"y": want})


def test_tensor_scatter_refuses_entries_that_do_not_fit():
    code = [op("tensor_scatter", ["data", "updates", "starts"], axis=1)]
    loaded = shapevm.load(program([declare("data"), declare("updates"), declare("starts", "int64")], code))
    with pytest.raises(shapevm.Error, match="index 4 is out of range for axis 1, which allows 0 to 3"):
        loaded.run({"data": [[0] * 5] * 2, "updates": [[1, 1]] * 2, "starts": [3, 4]})
