"""Everything that a guard file holds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.errors import MismatchError
from visual_foresight.core.files import Header, StrPath, load_tensors, prefixed, reading, save_tensors, under
from visual_foresight.core.spec import Bounds, Spec
from visual_foresight.defences.foresight.presets import Preset
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.base import Predictor
from visual_foresight.predictors.stored import pack_predictor, unpack_predictor

PROBES = 6
TOLERANCE = 0.02  # of the widest gap between two actions
WIDEST_GAP = 20.0  # beyond this, probabilities underflow and no longer match their logits


class Probes(NamedTuple):
    """A few observations and the policy's answers to them, by which a guard recognises its policy."""

    stacks: Tensor  # uint8
    gaps: Tensor  # each action's logit, less the best one's; or a continuous action, as shares of its range

    @classmethod
    def of(cls, policy: Policy, stacks: Tensor) -> "Probes":
        """Keep those of `stacks` that the policy answers most differently."""
        gaps = _gaps(policy, stacks)
        kept = [int(gaps.norm(dim=1).argmax())]
        while len(kept) < PROBES:
            kept.append(int(torch.cdist(gaps, gaps[kept]).amin(1).argmax()))
        return cls(stacks[kept], gaps[kept])

    def require_match(self, policy: Policy) -> None:
        difference = (_gaps(policy, self.stacks) - self.gaps).abs().max()
        if not difference <= TOLERANCE * self.gaps.abs().max() + 1e-5:
            raise MismatchError(
                "This guard was calibrated for another policy. Fit it again, with no training: "
                "`foresight fit --predictor GUARD --policy P --env E --out NEW`, "
                "or `vf.fit(policy, env, predictor=GUARD)`."
            )


@torch.no_grad()
def _gaps(policy: Policy, stacks: Tensor) -> Tensor:
    logits = policy.logits(policy(stacks.to(policy.device) / 255)).cpu()
    if policy.output == "actions":
        return logits
    return (logits - logits.amax(1, keepdim=True)).clamp_min(-WIDEST_GAP)


@dataclass(frozen=True, eq=False)
class GuardFile:
    spec: Spec
    predictor: Predictor
    presets: dict[str, Preset]
    probes: Probes
    policy: Header  # its source and kind of output, which is None if the guard was fitted without one
    env: Header  # the game and preprocessing that it was calibrated on
    training: Header  # of the predictor
    verdict: Header | None = None  # from `fit`

    @property
    def has_policy(self) -> bool:
        return self.policy.get("output") is not None

    def spec_with(self, bounds: Bounds | None) -> Spec:
        """With no policy, the action range may be only what a log showed, so that of an env or a policy replaces it."""
        is_open = not self.has_policy and bounds and len(bounds) == len(self.spec.bounds or ())
        return replace(self.spec, bounds=bounds) if is_open else self.spec

    def require_same(self, spec: Spec, owner: str) -> None:
        self.spec_with(spec.bounds).require_same("guard", spec, owner)

    def require_made_for(self, policy: Policy) -> None:
        """A guard that was fitted without a policy serves any."""
        if self.has_policy:
            self.probes.require_match(policy.fitted_to(self.spec, "guard"))

    def save(self, path: StrPath) -> None:
        header, tensors = pack_predictor(self.predictor, self.spec)
        presets = {name: preset.to_header() for name, preset in self.presets.items()}
        for name, preset in self.presets.items():
            tensors |= prefixed(f"camera.{name}", preset.norms.to_tensors() if preset.norms else {})
        header |= {"presets": presets, "policy": self.policy, "env": self.env, "training": self.training}
        save_tensors(
            path, "guard", header | {"verdict": self.verdict}, tensors | prefixed("probes", self.probes._asdict())
        )

    @classmethod
    def load(cls, path: StrPath) -> "GuardFile":
        header, tensors = load_tensors(path, "guard")
        with reading(path):
            predictor, spec = unpack_predictor(header, tensors)
            presets = {
                name: Preset.from_header(preset, under(f"camera.{name}", tensors), spec)
                for name, preset in header["presets"].items()
            }
            probes = Probes(**under("probes", tensors))
            if probes.stacks.shape[1:] != spec.stack_shape or probes.gaps.shape != (len(probes.stacks), spec.actions):
                raise ValueError("its probes do not fit its spec")
            policy, env, training = (dict(header[name]) for name in ("policy", "env", "training"))
            predictor.eval().requires_grad_(False)
            return cls(spec, predictor, presets, probes, policy, env, training, header["verdict"])


def require_same_game(owner: str, made_for: Header, env: Header) -> None:
    """Raise if the Atari games differ. Many share a shape and an action count, so the spec cannot tell."""
    if "game" in made_for and "game" in env and made_for["game"] != env["game"]:
        raise MismatchError(f"The {owner} was made for {made_for['game']}, not {env['game']}. Run `foresight fit`.")
