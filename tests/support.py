"""A user's own env and policy, and ways to run the command."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from typer.testing import CliRunner

import visual_foresight as vf
from visual_foresight.cli import app

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT.parent / "shared/samples"
CATCH = ["--policy", f"{__file__}:catch_policy", "--env", f"{__file__}:Catch"]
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


class Steered(Catch):
    """Catch in colour, with the colours last, no stack, and a paddle that moves by a continuous amount."""

    def __init__(self):
        super().__init__((1, 18, 22, 3))
        self.observation_space = gym.spaces.Box(0, 255, (18, 22, 3), np.uint8)
        self.action_space = gym.spaces.Box(np.float32([-2, 0]), np.float32([2, 10]))

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(round(float(action[0])) + 1)

    def _draw(self):
        return super()._draw()[0] // np.uint8([1, 2, 1])


class SteeredPolicy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.catcher = CatchPolicy()

    def forward(self, frames):
        gap = self.catcher(frames)[:, 2]
        return torch.stack([gap, 5 + gap / 10], dim=1)


def rearranged(env, arrange):
    """`env`, with its observations in another layout."""
    shape = arrange(env.observation_space.sample()).shape
    return gym.wrappers.TransformObservation(env, arrange, gym.spaces.Box(0, 255, shape, np.uint8))


class CatchPolicy(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, stacks):
        frame, columns = stacks[:, -1] - 40 / 255, torch.arange(22.0, device=stacks.device) - 11
        gap = self.gain * (frame[:, :17].sum(1) - frame[:, 17]) @ columns
        return torch.stack([-gap, torch.full_like(gap, 0.4), gap], dim=1)


def catch_policy():
    """For `--policy support.py:catch_policy`."""
    return vf.load_policy(CatchPolicy(), output="logits")


def replay(guard, observations, actions):
    guard.reset()
    return [guard.step(obs, executed=last) for obs, last in zip(observations, [None, *actions], strict=False)]


def foresight(*arguments):
    """The command's JSON document. It runs in this process, which saves importing torch again."""
    outcome = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def kill_when(condition, *arguments, ctrl_c=False):
    """Start the command, and kill it without warning once `condition()` holds. Gives its exit code and messages."""
    with (
        tempfile.TemporaryFile("w+") as messages,
        subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stderr=messages,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 180
            while not condition():
                assert process.poll() is None, "the command ended before it could be killed"
                assert time.monotonic() < deadline
                time.sleep(0.02)
            if ctrl_c:
                os.killpg(process.pid, signal.SIGINT)  # a terminal sends it to the workers too
                process.wait(60)
        finally:
            process.kill()
        messages.seek(0)
        return process.wait(), messages.read()
