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
from visual_foresight.core.frames import Array, to_unit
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
STEPS_A_MINUTE, STEPS_A_PLACE = 20_000, 6_000  # rough guesses, for choosing a width


@dataclass(eq=False)
class Transition:
    """One step of the running episodes. When it is yielded, the episodes have already moved on."""

    policy: Policy  # with the memory of what it has been shown
    reference: Policy  # with the memory of the clean frames
    episodes: list[Episode]
    observations: Array  # as the envs gave them, in the inner shape
    clean: Tensor
    delivered: Tensor
    attacked: Tensor
    first: Tensor  # the step starts a stack
    view: DefenceView  # the defence, before this step
    response: Response = field(init=False)
    observed: list[Response] = field(init=False)  # by the observers
    executed: Array = field(init=False)

    @cached_property
    @torch.no_grad()
    def clean_outputs(self) -> Tensor:
        return self.reference(self.clean)

    @property
    def clean_logits(self) -> Tensor:
        return self.policy.logits(self.clean_outputs)

    @cached_property
    def unguarded_actions(self) -> Tensor:
        return self._actions_on(self.delivered)

    @cached_property
    def actions(self) -> Tensor:
        return self.actions_after(self.response)

    @torch.no_grad()
    def actions_after(self, response: Response) -> Tensor:
        if response.outputs is not None:
            return self.policy.meaning.actions(response.outputs)
        seen = response.observation
        return self.unguarded_actions if seen is self.delivered else self._actions_on(seen)

    @torch.no_grad()
    def _actions_on(self, stacks: Tensor) -> Tensor:
        is_clean = self.policy is self.reference and (stacks is self.clean or torch.equal(stacks, self.clean))
        return self.policy.meaning.actions(self.clean_outputs if is_clean else self.policy(stacks))


Driver = Callable[[Transition], Array]


def agent_actions(step: Transition) -> Array:
    return step.actions.cpu().numpy()


def clean_actions(step: Transition) -> Array:
    return step.policy.meaning.actions(step.clean_outputs).cpu().numpy()


def _logged_actions(step: Transition) -> Array:
    actions = np.array([episode.env.get_wrapper_attr("logged_action") for episode in step.episodes])
    return actions if actions.dtype.kind == "f" else actions.astype(np.int64)


def exploring(chance: float, spec: Spec, on_alarm: bool = False) -> Driver:
    """Random actions by chance, and with `on_alarm`, whenever the guard raises one."""

    def drive(step: Transition) -> Array:
        drawn = {
            place: random_action(spec.actions, spec.bounds, episode.rng)
            for place, episode in enumerate(step.episodes)
            if episode.rng.random() < chance or (on_alarm and step.response.alarm[place])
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
    episodes = [Episode(pool, env, seed) for env, seed in zip(pool.take(width), waiting, strict=False)]

    def initial(envs: int) -> State:
        memory, action = policy.initial_state(envs), spec.no_actions(envs, device)
        return [each.initial_state(envs) for each in defences], (memory, memory), action

    carried = initial(len(episodes))
    while episodes:
        states, memories, last_action = carried
        observations = np.stack([episode.planes for episode in episodes])
        clean = to_unit(observations, device)
        first = torch.tensor([episode.is_fresh for episode in episodes], device=device)
        with torch.no_grad():
            views = [
                DefenceView(each, each.prepare(state, last_action))
                for each, state in zip(defences, states, strict=True)
            ]
            acting, reference = map(policy.at, memories)
            step = Transition(
                acting, reference, episodes, observations, clean, clean, torch.zeros_like(first), first, views[0]
            )
            if attacker:
                known = [episode.attack_state for episode in episodes], clean, step.clean_logits, step.view
                step.delivered, step.attacked = attacker.deliver(acting, spec, *known)
            step.response, *step.observed = responses = [view.respond(step.delivered) for view in views]
            states = [response.state for response in responses]
            if policy.has_memory:
                memories = policy(step.response.observation, memories[0])[1], policy(clean, memories[1])[1]
        step.executed = driver(step)
        for episode, action in zip(episodes, step.executed, strict=True):
            episode.advance(action, max_steps)
        carried = states, memories, torch.tensor(step.executed, device=device)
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
        elif (seed := next(waiting, None)) is not None:
            running[place] = Episode(pool, episode.env, seed)
    return list(running.values()), list(running)
