"""Finding a pipeline's cohort, and what it lacks.

It is kept while its files stand, appended to as subjects arrive, and begun anew beside the old one
when anything else changes. No finished cohort is ever replaced.
"""

import hashlib
import json
import logging
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bnsp_dask.cohort.request import read_paths
from bnsp_dask.cohort.settings import Destination
from bnsp_dask.cohort.writing import INGEST_AGAIN, Intake
from bnsp_dask.errors import BnspError, UnavailableError, as_key, refuse_if_any, spelled
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.paths import bare, find_files
from bnsp_dask.pipelines.file import COHORTS, IngestStep
from bnsp_dask.storage.beginning import fingerprint
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import read_attributes

logger = logging.getLogger(__name__)

_SEEN = "files.json"
_COMPANIONS = {".bed": (".bim", ".fam"), ".hdr": (".img",), ".img": (".hdr",)}


class Cohorts(NamedTuple):
    folder: Location
    step: IngestStep
    recipe: str  # a digest of how the subjects are read
    number: int  # of the newest finished cohort of this recipe, or 0
    files: dict[str, list[int]]  # taken before any is read, so that no later change is missed

    def store(self, later: int = 0) -> Location:
        return self.folder / f"{self.recipe}-{self.number + later}.zarr"

    def is_current(self) -> bool:
        return self.folder.read(_SEEN) == self._seen(self.store())

    def note_current(self, store: Location) -> None:
        self.folder.write(_SEEN, self._seen(store))

    def _seen(self, store: Location) -> bytes:
        cohort = (read_attributes(store) or {}).get("fingerprint")
        return json.dumps([self.recipe, cohort, self.files], sort_keys=True).encode()

    def check(self, runner: Runner) -> Intake:
        """Find what there is to write, and where."""
        check = partial(self.step.ingest.check, runner, self.step.settings)
        reason = None
        if self.number:
            try:
                intake = check(Destination(out=self.store().url, append=True))
                given = set(map(bare, intake.given))
                gone = [who for who in intake.table.index if bare(who) not in given]
                refuse_if_any(gone, "Some subjects' data is gone:")
                return intake
            except UnavailableError:
                raise
            except BnspError as error:
                reason = error  # if the files themselves are at fault, the next check says so
        intake = check(Destination(out=self.store(1).url, overwrite=True))
        if reason:
            changes = spelled(reason.marked.replace(INGEST_AGAIN, ""), as_key)
            logger.warning("%s\nSo this is a new cohort, and %s is kept.", changes, self.store())
        return intake


def find_cohorts(out: Location, step: IngestStep) -> Cohorts:
    folder, given = out / COHORTS, {key: value for key, value in step.given.items() if value}
    sources = {each.name: each.usage.source for each in step.settings.options()}
    how = {key: value for key, value in given.items() if sources.get(key) != "subjects"}
    for key in how:
        if sources.get(key) == "layout" and how[key] != "desikan68":
            how[key] = [hashlib.sha256(path.read_bytes()).hexdigest() for path in _files(how[key])]
    recipe = fingerprint(step.ingest.name, how)[:8]
    found = (re.fullmatch(rf"{recipe}-(\d+)\.zarr", name) for name in folder.children())
    numbers = (int(match[1]) for match in found if match and read_attributes(folder / match[0]))
    paths = [path for key in given.keys() - how.keys() for path in _files(given[key])]
    if "file_column" in given:
        paths += _files(read_paths(given["participants"], given["file_column"]).values())
    # Copying tools restore the time of modification, but not that of the last change of status.
    stats = {str(path): path.stat() for path in paths}
    files = {
        path: [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for path, stat in stats.items()
    }
    return Cohorts(folder, step, recipe, max(numbers, default=0), files)


def _files(patterns: Any) -> list[Path]:
    paths = find_files(patterns)
    beside = [path.with_suffix(end) for path in paths for end in _COMPANIONS.get(path.suffix, ())]
    return paths + [path for path in beside if path.exists()]
