"""How `fit` shares its minutes or steps among its parts, by what the env and the guard cost here."""

import math

from visual_foresight.core.progress import Budget
from visual_foresight.core.scaling import reduction_for
from visual_foresight.defences.foresight.core import Core
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import sanity_check
from visual_foresight.evaluation.pace import env_seconds, step_seconds
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.rollout import STEP_CAP
from visual_foresight.fitting import threat_screening, verdict
from visual_foresight.policies.policy import Policy

USEFUL_STEPS = 60_000
# For a budget in steps, these count for each recorded step.
UPDATES, CALIBRATION_STEPS, HELD_OUT_STEPS, TRIAL_STEPS = 1 / 16, 1 / 3, 1 / 6, 1 / 40
FEWEST_HELD_OUT, MOST_HELD_OUT = 700, 20_000
HELD_OUT_BYTES = 1_000_000_000  # the policy needs these frames at their full size
# For a budget in minutes.
SANITY_CHECK_SHARE, LEARNING_SHARE = 0.04, 0.54  # learning is recording and training
EVEN_RECORDING, MOST_RECORDING = 0.27, 0.6  # of learning: where a step costs as much as its updates, and at most
HELD_OUT_SHARE, CALIBRATION_SHARE, THREAT_SHARE = 0.5, 0.7, 0.55  # of what is left at the time
SPARE_SHARE, SPARE_SECONDS, SPARE_STEPS = 0.02, 2.0, 10  # for the last steps of the env, and the wrapping up
UPDATE_SECONDS_A_PIXEL, LEAST_UPDATE_SECONDS = 0.09 / 84**2, 0.01  # rough, on one core
ENV_STEPS_PER_HELD_OUT, GUARD_STEPS_PER_HELD_OUT = 3, 2.5  # it is recorded, played twice and replayed, in small batches
SANITY_CHECK_STEPS_A_MINUTE, MOST_SANITY_CHECK_STEPS = 150, 3000


class FitBudget:
    """The budgets of `fit`'s parts. With `steps`, no clock is read, so the same seed gives the same guard."""

    def __init__(self, minutes: float, steps: int | None) -> None:
        self._total = Budget(minutes=minutes) if steps is None else Budget(steps)
        self.played_steps = MOST_HELD_OUT  # of the held-out ones, with and without the guard
        self._steps, self._seconds = steps, 60 * minutes
        self._env_step = self._guard_step = self._recording_share = self._least_left = 0.0

    def time_env(self, pool: EnvPool, policy: Policy) -> None:
        """A slow env gets more of the time, since updates are of no use without frames."""
        if self._steps:
            return
        self._env_step = env_seconds(pool, policy)
        if not isinstance(pool, PlaybackPool):
            pixels = math.prod(pool.spec.frame_shape[1:]) / reduction_for(pool.spec) ** 2
            update = max(LEAST_UPDATE_SECONDS, UPDATE_SECONDS_A_PIXEL * pixels)
            self._recording_share = min(MOST_RECORDING, EVEN_RECORDING * math.cbrt(self._env_step / (UPDATES * update)))

    @property
    def sanity_check_steps(self) -> int:
        if self._steps:
            return min(MOST_SANITY_CHECK_STEPS, self._scaled(TRIAL_STEPS))
        affordable = self._seconds * SANITY_CHECK_SHARE / (2 * sanity_check.EPISODES * self._env_step)
        return min(MOST_SANITY_CHECK_STEPS, 1 + int(min(affordable, self._seconds / 60 * SANITY_CHECK_STEPS_A_MINUTE)))

    def recording(self) -> Budget:
        return self._part(1, self._seconds * LEARNING_SHARE * self._recording_share)

    def training(self) -> Budget:
        return self._part(UPDATES, self._seconds * LEARNING_SHARE * (1 - self._recording_share))

    def held_out(self, core: Core) -> Budget:
        most = min(MOST_HELD_OUT, max(FEWEST_HELD_OUT, HELD_OUT_BYTES // math.prod(core.spec.frame_shape)))
        if self._steps:
            return Budget(min(most, max(FEWEST_HELD_OUT, self._scaled(HELD_OUT_STEPS))))
        self._guard_step, self._least_left = step_seconds(core), self._left() * (1 - HELD_OUT_SHARE)
        cost = ENV_STEPS_PER_HELD_OUT * self._env_step + GUARD_STEPS_PER_HELD_OUT * self._guard_step
        seconds = self._left() * HELD_OUT_SHARE
        self.played_steps = max(2, min(most, int(seconds / cost)))
        # In a slow env, enough steps to judge by matter more than playing them all again.
        return Budget(max(self.played_steps, min(FEWEST_HELD_OUT, int(0.8 * seconds / (cost - 2 * self._env_step)))))

    def has_time_to_choose(self) -> bool:
        """Trying one more restoration is worth some of calibration's time."""
        return bool(self._steps) or self._left() > self._least_left

    def calibration(self, held_out_steps: int) -> Budget:
        replaying = held_out_steps * self._guard_step
        return self._part(CALIBRATION_STEPS, max(self._left() - replaying, self._left() / 3) * CALIBRATION_SHARE)

    def threat_steps(self, guard: Guard) -> int:
        if self._steps:
            return self._scaled(TRIAL_STEPS / 8)
        return int(self._left() * THREAT_SHARE / (threat_screening.GUARD_STEPS_PER_STEP * step_seconds(guard.core)))

    def verdict_steps(self, guard: Guard) -> int:
        steps = self._scaled(TRIAL_STEPS) if self._steps else verdict.steps_within(guard, self._left(), self._env_step)
        return min(STEP_CAP, steps)

    def advice(self, from_log: bool, reuses_predictor: bool) -> str:
        """What would give a stronger guard."""
        if self._steps:
            larger = f"--steps {max(USEFUL_STEPS, 3 * self._steps)}"
        else:
            recorded = self._seconds * LEARNING_SHARE * self._recording_share / self._env_step
            factor = 3 if from_log or reuses_predictor else max(3, USEFUL_STEPS / recorded)
            larger = f"--minutes {max(10, math.ceil(factor * self._seconds / 60))}"
        more = " and a longer log" * from_log + ", or without --predictor" * reuses_predictor
        return f"Try again with {larger}{more}: a useful guard usually takes {USEFUL_STEPS:,} recorded steps."

    def _part(self, per_step: float, seconds: float) -> Budget:
        return Budget(self._scaled(per_step)) if self._steps else Budget(minutes=seconds / 60)

    def _scaled(self, per_step: float) -> int:
        return max(1, round((self._steps or 0) * per_step))

    def _left(self) -> float:
        spare = SPARE_SHARE * self._seconds + SPARE_SECONDS + SPARE_STEPS * self._env_step
        return max(SPARE_SHARE * self._seconds, self._seconds - self._total.seconds - spare)
