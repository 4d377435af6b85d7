"""What the Python tests share: writing a small program, running it every way, and calling the command."""

import itertools
import os
import random
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import shapevm

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["SHAPEVM_BUILD"]).resolve()
COMMAND = BUILD / "shapevm"
#: Set by `--one-case-each`.
ONE_CASE_EACH = False

Json = dict[str, Any]
Arrays = Mapping[str, Any]


def op(name: str, args: Sequence[Any], out: str | Sequence[str] = "y", **attrs: Any) -> Json:
    """One instruction: `op("softmax", ["x"], "y", axis=0)`."""
    instruction = {"op": name, "args": list(args), "out": out if isinstance(out, str) else list(out)}
    return instruction | {"attrs": attrs} if attrs else instruction


def declare(name: str, dtype: str = "float32", shape: Sequence[int | str | None] | None = None) -> Json:
    """One input. Without a shape its rank is free."""
    return {"name": name, "dtype": dtype} | ({} if shape is None else {"shape": list(shape)})


def program(inputs: Sequence[Json], code: Sequence[Json], outputs: Sequence[str] = ("y",), **top_level: Any) -> Json:
    """A program of one function. Keywords such as `constants` go to the top level."""
    main = {"inputs": list(inputs), "outputs": list(outputs), "code": list(code)}
    return {"shapevm": 1, "functions": {"main": main}, **top_level}


def combinations(*choices: Iterable[Any], seed: object) -> list[tuple[Any, ...]]:
    """All of them or, with `--one-case-each`, the one that the text of `seed` picks."""
    every = list(itertools.product(*choices))
    return [random.Random(repr(seed)).choice(every)] if ONE_CASE_EACH else every


def variants(
    code: Sequence[Json], inputs: Arrays, outputs: Sequence[str], **top_level: Any
) -> Iterator[tuple[str, shapevm.Program]]:
    """Loads the code for each instruction set, with and without optimization, with ranks known and unknown."""
    for ranked, isa, optimize in combinations(
        (True, False), shapevm.available_isas(), (False, True), seed=(code, inputs)
    ):
        declared = [declare(name, x.dtype.name, [None] * x.ndim if ranked else None) for name, x in inputs.items()]
        source = program(declared, code, outputs, **top_level)
        yield f"{isa=} {optimize=} {ranked=}", shapevm.load(source, isa=isa, optimize=optimize, threads=1)


def assert_same(got: Any, want: Any, rtol: float = 0, atol: float = 0, label: str = "") -> None:
    """Compares dtype, shape and values. NaN equals NaN, and only floats get the tolerance."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=label)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=label)


def check(
    code: Sequence[Json], inputs: Arrays, expected: Arrays, rtol: float = 0, atol: float = 0, **top_level: Any
) -> None:
    """Asserts that every variant of the code gives the expected outputs."""
    for label, loaded in variants(code, inputs, list(expected), **top_level):
        outputs = loaded.run(inputs)
        for name, want in expected.items():
            assert_same(outputs[name], want, rtol, atol, f"{name}: {label}")


def check_refused(code: Sequence[Json], inputs: Arrays, match: str, outputs: Sequence[str] = ("y",)) -> None:
    """Asserts that every variant of the code loads, and then fails on these inputs with a matching message."""
    for _, loaded in variants(code, inputs, outputs):
        with pytest.raises(shapevm.Error, match=match):
            loaded.run(inputs)


def command(
    *arguments: object, status: int = 0, stdin: str = "", cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs the shapevm command and asserts its exit status."""
    words = [str(COMMAND), *map(str, arguments)]
    done = subprocess.run(words, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done
