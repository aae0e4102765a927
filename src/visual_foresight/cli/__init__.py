"""The `foresight` command. Each command imports what it needs when it runs, so that help comes at once."""

import sys
import warnings
from typing import Any

import typer
from typer.core import TyperCommand

from visual_foresight.cli import building, measuring, options
from visual_foresight.core.errors import ForesightError, SettingError

INTERRUPTED = 130  # what Typer exits with after Ctrl-C


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser keeps the last of a repeated option, and would drop the others without a word."""
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (option.multiple or option.is_flag):
                raise SettingError(
                    f"{self.name} takes one {option.opts[0]}, but it is given {given.count(option)} times."
                )
        return super().parse_args(ctx, args)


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
    measuring.reproduce,
    measuring.report,
    measuring.info,
    building.record,
    building.train_predictor,
    building.calibrate,
    building.train_agent,
):
    app.command(cls=Command)(options.with_groups(command))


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
            print("Stopped. What was saved stays, and a run with checkpoints resumes from them.", file=sys.stderr)
        raise
