"""What the verifier says about an operator's operands and attributes, and the dtypes that literals take."""

from typing import Any

import numpy as np
import pytest
from operator_checks import counting, ints

import shapevm
from support import check, declare, op, program


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (op("add", ["x"]), r"operand 'b' of add\(a, b\) is missing"),
        (op("add", [None, "x"]), "operand 'a' of .* is missing"),
        (op("exp", ["x", "x"]), r"exp\(x\) takes 1 operand, not 2"),
        (op("concat", ["x", None]), "operand 1 of .* is missing"),
        (op("top_k", ["x", 1]), "gives 2 outputs, not 1"),
        (op("broadcast_tensors", ["x", "n"]), "gives 2 outputs, not 1"),
        (op("unique", ["x"], list("yabcd")), "at most 4 outputs"),
        (op("add", ["x", "n"]), "cannot mix dtypes: operand 'a' is float32 and operand 'b' is int32"),
        (op("exp", ["n"]), "must have a float dtype, not int32"),
        (op("where", ["x", "x", "x"]), "'cond' of 'where' must have dtype bool, not float32"),
        (op("reshape", ["x", "x"]), "an integer dtype other than uint64, not float32"),
        (op("sequence_length", ["x"]), "must be a sequence, not a tensor"),
        (op("softmax", ["x"], axes=0), r"unknown attribute 'axes' of 'softmax' \(did you mean 'axis'\?\)"),
        (op("exp", ["x"], base=2), "it takes none"),
        (op("softmax", ["x"], axis="last"), "'axis' of 'softmax' must be an integer"),
        (op("reduce_sum", ["x"], keepdims=2), "must be true or false"),
        (op("cast", ["x"]), "needs the attribute 'dtype'"),
        (op("cast", ["x"], dtype="flaot32"), "did you mean 'float32'"),
        (op("add", ["n", 0.5]), "int32"),
        (op("tile", ["x", [1.5]]), "int64"),
    ],
)
def test_a_wrong_signature_is_refused_at_load(instruction: dict[str, Any], message: str) -> None:
    with pytest.raises(shapevm.Error, match=message) as caught:
        shapevm.load(program([declare("x"), declare("n", "int32")], [instruction]))
    assert caught.value.code == "invalid_program"


@pytest.mark.parametrize(
    ("instruction", "want"),
    [
        (op("add", ["small", 2]), np.uint8(5)),
        (op("add", [1, 2]), ints(3)),
        (op("add", [1, 0.5]), np.float32(1.5)),
        (op("exp", [0]), np.float32(1)),
        (op("where", [[True, False], 1, 2.5]), np.array([1, 2.5], np.float32)),
        (op("reshape", [[0.0], []]), counting()),
    ],
)
def test_literals_take_the_dtype_of_their_position(instruction: dict[str, Any], want: np.ndarray) -> None:
    check([instruction], {"small": np.array(3, np.uint8)}, {"y": want})
