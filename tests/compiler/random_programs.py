"""Builds seeded random programs, with several sets of inputs for each.

Values carry symbolic shapes so that most instructions are valid, and a bound on their magnitude so that the arithmetic
on whole numbers stays exact. A value that has been rounded never reaches an operator with a jump, such as a comparison.
"""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Json = dict[str, Any]

SYMBOLS = {"a": 3, "b": 4, "c": 6, "n": 37}  # The most that each can be.
DTYPES = ["float32"] * 8 + ["int64", "int64", "int32", "bool", "bool", "float64", "int8", "uint8", "float16"]
MOST_ELEMENTS = 40_000
MOST_TRIPS = 3


@dataclass(frozen=True)
class Size:
    """A constant times some symbols."""

    factor: int
    symbols: tuple[str, ...] = ()
    most: int = 0

    def __mul__(self, other: "Size") -> "Size":
        return Size(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)), self.most * other.most)


def constant(value: int) -> Size:
    return Size(value, (), max(value, 1))


ONE = constant(1)
Shape = tuple[Size, ...]


def most_elements(shape: Shape) -> int:
    return math.prod(size.most for size in shape)


def broadcast(*shapes: Shape) -> Shape | None:
    rank = max(map(len, shapes))
    columns = [set(sizes) - {ONE} for sizes in zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes))]
    return None if any(len(column) > 1 for column in columns) else tuple(next(iter(c), ONE) for c in columns)


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return shape[:axis] + sizes + shape[axis + 1 :]


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    shape: Shape
    bound: float = 4
    is_exact: bool = True

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")


class Scope:
    """A function's body, a branch's arm or a loop's body, as it is being written."""

    def __init__(self, case: "Case", code: list[Json], values: list[Value], depth: int) -> None:
        self.case, self.code, self.depth = case, code, depth
        self.rng = case.rng
        self.values = list(values)
        self.own: set[str] = set()  # Only these may be assigned again.

    def nested(self, *extra: Value) -> "Scope":
        return Scope(self.case, self.code, self.values + list(extra), self.depth + 1)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def emit(self, op: str, *args: Any, out: Any = None, **attrs: Any) -> Any:
        out = self.case.fresh("r") if out is None else out
        written = [arg.name if isinstance(arg, Value) else arg for arg in args]
        self.code.append({"op": op, "args": written, "out": out} | ({"attrs": attrs} if attrs else {}))
        return out

    def derive(self, like: Value, op: str, *args: Any, attrs: Json | None = None, **changes: Any) -> Value:
        return replace(like, name=self.emit(op, *args, **(attrs or {})), **changes)

    def pick(self, accepts: Any = None) -> Value:
        """Prefers recent values, which makes chains. Raises LookupError if none will do."""
        candidates = [value for value in self.values if accepts is None or accepts(value)]
        return candidates[-1] if self.chance(0.55) else self.rng.choice(candidates)

    def partner(self, x: Value, *others: Value, dtype: str | None = None, exact: bool = False) -> Value:
        """A value that broadcasts with these, or now and then one that may not."""
        careless = self.chance(0.01)

        def fits(y: Value) -> bool:
            shape = broadcast(x.shape, y.shape, *(other.shape for other in others))
            return (y.is_exact or not exact) and (careless if shape is None else most_elements(shape) <= MOST_ELEMENTS)

        dtype = dtype or x.dtype
        candidates = [y for y in self.values if (y.is_exact or y.dtype == dtype) and fits(y)]
        if not candidates or self.chance(0.15):
            return self.case.constant(dtype, tuple(s if not s.symbols and s.most < 40 else ONE for s in x.shape[-1:]))
        return self.cast(self.rng.choice(candidates), dtype)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype == dtype:
            return x
        bound = 1 if dtype == "bool" else 255 if dtype == "uint8" else x.bound
        return self.tamed(self.derive(x, "cast", x, attrs={"dtype": dtype}, dtype=dtype, bound=bound))

    def tamed(self, x: Value, limit: float = 64) -> Value:
        if x.bound <= limit or x.dtype == "bool":
            return x
        if not x.is_exact:
            return self.derive(x, "tanh", x, bound=1)
        x = self.derive(x, "min", x, 4, bound=4)
        return x if x.dtype == "uint8" else self.derive(x, "max", x, -4)

    def axis(self, x: Value) -> int:
        return len(x.shape) - 1 if self.chance(0.4) else self.rng.randrange(len(x.shape))

    def written_axis(self, x: Value, axis: int) -> int:
        return axis - len(x.shape) if self.chance(0.5) else axis

    def size_of(self, x: Value, axis: int, vector: bool = False) -> str:
        """The size of an axis, in one of the ways that exporters spell it."""
        shape = self.emit("shape", x)
        if vector and self.chance(0.5):
            return str(self.emit("strided_slice", shape, [axis], [axis + 1]))
        size = self.emit("gather", shape, self.written_axis(x, axis))
        if self.chance(0.1):
            size = self.emit("cast", self.emit("cast", size, dtype="int32"), dtype="int64")
        return str(self.emit("expand_dims", size, [0]) if vector else size)

    def small_integer(self) -> str:
        """An int64 scalar between 0 and 3 that is known only at run time."""
        x = self.pick(lambda value: value.is_exact or value.shape)
        if x.shape and (not x.is_exact or self.chance(0.75)):
            return str(self.emit("mod", self.size_of(x, self.axis(x)), 4))
        return str(self.emit("mod", self.emit("reduce_sum", self.cast(x, "int64")), 4))

    def condition(self) -> str:
        return str(
            self.emit(self.rng.choice(["less", "equal", "greater"]), self.small_integer(), self.rng.randint(1, 2))
        )

    def keep(self, x: Value) -> None:
        """Makes a new value available, sometimes in a register that held another."""
        x = self.tamed(x)
        if most_elements(x.shape) > MOST_ELEMENTS or len(x.shape) > 5:
            return
        old = [value for value in self.values if value.name in self.own and value.dtype == x.dtype]
        if old and self.chance(0.15):
            target = self.rng.choice(old)
            self.values = [value for value in self.values if value.name != target.name]
            if self.code and self.code[-1].get("out") == x.name and all(v.name != x.name for v in self.values):
                self.code[-1]["out"] = target.name
            else:
                self.emit("move", x, out=target.name)
            x = replace(x, name=target.name)
        elif any(value.name == x.name for value in self.values) or x.name in self.case.constants:
            x = self.derive(x, "move", x)
        self.own.add(x.name)
        self.values.append(x)

    def extend(self, count: int) -> None:
        for step in self.rng.choices(list(self.case.steps), list(self.case.steps.values()), k=count):
            length = len(self.code)
            try:
                self.keep(step(self))
            except LookupError:  # No value suits this step.
                del self.code[length:]

    def declared(self, x: Value, names: dict[Size, str]) -> Json:
        style = self.rng.choices(["symbols", "hints", "free", "unranked"], [3, 2, 4, 1])[0]
        if style == "unranked":
            return {"name": x.name, "dtype": x.dtype}
        shape: list[Any] = []
        for size in x.shape:
            name = names.setdefault(size, f"d{len(names)}")
            symbolic = {"symbols": name, "hints": {"hint": name}, "free": None}[style]
            shape.append(symbolic if size.symbols or self.chance(0.2) else size.factor)
        return {"name": x.name, "dtype": x.dtype, "shape": shape}


class Case:
    """One program and its inputs. `steps` maps each way to compute a new value to its weight."""

    def __init__(self, seed: int, steps: dict[Any, float]) -> None:
        self.rng = rng = random.Random(seed)
        self.data = np.random.default_rng(seed)
        # Stressing a few steps in each program finds their interactions sooner than an even mix.
        self.steps = {step: weight * rng.choice([0.2, 1, 1, 4]) for step, weight in steps.items()}
        self.count = 0
        self.constants: dict[str, Json] = {}
        self.functions: dict[str, Json] = {}
        sizes = [Size(1, (name,), most) for name, most in SYMBOLS.items()] + [constant(rng.choice([2, 3, 8, 16]))]
        base = tuple(rng.sample(sizes, rng.randint(1, 4)))
        self.inputs = [Value("x0", "float32", base)]
        for i in range(1, rng.randint(2, 4)):
            shape = tuple(ONE if rng.random() < 0.25 else size for size in base[rng.randint(0, len(base)) :])
            shape = tuple(rng.sample(sizes, rng.randint(0, 3))) if rng.random() < 0.25 else shape
            self.inputs.append(Value(f"x{i}", rng.choice(DTYPES), shape))
        self.outputs = self.function("main", self.inputs, rng.randint(2, 14), 0)
        self.program = {"shapevm": 1, "constants": self.constants, "functions": self.functions}

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def unknown(self, most: int) -> Size:
        return Size(1, (self.fresh("u"),), max(most, 1))

    def array(self, dtype: str, shape: list[int]) -> np.ndarray:
        low, high = (0, 2) if dtype == "bool" else (0, 5) if dtype == "uint8" else (-4, 5)
        return np.asarray(self.data.integers(low, high, shape)).astype(dtype)

    def constant(self, dtype: str, shape: Shape) -> Value:
        name, sizes = self.fresh("k"), [size.factor for size in shape]
        self.constants[name] = {"dtype": dtype, "shape": sizes, "data": self.array(dtype, sizes).ravel().tolist()}
        return Value(name, dtype, shape)

    def function(self, name: str, inputs: list[Value], length: int, depth: int) -> list[Value]:
        scope = Scope(self, [], inputs, depth)
        scope.own = {value.name for value in inputs}
        scope.extend(length)
        extra = self.rng.sample(scope.values, min(len(scope.values), self.rng.choice([0, 1, 1, 2, 5])))
        outputs = list({value.name: value for value in [scope.values[-1], *extra]}.values())
        names: dict[Size, str] = {}
        declared = [scope.declared(value, names) for value in inputs]
        self.functions[name] = {"inputs": declared, "outputs": [value.name for value in outputs], "code": scope.code}
        return outputs

    def feed(self) -> dict[str, np.ndarray]:
        """Inputs at new sizes. Now and then one axis breaks ranks with the others, often by being 1."""
        rng = self.rng
        sizes = {name: rng.choices([0, 1, rng.randint(2, most)], [1, 3, 16])[0] for name, most in SYMBOLS.items()}
        shapes = [[sizes[s.symbols[0]] if s.symbols else s.factor for s in value.shape] for value in self.inputs]
        if (odd := rng.choice(shapes)) and rng.random() < 0.2:
            odd[rng.randrange(len(odd))] = rng.choice([1, 1, 1, 0, 2])
        return {value.name: self.array(value.dtype, shape) for value, shape in zip(self.inputs, shapes)}
