"""What the cells of a participants table mean: codes, bounds, levels and types."""

import json
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy import nan

import bnsp_dask as bnsp
from bnsp_dask.design.cells import checked_cells
from bnsp_dask.design.coding import Basis, code_with, learn_coding
from bnsp_dask.design.terms import Factor
from bnsp_dask.io.codes import suspect_codes
from bnsp_dask.io.levels import levels_of
from tests.cohorts import ids, read_people

AGES = list(range(20, 80, 3))


@pytest.fixture
def column(tmp_path):
    def read(cells, **options):
        lines = (f"s{row}\t{cell}\n" for row, cell in enumerate(cells))
        (tmp_path / "participants.tsv").write_text("participant_id\tx\n" + "".join(lines), "utf-8")
        return read_people(tmp_path / "participants.tsv", **options)["x"]

    return read


def coded_as_it_is(table):
    return code_with(table, learn_coding(table, [(Factor(name),) for name in table]))


def unmeasured(name):
    return False


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*AGES, -999], [-999]),
        ([*AGES, -9], [-9]),
        ([*AGES, 999, 998, -99.9, 777], [-99.9, 777, 998, 999]),
        ([*AGES[7:], -1], [-1]),
        ([1, 2, 1, 2, -9], [-9]),
        ([0, 1, 2, 9], [9]),
        ([1, 1, -9], [-9]),
        ([1.4e6, 1.5e6, 1.6e6, 9999], [9999]),
        ([-0.4, 0.3, 1.2, -9], [-9]),
        ([*AGES, -99999999], [-99999999]),
        ([*AGES, 1975, 999], [999]),
        ([*AGES, -818, -999, -1], [-999, -818, -1]),
        ([*range(10_000, 90_000, 5000), -9], [-9]),
        ([*AGES, 99], []),
        ([*AGES, 9], []),
        ([9, 10, 11], []),
        ([-1, 1], []),
        ([-3, -1, 1, 3], []),
        (range(-9, 10), []),
        ([300, 500, 800, 999], []),
        ([nan], []),
    ],
)
def test_a_code_is_suspected_only_far_from_the_rest(values, codes):
    for dtype in (np.float64, np.float32):
        if np.array_equal(np.array(codes, dtype).round(), np.round(codes)):  # if it can hold them
            assert suspect_codes(np.array(values, dtype)) == codes


@pytest.mark.parametrize("moments", [(100, 15), (0, 5), (40, 12), (900, 60)])
def test_whole_normal_numbers_seldom_pass_for_codes(moments, rng):
    columns = rng.normal(*moments, (500, 200)).round()
    assert sum(bool(suspect_codes(column)) for column in columns) <= 15  # a lone -3 may


def test_the_advice_spares_other_columns_and_covers_levels():
    table = pd.DataFrame({"smoker": [0.0, 1, 9, 1], "dx": ["AD", "-999", "CN", "CN"]})
    with pytest.raises(bnsp.BnspError, match=r"missing='smoker=9,-999'(?s:.*)dx, 1: -999"):
        checked_cells(table, (), unmeasured)


def test_declared_codes_are_missing_however_written(column):
    cells = ["1", "-9.0", "Unknown", "unknown", "unknown", "99"]
    np.testing.assert_equal(
        column(cells, missing=["-9", "unknown", "y=99"]).to_numpy(), [1, *[nan] * 4, 99]
    )
    assert list(column(["a", "-9", "b"], missing=["x=-9"]).dropna()) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        *(
            (name, True)
            for name in (
                "site",
                "SITE_ID",
                "ScannerSerialNumber",
                "site_id_l",
                "mri_info_deviceserialnumber",
                "participant.p54_i2",
                "54-2.0",
            )
        ),
        *(
            (name, False)
            for name in ("dose", "composite", "years_at_site", "site_size", "study_hours")
        ),
    ],
)
def test_numbered_sites_are_levels_unless_a_slope_is_asked_for(name, levels):
    table = pd.DataFrame({name: [1.0, 2, 3] * 3})
    assert bool(coded_as_it_is(checked_cells(table, [name], unmeasured)).levels) == levels
    assert not coded_as_it_is(checked_cells(table, [name], bool)).levels


def test_bounds_are_numbers_with_a_note_unless_they_are_all_there_is(column, caplog):
    assert list(column(["89+", "45", ">1700", "< 0,5", "\uff11\uff12"])) == [89, 45, 1700, 0.5, 12]
    assert "a bound is read as its number: x (89+, < 0,5, >1700)" in caplog.text
    assert levels_of(column(["<65", "65+", "<65"])) == ["65+", "<65"]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["AA", "Aa", "aa", "AA"], ["AA", "Aa", "aa"]),
        (["T/T", "T/t", "t/t"], ["T/T", "T/t", "t/t"]),
        (["AA", "Aa", "aa", "A?"], ["A?", "AA", "Aa", "aa"]),
        (["AA", "aa"], ["AA", "aa"]),
        (["Ab", "aB", "AB"], ["AB", "Ab", "aB"]),
        (["AA", "AA", "AG", "GG", "aa"], ["AA", "AG", "GG"]),
        (["male", "Male", "male", "female"], ["female", "male"]),
        (["M", "m", "M", "F"], ["F", "M"]),
        (["Zürich", unicodedata.normalize("NFD", "Zürich"), "Bern"], ["Bern", "Zürich"]),
    ],
)
def test_case_separates_only_alleles(cells, levels, column, caplog):
    read = column(cells)
    coded = coded_as_it_is(read.to_frame())
    assert coded.levels["x"] == levels
    np.testing.assert_equal(coded.matrix, pd.get_dummies(read).to_numpy(float)[:, 1:])
    assert ("Male as male (1)" in caplog.text) == ("Male" in cells)


def test_new_subjects_may_spell_a_level_in_another_case():
    new = pd.DataFrame({"sex": ["male", "FEMALE"], "gene": ["aa", "Aa"]})
    levels = {"sex": ["Female", "Male"], "gene": ["AA", "Aa", "aa"]}
    coding = {
        name: [Basis(name, levels=tuple(x), means=(0,) * len(x[1:]))] for name, x in levels.items()
    }
    np.testing.assert_equal(code_with(new, coding).matrix, [[1, 0, 1], [0, 1, 0]])


def test_the_levels_in_participants_json_are_honoured(column, tmp_path):
    def described(levels, cells):
        (tmp_path / "participants.json").write_text(json.dumps({"x": {"Levels": levels}}))
        return column(cells)

    groups = {"1": "control", "2": {"Description": "MCI"}, "3": "AD", "9": "Unknown"}
    assert list(described(groups, [1, "2.0", 3, 9, "n/a"]).fillna("")) == ["1", "2", "3", "", ""]
    assert list(described({"NA": "North America", "EU": "Europe"}, ["NA", "EU"])) == ["NA", "EU"]
    assert list(described(groups, [1, 2, 3, 4])) == ["1", "2", "3", "4"]
    assert list(described({"m": "mild", "M": "moderate"}, ["m", "M"])) == ["m", "M"]
    scale = described({"1": "never", "7": "always", "0": "not answered"}, [1, 3, 5, 7, 0])
    np.testing.assert_equal(scale.to_numpy(), [1, 3, 5, 7, nan])


def test_a_workbooks_uncalculated_formulas_and_errors_are_no_values(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "age", "twice", "site"], ["a", 1, "=B2*2", "x"], ["b", 2, "=B3*2", "#REF!"]):
        book.active.append(row)
    book.save(tmp_path / "none.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "none.xlsx") as plain,
        zipfile.ZipFile(tmp_path / "zero.xlsx", "w") as zeros,  # as XlsxWriter leaves it
    ):
        for name in plain.namelist():
            text = plain.read(name).replace(b"<v />", b"<v>0</v>").replace(b"<v></v>", b"<v>0</v>")
            zeros.writestr(name, text)
    assert openpyxl.load_workbook(tmp_path / "zero.xlsx", data_only=True).active["C2"].value == 0
    for name in ("none.xlsx", "zero.xlsx"):
        table = read_people(tmp_path / name)
        assert list(checked_cells(table[["age"]], (), unmeasured)["age"]) == [1, 2]
        with pytest.raises(
            bnsp.BnspError, match=r"'twice' has formulas with no value.*\s.*b: '#REF!'"
        ):
            checked_cells(table, (), unmeasured)


FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 2)), ids(24), ["a", "b"])


def test_a_data_frame_keeps_its_types_through_a_store(tmp_path):
    table = pd.DataFrame(
        {
            "dose": pd.Categorical(["none", "low", "high"] * 8, ["none", "low", "high", "unused"]),
            "region": ["NA", "EU"] * 12,
            "room": ["01", "1", "2", "2"] * 6,
            "count": pd.array([1, None, *range(22)], "Int64"),
        },
        ids(24),
    )
    bnsp.ingest_table(FEATURES[:9], table, tmp_path / "c")
    cohort = bnsp.ingest_table(FEATURES, table, tmp_path / "c", append=True)
    maps = bnsp.fit_voxelwise(cohort, "dose,region,count", tmp_path / "r")
    assert list(maps.coefficient.values) == ["dose[low]", "dose[high]", "region[NA]", "count"]
    assert bnsp.info(cohort)["Column room"] == "categorical: 01 (6), 1 (6), 2 (12)"


def test_a_fault_waits_in_the_store_until_a_fit_uses_it(tmp_path):
    rows = [f"{who};{20 + n};{90 + n}" for n, who in enumerate(ids(24))]
    rows[20] = "sub-21;40;absent"
    (table := tmp_path / "p.csv").write_text("\n".join(["id;age;iq", *rows, "Total;;many\n"]))
    bnsp.ingest_table(FEATURES[:9], table, tmp_path / "c")
    cohort = bnsp.ingest_table(FEATURES, table, tmp_path / "c", append=True)
    whole = bnsp.ingest_table(FEATURES, table, tmp_path / "whole")
    assert cohort.attrs["fingerprint"] == whole.attrs["fingerprint"]
    assert (
        bnsp.info(cohort)["Column iq"]
        == "numeric, 90 to 113; 1 UNREAD, such as 'absent' for sub-21"
    )
    assert bnsp.fit_voxelwise(cohort, "age", tmp_path / "age").attrs["subjects_used"] == 24
    with pytest.raises(bnsp.BnspError, match="sub-21: 'absent'"):
        bnsp.fit_voxelwise(cohort, "iq", tmp_path / "iq")
    maps = bnsp.fit_voxelwise(cohort, "iq", tmp_path / "iq", missing="absent")
    assert maps.attrs["left_out"] == {"no iq": 1}
