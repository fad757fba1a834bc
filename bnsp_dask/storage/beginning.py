"""Deciding whether a run starts a store, resumes it, replaces it, or adds to it."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from bnsp_dask.errors import BnspError, UnavailableError, listing, named
from bnsp_dask.storage.access import RECORD, restrict
from bnsp_dask.storage.arrays import METADATA
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.lease import LEASES
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import WORK, fingerprint, read_attributes, with_checksum
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import FORMAT_VERSION, is_cohort, variables_of
from bnsp_dask.storage.versions import versions

OR_REPLACE = f"Choose another {named('out')}, or replace it with {named('overwrite', True)}."
logger = logging.getLogger(__name__)


def identify(
    kind: str,
    inputs: str,
    settings: Mapping[str, Any],
    chosen: Mapping[str, Any] | None = None,
    revision: int = 1,
) -> dict[str, Any]:
    """Make a store's identity: the root attributes that say which run it belongs to.

    Its fingerprint covers only the `chosen` settings, so that a release can add others.
    """
    run = fingerprint(kind, inputs, settings if chosen is None else chosen, revision)
    return {
        "kind": kind,
        "format_version": FORMAT_VERSION,
        "settings": json.loads(json.dumps(settings)),
        "revision": revision,
        "input_fingerprint": inputs,
        "fingerprint": run,
        "versions": versions(),
        "seals": {"": fingerprint(run, versions())[:16]},
    }


def decide(
    location: Location, identity: Mapping[str, Any], overwrite: bool
) -> Literal["start", "resume", "done"]:
    """Say what a run has to do, or refuse it. This writes nothing."""
    published = read_attributes(location, checked=not overwrite)
    earlier = published or read_attributes(location / WORK)
    if earlier is None:
        if not location.is_vacant(LEASES, RECORD):
            raise BnspError(
                f"{location} exists and is not one of our stores. Choose another {named('out')}."
            )
        return "start"
    if is_cohort(earlier["kind"]) != is_cohort(identity["kind"]):
        raise BnspError(
            f"{location} holds a {earlier['kind']}, not a {identity['kind']}. "
            f"Choose another {named('out')}."
        )
    # A finished cohort's fingerprint is of what it holds, however that came together.
    same = (
        ("kind", "input_fingerprint")
        if published and is_cohort(earlier["kind"])
        else ("fingerprint",)
    )
    if any(earlier[key] != identity[key] for key in same):
        if earlier["fingerprint"] and not overwrite:
            raise BnspError(
                f"{location} was made with {_difference(earlier, identity)}. {OR_REPLACE}"
            )
        return "start"
    if published:
        return "start" if overwrite else "done"
    return "resume" if _can_resume(earlier, identity) else "start"


def _can_resume(earlier: Mapping[str, Any], identity: Mapping[str, Any]) -> bool:
    """Say whether the same code began the same run: another's checkpoints may differ in meaning."""
    same_code = earlier["versions"]["bnsp-dask"] == identity["versions"]["bnsp-dask"]
    return same_code and earlier["fingerprint"] == identity["fingerprint"]


def start(location: Location, identity: Mapping[str, Any]) -> None:
    """Begin a store, and delete any earlier one. So call it only after the inputs' checks."""
    if published := read_attributes(location, checked=False):
        _erase(location, published)
    elif unfinished := read_attributes(location / WORK):
        logger.info("Starting %s afresh: other inputs or another version began it.", location)
        _erase(location, unfinished)
    _write_identity(location, identity)


def resume(location: Location, identity: Mapping[str, Any]) -> None:
    """Take up an unfinished store, or one that was published with its work, at today's limits."""
    earlier = read_attributes(location / WORK)
    if earlier is None or not _can_resume(earlier, identity):
        raise BnspError(
            f"{location} cannot be continued: its {WORK} is gone, or is another version's. "
            f"{OR_REPLACE}"
        )
    logger.info("Resuming %s.", location)
    if read_attributes(location, checked=False):
        _erase_variables(location, earlier["kind"])
    _write_identity(location, earlier | {"settings": identity["settings"]})


def _write_identity(location: Location, identity: Mapping[str, Any]) -> None:
    group = {"zarr_format": 3, "node_type": "group", "attributes": identity}
    location.write_json(f"{WORK}/{METADATA}", with_checksum(group))


def _erase(location: Location, earlier: Mapping[str, Any]) -> None:
    """Remove what we wrote, and leave any file that the user put beside it."""
    # An identity with no fingerprint marks the store as ours, to erase again if we are killed here.
    _write_identity(location, {**earlier, "fingerprint": ""})
    _erase_variables(location, earlier["kind"])
    for name in (location / WORK).children():
        if name != METADATA:
            location.delete(f"{WORK}/{name}")


def _erase_variables(location: Location, kind: str) -> None:
    table = variables_of(kind)
    for group in sorted({entry.group for entry in table}):  # none may open half erased
        location.delete(f"{group}/{METADATA}".lstrip("/"))
    for name in {entry.path.partition("/")[0] for entry in table}:
        location.delete(name)


def _difference(earlier: Mapping[str, Any], identity: Mapping[str, Any]) -> str:
    if earlier["kind"] != identity["kind"]:
        return f"another analysis (it is a {earlier['kind']})"
    changed = [
        f"{name} was {earlier['settings'].get(name)!r}, now {value!r}"
        for name, value in identity["settings"].items()
        if earlier["settings"].get(name) != value
    ]
    return f"other settings ({listing(changed)})" if changed else "other input data"


def start_update(store: Published, inputs: str, growing: str, sources: Iterable[Location]) -> Draft:
    """Start changing a cohort, or resume that. It opens as it was until its root is written.

    The full chunks of `growing` stay. All else is written anew, beside the old.
    """
    location, published = store.location, read_attributes(store.location)
    if published is None or published != store.attributes:
        raise UnavailableError(f"Another run has just changed {location}. Run this one again.")
    identity = identify(published["kind"], fingerprint(published["input_fingerprint"], inputs), {})
    if (array := store.array(growing)).seals is not None:
        full = array.shape[0] // array.chunks[0]
        identity["seals"][growing] = [array.seal_of(row) for row in range(full)]
    restrict(location, sources)
    earlier = read_attributes(location / WORK)
    if earlier is None or not _can_resume(earlier, identity):
        location.delete(WORK)
        _write_identity(location, identity)
    separator = "." if store.array("subject").separator == "/" else "/"
    return Draft(location, published["kind"], identity["fingerprint"], separator)
