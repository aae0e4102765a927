"""An attack, with its bound, its surface and its schedule."""

import bisect
import copy
from typing import Any

import torch
from torch import Tensor

from visual_foresight.attacks.epsilon import is_eight_bit, parse_epsilon
from visual_foresight.attacks.scene import Attack, GuardView, Rehearsing, Scene, Track
from visual_foresight.attacks.table import FAULTS, THROUGH_A_GUARD, UNBOUNDED, build_attack, describe_attack
from visual_foresight.errors import SettingError, require_between, require_positive, unknown
from visual_foresight.frames import pushed
from visual_foresight.policies.policy import Policy
from visual_foresight.spec import Spec

SURFACES = ("sensor", "stack")
TIMINGS = ("random", "strategic")
DEFAULT_EPS = "1/255"


class Attacker:
    """Sits between the env and whatever acts on it.

    `attack` is a name, with its `settings`, or an `Attack` of your own. `eps` is 1/255 unless given.
    A share `ratio` of the steps is attacked: by chance, or with "strategic" `timing`, where the policy cares most.
    With `burst`, that many quiet steps and that many attacked steps take turns.
    On the `sensor` surface a frame is perturbed once, on arrival; on `stack`, the whole stack afresh at each step.
    An `aware` attacker knows the guard's weights, threshold and state, and attacks through it.
    """

    def __init__(
        self,
        attack: str | Attack,
        eps: str | float | None = None,
        *,
        ratio: float = 1.0,
        timing: str = "random",
        burst: int | None = None,
        surface: str = "sensor",
        aware: bool = False,
        **settings: Any,
    ) -> None:
        require_between("ratio", ratio, 0, 1)
        require_positive("burst", burst)
        for what, name, known in (("surface", surface, SURFACES), ("timing", timing, TIMINGS)):
            if name not in known:
                raise unknown(what, name, known)
        if settings and not isinstance(attack, str):
            raise SettingError(f"Settings ({', '.join(settings)}) go with an attack's name, not with an instance.")
        self.attack = build_attack(attack, settings) if isinstance(attack, str) else attack
        self._described, kind = describe_attack(self.attack), type(self.attack)
        self.bounded = kind not in UNBOUNDED
        if not self.bounded and eps is not None:
            raise SettingError(f"No epsilon bounds {self._described['name']}. Leave it out.")
        if kind in FAULTS.values() and surface != "sensor":
            raise SettingError(f"{self._described['name']} is a fault of the sensor, so it has no other surface.")
        self.eps = parse_epsilon(DEFAULT_EPS if eps is None else eps) if self.bounded else 1.0
        self.ratio, self.timing, self.burst, self.surface = ratio, timing, burst, surface
        self.aware = aware or kind in THROUGH_A_GUARD

    def describe(self) -> dict[str, Any]:
        return self._described | {
            "eps": self.eps if self.bounded else None,
            "frames": "8-bit" if is_eight_bit(self.eps) else "float",
            "surface": self.surface,
            "ratio": self.ratio,
            "timing": self.timing,
            "burst": self.burst,
            "aware": self.aware,
        }

    def rehearsed(self, scene: Scene) -> "Attacker":
        """A copy whose attack has learnt from `scene`, if it is one that learns."""
        ready = copy.copy(self)
        if isinstance(self.attack, Rehearsing):
            ready.attack = self.attack.rehearsed(scene)
        return ready

    def deliver(
        self,
        policy: Policy,
        spec: Spec,
        tracks: list[Track],
        clean: Tensor,
        reference: Tensor,
        guard: GuardView | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The stacks that arrive in place of `clean`, and which games were attacked.

        `reference` holds the policy's logits on `clean`.
        """
        whole_stack = self.surface == "stack"
        stacks = clean.clone() if whole_stack else _with_older_frames(tracks, clean, spec.colours)
        stakes = policy.meaning.stakes(reference).tolist()
        due = [self._due(track, stake) for track, stake in zip(tracks, stakes, strict=True)]
        attacked = torch.tensor(due, device=clean.device)
        if any(due):
            games, known = attacked.nonzero()[:, 0], guard if self.aware else None
            scene = Scene(policy, spec, self.eps, tracks, stacks, clean, reference, whole_stack, known).select(games)
            stacks[games] = scene.stacks_with(self._held_to_bound(scene))
        for track, hit, seen, stack in zip(tracks, due, clean, stacks, strict=True):
            track.step, track.run, track.delivered = track.step + 1, (track.run + 1) * hit, stack
            track.is_fresh = False
            track.seen.append(seen[-spec.colours :].clone())
            track.sent.append(stack[-spec.colours :].clone())
        return stacks, attacked

    def _due(self, track: Track, stake: float) -> bool:
        rank = track.rng.random()
        if self.timing == "strategic":
            # The share of this game's steps so far at which more was at stake (Lin et al., IJCAI 2017).
            bisect.insort(track.stakes, stake)
            below, up_to = bisect.bisect_left(track.stakes, stake), bisect.bisect_right(track.stakes, stake)
            rank = (len(track.stakes) - up_to + rank * (up_to - below)) / len(track.stakes)
        in_burst = self.burst is None or track.step // self.burst % 2 == 1
        return rank < self.ratio and in_burst and self.eps > 0

    def _held_to_bound(self, scene: Scene) -> Tensor:
        # The attack gets a copy, so that working in place cannot move the centre of its bound.
        own = scene.select(torch.arange(len(scene.tracks), device=scene.clean.device))
        with torch.enable_grad():
            candidate = self.attack(own).detach()
        if candidate.shape != scene.clean.shape:
            raise SettingError(f"The attack returned shape {tuple(candidate.shape)}, not {tuple(scene.clean.shape)}.")
        if candidate.isnan().any():
            raise SettingError("The attack returned NaN pixels. Check that the policy's outputs are finite.")
        return scene.deliverable(candidate)


def _with_older_frames(tracks: list[Track], clean: Tensor, colours: int) -> Tensor:
    """Each game's newest clean frame, after the older ones as they were delivered."""
    return torch.cat(
        [
            stack if track.is_fresh or track.delivered is None else pushed(track.delivered[None], stack[:, -colours:])
            for track, stack in zip(tracks, clean.split(1), strict=True)
        ]
    )
