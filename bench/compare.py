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

import limits
import numpy as np
import report
import workloads
from report import BASELINE, Result
from runtimes import LOADERS, TITLES, Runner
from workloads import Row

import shapevm

ROUNDS = 9


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--cases", type=Path, help="a folder of models in ONNX's test layout")
    add("--pretrained", type=Path, help="a folder with gpt2.onnx, minilm.onnx or resnet50.onnx")
    add("--rows", default="", help="a regular expression that selects rows by name")
    peers = [name for name in TITLES if name not in ("shapevm", BASELINE)]
    add("--peers", nargs="*", choices=peers, default=["openvino", "numpy"], help="those to run beside ONNX Runtime")
    add("--threads", nargs="+", type=int, default=[1, 2], help="for the pretrained models; other rows use one")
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

    def runner(self, runtime: str, row: Row, threads: int) -> Runner | None:
        if runtime == "numpy":
            function = row.numpy
            return Runner(lambda feed: function(**feed), lambda output: [output]) if function else None
        path = row.model if isinstance(row.model, Path) else self.folder / f"{row.name}.onnx"
        if self.loaded_for != (path, threads):
            self.loaded_for, self.loaded = (path, threads), {}
            if not isinstance(row.model, Path):
                path.write_bytes(row.model.SerializeToString())
        if runtime not in self.loaded:
            self.loaded[runtime] = LOADERS[runtime](str(path), threads, row.isa or self.options.isa)
        return self.loaded[runtime]

    def checked_runners(self, row: Row, result: Result) -> dict[str, Runner]:
        """Those that give the expected outputs for every input."""
        baseline = self.runner(BASELINE, row, result.threads)
        assert baseline is not None
        expected = row.expected or [baseline.run(feed) for feed in row.feeds]
        runners = {}
        for runtime in self.runtimes:
            try:
                if (runner := self.runner(runtime, row, result.threads)) is None:
                    continue
                for feed, outputs in zip(row.feeds, expected):
                    for got, want in zip(runner.as_list(runner.run(feed)), outputs, strict=True):
                        assert got.shape == want.shape, f"the shape {got.shape} should be {want.shape}"
                        assert np.allclose(got, want, row.tolerance, row.tolerance, equal_nan=True), "values differ"
                runners[runtime] = runner
            except Exception as error:  # Each peer has exceptions of its own.
                result.failures[runtime] = "differs" if isinstance(error, AssertionError) else "fails"
                print(f"{row.name}: {TITLES[runtime]}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
        return runners

    def time_calls(self, row: Row, threads: int) -> Result:
        result = Result(row.name, threads)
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
        result.limit = limits.limit(row.work, row.isa or self.options.isa, threads)
        return result

    def time_load(self, row: Row, threads: int) -> Iterator[Result]:
        assert isinstance(row.model, Path)
        self.loaded_for, self.loaded = (), {}
        feeds = [self.folder / f"feed_{i}.npz" for i in range(len(row.feeds))]
        for path, feed in zip(feeds, row.feeds):
            np.savez(path, **feed)
        size = len(row.model.read_bytes())  # Every runtime then finds the file in the page cache.
        load = Result(row.name, threads)
        memory = Result(row.name.replace("load", "memory"), threads, limit=(size, "file"), is_memory=True)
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

    def results(self, rows: list[Row]) -> Iterator[Result]:
        jobs = [(row, 1) for row in rows if not row.threaded]
        jobs += [(row, threads) for threads in self.options.threads for row in rows if row.threaded]
        for row, threads in jobs:
            yield from self.time_load(row, threads) if row.measures_load else [self.time_calls(row, threads)]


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
    packages = {"tvm": "apache-tvm"}
    versions = [f"{TITLES[name]} {importlib.metadata.version(packages.get(name, name))}" for name in runtimes[1:]]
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
    rows = workloads.operator_rows(vector_isas())
    rows += workloads.case_rows(options.cases) if options.cases else []
    rows += workloads.pretrained_rows(options.pretrained) if options.pretrained else []
    rows = [row for row in rows if re.search(options.rows, row.name)]
    if not rows:
        raise SystemExit(f"no row's name matches {options.rows!r}")
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(options, Path(folder))
        lines = [describe_machine(options, comparison.runtimes), "", report.table_head(comparison.runtimes)]
        print(*lines, sep="\n", flush=True)
        results = []
        for result in comparison.results(rows):
            results.append(result)
            lines.append(report.table_line(result, comparison.runtimes))
            print(lines[-1], flush=True)
    if options.page:
        chart = options.page.with_suffix(".svg")
        report.write_chart(chart, results, comparison.runtimes)
        report.replace_table(options.page, "\n".join([*lines, "", f"![Speed relative to ONNX Runtime]({chart.name})"]))
    return int(any("shapevm" in result.failures for result in results))


if __name__ == "__main__":
    sys.exit(main())
