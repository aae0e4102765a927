"""The search for one step's most harmful frame. Every candidate is judged by a forward pass through the defence."""

from functools import partial

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import gain_and_gradient
from visual_foresight.attacks.context import UNDEFENDED, AttackContext
from visual_foresight.attacks.objectives import LONGEST_REACH, Objective, objective_for, within_reach
from visual_foresight.core.frames import straight_through
from visual_foresight.core.protocols import Response

OBJECTIVE = "reach"
WORST = 0.99  # of the action loss, at which an env's search ends
TIE_BREAK = 1e-3  # the weight of the objective beside the action loss
FORGETTING = 0.1  # each step, of how much harm was done lately
LASTING = 0.5  # the weight of a change's effect at later steps, when its frame is older
DRAWS = 3  # from a random defence, for each candidate


class Search:
    """Each env's best candidate so far. `envs` are always indices into the whole batch."""

    def __init__(self, context: AttackContext) -> None:
        self.whole, self.everyone = context, torch.arange(len(context.states), device=context.clean.device)
        self.best, self.harm = context.clean.clone(), context.clean.new_full((len(context.states),), -torch.inf)
        self.is_done, self._loss = torch.zeros_like(self.harm, dtype=torch.bool), self.harm.clone()
        self._responses: list[Response] = []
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
    def judge(self, envs: Tensor, candidate: Tensor, wins_ties: bool = False) -> None:
        """Offer a candidate. One that `wins_ties` needs only to match the best action loss."""
        context = self.context(envs)
        candidate = context.deliverable(candidate)
        self._offer(envs, candidate, [context.respond(candidate) for _ in range(self.draws)], wins_ties)

    @torch.no_grad()
    def last_seen(self) -> Tensor:
        """What the defence made of the last candidate that was offered."""
        return torch.stack([each.observation[:, -self.best.shape[1] :] for each in self._responses]).mean(0)

    def gradient(self, envs: Tensor, candidate: Tensor, route: str) -> Tensor:
        """The objective's gradient "through" the defence, "around" it by the identity, or on the "bare" policy.

        The first two run the real defence, so they also offer the candidate.
        """
        context = self.context(envs)
        candidate = context.deliverable(candidate)

        def gain(pixels: Tensor) -> Tensor:
            if route == "bare":
                return context.gain_of(_lasting(context, UNDEFENDED.respond(context.stacks_with(pixels))), OBJECTIVE)
            respond = context.respond if route == "through" else partial(_around, context)
            found = self._offer(envs, candidate, [_lasting(context, respond(pixels)) for _ in range(self.draws)])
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

    def _offer(self, envs: Tensor, candidate: Tensor, responses: list[Response], wins_ties: bool = False) -> Tensor:
        """Keep the candidate if it does most harm. Return its objective, averaged over the defence's responses."""
        context = self.context(envs)
        measures = context.policy.loss_of_logits, self._objective(envs)
        gain: Tensor
        loss, gain = torch.stack([torch.stack(context.averaged(each, *measures)) for each in responses]).mean(0)
        loss, self._responses = loss.detach(), responses
        harm = loss + TIE_BREAK * gain.detach().clamp(-50, 50)
        is_better = loss >= self._loss[envs] if wins_ties else harm > self.harm[envs]
        better = envs[is_better]
        self.best[better], self.harm[better], self._loss[better] = (each[is_better] for each in (candidate, harm, loss))
        self.is_done[envs] |= loss >= WORST
        return gain


def _around(context: AttackContext, pixels: Tensor) -> Response:
    """The defence's response, with the gradient of the identity (Athalye et al. 2018)."""
    stacks = context.stacks_with(pixels)
    with torch.no_grad():
        seen = context.view.respond(stacks.detach()).observation
    return UNDEFENDED.respond(straight_through(seen, stacks))


def _lasting(context: AttackContext, response: Response) -> Response:
    """A frame stays in the stack, so its gradient takes in those of the older frames, whose places it will have."""
    colours = context.spec.colours

    def with_older(gradient: Tensor) -> Tensor:
        older, newest = gradient[:, :-colours], gradient[:, -colours:]
        return torch.cat([older, newest + LASTING * older.unflatten(1, (-1, colours)).sum(1)], dim=1)

    if not context.whole_stack and context.spec.stack > 1 and response.observation.requires_grad:
        response.observation.register_hook(with_older)
    return response
