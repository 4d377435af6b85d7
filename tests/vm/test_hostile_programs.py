"""Programs that try to exhaust the host end with an error, under a cap on memory and time."""

import json
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import COMMAND, Json, declare, op, program


def as_json(*code: Json, **changes: object) -> bytes:
    source = program([declare("x")], code)
    source["functions"]["main"] |= changes
    return json.dumps(source).encode()


def truncated_model() -> bytes:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    weight = onnx.numpy_helper.from_array(np.ones((100, 2), np.float32), "w")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    return onnx.helper.make_model(graph).SerializeToString()[:500]


SHORT_OUTPUT = [{"op": "alloc", "args": [[1]], "dtype": "float32", "out": "y"}, op("kernel", ["x"]) | {"of": "neg"}]
CASES = {
    "nested brackets": (as_json(op("neg", ["@"])).replace(b'"@"', b"[" * 10**6 + b"]" * 10**6), "limit of 100"),
    "only brackets": (b"[" * 10**6, "limit of 100"),
    "nested parentheses": (as_json(op("neg", ["x"]), requires=["(" * 10**6]), "limit of 100"),
    "endless recursion": (as_json({"op": "call", "function": "main", "args": ["x"], "out": "y"}), "limit of 10000"),
    "terabyte tile": (as_json(op("tile", ["x", [2**37]])), "memory"),
    "size overflow": (as_json(op("tile", ["x", [2**40, 2**40]])), "overflow"),
    "short output": (as_json(*SHORT_OUTPUT), "kernel"),
    "truncated model": (truncated_model(), "truncated"),
}


def cap_resources() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("flags", [[], ["-O0"]], ids=["optimized", "O0"])
@pytest.mark.parametrize("case", CASES)
def test_a_hostile_program_is_refused(case: str, flags: list[str], tmp_path: Path) -> None:
    content, message = CASES[case]
    (tmp_path / "file").write_bytes(content)
    words = [str(COMMAND), "run", "file", "x=[1, 2]", *flags]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, preexec_fn=cap_resources, timeout=300)
    assert done.returncode == 1 and done.stderr.startswith("error: "), done.stderr
    assert message in done.stderr and len(done.stderr) < 2000
