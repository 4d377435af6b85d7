"""bfloat16 outputs. NumPy refuses to export a dtype that is not its own through DLPack, so this subclass does it."""

from typing import Any, SupportsIndex

import numpy as np

from . import _native


class Bfloat16Array(np.ndarray):
    """An array like any other. What is computed from it, or unpickled, is a plain one."""

    def __dlpack__(self, **options: Any) -> Any:
        plain = self.view(np.ndarray)
        if plain.dtype.name != "bfloat16" or not plain.flags.writeable:
            return plain.__dlpack__(**options)
        if options.pop("copy", None):
            plain = plain.copy()
        return _native.bfloat16_to_dlpack(plain.view(np.uint16)).__dlpack__(**options)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if plain.ndim == 0 else plain

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)
