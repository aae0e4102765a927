"""What an attack is given: the pixels that it may change, and the victim's response to them."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from visual_foresight.attacks.epsilon import is_eight_bit
from visual_foresight.attacks.objectives import Objective, objective_for
from visual_foresight.attacks.threats import Threat
from visual_foresight.core.cameras import covered
from visual_foresight.core.frames import from_levels, to_gray_levels
from visual_foresight.core.observations import Others
from visual_foresight.core.protocols import NO_DEFENCE, Response, StagedDefence, State, map_rows
from visual_foresight.core.spec import DEEPEST_STACK, Spec
from visual_foresight.policies.policy import Policy

MOTION_LEVELS = 16  # a pixel that changed by more has moved; a noisy camera gives less
NOT_FITTED = "This attack must first be fitted on other episodes, which `evaluate` does."


class History:
    """The latest frames. Those of whole gray levels are kept as bytes, since a replay needs many."""

    def __init__(self) -> None:
        self._frames: deque[Tensor] = deque()

    def add(self, frame: Tensor, most: int) -> None:
        levels = (frame * 255).round() if most > DEEPEST_STACK else None
        self._frames.append(
            levels.byte() if levels is not None and torch.equal(from_levels(levels), frame) else frame.clone()
        )
        if len(self._frames) > most:
            self._frames.popleft()

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> Tensor:
        frame = self._frames[index]
        return frame if frame.is_floating_point() else from_levels(frame.float())


@dataclass(eq=False)
class AttackState:
    """The attacker's memory of one episode. Each has its own generator, so results do not depend on the batch."""

    rng: np.random.Generator
    step: int = 0
    is_fresh: bool = True  # this step starts a stack
    run: int = 0  # attacked steps in a row, before this one
    delivered: Tensor | None = None  # the last stack
    # The newest frames of earlier steps, as the env gave them and as they were delivered.
    seen: History = field(default_factory=History)
    sent: History = field(default_factory=History)
    action_gaps: list[float] = field(default_factory=list)  # sorted; for strategic timing
    wins: Counter[str] = field(default_factory=Counter)  # the steps at which each member of an ensemble did most harm
    notes: dict[str, Any] = field(default_factory=dict)  # what an attack carries from step to step


class DefenceView(NamedTuple):
    """A defence at one step, with all of its state."""

    defence: StagedDefence
    prepared: State
    others: Others = ()  # the entries of a Dict observation that are no images

    def respond(self, obs: Tensor) -> Response:
        return self.defence.respond(self.prepared, obs, self.others)

    def after(self, response: Response, action: Tensor) -> "DefenceView":
        return DefenceView(self.defence, self.defence.prepare(response.memory, action), self.others)

    def select(self, envs: Tensor) -> "DefenceView":
        return DefenceView(self.defence, *map_rows(lambda rows: rows[envs], (self.prepared, self.others)))


UNDEFENDED = DefenceView(NO_DEFENCE, ((),))


@dataclass(frozen=True, eq=False)
class AttackContext:
    """What an attack is called with. Every tensor has one row for each env that is attacked at this step.

    An attack reads `clean`, `eps` and `reference`, and tries candidates with `logits` or `gain`.

    Example:
        >>> def one_step(context):
        ...     pixels = context.clean.requires_grad_()
        ...     (gradient,) = torch.autograd.grad(context.gain("margin")(pixels).sum(), pixels)
        ...     return pixels + context.eps * gradient.sign()
        >>> vf.check_attack(one_step, "zoo:pong", "Pong")
    """

    policy: Policy
    spec: Spec
    eps: float
    states: list[AttackState]
    stacks: Tensor  # what arrives if nothing is changed now; older frames keep their earlier perturbations
    unattacked: Tensor  # the stacks as the env gave them
    reference: Tensor  # the policy's logits on `unattacked`
    whole_stack: bool  # if false, only the newest frame may change
    view: DefenceView = UNDEFENDED  # the real defence only if the attacker is aware of it
    region: Tensor | None = None  # the only pixels of `clean` that may change
    camera: str | None = None  # the only camera that may change
    threat: Threat = Threat()  # beside epsilon, which is 1 unless the threat is L-infinity  # noqa: RUF009

    @property
    def clean(self) -> Tensor:
        """The pixels that the attack may change. A candidate has their shape."""
        return self.stacks if self.whole_stack else self.stacks[:, -self.spec.colours :]

    def logits(self, candidate: Tensor) -> Tensor:
        """The policy's logits on `candidate`, through the defence if the attacker is aware of it."""
        return self.logits_of(self.respond(candidate))

    def logits_of(self, response: Response) -> Tensor:
        outputs = self.policy(response.observation) if response.outputs is None else response.outputs
        if self.policy.has_memory and not outputs.requires_grad and response.observation.requires_grad:
            outputs = outputs + 0 * response.observation.sum()  # it plays out a plan, so the gradient is truly zero
        return self.policy.logits(outputs)

    def gain(self, objective: str) -> Callable[[Tensor], Tensor]:
        """The named objective, as a function of the candidate."""
        return lambda candidate: self.gain_of(self.respond(candidate), objective)

    def gain_of(self, response: Response, objective: str) -> Tensor:
        """If the policy plays a chunk of actions for each look, the objective is averaged over all of them."""
        return self.averaged(response, objective_for(self.policy, objective))[0]

    def averaged(self, response: Response, *measures: Objective) -> list[Tensor]:
        """Each measure of the attacked and the clean logits, averaged over the actions of a chunk."""
        logits = self.logits_of(response)
        later = list(zip(self._plan(response.observation), self._clean_plan, strict=True)) if self._clean_plan else []
        return [sum(starmap(each, later), each(logits, self.reference)) / (1 + len(later)) for each in measures]

    @cached_property
    @torch.no_grad()
    def _clean_plan(self) -> list[Tensor]:
        return self._plan(self.unattacked) if self.policy.chunk(self.spec) > 1 else []

    def _plan(self, stacks: Tensor) -> list[Tensor]:
        """The logits of the steps after this one, for the length of a chunk."""
        state, plan = self.policy.step(stacks)[1], []
        for _ in range(self.policy.chunk(self.spec) - 1):
            outputs, state = self.policy(stacks, state)
            plan.append(self.policy.logits(outputs))
        return plan

    def respond(self, candidate: Tensor) -> Response:
        return self.view.respond(self.stacks_with(candidate))

    def motion(self) -> Tensor:
        """How much each pixel of `clean` changed since the frame before it."""
        depth = self.clean.shape[1] // self.spec.colours
        earlier = [
            torch.cat([state.seen[max(back, -len(state.seen))] for back in range(-depth, 0)]) if state.seen else clean
            for state, clean in zip(self.states, self.clean, strict=True)
        ]
        return (self.clean - torch.stack(earlier)).abs()

    @cached_property
    def moving_places(self) -> list[list[list[int]]]:
        """The row and column of each env's pixels that moved, or else of those in its `region`."""
        masks = self.motion() * 255 > MOTION_LEVELS if self.region is None else self.region
        return [each.any(0).nonzero().tolist() for each in masks]

    def random_corner(self) -> Tensor:
        """Every pixel moved by epsilon, up or down."""
        count = self.clean[0].numel()
        raw = np.stack([np.frombuffer(state.rng.bytes(count // 8 + 1), np.uint8) for state in self.states])
        up = torch.from_numpy(np.unpackbits(raw, axis=1, count=count)).to(self.clean).view(self.clean.shape)
        return torch.lerp(*self.limits, up)

    def stacks_with(self, candidate: Tensor) -> Tensor:
        if candidate.requires_grad:  # every way to the victim leads through here, for users' attacks too
            self.policy.require_gradients(self.spec)
        if (reached := covered(self.spec, self.camera, candidate.device)) is not None:
            candidate = torch.where(
                reached.repeat(1, candidate.shape[1] // self.spec.colours, 1, 1), candidate, self.clean
            )
        if self.whole_stack:
            return candidate
        if not any(state.is_fresh for state in self.states):
            return torch.cat([self.stacks[:, : -self.spec.colours], candidate], dim=1)
        frames = self.stacks.unflatten(1, (self.spec.stack, -1))
        replaced = torch.zeros(frames.shape[:2], dtype=torch.bool, device=frames.device)
        replaced[:, -1] = True
        for index, state in enumerate(self.states):
            if state.is_fresh:  # an env that pads with the first frame repeats it as it arrived
                replaced[index] = (frames[index] == frames[index, -1]).flatten(1).all(1)
        return torch.where(replaced[:, :, None, None, None], candidate[:, None], frames).flatten(1, 2)

    @cached_property
    def limits(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value of each pixel."""
        reach = self.eps if self.region is None else self.eps * self.region
        return (self.clean - reach).clamp_(0, 1), (self.clean + reach).clamp_(0, 1)

    def projected(self, candidate: Tensor) -> Tensor:
        """The nearest pixels within the threat and within the pixel range."""
        return self.threat.projected(self.clean, candidate.clamp(*self.limits), self.spec.colours)

    def stepped(self, candidate: Tensor, slope: Tensor, size: float) -> Tensor:
        """A projected step up `slope`, whose size is a share of the bound."""
        return self.projected(self.threat.stepped(self.clean, candidate, slope, size * self.eps, self.spec.colours))

    def deliverable(self, candidate: Tensor) -> Tensor:
        """Project `candidate` onto the bound, and round it if frames are 8-bit."""
        projected = self.projected(candidate)
        if not is_eight_bit(self.eps):
            return projected
        if self._fractions is None:
            return to_gray_levels(projected)
        return (to_gray_levels(projected - self._fractions) + self._fractions).clamp(0, 1)

    @cached_property
    def _fractions(self) -> Tensor | None:
        """What an env's float pixels hold beyond whole gray levels. The change is rounded, and they stay."""
        fractions = self.clean.detach() - to_gray_levels(self.clean.detach())
        return fractions if fractions.any() else None

    def select(self, envs: Tensor) -> "AttackContext":
        """The context of the envs with these indices."""
        return replace(
            self,
            states=[self.states[index] for index in envs.tolist()],
            stacks=self.stacks[envs],
            unattacked=self.unattacked[envs],
            reference=self.reference[envs],
            view=self.view.select(envs),
            policy=self.policy.with_rows(lambda rows: rows[envs]),
            region=None if self.region is None else self.region[envs],
        )


class Attack(Protocol):
    """Any callable of this form is an attack. It may declare two things as attributes.

    `threat` is "linf" (the default: epsilon bounds it), "patch" or "fault". `needs` lists what it cannot do without:
    "gradients" of the policy, or a defence's "memory", "score" or "predictor".

    Example:
        >>> def brighten(context):
        ...     return context.clean + context.eps
    """

    def __call__(self, context: AttackContext) -> Tensor:
        """Return new pixels for `context.clean`. The attacker then clips them to epsilon."""
        ...


@runtime_checkable
class Fittable(Protocol):
    def fit(self, context: AttackContext) -> Attack:
        """The attack to use, learnt from `context`: many steps of other episodes, with whole stacks."""
        ...
