"""FP16 copies of the convolutional networks, for the CUDA provider."""

import hashlib

from pilotage.onboard.inference.providers import PROVIDERS, load_onnxruntime
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.cache_directory import get_cache_directory

# The operators of input scaling and L2 normalisation, whose values leave the range of FP16.
_FLOAT32_OPERATORS = ["Clip", "Div", "Expand", "Max", "Min", "Range", "ReduceL2", "Sub"]


def load_float16_model(model: bytes) -> bytes:
    """Return `model` with FP16 weights and activations, and FP32 inputs and outputs."""
    onnxruntime = load_onnxruntime()
    digest = hashlib.sha256(model + repr((onnxruntime.__version__, _FLOAT32_OPERATORS)).encode())
    path = get_cache_directory("float16") / f"{digest.hexdigest()[:16]}.onnx"
    if not path.exists():
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        with replace_atomically(path, is_durable=True) as staged:
            # Batch norms are folded into the convolutions first, in FP32.
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = str(staged)
            onnxruntime.InferenceSession(model, options, [PROVIDERS["cpu"]])
            converted = convert_float_to_float16(
                onnx.load(staged), keep_io_types=True, op_block_list=_FLOAT32_OPERATORS
            )
            staged.write_bytes(converted.SerializeToString())
    return path.read_bytes()
