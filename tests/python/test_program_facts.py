"""Metadata, names of sizes, chosen outputs, output buffers and profiles."""

import json
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import shapevm
from support import assert_same, command, declare, op, program

X = np.arange(6, dtype=np.float32).reshape(2, 3)
METADATA = {"sample_rate": "22050", "comment": 'é\n"', "": "", "labels": "{0: 'cat'}"}


def pair():
    return shapevm.load(program([declare("x")], [op("neg", ["x"], "a"), op("abs", ["a"], "b")], ["a", "b"]))


def test_metadata_and_the_names_of_sizes_survive_import_save_and_pickling(tmp_path):
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch-size", "past + 1"])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, "twice that"])
    graph = helper.make_graph([helper.make_node("Concat", ["x", "x"], ["y"], axis=1)], "net", [x], [y])
    model = helper.make_model(graph, producer_name="maker", model_version=3)
    helper.set_model_props(model, METADATA)
    onnx.save(model, tmp_path / "m.onnx")
    command("import", tmp_path / "m.onnx", "-o", tmp_path / "imported.json")
    first = shapevm.load(model)
    first.save(tmp_path / "saved.json")
    files = [shapevm.load(tmp_path / name) for name in ("imported.json", "saved.json")]
    for loaded in (first, pickle.loads(pickle.dumps(first)), *files):
        assert list(loaded.metadata.items()) == list(METADATA.items())
        assert loaded.provenance == {"producer_name": "maker", "version": "3", "graph_name": "net"}
        assert loaded.inputs[0].shape == ("batch-size", "past + 1")
        assert loaded.outputs[0].shape == ("batch-size", "2 * (past + 1)")
        assert loaded.declared_shape("y") == (None, "twice that")
    assert pair().metadata == {} and pair().declared_shape("a") is None


def test_a_run_gives_the_outputs_that_it_is_asked_for():
    loaded = pair()
    assert list(loaded.run({"x": X}, outputs=["b", "a", "b"])) == ["b", "a"]
    (only,) = loaded.run({"x": X}, outputs="a").values()
    assert_same(only, -X)
    assert loaded.run({"x": X}, outputs=[]) == {}
    with pytest.raises(shapevm.Error, match="has no output 'x'"):
        loaded.run({"x": X}, outputs=["x"])
    assert list(loaded.run({"x": X})) == ["a", "b"]


def test_outputs_go_into_the_callers_arrays():
    loaded, exact, roomy = pair(), np.empty_like(X), np.full(8, 9, np.float32)
    results = loaded.run({"x": X}, out={"a": exact, "b": roomy})
    assert results["a"] is exact and np.shares_memory(results["b"], roomy)
    assert_same(exact, -X)
    assert_same(results["b"], X)
    assert roomy[6:].tolist() == [9, 9]
    own = X.copy()
    assert_same(loaded.run({"x": own}, out={"a": own})["b"], X)
    assert_same(own, -X)
    frozen = np.broadcast_to(X, X.shape)
    for bad in (np.empty(6), np.empty((3, 2), np.float32).T, frozen, [0.0] * 6, np.empty(5, np.float32)):
        with pytest.raises(shapevm.Error, match="buffer"):
            loaded.run({"x": X}, out={"a": bad})
    with pytest.raises(shapevm.Error, match="overlap"):
        loaded.run({"x": X}, out={"a": exact, "b": exact})
    assert not np.shares_memory(loaded.run({"x": X})["a"], exact)


def test_a_profile_counts_the_runs_between_start_and_stop():
    loaded = shapevm.load(program([declare("x")], [op("matmul", ["x", "x"])]))
    feed = {"x": np.ones((8, 8), np.float32)}
    loaded.run(feed)
    loaded.start_profiling(trace=True)
    for _ in range(3):
        loaded.run(feed)
    loaded.stop_profiling()
    loaded.run(feed)
    profile = loaded.profile()
    (row,) = [row for row in profile.instructions if row.op == "matmul"]
    assert (profile.runs, row.calls, row.flops) == (3, 3, 3 * 2 * 8**3)
    assert row.seconds > 0 and row.locations[0].text == "y = matmul(x, x)"
    assert "matmul" in [row.op for row in profile.operators]
    assert "matmul" in [event["name"] for event in json.loads(loaded.trace())["traceEvents"]]


def test_a_bfloat16_output_goes_through_dlpack_without_a_copy():
    x = X.astype(ml_dtypes.bfloat16)
    y = shapevm.load(program([declare("x", "bfloat16")], [op("neg", ["x"])])).run({"x": x})["y"]
    for view, want in ((y, -x), (y.T[::2], -x.T[::2])):
        imported = shapevm._native.bfloat16_from_dlpack(view.__dlpack__())
        assert_same(imported, want)
        assert np.shares_memory(imported, y)
    assert_same(np.from_dlpack(y.astype(np.float32)), -X)
    assert type(y + y) is type(pickle.loads(pickle.dumps(y))) is np.ndarray
