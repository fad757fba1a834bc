"""Matrices that lack regions, and those of another atlas."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.cohort.nodes import Regions, agree_on_nodes

TABLE = pd.DataFrame({"participant_id": ["1", "2", "3"], "age": [20, 30, 40]})
MANY = [f"r{n}" for n in range(100)]


def frame(names, ab, ac, bc):
    return pd.DataFrame([[0, ab, ac], [ab, 0, bc], [ac, bc, 0]], list(names), list(names))


def agreed(*matrices, given=None, stored=None):
    seen = {f"file{n}": Regions(len(names), tuple(names)) for n, names in enumerate(matrices)}
    table = None if given is None else pd.DataFrame(index=list(given))
    return agree_on_nodes(seen, table, None if stored is None else list(stored))[1]


def test_a_region_that_a_labelled_matrix_lacks_is_missing(tmp_path, caplog):
    first, second = {"1": frame("ABC", 1, 2, 3)}, {"2": frame("ABD", 4, 5, 6)}
    nodes, nan = pd.DataFrame({"name": list("ABCD")}), np.nan
    whole = bnsp.ingest_connectomes(first | second, TABLE, tmp_path / "a", nodes=nodes)
    expected = [[1, 2, nan, 3, nan, nan], [4, nan, 5, nan, 6, nan]]
    np.testing.assert_array_equal(whole.weight, expected)
    assert "1 lacks D; 2 lacks C" in caplog.text
    bnsp.ingest_connectomes(first, TABLE, tmp_path / "b", nodes=nodes)
    grown = bnsp.ingest_connectomes(second, TABLE, tmp_path / "b", append=True)
    xr.testing.assert_equal(grown, whole)


@pytest.mark.parametrize("matrices", [("ABCD", "ABD"), ("ACD", "ABCD"), ("ABD", "ABC", "ACD")])
def test_matrices_that_are_clearly_of_one_atlas_need_no_table(matrices):
    assert agreed(*matrices) == list("ABCD")


@pytest.mark.parametrize(
    ("matrices", "options", "message"),
    [
        (("ABC", "ABD"), {}, r"(?s)in `nodes`.*file1 lacks C and adds D"),
        (("ABCD", "ABCD", "ABCDE"), {}, "file2 adds E"),
        ((MANY, MANY, MANY[:90]), {}, "file2 lacks r90"),
        (("ABCD", "ABCd"), {"given": "ABCD"}, "file1 lacks D and adds d"),
        ((MANY[:80],), {"given": MANY}, r"(?s)nodes table's 100.*file0 lacks r80"),
        (("ABCDE",), {"stored": "ABCD"}, r"(?s)cohort's 4.*file0 adds E"),
        (("ABC",), {"given": "ABC", "stored": "ABCD"}, "this ingest lacks D"),
    ],
)
def test_a_misspelt_or_foreign_name_or_another_atlas_is_refused(matrices, options, message):
    with pytest.raises(bnsp.BnspError, match=message):
        agreed(*matrices, **options)


def test_a_tables_background_is_a_region_only_if_the_matrices_have_it():
    given = pd.DataFrame(index=["Background", "A", "B", "C"])
    for size in (3, 4):
        assert agree_on_nodes({"a": Regions(size, None)}, given, None)[1] == [*given.index[-size:]]
    assert agreed("ABC", given=given.index) == list("ABC")


def test_edge_lists_are_limited_together():
    names = [f"r{n}" for n in range(3000)]
    seen = {str(n): Regions(1500, tuple(names[n::2]), listed=True) for n in range(2)}
    with pytest.raises(bnsp.BnspError, match="3,000 regions in all"):
        agree_on_nodes(seen, None, None)
