"""The ways in which tensors reach the command, and plugins."""

import io
import json
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file
from test_command import ATTENTION, X, echo, in_scratch_folder, written  # noqa: F401

from support import BUILD, COMMAND, ROOT, assert_same, command, declare, op, program

WRITERS = {
    "npy": lambda file: np.save(file, X),
    "npz": lambda file: np.savez(file, x=X),
    "NPZ": lambda file: np.savez_compressed(file, x=np.asfortranarray(X)),
    "Pb": lambda file: file.write(onnx.numpy_helper.from_array(X, "x").SerializeToString()),
    "pb": lambda file: file.write(onnx.helper.make_tensor("", 1, X.shape, X.ravel()).SerializeToString()),
    "json": lambda file: file.write(json.dumps({"x": X.astype(int).tolist()}).encode("utf-8-sig")),
    "JSON": lambda file: file.write(json.dumps(X.tolist(), indent=1).replace("\n", "\r\n").encode()),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_each_kind_of_file_gives_an_input(extension: str) -> None:
    with open(f"data.{extension}", "wb") as file:
        WRITERS[extension](file)
    for given in ([f"x=data.{extension}"], ["--inputs", f"data.{extension}"]):
        command("run", echo("float32"), *given, "-o", "out.NPY")
        assert_same(np.load("out.NPY"), X)


def test_outputs_go_to_a_npz_file() -> None:
    names = ["a/b", "вход", "empty"]
    path = written(
        program([declare("x")], [op("neg", ["x"], "a/b"), op("shape", ["x"], "вход"), op("move", [[]], "empty")], names)
    )
    command("run", path, f"x={X.tolist()}", "-o", "out.npz")
    with np.load("out.npz") as saved:
        for name, want in zip(names, [-X, X.shape, np.zeros(0, np.int64)], strict=True):
            assert_same(saved[name], want)
    assert "not as .json" in command("run", path, "x=1", "-o", "out.json", status=1).stderr


def test_a_folder_of_onnx_test_data_gives_inputs_and_expected_outputs() -> None:
    Path("set").mkdir()
    for name, value in {"input_0": X, "input_1": X + 1, "output_0": X - (X + 1)}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(value), f"set/{name}.pb")
    path = written(program([declare("a"), declare("b")], [op("sub", ["a", "b"])]))
    assert "-1" in command("run", path, "--inputs", "set").stdout
    assert "all 3 registers agree" in command("compare", path, "--expect", "set").stdout


def archive(payload: bytes, method: int = zipfile.ZIP_DEFLATED) -> bytearray:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as opened:
        opened.writestr("x.npy", payload)
    return bytearray(stream.getvalue())


def test_a_damaged_or_oversized_archive_is_refused() -> None:
    stream = io.BytesIO()
    np.save(stream, X)
    flipped, lying = archive(stream.getvalue(), zipfile.ZIP_STORED), archive(stream.getvalue())
    flipped[flipped.index(b"PK\1\2") - 1] ^= 1
    struct.pack_into("<I", lying, lying.index(b"PK\1\2") + 24, 2**31)
    # Members that each claim what deflate could give.
    large = io.BytesIO()
    with zipfile.ZipFile(large, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as opened:
        for name in "xyz":
            opened.writestr(name, bytes(2 << 20))
            opened.getinfo(name).file_size = 2_000_000_000
    cases = {
        "damaged": flipped,
        "too short for the stated size": lying,
        "limit of 4 GiB": large.getvalue(),
        "truncated": flipped[:-30],
        "another method": archive(stream.getvalue(), zipfile.ZIP_BZIP2),
        "'x.npy'": archive(b"no array"),
        "empty": b"",
    }
    for message, content in cases.items():
        Path("x.npz").write_bytes(content)
        assert message in command("run", echo("float32"), "--inputs", "x.npz", status=1).stderr


def test_zip64_is_read_or_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez("x.npz", x=np.int8([1, 2]))
    done = subprocess.run([COMMAND, "run", echo("int8"), "x=x.npz"], capture_output=True, text=True)
    assert done.stdout == "x = int8[2] [1, 2]\n" or "minizip cannot read Zip64" in done.stderr


def test_an_integer_of_another_width_is_converted_only_if_it_fits() -> None:
    np.save("small.npy", np.int64([-128, 127]))
    save_file({"x": np.uint64([2**63])}, "large.safetensors")
    np.save("real.npy", np.float32([1]))
    assert command("run", echo("int8"), "x=small.npy").stdout == "x = int8[2] [-128, 127]\n"
    assert "uint8 cannot hold -128" in command("run", echo("uint8"), "x=small.npy", status=1).stderr
    assert "cannot hold" in command("run", echo("int64"), "--inputs", "large.safetensors", status=1).stderr
    assert "must be int64" in command("run", echo("int64"), "x=real.npy", status=1).stderr


def test_generators() -> None:
    assert command("run", echo("int8"), "x=ones:2").stdout == "x = int8[2] [1, 1]\n"
    assert command("run", echo("bool"), "x=zeros:").stdout == "x = bool[] false\n"
    for name in ("a.npy", "b.npy"):
        command("run", echo("float16"), "x=random:50x40", "-o", name)
    x = np.load("a.npy")
    assert x.shape == (50, 40) and abs(x.mean()) < 0.1 and 0.9 < x.std() < 1.1 and (x == np.load("b.npy")).all()
    assert "not a shape" in command("run", echo("int8"), "x=ones:2y3", status=1).stderr


def decoder() -> str:
    inputs = [declare("cache", shape=["batch", "past"]), declare("ids", "int64", ["batch", "seq"])]
    inputs += [declare("mask", shape=["total"]), declare("pairs", shape=["2 * seq"])]
    code = [
        op("cast", ["ids"], "new", dtype="float32"),
        op("concat", ["cache", "new"], "all", axis=1),
        op("add", ["all", "mask"]),
    ]
    source = program(inputs, code)
    source["functions"]["main"]["requires"] = ["seq % 7 == 3"]
    return written(source)


def test_all_missing_inputs_are_named_at_once() -> None:
    error = command("run", decoder(), "mask=[1]", status=1).stderr
    assert all(word in error for word in ("3 inputs are missing", "'cache'", "'ids'", "'pairs'", "int64[batch, seq]"))


def test_generated_inputs_meet_the_programs_conditions() -> None:
    output = command("bench", decoder(), "--runs", "1").stdout
    assert "batch = 1, past = 16, seq = 17, total = 33" in output and "pairs = float32[34] random" in output
    output = command("repl", decoder(), "ids=ones:2x3", "--size", "past=5", stdin="dims").stdout
    assert output.endswith("batch = 2\npast = 5\nseq = 3\ntotal = 8\n")
    assert "they are batch, past" in command("bench", decoder(), "--size", "sqe=3", status=1).stderr
    assert "mask = bool[1, 1, 9, 9]" in command("bench", ATTENTION, "--size", "seq=9", "--runs", "1").stdout
    assert "seq % 7 == 3" in command("check", decoder()).stdout


def test_a_drawing_can_show_only_the_surroundings_of_a_register() -> None:
    drawing = command("dump", ATTENTION, "--dot", "--around", "masked", "--distance", "1").stdout
    assert [name for name in ("products", "scores", "masked", "weights", "context") if f"{name} = " in drawing] == [
        "scores",
        "masked",
        "weights",
    ]
    assert "did you mean 'masked'" in command("dump", ATTENTION, "--dot", "--around", "maskedd", status=1).stderr


def test_a_gather_is_profiled_for_the_rows_that_it_reads() -> None:
    path = written(
        program([declare("table", shape=[None, 64]), declare("i", "int64", [1])], [op("gather", ["table", "i"])])
    )
    output = command("bench", path, "table=zeros:100000x64", "--runs", "20", "--profile").stdout
    assert float(output.splitlines()[-1].split()[-2].replace("-", "0")) < 1000


@pytest.mark.parametrize("links", [[], [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-Wl,--no-as-needed", "-lshapevm"]])
def test_a_plugin_adds_operators(links: list[str]) -> None:
    source = ROOT / "examples/plugin/repeat_rows.c"
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", f"-I{ROOT}/include", source, "-o", "ops.so", *links], check=True
    )
    path = written(program([declare("x")], [op("repeat_rows", ["x"], times=2)]))
    assert "unknown operator" in command("check", path, status=1).stderr
    command("run", path, "--plugin", "ops.so", f"x={X.tolist()}", "-o", "y.npy")
    assert_same(np.load("y.npy"), np.repeat(X, 2, axis=0))
    assert "float32[3, 1]" in command("repl", "--plugin", "ops.so", stdin="repeat_rows([[1]], times=3)").stdout
    assert "cannot load the plugin" in command("check", path, "--plugin", path, status=1).stderr
