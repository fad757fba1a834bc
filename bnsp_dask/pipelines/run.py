"""Running a pipeline file: only what is not done, and never over an earlier result."""

import contextlib
import json
import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from bnsp_dask.cohort.intake import Intake
from bnsp_dask.cohort.opening import Cohort, cohort_with, open_cohort, possible_columns_of
from bnsp_dask.cohort.quality import read_quality
from bnsp_dask.cohort.request import with_local_inputs
from bnsp_dask.cohort.writing import write_cohort
from bnsp_dask.commands import RUN
from bnsp_dask.errors import (
    BnspError,
    ConvergenceWarning,
    DamagedError,
    EditedError,
    UnavailableError,
    refuse_if_any,
    spelled,
    warn,
)
from bnsp_dask.execution.runner import Runner
from bnsp_dask.fitting import BaseFit, Run, changes_since, finish_together, identify_run, split_runs
from bnsp_dask.io.sessions import has_sessions
from bnsp_dask.options import documented
from bnsp_dask.pipelines.cohorts import find_cohorts
from bnsp_dask.pipelines.file import Pipeline, Step, read_pipeline
from bnsp_dask.presentation.digest import NAMES_PARTICIPANTS, is_edited, is_superseded
from bnsp_dask.presentation.export import MANIFEST, read_manifest
from bnsp_dask.results import export, report
from bnsp_dask.storage.draft import tidy
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import WORK, read_attributes
from bnsp_dask.storage.opening import Published, open_published, open_store

logger = logging.getLogger(__name__)

LATEST = "latest.json"
_OWNER = "pipeline.txt"
RESULT, EXPORT, REPORT = "result.zarr", "export", "report.html"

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
    options, execution = RUN.check(locals()).values()
    dry_run, runner = (
        options.dry_run,
        Runner(**execution.model_dump()),
    )  # a dry run checks these too
    try:
        declared = read_pipeline(pipeline, out)
        with Runner(workers) if dry_run else runner as runner:
            if not dry_run:
                runner.hold(declared.out)
            require_own_folder(declared)
            with _with_local_inputs(declared) as local:
                rows = _run(runner, local, dry_run)
    except BnspError as error:
        raise type(error)(spelled(error.marked, RUN.spelling)) from error
    return pd.DataFrame.from_dict(rows, "index", columns=["state", "size", "store", "converged"])


def show_steps(steps: pd.DataFrame, arguments: Any) -> str:
    lines = [
        f"{name}: {step['state']}; {step['size']}\n  {step['store']}"
        for name, step in steps.iterrows()
    ]
    return "\n".join(lines)


def require_own_folder(pipeline: Pipeline) -> None:
    """Refuse another pipeline's folder: each would take the other's cohort for a changed one."""
    if (owner := (pipeline.out.read(_OWNER) or b"").decode()) not in ("", pipeline.name):
        raise BnspError(
            f"{pipeline.out} is where {owner} writes. Give {pipeline.name} an out of its own "
            f"or, if you renamed the file, delete {pipeline.out / _OWNER}."
        )


@contextlib.contextmanager
def _with_local_inputs(pipeline: Pipeline) -> Iterator[Pipeline]:
    if (step := pipeline.cohort) is None:
        yield pipeline
        return
    with with_local_inputs(step.settings) as copies:
        given = step.given | json.loads(json.dumps(copies, default=str))
        settings = step.settings.model_copy(update=copies)
        yield pipeline._replace(cohort=step._replace(settings=settings, given=given))


def _run(runner: Runner, pipeline: Pipeline, dry_run: bool) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    store, intake = None, None
    if pipeline.cohort is not None:
        cohorts = find_cohorts(pipeline.out, pipeline.cohort)
        intake = cohorts.check(runner)
        store = cohorts.store() if intake is None else intake.request.out
        rows["cohort"] = _cohort_row(_cohort_to_be(store, intake), intake, dry_run)
    checked = _check_all(pipeline, store, intake)
    if not dry_run:
        pipeline.out.write(_OWNER, pipeline.name.encode())
    if intake is not None and not dry_run:
        write_cohort(runner, intake)
        cohorts.note_current(intake.request.out)
        checked = _check_all(pipeline, store, None)  # now that it has a digest
    if dry_run:
        planned = {step.name: _plan_step(pipeline, step, fit) for step, fit in checked}
    else:
        planned = _run_steps(runner, pipeline, checked)
    rows |= {step.name: planned[step.name] | {"size": fit.size} for step, fit in checked}
    if not dry_run:
        latest = {name: row["store"].removeprefix(f"{pipeline.out}/") for name, row in rows.items()}
        pipeline.out.write_json(LATEST, latest)
    return rows


def _cohort_to_be(store: Location, intake: Intake | None, step: Step | None = None) -> Cohort:
    """Describe the cohort as it will be once the intake, if there is one, is written."""
    changes, columns = (step.changes, possible_columns_of(step.settings)) if step else (None, ())
    if intake is None or not (intake.sources or intake.changes_table):
        return open_cohort(store.url, None, changes, columns)
    # With only its table to change, the digest and the quality of its data are known already.
    earlier = None if intake.sources or intake.relabels else intake.request.earlier
    digest = earlier and earlier.attributes.get("data_fingerprint")
    attributes = intake.attributes | dict.fromkeys(("fingerprint", "data_fingerprint"), digest)
    cohort = cohort_with(
        intake.table, intake.space, attributes, Published(store, ""), changes, columns
    )
    return cohort._replace(quality=read_quality(earlier) if earlier else None)


def _cohort_row(cohort: Cohort, intake: Intake | None, dry_run: bool) -> Row:
    subjects, space, changes = len(cohort.participants.table), cohort.space, []
    unit = "scans" if has_sessions(cohort.participants.table.index) else "subjects"
    if intake is not None and intake.sources:
        changes.append(f"{len(intake.sources):,} {unit} {'to add' if dry_run else 'added'}")
    if intake is not None and intake.changes_table:
        changes.append(f"table {'to update' if dry_run else 'updated'}")
    room = format_bytes(subjects * space.size * np.dtype(space.values.dtype).itemsize)
    size = f"{subjects:,} {unit} by {space.size:,} values, at most {room}"
    return {
        "state": ", ".join(changes) or "unchanged",
        "size": size,
        "store": cohort.store.location.url,
    }


def _check_all(
    pipeline: Pipeline, store: Location | None, intake: Intake | None
) -> list[tuple[Step, BaseFit]]:
    checked = [each for step in pipeline.steps for each in _check(step, store, intake)]
    names = Counter(step.name.casefold() for step, _ in checked)
    refuse_if_any((name for name in names if names[name] > 1), "Several steps have the name:")
    return checked


def _check(step: Step, store: Location | None, intake: Intake | None) -> list[tuple[Step, BaseFit]]:
    """Make a step's checks. One that asks for several runs becomes a step for each."""
    try:
        cohort = _cohort_to_be(store, intake, step) if store and step.analysis.dimension else None
        steps = [
            step._replace(name=f"{step.name}-{name}", settings=settings)
            for name, settings in split_runs(step.analysis, cohort, step.settings).items()
        ]
        return [
            (each, step.analysis.load("fit").Fit(cohort, each.settings)) for each in steps or [step]
        ]
    except UnavailableError:
        raise
    except BnspError as error:
        raise BnspError(f"{step.heading}: {error.marked}") from None


def _is_to_do(store: Location, fit: BaseFit) -> bool:
    earlier = read_attributes(store)
    return earlier is None or fit.goes_further(earlier)


def _plan_step(pipeline: Pipeline, step: Step, fit: BaseFit) -> Row:
    if step.analysis.dimension and not fit.cohort.attributes["fingerprint"]:
        return {"state": "to do", "store": f"in a new folder of {pipeline.out / step.name}"}
    store = _find_folder(pipeline.out / step.name, step, fit) / RESULT
    if _is_to_do(store, fit):
        return {"state": "to resume" if (store / WORK).exists() else "to do", "store": store.url}
    converged = step.analysis.attributes(open_store(store.url)).converged
    return {"state": "unchanged", "store": store.url, "converged": converged}


def _run_steps(
    runner: Runner, pipeline: Pipeline, checked: list[tuple[Step, BaseFit]]
) -> dict[str, Row]:
    """Run side by side the analyses that are not done, and then export and report each."""
    folders, runs, rows = {}, {}, {}
    for step, fit in checked:
        folders[step.name] = _find_folder(pipeline.out / step.name, step, fit)
        if _is_to_do(store := folders[step.name] / RESULT, fit):
            logger.info("Running %s", step.heading)
            runs[step.name] = Run(step.analysis, fit, step.settings, store)
    mistake = None
    try:
        finish_together(runner, runs, overwrite=False)
    except UnavailableError:
        raise
    except BnspError as error:
        mistake = error  # the other steps still get their exports and reports
    for step, _ in checked:
        if read_attributes(store := folders[step.name] / RESULT) is None:
            continue
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # given below
            if step.name in runs:
                runs[step.name].result(f"{step.heading}: " if len(runs) > 1 else "")
            tidy(store)  # its work is left if a run was killed in its last moment
            open_published(store).require_files()
            _present(pipeline, folders[step.name], step.analysis.dimension is not None)
        attributes = step.analysis.attributes(open_store(store.url))
        if not attributes.converged:
            faults = "; ".join(attributes.convergence_faults)
            message = f"{step.heading} has not converged: {faults}. Do not report it."
            warn(ConvergenceWarning(message))
        state = "done" if step.name in runs else "unchanged"
        rows[step.name] = {"state": state, "store": store.url, "converged": attributes.converged}
    if mistake:
        raise mistake
    return rows


def _present(pipeline: Pipeline, folder: Location, of_cohort: bool) -> None:
    """Write a result's export and its report, unless they are there as they are wanted."""
    store, naming = (folder / RESULT).url, pipeline.name_participants and of_cohort
    manifest, page = read_manifest(folder / EXPORT) or {"files": None}, folder.read(REPORT)
    files = set(manifest["files"] or [MANIFEST])
    if manifest.get("subjects_left_out"):
        logger.warning("%s is from an earlier release, and names participants.", folder / EXPORT)
    # A fit that was continued keeps its folder, where these may be of its earlier draws.
    attributes = read_attributes(folder / RESULT) or {}
    continued = manifest.get("sweeps") != attributes.get("sweeps")
    try:
        if pipeline.report and (
            page is None
            or (
                is_edited(page) is False
                and ((NAMES_PARTICIPANTS in page) != naming or is_superseded(page, attributes))
            )
        ):
            report(store, (folder / REPORT).url, name_participants=naming)
        lacking = files - set((folder / EXPORT).children())
        if pipeline.export and (continued or lacking or ("left_out.tsv" in files) != naming):
            export(store, (folder / EXPORT).url, name_participants=naming)
    except EditedError:
        logger.warning("%s is out of date, but is left: it may hold your work.", folder / EXPORT)


def _find_folder(parent: Location, step: Step, fit: BaseFit) -> Location:
    """Find the folder of the result with these inputs and settings, or name a new one."""
    prefix = f"n{len(fit.design.rows)}-" if step.analysis.dimension else ""
    folder = parent / (prefix + identify_run(step.analysis, fit, step.settings)["fingerprint"][:12])
    if not folder.exists():
        # An earlier release may have named it otherwise, or computed it otherwise.
        outdated = {}
        for other in (parent / name for name in parent.children() if name.startswith(prefix)):
            with contextlib.suppress(DamagedError):
                outdated[other] = changes_since(
                    read_attributes(other / RESULT), step.analysis, fit, step.settings
                )
                if outdated[other] == []:
                    return other
        for other, changes in outdated.items():
            if changes:
                logger.warning(
                    "This release computes %s otherwise: %s. "
                    "So it gets a new result, and %s is kept.",
                    step.heading,
                    "; ".join(changes),
                    other,
                )
    return folder
