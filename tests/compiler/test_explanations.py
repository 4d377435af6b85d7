"""A failed check names its instruction, and traces each clashing size to the input, constant or operator behind it."""

from typing import Any

import numpy as np
import pytest

import shapevm
from support import Json, declare, op, program


def zeros(*shape: int, dtype: str = "float32") -> Any:
    return np.zeros(shape, dtype)


def failure(source: Json, optimize: bool, **inputs: Any) -> shapevm.Error:
    loaded = shapevm.load(source, optimize=optimize)
    with pytest.raises(shapevm.Error) as caught:
        loaded.run(inputs)
    return caught.value


def origins(error: shapevm.Error) -> dict[str, list[str]]:
    return {operand.name: [clash.origin for clash in operand.clashes] for operand in error.operands if operand.clashes}


WHERE = [op("neg", ["x"], "x"), op("transpose", ["past"], "other"), op("where", ["cond", "x", "other"])]
WHERE_ERROR = """\
cannot broadcast axis -2: 3 against 2
  at main:2  y = where(cond, x, other)
    cond   bool[3, 4]      axis -2 is 3, from input 'cond' axis 0
    x      float32[3, 1]
    other  float32[2, 4]   axis -2 is 2, from input 'past' axis 1"""


@pytest.mark.parametrize("shape", [None, [None, None]])
def test_a_broadcast_names_the_axis_and_both_origins(optimize: bool, shape: list[None] | None) -> None:
    inputs = [declare("cond", "bool", shape), declare("x", shape=shape), declare("past", shape=shape)]
    error = failure(program(inputs, WHERE), optimize, cond=zeros(3, 4, dtype="bool"), x=zeros(3, 1), past=zeros(4, 2))
    assert str(error) == WHERE_ERROR
    assert (error.code, error.axis) == ("shape", -2)
    assert error.operands[2].clashes[0].inputs == ("past",)


def test_fixed_sizes_give_the_same_error_at_load(optimize: bool) -> None:
    inputs = [declare("cond", "bool", [3, 4]), declare("x", shape=[3, 1]), declare("past", shape=[4, 2])]
    with pytest.raises(shapevm.Error) as caught:
        shapevm.load(program(inputs, WHERE), optimize=optimize)
    assert str(caught.value) == WHERE_ERROR


def test_a_size_that_was_stretched_from_one_is_not_blamed(optimize: bool) -> None:
    source = program([declare(name) for name in "abc"], [op("add", ["a", "b"], "t"), op("add", ["t", "c"])])
    assert origins(failure(source, optimize, a=zeros(1), b=zeros(3), c=zeros(2)))["t"] == ["input 'b' axis 0"]
    assert origins(failure(source, optimize, a=zeros(3), b=zeros(1), c=zeros(2)))["t"] == ["input 'a' axis 0"]


def test_a_derived_size_is_an_expression_over_inputs(optimize: bool) -> None:
    inputs = [declare("cache", shape=["past"]), declare("new", shape=["seq"]), declare("mask", shape=[None])]
    source = program(inputs, [op("concat", ["cache", "new"], "all"), op("add", ["all", "mask"])])
    clash = failure(source, optimize, cache=zeros(9), new=zeros(3), mask=zeros(11)).operands[0].clashes[0]
    assert clash.origin == "past + seq = 12, where past is input 'cache' axis 0 and seq is input 'new' axis 0"
    assert (clash.value, clash.inputs) == (12, ("cache", "new"))


def test_an_input_that_only_lent_its_batch_size_is_not_blamed(optimize: bool) -> None:
    inputs = [declare("ids", shape=["batch"]), declare("mask", shape=["batch", "total"]), declare("z")]
    code = [
        op("shape", ["ids"], "size"),
        op("concat", ["size", [-1]], "target"),
        op("reshape", ["mask", "target"], "t"),
        op("add", ["t", "z"]),
    ]
    error = failure(program(inputs, code), optimize, ids=zeros(2), mask=zeros(2, 6), z=zeros(7))
    assert origins(error)["t"] == ["input 'mask' axis 1"]


def test_a_size_can_come_from_the_value_of_an_input(optimize: bool) -> None:
    inputs = [declare("x", shape=["n"]), declare("reps", "int64"), declare("z")]
    code = [op("add", ["reps", 1], "more"), op("tile", ["x", "more"], "t"), op("add", ["t", "z"])]
    clash = failure(program(inputs, code), optimize, x=zeros(2), reps=np.array([2]), z=zeros(5)).operands[0].clashes[0]
    assert "reps[0] is input 'reps' element 0" in clash.origin
    assert set(clash.inputs) == {"x", "reps"}

    error = failure(
        program(inputs, [op("tile", ["x", "reps"])]), optimize, x=zeros(2), reps=np.array([1, -4]), z=zeros()
    )
    assert [(c.is_element, c.index, c.value, c.origin) for c in error.operands[1].clashes] == [
        (True, 1, -4, "input 'reps' element 1")
    ]


def test_a_size_can_come_from_a_constant_or_from_data(optimize: bool) -> None:
    weights = {"w": {"dtype": "float32", "shape": [3, 2], "data": [0] * 6}}
    error = failure(program([declare("x")], [op("matmul", ["x", "w"])], constants=weights), optimize, x=zeros(5, 4))
    assert origins(error) == {"x": ["input 'x' axis 1"], "w": ["constant 'w' axis 0"]}

    source = program([declare("x"), declare("z", "int64")], [op("nonzero", ["x"], "t"), op("add", ["t", "z"])])
    error = failure(source, optimize, x=np.ones(3, "float32"), z=zeros(2, dtype="int64"))
    assert origins(error) == {"t": ["nonzero at main:0"], "z": ["input 'z' axis 0"]}


def test_a_failure_in_a_call_shows_the_callers(optimize: bool) -> None:
    source = program([declare("p"), declare("q")], [op("call", ["q", "p"], ["y"]) | {"function": "f", "name": "layer"}])
    source["functions"]["f"] = {
        "inputs": [declare("a"), declare("b")],
        "outputs": ["y"],
        "code": [op("add", ["a", "b"])],
    }
    error = failure(source, optimize, p=zeros(2), q=zeros(3))
    assert [(place.function, place.name) for place in error.stack] == [("f", ""), ("main", "layer")]
    assert origins(error) == {"a": ["input 'q' axis 0"], "b": ["input 'p' axis 0"]}

    source["functions"]["f"]["inputs"] = [declare("a", shape=["n"]), declare("b", shape=["n"])]
    error = failure(source, optimize, p=zeros(2), q=zeros(3))
    assert error.code == "shape"
    assert origins(error) == {"a": ["input 'q' axis 0"], "b": ["input 'p' axis 0"]}


def test_a_failure_in_a_loop_is_traced_in_the_turn_that_failed(optimize: bool) -> None:
    code = [
        op("move", ["x"], "grown"),
        op("move", [0], "i"),
        {"label": "top"},
        op("concat", ["grown", "x"], "grown"),
        op("shape", ["grown"], "size"),
        op("strided_slice", ["table", [0], "size"], "rows"),
        op("add", ["grown", "rows"]),
        op("add", ["i", 1], "i"),
        op("less", ["i", 9], "more"),
        {"op": "branch", "args": ["more"], "then": "top", "else": "done"},
        {"label": "done"},
    ]
    source = program([declare("x", shape=["n"]), declare("table", shape=[None])], code)
    assert origins(failure(source, optimize, x=zeros(2), table=zeros(7))) == {
        "grown": ["4 * n = 8, where n is input 'x' axis 0"],
        "rows": ["input 'table' axis 0"],
    }


def test_a_bad_index_gives_its_value_position_and_range(optimize: bool) -> None:
    code = [op("reshape", ["table", [-1]], "flat"), op("gather", ["flat", "ids"])]
    source = program([declare("table", shape=["rows", "columns"]), declare("ids", "int64")], code)
    error = failure(source, optimize, table=zeros(2, 3), ids=np.array([[0, 1, 2], [3, 6, 0]]))
    assert error.code == "index"
    assert error.index == shapevm.BadIndex(value=6, position=(1, 1), lowest=-6, highest=5)
    assert error.summary == "index 6 is out of range for axis 0, which allows -6 to 5 (at position [1, 1] of 'ids')"
    assert error.operands[0].clashes[0].origin.startswith("rows * columns = 6, where rows is input 'table' axis 0")


@pytest.mark.parametrize(
    ("b", "message", "shown"),
    [
        (zeros(3, 4), "input 'b' axis 0 is 3, but 'n' is 2 from input 'a' axis 0", ["a", "b"]),
        (zeros(2, 5), "input 'b' axis 1 must be 4, not 5", ["b"]),
        (zeros(2), "input 'b' must have rank 2, not 1", ["b"]),
    ],
)
def test_an_input_that_is_not_as_declared_is_named(optimize: bool, b: Any, message: str, shown: list[str]) -> None:
    source = program([declare("a", shape=["n"]), declare("b", shape=["n", 4])], [op("neg", ["a"])])
    error = failure(source, optimize, a=zeros(2), b=b)
    assert (error.code, error.summary) == ("invalid_input", message)
    assert [operand.name for operand in error.operands] == shown


def test_names_in_an_error_are_safe_on_a_terminal(optimize: bool) -> None:
    name = "a\x1b[2J"
    code = [op("concat", [name, name], "t"), op("add", ["t", "b"])]
    error = failure(program([declare(name), declare("b")], code), optimize, **{name: zeros(2), "b": zeros(3)})
    assert "\x1b" not in str(error)
    assert error.operands[0].clashes[0].inputs == (name,)
