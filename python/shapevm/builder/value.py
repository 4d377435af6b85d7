"""A register as a Python object, whose operators add instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import indexing

if TYPE_CHECKING:
    from .function import Builder

Method = Callable[["Value", Any], "Value"]

_ADVICE = "write `a = a + b` to change one alone, or copy the part with Builder.variable"


def _floor_divide(builder: Builder, a: Any, b: Any) -> Value:
    """One formula for integers and floats, since the builder knows no dtypes."""
    truncated = builder.op("mod", a, b, fmod=True)
    quotient = builder.op("round", builder.op("div", a - truncated, b))
    floored = builder.op("where", builder.op("mod", a, b) != truncated, quotient - 1, quotient)
    # That is NaN where a float is divided by zero.
    return builder.op("where", builder.op("is_nan", floored), builder.op("div", a, b), floored)


def _power(builder: Builder, base: Any, exponent: Any) -> Value:
    """`pow` keeps the dtype of its base, so it would truncate where NumPy gives floats."""
    if isinstance(base, int | np.integer):
        base = builder.op("where", True, base, exponent)  # Now of the exponent's dtype.
    elif not isinstance(exponent, int | np.integer):
        builder.op("mul", base, exponent)  # Unused, but refused unless the exponent suits the base's dtype.
    return builder.op("pow", base, exponent)


_COMPOSED = {"floor_divide": _floor_divide, "pow": _power}


def _methods(op: str) -> tuple[Method, Method, Method]:
    """For `a + b`, `b + a` and `a += b`."""

    def apply(builder: Builder, a: Any, b: Any) -> Value:
        return _COMPOSED[op](builder, a, b) if op in _COMPOSED else builder.op(op, a, b)

    def in_place(self: Value, other: Any) -> Value:
        if self._family is not None and self._family[0] is not self and self._family[0]._depth < self.builder.depth:
            raise TypeError(f"NumPy would change {self._family[0]!r} too: {_ADVICE}")
        if self.is_constant:
            if self.builder.depth > 0:
                raise TypeError(f"the constant {self.name!r} cannot change: make it a Builder.variable")
            self.name, self.is_constant = apply(self.builder, self, other).name, False
        elif op in _COMPOSED:
            self.builder.op("move", apply(self.builder, self, other), out=self.name)
        else:
            self.builder.op(op, self, other, out=self.name)
        for relative in self._family or []:
            relative._is_outdated = relative is not self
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
        self._depth = builder.depth
        # The values that would share memory in NumPy, the whole one first. A register shares none, so once `+=` has
        # changed one of them, the others would differ from NumPy's and must not be read.
        self._family: list[Value] | None = None
        self._is_outdated = False

    def _as_view(self, part: Value) -> Value:
        if part is not self:
            self._family = part._family = self._family or [self]
            self._family.append(part)
        return part

    def refuse_if_outdated(self) -> None:
        if self._is_outdated:
            raise TypeError(f"in NumPy, an earlier `+=` or the like would have changed {self!r} too: {_ADVICE}")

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

    def __pos__(self) -> Value:
        return self.builder.variable(self)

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
        return self._as_view(self.builder.op("transpose", self))

    def astype(self, dtype: Any) -> Value:
        return self.builder.op("cast", self, dtype=dtype)

    def assign(self, value: Any) -> None:
        """Sets this register again, as the body of a loop or a branch does."""
        self.is_bool = self.builder.op("move", value, out=self.name).is_bool
        if self._family is not None:
            self._family[:] = [relative for relative in self._family if relative is not self]
        self._family, self._is_outdated = None, False

    def __getitem__(self, key: Any) -> Value:
        """Takes integers, slices, None, one `...`, a mask, and indices that each take along their own axis."""
        parts = list(key) if isinstance(key, tuple) else [key]
        result = indexing.select(self, parts)
        return self._as_view(result) if indexing.gives_view(parts) else result

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a part of a Value cannot be set: assign it the result of `where` or `scatter_nd`")
