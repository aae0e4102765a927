"""The strongest restoration that held-out play shows to be harmless, or none."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from visual_foresight.core import statistics
from visual_foresight.core.files import Header
from visual_foresight.core.progress import Budget, progress
from visual_foresight.core.protocols import NO_DEFENCE, StagedDefence
from visual_foresight.core.scaling import shrunk
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.defences.foresight.recoveries import ActOnDelivered
from visual_foresight.defences.foresight.selection import BOUNDS, USUAL_BOUND, Select
from visual_foresight.defences.foresight.snapping import SnapToForesight
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.rollout import STEP_CAP, Transition, rollout, width_for
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.logs.recording import Recording
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor, Selecting

IN_FULL = "in full"
# From the strongest down. A bound undoes dense attacks of up to two gray levels less.
SELECTING = {IN_FULL if each == USUAL_BOUND else f"with a bound of {each} gray levels": Select(each) for each in BOUNDS}
SNAPPING = {
    "without its corrector": SnapToForesight(corrects=False),
    **{f"by at most {each} gray levels": SnapToForesight(each, each, corrects=False) for each in (10, 6, 3)},
}
# In Atari, an added action loss of up to 0.009 had no cost in score that 35 episodes could show.
HARMLESS_LOSS, HARMLESS_BOUND = 0.01, 0.025  # the bound takes about 450 steps to meet, even with no loss
FEWEST_EPISODES, MOST_EPISODES = 2, 60
# Scores may show that a larger action loss is harmless: those of many episodes, or of a few that lie close together.
MANY_EPISODES, FEW_EPISODES, PLAYED_LOSS = 40, 4, 0.04
STEADY = 0.03  # the standard error of their mean, as a share of the score above random play
SQUARE, VISIBLE_LEVELS, ERASED_LEVELS = 4, 8, 64
SMALL_DROP, LARGE_DROP = 0.02, 0.5  # of the score above random play


def candidates(predictor: Predictor) -> dict[str, SnapToForesight]:
    if isinstance(predictor, Selecting):
        return {**SELECTING, "without rejecting": SnapToForesight(), **SNAPPING}
    return {IN_FULL: SnapToForesight(), **SNAPPING}


@dataclass
class HeldOutPlay:
    """Play that the predictor never saw. It is replayed to each restoration, which costs no steps of the env.

    `env` and `floor`, the score of random play, are None for a log. The recording is free of the env's added noise.
    """

    policy: Policy
    recording: Recording
    env: EnvPool | None
    floor: float | None
    seed: int
    most_played: int  # steps, with and without the guard

    def choose(self, core: Core, has_time: Callable[[], bool]) -> tuple[Preset, Header]:
        """Return `core`'s preset with the strongest harmless restoration, and the trials behind that choice.

        After the usual one, it bisects. So if time runs out, a harmless one has mostly been found.
        """
        tried: list[Header] = []
        preset, chosen = replace(core.preset, recovery=ActOnDelivered()), None
        too_few = statistics.rate_interval([0], [len(self.recording)])[1] > HARMLESS_BOUND
        restorations = candidates(core.predictor)
        left = [] if too_few else list(restorations)
        with progress("Checking that the guard is harmless") as report:
            while left and (not tried or has_time()):
                place = (len(left) - 1) // 2 if tried else left.index(IN_FULL)
                report(None, f"restoring {left[place]}")
                candidate = replace(core, preset=replace(core.preset, restoration=restorations[left[place]]))
                tried.append({"restores": left[place], **self._trial(candidate)})
                if tried[-1]["harmless"]:
                    preset, chosen = candidate.preset, left[place]
                left = left[:place] if tried[-1]["harmless"] else left[place + 1 :]
        played = {"steps": len(self.recording), "ended_episodes": ended_episodes(self.recording)}
        return preset, {"restores": chosen, **played, "tried": tried}

    def _trial(self, core: Core) -> Header:
        losses, steps = self._added_loss(core)
        loss, bound = sum(losses) / sum(steps), statistics.rate_interval(losses, steps)[1]
        measure = "changed_share" if is_absent(core.policy) else "action_loss"
        found: Header = {measure: loss, f"{measure}_at_most": bound, "scores": None}
        is_slight = loss <= HARMLESS_LOSS and bound <= HARMLESS_BOUND
        if not self._can_play or loss > self._most_loss or not (is_slight or self._scores_tell):
            return found | {"harmless": is_slight}
        # A few changed actions may be the ones that matter, which only playing shows.
        clean, guarded, floor = self._clean_returns, self._returns(core), self.floor or 0.0
        scores = {"episodes": len(clean), "clean": float(np.mean(clean)), "guarded": float(np.mean(guarded))}
        is_kept = scores["clean"] - scores["guarded"] <= SMALL_DROP * (scores["clean"] - floor)
        return found | {"scores": scores, "harmless": (is_slight or is_kept) and not scores_less(guarded, clean, floor)}

    @property
    def _can_play(self) -> bool:
        return bool(self.env) and not is_absent(self.policy)

    @property
    def _episodes(self) -> int:
        """About as many as were recorded."""
        share = min(1, self.most_played / len(self.recording))
        return int(np.clip(ended_episodes(self.recording) * share, FEWEST_EPISODES, MOST_EPISODES))

    @cached_property
    def _scores_tell(self) -> bool:
        return self._can_play and self._episodes >= FEW_EPISODES and scores_tell(self._clean_returns, self.floor or 0.0)

    @property
    def _most_loss(self) -> float:
        return PLAYED_LOSS if self._scores_tell else HARMLESS_LOSS

    def _added_loss(self, core: Core) -> tuple[list[float], list[int]]:
        """Each episode's action loss above the bare policy's, and its steps. The replay stops once it must fail.

        With no policy, the loss is the share of the frame that restoring visibly changes.
        """
        true, episodes = PlaybackPool(self.recording), range(len(self.recording.episodes))
        noise = self.env.noise if self.env else 0.0
        losses, steps = Counter[int](), Counter[int]()
        noiseless = rollout(true, core.policy, episodes)
        for step in rollout(true.with_noise(noise), core.policy, episodes, defence=core):
            reference = (next(noiseless) if noise else step).clean_logits
            guarded, bare = (core.policy.action_loss(each, reference) for each in (step.outputs, step.clean_outputs))
            added = _changed_share(step, core.spec.colours) if is_absent(core.policy) else guarded - bare
            losses.update({episode.seed: each for episode, each in zip(step.episodes, added.tolist(), strict=True)})
            steps.update(episode.seed for episode in step.episodes)
            if losses.total() > self._most_loss * len(self.recording):
                break
        return [max(0.0, losses[seed]) for seed in steps], list(steps.values())

    @cached_property
    def _clean_returns(self) -> list[float]:
        return self._returns(NO_DEFENCE)

    def _returns(self, defence: StagedDefence) -> list[float]:
        """The returns of about as many episodes and steps as were recorded."""
        assert self.env
        lengths = Counter[int]()
        for episode in self.recording.episodes:
            lengths[episode.seed] += episode.steps
        steps = min(len(self.recording), self.most_played)
        cap = min(STEP_CAP, 2 * max(lengths.values()), steps // FEWEST_EPISODES)
        seed = next(seeds_for("held_out", self.seed))
        return run(Run(self.policy, self.env, defence, None, self._episodes, seed, cap))["returns"]


def if_weaker(choice: Header, advice: str) -> list[str]:
    """What to tell the user about the outcome of `HeldOutPlay.choose`."""
    few = "" if choice["tried"] else ", which are too few"
    why = f"restoration was shown to be harmless on {choice['steps']:,} held-out steps{few}. {advice}"
    if choice["restores"] is None:
        return [f"The guard only watches and repairs nothing: no {why}"]
    if choice["restores"] not in SELECTING:  # a narrower bound is what the env allows, and no problem
        return [f"The guard restores {choice['restores']}: no stronger {why}"]
    return []


def _changed_share(step: Transition, colours: int) -> Tensor:
    """Pixels are averaged in small squares first, so that taking out a camera's noise does not count.

    A frame from which something was erased counts whole, since the smallest thing may be the one that matters.
    """
    change = (step.response.observation - step.clean)[:, -colours:] * 255
    share = (shrunk(change, SQUARE).abs().amax(1) > VISIBLE_LEVELS).float().mean((1, 2))
    return share.maximum((change.abs().amax((1, 2, 3)) > ERASED_LEVELS).float())


def scores_tell(clean: list[float], floor: float) -> bool:
    """Whether as many episodes with the guard could show a small drop."""
    error = np.std(clean, ddof=1) / np.sqrt(len(clean))
    return len(clean) >= MANY_EPISODES or bool(error < STEADY * (np.mean(clean) - floor))


def scores_less(guarded: list[float], clean: list[float], floor: float) -> bool:
    """Whether the guard lowers the score: a little but beyond chance, or by too much to put down to chance."""
    changes, worth = np.subtract(guarded, clean), np.mean(clean) - floor
    is_sure = max(statistics.interval(changes) or [0.0]) < 0
    if worth <= 0:
        return bool(is_sure)
    return bool(-changes.mean() > worth * (SMALL_DROP if is_sure else LARGE_DROP))


def ended_episodes(recording: Recording) -> int:
    """Count the episodes that ended. One that hit the env's time limit is stored as cut, like an unfinished one."""
    begun = len({episode.seed for episode in recording.episodes})
    return max(sum(not episode.cut for episode in recording.episodes), begun - width_for(Budget(len(recording))))
