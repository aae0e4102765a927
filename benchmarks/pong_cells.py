"""The measurements behind docs/results.md. Each is stored when it ends, and is not run again.

    python benchmarks/pong_cells.py [PART OF A NAME ...]

Start it once for each core: the processes share out the cells. Delete results/pong after changing the zoo.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import filelock
import torch

import visual_foresight as vf
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.record import record
from visual_foresight.files import Header, load_json, save_json
from visual_foresight.guard import baselines
from visual_foresight.progress import Budget
from visual_foresight.recordings.windows import split
from visual_foresight.studies.info import describe
from visual_foresight.training.held_out import held_out_errors
from visual_foresight.training.predictor import train_predictor

RESULTS = Path(__file__).parent.parent / "results/pong"
TEST_SEED, TUNING_SEED = 0, 5000
STICKY = 0.25

ATTACKS: dict[str, dict[str, Any]] = {
    "none": {},
    "fgsm-1": {"attack": "fgsm", "eps": "1/255", "objective": "worst"},
    "pgd-8": {"attack": "pgd", "eps": "8/255", "objective": "worst", "steps": 20, "aware": True},
}
# Each baseline is tuned for each attack, so it is told what the guards are not: epsilon.
BASELINES: dict[str, tuple[Callable[[vf.Guard, int], vf.Guard], tuple[int, ...]]] = {
    "dead-band": (baselines.dead_band, (2, 8, 16)),
    "gray-levels": (baselines.usual_gray_levels, (4, 8, 16)),
}
DEFENCES = ("none", "default", "paper", *BASELINES)
HEADLINE_ATTACKS = ("none", "fgsm-1")
SCREENED = (("none", "none"), ("pgd-8", "none"), ("pgd-8", "default"), ("pgd-8", "dead-band"))
DETECTORS = ("paper", "default", "copy-last-frame", "background")
PAPER_GUARDS = ("none", "paper")


@cache
def pool(sticky: float) -> EnvPool:
    return EnvPool("Pong", sticky)


@cache
def guard_named(name: str) -> vf.Guard | None:
    if name == "none":
        return None
    shipped = vf.Guard.load("zoo:pong", preset=name if name == "paper" else "default")
    controls: dict[str, Callable[[vf.Guard], vf.Guard]] = {
        "copy-last-frame": baselines.copy_last_frame,
        "background": baselines.background_residual,
        "blind": baselines.blind,
    }
    return controls[name](shipped) if name in controls else shipped


def play(sticky: float, guard: vf.Guard | None, attack: dict[str, Any], **setting: Any) -> Header:
    if attack and not guard:
        attack = attack | {"aware": False}
    attacker = vf.Attacker(**attack) if attack else None
    setting.setdefault("seed", TEST_SEED)
    return vf.evaluate("zoo:pong", pool(sticky), guard=guard, attacker=attacker, **setting)


def defended(defence: str, attack: str, **games: Any) -> Header:
    if defence not in BASELINES:
        return play(STICKY, guard_named(defence), ATTACKS[attack], **games)
    build, settings = BASELINES[defence]
    guards = {setting: build(vf.Guard.load("zoo:pong"), setting) for setting in settings}
    quick = ATTACKS[attack] | {"steps": 1} if "steps" in ATTACKS[attack] else ATTACKS[attack]
    tuning = {
        setting: play(STICKY, guard, quick, seed=TUNING_SEED, episodes=4, max_steps=500)["mean_return"]
        for setting, guard in guards.items()
    }
    best = max(tuning, key=lambda setting: tuning[setting])
    return play(STICKY, guards[best], ATTACKS[attack], **games) | {"setting": best, "tuning": tuning}


def papers_setting(guard: str, surface: str | None, **setting: Any) -> Header:
    ratio = 0.5 if setting.get("detection") else 1.0
    attack = {"attack": "fgsm", "eps": 0.003, "surface": surface, "ratio": ratio} if surface else {}
    return play(0.0, guard_named(guard), attack, **setting)


def prediction(sticky: float) -> Header:
    """On a new recording, with the seed 1; the predictor trained on the seed 0."""
    with tempfile.TemporaryDirectory() as folder:
        windows, _ = split(record("zoo:pong", pool(sticky), folder, Budget(15_000), seed=1))
        return held_out_errors(vf.Guard.load("zoo:pong").core.predictor, windows, most=6000)


def training_without_sticky_actions() -> Header:
    """A new compact predictor in the paper's setting, where the next frame follows from the past and the action."""
    with tempfile.TemporaryDirectory() as folder:
        recording = record("zoo:pong", pool(0.0), Path(folder, "frames"), Budget(40_000))
        errors: Header = train_predictor(recording, Path(folder, "predictor"), Budget(8000))["held_out"]
        return errors


def cells() -> dict[str, Callable[[], Header]]:
    table: dict[str, Callable[[], Header]] = {
        "random": partial(play, STICKY, None, {}, explore=1.0),
        "training": training_without_sticky_actions,
        "blind": partial(defended, "blind", "none"),
    }
    for sticky in (0.0, STICKY):
        table[f"prediction_sticky-{sticky}"] = partial(prediction, sticky)
    for surface, detector in (("sensor", "paper"), *(("stack", detector) for detector in DETECTORS)):
        cell = partial(papers_setting, detector, surface, detection=True, episodes=5)
        table[f"detection_{surface}_{detector}"] = cell
    table["recovery_sensor_none"] = partial(papers_setting, "none", "sensor")
    for guard in PAPER_GUARDS:
        for each in (None, "stack"):
            table[f"recovery_{each or 'clean'}_{guard}"] = partial(papers_setting, guard, each)
    for attack, defence in SCREENED:
        table[f"screening_{attack}_{defence}"] = partial(defended, defence, attack, episodes=5, max_steps=500)
    for attack in HEADLINE_ATTACKS:
        for defence in DEFENCES:
            if attack != "none" or defence not in BASELINES:
                table[f"headline_{attack}_{defence}"] = partial(defended, defence, attack)
    return table


def weights(result: Header) -> dict[str, str]:
    """Checksums of the shipped files that a result rests on."""
    card, unguarded = describe("zoo:pong"), "returns" in result and not result["guard"]
    return {kind: card[kind]["sha256"] for kind in (["agent"] if unguarded else ["agent", "guard"])}


def stored(name: str) -> Header:
    result = load_json(RESULTS / f"{name}.json", "result")
    if result["weights"] != weights(result):
        raise SystemExit(f"{name} was measured with other weights. Delete {RESULTS} and measure again.")
    return result


def main(wanted: list[str]) -> None:
    torch.set_num_threads(1)
    for name, measure in cells().items():
        path = RESULTS / f"{name}.json"
        if wanted and not any(part in name for part in wanted):
            continue
        try:
            with filelock.FileLock(Path(tempfile.gettempdir(), f"foresight-pong-{name}.lock"), timeout=0):
                if not path.exists():
                    result = measure()
                    save_json(path, "result", result | {"weights": weights(result)})
                    print(name, result.get("mean_return", ""), flush=True)
        except filelock.Timeout:
            continue  # another process has it


if __name__ == "__main__":
    main(sys.argv[1:])
