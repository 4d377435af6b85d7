"""The same calls on ONNX Runtime and on shapevm.ort give the same results, types and classes of exception."""

import importlib
import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper, parser

import shapevm.ort

onnxruntime.set_default_logger_severity(4)
X = np.arange(6, dtype=np.float32).reshape(3, 2)
FEED = {"x": X, "i": np.array([2, 0])}


def model(text, **fields):
    parsed = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {text}')
    helper.set_model_props(parsed, fields.pop("metadata", {}))
    for name, value in fields.items():
        setattr(parsed, name, value)
    return parsed.SerializeToString()


MODEL = model(
    """net (float["batch size", 2] x, int64[k] i, float[1] w) => (float[picked, columns] y, float[?, ?] z, bool[] b)
       <float[1] w = {2}> {y = Gather(x, i) z = Mul(x, w) b = Less(x, w)}""",
    metadata={"rate": "16000"},
    producer_name="maker",
    doc_string="about",
)
LISTS = model("g (seq(double[2]) s, double[2] x) => (seq(double[2]) t) {t = SequenceInsert(s, x)}")
ADD = model("g (float[n] x, float[m] i) => (float[?] y) {y = Add(x, i)}")
ENDLESS = model("""g (float[1] x) => (float[1] y) {
  yes = Constant<value = bool {1}>()
  y = Loop<body = b (int64 n, bool c, float[1] a) => (bool d, float[1] e) {d = Identity(c) e = Neg(a)}>("", yes, x)}""")


def plain(value):
    """What can be compared across the two runtimes."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype, value.shape, value.tolist(), value.flags.writeable
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if type(value).__name__ == "NodeArg":
        return str(value), value.name, value.type, value.shape
    if type(value).__name__ == "OrtValue":
        return plain(value.numpy()), value.shape(), value.data_type(), value.element_type(), value.device_name()
    return value


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return options


def tuned(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("k", 2)
    session = ort.InferenceSession(MODEL, sess_options=options, providers=[("CPUExecutionProvider", {})])
    return session.run(None, FEED), session.get_inputs(), session.get_session_options().intra_op_num_threads


def bound(ort, session, rows=2):
    binding, buffer = session.io_binding(), np.zeros((rows, 2), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_ortvalue_input("i", ort.OrtValue.ortvalue_from_numpy(FEED["i"]))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, 1, buffer.shape, buffer.ctypes.data)
    session.run_with_iobinding(binding)
    return buffer, binding.get_outputs(), binding.copy_outputs_to_cpu()


def updated(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(-X)
    return array, value, value.data_ptr() == array.ctypes.data, value.is_tensor(), value.tensor_size_in_bytes()


def defaults(options):
    names = [name for name in dir(getattr(onnxruntime, type(options).__name__)) if not name.startswith("_")]
    values = {name: getattr(options, name, print) for name in names}
    return {name: getattr(value, "name", value) for name, value in values.items() if not callable(value)}


def members(ort, name):
    return {key: int(value) for key, value in getattr(ort, name).__members__.items()}


FIELDS = ("custom_metadata_map", "producer_name", "graph_name", "domain", "description", "graph_description", "version")
ENUMS = ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtAllocatorType", "OrtMemType")
SUCCESSES = {
    "all outputs": lambda ort, s: (s.run(None, FEED), s.run([], FEED)),
    "chosen outputs": lambda ort, s: (s.run(["b", "y"], FEED), s.run(("y", "y"), FEED, ort.RunOptions())),
    "keywords": lambda ort, s: s.run(output_names=["z"], input_feed=FEED | {"w": np.float32([3])}, run_options=None),
    "lists and strides": lambda ort, s: s.run(["y"], {"x": X[::-1], "i": [0]}),
    "values as inputs": lambda ort, s: s.run(None, FEED | {"x": ort.OrtValue.ortvalue_from_numpy(X)}),
    "values": lambda ort, s: s.run_with_ort_values(["y"], {k: ort.OrtValue.ortvalue_from_numpy(FEED[k]) for k in FEED}),
    "arguments": lambda ort, s: (s.get_inputs(), s.get_outputs(), s.get_overridable_initializers()),
    "metadata": lambda ort, s: [getattr(s.get_modelmeta(), name) for name in FIELDS],
    "providers": lambda ort, s: (s.get_providers(), s.get_provider_options(), ort.get_device(), s.end_profiling()),
    "sequences": lambda ort, s: (
        (lists := ort.InferenceSession(LISTS)).get_outputs(),
        lists.run(None, {"s": [np.ones(2)], "x": np.zeros(2)}),
    ),
    "tuning": lambda ort, s: tuned(ort),
    "binding": bound,
    "update": lambda ort, s: updated(ort),
    "new value": lambda ort, s: ort.OrtValue.ortvalue_from_shape_and_type([0, 2], np.int8),
    "defaults": lambda ort, s: (defaults(ort.SessionOptions()), defaults(ort.RunOptions())),
    "enumerations": lambda ort, s: [members(ort, name) for name in ENUMS],
}
FAILURES = {
    "missing input": lambda ort, s: s.run(None, {"x": X}),
    "unknown input": lambda ort, s: s.run(None, FEED | {"q": X}),
    "unknown output": lambda ort, s: s.run(["q"], FEED),
    "dtype": lambda ort, s: s.run(None, FEED | {"x": X.astype(float)}),
    "rank": lambda ort, s: s.run(None, FEED | {"x": X[0]}),
    "size": lambda ort, s: s.run(None, FEED | {"x": X.T}),
    "index": lambda ort, s: s.run(None, FEED | {"i": np.array([9])}),
    "broadcast": lambda ort, s: ort.InferenceSession(ADD).run(None, {"x": X[0], "i": X[:, 0]}),
    "terminate": lambda ort, s: s.run(None, FEED, terminated(ort)),
    "no file": lambda ort, s: ort.InferenceSession("absent.onnx"),
    "no model": lambda ort, s: ort.InferenceSession(b"junk"),
    "no path": lambda ort, s: ort.InferenceSession(3),
    "operator": lambda ort, s: ort.InferenceSession(model("g (float[2] x) => (float[2] y) {y = Foo(x)}")),
    "misspelt option": lambda ort, s: setattr(ort.SessionOptions(), "threads", 1),
    "no entry": lambda ort, s: ort.SessionOptions().get_session_config_entry("a"),
    "wrong buffer": lambda ort, s: bound(ort, s, rows=3),
    "small buffer": lambda ort, s: bound(ort, s, rows=1),
    "nothing bound": lambda ort, s: s.run_with_iobinding(s.io_binding()),
    "unknown binding": lambda ort, s: s.io_binding().bind_cpu_input("q", X),
    "device": lambda ort, s: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
}


@pytest.mark.parametrize("name", SUCCESSES)
def test_results_agree(name):
    want, got = (plain(SUCCESSES[name](ort, ort.InferenceSession(MODEL))) for ort in (onnxruntime, shapevm.ort))
    assert got == want


@pytest.mark.parametrize("name", FAILURES)
def test_exception_classes_agree(name):
    with pytest.raises(Exception) as theirs:  # noqa: B017
        FAILURES[name](onnxruntime, onnxruntime.InferenceSession(MODEL))
    ours = theirs.type
    if ours.__module__ != "builtins":
        ours = getattr(importlib.import_module(ours.__module__.replace("onnxruntime", "shapevm.ort", 1)), ours.__name__)
    with pytest.raises(ours):
        FAILURES[name](shapevm.ort, shapevm.ort.InferenceSession(MODEL))


def test_errors_keep_the_explanation():
    with pytest.raises(shapevm.ort.Fail, match="input 'i' axis 0") as failure:
        FAILURES["broadcast"](shapevm.ort, None)
    assert failure.value.__cause__.code == "shape"


def test_what_would_change_results_or_leaves_out_the_cpu_is_refused():
    options = shapevm.ort.SessionOptions()
    for refused in (
        lambda: options.add_initializer("w", shapevm.ort.OrtValue.ortvalue_from_numpy(X)),
        lambda: options.register_custom_ops_library("ops.so"),
        lambda: options.add_session_config_entry("optimization.enable_gelu_approximation", "1"),
        lambda: shapevm.ort.InferenceSession(MODEL, shapevm.ort.SessionOptions(optimized_model_filepath="m.onnx")),
    ):
        with pytest.raises(shapevm.ort.NotImplemented, match="does not support"):
            refused()
    with pytest.raises(ValueError, match="CPU"):
        shapevm.ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider"])
    session = shapevm.ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_terminate_ends_a_run_from_another_thread():
    session, options, ended = shapevm.ort.InferenceSession(ENDLESS), shapevm.ort.RunOptions(), queue.Queue()
    session.run_async(None, {"x": X[0, :1]}, lambda *outcome: ended.put(outcome), "mine", options)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    results, data, error = ended.get(timeout=60)
    assert (results, data) == ([], "mine") and "terminate" in error


def test_profiling_writes_a_list_of_events(tmp_path):
    options = shapevm.ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = shapevm.ort.InferenceSession(MODEL, options)
    session.run(None, FEED)
    assert "gather" in [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())]


CLIENT = """
import importlib.metadata, multiprocessing, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def work():
    session = onnxruntime.InferenceSession(sys.argv[1])
    try:
        session.run(["q"], {})
    except InvalidArgument:
        return type(session).__module__, session.run(None, {"x": [1, 2], "i": [3]})[0].tolist()

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(work) == work()
    print(*work())
"""


def test_a_script_and_its_workers_run_where_onnx_runtime_cannot_be_imported(tmp_path):
    for folder in [*Path(np.__file__).parent.parent.glob("numpy*"), Path(shapevm.__file__).parent]:
        (tmp_path / folder.name).symlink_to(folder)
    (tmp_path / "client.py").write_text(CLIENT)
    (tmp_path / "m.onnx").write_bytes(ADD)

    def python(*words):
        return subprocess.run(
            [sys.executable, "-SE", *words], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )

    assert "No module named 'onnxruntime'" in python("client.py", "m.onnx").stderr
    done = python("-m", "shapevm.ort", "client.py", "m.onnx")
    assert done.stdout == "shapevm.ort._session [4.0, 5.0]\n", done.stderr


def test_the_real_packages_tools_work_without_its_library(tmp_path):
    (tmp_path / "m.onnx").write_bytes(
        model("g (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {1, 2}> {y = MatMul(x, w)}")
    )
    script = """if True:
        import shapevm.ort
        shapevm.ort.install()
        import onnxruntime, onnxruntime.transformers.onnx_model
        from onnxruntime.quantization import quantize_dynamic
        quantize_dynamic("m.onnx", "q.onnx")
        assert onnxruntime is shapevm.ort and "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
        print(onnxruntime.InferenceSession("q.onnx").run(None, {"x": [[0, 1]]})[0].round(2))"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[[2.]]\n", done.stderr
