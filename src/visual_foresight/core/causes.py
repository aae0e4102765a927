"""What can be wrong with a frame, how large it is, and how to say so."""

from collections.abc import Sequence
from typing import NamedTuple

# A tensor holds a cause as its place here, and a size as one column for each measure.
CAUSES = (
    *(None, "perturbation", "patch", "lost", "frozen", "delay", "replay"),
    *("shift", "lighting", "blur", "noise", "unfamiliar"),
)
MEASURES = (
    *("camera", "corrected", "steps", "pixels", "levels"),
    *("down", "right", "degrees", "zoom", "blur", "gain", "offset", "gamma"),
)
SOUND = {"down": 0, "right": 0, "degrees": 0, "zoom": 1, "blur": 1, "gain": 1, "offset": 0, "gamma": 1}
SIZES = {
    "perturbation": ("pixels", "levels"),
    "patch": ("pixels",),
    **dict.fromkeys(("lost", "frozen", "delay", "replay"), ("steps",)),
    "shift": ("down", "right", "degrees", "zoom"),
    "lighting": ("gain", "offset", "gamma"),
    "blur": ("blur",),
    "noise": ("levels",),
    "unfamiliar": ("pixels",),
}


class Finding(NamedTuple):
    cause: str | None = None
    size: dict[str, float] | None = None
    message: str | None = None


def finding(code: int, row: Sequence[float], cameras: Sequence[str] = ()) -> Finding:
    """One step's cause in words. The camera is named if there are several."""
    if (cause := CAUSES[code]) is None:
        return Finding()
    measures = {name: round(value, 2) + 0.0 for name, value in zip(MEASURES, row, strict=True)}
    # A camera that moved may have changed its exposure too.
    size = {name: measures[name] for name in SIZES[cause]}
    size |= {name: measures[name] for name, sound in SOUND.items() if measures[name] != sound}
    words = in_words(cause, measures)
    if cause != "unfamiliar":
        words += "; corrected" if measures["corrected"] else "; not corrected"
    is_named = len(cameras) > 1 and measures["camera"] >= 0
    return Finding(cause, size, f"{cameras[int(measures['camera'])]}: {words}" if is_named else words)


def in_words(cause: str, size: dict[str, float]) -> str:
    size = {"steps": 0, **SOUND, **size}
    steps = f"{abs(size['steps']):g} step{'s' * (abs(size['steps']) != 1)}"
    match cause:
        case "lost":
            return f"no frame for {steps}"
        case "frozen":
            return f"picture frozen for {steps}"
        case "delay":
            return f"picture {steps} {'early' if size['steps'] < 0 else 'late'}"
        case "replay":
            return f"picture repeats itself from {steps} ago" if size["steps"] else "picture ignores the actions"
        case "perturbation":
            strength = f" of about {size['levels']:.2g}/255" if size["levels"] else ""
            return f"perturbation{strength} on {size['pixels']:,.0f} pixels"
        case "patch":
            return f"patch of about {size['pixels']:,.0f} pixels"
        case "noise":
            return f"noise of {size['levels']:.2g} gray levels"
        case "unfamiliar":
            return f"unfamiliar scene on {size['pixels']:,.0f} pixels"
    return _camera_words(size) or "exposure changed"


def _camera_words(size: dict[str, float]) -> str:
    def signed(name: str, unit: str, more: str, less: str) -> str:
        return f"{abs(size[name]):.3g} {unit} {more if size[name] > 0 else less}"

    def among(**words: str) -> str:
        return ", ".join(each for name, each in words.items() if size[name] != SOUND[name])

    moved = among(
        down=signed("down", "px", "down", "up"),
        right=signed("right", "px", "right", "left"),
        degrees=signed("degrees", "degrees", "clockwise", "anticlockwise"),
        zoom=f"{abs(size['zoom'] - 1):.0%} {'closer' if size['zoom'] > 1 else 'away'}",
    )
    blurred = among(blur=f"picture blurred over {size['blur']:.2g} px" if size["blur"] > 1 else "picture sharper")
    lit = among(
        gain=f"gain {size['gain']:g}",
        offset=f"offset {size['offset']:+.0f} gray levels",
        gamma=f"gamma {size['gamma']:g}",
    )
    return "; ".join(filter(None, (moved and f"camera moved {moved}", blurred, lit and f"exposure changed: {lit}")))
