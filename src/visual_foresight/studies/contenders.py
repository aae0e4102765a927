"""The detectors of a study, by name, for one agent."""

import math
from dataclasses import replace
from pathlib import Path

from visual_foresight.guard import baselines, rivals
from visual_foresight.guard.detectors import ActionDistance
from visual_foresight.guard.guard import Guard
from visual_foresight.guard.presets import Preset
from visual_foresight.predictors.autoencoder import Autoencoder
from visual_foresight.predictors.base import Predictor
from visual_foresight.predictors.stored import load_predictor

GUARD, TUNED = "guard.safetensors", "tuned.json"
DROPOUT_PASSES = (10, 20, 30)


class Contenders:
    """Without an autoencoder, foresight stands alone, or beside dropout if the agent has it."""

    def __init__(self, guard: Guard, autoencoder: Path | None) -> None:
        self._guard, self.policy = guard, guard.policy
        self._autoencoder = autoencoder and load_predictor(autoencoder)[0].to(guard.policy.device)
        if autoencoder:
            self.with_softmax = ["paper", "squeezing", "autoencoder_divergence", "copy_last_frame"]
            self.names = [*self.with_softmax, "autoencoder_error", "background", "default"]
        else:
            self.with_softmax = ["paper"]
            self.names = ["paper", *(f"dropout_{each}" for each in DROPOUT_PASSES if rivals.has_dropout(self.policy))]

    @property
    def usual_temperature(self) -> float:
        return float(getattr(self._guard.file.presets["paper"].detector, "temperature", None) or 1)

    def detector(
        self, name: str, temperature: float | None, threshold: float = math.inf, predictor: Predictor | None = None
    ) -> Guard:
        guard = self._guard
        if name == "default":
            return guard
        if name == "paper":
            preset = Preset(ActionDistance(temperature=temperature), threshold=threshold)
            return baselines.variant(guard, predictor or guard.file.predictor, preset)
        return baselines.without_learning(guard, replace(self._preset(name, temperature), threshold=threshold))

    def _preset(self, name: str, temperature: float | None) -> Preset:
        if name == "background":
            return baselines.background_residual(self._guard).core.preset
        if name == "copy_last_frame":
            return Preset(ActionDistance(temperature=temperature))
        if name == "squeezing":
            return Preset(rivals.FeatureSqueezing(temperature=temperature), rivals.act_on_squeezed)
        if not isinstance(self._autoencoder, Autoencoder):
            return Preset(rivals.DropoutUncertainty(self.policy, int(name.removeprefix("dropout_"))))
        if name == "autoencoder_error":
            return Preset(rivals.ReconstructionError(self._autoencoder))
        return Preset(rivals.ReconstructionDivergence(temperature=temperature, autoencoder=self._autoencoder))
