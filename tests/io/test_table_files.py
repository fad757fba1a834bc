"""Tables as files: their ids, several at once, long ones, large ones, and broken ones."""

import gzip
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bnsp_dask as bnsp
from bnsp_dask import BnspError
from bnsp_dask.io import delimited
from bnsp_dask.io.feature_tables import only_features, read_features
from bnsp_dask.io.ids import id_from_path
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.paths import find_files
from bnsp_dask.io.subjects import identified, name_files
from bnsp_dask.io.tables import TableReader
from tests.cohorts import read_people

MATRIX = "0,1,2\n1,0,{0}\n2,{0},0\n"


@pytest.fixture
def write(tmp_path):
    def text_file(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return text_file


@pytest.mark.parametrize(
    "text",
    [
        "src_subject_id,subjectkey,age\n7,NDAR1,31\n",
        "#FID\tIID\tage\nfam\t7\t31\n",
        "  FID   IID  age\n  fam     7   31\n",
        "subject,eid,age\n7.0,1,31\n",
        "FID IID\tage\nfam\t7 31\n",
        "eid,dx,age\n7,ID,31\n",
        '"src_subject_id","age"\n"Subject ID in the lab","Age in years"\n"7","31"\n',
        "eid,age,note,note\n7,31,a,b\n",
        "rh.aparc.a2009s.area\tage\n7\t31\n",
    ],
)
def test_the_fields_usual_ids_need_no_option(text, write):
    assert read_people(write("t", text))["age"].to_dict() == {"7": 31}


def test_row_names_are_ids_unless_they_number_the_rows(write):
    assert read_people(write("t", '"","age"\n"K1",31\n'))["age"].to_dict() == {"K1": 31}
    with pytest.raises(BnspError, match="no column named participant_id"):
        read_people(write("t", '"","age"\n"1",31\n'))


def test_plinks_ids_that_repeat_between_families_keep_their_family(write):
    assert list(read_people(write("t", "FID IID age\nf1 1 31\nf2 1 42\n")).index) == [
        "f1_1",
        "f2_1",
    ]


def test_any_column_can_hold_the_ids(write, tmp_path):
    table = write("t.csv", "id,Code,age\n1,b,31\n2,a,42\n")
    features = pd.DataFrame({"f": [1, 2]}, ["a", "b"])
    bnsp.ingest_table(features, table, tmp_path / "c", id_column="code")
    assert list(bnsp.open_store(tmp_path / "c", "participants").age.values) == [42, 31]
    with pytest.raises(BnspError, match="Did you mean 'Code'"):
        bnsp.ingest_table(features, table, tmp_path / "d", id_column="cod")


def test_a_column_of_paths_gives_the_ids_if_no_other_does(write, tmp_path):
    for name, weight in (("K2", 5), ("K1", 4)):
        write(f"{name}/matrix.csv", MATRIX.format(weight))
    table = write("t.csv", "file,age\nK2/matrix.csv,42\nK1/matrix.csv,31\n")
    cohort = bnsp.ingest_connectomes(None, table, tmp_path / "c", file_column="file")
    assert cohort.weight[:, 2].to_series().to_dict() == {"K1": 4, "K2": 5}
    paths = ["a/sub-2_fa.nii", "d/p1.nii.gz", "d/K3/ses-1/T1w.nii.gz", "ann/fa.nii"]
    assert list(map(id_from_path, paths)) == ["sub-2", "p1", "K3", "ann/fa"]


def test_tables_are_joined_and_stacked_in_any_order(write):
    tables = [
        write("a.csv", "id,age,site\nsub-1,31,1\nsub-2,42,2\n"),
        write("b.csv", "id,site,age\n3,X,53\n4,X,n/a\n5,x,20\n"),
        write("c.csv", "eid,iq,age\n4,100,64\n1,110,31\n"),
    ]
    for order in (tables, tables[::-1]):
        table = read_people(order).rename(lambda who: who[-1]).sort_index()
        assert list(table["age"]) == [31, 42, 53, 64, 20]
        assert list(table["site"]) == ["1", "2", "X", "X", "X"]
        assert table["iq"].dropna().to_dict() == {"1": 110, "4": 100}
    with pytest.raises(BnspError, match=r"disagree on:\s+age, for sub-2"):
        read_people([*tables, write("d.csv", "id,age\n2,43\n")])


def test_the_command_takes_several_tables_but_one_mask(write, command, tmp_path):
    first, second = write("a.csv", "id,age\na,31\n"), write("b.csv", "id,iq\na,100\n")
    options = ["--participants", first, "--participants", second, "--out", tmp_path / "c"]
    assert command("ingest", "table", write("f.csv", "id,f\na,1\n"), *options)[0] == 0
    assert bnsp.open_store(tmp_path / "c").attrs["columns"] == ["age", "iq"]
    assert "takes one file" in command("ingest", "images", *options, "--mask=a", "--mask=b")[1]


def features_of(table, chosen=(), participants=None):
    known = pd.DataFrame() if participants is None else participants
    read = read_features(table, TableReader(id_keys()), chosen).frame
    return only_features(read, chosen, known, known.columns)


def test_a_long_table_gives_the_wide_one_in_any_order_of_rows(rng):
    wide = pd.DataFrame(rng.random((3, 24)), ["a", "b", "c"])
    wide.columns = pd.MultiIndex.from_product([["CST", "UF"], range(12)], names=["tract", "node"])
    long = wide.rename_axis("subject").stack(["tract", "node"]).reset_index(name="fa")
    long = long.assign(sessionID="one").sample(frac=1, random_state=0)
    found = features_of(long)
    assert list(found.columns[9:13]) == ["CST_9", "CST_10", "CST_11", "UF_0"]
    np.testing.assert_equal(found.sort_index().to_numpy(), wide.to_numpy())
    assert features_of(long[1:]).isna().sum().sum() == 1
    with pytest.raises(BnspError, match=r"more than one row for ._ses-one at"):
        features_of(pd.concat([long, long[:1]]))
    both = features_of(pd.concat([long, long.assign(sessionID="two", fa=-long["fa"])]))
    np.testing.assert_equal(
        both.loc[["a_ses-one", "a_ses-two"]].values, np.outer([1, -1], wide.loc["a"])
    )


def test_only_places_name_a_long_tables_features():
    rows = {"subject": list("aabb"), "node": [1, 2] * 2, "qc": ["ok", "warn"] * 2, "fa": range(4)}
    tables = [pd.DataFrame(rows).assign(tract=name) for name in ("CST", "NA")]
    assert list(features_of(tables)) == ["CST_1", "CST_2", "NA_1", "NA_2"]
    with pytest.raises(BnspError, match="more than one row for a, b"):
        features_of(tables[0].drop(columns="node").rename(columns={"qc": "run"}))


def test_a_covariate_under_another_name_is_no_feature(rng):
    table = pd.DataFrame(rng.random((9, 2)), list("abcdefghi"), ["years", "fa"])
    people = table[["years"]].rename(columns={"years": "age_at_scan"})
    assert list(features_of(table.assign(interview_age=1, note="fine"), (), people)) == ["fa"]
    assert list(features_of(table.assign(caudate_dx=2), (), people)) == ["fa", "caudate_dx"]
    assert list(features_of(table, ["*"], people)) == ["years", "fa"]


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("s8mwp1K101.nii", "K101"),
        ("smwp1sub-K101_T1w.nii", "K101"),
        ("swK101.nii", "K101"),
        ("mwp170001.nii", "70001"),
        ("sub-0070001.nii", "70001"),
    ],
)
def test_an_id_is_found_behind_a_prefix_or_zeros(name, subject, tmp_path):
    people = pd.Index(["K101", "K10", "70001"])
    assert identified(name_files([tmp_path / name], people), people)[0].subject == subject


@pytest.mark.parametrize(("name", "near"), [("fa_007.nii", "7"), ("xk101.nii", "K101")])
def test_a_doubtful_id_is_refused_with_the_near_one(name, near, tmp_path):
    people = pd.Index(["7", "K101", "K10"])
    with pytest.raises(BnspError, match=f"(?s)file_column.*is it {near}\\?"):
        identified(name_files([tmp_path / name], people), people)


def test_memory_grows_with_the_columns_that_are_kept(write, monkeypatch):
    monkeypatch.setattr(delimited, "_BATCH", 2**16)
    header, row = ",".join(f"c{n}" for n in range(500)), ",".join(['"1.25"'] * 500)
    path = write("t.csv", f"eid,{header}\n" + "".join(f"{n},{row}\n" for n in range(8000)))
    tracemalloc.start()
    table = TableReader(id_keys(), only="c7".__eq__)(path).frame
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["c7"].sum() == 10_000
    assert peak < path.stat().st_size / 4
    monkeypatch.setattr(delimited, "MOST_CELLS", 2_000_000)
    path.write_bytes(path.read_bytes() + b"\xff")  # which it would meet, if it read to the end
    with pytest.raises(BnspError, match=r"limit is 2,000,000 cells.*`columns`"):
        read_people(path)


def test_a_quote_in_a_column_that_is_not_read_loses_no_row(write):
    reader = TableReader(id_keys(), only="age".__eq__)
    whole = reader(write("t", 'id,note,age\na,"two\nlines, here",1\nb,5" tall,2\n'))
    assert (whole.frame["age"].to_dict(), list(whole.lines)) == ({"a": 1, "b": 2}, [2, 4])
    with pytest.raises(BnspError, match="not closed on its line, 2"):
        reader(write("t", 'id,note,age\na,"open,1\nb,x,2\nc,shut",3\n'))


def test_a_table_that_is_cut_within_its_last_cell_is_refused(write):
    text = "id,fa\n" + "\n".join(f"s{n},0.4{n}1" for n in range(10))
    assert read_people(write("t", text))["fa"].iloc[-1] == 0.491
    with pytest.raises(BnspError, match="cut off within its last line"):
        read_people(write("t", text[:-1]))
    assert len(read_people(write("t", text.replace("0.4", "") + "\nlast,9"))) == 11
    (path := write("t.csv.gz", "")).write_bytes(gzip.compress(text.encode()))
    assert len(read_people(path)) == 10
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BnspError, match="cut off or damaged"):
        read_people(path)


def test_a_file_that_cannot_be_opened_is_refused_by_its_cause(write, tmp_path, monkeypatch):
    (tmp_path / "sub-01.nii.gz").symlink_to(".git/annex/objects/absent")
    for given in (tmp_path / "sub-01.nii.gz", tmp_path / "sub-*.nii.gz"):
        with pytest.raises(BnspError, match=r"datalad get:\s.*sub-01"):
            find_files(given)
    closed = write("closed.tsv", "id\na\n")
    monkeypatch.setattr(os, "access", lambda path, mode: path != closed)  # root may read anything
    with pytest.raises(BnspError, match=r"no permission to read.*\s.*closed"):
        read_people(closed)


@pytest.mark.parametrize("folder", ["study [v2]", "a::b", "s3::x[1]"])
def test_a_folders_name_may_hold_anything(folder, write, tmp_path):
    write(f"{folder}/sub-1.csv", MATRIX.format(4))
    write(f"{folder}/t.csv", "id,age\n1,31\n")
    pipeline = 'out = "out"\n[ingest.connectomes]\nfiles = "sub-*.csv"\nparticipants = ["t.csv"]\n'
    store = bnsp.run(write(f"{folder}/p.toml", pipeline)).at["cohort", "store"]
    assert list(bnsp.open_store(store).weight.values[0]) == [1, 2, 4]
    assert bnsp.verify(store)["Verdict"] == "whole"


def test_absurd_counts_of_sweeps_are_refused(tmp_path):
    for option in ("warmup", "draws", "max_draws"):
        with pytest.raises(BnspError, match="less than or equal to 10000000"):
            bnsp.fit_network("c", "age", tmp_path / "r", **{option: 10**12})
