"""The Python examples, and the Python in the manual."""

import importlib
import re
import subprocess
import sys

import numpy as np
import pytest
from dask.distributed import Client, Worker

import shapevm
from support import ROOT

HOSTS = ROOT / "examples/host_python"


def test_the_attention_host_runs() -> None:
    output = subprocess.run([sys.executable, HOSTS / "attention.py"], capture_output=True, text=True, check=True).stdout
    assert "seq 100: context (1, 12, 100, 64)" in output and "refused (" in output


def test_a_host_written_for_version_1_runs() -> None:
    done = subprocess.run([sys.executable, ROOT / "tests/compatibility/host_v1.py"], capture_output=True, text=True)
    assert done.stdout == "ok\n", done.stderr


def test_the_manuals_examples_run(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) >= 5
    exec("\n".join(blocks), {})


def test_two_dask_workers_score_ragged_documents_with_one_load_each(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.syspath_prepend(HOSTS)
    example = importlib.import_module("dask_scoring")
    rng = np.random.default_rng(0)
    embeddings, weights = rng.standard_normal((50, 8), dtype=np.float32), rng.standard_normal(8, dtype=np.float32)
    documents = [rng.integers(0, 50, length) for length in rng.integers(1, 60, 200)]

    def count_loads(dask_worker: Worker) -> None:
        original, loads = shapevm.Program.__init__, vars(dask_worker).setdefault("loads", [])
        shapevm.Program.__init__ = lambda *args: loads.append(original(*args))  # type: ignore[method-assign]

    with example.local_cluster() as cluster, Client(cluster) as client:
        client.run(count_loads)
        scores = example.score(client, example.build_scorer(embeddings, weights), documents, batch=10)
        assert list(client.run(lambda dask_worker: len(dask_worker.loads)).values()) == [1, 1]
    expected = [1 / (1 + np.exp(-embeddings[tokens].mean(0) @ weights)) for tokens in documents]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
