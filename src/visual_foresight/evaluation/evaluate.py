"""One measurement: a policy, perhaps attacked and perhaps guarded, over whole games."""

from collections.abc import Callable
from typing import Any

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.devices import default_modes
from visual_foresight.envs.pool import EnvSource, pool_of
from visual_foresight.errors import SettingError, require_between, require_positive, unknown
from visual_foresight.evaluation import metrics, steps
from visual_foresight.evaluation.fingerprints import policy_hash, versions
from visual_foresight.evaluation.game import Game
from visual_foresight.evaluation.rehearsal import rehearsed
from visual_foresight.evaluation.rollout import STEP_CAP, WIDTH, Tick, clean_actions, exploring, rollout
from visual_foresight.evaluation.seeds import seeds_for_testing
from visual_foresight.files import stamped
from visual_foresight.guard.guard import Guard
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.policies.policy import Policy
from visual_foresight.progress import progress, share_played

ON_ALARM = ("recover", "random")


@default_modes()
def evaluate(
    policy: PolicySource,
    env: EnvSource,
    *,
    guard: Guard | None = None,
    attacker: Attacker | None = None,
    episodes: int = 10,
    seed: int = 0,
    max_steps: int = STEP_CAP,
    sticky: float | None = None,
    noise: float = 0.0,
    layout: str | None = None,
    explore: float = 0.0,
    on_alarm: str = "recover",
    detection: bool = False,
    watch: Callable[[Tick], None] | None = None,
) -> dict[str, Any]:
    """Play the games with seeds `seed` to `seed + episodes - 1`, and return what `foresight evaluate --json` prints.

    `sticky` is for Atari games, `noise` is the camera's in gray levels, and `layout` settles an ambiguous shape.
    `explore` is the chance of a random action; 1 measures random play. `on_alarm="random"` is the paper's control,
    which answers an alarm with a random action. With `detection`, the agent takes the action
    that clean frames would give, and the guard is scored as a detector.
    """
    require_positive("episodes", episodes)
    require_between("explore", explore, 0, 1)
    if on_alarm not in ON_ALARM:
        raise unknown("response to an alarm", on_alarm, ON_ALARM)
    if detection and (not guard or not attacker or explore):
        raise SettingError("Scoring detection needs a guard and an attack, and no exploration.")
    if attacker and attacker.aware and not guard:
        raise SettingError("A guard-aware attack needs a guard.")
    policy, asked = load_policy(policy), seeds_for_testing(seed, episodes)
    pool = pool_of(env, preprocessing_for(policy, guard), sticky=sticky, noise=noise, layout=layout)
    policy, seeds = policy.fitted_to(pool.spec, "env"), list(pool.playable(asked))
    if guard:
        guard.require_fits(policy, pool.spec, pool.description)
    core = guard.core if guard else None
    attacker = attacker and rehearsed(attacker, pool, policy, core, seed)

    noted = steps.StepLogs(pool.spec.colours)
    ticks = rollout(
        pool,
        policy,
        seeds,
        guard=core,
        attacker=attacker,
        driver=clean_actions if detection else exploring(explore, pool.spec, on_alarm == "random"),
        width=min(WIDTH, episodes),
        max_steps=max_steps,
    )
    with progress("Playing") as report:
        for tick in ticks:
            noted.note(tick, [tick.verdict])
            if watch:
                watch(tick)
            report(*_progress(list(noted.games.values()), len(seeds), max_steps))

    logs = noted.by_game()
    result = {
        "versions": dict(versions()),
        "policy": policy.source,
        "policy_hash": policy_hash(policy, pool.spec),
        "env": pool.description,
        "explore": explore,
        "max_steps": max_steps,
        **_returns(list(noted.games.values())),
        "distinct_games": noted.distinct_games,
        "action_loss": steps.action_loss(logs),
        "attack": attacker.describe() | steps.attack_figures(logs) if attacker else None,
        "guard": steps.guard_figures(guard, logs) if guard else None,
        "bursts": steps.burst_figures(logs) if guard and attacker and attacker.burst else None,
        "detection": steps.detection_figures(guard, logs) if guard and detection else None,
    }
    return stamped("result", result)


def preprocessing_for(policy: Policy, guard: Guard | None) -> str | None:
    """Of an Atari game that is given by name: the guard's, or else the one that goes with the policy's file."""
    return (guard.file.env.get("preprocessing") if guard else None) or policy.preprocessing


def _progress(games: list[Game], episodes: int, max_steps: int) -> tuple[float | None, str]:
    ended, running = ([game.steps for game in games if game.over is over] for over in (True, False))
    note = f"{len(ended)} of {episodes} episodes, {sum(ended) + sum(running):,} steps"
    return share_played(ended, running, episodes, max_steps), note


def _returns(games: list[Game]) -> dict[str, Any]:
    returns = [game.score for game in games]
    return {
        "seeds": [game.seed for game in games],
        "returns": returns,
        "mean_return": float(np.mean(returns)),
        "interval": metrics.interval(returns),
        "steps": [game.steps for game in games],
        "cut": [game.cut for game in games],
    }
