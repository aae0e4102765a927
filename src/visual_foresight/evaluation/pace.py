"""How long a step takes here, so that work can be sized to fit its minutes."""

import time
from collections.abc import Callable
from statistics import median

import torch

from visual_foresight.core.gradients import probe_images
from visual_foresight.core.protocols import NO_DEFENCE, StagedDefence
from visual_foresight.core.spec import Layout
from visual_foresight.defences.foresight.core import Core
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.policies.policy import Policy

TIMED_STEPS, MOST_SECONDS = 20, 0.5


@torch.no_grad()
def step_seconds(core: Core) -> float:
    """The median time of one guarded step."""
    stacks = probe_images(core.spec, core.policy.device)[:1]
    start = core.initial_state(1)
    state, _ = core.advance(start, core.foresee(start), stacks, ())
    return _median_seconds(lambda: core.advance(state, core.foresee(state), stacks, ())[1].action.cpu())


@torch.no_grad()
def policy_seconds(policy: Policy, layout: Layout) -> float:
    """The median time of the bare policy, for each observation of a batch."""
    images = probe_images(layout, policy.device)
    return _median_seconds(lambda: policy(images).cpu()) / len(images)


def env_seconds(pool: EnvPool, policy: Policy) -> float:
    """The median time of one step of the env, which may cost more than the guard's."""
    steps = rollout(pool, policy, seeds_for("probing", 0), driver=exploring(1, pool.spec), width=1)
    return _median_seconds(lambda: next(steps, None))


def played_seconds(pool: EnvPool, policy: Policy, defence: StagedDefence = NO_DEFENCE) -> float:
    """The median time of one step of play: the env's, the defence's and the policy's together."""
    steps = rollout(pool, policy, seeds_for("probing", 0), defence=defence, width=1)
    return _median_seconds(lambda: next(steps, None))


def _median_seconds(step: Callable[[], object]) -> float:
    seconds = []
    for _ in range(TIMED_STEPS):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
        if sum(seconds) > MOST_SECONDS and len(seconds) > 2:
            break
    return median(seconds)
