"""Turns whatever a caller passes into a dense array. The native module comes here when an input is not one already."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from .records import Error, ErrorCode

_TEXT_KINDS = "OSUT"


def _is_from_ml_dtypes(name: str) -> bool:
    return name in ("bfloat16", "int4", "uint4", "int2", "uint2") or name.startswith(("float8_", "float6_", "float4_"))


def numpy_dtype(name: str) -> np.dtype[Any]:
    if not _is_from_ml_dtypes(name):
        return np.dtype(object if name == "string" else name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"{name} arrays need the ml_dtypes package", ErrorCode.UNSUPPORTED) from None
    return np.dtype(getattr(ml_dtypes, name))


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return dtype
    return "string" if np.dtype(dtype).kind in _TEXT_KINDS else np.dtype(dtype).name


def plain(value: Any) -> Any:
    """The value as JSON can hold it, in the program format's spelling."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.dtype | type):
        return dtype_name(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def is_literal(value: Any) -> bool:
    """Whether the value is Python's own, and so has no dtype. NumPy's float64 is a float too, but has one."""
    return isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)


def _from_literal(value: Any, dtype: str | None) -> np.ndarray:
    natural = np.asarray(value)
    if natural.dtype.kind not in "biuf" and not _is_from_ml_dtypes(natural.dtype.name):
        raise ValueError("it is not a number, or nested lists of numbers that a dtype can hold")
    if dtype is None:
        return natural.astype(np.float32) if natural.dtype == np.float64 else natural
    with np.errstate(all="ignore"):
        # From the value itself, because integers of mixed sign and size are natural floats.
        array = np.array(value, numpy_dtype(dtype))
    held = array.astype(np.int8) if dtype in ("int4", "uint4", "int2", "uint2") else array
    if held.dtype.kind in "biu" and not np.array_equal(held, natural):
        raise ValueError(f"{dtype} cannot hold {natural[held != natural].flat[0]}")
    return array


def _view(value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        raise ValueError("a masked array would lose its mask: pass its filled()")
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__dlpack__"):
        array = np.asarray(value)
        if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
            raise ValueError(f"a {type(value).__name__} is not an array")
        return array
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        if (bfloat16 := _native.bfloat16_from_dlpack(value)) is None:
            raise
        return bfloat16


def _strings(value: Any, subject: str) -> np.ndarray:
    if isinstance(value, str | bytes | list | tuple):
        array = np.array(value, object)
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise Error(f"{subject} must be strings, or nested lists of them of one shape", ErrorCode.INVALID_INPUT)
        return array
    if isinstance(value, np.ma.MaskedArray) or not hasattr(value, "__array__"):
        raise Error(f"{subject} must be an array of strings, not a {type(value).__name__}", ErrorCode.INVALID_INPUT)
    array = np.asarray(value)
    if array.dtype.kind not in _TEXT_KINDS:
        raise Error(f"{subject} is {array.dtype.name}, but must be strings", ErrorCode.INVALID_INPUT)
    return array


def dense(value: Any, dtype: str | None, subject: str) -> np.ndarray:
    """Python's numbers and lists take `dtype`. Anything else must have it already, and is copied only if need be."""
    if dtype == "string":
        return _strings(value, subject)
    try:
        array = _from_literal(value, dtype) if is_literal(value) else _view(value)
    except (ValueError, OverflowError, BufferError, RuntimeError) as problem:
        raise Error(f"{subject}: {problem}", ErrorCode.INVALID_INPUT) from None
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if dtype is not None and native != numpy_dtype(dtype):
        advice = f"{subject} is {array.dtype.name}, but must be {dtype}: convert it with astype({dtype!r})"
        raise Error(advice, ErrorCode.INVALID_INPUT)
    if native is array.dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, native, order="C")


def dense_input(value: Any, dtype: str, name: str) -> np.ndarray:
    return dense(value, dtype, f"input {name!r}")


def dense_sequence(value: Any, dtype: str, name: str) -> list[np.ndarray]:
    if not isinstance(value, list | tuple):
        raise Error(f"input {name!r} is a sequence: pass a list of arrays", ErrorCode.INVALID_INPUT)
    return [dense(item, dtype, f"item {i} of input {name!r}") for i, item in enumerate(value)]


def dense_map(value: Any, key_dtype: str, dtype: str, name: str, is_list: bool) -> tuple[np.ndarray, np.ndarray]:
    """The keys and the values of a dict. For a list of dicts, the values have a row for each."""
    rows = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(row, Mapping) for row in rows) or not (is_list or len(rows) == 1):
        raise Error(f"input {name!r} must be {'a list of dicts' if is_list else 'a dict'}", ErrorCode.INVALID_INPUT)
    keys = list(rows[0]) if rows else []
    if any(row.keys() != rows[0].keys() for row in rows):
        raise Error(f"the dicts of input {name!r} must all have the same keys", ErrorCode.INVALID_INPUT)
    values = dense([row[key] for row in rows for key in keys], dtype, f"the values of input {name!r}")
    if values.ndim != 1:
        raise Error(f"each key of input {name!r} must have a single value", ErrorCode.INVALID_INPUT)
    return dense(keys, key_dtype, f"the keys of input {name!r}"), values.reshape(
        len(rows), len(keys)
    ) if is_list else values
