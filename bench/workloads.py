"""The rows of the comparison. Each has several inputs of different sizes, through which the calls cycle."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from limits import Work
from onnx import helper, numpy_helper
from runtimes import Feed

rng = np.random.default_rng(0)
NEAR_128 = (100, 128, 77, 115)


@dataclass(frozen=True)
class Row:
    name: str
    model: Path | onnx.ModelProto
    feeds: list[Feed]
    work: Work = Work()
    numpy: Callable[..., Any] | None = None
    threaded: bool = False
    """Measured at every thread count, not just with one."""
    isa: str | None = None
    tolerance: float = 1e-3
    """Relative plus absolute."""
    measures_load: bool = False
    expected: list[list[Any]] | None = None
    """The outputs for each feed. Otherwise they are those of ONNX Runtime."""


def normal(*shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def node(kind: str, inputs: str, output: str = "y", **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(kind, inputs.split(), [output], **attributes)


def declared(text: str) -> list[onnx.ValueInfoProto]:
    """Parses such as "x float n,768; trips int64"."""
    values = []
    for name, dtype, *shape in map(str.split, text.split(";")):
        dims = [int(dim) if dim.isdigit() else dim for part in shape for dim in part.split(",")]
        values.append(helper.make_tensor_value_info(name, getattr(onnx.TensorProto, dtype.upper()), dims))
    return values


def model(inputs: str, output: str, nodes: Sequence[onnx.NodeProto], **constants: Any) -> onnx.ModelProto:
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "main", declared(inputs), declared(output), initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


def copying(name: str, graph: onnx.ModelProto, feeds: list[Feed], numpy: Callable[..., Any]) -> Row:
    """A row that can be no faster than a copy of its output, if that is large enough to time."""
    size = float(np.mean([numpy(**feed).nbytes for feed in feeds]))
    return Row(name, graph, feeds, Work(bytes_copied=size if size > 1e5 else 0), numpy)


def masking_rows() -> Iterator[Row]:
    inputs, output, fill = "mask bool 1,1,s,s; x float b,12,s,s", "y float b,12,s,s", np.float32(-1e4)

    def feeds(lengths: Sequence[int]) -> list[Feed]:
        return [{"mask": np.tri(n, dtype=bool)[None, None], "x": normal(1, 12, n, n)} for n in lengths]

    def softmax(mask: Any, x: Any) -> Any:
        scores = np.where(mask, x / 8, fill)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    where = model(inputs, output, [node("Where", "mask x fill")], fill=fill)
    for name, lengths in [("where_small", (3, 8, 5, 7)), ("where_large", (200, 256, 177, 231))]:
        yield copying(name, where, feeds(lengths), lambda mask, x: np.where(mask, x, fill))
    nodes = [node("Mul", "x scale", "scaled"), node("Where", "mask scaled fill", "kept"), node("Softmax", "kept")]
    graph = model(inputs, output, nodes, fill=fill, scale=np.float32(1 / 8))
    yield copying("masked_softmax", graph, feeds(NEAR_128), softmax)


def tile_rows() -> Iterator[Row]:
    graph = model("x float a,b,c; reps int64 3", "y float d,e,f", [node("Tile", "x reps")])
    small = [{"x": normal(2, 3, n), "reps": np.array([3, 2, n])} for n in (2, 4, 3, 5)]
    large = [{"x": normal(16, n, 5), "reps": np.array([4, 3, 7])} for n in NEAR_128]
    for name, feeds in [("tile_small", small), ("tile_large", large)]:
        yield copying(name, graph, feeds, lambda x, reps: np.tile(x, reps))


def chain_row() -> Row:
    nodes = [node("Add", "x bias", "shifted"), node("Tanh", "shifted", "bounded"), node("Mul", "bounded gate", "gated")]
    nodes += [node("Add", "gated x", "sum"), node("Where", "keep sum zero")]
    inputs = "x float b,s,768; bias float 768; gate float b,s,1; keep bool b,s,1"
    feeds = [
        {"x": normal(4, n, 768), "bias": normal(768), "gate": normal(4, n, 1), "keep": rng.random((4, n, 1)) < 0.9}
        for n in NEAR_128
    ]
    graph = model(inputs, "y float b,s,768", nodes, zero=np.float32(0))
    return copying(
        "broadcast_chain", graph, feeds, lambda x, bias, gate, keep: np.where(keep, np.tanh(x + bias) * gate + x, 0)
    )


def scatter_row() -> Row:
    def scatter(x: Any, indices: Any, updates: Any) -> Any:
        result = x.copy()
        np.add.at(result, (np.arange(len(x))[:, None], indices), updates)
        return result

    nodes = [node("ScatterElements", "x indices updates", axis=1, reduction="add")]
    graph = model("x float r,c; indices int64 r,n; updates float r,n", "y float r,c", nodes)
    feeds = [
        {"x": normal(n, 1024), "indices": rng.integers(1024, size=(n, 256)), "updates": normal(n, 256)}
        for n in NEAR_128
    ]
    return copying("scatter_add", graph, feeds, scatter)


def loop_row() -> Row:
    def iterate(trips: Any, start: Any, decay: Any) -> Any:
        state = start
        for _ in range(trips):
            state = np.tanh(state * decay + start)
        return state

    steps = [node("Identity", "running", "still"), node("Mul", "state decay", "decayed")]
    steps += [node("Add", "decayed start", "sum"), node("Tanh", "sum", "next")]
    carried = declared("trip int64; running bool; state float b,d")
    body = helper.make_graph(steps, "body", carried, declared("still bool; next float b,d"))
    nodes = [node("Loop", "trips yes start", body=body)]
    graph = model("trips int64; start float b,d; decay float d", "y float b,d", nodes, yes=True)
    feeds = [{"trips": np.array(1000), "start": normal(1, n), "decay": normal(n) / 4} for n in (16, 32, 24, 19)]
    return Row("loop_1000", graph, feeds, numpy=iterate)


def matmul_rows(isas: Sequence[str]) -> Iterator[Row]:
    nodes = [node("MatMul", "a b")]
    graph = model("a float batch,1,m,k; b float 1,heads,k,n", "y float batch,heads,m,n", nodes)
    feeds = [{"a": normal(4, 1, n, 64), "b": normal(1, 12, 64, n)} for n in NEAR_128]
    yield Row("batch_matmul", graph, feeds, Work(2 * 48 * 64 * float(np.mean(np.square(NEAR_128)))), lambda a, b: a @ b)
    graph = model("a float m,k; b float k,n", "y float m,n", nodes)
    for size in (512, 1024):
        feeds = [{"a": normal(size, size), "b": normal(size, size)}]
        for isa in isas:
            yield Row(f"matmul_{size}_{isa}", graph, feeds, Work(2 * size**3), lambda a, b: a @ b, isa=isa)


def operator_rows(isas: Sequence[str]) -> list[Row]:
    return [*masking_rows(), *tile_rows(), chain_row(), scatter_row(), loop_row(), *matmul_rows(isas)]


def read_tensors(folder: Path, kind: str, count: int) -> list[Any]:
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")).copy() for i in range(count)]


def case_rows(folder: Path) -> Iterator[Row]:
    """One row for each model in ONNX's test layout."""
    for path in sorted(folder.glob("*/model.onnx")):
        graph = onnx.load(path, load_external_data=False).graph
        constants = {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input if value.name not in constants]
        data_sets = [first.parent for first in sorted(path.parent.glob("test_data_set_*/output_0.pb"))]
        feeds = [dict(zip(names, read_tensors(data, "input", len(names)))) for data in data_sets]
        expected = [read_tensors(data, "output", len(graph.output)) for data in data_sets]
        # One rounding step early in a quantized model moves every later value.
        quantized = any("Quantize" in step.op_type for step in graph.node)
        yield Row(path.parent.name, path, feeds, tolerance=0.1 if quantized else 1e-3, expected=expected)


def transformer_work(layers: int, width: int, vocabulary: int, lengths: Sequence[int], past: int = 0) -> Work:
    weights = 12 * layers * width**2 + vocabulary * width
    flops = np.mean([2 * n * weights + 4 * layers * width * n * (n + past) for n in lengths])
    return Work(float(flops), 4 * (weights + 2 * layers * width * past))


def pretrained_rows(folder: Path) -> Iterator[Row]:
    def gpt2(length: int, past: int) -> Feed:
        cache = {f"past.{layer}.{part}": normal(1, 12, past, 64) for layer in range(12) for part in ("key", "value")}
        return {"input_ids": rng.integers(50257, size=(1, length)), **cache}

    def minilm(length: int) -> Feed:
        ones = np.ones((1, length), np.int64)
        return {"input_ids": rng.integers(30000, size=(1, length)), "attention_mask": ones, "token_type_ids": ones * 0}

    around_128 = (122, 128, 134)
    if (path := folder / "gpt2.onnx").exists():
        tokens, prompts = [gpt2(1, past) for past in range(126, 130)], [gpt2(n, 0) for n in around_128]
        yield Row("gpt2_token", path, tokens, transformer_work(12, 768, 50257, [1], 128), threaded=True)
        yield Row("gpt2_prompt", path, prompts, transformer_work(12, 768, 50257, around_128), threaded=True)
        yield Row("gpt2_load", path, [gpt2(5, 0), prompts[1], tokens[2]], threaded=True, measures_load=True)
    if (path := folder / "minilm.onnx").exists():
        for name, lengths in [("minilm_short", (5, 12, 19, 8, 16)), ("minilm_128", around_128)]:
            yield Row(name, path, list(map(minilm, lengths)), transformer_work(6, 384, 0, lengths), threaded=True)
    if (path := folder / "resnet50.onnx").exists():
        yield Row("resnet50", path, [{"pixel_values": normal(1, 3, 224, 224)}], Work(2 * 4.09e9), threaded=True)
