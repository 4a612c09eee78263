"""ONNX Runtime sessions on each execution provider."""

import hashlib
import platform
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes.util import find_library
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.cache_directory import get_cache_directory

PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_BOARD_FILES = (Path("/proc/device-tree/model"), Path("/etc/nv_tegra_release"))
_DRIVER_DIRECTORY = Path("/proc/driver/nvidia")
_DEVICE_TIMEOUT_S = 2.0
_device_lock = threading.RLock()


def load_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise PilotageError(
            "ONNX Runtime is missing: install pilotage[cpu] or pilotage[gpu]"
        ) from None
    return onnxruntime


class ProviderLoadError(RuntimeError):
    """The provider's libraries or driver are missing, so no model will run on it."""


def list_installed_providers() -> list[str]:
    """Keys of `PROVIDERS`. PyPI's GPU wheel lists TensorRT, which is a separate installation."""
    listed = load_onnxruntime().get_available_providers()
    names = [name for name, provider in PROVIDERS.items() if provider in listed]
    return [name for name in names if name != "tensorrt" or find_library("nvinfer")]


@cache
def _load_cuda_libraries() -> None:
    """From NVIDIA's Python wheels if they are installed, else from the system."""
    load_onnxruntime().preload_dlls()


@contextmanager
def lock_device(timeout_s: float = _DEVICE_TIMEOUT_S) -> Iterator[None]:
    """A CUDA graph is captured once per thread, and a call from another thread would abort that."""
    if not _device_lock.acquire(timeout=timeout_s):
        raise TimeoutError("an earlier call on the GPU has not returned")
    try:
        yield
    finally:
        _device_lock.release()


def get_engine_directory(model: bytes, shapes: Sequence[tuple[int, ...]]) -> Path:
    """An engine is valid only for one model, shape, precision, runtime, TensorRT and GPU."""
    driver_files = (
        *_DRIVER_DIRECTORY.glob("version"),
        *_DRIVER_DIRECTORY.glob("gpus/*/information"),
    )
    libraries = sorted(path.name for path in Path("/usr/lib").glob("*/libnvinfer.so*"))
    key = (shapes, "fp16", load_onnxruntime().__version__, libraries, platform.machine())
    hardware = b"".join(p.read_bytes() for p in (*_BOARD_FILES, *driver_files) if p.exists())
    digest = hashlib.sha256(model + repr(key).encode() + hardware).hexdigest()
    return get_cache_directory("engines") / digest[:16]


def open_session(
    model: bytes,
    chain: Sequence[str],
    thread_count: int,
    shapes: Sequence[tuple[int, ...]],
    dimensions: Mapping[str, int] | None = None,
    uses_cuda_graph: bool = False,
) -> Any:
    """Later providers of `chain` run the operators that the first lacks.

    `dimensions` fixes the model's symbolic dimensions, so that shape operators fold to constants.
    """
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    # Spinning between runs would starve capture and video on a small computer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for name, size in (dimensions or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    provider_options: dict[str, dict[str, object]] = {
        "cuda": {"cudnn_conv_algo_search": "HEURISTIC", "enable_cuda_graph": int(uses_cuda_graph)}
    }
    if chain[0] != "cpu":
        _load_cuda_libraries()
    if "tensorrt" in chain:
        (directory := get_engine_directory(model, shapes)).mkdir(parents=True, exist_ok=True)
        provider_options["tensorrt"] = {
            "trt_fp16_enable": True,
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(directory),
            "trt_timing_cache_enable": True,
        }
    providers = [(PROVIDERS[name], provider_options.get(name, {})) for name in chain]
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    if session.get_providers()[0] != PROVIDERS[chain[0]]:
        raise ProviderLoadError("its libraries did not load")
    return session


class Network:
    """Maps input arrays, in the model's order, to its output arrays."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._input_names = [declared.name for declared in session.get_inputs()]

    def __call__(self, *inputs: Array) -> list[Array]:
        feed = dict(zip(self._input_names, inputs, strict=True))
        outputs: list[Array] = self._session.run(None, feed)
        return outputs

    def get_dimensions(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The size that `shapes` gives to each symbolic dimension of the inputs."""
        return {
            name: size
            for declared, shape in zip(self._session.get_inputs(), shapes, strict=True)
            for name, size in zip(declared.shape, shape, strict=True)
            if isinstance(name, str)
        }


class BoundNetwork(Network):
    """For fixed shapes. Its buffers keep their addresses on the device, as a CUDA graph needs."""

    def __init__(
        self, session: Any, device: str, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        """`inputs` and `outputs` give the buffers' shapes and types."""
        super().__init__(session)
        allocate = load_onnxruntime().OrtValue.ortvalue_from_shape_and_type
        self._binding = session.io_binding()
        self._inputs = [allocate(array.shape, array.dtype, device) for array in inputs]
        self._outputs = [allocate(array.shape, array.dtype, device) for array in outputs]
        for name, buffer in zip(self._input_names, self._inputs, strict=True):
            self._binding.bind_ortvalue_input(name, buffer)
        for declared, buffer in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(declared.name, buffer)

    def __call__(self, *inputs: Array) -> list[Array]:
        with lock_device():
            for buffer, array in zip(self._inputs, inputs, strict=True):
                buffer.update_inplace(np.ascontiguousarray(array))
            self._session.run_with_iobinding(self._binding)
            return [array.copy() for array in self._binding.copy_outputs_to_cpu()]
