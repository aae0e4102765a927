"""The audit of one policy: tune the baselines, screen every attack, and play the worst on fresh episodes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import product
from typing import Any, cast

from visual_foresight.core import statistics
from visual_foresight.core.errors import SettingError
from visual_foresight.core.files import Header
from visual_foresight.core.results import Result, Row, Scores, Stage
from visual_foresight.defences.baselines import BASELINES, baseline_class
from visual_foresight.defences.foresight.core import Core
from visual_foresight.evaluation import audit_checks
from visual_foresight.evaluation import audit_plan as plan
from visual_foresight.evaluation.defending import TUNING_STEPS
from visual_foresight.evaluation.pace import played_seconds, policy_seconds
from visual_foresight.evaluation.runner import Runner
from visual_foresight.evaluation.seeds import TUNING_SEED
from visual_foresight.evaluation.target import Target
from visual_foresight.evaluation.tasks import Task
from visual_foresight.report import leaderboard

Key = tuple[str | None, str, str]  # epsilon, attack, defence

BLIND, CHEAP_DETECTORS = "blind", ("background", "copy_last_frame")  # controls, which face no attack of their own
FINALISTS, USUAL_EPISODE_STEPS = 2, 2000  # for the estimate of the cost


class Audit:
    def __init__(self, target: Target, scale: plan.Scale, attacks: Mapping[str, Header], seed: int) -> None:
        self.target, self.scale, self._attacks = target, scale, dict(attacks)
        self._short = {"episodes": scale.games, "seed": TUNING_SEED, "max_steps": scale.max_steps}
        self._whole = {"episodes": scale.whole_games, "seed": seed, "max_steps": scale.horizon}
        self._defences = [name for name in target.defences if name not in (BLIND, *CHEAP_DETECTORS)]
        # Until it is tuned, any setting shows what a baseline offers an attack.
        untuned = {name: each for name, each in target.defences.items() if isinstance(each, str) and each in BASELINES}
        self._settings = {name: baseline_class(each).SETTINGS[0] for name, each in untuned.items()}
        self._left_out: dict[str, dict[str, None]] = {}  # the attacks, under why they did not run
        self._results: dict[Key, Any] = {}
        self._screened = self._possible(
            (eps, name, defence)
            for name, attack in attacks.items()
            for eps in (scale.epsilons if target.attacker(attack).bounded else [None])
            for defence in self._defences
        )
        lead = [plan.LEAD] * (plan.LEAD in attacks)
        self._swept = self._possible(
            product([each for each in plan.SWEPT_EPSILONS if each not in scale.epsilons], lead, self._defences)
        )
        standard, eps = plan.standard_attacks(scale), scale.epsilons[-1]
        self._attacks |= {name: standard[name] for name in plan.RIVALS if name not in attacks}
        checked = [(eps, name) for name in (plan.LEAD, *plan.RIVALS)] + [(audit_checks.UNBOUNDED, plan.LEAD)]
        if scale.whole_games:
            self._attacks[audit_checks.LONGER] = standard[plan.LEAD] | {"steps": plan.LONGER * scale.steps}
            # At every epsilon, since any attack converges where the defence is broken anyway.
            checked += product(scale.epsilons, (plan.LEAD, audit_checks.LONGER))
        self._checked = self._possible(
            (*key, each) for key in dict.fromkeys(checked) for each in self._defences if lead
        )
        self._brief = self._short | {
            name: math.ceil(plan.CHECKED_SHARE * self._short[name]) for name in ("episodes", "max_steps")
        }

    def seconds(self) -> float:
        """The audit's rough cost on one core. Of the defences, only a guard's own time is counted."""
        policy, pool = self.target.policy, self.target.pool
        bare, one_pass = played_seconds(pool, policy), policy_seconds(policy, pool.spec)
        guards = (name for name in self._defences if isinstance(self.target.defences[name], Core))
        added = {name: max(0, played_seconds(pool, policy, self.target.defence(name)) - bare) for name in guards}

        def step(key: Key) -> float:
            attack, guard = self._attacks[key[1]], added.get(key[2], 0)
            through_guard = guard / plan.AWARE_PASSES * bool(attack.get("aware"))
            return bare + guard + plan.passes(attack) * (one_pass + through_guard)

        costs = [step(key) for key in (*self._screened, *self._swept)]
        checks = sum(map(step, self._checked)) * plan.CHECKED_SHARE**2
        finals = FINALISTS * len(self._defences) * len(self.scale.epsilons) * self.scale.whole_games
        final_steps = finals * min(self.scale.horizon, USUAL_EPISODE_STEPS) * sum(costs) / max(1, len(costs))
        return (sum(costs) + checks) * self.scale.games * self.scale.max_steps + final_steps

    def run(self, runner: Runner) -> Header:
        self._tune(runner)
        episodes = self._whole if self.scale.whole_games else self._short
        detections = self._detections(episodes | {"episodes": min(5, episodes["episodes"]), "detection": True})
        sweep = {key: self._task(key, self._short) for key in self._swept}
        checks = {key: self._task(key, self._brief) for key in self._checked}
        others = [*sweep.values(), *detections.values(), *checks.values()]
        final = screening = self._stage(runner, "Screening", self._screened, self._short, others)
        losses = {key: found["action_loss"]["mean"] for key, task in checks.items() if (found := runner.result(task))}
        swept = self._rows(runner, sweep, screening)
        if self.scale.whole_games:
            final = self._stage(runner, "Fresh episodes", leaderboard.finalists(screening), self._whole, [])
        worst = leaderboard.worst_cases(final)
        return {
            "scale": asdict(self.scale),
            "policy": self.target.policy.source,
            "env": self.target.pool.description,
            "actions": "sampled" if self.target.policy.sample else "greedy",
            "white_box": self.target.policy.gives_gradients(self.target.pool.spec),
            "defences": [self._described(name, losses) for name in self._defences],
            "worst": worst,
            "headline": final if self.scale.whole_games else None,
            "screening": screening,
            "sweep": swept,
            "frames": [
                {"defence": case["defence"], "attack": row["attack"], "eps": row["eps"], "steps": result["frames"]}
                for case in worst
                if case["eps"] == self.scale.epsilons[-1]
                and (result := self._results[(row := case["worst"])["eps"], row["attack"], row["defence"]])
            ],
            "detection": [
                {"eps": eps, "attack": name, "detector": defence, **found["detection"]}
                for (eps, name, defence), task in detections.items()
                if (found := runner.result(task))
            ],
            "checks": audit_checks.checks(losses, [*screening["rows"], *swept]),
            "left_out": [
                *(f"{why}: {', '.join(names)}." for why, names in self._left_out.items()),
                *plan.left_out(self.scale),
            ],
        }

    def _described(self, name: str, losses: audit_checks.Losses) -> Header:
        described = self.target.defence(name, self._settings.get(name)).describe()
        return described | {"masked": audit_checks.masking(losses, name, described.get("backward_pass") == "identity")}

    def _possible(self, keys: Iterable[Key]) -> list[Key]:
        target, possible = self.target, []
        for eps, name, defence in keys:
            staged = target.defence(defence, self._settings.get(defence))
            lacking = target.attacker(self._attacks[name]).lacks(target.policy, target.pool.spec, staged)
            if "gradients" in lacking:
                self._leave_out("The policy gives no gradients, so this audit cannot show robustness", name)
            elif lacking:
                self._leave_out(f"Attacks that need a defence's {lacking[0]}, against those without one", name)
            else:
                possible.append((eps, name, defence))
        return possible

    def _leave_out(self, why: str, attack: str) -> None:
        self._left_out.setdefault(why, {})[attack] = None

    def _tune(self, runner: Runner) -> None:
        settings = {"play": self.target.fingerprints["play"], "max_steps": min(TUNING_STEPS, self.scale.max_steps)}
        tasks = {
            name: Task(
                f"tuning {name}", self.target.tune, settings | {"defence": name, "baseline": self.target.defences[name]}
            )
            for name in self._settings
        }
        runner.run("Tuning the baselines", tasks.values())
        for name, task in tasks.items():
            if not (found := runner.result(task)):
                raise SettingError(f"The policy cannot play: {runner.failures[0]['error']}")
            self._settings[name] = found["setting"]

    def _stage(self, runner: Runner, label: str, keys: Iterable[Key], episodes: Header, others: list[Task]) -> Stage:
        clean = {
            name: self._task((None, "", name), episodes) for name in self.target.defences if name not in CHEAP_DETECTORS
        }
        clean["random"] = self._task((None, "", "none"), episodes | {"explore": 1})
        tasks = {key: self._task(key, episodes) for key in keys}
        runner.run(label, [*clean.values(), *tasks.values(), *others], _cost)
        results = {name: cast(Result, result) for name, task in clean.items() if (result := runner.result(task))}
        if not {"none", "random"} <= results.keys():
            raise SettingError(f"The policy cannot play: {runner.failures[0]['error']}")
        rows = {
            name: _row((None, "", name), each, results["none"], results["random"]) for name, each in results.items()
        }
        return {"clean": rows, "rows": self._rows(runner, tasks, {"clean": rows, "rows": []})}

    def _rows(self, runner: Runner, tasks: Mapping[Key, Task], stage: Stage) -> list[Row]:
        """Tasks that failed are left out, and so are attacks that never came due: their figures are of clean play."""
        rows = []
        for key, task in tasks.items():
            self._results[key] = result = runner.result(task)
            if result and result["attack"]["attacked_steps"]:
                rows.append(_row(key, cast(Result, result), stage["clean"]["none"], stage["clean"]["random"]))
            elif result:
                self._leave_out("The episodes ended before these attacked a step", key[1])
        return rows

    def _detections(self, episodes: Header) -> dict[Key, Task]:
        target, attacks = self.target, plan.detection_attacks(self.scale)
        scoring = [name for name in target.defences if "score" in target.defence(name, self._settings.get(name)).offers]
        return {
            (key := (eps, name, defence)): self._task(key, episodes, attack)
            for eps in self.scale.epsilons
            for name, attack in attacks.items()
            for defence in scoring
            if defence != BLIND and name in self._attacks and target.policy.gives_gradients(target.pool.spec)
        }

    def _task(self, key: Key, episodes: Header, attack: Header | None = None) -> Task:
        (eps, name, defence), known = key, self.target.fingerprints
        attack = (attack or self._attacks.get(name, {})) | ({"eps": eps} if eps else {})
        if defence == "none":
            attack.pop("aware", None)  # so that it shares a task with the unaware attack
        fingerprint = [known["play"], known["defences"][defence], known["attacks"].get(attack.get("own"))]
        settings = {"fingerprint": fingerprint, "defence": defence, "setting": self._settings.get(defence)}
        label = f"{name or 'no attack'}{f' at {eps}' if eps else ''} against {defence}"
        return Task(label, self.target.play, settings | {"attack": attack, "run": episodes})


def _cost(task: Task) -> float:
    return plan.passes(task.settings["attack"])


def _row(key: Key, result: Result, clean: Scores, floor: Scores) -> Row:
    alarms = result["guard"] if result["guard"] and key[2] != BLIND else None
    return {
        "eps": key[0],
        "attack": key[1] or None,
        "defence": key[2],
        "settings": result["attack"],
        **cast(Scores, {name: value for name, value in result.items() if name in Scores.__annotations__}),
        "retention": statistics.retention(result["mean_return"], clean["mean_return"], floor["mean_return"]),
        "retention_interval": statistics.retention_interval(result["returns"], clean["returns"], floor["returns"]),
        "steps": sum(result["steps"]),
        "alarm_rate": alarms["alarm_rate"] if alarms else None,
        "incidents": alarms["incidents"] if alarms else None,
    }
