"""Reading and writing Zarr's shards, in the one layout of format 2, on the caller's thread.

Zarr's own library does all of a process's reads and writes on a single thread.

A shard starts with each chunk's offset and length, as pairs of 64-bit numbers. A chunk is its
values in C order, padded to the whole chunk, and compressed by zstd. Each ends in a CRC-32C.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, Zstd
from numpy.typing import NDArray

Region = tuple[slice, ...]
_ABSENT = 2**64 - 1


def cut(region: Sequence[slice], sides: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Region]]:
    """Cut a region along a grid. Give each cell's numbers, and the part of the region in it."""
    axes = [
        [
            (at, slice(max(at * side, span.start), min((at + 1) * side, span.stop)))
            for at in range(span.start // side, -(-span.stop // side))
            if span.start < span.stop
        ]
        for span, side in zip(region, sides, strict=True)
    ]
    return (tuple(zip(*cell, strict=True)) for cell in itertools.product(*axes))


def counted_from(part: Region, corner: Sequence[int]) -> Region:
    return tuple(slice(x.start - at, x.stop - at) for x, at in zip(part, corner, strict=True))


class Layout(NamedTuple):
    file_shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    level: int  # zstd's

    @property
    def _grid(self) -> tuple[int, ...]:
        return tuple(np.floor_divide(self.file_shape, self.chunks).tolist())

    @property
    def _index_bytes(self) -> int:
        return 16 * math.prod(self._grid) + 4

    def encode(self, values: NDArray[Any]) -> bytes:
        """Make the shard that holds these values from its first corner."""
        index, parts, at = np.full((*self._grid, 2), _ABSENT, "<u8"), [], self._index_bytes
        fill = {"O": "", "f": np.nan}.get(self.dtype.kind, 0)
        for cell, part in cut([slice(0, size) for size in values.shape], self.chunks):
            if (chunk := values[part]).shape != self.chunks:
                chunk = np.full(self.chunks, fill, self.dtype)
                chunk[counted_from(part, [each.start for each in part])] = values[part]
            flat = np.ascontiguousarray(chunk, self.dtype.newbyteorder("<")).ravel()
            plain = VLenUTF8().encode(flat) if self.dtype == object else flat
            parts.append(_with_checksum(Zstd(self.level).encode(plain)))
            index[cell], at = (at, len(parts[-1])), at + len(parts[-1])
        return b"".join([_with_checksum(index.tobytes()), *parts])

    def decode(self, read: Callable[..., bytes], wanted: Region, out: NDArray[Any]) -> None:
        """Put a region of a shard into `out`. `read` gives the file, or a span of its bytes."""
        cells = list(cut(wanted, self.chunks))
        whole = 2 * len(cells) > math.prod(self._grid)
        content, first = read() if whole else read(0, self._index_bytes), 0
        index = np.frombuffer(_checked(content[: self._index_bytes]), "<u8")
        spans = [index.reshape(*self._grid, 2)[cell].tolist() for cell, _ in cells]
        if not whole:
            content = read(first := min(spans)[0], sum(max(spans)))
        for (cell, part), (start, length) in zip(cells, spans, strict=True):
            plain = Zstd().decode(_checked(content[start - first : start - first + length]))
            if self.dtype == object:
                chunk = VLenUTF8().decode(plain)
            else:
                chunk = np.frombuffer(plain, self.dtype.newbyteorder("<"))
            within = counted_from(part, np.multiply(cell, self.chunks).tolist())
            place = counted_from(part, [each.start for each in wanted])
            out[place] = chunk.reshape(self.chunks)[within]


def _with_checksum(content: bytes) -> bytes:
    return content + google_crc32c.value(content).to_bytes(4, "little")


def _checked(stored: bytes) -> bytes:
    content = stored[:-4]
    if not content or google_crc32c.value(content).to_bytes(4, "little") != stored[-4:]:
        raise ValueError("the checksum differs")
    return content
