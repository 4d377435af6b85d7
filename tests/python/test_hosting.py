"""Loading, errors, limits, threads, signals, pickling, forks and custom operators, from Python."""

import contextlib
import gc
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import save_file

import shapevm
from support import ROOT, assert_same, declare, op, program

EXAMPLES = ROOT / "examples"
NEGATE = program([declare("x")], [op("neg", ["x"])])
ONES = np.ones((2, 3), np.float32)
# Counts up to n, and for ever if n is negative.
COUNTER = program(
    [declare("n", "int64", [])],
    [
        {"op": "move", "args": [0], "out": "y"},
        {"label": "top"},
        op("add", ["y", 1]),
        op("equal", ["y", "n"], "done"),
        {"op": "branch", "args": ["done"], "then": "end", "else": "top"},
        {"label": "end"},
    ],
)


def repeat_rows(x: np.ndarray, times: int) -> np.ndarray:
    return np.repeat(x, times, axis=0)


def with_operator(kernel: Any = repeat_rows, **attrs: Any) -> shapevm.Program:
    custom = shapevm.Operator(
        "repeat_rows",
        kernel,
        inputs={"x": (np.float32, ["rows", 3])},
        outputs=[("float32", ["rows * times", 3])],
        attributes={"times": 2},
        requires=["rows <= 4"],
    )
    return shapevm.load(program([declare("x")], [op("repeat_rows", ["x"], **attrs)]), operators=[custom])


def test_every_kind_of_source_loads(tmp_path: Path) -> None:
    text = json.dumps(NEGATE).encode()
    path = tmp_path / "données 1.json"
    path.write_bytes(text)
    for source in (path, str(path), text, bytearray(text), NEGATE):
        assert_same(shapevm.load(source).run({"x": ONES})["y"], -ONES)


@pytest.mark.parametrize(
    ("source", "options", "code", "message"),
    [
        ("missing.json", {}, "io", "missing.json"),
        (program([], [op("nge", [1])]), {}, None, "did you mean 'neg'"),
        (NEGATE, {"isa": "neon"}, "invalid_argument", "'neon'"),
        (NEGATE, {"threads": -1}, "invalid_argument", "-1"),
        (NEGATE, {"threads": 2**40}, "invalid_argument", "out of range"),
        (NEGATE, {"function": "mian"}, None, "mian"),
    ],
)
def test_a_failed_load_names_its_cause(source: Any, options: dict[str, Any], code: str | None, message: str) -> None:
    with pytest.raises(shapevm.Error, match=message) as caught:
        shapevm.load(source, **options)
    assert code in (None, caught.value.code)


def test_a_program_describes_itself() -> None:
    loaded = shapevm.load(EXAMPLES / "attention.json", threads=3, isa="portable", outputs=["weights"])
    assert (loaded.threads, loaded.isa, loaded.functions, loaded.compilations) == (3, "portable", ("main",), 0)
    assert loaded.inputs[3] == shapevm.ValueInfo("mask", "bool", (1, 1, "seq", "seq"), has_default=True)
    assert loaded.outputs[0] == shapevm.ValueInfo("context", "float32", ("batch", 12, "seq", "width"))
    given = dict.fromkeys("qkv", (2, 12, 7, 5)) | {"mask": (1, 1, 7, 7)}
    assert loaded.shapes(given) == {"context": (2, 12, 7, 5), "weights": (2, 12, 7, 7)}
    assert "[2, 12, 7, 7]" in loaded.shape_report(given)
    assert "softmax" in loaded.dump() and loaded.dump("dot").startswith("digraph")
    np.testing.assert_allclose(loaded.run()["weights"].sum(-1), 1, rtol=1e-6)


def test_shapes_can_depend_on_an_inputs_value() -> None:
    loaded = shapevm.load(EXAMPLES / "tile_reshape.json")
    shapes = loaded.shapes({"x": (2, 3), "reps": np.array([3, 2, 1]), "shape": np.array([-1])})
    assert shapes == {"tiled": (3, 4, 3), "reshaped": (36,)}


def test_any_function_can_be_the_entry() -> None:
    loaded = shapevm.load(EXAMPLES / "growing_loop.json")
    assert loaded.run({"row": [1, 2, 1]}, function="next_row")["next"].tolist() == [1, 3, 3, 1]
    assert loaded.run({"n": 2})["row"].tolist() == [1, 2, 1]


def test_an_error_carries_its_facts_through_a_pickle() -> None:
    with pytest.raises(shapevm.Error) as caught:
        shapevm.load(EXAMPLES / "invalid_broadcast.json").run()
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value) and str(error).startswith(error.summary + "\n  at main:0")
    assert (error.code, error.axis, error.index) == (shapevm.ErrorCode.SHAPE, -2, None)
    assert error.stack == (shapevm.Location("main", 0, "", "y = where(cond, x, other)"),)
    other = error.operands[2]
    assert (other.name, other.dtype, other.shape) == ("other", "float32", (2, 4))
    assert [(clash.value, clash.inputs) for clash in other.clashes] == [(2, ("other",))]


def test_a_bad_index_is_a_field() -> None:
    loaded = shapevm.load(program([declare("x"), declare("at", "int64")], [op("gather", ["x", "at"])]))
    with pytest.raises(shapevm.Error) as caught:
        loaded.run({"x": ONES, "at": [0, 7]})
    assert (caught.value.code, caught.value.index) == ("index", shapevm.BadIndex(7, (1,), -2, 1))


@pytest.mark.parametrize(("limit", "code"), [({"budget": 1000}, "budget"), ({"timeout": 0.05}, "deadline")])
def test_a_limit_stops_an_endless_loop_and_holds_for_one_run(limit: dict[str, Any], code: str) -> None:
    loaded = shapevm.load(COUNTER)
    with pytest.raises(shapevm.Error) as caught:
        loaded.run({"n": -1}, **limit)
    assert caught.value.code == code
    assert loaded.run({"n": 100_000})["y"] == 100_000


@pytest.mark.parametrize("timeout", [0.001, 0.004])
def test_a_timeout_during_a_compilation_spoils_no_later_run(tmp_path: Path, timeout: float) -> None:
    """`x` has no rank, so the first run compiles, and folds the running sum."""
    w = np.arange(1 << 22, dtype=np.int64).reshape(2048, -1)
    save_file({"w": w}, tmp_path / "w.safetensors")
    code = [op("cumsum", ["w", 0], "sums"), op("add", ["sums", "x"])]
    loaded = shapevm.load(program([declare("x", "int64")], code, weights="w.safetensors"), directory=tmp_path)
    with contextlib.suppress(shapevm.Error):
        loaded.run({"x": [1]}, timeout=timeout)
    assert_same(loaded.run({"x": [1]})["y"], w.cumsum(0) + 1)


def test_the_memory_limit_holds_for_one_run() -> None:
    loaded, x = shapevm.load(NEGATE), np.ones(1 << 20, np.float32)
    with pytest.raises(shapevm.Error) as caught:
        loaded.run({"x": x}, memory_limit=1 << 20)
    assert caught.value.code == "out_of_memory"
    assert_same(loaded.run({"x": x})["y"], -x)


def test_another_thread_runs_and_cancels_during_a_long_run() -> None:
    loaded, cancel = shapevm.load(COUNTER), threading.Event()
    threading.Timer(0.05, cancel.set).start()
    for n in (-1, 1):  # The event is already set for the short run.
        with pytest.raises(shapevm.Error) as caught:
            loaded.run({"n": n}, cancel=cancel, timeout=60)
        assert caught.value.code == "cancelled"
    assert loaded.run({"n": 5})["y"] == 5


def test_ctrl_c_interrupts_a_run() -> None:
    loaded = shapevm.load(COUNTER)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        loaded.run({"n": -1}, timeout=60)
    signal.signal(signal.SIGINT, previous)
    assert caught.value.__context__ is None
    assert loaded.run({"n": 5})["y"] == 5


def test_threads_share_a_program_and_keep_their_own_stats() -> None:
    loaded, everyone = shapevm.load(NEGATE, threads=2), threading.Barrier(8)

    def work(seed: int) -> None:
        rng = np.random.default_rng(seed)
        for _ in range(40):
            x = rng.standard_normal(rng.integers(0, 25, rng.integers(0, 5)), dtype=np.float32)
            assert np.array_equal(loaded.run({"x": x})["y"], -x)
        size = 1024 * 4**seed
        loaded.run({"x": np.ones(size // 4, np.float32)})
        everyone.wait(60)
        assert size <= loaded.stats.peak_bytes < 4 * size

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_the_interpreter_exits_cleanly_while_a_daemon_thread_runs() -> None:
    script = f"""if True:
        import threading, time, shapevm
        def spin(program=shapevm.load({COUNTER!r})):
            while True: program.run({{"n": 20_000}})
        threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.2)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_pickle_holds_the_weights_and_the_options(tmp_path: Path) -> None:
    weights = np.arange(3000, dtype=np.float32).reshape(3, 1000)
    save_file({"w": weights}, tmp_path / "w.safetensors")
    source = program([declare("x")], [op("matmul", ["x", "w"], "h"), op("neg", ["h"])], weights="w.safetensors")
    data = pickle.dumps(shapevm.load(source, directory=tmp_path, threads=3, outputs=["h"]))
    (tmp_path / "w.safetensors").unlink()
    copy = pickle.loads(pickle.dumps(pickle.loads(data)))
    outputs = copy.run({"x": ONES})
    assert copy.threads == 3 and list(outputs) == ["y", "h"]
    assert_same(outputs["h"], ONES @ weights)


def square_ones(loaded: shapevm.Program, shape: tuple[int, ...]) -> None:
    assert_same(loaded.run({"x": np.ones(shape, np.float32)})["y"], np.full(shape, shape[-1], np.float32))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_runs_and_compiles(method: str) -> None:
    loaded = shapevm.load(program([declare("x")], [op("matmul", ["x", "x"])]), threads=2)
    square_ones(loaded, (300, 300))  # Starts the thread pool.
    child = multiprocessing.get_context(method).Process(target=square_ones, args=(loaded, (2, 300, 300)))  # type: ignore[attr-defined]
    child.start()
    square_ones(loaded, (1, 2, 300, 300))
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_a_custom_operator_runs_is_checked_and_pickles() -> None:
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same(with_operator().run({"x": x})["y"], np.repeat(x, 2, 0))
    assert_same(pickle.loads(pickle.dumps(with_operator(times=3))).run({"x": x})["y"], np.repeat(x, 3, 0))
    with pytest.raises(shapevm.Error, match="rows <= 4") as caught:
        with_operator().run({"x": np.ones((5, 3), np.float32)})
    assert caught.value.code == "shape"


def test_a_custom_operator_takes_sizes_and_gives_several_results() -> None:
    custom = shapevm.Operator(
        "cut",
        lambda x, at, label, scales: (x[: at[0]] * np.float32(scales[0]), len(label)),
        inputs={"x": ("float32", ["n"]), "at": shapevm.Sizes(["k"])},
        outputs=[("float32", ["k"]), ("int8", [])],
        attributes={"label": "four", "scales": [0.5]},
    )
    source = program([declare("x")], [op("cut", ["x", [2]], ["y", "z"])], ["y", "z"])
    outputs = shapevm.load(source, operators=[custom]).run({"x": [2, 4, 6]})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([1, 2], 4)


@pytest.mark.parametrize(
    ("kernel", "message", "cause"),
    [
        (lambda x, times: 1 / 0, "division by zero", ZeroDivisionError),
        (lambda x, times: x, r"shape \[2, 3\], but the rule gives \[4, 3\]", ValueError),
        (lambda x, times: np.ones((4, 3)), "is float64, but must be float32", shapevm.Error),
    ],
)
def test_a_kernels_failure_is_the_cause_of_the_error(kernel: Any, message: str, cause: type) -> None:
    with pytest.raises(shapevm.Error, match=message) as caught:
        with_operator(kernel).run({"x": ONES})
    assert caught.value.code == "custom_operator" and isinstance(caught.value.__cause__, cause)


def test_a_kernel_may_exit_keep_its_inputs_and_run_its_own_program() -> None:
    with pytest.raises(SystemExit):
        with_operator(lambda x, times: sys.exit()).run({"x": ONES})
    kept = []

    def kernel(x: np.ndarray, times: int) -> np.ndarray:
        kept.append(x)
        return repeat_rows(x, times) if x[0, 0] == 0 else loaded.run({"x": x - 1})["y"] + 1

    loaded = with_operator(kernel)
    assert_same(loaded.run({"x": ONES * 2})["y"], np.full((4, 3), 2, np.float32))
    assert [x[0, 0] for x in kept] == [2, 1, 0]


def test_a_program_in_a_cycle_with_its_kernel_is_collected() -> None:
    def make() -> weakref.ref[shapevm.Program]:
        loaded: shapevm.Program = with_operator(lambda x, times: loaded and repeat_rows(x, times))
        loaded.run({"x": ONES})
        return weakref.ref(loaded)

    reference = make()
    gc.collect()
    assert reference() is None


def test_a_custom_rule_refuses_sizes_that_do_not_broadcast(optimize: bool) -> None:
    custom = shapevm.Operator(
        "plus",
        np.add,
        inputs={"a": ("float32", ["n"]), "b": ("float32", ["m"])},
        outputs=[("float32", ["broadcast(n, m)"])],
    )
    source = program([declare("a"), declare("b")], [op("plus", ["a", "b"])])
    loaded = shapevm.load(source, operators=[custom], optimize=optimize)
    for n, m in [(3, 3), (1, 4), (4, 1), (0, 1), (2, 4), (4, 2), (0, 2)]:
        a, b = np.ones(n, np.float32), np.ones(m, np.float32)
        if n == m or 1 in (n, m):
            assert_same(loaded.run({"a": a, "b": b})["y"], a + b)
        else:
            with pytest.raises(shapevm.Error, match=rf"'broadcast\(n, m\)' .* for n = {n}, m = {m}"):
                loaded.run({"a": a, "b": b})
