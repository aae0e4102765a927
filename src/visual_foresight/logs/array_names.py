"""The usual names of a log's arrays."""

import re

# A name is matched in lower case, with its words in the singular and joined.
EPISODE = "(episode|ep|traj|trajectory|game|rollout)"
INDEX = "(id|idx|idxe|index|indexe|indice|num|number|count|counter)"
ROLES = {
    "observations": "(ob|observation|state)?(image|img|pixel|frame|screen|rgb)?|o",
    "actions": "(next)?(action|act|ac|a)",
    "rewards": "(next)?(reward|rew|r)",
    "action_low": "action(space)?low",
    "action_high": "action(space)?high",
    "ends": f"(next)?{EPISODE}?(terminated|termination|terminal|term|(timelimit)?truncated|truncation|trunc|done"
    f"|timeout|last|end|ended|over)(step|flag|of{EPISODE}|{INDEX})?",
    "continues": "notdone|nonterminal|notterminal",
    "starts": f"{EPISODE}?(first|start|begin|init)(step|flag|of{EPISODE}|{INDEX})?|new{EPISODE}",
    "step types": "steptype",
    "lengths": f"{EPISODE}?(length|len)",
    "ids": f"{EPISODE}{INDEX}?",
    "counters": f"({EPISODE}|elapsed)?(t|step|timestep|frame){INDEX}?",
}
FILLERS = ("is", "all", "data", "meta", "info", "buf", "buffer")


def roles_of(name: str) -> list[str]:
    """`isLast`, `IS_LAST` and `data/is_last` are read alike. The shape tells `frames` from a counter called `frame`."""
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    singular = (word.removesuffix("s") for word in words if word not in FILLERS)
    joined = "".join(word for word in singular if word not in FILLERS)
    return [role for role, pattern in ROLES.items() if joined and re.fullmatch(pattern, joined)]
