"""Clean play on other episodes, for the attacks that are learnt beforehand."""

from itertools import islice

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.context import AttackContext, AttackState, DefenceView, Fittable
from visual_foresight.core.protocols import NO_DEFENCE, StagedDefence, joined
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.policies.policy import Policy

ENVS, STEPS, KEEP_EVERY, EXPLORE = 2, 400, 3, 0.1


def fitted(attacker: Attacker, pool: EnvPool, policy: Policy, defence: StagedDefence, seed: int) -> Attacker:
    if not isinstance(attacker.attack, Fittable):
        return attacker
    known, driver = defence if attacker.aware else NO_DEFENCE, exploring(EXPLORE, pool.spec)
    playing = rollout(pool, policy, seeds_for("probing", seed), defence=known, driver=driver, width=ENVS)
    steps = list(islice(playing, 1, STEPS, KEEP_EVERY))
    seen = [
        (each.clean, each.clean_logits, each.view.prepared, each.policy.state if policy.has_memory else ())
        for each in steps
    ]
    stacks, reference, prepared, memory = joined(seen)
    states = [AttackState(np.random.default_rng(seed), is_fresh=False)] * len(stacks)
    view, policy = DefenceView(known, prepared), policy.at(memory)
    return attacker.fit(AttackContext(policy, pool.spec, attacker.eps, states, stacks, stacks, reference, True, view))
