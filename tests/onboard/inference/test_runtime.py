"""Provider selection and fall-back. A CPU session with injected faults stands in for the GPU."""

import threading
import weakref
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.inference import providers
from pilotage.onboard.inference.half_precision import load_float16_model
from pilotage.onboard.inference.providers import PROVIDERS, BoundNetwork, Network, open_session
from pilotage.onboard.inference.runtime import (
    CPU_FALLBACK_TEXT,
    GPU_RESTORED_TEXT,
    SHIPPED_WEIGHTS,
    Runtime,
    make_test_input,
    to_network_input,
)

# Each is marked as supported in onnx-tensorrt's docs/operators.md.
TENSORRT_OPERATORS = """
Add AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv
DepthToSpace Div Equal Expand Flatten Floor Gather Gemm GlobalAveragePool HardSigmoid HardSwish
Identity Less MatMul Max MaxPool Min Mul Pad Range ReduceL2 ReduceMax ReduceSum Relu Reshape Resize
Shape Sigmoid Slice Split Squeeze Sub Transpose Unsqueeze Where""".split()
IMAGE = make_test_input(96, 96)


def read_model(name):
    return (SHIPPED_WEIGHTS / f"{name}.onnx").read_bytes()


def run_on_cpu(model, *inputs):
    return Network(open_session(model, ["cpu"], 1, []))(*inputs)


@pytest.fixture(scope="module")
def cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def gpu(monkeypatch, cache_home):
    """`fault` applies to every GPU session; `options` has each provider's last options."""
    state = SimpleNamespace(fault=None, options={}, load_count=0, call_count=0, announced=[])
    real_session = onnxruntime.InferenceSession

    class FakeGpuSession:
        def __init__(self, model, options, chain):
            self._provider, provider_options = chain[0]
            state.options[self._provider], state.load_count = provider_options, state.load_count + 1
            if state.fault == "load raises" or (
                state.fault == "no graph" and provider_options.get("enable_cuda_graph")
            ):
                raise RuntimeError("no kernel image")
            self._session = real_session(model, options, [PROVIDERS["cpu"]])

        def __getattr__(self, name):
            return getattr(self._session, name)

        def get_providers(self):
            return [PROVIDERS["cpu"] if state.fault == "missing libraries" else self._provider]

    def create_session(model, options, chain, **keywords):
        if PROVIDERS["cpu"] in (chain[0], chain[0][0]):
            return real_session(model, options, chain, **keywords)
        return FakeGpuSession(model, options, chain)

    class FakeBoundNetwork(BoundNetwork):
        def __init__(self, session, _device, inputs, outputs):
            super().__init__(session, "cpu", inputs, outputs)

        def __call__(self, *inputs):
            state.call_count += 1
            if state.fault == "call raises":
                raise RuntimeError("CUDA failure 719")
            gain = {"overflow": np.inf, "wrong outputs": 1.2}.get(state.fault, 1)
            with np.errstate(invalid="ignore"):
                return [output * gain for output in super().__call__(*inputs)]

    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    monkeypatch.setattr(onnxruntime, "get_available_providers", PROVIDERS.values)
    monkeypatch.setattr(providers, "find_library", lambda _name: "libnvinfer.so.10")
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_session)
    monkeypatch.setattr("pilotage.onboard.inference.runtime.BoundNetwork", FakeBoundNetwork)
    state.runtime = Runtime(providers=["cuda", "cpu"], threads=1, announce=state.announced.append)
    return state


@pytest.mark.parametrize(
    ("fault", "options"), [(None, "(FP16, CUDA graph)"), ("no graph", "(FP16)")]
)
def test_fastest_working_configuration_is_chosen(gpu, fault, options):
    gpu.fault = fault
    gpu.runtime.open("place_view", IMAGE)
    assert gpu.runtime.backends["place_view"].description == f"CUDAExecutionProvider {options}"
    assert not gpu.announced


@pytest.mark.parametrize("fault", ["load raises", "missing libraries", "overflow", "wrong outputs"])
def test_gpu_that_fails_to_load_is_announced_and_retried(gpu, fault):
    gpu.fault = fault
    network = gpu.runtime.open("place_view", IMAGE)
    assert np.isfinite(network(IMAGE)[0]).all()
    assert gpu.runtime.backends["place_view"].provider == "cpu"
    with pytest.raises(PilotageError, match="runs on none of: cuda"):
        Runtime(providers=["cuda"]).open("place_view", IMAGE)
    gpu.fault = None
    gpu.runtime.retry_gpu()
    network(IMAGE)
    assert gpu.runtime.backends["place_view"].provider == "cuda"
    assert gpu.announced == [CPU_FALLBACK_TEXT, GPU_RESTORED_TEXT]


@pytest.mark.parametrize("fault", ["call raises", "overflow"])
def test_failure_in_flight_loses_no_frame_and_loads_no_model(gpu, fault):
    network = gpu.runtime.open("place_view", IMAGE)
    expected, load_count = network(IMAGE)[0], gpu.load_count
    gpu.fault, gpu.call_count = fault, 0
    for _ in range(20):
        assert np.linalg.norm(network(IMAGE)[0] - expected) < 0.2 * np.linalg.norm(expected)
    assert (gpu.announced, gpu.call_count) == ([CPU_FALLBACK_TEXT], 4)
    gpu.fault = None
    for _ in range(20):
        network(IMAGE)
    assert gpu.announced == [CPU_FALLBACK_TEXT, GPU_RESTORED_TEXT]
    assert gpu.runtime.open("place_view", IMAGE) is network
    assert gpu.load_count == load_count


def test_call_that_hangs_on_the_gpu_moves_other_threads_to_the_cpu(gpu, monkeypatch):
    network = gpu.runtime.open("place_view", IMAGE)
    monkeypatch.setattr(providers.lock_device.__wrapped__, "__defaults__", (0.01,))
    with providers.lock_device():
        (thread := threading.Thread(target=network, args=[IMAGE])).start()
        thread.join()
    assert gpu.announced == [CPU_FALLBACK_TEXT]


def test_engines_are_half_precision_and_keyed(gpu, monkeypatch):
    runtime, directories = Runtime(), set()
    for name, side in (("place_view", 96), ("place_view", 128), ("dual_view", 96)):
        runtime.open(name, make_test_input(side, side))
        options = gpu.options[PROVIDERS["tensorrt"]]
        directories.add(options["trt_engine_cache_path"])
    runtime.open("dual_map", IMAGE, is_fixed=False)
    assert [b.provider for b in runtime.backends.values()] == ["tensorrt", "tensorrt", "cuda"]
    assert options["trt_fp16_enable"]
    monkeypatch.setattr(onnxruntime, "__version__", "next")
    directories.add(str(providers.get_engine_directory(read_model("dual_view"), [IMAGE.shape])))
    assert len(directories) == 4


def test_listed_tensorrt_without_its_library_is_skipped_silently(gpu, monkeypatch, caplog):
    monkeypatch.setattr(providers, "find_library", lambda _name: None)
    (runtime := Runtime()).open("place_view", IMAGE)
    assert runtime.backends["place_view"].provider == "cuda"
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_variable_shape_network_is_released_when_dropped():
    runtime = Runtime(providers=["cpu"])
    reference = weakref.ref(runtime.open("place_map", make_test_input(96, 96), is_fixed=False))
    assert reference() is None
    assert runtime.backends["place_map"].provider == "cpu"


def test_subgraph_gives_the_output_of_the_whole_network():
    runtime = Runtime(providers=["cpu"])
    expected = runtime.open("rpn", IMAGE)(IMAGE)[0]
    (actual,) = runtime.open_subgraph("rpn", "features", IMAGE)(IMAGE)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_damaged_weights_are_named(tmp_path):
    (tmp_path / "rpn.onnx").write_bytes(b"truncated")
    with pytest.raises(PilotageError, match=r"rpn\.onnx does not run"):
        Runtime(tmp_path).open("rpn", IMAGE)


def test_bound_buffers_give_each_call_its_own_outputs():
    session = open_session(read_model("rpn"), ["cpu"], 1, [])
    bound = BoundNetwork(session, "cpu", [IMAGE], Network(session)(IMAGE))
    images = [IMAGE / 2, (255 - IMAGE).swapaxes(2, 3)]
    for image, outputs in zip(images, list(map(bound, images)), strict=True):
        np.testing.assert_array_equal(outputs[1], Network(session)(image)[1])


@pytest.mark.parametrize("name", ["dual_view", "rpn"])
def test_float16_convolutions_agree_with_float32(name, monkeypatch, cache_home):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    model = load_float16_model(read_model(name))
    graph = onnx.load_from_string(model).graph
    kernel_types = {tensor.data_type for tensor in graph.initializer if len(tensor.dims) == 4}
    assert onnx.TensorProto.FLOAT16 in kernel_types
    actual, expected = run_on_cpu(model, IMAGE)[0], run_on_cpu(read_model(name), IMAGE)[0]
    assert actual.dtype == np.float32
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_tensorrt_supports_every_operator():
    paths = [path for path in SHIPPED_WEIGHTS.glob("*.onnx") if ".int8" not in path.name]
    operators = {node.op_type for path in paths for node in onnx.load(path).graph.node}
    assert {"Conv"} < operators <= set(TENSORRT_OPERATORS)


def test_int8_agrees_with_floating_point_and_cannot_saturate(aircraft):
    image = to_network_input(aircraft.capture_frame(0)[:448:2, :448:2])
    expected = run_on_cpu(read_model("dual_view"), image)[0]
    actual = Runtime().open("dual_view", image)(image)[0]
    assert 0.99 < np.percentile((expected * actual).sum(axis=1), 1) < 0.99999
    initializers = onnx.load_from_string(read_model("dual_view.int8")).graph.initializer
    tensors = map(onnx.numpy_helper.to_array, initializers)
    largest = max(np.abs(t.astype(int)).max() for t in tensors if t.dtype == np.int8)
    assert 2 * 255 * largest < 2**15  # x86 without VNNI sums pairs of products in 16 bits
