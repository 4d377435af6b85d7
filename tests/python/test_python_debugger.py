"""Stepping from Python."""

import threading

import numpy as np
import pytest

import shapevm
from support import ROOT, assert_same, declare, op, program

LOOP = ROOT / "examples/growing_loop.json"


def test_stepping_both_ways_ends_with_the_outputs_of_a_run() -> None:
    debugger = shapevm.Debugger(shapevm.load(LOOP), {"n": 4})
    debugger.add_breakpoint("concat", "length == 3")
    assert debugger.resume().reason == "breakpoint"
    assert [location.function for location in debugger.backtrace()] == ["next_row", "main"]
    assert debugger.dimensions() == {"length": 3} and debugger.get("i", frame=1) == 2
    stop = debugger.step()
    assert stop.last is not None and (stop.last.op, stop.last.outs) == ("concat", ("left",))
    assert debugger["left"].tolist() == [0, 1, 2, 1]
    debugger.back()
    assert "left" not in debugger.registers()
    debugger.remove_breakpoint(debugger.breakpoints()[0].id)
    assert debugger.resume().reason == "finished" and debugger.is_finished
    assert debugger.outputs()["row"].tolist() == [1, 4, 6, 4, 1]


def test_an_error_is_a_stop_that_set_can_mend() -> None:
    debugger = shapevm.Debugger(shapevm.load(ROOT / "examples/invalid_broadcast.json"))
    stop = debugger.resume()
    assert stop.reason == "error" and stop.error is not None and stop.error.axis == -2
    with pytest.raises(shapevm.Error, match="no tensors of complex128"):
        debugger["other"] = np.ones(2, complex)
    debugger["other"] = [[7, 7, 7, 7]]
    debugger["other"][...] = 0  # Only a copy.
    assert debugger.resume().reason == "finished"
    assert debugger.outputs()["y"][0].tolist() == [1, 7, 7, 7]


def test_the_callback_sees_each_instruction_and_can_stop() -> None:
    rows = []

    def on_instruction(step: shapevm.Step) -> bool:
        if step.outs == ("next",):
            rows.append(debugger["next"].tolist())
        return len(rows) == 2

    debugger = shapevm.Debugger(shapevm.load(LOOP), on_instruction=on_instruction)
    assert debugger.resume().reason == "interrupted"
    assert rows == [[1, 1], [1, 2, 1]]
    debugger.on_instruction = lambda step: bool(debugger.step())
    with pytest.raises(shapevm.Error, match="may read the debugger, but not change it"):
        debugger.step()
    debugger.on_instruction = None
    debugger.resume()
    assert debugger.outputs()["row"].tolist() == [1, 5, 10, 10, 5, 1]


def test_another_thread_interrupts() -> None:
    debugger = shapevm.Debugger(shapevm.load(LOOP), {"n": 2**62}, history_limit=1 << 20)
    running = threading.Event()
    debugger.on_instruction = lambda step: running.set()
    thread = threading.Thread(target=lambda: running.wait() and debugger.interrupt())
    thread.start()
    assert debugger.resume().reason == "interrupted"
    thread.join()


def test_lowered_mode_takes_fused_steps_to_the_same_result() -> None:
    loaded = shapevm.load(ROOT / "examples/attention.json")
    steps: list[shapevm.Step] = []
    debugger = shapevm.Debugger(loaded, lowered=True, on_instruction=steps.append)
    debugger.resume()
    assert max(step.count for step in steps) >= 5 and "scores" not in debugger.registers()
    assert_same(debugger.outputs()["context"], loaded.run()["context"])


def test_going_back_in_lowered_mode_restores_released_registers() -> None:
    code = [
        op("less", ["n", 2], "small"),
        {"op": "branch", "args": ["small"], "then": "base", "else": "recurse"},
        {"label": "base"},
        {"op": "move", "args": ["n"], "out": "y"},
        {"op": "return"},
        {"label": "recurse"},
        op("sub", ["n", 1], "a"),
        {"op": "call", "function": "main", "args": ["a"], "out": "a"},
        op("sub", ["n", 2], "b"),
        {"op": "call", "function": "main", "args": ["b"], "out": "b"},
        op("add", ["a", "b"]),
    ]
    debugger = shapevm.Debugger(shapevm.load(program([declare("n", "int64", [])], code)), {"n": 6}, lowered=True)

    def state() -> dict[str, object]:
        return {name: debugger[name].tolist() for name in debugger.registers()}

    states = []
    while not debugger.is_finished:
        states.append(state())
        debugger.step()
    for earlier in reversed(states):
        debugger.back()
        assert state() == earlier
    debugger.on_instruction = lambda step: debugger.current is None
    debugger.resume()
    assert debugger.outputs()["y"] == 8
