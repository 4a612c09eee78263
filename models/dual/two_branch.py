"""A branch for the camera view and one for the map, and their two ONNX files."""

import copy
from pathlib import Path

import torch
from torch import nn

from pilotage.models import onnx_io


class TwoBranchNetwork(nn.Module):
    """Both branches start as `branch`; in the Siamese variant they remain one module."""

    name: str
    outputs: tuple[str, ...]

    def __init__(self, branch: nn.Module, siamese: bool) -> None:
        super().__init__()
        self.view = branch
        self.map = branch if siamese else copy.deepcopy(branch)

    def get_path(self, directory: Path, side: str) -> Path:
        return directory / f"{self.name}_{side}.onnx"

    def export(self, directory: Path, sides: tuple[str, ...] = ("view", "map")) -> None:
        inputs, outputs = {"image": torch.zeros(1, 3, 96, 96)}, list(self.outputs)
        for side in sides:
            path = self.get_path(directory, side)
            onnx_io.export(self.get_submodule(side), path, inputs, outputs, {"image": [2, 3]})
            onnx_io.store_kernels_as_float16(path)

    def load(self, directory: Path) -> None:
        for side in ("view", "map"):
            onnx_io.load(self.get_submodule(side), self.get_path(directory, side))
