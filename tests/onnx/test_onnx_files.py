"""How ONNX files are read: weights, inputs, names, and what is refused."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import by_runtime, check_model, floats, ints, parse, reals

import shapevm
from support import assert_same, command

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
WEIGHT = floats(3, 4)


def dense_layer() -> onnx.ModelProto:
    model = parse("g (float[N,3] x) => (float[N,4] y) { [layer] hidden = MatMul(x, w)\n y = Relu(hidden) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def assert_is_dense_layer(source: Any) -> None:
    x = floats(2, 3)
    assert_same(shapevm.load(source).run({"x": x})["y"], np.maximum(x @ WEIGHT, 0), 1e-5, 1e-6)


def save_external(folder: Path, **entries: str) -> Path:
    """The model with its weight one byte into `weights.bin`, unless `entries` say otherwise."""
    model = dense_layer()
    weight = model.graph.initializer[0]
    folder.mkdir(exist_ok=True)
    (folder / "weights.bin").write_bytes(b"\0" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "weights.bin", "offset": "1", "length": "48"} | entries).items():
        weight.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("dtype", [*"? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split(), ml_dtypes.bfloat16])
def test_weights_in_typed_fields(dtype: Any) -> None:
    values = ints([[0, 1, -1], [100, -128, 7]]).astype(dtype)
    model = parse("g () => (y) { y = Identity(w) }")
    model.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, values)
    )
    assert not model.graph.initializer[0].raw_data
    assert_same(shapevm.load(model).run({})["y"], values)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices: Any) -> None:
    model = parse("g () => (y) { y = Identity(w) }")
    values = numpy_helper.from_array(reals([7, 9]), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(ints(indices)), [2, 3])
    )
    assert_same(shapevm.load(model).run({})["y"], reals([[0, 7, 0], [0, 0, 9]]))


def test_external_data_loads_through_symbolic_links(tmp_path: Path) -> None:
    assert_is_dense_layer(save_external(tmp_path / "blobs"))
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/model.onnx")
    (tmp_path / "blobs/weights.bin").rename(tmp_path / "blobs/0123")
    (tmp_path / "snapshot/weights.bin").symlink_to("../blobs/0123")
    assert_is_dense_layer(tmp_path / "snapshot/model.onnx")


def test_external_data_stays_inside_the_folder(tmp_path: Path) -> None:
    save_external(tmp_path)
    for location in ("../weights.bin", "a/../../weights.bin", str(tmp_path / "weights.bin"), "weights.bin\0"):
        with pytest.raises(shapevm.Error, match="external data file .* is refused"):
            shapevm.load(save_external(tmp_path / "inner", location=location))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "external data file 'absent.bin' of tensor 'w' is missing"),
        ({"location": "pointer.bin"}, "'pointer.bin' of tensor 'w' is a Git LFS pointer"),
        ({"location": ""}, "names no file"),
        ({"offset": "2"}, "has only 49 and may be truncated"),
        ({"offset": str(2**64 - 1)}, "has only 49"),
        ({"offset": "-1"}, "not a count of bytes"),
        ({"length": "44"}, r"44 bytes, but float32\[3, 4\] needs 48"),
    ],
)
def test_faulty_external_data_is_named(tmp_path: Path, entries: dict[str, str], message: str) -> None:
    (tmp_path / "pointer.bin").write_text(LFS_POINTER)
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(save_external(tmp_path, **entries))


def test_a_model_in_memory_reads_no_files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    with pytest.raises(shapevm.Error, match="load the model by its path"):
        shapevm.load(save_external(tmp_path).read_bytes())


def test_an_lfs_pointer_is_recognized(tmp_path: Path) -> None:
    (tmp_path / "model.onnx").write_text(LFS_POINTER)
    assert "Git LFS pointer" in command("run", tmp_path / "model.onnx", status=1).stderr


def test_an_ort_file_is_recognized(tmp_path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(dense_layer().SerializeToString(), options)
    with pytest.raises(shapevm.Error, match=r"\.ort format: give the \.onnx file"):
        shapevm.load(tmp_path / "model.ort")


def test_every_truncation_is_refused() -> None:
    model = dense_layer()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(shapevm.Error, match="truncated"):
            shapevm.load(whole[:length])


def test_a_damaged_byte_gives_a_program_or_an_error() -> None:
    whole = dense_layer().SerializeToString()
    loaded = 0
    for at in range(len(whole)):
        for flip in (1, 2, 0x80):
            with suppress(shapevm.Error):
                shapevm.load(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
                loaded += 1
    assert WEIGHT.nbytes * 3 <= loaded < len(whole) * 3


def test_deep_subgraphs_meet_the_nesting_limit() -> None:
    def field(number: int, body: bytes) -> bytes:
        return bytes([number << 3 | 2, *(len(body) >> shift & 0x7F | 0x80 for shift in (0, 7)), len(body) >> 14]) + body

    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(shapevm.Error, match="nesting limit"):
        shapevm.load(b"\x08\x08" + field(7, graph))


def test_everything_unsupported_is_listed_at_once() -> None:
    model = parse("""g (float[2,2] x, complex64 z, bool c) => (y) {
        a = ImageDecoder(x)
        b = other.Magic(x)
        q = Cast<to = 15>(x)
        y = If<then_branch = t () => (r) { r = ImageDecoder(x) }, else_branch = e () => (r) { r = local.F(x) }>(c)
    }
    <domain: "local", opset_import: ["" : 5]> F (x) => (y) { y = Relu(x) }""")
    with pytest.raises(shapevm.Error) as refusal:
        shapevm.load(model)
    assert refusal.value.code == "unsupported"
    for part in (
        "ImageDecoder (2 nodes)",
        "other.Magic (1 node)",
        "custom operator named 'ImageDecoder'",
        "complex64 (1 use)",
        "complex128 (1 use)",
        "opset 5",
    ):
        assert part in str(refusal.value)


@pytest.mark.parametrize("opset", [5, 30])
def test_opsets_outside_the_range_are_refused(opset: int) -> None:
    with pytest.raises(shapevm.Error, match=f"6 to 29.*opset {opset}"):
        shapevm.load(parse("g (float x) => (y) { y = Relu(x) }", opset))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[sum] y = Add(x, i)", "Add node 'sum': .*int64"),
        ("y = Relu(absent)", "Relu node that gives 'y': value 'absent' is never defined"),
        ("y = Relu(z)\n z = Relu(y)", "depends on itself"),
        ("y = Relu(x)\n y = Neg(x)", "'y' is defined twice"),
        ("y = Concat(x)", "attribute 'axis' is missing"),
        ("y = Elu<alpha = 1>(x)", "'alpha' must be a float"),
        ("y, z = Relu(x)", "no output 1"),
    ],
)
def test_an_invalid_node_is_named(nodes: str, message: str) -> None:
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(parse(f"g (float[2] x, int64[2] i) => (y) {{ {nodes} }}"))


def test_an_initializer_is_the_default_of_its_input() -> None:
    text = "g (float[N] x, float[1] bias = {10}) => (y) { y = Add(x, bias) }"
    program = shapevm.load(parse(text))
    assert_same(program.run({"x": reals([1, 2])})["y"], reals([11, 12]))
    assert_same(program.run({"x": reals([1, 2]), "bias": reals([5])})["y"], reals([6, 7]))
    assert [spec.name for spec in shapevm.load(parse(text, 9, ir_version=3)).inputs] == ["x"]


def test_annotations_are_only_hints() -> None:
    model = parse(
        "g (float[N,K] a, float[N,K] b) => (float[1,1] y) <float[9] t> { t = Concat<axis = 0>(a, b)\n y = Neg(t) }"
    )
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[1].dim_param = "2*s0 + 1"
    a, b = floats(2, 3), floats(5, 3)
    check_model(model, {"a": a, "b": b}, [-np.concatenate([a, b])])


def test_outputs_may_be_inputs_weights_or_each_other() -> None:
    model = parse("g (float[2] x) => (x, w, a, b) <float[1] w = {3}> { a = Neg(x)\n b = Identity(a) }")
    check_model(model, {"x": reals([1, 2])}, [reals([1, 2]), reals([3]), reals([-1, -2]), reals([-1, -2])])


def test_values_and_nodes_keep_their_names() -> None:
    x = floats(2, 3)
    assert_same(shapevm.load(dense_layer(), outputs=["hidden"]).run({"x": x})["hidden"], x @ WEIGHT, 1e-5, 1e-6)
    model = dense_layer()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(shapevm.Error) as failure:
        shapevm.load(model).run({"x": floats(2, 5)})
    assert failure.value.stack[0].name == "layer"


def test_import_writes_an_equal_program(tmp_path: Path) -> None:
    model = parse("""g (float[N,3] x, int64 trips, float[1] shift = {2}) => (y, found) {
        y = Loop<body = b (int64 i, bool c, float[N,3] h) => (bool again, float[N,3] next) {
            again = Identity(c)
            moved = Sub(h, shift)
            next = Selu(moved)
        }>(trips, "", x)
        found = IsInf(y)
    }""")
    onnx.save(model, tmp_path / "model.onnx")
    command("import", tmp_path / "model.onnx", "-o", tmp_path / "model.json")
    feed = {"x": reals([[1, 9, np.inf]]), "trips": ints(2)}
    outputs = shapevm.load(tmp_path / "model.json").run(feed)
    for name, want in zip(("y", "found"), by_runtime(model, feed), strict=True):
        assert_same(outputs[name], want, 1e-5, 1e-6)


def test_nodes_may_come_in_any_order() -> None:
    model = parse("""g (float[2] x, bool c) => (y) {
        chosen = If<then_branch = a () => (y) { y = Neg(t)
                                                t = Add(later, x) },
                    else_branch = b () => (r) { r = Identity(x) }>(c)
        y = Mul(chosen, later)
        later = Abs(x)
    }""")
    check_model(model, {"x": reals([-1, 2]), "c": np.array(True)}, [reals([0, -8])])


def test_a_missing_or_misnamed_input_is_named() -> None:
    program = shapevm.load(dense_layer())
    with pytest.raises(shapevm.Error, match="missing.*'x'|'x'.*missing"):
        program.run({})
    with pytest.raises(shapevm.Error, match="'X'.*'x'"):
        program.run({"X": floats(2, 3)})


def test_a_sparse_weight_too_large_for_memory_is_refused() -> None:
    model = parse("g () => (y) { y = Identity(w) }")
    values, indices = numpy_helper.from_array(reals([7]), "w"), numpy_helper.from_array(ints([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**50]))
    with pytest.raises(shapevm.Error, match="memory|allocate"):
        shapevm.load(model)


def test_another_domain_runs_the_hosts_operator() -> None:
    repeat = shapevm.Operator(
        "local.Repeat",
        lambda x, times: np.repeat(x, times),
        inputs={"x": ("float32", ["n"])},
        outputs=[("float32", ["n * times"])],
        attributes={"times": 2},
    )
    model = parse("g (float[N] x) => (y) { t = local.Repeat<times = 3>(x)\n y = Neg(t) }")
    assert_same(shapevm.load(model, operators=[repeat]).run({"x": reals([1, 2])})["y"], -reals([1, 1, 1, 2, 2, 2]))
