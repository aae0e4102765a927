"""An attack, with its bound, its surface and its schedule."""

from typing import Any

import torch
from torch import Tensor

from visual_foresight.attacks.epsilon import is_eight_bit, parse_epsilon
from visual_foresight.attacks.scene import Attack, GuardView, Scene, Track
from visual_foresight.attacks.table import build_attack, describe_attack
from visual_foresight.errors import SettingError, require_between, require_positive, unknown
from visual_foresight.frames import Spec, pushed
from visual_foresight.policies.policy import Policy

SURFACES = ("sensor", "stack")


class Attacker:
    """Sits between the env and whatever acts on it.

    `attack` is a name, with its `settings`, or an `Attack` of your own. Each step is attacked with chance `ratio`.
    With `burst`, that many quiet steps and that many attacked steps take turns.
    On the `sensor` surface a frame is perturbed once, on arrival; on `stack`, the whole stack afresh at each step.
    An `aware` attacker knows the guard's weights, threshold and state, and attacks through it.
    """

    def __init__(
        self,
        attack: str | Attack,
        eps: str | float = "1/255",
        *,
        ratio: float = 1.0,
        burst: int | None = None,
        surface: str = "sensor",
        aware: bool = False,
        **settings: Any,
    ) -> None:
        require_between("ratio", ratio, 0, 1)
        require_positive("burst", burst)
        if surface not in SURFACES:
            raise unknown("surface", surface, SURFACES)
        if settings and not isinstance(attack, str):
            raise SettingError(f"Settings ({', '.join(settings)}) go with an attack's name, not with an instance.")
        self.attack = build_attack(attack, settings) if isinstance(attack, str) else attack
        self.eps, self.ratio, self.burst, self.surface = parse_epsilon(eps), ratio, burst, surface
        self.aware = aware

    def describe(self) -> dict[str, Any]:
        frames = "8-bit" if is_eight_bit(self.eps) else "float"
        schedule = {"ratio": self.ratio, "burst": self.burst, "aware": self.aware}
        return describe_attack(self.attack) | {"eps": self.eps, "frames": frames, "surface": self.surface} | schedule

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
        stacks = clean.clone() if self.surface == "stack" else _with_older_frames(tracks, clean, spec.colours)
        attacked = torch.tensor([self._due(track) for track in tracks], device=clean.device)
        if attacked.any():
            games = attacked.nonzero()[:, 0]
            known = guard if self.aware else None
            scene = Scene(policy, spec, self.eps, tracks, stacks, reference, self.surface == "stack", known).select(
                games
            )
            stacks[games] = scene.stacks_with(self._held_to_bound(scene))
        for track, stack in zip(tracks, stacks, strict=True):
            track.step, track.delivered = track.step + 1, stack
        return stacks, attacked

    def _due(self, track: Track) -> bool:
        in_burst = self.burst is None or track.step // self.burst % 2 == 1
        return track.rng.random() < self.ratio and in_burst and self.eps > 0

    def _held_to_bound(self, scene: Scene) -> Tensor:
        clean = scene.clean.clone()
        candidate = self.attack(scene).detach().clone()
        scene.clean.copy_(clean)  # an attack that works in place must not move the centre of its own bound
        if candidate.shape != clean.shape:
            raise SettingError(f"The attack returned shape {tuple(candidate.shape)}, not {tuple(clean.shape)}.")
        if candidate.isnan().any():
            raise SettingError("The attack returned NaN pixels. Check that the policy's outputs are finite.")
        return scene.deliverable(candidate)


def _with_older_frames(tracks: list[Track], clean: Tensor, colours: int) -> Tensor:
    """Each game's newest clean frame, after the older ones as they were delivered."""
    return torch.cat(
        [
            stack if track.delivered is None else pushed(track.delivered[None], stack[:, -colours:])
            for track, stack in zip(tracks, clean.split(1), strict=True)
        ]
    )
