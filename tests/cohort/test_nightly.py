"""Appending to large cohorts, and from URLs."""

import pickle

import fsspec
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.cohort import images, quality, writing
from bnsp_dask.cohort.rows import Rows
from bnsp_dask.io.subjects import Source
from tests.cohorts import AFFINE, ids, participants, symmetric
from tests.surfaces import write_overlay


def write_images(folder, rng, names):
    for name in names:
        values = (np.arange(60) + rng.normal(0, 0.5, 60)).reshape(5, 4, 3).astype("f4")
        nib.Nifti1Image(values + 5, AFFINE).to_filename(folder / f"{name}.nii")


def test_a_night_reads_only_new_files_and_a_changed_one_is_noticed(rng, tmp_path, monkeypatch):
    read, seen, table = images.read_volumes, set(), participants(rng, 30)

    def watched(sources, *more, **options):
        seen.update(each.subject for each in sources)
        return read(sources, *more, **options)

    def append():
        return bnsp.ingest_images(tmp_path / "*.nii", table, tmp_path / "cohort", append=True)

    write_images(tmp_path, rng, ids(30)[:28])
    append()
    write_images(tmp_path, rng, ids(30)[28:])
    with monkeypatch.context() as patch:
        patch.setattr(images, "read_volumes", watched)
        appended = append()
    assert sorted(seen) == ids(30)[:5] + ids(30)[28:]
    xr.testing.assert_equal(
        appended, bnsp.ingest_images(tmp_path / "*.nii", table, tmp_path / "one")
    )
    write_images(tmp_path, rng, [ids(30)[20]])
    with pytest.raises(bnsp.BnspError, match=rf"(?s)have changed.*{ids(30)[20]}"):
        append()


def test_a_large_cohort_measures_only_new_scans_until_it_has_grown(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(quality, "LARGE", 40)
    values = pd.DataFrame(rng.normal(size=(60, 50)) + 3 * np.arange(50), ids(60)).add_prefix("f")
    values.iloc[1], values.iloc[2] = values.iloc[30], 10 * values.iloc[2]
    table, out = participants(rng, 60), tmp_path / "cohort"
    bnsp.ingest_table(values[20:], table, out)
    before = bnsp.open_store(out, "measuring").load()
    cohort = bnsp.ingest_table(values[:5], table, out, append=True)
    after = bnsp.open_store(out, "measuring").load()
    np.testing.assert_array_equal(after.reference, before.reference)
    np.testing.assert_array_equal(after.sums[5:], before.sums)
    assert cohort.duplicate_of.sel(subject=ids(60)[30]) == ids(60)[1]
    assert cohort.quality.sel(subject=ids(60)[2], measure="scale") == pytest.approx(10, rel=0.1)
    assert "Damaged" not in bnsp.verify(out)
    grown = bnsp.ingest_table(values, table, out, append=True)
    xr.testing.assert_equal(grown, bnsp.ingest_table(values, table, tmp_path / "one"))


def test_a_task_carries_only_its_own_files(tmp_path):
    def size(count):
        sources = [Source(f"sub-{n:06}", tmp_path / f"{n:06}.nii") for n in range(count)]
        rows = Rows(abs, {each.subject: each.subject * 8 for each in sources})
        return len(pickle.dumps(next(writing._chunks(list(rows.digests), 0, sources, rows))))

    assert size(5000) == size(300)


@pytest.mark.parametrize("kind", ["images", "pairs", "surfaces", "stack", "series", "listed"])
def test_sources_at_urls_give_the_cohort_of_the_same_files_on_a_disk(kind, rng, tmp_path):
    (folder := tmp_path / "study").mkdir()
    table, options = participants(rng, 20).assign(sex=[1, 2] * 10), {}
    table.assign(file=table["participant_id"] + ".nii").to_csv(
        folder / "t.tsv", sep="\t", index=False
    )
    (folder / "t.json").write_text('{"sex": {"Levels": {"1": "male", "2": "female"}}}')
    write_images(folder, rng, ids(20))
    ingest, pattern = bnsp.ingest_images, "sub-*.nii"
    if kind == "pairs":
        pattern = "*.img"
        for name in ids(20):
            nib.save(nib.load(folder / f"{name}.nii"), folder / f"{name}.img")
    elif kind == "surfaces":
        ingest, pattern = bnsp.ingest_surfaces, "*/*h.thickness"
        for name in (f"{who}/{side}h.thickness" for who in ids(20) for side in "lr"):
            write_overlay(folder / name, rng.normal(size=30))
    elif kind == "stack":
        ingest, pattern = bnsp.ingest_connectomes, "all.npz"
        np.savez(folder / pattern, matrices=symmetric(rng.random((20, 10))), subject_ids=ids(20))
    elif kind == "series":
        ingest, pattern, options = bnsp.ingest_connectomes, "*.txt", {"timeseries": "tangent"}
        for name in ids(20):
            np.savetxt(folder / f"{name}.txt", rng.normal(size=(60, 5)))
    elif kind == "listed":
        pattern, options = None, {"file_column": "file"}
    fsspec.filesystem("memory").put(str(folder), url := f"memory://{tmp_path.name}", recursive=True)
    for name, root in (("local", folder), ("remote", url)):
        ingest(pattern and f"{root}/{pattern}", f"{root}/t.tsv", tmp_path / name, **options)
    assert (tmp_path / "remote").stat().st_mode & 0o077 == 0
    for group in ("", "participants"):
        pair = (bnsp.open_store(tmp_path / name, group) for name in ("local", "remote"))
        xr.testing.assert_identical(*pair)


def test_a_pipeline_follows_a_bucket_and_names_a_bad_file_by_its_url(rng, tmp_path):
    files, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    write_images(tmp_path, rng, ids(12))
    files.pipe(f"{url}/t.csv", participants(rng, 13).to_csv(index=False).encode())
    files.put(str(tmp_path / f"{ids(12)[0]}.nii"), f"{url}/mask.nii")
    keys = f'files = "{url}/sub-*"\nparticipants = "{url}/t.csv"\nmask = "{url}/mask.nii"'
    (tmp_path / "p.toml").write_text(f'out = "out"\n[ingest.images]\n{keys}\nmask_threshold = 9')
    states = []
    for names in (ids(12)[:10], [], ids(12)[10:]):
        for name in names:
            files.put(str(tmp_path / f"{name}.nii"), f"{url}/{name}.nii")
        states.append(bnsp.run(tmp_path / "p.toml").at["cohort", "state"])
    assert states == ["10 subjects added", "unchanged", "2 subjects added"]
    files.pipe(bad := f"{url}/{ids(13)[-1]}.nii", b"no image")
    with pytest.raises(bnsp.BnspError, match=bad):
        bnsp.run(tmp_path / "p.toml")
