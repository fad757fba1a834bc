"""Where a store is, on a disk or at a URL, and reading and writing single keys there."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from bnsp_dask.errors import BnspError, UnavailableError, without_secrets

PathLike = str | os.PathLike[str]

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

    def zarr_store(self, writable: bool = False) -> Store:
        if self.is_local:
            return _Explained(LocalStore(self.url, read_only=not writable))
        return _Explained(FsspecStore.from_url(self.url, dict(_FRESH), read_only=not writable))

    def split(self) -> tuple["Location", str]:
        """Give the folder that holds this, and its name there."""
        folder, _, name = self.url.rpartition("/")
        return Location(folder or "/"), name

    def array(self, writable: bool = False) -> zarr.Array:
        mode: Any = "r+" if writable else "r"
        return zarr.open_array(self.zarr_store(writable), mode=mode, zarr_format=3)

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

    def read(self, key: str) -> bytes | None:
        with self._files() as (files, path), contextlib.suppress(*_NO_FILE):
            return files.cat_file(f"{path}/{key}")
        return None

    def write(self, key: str, content: bytes) -> None:
        """Write a key atomically: a reader sees the old content or the new."""
        with self._files("written") as (files, path):
            if not self.is_local:
                files.pipe_file(f"{path}/{key}", content)
                return
            partial = Path(path, f"{key}.{uuid.uuid4().hex}.partial")
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(content)
                partial.replace(Path(path, key))
            finally:
                partial.unlink(missing_ok=True)

    def delete(self, key: str) -> None:
        """Delete a key, or everything below it."""
        with self._files("written") as (files, path), contextlib.suppress(FileNotFoundError):
            files.rm(f"{path}/{key}", recursive=True)

    def read_json(self, key: str) -> Any:
        content = self.read(key)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise BnspError(f"{self / key} is damaged: it is not JSON.") from None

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


class _Explained(WrapperStore[Any]):
    """Says which store failed and why, when a disk is full or a server is gone."""

    @property
    def _place(self) -> str:
        store = self._store
        return (
            str(store.root)
            if isinstance(store, LocalStore)
            else store.fs.unstrip_protocol(store.path)
        )

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        with _explained(self._place, "read"), contextlib.suppress(FileNotFoundError):
            return await self._store.get(key, prototype, byte_range)

    async def exists(self, key: str) -> bool:
        with _explained(self._place, "read"):
            return await self._store.exists(key)

    async def set(self, key: str, value: Any) -> None:
        with _explained(self._place, "written"):
            await self._store.set(key, value)

    async def delete(self, key: str) -> None:
        with _explained(self._place, "written"), contextlib.suppress(FileNotFoundError):
            await self._store.delete(key)
