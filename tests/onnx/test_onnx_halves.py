"""A model's 16-bit intermediates keep the range and precision of float32. Only a Cast and an output round."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import check_model, floats, parse

import shapevm

X = np.array([300, -1000, 1 + 2**-10], np.float16)
SQUARES = X.astype(np.float32) ** 2


def check(nodes: str, expected: np.ndarray) -> None:
    model = parse(f"g (float16[3] x, bool yes, int64 two) => (y) {{ square = Mul(x, x)\n {nodes} }}")
    for optimize in (False, True):
        got = shapevm.load(model, optimize=optimize).run({"x": X, "yes": np.array(True), "two": np.array(2)})["y"]
        assert got.dtype == expected.dtype and got.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "between",
    [
        "s = Identity(square)",
        "both = Concat<axis = 0>(x, square)\n a, s = Split<num_outputs = 2>(both)",
        "s = If<then_branch = t () => (a) { a = Abs(square) }, else_branch = e () => (b) { b = Identity(x) }>(yes)",
        "s = Loop<body = b (i, go, a) => (more, b) { more = Identity(go)\n b = Max(a, square) }>(two, yes, x)",
        "list = SequenceConstruct(x, x, square)\n s = SequenceAt(list, two)",
    ],
)
def test_a_large_square_passes_through(between: str) -> None:
    check(f"{between}\n y = Sqrt(s)", np.abs(X))


def test_a_cast_and_an_output_round() -> None:
    with np.errstate(over="ignore"):
        rounded = SQUARES.astype(np.float16)
    check("y = Identity(square)", rounded)
    check("narrow = Cast<to = 10>(square)\n y = Cast<to = 1>(narrow)", rounded.astype(np.float32))
    check("y = Cast<to = 1>(square)", SQUARES)


def test_an_output_that_is_read_again_keeps_its_range() -> None:
    model = parse("g (float16[3] x) => (square, y) { square = Mul(x, x)\n y = Sqrt(square) }")
    with np.errstate(over="ignore"):
        check_model(model, {"x": X}, [SQUARES.astype(np.float16), np.abs(X)])


def test_sequences_come_and_go_in_the_models_dtype() -> None:
    model = parse("""g (seq(float16[3]) xs) => (ys) {
        squares = SequenceMap<body = f (x) => (s) { s = Mul(x, x) }>(xs)
        ys = SequenceMap<body = f (s) => (y) { y = Sqrt(s) }>(squares)
    }""")
    got = shapevm.load(model).run({"xs": [X, X[:1]]})["ys"]
    assert [(y.dtype, y.tolist()) for y in got] == [(np.float16, np.abs(x).tolist()) for x in (X, X[:1])]


def test_weights_stay_narrow_and_a_table_is_widened_after_the_lookup(tmp_path: Path) -> None:
    model = parse("g (int64[n] i) => (y) { rows = Gather(table, i)\n y = MatMul(rows, w) }")
    model.graph.initializer.extend(numpy_helper.from_array(floats(4, 4, dtype=np.float16), n) for n in ("table", "w"))
    shapevm.load(model).save(tmp_path / "p.json")
    text = (tmp_path / "p.json").read_text()
    saved = json.loads(text)
    [main] = saved["functions"].values() if isinstance(saved["functions"], dict) else saved["functions"]
    assert [line["op"] for line in main["code"]] == ["gather", "cast", "cast", "matmul", "cast"]
    assert text.count('"float16"') >= 3
