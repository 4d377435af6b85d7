"""Small graphs whose time is mostly what changing shapes cost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from limits import Work
from onnx import helper, numpy_helper
from rows import Row, normal
from runtimes import Feed

MASKED = ("mask bool 1,1,s,s; x float b,12,s,s", "y float b,12,s,s")
FILL = np.float32(-1e4)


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


def masks(lengths: Sequence[int]) -> list[Feed]:
    return [{"mask": np.tri(n, dtype=bool)[None, None], "x": normal(1, 12, n, n)} for n in lengths]


def where_row() -> Row:
    graph = model(*MASKED, [node("Where", "mask x fill")], fill=FILL)
    return Row(graph, masks((3, 8, 5, 7)), numpy=lambda mask, x: np.where(mask, x, FILL))


def softmax_row() -> Row:
    def softmax(mask: Any, x: Any) -> Any:
        scores = np.where(mask, x / 8, FILL)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    nodes = [node("Mul", "x scale", "scaled"), node("Where", "mask scaled fill", "kept"), node("Softmax", "kept")]
    feeds = masks((100, 128, 77, 115))
    work = Work(bytes_copied=float(np.mean([feed["x"].nbytes for feed in feeds])))
    return Row(model(*MASKED, nodes, fill=FILL, scale=np.float32(1 / 8)), feeds, work, softmax)


def tile_row() -> Row:
    graph = model("x float a,b,c; reps int64 3", "y float d,e,f", [node("Tile", "x reps")])
    feeds = [{"x": normal(2, 3, n), "reps": np.array([3, 2, n])} for n in (2, 4, 3, 5)]
    return Row(graph, feeds, numpy=lambda x, reps: np.tile(x, reps))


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
    return Row(graph, feeds, numpy=iterate)


ROWS: dict[str, Callable[[], Row]] = {
    "toy_where": where_row,
    "toy_tile": tile_row,
    "toy_masked_softmax": softmax_row,
    "toy_loop_1000": loop_row,
}
