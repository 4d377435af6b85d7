"""Small models that carry state in each of the ways that exporters write."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from onnx import parser

import shapevm

HEADS, SIZE, CAPACITY = 2, 4, 48
CACHE = f"[batch, {HEADS}, past, {SIZE}]"

# After the state has been written, `probe` can make a run fail, and `spins` can make it long.
TAIL = """
    flat_shape = Constant<value = int64[1] {-1}>()
    flat = Reshape(y, flat_shape)
    probed = Gather(flat, probe)
    always = Constant<value = bool {1}>()
    spun = Loop(spins, always, probed) <body = spin (int64 trip, bool go, float v) => (bool on, float w) {
        on = Identity(go)
        w = Tanh(v)
    }>
"""
ATTEND = """
    turned = Transpose<perm = [0, 1, 3, 2]>({keys})
    scores = MatMul({query}, turned)
    weights = Softmax<axis = -1>(scores)
    {out} = MatMul(weights, {keys})
"""


@dataclass
class Model:
    inputs: str
    outputs: str
    body: str
    carry: dict[str, str] = field(default_factory=lambda: {"past": "present"})
    growing: dict[str, int] = field(default_factory=lambda: {"past": 2})
    """For each input that grows, the axis."""
    batch_axis: int = 0
    start: Callable[[int], dict[str, np.ndarray]] = lambda batch: {
        "past": np.zeros((batch, HEADS, 0, SIZE), np.float32)
    }
    extra: Callable[[int, int, int], dict[str, np.ndarray]] = lambda batch, held, new: {}
    """The other inputs of a step."""
    starts_empty: bool = True

    def load(self, **options):
        text = f"""<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>
            step (float[batch, {HEADS}, seq, {SIZE}] x, int64 probe, int64 spins, {self.inputs})
                => (y, spun, {self.outputs}) {{ {self.body} {TAIL} }}"""
        return shapevm.load(parser.parse_model(text), **{"threads": 1} | options)

    def feed(self, rng, batch, held, new):
        x = rng.standard_normal((batch, HEADS, new, SIZE), np.float32)
        return {"x": x, "probe": np.array(0), "spins": np.array(0)} | self.extra(batch, held, new)


def attend(keys="present", query="x", out="y"):
    text = ATTEND.format(keys=keys, query=query, out=out)
    return (
        text.replace("turned", f"{out}_turned").replace("scores", f"{out}_scores").replace("weights", f"{out}_weights")
    )


def zeros(length, dtype=np.float32, names=("past",)):
    return lambda batch: {name: np.zeros((batch, HEADS, length, SIZE), dtype) for name in names}


def grouped(length):
    return Model(
        f"float{CACHE} past_key, float{CACHE} past_value, int32[batch] last, int32 total",
        "present_key, present_value",
        f"""rows = Transpose<perm = [0, 2, 1, 3]>(x)
            joined = Constant<value = int64[3] {{0, 0, {HEADS * SIZE}}}>()
            q = Reshape(rows, joined)
            v = Neg(q)
            y, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {HEADS}>(
                q, q, v, past_key, past_value, last, total)""",
        {"past_key": "present_key", "past_value": "present_value"},
        {"past_key": 2, "past_value": 2},
        start=zeros(length, names=("past_key", "past_value")),
        # Later rows are shorter, and so write inside the cache.
        extra=lambda batch, held, new: {
            "last": np.maximum(held - np.arange(batch), 0).astype(np.int32) + new - 1,
            "total": np.array(held + new, np.int32),
        },
        starts_empty=length == 0,
    )


def scattered(body):
    return Model(
        f"float[batch, {HEADS}, {CAPACITY}, {SIZE}] past, int64[batch] starts",
        "present",
        body + attend(),
        growing={},
        start=zeros(CAPACITY),
        extra=lambda batch, held, new: {"starts": (held + np.arange(batch)) % (CAPACITY - new)},
        starts_empty=False,
    )


MODELS = {
    "concat": Model(f"float{CACHE} past", "present", "present = Concat<axis = 2>(past, x)" + attend()),
    "twice": Model(
        f"float{CACHE} past",
        "present",
        """minus = Neg(x)
           other = Concat<axis = 2>(past, minus)
           half = Concat<axis = 2>(past, x)
           present = Concat<axis = 2>(half, minus)"""
        + attend("other", out="z")
        + attend(query="z"),
    ),
    "window": Model(
        f"float{CACHE} past",
        "present",
        """all = Concat<axis = 2>(past, x)
           first = Constant<value = int64[1] {-6}>()
           end = Constant<value = int64[1] {1000000}>()
           axis = Constant<value = int64[1] {2}>()
           present = Slice(all, first, end, axis)"""
        + attend("all"),
    ),
    "shared": Model(
        f"float{CACHE} past, float{CACHE} twin, float[batch, {HEADS}, lag, {SIZE}] lagging",
        "present, before, seen",
        """present = Concat<axis = 2>(past, x)
           before = Identity(past)
           minus = Neg(x)
           seen = Concat<axis = 2>(twin, minus)
           late = Concat<axis = 2>(lagging, minus)"""
        + attend("late", out="z")
        + attend(query="z"),
        {"past": "present", "twin": "present", "lagging": "before"},
        {"past": 2, "twin": 2, "lagging": 2},
        start=zeros(0, names=("past", "twin", "lagging")),
        starts_empty=False,
    ),
    "time_major": Model(
        f"float[past, batch, {HEADS}, {SIZE}] past",
        "present",
        """new = Transpose<perm = [2, 0, 1, 3]>(x)
           present = Concat<axis = 0>(past, new)
           keys = Transpose<perm = [1, 2, 0, 3]>(present)"""
        + attend("keys"),
        growing={"past": 0},
        batch_axis=1,
        start=lambda batch: {"past": np.zeros((0, batch, HEADS, SIZE), np.float32)},
    ),
    "float16": Model(
        f"float16{CACHE} past",
        "present",
        """narrow = Cast<to = 10>(x)
           present = Concat<axis = 2>(past, narrow)
           keys = Cast<to = 1>(present)"""
        + attend("keys"),
        start=zeros(0, np.float16),
    ),
    "float16_inside": Model(
        f"float{CACHE} past",
        "present",
        """old = Cast<to = 10>(past)
           new = Cast<to = 10>(x)
           all = Concat<axis = 2>(old, new)
           present = Cast<to = 1>(all)"""
        + attend(),
    ),
    "branches": Model(
        f"float{CACHE} past, bool use_cache",
        "present",
        f"""y, present = If(use_cache) <
              then_branch = cached () => (a, all) {{ all = Concat<axis = 2>(past, x) {attend("all", out="a")} }},
              else_branch = first () => (b, only) {{ only = Neg(x) {attend("only", out="b")} }}>""",
        extra=lambda batch, held, new: {"use_cache": np.array(held > 0)},
    ),
    "attention": Model(
        f"float{CACHE} past_key, float{CACHE} past_value",
        "present_key, present_value",
        """v = Neg(x)
           y, present_key, present_value = Attention<is_causal = 1>(x, x, v, "", past_key, past_value)""",
        {"past_key": "present_key", "past_value": "present_value"},
        {"past_key": 2, "past_value": 2},
        start=zeros(0, names=("past_key", "past_value")),
    ),
    "grouped": grouped(0),
    "grouped_full_length": grouped(CAPACITY),
    "tensor_scatter": scattered("present = TensorScatter(past, x, starts)"),
    "scatter_elements": scattered(
        """axes = Constant<value = int64[3] {1, 2, 3}>()
           at = Unsqueeze(starts, axes)
           sizes = Shape(x)
           indices = Expand(at, sizes)
           once = ScatterElements<axis = 2, reduction = "add">(past, indices, x)
           present = ScatterElements<axis = 2, reduction = "max">(once, indices, x)"""
    ),
    "scatter_nd": scattered(
        f"""first = Constant<value = int64[1, 2] {{0, 1}}>()
            shape = Constant<value = int64[3] {{1, {CAPACITY}, {SIZE}}}>()
            mean = ReduceMean<keepdims = 0>(x)
            update = Expand(mean, shape)
            present = ScatterND<reduction = "add">(past, first, update)"""
    ),
    "recurrent": Model(
        f"float[batch, {HEADS}, 1, {SIZE}] past",
        "present",
        """axis = Constant<value = int64[1] {2}>()
           mean = ReduceMean(x, axis)
           sum = Add(past, mean)
           present = Tanh(sum)
           y = Mul(x, present)""",
        growing={},
        start=zeros(1),
        starts_empty=False,
    ),
}
