"""The one closed loop: env, attacker, guard, policy and back, for many games at once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.scene import GuardView
from visual_foresight.devices import keep_freed_memory
from visual_foresight.envs.pool import EnvPool
from visual_foresight.envs.spaces import random_action
from visual_foresight.errors import require_positive
from visual_foresight.evaluation.game import Game
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.frames import Array, to_unit
from visual_foresight.guard.core import Core, Verdict
from visual_foresight.policies.policy import Policy
from visual_foresight.progress import Budget
from visual_foresight.spec import Spec

STEP_CAP = 27_000  # half an hour of Atari, where the emulator stops a game too
WIDTH = 16
STEPS_A_MINUTE, STEPS_A_PLACE = 20_000, 6_000  # rough guesses, for choosing a width


@dataclass(eq=False)
class Tick:
    """One step of the running games. When it is yielded, the games have already moved on."""

    policy: Policy
    games: list[Game]
    observations: Array  # as the envs gave them, in the inner shape
    clean: Tensor
    delivered: Tensor
    attacked: Tensor
    first: Tensor  # the step starts a stack
    view: GuardView | None = None  # the guard, before this step
    verdict: Verdict | None = None
    observed: list[Verdict] = field(default_factory=list)  # by the observers
    executed: Array = field(init=False)

    @cached_property
    @torch.no_grad()
    def clean_outputs(self) -> Tensor:
        return self.policy(self.clean)

    @property
    def clean_logits(self) -> Tensor:
        return self.policy.logits(self.clean_outputs)

    @cached_property
    @torch.no_grad()
    def unguarded_actions(self) -> Tensor:
        untouched = self.delivered is self.clean or torch.equal(self.delivered, self.clean)
        return self.policy.meaning.actions(self.clean_outputs if untouched else self.policy(self.delivered))


Driver = Callable[[Tick], Array]


def agent_actions(tick: Tick) -> Array:
    """The guard's choice, or the policy's where there is no guard."""
    return (tick.verdict.action if tick.verdict else tick.unguarded_actions).cpu().numpy()


def clean_actions(tick: Tick) -> Array:
    return tick.policy.meaning.actions(tick.clean_outputs).cpu().numpy()


def _logged_actions(tick: Tick) -> Array:
    actions = np.array([game.env.get_wrapper_attr("logged_action") for game in tick.games])
    return actions if actions.dtype.kind == "f" else actions.astype(np.int64)


def exploring(chance: float, spec: Spec, on_alarm: bool = False) -> Driver:
    """Random actions by chance, and with `on_alarm`, whenever the guard raises one."""

    def drive(tick: Tick) -> Array:
        drawn = {
            place: random_action(spec.actions, spec.bounds, game.rng)
            for place, game in enumerate(tick.games)
            if game.rng.random() < chance or (on_alarm and tick.verdict and tick.verdict.alarm[place])
        }
        greedy = agent_actions(tick) if len(drawn) < len(tick.games) else np.empty(0)
        return np.array([drawn[place] if place in drawn else greedy[place] for place in range(len(tick.games))])

    return drive


def rollout(
    pool: EnvPool,
    policy: Policy,
    seeds: Iterable[int],
    *,
    guard: Core | None = None,
    observers: Sequence[Core] = (),
    attacker: Attacker | None = None,
    driver: Driver = agent_actions,
    width: int = WIDTH,
    max_steps: int = STEP_CAP,
) -> Iterator[Tick]:
    """Play one game for each seed, up to `width` at a time. The guard is given nothing but what is delivered.

    `observers` are further guards, which see the same frames but have no say.
    """
    require_positive("max_steps", max_steps)
    keep_freed_memory()
    spec, waiting = pool.spec, iter(pool.playable(seeds))
    policy = policy.fitted_to(spec, "env")
    driver = _logged_actions if isinstance(pool, PlaybackPool) else driver
    games = [Game(pool, env, seed) for env, seed in zip(pool.take(width), waiting, strict=False)]
    cores = [*observers, *([guard] if guard else [])]
    states = [core.initial_state(len(games)) for core in cores]

    while games:
        observations = np.stack([game.planes for game in games])
        clean = to_unit(observations, policy.device)
        first = torch.tensor([game.is_fresh for game in games], device=policy.device)
        tick = Tick(policy, games, observations, clean, clean, torch.zeros_like(first), first)
        with torch.no_grad():
            views = [GuardView(core, state, core.predict(state)) for core, state in zip(cores, states, strict=True)]
            tick.view = views[-1] if guard else None
            if attacker:
                known = [game.track for game in games], clean, tick.clean_logits, tick.view
                tick.delivered, tick.attacked = attacker.deliver(policy, spec, *known)
            stepped = [core.step(state, tick.delivered, prediction) for core, state, prediction in views]
        tick.observed = [verdict for _, verdict in stepped[: len(observers)]]
        tick.verdict = stepped[-1][1] if guard else None
        tick.executed = driver(tick)
        for game, action in zip(games, tick.executed, strict=True):
            game.advance(action, max_steps)
        states = [state.after(torch.tensor(tick.executed, device=policy.device)) for state, _ in stepped]
        yield tick

        if any(game.over for game in games):
            games, places = _replace_finished(pool, games, waiting)
            states = [state.select(torch.tensor(places, dtype=torch.long, device=policy.device)) for state in states]
        if any(fresh := [game.is_fresh for game in games]):
            first = torch.tensor(fresh, device=policy.device)
            states = [core.restart(state, first) for core, state in zip(cores, states, strict=True)]


def width_for(budget: Budget) -> int:
    """Games that are running when a budget ends are cut, so play few enough at once that most are whole."""
    steps = min(budget.steps or math.inf, (budget.minutes or math.inf) * STEPS_A_MINUTE)
    return int(min(WIDTH / 2, max(2, steps // STEPS_A_PLACE)))


def _replace_finished(pool: EnvPool, games: list[Game], waiting: Iterator[int]) -> tuple[list[Game], list[int]]:
    """The games to play next, and the place that each had in the batch."""
    running = {}
    for place, game in enumerate(games):
        if not game.over:
            running[place] = game
        elif (seed := next(waiting, None)) is not None:
            running[place] = Game(pool, game.env, seed)
    return list(running.values()), list(running)
