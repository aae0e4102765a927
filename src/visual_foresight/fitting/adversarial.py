"""The second stage of training: the guard plays through the recording, on its own histories and under attack."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from visual_foresight.core.frames import from_levels, per_env, remembering, to_gray_levels
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.core import Core, Prepared
from visual_foresight.defences.foresight.parts import StepContext
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.defences.foresight.selection import BOUNDS, USUAL_BOUND, Select
from visual_foresight.defences.foresight.snapping import SnapToForesight
from visual_foresight.fitting.schedules import Schedule
from visual_foresight.fitting.sparring import CLEAN, COLUMNS, STREAMS, UNBOUNDED, attacked, drawn_threats
from visual_foresight.fitting.victim import Victim
from visual_foresight.logs.windows import Batch, Windows
from visual_foresight.policies.absent import no_policy
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Selecting, foreseen
from visual_foresight.predictors.compact import CompactPredictor

# Groups of streams take turns, so that one update's examples are not the last one's.
# Each has its bound, in levels, so that `fit` can afterwards choose any.
GROUP_BOUNDS = (*BOUNDS, USUAL_BOUND, USUAL_BOUND) * 2
RESTART_CHANCE = 1 / 20
SURPRISE_CHANCE, FIRST_FRAME_CHANCE = 0.15, 0.2  # that a stream starts with another's history, or with none
CLEAN_WEIGHT = 5.0  # errors on clean frames are small, but most users see no others
UNBOUNDED_WEIGHT = 0.1  # for the corrector, which cannot mend those, and would learn to dim all that is unforeseen
BLIND_CHANCE = 0.5  # that the first stream goes on from its prediction, as it must when frames are lost or late


class AdversarialTraining:
    """Streams are places in the recording, each with a threat and the history that the guard restored under it.

    Without a policy that gives gradients, the attacker seeks the largest error in pixels, and only that is judged.
    A policy with memory acts as at an episode's start.
    """

    def __init__(self, network: CompactPredictor, spec: Spec, windows: Windows, policy: Policy | None) -> None:
        self._network, self._spec, self._windows = network, spec, windows
        self._policy = policy if policy and policy.gives_gradients(spec) else None
        self._core = Core(no_policy(spec, network.background.device), network, spec, Preset())
        self._depth = max(network.history, spec.stack)
        rows, (colours, *sides) = (len(GROUP_BOUNDS), STREAMS), spec.frame_shape
        self._streams = {
            "places": torch.full(rows, -1),
            "histories": torch.zeros(*rows, self._depth * colours, *sides, dtype=torch.uint8),
            "delivered": torch.zeros(*rows, *spec.frame_shape, dtype=torch.uint8),
            "velocities": torch.zeros(*rows, *spec.frame_shape, dtype=torch.float16),
            "threats": torch.zeros(*rows, COLUMNS),
        }

    def loss(self, update: int, schedule: Schedule, rng: np.random.Generator) -> tuple[Tensor, float]:
        """The loss of one group's next step, and the mean squared error of its predictions."""
        network, group, colours = self._network, update % len(GROUP_BOUNDS), self._spec.colours
        kept = {name: each[group].to(network.background.device) for name, each in self._streams.items()}
        batch, going = self._advance(group, rng)
        frame, actions = batch.future[:, 0], batch.actions[:, -network.history :]
        chance = torch.from_numpy(rng.random(STREAMS)).to(frame.device)
        is_true, started = going | (chance > SURPRISE_CHANCE), going | (chance < 1 - FIRST_FRAME_CHANCE)
        history = per_env(going, from_levels(kept["histories"]), per_env(is_true, batch.past, batch.past.roll(1, 0)))
        older = batch.past[:, batch.past.shape[1] - (self._spec.stack - 1) * colours :]
        victim = Victim(self._policy and self._policy.at(None, batch.others), older, frame, rng)

        prediction, *doubt = foreseen(network, history[:, -network.history * colours :], actions)
        judged = (prediction - frame)[is_true], [each[is_true] for each in doubt], victim.saliency[is_true]
        loss, error = schedule.prediction_loss(*judged)

        restoration = Select(GROUP_BOUNDS[group]) if isinstance(network, Selecting) else SnapToForesight()
        core = replace(self._core, preset=Preset(restoration=restoration))
        last = per_env(going, from_levels(kept["delivered"]), history[:, -colours:])
        state = core.initial_state(STREAMS)._replace(
            frames=history, actions=actions, age=started * self._depth, last_frame=last
        )
        prepared: Prepared = state, to_gray_levels(prediction.detach()), *(each.detach() for each in doubt)

        def context(delivered: Tensor) -> StepContext:
            return core.respond(prepared, torch.cat([older, delivered], dim=1)).context

        threats = per_env(going, kept["threats"], drawn_threats(victim.slope, rng).to(frame))
        velocity = per_env(going, kept["velocities"].float(), torch.zeros_like(frame))
        delivered, velocity = attacked(victim, lambda each: context(each).restored_frame, threats, velocity, rng)
        weights = frame.new_ones(STREAMS)
        weights[CLEAN] = CLEAN_WEIGHT
        correcting = weights.clone()
        correcting[UNBOUNDED] = UNBOUNDED_WEIGHT
        restored, restoration_loss = victim.restoration_loss(restoration, context(delivered), correcting, weights)

        if rng.random() < BLIND_CHANCE:
            restored[0] = prepared[1][0]
        later = {"histories": remembering(history, restored, started), "delivered": delivered}
        later = {name: (each * 255).round() for name, each in later.items()}
        for name, each in (later | {"velocities": velocity, "threats": threats}).items():
            self._streams[name][group] = each
        return loss + restoration_loss, error

    def tensors(self) -> dict[str, Tensor]:
        return self._streams if (self._streams["places"] >= 0).any() else {}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Streams of another layout start afresh, as every stream does every few steps."""
        if set(tensors) == set(self._streams):
            for name, each in self._streams.items():
                each.copy_(tensors[name])

    def _advance(self, group: int, rng: np.random.Generator) -> tuple[Batch, Tensor]:
        """Move each stream on by a step, or to a new place; and say which went on."""
        places = self._streams["places"][group].numpy() + 1
        going = (places > 0) & self._windows.follows_on(places) & (rng.random(STREAMS) > RESTART_CHANCE)
        places = np.where(going, places, self._windows.sample(STREAMS, 1, rng))
        self._streams["places"][group] = torch.from_numpy(places)
        device = self._network.background.device
        return self._windows.batch(places, self._depth, 1, device), torch.from_numpy(going).to(device)
