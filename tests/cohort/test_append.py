import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.storage.location import Location
from tests.cohorts import AFFINE, as_images, participants, snapshot, symmetric

pytestmark = pytest.mark.slow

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
    assert grown.attrs["left_out"] == {}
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
        (
            images,
            {"table": TABLE.assign(age=TABLE["age"].shift(), site="A")[1:]},
            "sub-001: age, site",
        ),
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


@pytest.mark.parametrize(
    "key", ["work/stages", "work/done/Writing subjects/0", "participants/zarr.json", "zarr.json"]
)
def test_an_append_that_dies_leaves_the_earlier_cohort_usable(key, tmp_path, monkeypatch):
    out, write = tmp_path / "c", Location.write
    before = features(out, np.s_[:20]).load()

    def die_at_key(location, written, *content, **options):
        if written == key:
            raise KeyboardInterrupt
        write(location, written, *content, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", die_at_key)
        with pytest.raises(KeyboardInterrupt):
            features(out, np.s_[100:], append=True)
    xr.testing.assert_equal(xr.open_zarr(out), before)
    xr.testing.assert_identical(bnsp.open_store(out), before)
    assert bnsp.verify(out)["Verdict"] == "whole"
    assert (bnsp.fit_voxelwise(out, "age", tmp_path / "m").n_subjects == 20).all()
    features(out, np.s_[20:25], append=True)
    features(tmp_path / "whole", np.s_[:25])
    assert_same(out, tmp_path / "whole")
    assert len(snapshot(out)) == len(snapshot(tmp_path / "whole"))  # nothing is left behind


@pytest.mark.parametrize("ingest", [images, connectomes, features])
def test_the_order_of_arrival_changes_nothing(ingest, tmp_path):
    whole = ingest(tmp_path / "whole", np.s_[:])
    for rows in (np.s_[200:], np.s_[1:200:2], np.s_[:200:2]):
        grown = ingest(tmp_path / "grown", rows, append=True)
    xr.testing.assert_equal(grown, whole)
    xr.testing.assert_equal(
        *(bnsp.open_store(tmp_path / each, "participants") for each in ("grown", "whole"))
    )
    assert grown.attrs["fingerprint"] == whole.attrs["fingerprint"]
    xr.testing.assert_identical(ingest(tmp_path / "grown", np.s_[:]), grown)  # it is done already

    def fit(cohort, name):
        if ingest is not connectomes:
            return bnsp.fit_voxelwise(cohort, "age,snp*", tmp_path / name, method="informed")
        with pytest.warns(bnsp.ConvergenceWarning):
            fitted = bnsp.fit_network(cohort, "age", tmp_path / name, warmup=10, draws=10, rank=9)
            return fitted.merge(bnsp.predict(fitted, cohort))

    of_grown, of_whole = fit(grown, "g"), fit(whole, "w")
    xr.testing.assert_allclose(of_grown, of_whole, rtol=1e-12)
    assert of_grown.attrs == of_whole.attrs


def test_wider_scans_are_refused_unless_a_mask_chose_the_voxels(tmp_path):
    narrow = VALUES.copy()
    narrow[:3, :2] = 0
    images(tmp_path / "c", np.s_[:3], values=narrow)
    with pytest.raises(bnsp.BnspError, match="2 voxels with data lie outside"):
        images(tmp_path / "c", np.s_[3:6], append=True)
    mask = as_images([narrow[0].reshape(3, 2, 1) != 0], ["mask"])["mask"]
    images(tmp_path / "masked", np.s_[:3], values=narrow, mask=mask)
    grown = images(tmp_path / "masked", np.s_[3:6], append=True)
    xr.testing.assert_equal(grown, images(tmp_path / "whole", np.s_[:6], mask=mask))


def test_what_one_ingest_would_lay_out_otherwise_is_refused(tmp_path):
    connectomes(tmp_path / "c", np.s_[3:6])
    with pytest.raises(bnsp.BnspError, match="nodes in another order"):
        connectomes(tmp_path / "c", np.s_[:3], order=NAMES[::-1], append=True)
    with pytest.raises(bnsp.BnspError, match="nodes are described otherwise"):
        connectomes(
            tmp_path / "c",
            np.s_[6:9],
            nodes=pd.DataFrame({"name": NAMES, "lobe": "x"}),
            append=True,
        )
    images(tmp_path / "i", np.s_[5:7])
    volumes = as_images(VALUES[:4].reshape(-1, 3, 2, 1), SUBJECTS[:4])
    flipped = {
        who: image.as_reoriented([[0, -1], [1, 1], [2, 1]]) for who, image in volumes.items()
    }
    with pytest.raises(bnsp.BnspError, match=r"first images now have.*LAS"):
        bnsp.ingest_images(flipped, TABLE, tmp_path / "i", append=True)


def test_a_levels_spelling_stays_unless_it_is_outnumbered(tmp_path):
    lower = TABLE.assign(site=TABLE["site"].str.lower())
    images(tmp_path / "c", np.s_[:9])
    images(tmp_path / "c", np.s_[9:12], table=lower[9:], append=True)
    assert set(bnsp.open_store(tmp_path / "c", "participants").site.values) == set("ABC")
    with pytest.raises(bnsp.BnspError, match="site: A is now a"):
        images(tmp_path / "c", np.s_[12:40], table=lower[12:], append=True)


def test_new_ids_take_the_cohorts_prefix(tmp_path):
    images(tmp_path / "c", np.s_[:3])
    bare = TABLE.assign(participant_id=TABLE["participant_id"].str.removeprefix("sub-"))
    assert (
        list(images(tmp_path / "c", np.s_[3:5], table=bare, append=True).subject.values)
        == SUBJECTS[:5]
    )


def test_a_column_that_was_empty_may_turn_out_to_hold_words(tmp_path):
    table = TABLE.assign(note=[None] * 3 + ["late"] * 267)
    images(tmp_path / "c", np.s_[:3], table=TABLE.assign(note=np.nan))
    images(tmp_path / "c", np.s_[:5], table=table, append=True)
    images(tmp_path / "whole", np.s_[:5], table=table)
    assert_same(tmp_path / "c", tmp_path / "whole")
