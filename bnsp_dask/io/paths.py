"""Finding users' files, and the subject ids in their paths."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bnsp_dask.errors import BnspError, listing, refuse_if_any
from bnsp_dask.storage.location import PathLike

_BIDS_ENTITY = re.compile(r"(?<![A-Za-z0-9])sub-[A-Za-z0-9]+")

_OTHER_ENTITY = re.compile(
    r"(?<![a-z])(ses|session|run|visit|scan|echo|acq)[-_]?\d+", re.IGNORECASE
)

_COMPANIONS = {
    ".bed": (".bim", ".fam"),
    ".pgen": (".pvar", ".psam"),
    ".bgen": (".sample",),
    ".hdr": (".img",),
    ".img": (".hdr",),
    ".HEAD": (".BRIK", ".BRIK.gz"),
    ".BRIK": (".HEAD",),
}
_WORD = re.compile(r"[^\W_]+")


def find_files(patterns: PathLike | Iterable[PathLike]) -> list[Path]:
    """List the files that paths name, and expand wildcards for callers who have no shell."""
    files, missing = [], []
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise BnspError("Data in memory needs ids: pass a dict from each id to its data.")
        path = Path(pattern).expanduser().absolute()
        found = [path]
        if not path.exists():
            matches = glob.glob(os.fspath(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
            found = [Path(match).absolute() for match in sorted(matches)]
        files += found
        if not found:
            missing.append(str(pattern))
    refuse_if_any(missing, "No such file:")
    refuse_if_any(
        (f"{path}: name the files in it, as in {path / '*'}" for path in files if path.is_dir()),
        "A folder is not a subject's file:",
    )
    if not files:
        raise BnspError("No files were given.")
    # The two files of an Analyze, NIfTI or AFNI pair are one image.
    headers = (path for path in files if path.suffix in (".hdr", ".HEAD"))
    bodies = {path.with_suffix(end) for path in headers for end in _COMPANIONS[path.suffix]}
    return [path for path in dict.fromkeys(files) if path not in bodies]


def find_file(pattern: PathLike) -> Path:
    """The one file that a path or a wildcard names."""
    path, *others = find_files(pattern)
    if others:
        raise BnspError(f"{pattern} should be one file, but matches {listing([path, *others], 3)}.")
    return path


def named_subject(path: Path) -> str | None:
    """The id of the path's last BIDS entity."""
    entities = _BIDS_ENTITY.findall(str(path))
    return bare(entities[-1]) if entities else None


def bare(subject: str) -> str:
    """A subject's id without its `sub-` prefix, for comparing ids."""
    return subject.strip().removeprefix("sub-")


def subject_of(path: Path, known: set[str]) -> str:
    """A file's subject: the nearest BIDS entity, or the one known id in its name or folders."""
    if entity := _BIDS_ENTITY.search(path.name):
        # An id may run on past what BIDS allows, as in sub-01-a.
        longer = (found for found in _ids_in(path.name, known) if f"sub-{found}" in path.name)
        return max([entity.group(), *(f"sub-{found}" for found in longer)], key=len)
    folders = [folder.name for folder in path.parents]
    if entities := [name for name in folders if _BIDS_ENTITY.match(name)]:
        return subject_of(Path(entities[0]), known)
    name = _OTHER_ENTITY.sub("", path.name)
    # In 12_conn_2.csv, only the first number can be the id.
    numbers = [word for word in _WORD.findall(name) if word.isdecimal()]
    candidates = {id_ for id_ in _ids_in(name, known) if not id_.isdecimal() or id_ == numbers[0]}
    candidates |= known.intersection(folders)
    if len(candidates) > 1:
        raise BnspError(
            f"{path} could be {' or '.join(sorted(candidates))}. Put sub-<id> in the file's name."
        )
    return candidates.pop() if candidates else path.name


def _ids_in(name: str, known: set[str]) -> set[str]:
    """Known ids that stand in a name as whole words, and are not part of a longer one."""
    words = list(_WORD.finditer(name))
    spans = [
        (first.start(), last.end())
        for position, first in enumerate(words)
        for last in words[position:]
        if name[first.start() : last.end()] in known
    ]
    return {
        name[start:end]
        for start, end in spans
        if sum(outer[0] <= start and end <= outer[1] for outer in spans) == 1
    }


def on_disk(*given: object) -> list[Path]:
    """List the files that make up these inputs. One that is in memory, or None, has none."""
    paths = [
        path for each in given if isinstance(each, str | os.PathLike) for path in find_files(each)
    ]
    beside = [path.with_suffix(end) for path in paths for end in _COMPANIONS.get(path.suffix, ())]
    return paths + [path for path in beside if path.exists()]
