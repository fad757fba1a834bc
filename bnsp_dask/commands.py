"""Every public function with its options: the analyses', the ingests', and those that serve all."""

from typing import Any

from bnsp_dask.cohort.settings import INGESTS
from bnsp_dask.datasets.settings import DEMO
from bnsp_dask.errors import as_key, named
from bnsp_dask.options import (
    Checked,
    Command,
    Execution,
    Names,
    Opened,
    PathArgument,
    Replacing,
    ResultInput,
    Written,
    option,
)
from bnsp_dask.registry import ANALYSES


class _Info(Checked):
    store: Opened = option(..., "A cohort or a result.")


class Sharing(Replacing):
    name_participants: bool = option(False, "Give the ids of those left out, and not only counts.")


class _Export(Sharing):
    out: Written = option(..., "The folder to write.")


class _Report(Sharing):
    result: Opened = option(..., "The result of an analysis, or a cohort.")
    out: Written = option(..., "The file to write.")


class _Run(Checked):
    pipeline: PathArgument = option(..., "A file that lists the steps.")
    dry_run: bool = option(
        False, "Check the inputs on this machine, show the steps, and write nothing."
    )
    out: Written = option(None, "Where to write, in place of the file's out.")


class _Withdrawal(_Run):
    ids: Names = option(..., "The participants who have withdrawn.", min_length=1)
    dry_run: bool = option(False, "List what would be removed, and remove nothing.")
    out: Written = option(None, "Where the pipeline wrote, in place of the file's out.")


def _in_a_pipeline(name: str, value: Any) -> str:
    """Spell as a key of the file whatever is not an option of `run` itself."""
    return named(name, value) if name in RUN.options else as_key(name, value)


RUN = Command(
    "run",
    "Ingest, analyse, export and report, doing only what is not yet done.",
    "bnsp_dask.pipelines.run:run",
    (_Run, Execution),
    "bnsp_dask.pipelines.run:show_steps",
    _in_a_pipeline,
)
WITHDRAW = Command(
    "withdraw",
    "Remove a pipeline's cohorts and results that hold some participants.",
    "bnsp_dask.pipelines.withdraw:withdraw",
    (_Withdrawal,),
    "bnsp_dask.pipelines.withdraw:show_removals",
)
VERIFY = Command(
    "verify",
    "Read all of a store, and name whatever is damaged.",
    "bnsp_dask.verifying:verify",
    (_Info, Execution),
    "bnsp_dask.results:show_lines",
)
INFO = Command(
    "info",
    "Describe a store, or the progress of an unfinished one.",
    "bnsp_dask.results:info",
    (_Info,),
    "bnsp_dask.results:show_lines",
)
EXPORT = Command(
    "export",
    "Write a result as maps in the input's format, and TSV tables.",
    "bnsp_dask.results:export",
    (ResultInput, _Export),
    "bnsp_dask.results:show_files",
)
REPORT = Command(
    "report",
    "Write one HTML page: a result's findings and methods, or the quality of a cohort's scans.",
    "bnsp_dask.results:report",
    (_Report,),
    "bnsp_dask.results:show_files",
)
COMMANDS = [
    DEMO,
    *(ingest.command for ingest in INGESTS),
    *(each for analysis in ANALYSES for each in (analysis.command, *analysis.other_commands)),
    RUN,
    WITHDRAW,
    INFO,
    VERIFY,
    EXPORT,
    REPORT,
]
