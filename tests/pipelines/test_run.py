import json
import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from bed_reader import to_bed

import bnsp_dask as bnsp
from bnsp_dask.cohort import images
from bnsp_dask.pipelines import cohorts
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.lease import lease
from bnsp_dask.storage.location import Location
from tests.cohorts import ids, snapshot
from tests.projects import PIPELINES, latest, write_project


@pytest.fixture
def project(tmp_path):
    folder = write_project(tmp_path / "my study [1]", 20, kinds=["images"])
    (folder / "p.toml").write_text(PIPELINES["voxelwise"].replace("method", "inclusion = 0.5 #"))
    return folder


def test_a_second_run_reads_no_file_and_changes_nothing(project, monkeypatch):
    first = bnsp.run(project / "p.toml")
    assert list(first["state"]) == ["20 subjects added", "done"]
    before = snapshot(project)
    monkeypatch.delattr(cohorts, "read_request")
    monkeypatch.delattr(images, "check")
    assert set(bnsp.run(project / "p.toml")["state"]) == {"unchanged"}
    assert snapshot(project) == before
    (latest(project / "out").with_name("export") / "terms.tsv").unlink()
    bnsp.run(project / "p.toml")
    assert snapshot(project) == before


@pytest.mark.slow
def test_arrivals_are_appended_and_the_earlier_result_is_kept(project, tmp_path):
    late = shutil.move(project / "images" / "sub-02.nii.gz", tmp_path)
    first = bnsp.run(project / "p.toml")["store"]
    kept = snapshot(latest(project / "out").parent)
    shutil.move(late, project / "images")
    second = bnsp.run(project / "p.toml")
    assert (second.at["cohort", "state"], second.at["cohort", "store"]) == (
        "1 subjects added",
        first["cohort"],
    )
    assert snapshot((project / first["result"]).parent) == kept
    whole = bnsp.run(project / "p.toml", out=tmp_path / "fresh").at["result", "store"]
    xr.testing.assert_equal(xr.open_zarr(latest(project / "out")), xr.open_zarr(whole))


def rewrite_an_image_with_its_old_time(project):
    path = project / "images" / "sub-03.nii.gz"
    stat, image = path.stat(), nib.load(path)
    nib.save(nib.Nifti1Image(image.get_fdata() + 1, image.affine), path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (rewrite_an_image_with_its_old_time, "sub-03.nii.gz: its data"),
        (lambda project: (project / "images" / "sub-05.nii.gz").unlink(), "gone:\n  sub-05"),
    ],
)
@pytest.mark.slow
def test_a_changed_source_gives_a_new_cohort_beside_the_old(change, reason, project, caplog):
    first = bnsp.run(project / "p.toml")["store"]
    kept = [snapshot(project / store) for store in first]
    change(project)
    assert (bnsp.run(project / "p.toml")["store"] != first).all()
    assert reason in caplog.text
    assert [snapshot(project / store) for store in first] == kept


@pytest.mark.slow
def test_touched_or_moved_files_are_no_change(project, tmp_path):
    bnsp.run(project / "p.toml")
    moved = shutil.copytree(project, tmp_path / "moved")
    assert set(bnsp.run(moved / "p.toml")["state"]) == {"unchanged"}


def test_a_dry_run_checks_the_files_and_the_analyses_and_writes_nothing(project, command):
    before = set(project.rglob("*"))
    status, printed = command("run", project / "p.toml", "--dry-run")
    assert (status, set(project.rglob("*"))) == (0, before)
    assert "20 subjects, 4 terms, 36 voxels" in printed
    (project / "images" / "sub-02.nii.gz").write_bytes(b"")
    assert "sub-02.nii.gz cannot be read" in command("run", project / "p.toml", "--dry-run")[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("terms =", "trems =", r"voxelwise.result.*\n  trems. Did you mean 'terms'"),
        ("participants =", "participant =", "Did you mean 'participants'"),
        ("report", "reprot", "Did you mean 'report'"),
        ("[voxelwise.", "[voxelwize.", "Did you mean 'voxelwise'"),
        ("ingest.images", "ingest.image", "Did you mean 'images'"),
        ("voxelwise.result", "voxelwise", "needs a second part"),
        ("voxelwise.result", 'voxelwise."../x"', "becomes a folder"),
        ("voxelwise.result", "network.result", r"needs \[ingest.connectomes"),
        ('"images/*"', "3", "files is 3"),
        ('"images/*"', '"memory://a/b*"', "No such file"),
        ('out = "out"', "", "out is missing"),
        ('out = "out"', "out = out", "not TOML"),
        ('files = "images/*"', 'file_column = "nope"', "no column"),
        ('"out"', '"$NOWHERE/out"', "not known here"),
        ("0.5", "2", "inclusion is 2"),
        ('"age"', '"aeg"', r"voxelwise.result.*no column\s+'aeg'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(old, new, message, project):
    file = project / "p.toml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.run(file)
    assert not (project / "out").exists()


@pytest.mark.slow
def test_a_folder_is_one_pipelines_and_lists_only_its_present_steps(project):
    file = project / "p.toml"
    bnsp.run(file)
    with pytest.raises(bnsp.BnspError, match=r"where p\.toml writes"):
        bnsp.run(shutil.copy(file, project / "q.toml"))
    file.write_text(file.read_text().replace(".result]", ".renamed]"))
    bnsp.run(file)
    with pytest.raises(KeyError):
        latest(project / "out")


@pytest.mark.slow
def test_folds_do_not_depend_on_who_arrived_late(tmp_path):
    file = write_project(tmp_path / "p", kinds=["connectomes"]) / "network.toml"
    file.write_text(PIPELINES["network"].replace("[network.", "[validate.") + 'methods = "ridge"')
    late = shutil.move(file.parent / "connectomes" / "sub-03.csv", tmp_path)
    bnsp.run(file)
    shutil.move(late, file.parent / "connectomes")
    grown, whole = (bnsp.run(file, out=out).at["result", "store"] for out in (None, tmp_path / "w"))
    xr.testing.assert_allclose(xr.open_zarr(grown).score, xr.open_zarr(whole).score, rtol=1e-3)


def test_an_overlapping_run_exits_with_75(project, command):
    with lease(Location.of(project / "out")):
        status, printed = command("run", project / "p.toml")
    assert status == 75
    assert f"Another run (process {os.getpid()}" in printed


@pytest.mark.slow
@pytest.mark.parametrize("template", ["network", "voxelwise"])
def test_the_templates_run(template, command, tmp_path):
    project = write_project(tmp_path)
    assert command("run", project / f"{template}-cohort.toml")[0] == 0
    results = list(project.glob("derivatives/*/*/n40-*"))
    assert len(results) == {"network": 2, "voxelwise": 1}[template]
    for folder in results:
        assert {path.name for path in folder.iterdir()} == {"result.zarr", "export", "report.html"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:so few subjects decide age")  # once one age is far out
def test_a_changed_table_reads_no_image_and_redoes_only_what_used_the_change(
    project, tmp_path, monkeypatch
):
    file, table = project / "p.toml", pd.read_csv(project / "participants.tsv", sep="\t")
    first = bnsp.run(file)["store"]
    with monkeypatch.context() as patch:
        patch.delattr(images, "read_volumes")
        table.assign(iq=100).to_csv(project / "participants.tsv", sep="\t", index=False)
        assert list(bnsp.run(file, dry_run=True)["state"]) == ["table to update", "unchanged"]
        assert list(bnsp.run(file)["state"]) == ["table updated", "unchanged"]
        assert "iq" in bnsp.open_store(first["cohort"], "participants")
        table.loc[0, "age"] += 30
        table.to_csv(project / "participants.tsv", sep="\t", index=False)
        assert list(bnsp.run(file, dry_run=True)["state"]) == ["table to update", "to do"]
        third = bnsp.run(file)["store"]
    assert list(third == first) == [True, False]
    assert not list(Path(first["cohort"]).rglob("iq"))
    fresh = bnsp.run(file, out=tmp_path / "fresh").at["result", "store"]
    xr.testing.assert_identical(bnsp.open_store(third["result"]), bnsp.open_store(fresh))
    assert bnsp.verify(first["result"])["Verdict"] == "whole"


@pytest.mark.slow
def test_a_variants_coding_changes_with_no_image_read(project, rng, monkeypatch):
    labels = {"iid": ids(20), "sid": ["snp9"], "allele_1": ["A"], "allele_2": ["G"]}
    to_bed(project / "g.bed", rng.permutation(np.arange(20.0) % 3)[:, None], properties=labels)
    file = project / "p.toml"
    text = file.read_text().replace(
        "[voxelwise", 'genotypes = "g.bed"\nvariants = "snp9"\n#\n[voxelwise'
    )
    file.write_text(text)
    bnsp.run(file)
    monkeypatch.delattr(images, "read_volumes")
    file.write_text(text.replace("\n#\n", '\ncoding = "dominant"\n'))
    assert list(bnsp.run(file)["state"]) == ["table updated", "done"]
    assert "counts A, dominant" in bnsp.info(latest(project / "out"))["Variants"]


@pytest.mark.slow
def test_narrow_scans_that_came_first_do_not_choose_the_voxels(project, tmp_path, caplog):
    files = sorted((project / "images").iterdir())
    for path in files[:3]:
        image = nib.load(path)
        nib.save(nib.Nifti1Image(image.get_fdata() * [0, 1, 1], image.affine), path)
    file, late = project / "p.toml", [shutil.move(path, tmp_path) for path in files[3:]]
    steps = file.read_text()
    file.write_text(steps.partition("[voxelwise")[0])
    assert "by 24 values" in bnsp.run(file).at["cohort", "size"]
    for path in late:
        shutil.move(path, project / "images")
    file.write_text(steps)
    grown, whole = (bnsp.run(file, out=out).at["result", "store"] for out in (None, tmp_path / "w"))
    assert "So this is a new cohort" in caplog.text
    xr.testing.assert_identical(bnsp.open_store(grown), bnsp.open_store(whole))


@pytest.mark.slow
def test_a_withdrawal_removes_what_holds_the_participant_and_nothing_else(
    project, command, tmp_path
):
    file, out = project / "p.toml", project / "out"
    late = shutil.move(project / "images" / "sub-07.nii.gz", tmp_path)
    without = Path(bnsp.run(file).at["result", "store"])
    shutil.move(late, project / "images")
    stores = bnsp.run(file)["store"]
    notes = Path(stores["result"]).with_name("notes.txt")
    notes.write_text("mine")
    before = snapshot(out)
    assert command("withdraw", file, "--ids", "sub-7")[0] == 2
    status, printed = command("withdraw", file, "--ids", "07", "--dry-run")
    assert status == 0
    assert printed.count("Would remove") == 2
    assert snapshot(out) == before

    assert set(bnsp.withdraw(file, "sub-07")["store"]) == set(stores)
    left = {out / path for path in snapshot(out)} - set(without.parent.rglob("*"))
    assert left == {notes, out / "latest.json", out / "pipeline.txt"}
    assert json.loads((out / "latest.json").read_text()) == {}
    (project / "images" / "sub-07.nii.gz").unlink()
    again = bnsp.run(file)
    assert list(again["state"]) == ["19 subjects added", "unchanged"]
    assert again.at["result", "store"] == str(without)


@pytest.mark.slow
def test_someone_who_is_only_in_an_abandoned_append_can_be_withdrawn_or_is_scrubbed(
    project, tmp_path, monkeypatch
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    file, late = project / "p.toml", shutil.move(project / "images" / "sub-20.nii.gz", tmp_path)
    cohort = Path(bnsp.run(file).at["cohort", "store"])
    size = (cohort / "value" / "c.0.0").stat().st_size
    late = Path(shutil.move(late, project / "images"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Draft, "publish", interrupt)
        bnsp.run(file)
    late.unlink()
    assert list(bnsp.withdraw(file, "sub-20", dry_run=True)["store"]) == [str(cohort)]
    assert (cohort / "value" / "c.0.0").stat().st_size > size
    assert set(bnsp.run(file)["state"]) == {"unchanged"}
    assert (cohort / "value" / "c.0.0").stat().st_size == size
    assert not (cohort / "work").exists()


@pytest.mark.slow
def test_ids_come_and_go_with_name_participants(project):
    file, table = project / "p.toml", pd.read_csv(project / "participants.tsv", sep="\t")
    table.assign(age=table["age"].where(table.index > 0)).to_csv(
        project / "participants.tsv", sep="\t"
    )
    text = file.read_text()
    for naming in (False, True, False):
        file.write_text(
            text.replace("report = false", f"name_participants = {str(naming).lower()}")
        )
        folder = Path(bnsp.run(file).at["result", "store"]).parent
        assert (folder / "export" / "left_out.tsv").exists() == naming
        assert ("sub-01" in (folder / "report.html").read_text()) == naming
