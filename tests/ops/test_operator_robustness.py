"""Operators given arbitrary shapes and extreme values either refuse them or agree with -O0."""

import random
from typing import Any

import numpy as np
import pytest
from operator_checks import DTYPES, HIGHEST, LOWEST, ints, sample

import shapevm
from support import assert_same, declare, op, program

REDUCTIONS = ["update", "add", "max", "mean"]
AXES = [0, 0, 1, -1, -1, 2, LOWEST]
#: The operands are data (d), an integer tensor (t), vector (v) or scalar (s), or omitted (-).
FORMS: list[tuple[str, str, dict[str, list[Any]]]] = [
    ("reshape", "dv", {"copy_zeros": [False, True]}),
    ("broadcast_to", "dv", {}),
    ("tile", "dv", {}),
    ("squeeze", "dv", {}),
    ("expand_dims", "dv", {}),
    ("strided_slice", "dsss", {}),
    ("strided_slice", "dss-s", {"clamp": ["python", "onnx"]}),
    ("concat", "dd", {"axis": AXES}),
    ("pad", "dv-s", {"mode": ["constant", "edge", "reflect", "wrap"]}),
    ("range", "sss", {}),
    ("gather", "dt", {"axis": AXES}),
    ("gather_elements", "dt", {"axis": AXES}),
    ("gather_nd", "dt", {"batch_dims": [0, 0, 1, -1]}),
    ("scatter_elements", "dtd", {"axis": AXES, "reduction": REDUCTIONS}),
    ("scatter_nd", "dtd", {"reduction": REDUCTIONS}),
    ("reduce_max", "dv", {"keepdims": [False, True]}),
    ("argmax", "d", {"axis": AXES}),
    ("cumsum", "ds", {"exclusive": [False, True], "reverse": [False, True]}),
    ("top_k", "ds", {"axis": AXES}),
    ("unique", "d", {"axis": AXES}),
    ("nonzero", "d", {}),
    ("resize", "d--v", {"mode": ["nearest", "linear", "cubic"], "antialias": [False, True]}),
    ("mod", "tt", {}),
]


def random_operand(rng: random.Random, kind: str, dtype: str, shape: list[int]) -> np.ndarray:
    if rng.random() < 0.3:
        shape = [rng.choice([0, 1, 2, 5]) for _ in range(rng.randint(0, 3))]
    if kind == "d":
        # Inputs may be unaligned.
        x = sample(dtype, *shape)
        return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(shape)
    shape = {"t": shape, "v": [rng.choice([len(shape), 2, 1])], "s": []}[kind]
    choices = [0, 1, -1] + [2, 3, -2] * rng.randint(0, 1) + [LOWEST, HIGHEST, 2**62] * (rng.random() < 0.3)
    return ints(rng.choices(choices, k=int(np.prod(shape)))).reshape(shape)


def outcome(instruction: dict[str, Any], inputs: dict[str, np.ndarray], optimize: bool) -> np.ndarray | None:
    """The optimized program knows the ranks, and has scalars and vectors as literals."""
    if optimize:
        literals = {name: x.tolist() for name, x in inputs.items() if name[0] in "sv"}
        instruction = instruction | {"args": [literals.get(arg, arg) for arg in instruction["args"]]}
    declared = [declare(name, x.dtype.name, [None] * x.ndim if optimize else None) for name, x in inputs.items()]
    try:
        loaded = shapevm.load(program(declared, [instruction]), optimize=optimize, threads=1)
        return loaded.run(inputs, memory_limit=1 << 26)["y"]
    except shapevm.Error as error:
        assert error.code in ("shape", "index", "arithmetic", "out_of_memory"), error
        return None


@pytest.mark.parametrize(("name", "kinds", "choices"), FORMS, ids=[form[0] for form in FORMS])
def test_odd_operands_are_refused_or_give_one_answer(name: str, kinds: str, choices: dict[str, list[Any]]) -> None:
    accepted = 0
    for seed in range(120):
        rng = random.Random(seed)
        dtype = rng.choice(DTYPES[1:])
        shape = [rng.choice([0, 1, 2, 2, 5]) for _ in range(rng.randint(0, 3))]
        names = [None if kind == "-" else f"{kind}{i}" for i, kind in enumerate(kinds)]
        inputs = {arg: random_operand(rng, arg[0], dtype, shape) for arg in names if arg}
        attrs = {key: rng.choice(values) for key, values in choices.items()}
        instruction = op(name, names, ["y", "indices"] if name == "top_k" else "y", **attrs)
        plain, optimized = (outcome(instruction, inputs, optimize) for optimize in (False, True))
        label = f"{instruction} on {inputs}"
        assert (plain is None) == (optimized is None), label
        if plain is not None:
            assert_same(optimized, plain, label=label)
            accepted += 1
    assert accepted > 0
