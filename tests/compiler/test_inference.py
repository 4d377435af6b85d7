"""Shapes are known without running, through calls, branches and loops, and `shapes` and `dump --dot` show them."""

import json
import re
import subprocess
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest

import shapevm
from support import ROOT, Json, command, declare, op, program


def branch(condition: str, then: Sequence[Json], otherwise: Sequence[Json] = ()) -> list[Json]:
    test = {"op": "branch", "args": [condition], "then": "then", "else": "else"}
    return [
        test,
        {"label": "then"},
        *then,
        {"op": "jump", "to": "end"},
        {"label": "else"},
        *otherwise,
        {"label": "end"},
    ]


def repeat(count: str | int, body: Sequence[Json], name: str = "i") -> list[Json]:
    return [
        op("move", [0], name),
        {"label": f"{name}_top"},
        op("less", [name, count], "more"),
        {"op": "branch", "args": ["more"], "then": f"{name}_body", "else": f"{name}_done"},
        {"label": f"{name}_body"},
        *body,
        op("add", [name, 1], name),
        {"op": "jump", "to": f"{name}_top"},
        {"label": f"{name}_done"},
    ]


def call(function: str, args: Sequence[str], out: str = "y") -> Json:
    return op("call", args, [out]) | {"function": function}


def with_function(source: Json, name: str, inputs: Sequence[Json], code: Sequence[Json]) -> Json:
    source["functions"][name] = {"inputs": list(inputs), "outputs": ["y"], "code": list(code)}
    return source


def shape_of(source: Json, optimize: bool, **given: Any) -> Any:
    return shapevm.load(source, optimize=optimize).shapes(given)["y"]


X = declare("x", shape=["n", 4])
FLAG = declare("flag", "bool", [])
COUNT = declare("count", "int64", [])
MISMATCH = op("add", ["x", [1.0, 2.0, 3.0]])


def test_shape_arithmetic_becomes_expressions(optimize: bool) -> None:
    code = [
        op("concat", ["cache", "x"], "all", axis=1),
        op("shape", ["all"], "size"),
        op("gather", ["size", [0, 1]], "leading"),
        op("concat", ["leading", [4, -1]], "target"),
        op("reshape", ["all", "target"]),
    ]
    source = program([declare("cache", shape=["batch", "past", 32]), declare("x", shape=["batch", "seq", 32])], code)
    assert shape_of(source, optimize) == ("batch", "past + seq", 4, 8)
    assert shape_of(source, optimize, cache=(2, 9, 32), x=(2, 3, 32)) == (2, 12, 4, 8)
    assert shape_of(source, optimize, x=(2, 3, 32)) == (2, "past + 3", 4, 8)
    with pytest.raises(shapevm.Error, match="'batch' is 2 from input 'cache' axis 0"):
        shape_of(source, optimize, cache=(2, 9, 32), x=(1, 3, 32))


def test_a_size_that_depends_on_data_keeps_the_rank(optimize: bool) -> None:
    assert shape_of(program([X], [op("nonzero", ["x"])]), optimize, x=(5, 4)) == (2, None)


def test_a_reshape_gives_a_rank_to_a_tensor_without_one(optimize: bool) -> None:
    source = program([declare("x")], [op("reshape", ["x", [-1, 4]], "t"), op("transpose", ["t"])])
    assert shape_of(source, optimize) == (4, None)


@pytest.mark.parametrize(
    ("instruction", "rank"),
    [
        (op("reduce_sum", ["x", "axes"], keepdims=True), 2),
        (op("reduce_max", ["x", "axes"]), 1),
        (op("expand_dims", ["x", "axes"]), 3),
        (op("strided_slice", ["x", [0], [1], "axes"]), 2),
    ],
)
def test_axes_given_at_run_time_keep_the_rank(optimize: bool, instruction: Json, rank: int) -> None:
    assert shape_of(program([X, declare("axes", "int64", [1])], [instruction]), optimize) == (None,) * rank


def test_branches_keep_what_their_arms_agree_on(optimize: bool) -> None:
    doubled = op("concat", ["x", "x"], axis=1)
    source = program([X, FLAG], branch("flag", [doubled], [op("neg", ["x"])]))
    assert shape_of(source, optimize) == ("n", None)
    assert shape_of(source, optimize, x=(3, 4), flag=np.array(True)) == (3, 8)
    assert shape_of(program([X, FLAG], branch("flag", [doubled], [op("reduce_sum", ["x"])])), optimize) is None


def test_loops_widen_only_what_they_change(optimize: bool) -> None:
    grow = [op("concat", ["y", "x"])]
    source = program([X, COUNT], [op("move", ["x"]), *repeat("count", repeat(2, grow, "j"))])
    assert shape_of(source, optimize) == (None, 4)
    assert shape_of(source, optimize, x=(3, 4), count=np.array(5)) == (33, 4)
    assert shape_of(source, optimize, x=(3, 4), count=np.array(10**15)) == (None, 4)


def test_a_loop_that_may_end_after_a_known_turn_covers_that_turn(optimize: bool) -> None:
    at_most_once = [op("cast", ["flag"], "count", dtype="int64"), *repeat("count", [op("concat", ["y", "x"])])]
    assert shape_of(program([X, FLAG], [op("move", ["x"]), *at_most_once]), optimize, x=(3, 4)) == (None, 4)


def test_a_change_that_takes_several_turns_to_arrive_is_seen(optimize: bool) -> None:
    start = [op("move", ["x"], name) for name in "yab"]
    turn = [op("move", ["a"]), op("move", ["b"], "a"), op("concat", ["b", "b"], "b", axis=1)]
    assert shape_of(program([X, COUNT], start + repeat("count", turn)), optimize) == ("n", None)


def test_sequences_carry_the_sizes_that_their_items_share(optimize: bool) -> None:
    def collected(item: str, last: Json) -> Json:
        turn = [op("concat", ["grown", "x"], "grown"), op("sequence_insert", ["list", item], "list")]
        start = [op("sequence_empty", [], "list"), op("move", ["x"], "grown")]
        return program([X, COUNT], [*start, *repeat("count", turn), last])

    assert shape_of(collected("x", op("sequence_stack", ["list"])), optimize) == (None, "n", 4)
    assert shape_of(collected("grown", op("sequence_at", ["list", 0])), optimize) == (None, 4)
    assert shape_of(collected("grown", op("sequence_concat", ["list"])), optimize, x=(3, 4)) == (None, 4)


def test_each_call_has_its_own_shapes_and_recursion_ends(optimize: bool) -> None:
    source = program([X], [call("twice", ["x"], "t"), op("transpose", ["t"], "t"), call("twice", ["t"])])
    assert shape_of(with_function(source, "twice", [declare("a")], [op("concat", ["a", "a"])]), optimize) == (
        8,
        "2 * n",
    )

    deeper = [op("sub", ["count", 1], "count"), op("concat", ["x", "x"], "x"), call("main", ["x", "count"])]
    source = program([X, COUNT], [op("greater", ["count", 0], "go"), *branch("go", deeper, [op("move", ["x"])])])
    assert shape_of(source, optimize) is None
    assert shape_of(source, optimize, x=(1, 4), count=np.array(3)) == (8, 4)


@pytest.mark.parametrize(
    "code",
    [
        [MISMATCH],
        [*branch("flag", [op("neg", ["x"], "x")]), MISMATCH],
        [*repeat("count", [op("concat", ["x", "x"], "x")]), MISMATCH],
        [op("move", ["x"]), *repeat(3, [MISMATCH])],
        [call("f", ["x"])],
    ],
)
def test_a_check_that_fails_in_every_run_is_an_error_at_load(optimize: bool, code: list[Json]) -> None:
    source = with_function(program([X, FLAG, COUNT], code), "f", [declare("x")], [MISMATCH])
    with pytest.raises(shapevm.Error, match=r"cannot broadcast axis -1: 4 against 3(.|\n)*float32\[\?, 4\]"):
        shapevm.load(source, optimize=optimize)


@pytest.mark.parametrize(
    "code",
    [
        branch("flag", [MISMATCH]),
        branch("flag", [call("f", ["x"])]),
        [*branch("flag", [], [{"op": "return"}]), MISMATCH],
        repeat("count", [MISMATCH]),
        [*branch("flag", [op("reshape", ["x", [8]], "t")]), op("reshape", ["x", [3, 4]])],
    ],
)
def test_a_check_that_some_run_avoids_is_not(optimize: bool, code: list[Json]) -> None:
    source = with_function(program([X, FLAG, COUNT], [op("move", ["x"]), *code]), "f", [X], [MISMATCH])
    x = np.ones((3, 4), "float32")
    outputs = shapevm.load(source, optimize=optimize).run({"x": x, "flag": np.array(False), "count": np.array(0)})
    np.testing.assert_array_equal(outputs["y"], x)


def test_a_hint_predicts_but_never_refuses(optimize: bool) -> None:
    hinted = [{"name": name, "dtype": "float32", "shape": [{"hint": "n"}]} for name in "ab"]
    assert shape_of(program(hinted, [op("add", ["a", "b"])]), optimize) == ("n",)
    source = program(hinted, [op("reshape", ["a", [2]], "t"), op("reshape", ["b", [3]])])
    outputs = shapevm.load(source, optimize=optimize).run({"a": np.ones(2, "float32"), "b": np.ones(3, "float32")})
    assert outputs["y"].shape == (3,)


def test_deep_calls_and_nested_loops_load(optimize: bool) -> None:
    source = program([X], [call("f0", ["x"])])
    for depth in range(2000):
        with_function(source, f"f{depth}", [declare("x")], [call(f"f{depth + 1}", ["x"])])
    assert shape_of(with_function(source, "f2000", [declare("x")], [op("neg", ["x"])]), optimize) == ("n", 4)

    body = [op("concat", ["y", "x"])]
    for depth in range(60):
        body = repeat("count", body, f"i{depth}")
    loaded = shapevm.load(program([X, COUNT], [op("move", ["x"]), *body]), optimize=optimize)
    assert loaded.run({"x": np.ones((1, 4), "float32"), "count": np.array(1)})["y"].shape == (2, 4)


def test_a_loop_too_slow_to_settle_has_unknown_shapes_and_still_runs(optimize: bool) -> None:
    names = [f"r{i}" for i in range(300)]
    turn = [op("move", [later], earlier) for earlier, later in pairwise(["y", *names])]
    turn.append(op("concat", [names[-1], "x"], names[-1]))
    code = [*(op("move", ["x"], name) for name in ["y", *names]), *repeat("count", turn)]
    loaded = shapevm.load(program([X, COUNT], code), optimize=optimize)
    assert loaded.outputs == (shapevm.ValueInfo("y", "float32", None),)
    assert "y = move" in loaded.shape_report()
    assert loaded.run({"x": np.ones((1, 4), "float32"), "count": np.array(302)})["y"].shape == (3, 4)


def test_the_transcripts_in_the_manual_are_true(tmp_path: Path) -> None:
    page = (ROOT / "docs" / "shapes.md").read_text()
    (tmp_path / "decode.json").write_text(re.findall(r"```json\n(.*?)```", page, re.DOTALL)[0])
    transcripts = re.findall(r"```console\n\$ shapevm (.*?)\n(.*?)```", page, re.DOTALL)
    assert len(transcripts) >= 2
    for arguments, expected in transcripts:
        done = command(*arguments.split(), status=int(expected.startswith("error")), cwd=tmp_path)
        assert done.stdout + done.stderr == expected


def test_the_drawing_shows_shapes_and_fused_groups_and_keeps_names_as_text(tmp_path: Path) -> None:
    name = 'a"\\N&amp;<b>'
    source = program([declare(name, shape=["n", 4])], [op("exp", [name], "t"), op("neg", ["t"])])
    (tmp_path / "p.json").write_text(json.dumps(source))
    drawing = command("dump", tmp_path / "p.json", "--dot").stdout
    svg = subprocess.run(["dot", "-Tsvg"], input=drawing, capture_output=True, text=True, check=True).stdout
    texts = [element.text or "" for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]
    assert name in texts
    assert texts.count("float32[n, 4]") == 3
    assert sum(text.startswith("fused") for text in texts) == 1


ROWS = [op("shape", ["x"], "s"), op("gather", ["s", [0]], "a")]
WRAPPING = {
    "a product": ("int32", [op("abs", ["n"], "a"), op("mul", ["a", 2**30], "w")], 3),
    "a sum": ("int64", [op("max", ["n", 0], "a"), op("add", ["a", 2**62], "w")], 2**62),
    "a square": ("int64", [op("mul", ["n", "n"], "w")], 3_037_000_500),
    "a negation": ("int32", [op("min", ["n", 0], "a"), op("neg", ["a"], "w")], -(2**31)),
    "a magnitude": ("int64", [op("abs", ["n"], "w")], -(2**63)),
    "a cast": ("int64", [op("max", ["n", 0], "a"), op("cast", ["a"], "w", dtype="int32")], 2**31),
    "a size": ("int8", [*ROWS, op("mul", ["a", 2**62], "w")], 0),
    "a cube of a size": ("int8", [*ROWS, op("mul", ["a", "a"], "b"), op("mul", ["a", "b"], "w")], 0),
    "a cast size": ("int8", [*ROWS, op("cast", ["a"], "b", dtype="int32"), op("mul", ["b", 2**30], "w")], 0),
}


@pytest.mark.parametrize("kind", WRAPPING)
def test_a_value_that_can_wrap_is_not_taken_to_be_positive(optimize: bool, kind: str) -> None:
    dtype, code, n = WRAPPING[kind]
    length = [op("less", ["w", 0], "wrapped"), op("cast", ["wrapped"], "c", dtype="int64"), op("add", ["c", 1], "c")]
    results = [op("broadcast_to", [1.0, "c"], "y"), op("reshape", ["y", [2]], "pair")]
    feed = {"x": np.zeros((2**21 + 3, 4), np.float32), "n": np.array([n], dtype)}
    for count in (1, 2):
        source = program([X, declare("n", dtype, [1])], code + length + results[:count], ["y", "pair"][:count])
        loaded = shapevm.load(source, optimize=optimize)
        assert loaded.run(feed)["y"].shape == (2,)
        assert loaded.outputs[0].shape != (1,)
        assert loaded.shapes(feed)["y"] != (1,)
