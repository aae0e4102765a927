"""What the wrappers do to a batch of observations, whatever kind of env it came from."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.context import AttackState, DefenceView, Fittable
from visual_foresight.attacks.epsilon import is_eight_bit
from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import SettingError
from visual_foresight.core.frames import Array
from visual_foresight.core.protocols import NO_DEFENCE
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.guard import BatchedGuard, Guard
from visual_foresight.policies.policy import Policy


class Transform(Protocol):
    def __call__(self, observations: Array, first: Array, executed: Array | None) -> tuple[Array, dict[str, Array]]:
        """The observations to pass on, and entries for `info`, with one row for each env."""
        ...


class GuardTransform:
    def __init__(self, guard: Guard, spec: Spec, envs: int) -> None:
        guard.file.spec.require_same("guard", spec, "env")
        self._guard = BatchedGuard(replace(guard.core, spec=spec), envs, guard.runtime)

    def __call__(self, observations: Array, first: Array, executed: Array | None) -> tuple[Array, dict[str, Array]]:
        decided = self._guard.step(observations, first=first, executed=executed)
        return decided.observation, {"alarm": decided.alarm, "incident": decided.incident, "guard_score": decided.score}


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
        if attacker.aware and not guard:
            raise SettingError("A guard-aware attack needs a guard.")
        if guard:
            guard.require_fits(policy, spec, {})
        self._attacker, self._policy, self._spec = attacker, policy.fitted_to(spec, "env"), spec
        self._states = [AttackState(rng) for rng in np.random.default_rng(seed).spawn(envs)]
        self._defence = guard.core if guard and attacker.aware else NO_DEFENCE
        self._state = self._defence.initial_state(envs)
        policy.require_stateless("a wrapper")

    @default_modes()
    @torch.no_grad()
    def __call__(self, observations: Array, first: Array, executed: Array | None) -> tuple[Array, dict[str, Array]]:
        policy, defence = self._policy, self._defence
        self._states = [AttackState(each.rng) if new else each for each, new in zip(self._states, first, strict=True)]
        last = self._spec.no_actions(len(first), policy.device)
        last = last if executed is None else policy.meaning.in_range(torch.as_tensor(executed).to(last))
        state = defence.restart(self._state, torch.as_tensor(first, device=policy.device))
        view = DefenceView(defence, defence.prepare(state, last))
        clean = self._spec.to_batch(np.asarray(observations), policy.device)
        reference = policy.logits(policy(clean))
        delivered, attacked = self._attacker.deliver(policy, self._spec, self._states, clean, reference, view)
        self._state = view.respond(delivered).state
        return self._spec.from_batch(delivered, eight_bit=True), {"attacked": attacked.cpu().numpy()}
