"""What the verifier refuses and accepts, and that inlining and hoisting change no result."""

import json
import random
import re
from typing import Any

import numpy as np
import pytest

import shapevm
from support import Json, assert_same, declare, op, program


def label(name: str) -> Json:
    return {"label": name}


def jump(to: str) -> Json:
    return {"op": "jump", "to": to}


def branch(condition: str, then: str, otherwise: str) -> Json:
    return {"op": "branch", "args": [condition], "then": then, "else": otherwise}


def call(function: str, args: list[Any], out: Any = "y") -> Json:
    return {"op": "call", "function": function, "args": args, "out": out}


def only_if(condition: str, name: str, *code: Json) -> list[Json]:
    return [branch(condition, name, f"{name} end"), label(name), *code, label(f"{name} end")]


def repeat(count: Any, name: str, *code: Json) -> list[Json]:
    """`for name in range(count)`"""
    test = [op("move", [0], name), label(name), op("less", [name, count], f"{name}?")]
    return test + only_if(f"{name}?", f"{name} body", *code, op("add", [name, 1], name), jump(name))


RETURN = {"op": "return"}
SCALE = {
    "inputs": [declare("a", "float64"), declare("by", "float64") | {"default": "two"}],
    "outputs": ["b"],
    "code": [op("mul", ["a", "by"], "b")],
}


def with_code(*code: Json, **main: Any) -> Json:
    inputs = [declare("x", shape=["length"]), declare("n", "int64"), declare("c", "bool")]
    source = program(inputs, code, constants={"two": {"dtype": "float64", "shape": [], "data": [2]}})
    source["functions"]["main"] |= main
    source["functions"]["scale"] = SCALE
    return source


def run(source: Json, optimize: bool, n: int = 3, c: bool = True) -> Any:
    return shapevm.load(source, optimize=optimize).run({"x": np.float32([1, 2]), "n": np.int64(n), "c": np.bool_(c)})[
        "y"
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (with_code(op("sofmax", ["x"])), "unknown operator 'sofmax' (did you mean 'softmax'?)"),
        (with_code(op("softmax", ["x"], axes=1)), "(did you mean 'axis'?)"),
        (with_code(op("add", ["x"])), "y = add(x)"),
        (with_code(op("add", ["x", "n"])), "int64"),
        (with_code(op("add", ["n", 0.5])), "int64 cannot hold 0.5"),
        (with_code(op("neg", ["x"], "value"), op("neg", ["valeu"])), "'valeu' is never set (did you mean 'value'?)"),
        (with_code(op("add", ["x", "-inf"])), '{"literal": "-inf"}'),
        (with_code(), "'y' is never set"),
        (with_code(op("neg", ["y"])), "reads 'y' before it is set"),
        (with_code(*only_if("c", "a", op("neg", ["x"]))), "some path reads 'y' before it is set"),
        (with_code(op("neg", ["x"]), *only_if("c", "a", op("neg", ["n"]))), "on one path to here"),
        (with_code(*repeat("n", "i", op("neg", ["x"]), op("move", ["n"], "x")), op("move", [0])), "int64 on another"),
        (with_code(*only_if("c", "a", op("neg", ["x"]), RETURN), op("neg", ["n"])), "at another return"),
        (with_code(op("neg", ["x"], "two")), "'two' is a constant"),
        (with_code(op("broadcast_tensors", ["x", "x"], ["y", "y"])), "'y' stands twice"),
        (with_code(op("move", ["x", "x"])), "'move' takes 1 operand, not 2"),
        (with_code(op("move", [None])), "cannot be null"),
        (with_code(label("top"), jump("tpo")), "unknown label 'tpo' (did you mean 'top'?)"),
        (with_code(label("a"), label("a")), "the label 'a' is defined twice"),
        (with_code(op("neg", ["x"]), *only_if("n", "a")), "must be bool, not int64"),
        (with_code(call("scales", [1])), "unknown function 'scales' (did you mean 'scale'?)"),
        (with_code(call("scale", ["x"])), "input 'a' of 'scale' must be float64, not float32"),
        (with_code(call("scale", [])), "input 'a' of 'scale' is missing"),
        (with_code(call("scale", [1, 2, 3])), "'scale' takes 2 inputs, not 3"),
        (with_code(call("scale", [1], ["y", "z"])), "'scale' has 1 output, not 2"),
        (with_code({"op": "alloc", "args": ["x"], "dtype": "bool", "out": "y"}), "must be int64, not float32"),
        (with_code(op("kernel", ["x"]) | {"of": "neg"}), "reads 'y' before it is set"),
        (
            with_code(op("move", ["n"]), op("kernel", ["x"]) | {"of": "neg"}),
            "writes float32, but its output 'y' is int64",
        ),
        (with_code(op("shape_func", ["x"]) | {"of": "move"}), "'move' is not an operator"),
        (with_code(op("shape_func", []) | {"of": "sequence_empty"}), "works on sequences"),
        (with_code(requires=["lenght > 0"]), "unknown dimension 'lenght' (did you mean 'length'?)"),
        (with_code(requires=["length = 2"]), "expected '=='"),
        (with_code(inputs=[declare("y"), declare("y")]), "two inputs are named 'y'"),
        (with_code(inputs=[declare("y") | {"default": "two"}]), "is float32, but its default 'two' is float64"),
        (with_code(inputs=[declare("y") | {"default": "three"}]), "unknown constant 'three'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_program_is_refused_at_load(source: Json, message: str) -> None:
    with pytest.raises(shapevm.Error, match=re.escape(message)) as caught:
        shapevm.load(source)
    assert caught.value.code == "invalid_program"


def test_a_refusal_gives_the_line_and_the_instruction() -> None:
    text = json.dumps(with_code(label("a"), op("nge", ["x"]))).replace('{"op": "nge"', '\n\n{"op": "nge"')
    with pytest.raises(shapevm.Error, match=r"line 3: .*\n  at main:1  y = nge\(x\)"):
        shapevm.load(text.encode())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ([op("add", [1, 0.5])], np.float32(1.5)),
        ([op("where", ["c", 1, 2])], np.int64(1)),
        ([op("min", ["x", {"literal": "-inf"}])], np.float32([-np.inf, -np.inf])),
        ([call("scale", [0.1])], np.float64(0.2)),
        ([call("scale", [3, None])], np.float64(6)),
        ([op("neg", ["x"]), op("cast", ["y"], dtype="int8")], np.int8([-1, -2])),
        ([op("neg", ["x"]), *only_if("c", "a", op("move", [1])), op("neg", ["n"])], np.int64(-3)),
        ([jump("b"), label("a"), op("neg", ["t"]), RETURN, label("b"), op("move", [4], "t"), jump("a")], np.int64(-4)),
    ],
)
def test_literals_and_registers_get_their_dtypes(code: list[Json], expected: Any, optimize: bool) -> None:
    assert_same(run(with_code(*code), optimize), expected)


def test_mutual_recursion_is_typed_from_its_base_case(optimize: bool) -> None:
    source = with_code(call("odd", ["n"]))
    source["functions"]["odd"] = {
        "inputs": [declare("n", "int64")],
        "outputs": ["y"],
        "code": [call("even", ["n"]), op("not", ["y"])],
    }
    source["functions"]["even"] = source["functions"]["odd"] | {
        "code": [op("equal", ["n", 0]), branch("y", "end", "on"), label("on"), op("sub", ["n", 1], "n")]
        + [call("odd", ["n"]), label("end")]
    }
    assert [run(source, optimize, n).item() for n in range(4)] == [False, True, False, True]


def is_consistent(code: list[Json]) -> bool:
    """Tries every path, by searching all pairs of a position and the registers' dtypes."""
    places = {entry["label"]: at for at, entry in enumerate(code) if "label" in entry}
    seen: set[tuple[int, frozenset[tuple[str, str]]]] = set()
    pending = [(0, frozenset({"x": "float32", "n": "int64", "c": "bool"}.items()))]
    reads: dict[int, set[str | None]] = {}
    while pending:
        at, state = pending.pop()
        if (at, state) in seen:
            continue
        seen.add((at, state))
        entry, dtypes = code[at] if at < len(code) else op("move", ["y"]), dict(state)
        if entry.get("op") == "move":
            reads.setdefault(at, set()).add(dtypes.get(entry["args"][0]))
            dtypes[entry["out"]] = dtypes.get(entry["args"][0], "unset")
        targets = [places[entry[key]] for key in ("to", "then", "else") if key in entry]
        pending += [(to, frozenset(dtypes.items())) for to in targets or [at + 1] if to <= len(code)]
    return all(len(found) == 1 and None not in found for found in reads.values())


def test_the_verifier_agrees_with_a_search_of_all_paths() -> None:
    generator = random.Random(1)
    accepted = 0
    for _ in range(2000):
        code = [op("move", [generator.choice("xxnyab")], generator.choice("yyab")) for _ in range(4)]
        code += [label(name) for name in "pqr"] + [branch("c", *generator.sample("pqr", 2)) for _ in range(2)]
        code += [op("move", ["x"], name) for name in "yab"] + [jump(generator.choice("pqr"))] * generator.randrange(2)
        generator.shuffle(code)
        try:
            shapevm.load(with_code(*code), isa="portable")
            assert is_consistent(code), code
            accepted += 1
        except shapevm.Error as error:
            assert not is_consistent(code), (code, error)
    assert 200 < accepted < 1800


def test_many_registers_are_followed_across_many_branches() -> None:
    def source(skipped: int) -> Json:
        code = [op("move", ["x"], f"r{i}") for i in range(200) if i != skipped]
        code += [entry for i in range(200) for entry in only_if("c", f"b{i}", op("neg", ["x"], f"r{i}"))]
        return with_code(*code, op("concat", [f"r{i}" for i in range(200)]))

    assert run(source(-1), True).tolist() == [-1, -2] * 200
    with pytest.raises(shapevm.Error, match="reads 'r137' before it is set"):
        shapevm.load(source(137))


def test_invariant_work_runs_once() -> None:
    body = [op("cumsum", ["x", 0], "sums"), op("add", ["y", "sums"])]
    loaded = shapevm.load(with_code(op("move", ["x"]), *repeat("n", "i", *body)))
    assert loaded.run({"x": np.float32([1, 2]), "n": np.int64(100), "c": np.bool_(True)})["y"].tolist() == [101, 302]
    assert loaded.stats.kernel_calls < 110


def test_hoisted_work_is_redone_when_an_outer_loop_changes_its_operand(optimize: bool) -> None:
    inner = repeat("n", "j", op("mul", ["x", "x"], "squares"), op("add", ["y", "squares"]))
    source = with_code(op("mul", ["x", 0]), *repeat(2, "i", *inner, op("add", ["x", 1], "x")))
    assert run(source, optimize).tolist() == [3 * (1 + 4), 3 * (4 + 9)]


def test_a_hoisted_check_fires_only_on_a_path_that_is_taken(optimize: bool) -> None:
    source = with_code(op("move", ["x"]), *repeat("n", "i", *only_if("c", "a", op("add", ["x", [1, 2, 3]], "bad"))))
    assert run(source, optimize, n=0).tolist() == run(source, optimize, c=False).tolist() == [1, 2]
    with pytest.raises(shapevm.Error, match=r"bad = add\(x, \[1, 2, 3\]\)"):
        run(source, optimize)


def test_an_inlined_function_keeps_its_entry_checks_and_its_early_return(optimize: bool) -> None:
    source = with_code(call("f", ["x", "c"], ["y", "x"]), op("sub", ["y", "x"]))
    source["functions"]["f"] = {
        "inputs": [declare("a", shape=["m"]), declare("c", "bool")],
        "outputs": ["b", "a"],
        "code": [op("neg", ["a"], "b"), *only_if("c", "early", RETURN), op("add", ["a", 1], "a")],
    }
    assert (run(source, optimize).tolist(), run(source, optimize, c=False).tolist()) == ([-2, -4], [-3, -5])
    source["functions"]["f"]["requires"] = ["m > 2"]
    with pytest.raises(shapevm.Error, match=r"(?s)m > 2.*main:0"):
        run(source, optimize)
