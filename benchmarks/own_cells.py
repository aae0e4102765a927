"""Guards that `fit` makes in ten minutes, for policies and games that we do not ship.

    python benchmarks/own_cells.py FOLDER [PART OF A NAME ...]

FOLDER holds the checkpoints in AGENTS, and takes the guards. Start it once for each core.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sharing import TEST_SEED, TUNING_GAMES, measure_missing
from zoo_measures import told_epsilon

import visual_foresight as vf
from visual_foresight.core.files import Header
from visual_foresight.core.folders import checksum
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.games import is_game
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.run import Run

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import car_racing
import own_agent

EPSILONS = ("1/255", "8/255")


class Agent(NamedTuple):
    title: str
    env: str
    load: Callable[[Path], vf.Policy]


AGENTS = {
    "Pong_ppo": Agent("Pong, PPO", "Pong", own_agent.load),
    "Seaquest_ppo": Agent("Seaquest, PPO", "Seaquest", own_agent.load),
    "MsPacman_a2c": Agent("MsPacman, A2C", "MsPacman", own_agent.load),
    "Qbert_dqn": Agent("Qbert, DQN", "Qbert", vf.load_policy),
    "car_racing": Agent("CarRacing, cloned", car_racing.ENV, car_racing.policy),
}


def measure(folder: Path, name: str) -> Header:
    checkpoint, (_, env, load) = folder / f"{name}.safetensors", AGENTS[name]
    policy, started = load(checkpoint), time.monotonic()
    guard = vf.fit(policy, env, minutes=10)
    fit_minutes = (time.monotonic() - started) / 60
    guard.save(folder / f"{name}.guard")
    print(name, guard.verdict, flush=True)

    sticky = PROTOCOL_STICKY if is_game(env) else None
    clean = partial(vf.evaluate, policy, env, episodes=3, seed=TEST_SEED, sticky=sticky)
    attacked = partial(own_agent.under_attack, policy, env, seed=TEST_SEED, sticky=sticky)
    plays: Header = {"random": clean(explore=1), "clean_none": clean(), "clean_default": clean(guard=guard)}
    for eps in EPSILONS:
        plays |= {f"{eps}_none": attacked(None, eps), f"{eps}_default": attacked(guard, eps)}
    quick = vf.Attacker("pgd", EPSILONS[-1], steps=2, aware=True)
    dead_band, level = told_epsilon(
        guard, "dead_band", Run(policy, EnvPool(env, sticky), attacker=quick, **TUNING_GAMES)
    )
    plays[f"{EPSILONS[-1]}_dead_band"] = attacked(dead_band, EPSILONS[-1])
    return {
        "policy": checksum(checkpoint),
        "fit_minutes": round(fit_minutes, 1),
        "training": guard.file.training,
        "verdict": guard.verdict,
        "dead_band": level,
        "plays": plays,
    }


if __name__ == "__main__":
    measure_missing({f"own/{name}": partial(measure, Path(sys.argv[1]), name) for name in AGENTS}, sys.argv[2:])
