import errno

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

import bnsp_dask as bnsp
from bnsp_dask.storage import faults
from bnsp_dask.storage.arrays import StoredArray, array_metadata
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.variables import data


@pytest.fixture
def place(monkeypatch, tmp_path):
    monkeypatch.setattr(faults, "PAUSES", (0, 0, 0))
    (location := Location.of(f"memory://{tmp_path.name}")).write("folder/key", b"kept")
    return location


@pytest.mark.parametrize(
    ("errors", "left", "raised"),
    [
        ([OSError(errno.ESTALE, "Stale"), ConnectionError(), TimeoutError()], 0, None),
        ([ConnectionError()] * 5, 1, bnsp.UnavailableError),
        ([OSError(errno.ENOSPC, "Full")] * 2, 1, bnsp.UnavailableError),
        ([PermissionError("The provided token has expired.")] * 2, 1, bnsp.UnavailableError),
        ([PermissionError("Access Denied")] * 2, 1, bnsp.BnspError),
        ([KeyError("a bug")] * 2, 1, KeyError),
    ],
)
def test_only_a_fault_that_may_pass_is_retried(errors, left, raised, place, monkeypatch):
    read, waiting = MemoryFileSystem.cat_file, list(errors)

    def faulty(*arguments, **options):
        if waiting:
            raise waiting.pop()
        return read(*arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", faulty)
    if raised is None:
        assert place.read("folder/key") == b"kept"
    else:
        with pytest.raises(raised) as caught:
            place.read("folder/key")
        assert caught.type is raised
    assert len(waiting) == left


def test_a_delete_that_fails_in_silence_is_noticed(place, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "rm", lambda *_, **__: None)
    with pytest.raises(bnsp.UnavailableError, match="folder/key could not be deleted"):
        place.delete("folder")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from(["float32", "int8", "bool", "str"]))
def test_our_shards_and_zarrs_are_read_alike_by_both(drawing, dtype):
    sizes = {dim: drawing.draw(st.integers(1, 9)) for dim in "ab"}
    chunks, shards = ({dim: drawing.draw(st.integers(1, 4)) for dim in "ab"} for _ in range(2))
    entry = data("x", "a b", "", dtype, chunks=chunks, shards=shards)
    metadata, place = array_metadata(entry, sizes, False, "."), Location.of("memory://shards")
    values = np.random.default_rng(0).integers(0, 3, list(sizes.values())).astype(dtype)
    ours = StoredArray(place, "x", metadata, {"": "seal"}, lambda *_: None)
    written, buffer = dict(ours.encode(..., values)), default_buffer_prototype().buffer
    files = {key.removeprefix("x/"): buffer.from_bytes(each) for key, each in written.items()}
    store = zarr.storage.StorePath(MemoryStore(files))
    theirs = zarr.Array(zarr.AsyncArray(metadata, store, {"write_empty_chunks": True}))
    assert theirs[...].tolist() == values.tolist()
    theirs[...] = values = values[::-1]
    for name, content in files.items():
        place.write(f"x/{name}", content.to_bytes() + 2 * ours._tag(name))
    index = drawing.draw(basic_indices(values.shape))
    assert ours[index].tolist() == values[index].tolist()
