"""The tables that come from the cards of the shipped agents and guards."""

from formatting import percent, points, score, table
from shipped import CLONED, ENVS, GAMES, card, selecting

from visual_foresight import zoo
from visual_foresight.core.files import Header


def clean_play() -> str:
    rows = []
    for env in selecting():
        verdict = card(env)["guard"]["verdict"]
        choice, alarms = verdict["restoration"], verdict["false_alarms"]
        scores = next(each["scores"] for each in choice["tried"] if each["restores"] == choice["restores"])
        played = str(scores["episodes"]), points(scores["clean"]), points(scores["guarded"])
        rate = f"{alarms['alarms']} in {alarms['steps']:,} steps ({percent(verdict['false_alarm_rate'])})"
        rows.append([card(env)["game"], choice["restores"], *played, rate])
    return table(["", "It restores", "Episodes", "Score, no guard", "Score, guarded", "False alarms"], rows)


def prediction() -> str:
    keys = ("mse", "wrong_actions_mse", "copy_last_frame_mse")
    rows = [[card(env)["game"], *(f"{card(env)['guard']['held_out'][key]:.1e}" for key in keys)] for env in ENVS]
    return table(["", "MSE", "With the wrong actions", "Copying the last frame"], rows)


def cloned_agents() -> str:
    def cell(found: Header) -> str:
        return "{:.2f} ({:.2f} to {:.2f})".format(found["mean_return"], *found["interval"])

    plays = {"plain": "The policy", "image_blanked": "With the image blanked", "random": "Random play"}
    plays["pgd"] = "Under PGD at 8/255"
    rows = [[words, *(cell(card(env)["agent"]["scores"][name]) for env in CLONED)] for name, words in plays.items()]
    return table(["Mean of 50 episodes", "`zoo:arm`, successes", "`zoo:doom`, kills"], rows)


def agents() -> str:
    rows = []
    for game in GAMES:
        agent = card(game)["agent"]
        scores = [f"{score(each)} [{each['distinct_games']}]" for each in agent["scores"].values()]
        rows.append([f"`{zoo.PREFIX}{game}`", f"{agent['steps']:,}", *scores])
    return table(["Agent", "Steps", "No sticky actions", "Sticky actions"], rows)
