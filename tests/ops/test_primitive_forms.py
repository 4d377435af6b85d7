"""The elementwise primitives exist in forms that must differ: scalar loops, vector code, expressions in a shape
function, and the row combiners of scatters and column reductions. One table holds them all to NumPy."""

import itertools

import numpy as np
import pytest

import shapevm
from support import assert_same, declare, op, program


def truncated(a, b):
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


#: An operator, its attributes, the kinds of dtype that it takes, and its meaning.
TABLE = [
    ("add", {}, "iuf", np.add),
    ("sub", {}, "iuf", np.subtract),
    ("mul", {}, "iuf", np.multiply),
    ("div", {}, "iuf", truncated),
    ("mod", {}, "iuf", np.mod),
    ("mod", {"fmod": True}, "iuf", np.fmod),
    ("min", {}, "biuf", np.minimum),
    ("max", {}, "biuf", np.maximum),
    ("equal", {}, "biuf", np.equal),
    ("less", {}, "biuf", np.less),
    ("less_equal", {}, "biuf", np.less_equal),
    ("bitwise_and", {}, "biu", np.bitwise_and),
    ("bitwise_or", {}, "biu", np.bitwise_or),
    ("bitwise_xor", {}, "biu", np.bitwise_xor),
    ("bitwise_not", {}, "biu", lambda a, _: ~a),
    ("neg", {}, "iuf", lambda a, _: -a),
    ("abs", {}, "iuf", lambda a, _: abs(a)),
    ("sign", {}, "iuf", lambda a, _: np.sign(a)),
]
UNARY = {"bitwise_not", "neg", "abs", "sign"}
REDUCTIONS = {"add": "reduce_sum", "mul": "reduce_prod", "min": "reduce_min", "max": "reduce_max"}
DTYPES = [np.dtype(name) for name in ("bool", "int8", "uint16", "int32", "int64", "uint64", "float32", "float64")]


def edges(dtype):
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -2.5, 7, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, info.max - 1, info.max, *([-1, -7, info.min] if info.min else [])], dtype)


@pytest.mark.parametrize(("name", "attrs", "kinds", "meaning"), TABLE, ids=[row[0] for row in TABLE])
def test_every_form_of_a_primitive_agrees_with_numpy(name, attrs, kinds, meaning):
    for dtype in (dtype for dtype in DTYPES if dtype.kind in kinds):
        a, b = map(np.array, zip(*itertools.product(edges(dtype), repeat=2), strict=True))
        if name in ("div", "mod") and dtype.kind != "f":
            a, b = a[b != 0], b[b != 0]
        with np.errstate(all="ignore"):
            want = meaning(a, b)

        code = [op(name, ["a"] if name in UNARY else ["a", "b"], "map", **attrs)]
        if name in REDUCTIONS:
            code += [
                op("expand_dims", ["a", [0]], "first"),
                op("expand_dims", ["b", [0]], "second"),
                op("concat", ["first", "second"], "pairs"),
                op(REDUCTIONS[name], ["pairs", [0]], "columns"),
                op("transpose", ["pairs"], "turned"),
                op(REDUCTIONS[name], ["turned", [1]], "rows"),
                op("scatter_nd", ["first", [0], "b"], "joined", reduction=name),
                op("squeeze", ["joined", [0]], "scatter"),
            ]
        forms = ["map", "columns", "rows", "scatter"] if name in REDUCTIONS else ["map"]
        for isa in shapevm.available_isas():
            source = program([declare(x, dtype.name, [None]) for x in "ab"], code, forms)
            for form, got in shapevm.load(source, isa=isa, threads=1).run({"a": a, "b": b}).items():
                assert_same(got, want, label=f"{form} of {dtype} on {isa}")
            # A shape function computes with integer scalars, and hands them to a kernel only if they would wrap.
            scalars = shapevm.load(program([declare(x, dtype.name, []) for x in "ab"], code[:1], ["map"]), isa=isa)
            got = np.array([scalars.run({"a": x, "b": y})["map"] for x, y in zip(a, b, strict=True)])
            assert_same(got, want, label=f"scalars of {dtype} on {isa}")


def test_float32_powers_are_rounded_once_and_keep_the_special_values(isa):
    rng = np.random.default_rng(0)
    special = [0, 1, 0.5, 2, 3, 10, 2.5, 1e-42, 3e38, 2**24 + 2, 2**23 + 1, 149, 1 + 2**-23, np.inf, np.nan]
    x, y = np.array(list(itertools.product([*special, *np.negative(special, dtype=float)], repeat=2)), np.float32).T
    bases = np.exp(rng.standard_normal(50_000) * 10 ** rng.uniform(-6, 1.2, 50_000)).astype(np.float32)
    with np.errstate(all="ignore"):
        exponents = (rng.uniform(-104, 89, 50_000) / np.log(bases)).astype(np.float32)
        x, y = np.concatenate([x, bases]), np.concatenate([y, exponents])
        exact = np.power(x.astype(np.float64), y.astype(np.float64))
        want = exact.astype(np.float32)
    got = shapevm.load(program([declare("x"), declare("e")], [op("pow", ["x", "e"])]), isa=isa).run({"x": x, "e": y})[
        "y"
    ]
    assert_same(got, want, 2**-23, 2**-149)
    assert_same(got[want == exact].view(np.uint32), want[want == exact].view(np.uint32))
