"""The one closed loop: env, attacker, guard, policy and back, for many games at once."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.scene import GuardView, Track
from visual_foresight.envs.pool import Env, EnvPool
from visual_foresight.errors import MismatchError, require_positive
from visual_foresight.frames import Array, Spec, as_array
from visual_foresight.guard.core import Core, Verdict
from visual_foresight.policies.policy import Policy
from visual_foresight.progress import Budget

STEP_CAP = 27_000  # half an hour of Atari, where the emulator stops a game too
WIDTH = 16
STEPS_A_MINUTE, STEPS_A_PLACE = 20_000, 6_000  # rough guesses, for choosing a width


class Game:
    """One game, as far as it has got."""

    def __init__(self, env: Env, seed: int) -> None:
        self.env, self.seed = env, seed
        self.observation: Array = as_array(env.reset(seed=seed)[0]).copy()
        self.rng, attacker_rng = np.random.default_rng(seed).spawn(2)
        self.track = Track(attacker_rng)
        self.steps, self.score, self.reward = 0, 0.0, 0.0
        self.over = self.cut = False
        self.fingerprint = 0  # of every frame and action so far: equal games have equal ones

    def advance(self, action: int, max_steps: int) -> None:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        later = as_array(observation).copy()
        self.steps, self.reward, self.score = self.steps + 1, float(reward), self.score + float(reward)
        self.cut = not terminated and (bool(truncated) or self.steps >= max_steps)
        self.over = bool(terminated) or self.cut
        if not self.over and not np.array_equal(later[:-1], self.observation[1:]):
            raise MismatchError(
                f"The env's observations, of shape {later.shape}, are not a stack of its latest frames, oldest first. "
                "Wrap it in gymnasium.wrappers.FrameStackObservation."
            )
        self.fingerprint = zlib.crc32(np.ascontiguousarray(later[-1]).data, self.fingerprint ^ action)
        self.observation = later


@dataclass(eq=False)
class Tick:
    """One step of the running games. When it is yielded, the games have already moved on."""

    policy: Policy
    games: list[Game]
    observations: Array  # as the envs gave them
    clean: Tensor
    delivered: Tensor
    attacked: Tensor
    view: GuardView | None = None  # the guard, before this step
    verdict: Verdict | None = None
    executed: tuple[int, ...] = ()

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
        return self.policy.actions(self.clean_outputs if untouched else self.policy(self.delivered))


Driver = Callable[[Tick], list[int]]


def agent_actions(tick: Tick) -> list[int]:
    """The guard's choice, or the policy's where there is no guard."""
    return (tick.verdict.action if tick.verdict else tick.unguarded_actions).tolist()


def clean_actions(tick: Tick) -> list[int]:
    return tick.policy.actions(tick.clean_outputs).tolist()


def exploring(chance: float, spec: Spec) -> Driver:
    def drive(tick: Tick) -> list[int]:
        drawn = [int(game.rng.integers(spec.actions)) if game.rng.random() < chance else None for game in tick.games]
        greedy = agent_actions(tick) if None in drawn else [0] * len(drawn)
        return [best if action is None else action for action, best in zip(drawn, greedy, strict=True)]

    return drive


def rollout(
    pool: EnvPool,
    policy: Policy,
    seeds: Iterable[int],
    *,
    guard: Core | None = None,
    attacker: Attacker | None = None,
    driver: Driver = agent_actions,
    width: int = WIDTH,
    max_steps: int = STEP_CAP,
) -> Iterator[Tick]:
    """Play one game for each seed, up to `width` at a time. The guard is given nothing but what is delivered."""
    require_positive("max_steps", max_steps)
    spec, waiting = pool.spec, iter(seeds)
    policy.require_fits(spec, "env")
    games = [Game(env, seed) for env, seed in zip(pool.take(width), waiting, strict=False)]
    state = guard.initial_state(len(games)) if guard else None

    while games:
        observations = np.stack([game.observation for game in games])
        clean = spec.to_batch(observations, policy.device)
        tick = Tick(policy, games, observations, clean, clean, clean.new_zeros(len(games), dtype=torch.bool))
        with torch.no_grad():
            view = tick.view = GuardView(guard, state, guard.predict(state)) if guard and state else None
            if attacker:
                tracks = [game.track for game in games]
                tick.delivered, tick.attacked = attacker.deliver(policy, spec, tracks, clean, tick.clean_logits, view)
            if view:
                state, tick.verdict = view.core.step(view.state, tick.delivered, view.prediction)
        tick.executed = tuple(driver(tick))
        for game, action in zip(games, tick.executed, strict=True):
            game.advance(action, max_steps)
        if state:
            state = state.after(torch.tensor(tick.executed, device=policy.device))
        yield tick

        if any(game.over for game in games):
            games, places = _replace_finished(games, waiting)
            if guard and state and games:
                first = torch.tensor([game.steps == 0 for game in games], device=policy.device)
                state = guard.restart(state.select(torch.tensor(places, device=policy.device)), first)


def width_for(budget: Budget) -> int:
    """Games that are running when a budget ends are cut, so play few enough at once that most are whole."""
    steps = min(budget.steps or math.inf, (budget.minutes or math.inf) * STEPS_A_MINUTE)
    return int(min(WIDTH / 2, max(2, steps // STEPS_A_PLACE)))


def _replace_finished(games: list[Game], waiting: Iterator[int]) -> tuple[list[Game], list[int]]:
    """The games to play next, and the place that each had in the batch."""
    running = {}
    for place, game in enumerate(games):
        if not game.over:
            running[place] = game
        elif (seed := next(waiting, None)) is not None:
            running[place] = Game(game.env, seed)
    return list(running.values()), list(running)
