"""Program files as people save them, the messages for faulty ones, the schema and the examples."""

import json
import re
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
import pytest
import safetensors.numpy

import shapevm
from support import ROOT, Json, assert_same, command, declare, op, program

EXAMPLES = ROOT / "examples"
SCHEMA = jsonschema.Draft7Validator(json.loads((ROOT / "docs/program.schema.json").read_text()))
CLEAN = program(
    [declare("x", "int32", [2, "n"])],
    [op("add", ["x", "k"], "t"), op("concat", ["t", "x"], axis=1)],
    constants={"k": {"dtype": "int32", "shape": [1], "data": [10]}},
)
TEXT = json.dumps(CLEAN, indent=2)


def rebuilt(value: Any, change: Any) -> Any:
    """Applies `change` to every value of a document, innermost first."""
    if isinstance(value, dict):
        return change({key: rebuilt(item, change) for key, item in value.items()})
    return change([rebuilt(item, change) for item in value] if isinstance(value, list) else value)


SPELLINGS = {
    "byte-order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "one line": json.dumps(CLEAN, separators=(",", ":")),
    "comments": "// a, b ]\n" + TEXT.replace("10", "10/* ] */").replace("{\n", "{ // }\n") + "/**/ // end",
    "comment keys": json.dumps(rebuilt(CLEAN, lambda v: v | {"comment": "c"} if isinstance(v, dict) else v)),
    "key order": json.dumps(rebuilt(CLEAN, lambda v: dict(reversed(v.items())) if isinstance(v, dict) else v)),
    "2.0 for 2": json.dumps(rebuilt(CLEAN, lambda v: float(v) if isinstance(v, int) else v)),
    "other scripts": TEXT.replace('"t"', '"和 😀"').replace('"n"', '"длина"').replace('"k"', '"\\ud83d\\ude00"'),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_gives_the_clean_result(text: str, tmp_path: Path) -> None:
    path = tmp_path / "my program é.json"
    path.write_bytes(text.encode())
    assert shapevm.load(path).run({"x": np.int32([[1], [2]])})["y"].tolist() == [[11, 1], [12, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"shapevm": 1,\n "functions": {},\n}', "line 2, column 17: trailing comma before '}'"),
        (b'{"shapevm": [1, /* a */\n]}', "line 1, column 15: trailing comma before ']'"),
        (b'{"shapevm": 1,\r\n  "shapevm": 1}', "line 2, column 3: duplicate key 'shapevm', first given on line 1"),
        ('\ufeff{"é": 1 "b": 2}'.encode(), "line 1, column 9: invalid JSON near '\"b\": 2}'"),
        (b'{"shapevm": NaN}', 'column 13: JSON has no such number: write "nan"'),
        (b'{"shapevm": 1e999}', "the number is too large"),
        (b'{"shapevm": "\xe9"}', "ill-formed UTF-8"),
        (b'{"shapevm": 1', "the text ends too early"),
        (b'{"shapevm": 1}\0{}', "column 15: unexpected zero byte"),
        (TEXT.encode("utf-16"), "UTF-16: save it as UTF-8"),
        (b"```json\n{}\n```", "line 1, column 1: invalid JSON near '```json'"),
        (b'{"functions": {}}', "not a ShapeVM program"),
        (b'{"new": 0, "shapevm": 7}', "format version 7, and this ShapeVM reads version 1"),
    ],
)
def test_faulty_text_is_refused_with_cause_and_place(text: bytes, message: str, tmp_path: Path) -> None:
    (tmp_path / "p.json").write_bytes(text)
    assert message in command("check", tmp_path / "p.json", status=1).stderr


def with_code(*code: Json) -> Json:
    return program([declare("x")], code)


def with_constant(**changes: Any) -> Json:
    return program([], [], ["k"], constants={"k": {"dtype": "int8", "shape": [2], "data": [1, 2]} | changes})


MALFORMED = [
    (CLEAN | {"constant": {}}, "unknown key 'constant' (did you mean 'constants'?)"),
    (with_code({"op": "neg", "arg": ["x"]}), "(did you mean 'args'?), at functions.main.code[0].arg"),
    (with_code({"op": "jump"}), "missing key 'to', at functions.main.code[0]"),
    (with_code({"op": "move", "args": ["x"], "out": "y", "attrs": {}}), "unknown key 'attrs' for 'move'"),
    (with_code({"op": "alloc", "args": [[1]], "out": "y"}), "missing key 'dtype'"),
    (with_code({"args": ["x"]}), "needs the key 'op' or 'label'"),
    (with_code({"op": "neg", "args": "x"}), "expected a list, not a string, at functions.main.code[0].args"),
    (with_code(op("neg", ["x"], "")), "a name cannot be empty"),
    (with_code(op("neg", [[1, "x"]])), "not 'x', at functions.main.code[0].args[0][1]"),
    (program([declare("x", "float")], []), "unknown dtype 'float' (the dtypes are bool, int8"),
    (program([declare("x", shape=[-1])], []), "write null for a free dimension"),
    (program([declare("x", shape=[1] * 17)], []), "rank 17 is above the limit of 16"),
    (with_constant(shape=[1.5]), "expected an integer, not a fraction, at constants.k.shape[0]"),
    (with_constant(data=[[1, 2]]), "one flat list"),
    (CLEAN | {"weights": "../w.safetensors"}, "holds '..'"),
    (CLEAN | {"weights": "a/../../w.safetensors"}, "holds '..'"),
    (CLEAN | {"weights": "/w.safetensors"}, "is absolute"),
]
INCONSISTENT = [
    (with_constant(data=[1]), "shape [2] needs 2 numbers, not 1"),
    (with_constant(data=[1, 200]), "int8 cannot hold 200, at constants.k.data[1]"),
    (with_constant(shape=[2**40, 2**40]), "overflows int64"),
    (with_code(op("neg", [[[1], [2, 3]]])), "ragged"),
    (CLEAN | {"weights": "absent.safetensors"}, "absent.safetensors': No such file or directory"),
    (CLEAN | {"weights": "."}, "is not a regular file"),
]


@pytest.mark.parametrize(("source", "message"), MALFORMED + INCONSISTENT)
def test_a_faulty_document_is_refused_with_its_path(source: Json, message: str, tmp_path: Path) -> None:
    (tmp_path / "p.json").write_text(json.dumps(source))
    with pytest.raises(shapevm.Error, match=r"p\.json: line 1, column \d+: .*" + re.escape(message)):
        shapevm.load(tmp_path / "p.json")


def test_the_schema_refuses_malformed_documents() -> None:
    SCHEMA.check_schema(SCHEMA.schema)
    assert SCHEMA.is_valid(CLEAN) and SCHEMA.is_valid(json.loads(SPELLINGS["comment keys"]))
    assert [message for source, message in MALFORMED if SCHEMA.is_valid(source)] == []


@pytest.mark.parametrize(
    "path", [*EXAMPLES.glob("*.json"), *ROOT.glob("tests/compatibility/*/*.json")], ids=lambda p: p.name
)
def test_the_schema_accepts_the_projects_programs(path: Path) -> None:
    SCHEMA.validate(json.loads(path.read_text()))


def test_weights_load_from_a_cache_of_links(tmp_path: Path) -> None:
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "1").write_text(json.dumps(program([], [op("neg", ["w"])], weights="a..b.safetensors")))
    safetensors.numpy.save_file({"w": np.int32([1, 2])}, blobs / "2")
    (snapshot / "model.json").symlink_to("../../blobs/1")
    (snapshot / "a..b.safetensors").symlink_to("../../blobs/2")
    assert shapevm.load(snapshot / "model.json").run({})["y"].tolist() == [-1, -2]


def test_a_program_in_memory_reads_no_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    safetensors.numpy.save_file({"w": np.int32([1])}, tmp_path / "w.safetensors")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(shapevm.Error, match="from memory"):
        shapevm.load(program([], [], ["w"], weights="w.safetensors"))


def test_a_program_is_read_from_a_pipe() -> None:
    assert "12" in command("run", "/dev/stdin", "x=[[1],[2]]", stdin=TEXT).stdout


def test_attention_runs_at_every_length_without_compiling_again(isa: str) -> None:
    loaded = shapevm.load(EXAMPLES / "attention.json", isa=isa)
    assert loaded.run({})["context"].shape == (1, 12, 3, 4)
    random = np.random.default_rng(0)
    for length in [*range(2, 101), 0, 1]:
        q, k, v = random.standard_normal((3, 2, 12, length, 16), np.float32)
        mask = np.tri(length, dtype=bool)[None, None]
        weights = np.exp(np.where(mask, q.astype(np.float64) @ k.swapaxes(2, 3) / 4, -10000))
        want = (weights / weights.sum(-1, keepdims=True) @ v).astype(np.float32)
        got = loaded.run({"q": q, "k": k, "v": v, "mask": mask, "scale": np.float32(0.25)})["context"]
        assert_same(got, want, 1e-4, 1e-5)
        assert length <= 2 or loaded.stats.jit_compilations == 0


def test_the_other_examples_do_what_they_say(optimize: bool) -> None:
    def run(name: str, **inputs: Any) -> Json:
        outputs = shapevm.load(EXAMPLES / f"{name}.json", optimize=optimize).run(inputs)
        return {key: value.tolist() for key, value in outputs.items()}

    assert run("tile_reshape")["reshaped"] == [[1, 2, 3, 1], [2, 3, 4, 5], [6, 4, 5, 6]]
    assert np.shape(run("tile_reshape", reps=np.int64([3, 2, 1]))["tiled"]) == (3, 4, 3)
    assert run("growing_loop") == {"row": [1, 5, 10, 10, 5, 1]}
    assert run("three_steps") == {"shape": [2, 3], "y": [[1.5, 2.5, 3.5], [0, 0, 0]]}
    assert run("invalid_broadcast", other=np.zeros((1, 4), np.float32))["y"][1] == [2, 2, 0, 0]
    with pytest.raises(shapevm.Error, match="axis -2: 3 against 2"):
        run("invalid_broadcast")


def test_the_manuals_program_loads() -> None:
    text = (ROOT / "docs/format.md").read_text().split("```json")[1].split("```")[0]
    assert list(
        shapevm.load(text.encode()).run({"mask": np.ones((1, 1, 2, 2), bool), "scores": np.ones((1, 12, 2, 2), "f")})
    ) == ["weights"]
