"""The commands `table`, `compare`, `plot` and `report`. Anything slow to import is imported when one of them runs."""

import atexit
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedsweep.errors import InputError
from fedsweep_analysis.names import CURVES, FORMATS, KINDS, METRICS, TESTS

if TYPE_CHECKING:
    from fedsweep_analysis.sheet import Sheet


# None stands for "not given", so that each default lives in `options` alone.
Sources = Annotated[
    list[str], typer.Argument(metavar="RESULTS", help="Results folders or URIs, or one CSV or parquet log.")
]
Many = list[str] | None
Where = Annotated[Many, typer.Option(metavar="AXIS=V1,V2", help="Keep these values, in this order. Repeatable.")]
Ignore = Annotated[Many, typer.Option(metavar="AXES", help="Treat trials that differ in these as alike.")]
Rows = Annotated[Many, typer.Option(metavar="AXES", help="The rows (default: method).")]
Cols = Annotated[Many, typer.Option(metavar="AXES", help="The columns.")]
Round = Annotated[int | None, typer.Option(help="Score every trial as if it had ended at this round.")]
Metrics = Annotated[Many, typer.Option(metavar="NAMES", help=f"Any of {', '.join(METRICS)} (default: the first).")]
Last = Annotated[int | None, typer.Option(help="The rounds that last_mean and last_std cover (default: 10).")]
Target = Annotated[float | None, typer.Option(help="The accuracy, in percent, for the metrics *_to_target.")]
Baseline = Annotated[
    str | None, typer.Option(metavar="METHOD", help="The method that uploads_saved and a table's marks refer to.")
]
Spread = Annotated[str | None, typer.Option(metavar="std|ci", help="Standard deviation (default) or t interval.")]
Confidence = Annotated[float | None, typer.Option(help="The level of intervals (default: 0.95).")]
Test = Annotated[str | None, typer.Option(metavar="|".join(TESTS), help="The test (default: paired).")]
Digits = Annotated[int | None, typer.Option(help="Decimal places.")]
Caption = Annotated[str | None, typer.Option(help="Replaces the caption's opening words.")]
Format = Annotated[str, typer.Option(metavar="|".join(FORMATS), help="CSV has one row a cell, with full precision.")]


def _options(context: typer.Context) -> dict[str, Any]:
    """The options that were given, as the Python functions take them."""
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    where: dict[str, list[str]] = {}
    for condition in given.get("where", ()):
        axis, equals, values = (part.strip() for part in condition.partition("="))
        if not (axis and equals and values):
            raise InputError(f"--where {condition}: expected AXIS=VALUE, as in attack=none")
        where.setdefault(axis, []).append(values)
    return {name: value for name, value in given.items() if name not in ("results", "format", "out")} | {"where": where}


def _show(sheet: "Sheet", format: str) -> None:
    from fedsweep_analysis.formats import render

    atexit.register(gc.freeze)  # collecting pandas and scipy at exit takes a sixth of a small table's time
    text = render(sheet, format, styled=sys.stdout.isatty())
    typer.echo(text.encode(), nl=False)  # UTF-8 whatever the locale, as LaTeX and Markdown expect


def table(
    context: typer.Context,
    results: Sources,
    rows: Rows = None,
    cols: Cols = None,
    where: Where = None,
    metric: Metrics = None,
    format: Format = "text",
    worst: Annotated[Many, typer.Option(metavar="AXES", help="Show the worst case over these.")] = None,
    sort: Annotated[bool, typer.Option("--sort", help="Rank the rows by their worst cell, the best first.")] = False,
    baseline: Baseline = None,
    test: Test = None,
    spread: Spread = None,
    confidence: Confidence = None,
    last: Last = None,
    target: Target = None,
    round: Round = None,
    ignore: Ignore = None,
    digits: Digits = None,
    caption: Caption = None,
) -> None:
    """Print a table of metrics by any axes, pooled over seeds only."""
    from fedsweep_analysis.api import table_sheet

    _show(table_sheet(results, _options(context)), format)


def compare(
    context: typer.Context,
    results: Sources,
    method: Annotated[Many, typer.Option(metavar="METHODS", help="What to test (default: all the others).")] = None,
    against: Annotated[Many, typer.Option(metavar="METHODS", help="Its rivals (default: all the others).")] = None,
    axis: Annotated[
        str | None, typer.Option(metavar="NAME", help="Test this axis's values against --against, within each method.")
    ] = None,
    where: Where = None,
    metric: Metrics = None,
    format: Format = "text",
    test: Test = None,
    confidence: Confidence = None,
    last: Last = None,
    target: Target = None,
    baseline: Baseline = None,
    round: Round = None,
    ignore: Ignore = None,
    digits: Digits = None,
    caption: Caption = None,
) -> None:
    """Test methods against each other, paired by seed in each scenario."""
    from fedsweep_analysis.api import compare_sheet

    _show(compare_sheet(results, _options(context)), format)


def plot(
    context: typer.Context,
    results: Sources,
    kind: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(KINDS)}.")] = "curves",
    out: Annotated[Path | None, typer.Option(help="A .pdf, .svg or .png file (default: KIND.pdf).")] = None,
    where: Where = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"For curves: {', '.join(CURVES)}. Else a metric of `table`.")
    ] = None,
    by: Annotated[Many, typer.Option(metavar="AXES", help="A line or bar for each (default: method).")] = None,
    panels: Annotated[Many, typer.Option(metavar="AXES", help="A panel for each (default: all that vary).")] = None,
    rows: Rows = None,
    cols: Cols = None,
    spread: Spread = None,
    confidence: Confidence = None,
    last: Last = None,
    target: Target = None,
    baseline: Baseline = None,
    round: Round = None,
    ignore: Ignore = None,
    width: Annotated[float | None, typer.Option(help="In inches (default: 3.4, or 7 for several panels).")] = None,
    caption: Caption = None,
) -> None:
    """Draw one figure, and print its path."""
    from fedsweep_analysis import api

    out = out or Path(f"{kind}.pdf")
    api.plot(results, out=out, **_options(context))
    print(out)


def report(
    results: Sources,
    out: Annotated[Path | None, typer.Option(help="The folder to write (default: RESULTS/report).")] = None,
    sweep: Annotated[
        Path | None, typer.Option(help="Use this file's report section instead of the stored one.")
    ] = None,
) -> None:
    """Write all of a sweep's tables and figures and one HTML page, and print the page's path."""
    from fedsweep_analysis import api
    from fedsweep_analysis.entries import read_section

    print(api.report(results, out=out, entries=read_section(sweep) if sweep else None).page)


def register(app: typer.Typer) -> None:
    for command in (table, compare, plot, report):
        app.command()(command)
