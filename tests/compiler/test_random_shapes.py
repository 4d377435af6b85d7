"""On random programs, predicted shapes and errors are those of real runs, and every clashing size has an origin."""

from typing import Any

import pytest
from random_programs import Case
from random_steps import STEPS

import shapevm


def attempt(action: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return action(*arguments, **keywords)
    except shapevm.Error as error:
        return error


def check_program(seed: int) -> int:
    """Returns how many predicted shapes it compared."""
    case = Case(seed, STEPS)
    programs = [attempt(shapevm.load, case.program, optimize=on, threads=1, isa="portable") for on in (False, True)]
    assert type(programs[0]) is type(programs[1]), f"seed {seed}: {programs}"
    if isinstance(programs[0], shapevm.Error):
        return 0
    compared = 0
    for loaded in programs * 2:
        feed = case.feed()
        outputs = attempt(loaded.run, feed, budget=100_000)
        if isinstance(outputs, shapevm.Error):
            clashes = [clash for operand in outputs.operands for clash in operand.clashes]
            assert all(clash.origin for clash in clashes if not clash.is_element), f"seed {seed}"
            continue
        for given in ({name: x.shape for name, x in feed.items()}, feed):
            predicted = attempt(loaded.shapes, given)
            assert not isinstance(predicted, shapevm.Error), f"seed {seed}: {predicted}"
            for name, shape in predicted.items():
                if shape is None:
                    continue
                actual = outputs[name].shape
                assert len(shape) == len(actual), f"seed {seed}: {name}"
                assert all(a == b for a, b in zip(shape, actual) if isinstance(a, int)), f"seed {seed}: {name}"
                compared += 1
    return compared


@pytest.mark.parametrize("first", [0, 150])
def test_predictions_agree_with_runs(first: int) -> None:
    assert sum(check_program(seed) for seed in range(first, first + 150)) > 1000
