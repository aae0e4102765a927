"""What the wrappers do to a batch of observations, whatever kind of env it came from."""

from typing import Any, Protocol

import numpy as np
import torch

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.context import AttackState, DefenceView, Fittable
from visual_foresight.attacks.epsilon import is_eight_bit
from visual_foresight.core.converter import Converter
from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import SettingError
from visual_foresight.core.frames import Array
from visual_foresight.core.protocols import NO_DEFENCE, State, restarted
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.policies.policy import Policy


class Transform(Protocol):
    def __call__(self, observations: Any, first: Array, executed: Array | None) -> tuple[Any, dict[str, Array]]:
        """The observations to pass on, and entries for `info`, with one row for each env."""
        ...


class GuardTransform:
    def __init__(self, guard: Guard, spec: Spec, envs: int) -> None:
        guard.file.require_same(spec, "env")
        self._guard = guard._serving(spec, envs)

    def __call__(self, observations: Any, first: Array, executed: Array | None) -> tuple[Any, dict[str, Array]]:
        decided = self._guard.step(observations, first=first, executed=executed)
        judged = {"alarm": decided.alarm, "incident": decided.incident, "guard_score": decided.score}
        sizes = np.array([each or {} for each in decided.size])  # Gymnasium cannot batch a dict with None
        named = {"cause": decided.cause, "cause_size": sizes, "cause_message": decided.message}
        return decided.observation, judged | named


class AttackTransform:
    """An aware attacker runs the guard's core on what it delivers, and so knows the state of the real one."""

    @default_modes()
    def __init__(
        self, attacker: Attacker, policy: Policy, guard: Guard | None, spec: Spec, envs: int, seed: int
    ) -> None:
        if not is_eight_bit(attacker.eps):
            raise SettingError(
                f"A wrapped env delivers bytes, so epsilon must be whole gray levels, not {attacker.eps}."
            )
        if isinstance(attacker.attack, Fittable):
            raise SettingError("This attack must first be learnt on other episodes, which only `evaluate` does.")
        if attacker.needs_defence and not guard:
            raise SettingError("A guard-aware attack needs a guard.")
        if guard:
            guard.require_fits(policy, spec, {})
        self._attacker, self._policy, self._spec = attacker, policy.fitted_to(spec, "env"), spec
        self._states = [AttackState(rng) for rng in np.random.default_rng(seed).spawn(envs)]
        self._converter = Converter(spec, envs, policy.device)
        # The policy's memory holds what a guard let through, so it is followed even if the attacker is unaware.
        is_followed = attacker.aware or policy.has_memory
        self._defence = guard.core.serving(spec, policy) if guard and is_followed else NO_DEFENCE
        self._carried = self._initial(envs)

    @default_modes()
    @torch.no_grad()
    def __call__(self, observations: Any, first: Array, executed: Array | None) -> tuple[Any, dict[str, Array]]:
        policy, defence, begins = self._policy, self._defence, torch.as_tensor(first, device=self._policy.device)
        self._states = [AttackState(each.rng) if new else each for each, new in zip(self._states, first, strict=True)]
        last = self._spec.no_actions(len(first), policy.device)
        last = last if executed is None else policy.meaning.in_range(torch.as_tensor(executed).to(last))
        state, memory, clean_memory = restarted(self._carried, self._initial(len(first)), begins)
        clean, others = self._converter.inward(observations, ~begins)
        view, acting = DefenceView(defence, defence.prepare(state, last), others), policy.at(memory, others)
        outputs, clean_memory = policy.at(clean_memory, others).step(clean)
        delivered, attacked = self._attacker.deliver(
            acting, self._spec, self._states, clean, policy.logits(outputs), view
        )
        response = view.respond(delivered)
        self._carried = response.state, acting.step(response.observation)[1] if policy.has_memory else (), clean_memory
        return self._converter.outward(delivered), {"attacked": attacked.cpu().numpy()}

    def _initial(self, envs: int) -> State:
        return self._defence.initial_state(envs), self._policy.initial_state(envs), self._policy.initial_state(envs)
