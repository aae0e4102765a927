"""An attack, with its bound, its surface and its schedule."""

import bisect
import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from visual_foresight.attacks.context import UNDEFENDED, Attack, AttackContext, AttackState, DefenceView, Fittable
from visual_foresight.attacks.epsilon import is_eight_bit, parse_epsilon
from visual_foresight.attacks.placing import Place, sensitive_places, squares_at
from visual_foresight.attacks.table import ATTACKS, build_attack, describe_attack
from visual_foresight.attacks.threats import Threat, sized_threat
from visual_foresight.core.errors import SettingError, require_among, require_between, require_positive
from visual_foresight.core.frames import pushed
from visual_foresight.core.protocols import StagedDefence
from visual_foresight.core.spec import Spec
from visual_foresight.policies.policy import Policy

SURFACES = ("sensor", "stack")
TIMINGS = ("random", "strategic")
THREATS = ("linf", "l2", "l0", "patch", "fault")
NEEDS = ("gradients", "memory", "score", "predictor")
DEFAULT_EPS = "1/255"


class Attacker:
    """Sits between the env and whatever acts on it.

    Args:
        attack: A built-in attack's name, or an `Attack` of your own.
        eps: The largest change to a pixel, like "8/255" or 0.003. It is 1/255 unless given.
        threat: "linf" unless given. With "l2", `eps` is the length of a frame's change (1.0 unless given). With "l0",
            `size` pixels may change freely (30). With "patch", a square with sides of `size` pixels may (8).
        ratio: The share of steps that are attacked.
        timing: Which steps those are: "random", or "strategic" for those where the policy cares most.
        burst: This many quiet steps and this many attacked steps take turns.
        start: The steps of each episode before this one are left alone.
        surface: On "sensor" a frame is perturbed once, on arrival; on "stack", the whole stack afresh at each step.
        aware: The attacker knows the defence's weights and state, and attacks through it. `auto` always does.
        camera: The key of the one camera that is attacked, in a Dict observation. All are, unless it is given.
        **settings: The settings of a built-in attack, such as `steps` or `objective`.

    Example:
        >>> vf.Attacker("auto", "8/255").eps == 8 / 255
        True
        >>> vf.Attacker("auto", threat="l0", size=30).describe()["size"]
        30
    """

    places: list[Place]  # for a patch: episodes take them in turn, and the last one stays

    def __init__(
        self,
        attack: str | Attack,
        eps: str | float | None = None,
        *,
        threat: str | None = None,
        ratio: float = 1.0,
        timing: str = "random",
        burst: int | None = None,
        start: int = 0,
        surface: str = "sensor",
        aware: bool = False,
        camera: str | None = None,
        **settings: Any,
    ) -> None:
        require_between("ratio", ratio, 0, 1)
        require_positive("burst", burst)
        require_between("start", start, 0, 10**9)
        require_among("surface", surface, SURFACES)
        require_among("timing", timing, TIMINGS)
        declared = getattr(ATTACKS.get(attack.lower()) if isinstance(attack, str) else attack, "threat", "linf")
        self.threat: str = threat or declared
        require_among("threat", self.threat, THREATS)
        if declared != self.threat and (declared != "linf" or self.threat == "fault"):
            raise SettingError(f"This attack's threat is {declared}, so it cannot be {threat}.")
        self.bound, self.places = Threat(), []
        if self.threat in ("l2", "l0") or declared != self.threat:  # an attack that declares a patch places it itself
            if eps is not None and "size" in settings:
                raise SettingError("Give the threat's size once, as eps or as size.")
            self.bound, eps = sized_threat(self.threat, settings.pop("size", eps)), None
        if settings and not isinstance(attack, str):
            raise SettingError(f"Settings ({', '.join(settings)}) go with an attack's name, not with an instance.")
        self.attack = build_attack(attack, settings) if isinstance(attack, str) else attack
        if isinstance(self.attack, type) or not callable(self.attack):
            raise SettingError(f"An attack is a name, a function or a callable object, not {self.attack!r}.")
        self._described = describe_attack(self.attack)
        self.needs: tuple[str, ...] = tuple(getattr(self.attack, "needs", ()))
        for need in sorted(self.needs):
            require_among("need", need, NEEDS)
        self.bounded = self.threat == "linf"
        if not self.bounded and eps is not None:
            raise SettingError(f"No epsilon bounds {self._described['name']}. Leave it out.")
        if self.threat == "fault" and surface != "sensor":
            raise SettingError(f"{self._described['name']} is a fault of the sensor, so it has no other surface.")
        self.eps = parse_epsilon(DEFAULT_EPS if eps is None else eps) if self.bounded else 1.0
        self.ratio, self.timing, self.burst, self.surface, self.camera = ratio, timing, burst, surface, camera
        self.start = start
        takes_any = getattr(self.attack, "knows_defence", False)  # it attacks through whichever there is, or none
        self.aware = aware or takes_any or bool(set(self.needs) - {"gradients"})
        self.needs_defence = self.aware and not takes_any

    def lacks(self, policy: Policy, spec: Spec, defence: StagedDefence) -> list[str]:
        """List what the attack needs but this policy and defence do not give."""
        given = [*defence.offers, *["gradients"] * policy.runs_in_torch(spec)] if self.needs else []
        return [each for each in self.needs if each not in given]

    def describe(self) -> dict[str, Any]:
        return self._described | {
            "threat": self.threat,
            "eps": self.eps if self.bounded else None,
            **({"size": self.bound.size} if self.bound.size else {}),
            **({"place": list(self.places[0])} if self.places else {}),
            "frames": "8-bit" if is_eight_bit(self.eps) else "float",
            "surface": self.surface,
            "ratio": self.ratio,
            "timing": self.timing,
            "burst": self.burst,
            **({"start": self.start} if self.start else {}),
            "aware": self.aware,
            "camera": self.camera,
        }

    def fit(self, context: AttackContext) -> "Attacker":
        """Return a copy whose attack is fitted on `context`, if that attack needs fitting."""
        ready = copy.copy(self)
        if isinstance(self.attack, Fittable):
            ready.attack = self.attack.fit(self._placed(replace(context, camera=self.camera, threat=self.bound)))
        return ready

    def deliver(
        self,
        policy: Policy,
        spec: Spec,
        states: list[AttackState],
        clean: Tensor,
        reference: Tensor,
        view: DefenceView = UNDEFENDED,
    ) -> tuple[Tensor, Tensor]:
        """The stacks that arrive in place of `clean`, and which envs were attacked.

        `reference` holds the policy's logits on `clean`.
        """
        whole_stack = self.surface == "stack"
        stacks = clean.clone() if whole_stack else _with_older_frames(states, clean, spec.colours)
        action_gaps = policy.meaning.action_gaps(reference).tolist()
        due = [self._due(state, action_gap) for state, action_gap in zip(states, action_gaps, strict=True)]
        attacked = torch.tensor(due, device=clean.device)
        if any(due):
            envs, known = attacked.nonzero()[:, 0], view if self.aware else UNDEFENDED
            all_envs = AttackContext(policy, spec, self.eps, states, stacks, clean, reference, whole_stack, known)
            context = self._placed(replace(all_envs, camera=self.camera, threat=self.bound).select(envs))
            stacks[envs] = context.stacks_with(self._held_to_bound(context))
        for state, hit, seen, stack in zip(states, due, clean, stacks, strict=True):
            state.step, state.run, state.delivered = state.step + 1, (state.run + 1) * hit, stack
            state.is_fresh = False
            for frames, newest in ((state.seen, seen), (state.sent, stack)):
                frames.add(newest[-spec.colours :], max(spec.stack, getattr(self.attack, "remembers", 0)))
        return stacks, attacked

    def _placed(self, context: AttackContext) -> AttackContext:
        """A patch that has no place yet goes where the policy is most sensitive at an episode's first attacked step."""
        if self.bound.name != "patch":
            return context
        size = int(self.bound.size)
        for env, state in enumerate(context.states):
            if "place" not in state.notes:
                places = self.places or sensitive_places(
                    context.select(context.clean.new_tensor([env]).long()), size, 1
                )
                state.notes["place"] = places.pop(0) if len(places) > 1 else places[0]
        return replace(
            context, region=squares_at([state.notes["place"] for state in context.states], size, context.clean)
        )

    def _due(self, state: AttackState, action_gap: float) -> bool:
        rank = state.rng.random()
        if self.timing == "strategic":
            # The share of this episode's steps so far that had a larger action gap (Lin et al., IJCAI 2017).
            gaps = state.action_gaps
            bisect.insort(gaps, action_gap)
            below, up_to = bisect.bisect_left(gaps, action_gap), bisect.bisect_right(gaps, action_gap)
            rank = (len(gaps) - up_to + rank * (up_to - below)) / len(gaps)
        in_burst = self.burst is None or state.step // self.burst % 2 == 1
        return rank < self.ratio and in_burst and state.step >= self.start and self.eps > 0

    def _held_to_bound(self, context: AttackContext) -> Tensor:
        # The attack gets a copy, so that working in place cannot move the centre of its bound.
        own = context.select(torch.arange(len(context.states), device=context.clean.device))
        with torch.enable_grad():
            candidate = self.attack(own)
        if not isinstance(candidate, Tensor):
            raise SettingError(f"The attack returned a {type(candidate).__name__}, not a tensor like `context.clean`.")
        if candidate.shape != context.clean.shape:
            raise SettingError(f"The attack returned shape {tuple(candidate.shape)}, not {tuple(context.clean.shape)}.")
        if candidate.isnan().any():
            raise SettingError("The attack returned NaN pixels. Check that the policy's outputs are finite.")
        return context.deliverable(candidate.detach().to(context.clean))


def _with_older_frames(states: list[AttackState], clean: Tensor, colours: int) -> Tensor:
    """Each env's newest clean frame, after the older ones as they were delivered."""
    return torch.cat(
        [
            stack if state.is_fresh or state.delivered is None else pushed(state.delivered[None], stack[:, -colours:])
            for state, stack in zip(states, clean.split(1), strict=True)
        ]
    )
