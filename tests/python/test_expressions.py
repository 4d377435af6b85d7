"""The debugger's expressions, against the same text in NumPy."""

import random
from typing import Any

import numpy as np
import pytest

import shapevm
from support import ROOT, assert_same, declare, op, program

GENERATOR = np.random.default_rng(0)
ARRAYS = {
    "x": GENERATOR.integers(-40, 40, (2, 3, 4)).astype(np.float32) / 8,
    "d": GENERATOR.integers(-40, 40, (3, 1)) / 4,
    "i": GENERATOR.integers(-9, 9, (3, 4)).astype(np.int32),
    "u": GENERATOR.integers(0, 200, 4).astype(np.uint8),
    "s": GENERATOR.integers(-99, 99, 4).astype(np.int8),
    "k": np.array(2),
    "at": np.array([1, 0, -1]),
    "m": GENERATOR.random((3, 4)) > 0.5,
}
# The operators' own names, as NumPy has them.
FUNCTIONS = {
    "np": np,
    # np.where alone wraps a Python integer that the dtype cannot hold, where all of NumPy's arithmetic refuses it.
    "where": lambda condition, *values: np.where(condition, *(np.array(v, np.result_type(*values)) for v in values)),
    "tile": np.tile,
    "reshape": np.reshape,
    "reduce_max": np.max,
    "concat": np.concatenate,
    "softmax": lambda x, axis=-1: np.exp(x) / np.exp(x).sum(axis, keepdims=True),
    "transpose": np.transpose,
    "sqrt": np.sqrt,
    "n": 2,
}


@pytest.fixture(scope="module")
def debugger() -> shapevm.Debugger:
    inputs = [declare(name, x.dtype.name, ["n", 3, 4] if name == "x" else None) for name, x in ARRAYS.items()]
    return shapevm.Debugger(shapevm.load(program(inputs, [op("neg", ["x"])]), threads=1), ARRAYS)


def in_numpy(text: str) -> Any:
    with np.errstate(all="raise"):
        return eval(text, FUNCTIONS | ARRAYS)


def agrees(debugger: shapevm.Debugger, text: str, want: Any) -> None:
    # What Python computes alone is a literal, whose float is float32.
    want = np.float32(want) if type(want) is float else want
    assert_same(debugger.evaluate(text)["result"], want, rtol=2e-5, atol=1e-5, label=text)


@pytest.mark.parametrize(
    "text",
    """k + 1; reduce_max(abs(x - 1)); where(x > 0, x, 0); tile(x[0], [2, 2]); softmax(x, axis=0); x.shape; x.shape[-1]
    -k ** 2; 2 ** -1; 2 ** 3 ** 2; 7 // -2; -7 % 3; 1 / 3; 1 << k | 1; i // 4; s // -3; x // 0.75; i / 2; u + s; u < -1
    ~m; m + m; m * 2; m & (i > 0); 0 <= k < 3; not k; k > 1 and n == 2; x / n; x / x.shape[0]; i * 0.5; u * x; i + x
    x @ x[0].T; x.mT; x.size + x.ndim + len(x); concat([x, x], axis=1); concat((i, x[0]), 0); reshape(x, (n, -1))
    reduce_max(x, axis=(0, 2), keepdims=True); transpose(x, [1, 0, 2]); sqrt(u.astype(np.int32)); [k, 3]
    x[k - 1]; x[:, at]; x[:, :k]; x[..., None]; x[x > 0]; x[:, m]; x[1, :, at]; x[at, at, 0]; x[at[:, None], :, [0, 3]]
    x[:, at, ..., at]; x[None, 0, None, at]; x[:, [True, False, True]]; x[(0, 1)]; x[[]]; x[::-1, -2::-2, 9:]
    x.sum(); u.sum(); m.sum(axis=0); i.mean(1); x.std(axis=-1); x.argmax(); x.argmin(axis=1); m.any(); m.all(0)
    np.clip(x, -1, 1); np.isnan(x); np.allclose(x, x + 1e-9); np.arange(n, 9, 3); np.stack([u, u], -1); np.sort(x, 1)
    np.zeros((n, 2), np.int8); np.ones_like(s); np.cumsum(s); np.take(x, at); np.maximum(i, 0); np.float32(3) / 2
    x.std(ddof=1); i.var(0, ddof=1); np.linalg.norm(i); np.linalg.norm(x, axis=-1); s.cumprod(); i.cumprod(1)
    np.diff(x); np.diff(i, axis=0); x.clip(0); x.clip(max=1); np.clip(i, None, 2); x.round(); x.round(1); np.add(m, m)
    np.pow(u, d[1] * 0 + 0.5); np.subtract(u, i); np.multiply(x, 2); np.divide(i, 2); np.logical_and(x, i)
    np.logical_or(m, u); np.logical_not(i); np.log2(x * x + 1); np.log10(d * d + 1); x.dot(i.T); np.outer(at, u)
    np.array_equal(x, x + 0); np.array_equal(x, at); np.take_along_axis(x, np.argsort(-x)[..., :1], -1); at.repeat(k)
    np.repeat(x, 3, axis=-2); np.flip(x); np.flip(x, 1); x.swapaxes(0, -1); np.split(x, 2, -1)[1]
    np.split(x, [1, -1], axis=2)[1]; np.split(u, [3, 9])[2]; np.pad(i, 1); np.pad(i, (1, 2), constant_values=7)
    np.pad(i, [[0, 1], [2, 0]], mode='edge'); np.tril(x); np.triu(i, 1); np.full_like(i, 3); np.eye(n, dtype=np.int8)
    max(k, 1, 5); min(at); x.ravel()[-1].item(); -9223372036854775808; 1e-3; .5 * np.pi
    x.shape == (2, 3, 4); x.shape != (2, 3); x.shape[1:] == i.shape; x.reshape(x.shape[:-1] + (2, -1)); (1,) * x.ndim
    x.shape + (); (1, 2, 3) + at; i[np.nonzero(m)]; x[np.where(x > 1)]; np.where(m)[1]; x[:, (0, 1)]; x[tuple(at)]
    x.dtype == np.float32; i.dtype != 'int32'; k and 5; 0 or k; m @ m.T; pow(u, d[1] * 0 + 0.5); pow(2, x); pow(i, 2)
    x.astype(int); i.astype(float); int(x.max()); np.ndim(x); np.shape(x) + (1,); np.where(m, i, 0.5)
    x.reshape(4, -1); x.shape[::-1]; x.max(0)""".replace("\n    ", "; ").split("; "),
)
def test_an_expression_means_what_it_does_in_numpy(debugger: shapevm.Debugger, text: str) -> None:
    agrees(debugger, text, in_numpy(text))


def random_index(choose: random.Random) -> str:
    def bound() -> str:
        return choose.choice(["", "", "1", "-1", "-9", "k", "n - 1", "5"])

    def part() -> str:
        sliced = f"{bound()}:{bound()}{choose.choice(['', '', ':2', ':-1', ':-k'])}"
        return choose.choice([sliced, sliced, "0", "-1", "k - 1", "None", "...", "at", "[[0], [1]]", "u > 99", "m"])

    return ", ".join(part() for _ in range(choose.randint(1, 4)))


def random_expression(choose: random.Random, depth: int) -> str:
    if depth == 0:
        return choose.choice(list(ARRAYS))
    a = random_expression(choose, depth - 1)
    b = choose.choice([random_expression(choose, choose.randrange(depth)), "3", "-2", "0.5", "n"])
    sign = choose.choice("+ - * / // % < >= == != & | ^ + - *".split())
    forms = [
        f"({a} {sign} {b})",
        f"({b} {sign} {a})",
        f"({a} {sign} {b} {choose.choice('+-*')} {choose.choice(list(ARRAYS))})",
        f"{a}[{random_index(choose)}]",
        f"x[{random_index(choose)}]",
        f"{a}.{choose.choice(['sum', 'max', 'min', 'any', 'argmax'])}({choose.choice(['', '0', 'axis=-1'])})",
        f"where({a} > 0, {a}, {b})",
        f"({choose.choice('-~')}{a})",
        f"{a}.T",
    ]
    return choose.choice(forms)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_numpy(debugger: shapevm.Debugger, seed: int) -> None:
    choose, compared = random.Random(seed), 0
    while compared < 150:
        text = random_expression(choose, choose.randint(1, 3))
        try:
            want = in_numpy(text)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            continue
        # NumPy lets a scalar be reduced along axis 0, which no operator does.
        if "(0)" in text or "axis=" in text:
            try:
                debugger.evaluate(text)
            except shapevm.Error as error:
                assert "for rank 0" in str(error), text
                continue
        agrees(debugger, text, want)
        compared += 1


@pytest.mark.parametrize("seed", range(2))
def test_a_part_is_set_as_in_numpy(debugger: shapevm.Debugger, seed: int) -> None:
    choose, compared = random.Random(seed), 0
    while compared < 40:
        statement = (
            f"z[{random_index(choose)}] {choose.choice(['=', '=', '*=', '-='])} {choose.choice(['7', 'u', 'd'])}"
        )
        z = ARRAYS["x"].copy()
        try:
            exec(statement, FUNCTIONS | ARRAYS | {"z": z})
        except (IndexError, TypeError, ValueError):
            continue
        debugger["z"] = ARRAYS["x"]
        assert_same(debugger.evaluate(statement)["z"], z, rtol=1e-6, label=statement)
        compared += 1


def test_several_results_and_the_last_one(debugger: shapevm.Debugger) -> None:
    assert list(debugger.evaluate("values, where = top_k(u, 2)")) == ["values", "where"]
    assert_same(debugger.evaluate("top_k(u, k=2)[0]")["result"], np.sort(ARRAYS["u"])[:1:-1])
    assert debugger.evaluate("_ * 0 + len(result)")["result"].tolist() == [2, 2]
    assert list(debugger.evaluate("k, n + 1 u")) == ["k", "n + 1", "u"]
    assert len(debugger.evaluate("split(u, [1, 1, 2])")) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x +", "expected a value, not the end, at column 4"),
        ("(x", "expected ',' or ')'"),
        ("y + 1", "'y' has no value yet"),
        ("att * 2", "did you mean 'at'"),
        ("unsqueeze(x, 0)", "did you mean 'expand_dims'"),
        ("softmax(x, axsi=0)", "did you mean 'axis'"),
        ("softmax(x, 0, axis=0)", "given twice"),
        ("x + at", "cannot broadcast axis -1: 4 against 3"),
        ("np.dot(x, x)", "do not fit dot(a, b), which needs"),
        ("np.split(u, 3)", "3"),
        ("x[0.5]", "not an index"),
        ("x[m]", "the mask 'm' has the shape [3, 4]"),
        ("x[5]", "out of range"),
        ("s + 300", "int8 cannot hold 300"),
        ("x > 0 and k", "use any(...)"),
        ("i // 0", "division by zero"),
        ("[[1], [2, 3]]", "ragged"),
        ("top_k(x, 1) + 1", "has 2 results"),
        ("k = 0.5", "int64 cannot hold 0.5"),
        ("n = 3", "is a dimension"),
        ("x.shpae", "has no 'shpae'"),
        ("(" * 101 + "1" + ")" * 101, "limit of 100 levels"),
        ("-" * 100_000 + "1", "limit of 100 levels"),
        ("1" + "+1" * 100_000, "limit of 1000 operators"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_its_cause(debugger: shapevm.Debugger, text: str, message: str) -> None:
    with pytest.raises(shapevm.Error) as caught:
        debugger.evaluate(text)
    assert message in str(caught.value) and "evaluated" not in str(caught.value)


def test_a_name_is_read_whole_whatever_it_holds() -> None:
    names = ["a", "b", "a/b", "/m/Add_0", "onnx::Mul_3", "input.1", "7", "two words"]
    source = program([declare(name, shape=[1]) for name in names], [], ["a"])
    debugger = shapevm.Debugger(shapevm.load(source), {name: [2.0**i] for i, name in enumerate(names)})
    texts = {"a/b": 4, "a / b": 0.5, "a/b/b": 2, "/m/Add_0*onnx::Mul_3": 128, "input.1.sum()": 32, "7": 64}
    for text, want in (texts | {'"7" + 7': 71, "7[0]": 64, "two words - a": 127}).items():
        assert debugger.evaluate(text)["result"].item() == want, text


def test_a_condition_reads_tensors_and_runs_backwards_too() -> None:
    debugger = shapevm.Debugger(shapevm.load(ROOT / "examples/growing_loop.json"), {"n": 8})
    debugger.add_breakpoint("add", "next.max() > 0 or length < 0")
    debugger.add_breakpoint("next_row", "row.sum() == 16 and n > 0")
    debugger.add_breakpoint("next_row", "row.sum() == 16")
    assert debugger.resume().breakpoint == 3 and debugger["row"].tolist() == [1, 4, 6, 4, 1]
    assert debugger.evaluate("i * n", frame=1)["result"] == 32
    assert debugger.resume().reason == "finished"
    assert debugger.resume_back().breakpoint == 3 and debugger.dimensions() == {"length": 5}
    assert debugger.resume_back().reason == "no_history"
    debugger.add_breakpoint("concat", "row > 0")
    stop = debugger.resume()
    assert debugger.dimensions() == {"length": 1} and stop.error is None
    debugger.resume()
    stop = debugger.resume()
    assert stop.reason == "breakpoint" and "neither true nor false" in str(stop.error)
