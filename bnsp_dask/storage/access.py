"""Making what we write no more readable than what it was made from.

This is about a file system's permissions. At a URL, the bucket's own policy decides.
"""

import functools
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from bnsp_dask.storage.location import Location

RECORD = ".access"
_OWNER, _GROUP, _EVERYONE = 0o7700, 0o7770, 0o7777


def allowed_bits(sources: Iterable[Location], out: Location) -> int:
    """Find the permission bits that `out` may have: a class of users must reach every source."""
    if not out.is_local:
        return _EVERYONE
    sources = list(sources)
    if not all(source.is_local for source in sources):
        return _OWNER  # who may read a bucket is not known here
    target = Path(out.url)
    existing = next(path for path in (target, *target.parents) if path.exists())
    group = existing.stat().st_gid
    if existing != target and not existing.stat().st_mode & stat.S_ISGID and os.name == "posix":
        group = os.getegid()
    files = {Path(source.url) for source in sources}
    # A closed folder hides what is in it, but one that also holds `out` hides that too.
    folders = {folder for file in files for folder in file.parents} - set(target.parents)
    bits = [_reach(path, 0o005 if path.is_dir() else 0o004, group) for path in files]
    bits += [_reach(folder, 0o001, group) for folder in folders]
    return functools.reduce(int.__and__, bits, _EVERYONE)


def _reach(path: Path, needed: int, group: int) -> int:
    """Say who has the `needed` permission on a path: everyone, that group, or only some users."""
    found = path.stat()
    # Under an access list, the group's bits are only a limit for those whom the list names.
    listed = hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)
    if found.st_mode >> 3 & needed != needed:
        return _OWNER
    if found.st_mode & needed == needed:
        return _EVERYONE
    return _GROUP if found.st_gid == group and not listed else _OWNER


def restrict(store: Location, sources: Iterable[Location]) -> None:
    """Close a store's folder to those who cannot read its sources. Its files follow the folder.

    Only what the last run allowed is taken away, so permissions that the user gave since stay.
    """
    if not store.is_local:
        return
    record, allowed, path = store.read(RECORD), allowed_bits(sources, store), Path(store.url)
    earlier = next((bits for bits in (_OWNER, _GROUP) if record == b"%o" % bits), _EVERYONE)
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & earlier & ~allowed:
        path.chmod(mode & ~(earlier & ~allowed))
    if record or allowed != _EVERYONE:
        store.write(RECORD, b"%o" % allowed, flush=False)


def file_mode(file: Location, allowed: int, personal: bool = False) -> int | None:
    """Choose the mode of a file among the user's own: the one that it has, or a new file's.

    A file that names participants is `personal`, and is narrowed even if it was there before.
    """
    if not file.is_local:
        return None
    if (path := Path(file.url)).exists():
        return stat.S_IMODE(path.stat().st_mode) & (allowed if personal else _EVERYONE)
    os.umask(umask := os.umask(0o077))
    return 0o666 & allowed & ~umask


def write_file(file: Location, content: bytes, sources: Iterable[Location], personal: bool) -> None:
    """Write a single file, such as a report, that was made from these sources."""
    folder, name = file.split()
    folder.write(name, content, mode=file_mode(file, allowed_bits(sources, file), personal))
