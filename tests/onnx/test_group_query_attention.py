"""GroupQueryAttention beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import by_runtime, floats, forms, ints, one_node

import shapevm
from support import assert_same

HEADS, KEY_HEADS, SIZE = 4, 2, 32
STEPS = {
    # The new tokens, the length of the past tensors, and each row's length afterwards.
    "padded prompt": (5, 0, [5, 3]),
    "token": (1, 6, [7, 4]),
    "later prompt": (3, 4, [7]),
    "full-length cache": (1, 12, [7, 4]),
}
OPTIONS = {
    "plain": {},
    "packed": {"packed": True, "rotary": SIZE, "scale": 0.3},
    "interleaved": {"rotary": SIZE, "rotary_interleaved": 1},
    "partly rotary": {"packed": True, "rotary": SIZE // 2, "position_ids": True},
    "window": {"local_window_size": 2, "softcap": 1.5},
    "bias and sink": {"bias": True, "sink": True},
    "smooth": {"smooth_softmax": 1, "qk_output": 2},
    "scores": {"qk_output": 1},
    "both ways": {"causal": 0},
    "float16": {"packed": True, "rotary": SIZE, "dtype": np.float16},
}


def case(
    new, past, lengths, packed=False, rotary=0, position_ids=False, bias=False, sink=False, dtype=np.float32, **attrs
):
    batch, total = len(lengths), max(lengths)
    parts = [floats(batch, new, heads * SIZE, dtype=dtype) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
    angles = floats(16, rotary // 2)
    inputs = [
        *([np.concatenate(parts, 2), None, None] if packed else parts),
        *(floats(batch, KEY_HEADS, past, SIZE, dtype=dtype) for _ in range(2)),
        ints(lengths, np.int32) - 1,
        ints(total, np.int32),
        *(turn(angles).astype(dtype) if rotary else None for turn in (np.cos, np.sin)),
        2 * np.arange(batch * new).reshape(batch, new) + 1 if position_ids else None,
        floats(batch, HEADS, new, total) if bias else None,
        floats(HEADS) if sink else None,
    ]
    attrs |= {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": int(rotary > 0)}
    model, feed = one_node("GroupQueryAttention", 21, inputs, 4 if "qk_output" in attrs else 3, **attrs)
    model.graph.node[0].domain = "com.microsoft"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feed


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("step", STEPS)
def test_it_gives_what_onnx_runtime_gives_for_all_but_padding(step, options):
    new, _, lengths = STEPS[step]
    model, feed = case(*STEPS[step], **OPTIONS[options])
    wanted = by_runtime(model, feed)
    tolerance = 1e-2 if options == "float16" else 1e-4
    for (form, variant, inputs), optimize in zip(forms(model, feed), (True, False, True), strict=True):
        outputs = shapevm.load(variant, optimize=optimize, threads=1).run(inputs).values()
        for index, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
            assert got.shape == want.shape
            for row, length in enumerate(lengths):
                real = np.s_[row, ..., : length if index in (1, 2) else min(new, length), :]
                assert_same(got[real], want[real], tolerance, tolerance, f"output {index}, {form}")


@pytest.mark.parametrize("last", [-1, 7])
def test_a_length_outside_the_total_is_refused(last):
    model, feed = case(*STEPS["token"])
    with pytest.raises(shapevm.Error, match="seqlens_k"):
        shapevm.load(model).run(feed | {"x5": ints([6, last], np.int32)})


def test_a_quantized_cache_is_refused():
    with pytest.raises(shapevm.Error, match="quantized cache"):
        shapevm.load(case(*STEPS["token"], k_quant_type="PER_TENSOR")[0])
