#!/usr/bin/env python3
"""Times a tiny model through shapevm.ort and through `Program.run`. Fails if the difference is above 1 µs."""

import sys
import timeit

import numpy as np
from toy_rows import model, node

import shapevm.ort

TARGET = 1e-6


def main() -> int:
    session = shapevm.ort.InferenceSession(model("x float n", "y float n", [node("Neg", "x")]).SerializeToString())
    scope = {"session": session, "program": session.program, "options": shapevm.ort.RunOptions()}
    scope["feed"] = {"x": np.ones(4, np.float32)}
    calls = ["program.run(feed)", "session.run(None, feed)", "session.run(['y'], feed)"]
    calls.append("session.run(['y'], feed, options)")
    turns = [[timeit.timeit(call, number=2000, globals=scope) / 2000 for call in calls] for _ in range(25)]
    times = np.median(turns, axis=0)
    for call, seconds in zip(calls, times):
        print(f"{call:36} {seconds * 1e6:.2f} µs  {(seconds - times[0]) * 1e6:+.2f}")
    return int(max(times) - times[0] > TARGET)


if __name__ == "__main__":
    sys.exit(main())
