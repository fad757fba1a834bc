"""Deciding whether a run starts a store, resumes it, replaces it, or adds to it."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

from bnsp_dask.errors import BnspError, listing
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import METADATA, WORK, read_attributes
from bnsp_dask.storage.variables import (
    FORMAT_VERSION,
    VARIABLES,
    Kind,
    is_cohort,
)

logger = logging.getLogger(__name__)

_PACKAGES = ("bnsp-dask", "numpy", "scipy", "numba", "dask", "xarray", "zarr")


def fingerprint(*parts: Any) -> str:
    """A digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def begin(
    location: Location,
    kind: Kind,
    inputs: str,
    settings: Mapping[str, Any],
    overwrite: bool,
    last_check: Callable[[], None] = lambda: None,
) -> Draft | None:
    """Start or resume a store, or return None if it is already finished.

    Call this only when the inputs have passed their checks, as it may delete an earlier store.
    `last_check` is for a check that reads bulk data, and is made only for a fresh start.
    """
    plan = _plan(kind, inputs, settings)
    draft = Draft(location, kind, plan["fingerprint"])
    published = read_attributes(location)
    earlier = published or read_attributes(location / WORK)
    if earlier is None and not location.is_vacant():
        raise BnspError(f"{location} exists and is not one of our stores. Choose another --out.")
    if earlier is not None and is_cohort(earlier["kind"]) != is_cohort(kind):
        raise BnspError(
            f"{location} holds a {earlier['kind']}, not a {kind}. Choose another --out."
        )
    if earlier is not None and earlier["fingerprint"] and not overwrite:
        if earlier["fingerprint"] != draft.fingerprint:
            raise BnspError(
                f"{location} was made with {_difference(earlier, plan)}. "
                "Choose another --out, or replace it with --overwrite."
            )
        if published:
            logger.info("%s is already done.", location)
            location.delete(WORK)
            return None
        if earlier["versions"]["bnsp-dask"] != version("bnsp-dask"):
            raise BnspError(f"Another version of bnsp-dask began {location}. Run with --overwrite.")
        logger.info("Resuming %s.", location)
        return draft
    last_check()
    if earlier is not None:
        _erase(location, earlier)
    _write_plan(location, plan)
    return draft


def begin_append(location: Location, inputs: str) -> Draft:
    """Start adding to a published cohort, which opens as it was until the new root is written.

    Until then the root's consolidated metadata keeps the old shapes, and the old rows stay put.
    """
    published = read_attributes(location) or {}
    inputs = fingerprint(published["input_fingerprint"], inputs)
    plan = _plan(published["kind"], inputs, published["settings"])
    location.delete(WORK)
    _write_plan(location, plan)
    return Draft(location, published["kind"], plan["fingerprint"])


def _plan(kind: Kind, inputs: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "kind": kind,
        "format_version": FORMAT_VERSION,
        "settings": json.loads(json.dumps(settings)),
        "input_fingerprint": inputs,
        "fingerprint": fingerprint(kind, inputs, settings),
        "versions": {package: version(package) for package in _PACKAGES},
    }


def _write_plan(location: Location, plan: Mapping[str, Any]) -> None:
    group = {"zarr_format": 3, "node_type": "group", "attributes": plan}
    location.write_json(f"{WORK}/{METADATA}", group)


def _erase(location: Location, earlier: Mapping[str, Any]) -> None:
    """Remove what we wrote, and leave any file that the user put beside it."""
    # A plan with no fingerprint marks the store as ours, to erase again if we are killed here.
    _write_plan(location, {**earlier, "fingerprint": ""})
    location.delete(METADATA)
    for name in {entry.path.partition("/")[0] for entry in VARIABLES[earlier["kind"]]}:
        location.delete(name)
    for name in (location / WORK).children():
        if name != METADATA:
            location.delete(f"{WORK}/{name}")


def _difference(earlier: Mapping[str, Any], plan: Mapping[str, Any]) -> str:
    if earlier["kind"] != plan["kind"]:
        return f"another analysis (it is a {earlier['kind']})"
    changed = [
        f"{name} was {earlier['settings'].get(name)!r}, now {value!r}"
        for name, value in plan["settings"].items()
        if earlier["settings"].get(name) != value
    ]
    return f"other settings ({listing(changed)})" if changed else "other input data"
