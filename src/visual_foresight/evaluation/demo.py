"""One episode played three ways: clean, attacked, and attacked but guarded. Short clips then show other trouble."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from typing import Any

from visual_foresight import zoo
from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.causes import finding
from visual_foresight.core.devices import one_thread
from visual_foresight.core.errors import FileError
from visual_foresight.core.files import StrPath, load_json, save_json, stamped, write_atomically
from visual_foresight.core.folders import require_writable
from visual_foresight.core.frames import to_bytes
from visual_foresight.core.progress import quiet
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.step import Step
from visual_foresight.envs.named import own_name, title, zoo_folder
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.rollout import Transition
from visual_foresight.evaluation.run import Run, run
from visual_foresight.evaluation.seeds import seeds_for_testing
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
    guard = Guard.load(zoo.PREFIX + rom, load_policy(zoo.PREFIX + rom, device=device))
    page = Path(out, PAGE)
    is_own = Path(out, RESULT).exists() and bool(load_json(Path(out, RESULT), "demo"))
    if page.exists() and not is_own:
        raise FileError(f"{page} was not written by the demo. Choose another folder.")
    require_writable(page, overwrite=True)
    plays, at_rest, clips = demo_plays(guard, seed, max_steps)
    summary = {
        "game": title(rom),
        "attack": attack_for(game)[0],
        "plays": {name: each.result for name, each in plays.items()},
        "clips": {name: {"bare": each.bare, "guarded": each.guarded} for name, each in clips.items()},
    }
    save_json(Path(out, RESULT), "demo", summary)
    write_atomically(page, demo_page(title(rom), attack_for(game)[0], plays, at_rest, clips))
    return stamped("demo", summary) | {"page": str(page)}


def demo_plays(guard: Guard, seed: int, max_steps: int) -> tuple[dict[str, Play], Play, dict[str, Clip]]:
    """The three episodes by name, a short guarded one with no attack, and the clips."""
    attacker = Attacker(**attack_for(guard.file.env["game"])[1])

    def play(steps: int = max_steps, **setting: Any) -> Play:
        seen = Play()
        plan = Run(
            guard.policy, EnvPool(guard.file.env["game"]), episodes=1, seed=seed, max_steps=min(steps, max_steps)
        )
        seen.result = run(replace(plan, **setting), lambda step: _keep(step, seen, guard.file.spec.colours))
        return seen

    def shorter_plays() -> tuple[Play, Play, Play, dict[str, Clip]]:
        clips = {name: _clip(guard, seed, max_steps, settings) for name, settings in TROUBLES.items()}
        return play(), play(attacker=attacker), play(QUIET_STEPS, defence=guard.core), clips

    # The guarded episode takes longer than the others together, so they share a second core.
    with one_thread(), ThreadPoolExecutor(1) as worker:
        with quiet():
            others = worker.submit(copy_context().run, shorter_plays)
        guarded = play(attacker=attacker, defence=guard.core)
        clean, attacked, at_rest, clips = others.result()
    return {"clean": clean, "attacked": attacked, "guarded": guarded}, at_rest, clips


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
