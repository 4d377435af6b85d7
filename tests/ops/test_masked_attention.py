"""Attention leaves out the keys that a mask hides, and no result may show it. The reference is NumPy's."""

import numpy as np
import pytest

import shapevm
from support import assert_same, declare, op, program

LOWEST = np.finfo(np.float32).min
# By name: how the mask is applied, and what a hidden key gets.
FORMS = {
    "add_infinity": ("add", -np.inf),
    "add_lowest": ("add", LOWEST),
    "add_finite": ("add", -1e4),
    "add_little": ("add", -3.0),
    "keep": ("keep", -1e9),
    "keep_little": ("keep", -3.0),
    "hide": ("hide", float(LOWEST)),
}


class Attention:
    def __init__(self, form, isa, cache="float32"):
        self.how, self.fill = FORMS[form]
        inputs = [
            declare("q", shape=[2, "m", "d"]),
            declare("k", cache, [2, "n", "d"]),
            declare("v", cache, [2, "n", 40]),
        ]
        inputs.append(declare("mask", "float32" if self.how == "add" else "bool", ["rows", "n"]))
        masking = {
            "add": op("add", ["mask", "scaled"], "masked"),
            "keep": op("where", ["mask", "scaled", self.fill], "masked"),
            "hide": op("where", ["mask", self.fill, "scaled"], "masked"),
        }
        code = [
            op("cast", ["k"], "keys", dtype="float32"),
            op("cast", ["v"], "values", dtype="float32"),
            op("matmul", ["q", "keys"], "raw", transpose_b=True),
            op("div", ["raw", 3.0], "scaled"),
            masking[self.how],
            op("softmax", ["masked"], "weights"),
            op("matmul", ["weights", "values"]),
        ]
        self.program = shapevm.load(program(inputs, code), isa=isa, threads=2)

    def check(self, q, k, v, keep):
        added = np.where(keep, 0, self.fill).astype(np.float32)
        with np.errstate(all="ignore"):
            scaled = (q.astype(np.float64) @ k.swapaxes(-1, -2) / 3).astype(np.float32)
            scores = (scaled + added if self.how == "add" else np.where(keep, scaled, added)).astype(np.float64)
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            want = (powers / powers.sum(-1, keepdims=True) @ v).astype(np.float32)
        mask = {"add": added, "keep": keep, "hide": ~keep}[self.how]
        assert_same(self.program.run({"q": q, "k": k, "v": v, "mask": mask})["y"], want, 1e-4, 1e-4)


def factors(queries, keys, depth=12, cache="float32"):
    rng = np.random.default_rng(keys)
    shapes = {"q": (2, queries, depth), "k": (2, keys, depth), "v": (2, keys, 40)}
    return [rng.integers(-2, 3, shape).astype("float32" if name == "q" else cache) for name, shape in shapes.items()]


@pytest.mark.parametrize("cache", ["float32", "float16"])
@pytest.mark.parametrize("form", FORMS)
def test_causal_padded_and_ragged_masks(isa, form, cache):
    attention = Attention(form, isa, cache)
    assert "on the visible keys" in attention.program.dump("lowered")
    for queries, keys, depth in [(150, 150, 12), (80, 33, 12), (90, 20, 12), (220, 611, 9), (100, 130, 600)]:
        columns = np.arange(keys)
        lengths = np.random.default_rng(depth).integers(1, keys // 2, (queries, 1))
        for keep in np.tri(queries, keys, 0, bool), (columns < keys // 3)[None], columns < lengths:
            attention.check(*factors(queries, keys, depth, cache), keep)


@pytest.mark.parametrize("form", ["add_infinity", "add_lowest", "keep", "hide"])
def test_rows_that_hide_all_keys_or_see_a_late_one(isa, form):
    attention = Attention(form, isa)
    for row, visible in [(5, []), (80, []), (3, [0, 199]), (70, [140])]:
        keep = np.tri(200, dtype=bool)
        keep[row] = np.isin(np.arange(200), visible)
        attention.check(*factors(200, 200), keep)


@pytest.mark.parametrize("form", ["add_infinity", "add_finite", "keep"])
@pytest.mark.parametrize("factor, value", [(1, 3e5), (1, np.nan), (2, np.inf), (2, np.nan), (0, 3e5), (0, -3e10)])
def test_extreme_elements_count_although_they_are_masked(isa, form, factor, value):
    given = factors(200, 200)
    given[factor][1, 2 if factor == 0 else 198, -1] = value
    Attention(form, isa).check(*given, np.tri(200, dtype=bool))
