"""What the operator tests share: sample data, and running one instruction every way."""

from typing import Any

import ml_dtypes
import numpy as np
import pytest

import shapevm
from support import assert_same, check, check_refused, op, variants

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = INTEGERS + FLOATS
DTYPES = ["bool", *NUMBERS]
#: One dtype of each element size, for operators that only move data.
SIZES = ["bool", "float16", "float32", "int64"]
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def sample(dtype: str, *shape: int, seed: int = 0) -> np.ndarray:
    """Small values that every dtype of their kind holds exactly, with zeros and duplicates among them."""
    rng = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return np.asarray(rng.integers(0, 2, shape), bool)
    values = np.asarray(rng.integers(0 if dtype.startswith("u") else -9, 10, shape))
    return np.asarray(values / 4 if dtype in FLOATS else values).astype(dtype)


def counting(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def tolerance(dtype: str) -> float:
    """A few units in the last place."""
    return 4 * float(ml_dtypes.finfo(dtype).eps) if dtype in FLOATS else 0


def operands(args: tuple[Any, ...], as_inputs: bool) -> tuple[list[Any], dict[str, np.ndarray]]:
    """Arrays become inputs and None is omitted. Lists and numbers are literals or, with `as_inputs`, inputs too."""
    written: list[Any] = []
    inputs = {}
    for position, arg in enumerate(args):
        if isinstance(arg, np.ndarray | np.generic):
            inputs[f"x{position}"] = np.asarray(arg)
        elif arg is not None and as_inputs:
            inputs[f"x{position}"] = ints(arg)
        written.append(f"x{position}" if f"x{position}" in inputs else arg)
    return written, inputs


def expect(name: str, *args: Any, gives: Any, close: float = 0, **attrs: Any) -> None:
    """Checks one instruction. Its integer lists are given both as literals and at run time."""
    results = gives if isinstance(gives, list | tuple) else [gives]
    expected = {f"y{i}": result for i, result in enumerate(results)}
    for as_inputs in {False, any(isinstance(arg, list | int) for arg in args)}:
        written, inputs = operands(args, as_inputs)
        check([op(name, written, list(expected), **attrs)], inputs, expected, close, close)


def refuse(name: str, *args: Any, saying: str, outputs: int = 1, **attrs: Any) -> None:
    """Checks that one instruction fails at load or in the run, even though nothing uses its results."""
    for as_inputs in {False, any(isinstance(arg, list | int) for arg in args)}:
        written, inputs = operands(args, as_inputs)
        code = [op(name, written, [f"unused{i}" for i in range(outputs)], **attrs), op("move", [0])]
        try:
            check_refused(code, inputs, saying)
        except shapevm.Error as at_load:
            with pytest.raises(shapevm.Error, match=saying):
                raise at_load


def expect_bits(name: str, *args: Any, gives: np.ndarray, **attrs: Any) -> None:
    """Like `expect`, but tells -0 from 0 and one NaN from another."""
    written, inputs = operands(args, False)
    bits = f"uint{8 * gives.itemsize}"
    for label, loaded in variants([op(name, written, **attrs)], inputs, ["y"]):
        assert_same(loaded.run(inputs)["y"].view(bits), gives.view(bits), label=label)
