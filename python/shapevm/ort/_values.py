"""OrtValue, a handle to an array, and ONNX's names and numbers for types."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import dense, numpy_dtype

__all__ = ["OrtDevice", "OrtValue"]

# Our dtypes in the order of TensorProto.DataType, which counts from 1.
_DTYPES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
    *("float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
)
_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}


def tensor_type(dtype: str) -> str:
    """Such as "tensor(float)"."""
    return f"tensor({_ONNX_NAMES.get(dtype, dtype.replace('_', ''))})"


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """`element_type` is NumPy's, or a number of TensorProto.DataType."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if not 1 <= element_type <= len(_DTYPES):
        raise RuntimeError(f"{element_type} is no ONNX element type")
    return numpy_dtype(_DTYPES[element_type - 1])


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f"ShapeVM runs on the CPU, and has no device {device_type!r}")


def array_at(address: int, shape: Sequence[int], element_type: Any) -> np.ndarray:
    """A view of the caller's memory."""
    dtype = dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address or dtype.hasobject:
        raise RuntimeError("a bound buffer needs an address and a numeric element type")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


@dataclass(frozen=True)
class OrtDevice:
    _id: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_cpu(ort_device_name)
        return OrtDevice(device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return 0


class OrtValue:
    """An array or, as the output of a run, whatever `InferenceSession.run` would give."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the memory of a contiguous array."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> "OrtValue":
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"an array of {data.dtype} cannot hold the bits of {dtype}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(dense(data, None, "the tensor"))

    def numpy(self) -> np.ndarray:
        if not self.is_tensor():
            raise RuntimeError("this OrtValue is not a tensor")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def _dtype(self) -> str:
        array = self._value[0] if self.is_tensor_sequence() and self._value else self.numpy()
        return "string" if array.dtype.kind in "OSUT" else array.dtype.name

    def data_type(self) -> str:
        return f"seq({tensor_type(self._dtype())})" if self.is_tensor_sequence() else tensor_type(self._dtype())

    def element_type(self) -> int:
        return _DTYPES.index(self._dtype()) + 1

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        source, target = np.asarray(data), self.numpy()
        if source.size != target.size or source.dtype != target.dtype:
            raise RuntimeError(f"{source.dtype}{list(source.shape)} cannot fill {target.dtype}{list(target.shape)}")
        target[...] = source.reshape(target.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value
