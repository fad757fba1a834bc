import contextlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bnsp_dask import BnspError
from bnsp_dask.io.keys import Keys
from bnsp_dask.io.tables import TableReader, read_table
from bnsp_dask.io.text import to_number
from tests.io.strategies import MISSING_MARKS, Dialect, dialects, junk, numbers, words

KEY = "participant_id"
DIALECTS = dialects("\t;,")
IDS = st.sampled_from(["7", "007", "7.0", "1e3", "NA", "sub-01"]) | words


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


@st.composite
def tables(draw):
    """Ids, then columns of numbers and columns of levels by name, with None for missing."""
    ids = draw(st.lists(IDS, min_size=1, max_size=4, unique=True))
    numeric, categorical = {}, {}
    for name in draw(st.lists(words, min_size=1, max_size=3, unique=True)):
        if draw(st.booleans()):
            numeric[name] = [draw(st.none() | numbers) for _ in ids]
        else:
            levels = draw(
                st.lists(words | st.just("None"), min_size=1, max_size=3, unique_by=str.casefold)
            )
            categorical[name] = [draw(st.sampled_from([*levels, None])) for _ in ids[1:]]
            categorical[name].insert(0, levels[0])
    return ids, numeric, categorical


@settings(max_examples=250)
@given(
    table=tables(),
    dialect=DIALECTS,
    missing=st.sampled_from(MISSING_MARKS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    title=st.sampled_from([[], [["Our study"], [""]]]),
    key_at=st.integers(0, 3),
)
def test_a_table_reads_back_unless_its_decimals_could_be_thousands(
    path, table, dialect, missing, encoding, title, key_at
):
    ids, numeric, categorical = table
    columns = [
        [name, *(dialect.number(cell) if cell else missing for cell in cells)]
        for name, cells in numeric.items()
    ]
    columns += [[name, *(cell or missing for cell in cells)] for name, cells in categorical.items()]
    columns.insert(key_at, [KEY, *ids])
    path.write_bytes(dialect.write([*title, *zip(*columns, strict=True)]).encode(encoding))
    if any(dialect.is_ambiguous(filter(None, cells)) for cells in numeric.values()):
        with pytest.raises(BnspError, match="decimals or thousands"):
            read_table(path, [KEY])
        return
    found = read_table(path, [KEY])
    assert list(found.index) == ids
    assert list(found.columns) == [*numeric, *categorical]
    for name, cells in numeric.items():
        expected = np.array([float(cell or "nan") for cell in cells])
        np.testing.assert_array_equal(found[name].to_numpy(), expected, strict=True)
    for name, cells in categorical.items():
        assert [cell if isinstance(cell, str) else None for cell in found[name]] == cells


@given(
    cells=st.lists(
        st.sampled_from(["1.250", "-999.000", "0.250", "1.25", "1000.250", "7"]),
        min_size=1,
        max_size=3,
    ),
    dialect=DIALECTS,
)
@example(["1.250", "7"], Dialect(";", ".", "\n", False, "", False, True))
@example(["1.250", "0.250"], Dialect("\t", ",", "\n", False, "", False, True))
def test_one_cell_that_cannot_be_thousands_settles_its_column(path, cells, dialect):
    rows = [[str(row), dialect.number(cell)] for row, cell in enumerate(cells)]
    path.write_bytes(dialect.write([[KEY, "x"], *rows]).encode())
    if dialect.is_ambiguous(cells):
        with pytest.raises(BnspError, match="decimals or thousands"):
            read_table(path, [KEY])
    else:
        assert list(read_table(path, [KEY])["x"]) == list(map(float, cells))


def test_a_true_minus_sign_does_not_settle_a_column(path):
    path.write_bytes(f"{KEY}\tx\na\t\N{MINUS SIGN}1,250\n".encode())
    with pytest.raises(BnspError, match="decimals or thousands"):
        read_table(path, [KEY])


@settings(max_examples=50)
@given(
    cells=st.lists(numbers, min_size=1, max_size=4),
    stray=words | st.sampled_from(["inf", "1e999", "85%", "1,400,000", "1_000", "-", "?"]),
    at=st.integers(0, 4),
    dialect=DIALECTS,
)
def test_a_stray_cell_among_numbers_is_refused_by_its_line(path, cells, stray, at, dialect):
    at = min(at, len(cells))
    cells = [*map(dialect.number, cells[:at]), stray, *map(dialect.number, cells[at:])]
    rows = [[str(row), cell] for row, cell in enumerate(cells)]
    path.write_bytes(dialect.write([[KEY, "x"], *rows]).encode())
    with pytest.raises(BnspError) as refusal:
        read_table(path, [KEY])
    assert f"line {at + 2}: {stray!r}" in str(refusal.value)


@settings(max_examples=50)
@given(cells=st.dictionaries(IDS, words | numbers, min_size=1, max_size=4), dialect=DIALECTS)
def test_a_verbatim_column_keeps_its_spelling(path, cells, dialect):
    path.write_bytes(dialect.write([[KEY, "file"], *cells.items(), ["gone", "n/a"]]).encode())
    assert (
        TableReader(Keys.preferring(KEY), paths="file")(path).frame["file"].dropna().to_dict()
        == cells
    )


@settings(max_examples=300)
@given(
    header=st.sampled_from(["", f"{KEY}\n", f"{KEY}\tx\n", f"{KEY},x\n", "x;id;y\n"]),
    body=junk.map(str.encode) | st.binary(),
)
def test_any_file_is_a_table_or_is_refused(path, header, body):
    path.write_bytes(header.encode() + body)
    with contextlib.suppress(BnspError):
        found = read_table(path, [KEY, "id"])
        assert len(found) > 0
        assert found.index.is_unique
        assert "" not in found.index
        assert not np.isinf(found.select_dtypes("number").to_numpy(float)).any()


@given(numbers, st.sampled_from(".,"), st.sampled_from("-\N{MINUS SIGN}"))
def test_a_number_reads_the_same_with_either_mark_and_either_minus(text, decimal, minus):
    assert to_number(text.replace(".", decimal).replace("-", minus)) == float(text)
