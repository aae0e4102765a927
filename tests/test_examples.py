import runpy

import gymnasium as gym
import pytest
import torch
from safetensors.torch import save_file
from support import ROOT, SAMPLES

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.evaluation.record import record
from visual_foresight.fitting.predictor import train_predictor

own_agent = runpy.run_path(ROOT / "examples/own_agent.py")
car_racing = runpy.run_path(ROOT / "examples/car_racing.py")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="other people's checkpoints are not in the repository")
@pytest.mark.parametrize("name", ["Pong_ppo", "Seaquest_ppo", "MsPacman_a2c"])
def test_other_peoples_actors_beat_random_play(name):
    policy = own_agent["load"](SAMPLES / f"atari/{name}.safetensors")
    played, random = (
        vf.evaluate(policy, name.split("_")[0], episodes=2, max_steps=300, explore=explore)["returns"]
        for explore in (0, 1)
    )
    assert min(played) > max(random)


@pytest.mark.slow
def test_the_own_agent_script_attacks_through_the_guard(tmp_path):
    weights = own_agent["Actor"](6).state_dict() | {"base.critic_linear.bias": torch.zeros(1)}
    save_file(weights, tmp_path / "actor.safetensors")
    policy = own_agent["load"](tmp_path / "actor.safetensors")
    guard = vf.calibrate(policy, "Pong", "zoo:pong", steps=100)
    for defence in (None, guard):
        attack = own_agent["under_attack"](policy, "Pong", defence, "8/255", max_steps=2)["attack"]
        assert (attack["aware"], attack["attacked_steps"]) == (defence is guard, 6)


def test_the_scripted_driver_follows_the_road():
    env = gym.make(car_racing["ENV"])
    env.reset(seed=0)
    assert sum(env.step(car_racing["scripted_action"](env.unwrapped))[1] for _ in range(300)) > 200


@pytest.mark.slow
def test_the_predictor_learns_under_a_moving_camera(tmp_path):
    def accelerate(frames):
        return torch.tensor([0.0, 0.2, 0.0]).expand(len(frames), -1)

    policy = vf.load_policy(accelerate, output="actions")
    recording = record(policy, car_racing["ENV"], tmp_path / "frames", Budget(1500), max_steps=150)
    errors = train_predictor(recording, tmp_path / "run", Budget(300))["held_out"]
    assert errors["mse"] < 0.8 * errors["copy_last_frame_mse"]


@pytest.mark.slow
def test_a_cloned_driver_can_be_fitted_a_guard(tmp_path):
    save_file(car_racing["clone"](rounds=2, steps=40, updates=5).state_dict(), tmp_path / "driver.safetensors")
    guard = vf.fit(car_racing["policy"](tmp_path / "driver.safetensors"), car_racing["ENV"], steps=200)
    env = gym.make(car_racing["ENV"])
    guard.reset()
    assert env.action_space.contains(guard.step(env.reset(seed=0)[0]).action)
