"""The DQN training loop, which resumes from its checkpoint after a kill."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from visual_foresight import zoo
from visual_foresight.core.devices import pick_device
from visual_foresight.core.errors import FileError, MismatchError, require_between, require_positive
from visual_foresight.core.files import StrPath, load_tensors, reading, save_tensors, write_atomically
from visual_foresight.core.folders import checksum, locked_folder, require_empty, require_same_run
from visual_foresight.core.progress import Budget, progress
from visual_foresight.envs.atari import AtariVector, make_atari_vector
from visual_foresight.fitting.optimisers import training_numerics
from visual_foresight.paper.agents.exploration import HeldRandomActions
from visual_foresight.paper.agents.learner import Learner
from visual_foresight.paper.agents.recipe import Recipe
from visual_foresight.paper.agents.replay import Replay
from visual_foresight.policies.dqn import DQN, INPUT_SHAPE, load_agent, save_agent

AGENT_FILE = "agent.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
SURVEY_STEPS = 100
LONGEST_SURVEY = 500  # when no reward turns up
RECENT_EPISODES = 20


@dataclass
class Tally:
    """What a run has done so far."""

    reward_unit: float
    inherited_steps: int = 0  # of the agent that the run started from
    parent_sha256: str | None = None
    steps: int = 0
    seconds: float = 0.0
    curve: list[tuple[int, float, float]] = field(
        default_factory=list
    )  # steps, minutes and score at each episode's end

    @property
    def recent_score(self) -> float | None:
        return float(np.mean([score for *_, score in self.curve[-RECENT_EPISODES:]])) if self.curve else None


def run_folders(out: StrPath, first_seed: int, runs: int) -> dict[int, Path]:
    """Where each seed trains."""
    require_positive("runs", runs)
    seeds = range(first_seed, first_seed + runs)
    return {seed: Path(out) if runs == 1 else Path(out, f"seed-{seed}") for seed in seeds}


def train_agent(
    game: str,
    out: StrPath,
    budget: Budget,
    *,
    seed: int = 0,
    recipe: Recipe | None = None,
    init: str | None = None,
    device: str | None = None,
    checkpoint_seconds: float = 60.0,
) -> dict[str, Any]:
    """Train in the folder `out` until the budget, which counts earlier runs there too, is used up."""
    require_between("seed", seed, 0, 2**31 - 1)
    recipe, where = recipe or Recipe(), pick_device(device)
    envs = make_atari_vector(game, recipe.games, sticky=recipe.sticky, same_step_reset=True)
    settings = {"game": envs.game, "seed": seed, "init": init, **asdict(recipe)}
    with locked_folder(out) as folder, training_numerics(seed, where):
        network = DQN(len(envs.action_names), recipe.dropout)
        if (folder / CHECKPOINT_FILE).exists():
            learner = Learner(network, recipe, envs.action_names, where)
            tally = _restore(folder, settings, learner)
            if init and tally.parent_sha256 not in (None, _parent_sha256(init) or tally.parent_sha256):
                raise FileError(f"{folder} holds a run that started from other weights than {init} has now.")
        else:
            require_empty(folder)
            tally = _inherit(network, init, envs.game) if init else _initialise(network, envs, seed)
            learner = Learner(network, recipe, envs.action_names, where)
            _save(folder, settings, learner, tally)
        budget.start(tally.seconds)
        if budget.used(tally.steps) < 1:
            _learn(envs, learner, recipe, budget, tally, folder, settings, checkpoint_seconds)
        return {"agent": str(folder / AGENT_FILE), **_save(folder, settings, learner, tally)}


def _learn(
    envs: AtariVector,
    learner: Learner,
    recipe: Recipe,
    budget: Budget,
    tally: Tally,
    folder: Path,
    settings: dict[str, Any],
    checkpoint_seconds: float,
) -> None:
    rng = np.random.default_rng([settings["seed"], tally.steps])
    horizon = max(recipe.first_n_step, recipe.final_n_step)
    replay = Replay(folder / "replay", recipe.replay, recipe.games, INPUT_SHAPE, horizon)
    explorer = HeldRandomActions(recipe.games, learner.online.actions, recipe.longest_hold, rng)
    # A trained network forgets how to play if it learns from a nearly empty buffer.
    least_replay = min(recipe.replay, max(recipe.warm_up, min(recipe.refill, tally.inherited_steps + tally.steps)))
    stacks, info = envs.reset(seed=int(rng.integers(2**30, 2**31 - recipe.games)))
    lives, ages, scores = info["lives"], np.zeros(recipe.games, np.int64), np.zeros(recipe.games)
    saved_at = budget.seconds

    with progress(f"Training on {envs.game}") as report:
        while (used := budget.used(tally.steps)) < 1:
            experience = tally.inherited_steps + tally.steps
            actions = explorer.override(learner.greedy(stacks), recipe.exploration(experience))
            later_stacks, rewards, terminated, truncated, info = envs.step(actions)
            ended = terminated | truncated
            # A square root keeps large prizes worth more, where clipping would not, and still bounds the values.
            scaled = np.sign(rewards) * np.sqrt(np.abs(rewards) / tally.reward_unit)
            replay.add(stacks[:, -1], ages, actions, scaled, ended | (info["lives"] < lives))
            stacks, lives, ages = later_stacks, info["lives"], np.where(ended, 0, ages + 1)

            if len(replay) >= least_replay and replay.ready:
                batch = replay.sample(recipe.batch, recipe.n_step(experience), recipe.gamma(experience), rng)
                replay.prioritise(batch.slots, learner.update(batch, recipe.rate(used), rng), recipe.priority)

            tally.steps += recipe.games
            tally.seconds = budget.seconds
            scores += rewards
            tally.curve += [(tally.steps, round(tally.seconds / 60, 2), float(score)) for score in scores[ended]]
            scores[ended] = 0
            report(used, f"{tally.steps:,} steps" + (f", score {tally.recent_score:.1f}" if tally.curve else ""))
            if tally.seconds - saved_at >= checkpoint_seconds:
                _save(folder, settings, learner, tally)
                saved_at = budget.seconds


def _initialise(network: DQN, envs: AtariVector, seed: int) -> Tally:
    """Fresh weights, with the mean frame and the smallest reward of a little random play."""
    rng = np.random.default_rng(seed)
    envs.reset(seed=int(rng.integers(2**30, 2**31 - envs.num_envs)))
    total, steps = np.zeros(INPUT_SHAPE[1:]), 0
    prizes: set[float] = set()
    while steps < (SURVEY_STEPS if prizes else LONGEST_SURVEY):
        steps += 1
        stacks, rewards, *_ = envs.step(rng.integers(network.actions, size=envs.num_envs))
        total += stacks[:, -1].mean(0)
        prizes.update(np.abs(rewards[rewards != 0]).tolist())
    network.initialise(torch.from_numpy(total / steps / 255), torch.Generator().manual_seed(seed))
    return Tally(reward_unit=min(prizes, default=1.0))


def _inherit(network: DQN, source: str, game: str) -> Tally:
    parent, header = load_agent(zoo.resolve(source, "agent"))
    training = header["training"]
    if training["settings"]["game"] != game:
        raise MismatchError(
            f"{source} plays {training['settings']['game']}, so training on {game} cannot start from it."
        )
    network.load_state_dict(parent.state_dict())
    return Tally(training["reward_unit"], training["inherited_steps"] + training["steps"], _parent_sha256(source))


def _parent_sha256(source: str) -> str | None:
    """The checksum of the parent's file. It is None once the file is gone, which a begun run no longer needs."""
    path = zoo.resolve(source, "agent")
    return checksum(path) if path.is_file() else None


def _restore(folder: Path, settings: dict[str, Any], learner: Learner) -> Tally:
    path = folder / CHECKPOINT_FILE
    header, tensors = load_tensors(path, "agent checkpoint")
    with reading(path):
        require_same_run(folder, header["settings"], settings)
        learner.restore(tensors)
        return Tally(**header["tally"])


def _save(folder: Path, settings: dict[str, Any], learner: Learner, tally: Tally) -> dict[str, Any]:
    header = {"settings": settings, "tally": asdict(tally)}
    save_tensors(folder / CHECKPOINT_FILE, "agent checkpoint", header, learner.tensors())
    rows = "".join(f"{steps},{minutes},{score}\n" for steps, minutes, score in tally.curve)
    write_atomically(folder / "curve.csv", "steps,minutes,score\n" + rows)
    summary = {
        "settings": settings,
        "steps": tally.steps,
        "inherited_steps": tally.inherited_steps,
        "minutes": round(tally.seconds / 60, 1),
        "reward_unit": tally.reward_unit,
        "recent_training_score": tally.recent_score,
    }
    save_agent(folder / AGENT_FILE, learner.target, summary)
    return summary
