"""SessionOptions, RunOptions and their enumerations. What only tunes ONNX Runtime is kept and has no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from . import _environment
from ._errors import refusal

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "RunOptions",
    "SessionOptions",
]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    def __init__(self, *settings: Any) -> None:
        self.settings = settings


# Entries that ask for other results than the model defines, unless they have one of these values.
_HARMLESS_VALUES = {
    "optimization.enable_cast_chain_elimination": ("0",),
    "optimization.enable_gelu_approximation": ("0",),
    "session.disable_cpu_ep_fallback": ("0",),
    "session.enable_quant_qdq_cleanup": ("0",),
    "session.load_model_format": ("", "ONNX"),
    "session.set_denormal_as_zero": ("0",),
}


def _entry(entries: dict[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} has no entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    # These have no effect.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _fixed_sizes: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _HARMLESS_VALUES and value not in _HARMLESS_VALUES[key]:
            raise refusal(f"{key} = {value!r}", "it would change what the model computes, or how it is read")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "SessionOptions")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session's inputs and outputs show the size. Runs still take any."""
        self._fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect, since no code depends on a size."""

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Every policy falls back to the CPU."""

    def has_providers(self) -> bool:
        return False

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        if name not in (_environment.CPU, "CPU"):
            raise refusal(f"the provider {name!r}", "ShapeVM runs on the CPU")

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        raise refusal("add_initializer", "make the weight an input of the model, and feed it")

    def add_external_initializers(self, *arguments: Any) -> NoReturn:
        raise refusal("initializers in memory", "keep the data files beside the model")

    add_external_initializers_from_files_in_memory = add_external_initializers

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise refusal("libraries of ONNX Runtime's custom operators", "give shapevm.load a shapevm.Operator")


def load_keywords(options: SessionOptions) -> dict[str, Any]:
    """What the options mean to shapevm.load."""
    if options.optimized_model_filepath:
        raise refusal("optimized_model_filepath", "ShapeVM compiles to machine code, and writes no ONNX file")
    threads = options.intra_op_num_threads if options.use_per_session_threads else _environment.defaults["threads"]
    return {
        "threads": max(threads or 0, 0),
        "seed": _environment.defaults["seed"],
        "directory": options._entries.get("session.model_external_initializers_file_folder_path") or None,
    }


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    terminate: bool = False
    # These have no effect.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def is_set(self) -> bool:
        """Makes this the `cancel` of shapevm.Program.run."""
        return self.terminate

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "RunOptions")

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise refusal("LoRA adapters", "feed the adapter's weights as inputs")
