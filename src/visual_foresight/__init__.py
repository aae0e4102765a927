"""Guard pixel-based RL policies against attacks on what they see, and audit anyone's defence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visual_foresight.core.errors import ForesightError, ForesightWarning

# Names are imported on first use, so that `foresight --help` does not wait for torch.
_NAMES = {
    "attacks.attacker": ["Attacker"],
    "attacks.context": ["Attack", "AttackContext"],
    "core.protocols": ["Defence", "Defended"],
    "defences.foresight.guard": ["Decision", "Guard"],
    "defences.foresight.presets": ["Preset"],
    "envs.atari": ["make_atari", "make_atari_vector"],
    "evaluation.audit": ["audit"],
    "evaluation.evaluate": ["check_attack", "check_defence", "evaluate"],
    "fitting.calibrate": ["calibrate"],
    "fitting.fit": ["fit"],
    "policies.loading": ["load_policy"],
    "policies.policy": ["Policy"],
    "wrappers.wrapping": ["attack_env", "guard_env"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from visual_foresight.attacks.attacker import Attacker
    from visual_foresight.attacks.context import Attack, AttackContext
    from visual_foresight.core.protocols import Defence, Defended
    from visual_foresight.defences.foresight.guard import Decision, Guard
    from visual_foresight.defences.foresight.presets import Preset
    from visual_foresight.envs.atari import make_atari, make_atari_vector
    from visual_foresight.evaluation.audit import audit
    from visual_foresight.evaluation.evaluate import check_attack, check_defence, evaluate
    from visual_foresight.fitting.calibrate import calibrate
    from visual_foresight.fitting.fit import fit
    from visual_foresight.policies.loading import load_policy
    from visual_foresight.policies.policy import Policy
    from visual_foresight.wrappers.wrapping import attack_env, guard_env

__all__ = [
    "Attack",
    "AttackContext",
    "Attacker",
    "Decision",
    "Defence",
    "Defended",
    "ForesightError",
    "ForesightWarning",
]
__all__ += [
    "Guard",
    "Policy",
    "Preset",
    "attack_env",
    "audit",
    "calibrate",
    "check_attack",
    "check_defence",
    "evaluate",
]
__all__ += ["fit", "guard_env", "load_policy", "make_atari", "make_atari_vector"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
