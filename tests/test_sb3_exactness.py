"""A Stable-Baselines3 policy gives SB3's own outputs, or is refused with the cause."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import policies, torch_layers
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from test_policy_files import BATCH, Spaces, assert_same_outputs, model_of, rewrite
from torch import nn

import visual_foresight as vf


class Screen(Spaces):
    def __init__(self, low=0, high=255, dtype=np.uint8, shape=(4, 36, 36)):
        super().__init__(seen=gym.spaces.Box(low, high, shape, dtype))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Deeper(policies.ActorCriticCnnPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.extra = nn.Linear(512, 512)

    def _get_action_dist_from_latent(self, latent):
        return super()._get_action_dist_from_latent(self.extra(latent))


class ActorCriticCnnPolicy(policies.ActorCriticCnnPolicy):
    def _get_action_dist_from_latent(self, latent):
        return super()._get_action_dist_from_latent(-latent)


class NatureCNN(torch_layers.NatureCNN):
    def forward(self, observations):
        return super().forward(1 - observations)


class Dimming(DQNPolicy):
    def _predict(self, obs, deterministic=True):
        return super()._predict(obs * 0.9)


class Contrary(DQN):
    def predict(self, *args, **kwargs):
        return (super().predict(*args, **kwargs)[0] + 1) % 5, None


def altered(algorithm, name, layer, **settings):
    model = model_of(algorithm, **settings)
    model.policy.get_submodule(name).append(layer)
    return model


def saved(model, folder):
    model.save(folder / "model.zip")
    return folder / "model.zip"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: model_of(PPO, policy=Deeper), r"does not use \(extra.weight"),
        (lambda: model_of(PPO, policy=ActorCriticCnnPolicy), "custom policy class from test_sb3_exactness"),
        (lambda: model_of(PPO, features_extractor_class=NatureCNN), "custom feature extractor NatureCNN"),
        (lambda: altered(PPO, "mlp_extractor.policy_net", nn.LayerNorm(8), net_arch=[8]), "policy_net.2.weight"),
        (lambda: altered(PPO, "features_extractor.linear", nn.BatchNorm1d(512, affine=False)), "running_mean"),
        (lambda: altered(DQN, "q_net.q_net", nn.PReLU()), "q_net.q_net.1.weight"),
        (lambda: altered(QRDQN, "quantile_net.features_extractor.linear", nn.Linear(512, 512)), "linear.2.weight"),
    ],
)
def test_an_altered_network_is_refused_as_a_zip_and_exact_live(tmp_path, make, cause):
    model = make()
    model.policy.set_training_mode(False)
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(saved(model, tmp_path))
    assert_same_outputs(vf.load_policy(model), model)


@pytest.mark.parametrize(("algorithm", "policy"), [(DQN, Dimming), (Contrary, "CnnPolicy")])
def test_a_live_model_that_predicts_otherwise_than_its_network_is_refused(algorithm, policy):
    model = algorithm(policy, Screen(), buffer_size=1, device="cpu")
    model.policy.train()
    with pytest.raises(vf.ForesightError, match="custom predict"):
        vf.load_policy(model)
    assert model.policy.training


def test_a_compiled_policys_keys(tmp_path):
    path = saved(model := model_of(PPO), tmp_path)
    rewrite(path, lambda _, weights: {f"_orig_mod.{key}": value for key, value in weights.items()})
    assert_same_outputs(vf.load_policy(path), model)


UNDIVIDED = {"normalize_images": False}


@pytest.mark.parametrize(
    ("high", "dtype", "settings", "largest"),
    [
        (255, np.float32, UNDIVIDED, 255),
        (1, np.float32, UNDIVIDED, 1),
        (255, np.int64, UNDIVIDED, 255),
        (10, np.uint8, UNDIVIDED, 255),
        (10, np.uint8, {"features_extractor_kwargs": {"normalized_image": True}}, 255),
    ],
)
def test_pixels_are_given_on_the_scale_of_the_space(tmp_path, high, dtype, settings, largest):
    model = PPO("CnnPolicy", Screen(0, high, dtype), policy_kwargs=settings, device="cpu")
    right = model.policy.get_distribution(BATCH / 255 * largest).distribution.logits
    for source in (saved(model, tmp_path), model):
        torch.testing.assert_close(vf.load_policy(source)(BATCH / 255).log_softmax(1), right, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 2), (-np.inf, np.inf)])
def test_other_ranges_are_refused(tmp_path, low, high):
    model = PPO("CnnPolicy", Screen(low, high, np.float32), policy_kwargs=UNDIVIDED, device="cpu")
    for source in (saved(model, tmp_path), model):
        with pytest.raises(vf.ForesightError, match=f"float32 observations from {low} to {high}"):
            vf.load_policy(source)


def test_a_live_model_that_takes_channels_last():
    model = PPO("MlpPolicy", Screen(0, 1, np.float32, (36, 36, 4)), device="cpu")
    right = model.policy.get_distribution(BATCH.permute(0, 2, 3, 1) / 255).distribution.logits
    policy = vf.load_policy(model)
    torch.testing.assert_close(policy(BATCH / 255), right)
    assert policy.input_shape == (4, 36, 36)


@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_normalised_observations_are_refused(tmp_path, high, dtype):
    env = VecNormalize(DummyVecEnv([lambda: Screen(0, high, dtype)]))
    model = PPO("CnnPolicy", env, policy_kwargs=UNDIVIDED, device="cpu", n_steps=8, batch_size=8, n_epochs=1).learn(8)
    for source in (saved(model, tmp_path), model):
        with pytest.raises(vf.ForesightError, match="VecNormalize"):
            vf.load_policy(source)


def test_normalised_rewards_do_not_matter(tmp_path):
    model = PPO("CnnPolicy", VecNormalize(DummyVecEnv([Screen]), norm_obs=False)).learn(0)
    right = model.policy.cpu().get_distribution(BATCH).distribution.logits
    for source in (saved(model, tmp_path), model):
        torch.testing.assert_close(vf.load_policy(source, device="cpu")(BATCH / 255).log_softmax(1), right)


def test_a_dqn_that_has_played_on_floats_is_not_taken_for_normalised(tmp_path):
    model = DQN("CnnPolicy", Screen(0, 255, np.float32), buffer_size=4, policy_kwargs=UNDIVIDED, device="cpu").learn(4)
    torch.testing.assert_close(vf.load_policy(saved(model, tmp_path), device="cpu")(BATCH / 255), model.q_net(BATCH))
