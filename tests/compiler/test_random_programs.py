"""Optimized random programs give the results and the refusals of -O0.

For a long run, which shrinks and prints each program that differs:

    PYTHONPATH=build/python python tests/compiler/test_random_programs.py --count 100000 --seed 0
"""

import argparse
import collections
import faulthandler
import json
import sys
from typing import Any

import numpy as np
import pytest
from random_programs import Case, Json
from random_steps import STEPS

import shapevm

RUNS = 5
#: Any other code means that the generator or the compiler is at fault, not the program's sizes or data.
REFUSALS = ("shape", "index", "arithmetic", "invalid_input")

Outcome = dict[str, np.ndarray] | shapevm.Error


def outcomes(source: Json, feeds: list[dict[str, np.ndarray]], **options: Any) -> list[Outcome]:
    try:
        loaded = shapevm.load(source, threads=1, **options)
    except shapevm.Error as error:
        return [error] * len(feeds)
    results: list[Outcome] = []
    for feed in feeds:
        try:
            results.append(loaded.run(feed, budget=100_000))
        except shapevm.Error as error:
            results.append(error)
    return results


class Trial:
    """One random program, run both ways."""

    def __init__(self, seed: int) -> None:
        self.case = Case(seed, STEPS)
        self.feeds = [self.case.feed() for _ in range(RUNS)]
        isas = shapevm.available_isas()
        self.isa = isas[seed % len(isas)] if seed % 5 == 0 else isas[-1]
        self.tally: collections.Counter[str] = collections.Counter()

    def difference(self) -> str | None:
        """Its first word is the kind of difference."""
        plain = outcomes(self.case.program, self.feeds, optimize=False, isa="portable")
        optimized = outcomes(self.case.program, self.feeds, optimize=True, isa=self.isa)
        for run, (want, got) in enumerate(zip(plain, optimized)):
            self.tally["refused" if isinstance(want, shapevm.Error) else "ran"] += 1
            if problem := self.compare(want, got):
                shapes = {name: x.shape for name, x in self.feeds[run].items()}
                return f"{problem}\nin run {run} on {self.isa}, with {shapes}"
        return None

    def compare(self, want: Outcome, got: Outcome) -> str | None:
        for outcome in (want, got):
            if isinstance(outcome, shapevm.Error) and outcome.code not in REFUSALS:
                return f"{outcome.code} {outcome}"
        if isinstance(want, shapevm.Error):
            return None if isinstance(got, shapevm.Error) else f"accepted although -O0 says: {want}"
        if isinstance(got, shapevm.Error):
            return f"refused only when optimized: {got}"
        for value in self.case.outputs:
            if value.name not in want:
                continue
            a, b = want[value.name], got[value.name]
            if (a.dtype, a.shape) != (b.dtype, b.shape):
                return f"type of {value.name} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
            if np.array_equal(a, b, equal_nan=value.is_float):
                continue
            if value.is_exact or not np.allclose(a, b, 1e-3, 1e-3 * max(value.bound, 1), equal_nan=True):
                return f"values of {value.name} are {b.ravel()[:12]}, not {a.ravel()[:12]}"
        return None

    def shrink(self, difference: str) -> str:
        """Drops runs, outputs and instructions while the same kind of difference stays."""
        functions = self.case.functions
        lists = [self.feeds, functions["main"]["outputs"], *(function["code"] for function in functions.values())]
        for items in lists * 2:
            for position in reversed(range(len(items))):
                item = items.pop(position)
                now = self.difference()
                if now and now.split()[0] == difference.split()[0]:
                    difference = now
                else:
                    items.insert(position, item)
        for table in (functions, self.case.constants):
            for name in list(table):
                if name != "main" and f'"{name}"' not in json.dumps(list(functions.values())):
                    del table[name]
        return f"{difference}\n{json.dumps(self.case.program)}"


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_optimization_changes_no_result_and_no_refusal(first: int) -> None:
    tally: collections.Counter[str] = collections.Counter()
    for seed in range(first, first + 200):
        trial = Trial(seed)
        if difference := trial.difference():
            pytest.fail(f"seed {seed}: {trial.shrink(difference)}")
        tally += trial.tally
    assert tally["ran"] > 2 * tally["refused"] > 0, "the generator should mostly, but not only, write valid programs"


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares optimized random programs with -O0.")
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=1000)
    arguments = parser.parse_args()
    faulthandler.enable()
    tally: collections.Counter[str] = collections.Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        print(f"seed {seed}", end="\r", file=sys.stderr)  # So that a crash leaves its seed behind.
        trial = Trial(seed)
        difference = trial.difference()
        tally += trial.tally
        if difference:
            tally["differed"] += 1
            print(f"seed {seed}: {trial.shrink(difference)}\n", flush=True)
    print(f"{tally['ran']} runs, {tally['refused']} refusals, {tally['differed']} programs that differ")
    return 1 if tally["differed"] else 0


if __name__ == "__main__":
    sys.exit(main())
