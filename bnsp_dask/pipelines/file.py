"""Reading and checking a pipeline file. Its keys are the declared options."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bnsp_dask.analysis import Analysis
from bnsp_dask.cohort.opening import cohort_kinds
from bnsp_dask.cohort.settings import BUILT_IN, Ingest
from bnsp_dask.errors import BnspError, listing, refuse_if_any, suggestion
from bnsp_dask.io.genotypes import expand_lists
from bnsp_dask.options import Checked, FitChanges, Settings, read_toml
from bnsp_dask.registry import ANALYSES, COHORT_SOURCES
from bnsp_dask.storage.location import Location, PathLike

COHORTS = "cohorts"
_ANALYSES = {analysis.name: analysis for analysis in ANALYSES}
_INGESTS = {ingest.name: ingest for ingest in COHORT_SOURCES}


class _Top(Settings):
    out: str | None = None
    export: bool = True
    report: bool = True
    name_participants: bool = False


class IngestStep(NamedTuple):
    ingest: Ingest
    settings: Checked
    given: dict[str, Any]  # the keys that say how the cohort is made, with absolute paths


class Step(NamedTuple):
    name: str
    analysis: Analysis
    settings: Settings
    changes: FitChanges

    @property
    def heading(self) -> str:
        return f"[{self.analysis.name}.{self.name}]"


class Pipeline(NamedTuple):
    name: str
    out: Location
    cohort: IngestStep | None
    steps: list[Step]
    export: bool
    report: bool
    name_participants: bool


def read_pipeline(file: PathLike, out: PathLike | None = None) -> Pipeline:
    path = Path(file).expanduser().absolute()
    content, where = read_toml(path), f"{path}: "
    _require_known(content, [*_Top.model_fields, "ingest", *_ANALYSES], where)
    top = _Top.of({key: content[key] for key in content.keys() & _Top.model_fields}, where)
    if out is None:
        if not top.out:
            raise BnspError(f"{where}out is missing.")
        out = top.out if "://" in top.out else path.parent / _expanded(top.out)
    ingest = _read_ingest(content["ingest"], path, top.seed) if "ingest" in content else None
    steps = [
        _read_step(name, _ANALYSES[analysis], table, ingest, top.seed, path)
        for analysis in content
        if analysis in _ANALYSES
        for name, table in _named_tables(content[analysis], analysis, path).items()
    ]
    names = [COHORTS, "cohort", *(step.name.casefold() for step in steps)]
    if taken := {name for name in names if names.count(name) > 1}:
        raise BnspError(f"{where}the name {listing(sorted(taken))} is taken. Choose another.")
    if ingest is None and not steps:
        raise BnspError(f"{where}there is nothing to run.")
    return Pipeline(
        path.name, Location.of(out), ingest, steps, top.export, top.report, top.name_participants
    )


def _require_known(table: Iterable[str], known: list[str], where: str) -> None:
    unknown = (f"{key}. {suggestion(key, known)}" for key in table if key not in known)
    refuse_if_any(unknown, f"{where}these are not settings:")


def _named_tables(tables: Any, section: str, path: Path) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or {type(table) for table in tables.values()} != {dict}:
        example = "images" if section == "ingest" else "NAME"
        raise BnspError(f"{path}: [{section}] needs a second part, as in [{section}.{example}].")
    return tables


def _read_step(
    name: str,
    analysis: Analysis,
    table: dict[str, Any],
    cohort: IngestStep | None,
    seed: int,
    path: Path,
) -> Step:
    where = f"{path}, [{analysis.name}.{name}]: "
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name):
        raise BnspError(f"{where}the name becomes a folder's, so use letters, digits, - and _.")
    suitable = [each for each in COHORT_SOURCES if each.kind in cohort_kinds(analysis.dimension)]
    if analysis.dimension and (cohort is None or cohort.ingest not in suitable):
        raise BnspError(
            f"{where}this needs {' or '.join(f'[ingest.{each.name}]' for each in suitable)}."
        )
    changing = list(FitChanges.model_fields) if analysis.dimension else []
    _require_known(table, [each.name for each in analysis.settings.options()] + changing, where)
    changes = {key: table.pop(key) for key in changing if key in table}
    if "participants" in changes:
        changes["participants"] = _paths(
            changes["participants"], True, path, f"{where}participants"
        )
    if "genotypes" in changes:
        changes["genotypes"] = _paths(changes["genotypes"], False, path, f"{where}genotypes")
    changes["variants"] = expand_lists(FitChanges.of(changes, where).variants, path.parent)
    settings = analysis.settings.of({"seed": seed} | table, where)
    return Step(name, analysis, settings, analysis.fit_changes.of(changes, where))


def _read_ingest(tables: Any, path: Path, seed: int) -> IngestStep:
    (name, table), *others = _named_tables(tables, "ingest", path).items()
    _require_known(tables, list(_INGESTS), f"{path}, [ingest]: ")
    if others:
        raise BnspError(f"{path}: a pipeline has one cohort. Give the other its own file and out.")
    ingest, where = _INGESTS[name], f"{path}, [ingest.{name}]: "
    usages = {each.name: each.usage for each in ingest.settings.options()}
    _require_known(table, list(usages), where)
    if "seed" in usages:  # it is simulated, and reads no file
        settings = ingest.settings.of({"seed": seed} | table, where)
        return IngestStep(ingest, settings, {"design": settings.model_dump()})
    for key, value in table.items():
        if usages[key].source and value not in BUILT_IN:
            if usages[key].metavar == "LEFT,RIGHT" and isinstance(value, str):
                value = value.split(",")
            table[key] = _paths(value, usages[key].several, path, where + key)
    asked = list(getattr(ingest.settings.of(table, where), "variants", ()))
    # A list file's lines take its place, so that a change to it is a change of settings.
    if (variants := expand_lists(asked, path.parent)) != asked:
        table["variants"] = variants
    return IngestStep(ingest, ingest.settings.of(table, where), table)


def _paths(value: Any, several: bool, pipeline: Path, key: str) -> Any:
    paths = value if several and isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in paths):
        raise BnspError(f"{key} is {value!r}, but should be a path.")
    return _anchored(value, pipeline.parent)


def _expanded(path: str) -> Path:
    expanded = os.path.expandvars(os.path.expanduser(path))  # noqa: PTH111  (Path's would raise)
    if expanded.startswith(("~", "$")):
        raise BnspError(f"{path} starts with a user or a variable that is not known here.")
    return Path(expanded)


def _anchored(value: str | list[str], folder: Path) -> Any:
    """Make paths start at the pipeline file, so that it does not matter where cron runs."""
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    return value if "://" in value else str(folder / _expanded(value))
