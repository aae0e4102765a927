"""A predictor's error on episodes that it never trained on, beside what it has to beat."""

from typing import Any

import numpy as np
import torch

from visual_foresight.logs.windows import Windows
from visual_foresight.predictors.base import Predictor

BATCH = 32
WEAK = 0.5  # of the error of copying the last frame


@torch.no_grad()
def held_out_errors(predictor: Predictor, windows: Windows, most: int) -> dict[str, Any]:
    """Mean squared errors on [0, 1] pixels. The error with other steps' actions shows whether actions are used."""
    indices = np.random.default_rng(0).permutation(windows.spread(most))
    totals = {"mse": 0.0, "copy_last_frame_mse": 0.0, "wrong_actions_mse": 0.0}
    for start in range(0, len(indices), BATCH):
        batch = windows.batch(indices[start : start + BATCH], predictor.history, 1, predictor.background.device)
        wanted = batch.future[:, 0]
        guesses = (
            predictor(batch.past, batch.actions),
            batch.past[:, -wanted.shape[1] :],
            predictor(batch.past, batch.actions.roll(1, 0)),
        )
        for name, guess in zip(totals, guesses, strict=True):
            totals[name] += float((guess - wanted).square().mean()) * len(wanted)
    return {"frames": len(indices)} | {name: total / len(indices) for name, total in totals.items()}


def predictor_problems(errors: dict[str, Any]) -> list[str]:
    if errors["mse"] <= WEAK * errors["copy_last_frame_mse"]:
        return []
    return ["The predictor is little better than copying the last frame: it had too little data or time."]
