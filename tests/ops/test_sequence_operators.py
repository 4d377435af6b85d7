"""The operators on sequences."""

from typing import Any

import numpy as np
import pytest
from operator_checks import SIZES, counting, ints, sample

from support import check, check_refused, op

PAIR = op("sequence_construct", ["a", "b"], "pair")
INPUTS = {"a": counting(2, 3), "b": counting(1, 3) + 10}


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_splitting_and_joining(dtype: str, axis: int) -> None:
    x = sample(dtype, 5, 5, 5)
    cases: list[tuple[Any, list[int]]] = [(None, [1, 2, 3, 4]), (2, [2, 4]), ([1, 0, 4], [1, 1])]
    for sizes, cuts in cases:
        parts = np.split(x, cuts, axis)
        code = [
            op("sequence_split", ["x", sizes], "parts", axis=axis),
            op("sequence_length", ["parts"], "length"),
            op("sequence_at", ["parts", -1], "last"),
            op("sequence_concat", ["parts"], "whole", axis=axis),
        ]
        check(code, {"x": x}, {"length": ints(len(parts)), "last": parts[-1], "whole": x})
    code = [op("sequence_split", ["x"], "parts", axis=axis, keepdims=False), op("sequence_stack", ["parts"], axis=-1)]
    check(code, {"x": x}, {"y": np.moveaxis(x, axis, -1)})


def test_inserting_leaves_other_holders_of_the_sequence_alone() -> None:
    a, b = INPUTS.values()
    code = [
        PAIR,
        op("move", ["pair"], "longer"),
        op("sequence_insert", ["longer", "b", 0], "longer"),
        op("sequence_insert", ["longer", "a", -1], "longer"),
        op("sequence_insert", ["longer", "a"], "longer"),
        op("sequence_concat", ["longer"], "after"),
        op("sequence_concat", ["pair"], "before"),
    ]
    check(code, INPUTS, {"before": np.concatenate([a, b]), "after": np.concatenate([b, a, a, b, a])})


@pytest.mark.parametrize("trips", [0, 3000])
def test_a_loop_collects_its_values(trips: int) -> None:
    code = [
        op("sequence_empty", [], "all", dtype="int64"),
        op("move", [0], "i"),
        {"label": "test"},
        op("less", ["i", "trips"], "more"),
        {"op": "branch", "args": ["more"], "then": "body", "else": "done"},
        {"label": "body"},
        op("sequence_insert", ["all", "i"], "all"),
        op("add", ["i", 1], "i"),
        {"op": "jump", "to": "test"},
        {"label": "done"},
        op("sequence_stack", ["all", []]),
    ]
    check(code, {"trips": ints(trips)}, {"y": np.arange(trips)})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ([op("sequence_at", ["pair", 2])], "position 2 is out of range for a sequence of length 2"),
        ([op("sequence_at", ["pair", [0, 1]])], "1 element, not 2"),
        ([op("sequence_insert", ["pair", "a", -3], "unused"), op("move", [0])], "position -3"),
        ([op("sequence_stack", ["pair"])], r"item 0 has shape \[2, 3\], but item 1 has \[1, 3\]"),
        ([op("sequence_concat", ["pair"], axis=1)], "cannot join along axis 1"),
        ([op("sequence_concat", ["pair"], axis=2)], "axis 2 is out of range"),
        ([op("sequence_empty", [], "none"), op("sequence_concat", ["none"])], "empty sequence"),
        ([op("sequence_split", ["a", 0], "s"), op("sequence_length", ["s"])], "must be positive"),
        ([op("sequence_split", ["a", [1]], "s"), op("sequence_length", ["s"])], "add up to 1, but the axis has 2"),
        ([op("sequence_split", ["a", [3, -1]], "s"), op("sequence_length", ["s"])], "part 0 has size 3"),
    ],
)
def test_sequence_errors(code: list[dict[str, Any]], message: str) -> None:
    check_refused([PAIR, *code], INPUTS, message)
