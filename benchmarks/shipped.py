"""The shipped agents and guards, and the stored results that rest on them."""

from functools import cache

from sharing import RESULTS

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.pool import EnvPool
from visual_foresight.files import Header, load_json
from visual_foresight.studies.info import describe

GAMES = [name.removeprefix(zoo.PREFIX) for name in zoo.shipped("guard")]


@cache
def pool(game: str, sticky: float = PROTOCOL_STICKY) -> EnvPool:
    return EnvPool(game, sticky)


@cache
def guard_of(game: str) -> vf.Guard:
    return vf.Guard.load(zoo.PREFIX + game)


@cache
def card(game: str) -> Header:
    return describe(zoo.PREFIX + game)


def weights(name: str, result: Header) -> dict[str, str]:
    """Checksums of the shipped files that a result rests on."""
    files, unguarded = card(name.split("/")[0]), "returns" in result and not result["guard"]
    return {kind: files[kind]["sha256"] for kind in (["agent"] if unguarded else ["agent", "guard"])}


def is_stored(name: str) -> bool:
    return (RESULTS / f"{name}.json").exists()


def stored(name: str) -> Header:
    result = load_json(RESULTS / f"{name}.json", "result")
    if result["weights"] != weights(name, result):
        raise SystemExit(f"results/{name}.json was measured with other weights. Delete it and measure again.")
    return result
