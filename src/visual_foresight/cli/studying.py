"""Commands that run the paper's study and draw reports."""

from typing import Annotated

from typer import Argument, Exit, Option

from visual_foresight.cli import options, text


def reproduce(
    out: options.RunFolder = "foresight-study",
    scale: Annotated[str, Option(help="smoke, standard or paper.")] = "standard",
    study: Annotated[str | None, Option(metavar="FILE", help="A TOML file that changes the scale's settings.")] = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the estimated cost, and stop.")] = False,
    json: options.Json = False,
) -> None:
    """Run the paper's study, draw its figures 4 to 7, and check its claims against the results."""
    from visual_foresight.paper.design import read_design
    from visual_foresight.paper.reproduce import run_study

    summary = run_study(read_design(scale, study), out, jobs=jobs, ray=ray, dry_run=dry_run)
    text.show(summary, json, text.study)
    if summary.get("failures"):
        raise Exit(1)


def report(
    results: Annotated[str, Argument(metavar="DIR", help="The folder of a study or an audit.")],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the report goes.  [default: beside the results]")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace files of the same names in --out.")] = False,
    json: options.Json = False,
) -> None:
    """Draw a report again, from stored results."""
    from visual_foresight.cli.redraw import redraw

    text.show(redraw(results, out, force), json, text.study)
