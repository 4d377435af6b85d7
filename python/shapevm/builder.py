"""Writes programs from Python expressions.

    b = shapevm.Builder()
    x = b.input("x", "float32", ["batch", 4])
    b.output("y", b.softmax(x * 0.5, axis=-1))
    program = shapevm.load(b)

The builder only records instructions. Names, dtypes and shapes are checked when the program is loaded.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ._arrays import plain

_INT64 = np.iinfo(np.int64)


def _binary(op: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return self.builder.op(op, other, self) if reflected else self.builder.op(op, self, other)

    return method


class Value:
    """A register or a constant. Arithmetic, comparisons, `@` and indexing add instructions to its builder."""

    # Makes `array + value` come here instead of being tried element by element.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, name: str) -> None:
        self.builder = builder
        self.name = name

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __and__, __rand__ = _binary("and"), _binary("and", reflected=True)
    __or__, __ror__ = _binary("or"), _binary("or", reflected=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self.builder.op("neg", self)

    def __abs__(self) -> Value:
        return self.builder.op("abs", self)

    def __invert__(self) -> Value:
        return self.builder.op("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the program runs: use Builder.when or Builder.loop")

    def __iter__(self) -> Iterator[Value]:
        raise TypeError("a Value's length is known only when the program runs: index it in a Builder.loop")

    def __repr__(self) -> str:
        return f"Value({self.name!r})"

    @property
    def shape(self) -> Value:
        return self.builder.op("shape", self)

    def astype(self, dtype: Any) -> Value:
        return self.builder.op("cast", self, dtype=dtype)

    def assign(self, value: Any) -> None:
        """Sets this register again, as the body of a loop or a branch does."""
        self.builder.op("move", value, out=self.name)

    def __getitem__(self, key: Any) -> Value:
        """Takes integers, slices, one `...`, and Values or arrays as indices along their own axis (`np.take`)."""
        parts = list(key) if isinstance(key, tuple) else [key]
        gaps = [i for i, part in enumerate(parts) if part is Ellipsis]
        if len(gaps) > 1 or any(part is None for part in parts):
            raise IndexError("an index takes at most one '...' and no None: use expand_dims")
        gap = gaps[0] if gaps else len(parts)
        # A gather changes the rank, so work from the gap outwards, where the other axes keep their numbers.
        leading = [(i, parts[i]) for i in reversed(range(gap))]
        trailing = [(i - len(parts), parts[i]) for i in range(gap + 1, len(parts))]
        result = self
        for axis, part in leading + trailing:
            if isinstance(part, slice):
                result = result._slice(axis, part)
            else:
                result = self.builder.op("gather", result, part, axis=axis)
        return result

    def _slice(self, axis: int, part: slice) -> Value:
        if part.start is None and part.stop is None and part.step is None:
            return self
        step = 1 if part.step is None else int(part.step)
        first, last = (0, _INT64.max) if step > 0 else (-1, _INT64.min)

        def bound(given: Any, default: int) -> Any:
            if isinstance(given, Value):
                return self.builder.op("reshape", given, [1])
            return [default if given is None else int(given)]

        return self.builder.op("strided_slice", self, bound(part.start, first), bound(part.stop, last), [axis], [step])


class Builder:
    """Collects the instructions of `main`. Any operator is a method: `b.where(mask, x, 0.0)`."""

    def __init__(self) -> None:
        self._constants: dict[str, Any] = {}
        self._main: dict[str, list[Any]] = {"inputs": [], "outputs": [], "requires": [], "code": []}
        self._names: set[str] = set()
        self._count = 0

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | None] | None = None) -> Value:
        """Declares an input. A string in `shape` is a symbol, None is free, and without a shape so is the rank."""
        declared = {"name": self._claim(name), "dtype": plain(dtype)}
        if shape is not None:
            declared["shape"] = plain(list(shape))
        self._main["inputs"].append(declared)
        return Value(self, name)

    def constant(self, array: Any, name: str | None = None) -> Value:
        array = np.asarray(array)
        name = self._fresh("constant") if name is None else self._claim(name)
        data = plain(array.ravel().tolist())
        self._constants[name] = {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}
        return Value(self, name)

    def variable(self, initial: Any) -> Value:
        """A new register, for `assign` to change."""
        return self.op("move", initial)

    def require(self, condition: str) -> None:
        """Adds an entry check on the inputs' symbols, such as "seq <= 1024"."""
        self._main["requires"].append(condition)

    def output(self, name: str, value: Value) -> None:
        if name != value.name:
            self.op("move", value, out=self._claim(name))
        self._main["outputs"].append(name)

    def op(self, op: str, /, *args: Any, out: str | None = None, name: str | None = None, **attrs: Any) -> Value:
        """Adds an instruction. Numbers and lists are literals, arrays become constants, and None omits an operand."""
        result = self._fresh(op) if out is None else out
        self._emit(op, args, result, name, attrs)
        return Value(self, result)

    def ops(self, op: str, count: int, /, *args: Any, name: str | None = None, **attrs: Any) -> list[Value]:
        """Adds an instruction that has `count` outputs."""
        results = [self._fresh(op) for _ in range(count)]
        self._emit(op, args, results, name, attrs)
        return [Value(self, result) for result in results]

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if op.startswith("_"):
            raise AttributeError(op)
        return functools.partial(self.op, op)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """The instructions of the block run only if `condition`, a bool of one element, holds."""
        body, end = self._fresh("then"), self._fresh("end")
        branch = {"op": "branch", "args": [self._operand(condition)], "then": body, "else": end}
        self._main["code"] += [branch, {"label": body}]
        yield
        self._main["code"].append({"label": end})

    @contextmanager
    def loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        """The instructions of the block repeat while `condition()` holds."""
        top = self._fresh("loop")
        self._main["code"].append({"label": top})
        with self.when(condition()):
            yield
            self._main["code"].append({"op": "jump", "to": top})

    def to_dict(self) -> dict[str, Any]:
        """The program, ready for `json.dump`."""
        return copy.deepcopy({"shapevm": 1, "constants": self._constants, "functions": {"main": self._main}})

    def _emit(self, op: str, args: Sequence[Any], out: Any, name: str | None, attrs: dict[str, Any]) -> None:
        instruction = {"op": op, "args": [self._operand(arg) for arg in args], "out": out}
        self._names.update([out] if isinstance(out, str) else out)
        if attrs:
            instruction["attrs"] = plain(attrs)
        if name is not None:
            instruction["name"] = name
        self._main["code"].append(instruction)

    def _operand(self, arg: Any) -> Any:
        if isinstance(arg, Value):
            if arg.builder is not self:
                raise ValueError(f"{arg!r} belongs to another builder")
            return arg.name
        if isinstance(arg, np.ndarray | np.generic):
            return self.constant(arg).name
        if isinstance(arg, float) and not math.isfinite(arg):
            # A bare string would name a register.
            return {"literal": plain(arg)}
        if isinstance(arg, list | tuple) and any(isinstance(item, Value) for item in arg):
            return self.op("concat", *(self.op("reshape", item, [1]) for item in arg)).name
        return plain(arg)

    def _claim(self, name: str) -> str:
        if name in self._names:
            raise ValueError(f"the name {name!r} is taken")
        self._names.add(name)
        return name

    def _fresh(self, stem: str) -> str:
        while True:
            self._count += 1
            if (name := f"{stem}.{self._count}") not in self._names:
                return self._claim(name)
