import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bnsp_dask import BnspError
from bnsp_dask.io.matrices import Matrix, labelled, symmetric
from bnsp_dask.io.matrix_text import parse_matrix
from tests.io.strategies import dialects, junk, numbers, words

# With spaces between the cells, a comma is the delimiter.
DIALECTS = dialects("\t;, ").filter(
    lambda dialect: (dialect.delimiter, dialect.decimal) != (" ", ",")
)
NAMES = words
WEIGHTS = numbers | st.sampled_from(["0", "1", "2", "NaN"])
COMMENTS = st.sampled_from(["", "# made by a tool; 1, 2\n"])


@st.composite
def square_cells(draw):
    """Symmetric, or one triangle of it."""
    size = draw(st.integers(3, 5))
    cells = np.full((size, size), "0", object)
    np.fill_diagonal(cells, draw(st.sampled_from(["0", "1", "NaN", "Inf"])))
    halves = draw(st.sampled_from([[cells, cells.T], [cells], [cells.T]]))
    for pair in itertools.combinations(range(size), 2):
        weight = draw(WEIGHTS)
        for half in halves:
            half[pair] = weight
    return cells


@settings(max_examples=250)
@given(
    cells=square_cells(),
    names=st.lists(NAMES, min_size=5, max_size=5, unique=True),
    labels=st.sampled_from(["none", "columns", "rows", "both", "both with a corner", "as R does"]),
    dialect=DIALECTS,
    comment=COMMENTS,
)
def test_a_matrix_reads_back_unless_its_decimals_could_be_thousands(
    cells, names, labels, dialect, comment
):
    # Under a header, one triangle of three regions is also a list of three edges.
    assume(labels != "columns" or len(cells) > 3 or (cells == cells.T).all())
    names, rows = names[: len(cells)], [list(map(dialect.number, row)) for row in cells]
    if labels not in ("none", "columns"):
        rows = [[name, *row] for name, row in zip(names, rows, strict=True)]
    if labels not in ("none", "rows"):
        corner = {"both": [""], "both with a corner": ["Node"]}.get(labels, [])
        rows.insert(0, corner + names)
    text = comment + dialect.write(rows)
    if dialect.is_ambiguous(cells.flat):
        with pytest.raises(BnspError, match="decimals or thousands"):
            parse_matrix(text)
        return
    found = parse_matrix(text)
    np.testing.assert_array_equal(found.values, cells.astype(float), strict=True)
    assert found.names == (None if labels == "none" else tuple(names))
    assert not found.listed


@pytest.mark.parametrize(("delimiter", "name"), [(" ", "pole, left"), (",", "pole; left")])
def test_the_last_regions_name_may_hold_another_delimiter(delimiter, name):
    rows = [['"a"', "0", "1", "2"], ['"b"', "1", "0", "3"], [f'"{name}"', "2", "3", "0"]]
    assert parse_matrix("\n".join(map(delimiter.join, rows))).names == ("a", "b", name)


@st.composite
def edge_lists(draw):
    """At least five different pairs, since three or four lines can also be a square matrix."""
    labels = draw(st.sampled_from([NAMES, st.integers(0, 12).map(str)]))
    names = draw(st.lists(labels, min_size=4, max_size=5, unique=True))
    pairs = draw(st.permutations(list(itertools.combinations(names, 2))))
    pairs = pairs[: draw(st.integers(5, 7))]
    return [(*draw(st.permutations(pair)), draw(WEIGHTS)) for pair in pairs]


@settings(max_examples=150)
@given(
    edges=edge_lists(),
    both_ways=st.booleans(),
    header=st.sampled_from([[], [["source", "target", "weight"]]]),
    dialect=DIALECTS,
    comment=COMMENTS,
)
def test_an_edge_list_reads_back_with_zero_for_the_pairs_that_it_omits(
    edges, both_ways, header, dialect, comment
):
    mirrored = [(b, a, weight) for a, b, weight in edges]
    lines = edges + mirrored if both_ways else edges
    rows = header + [[a, b, dialect.number(weight)] for a, b, weight in lines]
    assume(rows[0] != ["0", "1", "2"])  # also the header that pandas gives three columns
    text = comment + dialect.write(rows)
    if dialect.is_ambiguous(weight for *_, weight in edges):
        with pytest.raises(BnspError, match="decimals or thousands"):
            parse_matrix(text)
        return
    found = parse_matrix(text)
    weights = {(a, b): float(weight) for a, b, weight in edges + mirrored}
    assert found.listed
    assert sorted(found.names) == sorted({a for a, _ in weights})
    expected = [[weights.get((a, b), 0) for b in found.names] for a in found.names]
    np.testing.assert_array_equal(found.values, expected)


@settings(max_examples=400)
@given(junk, st.booleans())
def test_any_text_is_a_symmetric_matrix_or_is_refused(text, symmetrize):
    with contextlib.suppress(BnspError):
        values = symmetric(parse_matrix(text), symmetrize).values
        np.testing.assert_array_equal(values, values.T)
        assert not np.isinf(values).any()
        assert not values.diagonal().any()


@st.composite
def upper_triangles(draw):
    """With a connection between the first two regions."""
    size = draw(st.integers(3, 5))
    values = np.zeros((size, size))
    for pair in itertools.combinations(range(size), 2):
        values[pair] = draw(st.floats(-1e6, 1e6) | st.just(np.nan))
    values[0, 1] = draw(st.sampled_from([-1e6, 2e6]))
    return values


@settings(max_examples=50)
@given(upper_triangles(), st.floats(), st.booleans())
def test_either_triangle_or_both_give_the_same_matrix(upper, diagonal, symmetrize):
    for saved in (upper.copy(), upper.T.copy(), upper + upper.T):
        np.fill_diagonal(saved, diagonal)
        found = symmetric(Matrix(saved, None), symmetrize)
        np.testing.assert_array_equal(found.values, upper + upper.T)


@settings(max_examples=50)
@given(upper_triangles(), st.sampled_from([-1, 0.5, 1.001]))
def test_unlike_triangles_are_averaged_only_on_request(upper, ratio):
    saved = Matrix(upper + ratio * upper.T, None)
    with pytest.raises(BnspError, match="not symmetric"):
        symmetric(saved, False)
    expected = (upper + upper.T) * (1 + ratio) / 2
    np.testing.assert_allclose(symmetric(saved, True).values, expected, atol=1e-9)


@settings(max_examples=50)
@given(st.lists(words, min_size=5, max_size=5, unique=True), st.permutations(range(5)))
def test_columns_are_put_in_the_order_of_the_rows(names, order):
    values = np.arange(25).reshape(5, 5)
    found = labelled(values[:, order], tuple(names), tuple(names[at] for at in order))
    np.testing.assert_array_equal(found.values, values)
    assert found.names == tuple(names)
