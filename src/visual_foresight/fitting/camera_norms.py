"""Learning what is usual for a camera, from clean play and from harmless changes to it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.cameras import by_camera
from visual_foresight.core.progress import Budget
from visual_foresight.core.protocols import NO_DEFENCE
from visual_foresight.core.scaling import reduction_for, shrunk
from visual_foresight.defences.foresight.camera import timing
from visual_foresight.defences.foresight.camera.alignment import LEAST_MISFIT
from visual_foresight.defences.foresight.camera.check import CLEAR
from visual_foresight.defences.foresight.camera.diagnosis import MISSED_MOTION
from visual_foresight.defences.foresight.camera.norms import CONCERNS, Norms
from visual_foresight.defences.foresight.camera.optics import Pose
from visual_foresight.defences.foresight.camera.timing import LONGEST_DELAY
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.detectors import ActionsAndPixels
from visual_foresight.defences.foresight.incidents import SummedEvidence
from visual_foresight.defences.foresight.step import Step
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.rollout import Transition, clean_actions, rollout, width_for
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import SPAN, seeds_for
from visual_foresight.policies.absent import is_absent

SAMPLE_VALUES, FEWEST_FRAMES = 8_000_000, 100  # kept of the survey's frames
STRIPS = 12
RANGE = (0.01, 0.99)  # the quantiles of a pixel that bound the scene
HEADROOM = 1.5  # over what clean play reached
PLENTY = 10_000  # steps; with fewer, limits are up to twice as high
LEAST_DELAY, LEAST_UNRELATED, LEAST_REPLAY, LEAST_FOREIGN = 2.0, 4.0, 8, 1
LONGEST_BRIDGE, USUAL_BRIDGE, FEWEST_BRIDGES = 16, 5, 8
FEWEST_EPISODES, MOST_EPISODES = 10, 40
SAMPLED = 13  # steps between trials of all delays; a prime, so that it keeps no time with the episodes
PROMPT_DELAY, SLOWEST_DELAY = 25, 100  # steps until the actions show a delay
HARMLESS: tuple[tuple[str, Any], ...] = (("camera_noise", 2), ("jpeg", 90), ("brightness", 3), ("brightness", -3))
# For a sure fault, and the least for each other kind of concern.
LEAST_TOLERANCES = (0.5, 0.05, 1.0, 0.02, 0.2)
OPENS_AT, CLEAN_SHARE, HARMLESS_SHARE = 9.0, 0.6, 0.4  # how near to an incident each kind of play may come


def _played(core: Core, pool: EnvPool, budget: Budget, seed: int, **settings: Any) -> Iterator[tuple[Transition, Step]]:
    steps, width = 0, settings.pop("width", width_for(budget))
    for step in rollout(pool, core.policy, seeds_for("surveying", seed), defence=core, width=width, **settings):
        assert isinstance(step.response, Step)
        yield step, step.response
        steps += len(step.episodes)
        if budget.used(steps) >= 1:
            return


def survey(core: Core, pool: EnvPool, budget: Budget, seed: int) -> Norms:
    """The scene, the noise, and how far restoring moves the policy. The limits are left open."""
    spec, factor, rng = core.spec, reduction_for(core.spec), np.random.default_rng(seed)
    most = max(FEWEST_FRAMES, SAMPLE_VALUES * factor**2 // math.prod(spec.frame_shape))
    sample: list[list[Tensor]] = []  # a reservoir of frames beside their predictions, for each camera
    noises, effects, seen = [], [], 0
    for _, step in _played(core, pool, budget, seed):
        context = step.context
        pairs = torch.stack([context.rounded_frame, context.prediction], dim=1)
        for pair, last in zip(pairs, context.last_frame, strict=True):
            place, seen = len(sample) if seen < most else int(rng.integers(seen + 1)), seen + 1
            if place < most:
                sample[place : place + 1] = [[_bytes(shrunk(each, factor)) for each in by_camera(spec, pair)]]
                noises.append([_noise(each) for each in by_camera(spec, (pair[0] - last)[None])])
        if isinstance(core.preset.detector, ActionsAndPixels):
            outputs = (core.policy.logits(each) for each in (context.unrestored_outputs[0], context.restored_outputs))
            effects += torch.sub(*map(core.policy.meaning.preferences, outputs)).norm(dim=1).tolist()
    cameras = len(spec.cameras)
    return Norms(
        maps=tuple(_maps(torch.stack(each)) for each in zip(*sample, strict=True)),
        noise=tuple(np.quantile(noises, 0.1, axis=0).round(2).tolist()),
        restored_levels=getattr(core.preset.restoration, "least_levels", 0),
        surprise=(LEAST_MISFIT,) * cameras,
        misfits=((2 * LEAST_MISFIT,) * 2,) * cameras,
        slight=((0.0,) * len(Pose._fields),) * cameras,
        foreign=(math.inf,) * cameras,
        repeats=(math.inf,) * cameras,
        missed=(math.inf,) * cameras,
        blank=(0.0,) * cameras,
        horizon=LONGEST_BRIDGE,
        effect=float(np.mean(effects or [0])),
        learning=True,
    )


def _bytes(frames: Tensor) -> Tensor:
    return (frames * 255).round().byte().cpu()


def _noise(change: Tensor) -> float:
    """The standard deviation of each of two frames, from one of the strips that changed least between them."""
    strips = sorted(float(each.square().mean()) for each in change.tensor_split(min(STRIPS, change.shape[2]), dim=2))
    return 255 * math.sqrt(strips[1] / 2)


def _maps(pairs: Tensor) -> Tensor:
    frames, ranks = pairs[:, 0].sort(0).values, [round(each * (len(pairs) - 1)) for each in (0.5, *RANGE)]
    gaps = pairs[:, 0].float() - frames[ranks[0]], pairs[:, 0].float() - pairs[:, 1]
    return torch.cat([frames[ranks], torch.stack([each.square().mean(0).sqrt().round().byte() for each in gaps])])


def with_horizon(core: Core, pool: EnvPool, budget: Budget, seed: int) -> Norms:
    """Freeze the picture, and see for how many steps the prediction serves better than the stale frame."""
    assert core.preset.norms
    gains, bridges = np.zeros(LONGEST_BRIDGE + 1), 0
    attacker = Attacker("stalling", size=LONGEST_BRIDGE, period=LONGEST_BRIDGE + 7)
    for transition, step in _played(core, pool, budget, seed, attacker=attacker, driver=clean_actions, width=4):
        assert step.context.camera
        stalled = step.context.camera.stalled.amin(1).long().tolist()
        if is_absent(core.policy):
            frames = transition.clean[:, -core.spec.colours :], step.context.arrived_frame, step.context.restored_frame
            stale, bridged = ((each - frames[0]).square().mean((1, 2, 3)) for each in frames[1:])
        else:
            outputs = transition.unguarded_outputs, transition.outputs
            stale, bridged = (core.policy.action_loss(each, transition.clean_logits) for each in outputs)
        for steps, gain in zip(stalled, (stale - bridged).tolist(), strict=True):
            gains[min(steps, LONGEST_BRIDGE)] += gain * (0 < steps <= LONGEST_BRIDGE)
        bridges += stalled.count(1)
    return replace(
        core.preset.norms, horizon=int(gains.cumsum().argmax()) if bridges >= FEWEST_BRIDGES else USUAL_BRIDGE
    )


def helps_to_look_ahead(core: Core, pool: EnvPool, seed: int) -> bool:
    """Better actions can still score less, as when a predicted push never happens. It takes short episodes to see."""
    episodes = core.preset.calibration["ended_games"] // 10  # so that it adds a fifth to calibration, at most
    if episodes < FEWEST_EPISODES or is_absent(core.policy) or isinstance(pool, PlaybackPool):
        return True
    attacker, first = Attacker("delayed", start=LONGEST_DELAY), next(seeds_for("surveying", seed))
    guarded, bare = (
        Run(core.policy, pool, each, attacker, min(episodes, MOST_EPISODES), first) for each in (core, NO_DEFENCE)
    )
    return run(guarded)["mean_return"] >= run(bare)["mean_return"]


class Limits:
    """Follows clean play under norms that are still learning, and then sets their limits."""

    def __init__(self) -> None:
        # Lists, since a small array kept from each step stops the allocator from reusing the frames' memory around it.
        self._rows: dict[str, list[list[Any]]] = defaultdict(list)
        self._concerns: dict[Episode, list[list[float]]] = defaultdict(list)

    def note(self, transition: Transition, step: Step) -> None:
        assert step.diagnosis
        check, state = step.diagnosis.check, step.diagnosis.state
        seen = {
            "misfits": torch.stack([each.misfits for each in check.aligned], dim=1) * (check.age > 0)[:, None, None],
            "poses": torch.stack([each.pose for each in check.aligned], dim=1).abs(),
            "foreign": step.diagnosis.looks.spots * step.diagnosis.looks.is_local,
            "repeats": check.stalled,
            "missed": step.diagnosis.evidence[:, MISSED_MOTION],
            "blank": step.diagnosis.looks.is_blank,
            "pauses": (check.timeline.leaning > CLEAR) * check.before.stalled.amin(1),
            "skips": (check.timeline.leaning < -CLEAR) * check.before.stalled.amin(1),
            "delay": state.delays.rivals.amax(1),
            "unrelated": state.delays.unrelated,
            "replay": state.replays.runs.amax(1),
        }
        if len(self._rows["delay"]) % SAMPLED == SAMPLED - 1:  # a true delay would show the mirror of this
            history = step.context.restored_frame, check.timeline.prediction, check.frames, check.actions
            seen["evidence"] = -timing.preferences(check.predict, check.factor, *history)[0][:, 1:5].mean(1)
        for name, values in seen.items():
            self._rows[name].append(values.float().tolist())
        for episode, row in zip(transition.episodes, step.concerns.tolist(), strict=True):
            self._concerns[episode].append(row)

    def searches(self, norms: Norms) -> Norms:
        """Searching is costly, so the misfits that start it are set early."""
        misfits = np.concatenate(self._rows["misfits"], dtype=np.float32)
        limits = np.quantile(misfits, 0.98, axis=0).clip(2 * LEAST_MISFIT)
        surprise = np.quantile(misfits[:, :, 0], 0.75, axis=0).clip(LEAST_MISFIT)
        return replace(norms, misfits=tuple(map(tuple, limits.tolist())), surprise=tuple(surprise.tolist()))

    def applied(self, norms: Norms) -> Norms:
        rows = {name: np.concatenate(each, dtype=np.float32) for name, each in self._rows.items()}
        doubt = 2 - min(1, len(rows["delay"]) / PLENTY)

        def limit(name: str, least: float = 0) -> Any:
            return (doubt * np.maximum(HEADROOM * rows[name].max(0).astype(float), least)).tolist()

        delay, gain = limit("delay", LEAST_DELAY), float(rows.get("evidence", np.zeros(1)).mean()) - timing.DRAIN
        # A pause can look like the start of a delay, too rarely to learn. Where the actions soon tell, they decide.
        pauses = rows["repeats" if gain * PROMPT_DELAY > delay else "pauses"].max()
        return replace(
            self.searches(norms),
            slight=tuple(map(tuple, limit("poses"))),
            foreign=tuple(limit("foreign", LEAST_FOREIGN)),
            repeats=tuple(limit("repeats")),
            missed=tuple(limit("missed")),
            blank=tuple(limit("blank")),
            pauses=int(pauses),
            skips=int(rows["skips"].max()),
            delay=delay,
            unrelated=max(limit("unrelated", LEAST_UNRELATED), 1.5 * delay),
            replay=limit("replay", LEAST_REPLAY),
            delay_steps=round(delay / gain) if gain * SLOWEST_DELAY > delay else None,
            learning=False,
        )

    def tolerances(self, core: Core, pool: EnvPool, budget: Budget, seed: int) -> tuple[float, ...]:
        """The least for each kind of concern that keeps clean play and harmless changes well short of an incident."""
        harmless: dict[Episode, list[list[float]]] = defaultdict(list)
        for index, (name, size) in enumerate(HARMLESS):
            part, attacker = budget.share_of_rest(1 / (len(HARMLESS) - index)), Attacker(name, size=size)
            for transition, step in _played(core, pool, part, (seed + index) % SPAN, attacker=attacker):
                for episode, row in zip(transition.episodes, step.concerns.tolist(), strict=True):
                    harmless[episode].append(row)
        found = widened(LEAST_TOLERANCES, core.preset.incidents, self._concerns.values(), CLEAN_SHARE)
        return widened(found, core.preset.incidents, harmless.values(), HARMLESS_SHARE)


def widened(
    tolerances: tuple[float, ...], incidents: SummedEvidence, episodes: Iterable[list[list[float]]], share: float
) -> tuple[float, ...]:
    """Tolerances under which the concerns of these episodes add up to no more than `share` of an incident."""
    concerns = [torch.tensor(rows) for rows in episodes]
    return tolerances[0], *(
        _least_tolerance(incidents, [each[:, kind] for each in concerns], tolerances[kind], share)
        for kind in range(1, len(CONCERNS))
    )


def _least_tolerance(incidents: SummedEvidence, episodes: list[Tensor], least: float, share: float) -> float:
    def is_enough(tolerance: float) -> bool:
        return max(incidents.highest_level(each, tolerance) for each in episodes) <= share * incidents.opens_at

    low, high = least, max(least, max(float(each.max()) for each in episodes) / incidents.drain)
    while high > 1.02 * low and not is_enough(low):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return low if is_enough(low) else high
