"""Tiny numbers, strings and optionals in ONNX files."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import by_reference, by_runtime, floats, parse, reals

import shapevm
from support import assert_same

PACKED = ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"]


def small_values(name, *shape):
    codes = np.random.default_rng(0).integers(0, 4 if name.endswith("2") else 16, shape, np.uint8)
    return codes.view(getattr(ml_dtypes, name))


def with_weights(text, opset=25, **weights):
    model = parse(text, opset)
    model.graph.initializer.extend(
        x if isinstance(x, TensorProto) else numpy_helper.from_array(x, name) for name, x in weights.items()
    )
    return model


@pytest.mark.parametrize("name", [*PACKED, "float6_e2m3fn", "float8_e4m3fn"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 5), (2, 8)])
def test_initializers_in_raw_and_typed_fields(name, shape, optimize):
    w = small_values(name, *shape)
    typed = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(w.dtype), shape, w.ravel().tolist())
    for stored in (w, typed):
        model = with_weights("g () => (y, z) { y = Transpose(w) z = Cast<to = 1>(w) }", w=stored)
        outputs = shapevm.load(model, optimize=optimize).run({})
        assert_same(outputs["y"], w.T)
        assert_same(outputs["z"], w.astype(np.float32))


def test_a_packed_initializer_joins_an_input():
    w = small_values("int4", 5)
    model = with_weights("g (int4[5] x) => (y) { y = Concat<axis = 0>(x, w) }", w=w)
    assert_same(shapevm.load(model).run({"x": w[::-1]})["y"], np.concatenate([w[::-1], w]))


@pytest.mark.parametrize("name", PACKED)
def test_weights_stay_packed(name, tmp_path):
    w, scales, x = small_values(name, 256, 512), floats(8, 512), floats(3, 256)
    text = "g (float[n, 256] x) => (y) { d = DequantizeLinear<axis = 0, block_size = 32>(w, s) y = MatMul(x, d) }"
    model = with_weights(text, w=w, s=scales)
    shapevm.load(model).save(tmp_path / "m.json")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < model.ByteSize() + 4000
    want = x @ (w.astype(np.float32) * scales.repeat(32, 0))
    assert_same(shapevm.load(tmp_path / "m.json").run({"x": x})["y"], want, 1e-3, 1e-3)


@pytest.mark.parametrize("name", [*PACKED, "float8_e4m3fn", "float8_e5m2fnuz"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_quantizing_and_back(name, saturate, optimize):
    x = reals([np.arange(-40, 40) / 4, np.linspace(-1e5, 1e5, 80)])
    zero = np.array([0, 0] if "float" in name else [1, 0]).astype(getattr(ml_dtypes, name))
    text = f"""g (float[2, n] x) => (q, y) {{
        q = QuantizeLinear<axis = 0, saturate = {saturate}>(x, s, z) y = DequantizeLinear<axis = 0>(q, s, z) }}"""
    model = with_weights(text, s=reals([0.5, 1]), z=zero)
    outputs = shapevm.load(model, optimize=optimize).run({"x": x})
    for got, want in zip(outputs.values(), by_reference(model, {"x": x}), strict=True):
        assert_same(got, want)


def test_strings_in_initializers_constants_and_casts(optimize):
    text = """g (float[n] x) => (y, back) {
        tail = Constant<value_strings = ["!"]>()
        t = Cast<to = 8>(x) back = Cast<to = 1>(t) u = StringConcat(w, t) y = Concat<axis = 0>(u, tail) }"""
    model, feed = with_weights(text, 21, w=np.array(["é="], object)), {"x": reals([3.14, -2e-9, 100, np.inf])}
    outputs = shapevm.load(model, optimize=optimize).run(feed)
    assert [x.tolist() for x in outputs.values()] == [x.tolist() for x in by_runtime(model, feed)]


def test_strings_are_split_and_matched(optimize):
    text = """g (string[n] x) => (parts, counts, matches) {
        parts, counts = StringSplit<delimiter = "-", maxsplit = 2>(x)
        matches = RegexFullMatch<pattern = "[a-zé]+">(x) }"""
    outputs = shapevm.load(parse(text, 20), optimize=optimize).run({"x": ["a-b-c-d", "été", "-x"]})
    assert outputs["parts"].tolist() == [["a", "b", "c-d"], ["été", "", ""], ["", "x", ""]]
    assert outputs["counts"].tolist() == [3, 1, 2] and outputs["matches"].tolist() == [False, True, False]


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_bit_cast_sees_the_declared_dtype(name, dtype, optimize):
    x = np.array([1.5, -0.0, np.inf], dtype)
    want = (-x).view(f"int{8 * x.itemsize}")
    code = helper.np_dtype_to_tensor_dtype(want.dtype)
    model = parse(f"g ({name}[3] x) => (y) {{ t = Neg(x) y = BitCast<to = {code}>(t) }}", 26)
    assert_same(shapevm.load(model, optimize=optimize).run({"x": x})["y"], want)


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_an_optional_with_a_fallback(dtype, optimize):
    model = parse(f"""g (optional({dtype}[2]) x, {dtype}[2] other) => (y, again) {{
        has = OptionalHasElement(x)
        y = If(has) <then_branch = a () => (t) {{ v = OptionalGetElement(x) t = Neg(v) }},
                     else_branch = b () => (e) {{ e = Identity(other) }}>
        again = Optional(y) }}""")
    loaded = shapevm.load(model, optimize=optimize)
    x = np.array([1, 2], "float32" if dtype == "float" else dtype)
    for feed, want in [({"x": x, "other": x}, -x), ({"x": None, "other": x}, x), ({"other": x}, x)]:
        for got in loaded.run(feed).values():
            assert_same(got, want)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_sparse_indices_of_any_width(dtype):
    model = parse("g () => (y) { y = Identity(w) }")
    values, indices = numpy_helper.from_array(reals([5, 6]), "w"), np.array([[0, 1], [1, 2]], dtype)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3]))
    assert shapevm.load(model).run({})["y"].tolist() == [[0, 5, 0], [0, 0, 6]]


def test_bytes_with_external_data_need_a_directory(tmp_path):
    w = small_values("uint4", 9, 7)
    model = with_weights("g () => (y) { y = Identity(w) }", w=w)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    stored = (tmp_path / "m.onnx").read_bytes()
    with pytest.raises(shapevm.Error, match="directory="):
        shapevm.load(stored)
    assert_same(shapevm.load(stored, directory=tmp_path).run({})["y"], w)
