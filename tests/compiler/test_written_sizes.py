"""Dimension expressions that a program writes: in declared shapes, and as operands."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import shapevm
from support import ROOT, Json, assert_same, command, declare, op, program


def dims(sizes: Any) -> Json:
    return {"dims": sizes}


def accepted(shapes: list[list[Any]], optimize: bool, limit: int = 5) -> set[tuple[int, ...]]:
    """The lengths for which a program that only declares these vectors runs."""
    names = "abc"[: len(shapes)]
    source = program([declare(name, shape=shape) for name, shape in zip(names, shapes, strict=True)], [], ["a"])
    loaded, passed = shapevm.load(source, optimize=optimize, threads=1), set()
    for lengths in itertools.product(range(limit), repeat=len(names)):
        try:
            loaded.run({name: np.zeros(length, np.float32) for name, length in zip(names, lengths, strict=True)})
            passed.add(lengths)
        except shapevm.Error as error:
            assert error.code == "invalid_input"
    return passed


@pytest.mark.parametrize(
    ("sizes", "rule"),
    [
        (["n", "n + 1"], lambda a, b: b == a + 1),
        (["2 * n", "n"], lambda a, b: a == 2 * b),
        (["n - 1", "n"], lambda a, b: a == b - 1),
        (["3", "1 + 1"], lambda a, b: (a, b) == (3, 2)),
        (["?", "?"], lambda a, b: True),
        (["m + 1", "m + 1"], lambda a, b: a == b),
        (["two words", "two words"], lambda a, b: a == b),
        (["n", "n +"], lambda a, b: True),
        ([{"hint": "n"}, "n + 1"], lambda a, b: True),
        (["n", {"hint": "n + 1"}], lambda a, b: True),
        (["n", "m", "broadcast(n, m) + 2"], lambda a, b, c: (a == b or 1 in (a, b)) and c == (b if a == 1 else a) + 2),
    ],
)
def test_a_declared_string_is_checked_as_what_it_is(sizes: list[Any], rule: Any, optimize: bool) -> None:
    wanted = {lengths for lengths in itertools.product(range(5), repeat=len(sizes)) if rule(*lengths)}
    assert accepted([[size] for size in sizes], optimize) == wanted


def test_a_declared_expression_is_explained_and_inferred() -> None:
    source = program([declare("b", shape=["n + 1"]), declare("a", shape=["n"])], [op("concat", ["a", "b"])])
    loaded = shapevm.load(source)
    assert loaded.shapes() == {"y": ("2 * n + 1",)}
    with pytest.raises(shapevm.Error, match=r"input 'b' axis 0 is 7, but 'n \+ 1' is 3"):
        loaded.run({"a": [0, 0], "b": [0] * 7})
    with pytest.raises(shapevm.Error, match="write null"):
        shapevm.load(program([declare("y", shape=["-1"])], []))


@pytest.mark.parametrize("requirement", ["broadcast(n, m) != 7", "max(broadcast(n, m), 1) > 0", "1 or broadcast(n, m)"])
def test_a_clashing_broadcast_fails_wherever_it_stands(requirement: str, optimize: bool) -> None:
    inputs = [declare("a", shape=["n"]), declare("b", shape=["m"])]
    required = program(inputs, [], ["a"])
    required["functions"]["main"]["requires"] = [requirement]
    for source in (required, program(inputs, [op("move", [dims(requirement)])])):
        loaded = shapevm.load(source, optimize=optimize)
        loaded.run({"a": [0], "b": [0] * 4})
        with pytest.raises(shapevm.Error, match="cannot broadcast 3 against 4"):
            loaded.run({"a": [0] * 3, "b": [0] * 4})


def test_sizes_come_from_symbols_registers_and_constants(isa: str, optimize: bool) -> None:
    inputs = [declare("x", shape=["n", "m"]), declare("k", "int32", [1])]
    code = [
        op("reduce_sum", ["k"], "total"),
        op("argmax", [[1.0, 5.0, 2.0]], "found"),
        op("reshape", ["x", dims(["k", -1])], "y"),
        op("move", [dims(["n + 1", "m // two", "total * found", 7])], "sizes"),
        op("move", [dims("n * m")], "count"),
        op("move", [dims([])], "none"),
    ]
    constants = {"two": {"dtype": "int64", "shape": [], "data": [2]}}
    source = program(inputs, code, ["y", "sizes", "count", "none"], constants=constants)
    loaded = shapevm.load(source, isa=isa, optimize=optimize)
    for n, m, k in [(2, 6, 3), (4, 5, 2)]:
        x = np.arange(n * m, dtype=np.float32).reshape(n, m)
        outputs = loaded.run({"x": x, "k": [k]})
        for name, want in {"y": x.reshape(k, -1), "sizes": [n + 1, m // 2, k, 7], "count": n * m}.items():
            assert_same(outputs[name], want)
        assert_same(outputs["none"], np.zeros(0, np.int64))


def test_a_symbol_keeps_its_value_when_its_input_changes_until_a_register_hides_it(optimize: bool) -> None:
    code = [
        {"label": "top"},
        op("concat", ["x", "z"], "x"),
        op("add", [dims("m"), 1], "m"),
        op("less", [dims("m"), dims("n + 3")], "more"),
        {"op": "branch", "args": ["more"], "then": "top", "else": "end"},
        {"label": "end"},
        op("move", [dims(["n", "m"])]),
    ]
    source = program([declare("x", shape=["n"]), declare("z", shape=["m"])], code, ["x", "y"])
    outputs = shapevm.load(source, optimize=optimize).run({"x": [0, 0], "z": [1]})
    assert outputs["x"].tolist() == [0, 0, 1, 1, 1, 1] and outputs["y"].tolist() == [2, 5]


def test_a_callee_has_its_own_symbols(optimize: bool) -> None:
    code = [op("concat", ["x", "x"], "both"), {"op": "call", "function": "f", "args": ["both", dims("n")], "out": "y"}]
    source = program([declare("x", shape=["n"])], code)
    inputs = [declare("x", shape=["n"]), declare("rows", "int64", [])]
    source["functions"]["f"] = {"inputs": inputs, "outputs": ["y"], "code": [op("move", [dims(["rows", "n"])])]}
    assert shapevm.load(source, optimize=optimize).run({"x": [0] * 3})["y"].tolist() == [3, 6]


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        (dims(["beems", -1]), "no dimension or register 'beems' .did you mean 'beams'"),
        (dims(["x"]), "'x' holds float32"),
        (dims(["n +"]), "column 4"),
        (dims([1.5]), "integer"),
        (dims(["later"]), "before it is set"),
        (dims(["pair"]), "'pair' must have one element to serve as a size, not 2"),
        (dims(["beams * 9223372036854775807"]), "overflows"),
        (["beams", -1], '"dims"'),
        ("n", "is a dimension"),
    ],
)
def test_a_bad_size_is_refused_with_its_cause(operand: Any, message: str) -> None:
    inputs = [declare("x", shape=["n"]), declare("beams", "int64", []), declare("pair", "int64", [None])]
    source = program(inputs, [op("reshape", ["x", operand]), op("move", [1], "later")])
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(source).run({"x": [0] * 6, "beams": 2, "pair": [1, 2]})


def test_an_error_traces_a_size_through_the_operand(optimize: bool) -> None:
    source = program([declare("x", shape=["n"]), declare("k", "int64", [])], [op("reshape", ["x", dims(["k", 2])])])
    with pytest.raises(shapevm.Error, match="the value of input 'k'") as caught:
        shapevm.load(source, optimize=optimize).run({"x": [0] * 6, "k": 4})
    assert caught.value.stack[0].text == "y = reshape(x, [k, 2])"


def test_a_default_may_be_a_literal_and_all_of_it_survives_saving(tmp_path: Path) -> None:
    inputs = [declare("x") | {"default": [[1, 2], [3, 4]]}, declare("k", "int8", []) | {"default": 4}]
    code = [op("reshape", ["x", dims(["k", -1])], "k.default"), op("move", ["k.default"])]
    shapevm.load(program(inputs, code)).save(tmp_path / "p.json")
    assert '{"dims": ["k", -1]}' in (tmp_path / "p.json").read_text()
    assert_same(shapevm.load(tmp_path / "p.json").run()["y"], np.float32([[1], [2], [3], [4]]))
    with pytest.raises(shapevm.Error, match="int8 cannot hold 300"):
        shapevm.load(program([declare("y", "int8") | {"default": 300}], []))


@pytest.mark.parametrize("beams", [1, 3, 7])
def test_the_beam_search_example(beams: int, optimize: bool) -> None:
    table = np.random.default_rng(beams).dirichlet(np.ones(5), 5).astype(np.float32)
    best = [(0.0, [0])]
    for _ in range(3):
        longer = [(score + np.log(table[path[-1], t]), [*path, t]) for score, path in best for t in range(5)]
        best = sorted(longer, key=lambda beam: -beam[0])[:beams]
    loaded = shapevm.load(ROOT / "examples/beam_search.json", optimize=optimize)
    outputs = loaded.run({"table": table, "beams": beams, "steps": 3})
    assert_same(outputs["scores"], np.float32([score for score, _ in best]), rtol=1e-5)
    paths = outputs["tokens"]
    assert_same(np.log(table[paths[:, :-1], paths[:, 1:]]).sum(1), outputs["scores"], rtol=1e-5)


def test_a_bound_prints_as_one_and_its_constant_is_named(tmp_path: Path) -> None:
    code = [op("strided_slice", ["positions", [0], dims(["seq"])], "used"), op("concat", ["x", "used"], axis=1)]
    constants = {"positions": {"dtype": "float32", "shape": [8, 1], "data": [0] * 8}}
    (tmp_path / "p.json").write_text(json.dumps(program([declare("x", shape=["seq", 2])], code, constants=constants)))
    assert "seq <= 8  for concat at main:1" in command("shapes", tmp_path / "p.json").stdout
    with pytest.raises(shapevm.Error, match="is 8, from constant 'positions' axis 0"):
        shapevm.load(tmp_path / "p.json").run({"x": np.zeros((9, 2), np.float32)})


@pytest.mark.parametrize(
    ("instruction", "advice"),
    [
        (op("sum", ["x"]), "'reduce_sum'"),
        (op("unsqueeze", ["x", 0]), "'expand_dims'"),
        (op("ReduceMean", ["x"]), "'reduce_mean'"),
        (op("torch.cat", ["x"]), "'concat'"),
        (op("TopK", ["x"]), "'top_k'"),
        (op("clamp", ["x"]), "min(max(x, low), high)"),
        (op("sofmax", ["x"]), "'softmax'"),
        (op("softmax", ["x"], dim=0), "did you mean 'axis'"),
        (op("reduce_sum", ["x"], axis=0), "'axes' is an operand, args[1]"),
    ],
)
def test_other_libraries_names_lead_to_ours(instruction: Json, advice: str) -> None:
    with pytest.raises(shapevm.Error) as caught:
        shapevm.load(program([declare("x")], [instruction]))
    assert advice in str(caught.value)


def test_a_failed_assert_has_a_code_of_its_own() -> None:
    with pytest.raises(shapevm.Error) as caught:
        shapevm.load(program([declare("y", "bool")], [op("assert", ["y"], [])])).run({"y": False})
    assert caught.value.code == "assertion"
