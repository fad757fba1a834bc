"""Writing an export: a folder of maps and tables, with a list of them."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd

from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.writing import as_tsv
from bnsp_dask.storage.beginning import OR_REPLACE
from bnsp_dask.storage.location import Location

MANIFEST = "export.json"

# By file name: a table, a JSON document, or what makes a large file when its turn comes.
Files = Iterator[tuple[str, pd.DataFrame | dict[str, Any] | Callable[[], bytes]]]


def write_export(
    folder: Location, files: Files, attributes: Mapping[str, Any], overwrite: bool
) -> list[str]:
    """Write the files of a result that has these root attributes, and return their paths."""
    contents = dict(files)
    if variants := attributes.get("variants"):
        table = pd.DataFrame.from_dict(variants, orient="index")
        contents["variants.tsv"] = table.rename_axis("variant").reset_index()
    _make_room(folder, attributes["fingerprint"], list(contents), overwrite)
    folder.write_json(MANIFEST, {"files": list(contents), **attributes})
    for name, content in contents.items():
        if isinstance(content, pd.DataFrame):
            folder.write(name, as_tsv(content.assign(converged=attributes["converged"])))
        elif isinstance(content, dict):
            folder.write_json(name, content)
        else:
            folder.write(name, content())
    return [(folder / name).url for name in (*contents, MANIFEST)]


def _manifest(folder: Location) -> tuple[set[str], str | None]:
    """Read the files of an earlier export, and its result's fingerprint."""
    content = folder.read(MANIFEST)
    try:
        earlier = json.loads(content or "")
        return set(earlier["files"]), earlier["fingerprint"]
    except (ValueError, KeyError, TypeError):
        return set(), None


def is_exported(fingerprint: str, folder: Location) -> bool:
    files, exported = _manifest(folder)
    return exported == fingerprint and files <= set(folder.children())


def _make_room(folder: Location, fingerprint: str, names: list[str], overwrite: bool) -> None:
    """Remove an earlier export, so that two results never mix. The user's other files stay."""
    if folder.is_file():
        raise BnspError(f"{folder} is a file, but {named('out')} should name a folder.")
    theirs, exported = _manifest(folder)
    in_the_way = {*theirs, *names, MANIFEST}.intersection(folder.children())
    if in_the_way and not (exported == fingerprint or overwrite):
        raise BnspError(
            f"{folder} holds {min(in_the_way)}, which is not from this result. {OR_REPLACE}"
        )
    if folders := [name for name in in_the_way if not (folder / name).is_file()]:
        raise BnspError(f"{folder / folders[0]} is a folder. Choose another {named('out')}.")
    for name in in_the_way - {MANIFEST}:
        folder.delete(name)
