"""The guard with a part taken out, which shows what that part adds."""

from dataclasses import dataclass, replace

from torch import Tensor

from visual_foresight.core.frames import to_gray_levels
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.defences.foresight.parts import StepContext
from visual_foresight.defences.foresight.presets import Preset


@dataclass(eq=False)
class LastFrame:
    """The predictor that expects nothing to move."""

    background: Tensor
    history: int = 1

    def __call__(self, frames: Tensor, actions: Tensor) -> Tensor:
        return frames


def background_residual(context: StepContext) -> Tensor:
    """The median distance of a frame from the background."""
    return (to_gray_levels(context.frame) - to_gray_levels(context.background)).abs().flatten(1).median(1).values


def without_predictor(core: Core, name: str, preset: Preset) -> Core:
    return replace(core, predictor=LastFrame(core.predictor.background), preset=preset, name=name)


def cheap_detectors(guard: Guard) -> dict[str, Core]:
    """The detectors that need no predictor, by name. They give scores and have no threshold."""
    paper = guard.file.presets.get("paper", Preset())
    copying = Preset(paper.detector, snap_levels=paper.snap_levels)
    presets = {"background": Preset(background_residual), "copy_last_frame": copying}
    return {name: without_predictor(guard.core, name, preset) for name, preset in presets.items()}


def blind(core: Core) -> Core:
    """After an episode's first frame, the guard sees only its own predictions."""
    return replace(core, preset=Preset(background_residual, restoration=lambda step: step.prediction), name="blind")
