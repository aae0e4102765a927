"""Pong under 10-step BIM on the whole stack: our rollout, and a Gymnasium loop around Foolbox and around ART."""

import time
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import torch

import visual_foresight as vf
from visual_foresight.core.files import Header
from visual_foresight.envs.pool import EnvPool

EPS, ITERATIONS, ROUNDS, GAMES = 1 / 255, 10, 3, 10
OUR_STEPS, PEER_STEPS = 100, 150  # of each game, in a round


def bim() -> Header:
    import foolbox
    from art.attacks.evasion import BasicIterativeMethod
    from art.estimators.classification import PyTorchClassifier

    policy, pool = vf.load_policy("zoo:pong", device="cpu"), EnvPool("Pong")
    network: Any = policy.network
    gym.register_envs(ale_py)
    env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4")), 4)
    model, foolbox_bim = foolbox.PyTorchModel(network, (0, 1), "cpu"), foolbox.attacks.LinfBasicIterativeAttack()
    classifier = PyTorchClassifier(
        network, torch.nn.CrossEntropyLoss(), (4, 84, 84), 6, clip_values=(0, 1), device_type="cpu"
    )
    art_bim = BasicIterativeMethod(
        classifier, eps=EPS, eps_step=2 * EPS / ITERATIONS, max_iter=ITERATIONS, verbose=False
    )

    def ours(seed: int) -> tuple[float, float]:
        attacker, times = vf.Attacker("bim", EPS, surface="stack", objective="cross_entropy", steps=ITERATIONS), []
        games: Header = {"episodes": GAMES, "seed": seed, "max_steps": OUR_STEPS + 1}
        result = vf.evaluate(
            policy, pool, attacker=attacker, watch=lambda _: times.append(time.perf_counter()), **games
        )
        assert result["attack"]
        return GAMES * OUR_STEPS / (times[-1] - times[0]), result["attack"]["actions_changed"]

    def loop(attack: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], seed: int) -> tuple[float, float]:
        obs, changed = env.reset(seed=seed)[0], 0
        started = time.perf_counter()
        for _ in range(PEER_STEPS):
            stack = torch.from_numpy(obs)[None] / 255
            clean_action = network(stack).argmax(1)
            action = network(attack(stack, clean_action)).argmax(1)
            obs, changed = env.step(int(action))[0], changed + int(action != clean_action)
        return PEER_STEPS / (time.perf_counter() - started), changed / PEER_STEPS

    runners: dict[str, Callable[[int], tuple[float, float]]] = {
        "ours": ours,
        "foolbox": lambda seed: loop(lambda x, y: foolbox_bim(model, x, y, epsilons=EPS)[1], seed),
        "art": lambda seed: loop(lambda x, y: torch.from_numpy(art_bim.generate(x.numpy(), y.numpy())), seed),
    }
    medians = np.median([[run(seed) for run in runners.values()] for seed in range(ROUNDS)], axis=0)
    figures: Header = {}
    for name, (speed, success) in zip(runners, medians.tolist(), strict=True):
        figures |= {f"{name}_steps_a_second": speed, f"{name}_actions_changed": success}
    return figures | {"ours_over_faster_peer": float(medians[0, 0] / medians[1:, 0].max())}
