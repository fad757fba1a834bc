"""Options that several commands share. None stands for the Python function's default."""

from typing import Annotated, Any

import typer


def option(description: str, metavar: str | None = None) -> Any:
    return typer.Option(help=description, metavar=metavar, show_default=False)


def names_option(description: str, metavar: str) -> Any:
    """Names between commas, in an option that may be repeated."""

    def flatten(given: list[str] | None) -> list[str] | None:
        return given and [
            name.strip() for each in given for name in each.split(",") if name.strip()
        ]

    return typer.Option(help=description, metavar=metavar, show_default=False, callback=flatten)


def argument(description: str, metavar: str) -> Any:
    return typer.Argument(help=description, metavar=metavar, show_default=False)


Cohort = Annotated[str, argument("A store that `bnsp ingest` wrote.", "COHORT")]
Out = Annotated[str, option("The store to write.", "STORE")]
Adjust = Annotated[list[str] | None, names_option("Covariates that are in every model.", "age,sex")]
Preset = Annotated[str | None, option("Use the paper's settings in place of ours.", "paper")]
Seed = Annotated[int | None, option("Seed of the random numbers. Default: 0.", "N")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier run wrote.")]
Workers = Annotated[int | None, option("Cores to use on this machine. Default: all.", "N")]
Scheduler = Annotated[str | None, option("A running Dask scheduler to use instead.", "ADDRESS")]
Cluster = Annotated[str | None, option("A file that describes jobs to submit instead.", "FILE")]
