"""Source files at URLs. Readers take only files on a disk, so each is fetched for a while."""

import contextlib
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from bnsp_dask.errors import BnspError
from bnsp_dask.storage.faults import retried
from bnsp_dask.storage.location import Location

_MIRROR = "bnsp-fetched-"
_AT_ONCE = 16  # requests
# What providers call the marks that change when a file does.
_VERSIONS = ("ETag", "etag", "LastModified", "Last-Modified", "generation", "mtime", "created")


class RemoteFile(PurePosixPath):
    """A URL, with a path's name, suffix and parents."""

    def __str__(self) -> str:
        text = super().__str__()
        return re.sub(r":/+", ":///" if text.startswith("file:") else "://", text, count=1)

    def ask(self, question: str, *arguments: Any) -> Any:
        """Call a method of its file system. Gives None if there is no such file."""

        def attempt() -> Any:
            files, path = fsspec.url_to_fs(str(self), use_listings_cache=False)
            with contextlib.suppress(FileNotFoundError):
                return getattr(files, question)(path, *arguments)
            return None

        return retried(attempt, str(self), "read")


def is_url(given: object) -> bool:
    return isinstance(given, RemoteFile) or (isinstance(given, str) and "://" in given)


def matching_urls(pattern: object) -> list[RemoteFile]:
    """List the files that a URL names, which may have wildcards."""
    plain = re.sub(r"[*\[\]]", "_", text := str(pattern))
    Location.of(plain)  # refuses passwords, and providers that are not installed
    if plain == text:
        return [RemoteFile(text)]
    if not (found := RemoteFile(text).ask("glob")):
        raise BnspError(f"No such file:\n  {text}")
    protocol = text.partition("://")[0]
    return [RemoteFile(x if "://" in x else f"{protocol}://{x}") for x in sorted(found)]


def stamps(files: Iterable[Path | RemoteFile]) -> dict[str, list[Any]]:
    """Give, by name, what changes whenever each file does, without reading it."""
    files = list(dict.fromkeys(files))
    remote = [each for each in files if isinstance(each, RemoteFile)]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        found = dict(zip(map(str, remote), threads.map(_remote_stamp, remote), strict=True))
    # Copying tools restore the time of modification, but not that of the last change of status.
    stats = ((str(each), each.stat()) for each in files if isinstance(each, Path))
    return found | {name: [x.st_size, x.st_mtime_ns, x.st_ctime_ns] for name, x in stats}


def _remote_stamp(file: RemoteFile) -> list[Any]:
    if (described := file.ask("info")) is None:
        return []
    versions = [str(described[key]) for key in _VERSIONS if described.get(key)]
    return [described.get("size"), *(versions or [secrets.token_hex()])]  # else it may have changed


@contextlib.contextmanager
def fetched(files: Iterable[RemoteFile], beside: Iterable[RemoteFile]) -> Iterator[Path]:
    """Copy files, and any of those `beside` them, into a private folder that mirrors the URLs."""
    needed = dict.fromkeys(beside, False) | dict.fromkeys(files, True)

    def fetch(file: RemoteFile) -> None:
        if ".." in file.parts:
            raise BnspError(f"{file} has .. in it. Write the URL without that.")
        (path := copy_of(file, folder)).parent.mkdir(parents=True, exist_ok=True)
        if needed[file] or file.ask("info"):
            file.ask("get_file", str(path))
        if needed[file] and not path.is_file():
            raise BnspError(f"No such file:\n  {file}")

    with tempfile.TemporaryDirectory(prefix=_MIRROR) as name:
        folder = Path(name)
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(fetch, needed))
        yield folder


def copy_of(file: RemoteFile, folder: Path) -> Path:
    return folder.joinpath(file.parts[0].rstrip(":"), *file.parts[1:])


def original_of(path: Path) -> Path | RemoteFile:
    """Give the URL that a path in a mirror stands for. Any other path stays as it is."""
    for at, part in enumerate(path.parts):
        if part.startswith(_MIRROR):
            return RemoteFile(f"{path.parts[at + 1]}:", *path.parts[at + 2 :])
    return path
