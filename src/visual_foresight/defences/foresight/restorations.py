"""The ways to take a perturbation out of a frame, by name."""

from visual_foresight.defences.foresight.selection import Select
from visual_foresight.defences.foresight.snapping import SnapToForesight
from visual_foresight.predictors.base import Predictor, Selecting

RESTORATIONS: dict[str, type] = {"select": Select, "snap_to_foresight": SnapToForesight}


def usual_restoration(predictor: Predictor) -> SnapToForesight:
    return Select() if isinstance(predictor, Selecting) else SnapToForesight()
