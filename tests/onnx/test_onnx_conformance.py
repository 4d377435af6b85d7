"""The node tests and the light models of the installed onnx package, with ONNX's own comparison."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase as NodeCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import shapevm
from support import ROOT

LIGHT_MODELS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def failure(case: NodeCase) -> str | None:
    try:
        program = shapevm.load(case.model, threads=1)
        for inputs, outputs in case.data_sets:
            got = program.run({declared.name: plain(x) for declared, x in zip(case.model.graph.input, inputs)})
            ordered = [got[declared.name] for declared in case.model.graph.output]
            Runner.assert_similar_outputs([plain(x) for x in outputs], ordered, case.rtol, case.atol)
    except (AssertionError, TypeError, shapevm.Error) as error:
        return str(error)
    return None


def test_the_manual_names_exactly_the_node_tests_that_fail() -> None:
    with warnings.catch_warnings(action="ignore"):  # ONNX computes its expected values here.
        cases = load_model_tests(kind="node")
    failures = {case.name.removeprefix("test_"): why for case in cases if (why := failure(case))}
    section = (ROOT / "docs/onnx.md").read_text().split("## Conformance")[1].split("\n## ")[0]
    for names, count in re.findall(r"^\| (`.*`) \| (\d+) \|", section, re.MULTILINE):
        pattern = "|".join(re.findall(r"`(.*?)`", names)).replace("*", ".*")
        group = [name for name in failures if re.fullmatch(pattern, name)]
        assert len(group) == int(count), names
        failures = {name: why for name, why in failures.items() if name not in group}
    assert failures == {}
    passed = len(cases) - sum(map(int, re.findall(r"` \| (\d+) \|", section)))
    assert f"{passed:,} of the {len(cases):,}" in section


@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_a_light_model_gives_its_stored_output(path: Path) -> None:
    program = shapevm.load(path)
    [declared] = program.inputs
    ramp = np.linspace(0, 1, 3 * 224 * 224, endpoint=False, dtype=np.float32).reshape(1, 3, 224, 224)
    [got] = program.run({declared.name: ramp}).values()
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    np.testing.assert_allclose(got, expected, 1e-3, 1e-7)
