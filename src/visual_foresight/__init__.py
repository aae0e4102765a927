"""Guard pixel-based RL policies against attacks on what they see, and audit anyone's defence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visual_foresight.core.errors import ForesightError as ForesightError
from visual_foresight.core.errors import ForesightWarning as ForesightWarning

# Names are imported on first use, so that `foresight --help` does not wait for torch.
_NAMES = {
    "attacks.attacker": ["Attacker"],
    "attacks.context": ["Attack", "AttackContext"],
    "core.causes": ["CAUSES"],
    "core.protocols": ["Defence", "Defended"],
    "defences.foresight.guard": ["Decision", "Guard"],
    "defences.foresight.presets": ["Preset"],
    "envs.atari": ["make_atari", "make_atari_vector"],
    "envs.named": ["make_env"],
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
    from visual_foresight.attacks.attacker import Attacker as Attacker
    from visual_foresight.attacks.context import Attack as Attack
    from visual_foresight.attacks.context import AttackContext as AttackContext
    from visual_foresight.core.causes import CAUSES as CAUSES
    from visual_foresight.core.protocols import Defence as Defence
    from visual_foresight.core.protocols import Defended as Defended
    from visual_foresight.defences.foresight.guard import Decision as Decision
    from visual_foresight.defences.foresight.guard import Guard as Guard
    from visual_foresight.defences.foresight.presets import Preset as Preset
    from visual_foresight.envs.atari import make_atari as make_atari
    from visual_foresight.envs.atari import make_atari_vector as make_atari_vector
    from visual_foresight.envs.named import make_env as make_env
    from visual_foresight.evaluation.audit import audit as audit
    from visual_foresight.evaluation.evaluate import check_attack as check_attack
    from visual_foresight.evaluation.evaluate import check_defence as check_defence
    from visual_foresight.evaluation.evaluate import evaluate as evaluate
    from visual_foresight.fitting.calibrate import calibrate as calibrate
    from visual_foresight.fitting.fit import fit as fit
    from visual_foresight.policies.loading import load_policy as load_policy
    from visual_foresight.policies.policy import Policy as Policy
    from visual_foresight.wrappers.wrapping import attack_env as attack_env
    from visual_foresight.wrappers.wrapping import guard_env as guard_env
else:
    __all__ = sorted(["ForesightError", "ForesightWarning", *_HOMES])

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
