"""Running a pipeline file: only what is not done, and never over an earlier result."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from bnsp_dask.cohort.opening import Cohort, open_cohort
from bnsp_dask.cohort.writing import Intake, write_cohort
from bnsp_dask.commands import RUN
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import BnspError, UnavailableError, spelled
from bnsp_dask.execution.runner import Runner
from bnsp_dask.fitting import run_analysis
from bnsp_dask.options import Execution, documented
from bnsp_dask.pipelines.cohorts import find_cohorts
from bnsp_dask.pipelines.file import Pipeline, Step, read_pipeline
from bnsp_dask.presentation.export import is_exported
from bnsp_dask.results import export, report
from bnsp_dask.storage.beginning import fingerprint
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import WORK, Published, open_store, read_attributes

logger = logging.getLogger(__name__)

LATEST = "latest.json"
_OWNER = "pipeline.txt"
_RESULT = "result.zarr"

Row = dict[str, Any]


@documented(RUN)
def run(
    pipeline: PathLike,
    *,
    dry_run: bool = False,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> pd.DataFrame:
    """Run a pipeline file: ingest, analyse, export and report, doing only what is not yet done.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    pandas.DataFrame
        Each step's ``state``, ``size``, ``store`` and ``converged``.

    Examples
    --------
    >>> from pathlib import Path
    >>> import bnsp_dask as bnsp
    >>> _ = Path("study.toml").write_text('''
    ... out = "derivatives"
    ... [ingest.connectomes]
    ... files = "bnsp-demo/data/*_connectome.csv"
    ... participants = "bnsp-demo/data/participants.tsv"
    ... [network.memory]
    ... response = "memory"
    ... ''')
    >>> bnsp.run("study.toml", dry_run=True)["state"].tolist()
    ['120 subjects to add', 'to do']
    """
    runner = Runner(**Execution.among(locals()).model_dump())  # a dry run checks these too
    try:
        declared = read_pipeline(pipeline, out)
        with Runner(workers) if dry_run else runner as runner:
            if not dry_run:
                runner.hold(declared.out)
            _require_own_folder(declared)
            rows = _run(runner, declared, bool(dry_run))
    except BnspError as error:
        raise type(error)(spelled(error.marked, RUN.spelling)) from error
    return pd.DataFrame.from_dict(rows, "index", columns=["state", "size", "store", "converged"])


def show_steps(steps: pd.DataFrame, arguments: Any) -> str:
    lines = [
        f"{name}: {step['state']}; {step['size']}\n  {step['store']}"
        for name, step in steps.iterrows()
    ]
    if unconverged := list(steps.index[steps["converged"].eq(False)]):
        lines.append(f"Not converged, so do not report: {', '.join(unconverged)}.")
    return "\n".join(lines)


def _require_own_folder(pipeline: Pipeline) -> None:
    """Refuse another pipeline's folder: each would take the other's cohort for a changed one."""
    if (owner := (pipeline.out.read(_OWNER) or b"").decode()) not in ("", pipeline.name):
        raise BnspError(
            f"{pipeline.out} is where {owner} writes. Give {pipeline.name} an out of its own "
            f"or, if you renamed the file, delete {pipeline.out / _OWNER}."
        )


def _run(runner: Runner, pipeline: Pipeline, dry_run: bool) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    cohort, outline, intake = None, None, None
    if pipeline.cohort is not None:
        cohorts = find_cohorts(pipeline.out, pipeline.cohort)
        intake = None if cohorts.is_current() else cohorts.check(runner)
        cohort = cohorts.store() if intake is None else intake.request.out
        outline = _cohort_to_be(cohort, intake)
        rows["cohort"] = _cohort_row(outline, intake, dry_run)
    sizes = [_check(step, outline) for step in pipeline.steps]
    if not dry_run:
        pipeline.out.write(_OWNER, pipeline.name.encode())
    if intake is not None and not dry_run:
        write_cohort(runner, intake)
        cohorts.note_current(intake.request.out)
    for step, size in zip(pipeline.steps, sizes, strict=True):
        if dry_run and intake is not None and intake.sources and step.analysis.dimension:
            row = {"state": "to do", "store": f"in a new folder of {pipeline.out / step.name}"}
        else:
            row = _run_step(runner, pipeline, step, cohort, dry_run)
        rows[step.name] = row | {"size": size}
    if not dry_run:
        latest = {name: row["store"].removeprefix(f"{pipeline.out}/") for name, row in rows.items()}
        pipeline.out.write_json(LATEST, latest)
    return rows


def _cohort_to_be(store: Location, intake: Intake | None) -> Cohort:
    """Describe the cohort as it will be once the intake, if there is one, is written."""
    if intake is None:
        return open_cohort(store.url)
    participants = Participants.of(intake.table, intake.attributes)
    return Cohort(
        participants, intake.space, intake.attributes, Published(store, "", len(intake.table))
    )


def _cohort_row(cohort: Cohort, intake: Intake | None, dry_run: bool) -> Row:
    subjects, new, space = (
        len(cohort.participants.table),
        len(intake.sources) if intake else 0,
        cohort.space,
    )
    state = f"{new:,} subjects {'to add' if dry_run else 'added'}" if new else "unchanged"
    room = format_bytes(subjects * space.size * np.dtype(space.values.dtype).itemsize)
    size = f"{subjects:,} subjects by {space.size:,} values, at most {room}"
    return {"state": state, "size": size, "store": cohort.store.location.url}


def _check(step: Step, outline: Cohort | None) -> str:
    """Make a step's checks, and give the size of its work."""
    try:
        return step.analysis.load("fit").Fit(outline, step.settings).size
    except UnavailableError:
        raise
    except BnspError as error:
        raise BnspError(f"[{step.analysis.name}.{step.name}]: {error.marked}") from None


def _run_step(
    runner: Runner, pipeline: Pipeline, step: Step, cohort: Location | None, dry_run: bool
) -> Row:
    analysis = step.analysis
    inputs = [cohort.url] if cohort and analysis.dimension else []
    folder = pipeline.out / step.name / _folder_name(step, inputs)
    store, state = folder / _RESULT, "unchanged"
    if read_attributes(store) is None:
        if dry_run:
            return {
                "state": "to resume" if (store / WORK).exists() else "to do",
                "store": store.url,
            }
        logger.info("Running [%s.%s]", analysis.name, step.name)
        with runner.as_current():
            run_analysis(
                analysis,
                step.settings.model_dump() | {"cohort": cohort and cohort.url, "out": store.url},
            )
        state = "done"
    attributes = read_attributes(store) or {}
    if not dry_run:
        store.delete(WORK)  # left if a run was killed in its last moment
        analysis.attributes(open_store(store.url)).warn_unless_converged()
        if pipeline.export and not is_exported(attributes["fingerprint"], folder / "export"):
            export(store.url, (folder / "export").url)
        if pipeline.report and not (folder / "report.html").exists():
            report(store.url, (folder / "report.html").url)
    return {"state": state, "store": store.url, "converged": attributes["converged"]}


def _folder_name(step: Step, inputs: list[str]) -> str:
    """Name a result's folder: the same for the same cohort and settings, and new for others."""
    cohorts = [open_store(url) for url in inputs]
    # Defaults are left out, so that a release which adds a setting does not redo every result.
    settings = step.settings.model_dump_json(exclude_defaults=True)
    digest = fingerprint(
        step.analysis.name, settings, [cohort.attrs["fingerprint"] for cohort in cohorts]
    )
    return "".join(f"n{cohort.sizes['subject']}-" for cohort in cohorts) + digest[:12]
