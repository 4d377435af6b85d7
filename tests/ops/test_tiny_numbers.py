"""Numbers of 8 bits and fewer, against ml_dtypes."""

import json
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
from operator_checks import expect, expect_bits, refuse

import shapevm
from support import assert_same, declare, op, program, variants

INTEGERS = ["int4", "uint4", "int2", "uint2"]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
POWERS = "float8_e8m0fnu"
TINY = [*INTEGERS, *FLOATS, POWERS]


def every_value(name):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def around_every_tie(name, dtype):
    values = np.unique(every_value(name).astype(dtype))
    values = values[np.isfinite(values)]
    values = np.concatenate([values, [2 * values[-1] - values[-2], 1e30, np.inf]]).astype(dtype)
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2])
    points = np.concatenate([points, np.nextafter(points, dtype(np.inf)), np.nextafter(points, dtype(0))])
    return np.concatenate([points, -points])


@pytest.mark.parametrize("name", TINY)
def test_every_value_widens_exactly(name):
    x = every_value(name)
    for dtype in ("float32", "float64"):
        expect("cast", x, dtype=dtype, gives=x.astype(dtype))
    expect("is_nan", x, gives=np.isnan(x.astype(np.float32)))


@pytest.mark.parametrize("name", FLOATS)
def test_rounding_is_to_nearest_even(name):
    dtype = getattr(ml_dtypes, name)
    x = around_every_tie(name, np.float32)
    largest = float(ml_dtypes.finfo(dtype).max)
    expect("cast", x, dtype=name, saturate=False, gives=x.astype(dtype))
    expect_bits("cast", x, dtype=name, gives=np.clip(x, -largest, largest).astype(dtype))
    if name in FLOAT8:
        nans = np.array([np.nan, -np.nan], np.float32)
        expect("cast", nans, dtype=name, gives=nans.astype(dtype))


def test_float64_rounds_once():
    x = np.array([1.0625 + 1e-12, 1.0625, 1.1875 - 1e-12])
    expect("cast", x, dtype="float8_e4m3fn", gives=np.array([1.125, 1, 1.125]).astype(ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize(
    ("mode", "saturate", "exponents"),
    [
        ("up", True, [0, 1, 1, -127, -126, -127, 127, 127]),
        ("down", True, [0, 0, 0, -127, -127, -127, 127, 127]),
        ("nearest", False, [0, 0, 1, -127, -126, np.nan, np.nan, np.nan]),
    ],
)
def test_powers_of_two_round_as_asked(mode, saturate, exponents):
    x = np.array([1, 1.25, 1.5, 2.0**-127, 1.5 * 2.0**-127, 0, 3e38, np.inf], np.float32)
    want = np.nan_to_num(np.add(exponents, 127), nan=255).astype(np.uint8).view(ml_dtypes.float8_e8m0fnu)
    expect_bits("cast", x, dtype=POWERS, round_mode=mode, saturate=saturate, gives=want)


@pytest.mark.parametrize("name", INTEGERS)
def test_casts_to_and_from_tiny_integers(name):
    x = np.arange(-40, 40)
    want = x.astype(getattr(ml_dtypes, name))
    expect("cast", x, dtype=name, gives=want)
    halves = x.astype(np.float32) / 2
    expect("cast", halves, dtype=name, gives=halves.astype(want.dtype))
    # The high bits of an element's byte mean nothing.
    expect("cast", x.astype(np.uint8).view(want.dtype), dtype="uint8", gives=want.astype(np.int8).astype(np.uint8))


@pytest.mark.parametrize("name", ["int4", "float8_e5m2"])
def test_tiny_numbers_move_but_do_not_add(name):
    x = every_value(name)[::-1][:12].reshape(3, 4).copy()
    expect_bits("transpose", x, gives=x.T.copy())
    expect_bits("concat", x, x, axis=1, gives=np.concatenate([x, x], 1))
    expect_bits("gather", x, [2, 0], axis=1, gives=x[:, [2, 0]].copy())
    expect_bits("pad", x, [1, 0, 0, 0], gives=np.concatenate([np.zeros((1, 4), x.dtype), x]))
    mask = np.arange(4) % 2 == 0
    expect_bits("where", mask, x, x[0], gives=np.where(mask, x, x[0]))
    refuse("add", x, x, saying=f"must have a number dtype, not {name}")
    refuse("scatter_elements", x, np.zeros((3, 4), np.int64), x, reduction="add", saying="a reduction needs")


def test_bit_cast():
    x = np.array([[1.5, -0.0], [np.inf, 3]], np.float32)
    expect("bit_cast", x, dtype="int32", gives=x.view(np.int32))
    expect("bit_cast", x.view(np.uint32), dtype="int32", gives=x.view(np.int32))
    refuse("bit_cast", x, dtype="int64", saying="needs numbers of one size")


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("count", [3, 41, 256])
def test_constants_survive_saving_and_pickling(name, count, tmp_path):
    x = every_value(name)
    x = np.resize(x[~np.isnan(x.astype(np.float32))], count)
    data = [value if np.isfinite(value) else str(value) for value in x.astype(np.float64).tolist()]
    constants = {"c": {"dtype": name, "shape": [count], "data": data}}
    loaded = shapevm.load(program([], [op("move", ["c"])], constants=constants))
    loaded.save(tmp_path / "saved.json")
    for copy in (loaded, shapevm.load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(loaded))):
        assert_same(copy.run({})["y"].view(np.uint8), x.view(np.uint8))


def test_a_weights_file_may_hold_any_of_its_dtypes(tmp_path):
    entries = {
        "c": ("C64", [1], struct.pack("<2f", 1, 2)),
        "e": ("F8_E4M3", [2], bytes([0x38, 0xC0])),
        "n": ("F4", [2, 2], bytes([0x21, 0xF7])),
    }
    header, data = {}, b""
    for name, (code, shape, stored) in entries.items():
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [len(data), len(data := data + stored)]}
    text = json.dumps(header).encode()
    (tmp_path / "w.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    code = [op("cast", [name], name.upper(), dtype="float32") for name in entries]
    (tmp_path / "p.json").write_text(json.dumps(program([], code, "CEN", weights="w.safetensors")))
    outputs = {name: x.tolist() for name, x in shapevm.load(tmp_path / "p.json").run({}).items()}
    assert outputs == {"C": [[1, 2]], "E": [1, -2], "N": [[0.5, 1], [6, -6]]}


def test_python_lists_must_fit():
    for _, loaded in variants([op("move", ["x"])], {"x": every_value("int4")}, ["y"]):
        assert loaded.run({"x": [-8, 7]})["y"].tolist() == [-8, 7]
    with pytest.raises(shapevm.Error, match="input 'x'"):
        shapevm.load(program([declare("x", "int4")], [op("move", ["x"])])).run({"x": [8]})
