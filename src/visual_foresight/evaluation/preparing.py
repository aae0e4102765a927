"""What an attacker learns before the test, on other episodes: a fitted attack, or the place of a patch."""

import copy
import math
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from statistics import fmean

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.auto import Auto
from visual_foresight.attacks.context import AttackContext, AttackState, DefenceView, Fittable
from visual_foresight.attacks.placing import Place, sensitive_places
from visual_foresight.core.protocols import NO_DEFENCE, StagedDefence, joined
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.policies.policy import Policy

FITTING_ENVS, FITTING_STEPS, KEEP_EVERY, EXPLORE = 2, 400, 3, 0.1
MOST_FITTED_VALUES = 8_000_000  # of the observations kept, so that large frames are kept further apart
PLACES, SEARCH_ITERATIONS = 8, 2
ROUNDS = ((40, 3), (100, 1))  # the steps played at each place, and how many places go on


def prepared(
    attacker: Attacker, policy: Policy, pool: EnvPool, defence: StagedDefence, seed: int, max_steps: int
) -> Attacker:
    known, is_fittable = defence if attacker.aware else NO_DEFENCE, isinstance(attacker.attack, Fittable)
    if attacker.bound.name == "patch" and not attacker.places:
        clean = replace(_clean_play(attacker, policy, pool, NO_DEFENCE, seed), camera=attacker.camera)
        places, attacker = sensitive_places(clean, int(attacker.bound.size), PLACES), copy.copy(attacker)
        for steps, kept in () if is_fittable else ROUNDS:
            harm = _harm_at(places, attacker, policy, pool, known, seed, min(steps, max_steps))
            places = sorted(harm, key=lambda place: -fmean(harm[place]))[:kept]
        attacker.places = places[:1]
    return attacker.fit(_clean_play(attacker, policy, pool, known, seed)) if is_fittable else attacker


def _harm_at(
    places: list[Place],
    attacker: Attacker,
    policy: Policy,
    pool: EnvPool,
    defence: StagedDefence,
    seed: int,
    steps: int,
) -> dict[Place, list[float]]:
    """The action losses of a quick attack at each place, on copies of one episode."""
    quick, harm = copy.copy(attacker), defaultdict[Place, list[float]](list)
    quick.places, quick.ratio, quick.burst, quick.start = list(places), 1.0, None, 0
    if isinstance(attacker.attack, Auto):
        quick.attack = Auto(SEARCH_ITERATIONS)
    seeds = [next(iter(pool.playable(seeds_for("probing", seed))))] * len(places)
    for step in rollout(pool, policy, seeds, defence=defence, attacker=quick, max_steps=steps):
        for episode, loss in zip(step.episodes, step.action_loss.tolist(), strict=True):
            harm[episode.attack_state.notes["place"]].append(loss)
    return harm


def _clean_play(attacker: Attacker, policy: Policy, pool: EnvPool, defence: StagedDefence, seed: int) -> AttackContext:
    """Many steps of other episodes as one context, with whole stacks."""
    driver = exploring(EXPLORE, pool.spec)
    playing = rollout(pool, policy, seeds_for("probing", seed), defence=defence, driver=driver, width=FITTING_ENVS)
    apart = max(KEEP_EVERY, math.ceil(FITTING_ENVS * FITTING_STEPS * math.prod(pool.spec.shape) / MOST_FITTED_VALUES))
    seen = [
        (
            each.clean,
            each.clean_logits,
            each.view.prepared,
            each.policy.state if policy.has_memory else (),
            each.view.others,
        )
        for each in islice(playing, 1, FITTING_STEPS, apart)
    ]
    stacks, reference, state, memory, others = joined(seen)
    states = [AttackState(np.random.default_rng(seed), is_fresh=False)] * len(stacks)
    view, policy = DefenceView(defence, state, others), policy.at(memory, others)
    return AttackContext(policy, pool.spec, attacker.eps, states, stacks, stacks, reference, True, view)
