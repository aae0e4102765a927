"""Every attack against no defence, the cheap baselines and both presets. The worst case is the headline."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from visual_foresight.attacks.epsilon import in_words, parse_epsilon
from visual_foresight.errors import SettingError, require_positive
from visual_foresight.evaluation.fingerprints import versions
from visual_foresight.evaluation.seeds import TUNING_SEED, seeds_for_testing
from visual_foresight.files import Header, StrPath, load_json, save_json, stamped, write_atomically
from visual_foresight.folders import checksum, locked_folder, require_empty
from visual_foresight.guard.baselines import RECOVERING, levels_to_try
from visual_foresight.progress import say
from visual_foresight.report.audit import audit_page
from visual_foresight.studies import audit_figures as figures
from visual_foresight.studies import audit_plan as plan
from visual_foresight.studies.audit_figures import Row
from visual_foresight.studies.audit_jobs import detect, play
from visual_foresight.studies.cells import Cell, Store
from visual_foresight.studies.runner import Runner
from visual_foresight.studies.subject import Subject
from visual_foresight.studies.workers import workers
from visual_foresight.training.checkup import FEWEST_TELLING_STEPS, checkup
from visual_foresight.training.pace import step_seconds

PAGE, RESULT = "audit.html", "audit.json"
CONVERGED_STEPS = 100
PASSES_PER_GUARD_STEP, USUAL_GAME_STEPS = 3.5, 3000  # for the estimate of the cost


def run_audit(
    subject: Subject,
    out: StrPath,
    *,
    full: bool = False,
    skip_paper: bool = False,
    epsilons: list[str] | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    attack_steps: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Header:
    """`episodes`, `max_steps` and `attack_steps` resize the screening. `seed` is that of the first whole game."""
    scale = replace(plan.FULL if full else plan.SCREENING, skip_paper=skip_paper)
    sizes: dict[str, Any] = {"games": episodes, "max_steps": max_steps, "steps": attack_steps}
    for name, size in zip(("episodes", "max_steps", "attack_steps"), sizes.values(), strict=True):
        require_positive(name, size)
    spelt = tuple(dict.fromkeys(in_words(parse_epsilon(each)) for each in epsilons or scale.epsilons))
    audit = Audit(subject, replace(scale, epsilons=spelt, **{k: v for k, v in sizes.items() if v}), seed)

    with locked_folder(out) as folder, workers(jobs) as chosen:
        _require_own_folder(folder, audit)
        say(f"This takes roughly {audit.seconds() / 60 / chosen.room:,.0f} minutes on {chosen.room} of these cores.")
        first_look = checkup(subject.policy, subject.pool, min(2 * audit.scale.max_steps, FEWEST_TELLING_STEPS))
        summary = audit.run(Runner(Store(folder), chosen)) | {"warnings": first_look["problems"]}
        save_json(folder / RESULT, "audit", summary)
        write_atomically(folder / PAGE, audit_page(summary))
    return stamped("audit", summary) | {"page": str(folder / PAGE)}


def _require_own_folder(folder: Path, audit: "Audit") -> None:
    if (folder / RESULT).exists():
        if load_json(folder / RESULT, "audit").get("weights") != audit.weights:
            raise SettingError(f"{folder} holds the audit of another policy or guard. Choose another folder.")
    elif not Store(folder).is_begun():
        require_empty(folder)


class Audit:
    def __init__(self, subject: Subject, scale: plan.Scale, seed: int) -> None:
        if not subject.guard:
            raise SettingError("An audit needs a guard. Make one with `foresight fit`.")
        subject.guard.require_fits(subject.policy, subject.pool.spec, subject.pool.description)
        seeds_for_testing(seed, max(1, scale.whole_games))
        self.subject, self.scale, self._guard, self._files = subject, scale, subject.guard, subject.files()
        self.weights = {name: checksum(path) for name, path in self._files.items()}
        self._has_gradients = subject.policy.runs_in_torch(subject.pool.spec)
        if self._has_gradients:
            subject.policy.require_gradients(subject.pool.spec)
        self._subject = {"subject": asdict(subject), "fingerprint": subject.fingerprint()}
        self._short = {"episodes": scale.games, "seed": TUNING_SEED, "max_steps": scale.max_steps}
        self._whole = {"episodes": scale.whole_games, "seed": seed}
        self._trials = self._possible(plan.bounded_trials(scale))
        self._unbounded = self._possible(plan.unbounded_trials(scale))
        self._levels: dict[tuple[str, str], float] = {}

    def seconds(self) -> float:
        """Of one core, from the time of a guarded step here."""
        scale, each_pass = self.scale, step_seconds(self._guard.core) / PASSES_PER_GUARD_STEP
        trials = [*list(self._trials.values()) * len(scale.epsilons), *self._unbounded.values()]
        screened = sum(trial.passes * (1 + len(trial.against)) / 2 + 3 * len(trial.against) for trial in trials)
        checked = 3 * (2 * scale.steps + CONVERGED_STEPS * bool(scale.whole_games)) * len(scale.epsilons)
        dearest = sorted(trial.passes for trial in self._trials.values())[-figures.FINALISTS :]
        whole = (2 * sum(dearest) + 4 * scale.steps) * len(scale.epsilons) * scale.whole_games * USUAL_GAME_STEPS
        return each_pass * ((screened + checked) * scale.games * scale.max_steps + whole)

    def run(self, runner: Runner) -> Header:
        self._tune_baselines(runner)
        rows: list[Row] = [
            *(
                (eps, name, each)
                for eps in self.scale.epsilons
                for name, trial in self._trials.items()
                for each in trial.against
            ),
            *((None, name, each) for name, trial in self._unbounded.items() for each in trial.against),
        ]
        extras, detections = self._extras(), self._detections(self._short)
        screening = self._stage(runner, "Screening", rows, self._short, [*extras.values(), *detections.values()])
        headline, idle = screening, screening.pop("idle")
        if self.scale.whole_games:
            detections = self._detections(self._whole)
            headline = self._stage(
                runner, "Whole games", figures.finalists(screening), self._whole, list(detections.values())
            )
            idle += headline.pop("idle")
        return {
            "scale": asdict(self.scale),
            "policy": self.subject.policy.source,
            "env": self.subject.pool.description,
            "weights": self.weights,
            "versions": versions(),
            "white_box": self._has_gradients,
            "worst": figures.worst_cases(headline),
            "headline": headline if self.scale.whole_games else None,
            "screening": screening,
            "baseline_levels": [
                {"eps": eps, "defence": name, "level": level} for (eps, name), level in self._levels.items()
            ],
            "detection": [
                {"eps": eps, "attack": name, "detector": detector, **found}
                for (eps, name), cell in detections.items()
                for detector, found in (runner.result(cell) or {}).items()
            ],
            "checks": figures.checks(screening, {key: runner.result(cell) for key, cell in extras.items()}),
            "left_out": [*plan.left_out(self.scale, self._has_gradients), *idle],
            "failures": runner.failures,
        }

    def _stage(self, runner: Runner, label: str, rows: list[Row], games: Header, others: list[Cell]) -> Header:
        clean = {name: self._cell(name, {}, games) for name in ("none", *plan.GUARDS, "blind")}
        clean["random"] = self._cell("none", {}, games | {"explore": 1})
        cells = {row: self._cell(row[2], self._attack(*row[:2]), games, self._level(row)) for row in rows}
        runner.run(label, [*clean.values(), *cells.values(), *others])
        results = {name: runner.result(cell) for name, cell in clean.items()}
        if not results["none"] or not results["random"]:
            raise SettingError(f"The policy cannot play: {runner.failures[0]['error']}")
        return figures.stage(results, {row: runner.result(cell) for row, cell in cells.items()})

    def _tune_baselines(self, runner: Runner) -> None:
        """Each against a quick attack through itself."""
        quick = {"attack": "pgd", "steps": 2, "aware": True} if self._has_gradients else {"attack": "noise"}
        games = self._short | {"seed": TUNING_SEED + self.scale.games}
        cells = {
            (eps, name): {
                level: self._cell(name, quick | {"eps": eps}, games, level)
                for level in levels_to_try(name, parse_epsilon(eps))
            }
            for eps in self.scale.epsilons
            for name in RECOVERING
        }
        runner.run("Tuning the baselines", [cell for choices in cells.values() for cell in choices.values()])
        for key, choices in cells.items():
            self._levels[key] = min(choices, key=lambda level: figures.harm(runner.result(choices[level])))

    def _extras(self) -> dict[tuple[str, str], Cell]:
        """Against `default`, for the checks on the attacker."""
        if not self._has_gradients:
            return {}
        changes: dict[tuple[str, str], Header] = {(self.scale.epsilons[-1], "unbounded"): {"eps": "255/255"}}
        for eps in self.scale.epsilons:
            changes[eps, "doubled"] = {"eps": in_words(min(1, 2 * parse_epsilon(eps)))}
            if self.scale.whole_games:
                changes[eps, "longer"] = {"steps": CONVERGED_STEPS}
        return {
            key: self._cell("default", self._attack(key[0], "aware pgd") | change, self._short)
            for key, change in changes.items()
        }

    def _detections(self, games: Header) -> dict[tuple[str, str], Cell]:
        trials = plan.detection_trials(self.scale) if self._has_gradients else {}
        settings = self._subject | {"games": games | {"episodes": min(5, games["episodes"])}}
        return {
            (eps, name): Cell(
                f"detection of {name} at {eps}", detect, settings | {"attack": attack | {"eps": eps}}, self._files
            )
            for eps in self.scale.epsilons
            for name, attack in trials.items()
        }

    def _cell(self, defence: str, attack: Header, games: Header, level: float | None = None) -> Cell:
        if defence == "none":
            attack = {name: value for name, value in attack.items() if name != "aware"}
        settings = self._subject | {
            "defence": defence,
            "level": level,
            "attack": attack,
            "games": games,
        }
        return Cell(
            f"{' '.join(map(str, attack.values())) or 'no attack'} against {defence}", play, settings, self._files
        )

    def _attack(self, eps: str | None, name: str) -> Header:
        return self._unbounded[name].settings if eps is None else self._trials[name].settings | {"eps": eps}

    def _level(self, row: Row) -> float | None:
        return self._levels.get((row[0] or self.scale.epsilons[-1], row[2]))

    def _possible(self, trials: dict[str, plan.Trial]) -> dict[str, plan.Trial]:
        return {name: trial for name, trial in trials.items() if self._has_gradients or not trial.needs_gradients}
