"""The second stage of training: the guard plays through the recording, on its own histories and under attack."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.ascent import ascent
from visual_foresight.attacks.context import AttackContext, AttackState, DefenceView
from visual_foresight.core.frames import from_levels, per_env, pushed, to_gray_levels
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.presets import standard_presets
from visual_foresight.fitting.schedules import Schedule, pixel_loss, with_noise
from visual_foresight.logs.windows import Batch, Windows
from visual_foresight.policies.absent import no_policy
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.compact import CompactPredictor

# Groups of streams take turns, so that one update's examples are not the last one's. Each has its epsilon, in levels.
GROUP_LEVELS = (8, 2, 8, 4, 8, 16, 8, 1) * 3
STREAMS, ATTACKED, NOISY = 16, 8, 3  # in a group; the rest get clean frames
RESTART_CHANCE = 1 / 12
OBJECTIVES = ("worst", "margin")
# Each as a share of the prediction's loss, whatever the scale of the env's errors.
RESTORED_WEIGHT, POLICY_WEIGHT = 0.1, 0.1


class AdversarialTraining:
    """Streams are places in the recording, each with the history that the guard restored on its way there.

    Without a policy that gives gradients, random noise stands in for the attacker and only pixels are judged.
    A policy with memory acts as at an episode's start.
    """

    def __init__(self, network: CompactPredictor, spec: Spec, windows: Windows, policy: Policy | None) -> None:
        self._network, self._spec, self._windows = network, spec, windows
        self._policy = policy if policy and policy.gives_gradients(spec) else None
        self._core = Core(no_policy(spec, network.background.device), network, spec, standard_presets()["default"])
        self._core = self._core.serving(spec, self._policy) if self._policy else self._core
        self._depth = max(network.history, spec.stack)
        self._places = torch.full((len(GROUP_LEVELS), STREAMS), -1)
        shape = (*self._places.shape, self._depth * spec.colours, *spec.frame_shape[1:])
        self._histories = torch.zeros(shape, dtype=torch.uint8)

    def loss(self, update: int, schedule: Schedule, rng: np.random.Generator) -> tuple[Tensor, float]:
        """The loss of one group's next step, and the mean squared error of its predictions."""
        network, colours, group = self._network, self._spec.colours, update % len(GROUP_LEVELS)
        batch, history = self._advance(group, rng)
        frame, actions = batch.future[:, 0], batch.actions[:, -network.history :]
        clean = pushed(batch.past[:, -self._spec.stack * colours :], frame)
        prediction = network(schedule.noisy(history[:, -network.history * colours :], rng), actions)

        eps = GROUP_LEVELS[group] / 255
        delivered = torch.cat([with_noise(frame[: ATTACKED + NOISY], eps, rng), frame[ATTACKED + NOISY :]])
        core, state = self._core, self._core.initial_state(STREAMS)
        state = state._replace(
            frames=history, actions=actions, age=state.age + self._depth, last_frame=batch.past[:, -colours:]
        )
        if policy := self._policy and self._policy.at(None, batch.others):
            with torch.no_grad():
                reference = policy.logits(policy(clean))
            view = DefenceView(core, (state, to_gray_levels(prediction.detach())), batch.others)
            states = [AttackState(rng, is_fresh=False)] * STREAMS
            context = AttackContext(policy, self._spec, eps, states, clean, clean, reference, False, view)
            delivered[:ATTACKED] = _attacked(context, delivered[:ATTACKED], OBJECTIVES[rng.integers(len(OBJECTIVES))])

        stacks = torch.cat([clean[:, :-colours], delivered], dim=1)
        restored = core.respond((state, prediction), stacks).context.restored_frame
        later = pushed(history, restored)
        self._histories[group] = (later.detach() * 255).round().to(self._histories)
        loss, error = pixel_loss(prediction - frame, schedule.absolute_weight)
        others = [(RESTORED_WEIGHT, pixel_loss(restored - frame, schedule.absolute_weight)[0])]
        if policy:
            logits = policy.logits(policy(later[:, -clean.shape[1] :]))
            others.append((POLICY_WEIGHT, policy.meaning.preferences(logits - reference).square().mean()))
        for weight, other in others:
            loss = loss + other * (weight * error / (float(other.detach()) + 1e-12))
        return loss, error

    def tensors(self) -> dict[str, Tensor]:
        return {"places": self._places, "histories": self._histories} if (self._places >= 0).any() else {}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        if tensors:
            self._places.copy_(tensors["places"])
            self._histories.copy_(tensors["histories"])

    def _advance(self, group: int, rng: np.random.Generator) -> tuple[Batch, Tensor]:
        """Move each stream on by a step, or to a new place, where its history starts clean."""
        places = self._places[group].numpy() + 1
        going = (places > 0) & self._windows.follows_on(places) & (rng.random(STREAMS) > RESTART_CHANCE)
        places = np.where(going, places, self._windows.sample(STREAMS, 1, rng))
        self._places[group] = torch.from_numpy(places)
        device = self._network.background.device
        batch = self._windows.batch(places, self._depth, 1, device)
        histories = from_levels(self._histories[group].to(device))
        return batch, per_env(torch.from_numpy(going).to(device), histories, batch.past)


def _attacked(context: AttackContext, start: Tensor, objective: str) -> Tensor:
    """One guard-aware step across the whole bound, for the context's first envs."""
    part = context.select(torch.arange(len(start), device=start.device))
    return next(ascent(part, part.gain(objective), start, [2.0]))[-1]
