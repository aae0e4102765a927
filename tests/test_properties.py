"""What holds for any stream of frames: clean, noisy, lost or broken, over restarts and overridden actions."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Catch

import visual_foresight as vf

ENVS = 3
HAPPENINGS = st.sampled_from(["clean"] * 4 + ["restart", "noisy", "lost", "nan", "too bright"])
STREAMS = st.lists(
    st.lists(st.tuples(HAPPENINGS, st.integers(0, 2)), min_size=ENVS, max_size=ENVS), min_size=4, max_size=12
)
PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])
SEEDED = settings(derandomize=True, deadline=None, max_examples=15)


def played(stream, seed):
    """For each step: every env's observation, whether it starts an episode, and the action that led to it."""
    envs, rng = [Catch() for _ in range(ENVS)], np.random.default_rng(seed)
    for step, row in enumerate(stream):
        observations, first = [], [not step or happening == "restart" for happening, _ in row]
        for env, starts, (happening, action) in zip(envs, first, row, strict=True):
            obs = (env.reset(seed=int(rng.integers(99))) if starts else env.step(action))[0] / np.float32(255)
            if happening == "noisy":
                obs = (obs + rng.integers(-8, 9, obs.shape) / 255).clip(0, 1)
            obs[-1, 3, 3] = {"nan": np.nan, "too bright": 3}.get(happening, obs[-1, 3, 3])
            observations.append(None if happening == "lost" else obs)
        yield observations, first, [action for _, action in row]


@pytest.mark.slow
@PRESETS
@SEEDED
@given(stream=STREAMS, seed=st.integers(0, 99))
def test_batched_equals_single_and_every_action_is_valid(catch_guard, preset, stream, seed):
    singles = [vf.Guard(catch_guard.file, catch_guard.policy, preset) for _ in range(ENVS)]
    batched = singles[0].batched(ENVS)
    for observations, first, executed in played(stream, seed):
        together = batched.step(observations, first=first, executed=executed)
        for env, (guard, obs) in enumerate(zip(singles, observations, strict=True)):
            if first[env]:
                guard.reset()
            alone = guard.step(obs, executed=executed[env])
            assert (alone.action, alone.alarm) == (together.action[env], together.alarm[env])
            assert alone.incident == together.incident[env]
            assert alone.score == pytest.approx(together.score[env], rel=1e-3, abs=1e-3)
            assert alone.action in range(3)
            assert np.isfinite(alone.observation).all()
            assert (alone.score == np.inf) == (obs is None or not obs.max() <= 1)


@pytest.mark.slow
@PRESETS
@SEEDED
@given(stream=STREAMS, seed=st.integers(0, 99), threshold=st.floats(0.01, 100))
def test_a_guard_decides_the_same_after_saving_and_loading(
    catch_guard, tmp_path_factory, preset, stream, seed, threshold
):
    presets = {name: dataclasses.replace(each, threshold=threshold) for name, each in catch_guard.file.presets.items()}
    guard = vf.Guard(dataclasses.replace(catch_guard.file, presets=presets), catch_guard.policy, preset)
    guard.save(path := tmp_path_factory.mktemp("saved") / "guard")
    before, after = guard.batched(ENVS), vf.Guard.load(path, guard.policy, preset=preset).batched(ENVS)
    for observations, first, executed in played(stream, seed):
        decisions = (each.step(observations, first=first, executed=executed) for each in (before, after))
        np.testing.assert_equal(*map(dataclasses.asdict, decisions))


@PRESETS
def test_a_reused_buffer_changes_nothing(catch_guard, preset):
    """Neither the env's buffer, nor a decision that the caller scribbles on."""
    careful, careless = (vf.Guard(catch_guard.file, catch_guard.policy, preset) for _ in range(2))
    env, buffer = Catch(), np.empty((2, 18, 22), np.float32)
    obs, _ = env.reset(seed=0)
    for _ in range(10):
        buffer[:] = obs / np.float32(255)
        expected, decision = careful.step(buffer.copy()), careless.step(buffer)
        np.testing.assert_equal(dataclasses.asdict(decision), dataclasses.asdict(expected))
        for array in (buffer, decision.observation, decision.prediction, decision.outputs):
            array[:] = 1
        obs = env.step(expected.action)[0]
