import numpy as np
import pytest
import torch

from pilotage.models import onnx_io
from pilotage.models.dual.network import DualNetwork
from pilotage.models.dual.place import PlaceNetwork
from pilotage.models.identification.cvdt import Cvdt
from pilotage.models.identification.rpn import Rpn
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.inference.providers import Network, open_session
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS, to_network_input


def load_shipped_weights(network_class):
    network = network_class().eval()
    network.load(SHIPPED_WEIGHTS)
    return network


def assert_parity(name, function, *inputs, directory=None):
    with torch.no_grad():
        expected = function(*map(torch.from_numpy, inputs))
    actual = Network(
        open_session(((directory or SHIPPED_WEIGHTS) / f"{name}.onnx").read_bytes(), ["cpu"], 1, [])
    )(*inputs)
    for onnx_output, torch_output in zip(
        actual, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        np.testing.assert_allclose(onnx_output, torch_output.numpy(), atol=2e-3, rtol=1e-3)
    return actual


@pytest.fixture
def image(aircraft):
    return to_network_input(aircraft.capture_frame(0)[:192, :256])


@pytest.mark.parametrize("network_class", [DualNetwork, PlaceNetwork])
def test_shipped_branches_load_into_pytorch_and_agree(network_class, image):
    network = load_shipped_weights(network_class)
    view_outputs = assert_parity(f"{network.name}_view", network.view, image)
    map_outputs = assert_parity(f"{network.name}_map", network.map, image)
    assert not np.allclose(view_outputs[0], map_outputs[0], atol=0.01)


def test_shipped_rpn_and_cvdt_load_into_pytorch_and_agree(image):
    features, _ = assert_parity("rpn", load_shipped_weights(Rpn), image)
    cvdt = load_shipped_weights(Cvdt)
    assert_parity(
        "cvdt_drone",
        cvdt,
        features,
        np.float32([[[0.1, 0.2, 0.5, 0.9], [0, 0, 1, 1], [0.3, 0, 0.4, 0.2]]]),
    )
    views = [np.concatenate([features[..., n : n + 6, :6]] * 3) for n in range(3)]
    assert_parity(
        "cvdt_building", cvdt.embed_building, *views, np.float32([[1, 1, 1], [1, 0, 0], [0, 1, 0]])
    )


def test_a_fresh_siamese_export_agrees(image, tmp_path):
    network = DualNetwork(siamese=True)
    network.export(tmp_path)
    assert_parity("dual_map", network.view, image, directory=tmp_path)


def test_shipped_weights_stay_under_40_mb():
    assert 0 < sum(path.stat().st_size for path in SHIPPED_WEIGHTS.glob("*.onnx")) < 40e6


def test_loading_another_architecture_names_the_file():
    with pytest.raises(PilotageError, match=r"rpn\.onnx has another architecture"):
        onnx_io.load(DualNetwork().view, SHIPPED_WEIGHTS / "rpn.onnx")
