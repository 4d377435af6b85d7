"""Loads the attention example once, runs it at several lengths, and handles a bad input."""

from pathlib import Path

import numpy as np

import shapevm

PROGRAM = Path(__file__).resolve().parent.parent / "attention.json"


def main() -> None:
    program = shapevm.load(PROGRAM, threads=1)
    for declared in program.inputs:
        print("input", declared.name, declared.dtype, declared.shape)

    rng = np.random.default_rng(0)
    for seq in (3, 17, 100):
        q, k, v = rng.standard_normal((3, 1, 12, seq, 64), dtype=np.float32)
        mask = np.tril(np.ones((1, 1, seq, seq), bool))
        context = program.run({"q": q, "k": k, "v": v, "mask": mask, "scale": 0.125}, timeout=10)["context"]
        # The first token attends to itself alone.
        assert np.allclose(context[:, :, 0], v[:, :, 0], atol=1e-6)
        print(f"seq {seq}: context {context.shape}, {program.stats.kernel_calls} kernel calls")

    try:
        program.run({"q": q, "k": k, "v": v, "mask": mask[:, :, 1:]})
    except shapevm.Error as error:
        print(f"refused ({error.code}): {error.summary}")


if __name__ == "__main__":
    main()
