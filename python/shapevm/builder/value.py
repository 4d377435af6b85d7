"""A register as a Python object, whose operators add instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import indexing

if TYPE_CHECKING:
    from .function import Builder

Method = Callable[["Value", Any], "Value"]


def _floor_divide(builder: Builder, a: Any, b: Any) -> Value:
    """One formula for integers and floats, since the builder knows no dtypes."""
    truncated = builder.op("mod", a, b, fmod=True)
    quotient = builder.op("round", builder.op("div", a - truncated, b))
    floored = builder.op("where", builder.op("mod", a, b) != truncated, quotient - 1, quotient)
    # That is NaN where a float is divided by zero.
    return builder.op("where", builder.op("is_nan", floored), builder.op("div", a, b), floored)


def _methods(op: str) -> tuple[Method, Method, Method]:
    """For `a + b`, `b + a` and `a += b`."""

    def apply(builder: Builder, a: Any, b: Any) -> Value:
        return _floor_divide(builder, a, b) if op == "floor_divide" else builder.op(op, a, b)

    def in_place(self: Value, other: Any) -> Value:
        if self.is_constant:
            self.builder.refuse_inside_block(f"the constant {self.name!r} cannot change: make it a Builder.variable")
            self.name, self.is_constant = apply(self.builder, self, other).name, False
        elif op == "floor_divide":
            self.assign(apply(self.builder, self, other))
        else:
            self.builder.op(op, self, other, out=self.name)
        return self

    return (lambda a, b: apply(a.builder, a, b)), (lambda b, a: apply(b.builder, a, b)), in_place


class Value:
    """A register or a constant. Arithmetic, comparisons, `@` and indexing add instructions to its builder."""

    # Makes `array + value` come here instead of being tried element by element.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, name: str, *, is_bool: bool = False, is_constant: bool = False) -> None:
        self.builder = builder
        self.name = name
        # Set only where that is evident. Such a value is a mask when it serves as an index.
        self.is_bool = is_bool
        self.is_constant = is_constant

    __add__, __radd__, __iadd__ = _methods("add")
    __sub__, __rsub__, __isub__ = _methods("sub")
    __mul__, __rmul__, __imul__ = _methods("mul")
    __truediv__, __rtruediv__, __itruediv__ = _methods("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _methods("floor_divide")
    __mod__, __rmod__, __imod__ = _methods("mod")
    __pow__, __rpow__, __ipow__ = _methods("pow")
    __matmul__, __rmatmul__, __imatmul__ = _methods("matmul")
    __and__, __rand__, __iand__ = _methods("and")
    __or__, __ror__, __ior__ = _methods("or")
    __xor__, __rxor__, __ixor__ = _methods("xor")
    __lshift__, __rlshift__, __ilshift__ = _methods("shift_left")
    __rshift__, __rrshift__, __irshift__ = _methods("shift_right")
    __lt__, __le__ = _methods("less")[0], _methods("less_equal")[0]
    __gt__, __ge__ = _methods("greater")[0], _methods("greater_equal")[0]
    __eq__, __ne__ = _methods("equal")[0], _methods("not_equal")[0]  # type: ignore[assignment]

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

    @property
    def T(self) -> Value:  # noqa: N802
        return self.builder.op("transpose", self)

    def astype(self, dtype: Any) -> Value:
        return self.builder.op("cast", self, dtype=dtype)

    def assign(self, value: Any) -> None:
        """Sets this register again, as the body of a loop or a branch does."""
        self.is_bool = self.builder.op("move", value, out=self.name).is_bool

    def __getitem__(self, key: Any) -> Value:
        """Takes integers, slices, None, one `...`, a mask, and indices that each take along their own axis."""
        return indexing.select(self, list(key) if isinstance(key, tuple) else [key])
