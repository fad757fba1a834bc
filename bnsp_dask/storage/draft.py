"""A store that is being written.

Arrays are written in place, but no group's metadata is until `publish`, so neither xarray nor
Zarr opens an unfinished store. Its identity, checkpoints and completion flags live under `work`.
"""

import io
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import ArrayLike, NDArray
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from bnsp_dask.errors import BnspError
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import METADATA, WORK, read_attributes
from bnsp_dask.storage.variables import (
    CHUNKS,
    Variable,
    is_cohort,
    variable,
    variables_of,
)


@dataclass(frozen=True)
class Draft:
    location: Location
    kind: str
    fingerprint: str

    def create(self, path: str, sizes: Mapping[str, int]) -> None:
        """Make an empty variable of the table, unless an earlier run did."""
        self.create_array(variable(self.kind, path), sizes)

    def create_array(self, entry: Variable, sizes: Mapping[str, int]) -> None:
        if self.location.read(f"{entry.path}/{METADATA}") is not None:
            return
        self.identity()
        split = {} if entry.coordinate else {**CHUNKS, **entry.chunks}
        sides = {dim: max(1, min(split.get(dim, size), size)) for dim, size in sizes.items()}
        if is_cohort(self.kind):
            sides["subject"] = CHUNKS["subject"]  # with room to append
        # Each array is its own Zarr store here; otherwise Zarr would write the groups above it.
        zarr.create_array(
            (self.location / entry.path).zarr_store(writable=True),
            shape=[sizes[dim] for dim in entry.dims],
            chunks=tuple(sides[dim] for dim in entry.dims),
            dtype=str if entry.dtype == "str" else entry.dtype,
            fill_value=np.nan if entry.dtype.startswith("float") else None,
            dimension_names=entry.dims,
            attributes={"description": entry.meaning},
        )

    def array(self, path: str) -> zarr.Array:
        """Open a variable for reading."""
        return (self.location / path).array()

    def read(self, path: str, index: Any = ...) -> NDArray[Any]:
        return np.asarray(self.array(path)[index])

    def write(self, path: str, index: Any, values: ArrayLike) -> None:
        self.identity()  # a task can outlive its interrupted run, and must not touch the next one
        (self.location / path).array(writable=True)[index] = values

    def put(self, variables: Mapping[str, ArrayLike]) -> None:
        """Write whole variables of the table."""
        for path, values in variables.items():
            self.put_array(variable(self.kind, path), values)

    def put_array(self, entry: Variable, values: ArrayLike) -> None:
        values = np.asarray(values, dtype=object if entry.dtype == "str" else entry.dtype)
        self.create_array(entry, dict(zip(entry.dims, values.shape, strict=True)))
        if self.array(entry.path).shape != values.shape:
            self.resize(entry.path, len(values))
        self.write(entry.path, ..., values)

    def resize(self, path: str, subjects: int) -> None:
        self.identity()
        array = (self.location / path).array(writable=True)
        array.resize((subjects, *array.shape[1:]))

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Keep arrays for a later task."""
        content = io.BytesIO()
        np.savez(content, **arrays)
        self.identity()
        self.location.write(f"{WORK}/{name}.npz", content.getvalue())

    def load(self, name: str, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Read what `save` kept. Numbers come back as Python's, so kernels keep one signature."""
        content = self.location.read(f"{WORK}/{name}.npz")
        if content is None:
            raise BnspError(f"{self.location} has lost its record {name}. Delete it, and rerun.")
        with np.load(io.BytesIO(content)) as saved:
            arrays = {key: saved[key] for key in keys or saved}
        return {key: array if array.ndim else array.item() for key, array in arrays.items()}

    def is_done(self, stage: str, number: int) -> bool:
        return self.location.read(f"{WORK}/done/{stage}/{number}") == self.fingerprint.encode()

    def mark_done(self, stage: str, number: int) -> None:
        self.identity()
        self.location.write(f"{WORK}/done/{stage}/{number}", self.fingerprint.encode())

    def stages(self) -> dict[str, int]:
        """The stages begun so far, with their numbers of tasks."""
        return self.location.read_json(f"{WORK}/stages.json") or {}

    def note_stage(self, stage: str, count: int) -> None:
        self.location.write_json(f"{WORK}/stages.json", self.stages() | {stage: count})

    def identity(self) -> dict[str, Any]:
        """Read the root attributes so far. Fails if the store is no longer this run's."""
        identity = read_attributes(self.location / WORK)
        if identity is None or identity["fingerprint"] != self.fingerprint:
            raise BnspError(
                f"{self.location} is not this run's any more. Another run has taken or finished "
                "it, or a worker cannot see it."
            )
        return identity

    def publish(self, attributes: Mapping[str, Any], extra: Iterable[Variable] = ()) -> None:
        """Write the groups' metadata, the root's last, and drop the work group."""
        root_attributes = self.identity() | dict(attributes)
        documents: dict[str, Any] = {}
        coordinates: dict[str, list[str]] = {}
        for entry in (*variables_of(self.kind), *extra):
            key = f"{entry.path}/{METADATA}"
            if (content := self.location.read(key)) is not None:
                documents[key] = default_buffer_prototype().buffer.from_bytes(content)
                labels = coordinates.setdefault(entry.group, [])
                if entry.coordinate and entry.dims != (entry.name,):
                    labels.append(entry.name)
            elif not entry.optional:
                raise RuntimeError(f"{entry.path} of {self.location} was never written")

        memory = MemoryStore(documents)
        for group, labels in sorted(coordinates.items()):
            listed = {"coordinates": " ".join(labels)} if labels else {}
            zarr.create_group(
                memory, path=group, attributes=listed | ({} if group else root_attributes)
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            for group in sorted(coordinates, reverse=True):
                zarr.consolidate_metadata(memory, path=group)
                key = f"{group}/{METADATA}".lstrip("/")
                self.location.write(key, documents[key].to_bytes())
        self.location.delete(WORK)
