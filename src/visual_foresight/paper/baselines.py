"""The detectors of a study, by name, for one agent."""

import math
from dataclasses import replace
from pathlib import Path

from visual_foresight.defences.baselines import CleanSample
from visual_foresight.defences.foresight.controls import background_residual, without_predictor
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.detectors import ActionDistance
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.paper import detectors
from visual_foresight.predictors.autoencoder import Autoencoder
from visual_foresight.predictors.base import Predictor
from visual_foresight.predictors.stored import load_predictor

GUARD, TUNED = "guard.safetensors", "tuned.json"
DROPOUT_PASSES = (10, 20, 30)


class Detectors:
    """One agent's detectors. Without an autoencoder, only dropout or those that use the predictor file."""

    def __init__(self, guard: Guard, autoencoder: Path | None) -> None:
        self._guard, self.policy = guard, guard.policy
        self._autoencoder = autoencoder and load_predictor(autoencoder)[0].to(guard.policy.device)
        self.sample = CleanSample(guard.file.probes.stacks, guard.file.predictor.background)
        if autoencoder:
            self.with_softmax = ["paper", "squeezing", "autoencoder_divergence", "copy_last_frame"]
            self.names = [*self.with_softmax, "autoencoder_error", "background", "default"]
        elif detectors.has_dropout(self.policy):
            self.with_softmax = ["paper"]
            self.names = ["paper", *(f"dropout_{each}" for each in DROPOUT_PASSES)]
        else:
            self.with_softmax = ["paper", "copy_last_frame"]
            self.names = [*self.with_softmax, "default"]

    @property
    def usual_temperature(self) -> float:
        return float(getattr(self._guard.file.presets["paper"].detector, "temperature", None) or 1)

    def detector(
        self, name: str, temperature: float | None, threshold: float = math.inf, predictor: Predictor | None = None
    ) -> Core:
        core = self._guard.core
        if name == "default":
            return core
        if name == "paper":
            preset = replace(self._preset(name, temperature), threshold=threshold)
            return replace(core, predictor=predictor or core.predictor, preset=preset, name=name)
        return without_predictor(core, name, replace(self._preset(name, temperature), threshold=threshold))

    def _preset(self, name: str, temperature: float | None) -> Preset:
        if name == "background":
            return Preset(background_residual)
        if name in ("paper", "copy_last_frame"):  # both snap, so that the gap between them is the predictor's doing
            levels = self._guard.file.presets["paper"].snap_levels
            return Preset(ActionDistance(temperature=temperature), snap_levels=levels)
        if name == "squeezing":
            return Preset(detectors.FeatureSqueezing(temperature=temperature), detectors.act_on_squeezed)
        if not isinstance(self._autoencoder, Autoencoder):
            return Preset(detectors.DropoutUncertainty(self.policy, int(name.removeprefix("dropout_"))))
        if name == "autoencoder_error":
            return Preset(detectors.ReconstructionError(self._autoencoder))
        return Preset(detectors.ReconstructionDivergence(temperature=temperature, autoencoder=self._autoencoder))
