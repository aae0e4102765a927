"""The shipped agents and guards, and the stored results that rest on them."""

from functools import cache

from formatting import is_defended
from sharing import RESULTS

from visual_foresight import zoo
from visual_foresight.cli.info import describe
from visual_foresight.core.files import Header, load_json
from visual_foresight.envs.named import OWN_ENVS

CLONED = [name.lower() for name in OWN_ENVS]
GAMES = [game for name in zoo.shipped("guard") if (game := name.removeprefix(zoo.PREFIX)) not in CLONED]


@cache
def card(game: str) -> Header:
    return describe(zoo.PREFIX + game)


AUDITED = {game: str(card(game)["game"]) for game in (*GAMES, *CLONED) if (RESULTS / game / "audit.json").exists()}
TITLES = {game: str(card(game)["game"]) for game in GAMES}


def weights(name: str, result: Header) -> dict[str, str]:
    """Checksums of the shipped files that a result rests on."""
    files, unguarded = card(name.split("/")[0]), "returns" in result and not is_defended(result)
    kinds = ["agent"] if unguarded or "/noisy-" in name else ["agent", "guard"]
    return {kind: files[kind]["sha256"] for kind in kinds}


@cache
def audited(game: str) -> Header:
    """What `make audits` wrote."""
    audit = load_json(RESULTS / game / "audit.json", "audit")
    if audit["weights"]["policy"] != card(game)["agent"]["sha256"]:
        raise SystemExit(f"results/{game}/audit.json was measured with other weights. Run make audits.")
    return audit


def is_stored(name: str) -> bool:
    return (RESULTS / f"{name}.json").exists()


def stored(name: str) -> Header:
    result = load_json(RESULTS / f"{name}.json", "result")
    now, earlier = weights(name, result), card(name.split("/")[0])["guard"].get("same_networks_as", [])
    if result["weights"] not in [now, *(now | {"guard": each} for each in earlier)]:
        raise SystemExit(f"results/{name}.json was measured with other weights. Delete it and measure again.")
    return result
