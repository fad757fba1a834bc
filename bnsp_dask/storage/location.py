"""Where a store is, on a disk or at a URL, and reading and writing single keys there."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from bnsp_dask.errors import BnspError, DamagedError, UnavailableError, without_secrets
from bnsp_dask.storage import disk

PathLike = str | os.PathLike[str]

RESTORE = "Restore the store from a copy, or delete it and run its command again."
_NO_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_FRESH = {"use_listings_cache": False}  # other machines write here too


@dataclass(frozen=True)
class Location:
    """An absolute path or URL, which can travel to any worker. It holds no credential."""

    url: str

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            return cls(str(Path(text).expanduser().resolve()))
        if without_secrets(text) != text or "?" in text:
            raise BnspError(
                f"{text} has a password or a query in it, which logs would show. "
                "Give credentials in the environment, or in your provider's own files."
            )
        if set(text) & set("*[]"):
            raise BnspError(f"{text} has a wildcard or a bracket in it. Choose another name.")
        try:
            fsspec.get_filesystem_class(text.partition("://")[0])
        except (ImportError, ValueError) as error:
            raise BnspError(f"{text} cannot be opened: {error}.") from None
        return cls(text.rstrip("/"))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, key: str) -> "Location":
        return Location(f"{self.url}/{key}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def split(self) -> tuple["Location", str]:
        """Give the folder that holds this, and its name there."""
        folder, _, name = self.url.rpartition("/")
        return Location(folder or "/"), name

    def exists(self) -> bool:
        with self._files() as (files, path):
            return files.exists(path)

    def is_file(self) -> bool:
        with self._files() as (files, path):
            return files.isfile(path)

    def children(self) -> list[str]:
        with self._files() as (files, path), contextlib.suppress(FileNotFoundError):
            names = (child.removeprefix(path).strip("/") for child in files.ls(path, detail=False))
            # A process that is killed in a write leaves a partial file.
            return [name for name in names if name and not name.endswith(".partial")]
        return []

    def is_vacant(self, *ours: str) -> bool:
        """Whether there is no file here, outside the folders `ours`."""
        below = (self / name for name in self.children() if name not in ours)
        return not self.is_file() and all(each.is_vacant() for each in below)

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """Read a key, or a slice of its bytes. None if there is no such file."""
        with self._files() as (files, path), contextlib.suppress(*_NO_FILE):
            return files.cat_file(f"{path}/{key}", start=start, end=end)
        return None

    def write(self, key: str, content: bytes, flush: bool = True, mode: int | None = None) -> None:
        """Write a key atomically: a reader sees the old content or the new.

        Without `flush`, it may not outlast a power cut until `Location.flush` has been called.
        Whoever may read this folder may read the file, unless it is given a `mode`.
        """
        with self._files("written") as (files, path):
            if self.is_local:
                disk.write(Path(path), key, content, flush, mode)
            else:
                files.pipe_file(f"{path}/{key}", content)

    def flush(self, keys: Iterable[str]) -> None:
        """Wait until these keys have reached the disk. A server answers only once they have."""
        with self._files("written") as (_, path):
            if self.is_local:
                disk.flush(Path(path), keys)

    def move(self, key: str, new_key: str) -> None:
        with self._files("written") as (files, path):
            files.mv(f"{path}/{key}", f"{path}/{new_key}")

    def delete(self, key: str) -> None:
        """Delete a key, or everything below it."""
        with self._files("written") as (files, path), contextlib.suppress(FileNotFoundError):
            files.rm(f"{path}/{key}", recursive=True)

    def read_json(self, key: str) -> Any:
        content = self.read(key)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise DamagedError(f"{self / key} is damaged: it is not JSON. {RESTORE}") from None

    def write_json(self, key: str, content: Any) -> None:
        self.write(key, json.dumps(content, indent=2, allow_nan=False).encode())

    @contextlib.contextmanager
    def _files(self, verb: str = "read") -> Iterator[tuple[Any, str]]:
        with _explained(self.url, verb):
            if self.is_local:  # a folder's name may hold anything, even what a URL gives a meaning
                yield fsspec.filesystem("file"), self.url
            else:
                yield fsspec.url_to_fs(self.url, **_FRESH)


@contextlib.contextmanager
def _explained(place: object, verb: str) -> Iterator[None]:
    """Turn a failure of storage into an error that names the place. A bug stays what it is."""
    try:
        yield
    except (PermissionError, NotADirectoryError) as error:
        raise BnspError(f"{place} cannot be {verb}: {error.strerror or error}.") from None
    except Exception as error:
        # Each provider's library has errors of its own. Python's, Zarr's and ours are not theirs.
        origin = type(error).__module__.partition(".")[0]
        if origin in ("builtins", "zarr", "bnsp_dask") and not isinstance(error, OSError):
            raise
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UnavailableError(
            f"{place} cannot be {verb}: {reason}. "
            "When that is mended, run the same command again to resume."
        ) from None
