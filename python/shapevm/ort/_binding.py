"""IOBinding: the inputs and output buffers of a run, named ahead of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._values import OrtValue, array_at, require_cpu, unwrapped

if TYPE_CHECKING:
    from ._session import InferenceSession

__all__ = ["IOBinding", "SessionIOBinding"]


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._input_names = {value.name for value in session.program.inputs}
        self._inputs: dict[str, Any] = {}
        # In the order of binding. An output without a buffer is None until a run.
        self._outputs: dict[str, Any] = {}
        self._buffers: dict[str, np.ndarray] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = unwrapped(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
            self._buffers.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to a buffer needs its element_type and shape")
        else:
            self._outputs[name] = self._buffers[name] = array_at(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._buffers[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(value) for value in self._outputs.values()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.copy() if isinstance(value, np.ndarray) else value for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _take(self, results: dict[str, Any]) -> None:
        for name, buffer in self._buffers.items():
            if results[name] is not buffer:
                raise RuntimeError(
                    f"output {name!r} has the shape {results[name].shape}, and its buffer {buffer.shape}"
                )
        self._outputs = results


SessionIOBinding = IOBinding
