"""The dual network: one branch for the rectified camera view, one for the satellite map."""

from torch import Tensor, nn
from torch.nn import functional

from pilotage.models.dual.layers import (
    PyramidMerge,
    Trunk,
    create_convolution,
)
from pilotage.models.dual.two_branch import TwoBranchNetwork

DESCRIPTOR_CHANNELS = 32


class DescriptorBranch(Trunk):
    """BGR in 0-255 to a unit descriptor and a confidence in 0-1 for each 4x4 pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.merge_stride8 = PyramidMerge(64, 128)
        self.smooth_stride8 = create_convolution(64, 64, 3)
        self.merge_stride4 = PyramidMerge(32, 64)
        self.descriptor_head = nn.Conv2d(32, DESCRIPTOR_CHANNELS, 3, padding=1)
        self.confidence_head = nn.Conv2d(32, 1, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        stride4, stride8, stride16 = self.extract_features(image)
        stride8 = self.smooth_stride8(self.merge_stride8(stride8, stride16))
        hidden = self.merge_stride4(stride4, stride8)
        descriptors = functional.normalize(self.descriptor_head(hidden).float())
        return descriptors, self.confidence_head(hidden).float().sigmoid()


class DualNetwork(TwoBranchNetwork):
    view: DescriptorBranch
    name = "dual"
    outputs = ("descriptors", "confidence")

    def __init__(self, siamese: bool = False) -> None:
        super().__init__(DescriptorBranch(), siamese)
