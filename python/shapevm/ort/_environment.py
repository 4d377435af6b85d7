"""The functions of the module. Most concern logging, telemetry or devices, of which ShapeVM has none."""

from typing import Any

from .. import __version__

__all__ = [
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

CPU = "CPUExecutionProvider"
# What sessions are loaded with, unless their options say otherwise.
defaults: dict[str, int | None] = {"seed": None, "threads": None}


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows, since that is what callers compare it with."""
    return "1.32.0"


def get_build_info() -> str:
    return f"ShapeVM {__version__}, with the interface of ONNX Runtime {get_version_string()}"


def print_debug_info() -> None:
    print(get_build_info())


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[Any]:
    return []


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """For the random operators of sessions that are made from now on."""
    defaults["seed"] = seed


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For sessions whose `use_per_session_threads` is false."""
    defaults["threads"] = intra_op_num_threads


def _accept(*arguments: Any, **keywords: Any) -> None:
    """Has no effect in ShapeVM."""


create_and_register_allocator = create_and_register_allocator_v2 = preload_dlls = _accept
disable_telemetry_events = enable_telemetry_events = _accept
set_default_logger_callback = set_default_logger_severity = set_default_logger_verbosity = _accept
