"""The optimization loop that every network shares."""

import logging
import math
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pilotage.models.muon import Muon
from pilotage.onboard.arrays import Image
from pilotage.onboard.utils.atomic import replace_atomically

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL = 100
_WARMUP_STEP_COUNT = 30
_MAX_GRADIENT_NORM = 5.0

BatchLoss = Callable[[np.random.Generator], Tensor]


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def stack_images(images: list[Image]) -> Tensor:
    """Return a float (batch, channels, rows, columns) tensor on the default device."""
    return torch.as_tensor(np.stack(images)).permute(0, 3, 1, 2).float()


def mixed_precision() -> torch.autocast:
    """Run forward passes in bfloat16 if the default device computes it natively."""
    device_type = torch.get_default_device().type
    if device_type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device_type, torch.bfloat16, enabled=is_native)


def _create_optimizers(
    network: nn.Module, weight_decay: float, uses_muon: bool
) -> list[torch.optim.Optimizer]:
    """A module's `learning_rate_scale` attribute scales the rate of all its parameters."""
    scales = {parameter: 1.0 for parameter in network.parameters() if parameter.requires_grad}
    for module in network.modules():
        if scale := getattr(module, "learning_rate_scale", None):
            scales.update((p, scale) for p in module.parameters() if p.requires_grad)

    def list_groups(is_muon: bool) -> list[dict[str, Any]]:
        selected = [p for p in scales if (uses_muon and p.ndim == 4 and len(p) > 1) == is_muon]
        return [
            {"params": [p for p in selected if scales[p] == scale], "scale": scale}
            for scale in sorted(set(scales.values()))
        ]

    adam = torch.optim.AdamW(list_groups(False), weight_decay=weight_decay, fused=True)
    return [adam, Muon(list_groups(True), weight_decay)]


def fit(
    network: nn.Module,
    batch_loss: BatchLoss,
    step_count: int,
    learning_rate: float,
    checkpoint_path: Path,
    weight_decay: float = 0.02,
    uses_muon: bool = False,
) -> None:
    """Train with AdamW on a cosine schedule, resuming from `checkpoint_path` if it exists.

    With `uses_muon`, convolution kernels take Muon's updates, which need fewer examples.
    `batch_loss` runs with `network` on `select_device()`, which is also the default device; the
    network returns to the CPU in evaluation mode. NumPy and PyTorch are seeded with the step
    number, so a resumed run equals an uninterrupted one.
    """
    device = select_device()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = _create_optimizers(network, weight_decay, uses_muon)
    first_step = 0
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint_path.exists():
        saved = torch.load(checkpoint_path, device)
        network.load_state_dict(saved["network"])
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        first_step = saved["step"]
        log.info("resuming from step %d of %s", first_step, checkpoint_path)

    start_s, losses = time.monotonic(), []
    for step in range(first_step + 1, step_count + 1):
        decay = 0.505 + 0.495 * math.cos(math.pi * step / step_count)
        for group in chain.from_iterable(optimizer.param_groups for optimizer in optimizers):
            group["lr"] = learning_rate * min(step / _WARMUP_STEP_COUNT, 1) * decay * group["scale"]
        _seed_device(device, step)
        with device:
            loss = batch_loss(np.random.default_rng(step))
        network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.detach())  # reading the value would stall a GPU at every step
        if step % CHECKPOINT_INTERVAL == 0:
            state = {
                "network": network.state_dict(),
                "optimizers": [o.state_dict() for o in optimizers],
            }
            with replace_atomically(checkpoint_path) as staging_path:
                torch.save({**state, "step": step}, staging_path)
            mean_loss, elapsed_s = torch.stack(losses).mean().item(), time.monotonic() - start_s
            log.info("step %d/%d  loss %.3f  %.0f s", step, step_count, mean_loss, elapsed_s)
            losses.clear()
    checkpoint_path.unlink(missing_ok=True)
    network.cpu().eval()


def _seed_device(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
