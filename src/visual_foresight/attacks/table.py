"""Attacks by name. To add one, write a frozen dataclass of its settings and a line here."""

import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from visual_foresight.attacks.context import Attack
from visual_foresight.core.errors import SettingError, choose

_HOMES = {
    "auto": "auto:Auto",
    "fgsm": "gradient:FGSM",
    "bim": "gradient:BIM",
    "cw": "carlini_wagner:CarliniWagner",
    "pgd": "gradient:PGD",
    "sparse": "gradient:Sparse",
    "few_pixels": "gradient:FewPixels",
    "universal": "universal:Universal",
    "square": "square:Square",
    "noise": "gradient:Noise",
    "stealth": "stealth:Stealth",
    "poison": "lookahead:Poison",
    "plant": "lookahead:Plant",
    "held": "lasting:Held",
    "settle": "lasting:Settle",
    "fade": "lasting:Fade",
    "flicker": "lasting:Flicker",
    "lure": "lasting:Lure",
    "nudge": "misleading:Nudge",
    "hurry": "misleading:Hurry",
    "glare": "misleading:Glare",
    "patch": "universal:Patch",
    "frozen": "faults:Frozen",
    "delayed": "faults:Delayed",
    "replayed": "faults:Replayed",
    "brightness": "faults:Brightness",
    "blur": "faults:Blur",
    "shift": "faults:Shift",
    "rotation": "faults:Rotation",
    "zoom": "faults:Zoom",
    "gain": "faults:Gain",
    "gamma": "faults:Gamma",
    "camera_noise": "faults:CameraNoise",
    "jpeg": "faults:Jpeg",
    "dropped": "faults:Dropped",
    "stalling": "faults:Stalling",
}
ATTACKS: dict[str, Any] = {name: pkgutil.resolve_name(f"{__package__}.{home}") for name, home in _HOMES.items()}


def build_attack(name: str, settings: Mapping[str, Any]) -> Attack:
    kind = choose("attack", name.lower(), ATTACKS)
    known = [field.name for field in fields(kind)]
    for setting in settings:
        if setting not in known:
            raise SettingError(f"The attack {name} takes no {setting}. Its settings: {', '.join(known) or 'none'}.")
    attack: Attack = kind(**settings)
    return attack


def describe_attack(attack: Any) -> dict[str, Any]:
    for name, kind in ATTACKS.items():
        if type(attack) is kind:
            return {"name": name, **asdict(attack)}
    return {"name": getattr(attack, "__name__", type(attack).__name__)}
