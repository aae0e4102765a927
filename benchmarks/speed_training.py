"""DQN steps a second, the predictors' error after equal time, and the memory of training on a large recording."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from visual_foresight.core.files import Header
from visual_foresight.core.progress import Budget
from visual_foresight.evaluation.record import record
from visual_foresight.fitting.predictor import Run, train_predictor
from visual_foresight.logs.recording import Recording
from visual_foresight.paper.agents.dqn import train_agent
from visual_foresight.paper.agents.recipe import Recipe

DQN_STEPS, ROUNDS, RECIPE = 1200, 3, Recipe(warm_up=1, replay=20_000, exploration_steps=1)


def dqn() -> Header:
    """Both take one batch of 32 for every 12 steps, on the network of Mnih et al. Start-up is left out."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", RECIPE.games, seed=0), 4)
    sizes: Header = {"buffer_size": RECIPE.replay, "batch_size": RECIPE.batch, "learning_starts": 0, "train_freq": 1}
    peer = DQN("CnnPolicy", envs, exploration_initial_eps=0.02, exploration_final_eps=0.02, device="cpu", **sizes)
    peer.learn(RECIPE.games)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        seconds = []
        for steps in (DQN_STEPS // 4, DQN_STEPS // 4 + DQN_STEPS):  # the difference has neither start-up nor saving
            with tempfile.TemporaryDirectory() as folder:
                budget = Budget(steps)
                train_agent("Pong", folder, budget, recipe=RECIPE, device="cpu")
                seconds.append(budget.seconds)
        ours.append(DQN_STEPS / (seconds[1] - seconds[0]))
        started = time.perf_counter()
        peer.learn(DQN_STEPS, reset_num_timesteps=False)
        theirs.append(DQN_STEPS / (time.perf_counter() - started))
    speeds = {"ours_steps_a_second": float(np.median(ours)), "sb3_steps_a_second": float(np.median(theirs))}
    return speeds | {"ours_over_sb3": float(np.median(ours) / np.median(theirs))}


def predictor() -> Header:
    with tempfile.TemporaryDirectory() as folder:
        recording = record("zoo:pong", "Pong", Path(folder, "frames"), Budget(80_000))
        errors = {
            f"{kind}_mse": train_predictor(recording, Path(folder, kind), Budget(minutes=10), kind=kind)["held_out"][
                "mse"
            ]
            for kind in ("compact", "paper")
        }
    return errors | {"paper_over_compact": errors["paper_mse"] / errors["compact_mse"]}


def memory() -> Header:
    """Real frames, repeated to fill each size. Memory is the process's own, without the file pages that it maps."""
    with tempfile.TemporaryDirectory() as folder:
        source = record("zoo:pong", "Pong", Path(folder, "source"), Budget(2000))
        runs = {}
        times: dict[int, list[float]] = {100_000: [], 1_000_000: []}
        for size in times:
            recording = Recording(Path(folder, str(size)), source.spec, source.settings)
            while len(recording) < size:
                recording.add_episode(0, list(source.frames), source.steps.tolist(), cut=True)
            (out := Path(folder, f"run-{size}")).mkdir()
            runs[size] = Run(recording, None, out, "compact", 0, torch.device("cpu"))
        for _ in range(200):
            for size, run in runs.items():
                started = time.perf_counter()
                run.update(0.1)
                times[size].append(1000 * (time.perf_counter() - started))
        used = psutil.Process().memory_info()
    small, large = (float(np.median(each)) for each in times.values())
    return {
        "gigabytes": (used.rss - used.shared) / 1e9,
        "batch_ms_100k": small,
        "batch_ms_1m": large,
        "large_over_small": large / small,
    }
