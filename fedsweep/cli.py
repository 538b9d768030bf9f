"""The commands. Each imports what it needs, so that `--help` is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import fedsweep
from fedsweep.errors import InputError, StorageError
from fedsweep_analysis.cli import register

app = typer.Typer(
    help="Run federated-learning sweeps, and turn their results into tables, tests and figures.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Sweep = Annotated[str, typer.Argument(help="A sweep file, or the name of a shipped sweep such as quickstart.")]
Out = Annotated[str | None, typer.Option(metavar="DIR_OR_URI", help="The results folder.  [default: results/<name>]")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=V1,V2", help="Replace a key's value or axis.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster, or auto.")]
InProcess = Annotated[bool, typer.Option("--in-process", help="Run in this process, without Ray.")]


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("interrupted; the same command goes on from the last checkpoints", file=sys.stderr)
        raise typer.Exit(130) from None


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fedsweep {version('fedsweep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def launch(
    sweep: Sweep,
    out: Out = None,
    overrides: Set = None,
    address: Address = None,
    in_process: InProcess = False,
    tensorboard: Annotated[str | None, typer.Option(metavar="DIR", help="Also write TensorBoard logs here.")] = None,
) -> None:
    """Run the trials of a sweep that are not finished yet."""
    with _resumable():
        results = fedsweep.launch(
            sweep, out, set=overrides or (), address=address, in_process=in_process, tensorboard=tensorboard
        )
    print(results.folder.location)
    raise typer.Exit(1 if len(results.failed) else 0)


@app.command()
def tune(
    sweep: Sweep, out: Out = None, overrides: Set = None, address: Address = None, in_process: InProcess = False
) -> None:
    """Search the ranges in a sweep's `search` section, with the same budget for each method."""
    from fedsweep.summaries import tune_summary

    with _resumable():
        tuned = fedsweep.tune(sweep, out, set=overrides or (), address=address, in_process=in_process)
    print(tune_summary(tuned.candidates, tuned.sweep))
    raise typer.Exit(1 if len(tuned.runs.failed) or not tuned.sweep else 0)


@app.command()
def plan(sweep: Sweep, out: Out = None, overrides: Set = None) -> None:
    """Validate a sweep, and list what would run and why."""
    from fedsweep.summaries import plan_summary

    print(plan_summary(fedsweep.plan(sweep, out, set=overrides or ())))


@app.command()
def status(results: Annotated[str, typer.Argument(help="A results folder or URI.")]) -> None:
    """Show a sweep's progress, and the tracebacks of failed trials."""
    from fedsweep.summaries import status_summary

    print(status_summary(fedsweep.Results(results)))


@app.command("list")
def list_(only: Annotated[str | None, typer.Argument(help="One kind, such as method, or one name.")] = None) -> None:
    """List the datasets, models, partitions, attacks and methods, with their options."""
    from fedsweep.sweep.catalogue import catalogue

    print(catalogue(only))


register(app)


def main() -> None:
    try:
        app(prog_name="fedsweep")
    except (InputError, StorageError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
