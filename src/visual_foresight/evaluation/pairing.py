"""An env, set up as the policy that plays it needs it."""

from contextlib import suppress
from typing import Any

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.spec import Layout
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.games import is_game
from visual_foresight.envs.pool import EnvPool, EnvSource, pool_of
from visual_foresight.envs.wrapped_atari import SIDE, STACK
from visual_foresight.policies.policy import Policy

STACKS = (STACK, 1, 2, 3)  # in the order in which they are tried


def pool_for(
    env: EnvSource, policy: Policy | None, guard: object = None, preprocessing: str | None = None, **settings: Any
) -> EnvPool:
    """A named Atari game gets the preprocessing of the guard or the policy, and the stack that the policy takes."""
    made_for = guard.file.env.get("preprocessing") if isinstance(guard, Guard) else None
    preprocessing = preprocessing or made_for or (policy.preprocessing if policy else None)
    stack = _stack_taken(policy) if policy and isinstance(env, str) and is_game(env) else STACK
    return pool_of(env, preprocessing, stack=stack, **settings)


def _stack_taken(policy: Policy) -> int:
    for stack in STACKS:
        with suppress(MismatchError):
            policy.count_outputs(Layout((stack, SIDE, SIDE), layout="gray-first"))
            return stack
    return STACK  # fitting the policy to the env will say what is wrong
