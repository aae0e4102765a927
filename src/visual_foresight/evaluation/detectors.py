"""Several detectors, scored on the same attacked games in one pass."""

from collections.abc import Mapping

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.rehearsal import rehearsed
from visual_foresight.evaluation.rollout import STEP_CAP, WIDTH, clean_actions, rollout
from visual_foresight.evaluation.seeds import seeds_for_testing
from visual_foresight.frames import Array
from visual_foresight.guard.guard import Guard
from visual_foresight.policies.policy import Policy


def detector_logs(
    policy: Policy,
    pool: EnvPool,
    guards: Mapping[str, Guard],
    attacker: Attacker,
    *,
    episodes: int,
    seed: int,
    max_steps: int = STEP_CAP,
) -> tuple[dict[str, list[Array]], int]:
    """Each detector's step logs, by game, and how many games were distinct. The agent takes its clean actions."""
    seeds, policy = seeds_for_testing(seed, episodes), policy.fitted_to(pool.spec, "env")
    noted = steps.StepLogs(pool.spec.colours)
    for tick in rollout(
        pool,
        policy,
        seeds,
        observers=[guard.core for guard in guards.values()],
        attacker=rehearsed(attacker, pool, policy, None, seed),
        driver=clean_actions,
        width=min(WIDTH, episodes),
        max_steps=max_steps,
    ):
        noted.note(tick, tick.observed)
    return {name: noted.by_game(place) for place, name in enumerate(guards)}, noted.distinct_games
