"""Loads an ONNX file into ShapeVM or a peer, with optimizations on, telemetry off and float32 arithmetic."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# The packages read these when they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

Feed = dict[str, Any]


@dataclass(frozen=True)
class Runner:
    run: Callable[[Feed], Any]
    """The call that is timed."""
    as_list: Callable[[Any], list[Any]] = list
    """Turns its result into arrays, in the order of the model's outputs."""


# Each imports its own package, so that a process which measures memory holds only one of them.


def load_shapevm(path: str, threads: int, isa: str) -> Runner:
    import shapevm

    return Runner(shapevm.load(path, threads=threads, isa=isa).run, lambda outputs: list(outputs.values()))


def load_onnxruntime(path: str, threads: int, _isa: str) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Runner(lambda feed: session.run(names, feed))


def load_openvino(path: str, threads: int, _isa: str) -> Runner:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that the other runtimes share.
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return Runner(
        lambda feed: request.infer(feed, share_inputs=True, share_outputs=True),
        lambda outputs: list(outputs.to_tuple()),
    )


def load_tvm(path: str, threads: int, _isa: str) -> Runner:
    """The Relax VM with the default pipeline and no tuning."""
    os.environ["TVM_NUM_THREADS"] = str(threads)
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.load(path)
    constants = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in constants]
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    main = tvm.relax.VirtualMachine(tvm.compile(from_onnx(model), target), tvm.cpu())["main"]
    return Runner(
        lambda feed: main(*[tvm.runtime.tensor(feed[name]) for name in names]),
        lambda outputs: [x.numpy() for x in ([outputs] if len(model.graph.output) == 1 else outputs)],
    )


LOADERS = {"shapevm": load_shapevm, "onnxruntime": load_onnxruntime, "openvino": load_openvino, "tvm": load_tvm}
TITLES = {"shapevm": "ShapeVM", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "tvm": "TVM", "numpy": "NumPy"}
