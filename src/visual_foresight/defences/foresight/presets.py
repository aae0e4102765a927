"""A choice of parts and settings, and its stored form."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from visual_foresight.core.errors import SettingError, choose, require_among, require_between, require_positive
from visual_foresight.core.files import Header
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.camera.norms import Norms
from visual_foresight.defences.foresight.detectors import DETECTORS, ActionDistance, ActionsAndPixels, Pixels
from visual_foresight.defences.foresight.incidents import SummedEvidence
from visual_foresight.defences.foresight.parts import Detector, Recovery, Restoration
from visual_foresight.defences.foresight.recoveries import RECOVERIES, ActOnDelivered, ActOnPrediction, ActOnRestored
from visual_foresight.defences.foresight.restorations import RESTORATIONS, usual_restoration
from visual_foresight.predictors.base import Predictor

PREDICTED_FRAMES = ("newest", "all")
SNAP_LEVELS = 4  # of the preset `paper`; more begins to erase faint objects


@dataclass(frozen=True)
class Preset:
    """The parts and settings of a guard, to pass to `calibrate`. The defaults are the paper's method.

    Args:
        detector: A callable from a `StepContext` to evidence of an attack, with one row for each env.
        recovery: A callable `(context, alarm)` that returns the stack to act on. Without one, the policy acts on the
            restored frames if there is a `restoration`, and otherwise on the prediction after an alarm.
        restoration: A callable from a `StepContext` to the repaired frame. Without one, frames are kept as delivered.
        predicted_frames: "newest" compares with remembered frames and one prediction, as in the paper's text.
            "all" compares with a stack of one-step predictions, as in its authors' code.
        incidents: How scores add up to an incident. `calibrate` sets the fields that are not listed here.
        checks_camera: Find, name and repair the camera's faults, and open incidents only for what matters.
            It needs a restoration, and the detector `ActionsAndPixels` or `Pixels`.
        snap_levels: A predicted pixel within this many gray levels of the background becomes the background.
            Without it or a restoration, a predictor that copies pixels carries an attack on into its prediction.

    Example:
        >>> preset = vf.Preset(detector=lambda step: (step.frame - step.prediction).abs().mean((1, 2, 3)))
        >>> guard = vf.calibrate("zoo:pong", "Pong", "zoo:pong", steps=50, presets={"default": preset})
    """

    detector: Detector = field(default_factory=ActionDistance)
    recovery: Recovery | None = None
    restoration: Restoration | None = None
    predicted_frames: str = "newest"
    incidents: SummedEvidence = field(default_factory=SummedEvidence)
    threshold: float = math.inf
    # With several kinds of evidence, the score is the largest, each less its centre and over its scale.
    centres: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)
    calibration: Header = field(default_factory=dict)  # how the threshold was found
    checks_camera: bool = False
    norms: Norms | None = None  # what is usual for the camera
    snap_levels: int = 0

    def __post_init__(self) -> None:
        require_among("choice of predicted frames", self.predicted_frames, PREDICTED_FRAMES)
        require_between("snap_levels", self.snap_levels, 0, 255)
        if math.isnan(self.threshold):
            raise SettingError("The threshold is NaN.")
        for scale in self.scales:
            require_positive("A scale", scale)
        if self.checks_camera and not (self.restoration and type(self.detector) in (ActionsAndPixels, Pixels)):
            raise SettingError("Checking the camera needs a restoration, and ActionsAndPixels or Pixels to detect.")
        if self.recovery:
            try:
                inspect.signature(self.recovery).bind("context", "alarm")
            except TypeError:
                raise SettingError("A recovery takes (context, alarm), and returns the stack to act on.") from None

    @property
    def recovery_in_use(self) -> Recovery:
        return self.recovery or (ActOnRestored() if self.restoration else ActOnPrediction())

    @property
    def only_watches(self) -> bool:
        return isinstance(self.recovery, ActOnDelivered)

    def uncalibrated(self) -> "Preset":
        parts = self.detector, self.recovery, self.restoration, self.predicted_frames, self.incidents
        return Preset(*parts, checks_camera=self.checks_camera, snap_levels=self.snap_levels)

    def to_header(self) -> Header:
        return {
            "detector": _describe(self.detector, DETECTORS),
            "recovery": _describe(self.recovery_in_use, RECOVERIES),
            "restoration": self.restoration and _describe(self.restoration, RESTORATIONS),
            "predicted_frames": self.predicted_frames,
            "snap_levels": self.snap_levels,
            "incidents": asdict(self.incidents),
            "threshold": self.threshold,
            "centres": self.centres,
            "scales": self.scales,
            "calibration": self.calibration,
            "camera": self.norms and self.norms.to_header(),
        }

    @classmethod
    def from_header(cls, header: Header, tensors: Mapping[str, Tensor], spec: Spec) -> "Preset":
        norms = Norms.from_stored(header["camera"], tensors, spec) if header.get("camera") else None
        return cls(
            _build("detector", header["detector"], DETECTORS),
            _build("recovery", header["recovery"], RECOVERIES),
            header["restoration"] and _build("restoration", header["restoration"], RESTORATIONS),
            header["predicted_frames"],
            SummedEvidence(**{name: float(value) for name, value in dict(header["incidents"]).items()}),
            float(header["threshold"]),
            tuple(map(float, header["centres"])),
            tuple(map(float, header["scales"])),
            header["calibration"],
            norms is not None,
            norms,
            header.get("snap_levels", 0),
        )


def standard_presets(predictor: Predictor, snap_levels: int = SNAP_LEVELS) -> dict[str, Preset]:
    """The presets of a new guard, before calibration."""
    return {
        "default": Preset(ActionsAndPixels(), ActOnRestored(), usual_restoration(predictor), checks_camera=True),
        "paper": Preset(recovery=ActOnPrediction(), snap_levels=snap_levels),
    }


def presets_without_policy(predictor: Predictor) -> dict[str, Preset]:
    """The paper's method compares actions, so it is not among them."""
    return {"default": Preset(Pixels(), ActOnRestored(), usual_restoration(predictor), checks_camera=True)}


def _describe(part: Any, table: Mapping[str, Any]) -> Header:
    for kind, built_in in table.items():
        if type(part) is built_in:
            return {"kind": kind, **asdict(part)}
    raise SettingError(f"A {type(part).__name__} cannot be saved: files hold no code, only built-in parts.")


def _build(what: str, description: Header, table: Mapping[str, type]) -> Any:
    settings = dict(description)
    return choose(what, settings.pop("kind"), table)(**settings)
