"""A host's leave to round to bfloat16 reaches the products from every interface. c_interface.c tries C and C++."""

import pickle

import numpy as np
import pytest

import shapevm
from support import command

SIDE = 128
ONES = np.ones((1, SIDE), np.float32)
# The weight 1 + 2^-10 rounds to 1.
SUMS = {"float32": SIDE * (1 + 2**-10), "bf16": SIDE}


def product():
    b = shapevm.Builder()
    b.output("y", b.input("x", "float32") @ np.full((SIDE, SIDE), 1 + 2**-10, np.float32))
    return b


@pytest.mark.parametrize("precision", SUMS)
def test_python_its_pickles_and_its_debugger_follow_the_precision(precision):
    loaded = shapevm.load(product(), precision=precision)
    debugger = shapevm.Debugger(loaded, {"x": ONES}, lowered=True)
    debugger.resume()
    for outputs in (loaded.run({"x": ONES}), pickle.loads(pickle.dumps(loaded)).run({"x": ONES}), debugger.outputs()):
        np.testing.assert_array_equal(outputs["y"], SUMS[precision])


@pytest.mark.parametrize("precision", SUMS)
def test_the_command_follows_the_precision_and_a_saved_program_has_none(precision, tmp_path):
    shapevm.load(product(), precision="bf16").save(tmp_path / "p.json")
    command("run", tmp_path / "p.json", f"x=ones:1x{SIDE}", "--precision", precision, "-o", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), SUMS[precision])


def test_the_default_is_float32_and_another_name_is_refused():
    np.testing.assert_array_equal(shapevm.load(product()).run({"x": ONES})["y"], SUMS["float32"])
    with pytest.raises(shapevm.Error, match="'float32' or 'bf16', not 'fp16'"):
        shapevm.load(product(), precision="fp16")
