"""Strings, optionals and maps in JSON programs, against Python's own."""

import pickle
import random
import re

import numpy as np
import pytest

import shapevm
from support import declare, op, program

WORDS = np.array([["naïve", "", "b\0c"], ["Ωmega", "a b", "x" * 300]], object)


def strings(values):
    return {"dtype": "string", "shape": list(np.shape(values)), "data": np.ravel(np.array(values, object)).tolist()}


def run(name, *args, **attrs):
    """One instruction every way. Arrays are inputs, and the rest literals."""
    inputs = {f"x{i}": x for i, x in enumerate(args) if isinstance(x, np.ndarray)}
    code = [op(name, [f"x{i}" if f"x{i}" in inputs else x for i, x in enumerate(args)], **attrs)]
    declared = [
        declare(key, "string" if x.dtype == object else x.dtype.name, [None] * x.ndim) for key, x in inputs.items()
    ]
    first, *others = (
        shapevm.load(program(declared, code), isa=isa, optimize=optimize, threads=1).run(inputs)["y"].tolist()
        for isa in shapevm.available_isas()
        for optimize in (False, True)
    )
    assert all(other == first for other in others)
    return first


def texts(*values):
    return np.array(values, object)


def test_strings_move_like_numbers():
    assert run("transpose", WORDS) == WORDS.T.tolist()
    assert run("concat", WORDS, WORDS[:, :1], axis=1) == np.hstack([WORDS, WORDS[:, :1]]).tolist()
    assert run("gather", WORDS, [2, 0], axis=1) == WORDS[:, [2, 0]].tolist()
    assert run("tile", WORDS, [2, 1]) == np.tile(WORDS, [2, 1]).tolist()
    assert run("pad", WORDS[0], [1, 0]) == ["", *WORDS[0]]
    assert run("where", np.array([True, False, True]), WORDS, WORDS[1]) == [["naïve", "a b", "b\0c"], list(WORDS[1])]
    assert run("not_equal", WORDS, WORDS[1].copy()) == [[True] * 3, [False] * 3]


def test_numbers_to_text_and_back():
    assert run("to_string", np.array([0.5, -1e20, np.nan, -np.inf], np.float32)) == ["0.5", "-1e+20", "NaN", "-INF"]
    assert run("to_string", np.array([2**64 - 1], np.uint64)) == [str(2**64 - 1)]
    assert run("cast", texts("1e3", " +2.5 ", "-INF", "1e99"), dtype="float32") == [1000, 2.5, -np.inf, np.inf]
    assert run("cast", texts(str(2**63 - 1), "+7", "-100.9"), dtype="int64") == [2**63 - 1, 7, -100]
    for bad in ("", "1x", "1\0", str(2**63), "nan"):
        with pytest.raises(shapevm.Error, match="position 1 is not a number"):
            run("cast", texts("1", bad), dtype="int64")


def test_concat_and_case():
    assert run("string_concat", WORDS[:, None], WORDS[0, :, None]) == (WORDS[:, None] + WORDS[0, :, None]).tolist()
    assert run("string_upper", WORDS[:, 0]) == ["NAÏVE", "ΩMEGA"]
    assert run("string_lower", texts("ÀΩЖ𐐀")) == ["àωж𐐨"]
    with pytest.raises(shapevm.Error, match="cannot broadcast"):
        run("string_concat", WORDS, WORDS[:, 0])
    with pytest.raises(shapevm.Error, match="position 0 is not valid UTF-8"):
        run("string_lower", texts(b"\xed\xa0\x80"))


@pytest.mark.parametrize("delimiter", ["", " ", "ab"])
@pytest.mark.parametrize("most", [-1, 0, 2])
def test_split_is_that_of_python(delimiter, most):
    rng = random.Random(0)
    x = texts(*("".join(rng.choices("ab \t", k=rng.randint(0, 12))) for _ in range(200)))
    parts = [text.split(delimiter or None, most) for text in x]
    width = max(map(len, parts))
    assert run("string_split", x, delimiter=delimiter, max_splits=most) == [p + [""] * (width - len(p)) for p in parts]
    assert run("string_split_count", x, delimiter=delimiter, max_splits=most) == list(map(len, parts))


@pytest.mark.parametrize("pattern", ["", "a|ab", "(a|b)*?é$", "[^a]{2,3}b?", "(?i)A.+"])
def test_a_pattern_must_match_the_whole_string(pattern):
    rng = random.Random(0)
    x = texts(*("".join(rng.choices("abé\n", k=rng.randint(0, 4))) for _ in range(300)))
    assert run("regex_match", x, pattern=pattern) == [re.fullmatch(pattern, text) is not None for text in x]


def test_patterns_do_not_backtrack_and_are_checked_at_load():
    assert run("regex_match", texts("a" * 200 + "cb"), pattern="(a|aa)*b") == [False]
    assert run("tokenize", texts("Grüße, 42 мир"), pattern=r"\p{L}+") == [["Grüße", "мир"]]
    for pattern, reason in [("(", "parenthesis"), (r"(a)\1", "back reference")]:
        with pytest.raises(shapevm.Error, match=reason):
            shapevm.load(program([declare("x", "string")], [op("regex_match", ["x"], pattern=pattern)]))


def test_a_long_match_can_be_interrupted():
    loaded = shapevm.load(program([declare("x", "string")], [op("tokenize", ["x"], pattern="(a|c)*b[de]")]))
    with pytest.raises(shapevm.Error) as caught:
        loaded.run({"x": ["a" * 100_000 + "b"]}, timeout=0.01)
    assert caught.value.code == "deadline"


def test_lookup_finds_the_last_equal_key():
    keys = np.random.default_rng(0).integers(0, 300, 500) << 40
    positions = {key: i for i, key in enumerate(keys.tolist())}
    x = np.arange(320) << 40
    assert run("lookup", x, keys) == [positions.get(key, -1) for key in x.tolist()]
    assert run("lookup", np.array([np.nan, -0.0, 2]), np.array([0, -np.nan])) == [1, 0, -1]
    assert run("lookup", WORDS, texts("a b", "")) == [[-1, 1, -1], [-1, 0, -1]]
    assert run("lookup", WORDS[0], texts()) == [-1] * 3


def test_a_loop_keeps_only_the_strings_that_it_can_reach(optimize):
    code = [
        op("string_concat", ["x", "x"], "made"),
        op("gather", ["made", [1]], "early"),
        op("move", ["x"], "text"),
        op("move", [0], "i"),
        {"label": "again"},
        op("string_concat", ["text", "x"], "made"),
        op("gather", ["made", [1, 0]], "text"),
        op("add", ["i", 1], "i"),
        op("less", ["i", 4000], "more"),
        {"op": "branch", "args": ["more"], "then": "again", "else": "end"},
        {"label": "end"},
        op("concat", ["early", "text"]),
    ]
    loaded = shapevm.load(program([declare("x", "string", [2])], code), optimize=optimize)
    # All the trips together make 16 MB.
    outputs = loaded.run({"x": ["a", "b"]}, memory_limit=1 << 20)
    assert outputs["y"].tolist() == ["bb", "a" + "ab" * 2000, "b" + "ba" * 2000]


def test_the_memory_limit_counts_text():
    code = [op("broadcast_to", ["x", [10_000]])]
    with pytest.raises(shapevm.Error, match="memory"):
        shapevm.load(program([declare("x", "string")], code)).run({"x": "x" * 10_000}, memory_limit=1 << 20)


def test_string_constants_survive_saving_and_pickling(tmp_path):
    words = np.tile(WORDS, [20, 1])
    loaded = shapevm.load(program([], [op("transpose", ["c"])], constants={"c": strings(words)}))
    loaded.save(tmp_path / "saved.json")
    for copy in (loaded, shapevm.load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(loaded))):
        assert copy.run({})["y"].tolist() == words.T.tolist()


def test_python_may_give_strings_in_any_form():
    loaded = shapevm.load(program([declare("x", "string")], [op("move", ["x"])]))
    for x in (["é", "b"], np.array(["é", "b"]), np.array(["é".encode(), b"b"]), np.array(["é", "b"], "T")):
        y = loaded.run({"x": x})["y"]
        assert (y.dtype, y.tolist()) == (object, ["é", "b"])
    for x in (np.zeros(2), [1], [["a"], "b"], None):
        with pytest.raises(shapevm.Error, match="strings"):
            loaded.run({"x": x})


@pytest.mark.parametrize(("kind", "value"), [("optional_tensor", [1.0]), ("optional_sequence", [[1.0], [2.0]])])
def test_optionals(kind, value, optimize):
    inputs = [declare("x") | {"kind": kind}]
    code = [op("optional_has_value", ["x"], "has"), op("move", ["x"])]
    loaded = pickle.loads(pickle.dumps(shapevm.load(program(inputs, code, ["has", "y"]), optimize=optimize)))
    assert [each.kind for each in (*loaded.inputs, *loaded.outputs)] == [kind, "tensor", kind]
    assert loaded.run({}) == loaded.run({"x": None}) == {"has": False, "y": None}
    outputs = loaded.run({"x": value})
    assert (outputs["has"], np.array(outputs["y"]).tolist()) == (True, value)
    with pytest.raises(shapevm.Error, match="holds no value"):
        shapevm.load(program(inputs, [op("optional_value", ["x"])]), optimize=optimize).run({})
    with pytest.raises(shapevm.Error, match="not an optional"):
        shapevm.load(program(inputs, [op("neg", ["x"])]))


@pytest.mark.parametrize(
    ("kind", "dtype", "value"),
    [
        ("string_map", "float32", {"b": 1.5, "a": 2.0}),
        ("string_map", "int64", {}),
        ("integer_map", "string", {7: "x", -1: ""}),
        ("integer_maps", "float64", [{1: 0.1, 2: 0.2}, {2: 0.3, 1: 0.4}]),
        ("string_maps", "float32", []),
    ],
)
def test_maps_come_apart_and_together(kind, dtype, value):
    code = [
        op("map_keys", ["x"], "keys"),
        op("map_values", ["x"], "values"),
        op("map_construct", ["keys", "values"], per_row=kind.endswith("s")),
    ]
    loaded = shapevm.load(program([declare("x", dtype) | {"kind": kind}], code))
    assert (loaded.outputs[0].kind, loaded.run({"x": value})["y"]) == (kind, value)
    with pytest.raises(shapevm.Error, match="input 'x'"):
        loaded.run({"x": [{1: 1}, {2: 2}]})
