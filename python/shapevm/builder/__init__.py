"""Writes programs from Python expressions.

    b = shapevm.Builder()
    x = b.input("x", "float32", ["batch", 4])
    b.output("y", b.softmax(x * 0.5, axis=-1))
    program = shapevm.load(b)

The builder only records instructions. Names, dtypes and shapes are checked when the program is loaded.
"""

from .function import Builder
from .value import Value

__all__ = ["Builder", "Value"]
