"""Layers that ONNX Runtime runs fast in int8."""

from torch import Tensor, nn
from torch.nn import functional

from pilotage.onboard.localization.matching.constants import BLANK

_INTENSITY_SD = 58.0
_INITIAL_RESIDUAL_GAIN = 0.3


def create_convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, has_activation: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    activation = [nn.ReLU(inplace=True)] if has_activation else []
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *activation)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = create_convolution(channels, channels, 3)
        self.second = create_convolution(channels, channels, 3, has_activation=False)
        nn.init.constant_(self.second.get_parameter("1.weight"), _INITIAL_RESIDUAL_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.second(self.first(features)))


class Trunk(nn.Module):
    """The first layers of a branch. Most channels are at coarse strides, where they cost least."""

    def __init__(self) -> None:
        super().__init__()
        # Even kernels centre each cell on its 4x4 pixels.
        self.stride4 = nn.Sequential(
            create_convolution(4, 16, 4, stride=2),
            create_convolution(16, 32, 4, stride=2),
            create_convolution(32, 32, 3),
        )
        self.stride8 = nn.Sequential(create_convolution(32, 64, 3, stride=2), ResidualBlock(64))
        self.stride16 = nn.Sequential(create_convolution(64, 128, 3, stride=2), ResidualBlock(128))

    def extract_features(self, bgr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At strides 4, 8 and 16. `bgr` is in 0-255, and its sides are multiples of 16."""
        # The fast int8 convolution needs a multiple of 4 input channels.
        stride4 = self.stride4(functional.pad((bgr - BLANK) / _INTENSITY_SD, (0, 0, 0, 0, 0, 1)))
        stride8 = self.stride8(stride4)
        return stride4, stride8, self.stride16(stride8)

    def copy_trunk(self, source: "Trunk") -> None:
        for name in "stride4", "stride8", "stride16":
            self.get_submodule(name).load_state_dict(source.get_submodule(name).state_dict())


class PyramidMerge(nn.Module):
    """Coarse features, upsampled and added to those at half their stride."""

    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()
        self.lateral = create_convolution(fine_channels, fine_channels, 1, has_activation=False)
        self.top_down = create_convolution(
            coarse_channels, 4 * fine_channels, 1, has_activation=False
        )

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        upsampled = functional.pixel_shuffle(self.top_down(coarse), 2)
        return functional.relu(self.lateral(fine) + upsampled)
