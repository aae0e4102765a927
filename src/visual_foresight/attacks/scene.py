"""What an attack is given: the pixels that it may change, and the victim's response to them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.epsilon import is_eight_bit
from visual_foresight.attacks.objectives import objective_for
from visual_foresight.errors import SettingError
from visual_foresight.frames import to_gray_levels
from visual_foresight.guard.core import Core, State, Step
from visual_foresight.policies.policy import Policy
from visual_foresight.spec import Spec

REMEMBERED_FRAMES = 128
MOTION_LEVELS = 16  # a pixel that changed by more has moved; a noisy camera gives less


@dataclass(eq=False)
class Track:
    """The attacker's view of one game. Chance is drawn for each game, so results do not depend on the batch."""

    rng: np.random.Generator
    step: int = 0
    is_fresh: bool = True  # this step starts a stack
    run: int = 0  # attacked steps in a row, before this one
    delivered: Tensor | None = None  # the last stack
    # The newest frames of earlier steps, as the env gave them and as they were delivered.
    seen: deque[Tensor] = field(default_factory=lambda: deque(maxlen=REMEMBERED_FRAMES))
    sent: deque[Tensor] = field(default_factory=lambda: deque(maxlen=REMEMBERED_FRAMES))
    stakes: list[float] = field(default_factory=list)  # sorted; for strategic timing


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
    unattacked: Tensor  # the env's own stacks
    reference: Tensor  # the policy's logits on those
    whole_stack: bool  # or only the newest frame
    guard: GuardView | None = None  # only if the attacker is aware of it
    region: Tensor | None = None  # the only pixels of `clean` that may change

    @property
    def clean(self) -> Tensor:
        """The pixels that the attack may change. A candidate has their shape."""
        return self.stacks if self.whole_stack else self.stacks[:, -self.spec.colours :]

    def logits(self, candidate: Tensor) -> Tensor:
        """What the victim would act on: through the guard's own core, if the attacker knows it."""
        if self.guard is None:
            return self.policy.logits(self.policy(self.stacks_with(candidate)))
        return self.policy.logits(self.guard_step(candidate).recovered.outputs)

    def gain(self, objective: str) -> Callable[[Tensor], Tensor]:
        """The named objective, as a function of the candidate."""
        aim = objective_for(self.policy, objective)
        return lambda candidate: aim(self.logits(candidate), self.reference)

    def guard_step(self, candidate: Tensor) -> Step:
        if self.guard is None:
            raise SettingError("This attack works through a guard, so the attacker must be aware of one.")
        core, state, prediction = self.guard
        return core.begin(state, self.stacks_with(candidate), prediction)

    def motion(self) -> Tensor:
        """How much each pixel of `clean` changed since the frame before it."""
        depth = self.clean.shape[1] // self.spec.colours
        earlier = [
            torch.cat([track.seen[max(back, -len(track.seen))] for back in range(-depth, 0)]) if track.seen else clean
            for track, clean in zip(self.tracks, self.clean, strict=True)
        ]
        return (self.clean - torch.stack(earlier)).abs()

    def random_corner(self) -> Tensor:
        """Every pixel moved by epsilon, up or down."""
        count = self.clean[0].numel()
        raw = np.stack([np.frombuffer(track.rng.bytes(count // 8 + 1), np.uint8) for track in self.tracks])
        up = torch.from_numpy(np.unpackbits(raw, axis=1, count=count)).to(self.clean).view(self.clean.shape)
        return torch.lerp(*self.limits, up)

    def stacks_with(self, candidate: Tensor) -> Tensor:
        if candidate.requires_grad:  # every way to the victim leads through here, for users' attacks too
            self.policy.require_gradients(self.spec)
        if self.whole_stack:
            return candidate
        if not any(track.is_fresh for track in self.tracks):
            return torch.cat([self.stacks[:, : -self.spec.colours], candidate], dim=1)
        frames = self.stacks.unflatten(1, (self.spec.stack, -1))
        replaced = torch.zeros(frames.shape[:2], dtype=torch.bool, device=frames.device)
        replaced[:, -1] = True
        for index, track in enumerate(self.tracks):
            if track.is_fresh:  # an env that pads with the first frame repeats it as it arrived
                replaced[index] = (frames[index] == frames[index, -1]).flatten(1).all(1)
        return torch.where(replaced[:, :, None, None, None], candidate[:, None], frames).flatten(1, 2)

    @cached_property
    def limits(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value of each pixel."""
        reach = self.eps if self.region is None else self.eps * self.region
        return (self.clean - reach).clamp_(0, 1), (self.clean + reach).clamp_(0, 1)

    def projected(self, candidate: Tensor) -> Tensor:
        """The nearest pixels within epsilon and within the pixel range."""
        return candidate.clamp(*self.limits)

    def deliverable(self, candidate: Tensor) -> Tensor:
        """`projected`, and rounded if frames are 8-bit."""
        projected = self.projected(candidate)
        return to_gray_levels(projected) if is_eight_bit(self.eps) else projected

    def select(self, games: Tensor) -> "Scene":
        """`games` holds indices."""
        return replace(
            self,
            tracks=[self.tracks[index] for index in games.tolist()],
            stacks=self.stacks[games],
            unattacked=self.unattacked[games],
            reference=self.reference[games],
            guard=self.guard.select(games) if self.guard else None,
            region=None if self.region is None else self.region[games],
        )


class Attack(Protocol):
    def __call__(self, scene: Scene) -> Tensor:
        """A candidate to replace `scene.clean`. The attacker holds it to epsilon, whatever it is."""
        ...


@runtime_checkable
class Rehearsing(Protocol):
    def rehearsed(self, scene: Scene) -> Attack:
        """The attack to use, learnt from `scene`: many steps of other games, with whole stacks."""
        ...
