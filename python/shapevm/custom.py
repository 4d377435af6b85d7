"""Operators that the host supplies: a shape rule in the dimension language, and a Python function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ._arrays import dense, dtype_name

Shape = Sequence[int | str]


@dataclass(frozen=True)
class Sizes:
    """An input that is an int64 vector, whose elements the rule reads as it does the axes of other inputs."""

    elements: Shape


@dataclass(frozen=True, eq=False)
class Operator:
    """For `load(..., operators=[...])`.

        Operator(
            "repeat_rows",
            lambda x, times: np.repeat(x, times, axis=0),
            inputs={"x": ("float32", ["rows", "columns"])},
            outputs=[("float32", ["rows * times", "columns"])],
            attributes={"times": 2},
            requires=["times >= 0"],
        )

    The kernel gets the inputs by position and the attributes by keyword. It returns an array, or a tuple of them.
    """

    name: str
    kernel: Callable[..., Any]
    _: KW_ONLY
    inputs: Mapping[str, tuple[Any, Shape] | Sizes]
    outputs: Sequence[tuple[Any, Shape]]
    attributes: Mapping[str, bool | int | float | str | Sequence[int] | Sequence[float]] = field(default_factory=dict)
    requires: Sequence[str] = ()

    # The native module calls the rest.

    def _declared_inputs(self) -> list[tuple[str, str | None, Shape]]:
        return [
            (name, None, form.elements) if isinstance(form, Sizes) else (name, dtype_name(form[0]), form[1])
            for name, form in self.inputs.items()
        ]

    def _declared_outputs(self) -> list[tuple[str, Shape]]:
        return [(dtype_name(dtype), shape) for dtype, shape in self.outputs]

    def _call(
        self, inputs: list[np.ndarray], attributes: dict[str, Any], shapes: list[tuple[int, ...]]
    ) -> list[np.ndarray]:
        returned = self.kernel(*inputs, **attributes)
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) != len(shapes):
            raise ValueError(f"the kernel must return {len(shapes)} results, and returned {len(results)}")
        arrays = []
        for i, (result, (dtype, _), shape) in enumerate(zip(results, self._declared_outputs(), shapes)):
            arrays.append(dense(result, dtype, f"result {i}"))
            if arrays[i].shape != shape:
                raise ValueError(f"result {i} has shape {list(arrays[i].shape)}, but the rule gives {list(shape)}")
        return arrays
