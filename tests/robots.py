"""Catch as a robot would show it, and policies with memory, chunks and several inputs."""

import gymnasium as gym
import numpy as np
import torch
from support import Catch, CatchPolicy

import visual_foresight as vf


class TwoCameras(Catch):
    """One camera shows the ball in colour, and a wider one the paddle as gray floats. `wiring` may swap the moves."""

    def __init__(self):
        super().__init__((1, 18, 22))
        cameras = {
            "ball": gym.spaces.Box(0, 255, (18, 22, 3), np.uint8),
            "paddle": gym.spaces.Box(0, 1, (1, 16, 26), np.float32),
        }
        self.observation_space = gym.spaces.Dict(
            pixels=gym.spaces.Dict(cameras), wiring=gym.spaces.Box(-1, 1, (1,)), lives=gym.spaces.Discrete(4)
        )

    def reset(self, *, seed=None, options=None):
        self.wiring = 1
        super().reset(seed=seed)
        self.wiring = int(self.np_random.choice([-1, 1]))
        return self._draw(), {}

    def step(self, action):
        return super().step(self.wiring * (int(action) - 1) + 1)

    def _draw(self):
        ball, paddle = np.full((18, 22, 3), 40, np.uint8), np.full((1, 16, 26), 40, np.float32)
        ball[self.row, self.column] = paddle[0, 8, self.paddle] = 240
        paddle[0, :4, self.row + 4] = 200  # a clock, so that this camera always shows motion
        return {"pixels": {"ball": ball, "paddle": paddle / 255}, "wiring": np.float32([self.wiring]), "lives": 3}


class TwoCameraPolicy(torch.nn.Module):
    def forward(self, obs):
        ball, paddle = obs["pixels"]["ball"].mean(1).sum(1), obs["pixels"]["paddle"][:, 0, 6:, :22].sum(1)
        columns = torch.arange(22.0, device=ball.device) - 10.5
        gap = obs["wiring"][:, 0] * ((ball - paddle) @ columns) * (obs["lives"] == 3)
        return torch.stack([-gap, torch.full_like(gap, 0.4), gap], dim=1)


class Remembering(torch.nn.Module):
    """Catches the ball, with a leaning that every earlier frame has added to. Its state is a tree."""

    def __init__(self):
        super().__init__()
        self.catcher = CatchPolicy()

    def initial_state(self, envs):
        return {"leaning": torch.zeros(envs, 3), "steps": (torch.zeros(envs, dtype=torch.long),)}

    def forward(self, obs, state):
        outputs = self.catcher(obs)
        later = {"leaning": state["leaning"] + 0.002 * outputs, "steps": (state["steps"][0] + 1,)}
        return outputs + state["leaning"], later


class Planning(torch.nn.Module):
    """Plans five moves at once."""

    def __init__(self):
        super().__init__()
        self.catcher = CatchPolicy()

    def forward(self, obs):
        gap = self.catcher(obs)[:, 2:] * 255 / 200
        left = gap.abs() - torch.arange(5.0, device=obs.device)
        return torch.stack([left * (gap < 0), torch.full_like(left, 0.5), left * (gap > 0)], dim=2)


class OwnChunks(torch.nn.Module):
    """Plays out four of `Planning`'s moves itself, and does not look at the image in between."""

    def __init__(self):
        super().__init__()
        self.planner = Planning()

    def initial_state(self, envs):
        return torch.zeros(envs, 5, 3), torch.zeros(envs, dtype=torch.long)

    def forward(self, obs, state):
        plan, place = state
        if (place == 0).any():
            plan = torch.where((place == 0)[:, None, None], self.planner(obs), plan)
        return plan[torch.arange(len(plan)), place], (plan, (place + 1) % 4)


class Large(gym.Env):
    """A square moves over a fine texture, in frames of any size."""

    def __init__(self, height=224, width=224, length=40):
        self.observation_space = gym.spaces.Box(0, 255, (height, width, 3), np.uint8)
        self.action_space, self.length = gym.spaces.Discrete(3), length
        self.texture = np.random.default_rng(0).integers(20, 90, (height, width, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = int(self.np_random.integers(16)), 0
        return self._draw(), {}

    def step(self, action):
        self.place, self.steps = int(np.clip(self.place + action - 1, 0, 15)), self.steps + 1
        return self._draw(), float(self.place == 8), self.steps == self.length, False, {}

    def _draw(self):
        frame, side = self.texture.copy(), self.texture.shape[1] // 16
        frame[4 * side : 5 * side, self.place * side : (self.place + 1) * side] = 250
        return frame


class LargePolicy(torch.nn.Module):
    def forward(self, frames):
        columns = torch.nn.functional.adaptive_avg_pool2d(frames, (1, 16)).mean((1, 2))
        gap = (200 * columns).softmax(1) @ (8 - torch.arange(16.0, device=frames.device))
        return torch.stack([-gap, torch.full_like(gap, 0.4), gap], dim=1)


def logits(module, **options):
    return vf.load_policy(module, output="logits", device="cpu", **options)


def large_policy():
    return logits(LargePolicy())


def played(env, act, seed):
    """The observations, the actions and the return of one episode."""
    (obs, _), observations, actions, score, over = env.reset(seed=seed), [], [], 0.0, False
    while not over:
        observations.append(obs if isinstance(obs, dict) else obs.copy())
        actions.append(act(obs))
        obs, reward, terminated, truncated, _ = env.step(actions[-1])
        score, over = score + reward, terminated or truncated
    return observations, actions, score
