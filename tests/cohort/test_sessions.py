"""Repeat visits at the ingest, at an append, and in a fit's table."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask import BnspError
from bnsp_dask.cohort.opening import open_cohort
from bnsp_dask.options import TableChanges
from tests.cohorts import AFFINE, snapshot, symmetric
from tests.genotype_files import Site, write_bed
from tests.projects import CHECKOUT

PEOPLE = pd.DataFrame({"participant_id": ["sub-1", "sub-10", "sub-2"], "sex": list("FMF")})
VISITS = pd.DataFrame(
    {"id": [2, 1, 1, 10, 1, 2], "visit": [2, 10, 1, 1, 2, 1], "age": [22, 20, 11, 101, 12, 21]}
)
AGES = {
    "sub-10_ses-1": 101,
    "sub-1_ses-1": 11,
    "sub-1_ses-10": 20,
    "sub-1_ses-2": 12,
    "sub-2_ses-1": 21,
    "sub-2_ses-2": 22,
}
SCANS = list(AGES)
FIRST = [scan for scan in SCANS if scan.endswith("ses-1")]
LATER = [scan for scan in SCANS if scan not in FIRST]
VALUES = pd.DataFrame(
    np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32), SCANS, list("uvwxyz")
)


def save_images(folder, scans, layout="{0}/{1}/{0}_{1}_fa.nii"):
    paths = [folder / layout.format(*scan.split("_")) for scan in scans]
    for scan, path in zip(scans, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(VALUES.loc[scan].to_numpy().reshape(3, 2, 1), AFFINE), path)
    return paths


def images(folder, scans, tables, out, **options):
    return bnsp.ingest_images(save_images(folder, scans), tables, folder / out, **options)


def connectomes(folder, scans, tables, out, **options):
    matrices = dict(zip(scans, symmetric(VALUES.loc[scans].to_numpy()), strict=True))
    return bnsp.ingest_connectomes(matrices, tables, folder / out, **options)


def features(folder, scans, tables, out, **options):
    rows = VALUES.loc[scans].assign(
        subject=[scan.split("_")[0] for scan in scans], session=[s.split("-")[-1] for s in scans]
    )
    return bnsp.ingest_table(rows.reset_index(drop=True), tables, folder / out, **options)


def table_of(store, **changes):
    return open_cohort(store, None, TableChanges(**changes), ["*"]).participants.table


def assert_holds_all(cohort):
    assert list(cohort.subject.values) == SCANS
    assert list(cohort.participant_id.values) == [scan.split("_")[0] for scan in SCANS]
    assert list(cohort.session_id.values) == [scan.split("_")[1] for scan in SCANS]
    np.testing.assert_allclose(cohort["weight" if "weight" in cohort else "value"], VALUES, 1e-6)


def assert_same(grown, whole):
    xr.testing.assert_equal(bnsp.open_store(grown), bnsp.open_store(whole))
    pd.testing.assert_frame_equal(table_of(grown), table_of(whole))
    assert bnsp.open_store(grown).fingerprint == bnsp.open_store(whole).fingerprint
    assert bnsp.verify(grown)["Verdict"] == "whole"


def test_a_bids_folder_gives_each_scan_its_persons_and_its_visits_columns(tmp_path, caplog):
    PEOPLE.assign(age=0).to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    files = save_images(tmp_path, SCANS, "{0}/{1}/dwi/fa.nii")
    for who, rows in VISITS.groupby("id"):
        rows = rows.assign(session_id=rows["visit"].map("ses-{:02}".format))[["session_id", "age"]]
        name = "sessions.tsv" if who == 2 else f"sub-{who}_sessions.tsv"
        rows.to_csv(tmp_path / f"sub-{who}" / name, sep="\t", index=False)
    tables = [tmp_path / "participants.tsv", str(tmp_path / "sub-*" / "*sessions.tsv")]
    assert_holds_all(bnsp.ingest_images(files, tables, tmp_path / "c"))
    table = table_of(tmp_path / "c")
    assert table["age"].to_dict() == AGES
    assert list(table["sex"]) == list("MFFFFF")
    assert list(table["session_id"].cat.categories) == ["ses-1", "ses-2", "ses-10"]
    assert "the visit's is used: age" in caplog.text
    assert bnsp.info(tmp_path / "c")["Subjects"] == "6 scans of 3 people"


@pytest.mark.parametrize("tables", [PEOPLE, pytest.param([PEOPLE, VISITS], marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "ingest", [features, *(pytest.param(f, marks=pytest.mark.slow) for f in (images, connectomes))]
)
def test_visits_that_arrive_later_give_what_one_ingest_does(ingest, tables, tmp_path):
    assert_holds_all(ingest(tmp_path, SCANS, tables, "whole"))
    first = ingest(tmp_path, FIRST, tables, "grown")
    assert list(first.subject.values) == (
        ["sub-1", "sub-10", "sub-2"] if tables is PEOPLE else FIRST
    )
    ingest(tmp_path, LATER[:1], tables, "grown", append=True)
    ingest(tmp_path, SCANS, tables, "grown", append=True)
    assert_same(tmp_path / "grown", tmp_path / "whole")


@pytest.mark.slow
def test_a_table_for_each_visit_may_come_with_its_scans(tmp_path):
    by_visit = [rows for _, rows in VISITS.groupby("visit")]
    features(tmp_path, SCANS, [PEOPLE, *by_visit], "whole")
    for rows in by_visit:
        scans = [scan for scan in SCANS if scan.endswith(f"-{rows['visit'].max()}")]
        features(tmp_path, scans, [PEOPLE, rows], "grown", append=True)
    assert_same(tmp_path / "grown", tmp_path / "whole")
    assert table_of(tmp_path / "grown")["age"].to_dict() == AGES


@pytest.mark.slow
def test_labels_gain_their_sessions_across_chunks_and_despite_an_interruption(
    tmp_path, rng, monkeypatch
):
    people = pd.DataFrame({"id": range(300), "age": rng.normal(size=300)})
    for session, count in ((1, 300), (2, 20)):
        rows = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc")).rename_axis("id")
        rows.to_csv(tmp_path / f"ses-{session}.csv")
    bnsp.ingest_table(str(tmp_path / "ses-?.csv"), people, tmp_path / "whole")
    before = bnsp.ingest_table(tmp_path / "ses-1.csv", people, tmp_path / "grown").load()
    with monkeypatch.context() as patch:
        patch.delattr("bnsp_dask.storage.draft.Draft.publish")
        with pytest.raises(AttributeError):
            bnsp.ingest_table(tmp_path / "ses-2.csv", people, tmp_path / "grown", append=True)
    xr.testing.assert_identical(bnsp.open_store(tmp_path / "grown"), before)
    bnsp.ingest_table(tmp_path / "ses-2.csv", people, tmp_path / "grown", append=True)
    assert_same(tmp_path / "grown", tmp_path / "whole")


def test_a_cohort_that_has_no_sessions_refuses_what_it_cannot_place(tmp_path):
    store = shutil.copytree(CHECKOUT / "storage" / "v1" / "features.zarr", tmp_path / "c")
    stored, table, before = bnsp.open_store(store), table_of(store), snapshot(store)
    rows = pd.DataFrame(stored.value.values, table.index, stored.feature.values)
    first, second = rows.assign(session=1), (rows + 1).assign(session=2)
    bnsp.ingest_table(first, table, store, append=True)
    with pytest.raises(BnspError, match=r"these are other visits.*overwrite"):
        bnsp.ingest_table(second, table, store, append=True)
    with pytest.raises(BnspError, match=r"could be any of its person's others.*overwrite"):
        bnsp.ingest_table([first, second], table, store, append=True)
    assert snapshot(store) == before
    assert bnsp.ingest_table([first, second], table, store, overwrite=True).sizes["subject"] == 40


@pytest.mark.slow
@pytest.mark.parametrize("listed", ["by visit", "by path", "in a stack"])
def test_scans_may_be_listed(listed, tmp_path):
    scans = [f"sub-{who}_ses-{visit}" for who, visit in VISITS[["id", "visit"]].to_numpy()]
    table, files, options = VISITS.assign(id=VISITS["id"].map("sub-{}".format)), None, {}
    if listed == "in a stack":
        stack = VALUES.loc[scans].to_numpy().T.reshape(3, 2, 1, -1)
        nib.save(nib.Nifti1Image(stack, AFFINE), files := tmp_path / "all.nii")
        (tmp_path / "list.txt").write_text("".join(f"{scan}_fa.nii.gz\n" for scan in scans))
        options = {"subjects": tmp_path / "list.txt"}
    else:
        layout = "{0}_{1}.nii" if listed == "by path" else "{0}/x{1}.nii"
        table["file"] = list(map(str, save_images(tmp_path, scans, layout)))
        table = table[["file", "age"]] if listed == "by path" else table
        options = {"file_column": "file"}
    assert_holds_all(bnsp.ingest_images(files, table, tmp_path / "c", **options))
    assert table_of(tmp_path / "c")["age"].to_dict() == AGES


@pytest.mark.parametrize(
    ("scans", "tables", "message"),
    [
        (["1_ses-1", "1_ses-01"], PEOPLE, r"several runs.*\s+sub-1_ses-01: "),
        (["1", "1_ses-2"], PEOPLE, "have no session, but others"),
        (["1", "2"], VISITS, "not known which visit"),
        (["1_ses-bl", "1_ses-1"], [PEOPLE, VISITS], r"has ses-1, ses-2, ses-10.*\s+sub-1_ses-bl"),
        (["10_ses-2"], VISITS, r"none for:\s+10_ses-2"),
        (["1_ses-1"], VISITS.assign(wave=VISITS["visit"] - 1), "visit or wave could name"),
        (["1_ses-1"], VISITS.assign(visit=["2", "01", "1", "1", "2", "1"]), "more than one row"),
        (["1_ses-1", "1_ses-2"], PEOPLE.assign(visit=1), r"no such session as in:\s+sub-1_ses-2"),
    ],
)
def test_a_doubtful_visit_is_refused(scans, tables, message, tmp_path):
    with pytest.raises(BnspError, match=message):
        bnsp.ingest_connectomes(dict.fromkeys(scans, np.ones((3, 3))), tables, tmp_path / "c")


def test_a_visit_with_no_row_lacks_only_the_visits_columns(tmp_path, caplog):
    features(tmp_path, SCANS, [PEOPLE.assign(age=0), VISITS[1:]], "c", columns="age,sex")
    table = table_of(tmp_path / "c")
    assert list(table) == ["session_id", "sex", "age"]
    assert table.loc["sub-2_ses-2"].isna().tolist() == [False, False, True]
    assert "no row for their visit, and so none of its columns (1): sub-2_ses-2" in caplog.text


def test_only_a_few_rows_of_unknown_people_are_left_out(tmp_path, caplog):
    people = pd.DataFrame({"id": [f"p{n}" for n in range(60)]})
    rows = pd.concat(people.assign(visit=visit, fa=people.index + visit / 2) for visit in (1, 2))
    for names in (["x1", "x2"], ["P07"]):
        strays = pd.DataFrame({"id": names, "visit": 2, "fa": 0})
        with pytest.raises(BnspError, match="has no row for"):
            bnsp.ingest_table(pd.concat([rows, strays]), people, tmp_path / "c")
    cohort = bnsp.ingest_table(pd.concat([rows, strays.assign(id="x1")]), people, tmp_path / "c")
    assert cohort.sizes["subject"] == 120
    assert "no row in the participants table (1): x1_ses-2" in caplog.text


def test_a_fits_table_is_joined_by_person_or_by_visit(tmp_path):
    features(tmp_path, SCANS, PEOPLE, "c")
    iq = pd.DataFrame({"id": [2, 1], "iq": [90, 110]})
    long = VISITS.rename(columns={"visit": "session_id"})
    table = table_of(tmp_path / "c", participants=[iq, long])
    assert table["age"].to_dict() == AGES
    np.testing.assert_equal(table["iq"].values, [np.nan, 110, 110, 110, 90, 90])
    assert list(table["session_id"]) == [scan.split("_")[1] for scan in SCANS]
    baseline = table_of(tmp_path / "c", participants=VISITS[VISITS["visit"] == 1])
    assert list(baseline["age"].dropna().index) == FIRST
    with pytest.raises(BnspError, match="Sessions must be named alike"):
        table_of(tmp_path / "c", participants=VISITS.assign(visit=VISITS["visit"] - 1))


@pytest.mark.slow
def test_genotypes_are_a_persons_and_each_person_counts_once(tmp_path):
    # A is the minor allele among people, but the commoner one among scans.
    write_bed(tmp_path / "g.bed", ["1", "10", "99"], [Site("rs1", [2, 0, 0])])
    options = {"genotypes": tmp_path / "g.bed", "variants": "rs1", "coding": "dominant"}
    features(tmp_path, SCANS, PEOPLE, "whole", **options)
    for scans in (FIRST, LATER):
        cohort = features(tmp_path, scans, PEOPLE, "grown", append=True, **options)
    assert_same(tmp_path / "grown", tmp_path / "whole")
    np.testing.assert_equal(
        table_of(tmp_path / "grown")["rs1"].values, [0, 1, 1, 1, np.nan, np.nan]
    )
    assert cohort.attrs["not_genotyped"] == ["sub-2_ses-1", "sub-2_ses-2"]


@pytest.mark.slow
def test_one_scan_in_two_sessions_is_a_duplicate(tmp_path, rng):
    scans = [f"{who}_ses-{session}" for who in "abcdefghij" for session in (1, 2)]
    values = pd.DataFrame(rng.normal(size=(20, 200)), scans).add_prefix("f")
    values.loc["c_ses-2"] = values.loc["c_ses-1"]
    cohort = bnsp.ingest_table(values, pd.DataFrame({"id": list("abcdefghij")}), tmp_path / "c")
    copies = cohort.duplicate_of.to_series()
    assert copies[copies != ""].to_dict() == {"c_ses-1": "c_ses-1", "c_ses-2": "c_ses-1"}
    bnsp.report(tmp_path / "c", tmp_path / "report.html")
    assert "20 scans of 10 people" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_pipeline_appends_visits_and_withdraws_all_of_a_persons(tmp_path):
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    VISITS[VISITS["visit"] == 1].to_csv(tmp_path / "visits.csv", index=False)
    (pipeline := tmp_path / "p.toml").write_text(
        'out = "out"\n[ingest.images]\nfiles = "sub-*/ses-*/*.nii"\n'
        'participants = ["people.csv", "visits.csv"]\n'
    )
    save_images(tmp_path, FIRST)
    store = bnsp.run(pipeline).at["cohort", "store"]
    VISITS.to_csv(tmp_path / "visits.csv", index=False)
    assert bnsp.run(pipeline).at["cohort", "state"] == "table updated"
    save_images(tmp_path, LATER)
    assert bnsp.run(pipeline).at["cohort", "state"] == "3 scans added"
    assert_holds_all(bnsp.open_store(store))
    assert table_of(store)["age"].to_dict() == AGES
    assert bnsp.withdraw(pipeline, "2_ses-1", dry_run=True)["reason"].tolist() == ["holds 2"]
    assert bnsp.withdraw(pipeline, "sub-2")["store"].tolist() == [store]
