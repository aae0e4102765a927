import os

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads; subprocesses inherit it

import pytest
from support import Catch, CatchPolicy, Steered, SteeredPolicy

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.defences.foresight import runtimes
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.record import record


@pytest.fixture(autouse=True)
def quick_start(request, monkeypatch):
    """Tracing a guard takes ten seconds, so "auto" picks torch unless a test has the mark."""
    if not request.node.get_closest_marker("default_runtime"):
        monkeypatch.setattr(runtimes, "MOST_ENVS", 0)


@pytest.fixture(scope="session")
def pong():
    return EnvPool("Pong")


@pytest.fixture(scope="session")
def pong_policy():
    return vf.load_policy("zoo:pong", device="cpu")


@pytest.fixture
def pong_guard(pong_policy):
    return vf.Guard.load("zoo:pong", pong_policy, preset="paper")


@pytest.fixture(scope="session")
def pong_play(pong_policy):
    """The observations and actions of 150 greedy steps."""
    env = vf.make_atari("Pong")
    obs, _ = env.reset(seed=0)
    observations, actions = [], []
    for _ in range(150):
        observations.append(obs)
        actions.append(pong_policy.act(obs))
        obs, *_ = env.step(actions[-1])
    return observations, actions


@pytest.fixture(scope="session")
def pong_recording(pong_policy, pong, tmp_path_factory):
    return record(pong_policy, pong, tmp_path_factory.mktemp("recording"), Budget(600), max_steps=100)


@pytest.fixture(scope="session")
def catch_policy():
    return vf.load_policy(CatchPolicy(), output="logits", device="cpu")


@pytest.fixture(scope="session")
def catch_guard_file(catch_policy, tmp_path_factory):
    path = tmp_path_factory.mktemp("guards") / "catch é.guard"
    vf.fit(catch_policy, Catch, steps=4800, rate=0.02).save(path)
    return path


@pytest.fixture(scope="session")
def steered_guard():
    """With half of these steps, some seeds and processors leave a corrector that still harms play."""
    return vf.fit(vf.load_policy(SteeredPolicy(), output="actions"), Steered, steps=4000, rate=0.02)


@pytest.fixture(scope="session")
def catch_guard(catch_guard_file, catch_policy):
    return vf.Guard.load(catch_guard_file, catch_policy)
