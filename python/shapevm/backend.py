"""ONNX's backend interface, so that `onnx.backend.test.BackendTest(shapevm.backend)` can drive ShapeVM.

This module needs the onnx package. Loading and running a model through `shapevm.load` does not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from .program import Program, load
from .records import Error, ErrorCode

_OLDEST_OPSET = 6
_LOAD_OPTIONS = ("threads", "optimize", "isa", "operators", "directory")


class PreparedModel(BackendRep):
    def __init__(self, program: Program) -> None:
        self.program = program
        self._output_names = [output.name for output in program.outputs]
        self._required = [value.name for value in program.inputs if not value.has_default]
        self._all = [value.name for value in program.inputs]
        self._outputs_type = namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping, a list in the graph's order or a single array. Outputs are found by position or by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = self._required if len(values) == len(self._required) else self._all
            if len(values) > len(names):
                raise Error(f"{len(values)} inputs are too many: the model takes {self._all}", ErrorCode.INVALID_INPUT)
            inputs = dict(zip(names, values))
        outputs = self.program.run(inputs)
        return self._outputs_type(*(outputs[name] for name in self._output_names))


class ShapeVMBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Passes on the keywords that `shapevm.load` knows. The test runner adds others."""
        if not cls.supports_device(device):
            raise Error(f"ShapeVM runs on the CPU, not on {device!r}", ErrorCode.UNSUPPORTED)
        return PreparedModel(load(model, **{key: kwargs[key] for key in _LOAD_OPTIONS if key in kwargs}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = {name: np.asarray(value) for name, value in zip(filter(None, node.input), inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        # The installed onnx may know opsets that are newer than the importer, and leave this operator as it was.
        known = onnx.defs.has(node.op_type, node.domain)
        version = max(onnx.defs.get_schema(node.op_type, node.domain).since_version, _OLDEST_OPSET) if known else 1
        opsets = [helper.make_opsetid(node.domain, kwargs.get("opset_version", version))]
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = ShapeVMBackend.is_compatible
prepare = ShapeVMBackend.prepare
run_model = ShapeVMBackend.run_model
run_node = ShapeVMBackend.run_node
supports_device = ShapeVMBackend.supports_device
