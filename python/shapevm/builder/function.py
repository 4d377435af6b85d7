"""Collects a function's inputs and instructions."""

from __future__ import annotations

import copy
import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from .._arrays import plain
from .value import Value

_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_GIVES_BOOL = _COMPARISONS | {"and", "or", "xor", "not", "is_nan"}
# From which operand on they share one dtype, which a NumPy scalar then takes from a Value as a Python number does.
_SHARES_DTYPE = {"where": 1} | dict.fromkeys(
    [*_COMPARISONS, "add", "sub", "mul", "div", "mod", "min", "max", "range", "shift_left", "shift_right"], 0
)
_KEEPS_DTYPE = {"move", "gather", "strided_slice", "reshape", "transpose", "expand_dims", "squeeze"}
_TAKES_LIST = {"concat", "broadcast_tensors", "sequence_construct"}
_RESULT_COUNTS = {"assert": 0, "top_k": 2, "causal_conv": 2, "dynamic_quantize": 3}
_NAMED_NUMBERS = {"nan", "inf", "-inf"}


def _python_line() -> str:
    """Such as "model.py:12": where the builder was called from."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _holds(items: Any, kind: Any) -> bool:
    return isinstance(items, list | tuple) and any(isinstance(item, kind) or _holds(item, kind) for item in items)


def _result_count(op: str, args: Sequence[Any]) -> int | None:
    """None for an operator that has one result."""
    if op == "split" and len(args) > 1 and isinstance(args[1], list | tuple) and len(args[1]) > 1:
        return len(args[1])
    return len(args) if op == "broadcast_tensors" and len(args) > 1 else _RESULT_COUNTS.get(op)


def _spread(op: str, args: Sequence[Any]) -> Sequence[Any]:
    """`concat([a, b])` is `concat(a, b)`."""
    return args[0] if op in _TAKES_LIST and len(args) == 1 and _holds(args[0], Value | np.ndarray) else args


def _variables_of(function: Callable[[], Any]) -> dict[str, Any]:
    """What the names hold that it reads from outside."""
    if not inspect.isfunction(function):
        return {}
    found = inspect.getclosurevars(function)
    return {**found.globals, **found.nonlocals}


def _may_affect(code: list[Any], readers: list[Any]) -> bool:
    """Whether `code` sets a register that an operand of `readers` mentions, as a name or inside `dims`."""
    operands = [arg for reader in readers for arg in reader.get("args", [])]
    outs = [out for one in code for out in np.ravel(one.get("out", [])).tolist()]
    return any(arg == out or (isinstance(arg, dict) and out in str(arg)) for arg in operands for out in outs)


class Builder:
    """Collects the instructions of one function, at first `main`. Any operator is a method: `b.where(mask, x, 0.0)`."""

    def __init__(self) -> None:
        self._name = "main"
        self._function: dict[str, list[Any]] = {"inputs": [], "outputs": [], "requires": [], "code": []}
        self._names: set[str] = set()
        self._count = 0
        self._depth = 0
        # The label that ends the last `when`.
        self._last_end: dict[str, str] | None = None
        # All builders of one program share these.
        self._constants: dict[str, Any] = {}
        self._builders = {"main": self}

    def function(self, name: str) -> Builder:
        """A builder for another function of this program, which `call` runs."""
        if name in self._builders:
            raise ValueError(f"the function name {name!r} is taken")
        other = self._builders[name] = Builder()
        other._name, other._constants, other._builders = name, self._constants, self._builders
        return other

    def call(self, function: Builder, /, *args: Any, results: int | None = None, name: str | None = None) -> Any:
        """Gives a Value, or a list if the function has several outputs. A recursive call says how many `results`."""
        if self._builders.get(function._name) is not function:
            raise ValueError(f"the function {function._name!r} belongs to another builder")
        count = len(function._function["outputs"]) if results is None else results
        if count == 0 and results is None:
            raise ValueError(f"the function {function._name!r} has no output yet: say how many results= it will have")
        outs = [self._fresh(function._name) for _ in range(count)]
        self._add({"op": "call", "function": function._name, "args": self._operands("call", args), "out": outs}, name)
        return Value(self, outs[0]) if count == 1 else [Value(self, out) for out in outs]

    def input(
        self, name: str, dtype: Any, shape: Sequence[int | str | None] | None = None, default: Any = None
    ) -> Value:
        """Declares an input. In `shape`, a string is a symbol or an expression and None is free."""
        declared = {"name": self._claim(name), "dtype": plain(dtype)}
        if shape is not None:
            declared["shape"] = plain(list(shape))
        if default is not None:
            declared["default"] = self._operand(plain(default) if isinstance(default, np.generic) else default)
        self._function["inputs"].append(declared)
        return Value(self, name, is_bool=declared["dtype"] == "bool")

    def constant(self, array: Any, name: str | None = None) -> Value:
        """Any function of the program may read it."""
        array = np.asarray(array)
        if name is None:
            names = (f"constant.{number}" for number in itertools.count(len(self._constants) + 1))
            name = next(name for name in names if not self._is_taken_anywhere(name))
        elif self._is_taken_anywhere(name):
            raise ValueError(f"the name {name!r} is taken")
        data = plain(array.ravel().tolist())
        self._constants[name] = {"dtype": plain(array.dtype), "shape": list(array.shape), "data": data}
        return Value(self, name, is_bool=array.dtype == np.bool_, is_constant=True)

    def variable(self, initial: Any) -> Value:
        """A new register, for `assign` and `+=` to change."""
        return self.op("move", initial)

    def dims(self, sizes: str | int | Value | Sequence[str | int | Value]) -> Value:
        """An int64 scalar or vector of dimension expressions: `b.dims("n + 1")`, `b.dims(["beams", -1])`."""
        return self.op("move", {"dims": self._sizes(sizes)})

    def require(self, condition: str) -> None:
        """Adds an entry check on the inputs' symbols, such as "seq <= 1024"."""
        self._function["requires"].append(condition)

    def output(self, name: str, value: Value) -> None:
        value.refuse_if_outdated()
        if name != value.name:
            self.op("move", value, out=self._claim(name))
        self._function["outputs"].append(name)

    def op(self, op: str, /, *args: Any, out: str | None = None, name: str | None = None, **attrs: Any) -> Value:
        """Adds an instruction. Numbers and lists are literals, arrays become constants, and None omits an operand."""
        result = self._fresh(op) if out is None else out
        self._emit(op, args, result, name, attrs)
        keeps_bool = op in _KEEPS_DTYPE and len(args) > 0 and getattr(args[0], "is_bool", False)
        casts_to_bool = op == "cast" and plain(attrs.get("dtype")) == "bool"
        return Value(self, result, is_bool=op in _GIVES_BOOL or keeps_bool or casts_to_bool)

    def ops(self, op: str, count: int, /, *args: Any, name: str | None = None, **attrs: Any) -> list[Value]:
        """Adds an instruction that has `count` outputs."""
        results = [self._fresh(op) for _ in range(count)]
        self._emit(op, args, results, name, attrs)
        return [Value(self, result) for result in results]

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        # `b.assert_(...)` stands for a name that Python keeps for itself.
        op = op.removesuffix("_") if op in {"assert_", "and_", "or_", "not_"} else op

        def add(*args: Any, results: int | None = None, **keywords: Any) -> Any:
            count = _result_count(op, _spread(op, args)) if results is None else results
            return self.op(op, *args, **keywords) if count is None else self.ops(op, count, *args, **keywords)

        return add

    def when(self, condition: Value) -> AbstractContextManager[None]:
        """The instructions of the block run only if `condition`, a bool of one element, holds."""
        body, end = self._fresh("then"), self._fresh("end")
        return self._block(
            [{"op": "branch", "args": [self._operand(condition)], "then": body, "else": end}, {"label": body}],
            [{"label": end}],
            may_have_else=True,
        )

    def otherwise(self) -> AbstractContextManager[None]:
        """Right after a `when` block: the instructions of this one run if that one's did not."""
        code = self._function["code"]
        if not code or code[-1] is not self._last_end:
            raise ValueError("'otherwise' must come right after a 'when' block")
        end = self._fresh("end")
        return self._block([{"op": "jump", "to": end}, code.pop()], [{"label": end}])

    def loop(self, condition: Callable[[], Value]) -> AbstractContextManager[None]:
        """The instructions of the block repeat while `condition()` holds."""
        top, body, end = self._fresh("loop"), self._fresh("then"), self._fresh("end")
        code = self._function["code"]
        code.append({"label": top})
        start = len(code)
        branch = {"op": "branch", "args": [self._operand(condition())], "then": body, "else": end}
        test, variables = [*code[start:], branch], _variables_of(condition)

        def check(inside: list[Any]) -> None:
            # `i = i + 1` gives the Python name a new register, and the condition goes on reading the old one.
            rebound = [name for name, now in _variables_of(condition).items() if now is not variables.get(name)]
            if rebound and not _may_affect(inside, test):
                raise TypeError(
                    f"the loop would never end, since its condition reads the {rebound[0]!r} from before the block: "
                    "make that a Builder.variable, and change it with `+=` or `assign`"
                )

        return self._block([branch, {"label": body}], [{"op": "jump", "to": top}, {"label": end}], check=check)

    @property
    def depth(self) -> int:
        """How many `when` and `loop` blocks are open."""
        return self._depth

    def to_dict(self) -> dict[str, Any]:
        """The program, ready for `json.dump`."""
        functions = {name: builder._function for name, builder in self._builders.items()}
        return copy.deepcopy({"shapevm": 1, "constants": self._constants, "functions": functions})

    def _block(
        self,
        opening: list[Any],
        closing: list[Any],
        may_have_else: bool = False,
        check: Callable[[list[Any]], None] = lambda inside: None,
    ) -> AbstractContextManager[None]:
        opening[0]["name"] = _python_line()

        @contextmanager
        def block() -> Iterator[None]:
            self._function["code"] += opening
            start = len(self._function["code"])
            self._depth += 1
            yield
            self._depth -= 1
            check(self._function["code"][start:])
            self._function["code"] += closing
            self._last_end = closing[-1] if may_have_else else None

        return block()

    def _add(self, instruction: dict[str, Any], name: str | None) -> None:
        """Errors, profiles and the debugger show an instruction's name, so by default that is its Python line."""
        self._function["code"].append(instruction | {"name": _python_line() if name is None else name})

    def _emit(self, op: str, args: Sequence[Any], out: Any, name: str | None, attrs: dict[str, Any]) -> None:
        instruction = {"op": op, "args": self._operands(op, _spread(op, args)), "out": out}
        self._names.update([out] if isinstance(out, str) else out)
        self._add(instruction | {"attrs": plain(attrs)} if attrs else instruction, name)

    def _operands(self, op: str, args: Sequence[Any]) -> list[Any]:
        if op in _SHARES_DTYPE and _holds(args[_SHARES_DTYPE[op] :], Value):
            args = [arg.item() if isinstance(arg, np.generic) else arg for arg in args]
        return [self._operand(arg) for arg in args]

    def _operand(self, arg: Any) -> Any:
        if isinstance(arg, Value):
            is_shared = arg.is_constant and arg.builder._builders is self._builders
            if arg.builder is not self and not is_shared:
                raise ValueError(f"{arg!r} belongs to another builder")
            arg.refuse_if_outdated()
            return arg.name
        if isinstance(arg, np.ndarray | np.generic):
            return self.constant(arg).name
        if isinstance(arg, float) and not math.isfinite(arg):
            # A bare string would name a register.
            return {"literal": plain(arg)}
        if isinstance(arg, list | tuple) and any(isinstance(item, str) and item not in _NAMED_NUMBERS for item in arg):
            return {"dims": self._sizes(arg)}
        if _holds(arg, Value):
            return self._stacked(arg)
        return plain(arg)

    def _stacked(self, items: Sequence[Any]) -> str:
        """Nested lists of numbers and Values of one element, which all take the Values' dtype."""

        def row(item: Any) -> Any:
            if isinstance(item, Value):
                return self.op("reshape", item, [1])
            return self.op("expand_dims", item, [0]) if _holds(item, Value) else [item]

        return self.op("concat", *map(row, items)).name

    def _sizes(self, sizes: Any) -> Any:
        if isinstance(sizes, list | tuple):
            return [self._sizes(size) for size in sizes]
        # A copy has a name that an expression can spell.
        return self.op("move", sizes).name if isinstance(sizes, Value) else plain(sizes)

    def _is_taken_anywhere(self, name: str) -> bool:
        return name in self._constants or any(name in builder._names for builder in self._builders.values())

    def _claim(self, name: str) -> str:
        if name in self._names or name in self._constants:
            raise ValueError(f"the name {name!r} is taken")
        self._names.add(name)
        return name

    def _fresh(self, stem: str) -> str:
        while True:
            self._count += 1
            if (name := f"{stem}.{self._count}") not in self._names and name not in self._constants:
                return self._claim(name)
