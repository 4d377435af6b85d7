"""The elementwise operators against NumPy."""

import math
from typing import Any

import numpy as np
import pytest
from operator_checks import (
    DTYPES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIGNED,
    expect,
    expect_bits,
    ints,
    refuse,
    sample,
    tolerance,
)

from support import check, op

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 7, math.inf, -math.inf, math.nan]
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
ORDER = {"min": np.minimum, "max": np.maximum} | {
    name: getattr(np, name) for name in ("equal", "not_equal", "less", "greater", "less_equal", "greater_equal")
}
BITWISE = {name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")}
FUNCTIONS: dict[str, Any] = (
    {name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt", "tanh", "sin", "cos", "tan", "sinh", "cosh")}
    | {f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    | {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "erf": np.vectorize(math.erf)}
)


def edge_values(dtype: str) -> np.ndarray:
    if dtype not in INTEGERS:
        return np.array(SPECIAL).astype(dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, limits.max - 1, 0, 1, 2, 7, *([-1, -2, -7] * (limits.min < 0))], dtype)


def check_all(functions: dict[str, Any], *args: np.ndarray, close: float = 0) -> None:
    """Runs all the operators in one program."""
    inputs = dict(zip("ab", args))
    code = [op(name, list(inputs), f"{name}_result") for name in functions]
    check(code, inputs, {f"{name}_result": function(*args) for name, function in functions.items()}, close)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_operators_wrap_and_propagate_nan(dtype: str) -> None:
    functions = ORDER | (ARITHMETIC if dtype != "bool" else {}) | (BITWISE if dtype not in FLOATS else {})
    values = edge_values(dtype)
    check_all(functions, values[:, None], values)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_exact_unary_operators(dtype: str) -> None:
    functions: dict[str, Any] = {"neg": np.negative, "abs": np.abs, "sign": np.sign, "is_nan": np.isnan}
    functions["relu"] = lambda x: np.maximum(x, np.zeros_like(x))
    if dtype in FLOATS:
        functions |= {"floor": np.floor, "ceil": np.ceil, "round": np.rint}
    else:
        functions |= {"floor": np.copy, "ceil": np.copy, "round": np.copy, "bitwise_not": np.invert}
    check_all(functions, edge_values(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype: str) -> None:
    x = np.concatenate([SPECIAL, np.linspace(-4, 4, 50)]).astype(dtype)
    functions = {name: lambda x, f=f: f(x.astype(np.float64)).astype(dtype) for name, f in FUNCTIONS.items()}
    check_all(functions, x, close=tolerance(dtype))


def test_logic_takes_any_nonzero_byte_as_true() -> None:
    raw = np.array([0, 1, 2, 255], np.uint8)
    a, b = raw.view(bool)[:, None], raw.view(bool)
    functions = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor} | ORDER
    for name, function in functions.items():
        expect(name, a, b, gives=function(raw[:, None] != 0, raw != 0))
    expect("not", b, gives=raw == 0)
    expect("reduce_min", b[1:], gives=np.True_)
    expect("argmax", b, gives=np.int64(1))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_truncates_and_wraps(dtype: str) -> None:
    values = edge_values(dtype)
    a, b = values[:, None], values[values != 0]
    exact = [[abs(int(x)) // abs(int(y)) * (-1 if (x < 0) != (y < 0) else 1) % 2**64 for y in b] for x in values]
    expect("div", a, b, gives=np.array(exact, np.uint64).astype(dtype))
    expect("mod", a, b, gives=np.mod(a, b))
    expect("mod", a, b, gives=np.fmod(a, b), fmod=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_division(dtype: str) -> None:
    b = edge_values(dtype)
    a = b[:, None]
    wide = a.astype(np.float64), b.astype(np.float64)
    expect("div", a, b, gives=np.divide(*wide).astype(dtype), close=tolerance(dtype))
    expect("mod", a, b, gives=np.mod(*wide).astype(dtype))
    expect("mod", a, b, gives=np.fmod(*wide).astype(dtype), fmod=True)


@pytest.mark.parametrize("name", ["div", "mod"])
def test_a_zero_divisor_is_refused_unless_the_result_is_empty(name: str) -> None:
    for dtype in SIGNED:
        for position in (0, 70, 199):
            divisor = np.ones(200, dtype)
            divisor[position] = 0
            refuse(name, np.ones(200, dtype), divisor, saying="division by zero")
    refuse(name, ints([4, 5]), 0, saying="division by zero")
    refuse(name, 7, [1, 0], saying="division by zero")
    expect(name, np.zeros((0, 1), np.int64), [1, 0], gives=np.zeros((0, 2), np.int64))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_past_the_width_shift_everything_out(dtype: str) -> None:
    x = edge_values(dtype)[:, None]
    width = 8 * x.itemsize
    counts = np.array([0, 1, width - 1, width, width + 1, -1]).astype(dtype)
    check_all({"shift_left": np.left_shift, "shift_right": np.right_shift}, x, counts)


@pytest.mark.parametrize("dtype", FLOATS)
def test_known_and_unknown_exponents_agree_on_special_values(dtype: str) -> None:
    x = edge_values(dtype)
    for exponent in (0, 1, 2, 3, 0.5, -1, -0.5, 2.5):
        want = np.power(x.astype(np.float64), np.full(x.shape, exponent)).astype(dtype)
        check([op("pow", ["x", exponent])], {"x": x}, {"y": want}, tolerance(dtype))
        expect("pow", x, np.array(exponent).astype(dtype), gives=want, close=tolerance(dtype))


def test_pow_mixes_dtypes_and_broadcasts() -> None:
    expect("pow", np.float32(-1), ints([2**40 + 1, 2**40]), gives=np.array([-1, 1], np.float32))
    expect("pow", np.array([4, 10, 2**20], np.int32), np.float32(2), gives=np.array([16, 100, 2**31 - 1], np.int32))
    expect("pow", ints([3, -3]), np.uint8(39), gives=ints([3**39, -(3**39)]))
    expect("pow", ints([2, 1, -1, 0]), [[-1], [-2]], gives=ints([[0, 1, -1, 0], [0, 1, 1, 0]]))
    expect("pow", np.int8(100), [[2]], gives=np.array([[16]], np.int8))
    check([op("pow", ["x", 0.1])], {"x": np.array(7.0)}, {"y": np.array(7.0**0.1)}, 1e-15)


@pytest.mark.parametrize("source", DTYPES)
def test_cast_between_all_dtypes(source: str) -> None:
    x = edge_values(source)
    if source in FLOATS:
        x = np.concatenate([x, np.array([300.7, -300.7, 2.0**31, -(2.0**31), 2.0**63, 2.0**64, -1e30]).astype(source)])

    def converted(target: str) -> np.ndarray:
        if source not in FLOATS or target not in INTEGERS:
            return x.astype(target)
        low, high = int(np.iinfo(target).min), int(np.iinfo(target).max)
        return np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in map(float, x)], target)

    code = [op("cast", ["x"], target, dtype=target) for target in DTYPES]
    check(code, {"x": x}, {target: converted(target) for target in DTYPES})


@pytest.mark.parametrize("dtype", DTYPES)
def test_where_broadcasts_all_three_operands(dtype: str) -> None:
    for shapes in ([(1, 1, 8, 8), (1, 12, 8, 8), ()], [(3, 1, 1), (4, 1), (5,)], [(), (0, 3), (1,)], [(), (), ()]):
        args = sample("bool", *shapes[0]), sample(dtype, *shapes[1]), sample(dtype, *shapes[2], seed=1)
        expect("where", *args, gives=np.where(*args))


def test_where_keeps_every_bit() -> None:
    x = np.array([0x80000000, 0x7F800001, 0xFFC01234, 1] * 5, np.uint32).view(np.float32)
    cond = sample("bool", 20)
    expect_bits("where", cond, x, x[::-1].copy(), gives=np.where(cond, x, x[::-1]))


def test_an_invalid_broadcast_names_the_instruction_the_axis_and_both_sizes() -> None:
    args = sample("bool", 3, 4), sample("float32", 3, 1), sample("float32", 2, 4)
    refuse("where", *args, saying=r"axis -2: 3 against 2\n.*main:0 .*where\(")
    refuse("greater", sample("int32", 0), sample("int32", 2), saying="axis -1: 0 against 2")


def test_assert_fails_with_its_message() -> None:
    for passing in (np.ones((3, 40), bool), np.zeros(0, bool), np.array(True)):
        check([op("assert", ["x"], [])], {"x": passing}, {"x": passing})
    refuse("assert", np.arange(100) != 99, outputs=0, message="too {} long", saying="too {} long")
    refuse("assert", np.False_, outputs=0, saying="assertion failed")
