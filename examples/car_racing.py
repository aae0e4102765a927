"""A policy for CarRacing, cloned from a scripted driver: colour frames, a moving camera and continuous actions.

pip install Box2D pygame-ce
python examples/car_racing.py
foresight fit --policy examples/car_racing.py:policy --env CarRacing-v3 --out car.guard
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import visual_foresight as vf

ENV, WEIGHTS = "CarRacing-v3", Path("car_racing.safetensors")
FIRST_TRACK = 50_000  # far from the seeds of test games
AIM_TILES, BEND_TILES = 4, 14
TOP_SPEED, BEND_SPEED = 70.0, 38.0
EXPLORATION = (0.25, 0.0, 0.0)  # of steering, so that the clone sees how to come back to the road


class Driver(nn.Module):
    """Steering, gas and brake from one frame. The dashboard in it shows the speed."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 8 * 8, 128), nn.ReLU(), nn.Linear(128, 3)),
        )

    def forward(self, frames: Tensor) -> Tensor:
        actions: Tensor = self.layers((frames - 0.5) * 4)
        return actions


def scripted_action(world: Any) -> NDArray[np.float32]:
    """Aims at the road a little ahead, and slows for bends. It reads the simulator, where the clone has only pixels."""
    track, hull = np.array(world.track), world.car.hull
    nearest = np.linalg.norm(track[:, 2:] - np.array(hull.position), axis=1).argmin()
    ahead = np.roll(track, -nearest, axis=0)[:BEND_TILES]
    right, forward = hull.GetLocalPoint(tuple(ahead[AIM_TILES, 2:]))
    bend = 1 - np.cos(ahead[:, 1] - hull.angle).min()
    lacking = np.interp(bend, [0, 0.4], [TOP_SPEED, BEND_SPEED]) - hull.linearVelocity.length
    steering = np.clip(np.arctan2(right, forward), -1, 1)
    gas = np.clip(lacking / 30, 0, 0.5) * (1 - abs(steering))
    return np.array([steering, gas, np.clip(-lacking / 40, 0, 0.6)], dtype=np.float32)


def clone(rounds: int = 4, steps: int = 4000, updates: int = 1500) -> Driver:
    """DAgger (Ross et al. 2011): after one round the clone drives, and the script says what it should have done."""
    torch.manual_seed(0)
    env, driver, rng = gym.make(ENV), Driver(), np.random.default_rng(0)
    frames, labels = torch.empty(rounds * steps, 3, 96, 96, dtype=torch.uint8), torch.empty(rounds * steps, 3)
    obs, _ = env.reset(seed=FIRST_TRACK)
    for seen in range(steps, len(frames) + 1, steps):
        for step in range(seen - steps, seen):
            frames[step] = torch.from_numpy(obs).permute(2, 0, 1)
            labels[step] = torch.from_numpy(scripted_action(env.unwrapped))
            action = labels[step] if step < steps else driver(frames[step][None] / 255)[0].detach()
            noisy = np.clip(rng.normal(action.numpy(), EXPLORATION), [-1, 0, 0], 1)
            obs, _, terminated, truncated, _ = env.step(noisy)
            if terminated or truncated:
                obs, _ = env.reset()
        _imitate(driver, frames[:seen], labels[:seen], updates)
    return driver


def _imitate(driver: Driver, frames: Tensor, labels: Tensor, updates: int) -> None:
    optimiser = torch.optim.Adam(driver.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for batch in torch.randint(len(frames), (updates, 32)):
        optimiser.zero_grad()
        nn.functional.smooth_l1_loss(driver(frames[batch] / 255), labels[batch], beta=0.1).backward()
        optimiser.step()
        schedule.step()


def policy(weights: Path = WEIGHTS) -> vf.Policy:
    driver = Driver()
    driver.load_state_dict(load_file(weights))
    return vf.load_policy(driver, output="actions")


if __name__ == "__main__":
    save_file(clone().state_dict(), WEIGHTS)
