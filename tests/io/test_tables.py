import numpy as np
import pandas as pd
import pytest

from bnsp_dask import BnspError
from bnsp_dask.design.cells import checked_cells
from bnsp_dask.io.subjects import name_files
from bnsp_dask.io.writing import as_tsv, file_labels
from tests.cohorts import read_people

CLEAN = "participant_id\tage\tgroup\n007\t31.5\tNone\n7\tn/a\tpatient\n8\t40\tpatient\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, categorical=()):
        (tmp_path / "table").write_bytes(text.encode())
        return read_people(tmp_path / "table", categorical)

    return from_text


def test_ids_stay_text_and_none_is_a_level(read):
    table = read(CLEAN)
    assert list(table.index) == ["007", "7", "8"]
    assert list(table["group"]) == ["None", "patient", "patient"]
    np.testing.assert_array_equal(table["age"], [31.5, np.nan, 40])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Our study, second wave\n\n" + CLEAN.replace("\n", "\t\n\t\t\n"),
        CLEAN.replace("\t", " , ").replace("n/a", "NA"),
        '"","participant_id","age","group"\n"1","007",31.5,"None"\n"2","7",NA,"patient"\n'
        '"3","8",40,"Patient"\n',
    ],
)
def test_tables_as_people_save_them_read_the_same(text, read):
    pd.testing.assert_frame_equal(read(text), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("\n8", "\n7"), "more than one row for 7"),
        (CLEAN.replace("\n8", "\nsub-7"), "7 and sub-7"),
        (CLEAN.replace("\t40", ""), "line 4 has 2"),
        (CLEAN.replace("group", "participant_id"), "more than one column named participant_id"),
        (CLEAN.replace("participant_id", "ID").replace("age", "PTID"), "ID or PTID"),
        (CLEAN.replace("participant_id", "who"), "no column named participant_id"),
        (CLEAN[:-9], "cut off within its last line"),
        (CLEAN.replace("None", '"').replace("a\tpatient", 'a\t"'), "not closed on its line"),
        (CLEAN.replace("participant_id", "Subject").replace("age", "ID"), "Subject or ID"),
        ("", "no column named participant_id"),
    ],
)
def test_a_fault_in_a_table_is_named(text, message, read):
    with pytest.raises(BnspError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("n/a", "unknown"), "'age', 7: 'unknown'.*missing='unknown'"),
        (CLEAN.replace("n/a", "inf"), "'age', 7: 'inf'"),
        (CLEAN.replace("31.5", "1,250"), "decimals or thousands"),
        (CLEAN.replace("\t", ";").replace("31.5", "1.250"), "decimals or thousands"),
        (CLEAN.replace("31.5", "1,400,000").replace("40\tp", "85%\tp"), "007: '1,400,000'"),
        (CLEAN.replace("n/a", "#REF!"), "7: '#REF!': a spreadsheet's error"),
    ],
)
def test_a_faulty_cell_stops_only_what_uses_its_column(text, message, read):
    table = read(text)
    assert list(checked_cells(table[["group"]], (), bool)["group"]) == [
        "None",
        "patient",
        "patient",
    ]
    with pytest.raises(BnspError, match=message):
        checked_cells(table, (), bool)


def test_a_data_frames_named_index_is_the_id_and_its_row_numbers_never_are():
    frame = pd.DataFrame({"participant_id": [1, 2], "ID": [2, 1], "age": [10, 20]})
    assert read_people(frame.set_index("participant_id"), ()).at["1", "age"] == 10
    with pytest.raises(BnspError, match="no column named participant_id"):
        read_people(frame[["age"]].iloc[[1, 0]], ())


def test_codes_can_be_declared(read):
    assert list(read("id,site\na,1\nb,2\n", ["site"])["site"]) == ["1", "2"]


@pytest.mark.parametrize(
    ("path", "subject"),
    [
        ("d/sub-1_ses-10_fa.nii.gz", "sub-1"),
        ("d/sub-10/ses-1/dwi/fa.nii.gz", "sub-10"),
        ("d/sub-99/1/fa.nii.gz", "sub-99"),
        ("d/10.csv", "10"),
        ("d/10_ses-1.csv", "10"),
        ("d/12_conn_1.csv", "12_conn_1.csv"),
        ("d/17_run-1.csv", "17_run-1.csv"),
        ("d/10/matrix.csv", "10"),
        ("d/fa_P_1.nii", "P_1"),
    ],
)
def test_a_files_subject_comes_from_its_path(path, subject, tmp_path):
    people = pd.Index(["1", "sub-10", "P_1"])
    assert name_files([tmp_path / path], people)[0].subject == subject


def test_a_file_that_names_two_subjects_is_refused(tmp_path):
    with pytest.raises(BnspError, match="could be 1 or 10"):
        name_files([tmp_path / "1" / "10.csv"], pd.Index(["1", "10"]))


def test_users_names_stay_inert_in_files():
    assert as_tsv(pd.DataFrame({"name": ["=1+1"], "value": [-1.0]})) == b"name\tvalue\n'=1+1\t-1\n"
    assert list(file_labels(["../x", "X", "x_", "<>"]).values()) == ["x", "Xv2", "xv3", "unnamed"]
