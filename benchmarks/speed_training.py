"""DQN steps a second, beside Stable-Baselines3."""

import tempfile
import time

import numpy as np

from visual_foresight.core.files import Header
from visual_foresight.core.progress import Budget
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
