"""One variable's files: Zarr shards whose chunks have checksums, and which end in a seal.

A checksum shows that a chunk is whole. The seal shows that the file is this store's, and in its
right place, so a copy that stopped halfway over an older store is noticed too. Other readers of
Zarr pass over it, as a shard's index does not point to it.
"""

import asyncio
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import ArrayLike, NDArray
from zarr.abc.store import Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from bnsp_dask.errors import BnspError, DamagedError
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.shards import Layout, Region, counted_from, cut
from bnsp_dask.storage.variables import CHUNKS, Variable

METADATA = "zarr.json"
_TAG_BYTES = 12  # a seal is two tags


def array_metadata(
    entry: Variable, sizes: Mapping[str, int], growing: bool, separator: str
) -> dict[str, Any]:
    """Lay a variable out. If it is `growing`, its chunks leave room for more subjects."""
    limits = {} if entry.coordinate else {**CHUNKS, **entry.chunks}
    chunks, shards = [], []
    for dim in entry.dims:
        size = max(sizes[dim], 1)
        chunks.append(
            CHUNKS[dim] if growing and dim == "subject" else min(limits.get(dim, size), size)
        )
        shards.append(chunks[-1] * min(entry.shards.get(dim, 1), -(-size // chunks[-1])))
    # Fits read images several times. This level packs their gaps, and only copies their noise.
    level = -1 if growing and "voxel" in entry.dims else 0
    documents: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(documents),
        shape=[sizes[dim] for dim in entry.dims],
        chunks=tuple(chunks),
        shards={"shape": tuple(shards), "index_location": "start"},  # type: ignore[arg-type]
        compressors=[ZstdCodec(level=level), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": separator},
        dtype=str if entry.dtype == "str" else entry.dtype,
        fill_value=np.nan if entry.dtype.startswith("float") else None,
        dimension_names=entry.dims,
        attributes={"description": entry.meaning},
    )
    return json.loads(documents[METADATA].to_bytes())


@dataclass(frozen=True)
class StoredArray:
    """A variable that gives the values that were written, or an error. Dask can slice it."""

    location: Location  # of its store
    path: str
    metadata: dict[str, Any]
    seals: Mapping[str, Any] | None  # the root's attribute; format 1 has no seals or checksums
    # Told of each read, with its fault or None. It raises the error that the user sees.
    after_read: Callable[[str, str | None], None]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metadata["shape"])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(
            object if self.metadata["data_type"] == "string" else self.metadata["data_type"]
        )

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(
            self.metadata["codecs"][0].get("configuration", {}).get("chunk_shape", self._file_shape)
        )

    @property
    def separator(self) -> str:
        return self.metadata["chunk_key_encoding"]["configuration"]["separator"]

    @property
    def _file_shape(self) -> list[int]:
        return self.metadata["chunk_grid"]["configuration"]["chunk_shape"]

    def seal_of(self, row: int) -> str | None:
        """Give the seal of the files in this row of them: that of the run that wrote them."""
        if self.seals is None:
            return None
        kept = self.seals.get(self.path, [])
        return kept[row] if row < len(kept) else self.seals[""]

    def files(self, region: tuple[slice, ...] = ()) -> Iterator[tuple[str, tuple[slice, ...]]]:
        """List the files, or those within a region: each one's name, and the part that it holds."""
        region = self._region(region)[0]
        for span, size, side in zip(region, self.shape, self._file_shape, strict=True):
            if span.start % side or (span.stop % side and span.stop != size):
                raise RuntimeError(f"a write to {self.path} would share a file with another")
        return ((self._name(cell), part) for cell, part in cut(region, self._file_shape))

    def _name(self, cell: tuple[int, ...]) -> str:
        return self.separator.join(("c", *map(str, cell)))

    def _region(self, index: Any) -> tuple[Region, tuple[Any, ...]]:
        """Give the box that an index of numbers and slices lies in, and the index within that."""
        parts = list(index) if isinstance(index, tuple) else [index]
        at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * (self.ndim - len(parts) + (at < len(parts)))
        box, within = [], list[Any]()
        for part, size in zip(parts, self.shape, strict=True):
            chosen = range(size)[part]
            within.append(slice(None, None, chosen.step) if isinstance(chosen, range) else 0)
            ends = [*chosen[:1], *chosen[-1:]] if isinstance(chosen, range) else [chosen]
            box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
        return tuple(box), tuple(within)

    @property
    def _layout(self) -> Layout:
        _, zstd, _ = self.metadata["codecs"][0]["configuration"]["codecs"]
        level = zstd["configuration"]["level"]
        return Layout(tuple(self._file_shape), self.chunks, self.dtype, level)

    def _read(self, index: Any) -> Any:
        if self.seals is None:  # format 1 has no shards
            array = zarr.AsyncArray(self.metadata, StorePath(_Reader(self)))  # type: ignore[call-overload]
            return zarr.Array(array)[index]
        (region, within), layout = self._region(index), self._layout
        values = np.empty([span.stop - span.start for span in region], self.dtype)
        for cell, part in cut(region, layout.file_shape):
            read: Any = functools.partial(self.read_file, self._name(cell))
            wanted = counted_from(part, np.multiply(cell, layout.file_shape).tolist())
            layout.decode(read, wanted, values[counted_from(part, [x.start for x in region])])
        return values[within]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        try:
            values = np.asarray(self._read(index), self.dtype)
        except DamagedError as fault:
            self.after_read(self.path, str(fault))
            raise
        except (ValueError, RuntimeError) as error:  # from the checksum and the decompressor
            if not isinstance(error, BnspError):
                self.after_read(self.path, "has a chunk that is not what was written")
            raise
        self.after_read(self.path, None)
        return values

    def encode(
        self, index: Any, values: ArrayLike, extends: str | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """Give the key and the content of each file that some values fill. They must fill it.

        A file that only adds rows to one with the seal `extends` still serves that one's readers.
        """
        region = self._region(index)[0]
        block = np.asarray(values, self.dtype).reshape([span.stop - span.start for span in region])
        for name, part in self.files(region):
            shard = self._layout.encode(block[counted_from(part, [x.start for x in region])])
            yield f"{self.path}/{name}", shard + self._tag(name) + self._tag(name, extends)

    def read_file(
        self, name: str, start: int | None = None, end: int | None = None
    ) -> bytes | None:
        """Read some of a file's bytes, and then make sure that it is this array's."""
        key = f"{self.path}/{name}"
        content = self.location.read(key, start, end)
        if self.seals is None:
            return content
        last = content if start is None else self.location.read(key, -2 * _TAG_BYTES)
        if content is None or last is None:
            raise DamagedError(f"lacks its file {name}")
        if self._tag(name) not in (last[-2 * _TAG_BYTES : -_TAG_BYTES], last[-_TAG_BYTES:]):
            raise DamagedError(f"has a file {name} that is cut short, or is from another store")
        return content

    def require_files(self) -> None:
        """Check that every file is there and is this array's, without reading their chunks."""
        for name, _ in self.files():
            try:
                self.read_file(name, 0, 1)
            except DamagedError as fault:
                self.after_read(self.path, str(fault))

    def absent_files(self) -> list[str]:
        """List the files that format 1 lacks. It wrote none for a chunk of only the fill value."""
        return [
            name
            for name, _ in self.files()
            if self.location.read(f"{self.path}/{name}", 0, 1) is None
        ]

    def _tag(self, name: str, seal: str | None = None) -> bytes:
        seal = seal or self.seal_of(int(name.split(self.separator)[1]))
        return hashlib.sha256(f"{seal} {self.path}/{name}".encode()).digest()[:_TAG_BYTES]


class _Reader(Store):
    """Hands the files of an array of format 1 to Zarr."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, array: StoredArray) -> None:
        super().__init__(read_only=True)
        self._array = array

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await asyncio.to_thread(self._array.read_file, key)
        return None if content is None else prototype.buffer.from_bytes(content)

    def _unsupported(self, *arguments: Any, **more: Any) -> Any:
        raise NotImplementedError

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unsupported
