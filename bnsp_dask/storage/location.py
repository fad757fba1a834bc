"""Where a store is, on a disk or at a URL, and reading and writing single keys there."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from bnsp_dask.errors import BnspError, UnavailableError, without_secrets

PathLike = str | os.PathLike[str]

_FRESH = {"use_listings_cache": False}  # other machines write here too


@dataclass(frozen=True)
class Location:
    """Small and absolute, so that it can travel to any worker. It holds no credential."""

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
            names = (own.removeprefix(path).strip("/") for own in files.ls(path, detail=False))
            # A process that is killed in a write leaves a partial file.
            return [name for name in names if name and not name.endswith(".partial")]
        return []

    def is_vacant(self, *ours: str) -> bool:
        """Whether there is no file here, outside the folders `ours`."""
        below = (self / name for name in self.children() if name not in ours)
        return not self.is_file() and all(each.is_vacant() for each in below)

    def read(self, key: str) -> bytes | None:
        found = sync(self.zarr_store().get(key, default_buffer_prototype()))
        return None if found is None else found.to_bytes()

    def write(self, key: str, content: bytes) -> None:
        """Atomic: a reader sees the old content or the new."""
        buffer = default_buffer_prototype().buffer.from_bytes(content)
        sync(self.zarr_store(writable=True).set(key, buffer))

    def delete(self, key: str) -> None:
        """Delete a key, or everything below it."""
        if self.is_local:
            sync(self.zarr_store(writable=True).delete(key))
            return
        with (self / key)._files() as (files, path), contextlib.suppress(FileNotFoundError):
            files.rm(path, recursive=True)

    def read_json(self, key: str) -> Any:
        content = self.read(key)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise BnspError(f"{self / key} is damaged: it is not JSON.") from None

    def write_json(self, key: str, content: Any) -> None:
        self.write(key, json.dumps(content, indent=2, allow_nan=False).encode())

    @contextlib.contextmanager
    def _files(self) -> Iterator[tuple[Any, str]]:
        with _explained(self.url, "read"):
            yield fsspec.url_to_fs(self.url, **_FRESH)


@contextlib.contextmanager
def _explained(place: object, verb: str) -> Iterator[None]:
    try:
        yield
    except BnspError:
        raise
    except (PermissionError, NotADirectoryError) as error:
        raise BnspError(f"{place} cannot be {verb}: {error.strerror or error}.") from None
    except Exception as error:  # each provider's library has errors of its own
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
