"""Seeds the fuzz targets from the project's own files and runs each. Corpora and findings stay in the build folder."""

import argparse
import io
import json
import os
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from onnx_seeds import LONGEST, models

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/compatibility/v1"

SESSIONS = [
    "step 3\nregs\nprint row\nback\nlist\ndims\nasm\ninfo\nhelp break\nphase\nphase\nnext\nrestart\nquit",
    "break next_row if length > 2\nwatch i\ncontinue\nbacktrace\nup\ndown\nfinish\ndelete 1\nrun\nprint row[1:, ...]",
    "step 2\nset row = [[1, 2], [3, 4]]\nprint row[-1, ::2]\ny = softmax([1.0]) {axis = 0}\nsave row a.npy\ncontinue",
    'break nan\nbreak main:4\n{"op": "neg", "args": [1], "out": "i"}\nframe 0\nprint five + 1',
    "display row.shape\nuntil i == 2\nbreak con* if row.sum() > n\nc\nset five = 2\nrc\nrun n=3\nn += 1\nundisplay",
]
EXPRESSIONS = [
    "reduce_max(abs(x - 1), axis=0, keepdims=True) // 2 ** -n % 3",
    "where((x > 0) & ~(x == 5), x, 0.5).T @ x.mT.T",
    "x[None, ..., ::-1][0, [1, 0], a/b[:2]], x[x > 0] x.shape[-1]",
    "x[:, a/b] += np.arange(3).astype(float16)",
    "p, q = top_k(concat([x, s[0]], 1), len(x))",
    "call next_row([1, n]) if 0 <= five < 9 and not inf",
    "five = np.clip(float32[2, 3].sum(), 1e3, 'nan') << 1",
    "np.split(np.pad(x, (1, 2), mode='edge'), [1, -1], axis=1)[1].swapaxes(0, 1).repeat(2, 0).std(ddof=1)",
    "np.linalg.norm(np.tril(x).dot(np.eye(3)), axis=0).round(2), np.diff(np.flip(x, 1)).cumprod()",
    "x = kernel softmax(x) {axis = 0}",
    '{"op": "reshape", "args": ["x", {"dims": ["n - 2", -1]}]}',
]


def typed_programs() -> Iterator[bytes]:
    """Strings, tiny numbers, optionals, maps and trees."""
    constants = {
        "s": {"dtype": "string", "shape": [2], "data": ["a é", "7"]},
        "e": {"dtype": "float8_e4m3fn", "shape": [2], "data": [0.5, "nan"]},
        "q": {"dtype": "int4", "shape": [2], "data": [-8, 7]},
    }
    inputs = [
        {"name": "x", "dtype": "float32", "shape": ["n", 2]},
        {"name": "m", "dtype": "float32", "kind": "string_map"},
        {"name": "o", "dtype": "int4", "kind": "optional_tensor"},
    ]
    trees = ["x", [0], [[1, -1, 1, 1], [0, -2, -1, 0]], [[-1, 0.5], [0, 0]], [0, 1, 2], [0, 0], [10, 20]]
    for op, args, attrs in [
        ("tree_ensemble", trees, {"features": 2, "outputs": 1}),
        ("regex_match", ["s"], {"pattern": r"(a|\d)+ ?\pL*"}),
        ("map_construct", ["s", "e"], {}),
        ("map_keys", ["m"], {}),
        ("optional_has_value", ["o"], {}),
        ("cast", ["q"], {"dtype": "float4_e2m1fn"}),
    ]:
        main = {"inputs": inputs, "outputs": ["y"], "code": [{"op": op, "args": args, "out": "y", "attrs": attrs}]}
        yield json.dumps({"shapevm": 1, "constants": constants, "functions": {"main": main}}).encode()


def programs() -> Iterator[bytes]:
    """The examples, and each fixture instruction that reads only inputs, with the inputs as defaults."""
    yield from typed_programs()
    yield from (path.read_bytes() for path in ROOT.glob("examples/*.json"))
    for path in FIXTURES.glob("*.json"):
        main = json.loads(path.read_text())["functions"]["main"]
        arrays = safetensors.numpy.load_file(path.with_suffix(".inputs.safetensors"))
        for instruction in main["code"]:
            names = [name for name in instruction.get("args", []) if isinstance(name, str)]
            if "out" not in instruction or not all(name in arrays for name in names):
                continue
            constants = {
                name: {"dtype": x.dtype.name, "shape": x.shape, "data": np.nan_to_num(x).ravel().tolist()}
                for name, x in arrays.items()
                if name in names
            }
            inputs = [entry | {"default": entry["name"]} for entry in main["inputs"] if entry["name"] in names]
            function = {"inputs": inputs, "outputs": np.ravel(instruction["out"]).tolist(), "code": [instruction]}
            yield json.dumps({"shapevm": 1, "constants": constants, "functions": {"main": function}}).encode()


def arrays() -> Iterator[bytes]:
    for version, dtype in zip([(1, 0), (2, 0), (3, 0)] * 2, ["<f4", ">i8", "?", "<U2", "S3", "f2"]):
        for array in (np.ones((), dtype), np.ones((2, 3, 2), dtype, "F")):
            stream = io.BytesIO()
            np.lib.format.write_array(stream, array, version)
            yield stream.getvalue()


def tensor_files() -> Iterator[bytes]:
    """Each after the byte that chooses its reader."""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for save in (np.savez, np.savez_compressed):
        stream = io.BytesIO()
        save(stream, x=x, ids=np.zeros(40, ">i2"))
        yield b"\0" + stream.getvalue()
    yield b"\1" + onnx.numpy_helper.from_array(x, "x").SerializeToString()
    for dtype, values in [(onnx.TensorProto.INT8, [1, -2]), (onnx.TensorProto.STRING, [b"a", b"bc"])]:
        yield b"\1" + onnx.helper.make_tensor("t", dtype, [2], values).SerializeToString()
    yield b'\2{"x": [[1.5, "nan"], [3, 4]], "n": 18446744073709551615, "on": true}'
    yield b"\2[[], []]"
    yield b'\2{"text": [["a", "\\u00e9"]]}'
    for code in ("INT4", "UINT2", "FLOAT4E2M1", "FLOAT8E5M2"):
        yield b"\1" + onnx.helper.make_tensor("t", getattr(onnx.TensorProto, code), [3], [0, 1, 1]).SerializeToString()
    for code, size in [("F8_E4M3", 4), ("F8_E8M0", 4), ("F6_E2M3", 3), ("F4", 2), ("C64", 32)]:
        header = json.dumps({"t": {"dtype": code, "shape": [2, 2], "data_offsets": [0, size]}}).encode()
        yield b"\3" + len(header).to_bytes(8, "little") + header + bytes(range(size))
    yield from (b"\4" + array for array in arrays())
    yield b"\4" + next(arrays()).replace(b"<f4", b"|V1")[:-3]
    yield from (b'\5{"1": 1, "-2": 0}', b'\6{"a": 1}', b'\7[{"1": 1, "2": 0}, {"2": 1, "1": 1}]', b'\10[{"a": "b"}]')


SEEDS = {
    "dimension": lambda: [
        b"total == past + seq and not 1 <= seq <= 1024 or a != b",
        b"select(a > b, min(a, 3) * -b // 2, max(a, b, c) % 4) / ceil_div(c, 2)",
        b"(a * 8 + b) // 4 - broadcast(a, b) * broadcastable(a, c)",
    ],
    "expression": lambda: [text.encode() for text in EXPRESSIONS],
    "npy": arrays,
    "onnx": models,
    "operators": lambda: [random.Random(seed).randbytes(10 + seed % 40) for seed in range(300)],
    "program": programs,
    "repl": lambda: [session.encode() for session in SESSIONS],
    "run": lambda: [*programs(), *models()],
    "safetensors": lambda: [path.read_bytes() for path in FIXTURES.glob("*.safetensors")],
    "tensor_files": tensor_files,
}


def fuzz(build: Path, target: str, seconds: int) -> bool:
    corpus = build / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    words: set[bytes] = set()
    for number, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
        words.update(re.findall(rb"[A-Za-z_][\w.]{1,40}", seed))
    words.update(str(number).encode() for number in (2**63 - 1, -(2**63), 2**32, 2**31 - 1))
    dictionary = corpus.with_suffix(".dict")
    dictionary.write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words)))
    flags = [f"-max_total_time={seconds}", f"-dict={dictionary}", f"-artifact_prefix={build}/{target}-", "-timeout=60"]
    # A size that the machine cannot give is an error for the library to report, not a finding.
    flags += [f"-max_len={LONGEST}", "-malloc_limit_mb=100000000", "-print_final_stats=1"]
    # With this many features, the entropic schedule's bookkeeping takes nine tenths of the time.
    flags += ["-entropic=0", "-print_funcs=0"]
    environment = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256"} | dict(os.environ)
    return (
        subprocess.run([build / f"tests/fuzz/fuzz_{target}", corpus, *flags], cwd=ROOT, env=environment).returncode == 0
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("seconds", type=int, nargs="?", default=600)
    parser.add_argument("targets", nargs="*", default=list(SEEDS))
    options = parser.parse_args()
    failed = [target for target in options.targets if not fuzz(options.build.resolve(), target, options.seconds)]
    sys.exit(f"Findings in: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
