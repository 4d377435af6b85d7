"""Checks the layering: a folder includes only those before it, only jit/ sees asmjit, and none grows too full."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ORDER = "include core shape bytecode jit ops onnx vm compiler api cli,python"
LAYERS = [layer.split(",") for layer in ORDER.split()]
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}
C_HEADERS = {"stdbool.h", "stddef.h", "stdint.h"}
MOST_SOURCES = 22


def read_includes(root: Path) -> dict[str, list[str]]:
    """Maps each source's path to what it includes, with the project's own headers as paths from the root too."""
    includes = {}
    for path in sorted(path for folder in DEPTH for path in (root / folder).rglob("*.[ch]*")):
        if path.suffix in {".c", ".h", ".cpp", ".hpp"}:
            names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE)
            includes[str(path.relative_to(root))] = [re.sub("^shapevm/", "include/shapevm/", name) for name in names]
    return includes


def violations(includes: dict[str, list[str]]) -> Iterator[str]:
    exposing = {name for names in includes.values() for name in names if name.startswith("asmjit/")}
    while more := {path for path, names in includes.items() if exposing.intersection(names)} - exposing:
        exposing |= more
    for folder, count in Counter(path.rpartition("/")[0] for path in includes).items():
        if count > MOST_SOURCES:
            yield f"{folder}/ holds {count} source files, and at most {MOST_SOURCES} may share a folder"
    for path, names in includes.items():
        folder = path.split("/")[0]
        for name in names:
            other = name.split("/")[0]
            if (
                other != folder
                and other in DEPTH
                and DEPTH[other] >= DEPTH[folder]
                or other in {"..", "tests", "bench"}
            ):
                yield f"{path} includes {name}, but {folder}/ may include only the folders before it"
            elif name in exposing and folder != "jit":
                yield f"{path} includes {name}, but only jit/ may see asmjit"
            elif folder == "include" and other != folder and "." in name and name not in C_HEADERS:
                yield f"{path} includes {name}, but installed headers may show no third-party type"


if __name__ == "__main__":
    sys.exit("\n".join(violations(read_includes(Path(__file__).resolve().parent.parent))) or None)
