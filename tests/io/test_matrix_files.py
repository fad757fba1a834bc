"""The names that matrices carry, their empty regions, and files that are cut off or no matrix."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from bnsp_dask import BnspError
from bnsp_dask.io.connectomes import MatrixReader
from bnsp_dask.io.matrix_text import parse_matrix
from bnsp_dask.io.subjects import Source

CASES = Path(__file__).parents[1] / "cases"
PCONN = CASES / "cifti-pconn" / "sub-01_boldmap.pconn.nii"


def read(content, **options):
    (matrix,) = MatrixReader(**options)([Source("1", content)])
    if isinstance(matrix, BnspError):
        raise matrix
    return matrix


def edges(matrix, names):
    ordered = pd.DataFrame(matrix.values, matrix.names, matrix.names).loc[names, names]
    return ordered.to_numpy()[np.triu_indices(len(names), 1)].tolist()


@pytest.mark.parametrize("subject", ["sub-01", "sub-02"])
@pytest.mark.parametrize(
    ("tool", "key"), [("dsi.connectivity", None), ("qsirecon", "atlas_Toy_count_end_connectivity")]
)
def test_dsi_studio_and_qsirecon_name_their_regions(subject, tool, key):
    matrix = read(CASES / "mat-region-names" / f"{subject}_{tool}.mat", key=key)
    assert edges(matrix, ["L_front", "L_temp", "R_front", "R_temp"]) == [10, 20, 30, 40, 50, 60]


def test_the_labels_are_those_of_the_keys_atlas(tmp_path):
    ones, labels = np.ones((3, 3)), {"A": ["a", "bb", "c"], "A_Ext": ["x", "y", "z"]}
    variables = {f"atlas_{atlas}_region_labels": names for atlas, names in labels.items()}
    variables |= {f"atlas_{atlas}_count": ones for atlas in ("A", "A_Ext", "AB")}
    savemat(tmp_path / "a.mat", variables | {"name": "a subject"})
    for atlas, names in (("A", ("a", "bb", "c")), ("A_Ext", ("x", "y", "z")), ("AB", None)):
        assert read(tmp_path / "a.mat", key=f"atlas_{atlas}_count").names == names


def test_a_pconn_has_its_parcels_names(tmp_path):
    assert edges(read(PCONN), list("ABC")) == pytest.approx([0.2, 0.3, 0.4])
    for end in (0, 700, -4):
        (tmp_path / "a.pconn.nii").write_bytes(PCONN.read_bytes()[:end])
        with pytest.raises(BnspError, match="CIFTI-2; is it empty, damaged or cut short"):
            read(tmp_path / "a.pconn.nii")


@pytest.mark.real_data
def test_a_real_pconn_reads(cohorts):
    matrix = read(cohorts / "formats" / "cifti" / "example.pconn.nii")
    assert (len(matrix.names), matrix.names[0]) == (156, "7Networks_LH_Vis_1")
    assert matrix.values[0, 1] == pytest.approx(0.43307605)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.nii.gz", "an image"),
        ("a.dconn.nii", "connectome of vertices"),
        ("a.xlsx", "a workbook"),
        ("a.gpickle", "a pickle"),
        ("a.RData", "an R data file"),
        ("a.csv.gz", "an archive"),
    ],
)
def test_a_file_of_another_kind_is_called_that(name, kind, tmp_path):
    (tmp_path / name).write_bytes(b"\x80\x00\xff")
    with pytest.raises(BnspError, match=kind):
        read(tmp_path / name)


def with_zero_rows(values, *rows):
    values = np.triu(values, 1) + np.triu(values, 1).T
    values[list(rows)] = values[:, list(rows)] = 0
    return values


DENSE = np.random.default_rng(0).uniform(0.1, 0.9, (8, 8))


@pytest.mark.parametrize("stored", [np.array, np.triu, np.tril, lambda m: m + np.eye(8)])
@pytest.mark.parametrize("weights", [DENSE, (1000 * DENSE).round()])
def test_the_only_zeros_of_a_matrix_are_missing_if_they_fill_regions(stored, weights):
    values = with_zero_rows(weights, 0, 7)
    expected = np.where((values == 0) & ~np.eye(8, dtype=bool), np.nan, np.log1p(values))
    np.testing.assert_array_equal(read(stored(values), transform="log1p").values, expected)


@pytest.mark.parametrize(
    "values",
    [
        with_zero_rows(np.where(np.eye(8, k=5), 0, DENSE), 0),
        with_zero_rows(np.ones((8, 8)), 0),
        with_zero_rows(DENSE[:3, :3], 0),
        with_zero_rows(np.tile(DENSE, (2, 2)), *range(10)),
    ],
    ids=["other zeros", "binary", "tiny", "mostly zero"],
)
def test_zeros_that_could_be_absent_connections_stay(values):
    np.testing.assert_array_equal(read(values).values, values)


def test_a_listed_region_with_no_weight_is_not_missing(tmp_path):
    values = with_zero_rows(DENSE, 0)
    pairs = np.transpose(np.triu_indices(8, 1))
    (tmp_path / "a.txt").write_text("".join(f"{a} {b} {values[a, b]}\n" for a, b in pairs))
    np.testing.assert_array_equal(read(tmp_path / "a.txt").values, values)


def test_a_weight_out_of_range_is_named_by_its_edge():
    frame = pd.DataFrame([[1, 1, 0.3], [1, 1, -0.4], [0.3, -0.4, 1]], list("ABC"), list("ABC"))
    with pytest.raises(BnspError, match="weight of 1 on the edge A to B, and transform='fisher-z'"):
        read(frame, transform="fisher-z")
    with pytest.raises(BnspError, match=r"-0\.4 on the edge region 2 to region 3"):
        read(frame.to_numpy(), transform="log1p")


@pytest.mark.parametrize("lines", [3, 2500])
def test_an_edge_list_numbered_past_the_limit_is_refused(lines):
    text = "".join(f"{n % 9 + 1} {n % 7 + 10} 1\n" for n in range(lines)) + "1 3000 2\n"
    with pytest.raises(BnspError, match="numbered 3000, and the limit is 2,000"):
        parse_matrix(text)
    assert "3000" in parse_matrix(text, {"3000"}).names


def square(mark, end="\n", label=""):
    values = with_zero_rows(DENSE[:5, :5]) + np.eye(5)
    rows = ([*([f"r{n}"] if label else []), *map("{:.3f}".format, values[n])] for n in range(5))
    return label + "".join(mark.join(row) + end for row in rows)


ONE_WAY = [(a, b) for a in range(1, 6) for b in range(a + 1, 6)]
WHOLE = {
    "commas": square(","),
    "named": square("\t", label="\tr0\tr1\tr2\tr3\tr4\n"),
    "decimal commas": square(";").replace(".", ","),
    "FSL": square("  ", "  \n"),
    "both ways": "".join(f"{a},{b},{a}{b}7\n{b},{a},{a}{b}7\n" for a, b in ONE_WAY),
    "fixed decimals": "".join(f"{a} {b} {a / b:.4f}\n" for a, b in ONE_WAY),
    "ndmg": "".join(f"{a} {b} {a}{b}.0\n" for a, b in ONE_WAY),
    "exponents": "".join(f"{a} {b} {a / b:.3e}\n" for a, b in ONE_WAY),
}


@pytest.mark.parametrize("form", WHOLE)
def test_a_cut_within_the_last_line_is_named_and_a_final_newline_is_not_needed(form):
    text = WHOLE[form].rstrip()
    np.testing.assert_array_equal(parse_matrix(text).values, parse_matrix(WHOLE[form]).values)
    for end in range(text.rindex("\n") + 2, len(text)):
        with pytest.raises(BnspError, match="cut off within its last line"):
            parse_matrix(text[:end])


def test_a_short_last_weight_among_weights_of_any_length_is_whole():
    assert parse_matrix("1 2 0.25\n1 3 0.75\n1 4 0.35\n2 3 0.15\n3 4 0.5").values[2, 3] == 0.5


@pytest.mark.parametrize(
    "text",
    ["0,1_0,2\n10,0,3\n2,3,0\n", "0,1,10\n1,0,3\n1_0,3,0\n", "1 2 1_0\n1 3 2\n2 3 4\n3 4 1\n"],
)
def test_an_underscore_makes_no_number(text):
    with pytest.raises(BnspError, match="holds '1_0' where a number should be"):
        parse_matrix(text)


def test_an_underscore_makes_no_number_in_memory():
    with pytest.raises(BnspError, match="of numbers"):
        read(pd.DataFrame([[0, "1_0", 2], [10, 0, 3], [2, 3, 0]]))
