import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import Catch

import visual_foresight as vf
from visual_foresight.envs.games import all_games, game_name, rom_name
from visual_foresight.envs.pool import EnvPool, pool_of


@pytest.mark.parametrize("name", ["MsPacman", "ms_pacman", "Ms. Pac-Man", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"])
def test_every_spelling_of_a_game_resolves(name):
    assert rom_name(name) == "ms_pacman"


@pytest.mark.parametrize("name", ["PongNoFrameskip", "ALE/Pong", "PongDeterministic", "ale_py:ALE/Pong"])
def test_an_id_needs_no_version(name):
    assert EnvPool(name).description["game"] == "Pong"


def test_roms_that_would_end_the_process_are_refused_and_not_listed():
    roms = ale_py.roms.get_all_rom_ids()
    fatal = [game_name(rom) for rom in roms if not ale_py.ALEInterface.isSupportedROM(ale_py.roms.get_rom_path(rom))]
    assert fatal
    assert set(all_games()) == set(map(game_name, roms)) - set(fatal)
    for game in fatal:
        for call in (
            lambda name: EnvPool(f"ALE/{name}-v5"),
            lambda name: vf.make_atari(name, preprocessing="sb3"),
            lambda name: vf.make_atari_vector(name, 2),
        ):
            with pytest.raises(vf.ForesightError, match=f"{game} is a game for two players"):
                call(game)


def test_a_wrong_game_name_gets_a_suggestion():
    with pytest.raises(vf.ForesightError, match=r"Unknown game 'Pnog'.*Pong"):
        vf.make_atari("Pnog")


def test_it_is_a_gymnasium_env():
    env = vf.make_atari("Pong")
    check_env(env, skip_render_check=True)
    assert env.observation_space == gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)


def test_frames_equal_those_of_gymnasiums_wrappers():
    gym.register_envs(ale_py)
    ours = vf.make_atari_vector("Pong", 1)
    stacks, info = ours.reset(seed=3)
    theirs = gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"), noop_max=0)
    theirs.reset(seed=3)
    for _ in range(info["episode_frame_number"][0]):
        theirs.unwrapped.step(0)
    assert stacks.any()
    assert (stacks[0] == stacks[0, -1]).all()
    for action in np.random.default_rng(0).integers(6, size=80):
        assert np.array_equal(ours.step([action])[0][0, -1], theirs.step(action)[0])


@pytest.mark.parametrize("same_step_reset", [False, True])
def test_a_black_frame_is_not_taken_for_padding(same_step_reset):
    envs, rng = vf.make_atari_vector("Qbert", 1, same_step_reset=same_step_reset), np.random.default_rng(0)
    (stack,), _ = envs.reset(seed=21)
    assert not stack.any()
    ended, games = False, 1
    for action in rng.integers(6, size=600):
        (later,), _, (ends,), _, _ = envs.step([action])
        restarted = ends if same_step_reset else ended
        assert (later[:-1] == (later[-1] if restarted else stack[1:])).all()
        stack, ended, games = later, ends, games + restarted
    assert games > 1


def test_the_batched_form_plays_the_same_games():
    many, one = vf.make_atari_vector("Pong", 2, sticky=0.25), vf.make_atari("Pong", sticky=0.25)
    assert np.array_equal(many.reset(seed=7)[0][1], one.reset(seed=8)[0])
    for action in np.random.default_rng(0).integers(6, size=60):
        assert np.array_equal(many.step([0, action])[0][1], one.step(action)[0])


def test_games_are_whole_and_rewards_unclipped():
    env, rng = vf.make_atari("MsPacman"), np.random.default_rng(0)
    env.reset(seed=0)
    rewards, lives, over = [], set(), False
    while not over:
        _, reward, over, _, info = env.step(int(rng.integers(9)))
        rewards.append(reward)
        lives.add(info["lives"])
    assert max(rewards) >= 10
    assert {1, 2, 3} <= lives
    with pytest.raises(vf.ForesightError, match="reset"):
        env.step(0)


@pytest.mark.parametrize("action", [6, -1, 1.5, [1, 2]])
def test_a_bad_action_is_refused(pong, action):
    (env,) = pong.take(1)
    env.reset()
    with pytest.raises(vf.ForesightError, match="action"):
        env.step(action)


def test_training_and_calibration_use_sticky_actions():
    assert pool_of(vf.make_atari("Pong"), varied=True).description["sticky"] == 0.25


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gym.make("CartPole-v1"), "uint8 pixels"),
        (lambda: Catch((84, 84, 50)), r"\(84, 84, 50\) is not a stack"),
        (lambda: vf.make_atari_vector("Pong", 1), "one Gymnasium env"),
    ],
)
def test_unusable_envs_are_refused_with_the_cause(make, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        EnvPool(make())
