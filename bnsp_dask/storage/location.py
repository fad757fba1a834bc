"""Where a store is, on a disk or at a URL, and reading and writing single keys there."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from bnsp_dask.errors import BnspError, DamagedError, without_secrets
from bnsp_dask.storage import disk
from bnsp_dask.storage.faults import explained, retried

PathLike = str | os.PathLike[str]
Answer = TypeVar("Answer")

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
        return self._do(lambda files, path: files.exists(path))

    def is_file(self) -> bool:
        return self._do(lambda files, path: files.isfile(path))

    def children(self) -> list[str]:
        def listed(files: Any, path: str) -> list[str]:
            with contextlib.suppress(FileNotFoundError):
                return [each.removeprefix(path).strip("/") for each in files.ls(path, detail=False)]
            return []

        # A process that is killed in a write leaves a partial file.
        return [name for name in self._do(listed) if name and not name.endswith(".partial")]

    def is_vacant(self, *ours: str) -> bool:
        """Whether there is no file here, outside the folders `ours`."""
        below = (self / name for name in self.children() if name not in ours)
        return not self.is_file() and all(each.is_vacant() for each in below)

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """Read a key, or a slice of its bytes. None if there is no such file."""

        def content(files: Any, path: str) -> bytes | None:
            with contextlib.suppress(*_NO_FILE):
                return files.cat_file(f"{path}/{key}", start=start, end=end)
            return None

        return self._do(content)

    def write(self, key: str, content: bytes, flush: bool = True, mode: int | None = None) -> None:
        """Write a key atomically: a reader sees the old content or the new.

        Without `flush`, it may not outlast a power cut until `Location.flush` has been called.
        Whoever may read this folder may read the file, unless it is given a `mode`.
        """
        if self.is_local:
            self._do(lambda _, path: disk.write(Path(path), key, content, flush, mode), "written")
        else:
            self._do(lambda files, path: files.pipe_file(f"{path}/{key}", content), "written")

    def flush(self, keys: Iterable[str]) -> None:
        """Wait until these keys have reached the disk. A server answers only once they have."""
        if self.is_local:
            with explained(self.url, "written"):  # a second flush would hide what the first lost
                disk.flush(Path(self.url), keys)

    def move(self, key: str, new_key: str) -> None:
        self._do(lambda files, path: files.mv(f"{path}/{key}", f"{path}/{new_key}"), "written")

    def delete(self, key: str) -> None:
        """Delete a key, or everything below it."""

        def remove(files: Any, path: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                files.rm(f"{path}/{key}", recursive=True)
            # S3 answers a bulk delete with success, whatever became of each key.
            if not self.is_local and (left := files.find(f"{path}/{key}")):
                raise OSError(f"{left[0].removeprefix(f'{path}/')} could not be deleted")

        self._do(remove, "written")

    def read_json(self, key: str) -> Any:
        content = self.read(key)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise DamagedError(f"{self / key} is damaged: it is not JSON. {RESTORE}") from None

    def write_json(self, key: str, content: Any) -> None:
        self.write(key, json.dumps(content, indent=2, allow_nan=False).encode())

    def _do(self, action: Callable[[Any, str], Answer], verb: str = "read") -> Answer:
        """Call `action` with the file system and the path, and again if its fault may pass."""

        def attempt() -> Answer:
            if self.is_local:  # a folder's name may hold anything, even what a URL gives a meaning
                return action(fsspec.filesystem("file"), self.url)
            return action(*fsspec.url_to_fs(self.url, **_FRESH))

        return retried(attempt, self.url, verb)
