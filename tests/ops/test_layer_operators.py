"""What the layers do that no ONNX node reaches, and their checks. tests/onnx/test_onnx_layers.py has their results."""

import json
from typing import Any

import numpy as np
import pytest
from operator_checks import expect, refuse

import shapevm
from support import declare, op, program


def ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.float32)


def test_grid_sample_counts_pixels_and_applies_factors() -> None:
    image = np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3)
    points = np.array([[[2, 0], [0.5, 0.5], [2.5, 1]]], np.float32)
    factors = np.array([1, 3, -1], np.float32)
    expect("grid_sample", image, points, factors, coordinates="pixels", gives=np.array([[[2, 6, -2.5]]], np.float32))


@pytest.mark.parametrize(
    ("name", "args", "outputs", "message"),
    [
        ("grid_sample", [ones(1, 1, 2, 2), ones(1, 3, 3)], 1, "3 coordinates for each point, but the image 2"),
        ("grid_sample", [ones(2, 1, 2), ones(1, 3, 1)], 1, "batch is 2 in the image, but 1"),
        ("roi_pool", [ones(1, 1, 2, 2), ones(1, 5), [0]], 1, "4 coordinates, not 5"),
        ("roi_pool", [ones(1, 1, 2, 2), ones(1, 4), [-1]], 1, "index -1"),
        ("causal_conv", [ones(1, 2, 5), ones(3, 1, 2)], 2, "axis 0 of the weights is 3, but must be 2"),
        ("linear_attention", [ones(1, 1, 3, 2), ones(1, 1, 2, 2), ones(1, 1, 2, 2)], 1, "do not form groups"),
        ("grouped_matmul", [ones(1, 2), ones(2, 3, 2), [[0]]], 1, "2 against 3"),
        ("det", [ones(2, 3)], 1, "square matrices, not 2 by 3"),
    ],
)
def test_operands_that_do_not_fit_are_refused(name: str, args: list[Any], outputs: int, message: str) -> None:
    refuse(name, *args, saying=message, outputs=outputs)


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        (op("tile", ["x", [2, 5]]), [4, 15]),
        (op("gather", ["x", 99]), [3]),
        (op("reshape", ["x", [5, 5]]), [7, 7]),
        (op("reshape", ["x", {"dims": ["n", 2]}]), [7, 7]),
        (op("add", ["x", "undefined"]), [7, 7]),
        (op("nonzero", ["x"]), [7, 7]),
    ],
)
def test_result_shapes_fall_back_where_the_rules_do_not_tell(line: Any, shape: list[int]) -> None:
    inner = json.dumps(program([declare("x", shape=[])], [line]))
    code = [
        op("sequence_construct", [[7, 7][: len(shape)]], "fallbacks"),
        op("result_shapes", ["fallbacks", [2, 3]], "shapes", program=inner),
        op("sequence_at", ["shapes", 0]),
    ]
    assert shapevm.load(program([], code)).run({})["y"].tolist() == shape
