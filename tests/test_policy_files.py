"""Other libraries' checkpoints, written by those libraries wherever they are installed."""

import io
import json
import os
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import safetensors.torch
import torch
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.torch_layers import NatureCNN
from support import COMMAND, SAMPLES, Catch, CatchPolicy
from torch import nn

import visual_foresight as vf

STEERING = gym.spaces.Box(np.float32([-1, 0, 0]), np.float32([1, 1, 0.5]))
BATCH = torch.randint(256, (5, 4, 36, 36), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


class Spaces(gym.Env):
    def __init__(self, actions=None, seen=None):
        self.observation_space = seen or gym.spaces.Box(0, 255, (36, 36, 4), np.uint8)
        self.action_space = actions or gym.spaces.Discrete(5)


class MyExtractor(NatureCNN):
    pass


def model_of(algorithm, actions=None, policy="CnnPolicy", **settings):
    replay = {"buffer_size": 1} if algorithm in (DQN, QRDQN, SAC) else {}
    extra = {"use_sde": True} if settings.get("squash_output") else {}
    model = algorithm(policy, Spaces(actions), policy_kwargs=settings, seed=0, device="cpu", **replay, **extra)
    with torch.no_grad():  # no two copies of a layer may be alike, or reading the wrong one would pass
        for parameter in model.policy.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return model


@torch.no_grad()
def own_outputs(model):
    if isinstance(model.action_space, gym.spaces.Box):
        return torch.from_numpy(model.predict(BATCH.numpy(), deterministic=True)[0])
    if isinstance(model, DQN):
        return model.q_net(BATCH)
    if isinstance(model, QRDQN):
        return model.quantile_net(BATCH).mean(1)
    return model.policy.get_distribution(BATCH).distribution.logits


def assert_same_outputs(policy, model):
    ours = policy(BATCH / 255)
    ours = {"logits": ours.log_softmax(1), "actions": policy.meaning.actions(ours)}.get(policy.output, ours)
    torch.testing.assert_close(ours, own_outputs(model), rtol=1e-4, atol=1e-4)
    channels_last = BATCH[0].permute(1, 2, 0).numpy()
    assert policy.act(channels_last) == pytest.approx(model.predict(channels_last, deterministic=True)[0], abs=1e-4)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    data, weights = json.loads(members["data"]), torch.load(io.BytesIO(members["policy.pth"]))
    weights = change(data, weights) or weights
    torch.save(weights, buffer := io.BytesIO())
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (members | {"data": json.dumps(data), "policy.pth": buffer.getvalue()}).items():
            archive.writestr(name, contents)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (DQN, {}),
        (DQN, {"net_arch": [8, 8], "normalize_images": False}),
        (QRDQN, {"n_quantiles": 7, "net_arch": [8], "activation_fn": nn.GELU}),
        (A2C, {}),
        (PPO, {"net_arch": {"pi": [8, 9], "vf": [4]}, "share_features_extractor": False}),
        (PPO, {"actions": STEERING, "features_extractor_kwargs": {"features_dim": 16}}),
        (PPO, {"actions": STEERING, "squash_output": True}),
    ],
)
def test_zips_and_live_models_give_sb3s_own_outputs(tmp_path, algorithm, settings):
    model = model_of(algorithm, **settings)
    model.save(tmp_path / "named.wrongly")
    for source in (tmp_path / "named.wrongly", model):
        assert_same_outputs(vf.load_policy(source), model)
    assert all(parameter.requires_grad for parameter in model.policy.parameters())


def test_an_old_zip_with_cuda_tensors(tmp_path, monkeypatch):
    def age(data, weights):
        data["observation_space"]["shape"] = data["observation_space"].pop("_shape")
        data["action_space"]["n"] = 5
        monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        old = {key: value for key, value in weights.items() if not key.startswith(("pi_", "vf_"))}
        return {key.replace("policy_net.0", "shared_net.0"): value for key, value in old.items()}

    model = model_of(PPO, net_arch=[8, 8])
    model.save(tmp_path / "old.zip")
    rewrite(tmp_path / "old.zip", age)
    assert b"cuda:0" in (tmp_path / "old.zip").read_bytes()
    assert_same_outputs(vf.load_policy(tmp_path / "old.zip"), model)


def test_a_zip_opens_without_sb3_and_without_unpickling(tmp_path):
    def spoil(data, weights):
        for entry in data.values():
            if isinstance(entry, dict):
                entry[":serialized:"] = "not a pickle"

    model_of(DQN).save(tmp_path / "dqn.zip")
    rewrite(tmp_path / "dqn.zip", spoil)
    code = "import sys; sys.modules.update(stable_baselines3=None, gym=None, cloudpickle=None)\n"
    code += "import visual_foresight as vf; print(vf.load_policy('dqn.zip').preprocessing)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "sb3\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: model_of(PPO, features_extractor_class=MyExtractor),
            "custom feature extractor MyExtractor.*pass the model",
        ),
        (lambda: model_of(SAC, STEERING), "stable_baselines3.sac.*pass the model"),
    ],
)
def test_what_a_zip_cannot_rebuild_is_refused_and_works_live(tmp_path, make, cause):
    model = make()
    model.save(tmp_path / "model.zip")
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(tmp_path / "model.zip")
    assert_same_outputs(vf.load_policy(model), model)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: model_of(RecurrentPPO, gym.spaces.MultiDiscrete([2, 2]), "CnnLstmPolicy"), "MultiDiscrete actions"),
        (lambda: model_of(PPO, gym.spaces.MultiBinary(3)), "MultiBinary actions"),
        (lambda: PPO("MlpPolicy", "CartPole-v1", device="cpu"), "a pixel policy is needed"),
        (lambda: PPO("MultiInputPolicy", Spaces(seen=gym.spaces.Dict(a=STEERING)), device="cpu"), "no image among"),
    ],
)
def test_what_cannot_be_guarded_is_refused_in_both_forms(tmp_path, make, cause):
    model = make()
    model.save(tmp_path / "model.zip")
    for source in (tmp_path / "model.zip", model):
        with pytest.raises(vf.ForesightError, match=cause):
            vf.load_policy(source)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="other people's checkpoints are not in the repository")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sb3/dqn_CartPole-v1.zip", "is DQN on vectors of 4; a pixel policy is needed"),
        ("sb3/qrdqn_CartPole-v1.zip", "is QR-DQN on vectors of 4"),
        ("sb3/ppo_CartPole-v1_old.zip", "is PPO or A2C on vectors of 4"),
        ("sb3/a2c_CartPole-v1.zip", "is PPO or A2C on vectors of 4"),
        ("atari/Pong_ppo_whole_module.pth", r"would run code.*state_dict\(\)"),
        ("atari/Pong_ppo.safetensors", "without their network.*file.py:factory"),
    ],
)
def test_real_files_that_cannot_be_used_say_what_they_are(name, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(SAMPLES / name)


def cleanrl_checkpoint(kind):
    """A file's contents with CleanRL's keys, and the outputs that its scripts compute."""
    convolutions = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3)]
    agent = nn.Module()
    agent.network = nn.Sequential(*convolutions, nn.ReLU(), nn.Flatten(), nn.Linear(64, 512), nn.ReLU())
    if kind == "ppo":
        agent.actor, agent.critic = nn.Linear(512, 5), nn.Linear(512, 1)
        return agent.state_dict(), agent.actor(agent.network(BATCH / 255))
    agent.network.append(nn.Linear(512, 5 if kind == "dqn" else 5 * 11))
    if kind == "dqn":
        return agent.state_dict(), agent.network(BATCH / 255)
    agent.register_buffer("atoms", torch.linspace(-3, 7, 11))
    values = (agent.network(BATCH / 255).view(-1, 5, 11).softmax(2) * agent.atoms).sum(2)
    return {"model_weights": agent.state_dict(), "args": {"n_atoms": 11}}, values


@pytest.mark.parametrize(("kind", "output"), [("dqn", "q_values"), ("c51", "q_values"), ("ppo", "logits")])
def test_cleanrl_checkpoints(tmp_path, kind, output):
    stored, outputs = cleanrl_checkpoint(kind)
    torch.save(stored, tmp_path / "model")
    policy = vf.load_policy(tmp_path / "model")
    torch.testing.assert_close(policy(BATCH / 255), outputs)
    assert (policy.output, policy.preprocessing) == (output, "cleanrl")


def test_hub_names_are_found_in_a_local_cache(tmp_path):
    repository, revision = tmp_path / "models--sb3--dqn-PongNoFrameskip-v4", "0" * 40
    snapshot = repository / "snapshots" / revision
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    (snapshot / "train_eval_metrics.zip").write_bytes(b"logs")
    pong = Spaces(gym.spaces.Discrete(6), gym.spaces.Box(0, 255, (84, 84, 4), np.uint8))
    DQN("CnnPolicy", pong, buffer_size=1).save(snapshot / "dqn-PongNoFrameskip-v4.zip")
    line = "evaluate --policy hf:sb3/dqn-PongNoFrameskip-v4 --env PongNoFrameskip-v4 --episodes 1 --max-steps 5 --json"
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = json.loads(subprocess.check_output([*COMMAND, *line.split()], env=offline))
    assert (result["policy"], result["env"]["preprocessing"]) == ("hf:sb3/dqn-PongNoFrameskip-v4", "sb3")


class Around(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.inner, self.before, self.after = CatchPolicy(), before, after

    def forward(self, stacks):
        return self.after(self.inner(self.before(stacks)))


def to_onnx(module, path, example=None):
    torch.onnx.export(module, (torch.rand(1, 2, 18, 22) if example is None else example,), path, dynamo=False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("save", "needs_trust", "has_gradients"),
    [
        (lambda path: to_onnx(CatchPolicy(), path), False, False),
        (
            lambda path: to_onnx(
                Around(lambda x: x.permute(0, 3, 1, 2) / 255), path, torch.ones(2, 18, 22, 2, dtype=torch.uint8)
            ),
            False,
            False,
        ),
        (lambda path: torch.jit.trace(CatchPolicy(), torch.rand(1, 2, 18, 22)).save(path), True, True),
        (
            lambda path: torch.export.save(torch.export.export(CatchPolicy(), (torch.rand(1, 2, 18, 22),)), path),
            True,
            True,
        ),
    ],
)
def test_graphs_and_programs_are_the_policy_that_a_guard_was_made_for(
    tmp_path, catch_guard_file, save, needs_trust, has_gradients
):
    path = tmp_path / "policy.pt2"
    save(path)
    if needs_trust:
        with pytest.raises(vf.ForesightError, match=r"runs its code.*--trust"):
            vf.load_policy(path, output="logits")
    policy = vf.load_policy(path, output="logits", trust=needs_trust)
    setting = {"guard": vf.Guard.load(catch_guard_file, policy, monitor=True), "episodes": 3}
    assert vf.evaluate(policy, Catch, **setting)["mean_return"] == 1
    assert vf.evaluate(policy, Catch, attacker=vf.Attacker("square", "8/255", steps=10), **setting)["mean_return"] < 1
    if has_gradients:
        assert vf.evaluate(policy, Catch, attacker=vf.Attacker("fgsm"), **setting)["mean_return"] < 1
    else:
        with pytest.raises(vf.ForesightError, match="no gradients"):
            vf.evaluate(policy, Catch, attacker=vf.Attacker("fgsm"), **setting)


def test_a_policy_without_gradients_is_never_robust_through_a_guard(catch_guard_file):
    policy = vf.load_policy(
        lambda batch: CatchPolicy()(torch.from_numpy(batch.numpy())).detach().numpy(), output="logits"
    )
    for preset in ("default", "paper"):
        guard = vf.Guard.load(catch_guard_file, policy, preset=preset)
        for name in ("pgd", "stealth", "poison", "plant", "universal"):
            with pytest.raises(vf.ForesightError, match="no gradients"):
                vf.evaluate(policy, Catch, guard=guard, attacker=vf.Attacker(name, aware=True, steps=1), episodes=1)


class Payload:
    def __reduce__(self):
        return open, ("opened", "w")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda path: to_onnx(Around(after=lambda y: (y.argmax(1), y.sum(1, True))), path), "only the action.*Export"),
        (lambda path: torch.save(CatchPolicy(), path), "pickle of support.CatchPolicy.*state_dict"),
        (lambda path: torch.save({"weight": Payload()}, path), "would run code"),
        (lambda path: torch.save(nn.LSTM(2, 2).state_dict(), path), "recurrent"),
        (
            lambda path: safetensors.torch.save_file(CatchPolicy().state_dict(), path),
            r"weights \(gain.*file.py:factory",
        ),
        (lambda path: path.write_bytes(b"\x81\xa6params"), "Flax"),
        (lambda path: path.write_text("hello"), "no kind of policy"),
        (lambda path: path.write_bytes(b"PK\x03\x04"), "damaged"),
    ],
)
def test_other_files_are_refused_with_the_way_forward(tmp_path, monkeypatch, save, cause):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "policy.pt")
    with pytest.raises(vf.ForesightError, match=rf"policy\.pt.*{cause}"):
        vf.load_policy(tmp_path / "policy.pt", output="logits", trust=True)
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("mine.py", "mine.py:NAME"), ("mine.py:biuld", "Did you mean build"), ("mine.py:build", "failed with KeyError")],
)
def test_a_wrong_factory_is_named(tmp_path, name, cause):
    (tmp_path / "mine.py").write_text("def build():\n    return {}['weights']\n")
    with pytest.raises(vf.ForesightError, match=cause):
        vf.load_policy(str(tmp_path / name), output="logits")
