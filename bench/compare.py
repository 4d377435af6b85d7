#!/usr/bin/env python3
"""Times ShapeVM beside its peers, in turns and through Python. docs/performance.md explains the method."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy only runs the rows that have one thread.

import argparse
import gc
import importlib.metadata
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import limits
import model_rows
import numpy as np
import report
import toy_rows
from report import Result
from rows import Row
from runtimes import LOADERS, TITLES, Runner

import shapevm

ROUNDS = 9
BASELINE = "onnxruntime"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--models", type=Path, default=Path("build-models"), help="where models are made on first use, and kept")
    add("--rows", default="", help="a regular expression that selects rows by name")
    peers = [name for name in TITLES if name not in ("shapevm", BASELINE)]
    add("--peers", nargs="*", choices=peers, default=["openvino", "numpy"], help="those to run beside ONNX Runtime")
    add("--threads", nargs="+", type=int, default=[1, 2], help="for the real models; the toy rows use one")
    add("--seconds", type=float, default=0.5, help="the time for each runtime on each row")
    add("--isa", choices=shapevm.available_isas(), default=shapevm.available_isas()[-1], help="for ShapeVM")
    add("--page", type=Path, help="a Markdown page, such as docs/performance.md, to get the table and a chart")
    return parser.parse_args()


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.runtimes = ["shapevm", BASELINE, *options.peers]
        # Consecutive rows share a model, and large ones are slow to load.
        self.loaded_for: tuple[object, ...] = ()
        self.loaded: dict[str, Runner] = {}

    def runner(self, runtime: str, row: Row, path: Path, threads: int) -> Runner | None:
        if runtime == "numpy":
            function = row.numpy
            return Runner(lambda feed: function(**feed), lambda output: [output]) if function else None
        if self.loaded_for != (path, threads):
            self.loaded_for, self.loaded = (path, threads), {}
        if runtime not in self.loaded:
            self.loaded[runtime] = LOADERS[runtime](str(path), threads, self.options.isa)
        runner = self.loaded[runtime]
        return runner.decoder(row.prompt, row.feeds[0]) if row.prompt and runner.decoder else runner

    def checked_runners(self, row: Row, result: Result) -> dict[str, Runner]:
        """Those that give the right answers."""
        path = row.model if isinstance(row.model, Path) else self.folder / f"{result.name}.onnx"
        if not isinstance(row.model, Path):
            path.write_bytes(row.model.SerializeToString())
        right = answers(self.runner(BASELINE, row, row.original, result.threads), row) if row.original else None
        baseline = self.runner(BASELINE, row, path, result.threads)
        theirs = answers(baseline, row)
        right = theirs if right is None else right
        # One rounding step early in a quantized model moves every later value, so it is held to the same loss.
        allowed = row.tolerance + 1.25 * error_of(theirs, right)
        runners = {}
        for runtime in self.runtimes:
            try:
                runner = baseline if runtime == BASELINE else self.runner(runtime, row, path, result.threads)
                if runner is not None:
                    error = error_of(answers(runner, row), right)
                    assert error <= allowed, f"the error is {error:.2g}, and {allowed:.2g} is allowed"
                    runners[runtime] = runner
            except Exception as failure:  # Each peer has exceptions of its own.
                result.failures[runtime] = "differs" if isinstance(failure, AssertionError) else "fails"
                print(f"{result.name}: {TITLES[runtime]}: {' '.join(str(failure).split())[:200]}", file=sys.stderr)
        return runners

    def time_calls(self, name: str, row: Row, threads: int) -> Result:
        result = Result(name, threads)
        runners = self.checked_runners(row, result)
        samples: dict[str, list[float]] = {runtime: [] for runtime in runners}
        deadline = time.perf_counter() + self.options.seconds * len(runners)
        gc.disable()
        while any(len(times) < 3 for times in samples.values()) or time.perf_counter() < deadline:
            for runtime, runner in runners.items():
                if threads > 1:
                    time.sleep(0.1)  # The last runtime's idle threads may still be spinning.
                samples[runtime].append(take_turn(runner, row, self.options.seconds / ROUNDS))
        gc.enable()
        result.values = {runtime: statistics.median(times) for runtime, times in samples.items()}
        result.limit = limits.limit(row.work, self.options.isa, threads)
        return result

    def time_load(self, name: str, row: Row, threads: int) -> Iterator[Result]:
        assert isinstance(row.model, Path)
        self.loaded_for, self.loaded = (), {}
        feeds = [self.folder / f"feed_{i}.npz" for i in range(len(row.feeds))]
        for path, feed in zip(feeds, row.feeds):
            np.savez(path, **feed)
        size = len(row.model.read_bytes())  # Every runtime then finds the file in the page cache.
        load = Result(name, threads)
        memory = Result(name.replace("load", "memory"), threads, limit=(size, "file"), is_memory=True)
        script = Path(__file__).with_name("first_result.py")
        for runtime in filter(LOADERS.__contains__, self.runtimes):
            words = [sys.executable, script, runtime, row.model, threads, self.options.isa, *feeds]
            done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True)
            if done.returncode != 0:
                load.failures[runtime] = memory.failures[runtime] = "fails"
                continue
            figures = json.loads(done.stdout.splitlines()[-1])
            load.values[runtime], memory.values[runtime] = figures["seconds"], figures["bytes"]
        yield from (load, memory)

    def results(self, names: list[str]) -> Iterator[Result]:
        for threads in self.options.threads:
            for name in filter(model_rows.WORKLOADS.__contains__, names):
                row = model_rows.make_row(name, self.options.models)
                yield from (
                    self.time_load(name, row, threads) if row.measures_load else [self.time_calls(name, row, threads)]
                )
        for name in filter(toy_rows.ROWS.__contains__, names):
            yield self.time_calls(name, toy_rows.ROWS[name](), 1)


def answers(runner: Runner | None, row: Row) -> list[Any]:
    assert runner is not None
    return [np.array(row.answer(runner.as_list(runner.run(feed))), np.float64) for feed in row.feeds]


def error_of(got: list[Any], right: list[Any]) -> float:
    """The root mean square, relative to that of the right answers."""
    assert [x.shape for x in got] == [x.shape for x in right], "the shapes differ"
    return float(
        np.sqrt(sum(np.square(a - b).sum() for a, b in zip(got, right)) / sum(np.square(b).sum() for b in right))
    )


def take_turn(runner: Runner, row: Row, seconds: float) -> float:
    """Seconds per call: the median over whole cycles through the inputs."""
    run, feeds = runner.run, row.feeds
    cycles: list[float] = []
    now = time.perf_counter()
    end = now + seconds
    while not cycles or now < end:
        start = now
        for feed in feeds:
            run(feed)
        now = time.perf_counter()
        cycles.append(now - start)
    return statistics.median(cycles) / len(feeds)


def describe_machine(options: argparse.Namespace, runtimes: list[str]) -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = [f"{TITLES[name]} {importlib.metadata.version(name)}" for name in runtimes[1:]]
    lines = [f"{cpu}, {len(os.sched_getaffinity(0))} cores. ShapeVM {shapevm.__version__} with `{options.isa}`."]
    lines.append(f"{', '.join(versions)}.")
    for threads in sorted({1, *options.threads}):
        rates = [f"{limits.peak_flops(isa, threads) / 1e9:.1f} GFLOP/s with `{isa}`" for isa in vector_isas()]
        rates.append(f"{limits.read_bandwidth(threads) / 1e9:.1f} GB/s from memory")
        lines.append(f"With {threads} thread{'s' * (threads > 1)}: {', '.join(rates)}.")
    return "\n".join(lines)


def vector_isas() -> list[str]:
    return [isa for isa in shapevm.available_isas() if isa != "portable"]


def main() -> int:
    options = parse_arguments()
    names = [name for name in [*model_rows.WORKLOADS, *toy_rows.ROWS] if re.search(options.rows, name)]
    if not names:
        raise SystemExit(f"no row's name matches {options.rows!r}")
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(options, Path(folder))
        lines = [describe_machine(options, comparison.runtimes), "", report.table_head(comparison.runtimes)]
        print(*lines, sep="\n", flush=True)
        results = []
        for result in comparison.results(names):
            results.append(result)
            lines.append(report.table_line(result, comparison.runtimes))
            print(lines[-1], flush=True)
    if options.page:
        chart = options.page.with_suffix(".svg")
        report.write_chart(chart, results)
        report.replace_table(
            options.page, "\n".join([*lines, "", f"![Speed relative to the fastest peer]({chart.name})"])
        )
    return int(any("shapevm" in result.failures for result in results))


if __name__ == "__main__":
    sys.exit(main())
