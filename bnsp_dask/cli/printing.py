"""What the commands print."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import typer

import bnsp_dask as bnsp

NOT_CONVERGED = 3


def print_info(store: str) -> None:
    lines = bnsp.info(store)
    width = min(max(map(len, lines)), 32)
    for heading, text in lines.items():
        typer.echo(f"{heading:<{width}}  {text}")


def print_findings(title: str, findings: Any) -> None:
    typer.echo(f"\n{title}\n{findings.to_string(na_rep='', float_format='{:.3g}'.format)}")


@contextlib.contextmanager
def without_convergence_warning() -> Iterator[None]:
    """The commands give the verdict in their summary and their exit status instead."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bnsp.ConvergenceWarning)
        yield


def exit_unless_converged(result: Any) -> None:
    if not result.attrs["converged"]:
        typer.echo("This is written, but the fit has not converged. Do not report it.", err=True)
        if "max_draws" in (settings := result.attrs.get("settings", {})):
            longer = "leave out --draws" if settings["draws"] else "raise --max-draws"
            typer.echo(f"To sample for longer, {longer} and fit again with --overwrite.", err=True)
        raise typer.Exit(NOT_CONVERGED)
