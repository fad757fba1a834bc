"""Noting which files a cohort was read from, so that an append reads only those that are new.

The note is no part of the data. Without it, the files are only read and compared again.
"""

import contextlib
from collections.abc import Mapping, Sequence

from bnsp_dask.errors import BnspError
from bnsp_dask.io.paths import with_companions
from bnsp_dask.io.remote import stamps
from bnsp_dask.io.subjects import Source
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import Published, open_published

NOTE = ".sources"
ALWAYS_READ = 5  # the first scans, which decide a cohort's grid and its regions' order


def marks_of(sources: Sequence[Source]) -> dict[str, str]:
    """Make a digest of each scan's label, and of its files' names, sizes and times."""
    files = {
        each.subject: [x for y in (each.content, each.partner) if y for x in with_companions(y)]
        for each in sources
        if not each.in_memory
    }
    found = stamps(file for listed in files.values() for file in listed)
    return {
        each.subject: fingerprint(
            each.subject, each.layer, [(str(x), found[str(x)]) for x in files[each.subject]]
        )[:24]
        for each in sources
        if not each.in_memory
    }


def noted(cohort: Published | None) -> set[str]:
    """Give the marks of the files that are known to hold what the cohort does."""
    with contextlib.suppress(BnspError):
        note = cohort and cohort.location.read_json(NOTE)
        if cohort and note and note["data"] == cohort.attributes.get("data_fingerprint"):
            return set(note["marks"])
    return set()


def note(out: Location, marks: Mapping[str, str], earlier: set[str]) -> None:
    cohort, known = open_published(out), earlier | set(marks.values())
    data = cohort.attributes.get("data_fingerprint")
    if data and len(known) > ALWAYS_READ and known != noted(cohort):
        out.write_json(NOTE, {"data": data, "marks": sorted(known)})
