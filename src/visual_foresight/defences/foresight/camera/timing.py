"""Evidence on when a frame was taken: late, or long ago."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.branching import only_for
from visual_foresight.core.frames import pushed
from visual_foresight.defences.foresight.camera.alignment import MOTION_BAND

Predict = Callable[[Tensor, Tensor, Tensor], Tensor]  # from frames, actions and a delay to the next frame

LONGEST_DELAY = 6
FAINT = 6000 / 255**2  # two predictions that differ by this sum of squares give half of the evidence
DRAIN, WAKING = 0.03, 0.6  # all delays are tried only while one has this much evidence, since each costs a prediction
LONGEST_REPLAY, SIGNATURE = 256, 4
SAME = 0.02  # two frames are one if their signatures differ by this share of the last step's motion


def preference(frame: Tensor, held: Tensor, rival: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    """Which of two predictions a frame shows, from -1 for `held` to 1 for `rival`; and how clearly they differ.

    Only pixels on which they differ by more than a bounded attack could count, so errors that both make do not.
    """
    step = rival - held
    clear = (step.abs() > MOTION_BAND / 255).float()
    to_held, to_rival, size = (
        (clear * each.square()).sum((-3, -2, -1)) for each in (frame - held, frame - rival, step)
    )
    total = to_held + to_rival + FAINT * factor**2
    return (to_held - to_rival) / total, torch.minimum(size, to_held + to_rival) / total


def rolled(predict: Predict, frames: Tensor, actions: Tensor, delay: Tensor) -> Tensor:
    """The history of frames, carried on to the present with the actions that they do not show yet."""

    def step(frames: Tensor, actions: Tensor, delay: Tensor) -> Tensor:
        return pushed(frames, predict(frames, actions, delay))

    for done in range(1, LONGEST_DELAY + 1):
        frames = only_for(delay >= done, step, (frames, actions, (delay - done).clamp_min(0)), frames)
    return frames


def preferences(
    predict: Predict, factor: int, frame: Tensor, held: Tensor, frames: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """`preference` for the prediction under each delay."""
    envs, count = int(frame.shape[0]), LONGEST_DELAY + 1
    delays = torch.arange(count, device=frame.device).repeat(envs)
    frames, actions = (torch.stack([each] * count, dim=1).flatten(0, 1) for each in (frames, actions))
    rivals = predict(frames, actions, delays)
    return preference(frame[:, None], held[:, None], rivals.reshape(envs, count, *held.shape[1:]), factor)


class DelayTest(NamedTuple):
    """Cumulative sums (Page 1954) of the evidence against the delay in force."""

    rivals: Tensor  # for each other delay
    unrelated: Tensor  # that the frames show none of the actions

    def after(
        self, predict: Predict, factor: int, step: tuple[Tensor, ...], delay: Tensor, age: Tensor, surprised: Tensor
    ) -> "DelayTest":
        """`step` holds the restored frame, its prediction, and the frames and actions that this was made from."""

        def all_rivals(test: DelayTest, *step: Tensor) -> DelayTest:
            leaning, clarity = preferences(predict, factor, *step)
            return DelayTest(test.rivals + leaning, test.unrelated + (leaning + clarity / 4).mean(1))

        def one_rival(
            test: DelayTest, rival: Tensor, frame: Tensor, held: Tensor, frames: Tensor, actions: Tensor
        ) -> DelayTest:
            leaning = preference(frame, held, predict(frames, actions, rival), factor)[0]
            is_rival = rival[:, None] == torch.arange(LONGEST_DELAY + 1, device=rival.device)
            return DelayTest(test.rivals + is_rival * leaning[:, None], test.unrelated)

        awake = (self.rivals.amax(1) > WAKING) | (self.unrelated > WAKING)
        is_even, sound = age % 2 == 0, delay == 0
        rival = torch.where(is_even, delay - 1 + 2 * sound, delay + 1 + 2 * sound).clamp(0, LONGEST_DELAY)
        test = only_for(awake, all_rivals, (self, *step), self)
        test = only_for(~awake & surprised, one_rival, (test, rival, *step), test)
        return DelayTest(*((each - DRAIN).clamp_min(0) for each in test))


class ReplayTest(NamedTuple):
    """A policy that is shown old frames takes its old actions, so the actions cannot give a loop away.

    A loop shows as frames that were seen before, in the same order, starting with a jump that was not predicted.
    """

    signatures: Tensor  # of the latest frames, newest first
    runs: Tensor  # for each distance back, the steps in a row that matched since such a jump

    def after(self, frame: Tensor, surprised: Tensor) -> "ReplayTest":
        pixels = frame.flatten(1)
        signature = (pixels @ _projection(int(pixels.shape[1]), frame.device))[:, None]
        distances = (self.signatures - signature).abs().sum(2)
        motion = distances[:, :1]
        runs = (self.runs + 1) * ((distances < SAME * motion) & ((self.runs > 0) | surprised[:, None]))
        signatures = torch.cat([signature, self.signatures[:, :-1]], dim=1)
        return ReplayTest(signatures, torch.where(motion > 1e-3, runs, self.runs))


@cache
def _projection(size: int, device: torch.device) -> Tensor:
    return torch.randn(size, SIGNATURE, generator=torch.Generator().manual_seed(0)).to(device)
