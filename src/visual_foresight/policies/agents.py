"""Our own agent files: a DQN, or the policy of `Arm` or `Doom`."""

from pathlib import Path

import torch
from torch import nn

from visual_foresight.core.errors import choose
from visual_foresight.core.files import load_tensors
from visual_foresight.policies.arm_agent import ArmAgent
from visual_foresight.policies.doom_agent import DoomAgent
from visual_foresight.policies.dqn import INPUT_SHAPE, load_agent
from visual_foresight.policies.policy import Found

CLONES = {
    "arm": Found(ArmAgent, "actions", 1, inputs={"camera": (3, 96, 96), "joints": (2,)}),
    "doom": Found(DoomAgent, "logits", 1, (3, 60, 80)),
}


def read_agent(path: Path) -> Found:
    header, tensors = load_tensors(path, "agent")
    if "network" not in header:
        return Found(load_agent(path)[0], "q_values", 1, INPUT_SHAPE, "gymnasium")
    found = choose("network", header["network"], CLONES)
    with torch.random.fork_rng(devices=[]):
        network: nn.Module = found.network()
    network.load_state_dict(tensors)
    return found._replace(network=network)
