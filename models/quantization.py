"""An int8 copy of a network, for the CPU."""

import logging
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.inference.runtime import get_int8_path, to_network_input

# The input scaling and the output heads stay in float32: the heads set the sub-cell accuracy.
_QUANTIZED_NODES = re.compile(r"/(stride|merge_|smooth_)")


class _CalibrationReader:
    def __init__(self, images: Iterable[Image]) -> None:
        self._inputs = ({"image": to_network_input(image)} for image in images)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._inputs, None)


def _is_not_quantizer_advice(record: logging.LogRecord) -> bool:
    """The quantizer logs to the root logger, and advises steps that are done here."""
    return "onnxruntime" not in record.pathname or record.levelno >= logging.ERROR


def quantize_network(path: Path, calibration_images: Iterable[Image]) -> None:
    """Write `get_int8_path(path)`. Weights take 7 bits, so that no processor's sums saturate."""
    logging.getLogger().addFilter(_is_not_quantizer_advice)
    with tempfile.TemporaryDirectory() as directory:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded_path = f"{directory}/folded.onnx"
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = (node.name for node in onnx.load(folded_path).graph.node)
        quantization.quantize_static(
            folded_path,
            get_int8_path(path),
            _CalibrationReader(calibration_images),
            nodes_to_quantize=list(filter(_QUANTIZED_NODES.match, names)),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
