"""Epsilon-greedy play, written to a recording."""

from collections import defaultdict

from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import FileError, require_between
from visual_foresight.core.files import Header, StrPath
from visual_foresight.core.folders import locked_folder, require_empty, require_same_run
from visual_foresight.core.frames import Array
from visual_foresight.core.progress import Budget, progress
from visual_foresight.envs.pool import EnvSource, pool_of
from visual_foresight.evaluation.episode import Episode
from visual_foresight.evaluation.fingerprints import known_by, replays_in, require_same_policy
from visual_foresight.evaluation.rollout import STEP_CAP, exploring, rollout, width_for
from visual_foresight.evaluation.seeds import seeds_for
from visual_foresight.logs.recording import MANIFEST, Recording
from visual_foresight.policies.loading import PolicySource, load_policy

DEFAULT_EXPLORE = 0.3


@default_modes()
def record(
    policy: PolicySource,
    env: EnvSource,
    out: StrPath,
    budget: Budget,
    *,
    explore: float = DEFAULT_EXPLORE,
    seed: int = 0,
    max_steps: int = STEP_CAP,
    purpose: str = "recording",
) -> Recording:
    """Add episodes to the folder `out` until the budget, which counts what is already there, is used up."""
    require_between("explore", explore, 0, 1)
    policy, seeds = load_policy(policy), seeds_for(purpose, seed)
    pool = pool_of(env, policy.preprocessing, varied=True)
    policy = policy.fitted_to(pool.spec, "env")
    settings: Header = {"env": pool.description, "explore": explore, "seed": seed}
    with locked_folder(out) as folder:
        if (folder / MANIFEST).exists():
            recording = Recording.open(folder)
            stored_env = recording.settings["env"]  # a stored run may describe its env in fewer words
            told = {name: value for name, value in pool.description.items() if name in stored_env or name == "noise"}
            require_same_run(folder, recording.settings, settings | {"env": told})
            recording.spec.require_same("recording", pool.spec, "env")
            require_same_policy(folder, recording.settings, policy, pool.spec)
            if recording.episodes and not replays_in(recording, pool):
                raise FileError(
                    f"{folder} holds play from another env: this one shows other frames or pays other rewards. "
                    "Choose another folder."
                )
        else:
            require_empty(folder)
            recording = Recording(folder, pool.spec, known_by(policy, pool.spec) | settings)
        budget.start(recording.seconds)
        total, stored = len(recording), {episode.seed for episode in recording.episodes}
        if total and budget.used(total) >= 1:
            return recording

        running: dict[Episode, tuple[list[Array], list[tuple[Array, float]]]] = defaultdict(lambda: ([], []))

        def store(episode: Episode) -> None:
            recording.seconds = budget.seconds
            frames, steps = running.pop(episode)
            recording.add_episode(
                episode.seed, frames, steps, cut=episode.cut or not episode.over or len(frames) < episode.steps
            )

        fresh = (each for each in seeds if each not in stored)
        driver = exploring(explore, pool.spec)
        with progress("Recording") as report:
            for step in rollout(pool, policy, fresh, driver=driver, width=width_for(budget), max_steps=max_steps):
                newest = step.observations[:, -pool.spec.colours :]
                rows = list(zip(step.episodes, newest, step.executed, strict=True))
                for episode, frame, action in rows[: budget.steps - total if budget.steps else None]:
                    running[episode][0].append(frame.copy())
                    running[episode][1].append((action, episode.reward))
                    total += 1
                    if episode.over or episode.is_fresh:  # no training window may cross the start of a stack
                        store(episode)
                report(budget.used(total), f"{total:,} steps")
                if budget.used(total) >= 1:
                    break
        for episode in list(running):
            store(episode)
    return recording
