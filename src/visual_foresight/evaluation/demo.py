"""One episode played three ways: clean, attacked, and attacked but guarded. Short clips then show other trouble."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from visual_foresight import zoo
from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.causes import finding
from visual_foresight.core.devices import one_thread
from visual_foresight.core.errors import FileError
from visual_foresight.core.files import Header, StrPath, load_json, save_json, stamped, write_atomically
from visual_foresight.core.folders import require_writable
from visual_foresight.core.frames import to_bytes
from visual_foresight.core.protocols import NO_DEFENCE
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.step import Step
from visual_foresight.envs.named import own_name, title, zoo_folder
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import Transition
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import seeds_for_testing
from visual_foresight.evaluation.tasks import Task
from visual_foresight.evaluation.workers import workers
from visual_foresight.policies.loading import load_policy
from visual_foresight.report.demo import Clip, Play, demo_page

PAGE, RESULT = "demo.html", "demo.json"
QUIET_STEPS = 300  # of guarded play with no attack, to show the score at rest
FILM_STEPS = 900  # a minute of play
CLIP_STEPS, TROUBLE_START = 150, 20

Chosen = tuple[str, dict[str, Any]]  # an attack in words, and the settings of its `Attacker`
ATARI_ATTACK: Chosen = (
    "FGSM towards the worst action, one gray level on the whole stack at every step",
    {"attack": "fgsm", "eps": "1/255", "objective": "worst", "surface": "stack"},
)
# The policies of Arm and Doom shrug off one gray level.
OWN_ATTACK: Chosen = (
    "PGD towards the worst action, eight gray levels at every step",
    {"attack": "pgd", "eps": "8/255", "steps": 10},
)
TROUBLES: dict[str, dict[str, Any]] = {
    "A patch of 8x8 pixels": {"attack": "pgd", "threat": "patch", "size": 8, "steps": 2},
    "The camera is bumped": {"attack": "shift", "size": 2, "right": 1},
    "Frames arrive 3 steps late": {"attack": "delayed", "size": 3},
}


def attack_for(game: str) -> Chosen:
    return OWN_ATTACK if own_name(game) else ATARI_ATTACK


def run_demo(
    game: str, out: StrPath, *, seed: int = 0, max_steps: int = 4000, device: str | None = None
) -> dict[str, Any]:
    rom = zoo_folder(game)
    seeds_for_testing(seed, 1)
    zoo.resolve(zoo.PREFIX + rom, "guard")
    page = Path(out, PAGE)
    is_own = Path(out, RESULT).exists() and bool(load_json(Path(out, RESULT), "demo"))
    if page.exists() and not is_own:
        raise FileError(f"{page} was not written by the demo. Choose another folder.")
    require_writable(page, overwrite=True)
    plays, at_rest, clips = demo_plays(zoo.PREFIX + rom, seed, max_steps, device)
    summary = {
        "game": title(rom),
        "attack": attack_for(game)[0],
        "plays": {name: each.result for name, each in plays.items()},
        "clips": {name: {"bare": each.bare, "guarded": each.guarded} for name, each in clips.items()},
    }
    save_json(Path(out, RESULT), "demo", summary)
    write_atomically(page, demo_page(title(rom), attack_for(game)[0], plays, at_rest, clips))
    return stamped("demo", summary) | {"page": str(page)}


def demo_plays(
    name: str, seed: int, max_steps: int, device: str | None = None
) -> tuple[dict[str, Play], Play, dict[str, Clip]]:
    """For a `zoo:` name: the three episodes, a short guarded one with no attack, and the clips."""
    guard, settings = _guard(name, device), {"name": name, "device": device, "seed": seed, "max_steps": max_steps}
    # The guarded episode takes longer than the others together, so they share a second core.
    with workers(2) as pool, one_thread():
        waiting = pool.submit(Task("demo", _shorter_plays, settings), {}, Path())
        guarded = _play(guard, seed, max_steps, is_attacked=True, is_guarded=True)
        others = waiting.result().result
    return others["plays"] | {"guarded": guarded}, others["at_rest"], others["clips"]


def _guard(name: str, device: str | None) -> Guard:
    return Guard.load(name, load_policy(name, device=device))


def _shorter_plays(settings: Header, inputs: Mapping[str, Path], work: Path) -> Header:
    guard, seed, steps = _guard(settings["name"], settings["device"]), settings["seed"], settings["max_steps"]
    return {
        "plays": {"clean": _play(guard, seed, steps), "attacked": _play(guard, seed, steps, is_attacked=True)},
        "at_rest": _play(guard, seed, min(steps, QUIET_STEPS), is_guarded=True),
        "clips": {name: _clip(guard, seed, steps, trouble) for name, trouble in TROUBLES.items()},
    }


def _play(guard: Guard, seed: int, steps: int, is_attacked: bool = False, is_guarded: bool = False) -> Play:
    game, seen = guard.file.env["game"], Play()
    attacker = Attacker(**attack_for(game)[1]) if is_attacked else None
    plan = Run(guard.policy, EnvPool(game), guard.core if is_guarded else NO_DEFENCE, attacker, 1, seed, steps)
    seen.result = run(plan, lambda step: _keep(step, seen, guard.file.spec.colours))
    return seen


def _clip(guard: Guard, seed: int, max_steps: int, settings: dict[str, Any]) -> Clip:
    attacker, clip, colours = Attacker(**settings, start=TROUBLE_START), Clip(), guard.file.spec.colours
    if attacker.threat == "patch":  # searching for the worst place would take longer than the clips
        attacker.places = [(guard.file.spec.frame_shape[1] // 2, guard.file.spec.frame_shape[2] * 3 // 4)]
    plan = Run(guard.policy, EnvPool(guard.file.env["game"]), attacker=attacker, episodes=1, seed=seed)
    plan = replace(plan, max_steps=min(CLIP_STEPS, max_steps))

    def keep(step: Transition) -> None:
        response = step.response
        assert isinstance(response, Step)
        clip.delivered_frames.append(to_bytes(step.delivered[0, -colours:]))
        clip.repaired_frames.append(to_bytes(response.observation[0, -colours:]))
        clip.messages.append(finding(int(response.cause), response.size[0].tolist()).message)

    clip.bare, clip.guarded = run(plan), run(replace(plan, defence=guard.core), keep)
    return clip


def _keep(step: Transition, play: Play, colours: int) -> None:
    (episode,), response = step.episodes, step.response
    play.scores.append(episode.score)
    if isinstance(response, Step):
        play.distances.append(float(response.score))
        play.alarms.append(bool(response.alarm))
    if episode.steps <= FILM_STEPS:
        play.clean_frames.append(step.observations[0, -colours:])
        play.delivered_frames.append(to_bytes(step.delivered[0, -colours:]))
        if isinstance(response, Step):
            play.predicted_frames.append(to_bytes(response.context.prediction[0]))
