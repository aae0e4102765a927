"""One experiment: a policy in an env, behind a defence and under an attack. Every measurement is a `Run`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core import statistics
from visual_foresight.core.cameras import covered
from visual_foresight.core.devices import default_modes, seeded
from visual_foresight.core.errors import SettingError, require_among, require_between, require_positive
from visual_foresight.core.files import FORMAT_VERSIONS
from visual_foresight.core.frames import Array
from visual_foresight.core.progress import progress, share_played
from visual_foresight.core.protocols import NO_DEFENCE, StagedDefence
from visual_foresight.core.results import AlarmFigures, Result
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import steps
from visual_foresight.evaluation.fingerprints import policy_hash, versions
from visual_foresight.evaluation.preparing import prepared
from visual_foresight.evaluation.rollout import STEP_CAP, WIDTH, Transition, clean_actions, exploring, rollout
from visual_foresight.policies.policy import Policy

Watcher = Callable[[Transition], None]

ON_ALARM = ("recover", "random")


@dataclass(frozen=True)
class Run:
    """The settings of one experiment. `evaluate` documents them."""

    policy: Policy
    env: EnvPool
    defence: StagedDefence = NO_DEFENCE
    attacker: Attacker | None = None
    episodes: int = 10
    seed: int = 0
    max_steps: int = STEP_CAP
    explore: float = 0.0
    on_alarm: str = "recover"
    detection: bool = False
    observers: Mapping[str, StagedDefence] = field(default_factory=dict)  # they see the frames, and have no say

    def __post_init__(self) -> None:
        require_positive("episodes", self.episodes)
        require_between("explore", self.explore, 0, 1)
        require_among("response to an alarm", self.on_alarm, ON_ALARM)
        if self.on_alarm == "random" and "score" not in self.defence.offers:
            raise SettingError("Answering alarms needs a defence that raises them.")
        object.__setattr__(self, "policy", self.policy.fitted_to(self.env.spec, "env"))
        if self.attacker:
            covered(self.env.spec, self.attacker.camera, self.policy.device)  # it refuses an unknown camera
        if self.attacker and "gradients" in self.attacker.needs:
            self.policy.require_gradients(self.env.spec)
        if self.attacker and (lacking := self.attacker.lacks(self.policy, self.env.spec, self.defence)):
            raise SettingError(f"This attack needs a guard, or another defence with a {lacking[0]}.")


def run(plan: Run, watch: Watcher | None = None) -> Result:
    """Play `plan`, and return its result. `watch` is called with every step."""
    (noted, attacker), defence = _played(plan, watch), plan.defence
    logs, episodes = noted.by_episode(), list(noted.episodes.values())
    returns, alarms = [episode.score for episode in episodes], None
    if "alarm" in noted.given:
        alarms = cast(
            AlarmFigures, defence.describe() | steps.alarm_figures(logs, defence.threshold, "incident" in noted.given)
        )
    if plan.detection and "score" not in noted.given:
        raise SettingError("Scoring detection needs a guard, or another defence that gives a score.")
    return {
        "format": "result",
        "format_version": FORMAT_VERSIONS["result"],
        "versions": dict(versions()),
        "policy": plan.policy.source,
        "policy_hash": policy_hash(plan.policy, plan.env.spec),
        "env": plan.env.description,
        "actions": "sampled" if plan.policy.sample else "greedy",
        "explore": plan.explore,
        "max_steps": plan.max_steps,
        "seeds": [episode.seed for episode in episodes],
        "returns": returns,
        "mean_return": float(np.mean(returns)),
        "interval": statistics.interval(returns),
        "steps": [episode.steps for episode in episodes],
        "cut": [episode.cut for episode in episodes],
        "distinct_games": noted.distinct,
        "action_loss": steps.action_loss(logs),
        "defence": defence.describe(),
        "attack": attacker.describe() | steps.attack_figures(logs, episodes) if attacker else None,
        "guard": alarms,
        "bursts": steps.burst_figures(logs) if "incident" in noted.given and attacker and attacker.burst else None,
        "causes": steps.cause_figures(logs) if "cause" in noted.given else None,
        "detection": steps.detection_figures(logs) if plan.detection else None,
    }


def observe(plan: Run) -> tuple[dict[str, list[Array]], int]:
    """Each observer's step logs, by episode, and how many episodes were distinct."""
    noted = _played(plan, None)[0]
    return {name: noted.by_episode(place) for place, name in enumerate(plan.observers, 1)}, noted.distinct


@default_modes()
def _played(plan: Run, watch: Watcher | None) -> tuple[steps.StepLogs, Attacker | None]:
    pool, noted = plan.env, steps.StepLogs(plan.env.spec.colours)
    seeds = list(pool.playable(range(plan.seed, plan.seed + plan.episodes)))
    with seeded(plan.seed, plan.policy.device), progress("Playing") as report:  # a defence may be random
        attacker = plan.attacker and prepared(plan.attacker, plan.policy, pool, plan.defence, plan.seed, plan.max_steps)
        for step in rollout(
            pool,
            plan.policy,
            seeds,
            defence=plan.defence,
            observers=list(plan.observers.values()),
            attacker=attacker,
            driver=clean_actions if plan.detection else exploring(plan.explore, pool.spec, plan.on_alarm == "random"),
            width=min(WIDTH, plan.episodes),
            max_steps=plan.max_steps,
        ):
            noted.note(step)
            if watch:
                watch(step)
            ended, running = (
                [each.steps for each in noted.episodes.values() if each.over is over] for over in (True, False)
            )
            note = f"{len(ended)} of {len(seeds)} episodes, {sum(ended) + sum(running):,} steps"
            report(share_played(ended, running, len(seeds), plan.max_steps), note)
    return noted, attacker
