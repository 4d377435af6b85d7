"""Running a program again and again, with some of its outputs as the next run's inputs."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _native
from .records import Error


class Stream(_native.Stream):
    """Owns the tensors that one run hands to the next, as `Program.stream` gives it. For one thread at a time.

    Its results are those of feeding the outputs back by hand. What fails or is cancelled leaves the state as it was.
    """

    _program: _native.Program

    @property
    def carry(self) -> dict[str, str]:
        """For each carried input, the output that it comes from."""
        return self._carry()

    @property
    def state(self) -> Mapping[str, Any]:
        """The carried inputs of the next run, each copied when it is asked for. Empty before the first run."""
        return _State(self)

    def fork(self) -> "Stream":
        """A stream with a copy of the state, independent from here on."""
        other = Stream(self)
        other._program = self._program
        return other

    def truncate(self, length: int) -> None:
        """Keeps the first `length` entries of each tensor that grows, and leaves the others as they are."""
        self._truncate(_int64(length))

    def select(self, rows: Iterable[int]) -> None:
        """Keeps these rows of the batch axis, in this order. They may repeat."""
        self._select([_int64(row) for row in rows])

    def __copy__(self) -> "Stream":
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stream":
        return self.fork()

    def __repr__(self) -> str:
        return f"<shapevm.Stream of {len(self.carry)} carried inputs>"


class _State(Mapping[str, Any]):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def _names(self) -> Mapping[str, str]:
        return self._stream.carry if self._stream._has_state() else {}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self._stream._state(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __repr__(self) -> str:
        return f"<state of {list(self)}>"


def _int64(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError("a length or a row is an integer, not a bool")
    number = operator.index(value)
    if number.bit_length() >= 64:
        raise Error(f"{number} is out of range")
    return number
