"""The tables of docs/performance.md."""

from collections.abc import Iterable, Sequence

from formatting import RESULTS, table

from visual_foresight.core.files import load_json

SPEED_ROWS = [
    *(
        (
            "step",
            words,
            f"{{{name}_ms:.1f}} ms",
            "The bare policy, eager: {policy_ms:.2f} ms",
            f"{{{name}_over_policy:.1f}}x the time",
        )
        for name, words in {
            "default": "A guarded step",
            "p99": "Its 99th percentile",
            "prepared": "From the frame to the action, after `prepare`",
            "torch": "A guarded step in torch",
            "papers_design": "A step of the paper's design, in torch",
        }.items()
    ),
    (
        "bare_attack",
        "Steps a second under `auto`, on the bare policy (action loss)",
        "{auto_steps_a_second:.0f} ({auto_loss:.2f})",
        "Foolbox {foolbox_steps_a_second:.0f} ({foolbox_loss:.2f}), ART {art_steps_a_second:.0f} ({art_loss:.2f})",
        "{auto_over_faster_peer:.1f}x faster",
    ),
    *(
        (
            "guarded_attack",
            f"Through the guard at 8/255, in {name}",
            "{GAME_steps_a_second:.0f} ({GAME_loss:.3f})".replace("GAME", game),
            "PGD-20: {GAME_pgd_steps_a_second:.0f} ({GAME_pgd_loss:.3f})".replace("GAME", game),
            "{GAME_over_pgd:.1f}x faster".replace("GAME", game),
        )
        for game, name in (("pong", "Pong"), ("chopper_command", "ChopperCommand"))
    ),
    (
        "dqn",
        "DQN steps a second",
        "{ours_steps_a_second:.0f}",
        "Stable-Baselines3: {sb3_steps_a_second:.0f}",
        "{ours_over_sb3:.1f}x faster",
    ),
]
MEMORY_ROWS = [
    ("large_fit", "`fit` at 224x224 RGB, peak", "{fit_gb:.2f} GB", "{longer_fit_gb:.2f} GB"),
    ("large_audit", "An audit with two attacks at 224x224 RGB, peak", "{audit_gb:.2f} GB", "{longer_audit_gb:.2f} GB"),
    ("large_audit", "The same with the usual attacks, peak", "{every_attack_gb:.2f} GB", ""),
    ("long_run", "Growth over {onnx_steps:,} guarded steps, on 16x16 frames", "{onnx_growth_mb:.2f} MB", ""),
]


def _filled(rows: Iterable[Sequence[str]]) -> list[list[str]]:
    stored = {path.stem: load_json(path, "result") for path in (RESULTS / "speed").glob("*.json")}
    return [[cell.format(**stored[name]) for cell in cells] for name, *cells in rows]


def speed() -> str:
    return table(["Work", "Ours", "Against", "Ratio"], _filled(SPEED_ROWS))


def memory() -> str:
    return table(["Work", "Memory", "With ten times the steps"], _filled(MEMORY_ROWS))
