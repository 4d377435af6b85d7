"""Runs tensor programs whose sizes are known only at run time.

program = shapevm.load("model.onnx")
outputs = program.run({"x": x})
"""

from . import _native
from .builder import Builder, Value
from .comparison import Comparison, Difference, compare
from .custom import Operator, Sizes
from .debugger import Debugger
from .program import Program, load
from .records import (
    BadIndex,
    Breakpoint,
    Clash,
    Error,
    ErrorCode,
    Location,
    Operand,
    Profile,
    ProfileRow,
    SourceLine,
    Stats,
    Step,
    Stop,
    StopReason,
    ValueInfo,
)
from .stream import Stream

__version__: str = _native.version

__all__ = [
    "BadIndex",
    "Breakpoint",
    "Builder",
    "Clash",
    "Comparison",
    "Debugger",
    "Difference",
    "Error",
    "ErrorCode",
    "Location",
    "Operand",
    "Operator",
    "Profile",
    "ProfileRow",
    "Program",
    "Sizes",
    "SourceLine",
    "Stats",
    "Step",
    "Stop",
    "StopReason",
    "Stream",
    "Value",
    "ValueInfo",
    "available_isas",
    "compare",
    "load",
    "operators",
]


def available_isas() -> list[str]:
    """The instruction sets that this CPU runs, the best last."""
    return _native.available_isas()


def operators() -> dict[str, str]:
    """The signature of each built-in operator, by name."""
    return _native.operators()
