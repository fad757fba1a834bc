"""The `bnsp` command."""

import logging
import signal
import sys
import time
from typing import Annotated

import typer

import bnsp_dask as bnsp
from bnsp_dask.cli import analyses, ingest, network, pipeline
from bnsp_dask.cli.options import Overwrite, argument, option
from bnsp_dask.cli.printing import exit_unless_converged, print_info, without_convergence_warning
from bnsp_dask.errors import as_flag, spelled

USER_ERROR = 2
TRY_AGAIN = 75  # EX_TEMPFAIL
INTERRUPTED = 130

app = typer.Typer(
    help="Bayesian analysis of brain imaging cohorts. Start with `bnsp demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(ingest.app, name="ingest")
for _command in (
    analyses.demo,
    network.network,
    network.predict,
    network.validate,
    analyses.voxelwise,
    pipeline.run,
):
    app.command()(_command)


@app.command()
def info(store: Annotated[str, argument("A cohort or a result.", "STORE")]) -> None:
    """Describe a store, or the progress of an unfinished one."""
    print_info(store)


@app.command()
def export(
    result: Annotated[str, argument("The result of an analysis.", "RESULT")],
    out: Annotated[str, option("The folder to write.", "DIR")],
    overwrite: Overwrite = False,
) -> None:
    """Write a result as NIfTI maps and TSV tables."""
    with without_convergence_warning():
        typer.echo(f"Wrote {len(bnsp.export(result, out, overwrite=overwrite))} files to {out}.")
    exit_unless_converged(bnsp.open_store(result))


@app.command()
def report(
    result: Annotated[str, argument("The result of an analysis.", "RESULT")],
    out: Annotated[str, option("The file to write.", "report.html")],
    overwrite: Overwrite = False,
) -> None:
    """Write a result as one HTML page, with its findings, pictures and methods."""
    with without_convergence_warning():
        bnsp.report(result, out, overwrite=overwrite)
    typer.echo(f"Wrote {out}.")
    exit_unless_converged(bnsp.open_store(result))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _note(record.getMessage())


def _note(message: str) -> None:
    # Looked up each time, as a progress bar stands in for stderr while it is drawn.
    stamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%d %H:%M:%S ")
    print(stamp + message, file=sys.stderr, flush=True)


def main(arguments: list[str] | None = None) -> None:
    logger, notes = logging.getLogger("bnsp_dask"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(notes)
    # Schedulers end a job with SIGTERM, and our own jobs and leases should go with it.
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="bnsp")
    except (bnsp.BnspError, OSError) as error:
        _note(f"Error: {spelled(getattr(error, 'marked', str(error)), as_flag)}")
        sys.exit(TRY_AGAIN if isinstance(error, bnsp.UnavailableError) else USER_ERROR)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            _note("Interrupted. Run the same command again to resume.")
        raise
    finally:
        signal.signal(signal.SIGTERM, on_term)
        logger.removeHandler(notes)
