"""Removing all that a pipeline has made from participants who have withdrawn."""

import contextlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from bnsp_dask.commands import WITHDRAW
from bnsp_dask.design.attributes import NO_DATA
from bnsp_dask.errors import BnspError, DamagedError, listing
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.options import documented
from bnsp_dask.pipelines.cohorts import SEEN
from bnsp_dask.pipelines.file import COHORTS, read_pipeline
from bnsp_dask.pipelines.run import EXPORT, LATEST, REPORT, RESULT, require_own_folder
from bnsp_dask.presentation.digest import is_edited
from bnsp_dask.presentation.export import MANIFEST, STAGING, edited_files, read_manifest
from bnsp_dask.registry import analysis_of
from bnsp_dask.storage.arrays import METADATA
from bnsp_dask.storage.draft import CAN_CONTINUE, Draft
from bnsp_dask.storage.lease import lease
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import WORK, read_attributes
from bnsp_dask.storage.opening import open_published
from bnsp_dask.storage.variables import PARTICIPANTS, is_cohort

logger = logging.getLogger(__name__)


@documented(WITHDRAW)
def withdraw(
    pipeline: PathLike,
    ids: str | Sequence[str],
    *,
    dry_run: bool = False,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Remove a pipeline's cohorts and results that hold some participants, with their reports.

    All of a person's scans count, whichever of them an id names.
    A store that cannot show who is in it, being unfinished, damaged or a result in format 1, is
    removed too. Take the participants out of the source files as well, or the next run reads them.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    pandas.DataFrame
        Each removed ``store``, and the ``reason``.

    Examples
    --------
    >>> from pathlib import Path
    >>> import bnsp_dask as bnsp
    >>> _ = Path("small.toml").write_text('''
    ... out = "small"
    ... [ingest.simulated]
    ... resolution = 8
    ... ''')
    >>> _ = bnsp.run("small.toml")
    >>> bnsp.withdraw("small.toml", "sub-007", dry_run=True)["reason"].tolist()
    ['holds sub-007']
    """
    (options,) = WITHDRAW.check(locals()).values()
    declared = read_pipeline(pipeline, out)
    wanted = {bare(who): who for who in map(person_of, options.ids)}
    with contextlib.nullcontext() if options.dry_run else lease(declared.out):
        require_own_folder(declared)
        stores = {store: _people_in(store, wanted) for store in _stores(declared.out)}
        held = {who for people, _ in stores.values() for who in people}
        if unknown := [wanted[who] for who in wanted.keys() - held]:
            raise BnspError(
                f"No cohort or result in {declared.out} has {listing(sorted(unknown))}. "
                "Nothing was removed."
            )
        reasons = {
            store: f"holds {listing(wanted[who] for who in wanted if who in people)}"
            if people & wanted.keys()
            else doubt
            for store, (people, doubt) in stores.items()
            if doubt or people & wanted.keys()
        }
        if not options.dry_run:
            _forget(declared.out, list(reasons))
            # Those that name the participants go last, so that an interrupted call can be repeated.
            for store in sorted(reasons, key=lambda each: bool(stores[each][0] & wanted.keys())):
                _remove(store)
    return pd.DataFrame({"store": [each.url for each in reasons], "reason": list(reasons.values())})


def _stores(out: Location) -> Iterator[Location]:
    """List the results of every step there has been, and then the cohorts."""
    for step in sorted(set(out.children()) - {COHORTS}):
        for name in [] if (out / step).is_file() else sorted((out / step).children()):
            ours = (
                (out / step / name / part).exists() for part in (RESULT, f"{EXPORT}/{MANIFEST}")
            )
            if re.fullmatch(r"(n\d+-)?[0-9a-f]{12}", name) and any(ours):
                yield out / step / name / RESULT
    cohorts = sorted((out / COHORTS).children())
    yield from (out / COHORTS / name for name in cohorts if re.fullmatch(r"\w{8}-\d+\.zarr", name))


def _people_in(location: Location, wanted: Collection[str]) -> tuple[set[str], str]:
    """Give the ids that a store is known to hold, and why it may hold the wanted ones too."""
    people: list[str] = []
    try:
        published, work = read_attributes(location), read_attributes(location / WORK)
        if published and published.get(CAN_CONTINUE):
            work = None  # it is of the same subjects
        kind = (published or work or {}).get("kind")
        if kind and not is_cohort(kind) and analysis_of(kind).dimension is None:
            return set(), ""
        if work is not None:
            with contextlib.suppress(BnspError):  # it may not have come that far
                people += (
                    Draft(location, work["kind"], work["fingerprint"])
                    .read("participant_id")
                    .tolist()
                )
        doubt = "is not finished, so may hold them" if work or not published else ""
        if published is not None:
            store, names = (
                open_published(location),
                ("participant_id", f"{PARTICIPANTS}/participant_id", "subject"),
            )
            reasons = published.get("subjects_left_out", {})
            without_data = {bare(who) for who, why in reasons.items() if why == NO_DATA}
            people += [who for who, why in reasons.items() if why != NO_DATA]
            if path := next((name for name in names if name in store.paths), None):
                people += store.read(path).tolist()
            elif not without_data.issuperset(wanted):
                doubt = "is in format 1, so does not say whom it holds"
    except DamagedError:
        doubt = "is damaged, so may hold them"
    return {bare(person_of(who)) for who in people}, doubt


def _forget(out: Location, stores: list[Location]) -> None:
    """Take the stores out of the pipeline's own records."""
    (out / COHORTS).delete(SEEN)
    if latest := out.read_json(LATEST):
        out.write_json(
            LATEST, {name: path for name, path in latest.items() if out / path not in stores}
        )


def _remove(store: Location) -> None:
    """Delete a store, and a result's export and report. What the user added or changed stays."""
    folder, name = store.split()
    if name == RESULT:
        exported = set((read_manifest(folder / EXPORT) or {"files": []})["files"])
        exported -= set(edited_files(folder / EXPORT))
        for file in (*exported.intersection((folder / EXPORT).children()), STAGING, MANIFEST):
            (folder / EXPORT).delete(file)
        if not is_edited(folder.read(REPORT) or b""):
            folder.delete(REPORT)
    store.delete(METADATA)  # first, so that it never opens half deleted
    folder.delete(name)
    if name == RESULT and folder.is_vacant():
        folder.split()[0].delete(folder.split()[1])
    elif name == RESULT:
        logger.warning("%s has files that you added or changed. Look at them yourself.", folder)


def show_removals(removed: pd.DataFrame, arguments: Mapping[str, Any]) -> str:
    verb = "Would remove" if arguments["dry_run"] else "Removed"
    lines = [f"{verb} {store}, which {reason}." for store, reason in removed.to_numpy()]
    return "\n".join(
        [*lines, "Remove their files and rows too, or the next run will read them again."]
    )
