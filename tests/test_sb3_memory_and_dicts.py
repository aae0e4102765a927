"""Stable-Baselines3's recurrent and multi-input policies give its own outputs, from a zip and live."""

import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import QRDQN, RecurrentPPO
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from test_policy_files import STEERING, rewrite
from torch import nn

import visual_foresight as vf
from visual_foresight.core.frames import to_unit
from visual_foresight.core.observations import as_others, network_input, row_of, split
from visual_foresight.envs.spaces import spec_of


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def in_order(**spaces):
    return gym.spaces.Dict(list(spaces.items()))


IMAGE, VECTOR = pixels(36, 36, 1), Box(np.float32([-1, -2, 0]), np.float32([1, 2, 3]))
PAIR = in_order(state=VECTOR, image=pixels(1, 36, 36))
# Not in alphabetical order, and with entries of equal width, so that a wrong order would run.
EVERYTHING = in_order(
    wrist=pixels(36, 40, 3),
    state=VECTOR,
    gear=Discrete(3),
    front=IMAGE,
    dials=MultiDiscrete([2, 4]),
    lstm=MultiBinary(3),
    lamps=MultiBinary([2, 2]),
    count=Box(0, 5, (2,), np.int32),
    angle=Box(-1, 1, (1,), np.float64),
)
# sb3-contrib cannot build an LSTM on a MultiDiscrete entry.
MOST = in_order(**{key: each for key, each in EVERYTHING.items() if key != "dials"})
FLATTENED = in_order(unit=Box(0, 1, (16, 18, 3)), plane=pixels(16, 18), dim=Box(0, 9, (7, 7, 3), np.uint8))
GUARDED = in_order(state=VECTOR, image=IMAGE, gear=Discrete(3))
UNDIVIDED = in_order(unit=Box(0, 1, (1, 36, 36)), image=pixels(1, 36, 36), depth=Box(0, 5, (1, 36, 36)))
MINIGRID = in_order(image=pixels(7, 7, 3), direction=Discrete(4))


class Noise(gym.Env):
    """Episodes of 4 to 6 random observations. The reward tells the actions apart."""

    def __init__(self, seen, actions=None):
        self.observation_space, self.action_space = seen, actions or Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(4, 7)
        return self.shown(), {}

    def step(self, action):
        self.left -= 1
        return self.shown(), float(np.sum(action) * self.np_random.random()), bool(self.left == 0), False, {}

    def shown(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Joined(BaseFeaturesExtractor):
    """It joins the entries in the order in which they come."""

    def __init__(self, space):
        super().__init__(space, 8)
        self.linear = nn.Linear(gym.spaces.flatdim(space), 8)

    def forward(self, obs):
        return self.linear(torch.cat([each.flatten(1) for each in obs.values()], 1))


def model_of(algorithm, env, **settings):
    is_dict, is_recurrent = isinstance(env.observation_space, gym.spaces.Dict), algorithm is RecurrentPPO
    name = ("MultiInput" if is_dict else "Cnn") + "Lstm" * is_recurrent + "Policy"
    if "features_extractor_class" not in settings:
        settings["features_extractor_kwargs"] = {"cnn_output_dim" if is_dict else "features_dim": 6}
    options = {"buffer_size": 8} if algorithm in (DQN, QRDQN, SAC, TD3) else {"n_steps": 4}
    options |= {"batch_size": 4, "n_epochs": 1} if algorithm in (PPO, RecurrentPPO) else {}
    options |= {"use_sde": True} if settings.pop("use_sde", False) else {}
    small = {"net_arch": [8]} | ({"lstm_hidden_size": 7} if is_recurrent else {})
    model = algorithm(name, env, policy_kwargs=small | settings, seed=0, device="cpu", **options)
    with torch.no_grad():  # so that every input matters, and no two copies of a layer are alike
        for parameter in model.policy.parameters():
            parameter += torch.randn_like(parameter) / parameter[0].numel() ** 0.5 * (1 if parameter.ndim > 1 else 0.1)
    return model


def saved(model, folder):
    model.save(folder / "model.zip")
    return folder / "model.zip"


def loaded(model, folder, **options):
    """From a zip if that can be done, and live."""
    needs_code = isinstance(model, SAC | TD3) or model.policy.features_extractor_class is Joined
    return [vf.load_policy(each, device="cpu", **options) for each in (saved(model, folder), model)[needs_code:]]


@torch.no_grad()
def own_step(model, obs, state=None, starts=None):
    """SB3's outputs, greedy actions and next state."""
    policy, heads = model.policy, []
    head = next(
        getattr(policy, name) for name in ("q_net", "quantile_net", "action_net", "actor") if hasattr(policy, name)
    )
    with head.register_forward_hook(lambda _, __, outputs: heads.append(outputs)):
        actions, state = model.predict(obs, state, starts, deterministic=True)
    outputs = heads[0].tanh() if isinstance(model, PPO | RecurrentPPO) and policy.squash_output else heads[0]
    if policy.squash_output:
        outputs = torch.from_numpy(policy.unscale_action(outputs.numpy()))
    return outputs.mean(1) if isinstance(model, QRDQN) else outputs, actions, state


def own_episodes(model, env):
    """The steps of SB3's own loop over two episodes, and their returns."""
    steps, returns, state = [], [0, 0], None
    for seed in range(2):
        obs, first, done = env.reset(seed=seed)[0], True, False
        while not done:
            outputs, action, state = own_step(model, obs, state, np.array([first]))
            steps.append((obs, first, outputs, action))
            obs, reward, done, _, _ = env.step(action)
            returns[seed], first = returns[seed] + reward, False
    return steps, returns


def assert_same(policy, ours, theirs):
    ours, theirs = (torch.as_tensor(each).reshape(theirs.shape) for each in (ours, theirs))
    if policy.output == "logits":
        ours, theirs = ours.log_softmax(1), theirs.log_softmax(1)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def as_batch(spec, obs):
    planes, others = split(spec, obs)
    return network_input(spec, to_unit(planes[None], torch.device("cpu")), as_others([others], torch.device("cpu")))


@pytest.mark.filterwarnings("ignore:depth has the shape of an image")
@pytest.mark.parametrize(
    ("algorithm", "seen", "actions", "settings"),
    [
        (RecurrentPPO, IMAGE, None, {"net_arch": []}),
        (RecurrentPPO, IMAGE, STEERING, {"n_lstm_layers": 3, "shared_lstm": True, "enable_critic_lstm": False}),
        (RecurrentPPO, IMAGE, STEERING, {"use_sde": True, "squash_output": True, "lstm_kwargs": {"bias": False}}),
        (RecurrentPPO, MOST, None, {"n_lstm_layers": 2, "lstm_kwargs": {"dropout": 0.5}}),
        (RecurrentPPO, PAIR, STEERING, {"enable_critic_lstm": False, "share_features_extractor": False}),
        (RecurrentPPO, MINIGRID, None, {"features_extractor_class": Joined}),
        (PPO, EVERYTHING, STEERING, {"share_features_extractor": False, "net_arch": {"pi": [8, 9], "vf": [4]}}),
        (PPO, FLATTENED, None, {}),
        (PPO, in_order(camera=pixels(16, 18, 3), state=VECTOR), None, {"stack": 2}),
        (A2C, UNDIVIDED, None, {"normalize_images": False, "net_arch": []}),
        (DQN, EVERYTHING, None, {}),
        (QRDQN, in_order(image=pixels(3, 36, 36)), None, {"n_quantiles": 3}),
        (SAC, PAIR, STEERING, {}),
        (TD3, MINIGRID, STEERING, {"features_extractor_class": Joined}),
    ],
)
def test_whole_episodes_are_those_of_sb3(tmp_path, algorithm, seen, actions, settings):
    def env():
        return FrameStackObservation(Noise(seen, actions), stack) if stack else Noise(seen, actions)

    stack = (settings := dict(settings)).pop("stack", None)
    model, spec = model_of(algorithm, env(), **settings), spec_of(env())
    steps, returns = own_episodes(model, env())
    assert (steps[0][2] - steps[1][2]).abs().max() > 2e-3
    if algorithm is RecurrentPPO:
        assert (own_step(model, steps[2][0])[0] - steps[2][2]).abs().max() > 2e-3
    for policy in loaded(model, tmp_path):
        for obs, first, outputs, action in steps:
            if first:
                state = policy.initial_state(1)
            ours, state = policy(as_batch(spec, obs), state)
            assert_same(policy, ours, outputs)
            assert policy.meaning.actions(ours)[0].numpy() == pytest.approx(action, abs=1e-4)
        assert vf.evaluate(policy, env, episodes=2)["returns"] == pytest.approx(returns, abs=1e-3)
        assert policy.fitted_to(spec, "env").gives_gradients(spec)
    assert type(getattr(model.policy, "lstm_actor", nn.LSTM(1, 1))) is nn.LSTM


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A recurrent model on a Dict, its zip, and a guard's file."""
    folder, env = tmp_path_factory.mktemp("guarded"), partial(Noise, GUARDED)
    model = model_of(RecurrentPPO, env(), n_lstm_layers=2)
    vf.fit(vf.load_policy(saved(model, folder), device="cpu"), env, steps=100).save(folder / "model.guard")
    return model, folder / "model.zip", folder / "model.guard"


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_monitoring_guard_gives_sb3s_outputs(guarded, is_live, runtime):
    model, path, file = guarded
    policy = vf.load_policy(model if is_live else path, device="cpu")
    guard = vf.Guard.load(file, policy, monitor=True, runtime=runtime)
    for obs, first, outputs, action in own_episodes(model, Noise(GUARDED))[0]:
        if first:
            guard.reset()
        decision = guard.step(obs)
        assert_same(policy, decision.outputs, outputs)
        assert decision.action == action


@pytest.mark.slow
def test_sb3s_own_loop_runs_in_a_guarded_vec_env(guarded):
    model, path, file = guarded
    guard, played = vf.Guard.load(file, vf.load_policy(path, device="cpu"), monitor=True), []
    for wrap in (lambda env: env, lambda env: vf.guard_env(env, guard)):
        env = wrap(DummyVecEnv([lambda: Noise(GUARDED)] * 2))
        env.seed(0)
        obs, state, starts, seen = env.reset(), None, None, []
        for _ in range(8):
            outputs, actions, state = own_step(model, obs, state, starts)
            obs, _, starts, infos = env.step(actions)
            seen.append(outputs)
        played.append(torch.stack(seen))
    assert "alarm" in infos[0]
    torch.testing.assert_close(*played)


@pytest.mark.parametrize(
    ("algorithm", "camera", "settings"),
    [(RecurrentPPO, IMAGE, {}), (PPO, pixels(7, 7, 3), {"features_extractor_class": Joined})],
)
def test_stacked_frames_in_a_batch(tmp_path, algorithm, camera, settings):
    env = VecFrameStack(DummyVecEnv([partial(Noise, in_order(image=camera, state=VECTOR))] * 3), 4)
    model = model_of(algorithm, env, **settings)
    spec = spec_of(Noise(env.observation_space), "gray-last")
    for policy in loaded(model, tmp_path):
        policy = policy.fitted_to(spec, "env")
        obs, ours, theirs = env.reset(), policy.initial_state(3), None
        for _ in range(3):
            rows = [as_batch(spec, row_of(obs, each)) for each in range(3)]
            outputs, ours = policy({key: torch.cat([row[key] for row in rows]) for key in obs}, ours)
            right, actions, theirs = own_step(model, obs, theirs)
            assert_same(policy, outputs, right)
            obs = env.step(actions)[0]


@pytest.mark.parametrize(("algorithm", "actions"), [(RecurrentPPO, None), (RecurrentPPO, STEERING), (A2C, STEERING)])
def test_sampled_actions_follow_sb3s_distribution(tmp_path, algorithm, actions):
    env, draws = Noise(in_order(image=FLATTENED["plane"]), actions), 3000
    model, obs = model_of(algorithm, env, log_std_init=-0.7), env.reset(seed=0)[0]
    theirs = model.predict({"image": obs["image"][None].repeat(draws, 0)})[0].reshape(draws, -1)
    for policy in loaded(model, tmp_path, sample=True):
        outputs = policy(as_batch(spec_of(env), obs)).expand(draws, -1)
        ours = policy.actions(outputs, [np.random.default_rng(0)] * draws).reshape(draws, -1)
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001
        assert policy.spread == (pytest.approx(model.policy.log_std.exp().tolist()) if actions else None)


@pytest.mark.parametrize(("algorithm", "settings"), [(PPO, {"use_sde": True}), (SAC, {})])
def test_other_continuous_distributions_are_not_sampled(tmp_path, algorithm, settings):
    for policy in loaded(model_of(algorithm, Noise(PAIR, STEERING), **settings), tmp_path):
        with pytest.raises(vf.ForesightError, match="no standard deviation"):
            vf.load_policy(policy, sample=True)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize(
    ("seen", "keys"), [(PAIR, ["state"]), (in_order(unit=FLATTENED["unit"], gear=Discrete(2)), ["unit"])]
)
def test_normalised_entries_are_refused(tmp_path, algorithm, seen, keys):
    model = model_of(algorithm, VecNormalize(DummyVecEnv([partial(Noise, seen)] * 2), norm_obs_keys=keys)).learn(8)
    for source in (saved(model, tmp_path), model):
        with pytest.raises(vf.ForesightError, match="VecNormalize"):
            vf.load_policy(source)


@pytest.mark.parametrize(
    ("algorithm", "seen", "scales_rewards"),
    [(DQN, EVERYTHING, False), (DQN, PAIR, True), (PPO, PAIR, False), (PPO, in_order(a=IMAGE, b=Discrete(2)), True)],
)
def test_a_trained_zip_is_not_taken_for_normalised(tmp_path, algorithm, seen, scales_rewards):
    env = DummyVecEnv([partial(Noise, seen)] * 2)
    model = model_of(algorithm, VecNormalize(env, norm_obs=False) if scales_rewards else env).learn(8)
    assert [policy.inputs.keys() for policy in loaded(model, tmp_path)] == [seen.keys()] * 2


def test_a_zip_that_leaves_normalisation_open_is_refused_and_works_live(tmp_path):
    model = model_of(PPO, VecNormalize(DummyVecEnv([partial(Noise, PAIR)]), norm_obs=False)).learn(4)
    with pytest.raises(vf.ForesightError, match=r"may have seen state through VecNormalize.*pass the model"):
        vf.load_policy(saved(model, tmp_path))
    assert vf.load_policy(model).inputs == {"state": (3,), "image": (1, 36, 36)}


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        (Box(0, 255, (1, 16, 16)), "image as float32 from 0 to 255"),
        (Box(0, 9, (7, 7, 7), np.uint8), "first or last"),
        (Box(0, 255, (16, 16), np.int64), "image as int64"),
    ],
)
def test_an_image_that_we_would_read_otherwise_is_refused(tmp_path, camera, cause):
    model = model_of(PPO, Noise(in_order(first=IMAGE, image=camera)))
    for source in (saved(model, tmp_path), model):
        with pytest.raises(vf.ForesightError, match=cause):
            vf.load_policy(source)


def test_a_custom_extractor_is_refused_as_a_zip(tmp_path):
    with pytest.raises(vf.ForesightError, match="custom feature extractor Joined"):
        vf.load_policy(saved(model_of(PPO, Noise(MINIGRID), features_extractor_class=Joined), tmp_path))


def test_an_old_zip_opens_without_sb3_and_without_unpickling(tmp_path):
    def age(data, weights):
        data["observation_space"]["spaces"] = f"OrderedDict({list(MOST.items())})"
        for entry in data.values():
            if isinstance(entry, dict):
                entry[":serialized:"] = "not a pickle"

    model = model_of(RecurrentPPO, Noise(MOST))
    rewrite(saved(model, tmp_path), age)
    code = "import sys; sys.modules.update(stable_baselines3=None, sb3_contrib=None, cloudpickle=None)\n"
    code += "import visual_foresight as vf; print(vf.load_policy('model.zip').inputs)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == f"{vf.load_policy(model).inputs}\n"
