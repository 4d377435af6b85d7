"""Times every kind of ONNX operator beside ONNX Runtime, at realistic sizes and at awkward ones.

PYTHONPATH=build/python python bench/sweep.py [--only REGEX] [--all]

It prints the cases that take over twice ONNX Runtime's time, or whose results differ, and fails if there are any.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from runtimes import load_onnxruntime, load_shapevm
from sweep_cases import Case, Weight, cases

import shapevm

SLOWEST = 2.0
#: Below this difference in seconds, the two Python bindings are being compared, not the kernels.
NOISE = 5e-6


def write_model(case: Case, path: Path) -> dict[str, Any]:
    """Saves a model of one node whose inputs have free sizes, and gives its feed."""
    values = [x() if callable(x) else x for x in case.inputs]
    names = ["" if x is None else f"x{i}" for i, x in enumerate(values)]
    feed = {name: x for name, x in zip(names, values, strict=True) if isinstance(x, np.ndarray)}
    weights = [
        onnx.numpy_helper.from_array(np.asarray(x.array if isinstance(x, Weight) else x), name)
        for name, x in zip(names, values, strict=True)
        if name and name not in feed
    ]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for name, x in feed.items()
    ]
    domain, _, kind = case.kind.rpartition(".")
    node = onnx.helper.make_node(kind, names, [f"y{i}" for i in range(case.outputs)], domain=domain, **case.attrs)
    graph = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=y) for y in node.output], weights)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    onnx.save(onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
    return feed


def best_times(calls: list[Callable[[], Any]], seconds: float) -> list[float]:
    """The calls take turns, so that the machine's noise reaches them alike."""
    best = [float("inf")] * len(calls)
    end, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < end:
        rounds += 1
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def agree(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or got.size == 0:
        return got.shape == want.shape
    scale = np.abs(np.nan_to_num(want.astype(np.float64), posinf=0, neginf=0)).max()
    slack = 2e-3 * scale if want.dtype.kind == "f" else int(want.itemsize == 1 and want.dtype != bool)
    return bool(np.allclose(got.astype(np.float64), want.astype(np.float64), 0, slack, equal_nan=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--all", action="store_true", help="print the cases that hold too")
    parser.add_argument("--seconds", type=float, default=0.02, help="to time each case for")
    options = parser.parse_args()

    ratios, failures = [], 0
    print(f"{'case':<84} {'ShapeVM':>9} {'ORT':>9} (microseconds)")
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(case for case in cases() if re.search(options.only, case.name)):
            path = Path(folder, f"{number}.onnx")
            feed = write_model(case, path)
            runners = [load(str(path), 1, shapevm.available_isas()[-1]) for load in (load_shapevm, load_onnxruntime)]
            got, want = (runner.as_list(runner.run(feed)) for runner in runners)
            ours, theirs = best_times([partial(runner.run, feed) for runner in runners], options.seconds)
            path.unlink()
            is_right = case.kind.startswith("Random") or all(map(agree, got, want))
            verdict = "DIFFERS" if not is_right else "SLOW" if ours > SLOWEST * theirs + NOISE else ""
            ratios.append(theirs / ours)
            failures += bool(verdict)
            if verdict or options.all:
                print(
                    f"{case.name:<84.84} {ours * 1e6:9.1f} {theirs * 1e6:9.1f} {theirs / ours:6.2f} {verdict}",
                    flush=True,
                )
    mean = np.exp(np.mean(np.log(ratios)))
    print(
        f"{len(ratios)} cases, {failures} slow or wrong; ONNX Runtime takes {mean:.2f} times as long (geometric mean)"
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
