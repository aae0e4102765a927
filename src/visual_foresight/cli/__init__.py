"""The `foresight` command. Each command imports what it needs when it runs, so that help comes at once."""

import sys
import warnings

import typer

from visual_foresight.cli import building, measuring, studying
from visual_foresight.errors import ForesightError

INTERRUPTED = 130  # what Typer exits with after Ctrl-C

app = typer.Typer(
    help="Guard pixel-based RL policies against attacks on what they see.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    measuring.demo,
    building.fit,
    measuring.evaluate,
    measuring.audit,
    measuring.scan,
    building.export,
    studying.reproduce,
    studying.report,
    measuring.info,
    building.record,
    building.train_predictor,
    building.calibrate,
    building.train_agent,
):
    app.command()(command)


def main() -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: print(f"warning: {message}", file=sys.stderr)
            app(prog_name="foresight")
    except ForesightError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print("Stopped. What was saved stays, and a run with checkpoints goes on from them.", file=sys.stderr)
        raise
