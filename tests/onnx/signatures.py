"""The rows of the importer's signature tables, as the installed onnx and ONNX Runtime define them.

python tests/onnx/signatures.py DOMAIN TYPE...   prints the rows to add to that domain's `domain.cpp`
"""

import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

OLDEST_OPSET = 6
ANY_COUNT = 1 << 30
KINDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "F", 7: "I", 8: "S", 11: "t", 13: "p"}


class Row(NamedTuple):
    type: str
    since: int
    most_inputs: int
    attributes: str


def rows(domain: str, types: Iterable[str]) -> Iterator[Row]:
    """One row for each change of a signature. ONNX Runtime adds operators, and earlier versions of some of ONNX's."""
    schemas = [*get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history()]
    known = {(s.name, s.since_version): s for s in schemas if s.domain == domain}
    for name in sorted(types):
        versions = sorted(since for known_name, since in known if known_name == name)
        last = None
        for since, following in zip(versions, [*versions[1:], ANY_COUNT], strict=True):
            schema = known[name, since]
            attributes = " ".join(f"{key}:{KINDS[int(a.type)]}" for key, a in sorted(schema.attributes.items()))
            row = Row(name, since, min(schema.max_input, ANY_COUNT), attributes)
            if row[2:] != last and (domain != "" or following > OLDEST_OPSET):
                last = row[2:]
                yield row


def source(row: Row) -> str:
    count = "Signature::any_count" if row.most_inputs == ANY_COUNT else row.most_inputs
    lines = textwrap.wrap(row.attributes, 112, drop_whitespace=False)
    attributes = "\n".join(f'"{line}"' for line in lines)
    return f'    {{"{row.type}", {row.since}, {count}{", " if attributes else ""}{attributes}}},'


if __name__ == "__main__":
    print("\n".join(map(source, rows(sys.argv[1], sys.argv[2:]))))
