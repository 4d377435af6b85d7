"""ONNX Runtime's exception classes, and which of them stands for each of our errors."""

from ..records import Error, ErrorCode

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class _Status(Exception):
    """Its text is ShapeVM's explanation, and its `__cause__` the shapevm.Error, if there is one."""


class Fail(_Status):
    pass


class InvalidArgument(_Status):
    pass


class NoSuchFile(_Status):
    pass


class NoModel(_Status):
    pass


class EngineError(_Status):
    pass


class RuntimeException(_Status):
    pass


class InvalidProtobuf(_Status):
    pass


class ModelLoaded(_Status):
    pass


class NotImplemented(_Status):
    pass


class InvalidGraph(_Status):
    pass


class EPFail(_Status):
    pass


class ModelLoadCanceled(_Status):
    pass


class ModelRequiresCompilation(_Status):
    pass


class NotFound(_Status):
    pass


class DeviceReset(_Status):
    pass


_AT_LOAD = {
    ErrorCode.IO: NoSuchFile,
    ErrorCode.INVALID_ARGUMENT: InvalidArgument,
    ErrorCode.INVALID_FILE: InvalidProtobuf,
    ErrorCode.INVALID_PROGRAM: InvalidGraph,
    ErrorCode.UNSUPPORTED: InvalidGraph,
}
_IN_A_RUN = {
    ErrorCode.INVALID_ARGUMENT: InvalidArgument,
    ErrorCode.INVALID_INPUT: InvalidArgument,
    ErrorCode.INDEX: InvalidArgument,
    ErrorCode.UNSUPPORTED: NotImplemented,
}


def load_failure(error: Error) -> Exception:
    return _AT_LOAD.get(error.code, Fail)(str(error))


def run_failure(error: Error) -> Exception:
    if error.code == ErrorCode.CANCELLED:
        return Fail(f"{error}: the terminate flag of its RunOptions is set")
    return _IN_A_RUN.get(error.code, Fail)(str(error))


def refusal(what: str, reason: str) -> Exception:
    return NotImplemented(f"shapevm.ort does not support {what}: {reason}")  # noqa: F901
