"""One training run: its options and its output directory."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from pilotage.models.training import BatchLoss, fit
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS


@dataclass(frozen=True)
class TrainingRun:
    """The fields are the options of `pilotage train`."""

    data: Path | None
    out: Path
    start_from: Path | None = None
    step_multiplier: float = 1.0
    siamese: bool = False
    boxes: tuple[Path, ...] = ()
    hold_out: str | None = None
    site: Path | None = None
    photo_collections: Path | None = None
    pooling: str = "cross-view"

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True
        # `out` always holds a complete set of weights, so that `--weights` can name it.
        self.out.mkdir(parents=True, exist_ok=True)
        present = {path.stem for path in self.out.glob("*.onnx")}
        for path in (self.start_from or SHIPPED_WEIGHTS).glob("*.onnx"):
            if path.name.partition(".")[0] not in present:
                shutil.copy(path, self.out)

    def require_data_directory(self) -> Path:
        if self.data is None:
            raise PilotageError("this network needs --data: see docs/models.md")
        return self.data

    def scale_count(self, count: int) -> int:
        """Multiply a number of steps or examples by `step_multiplier`."""
        return max(round(count * self.step_multiplier), 1)

    def get_checkpoint_path(self, name: str) -> Path:
        return self.out / f"{name}.checkpoint"

    def fit(
        self,
        name: str,
        network: nn.Module,
        batch_loss: BatchLoss,
        step_count: int,
        learning_rate: float,
        weight_decay: float = 0.02,
        uses_muon: bool = False,
    ) -> None:
        step_count, path = self.scale_count(step_count), self.get_checkpoint_path(name)
        fit(network.train(), batch_loss, step_count, learning_rate, path, weight_decay, uses_muon)
