"""The region proposal network, whose backbone also feeds the CVDT."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from pilotage.models import onnx_io
from pilotage.models.backbones import MobileNet
from pilotage.onboard.identification.anchors import ANCHORS_PER_CELL

_WIDTH = 96


def _stage(inputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * ((kernel - 1) // 2)
    convolution = nn.Conv2d(inputs, _WIDTH, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU())


class Rpn(nn.Module):
    """An image in; stride-16 features, and each anchor's logit and box offsets, out."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.trunk = MobileNet(pretrained)
        self.from_fine = _stage(40, 2, stride=2)
        self.from_middle = _stage(112, 1)
        self.from_coarse = _stage(160, 1)
        self.head = nn.Sequential(_stage(_WIDTH, 3), _stage(_WIDTH, 3, dilation=2))
        self.predict = nn.Conv2d(_WIDTH, ANCHORS_PER_CELL * 5, 3, padding=1)
        nn.init.normal_(self.predict.weight, std=0.005)
        self.predict.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 0]).repeat(ANCHORS_PER_CELL))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        fine, middle, coarse = self.trunk(image)
        merged = self.from_fine(fine) + self.from_middle(middle)
        merged = merged + functional.interpolate(self.from_coarse(coarse), scale_factor=2.0)
        predictions = self.predict(merged + self.head(merged)).permute(0, 2, 3, 1)
        features = torch.cat([functional.avg_pool2d(fine, 2), middle], dim=1)
        return features, predictions.reshape(image.shape[0], -1, 5)

    def export(self, directory: Path) -> None:
        example = {"image": torch.zeros(1, 3, 64, 64)}
        outputs = ["features", "predictions"]
        onnx_io.export(self, directory / "rpn.onnx", example, outputs, {"image": [0, 2, 3]})

    def load(self, directory: Path) -> None:
        onnx_io.load(self, directory / "rpn.onnx")
