"""A user's own env and policy, and ways to run the command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from typer.testing import CliRunner

from visual_foresight.cli import app

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "visual_foresight"]


class Catch(gym.Env):
    """A ball falls and a paddle moves under it. The stack is padded with zeros, and its buffer is reused."""

    def __init__(self, shape=(2, 18, 22)):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(3)
        self.stack = np.zeros(shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(2, 20)), 11
        self.stack[:] = 0
        return self._draw(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, int(np.clip(self.paddle + action - 1, 0, 21))
        over = self.row == 16
        return self._draw(), float(over and self.paddle == self.column), over, False, {}

    def _draw(self):
        self.stack[:-1] = self.stack[1:].copy()
        self.stack[-1] = 40
        self.stack[-1, self.row, self.column] = self.stack[-1, 17, self.paddle] = 240
        return self.stack


class CatchPolicy(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, stacks):
        frame, columns = stacks[:, -1] - 40 / 255, torch.arange(22.0) - 11
        gap = self.gain * (frame[:, :17].sum(1) - frame[:, 17]) @ columns
        return torch.stack([-gap, torch.full_like(gap, 0.4), gap], dim=1)


def replay(guard, observations, actions):
    guard.reset()
    return [guard.step(obs, executed=last) for obs, last in zip(observations, [None, *actions], strict=False)]


def foresight(*arguments):
    """The command's JSON document. It runs in this process, which saves importing torch again."""
    outcome = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def kill_when(condition, *arguments):
    """Start the command, and kill it without warning once `condition()` holds."""
    with subprocess.Popen([*COMMAND, *map(str, arguments)]) as process:
        try:
            deadline = time.monotonic() + 180
            while not condition():
                assert process.poll() is None, "the command ended before it could be killed"
                assert time.monotonic() < deadline
                time.sleep(0.02)
        finally:
            process.kill()
