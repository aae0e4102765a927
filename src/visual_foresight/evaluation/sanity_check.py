"""A check, before long work, that the policy plays its env at all."""

import warnings
from dataclasses import replace

import torch
from torch import Tensor

from visual_foresight.core.errors import ForesightWarning
from visual_foresight.core.files import Header
from visual_foresight.core.progress import quiet, say
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.policies.policy import Policy

EPISODES = 3
FEWEST_TELLING_STEPS = 400  # in fewer, a good policy may not have scored yet
LEAST_MOVEMENT = 0.02  # of the outputs' own size
ADVICE = "Check input_range (is it divided by 255 twice?), the preprocessing, and that the weights are loaded."


def sanity_check(policy: Policy, pool: EnvPool, max_steps: int) -> Header:
    """Show the clean score beside random play's, and warn if the policy seems to be set up wrongly."""
    logits: list[Tensor] = []
    plan = Run(policy, pool, episodes=EPISODES, seed=TUNING_SEED, max_steps=max_steps)
    with quiet():
        clean = run(plan, lambda step: logits.append(step.clean_logits))
        random = None if isinstance(pool, PlaybackPool) else run(replace(plan, explore=1))
    preferences = policy.meaning.preferences(torch.cat(logits))
    is_telling = max_steps >= FEWEST_TELLING_STEPS or not any(clean["cut"])
    problems = []
    if is_telling and preferences.std(0).max() <= LEAST_MOVEMENT * preferences.abs().max():
        problems.append("The policy's output hardly moves with what it sees.")
    if random:
        length = f" in {max_steps:,} steps" if any(clean["cut"]) else ""
        say(f"The policy scores {clean['mean_return']:.4g}{length}, and random play {random['mean_return']:.4g}.")
        if is_telling and clean["mean_return"] <= max(random["returns"]):
            problems.append("The policy plays no better than random.")
    for problem in problems:
        warnings.warn(f"{problem} {ADVICE}", ForesightWarning, stacklevel=1)
    return {
        "max_steps": max_steps,
        "clean": clean["mean_return"] if random else None,
        "random": random and random["mean_return"],
        "problems": problems,
    }
