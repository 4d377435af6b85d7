"""The REPL's commands for editing a run and going on."""

import json
from pathlib import Path

import numpy as np
import pytest
from test_repl import ATTENTION, LOOP, PROMPT, Terminal, in_scratch_folder, positions, repl  # noqa: F401

from support import ROOT, declare, op, program

BEAMS = ROOT / "examples/beam_search.json"


def scaled(factor: float, *more: dict[str, object]) -> str:
    code = [*more, op("mul", ["x", "w"], "t"), op("add", ["t", factor]) | {"name": "shift"}]
    constants = {"w": {"dtype": "float32", "shape": [], "data": [2]}}
    Path("p.json").write_text(json.dumps(program([declare("x", shape=["n"])], code, constants=constants)))
    return "p.json"


def test_a_bare_line_is_an_expression_even_where_a_name_is_a_command_too() -> None:
    output = repl("step 2; n + 1; i < n; _; n; print -n; n *= 2; up", LOOP)
    assert "result = int64[] 6\nresult = bool[] true\nresult = bool[] true\n   more =" in output
    assert "result = int64[] -5\nn = int64[] 10\n" in output


def test_expressions_read_and_set_any_frame() -> None:
    output = repl(
        "break next_row if length == 3; c; up; p row.sum() * i; set n = i + 1; down; p row.shape; delete; c", LOOP
    )
    assert "result = int64[] 8" in output and "result = int64[1] [3]" in output and output.endswith("[1, 3, 3, 1]\n")


def test_a_new_run_keeps_a_set_input_and_says_what_it_does_not_keep() -> None:
    assert repl("set n = 2; run; run", LOOP).count("row = int64[3] [1, 2, 1]") == 2
    assert repl("step; set n = 2; back; run", LOOP).endswith("[1, 5, 10, 10, 5, 1]\n")
    assert repl("run n=1; run n = 3; run", LOOP).count("[1, 3, 3, 1]") == 2
    assert "i was set by hand, and now gets its value from the program again" in repl("step 2; set i = 4; run", LOOP)


def test_a_run_with_inputs_that_do_not_fit_changes_nothing() -> None:
    output = repl("step 2; run q=ones:1x12x5x4; run nn=1; bt; c", ATTENTION)
    assert output.count("error: ") == 2 and "#0  main:2" in output and "finished" in output


@pytest.mark.parametrize("flags", [[], ["--lowered"]])
def test_a_constant_can_be_set(flags: list[str]) -> None:
    assert repl("set w = 10; c; run", scaled(1), "x=[1,2]", *flags).count("y = float32[2] [11, 21]") == 2


def test_the_run_goes_on_after_a_constant_is_set_and_its_past_is_kept() -> None:
    output = repl("step; set w = [3, 4]; p t; back; c; set w = int8[2]", scaled(1), "x=[1,2]")
    assert "t = float32[2] [2, 4]" in output and "y = float32[2] [4, 9]" in output and "must stay float32" in output
    output = repl("break concat if length == 2; c; set five = 3; bt; delete; back 3; c; run", LOOP)
    assert "#1  main:6" in output and "[1, 5, 10, 10, 5, 1]" in output and output.endswith("[1, 3, 3, 1]\n")


def test_reload_keeps_inputs_breakpoints_and_displays() -> None:
    terminal = Terminal("repl", scaled(1, op("neg", ["x"], "gone")), "x=[1,2]")
    terminal.expect(PROMPT)
    for line in ("break gone", "break shift", "display n", "mine = 7", "set x = [5]", "set w = 0"):
        terminal.ask(line + "\n")
    Path("p.json").write_text("{")
    assert "error: " in terminal.ask("reload\n")
    scaled(100)
    answer = terminal.ask("reload\n")
    assert "deleted breakpoint 1: gone" in answer and "w was set by hand" in answer and "int64[] 1" in answer
    assert "breakpoint 2" in terminal.ask("continue\n")
    assert "[110]" in terminal.ask("continue\n") and "[] 7" in terminal.ask("mine\n")
    terminal.close()


def test_load_opens_another_program_and_generates_what_it_lacks() -> None:
    output = repl(f"load {LOOP} n=2; break done; c; load {scaled(1)}; info breakpoints; load missing.json; c")
    assert "generated 1 input with n = 16" in output and "no breakpoints" in output and "y = float32[16]" in output


def test_source_stops_at_the_first_failure() -> None:
    Path("a.txt").write_bytes(b"\xef\xbb\xbf# comment\r\nx = 2\r\n\r\nsource b.txt\r\nx = 9\r\n")
    Path("b.txt").write_text("x *= 3\nx +\n")
    Path("loop.txt").write_text("source loop.txt")
    output = repl("source a.txt; x; source loop.txt; source none.txt")
    assert "error: a.txt, line 4: b.txt, line 2: expected a value" in output and "[] 9" not in output
    assert output.count("x = int64[] 6") == 2 and "limit of 16" in output and "none.txt" in output


def test_display_shows_at_every_stop() -> None:
    output = repl("display row.shape[0] * 2; display nope; break done; step; c; undisplay 1; back", LOOP)
    assert "1: row.shape[0] * 2  (register 'row' has no value yet)" in output and "no register 'nope'" in output
    assert output.count("1: row.shape[0] * 2 = ") == 2 and "* 2 = int64[] 12\n=> main:4\x20" in output


def test_until_goes_to_a_place_a_condition_or_out_of_a_loop() -> None:
    output = repl("until body; until i == 2; p i; until; until; p i; info breakpoints", LOOP)
    assert positions(output) == ["main:0", "main:6", "main:8", "main:10"]
    assert "i = int64[] 2" in output and "no breakpoints" in output


def test_reverse_continue_finds_earlier_stops() -> None:
    output = repl(
        "c; watch i; rc; rc; delete; break *_row if i == 1; break lef?; rc; p row; delete; reverse-continue", LOOP
    )
    assert "i = int64[] 5" in output and "i = int64[] 4" in output and "row = int64[4] [1, 3, 3, 1]" in output
    assert positions(output)[-2:] == ["next_row:0", "main:0"] and "no earlier step" in output


def test_sizes_as_operands_are_part_of_their_instruction() -> None:
    output = repl("until so_far; print; phase; step; back; regs; list", BEAMS)
    assert positions(output) == ["main:0", "main:11", "main:11", "main:12", "main:11"]
    assert "so_far will be float32[1, 1]" in output and "reshape(scores, [live, 1])" in output and "%" not in output


def test_long_names_are_shown_short_and_either_form_can_be_typed() -> None:
    names = [f"/encoder/layer.{i}/attention/self/{part}/Neg_output_0" for i in (0, 1) for part in ("query", "key")]
    code = [
        op("neg", [a], b) | {"name": b.removesuffix("_output_0")} for a, b in zip(["x", *names], names, strict=False)
    ]
    Path("p.json").write_text(json.dumps(program([declare("x")], [*code, op("move", [names[-1]])])))
    lines = f"break layer.1/q*; c; layer.0/key/Neg * 2 + {names[0]}; info names 0/key; save layer.0/key/Neg o.npz"
    output = repl(lines, "p.json", "x=3")
    assert "=> main:2  layer.1/query/Neg = neg(layer.0/key/Neg)\n" in output and "result = float32[] 3" in output
    assert f"layer.0/key/Neg = {names[1]}" in output and list(np.load("o.npz")) == [names[1]]
