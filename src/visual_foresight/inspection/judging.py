"""What is normal for one camera, and which signs of a take go beyond it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from visual_foresight.core.causes import in_words
from visual_foresight.core.files import Header
from visual_foresight.inspection.motion import Timing, usual_timing
from visual_foresight.inspection.signs import (
    FEWEST_OTHERS,
    FLOORS,
    LEAST_DELAY_SECONDS,
    NEARBY,
    Reference,
    Sign,
    Signs,
    largest_ahead,
)
from visual_foresight.inspection.takes import NOISE_LEVELS, Take
from visual_foresight.inspection.views import View

ASSUMED_FPS = 30.0  # for a folder of images
# A sign is an incident at this many times its median over the other takes, which a few faulty ones do not move.
MARGINS = dict.fromkeys(FLOORS, 2.5) | {"delay": 2.0, "view": 4.0}
QUANTILES = {"foreign": 0.8, "novel": 0.8}  # in place of the median, since only some episodes leave a thing lying still
# Each kind, after those that would also cause it.
EXPLAINED_BY = {
    "light": (),
    "likeness": ("light",),
    "jolt": ("likeness",),
    "stall": ("likeness", "light"),
    "delay": ("likeness",),
    "view": ("likeness", "jolt"),
    "grain": ("likeness", "light"),
    "flicker": ("likeness", "light"),
    "blur": ("likeness", "light", "jolt"),
    "appearance": ("likeness", "light", "jolt", "blur"),
    **dict.fromkeys(("novel", "foreign"), ("likeness", "light", "jolt", "view", "blur")),
}
BLIND = 0.2  # the gain below which a picture shows too little to judge anything else
SWAPPED = 0.2  # by how much more a take must correlate with another camera's view than with its own
FEWEST_MOVING, NOTABLE_SHARE = 10, 0.05  # steps; of repeated frames


class Normal:
    """What a sample of takes teaches. A take of the sample is judged by the rest of it."""

    def __init__(self, sample: Sequence[Take], fps: float | None, timing: Timing | None, punctual: list[Take]) -> None:
        self.sample, self.fps, self.timing, self.punctual = sample, fps, timing, punctual
        self.pace = fps or ASSUMED_FPS
        self.whole = Reference(sample, punctual, timing, self.pace)

    @classmethod
    def learnt(cls, sample: Sequence[Take], fps: float | None) -> "Normal":
        timing = usual_timing(sample, fps or ASSUMED_FPS)
        first = cls(sample, fps, timing, [each for each in sample if each.actions is not None])
        if not timing:
            return first
        lags = [first.signs(each).lag or 0 for each in first.punctual]  # late takes must not teach the model
        apart = np.abs(np.subtract(lags, lag := round(float(np.median(lags)))))
        is_near = apart <= max(LEAST_DELAY_SECONDS * first.pace, np.median(apart))
        return cls(sample, fps, timing._replace(lag=lag), list(compress(first.punctual, is_near)))

    @property
    def view(self) -> View | None:
        return self.whole.view

    @cached_property
    def strongest(self) -> dict[Take, dict[str, float]]:
        return {take: each.strongest() for take, each in self._signs.items()}

    @cached_property
    def _signs(self) -> dict[Take, Signs]:
        return {each: Signs(each, self._reference(each)) for each in self.sample}

    def signs(self, take: Take) -> Signs:
        return self._signs[take] if take in self.sample else Signs(take, self._reference(take))

    def _reference(self, take: Take) -> Reference:
        others = [each for each in self.sample if each.episode != take.episode]
        if len(others) < FEWEST_OTHERS:  # one long video has only its own other stretches
            others = [each for each in self.sample if each is not take]
        if len(others) == len(self.sample):
            return self.whole
        return Reference(others, [each for each in others if each in self.punctual], self.timing, self.pace)

    def limits(self, reference: Reference) -> dict[str, float]:
        return self._whole_limits if reference is self.whole else self._limits_by(reference)

    @cached_property
    def _whole_limits(self) -> dict[str, float]:
        return self._limits_by(self.whole)

    def _limits_by(self, reference: Reference) -> dict[str, float]:
        others, limits = [self.strongest[each] for each in reference.takes], dict(FLOORS)
        for kind in FLOORS if len(others) >= FEWEST_OTHERS else ():
            usual = float(np.quantile([each[kind] for each in others], QUANTILES.get(kind, 0.5)))
            limits[kind] = max(FLOORS[kind], MARGINS[kind] * usual)
        return limits

    def incidents(self, signs: Signs) -> list[Sign]:
        kept: list[Sign] = []
        for sign in sorted(
            signs.beyond(self.limits(signs.reference)), key=lambda each: list(EXPLAINED_BY).index(each.kind)
        ):
            if not any(_explains(each, sign) for each in kept):
                kept.append(sign)
        return sorted(kept, key=lambda each: each.start)

    @cached_property
    def description(self) -> Header:
        """The camera's usual state, in figures and in sentences."""
        signs, sentences = list(self._signs.values()), []
        shares = [share for each in signs if (share := repeated_share(each)) is not None]
        repeated = round(float(np.median(shares)), 2) if shares else None
        rate = round(self.fps * (1 - repeated), 1) if self.fps and repeated is not None else None
        if repeated is None:
            sentences.append("Too little moves to tell its true frame rate.")
        elif rate is not None:
            sentences.append(f"It shows {rate:g} new frames a second, and the files state {self.fps:.4g}.")
        if repeated and repeated >= NOTABLE_SHARE:
            sentences.append(f"{repeated:.0%} of its frames repeat the one before.")

        lags = [each.lag for each in signs if each.lag is not None]
        lag = round(float(np.median(lags))) if lags else None
        if lag is not None:
            seconds = f" ({lag / self.fps:.2f} s)" if self.fps else ""
            sentences.append(f"The picture lags the actions by {lag} step{'s' * (lag != 1)}{seconds}.")
        elif any(each.actions is not None for each in self.sample):
            sentences.append("The actions do not show clearly enough in the picture, so delays are not checked.")
        else:
            sentences.append("There are no actions, so delays are not checked.")

        offsets = [each.offset.distance * each.take.scale for each in signs if each.offset]
        wander = round(float(np.median(offsets))) if offsets else None
        if wander is None:
            sentences.append("There is too little video to compare episodes, so only sudden faults are found.")
        elif signs[0].camera_moves:
            sentences.append("It moves with the robot, so blur and faint noise are not checked.")
        elif wander > self.sample[0].scale:
            sentences.append(f"Its view differs between episodes, typically by {wander} px.")
        figures = {"stated_frame_rate": self.fps, "frame_rate": rate, "repeated_share": repeated, "lag_steps": lag}
        return figures | {"view_pixels": wander, "normal": sentences}


def described(sign: Sign) -> tuple[dict[str, float], str]:
    """Its size, rounded, and that in words."""
    size = {name: round(float(value), 2 if name in ("gain", "zoom") else 1) + 0.0 for name, value in sign.size.items()}
    size |= {name: float(round(size[name])) for name in ("down", "right") if name in size}
    return size, in_words(sign.cause, size) if size else "the view is unlike that of the other episodes"


def _explains(first: Sign, second: Sign) -> bool:
    if first.end <= second.start or second.end <= first.start:
        return False
    if first.cause == second.cause and first.kind != second.kind:
        return True
    if first.kind not in EXPLAINED_BY[second.kind]:
        return False
    if second.kind == "appearance" and first.kind != "likeness":
        return not second.start or any(abs(edge - second.start) <= NEARBY for edge in (first.start, first.end))
    return first.kind != "light" or second.kind not in ("stall", "likeness") or first.size["gain"] < BLIND


def repeated_share(signs: Signs) -> float | None:
    """Only steps with motion before and after count, since a still scene repeats by itself."""
    change = signs.take.change
    ahead, behind = (largest_ahead(np.r_[each[1:], 0]) for each in (change, change[::-1]))
    nearby = np.minimum(ahead, behind[::-1])
    is_moving, repeats = nearby > 3 * NOISE_LEVELS, change <= np.clip(nearby / 5, NOISE_LEVELS, 2 * NOISE_LEVELS)
    is_moving[0] = False
    for start, end in signs.stalls:
        is_moving[start:end] = False
    return float(repeats[is_moving].mean()) if is_moving.sum() >= FEWEST_MOVING else None


def shown_camera(signs: Signs, normals: Mapping[str, Normal]) -> str | None:
    """The other camera whose view this take has, if any."""
    views = {name: each.view for name, each in normals.items() if each.view and name != signs.take.camera}
    likeness = {name: view.offset(signs.take.usual).likeness for name, view in views.items()}
    if not likeness or not signs.offset:
        return None
    best = max(likeness, key=likeness.__getitem__)
    return best if likeness[best] > max(0.5, signs.offset.likeness + SWAPPED) else None
