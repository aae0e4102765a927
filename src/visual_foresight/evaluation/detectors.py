"""Several detectors, scored on the same attacked games in one pass."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.game import Game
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
    rows: dict[tuple[str, int], list[tuple[Any, ...]]] = defaultdict(list)
    games: set[Game] = set()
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
        games.update(tick.games)
        for name, verdict in zip(guards, tick.observed, strict=True):
            for game, row in zip(tick.games, steps.log_rows(tick, verdict, pool.spec.colours), strict=True):
                rows[name, game.seed].append(row)
    logs = {name: [np.array(rows[name, each], steps.STEP_LOG) for each in seeds] for name in guards}
    return logs, len({game.fingerprint for game in games})
