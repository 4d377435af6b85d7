"""Times the layers that have kernels of their own beside ONNX Runtime, on one thread, at the sizes of real models.

OPENBLAS_NUM_THREADS=1 PYTHONPATH=build/python .venv/bin/python bench/layers.py [REGEX]

ONNX Runtime has the recurrent layers in its own domain. For GroupedMatMul it has no kernel, so NumPy stands in.
"""

import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import shapevm

rng = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def grid(*shape: int) -> np.ndarray:
    return rng.uniform(-1, 1, (*shape, 2)).astype(np.float32)


def flow(size: int) -> np.ndarray:
    line = np.linspace(-1, 1, size, dtype=np.float32)
    return np.stack(np.meshgrid(line, line), -1)[None] + grid(1, size, size) / 50


def regions(count: int) -> np.ndarray:
    corners = rng.uniform(0, 35, (count, 2))
    return np.hstack([corners, corners + rng.uniform(2, 28, (count, 2))]).astype(np.float32)


def delta_rule(steps: int) -> list[Any]:
    query, key, value = (floats(1, steps, 16 * 128) / 12 for _ in range(3))
    gates = rng.uniform(0, 1, (1, steps, 16)).astype(np.float32)
    return [query, key, value, floats(1, 16, 128, 128), -gates / 10, gates]


def causal(steps: int) -> list[Any]:
    return [floats(1, 6144, steps), floats(6144, 1, 4), floats(6144), floats(1, 6144, 3)]


def experts(rows: int) -> list[Any]:
    return [floats(rows, 1024), floats(16, 1024, 768), np.argsort(floats(rows, 16))[:, :4].copy()]


HEADS = {"q_num_heads": 16, "kv_num_heads": 16}
BINS = {"output_height": 7, "output_width": 7}
# Each row has its operator, its inputs, which of them are weights, and its attributes.
ROWS: dict[str, tuple[str, Callable[[], list[Any]], set[int], dict[str, Any]]] = {
    "warp_image": ("GridSample", lambda: [floats(1, 3, 512, 512), flow(512)], set(), {}),
    "deformable_attention": ("GridSample", lambda: [floats(8, 32, 80, 80), grid(8, 300, 4)], set(), {}),
    "warp_features": ("GridSample", lambda: [floats(1, 64, 128, 128), flow(128)], set(), {}),
    "roi_align": ("RoiAlign", lambda: [floats(1, 256, 64, 64), regions(300), np.zeros(300, np.int64)], set(), BINS),
    "deform_conv": (
        "DeformConv",
        lambda: [floats(1, 128, 56, 56), floats(128, 128, 3, 3), floats(1, 18, 56, 56), None, floats(1, 9, 56, 56)],
        {1},
        {"pads": [1, 1, 1, 1]},
    ),
    "linear_attention_step": ("LinearAttention", lambda: delta_rule(1), set(), HEADS),
    "linear_attention_prompt": ("LinearAttention", lambda: delta_rule(128), set(), HEADS),
    "causal_conv_step": ("CausalConvWithState", lambda: causal(1), {1, 2}, {"activation": "silu"}),
    "causal_conv_prompt": ("CausalConvWithState", lambda: causal(128), {1, 2}, {"activation": "silu"}),
    "experts_step": ("GroupedMatMul", lambda: experts(1), {1}, {}),
    "experts_prompt": ("GroupedMatMul", lambda: experts(128), {1}, {}),
}
RECURRENT = {"LinearAttention", "CausalConvWithState"}


def make_model(kind: str, domain: str, arrays: dict[str, Any], weights: set[str], attrs: Any) -> onnx.ModelProto:
    outputs = ["y", "state"] if kind in RECURRENT else ["y"]
    names = [name if x is not None else "" for name, x in arrays.items()]
    graph = helper.make_graph(
        [helper.make_node(kind, names, outputs, domain=domain, **attrs)],
        kind,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in arrays.items()
            if x is not None and name not in weights
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(arrays[name], name) for name in weights],
    )
    opset = 29 if domain == "" and kind in RECURRENT | {"GroupedMatMul"} else 20
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def by_group(x: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    y = np.empty((*groups.shape, weights.shape[2]), x.dtype)
    for group in np.unique(groups):
        rows, slots = np.nonzero(groups == group)
        y[rows, slots] = x[rows] @ weights[group]
    return [y]


def best_ms(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.15:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def race(kind: str, inputs: list[Any], constant: set[int], attrs: Any) -> tuple[float, float]:
    arrays = {f"x{i}": x for i, x in enumerate(inputs)}
    weights = {f"x{i}" for i in constant}
    feed = {name: x for name, x in arrays.items() if x is not None and name not in weights}
    program = shapevm.load(make_model(kind, "", arrays, weights, attrs), threads=1)
    session = None
    if kind != "GroupedMatMul":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        model = make_model(kind, "com.microsoft" if kind in RECURRENT else "", arrays, weights, attrs)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def peer() -> Any:
        return session.run(None, feed) if session else by_group(*inputs)

    np.testing.assert_allclose(program.run(feed)["y"], peer()[0], 1e-3, 1e-3)
    return best_ms(lambda: program.run(feed)), best_ms(peer)


if __name__ == "__main__":
    print("| row | ShapeVM, ms | peer, ms | ratio |\n|---|--:|--:|--:|")
    for row, (operator, make_inputs, weight_numbers, attributes) in ROWS.items():
        if re.search("|".join(sys.argv[1:]), row):
            ours, theirs = race(operator, make_inputs(), weight_numbers, attributes)
            print(f"| `{row}` | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f} |", flush=True)
