"""Products with float16, 8-, 4- and 2-bit weights, against exact integer or float64 arithmetic."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import shapevm
from support import assert_same, check, check_refused, declare, op, program

rng = np.random.default_rng(0)
ROWS = [1, 2, 3, 4, 7, 13]


def load(folder, inputs, code, weights, **options):
    save_file({name: np.array(value, order="C") for name, value in weights.items()}, folder / "weights.safetensors")
    (folder / "program.json").write_text(json.dumps(program(inputs, code, weights="weights.safetensors")))
    return shapevm.load(folder / "program.json", **{"threads": 1} | options)


def pack_bits(values, bits):
    fields = (values.astype(np.int64) & (2**bits - 1)).reshape(*values.shape[:-1], -1, 8 // bits)
    return (fields << bits * np.arange(8 // bits)).sum(-1).astype(np.uint8)


def assert_product(got, a, weight, slack=0):
    """Within float32's rounding of the sum of the magnitudes."""
    a = a.astype(np.float64)
    assert got.shape == (len(a), weight.shape[1])
    assert np.all(np.abs(got - a @ weight) <= 2e-6 * (np.abs(a) @ np.abs(weight)) + slack)


def assert_survives(loaded, folder, weights):
    """The packed form gives back the weight's own bytes."""
    loaded.save(folder / "saved.json")
    (saved,) = (load_file(path) for path in folder.glob("saved*.safetensors"))
    assert saved["w"].tobytes() == np.array(weights["w"], order="C").tobytes()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_16_bit_weights_are_multiplied_in_float32(tmp_path, isa, dtype, transposed):
    weight = rng.standard_normal((403, 75)).astype(dtype)
    code = [op("cast", ["w"], "wide", dtype="float32"), op("matmul", ["a", "wide"], transpose_b=transposed)]
    weights = {"w": weight.T if transposed else weight}
    loaded = load(tmp_path, [declare("a", shape=["m", 403])], code, weights, isa=isa)
    assert f"packed {np.dtype(dtype).name} weights" in loaded.dump("lowered")
    for rows in ROWS:
        a = rng.standard_normal((rows, 403), np.float32)
        assert_product(loaded.run({"a": a})["y"], a, weight.astype(np.float64))


def integer_code():
    casts = [op("cast", [name], name + "32", dtype="int32") for name in ("a", "az", "w", "wz")]
    centred = [op("sub", ["a32", "az32"], "left"), op("sub", ["w32", "wz32"], "right")]
    return [*casts, *centred, op("matmul", ["left", "right"])]


def check_integers(folder, isa, weight, zeros, left=np.uint8):
    depth = len(weight)
    inputs = [declare("a", np.dtype(left).name, ["m", depth]), declare("az", np.dtype(left).name, ["m", 1])]
    loaded = load(folder, inputs, integer_code(), {"w": weight, "wz": zeros}, isa=isa)
    limits = np.iinfo(left)
    for rows in ROWS:
        a = rng.integers(limits.min, limits.max + 1, (rows, depth)).astype(left)
        a[0] = limits.max
        a[-1, ::2] = limits.min
        a_zeros = rng.integers(limits.min, limits.max + 1, (rows, 1)).astype(left)
        want = (a.astype(np.int64) - a_zeros) @ (weight.astype(np.int64) - zeros)
        assert_same(loaded.run({"a": a, "az": a_zeros})["y"], want.astype(np.int32))
    assert_survives(loaded, folder, {"w": weight})
    return loaded.dump("lowered")


@pytest.mark.parametrize(("spread", "run"), [(2, 32), (10, 16), (17, 8), (27, 4), (80, None)])
def test_integer_sums_never_saturate_whatever_the_weights(tmp_path, isa, spread, run):
    weight = np.clip(rng.normal(0, spread, (1600, 83)).round(), -128, 127).astype(np.int8)
    weight[:8, 0], weight[40:48, 17], weight[-4:, -1] = 127, -128, 127
    listing = check_integers(tmp_path, isa, weight, np.zeros(83, np.int8))
    assert "packed int8 weights" in listing
    if isa == "avx2":
        assert (f"in runs of {run}" in listing) if run else "in runs" not in listing


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
@pytest.mark.parametrize(("depth", "columns"), [(257, 17), (130, 69), (35, 140), (1024, 5)])
def test_integer_products_take_any_signs_zero_points_and_tails(tmp_path, isa, left, right, depth, columns):
    limits = np.iinfo(right)
    zeros = rng.integers(limits.min, limits.max + 1, columns).astype(right)
    near = np.clip(zeros + rng.integers(-9, 10, (depth, columns)), limits.min, limits.max)
    weight = near if depth % 2 == 0 else rng.choice([limits.min, limits.max], (depth, columns))
    assert "packed int8 weights" in check_integers(tmp_path, isa, weight.astype(right), zeros, left)


def blocked(bits, block, depth, columns, zero_kind, signed=False, scale_dtype=np.float32):
    """The code that gives the weight, its constants, and its values as [depth, columns]."""
    blocks = -(-depth // block)
    low = -(2 ** (bits - 1)) if signed else 0
    values = rng.integers(low, low + 2**bits, (columns, depth))
    scales = rng.uniform(-1, 1, (columns, blocks)).astype(scale_dtype)
    whole = rng.integers(low, low + 2**bits, (columns, blocks)).astype(np.int8 if signed else np.uint8)
    zeros = {"middle": np.array(low + 2 ** (bits - 1), whole.dtype), "whole": whole, "real": whole + np.float32(0.25)}
    zero = zeros[zero_kind]
    spread = [np.repeat(np.broadcast_to(x, scales.shape), block, 1)[:, :depth].astype(float) for x in (zero, scales)]
    code = [op("dequantize", ["q" if bits < 8 else "w", "s", "z"], "wide", block_size=block)]
    if bits < 8:
        code.insert(0, op("unpack_bits", ["w"], "q", bits=bits, signed=signed))
    stored = pack_bits(values, bits) if bits < 8 else values.astype(whole.dtype)
    return code, {"w": stored, "s": scales, "z": zero}, ((values - spread[0]) * spread[1]).T


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("block", "depth", "zero_kind", "signed", "scale_dtype"),
    [
        (16, 96, "middle", False, np.float32),
        (32, 620, "whole", False, np.float16),
        (48, 432, "real", True, np.float32),
        (256, 768, "whole", True, np.float32),
        (1000, 100, "whole", False, np.float32),
    ],
)
def test_blocked_weights_against_float_rows(tmp_path, isa, bits, block, depth, zero_kind, signed, scale_dtype):
    code, weights, weight = blocked(bits, block, depth, 91, zero_kind, signed, scale_dtype)
    code.append(op("matmul", ["a", "wide"], transpose_b=True))
    loaded = load(tmp_path, [declare("a", shape=["m", depth])], code, weights, isa=isa)
    assert f"packed {bits}-bit weights" in loaded.dump("lowered")
    for rows in ROWS:
        a = rng.standard_normal((rows, depth), np.float32)
        assert_product(loaded.run({"a": a})["y"], a, weight)
    assert_survives(loaded, tmp_path, weights)


@pytest.mark.parametrize("zero_kind", ["middle", "whole"])
@pytest.mark.parametrize(("block", "depth"), [(16, 80), (32, 1700), (64, 128), (128, 400), (256, 2304)])
def test_rows_are_rounded_to_8_bits_only_where_allowed(tmp_path, isa, block, depth, zero_kind):
    code, weights, weight = blocked(4, block, depth, 85, zero_kind)
    code.append(op("matmul", ["a", "wide"], transpose_b=True, quantize_a=True))
    loaded = load(tmp_path, [declare("a", shape=["m", depth])], code, weights, isa=isa)
    assert ("8-bit rows" in loaded.dump("lowered")) == (isa != "portable")
    for rows in ROWS:
        # Rounding leaves these as they are, since every run reaches 127.
        a = rng.integers(-127, 128, (rows, depth)).astype(np.float32)
        a[0], a[:, ::16] = 127, -127
        assert_product(loaded.run({"a": a})["y"], a, weight)
        a = rng.standard_normal((rows, depth), np.float32)
        half_steps = np.full(a.shape, np.abs(a).max() / 254)
        assert_product(loaded.run({"a": a})["y"], a, weight, half_steps @ np.abs(weight))
    a[0, 3] = np.nan
    assert np.array_equal(np.isnan(loaded.run({"a": a})["y"]).all(1), np.arange(len(a)) == 0)
    assert_survives(loaded, tmp_path, weights)
    assert_same(pickle.loads(pickle.dumps(loaded)).run({"a": a[1:]})["y"], loaded.run({"a": a[1:]})["y"], 1e-2, 1)


def test_two_dequantized_factors_make_an_integer_product_with_a_requantizing_epilogue(tmp_path, isa):
    weights = {"w": rng.integers(-127, 128, (200, 70)).astype(np.int8), "s": np.float32(2) ** rng.integers(-9, -6, 70)}
    weights |= {"s": weights["s"].astype(np.float32), "az": np.uint8(3)}
    code = [
        op("dequantize", ["a", 0.125, "az"], "left"),
        op("dequantize", ["w", "s"], "right"),
        op("matmul", ["left", "right"], "sums"),
        op("round", ["sums"], "rounded"),
        op("cast", ["rounded"], dtype="int8"),
    ]
    loaded = load(tmp_path, [declare("a", "uint8", [2, "m", 200])], code, weights, isa=isa)
    assert "packed int8 weights, then int8(round(" in loaded.dump("lowered")
    a = rng.integers(0, 256, (2, 9, 200)).astype(np.uint8)
    want = (a - 3.0) * 0.125 @ (weights["w"] * weights["s"].astype(float))
    assert_same(loaded.run({"a": a})["y"], np.clip(want.round(), -128, 127).astype(np.int8))


@pytest.mark.parametrize("bits", [4, 8])
def test_a_lookup_widens_only_the_rows_that_it_takes(tmp_path, bits):
    code, weights, weight = blocked(bits, 16, 64, 300, "whole")
    loaded = load(tmp_path, [declare("i", "int64", ["b", "n"])], [*code, op("gather", ["wide", "i"])], weights)
    assert "-> uint8[" in loaded.dump("lowered")
    indices = rng.integers(-300, 300, (2, 7))
    assert_same(loaded.run({"i": indices})["y"], weight.T[indices].astype(np.float32))
    with pytest.raises(shapevm.Error, match="300"):
        loaded.run({"i": np.array([[0, 300]])})


@pytest.mark.parametrize("transposed", [False, True])
def test_a_float16_right_factor_is_read_where_it_lies(isa, transposed):
    code = [op("cast", ["b"], "wide", dtype="float32"), op("matmul", ["a", "wide"], transpose_b=transposed)]
    loaded = shapevm.load(program([declare("a", shape=[None] * 2), declare("b", "float16", [None] * 2)], code), isa=isa)
    assert " 1 kernel call" in loaded.dump("lowered")
    for rows, depth, columns in [(1, 64, 70), (3, 13, 5), (8, 21, 33), (50, 9, 41), (40, 16, 1)]:
        a, b = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns)).astype(np.float16)
        assert_product(loaded.run({"a": a, "b": b.T.copy() if transposed else b})["y"], a, b.astype(float))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_sum_depends_neither_on_its_column_nor_on_the_threads(tmp_path, isa, constant, transposed):
    weight = np.repeat(rng.standard_normal((700, 1), np.float32), 257, 1)
    weight = weight.T.copy() if transposed else weight
    inputs = [declare("a", shape=["m", 700])] + [declare("w", shape=weight.shape)] * (not constant)
    code = [op("matmul", ["a", "w"], transpose_b=transposed)]
    weights = {"w" if constant else "unused": weight}
    programs = [load(tmp_path, inputs, code, weights, isa=isa, threads=threads) for threads in (1, 5)]
    for rows in (1, 3, 9, 199):
        feed = {"a": rng.standard_normal((rows, 700), np.float32)} | ({} if constant else {"w": weight})
        alone, shared = (loaded.run(feed)["y"] for loaded in programs)
        assert np.array_equal(alone, shared)
        assert np.all(alone == alone[:, :1])


def test_a_subnormal_weight_counts_as_zero_and_is_still_saved(tmp_path):
    weight = np.full((40, 16), 1e-40, np.float32)
    loaded = load(tmp_path, [declare("a", shape=[1, 40])], [op("matmul", ["a", "w"])], {"w": weight})
    assert not loaded.run({"a": np.ones((1, 40), np.float32)})["y"].any()
    assert_survives(loaded, tmp_path, {"w": weight})


@pytest.mark.parametrize("shape", [(0,), (5,), (3, 45), (2, 20011)])
@pytest.mark.parametrize("shift", [0, 9, -9])
def test_dynamic_quantize_follows_its_formula(shape, shift):
    x = rng.standard_normal(shape, np.float32) + shift
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero = np.clip(np.round(-low / scale), 0, 255)
    want = {"y": np.clip(np.round(x / scale) + zero, 0, 255).astype(np.uint8), "s": scale, "z": np.uint8(zero)}
    check([op("dynamic_quantize", ["x"], ["y", "s", "z"])], {"x": x}, want)


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("signed", [False, True])
def test_unpack_bits_gives_the_lowest_field_first(bits, signed):
    values = (rng.integers(0, 2**bits, (3, 5604)) - signed * 2 ** (bits - 1)).astype(np.int8 if signed else np.uint8)
    check([op("unpack_bits", ["x"], bits=bits, signed=signed)], {"x": pack_bits(values, bits)}, {"y": values})


def test_dequantize_of_run_time_tensors():
    x, scales = rng.integers(-128, 128, (7, 3)).astype(np.int8), rng.standard_normal((3, 3), np.float32)
    check([op("dequantize", ["x", "s"])], {"x": x, "s": scales[0]}, {"y": x * scales[0]})
    code = [op("dequantize", ["x", "s", 2], axis=0, block_size=3)]
    check(code, {"x": x, "s": scales}, {"y": (x - np.float32(2)) * np.repeat(scales, 3, 0)[:7]})
    check_refused(code, {"x": x, "s": scales[:2]}, "7 values in blocks of 3 need 3 scales, not 2")


def test_a_weight_that_is_widened_before_a_loop_stays_narrow_inside_it(tmp_path):
    code, weights, weight = blocked(4, 32, 128, 128, "whole")
    code += [
        op("move", ["a"]),
        op("move", ["count"], "left"),
        {"label": "again"},
        op("matmul", ["y", "wide"], transpose_b=True),
        op("sub", ["left", 1], "left"),
        op("greater", ["left", 0], "goes_on"),
        {"op": "branch", "args": ["goes_on"], "then": "again", "else": "done"},
        {"label": "done"},
    ]
    loaded = load(tmp_path, [declare("a", shape=[1, 128]), declare("count", "int64", [])], code, weights)
    a = rng.standard_normal((1, 128), np.float32)
    assert_same(loaded.run({"a": a, "count": np.array(2)})["y"], (a @ weight @ weight).astype(np.float32), atol=1e-2)
    assert "packed 4-bit weights" in loaded.dump("lowered")
