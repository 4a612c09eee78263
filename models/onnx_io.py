"""Networks to ONNX and back: the shipped files are also the training checkpoints."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.inference.runtime import get_int8_path


def export(
    network: nn.Module,
    path: Path,
    inputs: dict[str, Tensor],
    outputs: list[str],
    dynamic_axes: dict[str, list[int]],
) -> None:
    """Write a graph whose initializers keep their PyTorch names, with batch norms unfolded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    get_int8_path(path).unlink(missing_ok=True)  # it was quantized from the previous weights
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=dynamic_axes,
            do_constant_folding=False,
            opset_version=17,
            dynamo=False,
        )


def store_kernels_as_float16(path: Path) -> None:
    """Halve a file's size. The graph casts each kernel back, and still computes in float32."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        name = tensor.name
        if len(tensor.dims) == 4 and name.endswith(".weight"):
            values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, f"{name}.float16"))
            cast = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)


def load(network: nn.Module, path: Path) -> None:
    """Set the parameters of `network` from a graph that `export` wrote."""
    graph = onnx.load(path).graph
    stored = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in graph.initializer}
    # The exporter stores equal tensors once, and aliases the others with Identity nodes.
    for node in graph.node:
        if node.op_type in ("Identity", "Cast") and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    state = network.state_dict()
    for name, value in state.items():
        if name.endswith("num_batches_tracked"):
            continue
        if name not in stored or stored[name].shape != value.shape:
            raise PilotageError(
                f"{path} has another architecture (no {name} of shape {tuple(value.shape)}): "
                "it still runs, but training must start from the shipped weights or from none"
            )
        state[name] = stored[name]
    network.load_state_dict(state)
