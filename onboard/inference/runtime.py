"""The shipped networks, each on the fastest provider that runs it correctly."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import InferenceSettings
from pilotage.onboard.inference.fallback import Backend, FallbackNetwork
from pilotage.onboard.inference.half_precision import load_float16_model
from pilotage.onboard.inference.providers import (
    PROVIDERS,
    BoundNetwork,
    Network,
    ProviderLoadError,
    list_installed_providers,
    lock_device,
    open_session,
)

log = logging.getLogger(__name__)

SHIPPED_WEIGHTS = Path(__file__).parents[2] / "models" / "weights"
CPU_FALLBACK_TEXT, GPU_RESTORED_TEXT = "GPU failed; running on the CPU", "running on the GPU again"
_MAX_GPU_RELATIVE_ERROR = 0.05


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def to_network_input(images: Image) -> Array:
    """One BGR image, or a stack of them, as a network's float (n, 3, rows, columns) input."""
    batch = images.reshape(-1, *images.shape[-3:])
    return np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)


def make_test_input(width: int, height: int) -> Array:
    """An input to verify a provider with."""
    return to_network_input(
        np.random.default_rng(0).integers(60, 200, (height, width, 3), np.uint8)
    )


def get_int8_path(path: Path) -> Path:
    """The path of a network's quantised copy, which the CPU runs instead."""
    return path.with_suffix(".int8.onnx")


class _ModelSource(NamedTuple):
    path: Path
    output_name: str | None = None  # selects the subgraph that this output depends on

    @property
    def name(self) -> str:
        return self.path.stem + (f":{self.output_name}" if self.output_name else "")

    def read_model(self, prefers_int8: bool = False) -> bytes:
        int8_path = get_int8_path(self.path)
        path = int8_path if prefers_int8 and int8_path.exists() else self.path
        if not self.output_name:
            return path.read_bytes()
        import onnx  # which would delay every start

        model = onnx.load(path)
        input_names = [declared.name for declared in model.graph.input]
        subgraph = onnx.utils.Extractor(model).extract_model(input_names, [self.output_name])
        return bytes(subgraph.SerializeToString())


class BackendName(NamedTuple):
    """A `Backend` without its network, whose memory is released when its user drops it."""

    provider: str
    description: str


class GpuConfiguration(NamedTuple):
    provider: str
    is_float16: bool
    uses_cuda_graph: bool = False

    def __str__(self) -> str:
        options = ("FP16" if self.is_float16 else "TF32") + ", CUDA graph" * self.uses_cuda_graph
        return f"{PROVIDERS[self.provider]} ({options})"


def list_gpu_configurations(
    providers: Sequence[str], example: Sequence[Array], is_fixed: bool
) -> Iterator[GpuConfiguration]:
    """Fastest first. TensorRT and CUDA graphs would be rebuilt for each new shape."""
    # The networks with several inputs compute indices in floating point, which FP16 would round.
    is_convolutional = len(example) == 1
    for provider in providers:
        if provider == "tensorrt" and is_fixed:
            yield GpuConfiguration(provider, True)
        elif provider == "cuda":
            for is_float16 in (True, False) if is_convolutional else (False,):
                for uses_cuda_graph in (True, False) if is_fixed else (False,):
                    yield GpuConfiguration(provider, is_float16, uses_cuda_graph)


class Runtime:
    """Opens networks by name from one directory of weights."""

    def __init__(
        self,
        weights: Path | str | None = None,
        providers: Sequence[str] = tuple(PROVIDERS),
        threads: int | None = None,
        announce: Callable[[str], None] = log.warning,
    ) -> None:
        """By default a network has half the cores, since two run at once.

        `announce` receives a short text when networks fall back to the CPU, and when they return.
        """
        self._weights = Path(weights or SHIPPED_WEIGHTS)
        self._providers, self._announce = providers, announce
        self._thread_count = threads or min(max(count_cores() // 2, 1), 4)
        self._fixed_networks: dict[object, Network] = {}
        self._cpu_backends: dict[str, Backend] = {}
        self._gpu_retries: dict[FallbackNetwork, Callable[[], Backend | None]] = {}
        self._degraded_names: set[str] = set()
        self.backends: dict[str, BackendName] = {}
        """What runs each network opened so far."""

    @classmethod
    def from_settings(
        cls, settings: InferenceSettings, announce: Callable[[str], None] = log.warning
    ) -> "Runtime":
        return cls(settings.weights, settings.providers, settings.threads, announce)

    def _get_path(self, name: str) -> Path:
        return self._weights / f"{name}.onnx"

    def compute_digest(self, *names: str) -> str:
        digest = hashlib.sha256()
        for name in names:
            with self._get_path(name).open("rb") as file:
                while chunk := file.read(1 << 18):
                    digest.update(chunk)
        return digest.hexdigest()[:12]

    def open(self, name: str, *example: Array, is_fixed: bool = True) -> Network:
        """With `is_fixed`, every later input has the shape of `example`.

        Such a network is opened once, so a pipeline that restarts in flight loads no model.
        """
        source = _ModelSource(self._get_path(name))
        if not is_fixed:
            return self._open_network(source, example, is_fixed)
        key = name, *(array.shape for array in example)
        if key not in self._fixed_networks:
            self._fixed_networks[key] = self._open_network(source, example, is_fixed)
        return self._fixed_networks[key]

    def open_subgraph(self, name: str, output_name: str, *example: Array) -> Network:
        """Only the operators that `output_name` depends on, for inputs of any shape."""
        source = _ModelSource(self._get_path(name), output_name)
        return self._open_network(source, example, is_fixed=False)

    def retry_gpu(self) -> None:
        """Load again each network that no GPU provider would open."""
        for network, open_on_gpu in list(self._gpu_retries.items()):
            if gpu := open_on_gpu():
                network.gpu = gpu
                del self._gpu_retries[network]

    def _open_network(
        self, source: _ModelSource, example: Sequence[Array], is_fixed: bool
    ) -> Network:
        source.path.stat()  # a missing file is no provider's fault
        name, installed = source.name, list_installed_providers()
        chain = [provider for provider in self._providers if provider in installed]
        cpu = None
        if "cpu" in chain:
            cpu = self._cpu_backends.get(name) or self._open_on_cpu(source, example)
            if is_fixed:  # the others serve one site build, and their memory is released after it
                self._cpu_backends[name] = cpu
        preferred = chain[: chain.index("cpu")] if cpu else chain
        configurations = list(list_gpu_configurations(preferred, example, is_fixed))
        open_on_gpu = partial(self._open_on_gpu, source, example, is_fixed, chain, configurations)
        gpu = open_on_gpu() if configurations else None
        if not (backend := gpu or cpu):
            providers = ", ".join(self._providers)
            raise PilotageError(f"{source.path} runs on none of: {providers}")
        self._set_backend(name, bool(configurations), backend)
        if not (cpu and configurations):
            return backend.network
        network = FallbackNetwork(name, gpu, cpu, partial(self._set_backend, name, True))
        if is_fixed and not gpu:
            self._gpu_retries[network] = open_on_gpu
        return network

    def _set_backend(self, name: str, prefers_gpu: bool, backend: Backend) -> None:
        log.info("%s runs on %s", name, backend.description)
        self.backends[name] = BackendName(backend.provider, backend.description)
        was_degraded = bool(self._degraded_names)
        if prefers_gpu and backend.provider == "cpu":
            self._degraded_names.add(name)
        else:
            self._degraded_names.discard(name)
        if was_degraded != bool(self._degraded_names):
            self._announce(GPU_RESTORED_TEXT if was_degraded else CPU_FALLBACK_TEXT)

    def _open_on_cpu(self, source: _ModelSource, example: Sequence[Array]) -> Backend:
        try:
            model = source.read_model(prefers_int8=True)
            network = Network(open_session(model, ["cpu"], self._thread_count, []))
            if self._weights != SHIPPED_WEIGHTS:  # a test run would add 0.2 s to each restart
                network(*example)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise PilotageError(f"{source.path} does not run: {error}") from None
        return Backend("cpu", PROVIDERS["cpu"], network)

    def _open_on_gpu(
        self,
        source: _ModelSource,
        example: Sequence[Array],
        is_fixed: bool,
        chain: Sequence[str],
        configurations: Sequence[GpuConfiguration],
    ) -> Backend | None:
        """A provider can be listed, and even load, yet fail to run or give wrong outputs."""
        model, shapes = source.read_model(), [array.shape for array in example]
        reference = Network(open_session(model, ["cpu"], self._thread_count, shapes))
        expected, dimensions = reference(*example), reference.get_dimensions(shapes)
        unloadable_providers = set()
        for configuration in configurations:
            provider, is_float16, uses_cuda_graph = configuration
            if provider in unloadable_providers:
                continue
            try:
                with lock_device():
                    session = open_session(
                        load_float16_model(model) if is_float16 and provider == "cuda" else model,
                        chain[chain.index(provider) :],
                        1,
                        shapes,
                        dimensions if is_fixed else None,
                        uses_cuda_graph,
                    )
                    network = (
                        BoundNetwork(session, "cuda", example, expected)
                        if is_fixed
                        else Network(session)
                    )
                    _verify_outputs(network(*example), expected)
            except Exception as error:  # ONNX Runtime's errors share no narrower base
                log.warning("%s failed on %s: %s", source.name, configuration, error)
                if isinstance(error, ProviderLoadError):
                    unloadable_providers.add(provider)
            else:
                return Backend(provider, str(configuration), network)
        return None


def _verify_outputs(actual: Sequence[Array], expected: Sequence[Array]) -> None:
    for gpu_output, cpu_output in zip(actual, expected, strict=True):
        error, norm = np.linalg.norm(gpu_output - cpu_output), np.linalg.norm(cpu_output)
        if not error <= _MAX_GPU_RELATIVE_ERROR * norm:
            raise RuntimeError(f"an output differs from the CPU's by {error / norm:.0%}")
