"""ImageNet backbones from timm, cut to the stages that the networks use."""

from typing import cast

import timm
import torch
from torch import Tensor, nn

MOBILENET_NAME = "mobilenetv3_large_100.ra_in1k"


class Backbone(nn.Module):
    """A timm feature extractor whose input is BGR in 0-255.

    The stages are this module's own children, so parameters keep timm's names.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, extractor: nn.Module) -> None:
        super().__init__()
        for name, child in extractor.named_children():
            self.add_module(name, child)
        for name, values in ("mean", (123.7, 116.3, 103.5)), ("std", (58.4, 57.1, 57.4)):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)

    def normalize_input(self, bgr: Tensor) -> Tensor:
        """Convert to RGB with the ImageNet statistics."""
        return (bgr.flip(1) - self.mean) / self.std

    def run_layers(self, features: Tensor, *names: str) -> Tensor:
        for name in names:
            features = self.get_submodule(name)(features)
        return features


class MobileNet(Backbone):
    """MobileNetV3-Large: 40 channels at stride 8, 112 at stride 16 and 160 at stride 32."""

    blocks: nn.Sequential
    learning_rate_scale = 0.15
    """It trains mostly on rendered frames, and must keep its features for real ones."""

    def __init__(self, pretrained: bool = False) -> None:
        extractor = timm.create_model(MOBILENET_NAME, pretrained, features_only=True)
        blocks = cast(nn.Sequential, extractor.blocks)
        del blocks[6:], cast(nn.Sequential, blocks[5])[2:]
        super().__init__(extractor)

    def get_early_layers(self) -> list[nn.Module]:
        """The generic edge and texture layers, which cost most to train and gain least."""
        return [self.get_submodule("conv_stem"), self.get_submodule("bn1"), *self.blocks[:3]]

    def forward(self, bgr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        stem = self.run_layers(self.normalize_input(bgr), "conv_stem", "bn1", "act1")
        stride8 = self.run_layers(stem, "blocks.0", "blocks.1", "blocks.2")
        stride16 = self.run_layers(stride8, "blocks.3", "blocks.4")
        return stride8, stride16, self.run_layers(stride16, "blocks.5")
