"""The plain values that the package gives out, and its one exception.

The native module fills these by position, and picks the members of an enumeration by their order.
"""

from dataclasses import dataclass
from enum import Enum


class _Word(str, Enum):
    """A member equals its text, and prints as that."""

    def __str__(self) -> str:
        return str(self.value)


class ErrorCode(_Word):
    INVALID_ARGUMENT = "invalid_argument"
    IO = "io"
    INVALID_FILE = "invalid_file"
    INVALID_PROGRAM = "invalid_program"
    UNSUPPORTED = "unsupported"
    INVALID_INPUT = "invalid_input"
    SHAPE = "shape"
    INDEX = "index"
    ARITHMETIC = "arithmetic"
    LIMIT = "limit"
    OUT_OF_MEMORY = "out_of_memory"
    BUDGET = "budget"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"
    CUSTOM_OPERATOR = "custom_operator"
    ASSERTION = "assertion"


@dataclass(frozen=True)
class Location:
    """One instruction of the program as written."""

    function: str
    position: int
    name: str
    text: str

    def __str__(self) -> str:
        return f"{self.function}:{self.position}  {self.text}" + (f"  ({self.name})" if self.name else "")


@dataclass(frozen=True)
class Clash:
    """A size that took part in a failed check: an operand's axis or, if `is_element`, one of its elements."""

    index: int
    is_element: bool
    value: int
    origin: str
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: str
    shape: tuple[int, ...]
    clashes: tuple[Clash, ...]


@dataclass(frozen=True)
class BadIndex:
    value: int
    position: tuple[int, ...]
    lowest: int
    highest: int


class Error(Exception):
    """A refused program or input, or a failed run. `stack` holds the failing instruction, then its callers."""

    def __init__(
        self,
        message: str,
        code: ErrorCode = ErrorCode.INVALID_ARGUMENT,
        stack: tuple[Location, ...] = (),
        operands: tuple[Operand, ...] = (),
        axis: int | None = None,
        index: BadIndex | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.summary = message.partition("\n")[0]
        self.stack = stack
        self.operands = operands
        self.axis = axis
        self.index = index


# Tracebacks and pickles use the public name.
Error.__module__ = "shapevm"


@dataclass(frozen=True)
class ValueInfo:
    """In `shape`, a string is a symbol or an expression and None is a free size. Without a shape the rank is free."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    has_default: bool = False
    kind: str = "tensor"
    """Or "sequence", "optional_tensor", "optional_sequence", "integer_map", "string_map", or those two with an "s"."""


@dataclass(frozen=True)
class Stats:
    """Counts one run. What loading compiled is in `Program.compilations`."""

    instructions: int
    shape_function_calls: int
    kernel_calls: int
    jit_compilations: int
    peak_bytes: int
    copied_bytes: int = 0
    """Of tensors that a stream or a loop carries, moved to new storage."""


@dataclass(frozen=True)
class ProfileRow:
    """Totals over the profiled runs. `op` is such as "matmul+add+relu", and `locations` has its instructions."""

    op: str
    locations: tuple[Location, ...]
    calls: int
    shape_seconds: float
    allocation_seconds: float
    kernel_seconds: float
    flops: float
    bytes: float

    @property
    def seconds(self) -> float:
        return self.shape_seconds + self.allocation_seconds + self.kernel_seconds


@dataclass(frozen=True)
class Profile:
    """Rows per instruction and per operator, the longest first."""

    runs: int
    instructions: tuple[ProfileRow, ...]
    operators: tuple[ProfileRow, ...]


@dataclass(frozen=True)
class Step:
    """What one step runs: an instruction or, in lowered mode, a region of `count` of them."""

    location: Location
    count: int
    op: str
    args: tuple[str, ...]
    outs: tuple[str, ...]


class StopReason(_Word):
    STEP = "step"
    BREAKPOINT = "breakpoint"
    WATCH = "watch"
    NAN = "nan"
    INF = "inf"
    ERROR = "error"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    NO_HISTORY = "no_history"


@dataclass(frozen=True)
class Stop:
    """Why the debugger gave control back. `last` is the last step that the command ran."""

    reason: StopReason
    breakpoint: int | None
    register: str | None
    error: Error | None
    last: Step | None


@dataclass(frozen=True)
class Breakpoint:
    id: int
    is_watch: bool
    where: str
    condition: str
    hits: int


@dataclass(frozen=True)
class SourceLine:
    location: Location
    is_label: bool
    is_current: bool
    has_breakpoint: bool
