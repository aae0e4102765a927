"""The table of the guards that `fit` made for other policies and games."""

from formatting import percent, points, retention, table
from own_cells import AGENTS
from sharing import RESULTS

from visual_foresight.core.files import Header, load_json

ROWS = {
    "clean_default": "No attack, `default`",
    "1/255_none": "1/255, no guard",
    "1/255_default": "1/255, `default`",
    "8/255_none": "8/255, no guard",
    "8/255_dead_band": "8/255, dead band",
    "8/255_default": "8/255, `default`",
}


def own_agents() -> str:
    def kept(plays: Header, name: str) -> str:
        return retention(plays[name], plays["clean_none"], plays["random"])

    results = [load_json(RESULTS / "own" / f"{name}.json", "result") for name in AGENTS]
    plays = [each["plays"] for each in results]
    rows = [
        ["Score of random play", *(points(each["random"]["mean_return"]) for each in plays)],
        ["Score with no attack or guard", *(points(each["clean_none"]["mean_return"]) for each in plays)],
        *([label, *(kept(each, name) for each in plays)] for name, label in ROWS.items()),
        ["False alarms", *(percent(each["clean_default"]["guard"]["alarm_rate"]) for each in plays)],
    ]
    return table(["", *(agent.title for agent in AGENTS.values())], rows)
