"""`resize` against ONNX's reference implementation."""

from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from operator_checks import DTYPES, counting, expect, ints, refuse, sample

from support import check, op, variants

X = sample("float32", 1, 2, 7, 19)
MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
FILTERS: list[dict[str, Any]] = [
    *({"mode": "nearest", "nearest_mode": m} for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    {"mode": "cubic", "antialias": 1},
]


def compare(x: np.ndarray, roi: Any = None, scales: Any = None, sizes: Any = None, **attrs: Any) -> None:
    given = {"x": x, "roi": roi, "scales": scales, "sizes": sizes}
    arrays = {k: np.array(v, np.int64 if k == "sizes" else np.float32) for k, v in given.items() if v is not None}
    node = helper.make_node("Resize", [name if name in arrays else "" for name in given], ["y"], **attrs)
    inputs = [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in arrays]
    graph = helper.make_graph([node], "resize", inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)])
    want = ReferenceEvaluator(helper.make_model(graph)).run(None, arrays)[0]  # type: ignore[index]
    expect("resize", *(arrays.get(name) for name in given), gives=want, close=1e-5, **attrs)
    check([op("resize", ["x", roi, scales, sizes], **attrs)], {"x": x}, {"y": want}, 1e-5, 1e-5)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("attrs", FILTERS, ids=lambda attrs: "-".join(map(str, attrs.values())))
def test_each_filter_and_mapping(mapping: str, attrs: dict[str, Any]) -> None:
    compare(X, scales=[1, 1, 2, 0.34375], coordinate_transformation_mode=mapping, **attrs)
    compare(X, sizes=[1, 2, 2, 38], coordinate_transformation_mode=mapping, **attrs)


def test_axes_crops_and_aspect_ratios() -> None:
    compare(X, scales=[1.1, 0.6], axes=[3, 2], mode="linear")
    compare(X, sizes=[3, 4, 7, 19], mode="linear")
    for policy in ("not_larger", "not_smaller"):
        compare(X, sizes=[5, 8], axes=[2, 3], keep_aspect_ratio_policy=policy, mode="linear")
    crop: dict[str, Any] = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    for mode in ("nearest", "linear"):
        compare(X, roi=[0.25, -0.3, 1.2, 0.7], sizes=[5, 4], axes=[2, 3], mode=mode, **crop)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nearest_serves_every_dtype(dtype: str) -> None:
    x = sample(dtype, 2, 3)
    expect("resize", x, None, None, [4, 9], gives=x.repeat(2, 0).repeat(3, 1))


def test_resize_conventions() -> None:
    corners: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    expect(
        "resize",
        np.array([0, 255], np.uint8),
        None,
        None,
        [5],
        gives=np.array([0, 64, 128, 191, 255], np.uint8),
        **corners,
    )
    expect("resize", np.array([1, np.inf]), None, None, [3], gives=np.array([1, np.inf, np.inf]), **corners)
    expect("resize", counting(0, 2), counting(0), counting(0), [0, 4], gives=counting(0, 4), **corners)
    expect(
        "resize",
        counting(4),
        None,
        None,
        [2],
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        gives=counting(4)[1::2],
    )
    # A length of 2.5 is rounded to 2 before the corners are aligned.
    expect("resize", counting(4), None, np.array([0.625], np.float32), gives=counting(4)[::3], **corners)
    floor: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    expect("resize", counting(9), None, np.array([1 / 3], np.float32), gives=counting(9)[::3], **floor)
    expect("resize", np.ones(10), None, np.array([0.7], np.float32), gives=np.ones(7))


def test_constant_scales_need_no_second_shape_function() -> None:
    for label, loaded in variants([op("resize", ["x", None, [1, 1, 2, 0.5]])], {"x": X}, ["y"]):
        assert loaded.run({"x": X})["y"].shape == (1, 2, 14, 9)
        assert loaded.stats.shape_function_calls == 1 or "optimize=True ranked=True" not in label


def test_resize_errors() -> None:
    refuse("resize", X, saying="exactly one of")
    refuse("resize", X, None, counting(4), ints([1, 1, 1, 1]), saying="exactly one of")
    refuse("resize", X, None, None, [2, 2], saying="'sizes' has 2 elements, but needs 4")
    refuse("resize", counting(0), None, None, [2], saying="cannot resize a size of 0 to 2")
    refuse("resize", counting(2), None, None, [2], coordinate_transformation_mode="tf_crop_and_resize", saying="roi")
    for scale in (0, -1, np.nan):
        refuse("resize", counting(2), None, np.array([scale], np.float32), saying="must be positive")
    refuse("resize", counting(2), None, np.array([np.inf], np.float32), saying="overflows")
