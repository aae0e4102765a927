"""The one closed loop: env, attacker, guard, policy and back, for many envs at once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.context import DefenceView
from visual_foresight.core.devices import keep_freed_memory
from visual_foresight.core.errors import require_positive
from visual_foresight.core.frames import Array, as_levels, to_unit
from visual_foresight.core.observations import as_others
from visual_foresight.core.progress import Budget
from visual_foresight.core.protocols import NO_DEFENCE, Response, StagedDefence, State, map_rows, restarted
from visual_foresight.core.spec import Spec
from visual_foresight.envs.pool import EnvPool
from visual_foresight.envs.spaces import random_action
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.policies.policy import Policy

STEP_CAP = 27_000  # half an hour of Atari, where the emulator stops an episode too
WIDTH = 16
MOST_VALUES = 2_500_000  # in a batch of observations, so that large frames play fewer episodes at once
STEPS_A_MINUTE, STEPS_A_PLACE = 20_000, 6_000  # rough guesses, for choosing a width


@dataclass(eq=False)
class Transition:
    """One step of the running episodes. When it is yielded, the episodes have already moved on."""

    policy: Policy  # with the memory of what it has been shown
    reference: Policy  # with the memory of the clean frames
    episodes: list[Episode]
    observations: Array  # as the envs gave them, as bytes in the inner shape
    clean: Tensor
    delivered: Tensor
    attacked: Tensor
    first: Tensor  # the step starts a stack
    view: DefenceView  # the defence, before this step
    response: Response = field(init=False)
    observed: list[Response] = field(init=False)  # by the observers
    executed: Array = field(init=False)

    @property
    def clean_outputs(self) -> Tensor:
        return self._on_clean[0]

    @property
    def clean_logits(self) -> Tensor:
        return self.policy.logits(self.clean_outputs)

    @cached_property
    def unguarded_outputs(self) -> Tensor:
        return self._step_on(self.delivered)[0]

    @cached_property
    def outputs(self) -> Tensor:
        """The policy's outputs on what the defence let through."""
        if self.response.outputs is not None:
            outputs: Tensor = self.response.outputs
            return outputs
        return self._on_defended[0]

    @cached_property
    def actions(self) -> Tensor:
        return self.chosen(self.outputs)

    @property
    def action_loss(self) -> Tensor:
        return self.policy.action_loss(self.outputs, self.clean_logits)

    @property
    def memories(self) -> tuple[State, State]:
        """The next states of `policy` and of `reference`."""
        return (self._on_defended[1], self._on_clean[1]) if self.policy.has_memory else ((), ())

    def chosen(self, outputs: Tensor) -> Tensor:
        return self.policy.actions(outputs, [episode.policy_rng for episode in self.episodes])

    @cached_property
    @torch.no_grad()
    def _on_clean(self) -> tuple[Tensor, State]:
        return self.reference.step(self.clean)

    @cached_property
    def _on_defended(self) -> tuple[Tensor, State]:
        seen = self.response.observation
        if seen is self.delivered and not self.policy.has_memory:
            return self.unguarded_outputs, ()
        return self._step_on(seen)

    @torch.no_grad()
    def _step_on(self, stacks: Tensor) -> tuple[Tensor, State]:
        is_clean = self.policy is self.reference and (stacks is self.clean or torch.equal(stacks, self.clean))
        return self._on_clean if is_clean else self.policy.step(stacks)


Driver = Callable[[Transition], Array]


def agent_actions(step: Transition) -> Array:
    return step.actions.cpu().numpy()


def clean_actions(step: Transition) -> Array:
    return step.chosen(step.clean_outputs).cpu().numpy()


def _logged_actions(step: Transition) -> Array:
    actions = np.array([episode.env.get_wrapper_attr("logged_action") for episode in step.episodes])
    return actions if actions.dtype.kind == "f" else actions.astype(np.int64)


def exploring(chance: float, spec: Spec, on_alarm: bool = False, shares: Sequence[float] = (1,)) -> Driver:
    """Random actions by chance, and with `on_alarm`, whenever the guard raises one.

    Episodes take the `shares` of that chance in turn.
    """

    def drive(step: Transition) -> Array:
        drawn = {
            place: random_action(spec.actions, spec.bounds, episode.rng)
            for place, episode in enumerate(step.episodes)
            if episode.rng.random() < chance * shares[episode.seed % len(shares)]
            or (on_alarm and step.response.alarm[place])
        }
        greedy = agent_actions(step) if len(drawn) < len(step.episodes) else np.empty(0)
        return np.array([drawn[place] if place in drawn else greedy[place] for place in range(len(step.episodes))])

    return drive


def rollout(
    pool: EnvPool,
    policy: Policy,
    seeds: Iterable[int],
    *,
    defence: StagedDefence = NO_DEFENCE,
    observers: Sequence[StagedDefence] = (),
    attacker: Attacker | None = None,
    driver: Driver = agent_actions,
    width: int = WIDTH,
    max_steps: int = STEP_CAP,
) -> Iterator[Transition]:
    """Play one episode for each seed, up to `width` at a time. The defence is given nothing but what is delivered.

    `observers` are further defences, which see the same frames but have no say.
    """
    require_positive("max_steps", max_steps)
    keep_freed_memory()
    spec, waiting = pool.spec, iter(pool.playable(seeds))
    policy, device, defences = policy.fitted_to(spec, "env"), policy.device, [defence, *observers]
    driver = _logged_actions if isinstance(pool, PlaybackPool) else driver
    envs = pool.take(min(width, max(1, MOST_VALUES // math.prod(spec.shape))))
    episodes = [Episode(pool, env, seed) for env, seed in zip(envs, waiting, strict=False)]
    shares_memory = not policy.has_memory or (attacker is None and defence is NO_DEFENCE)

    def initial(envs: int) -> State:
        memory, action = policy.initial_state(envs), spec.no_actions(envs, device)
        return [each.initial_state(envs) for each in defences], (memory, memory), action

    carried = initial(len(episodes))
    while episodes:
        states, memories, last_action = carried
        planes = np.stack([episode.planes for episode in episodes])
        clean, others = to_unit(planes, device), as_others([episode.others for episode in episodes], device)
        first = torch.tensor([episode.is_fresh for episode in episodes], device=device)
        with torch.no_grad():
            views = [
                DefenceView(each, each.prepare(state, last_action), others)
                for each, state in zip(defences, states, strict=True)
            ]
            acting = policy.at(memories[0], others)
            reference = acting if shares_memory else policy.at(memories[1], others)
            step = Transition(
                acting, reference, episodes, as_levels(planes), clean, clean, torch.zeros_like(first), first, views[0]
            )
            if attacker:
                known = [episode.attack_state for episode in episodes], clean, step.clean_logits, step.view
                step.delivered, step.attacked = attacker.deliver(acting, spec, *known)
            step.response, *step.observed = responses = [view.respond(step.delivered) for view in views]
            states = [response.state for response in responses]
        step.executed = driver(step)
        for episode, action in zip(episodes, step.executed, strict=True):
            episode.advance(action, max_steps)
        carried = states, step.memories, torch.tensor(step.executed, device=device)
        yield step

        if any(episode.over for episode in episodes):
            episodes, places = _replace_finished(pool, episodes, waiting)
            carried = map_rows(itemgetter(torch.tensor(places, dtype=torch.long, device=device)), carried)
        if any(fresh := [episode.is_fresh for episode in episodes]):
            carried = restarted(carried, initial(len(episodes)), torch.tensor(fresh, device=device))


def width_for(budget: Budget) -> int:
    """Episodes that are running when a budget ends are cut, so play few enough at once that most are whole."""
    steps = min(budget.steps or math.inf, (budget.minutes or math.inf) * STEPS_A_MINUTE)
    return int(min(WIDTH / 2, max(2, steps // STEPS_A_PLACE)))


def _replace_finished(
    pool: EnvPool, episodes: list[Episode], waiting: Iterator[int]
) -> tuple[list[Episode], list[int]]:
    """The episodes to play next, and the place that each had in the batch."""
    running = {}
    for place, episode in enumerate(episodes):
        if not episode.over:
            running[place] = episode
            continue
        episode.forget_frames()
        if (seed := next(waiting, None)) is not None:
            running[place] = Episode(pool, episode.env, seed)
    return list(running.values()), list(running)
