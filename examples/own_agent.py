"""From a network of your own to a guard and its scores under attack.

python examples/own_agent.py weights.safetensors Seaquest
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

import visual_foresight as vf


class Actor(nn.Module):
    """Yours goes here. This is the A2C and PPO actor of davide97l/rl-policies-attacks-defenses."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        main = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 32, 3), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, 512), nn.ReLU()),
        )
        self.base = nn.ModuleDict({"main": main})
        self.dist = nn.ModuleDict({"linear": nn.Linear(512, actions)})

    def forward(self, frames: Tensor) -> Tensor:
        logits: Tensor = self.dist["linear"](self.base["main"](frames))
        return logits


def load(checkpoint: Path) -> vf.Policy:
    weights = {name: tensor for name, tensor in load_file(checkpoint).items() if "critic" not in name}
    actor = Actor(len(weights["dist.linear.bias"]))
    actor.load_state_dict(weights)
    return vf.load_policy(actor, output="logits")


def under_attack(policy: vf.Policy, env: str, defence: Any, eps: str, **settings: Any) -> Mapping[str, Any]:
    attacker = vf.Attacker("pgd", eps, steps=20, aware=defence is not None)
    return vf.evaluate(policy, env, defence=defence, attacker=attacker, episodes=3, **settings)


if __name__ == "__main__":
    policy, game = load(Path(sys.argv[1])), sys.argv[2]
    guard = vf.fit(policy, game, minutes=10)
    guard.save(f"{game}.guard")
    for eps in ("1/255", "8/255"):
        print(eps, under_attack(policy, game, guard, eps, sticky=0.25)["returns"])
