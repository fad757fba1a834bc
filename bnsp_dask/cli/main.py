"""The `bnsp` command: running a public function, and turning its outcome into an exit status."""

import functools
import logging
import pkgutil
import sys
import time
import traceback
import warnings
from typing import Any, cast

import click

from bnsp_dask.cli.parameters import described, parameters
from bnsp_dask.cli.signals import ending_on_signals
from bnsp_dask.commands import COMMANDS
from bnsp_dask.errors import (
    BnspError,
    ConvergenceWarning,
    Note,
    StatisticalWarning,
    UnavailableError,
    as_flag,
    spelled,
    without_secrets,
)
from bnsp_dask.options import Command
from bnsp_dask.storage.versions import __version__

USER_ERROR, NOT_CONVERGED, OUR_BUG, TRY_AGAIN, INTERRUPTED = 2, 3, 70, 75, 130  # see sysexits.h


def main(arguments: list[str] | None = None) -> None:
    logger, notes = logging.getLogger("bnsp_dask"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(notes)
    logging.getLogger("asyncio").addFilter(_is_no_lost_connection)
    logging.getLogger("tornado.application").addFilter(_is_no_early_cancel)
    try:
        with ending_on_signals(INTERRUPTED):
            application().main(arguments, prog_name="bnsp")
    finally:
        logger.removeHandler(notes)


def application() -> click.Group:
    """Build the whole command line from the list of commands."""
    root = click.Group(help="Bayesian analysis of brain imaging cohorts. Start with `bnsp demo`.")
    ingest = click.Group("ingest", help="Read a cohort's files into a store.")
    tracing = click.Option(["--traceback"], is_flag=True, help="Show where an error arose.")
    root.add_command(ingest)
    root.params.append(tracing)
    for command in COMMANDS:
        if command.name is not None:
            group, _, name = command.name.rpartition(" ")
            made = click.Command(
                name,
                callback=functools.partial(_invoke, command),
                params=[*parameters(command), tracing],
                help=described(command),
                short_help=command.summary,
            )
            (ingest if group else root).add_command(made)
    return click.version_option(__version__, message="bnsp-dask %(version)s")(root)


def _invoke(command: Command, /, **arguments: Any) -> None:
    tracing = (
        arguments.pop("traceback") or click.get_current_context().find_root().params["traceback"]
    )
    try:
        status = _run(command, arguments)
    except KeyboardInterrupt:
        _note("Interrupted. Run the same command again to resume.")
        status = INTERRUPTED
    except (BnspError, OSError, MemoryError) as error:
        if tracing:
            _print_traceback(error)
        lacking = "There is not enough memory. " if isinstance(error, MemoryError) else ""
        _note(f"Error: {lacking}{getattr(error, 'marked', error)}")
        status = TRY_AGAIN if isinstance(error, UnavailableError | MemoryError) else USER_ERROR
    except Exception as error:
        _print_traceback(error)
        _note(f"Error: this is a bug in bnsp-dask {__version__}. Please report it.")
        status = OUR_BUG
    sys.exit(status)


def _run(command: Command, arguments: dict[str, Any]) -> int:
    """Call a command's function, print its value, and give the exit status.

    Our warnings become notes.
    """
    unconverged: list[str] = []
    show_others = warnings.showwarning

    def show(warning: Any, *details: Any) -> None:
        if isinstance(warning, StatisticalWarning):
            text = spelled(warning.marked, command.spelling)
            if isinstance(warning, ConvergenceWarning):
                unconverged.append(text)
            else:
                _note(f"Note: {text}")
        else:
            show_others(warning, *details)

    for name, option in command.options.items():
        if arguments[name] is None:
            arguments[name] = option.field.default
    with warnings.catch_warnings(action="always", category=StatisticalWarning):
        warnings.showwarning = cast(Any, show)
        value = pkgutil.resolve_name(command.function)(**arguments)
        click.echo(pkgutil.resolve_name(command.show)(value, arguments))
    for text in dict.fromkeys(unconverged):  # last, where it cannot be missed
        _note(text)
    return NOT_CONVERGED if unconverged else 0


def _print_traceback(error: BaseException) -> None:
    """Print an error with those behind it, which `raise ... from None` hides."""
    link: BaseException | None = error
    while link is not None:
        link.__suppress_context__, link = False, link.__cause__ or link.__context__
    print(without_secrets("".join(traceback.format_exception(error))), file=sys.stderr)


def _is_no_lost_connection(record: logging.LogRecord) -> bool:
    """Drop the traceback that aiohttp leaves when a server goes away. Our own error says so."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectionError))


def _is_no_early_cancel(record: logging.LogRecord) -> bool:
    """Drop the traceback that Dask leaves if an interrupt comes before its call has begun."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, NameError) and "sync.<locals>.cancel" in record.getMessage())


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _note(record.msg.marked if isinstance(record.msg, Note) else record.getMessage())


def _note(message: str) -> None:
    # Looked up each time, as a progress bar stands in for stderr while it is drawn.
    stamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%d %H:%M:%S ")
    print(stamp + spelled(message, as_flag), file=sys.stderr, flush=True)
