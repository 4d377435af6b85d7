"""Files of format version 1 keep their results.

Each `v1/NAME.json` has its inputs and its outputs beside it. The outputs come from NumPy, or from ONNX Runtime where
the instruction's comment says so. The files are never edited: a new operator or attribute gets a new set.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import pytest
import safetensors.numpy

import shapevm
from support import COMMAND, ROOT, assert_same

PROGRAMS = sorted(Path(__file__).parent.glob("v1/*.json"))
each_program = pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)


def check_outputs(path: Path, outputs: dict[str, Any]) -> None:
    expected = safetensors.numpy.load_file(path.with_suffix(".outputs.safetensors"))
    assert outputs.keys() == expected.keys()
    for name, want in expected.items():
        assert_same(outputs[name], want, rtol=2e-5, atol=2e-6, label=name)


@each_program
def test_a_fixture_keeps_its_results(path: Path, isa: str, optimize: bool) -> None:
    inputs = safetensors.numpy.load_file(path.with_suffix(".inputs.safetensors"))
    check_outputs(path, shapevm.load(path, isa=isa, optimize=optimize).run(inputs))


@each_program
def test_the_command_rewrites_and_runs_a_fixture(path: Path, tmp_path: Path) -> None:
    """SHAPEVM_EMULATOR, such as "qemu-x86_64 -cpu qemu64", runs the command on another CPU."""
    words = [*shlex.split(os.environ.get("SHAPEVM_EMULATOR", "")), str(COMMAND)]
    inputs = path.with_suffix(".inputs.safetensors")
    subprocess.run([*words, "import", path, "-o", "copy.json"], cwd=tmp_path, check=True)
    subprocess.run([*words, "run", "copy.json", "--inputs", inputs, "-o", "y.safetensors"], cwd=tmp_path, check=True)
    check_outputs(path, safetensors.numpy.load_file(tmp_path / "y.safetensors"))


def test_the_fixtures_use_every_instruction_operator_and_attribute() -> None:
    used = set()
    for path in PROGRAMS:
        for function in json.loads(path.read_text())["functions"].values():
            for instruction in function["code"]:
                name = instruction.get("op", "label")
                owner = instruction.get("of", name)
                used |= {name} | {f"{owner}.{attribute}" for attribute in instruction.get("attrs", {})}
    wanted = {"label", *re.findall(r'\{"(\w+)", "', (ROOT / "bytecode/syntax.hpp").read_text())}
    for name, signature in shapevm.operators().items():
        attributes = re.findall(r"(?:^|, )([a-z_]+)", signature.partition("{")[2])
        wanted |= {name} | {f"{name}.{attribute}" for attribute in attributes}
    assert used == wanted
