"""A store that is being written.

Chunks are written in place, but no metadata is until `publish`, so neither xarray nor Zarr opens an
unfinished store. Its identity, the arrays' layouts, checkpoints and flags are records under `work`.
Each record has a checksum, and each task's flag lists the checksums of all that the task wrote.
"""

import contextlib
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnsp_dask.errors import BnspError, UnavailableError
from bnsp_dask.storage.arrays import METADATA, StoredArray, array_metadata
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import WORK, group_documents, read_attributes, with_checksum
from bnsp_dask.storage.opening import open_published
from bnsp_dask.storage.variables import Variable, is_cohort, variable, variables_of

# The root attribute of a result that keeps its work, for a run with a higher limit to go on from.
CAN_CONTINUE = "can_continue"
# The folder of the records that hold the subjects' data, which even such a result does not keep.
SUBJECTS = "subjects"
# What the running task has written: each key's checksum.
_written: ContextVar[dict[str, int]] = ContextVar("written")


@dataclass(frozen=True)
class Draft:
    location: Location
    kind: str
    fingerprint: str
    # Of the parts of a file's name. An update takes the one that the published store does not use,
    # so that both sets of files stand side by side until the new root is written.
    separator: str = "."

    def identity(self) -> dict[str, Any]:
        """Read the root attributes so far. Fails if the store is no longer this run's."""
        identity = read_attributes(self.location / WORK)
        if identity is None or identity["fingerprint"] != self.fingerprint:
            raise BnspError(
                f"{self.location} is not this run's any more. Another run has taken or finished "
                "it, or a worker cannot see it."
            )
        return identity

    def create(self, path: str, sizes: Mapping[str, int]) -> None:
        """Lay out a variable of the table, for tasks to fill."""
        self.create_array(variable(self.kind, path), sizes)

    def create_array(self, entry: Variable, sizes: Mapping[str, int]) -> None:
        growing = is_cohort(self.kind) and bool(entry.shards)  # only its values have any
        metadata = array_metadata(entry, sizes, growing, "." if growing else self.separator)
        self._write_record(f"arrays/{entry.path}", json.dumps(metadata).encode())

    def array(self, path: str) -> StoredArray:
        metadata = json.loads(
            self._read_record(f"arrays/{path}") or self._lost(f"the layout of {path}")
        )
        return StoredArray(
            self.location, path, metadata, self.identity()["seals"], self._after_read
        )

    def read(self, path: str, index: Any = ...) -> NDArray[Any]:
        return self.array(path)[index]

    def write(self, path: str, index: Any, values: ArrayLike, extends: str | None = None) -> None:
        """Write whole files of a variable.

        With `extends`, they replace a published store's files of that seal, and add rows to them.
        """
        for key, content in self.array(path).encode(index, values, extends):
            self._write_file(key, content, flush=extends is not None)  # those must never be lost

    def put(self, variables: Mapping[str, ArrayLike]) -> None:
        """Write whole variables of the table."""
        for path, values in variables.items():
            self.put_array(variable(self.kind, path), values)

    def put_array(self, entry: Variable, values: ArrayLike) -> None:
        self.create_array(entry, dict(zip(entry.dims, np.shape(values), strict=True)))
        self.write(entry.path, ..., values)

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Keep arrays for a later task."""
        content = io.BytesIO()
        np.savez(content, **arrays)
        self._write_record(f"{name}.npz", content.getvalue())

    def load(self, name: str, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Read what `save` kept. Numbers come back as Python's, so kernels keep one signature."""
        content = self._read_record(f"{name}.npz") or self._lost(f"its record {name}")
        with np.load(io.BytesIO(content)) as saved:
            arrays = {key: saved[key] for key in keys or saved}
        return {key: array if array.ndim else array.item() for key, array in arrays.items()}

    @contextlib.contextmanager
    def doing(self, stage: str, number: int) -> Iterator[None]:
        """Note what a task writes, and mark it done once all of that has reached the disk."""
        written: dict[str, int] = {}
        token = _written.set(written)
        try:
            yield
        finally:
            _written.reset(token)
        self.location.flush(written)
        self._write_record(f"done/{stage}/{number}", json.dumps(written).encode())

    def flagged(self, stage: str) -> set[int]:
        """List the tasks that seem done. One that a stale listing omits finds its own flag."""
        return {int(x) for x in (self.location / WORK / "done" / stage).children() if x.isdigit()}

    def is_done(self, stage: str, number: int) -> bool:
        return self._read_record(f"done/{stage}/{number}") is not None

    def confirm_done(self, stage: str, number: int) -> bool:
        """Read all that a finished task wrote, and take back its flag if any of it is damaged."""
        flag = self._read_record(f"done/{stage}/{number}")
        if flag and all(
            zlib.crc32(self.location.read(key) or b"") == checksum
            for key, checksum in json.loads(flag).items()
        ):
            return True
        self.identity()
        self.location.delete(f"{WORK}/done/{stage}/{number}")
        return False

    def stages(self) -> dict[str, int]:
        """List the stages begun so far, with their numbers of tasks."""
        return json.loads(self._read_record("stages") or "{}")

    def note_stage(self, stage: str, count: int) -> None:
        self._write_record("stages", json.dumps(self.stages() | {stage: count}).encode())

    def publish(self, attributes: Mapping[str, Any], extra: Iterable[Variable] = ()) -> None:
        """Write the metadata, the root's last and only when all else is on the disk."""
        root, arrays, keys = self.identity() | dict(attributes), {}, []
        coordinates: dict[str, list[str]] = {}
        for entry in (*variables_of(self.kind), *extra):
            if entry.optional and not (self.location / WORK / "arrays" / entry.path).exists():
                continue
            array = self.array(entry.path)
            arrays[entry.path], labels = array.metadata, coordinates.setdefault(entry.group, [])
            if entry.coordinate and entry.dims != (entry.name,):
                labels.append(entry.name)
            array.require_files()
            keys += [f"{entry.path}/{name}" for name, _ in array.files()]
        groups = {
            group: {"coordinates": " ".join(labels)} if labels else {}
            for group, labels in coordinates.items()
        }
        documents = group_documents(arrays, groups | {"": groups[""] | root})
        top = with_checksum(documents.pop(""))
        for path, document in (arrays | documents).items():
            keys.append(f"{path}/{METADATA}")
            self.location.write(keys[-1], json.dumps(document, indent=2).encode(), flush=False)
        self.location.flush(keys)
        self.location.write_json(METADATA, top)
        tidy(self.location)

    def _write_file(self, key: str, content: bytes, flush: bool = False) -> None:
        self.location.write(key, content, flush)
        _written.get({})[key] = zlib.crc32(content)

    def _checksum(self, name: str, content: bytes) -> bytes:
        return zlib.crc32(content, zlib.crc32(f"{self.fingerprint} {name}".encode())).to_bytes(4)

    def _write_record(self, name: str, content: bytes) -> None:
        self.identity()  # a task can outlive its interrupted run, and must not touch the next one
        self._write_file(f"{WORK}/{name}", content + self._checksum(name, content))

    def _read_record(self, name: str) -> bytes | None:
        """Read a record, unless it is missing, damaged or another run's."""
        stored = self.location.read(f"{WORK}/{name}") or b""
        content = stored[:-4]
        return content if stored[-4:] == self._checksum(name, content) else None

    def _after_read(self, path: str, fault: str | None) -> None:
        if fault:
            self._lost(f"part of its variable {path}, which {fault}")

    def _lost(self, what: str) -> NoReturn:
        self.identity()
        raise UnavailableError(
            f"{self.location} has lost {what}. Run the same command again to recompute it."
        ) from None


def tidy(location: Location) -> None:
    """Remove what a published store has no use for: its work, and files that an update replaced."""
    store = open_published(location)
    if is_cohort(store.attributes["kind"]):
        for path, document in store.documents.items():
            wanted = {
                each.rpartition("/")[2] for each in store.paths if each.startswith(f"{path}/")
            }
            if document["node_type"] == "array":
                wanted = {name.partition("/")[0] for name, _ in store.array(path).files()}
            present = set((location / path).children())
            # Where case is ignored, a column that was renamed in case only keeps its folder.
            renamed = {name.casefold() for name in wanted - present}
            for name in present - wanted - {METADATA}:
                if name.casefold() not in renamed:
                    location.delete(f"{path}/{name}")
    location.delete(leftovers(store.attributes))


def leftovers(attributes: Mapping[str, Any]) -> str:
    """Name the folder of work that a published store must not keep."""
    return f"{WORK}/{SUBJECTS}" if attributes.get(CAN_CONTINUE) else WORK
