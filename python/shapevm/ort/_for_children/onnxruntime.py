"""Importing this as `onnxruntime` gives shapevm.ort, which takes its place in `sys.modules`."""

import shapevm.ort

if __name__ == "onnxruntime":
    shapevm.ort.install()
