"""Stepping through a run, forwards and backwards."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal

import numpy as np

from . import _native
from ._arrays import dense, is_literal
from .program import Program
from .records import Breakpoint, Error, Location, SourceLine, Step, Stop, ValueInfo

Phase = Literal["shape", "allocation", "kernel"]
_PHASES: tuple[Phase, ...] = ("shape", "allocation", "kernel")


class Debugger:
    """One run, stopped before its first instruction. It steps the program as written or, if `lowered`, its regions.

    A failure of the program is not raised: it is a Stop before the failing instruction, with the state intact.
    `on_instruction(step)` is called after each step. It may read the debugger, and stops it by returning True.
    `history_limit` is the bytes that `back` may keep, 256 MiB by default.
    """

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Any] | None = None,
        *,
        lowered: bool = False,
        history_limit: int | None = None,
        on_instruction: Callable[[Step], bool | None] | None = None,
    ) -> None:
        self.on_instruction = on_instruction
        self._program = program
        self._native = _native.Debugger(program, dict(inputs or {}), bool(lowered))
        self._lock = threading.RLock()
        self._is_changing = False
        if history_limit is not None:
            self._native.set_history_limit(history_limit)

    @contextmanager
    def _reading(self) -> Iterator[_native.Debugger]:
        with self._lock:
            yield self._native

    @contextmanager
    def _changing(self) -> Iterator[_native.Debugger]:
        with self._lock:
            if self._is_changing:
                raise Error("a callback may read the debugger, but not change it")
            self._is_changing = True
            try:
                yield self._native
            finally:
                self._is_changing = False

    def _move(self, command: Callable[[Any], Stop]) -> Stop:
        callback = self.on_instruction
        with self._changing():
            return command(None if callback is None else lambda step: bool(callback(step)))

    def step(self) -> Stop:
        """Runs one instruction, and enters a call."""
        return self._move(self._native.step)

    def step_phase(self) -> Stop:
        """Runs one phase of an operator, or the whole of any other instruction."""
        return self._move(self._native.step_phase)

    def next(self) -> Stop:
        """Runs one instruction, and a call to its end."""
        return self._move(self._native.next)

    def finish(self) -> Stop:
        """Runs until the current function has returned."""
        return self._move(self._native.finish)

    def resume(self) -> Stop:
        """Runs until a breakpoint, an error or the end."""
        return self._move(self._native.resume)

    def back(self) -> Stop:
        """Undoes one step, and any `set` or `evaluate` since it."""
        return self._move(self._native.back)

    def resume_back(self) -> Stop:
        """Undoes steps until it stands where a breakpoint or a watch would have stopped a run."""
        return self._move(self._native.resume_back)

    def until(self, where: str | int = "", condition: str = "") -> Stop:
        """As `resume` with one more breakpoint. By default that is at any later position of this function."""
        return self._move(lambda callback: self._native.until(str(where), condition, callback))

    def restart(self, inputs: Mapping[str, Any] | None = None) -> Stop:
        """Goes back to the start. It keeps the breakpoints, and what was set in inputs and constants."""
        with self._changing() as native:
            return native.restart(self._program, dict(inputs or {}))

    def interrupt(self) -> None:
        """Stops the command that another thread has in progress."""
        self._native.interrupt()

    def add_breakpoint(self, where: str | int, condition: str = "") -> int:
        """At "nan", "inf", a position, a label, a name, a function or an operator, and if "seq > 64". Gives an id."""
        with self._changing() as native:
            return native.add_breakpoint(str(where), condition)

    def add_watch(self, register: str) -> int:
        """Stops after an instruction changes the register. Gives an id."""
        with self._changing() as native:
            return native.add_watch(register)

    def remove_breakpoint(self, id: int) -> None:
        with self._changing() as native:
            native.remove_breakpoint(id)

    def set(self, name: str, value: Any, frame: int = 0) -> None:
        """A register or a constant keeps its dtype, and may change its shape. Any other name makes a new register."""
        with self._changing() as native:
            dtype = None
            if is_literal(value):
                with suppress(Error):
                    old = native.get(name, frame)
                    dtype = old.dtype.name if isinstance(old, np.ndarray) else None
            native.set(name, dense(value, dtype, f"register {name!r}"), frame)

    def evaluate(self, instruction: str, frame: int = 0) -> dict[str, Any]:
        """Evaluates an expression or an assignment, such as "y = softmax(x * 2, axis=0)", and gives its results."""
        with self._changing() as native:
            return native.evaluate(instruction, frame)

    def get(self, name: str, frame: int = 0) -> Any:
        """A copy of a register or a constant. Frame 1 is the caller's."""
        with self._reading() as native:
            return native.get(name, frame)

    __getitem__ = get
    __setitem__ = set

    def registers(self, frame: int = 0) -> dict[str, ValueInfo]:
        """Those that hold a value, with their present shapes."""
        with self._reading() as native:
            return {register.name: register for register in native.registers(frame)}

    def constants(self) -> tuple[str, ...]:
        with self._reading() as native:
            return native.constants()

    def dimensions(self) -> dict[str, int]:
        """The sizes that the current function's inputs gave to its symbols."""
        with self._reading() as native:
            return native.dimensions()

    def outputs(self) -> dict[str, Any]:
        """Raises an Error unless the run has finished."""
        with self._reading() as native:
            return native.outputs()

    def breakpoints(self) -> tuple[Breakpoint, ...]:
        with self._reading() as native:
            return native.breakpoints()

    def backtrace(self) -> tuple[Location, ...]:
        """The current instruction, then its callers."""
        with self._reading() as native:
            return native.backtrace()

    def listing(self, function: str = "") -> tuple[SourceLine, ...]:
        """The code of a function, by default the current one."""
        with self._reading() as native:
            return native.listing(function)

    def assembly(self) -> str:
        """The shape function and kernels of the next step."""
        with self._reading() as native:
            return native.assembly()

    def pending_results(self) -> tuple[ValueInfo, ...]:
        """After the shape phase, the results that the current step will have."""
        with self._reading() as native:
            return native.pending_results()

    @property
    def current(self) -> Step | None:
        """The next step, or None once the run has finished."""
        with self._reading() as native:
            return native.current()

    @property
    def is_finished(self) -> bool:
        return self.current is None

    @property
    def phase(self) -> Phase:
        """The part of the current operator that runs next."""
        with self._reading() as native:
            return _PHASES[native.phase()]

    @property
    def history_size(self) -> int:
        """How many steps `back` can undo."""
        with self._reading() as native:
            return native.history_size()
