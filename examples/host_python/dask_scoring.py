"""Scores a ragged data set with dask.distributed. No document is padded, and each worker loads the program once.

    python examples/host_python/dask_scoring.py [SCHEDULER_ADDRESS]

Without an address it starts two workers on this machine.
"""

import sys
from collections.abc import Sequence

import numpy as np
from dask.distributed import Client, LocalCluster

import shapevm

VOCABULARY = 1000
WIDTH = 32


def build_scorer(embeddings: np.ndarray, weights: np.ndarray) -> shapevm.Program:
    """The sigmoid of a weighted sum of a document's mean embedding."""
    b = shapevm.Builder()
    tokens = b.input("tokens", "int64", ["length"])
    pooled = b.reduce_mean(b.constant(embeddings)[tokens], [0])
    b.output("score", b.sigmoid(b.reduce_sum(pooled * weights)))
    # Dask runs a task on each core already.
    return shapevm.load(b, threads=1)


def score_batch(documents: Sequence[np.ndarray], program: shapevm.Program) -> list[float]:
    return [float(program.run({"tokens": tokens})["score"]) for tokens in documents]


def score(client: Client, program: shapevm.Program, documents: Sequence[np.ndarray], batch: int = 50) -> list[float]:
    # Passed to each task as it is, the program would be pickled and compiled again for each.
    shared = client.scatter(program, broadcast=True, hash=False)
    starts = range(0, len(documents), batch)
    futures = [client.submit(score_batch, documents[start : start + batch], shared) for start in starts]
    return [value for values in client.gather(futures) for value in values]


def local_cluster() -> LocalCluster:
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )


def main() -> None:
    rng = np.random.default_rng(0)
    program = build_scorer(
        rng.standard_normal((VOCABULARY, WIDTH), dtype=np.float32), rng.standard_normal(WIDTH, dtype=np.float32)
    )
    documents = [rng.integers(0, VOCABULARY, length) for length in rng.integers(1, 500, 1000)]
    with Client(sys.argv[1] if len(sys.argv) > 1 else local_cluster()) as client:
        scores = score(client, program, documents)
    print(f"scored {len(scores)} documents, mean {np.mean(scores):.4f}")


if __name__ == "__main__":
    main()
