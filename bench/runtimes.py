"""Loads an ONNX file into ShapeVM or a peer, with optimizations on, telemetry off and float32 arithmetic."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

# The packages read these when they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")

Feed = dict[str, Any]


@dataclass(frozen=True)
class Runner:
    run: Callable[[Feed], Any]
    """The call that is timed."""
    as_list: Callable[[Any], list[Any]] = list
    """Turns its result into arrays, in the order of the model's outputs."""
    decoder: Callable[[Feed, Feed], "Runner"] | None = None
    """Takes a prompt and a first token. In what it gives, that token follows the prompt and others the last call."""


def carried(prompt: Feed) -> dict[str, str]:
    """The output that feeds each input of a decoder's cache."""
    return {name: name.replace("past_key_values", "present") for name in prompt if name.startswith("past_key_values")}


def feeding_back(run: Callable[[Feed], list[Any]], names: list[str], prompt: Feed, first: Feed) -> Runner:
    """A decoder whose caller holds the cache. `names` are the outputs of `run`."""
    places = {name: names.index(output) for name, output in carried(prompt).items()}
    start = last = run(prompt)

    def step(feed: Feed) -> list[Any]:
        nonlocal last
        before = start if feed is first else last
        last = run(feed | {name: before[place] for name, place in places.items()})
        return last

    return Runner(step)


# Each imports its own package, so that a process which measures memory holds only one of them.


def load_shapevm(path: str, threads: int, isa: str) -> Runner:
    import shapevm

    program = shapevm.load(path, threads=threads, isa=isa)

    def as_list(outputs: dict[str, Any]) -> list[Any]:
        return list(outputs.values())

    def decoder(prompt: Feed, first: Feed) -> Runner:
        stream = program.stream(carry=carried(prompt))
        stream.run(prompt)

        def step(feed: Feed) -> Any:
            if feed is first:
                stream.truncate(prompt["input_ids"].shape[1])
            return stream.run(feed)

        return Runner(step, as_list)

    return Runner(program.run, as_list, decoder)


def load_onnxruntime(path: str, threads: int, _isa: str) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    run = partial(session.run, names)
    return Runner(run, decoder=partial(feeding_back, run, names))


def load_openvino(path: str, threads: int, _isa: str) -> Runner:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that the other runtimes share.
    }
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    request = compiled.create_infer_request()

    def decoder(prompt: Feed, first: Feed) -> Runner:
        names = [output.any_name for output in compiled.outputs]
        # The next call would overwrite shared outputs while it reads them.
        return feeding_back(lambda feed: list(request.infer(feed, share_inputs=True).to_tuple()), names, prompt, first)

    return Runner(
        lambda feed: request.infer(feed, share_inputs=True, share_outputs=True),
        lambda outputs: list(outputs.to_tuple()),
        decoder,
    )


LOADERS = {"shapevm": load_shapevm, "onnxruntime": load_onnxruntime, "openvino": load_openvino}
TITLES = {"shapevm": "ShapeVM", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "numpy": "NumPy"}
