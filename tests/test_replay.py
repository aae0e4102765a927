import numpy as np
import pytest

from visual_foresight.paper.agents.exploration import HeldRandomActions
from visual_foresight.paper.agents.replay import Replay

GAME_STEPS = 10


def filled(folder, first, last):
    """Step t shows the number t, earns t, and takes the action t % 7. A game lasts ten steps."""
    replay = Replay(folder, capacity=64, envs=1, stack_shape=(4, 2, 2), horizon=3)
    for t in range(first, last):
        frame, age = np.full((1, 2, 2), t), np.array([t % GAME_STEPS])
        replay.add(frame, age, np.array([t % 7]), np.array([t]), age == GAME_STEPS - 1)
    return replay


def test_stacks_and_returns_stay_within_a_game_after_the_ring_wraps(tmp_path):
    batch = filled(tmp_path, 0, 150).sample(500, n_step=3, gamma=0.5, rng=np.random.default_rng(0))
    assert set(batch.stacks[:, -1, 0, 0]) == set(range(150 - 64 + 3, 150 - 3))
    for _, stack, action, earned, discount, later, _ in zip(*batch, strict=True):
        t = int(stack[-1, 0, 0])
        start = t - t % GAME_STEPS
        assert stack[:, 0, 0].tolist() == [max(start, t - back) for back in (3, 2, 1, 0)]
        assert action == t % 7
        assert earned == sum((t + k) * 0.5**k for k in range(3) if t + k < start + GAME_STEPS)
        assert discount == (0.125 if t + 3 < start + GAME_STEPS else 0)
        assert later[-1, 0, 0] == t + 3


def test_it_outlasts_its_run_and_no_return_spans_two_runs(tmp_path):
    filled(tmp_path, 0, 15)
    batch = filled(tmp_path, 20, 30).sample(500, n_step=3, gamma=0.5, rng=np.random.default_rng(0))
    assert set(batch.stacks[:, -1, 0, 0]) == {*range(12), *range(20, 27)}


def test_large_errors_are_drawn_more_often(tmp_path):
    replay = filled(tmp_path, 0, 13)
    replay.prioritise(np.arange(10), np.array([81.0] + [1.0] * 9), exponent=0.5)
    slots = replay.sample(4000, n_step=1, gamma=0.5, rng=np.random.default_rng(0)).slots
    assert (slots == 0).mean() == pytest.approx(0.5, abs=0.03)


def test_random_actions_take_their_share_of_steps_and_are_held():
    explorer = HeldRandomActions(envs=200, actions=5, longest_hold=100, rng=np.random.default_rng(0))
    actions = np.array([explorer.override(np.full(200, -1), share=0.2) for _ in range(2000)])
    assert (actions >= 0).mean() == pytest.approx(0.2, abs=0.02)
    assert (actions[1:] == actions[:-1])[actions[1:] >= 0].mean() > 0.7
