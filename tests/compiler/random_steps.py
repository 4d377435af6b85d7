"""The ways in which a random program computes a new value from those in its scope."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from random_programs import (
    DTYPES,
    MOST_ELEMENTS,
    MOST_TRIPS,
    ONE,
    Scope,
    Shape,
    Value,
    broadcast,
    constant,
    most_elements,
    with_size,
)

Step = Callable[[Scope], Value]
STEPS: dict[Step, float] = {}
HIGHEST = 2**63 - 1


def step(weight: float) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS[function] = weight
        return function

    return register


def has_axes(x: Value) -> bool:
    return len(x.shape) > 0


def is_number(x: Value) -> bool:
    return x.dtype != "bool"


def is_wide_float(x: Value) -> bool:
    return x.dtype in ("float32", "float64")


def can_sum(x: Value) -> bool:
    """Whether long sums of it are the same in any order, or nearly."""
    return has_axes(x) and x.dtype not in ("bool", "float16")


def joined(*values: Value) -> Shape:
    return broadcast(*(value.shape for value in values)) or values[0].shape


def require(condition: bool) -> None:
    if not condition:
        raise LookupError


def shape_vector(s: Scope, x: Value, axes: list[int | list[int]]) -> Any:
    """A run-time shape. An integer stands for that axis of `x`, and a list for itself."""
    parts = [axis if isinstance(axis, list) else s.size_of(x, axis, vector=True) for axis in axes]
    return s.emit("concat", *parts) if parts else []


# Elementwise.


@step(10)
def binary(s: Scope) -> Value:
    x = s.pick()
    op = s.rng.choice(["and", "or", "xor"] if x.dtype == "bool" else ["add", "add", "sub", "mul", "min", "max"])
    y = s.partner(x)
    bound = x.bound * y.bound if op == "mul" else x.bound + y.bound
    args = s.rng.sample([x, y], 2)
    changes = {"shape": joined(x, y), "is_exact": x.is_exact and y.is_exact}
    return s.derive(x, op, *args, attrs=None, bound=255 if x.dtype == "uint8" else bound, **changes)


@step(4)
def unary(s: Scope) -> Value:
    x = s.pick()
    if is_wide_float(x) and s.chance(0.5):
        return s.derive(x, s.rng.choice(["tanh", "sigmoid", "erf"]), x, bound=1, is_exact=False)
    if is_number(x) and s.chance(0.2):
        return s.derive(x, "pow", x, 2, bound=x.bound**2)
    return s.derive(x, s.rng.choice(["neg", "abs", "relu"]) if is_number(x) else "not", x)


@step(1)
def divide(s: Scope) -> Value:
    x = s.pick(lambda value: is_number(value) and value.dtype != "float16")
    y = s.partner(x, exact=True)
    if x.is_float or s.chance(0.9):
        y = s.derive(y, "max", y, 1)
    op = "div" if x.is_float else s.rng.choice(["div", "mod"])
    return s.derive(x, op, x, y, shape=joined(x, y), bound=max(x.bound, y.bound), is_exact=not x.is_float)


@step(3)
def select(s: Scope) -> Value:
    x = s.pick()
    y = s.partner(x)
    cond = s.partner(x, y, dtype="bool", exact=True)
    changes = {"shape": joined(x, y, cond), "bound": max(x.bound, y.bound), "is_exact": x.is_exact and y.is_exact}
    return s.derive(x, "where", cond, x, y, attrs=None, **changes)


@step(3)
def convert(s: Scope) -> Value:
    x = s.pick(lambda value: value.is_exact)
    if s.chance(0.6):
        return s.cast(x, s.rng.choice(DTYPES))
    y = s.partner(x, exact=True)
    op = s.rng.choice(["less", "equal", "greater_equal", "not_equal"])
    return s.derive(x, op, x, y, dtype="bool", shape=joined(x, y), bound=1)


@step(0.7)
def three_steps(s: Scope) -> Value:
    x = s.pick(is_number)
    y = s.partner(x)
    shape, out = s.case.fresh("r"), s.case.fresh("r")
    s.code += [
        {"op": "shape_func", "of": "max", "args": [x.name, y.name], "out": shape},
        {"op": "alloc", "args": [shape], "dtype": x.dtype, "out": out},
    ]
    if s.chance(0.3):
        s.values.append(Value(s.emit("move", out), x.dtype, joined(x, y)))
    s.code.append({"op": "kernel", "of": "max", "args": [x.name, y.name], "out": out})
    return Value(s.emit("move", out), x.dtype, joined(x, y), max(x.bound, y.bound), x.is_exact and y.is_exact)


# Views and copies.


@step(4)
def transpose(s: Scope) -> Value:
    x = s.pick(has_axes)
    order = s.rng.sample(range(len(x.shape)), len(x.shape))
    return s.derive(x, "transpose", x, attrs={"perm": order}, shape=tuple(x.shape[axis] for axis in order))


@step(4)
def reshape(s: Scope) -> Value:
    x = s.pick(has_axes)
    axis, rank = s.axis(x), len(x.shape)
    size = x.shape[axis]
    before, after = list(range(axis)), list(range(axis + 1, rank))
    if size.factor % 2 == 0 or s.chance(0.03):
        half = replace(size, factor=size.factor // 2, most=max(size.most // 2, 1))
        half = half if size.factor % 2 == 0 else s.case.unknown(size.most)
        rest = [-1] if s.chance(0.3) else s.emit("div", s.size_of(x, axis, vector=True), 2)
        target = s.emit("concat", shape_vector(s, x, [*before, [2]]), rest, shape_vector(s, x, [*after]))
        return s.derive(x, "reshape", x, target, shape=with_size(x.shape, axis, constant(2), half))
    if after and s.chance(0.7):
        shape = x.shape[:axis] + (size * x.shape[axis + 1],) + x.shape[axis + 2 :]
        if len(after) == 1 and s.chance(0.3):
            return s.derive(x, "reshape", x, [0] * axis + [-1], attrs={"copy_zeros": True}, shape=shape)
        both = s.emit("mul", s.size_of(x, axis, vector=True), s.size_of(x, axis + 1, vector=True))
        target = s.emit("concat", shape_vector(s, x, [*before]), both, shape_vector(s, x, [*after[1:]]))
        return s.derive(x, "reshape", x, target, shape=shape)
    order = s.rng.sample(range(rank), rank)
    return s.derive(x, "reshape", x, shape_vector(s, x, [*order]), shape=tuple(x.shape[i] for i in order))


@step(2)
def unit_axis(s: Scope) -> Value:
    x = s.pick()
    if ONE in x.shape and s.chance(0.6):
        axis = x.shape.index(ONE)
        return s.derive(x, "squeeze", x, [s.written_axis(x, axis)], shape=with_size(x.shape, axis))
    axis = s.rng.randint(0, len(x.shape))
    return s.derive(x, "expand_dims", x, [axis], shape=x.shape[:axis] + (ONE,) + x.shape[axis:])


@step(2)
def expand(s: Scope) -> Value:
    x = s.pick()
    y = s.partner(x)
    if s.chance(0.3):
        outs = s.emit("broadcast_tensors", y, x, out=[s.case.fresh("r"), s.case.fresh("r")])
        return replace(x, name=outs[1], shape=joined(x, y))
    target = s.emit("broadcast_shapes", s.emit("shape", x), s.emit("shape", y))
    return s.derive(x, "broadcast_to", x, target, shape=joined(x, y))


@step(4)
def strided_slice(s: Scope) -> Value:
    x = s.pick(has_axes)
    axis = s.axis(x)
    if s.chance(0.25):
        return s.derive(x, "strided_slice", x, [-1], [-HIGHEST], [axis], [-1])
    begin = s.small_integer() if s.chance(0.25) else s.rng.choice([0, 0, 1, -1, -2])
    end = s.emit("neg", s.small_integer()) if s.chance(0.1) else s.rng.choice([HIGHEST, HIGHEST, -1, 2, 5])
    stride = s.rng.choice([1, 1, 1, 2, 3, -1, -2])
    bounds = (begin, end) if stride > 0 else (end, begin)
    shape = with_size(x.shape, axis, s.case.unknown(x.shape[axis].most))
    return s.derive(x, "strided_slice", x, *bounds, s.written_axis(x, axis), stride, shape=shape)


@step(1)
def split(s: Scope) -> Value:
    """Swaps two parts, as a rotary embedding does."""
    x = s.pick(has_axes)
    axis = s.axis(x)
    first, second = s.emit("split", x, out=[s.case.fresh("r"), s.case.fresh("r")], axis=axis)
    return s.derive(x, "concat", s.emit("neg", second) if is_number(x) else second, first, attrs={"axis": axis})


@step(3)
def concat(s: Scope) -> Value:
    x = s.pick(has_axes)
    axis = s.axis(x)

    def fits(y: Value) -> bool:
        return (
            y.dtype == x.dtype and len(y.shape) == len(x.shape) and with_size(y.shape, axis) == with_size(x.shape, axis)
        )

    parts = [x, *(s.pick(fits) for _ in range(s.rng.randint(1, 2)))]
    s.rng.shuffle(parts)
    sizes = [part.shape[axis] for part in parts]
    size = sizes[0] * constant(len(parts)) if len(set(sizes)) == 1 else s.case.unknown(sum(z.most for z in sizes))
    changes = {"bound": max(part.bound for part in parts), "is_exact": all(part.is_exact for part in parts)}
    return s.derive(x, "concat", *parts, attrs={"axis": axis}, shape=with_size(x.shape, axis, size), **changes)


@step(1.5)
def tile(s: Scope) -> Value:
    x = s.pick(has_axes)
    if s.chance(0.3):
        return s.derive(x, "tile", x, s.small_integer(), shape=x.shape[:-1] + (x.shape[-1] * s.case.unknown(3),))
    reps = [s.rng.choice([1, 1, 2, 3]) for _ in x.shape]
    return s.derive(x, "tile", x, reps, shape=tuple(size * constant(rep) for size, rep in zip(x.shape, reps)))


@step(1)
def pad(s: Scope) -> Value:
    x = s.pick(has_axes)
    axis = s.axis(x)
    pads = [s.rng.randint(-1, 2), s.rng.randint(0, 2)]
    shape = with_size(x.shape, axis, s.case.unknown(x.shape[axis].most + 4))
    mode = s.rng.choice(["constant", "constant", "edge", "reflect", "wrap"])
    return s.derive(x, "pad", x, pads, None, [axis], attrs={"mode": mode}, shape=shape)


# Shape arithmetic.


@step(2)
def sizes_as_data(s: Scope) -> Value:
    x = s.pick(has_axes)
    axis = s.axis(x)
    size = x.shape[axis]
    if s.chance(0.4):
        positions = Value(s.emit("range", 0, s.size_of(x, axis)), "int64", (size,), size.most)
        return s.cast(positions, s.rng.choice(["int64", "float32"]))
    if s.chance(0.5):
        return Value(s.emit("shape", x), "int64", (constant(len(x.shape)),), max(z.most for z in x.shape))
    return Value(s.size_of(x, axis), "int64", (), size.most)


@step(1)
def wrapping_arithmetic(s: Scope) -> Value:
    """Dimension expressions are exact, but the tensors that they stand for wrap."""
    dtype = s.rng.choice(["int64", "int32", "int8", "uint8"])
    large = {"int64": 2**62, "int32": 2**30, "int8": 100, "uint8": 200}[dtype]
    value = s.emit("cast", s.small_integer(), dtype=dtype)
    for op in s.rng.choices(["mul", "add", "sub", "div", "mod", "max"], k=3):
        value = s.emit(op, value, s.rng.choice([large, 3, 2, 7 if dtype == "uint8" else -3]))
    return Value(s.emit("mod", value, 5), dtype, ())


# Indexing.


def indices_into(s: Scope, x: Value, axis: int, source: Value) -> Value:
    indices = s.cast(source, "int64")
    return indices if s.chance(0.05) else s.derive(indices, "mod", indices, s.emit("max", s.size_of(x, axis), 1))


@step(2.5)
def gather(s: Scope) -> Value:
    x = s.pick(has_axes)
    axis = s.axis(x)
    if s.chance(0.4):
        return s.derive(x, "gather", x, s.rng.choice([0, -1]), attrs={"axis": axis}, shape=with_size(x.shape, axis))
    source = s.pick(lambda y: y.is_exact and most_elements(with_size(x.shape, axis, *y.shape)) <= MOST_ELEMENTS)
    indices = indices_into(s, x, axis, source)
    return s.derive(x, "gather", x, indices, attrs={"axis": axis}, shape=with_size(x.shape, axis, *indices.shape))


@step(1)
def by_elements(s: Scope) -> Value:
    x = s.pick(can_sum)
    axis = s.axis(x)
    indices = indices_into(s, x, axis, s.pick(lambda y: y.is_exact and y.shape == x.shape))
    if s.chance(0.4):
        return s.derive(x, "gather_elements", x, indices, attrs={"axis": axis})
    attrs = {"axis": axis, "reduction": s.rng.choice(["update", "add", "max"])}
    return s.derive(x, "scatter_elements", x, indices, x, attrs=attrs, bound=x.bound * (x.shape[axis].most + 1))


@step(1)
def search(s: Scope) -> Value:
    x = s.pick(lambda value: value.is_exact and has_axes(value))
    axis, count = s.axis(x), s.case.unknown(most_elements(x.shape))
    op = s.rng.choice(["nonzero", "unique", "argmax", "top_k"])
    if op == "nonzero":
        return Value(s.emit(op, x), "int64", (constant(len(x.shape)), count), count.most)
    if op == "unique":
        return s.derive(x, op, x, shape=(count,))
    if op == "argmax":
        return Value(s.emit(op, x, axis=axis), "int64", with_size(x.shape, axis), x.shape[axis].most)
    outs = s.emit(op, x, s.emit("min", s.size_of(x, axis), 2), out=[s.case.fresh("r"), s.case.fresh("r")], axis=axis)
    return replace(x, name=outs[0], shape=with_size(x.shape, axis, s.case.unknown(2)))


# Reductions and products.


@step(4)
def reduce(s: Scope) -> Value:
    x = s.pick(can_sum)
    axes = sorted({s.axis(x) for _ in range(s.rng.choice([1, 1, 1, 2, 3]))})
    count = math.prod(x.shape[axis].most for axis in axes)
    op = s.rng.choice(["reduce_sum", "reduce_sum", "reduce_max", "reduce_min", "reduce_mean", "cumsum"])
    if op == "cumsum":
        return s.derive(x, op, x, axes[0], bound=x.bound * count)
    keepdims = s.chance(0.6)
    shape = tuple(ONE if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes)
    bound = x.bound * count if op == "reduce_sum" else x.bound
    is_exact = x.is_exact and not (op == "reduce_mean" and x.is_float)
    result = s.derive(x, op, x, axes, attrs={"keepdims": keepdims}, shape=shape, bound=bound, is_exact=is_exact)
    # The identity of an empty integer maximum would be rounded by a cast to float.
    return s.tamed(result, 0) if op in ("reduce_max", "reduce_min") and not x.is_float else result


@step(3)
def normalize(s: Scope) -> Value:
    x = s.pick(lambda value: is_wide_float(value) and has_axes(value))
    axis = s.written_axis(x, s.axis(x))
    if s.chance(0.6):
        op = s.rng.choice(["softmax", "softmax", "log_softmax"])
        return s.derive(x, op, x, attrs={"axis": axis}, bound=1 if op == "softmax" else 2 * x.bound + 9, is_exact=False)
    centered = s.emit("sub", x, s.emit("reduce_mean", x, [axis], keepdims=True))
    variance = s.emit("reduce_mean", s.emit("pow", centered, 2), [axis], keepdims=True)
    return s.derive(x, "div", centered, s.emit("sqrt", s.emit("add", variance, 1)), bound=8, is_exact=False)


def sibling(s: Scope, x: Value) -> Value:
    """A matrix with the last axis of `x`, whose batch axes broadcast to those of `x`."""

    def fits(y: Value) -> bool:
        is_alike = y.dtype == x.dtype and len(y.shape) > 1 and y.shape[-1] == x.shape[-1]
        return is_alike and broadcast(x.shape[:-2], y.shape[:-2]) == x.shape[:-2]

    y = s.pick(fits)
    require(most_elements(x.shape[:-1]) * y.shape[-2].most <= MOST_ELEMENTS)
    return y


@step(4)
def matmul(s: Scope) -> Value:
    x = s.pick(lambda value: can_sum(value) and value.dtype in ("float32", "float64", "int32"))
    depth = x.shape[-1]
    if not depth.symbols and depth.most <= 32 and s.chance(0.6):
        y = s.case.constant(x.dtype, (depth, constant(s.rng.choice([1, 4, 8, 19]))))
        name, columns = s.emit("matmul", x, y), y.shape[1]
    else:
        require(len(x.shape) > 1)
        y = sibling(s, x)
        name, columns = s.emit("matmul", x, y, transpose_b=True), y.shape[-2]
    bound = x.bound * y.bound * depth.most
    require(bound < 2**24)
    return Value(name, x.dtype, x.shape[:-1] + (columns,), bound, x.is_exact and y.is_exact)


@step(2)
def attention(s: Scope) -> Value:
    query = s.pick(lambda value: value.dtype == "float32" and len(value.shape) > 1)
    keys = sibling(s, query)
    values = s.pick(lambda value: value.dtype == "float32" and value.shape == keys.shape)
    bound = query.bound * keys.bound * query.shape[-1].most
    turned = s.emit("move_axis", keys, source=-1, destination=-2)
    scores = s.derive(query, "matmul", query, turned, shape=query.shape[:-1] + keys.shape[-2:-1])
    scores = s.derive(scores, "mul", scores, 8 / max(bound, 8))
    if s.chance(0.6):
        mask = s.partner(scores, dtype="bool", exact=True)
        if joined(scores, mask) == scores.shape:
            scores = s.derive(scores, "where", mask, scores, s.rng.choice([-10000, {"literal": "-inf"}]))
    return s.derive(query, "matmul", s.emit("softmax", scores), values, bound=values.bound, is_exact=False)


# Control flow.


@step(1.5)
def branch(s: Scope) -> Value:
    require(s.depth < 2)
    x = s.pick()
    then, otherwise, end, result = (s.case.fresh(prefix) for prefix in "lllr")
    s.code.append({"op": "branch", "args": [s.condition()], "then": then, "else": otherwise})
    arms = []
    for label in (then, otherwise):
        s.code.append({"label": label})
        arm = s.nested()
        arm.extend(s.rng.randint(0, 3))
        arms.append(arm.pick(lambda y: y.dtype == x.dtype and len(y.shape) == len(x.shape)))
        arm.emit("move", arms[-1], out=result)
        s.code.append({"op": "jump", "to": end})
    s.code.append({"label": end})
    a, b = arms
    shape = tuple(p if p == q else s.case.unknown(max(p.most, q.most)) for p, q in zip(a.shape, b.shape))
    return Value(result, x.dtype, shape, max(a.bound, b.bound), a.is_exact and b.is_exact)


@step(1.5)
def loop(s: Scope) -> Value:
    require(s.depth < 2)
    start = s.tamed(s.pick(is_number), 4)
    grows = has_axes(start) and most_elements(start.shape) < MOST_ELEMENTS // 4 and s.chance(0.3)
    axis = s.axis(start) if grows else 0
    shape = with_size(start.shape, axis, s.case.unknown(start.shape[axis].most * (MOST_TRIPS + 1))) if grows else None
    is_exact = start.is_exact and (not is_wide_float(start) or s.chance(0.5))
    state = s.derive(start, "move", start, shape=shape or start.shape, bound=4, is_exact=is_exact)
    trips = s.small_integer() if s.chance(0.7) else s.rng.randint(0, MOST_TRIPS)
    counter = Value(s.emit("move", 0), "int64", (), MOST_TRIPS)
    history = s.emit("sequence_construct", state) if not grows and s.chance(0.25) else None
    test, body, end = (s.case.fresh("l") for _ in range(3))
    s.code.append({"label": test})
    s.code += [{"op": "branch", "args": [s.emit("less", counter, trips)], "then": body, "else": end}, {"label": body}]

    inner = s.nested(counter, state)
    inner.extend(s.rng.randint(0, 4))
    base = start if grows else state
    change = inner.pick(
        lambda y: (
            joined(y, base) == base.shape == broadcast(y.shape, base.shape)
            and (y.is_exact or (not is_exact and y.dtype == base.dtype))
        )
    )
    update = inner.derive(base, "add", base, inner.cast(change, base.dtype), bound=math.inf, is_exact=is_exact)
    if grows:
        inner.emit("concat", state, inner.tamed(update), out=state.name, axis=axis)
    else:
        inner.emit("move", inner.tamed(update), out=state.name)
    if history:
        inner.emit("sequence_insert", history, state, out=history)
    inner.emit("add", counter, 1, out=counter.name)
    s.code += [{"op": "jump", "to": test}, {"label": end}]
    if history:
        return s.derive(state, "sequence_stack", history, shape=(s.case.unknown(MOST_TRIPS + 1), *state.shape))
    return state


@step(1.5)
def call(s: Scope) -> Value:
    require(s.depth < 2)
    args = [s.pick() for _ in range(s.rng.randint(1, 3))]
    name = s.case.fresh("f")
    parameters = [replace(arg, name=f"p{i}") for i, arg in enumerate(args)]
    results = s.case.function(name, parameters, s.rng.randint(0, 4), s.depth + 1)
    for _ in range(s.rng.choice([1, 1, 2])):
        outs = [s.case.fresh("r") for _ in results]
        s.code.append({"op": "call", "function": name, "args": [arg.name for arg in args], "out": outs})
        s.values += [replace(result, name=out) for result, out in zip(results, outs)]
    return s.values.pop()
