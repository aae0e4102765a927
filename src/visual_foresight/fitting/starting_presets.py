"""The presets that `calibrate` starts from when it is given none."""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

from visual_foresight.core.errors import ForesightWarning
from visual_foresight.core.folders import SCRATCH_PREFIX
from visual_foresight.core.progress import Budget
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.presets import Preset, presets_without_policy, standard_presets
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.record import record
from visual_foresight.evaluation.sanity_check import sanity_check
from visual_foresight.fitting.fit_budget import FitBudget
from visual_foresight.fitting.restoration_choice import HeldOutPlay, if_weaker
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor

CHECKING_SHARE = 0.5  # of the minutes; held-out play takes half of these
ADVICE = "Give it a larger budget, or train the predictor for longer."


def starting_presets(
    policy: Policy, pool: EnvPool, network: Predictor, earlier: Preset | None, total: Budget, seed: int
) -> dict[str, Preset]:
    """The standard presets, with the restoration of the `earlier` guard, or else the strongest harmless one."""
    presets = presets_without_policy(network) if is_absent(policy) else standard_presets(network)
    if earlier and earlier.restoration:
        default = replace(presets["default"], restoration=earlier.restoration, recovery=earlier.recovery)
    else:
        default = _harmless(Core(policy, network, pool.spec, presets["default"]), pool, total, seed)
    return presets | {"default": default}


def _harmless(core: Core, pool: EnvPool, total: Budget, seed: int) -> Preset:
    policy = core.policy
    budget = FitBudget(CHECKING_SHARE * total.minutes, None) if total.minutes else FitBudget(0, total.steps)
    budget.time_env(pool, policy)
    floor = None if is_absent(policy) else sanity_check(policy, pool, budget.sanity_check_steps)["random"]
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as scratch:
        where, playing = Path(scratch, "held-out"), budget.held_out(core)
        unseen = record(policy, pool.with_noise(0), where, playing, explore=0, seed=seed, purpose="held_out")
        held_out = HeldOutPlay(policy, unseen, pool, floor, seed, budget.played_steps)
        preset, choice = held_out.choose(core, budget.has_time_to_choose)
    for problem in if_weaker(choice, ADVICE):
        warnings.warn(problem, ForesightWarning, stacklevel=1)
    return preset
