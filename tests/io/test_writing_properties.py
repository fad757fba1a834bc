import csv
import io
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnsp_dask.io.writing import as_tsv, file_labels

CELLS = st.text("=+-@'\"\t\n a1é", max_size=4)
NAMES = st.one_of(
    st.text("xXv2_/.", max_size=4),
    st.text(),
    st.text("xX", max_size=2).map(lambda end: "x" * 300 + end),
)


@given(st.lists(st.tuples(CELLS, st.floats()), min_size=1, max_size=4))
def test_a_tsv_reads_back_and_no_cell_starts_a_formula(rows):
    written = as_tsv(pd.DataFrame(rows, columns=["name", "value"])).decode()
    header, *found = csv.reader(io.StringIO(written, newline=""), delimiter="\t")
    assert header == ["name", "value"]
    for (text, number), (found_text, found_number) in zip(rows, found, strict=True):
        assert found_text == ("'" + text if text[:1] in ("=", "+", "-", "@") else text)
        if math.isnan(number):
            assert found_number == "n/a"
        else:
            assert float(found_number) == pytest.approx(number, rel=1e-7, abs=0)


def test_no_columns_name_starts_a_formula():
    assert as_tsv(pd.DataFrame({"=1+1": [0]})) == b"'=1+1\n0\n"


@given(st.lists(NAMES, min_size=1, unique=True))
def test_labels_are_short_alphanumeric_and_differ_in_any_case(names):
    labels = file_labels(names)
    assert list(labels) == names
    assert len({label.casefold() for label in labels.values()}) == len(names)
    for label in labels.values():
        assert label.isalnum()
        assert len(label) < 60


@given(st.lists(st.text("abXY12", min_size=1, max_size=50), min_size=1, unique_by=str.casefold))
def test_a_name_that_is_a_label_already_is_kept(names):
    assert list(file_labels(names).values()) == names
