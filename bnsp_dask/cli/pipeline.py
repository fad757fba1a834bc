"""`bnsp run`."""

from typing import Annotated

import typer

import bnsp_dask as bnsp
from bnsp_dask.cli.options import Cluster, Scheduler, Workers, argument
from bnsp_dask.cli.printing import NOT_CONVERGED, without_convergence_warning


def run(
    pipeline: Annotated[str, argument("A file that lists the steps.", "PIPELINE.toml")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the inputs, show the plan, write nothing.")
    ] = False,
    out: Annotated[
        str | None, typer.Option(help="Where to write, in place of the file's out.", metavar="DIR")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Ingest, analyse, export and report, doing only what is not yet done."""
    with without_convergence_warning():
        steps = bnsp.run(**locals())
    for name, step in steps.iterrows():
        typer.echo(f"{name}: {step['state']}; {step['size']}\n  {step['store']}")
    if unconverged := list(steps.index[steps["converged"].eq(False)]):
        typer.echo(f"Not converged, so do not report: {', '.join(unconverged)}.", err=True)
        raise typer.Exit(NOT_CONVERGED)
