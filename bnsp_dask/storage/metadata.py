"""A store's root document: its attributes, every array's metadata, and a checksum of both."""

import hashlib
import json
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from bnsp_dask.errors import BnspError, DamagedError
from bnsp_dask.storage.arrays import METADATA
from bnsp_dask.storage.location import RESTORE, Location
from bnsp_dask.storage.variables import FORMAT_VERSION, KINDS

WORK = "work"
_FILTERING = threading.Lock()  # filters of warnings are shared by runs that go side by side
_OURS = {"kind", "format_version", "fingerprint"}
Document = dict[str, Any]


def fingerprint(*parts: Any) -> str:
    """Make a digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def with_checksum(document: Document) -> Document:
    attributes = {key: value for key, value in document["attributes"].items() if key != "checksum"}
    checksum = fingerprint(document | {"attributes": attributes})
    return document | {"attributes": attributes | {"checksum": checksum}}


def read_root(location: Location, checked: bool = True) -> Document | None:
    """Read and check a group's document, if it is one of ours."""
    document = location.read_json(METADATA)
    attributes = document.get("attributes") if isinstance(document, dict) else None
    if not isinstance(attributes, dict) or not attributes.keys() >= _OURS:
        return None
    kind, version = attributes["kind"], attributes["format_version"]
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BnspError(
            f"{location} says that it is in format {version}, and this bnsp-dask reads formats up "
            f"to {FORMAT_VERSION}. Upgrade bnsp-dask."
        )
    if (
        checked
        and (version != 1 or "checksum" in attributes)
        and with_checksum(document) != document
    ):
        raise DamagedError(
            f"{location} is damaged, or other software wrote to it: its {METADATA} is not as we "
            f"left it. Plain xarray may still read it. {RESTORE}"
        )
    if kind not in KINDS:
        raise BnspError(f"{location} is a {kind}, which this bnsp-dask does not know. Upgrade it.")
    return document


def read_attributes(location: Location, checked: bool = True) -> dict[str, Any] | None:
    """Read a group's attributes, if it is one of ours."""
    return (read_root(location, checked) or {}).get("attributes")


def members(root: Document) -> dict[str, Document]:
    """List a published store's arrays and groups, by path."""
    return root["consolidated_metadata"]["metadata"]


def group_documents(
    arrays: Mapping[str, Document], groups: Mapping[str, Mapping[str, Any]]
) -> dict[str, Document]:
    """Make each group's document, with the metadata below it, from the groups' attributes."""
    as_buffer = default_buffer_prototype().buffer.from_bytes
    files = {
        f"{path}/{METADATA}": as_buffer(json.dumps(each).encode()) for path, each in arrays.items()
    }
    memory = MemoryStore(files)
    for group in sorted(groups):
        zarr.create_group(memory, path=group, attributes=dict(groups[group]))
    with _FILTERING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        for group in sorted(groups, reverse=True):
            zarr.consolidate_metadata(memory, path=group)
    return {
        group: json.loads(files[f"{group}/{METADATA}".lstrip("/")].to_bytes()) for group in groups
    }
