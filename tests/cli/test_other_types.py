"""Strings, tiny numbers, optionals and maps, through the command and the REPL."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from test_command import echo, in_scratch_folder, written  # noqa: F401
from test_repl import repl

from support import command, declare, op, program

WORDS = np.array([["a", "", "grüße"], ["two words", "日本語", "\U0001f600"]])


def of_kind(kind: str, dtype: str = "float32") -> str:
    return written(program([declare("x", dtype) | {"kind": kind}], [], ["x"]))


@pytest.mark.parametrize(
    "saved",
    [WORDS, np.asfortranarray(WORDS), WORDS.astype(">U12"), np.char.encode(WORDS, "utf-8")],
    ids=["C", "Fortran", "big", "bytes"],
)
def test_strings_pass_through_numpy_files(saved: np.ndarray) -> None:
    np.save("x.npy", saved)
    command("run", echo("string"), "x=x.npy", "-o", "out.npz")
    command("run", echo("string"), "--inputs", "out.npz", "-o", "out.npy")
    assert np.load("out.npz")["x"].tolist() == np.load("out.npy").tolist() == WORDS.tolist()


def test_strings_are_typed_and_printed_as_json() -> None:
    assert command("run", echo("string"), r'x=["nan", "a/b.npy\n"]').stdout == 'x = string[2] ["nan", "a/b.npy\\n"]\n'
    Path("x.json").write_text(json.dumps({"x": WORDS.tolist()}))
    printed = command("run", echo("string"), "--inputs", "x.json").stdout
    assert json.loads(printed.split("\n", 1)[1]) == WORDS.tolist()
    assert "written as JSON" in command("run", echo("string"), "x=word", status=1).stderr
    assert '"hi"' in command("run", written(program([declare("y", "string") | {"default": ["hi"]}], []))).stdout


def test_a_string_that_numpy_would_change_is_not_saved() -> None:
    assert "zero byte" in command("run", echo("string"), r'x="a\u0000"', "-o", "x.npy", status=1).stderr
    assert not Path("x.npy").exists()


@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_tiny_numbers_are_printed_saved_and_compared(dtype: str) -> None:
    x = np.array([1, -2, 6], getattr(ml_dtypes, dtype))
    np.save("x.npy", x)
    assert command("run", echo(dtype), "x=x.npy").stdout == f"x = {dtype}[3] [1, -2, 6]\n"
    assert "does not say which dtype" in command("run", echo("uint8"), "x=x.npy", status=1).stderr
    path = written(program([declare("x")], [op("cast", ["x"], "t", dtype=dtype), op("cast", ["t"], dtype="int8")]))
    command("run", path, "x=[1,-2,6]", "--all-registers", "-o", "all.npz")
    assert np.load("all.npz")["t"].view(x.dtype).tolist() == x.tolist()
    assert "all 3 registers agree" in command("compare", path, "--expect", "all.npz").stdout


def test_maps_and_optionals_are_typed_as_json() -> None:
    assert command("run", of_kind("string_map"), 'x={"a/b": 0.5, "c": 2}').stdout.endswith('\n{"a/b": 0.5, "c": 2}\n')
    rows = 'x=[{"7": 1, "-1": 2}, {"-1": 4, "7": 3}]'
    command("run", of_kind("integer_maps"), rows, "-o", "maps.npz")
    assert command("run", of_kind("integer_maps"), "--inputs", "maps.npz").stdout.endswith(
        "\n{7: 1, -1: 2}\n{7: 3, -1: 4}\n"
    )
    for text, message in {'{"a": 1}': "not an integer", '[{"1": 1}, {}]': "same keys", '{"1": [1]}': "number"}.items():
        assert message in command("run", of_kind("integer_maps"), f"x={text}", status=1).stderr
    assert command("run", of_kind("optional_tensor"), "x=null").stdout == "x = none\n"
    assert "item 0: float32[1] [3]" in command("run", of_kind("optional_sequence"), "x[0]=[3]").stdout


def test_the_debugger_reads_sets_watches_and_compares_strings() -> None:
    code = [op("string_upper", ["x"]), op("string_upper", ["y"]), op("string_lower", ["y"])]
    path = written(program([declare("x", "string")], code))
    output = repl("x == 'b'; set x[0] = 'c'; watch y; c; c", path, 'x=["a","b"]')
    assert (
        "[false, true]" in output
        and '["C", "B"]' in output
        and "after main:2" in output
        and "after main:1" not in output
    )
    np.savez("e.npz", x=["a", "b"], y=["a", "c"])
    assert "at [1] it is 'b', not 'c'" in command("compare", path, "--expect", "e.npz", status=1).stdout


def test_a_nan_of_a_tiny_float_is_caught() -> None:
    path = written(program([declare("x")], [op("cast", ["x"], dtype="float8_e4m3fn", saturate=False)]))
    assert "y holds a NaN at [1]" in repl("break nan; c", path, "x=[1,1000]")
