"""Train the Arm env's policy by DAgger (Ross et al. 2011) on a scripted expert that reads the true state.

    python scripts/train_arm.py --out runs/arm/agent.safetensors

The saved file is then scored on seeds that no training uses, beside the expert and random play.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from visual_foresight.core.files import load_tensors, save_tensors
from visual_foresight.envs.arm import LINK, ArmEnv, Floats, Observation, tip_position
from visual_foresight.policies.arm_agent import ArmAgent

METHOD = "DAgger on a scripted expert, with an auxiliary loss on the puck's and the goal's positions"
FIRST_TRAINING_SEED = 1_000_000
# The expert's distances from tip to puck, in metres. The two touch at 0.042.
PUSH_RADIUS, ORBIT_RADIUS = 0.02, 0.068
TIP_SPEED = 0.25  # metres a second

Player = Callable[[Observation, Floats], Floats]  # from an observation and the true positions to an action


@dataclass(frozen=True)
class Settings:
    rounds: int = 10
    frames: int = 4000  # kept in each round
    stride: int = 2  # steps between kept frames, since neighbours are much alike
    action_noise: float = 0.3
    updates: int = 1000  # in each round
    batch: int = 32
    states: int = 512  # unrendered, in each update
    learning_rate: float = 3e-3


def expert(joints: Floats, positions: Floats) -> Floats:
    """Circle the puck until it lies between the tip and the goal, then push. Smooth, so that it is easy to clone."""
    # Points on the table are complex numbers here.
    tip, puck, goal = (xy @ (1, 1j) for xy in (tip_position(joints), positions[..., 0, :], positions[..., 1, :]))
    distance, outward = abs(tip - puck), np.exp(1j * np.angle(tip - puck))
    bearing = np.angle(outward * np.conj(puck - goal))  # 0 when the tip is right behind the puck
    radius = ORBIT_RADIUS + (PUSH_RADIUS - ORBIT_RADIUS) * np.exp(-((bearing / 0.6) ** 2))
    velocity = outward * (8 * (radius - distance) - 0.25j * np.tanh(2.5 * bearing))
    velocity *= TIP_SPEED / np.maximum(abs(velocity), TIP_SPEED)
    # Inverse kinematics, by Cramer's rule.
    forearm = LINK * np.exp(1j * joints.sum(-1))
    speeds = np.stack([(velocity * forearm.conj()).real, -(velocity * tip.conj()).real], -1)
    speeds /= LINK**2 * np.sin(joints[..., 1:])
    return np.asarray(speeds / np.maximum(abs(speeds).max(-1, keepdims=True), 1), np.float32)


def expert_player(obs: Observation, positions: Floats) -> Floats:
    return expert(obs["joints"], positions)


def agent_player(agent: ArmAgent, blank: bool = False) -> Player:
    @torch.no_grad()
    def act(obs: Observation, positions: Floats) -> Floats:
        camera = as_floats(torch.from_numpy(obs["camera"])[None])
        batch = {"camera": torch.zeros_like(camera) if blank else camera, "joints": torch.tensor(obs["joints"])[None]}
        return np.asarray(agent(batch)[0])

    return act


def as_floats(camera: Tensor) -> Tensor:
    return camera.permute(0, 3, 1, 2) / 255


def noisy_play(player: Player, noise: float, rng: np.random.Generator) -> Iterator[tuple[NDArray[Any], ...]]:
    """The frame, the joint angles and the true positions at each step of endless episodes."""
    env = ArmEnv()
    while True:
        obs, _ = env.reset(seed=int(rng.integers(FIRST_TRAINING_SEED, 2**31)))
        ended = False
        while not ended:
            yield obs["camera"], obs["joints"], env.positions.astype(np.float32)
            obs, _, terminated, truncated, _ = env.step(player(obs, env.positions) + rng.normal(0, noise, 2))
            ended = terminated or truncated


def cloning_loss(actions: Tensor, joints: Tensor, positions: Tensor) -> Tensor:
    return smooth_l1_loss(actions, torch.from_numpy(expert(joints.numpy(), positions.numpy())), beta=0.1)


def loss(agent: ArmAgent, camera: Tensor, joints: Tensor, positions: Tensor, settings: Settings) -> Tensor:
    rows = torch.randint(len(camera), (settings.batch,))
    located = agent.locate(as_floats(camera[rows]))
    locating = smooth_l1_loss(located, positions[rows], beta=0.005)
    cloning = cloning_loss(agent.control(located, joints[rows]), joints[rows], positions[rows])
    # The head needs no frames, so it also learns from many states near those that were visited.
    rows = torch.randint(len(camera), (settings.states,))
    spread = torch.rand(settings.states, 1)
    joints = joints[rows] + 0.1 * spread * torch.randn(settings.states, 2)
    positions = positions[rows] + 0.02 * spread[..., None] * torch.randn(settings.states, 2, 2)
    return 20 * locating + 0.2 * cloning + cloning_loss(agent.control(positions, joints), joints, positions)


def train(seed: int, settings: Settings) -> ArmAgent:
    torch.manual_seed(seed)
    rng, agent = np.random.default_rng(seed), ArmAgent()
    optimizer = torch.optim.Adam(agent.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, settings.learning_rate, settings.rounds * settings.updates, pct_start=0.05
    )
    frames: list[tuple[NDArray[Any], ...]] = []
    for index in range(settings.rounds):
        steps = noisy_play(agent_player(agent) if index else expert_player, settings.action_noise, rng)
        frames += itertools.islice(steps, 0, settings.frames * settings.stride, settings.stride)
        camera, joints, positions = (torch.from_numpy(np.stack(column)) for column in zip(*frames, strict=True))
        total = 0.0
        for _ in range(settings.updates):
            optimizer.zero_grad()
            value = loss(agent, camera, joints, positions, settings)
            value.backward()
            torch.nn.utils.clip_grad_norm_(agent.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total += value.item()
        print(f"Round {index + 1} of {settings.rounds}: loss {total / settings.updates:.4f}", flush=True)
    return agent


def success_rate(player: Player, episodes: int) -> float:
    env, successes = ArmEnv(), 0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, _, terminated, truncated, _ = env.step(player(obs, env.positions))
        successes += terminated
    return successes / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=50, help="for the scores")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # a saturated softmax makes denormals, which are slow

    settings, start = Settings(), time.monotonic()
    agent = train(args.seed, settings)
    steps = settings.rounds * settings.frames * settings.stride
    training = {"seed": args.seed, "steps": steps, "method": METHOD, "settings": asdict(settings)}
    weights = {name: tensor.half() for name, tensor in agent.state_dict().items()}
    save_tensors(args.out, "agent", {"network": "arm", "training": training}, weights)
    print(f"Trained in {(time.monotonic() - start) / 60:.1f} minutes.")

    agent.load_state_dict(load_tensors(args.out, "agent")[1])
    rng = np.random.default_rng(args.seed)
    players: dict[str, Player] = {
        "Policy": agent_player(agent),
        "Policy, image blanked": agent_player(agent, blank=True),
        "Random actions": lambda obs, positions: rng.uniform(-1, 1, 2),
        "Expert": expert_player,
    }
    for name, player in players.items():
        print(f"{name}: {success_rate(player, args.episodes):.0%} of {args.episodes} episodes succeed")


if __name__ == "__main__":
    main()
