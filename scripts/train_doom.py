"""Train the Doom agent with DAgger, from a scripted expert that reads where the visible monsters are.

python scripts/train_doom.py --out agent.safetensors
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visual_foresight.core.files import save_tensors
from visual_foresight.envs.doom import ACTIONS, DoomEnv
from visual_foresight.policies.doom_agent import DoomAgent

FIRST_ENV_SEED = 1_000_000  # lower seeds are kept for evaluation
NOOP, LEFT, RIGHT, FIRE = range(4)
# In pixels of the engine's screen, which is 160 wide.
CENTRE = 80
IN_RANGE = 14  # a monster that looks shorter is too far away to be worth one of the 26 bullets
HALF_TURN = 6  # a turn would overshoot a monster that is closer to the centre than this
COLUMNS = 20


@dataclass(frozen=True)
class Settings:
    rounds: int = 8
    steps_per_round: int = 10_000
    updates_per_round: int = 500
    random_actions: float = 0.1
    sequences: int = 16
    sequence_length: int = 8
    learning_rate: float = 2e-3
    wrong_button_penalty: float = 3.5  # in the target logits
    auxiliary_weight: float = 10.0


class Monster(NamedTuple):
    offset: float  # from the centre of the screen
    width: int
    height: int


class Steps(NamedTuple):
    frames: Tensor
    first: Tensor  # of an episode
    expert_actions: Tensor
    column_sizes: Tensor


def visible_monsters(env: DoomEnv) -> list[Monster]:
    labels = env.engine.get_state().labels
    return [Monster(m.x + m.width / 2 - CENTRE, m.width, m.height) for m in labels if m.object_category == "Monster"]  # type: ignore[union-attr]


def expert(monsters: list[Monster]) -> int:
    """Turn right until a monster is in range, then aim at it and shoot."""
    targets = [m for m in monsters if m.height >= IN_RANGE]
    if not targets:
        return RIGHT
    if any(abs(m.offset) <= m.width / 2 for m in targets):
        return FIRE
    offset = max(targets, key=lambda m: m.height / (abs(m.offset) + 30)).offset  # near, and quick to turn to
    return NOOP if abs(offset) < HALF_TURN else LEFT if offset < 0 else RIGHT


def column_sizes(monsters: list[Monster]) -> Tensor:
    """The auxiliary target: how large the largest monster in each column of the screen looks, from 0 to 1."""
    width = 2 * CENTRE / COLUMNS
    offsets = (np.arange(COLUMNS) + 0.5) * width - CENTRE
    sizes = np.zeros(COLUMNS)
    for m in monsters:
        covered = np.clip((m.width / 2 - abs(offsets - m.offset)) / width + 1, 0, 1)
        sizes = np.maximum(sizes, covered * min(m.height / (2 * IN_RANGE), 1))
    return torch.from_numpy(sizes).float()


def as_batch(frames: Tensor) -> Tensor:
    return frames.permute(0, 3, 1, 2) / 255


@torch.no_grad()
def collect(
    env: DoomEnv, agent: DoomAgent, seeds: Iterator[int], settings: Settings, expert_plays: bool
) -> tuple[Steps, float]:
    """Play whole episodes, and ask the expert at every step. Also returns the mean number of kills."""
    rows: list[Steps] = []
    kills = 0.0
    while len(rows) < settings.steps_per_round:
        obs, _ = env.reset(seed=next(seeds))
        state = agent.initial_state(1)
        for step in itertools.count():
            frame, monsters = torch.from_numpy(obs), visible_monsters(env)
            action = expert(monsters)
            rows.append(Steps(frame, torch.tensor(step == 0), torch.tensor(action), column_sizes(monsters)))
            if not expert_plays:
                logits, state = agent(as_batch(frame[None]), state)
                action = int(logits.argmax())
            if torch.rand(()) < settings.random_actions:
                action = int(torch.randint(len(ACTIONS), ()))
            obs, reward, terminated, truncated, _ = env.step(action)
            kills += reward
            if terminated or truncated:
                break
    steps = Steps(*map(torch.stack, zip(*rows, strict=True)))
    return steps, kills / int(steps.first.sum())


def losses(agent: DoomAgent, locator: nn.Module, data: Steps, settings: Settings) -> Iterator[Tensor]:
    """Truncated backpropagation through time: each batch continues the sequences of the one before."""
    buttons = torch.tensor(list(ACTIONS.values())).float()
    # An action is the less likely, the more of its buttons differ from the expert's.
    soft_labels = (-settings.wrong_button_penalty * torch.cdist(buttons, buttons, p=1)).softmax(1)
    index = torch.randint(len(data.first), (settings.sequences,)) + torch.arange(settings.sequence_length)[:, None]
    state = agent.initial_state(settings.sequences)
    for _ in range(settings.updates_per_round):
        index = (index + settings.sequence_length) % len(data.first)
        batch = Steps(*(each[index] for each in data))
        columns = agent.columns(as_batch(batch.frames.flatten(0, 1)))
        states = []
        for features, first in zip(agent.hidden(columns).unflatten(0, index.shape), batch.first, strict=True):
            state = agent.memory(features, state * ~first[:, None])
            states.append(state)
        cloning = functional.cross_entropy(agent.head(torch.cat(states)), soft_labels[batch.expert_actions.flatten()])
        auxiliary = functional.mse_loss(locator(columns).flatten(), batch.column_sizes.flatten())
        yield cloning + settings.auxiliary_weight * auxiliary
        state = state.detach()


def train(seed: int, settings: Settings) -> tuple[DoomAgent, int]:
    """Returns the agent and the number of env steps played."""
    torch.manual_seed(seed)
    agent, locator = DoomAgent(), nn.Conv2d(32, 1, 1)
    parameters = [*agent.parameters(), *locator.parameters()]
    optimiser = torch.optim.AdamW(parameters)
    updates = settings.rounds * settings.updates_per_round
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, updates, pct_start=0.05)
    seeds, started = itertools.count(FIRST_ENV_SEED * (1 + seed)), time.monotonic()
    data: Steps | None = None
    with DoomEnv(labels=True) as env:
        for done in range(settings.rounds):
            new, kills = collect(env, agent, seeds, settings, expert_plays=data is None)
            data = new if data is None else Steps(*map(torch.cat, zip(data, new, strict=True)))
            total = 0.0
            for loss in losses(agent, locator, data, settings):
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, 1.0)
                optimiser.step()
                schedule.step()
                total += loss.item()
            mean, minutes = total / settings.updates_per_round, (time.monotonic() - started) / 60
            print(f"Round {done + 1}: {kills:.1f} kills, loss {mean:.3f}, {minutes:.1f} minutes", flush=True)
    assert data is not None
    return agent, len(data.first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="The file for the weights.")
    parser.add_argument("--seed", type=int, default=0)
    arguments, settings = parser.parse_args(), Settings()
    torch.set_num_threads(1)  # the weights depend on the number of threads
    agent, steps = train(arguments.seed, settings)
    method = "DAgger from a scripted expert, with an auxiliary loss on the monsters' screen positions"
    training = {"seed": arguments.seed, "steps": steps, "method": method, "settings": asdict(settings)}
    weights = {name: tensor.half() for name, tensor in agent.state_dict().items()}
    save_tensors(arguments.out, "agent", {"network": "doom", "training": training}, weights)


if __name__ == "__main__":
    main()
