"""Guard pixel-based RL policies against attacks on what they see."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visual_foresight.errors import ForesightError, ForesightWarning

if TYPE_CHECKING:
    from visual_foresight.attacks.attacker import Attacker
    from visual_foresight.envs.atari import make_atari, make_atari_vector
    from visual_foresight.evaluation.evaluate import evaluate
    from visual_foresight.guard.guard import Decision, Guard
    from visual_foresight.guard.presets import Preset
    from visual_foresight.policies.loading import load_policy
    from visual_foresight.policies.policy import Policy
    from visual_foresight.training.calibrate import calibrate
    from visual_foresight.training.fit import fit
    from visual_foresight.wrappers.wrapping import attack_env, guard_env

__all__ = [
    "Attacker",
    "Decision",
    "ForesightError",
    "ForesightWarning",
    "Guard",
    "Policy",
    "Preset",
    "attack_env",
    "calibrate",
    "evaluate",
    "fit",
    "guard_env",
    "load_policy",
    "make_atari",
    "make_atari_vector",
]

# Names are imported on first use, so that `foresight --help` does not wait for torch.
_HOMES = {
    "Attacker": "attacks.attacker",
    "Decision": "guard.guard",
    "Guard": "guard.guard",
    "Policy": "policies.policy",
    "Preset": "guard.presets",
    "attack_env": "wrappers.wrapping",
    "calibrate": "training.calibrate",
    "evaluate": "evaluation.evaluate",
    "fit": "training.fit",
    "guard_env": "wrappers.wrapping",
    "load_policy": "policies.loading",
    "make_atari": "envs.atari",
    "make_atari_vector": "envs.atari",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
