"""The guard that `fit` makes from a robot's videos with no policy. It finds live what `scan` finds in a dataset."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NoReturn

import cv2
import numpy as np

from visual_foresight.core.errors import ObservationError, SettingError
from visual_foresight.core.files import Header, StrPath
from visual_foresight.core.frames import ROUNDING, Array, as_array, as_levels, refuse_byte_scale, unit_array
from visual_foresight.defences.foresight.guard import Decision, Guard
from visual_foresight.inspection.judging import BLIND, Normal, described
from visual_foresight.inspection.signs import Sign
from visual_foresight.inspection.stored import Cameras
from visual_foresight.inspection.takes import LONGEST_TAKE
from visual_foresight.inspection.watching import Seen, Watch

NO_PREDICTOR = (
    "This guard checks a camera for faults, through `step` and `scan`. It has no predictor or policy, "
    "which this needs. Fit one with a policy, or with --restore."
)


class CameraGuard(Guard):
    """Its `prediction` is the frame before. It undoes a shift and a gain, and only names the other faults."""

    def __init__(self, cameras: Cameras, monitor: bool = False) -> None:
        self.cameras, self.preset, self._monitor = cameras, "default", monitor
        self.reset()

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("core", "file", "policy", "_runtimes"):
            raise SettingError(NO_PREDICTOR)
        raise AttributeError(name)

    @property
    def threshold(self) -> float:
        return 1.0

    @property
    def verdict(self) -> Header:
        return self.cameras.source

    def save(self, path: StrPath) -> None:
        self.cameras.save(path)

    def reset(self) -> None:
        known = self.cameras
        self._feeds = {name: _Feed(normal, known.sizes[name]) for name, normal in known.normals.items()}
        self._actions: deque[Array] = deque(maxlen=LONGEST_TAKE - 1)
        self._executed: Array | None = None
        self._has_begun = False

    def prepare(self, *, executed: Any = None) -> None:
        if executed is not None and self.cameras.uses_actions:
            action, size = as_array(executed).ravel(), self.cameras.action_size
            if action.dtype.kind not in "biuf" or len(action) != size or not np.isfinite(action).all():
                raise SettingError(f"executed must be {size} finite numbers, not {executed!r}.")
            self._executed = action.astype(np.float32)

    def step(self, obs: Any, *, executed: Any = None) -> Decision:
        self.prepare(executed=executed)
        given = self._images(obs)
        images = {name: feed.read(given[name]) for name, feed in self._feeds.items()}  # errors come before any change
        actions = self._with_last_action()
        before = {name: feed.image for name, feed in self._feeds.items()}
        seen = {name: feed.step(images[name], actions) for name, feed in self._feeds.items()}

        shown, predicted, misfit = {}, {}, {}
        for name, feed in self._feeds.items():
            repaired = feed.image if self._monitor else _repaired(feed.image, seen[name].confirmed)
            is_untouched = repaired is images[name]
            shown[name] = given[name] if is_untouched else feed.as_given(repaired)
            predicted[name] = before[name] if self._has_begun else feed.image
        self._has_begun = True

        worst = max(seen, key=lambda name: (bool(seen[name].confirmed), seen[name].score))
        cause = size = message = None
        if signs := seen[worst].confirmed or seen[worst].signs:
            sign = max(signs, key=lambda each: each.start)
            cause, (size, message) = sign.cause, described(sign)
            is_corrected = sign in seen[worst].confirmed and _is_repairable(sign) and not self._monitor
            message += "; corrected" if is_corrected else "; not corrected" * (cause != "unfamiliar")
            message = f"{worst}: {message}" if len(seen) > 1 else message
            misfit = {name: cv2.absdiff(feed.image, predicted[name]) for name, feed in self._feeds.items()}
        return Decision(
            action=None,
            alarm=bool(signs),
            score=max(each.score for each in seen.values()),
            incident=bool(seen[worst].confirmed),
            observation={**obs, **shown} if isinstance(obs, Mapping) else _alone(shown),
            outputs=None,
            prediction=self._as_given(predicted, obs),
            cause=cause,
            size=size,
            message=message,
            misfit=self._as_given(misfit, obs) if misfit else None,
        )

    def _images(self, obs: Any) -> Header:
        if isinstance(obs, Mapping) and obs.keys() >= self._feeds.keys():
            return {name: obs[name] for name in self._feeds}
        if obs is not None and (len(self._feeds) > 1 or isinstance(obs, Mapping)):
            raise ObservationError(f"Expected a dict with the cameras {', '.join(self._feeds)}.")
        return dict.fromkeys(self._feeds, obs)

    def _as_given(self, images: Mapping[str, Array], obs: Any) -> Any:
        formed = {name: self._feeds[name].as_given(each) for name, each in images.items()}
        return formed if isinstance(obs, Mapping) else _alone(formed)

    def _with_last_action(self) -> Array | None:
        """A row for each step. This step's action is still to come, and cannot show yet."""
        if not self.cameras.uses_actions or not self._has_begun:
            self._executed = None
            return None
        if self._executed is None:
            raise SettingError("This guard has no policy, so tell it the action taken at the last step: executed=.")
        self._actions.append(self._executed)
        self._executed = None
        return np.array([*self._actions, self._actions[-1]])


def _alone(images: Header) -> Any:
    return images if len(images) > 1 else next(iter(images.values()))


class _Feed:
    """One camera. Its frames are RGB bytes with the colours last, and go back in the form in which they came."""

    def __init__(self, normal: Normal, size: tuple[int, int]) -> None:
        self._watch, self._shape, self._shortest = Watch(normal), (*size, 3), normal.whole.shortest
        self._is_first, self._is_float, self._lost, self._is_fed = False, False, 0, False
        self.image: Array = cv2.resize((normal.view or normal.sample[0]).usual, size[::-1])  # the latest to arrive

    def read(self, given: Any) -> Array | None:
        """None if the frame was lost."""
        if given is None:
            return None
        image, first = as_array(given), (3, *self._shape[:2])
        if image.shape not in (self._shape, first) or not (image.dtype == np.uint8 or image.dtype.kind == "f"):
            wanted = f"uint8, or floats in [0, 1], of shape {self._shape} or {first}"
            raise ObservationError(f"Expected {wanted}, not {image.dtype} of shape {image.shape}.")
        self._is_first, self._is_float = image.shape != self._shape, image.dtype != np.uint8
        if self._is_float and not -ROUNDING <= image.min() <= image.max() <= 1 + ROUNDING:
            if not self._is_fed:
                refuse_byte_scale(image)
            return None
        # A copy, since cameras reuse their buffers.
        return np.array(as_levels(image).transpose(1, 2, 0) if self._is_first else as_levels(image), order="C")

    def step(self, image: Array | None, actions: Array | None) -> Seen:
        self._lost = self._lost + 1 if image is None else 0
        self.image, self._is_fed = self.image if image is None else image, self._is_fed or image is not None
        seen = self._watch.step(self.image, actions) if self._is_fed else Seen(0, [], [])
        if not self._lost:
            return seen
        lost = [Sign("stall", np.inf, LONGEST_TAKE, LONGEST_TAKE, "lost", {"steps": self._lost})]
        return Seen(np.inf, lost, seen.confirmed + lost * (self._lost >= self._shortest))

    def as_given(self, image: Array) -> Array:
        image = image.transpose(2, 0, 1) if self._is_first else image
        return unit_array(image) if self._is_float else image.copy()


def _is_repairable(sign: Sign) -> bool:
    if sign.cause == "shift":
        return "zoom" not in sign.size
    return sign.cause == "lighting" and sign.size["gain"] >= BLIND


def _repaired(image: Array, signs: list[Sign]) -> Array:
    for sign in filter(_is_repairable, signs):
        if sign.cause == "lighting":
            image = cv2.convertScaleAbs(image, alpha=1 / sign.size["gain"])
        else:
            back = np.array([[1, 0, -round(sign.size["right"])], [0, 1, -round(sign.size["down"])]], np.float32)
            image = cv2.warpAffine(image, back, image.shape[1::-1], None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE)
    return image
