"""Subscripts, as instructions that work whatever the rank turns out to be."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .value import Value

_INT64 = np.iinfo(np.int64)


def _is_mask(part: Any) -> bool:
    if isinstance(part, list | tuple):
        return len(part) > 0 and all(_is_mask(item) for item in part)
    if isinstance(part, np.ndarray | np.generic):
        return bool(part.dtype == np.bool_)
    return isinstance(part, bool) or getattr(part, "is_bool", False)


def _is_basic(part: Any) -> bool:
    return part is None or part is Ellipsis or isinstance(part, slice)


def gives_view(parts: list[Any]) -> bool:
    """Whether NumPy's result shares memory for certain. Integers alone may give a scalar, which does not."""
    return any(map(_is_basic, parts)) and all(_is_basic(part) or isinstance(part, int | np.integer) for part in parts)


def _slice(x: Value, axis: int, part: slice) -> Value:
    if part.start is None and part.stop is None and part.step is None:
        return x
    step = 1 if part.step is None else operator.index(part.step)
    first, last = (0, _INT64.max) if step > 0 else (-1, _INT64.min)

    def bound(given: Any, default: int) -> Any:
        if isinstance(given, type(x)):
            return x.builder.op("reshape", given, [1])
        return [default if given is None else operator.index(given)]

    return x.builder.op("strided_slice", x, bound(part.start, first), bound(part.stop, last), [axis], [step])


def _masked(x: Value, axis: int, mask: Any, is_alone: bool) -> Value:
    """A mask that is the whole subscript may span several axes. Any other spans one."""
    builder = x.builder
    if isinstance(mask, bool | np.bool_):
        raise IndexError("True and False are not indices: use None for a new axis")
    mask = builder.op("move", mask)
    spanned = x.shape[: builder.op("size", mask.shape)] if is_alone else x.shape[[axis]]
    fits = (builder.op("size", spanned) == builder.op("size", mask.shape)) & (spanned == mask.shape)
    builder.ops("assert", 0, fits, message="a mask must have the shape of the axes that it selects from")
    chosen = builder.op("nonzero", mask)
    return builder.op("gather_nd", x, chosen.T) if is_alone else builder.op("gather", x, chosen[0], axis=axis)


def select(x: Value, parts: list[Any]) -> Value:
    gaps = [i for i, part in enumerate(parts) if part is Ellipsis]
    if len(gaps) > 1:
        raise IndexError("an index takes at most one '...'")
    # NumPy would broadcast them together, and move the result's axis where they are not neighbours.
    if any(_is_mask(part) for part in parts) and sum(not _is_basic(part) for part in parts) > 1:
        raise IndexError("a mask can stand beside slices, None and '...' only: index in two steps")
    gap = gaps[0] if gaps else len(parts)
    leading, trailing = parts[:gap], parts[gap + 1 :]

    def axes_in(some: list[Any]) -> int:
        return sum(part is not None for part in some)

    # A step may change the rank, so work from the gap outwards, where the other axes keep their numbers.
    steps = [(axes_in(leading[:i]), leading[i]) for i in reversed(range(gap))]
    steps += [(-1 - axes_in(trailing[i + 1 :]), part) for i, part in enumerate(trailing)]
    for axis, part in steps:
        if part is None:
            x = x.builder.op("expand_dims", x, [axis])
        elif isinstance(part, slice):
            x = _slice(x, axis, part)
        elif _is_mask(part):
            x = _masked(x, axis, part, len(parts) == 1)
        else:
            x = x.builder.op("gather", x, part, axis=axis)
    return x
