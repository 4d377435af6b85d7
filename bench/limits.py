"""Measures what this machine can do at best: its FMA peak, its memory bandwidth, and the time of a copy."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Work:
    """The least that one call must do, on average over a row's inputs."""

    flops: float = 0
    bytes_read: float = 0
    bytes_copied: float = 0


@cache
def loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "limits.so")
        source = Path(__file__).with_suffix(".c")
        subprocess.run([os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", path], check=True)
        library = ctypes.CDLL(str(path))
    library.fma_avx2.restype = library.fma_avx512.restype = ctypes.c_double
    return library


def best_rate(threads: int, job: Callable[[int], float], repeats: int) -> float:
    """The most units per second, where `job(thread)` returns the units that it did."""
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(repeats):
            start = time.perf_counter()
            units = sum(pool.map(job, range(threads)))
            rates.append(units / (time.perf_counter() - start))
    return max(rates)


@cache
def peak_flops(isa: str, threads: int) -> float:
    loop = getattr(loops(), f"fma_{isa}")
    return best_rate(threads, lambda _: loop(ctypes.c_long(10_000_000)), 7)


@cache
def read_bandwidth(threads: int) -> float:
    """Bytes per second, from a buffer far larger than any cache."""
    parts = np.split(np.ones((512 << 20) // threads * threads, np.uint8), threads)

    def rate(streams: int, ahead: int) -> float:
        def read(thread: int) -> float:
            part = parts[thread]
            loops().read_memory(ctypes.c_void_p(part.ctypes.data), *map(ctypes.c_long, (part.size, streams, ahead)))
            return part.size

        return best_rate(threads, read, 3)

    return max(rate(streams, ahead) for streams in (1, 4) for ahead in (0, 512, 2048))


def copy_seconds(size: int) -> float:
    # Whole pages apart, since some CPUs copy far more slowly between nearly equal places in their pages.
    source, target = np.ones((2, size + -size % 4096), np.uint8)[:, :size]

    def copy(_: int) -> float:
        for _ in range(100):
            np.copyto(target, source)
        return 100

    return 1 / best_rate(1, copy, 3)


def limit(work: Work, isa: str, threads: int) -> tuple[float, str] | None:
    """The least time for `work`, and what sets it."""
    bounds = []
    if work.flops and isa != "portable":
        bounds.append((work.flops / peak_flops(isa, threads), "FMA"))
    if work.bytes_read:
        bounds.append((work.bytes_read / read_bandwidth(threads), "bandwidth"))
    if work.bytes_copied:
        bounds.append((copy_seconds(int(work.bytes_copied)), "memcpy"))
    return max(bounds, default=None)
