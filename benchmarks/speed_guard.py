"""The time of one guarded step, and the memory of many."""

import time
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import psutil
import torch

import visual_foresight as vf
from visual_foresight.core.files import Header
from visual_foresight.predictors.stored import build_predictor

STEPS, BLOCK, WARM_UP = 1000, 50, 50
LONG_RUNS = {"onnx": 1_000_000, "torch": 30_000}


def step() -> Header:
    """On the frames of one game. Each takes a block of steps in turn, so that all meet the same machine noise."""
    policy, env = vf.load_policy("zoo:pong", device="cpu"), vf.make_atari("Pong")
    observations = [env.reset(seed=0)[0]]
    while len(observations) < STEPS + WARM_UP:
        observations.append(env.step(policy.act(observations[-1]))[0])
    guards = {name: vf.Guard.load("zoo:pong", policy) for name in ("default", "prepared")}
    guards["torch"] = vf.Guard.load("zoo:pong", policy, runtime="torch")
    papers = build_predictor("paper", guards["torch"].file.spec).eval()  # its weights do not change its time
    actions = torch.zeros(1, 4, dtype=torch.long)

    @torch.no_grad()
    def bare_policy(obs: Any) -> int:
        return int(policy.network(torch.from_numpy(obs)[None] / 255).argmax())

    @torch.no_grad()
    def papers_design(obs: Any) -> float:
        stack = torch.from_numpy(obs)[None] / 255
        predicted = torch.cat([stack[:, :3], papers(stack, actions)], dim=1)
        return float((policy.network(stack).softmax(1) - policy.network(predicted).softmax(1)).abs().sum())

    steppers: dict[str, Callable[[Any], object]] = {"policy": bare_policy, "papers_design": papers_design}
    steppers |= {name: guard.step for name, guard in guards.items()}
    times: dict[str, list[float]] = {name: [] for name in steppers}
    for start in range(0, len(observations), BLOCK):
        for name, stepper in steppers.items():
            for obs in observations[start : start + BLOCK]:
                if name == "prepared":
                    guards[name].prepare()
                started = time.perf_counter()
                stepper(obs)
                times[name].append(1000 * (time.perf_counter() - started))
    figures = {f"{name}_ms": float(np.median(each[WARM_UP:])) for name, each in times.items()}
    figures["p99_ms"] = float(np.quantile(times["default"][WARM_UP:], 0.99))
    return figures | {f"{name[:-3]}_over_policy": each / figures["policy_ms"] for name, each in figures.items()}


def long_run() -> Header:
    """Resident memory over many steps. Pong is shrunk to 16x16, which changes the sizes but not the code."""
    gym.register_envs(ale_py)
    shrunk = gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"), screen_size=16)
    env: Any = gym.wrappers.FrameStackObservation(shrunk, 4)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 16 * 16, 6))
    fitted = vf.fit(vf.load_policy(module, output="q_values", device="cpu"), env, steps=300)
    observations = [env.reset(seed=0)[0], *(env.step(step % 6)[0] for step in range(500)), None]
    figures: Header = {}
    for runtime, steps in LONG_RUNS.items():
        guard, megabytes = vf.Guard(fitted.file, fitted.policy, runtime=runtime), []
        for step in range(steps):
            guard.step(observations[step % len(observations)])
            if step in (STEPS, steps - 1):
                megabytes.append(psutil.Process().memory_info().rss / 1e6)
        figures |= {f"{runtime}_steps": steps, f"{runtime}_growth_mb": megabytes[1] - megabytes[0]}
    return figures
