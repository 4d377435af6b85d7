"""Points the tests at a build directory: `build`, or the one that SHAPEVM_BUILD names."""

import os
import sys
import zlib
from pathlib import Path

import pytest

BUILD = Path(os.environ.setdefault("SHAPEVM_BUILD", str(Path(__file__).resolve().parent.parent / "build"))).resolve()
sys.path.insert(0, str(BUILD / "python"))
# Child interpreters must import the same package.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
# On a busy machine, threads of NumPy that wait for one another make small products many times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("support")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Repeats a test that takes `isa` for each instruction set of this CPU, and one that takes `optimize` both ways."""
    import shapevm

    if "isa" in metafunc.fixturenames:
        metafunc.parametrize("isa", shapevm.available_isas())
    if "optimize" in metafunc.fixturenames:
        metafunc.parametrize("optimize", [False, True], ids=["O0", "optimized"])


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--one-case-each", action="store_true", help="run one case of each test, loaded in one way")


def pytest_configure(config: pytest.Config) -> None:
    import support

    support.ONE_CASE_EACH = config.getoption("--one-case-each")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """The case is the same in every run, but is not always the first, which tends to be the portable, plain one."""
    if config.getoption("--one-case-each"):
        by_hash = sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode()))
        chosen = set({item.nodeid.partition("[")[0]: item for item in by_hash}.values())
        items[:] = [item for item in items if item in chosen]
