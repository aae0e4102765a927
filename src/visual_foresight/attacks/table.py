"""Attacks by name."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from visual_foresight.attacks.carlini_wagner import CarliniWagner
from visual_foresight.attacks.faults import Blur, Brightness, Delayed, Frozen, Replayed, Shift
from visual_foresight.attacks.few_pixels import FewPixels
from visual_foresight.attacks.gradient import BIM, FGSM, PGD, Noise, Sparse
from visual_foresight.attacks.lookahead import Plant, Poison
from visual_foresight.attacks.scene import Attack
from visual_foresight.attacks.square import Square
from visual_foresight.attacks.stealth import Stealth
from visual_foresight.attacks.universal import Patch, Universal
from visual_foresight.errors import SettingError, choose

FAULTS: dict[str, Any] = {
    "frozen": Frozen,
    "delayed": Delayed,
    "replayed": Replayed,
    "brightness": Brightness,
    "blur": Blur,
    "shift": Shift,
}
ATTACKS: dict[str, Any] = {
    "fgsm": FGSM,
    "bim": BIM,
    "cw": CarliniWagner,
    "pgd": PGD,
    "sparse": Sparse,
    "few_pixels": FewPixels,
    "universal": Universal,
    "square": Square,
    "noise": Noise,
    "stealth": Stealth,
    "poison": Poison,
    "plant": Plant,
    "patch": Patch,
    **FAULTS,
}
UNBOUNDED = (Patch, *FAULTS.values())
THROUGH_A_GUARD = (Stealth, Poison, Plant)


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
