"""Writing an export: a folder of maps and tables, with a list of them and their digests.

All the files are made in a hidden folder first, so a failure leaves the earlier export as it was.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bnsp_dask.errors import BnspError, EditedError, listing, named
from bnsp_dask.io.writing import as_tsv
from bnsp_dask.storage.access import allowed_bits, file_mode
from bnsp_dask.storage.beginning import OR_REPLACE
from bnsp_dask.storage.lease import lease
from bnsp_dask.storage.location import Location

MANIFEST = "export.json"
STAGING = ".exporting"
_PERSONAL = ("left_out.tsv", "predictions.tsv")  # the tables that name participants

# By file name: a table, a JSON document, or what makes a large file when its turn comes.
Files = Iterator[tuple[str, pd.DataFrame | dict[str, Any] | Callable[[], bytes]]]


def write_export(
    folder: Location,
    contents: Mapping[str, Any],
    attributes: Mapping[str, Any],
    source: Location,
    overwrite: bool,
) -> list[str]:
    """Write the files of a result that has these root attributes, and return their paths."""
    if folder.is_file():
        raise BnspError(f"{folder} is a file, but {named('out')} should name a folder.")
    allowed, is_new = allowed_bits([source], folder), not folder.exists()
    with lease(folder):
        if is_new and folder.is_local:
            Path(folder.url).chmod(Path(folder.url).stat().st_mode & allowed)
        _move_into_place(folder)  # what a killed export left
        _require_replaceable(folder, attributes["fingerprint"], list(contents), overwrite)

        def stage(name: str, content: bytes) -> str:
            mode = file_mode(folder / name, allowed, name in _PERSONAL)
            folder.write(f"{STAGING}/{name}", content, flush=False, mode=mode)
            return hashlib.sha256(content).hexdigest()

        try:
            digests = {
                name: stage(name, _as_bytes(each, attributes)) for name, each in contents.items()
            }
            folder.flush(f"{STAGING}/{name}" for name in contents)
            # The user may have saved a file in the meantime.
            _require_replaceable(folder, attributes["fingerprint"], list(contents), overwrite)
            stage(
                MANIFEST,
                _as_bytes({"files": list(contents), "sha256": digests, **attributes}, attributes),
            )
            folder.flush([f"{STAGING}/{MANIFEST}"])
            _move_into_place(folder)
        except BaseException:
            _move_into_place(folder)  # drops the new files or, if all were made, finishes
            raise
    return [(folder / name).url for name in (*contents, MANIFEST)]


def _as_bytes(content: Any, attributes: Mapping[str, Any]) -> bytes:
    if isinstance(content, pd.DataFrame):
        return as_tsv(content.assign(converged=attributes["converged"]))
    return json.dumps(content, indent=2).encode() if isinstance(content, dict) else content()


def _move_into_place(folder: Location) -> None:
    """Swap a complete staged export for the old one, or drop one that is not complete.

    The old files go before the new ones come, so two results never mix. If this is killed
    halfway, the next export finishes it.
    """
    if (new := read_manifest(folder / STAGING)) is not None and not edited_files(folder):
        if (old := read_manifest(folder)) is not None:
            for name in (*set(old["files"]).intersection(folder.children()), MANIFEST):
                folder.delete(name)
        for name in (*set(new["files"]).intersection((folder / STAGING).children()), MANIFEST):
            folder.move(f"{STAGING}/{name}", name)
        folder.flush([MANIFEST])
    folder.delete(STAGING)


def read_manifest(folder: Location) -> dict[str, Any] | None:
    """Read an export's manifest, if the folder has one of ours."""
    content = folder.read(MANIFEST)
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        if {"files", "fingerprint"} <= (manifest := json.loads(content or "")).keys():
            return manifest
    return None


def edited_files(folder: Location) -> list[str]:
    """List the files of an export that have changed since it was written."""
    digests = (read_manifest(folder) or {}).get("sha256", {})
    present = sorted(digests.keys() & folder.children())
    return [
        name
        for name in present
        if hashlib.sha256(folder.read(name) or b"").hexdigest() != digests[name]
    ]


def _require_replaceable(
    folder: Location, fingerprint: str, names: list[str], overwrite: bool
) -> None:
    """Refuse to replace a file that the user changed, or unasked one that is not this result's."""
    earlier = read_manifest(folder) or {"files": [], "fingerprint": None}
    digests = earlier.get("sha256", {})  # format 1's exports have none
    in_the_way = {*earlier["files"], *names, MANIFEST}.intersection(folder.children())
    if folders := [name for name in in_the_way if not (folder / name).is_file()]:
        raise BnspError(f"{folder / folders[0]} is a folder. Choose another {named('out')}.")
    if edited := edited_files(folder):
        raise EditedError(
            f"{listing(edited)} in {folder} changed after the export. Move or delete what you "
            f"changed, or choose another {named('out')}."
        )
    ours = {*digests, MANIFEST} if earlier["fingerprint"] == fingerprint and digests else set()
    if (others := in_the_way - ours) and not overwrite:
        whose = (
            "an earlier release wrote, and you may have changed"
            if earlier["fingerprint"] == fingerprint and not digests
            else "is not from this result"
        )
        raise EditedError(f"{folder} holds {min(others)}, which {whose}. {OR_REPLACE}")
