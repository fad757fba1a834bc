import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.storage.location import Location
from tests.cohorts import AFFINE, as_images, participants, snapshot, symmetric

TABLE = participants(np.random.default_rng(0), 270)
TABLE["participant_id"] = [f"sub-{n:03}" for n in range(270)]
SUBJECTS = list(TABLE["participant_id"])
VALUES = np.random.default_rng(1).normal(size=(270, 6)).astype(np.float32)
NAMES = list("abcd")


def images(out, rows, table=TABLE, values=VALUES, affine=AFFINE, **options):
    volumes = as_images(values[rows].reshape(-1, 3, 2, 1), SUBJECTS[rows], affine)
    return bnsp.ingest_images(volumes, table, out, **options)


def connectomes(out, rows, order=NAMES, names=NAMES, **options):
    frames = (pd.DataFrame(m, names, names).loc[order, order] for m in symmetric(VALUES[rows]))
    return bnsp.ingest_connectomes(
        dict(zip(SUBJECTS[rows], frames, strict=True)), TABLE, out, **options
    )


def features(out, rows, **options):
    return bnsp.ingest_table(
        pd.DataFrame(VALUES[rows], SUBJECTS[rows], list("uvwxyz")), TABLE, out, **options
    )


def assert_same(store, other):
    for group in (None, "participants"):
        xr.testing.assert_equal(xr.open_zarr(store, group=group), xr.open_zarr(other, group=group))


@pytest.mark.parametrize("ingest", [images, connectomes, features])
def test_appending_across_a_chunk_gives_what_one_ingest_does(ingest, tmp_path):
    ingest(tmp_path / "whole", np.s_[:])
    for rows in (np.s_[:30], np.s_[20:260], np.s_[260:]):
        grown = ingest(tmp_path / "grown", rows, append=True)
    assert_same(tmp_path / "grown", tmp_path / "whole")
    assert grown.attrs["subjects_left_out"] == {}
    xr.testing.assert_identical(ingest(tmp_path / "grown", np.s_[:5], append=True), grown)


def test_appended_regions_are_aligned_by_name(tmp_path):
    connectomes(tmp_path / "c", np.s_[:3])
    grown = connectomes(tmp_path / "c", np.s_[3:6], order=NAMES[::-1], append=True)
    np.testing.assert_array_equal(grown.weight, VALUES[:6])


@pytest.mark.parametrize(
    ("ingest", "change", "message"),
    [
        (images, {"affine": 2 * AFFINE - np.diag([0, 0, 0, 1])}, "but should have"),
        (images, {"table": TABLE.drop(columns="site").assign(iq=1)}, r"lacks site\s+it adds iq"),
        (images, {"table": TABLE.assign(age="old")}, "age was numeric"),
        (images, {"table": TABLE.assign(age=TABLE["age"] + 1)}, "sub-002: age"),
        (images, {"values": VALUES + 1}, "sub-002: its data"),
        (connectomes, {"order": list("abce"), "names": list("abce")}, "lacks d and adds e"),
    ],
)
def test_an_append_that_does_not_fit_is_refused_and_changes_nothing(
    ingest, change, message, tmp_path
):
    ingest(tmp_path / "c", np.s_[:3])
    before = snapshot(tmp_path / "c")
    with pytest.raises(bnsp.BnspError, match=message):
        ingest(tmp_path / "c", np.s_[2:6], append=True, **change)
    assert snapshot(tmp_path / "c") == before


@pytest.mark.parametrize("key", ["work/stages.json", "participants/zarr.json", "zarr.json"])
def test_an_append_that_dies_leaves_the_earlier_cohort_usable(key, tmp_path, monkeypatch):
    out, write = tmp_path / "c", Location.write
    before = features(out, np.s_[:20]).load()

    def die_at_key(location, written, content):
        if written == key:
            raise KeyboardInterrupt
        write(location, written, content)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", die_at_key)
        with pytest.raises(KeyboardInterrupt):
            features(out, np.s_[100:], append=True)
    xr.testing.assert_equal(xr.open_zarr(out), before)
    assert (bnsp.fit_voxelwise(out, "age", tmp_path / "m").n_subjects == 20).all()
    features(out, np.s_[20:25], append=True)
    features(tmp_path / "whole", np.s_[:25])
    assert_same(out, tmp_path / "whole")
