"""usage: python -m shapevm.ort (SCRIPT | -m MODULE) [ARGUMENT ...]

Runs a Python program in which `import onnxruntime` gives shapevm.ort.
"""

import os
import runpy
import sys

from . import _for_children, install


def main(words: list[str]) -> None:
    if words[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    is_module = words[:1] == ["-m"]
    sys.argv = words[1:] if is_module else words
    if not sys.argv:
        sys.exit(__doc__.rstrip())
    if not is_module and not os.path.exists(words[0]):
        sys.exit(f"shapevm.ort: there is no script {words[0]!r}")
    install()
    if not is_module and not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
    sys.path.insert(1, _for_children.__path__[0])
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
