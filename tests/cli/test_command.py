"""The shapevm command, as a shell sees it."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import parser
from safetensors.numpy import load_file, save_file

import shapevm
from support import COMMAND, ROOT, assert_same, command, declare, op, program

ATTENTION, LOOP, INVALID, TILE = (
    ROOT / f"examples/{name}.json" for name in ("attention", "growing_loop", "invalid_broadcast", "tile_reshape")
)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def written(source: dict[str, Any]) -> str:
    Path("program.json").write_text(json.dumps(source))
    return "program.json"


def echo(dtype: str) -> str:
    return written(program([declare("x", dtype)], [], ["x"]))


def test_inputs_come_from_files_and_literals_and_outputs_go_to_either_kind_of_file() -> None:
    np.save("my x.npy", X)
    save_file({"x": X * 0, "reps": np.array([2, 1])}, "in.safetensors")
    arguments = ["run", TILE, "x=my x.npy", "--inputs", "in.safetensors", "shape=[-1]"]
    assert command(*arguments, "-o", "new/folder").stdout == ""
    command(*arguments, "-o", "out.safetensors")
    for name, want in {"tiled": np.tile(X, (2, 1)), "reshaped": np.tile(X, (2, 1)).ravel()}.items():
        assert_same(np.load(f"new/folder/{name}.npy"), want)
        assert_same(load_file("out.safetensors")[name], want)


@pytest.mark.parametrize(
    ("dtype", "value", "printed"),
    [
        ("float32", "0.1", "float32[] 0.1"),
        ("float32", "-inf", "float32[] -inf"),
        ("float16", '[1.5,"nan"]', "float16[2] [1.5, nan]"),
        ("bfloat16", "[-2]", "bfloat16[1] [-2]"),
        ("uint64", "18446744073709551615", "uint64[] 18446744073709551615"),
        ("bool", "[true,false]", "bool[2] [true, false]"),
        ("int8", "[[],[]]", "int8[2, 0]"),
        ("int32", "[[1,-20],[3,4]]", "int32[2, 2]\n[[  1, -20],\n [  3,   4]]"),
    ],
)
def test_a_literal_takes_the_declared_dtype_and_prints_back(dtype: str, value: str, printed: str) -> None:
    assert command("run", echo(dtype), f"x={value}").stdout == f"x = {printed}\n"


@pytest.mark.parametrize("shape", [(1024,), (32, 32), (2,) * 10])
def test_a_large_output_is_summarized(shape: tuple[int, ...]) -> None:
    x = np.arange(1024, dtype=np.float32)
    x[[0, 1023]] = np.nan
    np.save("x.npy", x.reshape(shape))
    lines = command("run", echo("float32"), "x=x.npy").stdout.splitlines()
    assert lines[-1] == f"min 1, max 1022, mean 511.5, 2 NaN, the first at {[0] * len(shape)}"
    assert "..." in "".join(lines) and len(lines) < 120


def test_names_are_text_on_the_way_in_and_out() -> None:
    inputs = ["a", "a=b", "past.0.key", "вход", "入力"]
    outputs = ["../x", "a/b", "a%2Fb", "a_b", "/tmp/x", ".", "..", "n" * 300, "n" * 301, "\x1b[2J"]
    code = [op("add", [inputs[i % 5], 10 * i], name) for i, name in enumerate(outputs)]
    path = written(program([declare(name, "int64") for name in inputs], code, outputs))
    np.save("c=d.npy", 0)
    values = ["a=c=d.npy"] + [f"{name}={i}" for i, name in enumerate(inputs) if i > 0]
    command("run", path, *values, "-o", "deep/out")
    assert [entry.name for entry in Path("deep").iterdir()] == ["out"]
    assert sorted(np.load(file) for file in Path("deep/out").iterdir()) == [10 * i + i % 5 for i in range(10)]
    assert "\x1b" not in command("run", path, *values).stdout + command("check", path).stdout


def test_sequences_are_numbered_items() -> None:
    path = written(program([declare("s") | {"sequence": True}, declare("x")], [op("sequence_insert", ["s", "x"])]))
    command("run", path, "s[0]=[1,2]", "x=3", "-o", "out.safetensors")
    assert {name: x.tolist() for name, x in load_file("out.safetensors").items()} == {"y[0]": [1, 2], "y[1]": 3}
    assert command("run", path, "s=[]", "x=3").stdout == "y = sequence of 1 float32\nitem 0: float32[] 3\n"


def test_a_failure_leaves_every_old_output_as_it_was() -> None:
    Path("out/reshaped.npy").mkdir(parents=True)
    for old in ("out/tiled.npy", "out.safetensors"):
        Path(old).write_text("old")
    assert "reshaped.npy" in command("run", TILE, "-o", "out", status=1).stderr
    for destination in ("out", "out.safetensors", "never"):
        command("run", TILE, "shape=[5]", "-o", destination, status=1)
    assert Path("out/tiled.npy").read_text() == Path("out.safetensors").read_text() == "old"
    assert sorted(map(str, Path().rglob("*"))) == ["out", "out.safetensors", "out/reshaped.npy", "out/tiled.npy"]


def test_output_returns_an_intermediate() -> None:
    command(
        "run", "--output", "products", ATTENTION, "--output", "weights", "scale=0", "--output", "context", "-o", "o"
    )
    assert sorted(file.stem for file in Path("o").iterdir()) == ["context", "products", "weights"]
    assert_same(np.load("o/weights.npy")[0, 0, 1], np.array([0.5, 0.5, 0], np.float32), atol=1e-7)


def test_stats_end_stderr_even_after_an_error() -> None:
    plain = json.loads(command("run", ATTENTION, "--stats", "-O0", "--isa", "portable").stderr)
    assert (plain["kernel_calls"], plain["jit_compilations"], plain["load_compilations"]) == (5, 0, 0)
    assert json.loads(command("run", ATTENTION, "--stats").stderr)["kernel_calls"] < 5
    lines = command("run", INVALID, "--stats", status=1).stderr.splitlines()
    assert lines[0] == "error: cannot broadcast axis -2: 3 against 2"
    assert {"shape_function_calls", "kernel_calls", "jit_compilations", "peak_bytes"} <= json.loads(lines[-1]).keys()


def test_a_npy_file_takes_an_only_output() -> None:
    command("run", LOOP, "n=2", "-o", "row.npy")
    assert "holds one tensor, not 2" in command("run", TILE, "-o", "row.npy", status=1).stderr
    assert np.load("row.npy").tolist() == [1, 2, 1]


def test_function_chooses_the_entry() -> None:
    assert command("run", LOOP, "--function", "next_row", "row=[1,1]").stdout == "next = int64[3] [1, 2, 1]\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.json"], "missing.json"),
        (["run", TILE, "rep=[1]"], "did you mean 'reps'"),
        (["run", TILE, "reps=[1.5]"], "input 'reps'"),
        (["run", TILE, "x=missing.npy"], "missing.npy"),
        (["run", TILE, "x=data.txt"], "neither a .npy file nor a JSON literal"),
        (["run", TILE, "x=1", "x=2"], "given twice"),
        (["run", TILE, "--output", "tield"], "tield"),
        (["run", LOOP, "n=9999999999", "--budget", "100"], "budget"),
        (["run", LOOP, "n=9999999999", "--timeout", "0.05"], "deadline"),
        (["run", TILE, "reps=[1000,1000]", "--memory-limit", "1M"], "memory"),
        (["shapes", INVALID, "cond=3x4", "x=3x1", "other=2x4"], "3 against 2"),
        (["shapes", INVALID, "cond=3by4"], "not a shape"),
        (["bench", INVALID], "3 against 2"),
    ],
)
def test_a_refusal_has_status_1_and_names_its_cause(arguments: list[Any], message: str) -> None:
    done = command(*arguments, status=1)
    assert done.stderr.startswith("error: ") and message in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["rnu", TILE], "did you mean 'run'"),
        (["run"], "PROGRAM"),
        (["run", TILE, "x.npy"], "NAME=VALUE"),
        (["run", TILE, "--fast"], "--fast"),
        (["run", TILE, "--isa", "neon"], "'neon'"),
        (["run", TILE, "--threads", "-1"], "'-1'"),
        (["run", TILE, "--memory-limit", "lots"], "'lots'"),
        (["run", TILE, "--timeout", "nan"], "'nan'"),
        (["dump", TILE, "--asm", "--dot"], "excludes"),
        (["import", TILE], "-o"),
    ],
)
def test_bad_usage_has_status_2(arguments: list[Any], message: str) -> None:
    assert message in command(*arguments, status=2).stderr


def test_a_full_disk_under_stdout_is_an_error() -> None:
    with open("/dev/full", "w") as full:
        done = subprocess.run([COMMAND, "run", TILE], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr


def test_the_manual_names_every_flag() -> None:
    assert command("--version").stdout == f"shapevm {shapevm.__version__}\n"
    manual = (ROOT / "docs/command.md").read_text()
    for name in ("run", "repl", "compare", "check", "dump", "shapes", "bench", "import"):
        assert [flag for flag in re.findall(r"--[a-z-]+", command(name, "--help").stdout) if flag not in manual] == []


def test_check_dump_and_shapes_need_no_input() -> None:
    assert re.search(r"output +context +float32\[batch, 12, seq, width\]", command("check", ATTENTION).stdout)
    assert "masked = where(mask, scores, fill)" in command("dump", ATTENTION).stdout
    assert "region" in command("dump", ATTENTION, "--lowered").stdout
    if len(shapevm.available_isas()) > 1:
        assert "vfmadd" in command("dump", ATTENTION, "--asm").stdout
    assert "[batch, 12, seq, seq]" in command("shapes", ATTENTION).stdout
    given = ["q=2x12x7x5", "k=2x12x7x5", "v=2x12x7x5", "mask=1x1x7x7", "scale="]
    assert "[2, 12, 7, 7]" in command("shapes", ATTENTION, *given).stdout
    assert "[3, 4, 3]" in command("shapes", TILE, "x=2x3", "reps=[3,2,1]").stdout


def test_graphviz_draws_hostile_names_as_text() -> None:
    name = 'a"];b->c[<x>{\\'
    drawing = command("dump", written(program([declare(name, shape=["n"])], [op("neg", [name])])), "--dot").stdout
    drawn = json.loads(
        subprocess.run(["dot", "-Tjson"], input=drawing, capture_output=True, text=True, check=True).stdout
    )
    assert any(name in part.get("text", "") for node in drawn["objects"] for part in node.get("_ldraw_", []))


def test_bench_profiles_and_traces() -> None:
    output = command("bench", ATTENTION, "-O0", "--runs", "7", "--profile", "--trace", "trace.json").stdout
    assert "7 runs" in output and "GFLOP/s" in output and "(apply_mask)" in output
    assert re.search(r" 2 +[\d.]+ +[\d.]+  matmul\n", output)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum("matmul" in event["name"] for event in events) == 14


@pytest.mark.skipif(len(shapevm.available_isas()) == 1, reason="this CPU gets no generated code")
def test_perf_map_names_the_generated_code() -> None:
    with subprocess.Popen([COMMAND, "run", ATTENTION, "--perf-map"], stdout=subprocess.DEVNULL) as process:
        path = Path(f"/tmp/perf-{process.pid}.map")
    text = path.read_text()
    path.unlink()
    assert re.fullmatch(r"([0-9a-f]+ [0-9a-f]+ shapevm .+\n)+", text) and "matmul_tiles_float32" in text


def test_an_imported_model_gives_the_same_result() -> None:
    text = '<ir_version: 8, opset_import: ["" : 18]> g (float[N,3] x) => (float[N,M] y) { y = MatMul(x, w) }'
    model, w = parser.parse_model(text), np.arange(3000, dtype=np.float32).reshape(3, 1000)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, "model.onnx")
    np.save("x.npy", X)
    command("import", "model.onnx", "-o", "model.json")
    for path in ("model.onnx", "model.json"):
        command("run", path, "x=x.npy", "-o", path + ".out")
        assert_same(np.load(path + ".out/y.npy"), X @ w)


def test_shapes_takes_a_scalar_by_value_and_predicts_the_peak_of_a_run() -> None:
    loop = ROOT / "examples" / "growing_loop.json"
    assert command("shapes", loop, "n=5").stdout == command("shapes", loop, "n=5.0").stdout
    given = ["q=1x12x3x4", "k=1x12x3x4", "v=1x12x3x4", "mask=1x1x3x3", "scale=0.5"]
    peak = json.loads(command("run", ATTENTION, "--stats").stderr.splitlines()[-1])["peak_bytes"]
    assert f"peak memory: {peak} bytes" in command("shapes", ATTENTION, *given).stdout
