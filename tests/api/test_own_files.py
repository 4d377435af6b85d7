"""Saving destroys nothing that the user did not name, a program outlives its files, and links stay inside."""

import json
import os
import pickle
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

import shapevm
from support import COMMAND, assert_same, command, declare, op, program

rng = np.random.default_rng(0)
X = rng.integers(-3, 4, (3, 192)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weight(rows=192, columns=160):
    """Small integers, so that every sum is exact."""
    return rng.integers(-3, 4, (rows, columns)).astype(np.float32)


def export(w, path="m.onnx", **external):
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", w.shape[0]])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "g", [x], [onnx.ValueInfoProto(name="y")], [numpy_helper.from_array(w, "w")])
    onnx.save(helper.make_model(graph), path, save_as_external_data=bool(external), **external)


def product(source):
    return shapevm.load(source).run({"x": X})["y"]


def listing():
    return sorted(str(path) for path in Path().rglob("*"))


def test_a_checkpoint_a_link_and_a_dangling_link_keep_their_names():
    export(w := weight())
    save_file({"w": weight()}, "m.safetensors")
    checkpoint = Path("m.safetensors").read_bytes()
    Path("blob").write_text("cached")
    Path("m.1.safetensors").symlink_to("blob")
    Path("m.2.safetensors").symlink_to("absent")
    for _ in range(2):
        command("import", "m.onnx", "-o", "m.json")
        shapevm.load("m.onnx").save("m.json")
    assert Path("m.safetensors").read_bytes() == checkpoint and Path("blob").read_text() == "cached"
    assert listing() == ["blob", *(f"m.{n}.safetensors" for n in (1, 2, 3)), "m.json", "m.onnx", "m.safetensors"]
    assert_same(product("m.json"), X @ w)


def test_saving_again_replaces_its_own_weights_unless_they_have_changed():
    for _ in range(2):
        export(w := weight())
        shapevm.load("m.onnx").save("m.json")
    shapevm.load("m.json").save("m.json")
    assert listing() == ["m.json", "m.onnx", "m.safetensors"]
    assert_same(product("m.json"), X @ w)
    save_file({"w": (tuned := weight())}, "m.safetensors")
    shapevm.load("m.onnx").save("m.json")
    assert_same(load_file("m.safetensors")["w"], tuned)
    assert_same(product("m.json"), X @ w)


def test_weights_that_a_written_or_copied_program_names_are_not_its_output():
    save_file({"w": (w := weight()), "unused": X}, "m.safetensors", {"licence": "kept"})
    checkpoint = Path("m.safetensors").read_bytes()
    source = program([declare("x")], [op("matmul", ["x", "w"])], weights="m.safetensors")
    Path("m.json").write_text(json.dumps(source))
    shapevm.load("m.json").save("m.json")
    assert Path("m.safetensors").read_bytes() == checkpoint
    Path("copy.json").write_text(Path("m.json").read_text())
    export(weight())
    shapevm.load("m.onnx").save("copy.json")
    assert_same(product("m.json"), X @ w)


@pytest.mark.parametrize("destination", ["m.onnx", "./m.onnx", "link", "m.data"])
def test_the_source_is_never_replaced(destination):
    export(w := weight(), location="m.data")
    Path("link").symlink_to("m.onnx")
    assert "was read from" in command("import", "m.onnx", "-o", destination, status=1).stderr
    with pytest.raises(shapevm.Error, match="was read from"):
        shapevm.load("m.onnx").save(destination)
    assert_same(product("m.onnx"), X @ w)


def test_a_command_that_a_signal_ends_in_mid_write_leaves_nothing():
    export(weight())
    Path("m.json").write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    done = subprocess.run([COMMAND, "import", "m.onnx", "-o", "m.json"], preexec_fn=limit)
    assert done.returncode == -signal.SIGXFSZ
    assert listing() == ["m.json", "m.onnx"] and Path("m.json").read_text() == "old"


def test_more_outputs_than_descriptors_are_written():
    names = [f"y{i}" for i in range(40)]
    Path("p.json").write_text(json.dumps(program([], [op("neg", [i], name) for i, name in enumerate(names)], names)))
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))  # noqa: E731
    subprocess.run([COMMAND, "run", "p.json", "-o", "out"], preexec_fn=limit, check=True)
    assert {path.stem: np.load(path) for path in Path("out").iterdir()} == {f"y{i}": -i for i in range(40)}


@pytest.mark.parametrize("rewrite", ["truncated", "zeroed"])
@pytest.mark.parametrize("shape", [None, ["n", 192]], ids=["compiled by the run", "compiled at load"])
def test_a_program_owns_its_weights_for_every_use(rewrite, shape, optimize):
    weights = {name: weight() for name in ("packed", "table", "both", "returned", "fallback")}
    save_file(weights, "w.safetensors")
    code = [
        op("matmul", ["x", "packed"], "a"),
        op("gather", ["table", "rows"], "b"),
        op("matmul", ["x", "both"], "c"),
        op("gather", ["both", "rows"], "d"),
        op("matmul", ["x", "returned"], "e"),
        op("matmul", ["x", "fallback"], "f"),
        op("add", ["a", "shift"], "g"),
        op("neg", ["given"], "h"),
    ]
    inputs = [declare("x", shape=shape), declare("rows", "int64", [None]), declare("shift")]
    inputs.append(declare("given") | {"default": "fallback"})
    source = program(inputs, code, [*"abcdefgh", "returned"], weights="w.safetensors")
    source["functions"]["other"] = {"outputs": ["y"], "code": [op("neg", ["packed"])]}
    Path("p.json").write_text(json.dumps(source))
    loaded = shapevm.load("p.json", optimize=optimize)
    Path("w.safetensors").write_bytes(bytes(os.path.getsize("w.safetensors") if rewrite == "zeroed" else 0))

    def check(run, x, shift):
        got = run({"x": x, "rows": [191, 0], "shift": shift})
        for name, product_of in zip("acef", ("packed", "both", "returned", "fallback")):
            assert_same(got[name], x @ weights[product_of], label=name)
        for name, table in zip("bd", ("table", "both")):
            assert_same(got[name], weights[table][[191, 0]], label=name)
        assert_same(got["g"], x @ weights["packed"] + shift)
        assert_same(got["h"], -weights["fallback"])
        assert_same(got["returned"], weights["returned"])

    def debug(feed):
        debugger = shapevm.Debugger(loaded, feed)
        assert_same(debugger["packed"], weights["packed"])
        debugger.resume()
        return debugger.outputs()

    check(loaded.run, X, np.float32(1))
    check(loaded.run, X[:1], np.ones((4, 1), np.float32))
    check(pickle.loads(pickle.dumps(loaded)).run, X, np.float32(1))
    loaded.save("saved.json")
    check(shapevm.load("saved.json").run, X, np.float32(1))
    check(debug, X, np.float32(1))
    assert "matmul" in loaded.dump("lowered")
    assert_same(loaded.run(function="other")["y"], -weights["packed"])
    check(loaded.run, X, np.float32(2))


def test_weights_that_share_their_bytes_stay_whole():
    export(w := weight(), location="m.data")
    model = onnx.load("m.onnx", load_external_data=False)
    part = model.graph.initializer.add()
    part.CopyFrom(model.graph.initializer[0])
    part.name, part.dims[0] = "part", 96
    del part.external_data[1:]
    part.external_data.add(key="offset", value=str(w[:48].nbytes))
    model.graph.node.append(helper.make_node("Identity", ["part"], ["z"]))
    model.graph.output.add(name="z")
    onnx.save(model, "m.onnx")
    results = shapevm.load("m.onnx").run({"x": X})
    assert_same(results["y"], X @ w)
    assert_same(results["z"], w[48:144])


def test_links_are_followed_inside_the_folder_and_a_cache_but_no_further():
    for folder in ("model/deep", "model-other", "blobs", "snapshot"):
        Path(folder).mkdir(parents=True)
    export(w := weight(), "model/m.onnx", location="m.data")
    save_file({"w": w}, "model/w.safetensors")
    source = program([declare("x")], [op("matmul", ["x", "w"])], weights="w.safetensors")
    Path("model/m.json").write_text(json.dumps(source))
    for model, data in (("m.onnx", "m.data"), ("m.json", "w.safetensors")):
        link = Path("model", data)
        link.rename(f"model/deep/{data}")
        link.symlink_to(f"deep/{data}")
        assert_same(product(f"model/{model}"), X @ w)

        Path("model/deep", data).rename(f"model-other/{data}")
        Path("model/deep", data).symlink_to(f"../../model-other/{data}")
        with pytest.raises(shapevm.Error, match="leads out of the model's folder"):
            shapevm.load(f"model/{model}")
        with pytest.raises(shapevm.Error, match="leads out of the model's folder"):
            shapevm.load(Path("model", model).read_bytes(), directory="model")

        for name, folder in ((model, "model"), (data, "model-other")):
            Path(folder, name).rename(f"blobs/{name}.blob")
            Path("snapshot", name).symlink_to(f"../blobs/{name}.blob")
        assert_same(product(f"snapshot/{model}"), X @ w)


def test_a_linked_folder_does_not_lead_out():
    Path("model").mkdir()
    Path("model/up").symlink_to("..")
    save_file({"w": X}, "w.safetensors")
    Path("model/m.json").write_text(json.dumps(program([], [], ["w"], weights="up/w.safetensors")))
    with pytest.raises(shapevm.Error, match="leads out"):
        shapevm.load("model/m.json")
