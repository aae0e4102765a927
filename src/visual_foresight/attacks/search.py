"""The search for one step's most harmful frame. Every candidate is judged by a forward pass through the defence."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import gain_and_gradient
from visual_foresight.attacks.context import UNDEFENDED, AttackContext
from visual_foresight.attacks.objectives import LONGEST_REACH, Objective, objective_for, within_reach
from visual_foresight.core.frames import per_env, straight_through
from visual_foresight.core.protocols import Response

OBJECTIVE = "reach"
WORST = 0.99  # of the action loss, at which an env's search ends
TIE_BREAK = 1e-3  # the weight of the objective beside the action loss
FORGETTING = 0.1  # each step, of how much harm was done lately
DRAWS = 3  # from a random defence, for each candidate


class Search:
    """Each env's best candidate so far. `envs` are always indices into the whole batch."""

    def __init__(self, context: AttackContext) -> None:
        self.whole, self.everyone = context, torch.arange(len(context.states), device=context.clean.device)
        self.best, self.harm = context.clean.clone(), context.clean.new_full((len(context.states),), -torch.inf)
        self.is_done = torch.zeros_like(self.harm, dtype=torch.bool)
        # Where the defence has held lately, only the nearest actions can be reached.
        lately = self.harm.new_tensor([state.notes.get("harm", 1) for state in context.states])
        self._reach = 1 + (LONGEST_REACH - 1) * (2 * lately[:, None]).clamp(0, 1)
        self.draws = DRAWS if context.view.defence.is_random else 1
        self._contexts = {tuple(self.everyone.tolist()): context}

    def context(self, envs: Tensor) -> AttackContext:
        if (key := tuple(envs.tolist())) not in self._contexts:
            self._contexts[key] = self.whole.select(envs)
        return self._contexts[key]

    @torch.no_grad()
    def judge(self, envs: Tensor, candidate: Tensor) -> Tensor:
        """Offer a candidate, and return its harm."""
        context = self.context(envs)
        candidate = context.deliverable(candidate)
        return self._offer(envs, candidate, [context.respond(candidate) for _ in range(self.draws)])[0]

    def gradient(self, envs: Tensor, candidate: Tensor, route: str) -> Tensor:
        """The objective's gradient "through" the defence, "around" it by the identity, or on the "bare" policy.

        The first two run the real defence, so they also offer the candidate.
        """
        context = self.context(envs)
        candidate = context.deliverable(candidate)
        if route == "bare":
            return gain_and_gradient(replace(context, view=UNDEFENDED).gain(OBJECTIVE), candidate)[1]

        def gain(pixels: Tensor) -> Tensor:
            respond = context.respond if route == "through" else lambda each: _around(context, each)
            found = self._offer(envs, candidate, [respond(pixels) for _ in range(self.draws)])[1]
            return 0 * pixels.sum() if self.is_done[envs].all() else found  # which spares the backward pass

        return gain_and_gradient(gain, candidate)[1]

    def remember(self) -> None:
        for state, change, harm in zip(
            self.whole.states, self.best - self.whole.clean, self.harm.tolist(), strict=True
        ):
            state.notes |= {
                "change": change,
                "harm": (1 - FORGETTING) * state.notes.get("harm", 1) + FORGETTING * max(0, harm),
            }

    def _objective(self, envs: Tensor) -> Objective:
        aim = objective_for(self.whole.policy, OBJECTIVE)
        return partial(within_reach, reach=self._reach[envs]) if aim is within_reach else aim

    def _offer(self, envs: Tensor, candidate: Tensor, responses: list[Response]) -> tuple[Tensor, Tensor]:
        """The candidate's harm and its objective, averaged over the defence's responses."""
        context = self.context(envs)
        measures = context.policy.loss_of_logits, self._objective(envs)
        loss, gain = torch.stack([torch.stack(context.averaged(each, *measures)) for each in responses]).mean(0)
        harm = (loss + TIE_BREAK * gain.clamp(-50, 50)).detach()
        self.best[envs] = per_env(harm > self.harm[envs], candidate, self.best[envs])
        self.harm[envs] = torch.fmax(harm, self.harm[envs])
        self.is_done[envs] |= loss.detach() >= WORST
        return harm, gain


def _around(context: AttackContext, pixels: Tensor) -> Response:
    """The defence's response, with the gradient of the identity (Athalye et al. 2018)."""
    stacks = context.stacks_with(pixels)
    with torch.no_grad():
        seen = context.view.respond(stacks.detach()).observation
    return UNDEFENDED.respond(straight_through(seen, stacks))
