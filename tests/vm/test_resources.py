"""Programs that ask for more than the machine has are refused, and the process lives on."""

import os

import numpy as np
import pytest

import shapevm
from support import declare, op, program


def test_results_that_fit_one_by_one_but_not_together_are_refused() -> None:
    # One region allocates all of them before any is touched, so each would pass a check of its own.
    quarter = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 4
    names = [f"y{i}" for i in range(64)]
    code = [op("tile", ["x", [quarter + i]], name) for i, name in enumerate(names)]
    loaded = shapevm.load(program([declare("x", "uint8", [1])], code, names))
    # The timeout keeps a run that is wrongly let through from touching much.
    with pytest.raises(shapevm.Error, match="out of memory"):
        loaded.run({"x": np.zeros(1, np.uint8)}, timeout=0.2)


def test_recursion_of_a_large_function_stops_at_the_register_limit() -> None:
    call = {"op": "call", "function": "main", "args": ["x"], "out": ["y"]}
    code = [op("move", ["x"], f"r{i}") for i in range(2000)]
    loaded = shapevm.load(program([declare("x")], [call, *code]), optimize=False)
    with pytest.raises(shapevm.Error, match="limit of 10000000 registers"):
        loaded.run({"x": np.zeros(1, np.float32)})


def test_a_sequence_that_grows_for_ever_meets_the_memory_limit() -> None:
    code = [op("sequence_construct", ["x"], "y"), {"label": "top"}, op("sequence_insert", ["y", "x"])]
    loaded = shapevm.load(program([declare("x")], [*code, {"op": "jump", "to": "top"}]))
    with pytest.raises(shapevm.Error, match="memory limit"):
        loaded.run({"x": np.zeros(1, np.float32)}, memory_limit=1 << 20, budget=10_000_000)
