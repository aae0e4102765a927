"""What an attack is given: the pixels that it may change, and the victim's response to them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.epsilon import is_eight_bit
from visual_foresight.frames import Spec, to_gray_levels
from visual_foresight.guard.core import Core, State
from visual_foresight.policies.policy import Policy


@dataclass(eq=False)
class Track:
    """The attacker's view of one game. Chance is drawn for each game, so results do not depend on the batch."""

    rng: np.random.Generator
    step: int = 0
    delivered: Tensor | None = None  # the last stack


class GuardView(NamedTuple):
    """All of a guard at this step, for an attacker who knows it."""

    core: Core
    state: State
    prediction: Tensor

    def select(self, games: Tensor) -> "GuardView":
        return GuardView(self.core, self.state.select(games), self.prediction[games])


@dataclass(frozen=True, eq=False)
class Scene:
    """The games that are attacked at this step."""

    policy: Policy
    spec: Spec
    eps: float
    tracks: list[Track]
    stacks: Tensor  # what arrives if nothing is changed now; older frames keep their earlier perturbations
    reference: Tensor  # the policy's logits on frames that were never attacked
    whole_stack: bool  # or only the newest frame
    guard: GuardView | None = None  # only if the attacker is aware of it

    @property
    def clean(self) -> Tensor:
        """The pixels that the attack may change. A candidate has their shape."""
        return self.stacks if self.whole_stack else self.stacks[:, -self.spec.colours :]

    def logits(self, candidate: Tensor) -> Tensor:
        """What the victim would act on: through the guard's own core, if the attacker knows it."""
        stacks = self.stacks_with(candidate)
        if self.guard is None:
            return self.policy.logits(self.policy(stacks))
        core, state, prediction = self.guard
        return self.policy.logits(core.step(state, stacks, prediction)[1].outputs)

    def random_signs(self) -> Tensor:
        """+1 or -1 for each pixel of `clean`."""
        bits = np.stack([track.rng.integers(2, size=self.clean.shape[1:], dtype=np.int8) for track in self.tracks])
        return torch.from_numpy(2 * bits - 1).to(self.clean)

    def stacks_with(self, candidate: Tensor) -> Tensor:
        if self.whole_stack:
            return candidate
        frames = self.stacks.unflatten(1, (self.spec.stack, -1))
        replaced = torch.zeros(frames.shape[:2], dtype=torch.bool, device=frames.device)
        replaced[:, -1] = True
        for index, track in enumerate(self.tracks):
            if track.step == 0:  # an env that pads with the first frame repeats it as it arrived
                replaced[index] = (frames[index] == frames[index, -1]).flatten(1).all(1)
        return torch.where(replaced[:, :, None, None, None], candidate[:, None], frames).flatten(1, 2)

    def projected(self, candidate: Tensor) -> Tensor:
        """The nearest pixels within epsilon and within the pixel range."""
        return candidate.clamp(self.clean - self.eps, self.clean + self.eps).clamp(0, 1)

    def deliverable(self, candidate: Tensor) -> Tensor:
        """`projected`, and rounded if frames are 8-bit."""
        projected = self.projected(candidate)
        return to_gray_levels(projected) if is_eight_bit(self.eps) else projected

    def select(self, games: Tensor) -> "Scene":
        """`games` holds indices."""
        tracks = [self.tracks[index] for index in games.tolist()]
        guard = self.guard.select(games) if self.guard else None
        return replace(self, tracks=tracks, stacks=self.stacks[games], reference=self.reference[games], guard=guard)


class Attack(Protocol):
    def __call__(self, scene: Scene) -> Tensor:
        """A candidate to replace `scene.clean`. The attacker holds it to epsilon, whatever it is."""
        ...
