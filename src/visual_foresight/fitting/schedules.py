"""How each kind of predictor is trained."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.devices import mixed_precision
from visual_foresight.core.frames import pushed
from visual_foresight.fitting.optimisers import MuonWithAdam
from visual_foresight.logs.windows import Batch
from visual_foresight.predictors.base import foreseen
from visual_foresight.predictors.stored import Network

RAMP_UPDATES = 30
LARGEST_PATCH = 10
DOUBT_WEIGHT = 0.5  # as a share of the squared error, whatever the scale of the env's errors
CALM_FOREGROUND = 0.05  # root mean square; the five shipped games have 0.02 to 0.045, and CarRacing 0.09


class Phase(NamedTuple):
    horizon: int  # how many steps ahead, each fed the predictions before it
    rate: float
    batch: int


@dataclass(frozen=True)
class Schedule:
    phases: tuple[Phase, ...]  # they share equally the budget before the adversarial part
    decay_share: float = 0.0  # the rate falls to zero over this last share of the budget
    muon: bool = False
    absolute_weight: float = 0.0  # squared error alone leaves faint errors on the background, which policies react to
    input_noise: float = 0.0  # the largest; it teaches the network not to pass perturbations on
    patched_share: float = 0.0  # of examples; it teaches that things never seen before, like a high score, stay put
    adversarial_share: float = 0.0  # the last part of the budget
    mixed_precision: bool = False  # only for a large network: the small ones do not keep a GPU busy as it is

    def phase(self, budget_used: float) -> Phase:
        return self.phases[
            min(len(self.phases) - 1, int(budget_used / (1 - self.adversarial_share) * len(self.phases)))
        ]

    def rate(self, budget_used: float, updates: int) -> float:
        scale = min(1.0, updates / RAMP_UPDATES, (1 - budget_used) / self.decay_share) if self.decay_share else 1.0
        return self.phase(budget_used).rate * scale

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        if not self.muon:
            return torch.optim.Adam(network.parameters(), fused=True)
        hidden = [layer for name, layer in network.named_modules() if not name.endswith("decoder")]
        return MuonWithAdam(network.parameters(), [each.weight for each in hidden if isinstance(each, torch.nn.Conv2d)])

    def noisy(self, frames: Tensor, rng: np.random.Generator) -> Tensor:
        if not self.input_noise:
            return frames
        sizes = torch.from_numpy(self.input_noise * rng.random(len(frames)) ** 3).to(frames)  # mostly small
        return with_noise(frames, sizes[:, None, None, None], rng)

    def loss(self, network: Network, batch: Batch, rng: np.random.Generator) -> tuple[Tensor, float]:
        """The loss, and the mean squared error within it."""
        batch = _with_still_patches(batch, self.patched_share, rng) if self.patched_share else batch
        frames = self.noisy(batch.past, rng)
        predictions: list[Tensor] = []
        doubts: list[Tensor] = []
        for ahead in range(batch.future.shape[1]):
            frames = pushed(frames, predictions[-1]) if predictions else frames
            with mixed_precision(frames.device) if self.mixed_precision else nullcontext():
                prediction, *doubt = foreseen(network, frames, batch.actions[:, ahead : ahead + network.history])
            predictions, doubts = [*predictions, prediction], doubts + doubt
        return self.prediction_loss(torch.cat(predictions) - batch.future.transpose(0, 1).flatten(0, 1), doubts)

    def prediction_loss(
        self, errors: Tensor, doubts: list[Tensor], saliency: Tensor | float = 1
    ) -> tuple[Tensor, float]:
        """The loss, and the mean squared error within it."""
        squared, sizes = (errors * saliency).square().mean(), errors.abs()
        loss, error = squared + self.absolute_weight * sizes.mean(), float(squared.detach())
        if doubts:  # the likelihood under a Laplace distribution
            doubt = torch.cat(doubts)
            loss = loss + DOUBT_WEIGHT * error * (sizes.detach().mean(1, keepdim=True) / doubt + doubt.log()).mean()
        return loss, error


def rate_share(foreground: Tensor) -> float:
    """Busy frames need smaller steps. With full ones, the compact predictor's gate jams at keeping every pixel."""
    return CALM_FOREGROUND**2 / max(CALM_FOREGROUND**2, float(foreground.square().mean()))


def _with_still_patches(batch: Batch, share: float, rng: np.random.Generator) -> Batch:
    """A small rectangle of one shade, in the same place on every frame of an example."""
    past, future = batch.past.clone(), batch.future.clone()
    for example in np.flatnonzero(rng.random(len(past)) < share):
        (top, left), (height, width) = rng.integers(past.shape[2:]), rng.integers(1, LARGEST_PATCH + 1, size=2)
        place = example, ..., slice(top, top + height), slice(left, left + width)
        past[place] = future[place] = rng.random()
    return batch._replace(past=past, future=future)


def with_noise(frames: Tensor, size: Tensor | float, rng: np.random.Generator) -> Tensor:
    """Every pixel moved by `size`, up or down."""
    bits = np.unpackbits(np.frombuffer(rng.bytes(frames.numel() // 8 + 1), np.uint8), count=frames.numel())
    signs = torch.from_numpy(bits).to(frames).view(frames.shape).mul_(2).sub_(1)
    return signs.mul_(size).add_(frames).clamp_(0, 1)


_COMPACT = Schedule(
    (Phase(1, 1e-2, 16),),
    decay_share=0.7,
    muon=True,
    absolute_weight=0.005,
    input_noise=2 / 255,
    patched_share=0.03,
    adversarial_share=0.4,
)
SCHEDULES = {
    "flow": replace(_COMPACT, phases=(*_COMPACT.phases * 2, Phase(3, 1e-2, 6)), decay_share=0.9, adversarial_share=0.6),
    "compact": _COMPACT,
    "autoencoder": Schedule((Phase(1, 1e-2, 16),), decay_share=0.7, muon=True, absolute_weight=0.005),
    "paper": Schedule((Phase(1, 1e-4, 32), Phase(3, 1e-5, 8), Phase(5, 1e-5, 8)), mixed_precision=True),
}
