"""How long a step takes here, so that work can be sized to fit its minutes."""

import time
from collections.abc import Callable
from statistics import median

from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.guard.guard import Guard
from visual_foresight.policies.policy import Policy

TIMED_STEPS = 20


def step_seconds(guard: Guard) -> float:
    """The median time of one guarded step."""
    batched, observation = guard.batched(1), guard.file.spec.from_planes(guard.file.probes.stacks[:1].numpy())
    return _median_seconds(lambda: batched.step(observation))


def env_seconds(pool: EnvPool, policy: Policy) -> float:
    """The same for one step of the env, which may cost more than the guard's."""
    ticks = rollout(pool, policy, seeds_for("rehearsal", 0), driver=exploring(1, pool.spec), width=1)
    return _median_seconds(lambda: next(ticks, None))


def _median_seconds(step: Callable[[], object]) -> float:
    seconds = []
    for _ in range(TIMED_STEPS):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    return median(seconds)
