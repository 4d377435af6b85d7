"""What the package takes as an input, and what it gives as an output."""

import ctypes
import gc
import tracemalloc
import types
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import shapevm
from support import assert_same, declare, op, program

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def identity(dtype: str = "float32") -> shapevm.Program:
    return shapevm.load(program([declare("x", dtype)], [{"op": "move", "args": ["x"], "out": "y"}]))


def read_only(array: np.ndarray) -> np.ndarray:
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class Exporter:
    """Offers nothing but DLPack, as another library's tensor does."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


class Bfloat16Exporter(Exporter):
    """NumPy exports no bfloat16, so this exports uint16 and rewrites the type code."""

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.array.view(np.uint16).__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        code_offset, bfloat_code = 20, 4  # After DLTensor's data, device and ndim.
        ctypes.c_uint8.from_address(tensor + code_offset).value = bfloat_code
        return capsule


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_goes_in_and_comes_out(dtype: str, shape: tuple[int, ...]) -> None:
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    assert_same(identity(dtype).run({"x": x})["y"], x)


LAYOUTS = {
    "transposed": GRID.T,
    "stepped": GRID[::2, 1::2],
    "reversed": GRID[::-1, ::-1],
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "read-only": read_only(GRID),
    "big-endian": GRID.astype(">f4"),
    "unaligned": np.frombuffer(b"." + GRID.tobytes(), np.float32, offset=1),
    "subclass": GRID.view(type("Subclass", (np.ndarray,), {})),
    "scalar": np.float32(2.5),
    "buffer": memoryview(GRID),  # type: ignore[arg-type]
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_values(layout: str) -> None:
    assert_same(identity().run({"x": LAYOUTS[layout]})["y"], np.array(LAYOUTS[layout], np.float32))


def test_equal_dtypes_with_other_names_are_accepted() -> None:
    assert_same(identity("int64").run({"x": np.array([1, 2], np.longlong)})["y"], np.array([1, 2]))


def test_dlpack_tensors_are_accepted() -> None:
    assert_same(identity().run({"x": Exporter(GRID.T)})["y"], GRID.T)
    halves = GRID.astype(ml_dtypes.bfloat16)[:, ::2]
    assert_same(identity("bfloat16").run({"x": Bfloat16Exporter(halves)})["y"], halves)


@pytest.mark.parametrize("wrap", [np.asarray, read_only, Exporter])
def test_dense_inputs_and_outputs_are_not_copied(wrap: Any) -> None:
    x = wrap(np.ones(1 << 20, np.float32))
    loaded = shapevm.load(program([declare("x")], [op("neg", ["x"])]))
    tracemalloc.start()  # It sees what NumPy allocates.
    y = loaded.run({"x": x})["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y[-1] == -1 and peak < y.nbytes / 10
    assert loaded.stats.peak_bytes < 1.5 * y.nbytes


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [[1, 2.5]]),
        ("float16", 0.5),
        ("int8", (1, -128)),
        ("uint64", [1, 2**64 - 1]),
        ("bool", True),
        ("int32", []),
        ("int64", 2.0),
        ("bfloat16", [1.5]),
    ],
)
def test_python_numbers_take_the_declared_dtype(dtype: str, value: Any) -> None:
    assert_same(identity(dtype).run({"x": value})["y"], np.array(value, dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float32", np.zeros(2), "is float64, but must be float32"),
        ("float32", np.float64(1), "is float64, but must be float32"),
        ("int64", Exporter(np.zeros(2, np.int32)), "is int32, but must be int64"),
        ("float32", np.zeros(2, complex), "is complex128"),
        ("int64", [1.5], "cannot hold 1.5"),
        ("uint8", [256], "256"),
        ("bool", [2], "cannot hold 2"),
        ("float32", [[1], [2, 3]], "inhomogeneous"),
        ("float32", ["1"], "not a number"),
        ("float32", "text", "a str is not an array"),
        ("float32", None, "a NoneType is not an array"),
        ("float32", np.ma.masked_array(GRID), "mask"),
    ],
)
def test_a_wrong_value_is_refused_by_name(dtype: str, value: Any, message: str) -> None:
    with pytest.raises(shapevm.Error, match=f"input 'x'.*{message}") as caught:
        identity(dtype).run({"x": value})
    assert caught.value.code == "invalid_input"


def test_inputs_are_any_mapping_with_the_right_names() -> None:
    loaded = shapevm.load(program([declare("tokens")], [op("neg", ["tokens"])]))
    assert_same(loaded.run(types.MappingProxyType({"tokens": GRID}))["y"], -GRID)
    with pytest.raises(shapevm.Error, match="did you mean 'tokens'"):
        loaded.run({"tokns": GRID})
    with pytest.raises(shapevm.Error, match="tokens"):
        loaded.run()
    with pytest.raises(TypeError, match="map names to arrays"):
        loaded.run([GRID])  # type: ignore[arg-type]


def test_writing_to_an_output_changes_nothing_else(optimize: bool) -> None:
    constants = {"c": {"dtype": "float32", "shape": [2], "data": [1, 2]}}
    code = [
        op("reshape", ["x", [-1]], "view"),
        op("neg", ["x"], "y"),
        op("reshape", ["y", [-1]], "twin"),
        op("neg", ["c"], "folded"),
    ]
    names = ["x", "view", "y", "twin", "c", "folded"]
    loaded = shapevm.load(program([declare("x")], code, names, constants=constants), optimize=optimize)
    x = GRID.copy()
    expected = [GRID, GRID.ravel(), -GRID, -GRID.ravel(), np.float32([1, 2]), np.float32([-1, -2])]  # type: ignore[arg-type]
    for _ in range(2):
        outputs = loaded.run({"x": x})
        for name, want in zip(names, expected):
            assert_same(outputs[name], want)
            outputs[name][...] = 99
        assert_same(x, GRID)


def test_outputs_outlive_later_runs_and_the_program() -> None:
    loaded = shapevm.load(program([declare("x")], [op("neg", ["x"])]))
    outputs = [loaded.run({"x": GRID + i})["y"][1:] for i in range(5)]
    del loaded
    gc.collect()
    for i, output in enumerate(outputs):
        assert_same(output, -(GRID + i)[1:])


def test_sequences_are_lists_of_arrays() -> None:
    inputs = [declare("items") | {"sequence": True}, declare("x")]
    loaded = shapevm.load(program(inputs, [op("sequence_insert", ["items", "x"])]))
    result = loaded.run({"items": [GRID.T, [1]], "x": GRID})["y"]
    for got, want in zip(result, [GRID.T, np.ones(1, np.float32), GRID], strict=True):
        assert_same(got, want)
    assert not np.shares_memory(result[2], GRID)
    assert len(loaded.run({"items": [], "x": GRID})["y"]) == 1
