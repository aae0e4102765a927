"""Clean play on other games, for the attacks that are learnt beforehand."""

from itertools import islice

import numpy as np
import torch

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.scene import GuardView, Rehearsing, Scene, Track
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.guard.core import Core, State
from visual_foresight.policies.policy import Policy

GAMES, STEPS, KEEP_EVERY, EXPLORE = 2, 400, 3, 0.1


def rehearsed(attacker: Attacker, pool: EnvPool, policy: Policy, guard: Core | None, seed: int) -> Attacker:
    if not isinstance(attacker.attack, Rehearsing):
        return attacker
    known, driver = guard if attacker.aware else None, exploring(EXPLORE, pool.spec)
    playing = rollout(pool, policy, seeds_for("rehearsal", seed), guard=known, driver=driver, width=GAMES)
    ticks = list(islice(playing, 1, STEPS, KEEP_EVERY))
    stacks, reference = torch.cat([tick.clean for tick in ticks]), torch.cat([tick.clean_logits for tick in ticks])
    view = None
    if known:
        views = [tick.view for tick in ticks if tick.view]
        state = State(*(torch.cat(field) for field in zip(*(each.state for each in views), strict=True)))
        view = GuardView(known, state, torch.cat([each.prediction for each in views]))
    tracks = [Track(np.random.default_rng(seed), is_fresh=False)] * len(stacks)
    return attacker.rehearsed(Scene(policy, pool.spec, attacker.eps, tracks, stacks, stacks, reference, True, view))
