"""Finding a pipeline's cohort, and what it lacks.

It is kept while its files stand, appended to as subjects arrive, and given the new table when that
changes. When anything else changes, a new cohort is begun beside the old one.
"""

import contextlib
import hashlib
import logging
import re
from typing import Any, NamedTuple

from bnsp_dask.cohort.intake import Intake, table_intake
from bnsp_dask.cohort.request import INGEST_AGAIN, read_paths, read_request
from bnsp_dask.cohort.scans import join_stored
from bnsp_dask.cohort.settings import BUILT_IN, Destination, FileSettings, IngestSettings
from bnsp_dask.errors import (
    BnspError,
    DamagedError,
    UnavailableError,
    as_key,
    refuse_if_any,
    spelled,
)
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.paths import find_files, on_disk, with_companions
from bnsp_dask.io.remote import is_url, stamps
from bnsp_dask.pipelines.file import COHORTS, IngestStep
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import WORK, fingerprint, read_attributes

logger = logging.getLogger(__name__)

SEEN = "files.json"


class Cohorts(NamedTuple):
    folder: Location
    step: IngestStep
    recipe: str  # a digest of how the subjects' data is read
    name: str  # of its cohorts: the recipe, unless format 1 named them otherwise
    number: int  # of the newest finished cohort of this recipe, or 0
    # Digests of the files' sizes and times, taken before any is read, so that no change is missed.
    data: str
    table: str

    def store(self, later: int = 0) -> Location:
        return self.folder / f"{self.name}-{self.number + later}.zarr"

    def note_current(self, store: Location) -> None:
        self.folder.write_json(SEEN, self._state(store))

    def _state(self, store: Location) -> list[Any]:
        cohort = (read_attributes(store) or {}).get("fingerprint")
        return [self.recipe, self.name, cohort, self.data, self.table]

    def check(self, runner: Runner) -> Intake | None:
        """Give what there is to write: nothing, an update if it can be one, or a new cohort."""
        step, reason, seen = self.step, None, _seen(self.folder)
        if seen == (now := self._state(self.store())) and not (self.store() / WORK).exists():
            return None
        if self.number:
            update = Destination(out=self.store().url, append=True, revise=True)
            try:
                # The participants' columns and codes also decide how a table of features is read.
                if seen[:-1] == now[:-1] and isinstance(step.settings, FileSettings):
                    request = read_request(step.ingest.kind, step.settings, update)
                    return table_intake(request, join_stored(request))
                intake = step.ingest.check(runner, step.settings, update)
                given = {
                    source.subject for source in (*intake.joined.sources, *intake.joined.unchanged)
                }
                gone = [who for who in intake.table.index if who not in given]
                refuse_if_any(gone, "Some subjects' data is gone:")
                return intake
            except UnavailableError:
                raise
            except BnspError as error:
                reason = error  # if the files themselves are at fault, the next check says so
        intake = step.ingest.check(
            runner, step.settings, Destination(out=self.store(1).url, overwrite=True)
        )
        if reason:
            changes = spelled(reason.marked.replace(INGEST_AGAIN, ""), as_key)
            logger.warning("%s\nSo this is a new cohort, and %s is kept.", changes, self.store())
        return intake


def find_cohorts(out: Location, step: IngestStep) -> Cohorts:
    folder, given = out / COHORTS, {key: value for key, value in step.given.items() if value}
    sources = {each.name: each.usage.source for each in step.settings.options()}
    how = {key: value for key, value in given.items() if sources.get(key) != "subjects"}
    for key in how:
        if sources.get(key) == "layout" and how[key] not in BUILT_IN:
            how[key] = [hashlib.sha256(path.read_bytes()).hexdigest() for path in on_disk(how[key])]
    of_table = {key: value for key, value in given.items() if key in IngestSettings.model_fields}
    recipe = fingerprint(step.ingest.name, {key: how[key] for key in how.keys() - of_table})[:8]
    # In format 1, the table's options were part of the recipe.
    seen = _seen(folder)
    names = [
        recipe,
        seen[1] if seen[:1] == [recipe] else recipe,
        fingerprint(step.ingest.name, how)[:8],
    ]
    name = next((each for each in names if _newest(folder, each)), recipe)
    paths = {key: _files(given[key]) for key in given.keys() - how.keys()}
    settings: Any = step.settings
    listed = [read_paths(settings, column) for column in getattr(settings, "file_columns", ())]
    data = [path for key in paths.keys() - of_table for path in paths[key]]
    data += _files([path for each in listed for path in each.values()])
    table = [path for key in paths.keys() & of_table for path in paths[key]]
    return Cohorts(
        folder,
        step,
        recipe,
        name,
        _newest(folder, name),
        fingerprint(
            stamps(data),
            *({who: str(path) for who, path in each.items()} for each in listed or [{}]),
        ),
        fingerprint(stamps(table), of_table),
    )


def _seen(folder: Location) -> list[Any]:
    """Read what the last run noted. Without that, the files are only checked again."""
    with contextlib.suppress(DamagedError):
        return folder.read_json(SEEN) or []
    return []


def _newest(folder: Location, name: str) -> int:
    found = (re.fullmatch(rf"{name}-(\d+)\.zarr", child) for child in folder.children())
    numbers = sorted((int(match[1]) for match in found if match), reverse=True)
    return next((each for each in numbers if read_attributes(folder / f"{name}-{each}.zarr")), 0)


def _files(given: Any) -> list[Any]:
    """List the files that make up an input, on a disk or at URLs."""
    urls = [each for each in (given if isinstance(given, list) else [given]) if is_url(each)]
    remote = find_files(urls, urls=True) if urls else []
    return on_disk(given) + [each for file in remote for each in with_companions(file)]
