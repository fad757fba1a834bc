"""Running a pipeline file: only what is not done, and never over an earlier result."""

import logging
from typing import Any

import pandas as pd
from dask.utils import format_bytes

from bnsp_dask.cohort.writing import Intake, write_cohort
from bnsp_dask.design.participants import as_participants, load_participants
from bnsp_dask.errors import BnspError, UnavailableError, warn_unless_converged
from bnsp_dask.execution.runner import Runner
from bnsp_dask.pipelines.analyses import ANALYSES, Outline
from bnsp_dask.pipelines.cohorts import find_cohorts
from bnsp_dask.pipelines.file import Pipeline, Step, read_pipeline
from bnsp_dask.reporting.page import report
from bnsp_dask.results.export import export, is_exported
from bnsp_dask.storage.beginning import fingerprint
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import WORK, open_store, read_attributes

logger = logging.getLogger(__name__)

LATEST = "latest.json"
_OWNER = "pipeline.txt"
_RESULT = "result.zarr"

Row = dict[str, Any]


def run(
    pipeline: PathLike,
    *,
    dry_run: bool = False,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> pd.DataFrame:
    """Run a pipeline file. Returns each step's `state`, `size`, `store` and `converged`.

    With `dry_run`, the inputs are checked on this machine, and nothing is written.
    """
    plan = read_pipeline(pipeline, out)
    runner = Runner(workers, scheduler, cluster)  # a dry run checks these too
    with Runner(workers) if dry_run else runner as runner:
        if not dry_run:
            runner.hold(plan.out)
        _require_own_folder(plan)
        rows = _run(runner, plan, dry_run)
    return pd.DataFrame.from_dict(rows, "index", columns=["state", "size", "store", "converged"])


def _require_own_folder(plan: Pipeline) -> None:
    """Two pipelines in one folder would each take the other's cohort for a changed one."""
    if (owner := (plan.out.read(_OWNER) or b"").decode()) not in ("", plan.name):
        raise BnspError(
            f"{plan.out} is where {owner} writes. Give {plan.name} an out of its own or, if you "
            f"renamed the file, delete {plan.out / _OWNER}."
        )


def _run(runner: Runner, plan: Pipeline, dry_run: bool) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    cohort, outline, intake = None, None, None
    if plan.ingest is not None:
        cohorts = find_cohorts(plan.out, plan.ingest)
        intake = None if cohorts.is_current() else cohorts.check(runner)
        cohort = cohorts.store() if intake is None else intake.request.out
        outline = _outline(cohort, intake)
        rows["cohort"] = _cohort_row(cohort, outline, intake, dry_run)
    sizes = [_check(step, outline) for step in plan.steps]
    if not dry_run:
        plan.out.write(_OWNER, plan.name.encode())
    if intake is not None and not dry_run:
        write_cohort(runner, intake)
        cohorts.note_current(intake.request.out)
    for step, size in zip(plan.steps, sizes, strict=True):
        if dry_run and intake is not None and intake.sources and ANALYSES[step.analysis].cohorts:
            row = {"state": "to do", "store": f"in a new folder of {plan.out / step.name}"}
        else:
            row = _run_step(runner, plan, step, cohort, dry_run)
        rows[step.name] = row | {"size": size}
    if not dry_run:
        latest = {name: row["store"].removeprefix(f"{plan.out}/") for name, row in rows.items()}
        plan.out.write_json(LATEST, latest)
    return rows


def _outline(cohort: Location, intake: Intake | None) -> Outline:
    if intake is not None:
        participants = as_participants(intake.table, intake.attributes)
        return Outline(participants, intake.width, intake.attributes.get("grid"))
    stored = open_store(cohort.url)
    width = stored.sizes.get("edge") or stored.sizes["voxel"]
    return Outline(load_participants(cohort), width, stored.attrs.get("grid"))


def _cohort_row(cohort: Location, outline: Outline, intake: Intake | None, dry_run: bool) -> Row:
    subjects, new = len(outline.participants.table), len(intake.sources) if intake else 0
    state = f"{new:,} subjects {'to add' if dry_run else 'added'}" if new else "unchanged"
    room = format_bytes(subjects * outline.width * (8 if outline.grid is None else 4))
    size = f"{subjects:,} subjects by {outline.width:,} values, at most {room}"
    return {"state": state, "size": size, "store": cohort.url}


def _check(step: Step, outline: Any) -> str:
    try:
        return ANALYSES[step.analysis].check(outline, step.settings)
    except UnavailableError:
        raise
    except BnspError as error:
        raise BnspError(f"[{step.analysis}.{step.name}]: {error}") from None


def _run_step(
    runner: Runner, plan: Pipeline, step: Step, cohort: Location | None, dry_run: bool
) -> Row:
    analysis = ANALYSES[step.analysis]
    inputs = [cohort.url] if cohort and analysis.cohorts else []
    folder = plan.out / step.name / _folder_name(step, inputs)
    store, state = folder / _RESULT, "unchanged"
    if read_attributes(store) is None:
        if dry_run:
            return {
                "state": "to resume" if (store / WORK).exists() else "to do",
                "store": store.url,
            }
        logger.info("Running [%s.%s]", step.analysis, step.name)
        with runner.as_current():
            settings = step.settings.model_dump(exclude_unset=True)
            analysis.fit(*inputs, out=store.url, **settings)
        state = "done"
    attributes = read_attributes(store) or {}
    if not dry_run:
        store.delete(WORK)  # left if a run was killed in its last moment
        warn_unless_converged(attributes)
        if plan.export and not is_exported(attributes["fingerprint"], folder / "export"):
            export(store.url, (folder / "export").url)
        if plan.report and not (folder / "report.html").exists():
            report(store.url, (folder / "report.html").url)
    return {"state": state, "store": store.url, "converged": attributes["converged"]}


def _folder_name(step: Step, inputs: list[str]) -> str:
    """The same cohort and settings lead to the same folder, and any others to a new one."""
    cohorts = [open_store(url) for url in inputs]
    # Defaults are left out, so that a release which adds a setting does not redo every result.
    settings = step.settings.model_dump_json(exclude_defaults=True)
    digest = fingerprint(step.analysis, settings, [own.attrs["fingerprint"] for own in cohorts])
    return "".join(f"n{own.sizes['subject']}-" for own in cohorts) + digest[:12]
