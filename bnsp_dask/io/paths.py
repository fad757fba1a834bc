"""Finding users' files."""

import contextlib
import glob
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.remote import RemoteFile, copy_of, fetched, is_url, matching_urls
from bnsp_dask.storage.location import PathLike

_FORBIDDEN = "You have no permission to read these files, or their folder:"
_COMPANIONS = {
    ".bed": (".bim", ".fam"),
    ".pgen": (".pvar", ".pvar.zst", ".psam"),
    ".bgen": (".sample",),
    ".hdr": (".img",),
    ".img": (".hdr",),
    ".HEAD": (".BRIK", ".BRIK.gz"),
    ".BRIK": (".HEAD",),
}


def find_files(patterns: PathLike | Iterable[PathLike], urls: bool = False) -> list[Any]:
    """List the files that paths name, and expand wildcards for callers who have no shell.

    Each is a `Path` or, if `urls` are allowed, may be a `RemoteFile`.
    """
    files: list[Any] = []
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise BnspError(
                "Data in memory needs ids: pass a dict from each id to its data, or list "
                f"them in {named('subjects')}."
            )
        if is_url(pattern):
            if not urls:
                raise BnspError(f"{pattern} is a URL, but here a file must be on a file system.")
            files += matching_urls(pattern)
            continue
        path = Path(pattern).expanduser().absolute()
        files += [path] if os.path.lexists(path) else _matching(path) or [path]
    if not files:
        raise BnspError("No files were given.")
    local = [path for path in files if isinstance(path, Path)]
    require_readable([*local, *_companions(local)])
    # The two files of an Analyze, NIfTI or AFNI pair are one image.
    headers = (path for path in files if path.suffix in (".hdr", ".HEAD"))
    bodies = {path.with_suffix(end) for path in headers for end in _COMPANIONS[path.suffix]}
    return [path for path in dict.fromkeys(files) if path not in bodies]


def _matching(pattern: Path) -> list[Path]:
    """Expand a wildcard. Brackets are a set of characters only where no name has them."""
    folder = next(parent for parent in pattern.parents if os.path.lexists(parent))
    rest = str(pattern.relative_to(folder))
    for form in (rest.replace("[", "[[]"), rest):
        if found := glob.glob(form, root_dir=folder, recursive=True):  # noqa: PTH207
            return [folder / name for name in sorted(found)]
    return []


def require_readable(paths: Iterable[Path]) -> None:
    """Refuse whatever is not a file that may be read, by its true cause."""
    faults = [(cause, path) for path in paths if (cause := _why_unreadable(path))]
    if faults:
        refuse_if_any((str(path) for cause, path in faults if cause == faults[0][0]), faults[0][0])


def _why_unreadable(path: Path) -> str | None:
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    try:
        is_folder = stat.S_ISDIR(nearest.stat().st_mode)
    except PermissionError:
        return _FORBIDDEN
    except OSError:
        return (
            "These are symbolic links to files that are not there. In a DataLad or git-annex "
            "dataset, fetch them with datalad get:"
        )
    if not os.access(nearest, os.R_OK | (os.X_OK if is_folder else 0)):
        return _FORBIDDEN
    if nearest != path:
        return "No such file:"
    return "A folder is no file. Name the files in it, as in FOLDER/*:" if is_folder else None


def sidecar_of(table: Path) -> Path | None:
    """The JSON file that describes a BIDS table's columns, if there is one."""
    is_bids, sidecar = table.name.removesuffix(".gz").endswith(".tsv"), _sidecar_name(table)
    return sidecar if is_bids and os.path.lexists(sidecar) else None


def _sidecar_name(table: Any) -> Any:
    return table.with_name(f"{table.name.removesuffix('.gz').removesuffix('.tsv')}.json")


def _companions(paths: list[Path]) -> list[Path]:
    return [other for path in paths for other in with_companions(path)[1:]]


def find_file(pattern: PathLike, urls: bool = False) -> Any:
    """The one file that a path or a wildcard names."""
    path, *others = find_files(pattern, urls)
    if others:
        raise BnspError(f"{pattern} should be one file, but matches {listing([path, *others], 3)}.")
    return path


def on_disk(*given: object) -> list[Path]:
    """List the files that make up these inputs, or lists of them. One in memory has none."""
    inputs = (each for one in given for each in (one if isinstance(one, list | tuple) else [one]))
    named_here = (x for x in inputs if isinstance(x, str | os.PathLike) and not is_url(x))
    paths = [path for each in named_here for path in find_files(each)]
    return [*paths, *_companions(paths), *filter(None, map(sidecar_of, paths))]


def with_companions(file: Any) -> list[Any]:
    """List a file and the others of its set, such as a header's image. A URL's may not exist."""
    beside = (file.with_suffix(end) for end in _COMPANIONS.get(file.suffix, ()))
    return [file, *(each for each in beside if is_url(each) or os.path.lexists(each))]


@contextlib.contextmanager
def local_copies(files: Iterable[Any]) -> Iterator[Callable[[Any], Any]]:
    """Fetch those that are URLs, and give a function from any of the files to its copy."""
    if not (remote := {each for each in files if isinstance(each, RemoteFile)}):
        yield lambda file: file
        return
    beside = [other for each in remote for other in with_companions(each)]
    tables = (each for each in remote if each.name.removesuffix(".gz").endswith(".tsv"))
    with fetched(remote, [*beside, *map(_sidecar_name, tables)]) as folder:
        yield lambda file: copy_of(file, folder) if isinstance(file, RemoteFile) else file
