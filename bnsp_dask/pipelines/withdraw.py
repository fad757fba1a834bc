"""Removing all that a pipeline has made from participants who have withdrawn."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from bnsp_dask.commands import WITHDRAW
from bnsp_dask.errors import BnspError, DamagedError, listing
from bnsp_dask.io.paths import bare
from bnsp_dask.options import documented
from bnsp_dask.pipelines.cohorts import SEEN
from bnsp_dask.pipelines.file import COHORTS, read_pipeline
from bnsp_dask.pipelines.run import EXPORT, LATEST, REPORT, RESULT, require_own_folder
from bnsp_dask.presentation.export import MANIFEST, STAGING, read_manifest
from bnsp_dask.registry import analysis_of
from bnsp_dask.storage.arrays import METADATA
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
    declared, wanted = read_pipeline(pipeline, out), {bare(who): who for who in options.ids}
    with contextlib.nullcontext() if options.dry_run else lease(declared.out):
        require_own_folder(declared)
        stores = {store: _people_in(store) for store in _stores(declared.out)}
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
            if any(
                (out / step / name / part).exists() for part in (RESULT, f"{EXPORT}/{MANIFEST}")
            ):
                yield out / step / name / RESULT
    yield from (
        out / COHORTS / name
        for name in sorted((out / COHORTS).children())
        if name.endswith(".zarr")
    )


def _people_in(location: Location) -> tuple[set[str], str]:
    """Give the ids that a store is known to hold, and why it may hold others, if it may."""
    try:
        attributes = read_attributes(location) or read_attributes(location / WORK)
        if (
            attributes
            and not is_cohort(attributes["kind"])
            and analysis_of(attributes["kind"]).dimension is None
        ):
            return set(), ""
        if read_attributes(location) is None:
            return set(), "is not finished, so may hold them"
        store = open_published(location)
        names = ("participant_id", f"{PARTICIPANTS}/participant_id", "subject")
        path = next((name for name in names if name in store.paths), None)
        listed = [
            *store.attributes.get("subjects_left_out", ()),
            *([] if path is None else store.read(path)),
        ]
    except DamagedError:
        return set(), "is damaged, so may hold them"
    doubt = "is in format 1, which does not say whom it holds" if path is None else ""
    return set(map(bare, listed)), "has an unfinished append" if (
        location / WORK
    ).exists() else doubt


def _forget(out: Location, stores: list[Location]) -> None:
    """Take the stores out of the pipeline's own records."""
    (out / COHORTS).delete(SEEN)
    if latest := out.read_json(LATEST):
        out.write_json(
            LATEST, {name: path for name, path in latest.items() if out / path not in stores}
        )


def _remove(store: Location) -> None:
    """Delete a store, and a result's export and report. The user's own files beside them stay."""
    folder, name = store.split()
    if name == RESULT:
        exported = set((read_manifest(folder / EXPORT) or {"files": []})["files"])
        for file in (*exported.intersection((folder / EXPORT).children()), STAGING, MANIFEST):
            (folder / EXPORT).delete(file)
        folder.delete(REPORT)
    store.delete(METADATA)  # first, so that it never opens half deleted
    folder.delete(name)
    if name == RESULT and folder.is_vacant():
        folder.split()[0].delete(folder.split()[1])
    elif name == RESULT:
        logger.warning("%s has files that we did not write. Look at them yourself.", folder)


def show_removals(removed: pd.DataFrame, arguments: Mapping[str, Any]) -> str:
    verb = "Would remove" if arguments["dry_run"] else "Removed"
    lines = [f"{verb} {store}, which {reason}." for store, reason in removed.to_numpy()]
    return "\n".join(
        [*lines, "Remove their files and rows too, or the next run will read them again."]
    )
