"""Where a store is, and reading and writing single keys there."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore

from bnsp_dask.errors import BnspError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """Small and absolute, so that it can travel to any worker."""

    url: str

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        if "://" in os.fspath(path):
            raise BnspError("A store must be a path on a file system, not a URL.")
        return cls(str(Path(path).expanduser().resolve()))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, key: str) -> "Location":
        return Location(f"{self.url}/{key}")

    def zarr_store(self, writable: bool = False) -> Store:
        return LocalStore(self.url, read_only=not writable)

    def array(self, writable: bool = False) -> zarr.Array:
        mode: Any = "r+" if writable else "r"
        return zarr.open_array(self.zarr_store(writable), mode=mode, zarr_format=3)

    def is_vacant(self) -> bool:
        path = Path(self.url)
        # A run that is killed in its very first write leaves only folders and a partial file.
        return not path.is_file() and all(
            entry.is_dir() or entry.suffix == ".partial" for entry in path.rglob("*")
        )

    def children(self) -> list[str]:
        return [entry.name for entry in Path(self.url).iterdir()]

    def read(self, key: str) -> bytes | None:
        try:
            found = sync(self.zarr_store().get(key, default_buffer_prototype()))
        except FileNotFoundError:
            return None
        return None if found is None else found.to_bytes()

    def write(self, key: str, content: bytes) -> None:
        """Atomic: a reader sees the old content or the new."""
        buffer = default_buffer_prototype().buffer.from_bytes(content)
        sync(self.zarr_store(writable=True).set(key, buffer))

    def delete(self, key: str) -> None:
        """Delete a key, or everything below it."""
        sync(self.zarr_store(writable=True).delete(key))

    def read_json(self, key: str) -> Any:
        content = self.read(key)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise BnspError(f"{self / key} is damaged: it is not JSON.") from None

    def write_json(self, key: str, content: Any) -> None:
        self.write(key, json.dumps(content, indent=2, allow_nan=False).encode())
