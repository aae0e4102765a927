"""Cheap methods with no learning, to show beside a guard. They run in the same core, so attacks can go through them."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from visual_foresight.frames import per_game, straight_through, to_gray_levels
from visual_foresight.guard.guard import Guard
from visual_foresight.guard.parts import Moment, Restoration
from visual_foresight.guard.presets import Preset
from visual_foresight.guard.recoveries import ActOnRestored
from visual_foresight.guard.restorations import snapped
from visual_foresight.predictors.base import Predictor

RECOVERING = ("dead_band", "gray_levels")


@dataclass(eq=False)
class LastFrame:
    """The predictor that expects nothing to move."""

    background: Tensor
    history: int = 1

    def __call__(self, frames: Tensor, actions: Tensor) -> Tensor:
        return frames


def background_residual(guard: Guard) -> Guard:
    """Scores the median distance of a frame from the background."""

    def residual(moment: Moment) -> Tensor:
        return (to_gray_levels(moment.frame) - to_gray_levels(moment.background)).abs().flatten(1).median(1).values

    return without_learning(guard, Preset(residual))


def copy_last_frame(guard: Guard) -> Guard:
    """The paper's score, with the last frame as the prediction."""
    return without_learning(guard, Preset(guard.file.presets["paper"].detector))


def dead_band(guard: Guard, levels: float) -> Guard:
    """Each pixel keeps its last value unless it moved by more than `levels`. A game starts from the background."""

    def restore(moment: Moment) -> Tensor:
        last = per_game(moment.started, moment.prediction, moment.background.expand_as(moment.frame))
        return snapped(moment.frame, last, levels, moment.frame)

    return without_learning(guard, _restoring(restore))


def usual_gray_levels(guard: Guard, count: int) -> Guard:
    """Each pixel is rounded to the nearest of the `count` commonest gray levels in the guard's clean probes."""
    seen = guard.file.probes.stacks.flatten().bincount(minlength=256)
    usual = seen.topk(min(count, int(seen.count_nonzero()))).indices
    nearest = (usual[(torch.arange(256)[:, None] - usual).abs().argmin(1)] / 255).to(guard.policy.device)

    def restore(moment: Moment) -> Tensor:
        return straight_through(nearest[(moment.frame * 255).round().long()], moment.frame)

    return without_learning(guard, _restoring(restore))


def blind(guard: Guard) -> Guard:
    """The control: after a game's first frame, the guard sees only its own predictions."""
    return variant(guard, guard.file.predictor, _restoring(lambda moment: moment.prediction))


def defence(guard: Guard, name: str, level: float | None = None) -> Guard | None:
    """A preset, a cheap baseline or the blind control, by name."""
    if name == "none":
        return None
    if name in guard.file.presets:
        return Guard(guard.file, guard.policy, name)
    if name == "dead_band":
        return dead_band(guard, level or 0)
    if name == "gray_levels":
        return usual_gray_levels(guard, int(level or 1))
    controls = {"blind": blind, "background": background_residual, "copy_last_frame": copy_last_frame}
    return controls[name](guard)


def levels_to_try(name: str, eps: float) -> list[int]:
    """For tuning one of `RECOVERING`. It is told what the guards are not: epsilon."""
    bound = math.ceil(round(eps * 255, 3))
    return [bound, 2 * bound, 4 * bound] if name == "dead_band" else [4, 8, 16, 64]


def _restoring(restoration: Restoration) -> Preset:
    def no_evidence(moment: Moment) -> Tensor:
        return moment.frame.new_zeros(len(moment.frame))

    return Preset(no_evidence, ActOnRestored(), restoration)


def without_learning(guard: Guard, preset: Preset) -> Guard:
    return variant(guard, LastFrame(guard.file.predictor.background), preset)


def variant(guard: Guard, predictor: Predictor, preset: Preset) -> Guard:
    """The same guard with other parts. Unless the preset has a threshold, it gives scores but no alarms."""
    return Guard(replace(guard.file, predictor=predictor, presets={"baseline": preset}), guard.policy, "baseline")
