"""Reading and checking a pipeline file. Its keys are the Python functions' arguments."""

import glob
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import StrictBool, TypeAdapter, ValidationError

from bnsp_dask.cohort.connectomes import check_connectomes, ingest_connectomes
from bnsp_dask.cohort.features import check_table, ingest_table
from bnsp_dask.cohort.images import check_images, ingest_images
from bnsp_dask.errors import BnspError, listing, refuse_if_any, suggestion
from bnsp_dask.options import Settings, read_toml
from bnsp_dask.pipelines.analyses import ANALYSES
from bnsp_dask.pipelines.simulated import Simulated, check_simulated
from bnsp_dask.storage.location import Location, PathLike

INGESTS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "connectomes": (ingest_connectomes, check_connectomes),
    "images": (ingest_images, check_images),
    "table": (ingest_table, check_table),
    "simulated": (Simulated, check_simulated),
}
SUBJECT_FILES = ("files", "file", "participants", "subjects", "genotypes")
LAYOUT_FILES = ("mask", "atlas", "atlas_labels", "nodes")
COHORTS = "cohorts"
_RUN_SETS = {"cohort", "out", "append", "overwrite", "workers", "scheduler", "cluster"}
_INGEST_TYPES: dict[str, Any] = dict.fromkeys(
    ("files", "categorical", "variants"), str | list[str]
) | {"symmetrize": StrictBool}


class _Top(Settings):
    out: str | None = None
    export: bool = True
    report: bool = True


class Ingest(NamedTuple):
    kind: str
    arguments: dict[str, Any]  # all of them, with absolute paths


class Step(NamedTuple):
    name: str
    analysis: str
    settings: Settings


class Pipeline(NamedTuple):
    name: str
    out: Location
    ingest: Ingest | None
    steps: list[Step]
    export: bool
    report: bool


def read_pipeline(file: PathLike, out: PathLike | None = None) -> Pipeline:
    path = Path(file).expanduser().absolute()
    content, where = read_toml(path), f"{path}: "
    _require_known(content, [*_Top.model_fields, "ingest", *ANALYSES], where)
    top = _Top.of({key: content[key] for key in content.keys() & _Top.model_fields}, where)
    if out is None:
        if not top.out:
            raise BnspError(f"{where}out is missing.")
        out = top.out if "://" in top.out else path.parent / _expanded(top.out)
    ingest = _read_ingest(content["ingest"], path, top.seed) if "ingest" in content else None
    steps = [
        _read_step(name, analysis, table, ingest, top.seed, f"{path}, [{analysis}.{name}]: ")
        for analysis in content
        if analysis in ANALYSES
        for name, table in _named_tables(content[analysis], analysis, path).items()
    ]
    names = [COHORTS, "cohort", *(step.name.casefold() for step in steps)]
    if taken := {name for name in names if names.count(name) > 1}:
        raise BnspError(f"{where}the name {listing(sorted(taken))} is taken. Choose another.")
    if ingest is None and not steps:
        raise BnspError(f"{where}there is nothing to run.")
    return Pipeline(path.name, Location.of(out), ingest, steps, top.export, top.report)


def _require_known(table: Iterable[str], known: list[str], where: str) -> None:
    unknown = (f"{key}. {suggestion(key, known)}" for key in table if key not in known)
    refuse_if_any(unknown, f"{where}these are not settings:")


def _named_tables(tables: Any, section: str, path: Path) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or {type(own) for own in tables.values()} != {dict}:
        example = "images" if section == "ingest" else "NAME"
        raise BnspError(f"{path}: [{section}] needs a second part, as in [{section}.{example}].")
    return tables


def _arguments_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: own for name, own in parameters.items() if name not in _RUN_SETS}


def _read_step(
    name: str, analysis: str, table: dict[str, Any], ingest: Ingest | None, seed: int, where: str
) -> Step:
    settings, cohorts, _, fit = ANALYSES[analysis]
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name):
        raise BnspError(f"{where}the name becomes a folder's, so use letters, digits, - and _.")
    if cohorts and (ingest is None or ingest.kind not in cohorts):
        raise BnspError(f"{where}this needs [ingest.{'] or [ingest.'.join(cohorts)}].")
    _require_known(table, list(_arguments_of(fit)), where)
    return Step(name, analysis, settings.of({"seed": seed} | table, where))


def _read_ingest(tables: Any, path: Path, seed: int) -> Ingest:
    (kind, table), *others = _named_tables(tables, "ingest", path).items()
    _require_known(tables, list(INGESTS), f"{path}, [ingest]: ")
    if others:
        raise BnspError(f"{path}: a pipeline has one cohort. Give the other its own file and out.")
    known, where = _arguments_of(INGESTS[kind][0]), f"{path}, [ingest.{kind}]: "
    if kind == "simulated":
        return Ingest(kind, {"design": Simulated.of({"seed": seed} | table, where).model_dump()})
    _require_known(table, list(known), where)
    arguments = {
        name: None if own.default is own.empty else own.default for name, own in known.items()
    }
    for key in {"file", "participants"} & known.keys() - table.keys():
        raise BnspError(f"{where}{key} is missing.")
    for key, value in table.items():
        try:
            TypeAdapter(_INGEST_TYPES.get(key, str)).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Input ")
            raise BnspError(f"{where}{key} is {value!r}, but {reason}.") from None
        is_path = key in (*SUBJECT_FILES, *LAYOUT_FILES) and value != "desikan68"
        arguments[key] = _anchored(value, path.parent) if is_path else value
    return Ingest(kind, arguments)


def _expanded(path: str) -> Path:
    own = os.path.expandvars(os.path.expanduser(path))  # noqa: PTH111  (Path's would raise)
    if own.startswith(("~", "$")):
        raise BnspError(f"{path} starts with a user or a variable that is not known here.")
    return Path(own)


def _anchored(value: str | list[str], folder: Path) -> Any:
    """Paths start at the pipeline file, so that it does not matter where cron runs."""
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    if "://" in value:
        raise BnspError(f"{value} is a URL, but source files must be on a file system.")
    own = _expanded(value)
    is_pattern = glob.escape(value) != value and not (folder / own).exists()
    return str(Path(glob.escape(str(folder)) if is_pattern else folder) / own)
