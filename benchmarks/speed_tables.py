"""The table of docs/performance.md."""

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
    (
        "predictor",
        "MSE after 10 minutes",
        "{compact_mse:.1e}",
        "The paper's network: {paper_mse:.1e}",
        "{paper_over_compact:.0f}x lower",
    ),
    (
        "memory",
        "An update on a million frames",
        "{batch_ms_1m:.0f} ms, {gigabytes:.1f} GB",
        "On 100,000: {batch_ms_100k:.0f} ms",
        "{large_over_small:.2f}x the time",
    ),
    (
        "long_run",
        "Growth of memory, on 16x16 frames",
        "{onnx_growth_mb:.2f} MB in {onnx_steps:,} steps",
        "With torch: {torch_growth_mb:.2f} MB in {torch_steps:,}",
        "",
    ),
    (
        "large_fit",
        "Peak memory of `fit` at 224x224 RGB, 5,000 steps",
        "{longer_fit_gb:.2f} GB",
        "500 steps: {fit_gb:.2f} GB",
        "",
    ),
    (
        "large_audit",
        "Of an audit there, with two attacks and 150 steps",
        "{longer_audit_gb:.2f} GB",
        "15 steps: {audit_gb:.2f} GB",
        "",
    ),
    ("large_audit", "With the usual attacks and 2 steps", "{every_attack_gb:.2f} GB", "", ""),
    ("help", "`foresight --help`", "{help_seconds:.2f} s", "Python alone: {bare_python_seconds:.2f} s", ""),
]


def speed() -> str:
    stored = {path.stem: load_json(path, "result") for path in (RESULTS / "speed").glob("*.json")}
    rows = [[cell.format(**stored[name]) for cell in cells] for name, *cells in SPEED_ROWS if name in stored]
    return table(["Work", "Ours", "Against", "Ratio"], rows)
