""".npy and safetensors files through the command, against NumPy and the safetensors package."""

import io
import json
import pickle
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from support import Json, assert_same, command, declare, program

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


def echo(folder: Path, arrays: dict[str, Any]) -> Path:
    """A program that returns its inputs."""
    inputs = [declare(name, array.dtype.name) for name, array in arrays.items()]
    path = folder / "echo.json"
    path.write_text(json.dumps(program(inputs, [], list(arrays))))
    return path


def npy_bytes(array: Any, version: tuple[int, int] | None = None) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def safetensors_bytes(header: Json, data: bytes) -> bytes:
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("layout", ["C<", "F<", "C>", "F>"])
@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 3), (2, 3, 1, 4)])
def test_every_kind_of_npy_file_gives_its_array(
    version: tuple[int, int], layout: Any, shape: tuple[int, ...], tmp_path: Path
) -> None:
    arrays = {dtype: np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype) for dtype in DTYPES}
    for name, array in arrays.items():
        stored = array.astype(array.dtype.newbyteorder(layout[1]), order=layout[0])
        (tmp_path / f"my {name}.npy").write_bytes(npy_bytes(stored, version))
    command("run", echo(tmp_path, arrays), *[f"{name}=my {name}.npy" for name in arrays], "-o", "o ut", cwd=tmp_path)
    for name, array in arrays.items():
        assert_same(np.load(tmp_path / "o ut" / f"{name}.npy"), array)


def test_bfloat16_goes_through_npy_as_ml_dtypes_saves_it(tmp_path: Path) -> None:
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    np.save(tmp_path / "in.npy", x)
    command("run", echo(tmp_path, {"x": x}), "x=in.npy", "-o", ".", cwd=tmp_path)
    assert np.load(tmp_path / "x.npy").view(x.dtype).tolist() == [1.5, -3]


PLAIN = npy_bytes(np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy_bytes(np.array([{}])), "pickled Python objects"),
        (pickle.dumps(np.zeros(3)), "a pickled object"),
        (npy_bytes(np.zeros(3, np.complex64)), "dtype '<c8' is not supported"),
        (npy_bytes(np.zeros(3, [("a", "f4")])), "structured dtype"),
        (b"PK\3\4", ".npz"),
        (b"", "empty"),
        (PLAIN[:-1], "truncated: float32[3] takes 12 bytes, and 11 follow"),
        (PLAIN * 2, "goes on after its array"),
        (PLAIN.replace(b"NUMPY\1", b"NUMPY\4"), "version 4"),
        (PLAIN.replace(b"(3,)", b"(-3)"), "negative size"),
        (PLAIN.replace(b"'shape'", b"'descr'"), "duplicate or unknown key 'descr'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_npy_file_is_refused_with_the_cause(content: bytes, message: str, tmp_path: Path) -> None:
    (tmp_path / "in.npy").write_bytes(content)
    error = command("run", echo(tmp_path, {"x": np.float32(0)}), "x=in.npy", cwd=tmp_path, status=1).stderr
    assert "in.npy" in error and message in error


def test_an_array_of_another_dtype_is_refused(tmp_path: Path) -> None:
    np.save(tmp_path / "in.npy", np.zeros(3))
    error = command("run", echo(tmp_path, {"x": np.float32(0)}), "x=in.npy", cwd=tmp_path, status=1).stderr
    assert all(word in error for word in ["'x'", "float32", "float64"])


def test_safetensors_files_pass_between_the_reference_package_and_the_command(tmp_path: Path) -> None:
    arrays = {dtype: np.arange(3).astype(dtype) for dtype in DTYPES}
    arrays |= {"empty": np.zeros((2, 0), "f"), 'ска"ляр/\n': np.array(2.5)}
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors", {"format": "pt"})
    command("run", echo(tmp_path, arrays), "--inputs", "in.safetensors", "-o", "out.safetensors", cwd=tmp_path)
    outputs = safetensors.numpy.load_file(tmp_path / "out.safetensors")
    assert outputs.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(outputs[name], array)


@pytest.mark.parametrize("shift", range(8))
def test_unaligned_weights_are_read(shift: int, tmp_path: Path) -> None:
    header = {
        "pad": {"dtype": "U8", "shape": [shift], "data_offsets": [0, shift]},
        "w": {"dtype": "F64", "shape": [2], "data_offsets": [shift, shift + 16]},
    }
    (tmp_path / "w.safetensors").write_bytes(safetensors_bytes(header, bytes(shift) + np.float64([1.5, 2]).tobytes()))
    (tmp_path / "p.json").write_text(json.dumps(program([], [], ["w"], weights="w.safetensors")))
    command("run", "p.json", "-o", ".", cwd=tmp_path)
    assert np.load(tmp_path / "w.npy").tolist() == [1.5, 2]


ENTRY = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"x": ENTRY | {"dtype": "F128"}}, "dtype 'F128' is not supported, at x.dtype"),
        ({"x": ENTRY | {"shape": [3]}}, "float32[3] takes 12 bytes, not 8"),
        ({"x": ENTRY | {"shape": [2**62, 4]}}, "overflows int64"),
        ({"x": ENTRY | {"data_offsets": [8, 16]}}, "truncated"),
        ({"x": ENTRY | {"data_offsets": [-8, 0]}}, "cannot be negative"),
        ({"x": {"dtype": "F32"}}, "missing key 'shape'"),
        ({"x": ENTRY, "z": ENTRY}, "'x' and 'z' overlap"),
    ],
)
def test_a_faulty_safetensors_file_is_refused_with_the_cause(header: Json, message: str, tmp_path: Path) -> None:
    (tmp_path / "in.safetensors").write_bytes(safetensors_bytes(header, bytes(8)))
    done = command("run", echo(tmp_path, {"x": np.float32(0)}), "--inputs", "in.safetensors", cwd=tmp_path, status=1)
    assert "in.safetensors" in done.stderr and message in done.stderr


def test_outputs_stay_inside_their_folder_and_apart(tmp_path: Path) -> None:
    names = ["../x", "a/b", "a%2Fb", "a_b", "..", "\x1b[2J", "long" * 100 + "1", "long" * 100 + "2"]
    arrays = {name: np.array(i) for i, name in enumerate(names)}
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors")
    command("run", echo(tmp_path, arrays), "--inputs", "in.safetensors", "-o", "out", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["echo.json", "in.safetensors", "out"]
    assert sorted(np.load(path).item() for path in (tmp_path / "out").iterdir()) == list(range(len(names)))
