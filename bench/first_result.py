"""Run by compare.py in a new process: loads a model, and prints the seconds to its first result and the peak memory.

Arguments: the runtime, the model, the threads, the instruction set, and .npz files of inputs. The time covers the
first of those, and the memory all of them.
"""

import importlib
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from runtimes import LOADERS


def main() -> None:
    runtime, model, threads, isa, *feed_paths = sys.argv[1:]
    first, *others = (dict(np.load(path)) for path in feed_paths)
    importlib.import_module(runtime)
    start = time.perf_counter()
    runner = LOADERS[runtime](model, int(threads), isa)
    runner.run(first)
    seconds = time.perf_counter() - start
    for feed in others:
        runner.run(feed)
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps({"seconds": seconds, "bytes": int(kibibytes) * 1024}))


if __name__ == "__main__":
    main()
