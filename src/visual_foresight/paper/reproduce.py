"""The paper's study, sections 5.2 to 5.4, as a set of tasks."""

from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from itertools import product
from pathlib import Path

from visual_foresight import zoo
from visual_foresight.core.errors import SettingError
from visual_foresight.core.files import Header, StrPath, load_json, save_json
from visual_foresight.core.folders import locked_folder, require_empty, require_same_run
from visual_foresight.core.progress import say
from visual_foresight.envs.games import rom_name
from visual_foresight.evaluation.runner import Runner
from visual_foresight.evaluation.tasks import Artifact, Job, Store, Task
from visual_foresight.evaluation.workers import workers
from visual_foresight.fitting.predictor import PREDICTOR_FILE
from visual_foresight.paper import measuring, training
from visual_foresight.paper.agents.dqn import AGENT_FILE
from visual_foresight.paper.baselines import GUARD, TUNED
from visual_foresight.paper.design import Design
from visual_foresight.report.study import write_study_report

RESULT = "study.json"
SURFACES = ("stack", "sensor")
DEFENCES = ("none", "paper", "paper_random", "squeezing", "squeezing_random", "default", "dead_band", "gray_levels")
PREDICTING = ("paper", "paper_random", "default")
DROPOUT = 0.2
FIGURE_NUMBERS = {"detection": 4, "timeline": 5, "recovery": 6, "quality": 7}

# Rough seconds on one core of a recent server, for the estimate.
SECONDS_PER_UPDATE = {"flow": 0.12, "compact": 0.09, "paper": 0.55, "autoencoder": 0.047}
SECONDS_PER_STEP = {
    "agent": 0.005,
    "tune": 0.07,
    "detection": 0.015,
    "timeline": 0.01,
    "recovery": 0.005,
    "quality": 0.04,
}
USUAL_EPISODE_STEPS = 2500

Source = Path | Artifact
Inputs = dict[str, Source]
Measurement = tuple[Header, Task]  # where its result goes in the figures


def run_study(
    design: Design, out: StrPath, *, jobs: int | None = None, ray: str | None = None, dry_run: bool = False
) -> Header:
    measurements = [
        (place, task)
        for place, task in _measurements(design)
        if FIGURE_NUMBERS[place["figure"]] in design.figures and place.get("victim", "usual") in design.victims
    ]
    if not measurements:
        raise SettingError(
            "The study measures nothing. Name a figure and a victim. Figures 5 to 7 need the usual victim, "
            "and 5 and 7 need their timeline_games and quality_game in games."
        )
    tasks = list({task.key: task for _, each in measurements for task in _with_needs(each)}.values())
    plan = {"cells": len(tasks), "core_hours": round(sum(map(_seconds, tasks)) / 3600, 2)}
    say(f"The study has {plan['cells']:,} tasks, and takes roughly {plan['core_hours']:,.1f} core-hours in all.")
    if dry_run:
        return plan
    with locked_folder(out) as folder:
        if (folder / RESULT).exists():
            require_same_run(folder, load_json(folder / RESULT, "study")["design"], {"title": design.title})
        elif not Store(folder).is_begun():
            require_empty(folder)
        with workers(jobs, ray) as chosen:
            runner = Runner(Store(folder), chosen)
            runner.run("Running the study", tasks, _seconds)
        results = [place | result for place, task in measurements if (result := runner.result(task))]
        study = {
            "version": version("visual-foresight"),
            "design": asdict(design),
            "results": results,
            "preparation": [
                {"cell": task.label, "key": task.key} | result
                for task in tasks
                if task.job.__name__ not in FIGURE_NUMBERS and (result := runner.result(task))
            ],
            "failures": runner.failures,
        }
        save_json(folder / RESULT, "study", study)
        return plan | write_study_report(load_json(folder / RESULT), folder) | {"failures": runner.failures}


def _measurements(design: Design) -> Iterator[Measurement]:
    for game, seed in product(design.games, range(design.agents)):
        usual, dropout, unsnapped = _victims(design, game, seed)

        def measure(
            job: Job, inputs: Inputs, attack: Header, game: str = game, seed: int = seed, **place: object
        ) -> Measurement:
            most_steps = min(design.max_steps, design.quality_steps) if job is measuring.quality else design.max_steps
            episodes = {"episodes": design.runs, "seed": design.seed, "max_steps": most_steps}
            settings = {"game": game, "games": episodes, "attack": attack | {"eps": design.eps}, **place}
            place = {"figure": job.__name__, "game": game, "agent": seed, **attack, **place}
            return place, Task(" ".join(map(str, place.values())), job, settings, inputs)

        halves = [
            {"attack": attack, "surface": surface, "ratio": 0.5}
            for attack, surface in product(design.attacks, SURFACES)
        ]
        for attack in halves:
            yield measure(measuring.detection, usual, attack, victim="usual")
            yield measure(measuring.detection, dropout, attack, victim="dropout")
        for defence, ratio in product(DEFENCES if design.baselines else PREDICTING, design.ratios):
            attack = {"attack": "fgsm", "surface": design.recovery_surface, "ratio": ratio}
            yield measure(measuring.recovery, usual, attack, defence=defence)
        if seed == 0 and game in design.timeline_games:
            yield measure(measuring.timeline, usual, {"attack": "fgsm", "surface": "stack", "burst": design.burst})
        networks = {"flow": design.compact_quality_updates, "paper": design.paper_quality_updates * design.baselines}
        for kind, updates in networks.items():
            if seed == 0 and game == design.quality_game and updates:
                trained = _network(design, game, usual["policy"], kind, updates, snapshots=True)
                snapshots = {name: Artifact(trained, name) for name in (*training.SNAPSHOTS, PREDICTOR_FILE)}
                for attack in halves:
                    yield measure(measuring.quality, unsnapped | snapshots, attack, predictor=kind)


def _victims(design: Design, game: str, seed: int) -> tuple[Inputs, Inputs, Inputs]:
    """Agents with their tuned detectors: the usual one, the one with dropout, and the usual one for Figure 7."""

    def trained_agent(steps: int, dropout: float, inputs: Inputs) -> Artifact:
        settings = {"game": game, "seed": seed, "steps": steps, "dropout": dropout}
        return Artifact(
            Task(f"{'dropout ' * bool(dropout)}agent {game} {seed}", training.agent, settings, inputs), AGENT_FILE
        )

    def with_tuning(label: str, inputs: Inputs, snap_levels: int = design.snap_levels) -> Inputs:
        names = ("eps", "tuning_steps", "calibration_steps", "recovery_rate")
        settings = {"game": game, "surface": design.recovery_surface, "snap_levels": snap_levels}
        settings |= {name: getattr(design, name) for name in names}
        tuned = Task(f"{label} {game} {seed}", training.tune, settings, inputs | {"predictor": predictor})
        return inputs | {"guard": Artifact(tuned, GUARD), "tuned": Artifact(tuned, TUNED)}

    name = zoo.PREFIX + rom_name(game)
    policy: Source = trained_agent(design.agent_steps, 0.0, {}) if design.agent_steps else zoo.resolve(name, "agent")
    predictor: Source
    if design.predictor == "shipped":
        predictor = zoo.resolve(name, "guard")
    else:
        predictor = Artifact(_network(design, game, policy, design.predictor, design.predictor_updates), PREDICTOR_FILE)
    autoencoder = Artifact(_network(design, game, policy, "autoencoder", design.autoencoder_updates), PREDICTOR_FILE)
    dropout = trained_agent(design.dropout_steps, DROPOUT, {"policy": policy})
    usual = with_tuning("tuning", {"policy": policy, "autoencoder": autoencoder})
    with_dropout = with_tuning("dropout tuning", {"policy": dropout})
    alone = with_tuning("foresight tuning", {"policy": policy})
    # Figure 7 sets a network's error against its detection, so both must be those of its raw output.
    return usual if design.baselines else alone, with_dropout, with_tuning("Figure 7 tuning", {"policy": policy}, 0)


def _network(design: Design, game: str, policy: Source, kind: str, updates: int, snapshots: bool = False) -> Task:
    settings = {"game": game, "kind": kind, "updates": updates, "recorded_steps": design.recorded_steps}
    return Task(f"{kind} network {game}", training.network, settings | {"snapshots": snapshots}, {"policy": policy})


def _with_needs(task: Task) -> Iterator[Task]:
    for need in task.needs:
        yield from _with_needs(need)
    yield task


def _seconds(task: Task) -> float:
    settings, job = task.settings, task.job.__name__
    if job == "network":
        return float(SECONDS_PER_UPDATE[settings["kind"]] * settings["updates"] + 0.001 * settings["recorded_steps"])
    episodes = settings.get("games")
    played = episodes["episodes"] * min(episodes["max_steps"], USUAL_EPISODE_STEPS) if episodes else 0
    return float(SECONDS_PER_STEP[job] * (played or settings.get("steps") or settings["calibration_steps"]))
