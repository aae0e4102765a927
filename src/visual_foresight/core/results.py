"""The shapes of stored results. They are plain JSON, and docs/formats.md says what each key means."""

from typing import Any, NotRequired, TypedDict


class ActionLoss(TypedDict):
    mean: float
    interval: list[float] | None


class AlarmFigures(TypedDict):
    threshold: float | None
    alarms: int
    alarm_rate: float
    alarm_rate_interval: list[float]
    warm_up_steps: int
    incidents: int | None


class Causes(TypedDict):
    steps: dict[str, int]  # by cause, the most frequent first
    incidents: dict[str, int]
    named_after: list[int | None]  # steps until the most frequent cause was given, in each attacked episode
    incident_after: list[int | None]


class Detection(TypedDict):
    average_precision: float | None
    positives: int
    negatives: int
    failed_attacks: int
    chance_level: float | None
    recall: float | None
    alarms_on_negatives: float | None
    by_game: NotRequired[list[float | None]]


class Scores(TypedDict):
    returns: list[float]
    mean_return: float
    interval: list[float] | None
    cut: list[bool]
    distinct_games: int
    action_loss: ActionLoss
    bursts: dict[str, int] | None
    causes: Causes | None


class Result(Scores):
    format: str
    format_version: int
    versions: dict[str, str]
    policy: str | None
    policy_hash: dict[str, str]
    env: dict[str, Any]
    actions: str  # how they were chosen: "greedy" or "sampled"
    explore: float
    max_steps: int
    seeds: list[int]
    steps: list[int]
    defence: dict[str, Any]
    attack: dict[str, Any] | None  # its settings differ from one attack to the next
    guard: AlarmFigures | None
    detection: Detection | None


class Row(Scores):
    """A result in an audit's table."""

    eps: str | None
    attack: str | None
    defence: str
    settings: dict[str, Any] | None
    retention: float | None
    retention_interval: list[float] | None
    steps: int
    alarm_rate: float | None
    incidents: int | None


class Stage(TypedDict):
    clean: dict[str, Row]  # by defence, beside "random" play
    rows: list[Row]
