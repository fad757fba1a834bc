"""Connectomes from time series, from vectors of edges, and from arrays with a list of ids."""

import gzip

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import ParcelsAxis, SeriesAxis
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec
from scipy.spatial.distance import squareform

import bnsp_dask as bnsp
from bnsp_dask.io.number_tables import parse_numbers
from bnsp_dask.io.time_series import read_series
from tests.cohorts import ids, participants, symmetric
from tests.surfaces import brain_models

NAMES = ["V1", "NA", "M1", "PCC", "insula"]
KINDS = {"correlation": "correlation", "partial": "partial correlation", "tangent": "tangent"}


def upper(matrices):
    return np.asarray(matrices)[:, *np.triu_indices(len(matrices[0]), 1)]


@pytest.fixture
def series(rng):
    mixing = rng.normal(size=(5, 5))
    return [(rng.normal(size=(40 + n, 5)) @ mixing + 100).round(3) for n in range(24)]


@pytest.fixture
def table(rng):
    return participants(rng, 24)


@pytest.mark.parametrize("kind", KINDS)
def test_connectomes_are_nilearns_and_a_constant_region_is_missing(kind, series, table, tmp_path):
    series[3][:, 4] = 0
    expected = ConnectivityMeasure(kind=KINDS[kind]).fit_transform(series)
    expected[3, 4] = expected[3, :, 4] = np.nan
    cohort = bnsp.ingest_connectomes(
        series, table, tmp_path / "c", timeseries=kind, subjects=ids(24)
    )
    np.testing.assert_allclose(cohort.weight, upper(expected), atol=1e-9)


def test_every_form_of_file_gives_the_same(series, table, tmp_path):
    frames = [pd.DataFrame(each, columns=NAMES) for each in series[:8]]
    frames[0].to_csv(tmp_path / "sub-01.tsv.gz", sep="\t", index=False)
    frames[1][NAMES[::-1]].to_csv(tmp_path / "sub-02.csv")  # with pandas's row numbers
    frames[2].to_csv(tmp_path / "sub-03.csv", sep=";", decimal=",", index=False)
    censored = frames[3].reindex([-1, *frames[3].index])
    censored.to_csv(tmp_path / "sub-04.tsv", sep="\t", index=False, na_rep="n/a")
    frames[4].add_prefix("#").to_csv(tmp_path / "sub-05.1D", sep="\t", index=False)
    frames[5].set_axis(pd.Index(0.72 * frames[5].index, name="time")).to_csv(
        tmp_path / "sub-06.csv"
    )
    frames[6].to_csv(tmp_path / "sub-07.txt", sep=" ", index=False, encoding="utf-8-sig")
    parcels = ParcelsAxis.from_brain_models(
        [(x, brain_models()[n : n + 1]) for n, x in enumerate(NAMES)]
    )
    image = nib.Cifti2Image(series[7], (SeriesAxis(0, 2, len(series[7])), parcels))
    image.to_filename(tmp_path / "sub-08.ptseries.nii")
    expected = upper(ConnectivityMeasure(kind="tangent").fit_transform(series[:8]))
    cohort = bnsp.ingest_connectomes(
        tmp_path / "sub-*", table, tmp_path / "c", timeseries="tangent"
    )
    assert list(cohort.node.values) == NAMES
    np.testing.assert_allclose(cohort.weight, expected, atol=1e-9)


@given(
    st.lists(
        st.lists(st.floats(-1e4, 1e4).filter(lambda x: x % 1), min_size=3, max_size=3),
        min_size=2,
        max_size=6,
    ),
    st.sampled_from([",", "\t", " "]),
    st.sampled_from([None, ("a", "b", "c"), ("1001", "2001", "10")]),
    st.booleans(),
)
def test_a_table_of_numbers_is_read_as_it_was_written(rows, delimiter, header, indexed):
    frame = pd.DataFrame(rows, columns=header)
    indexed &= header is not None and delimiter != " "
    read = parse_numbers(frame.to_csv(sep=delimiter, header=bool(header), index=indexed))
    assert (read.values.tolist(), read.columns) == (rows, header)


@pytest.mark.parametrize(
    ("write", "names"),
    [
        (lambda path, x: np.savetxt(path, x, header="Sub b c d e"), ["Sub", *"bcde"]),
        (lambda path, x: pd.DataFrame(x, columns=["Sub", *"bcde"]).to_csv(path, index=False), None),
        (
            lambda path, x: pd.DataFrame(x, columns=[9.0, 2, 7, 4, 5]).to_csv(path, index=False),
            [*"92745"],
        ),
        (lambda path, x: pd.DataFrame(x, columns=NAMES).assign(time=x[:, 0]).to_csv(path), NAMES),
        (lambda path, x: np.savetxt(path, np.column_stack([np.arange(40) % 20, x])), None),
        (lambda path, x: np.savetxt(path, np.column_stack([[9, 2, 7, 4, 5], x.T])), None),
    ],
)
def test_labels_and_times_are_not_taken_for_values(write, names, series, tmp_path):
    write(path := tmp_path / "sub-01.txt", series[0])
    read = read_series(path, None, 5)
    np.testing.assert_allclose(read.values, series[0])
    assert names is None or list(read.names) == names


def test_series_with_no_names_may_lie_either_way_if_the_regions_are_listed(series, table, tmp_path):
    np.savetxt(tmp_path / "sub-01.txt", series[0])
    np.save(tmp_path / "sub-02.npy", series[1].T)
    options = {"timeseries": "correlation", "transform": "fisher-z"}
    with pytest.raises(bnsp.BnspError, match=r"sub-02\.npy has 5 rows and 41 columns"):
        bnsp.ingest_connectomes(tmp_path / "sub-*", table, tmp_path / "c", **options)
    nodes = pd.DataFrame({"name": NAMES})
    cohort = bnsp.ingest_connectomes(
        tmp_path / "sub-*", table, tmp_path / "c", nodes=nodes, **options
    )
    expected = upper(ConnectivityMeasure(kind="correlation").fit_transform(series[:2]))
    np.testing.assert_allclose(cohort.weight, np.arctanh(expected), atol=1e-9)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (lambda x: x[:8], {}, "has 8 volumes"),
        (lambda x: x * [1, 1, 0, 0, 0], {}, "under 3 regions that vary"),
        (lambda x: pd.DataFrame(np.cov(x.T), columns=NAMES), {}, "is a symmetric matrix"),
        (lambda x: pd.DataFrame(x, columns=["a"] * 5), {}, "one name to several regions"),
        (lambda x: x, {"timeseries": None}, "For time series, give `timeseries`"),
        (lambda x: x, {"timeseries": "tangent"}, "For one scan, name a cohort or a fit"),
        (lambda x: x, {"timeseries": "tangent", "transform": "fisher-z"}, "does not suit"),
        (lambda x: x[0], {"timeseries": None}, "For a vector of edges, give `triangle`"),
        (lambda x: x[0], {"timeseries": None, "triangle": "upper"}, "5 values, which fill no"),
    ],
)
def test_what_is_no_such_input_is_named(content, options, message, series, table, tmp_path):
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.ingest_connectomes(
            {"01": content(series[0])}, table, tmp_path / "c", **{"timeseries": "partial"} | options
        )


def test_a_compressed_file_that_is_cut_short_is_named(series, table, tmp_path):
    text = pd.DataFrame(series[0], columns=NAMES).to_csv(index=False)
    (tmp_path / "sub-01.csv.gz").write_bytes(gzip.compress(text.encode())[:-30])
    with pytest.raises(bnsp.BnspError, match="cut off or damaged"):
        bnsp.ingest_connectomes(tmp_path / "sub-*", table, tmp_path / "c", timeseries="partial")


@pytest.mark.filterwarnings("ignore::bnsp_dask.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")
def test_appends_and_predictions_keep_the_tangents_reference(series, table, tmp_path):
    frames = {who: pd.DataFrame(x, columns=NAMES) for who, x in zip(ids(24), series, strict=True)}

    def ingest(some, out, order=NAMES, timeseries="tangent", **options):
        files = {who: frames[who][order] for who in ids(24)[some]}
        return bnsp.ingest_connectomes(
            files, table, tmp_path / out, timeseries=timeseries, **options
        )

    first = ingest(slice(20), "cohort")
    fit = bnsp.fit_network(first, "age", tmp_path / "fit", warmup=10, draws=10)
    expected = ConnectivityMeasure(kind="tangent").fit(series[:20]).transform(series)
    with pytest.raises(bnsp.BnspError, match="timeseries was tangent, and is now partial"):
        ingest(slice(18, 24), "cohort", timeseries="partial", append=True)
    grown = ingest(slice(18, 24), "cohort", append=True)
    np.testing.assert_allclose(grown.weight, upper(expected), atol=1e-9)
    with pytest.raises(bnsp.BnspError, match=r"another reference.*tangent_reference=.*fit"):
        bnsp.predict(fit, ingest(slice(20, 24), "own"))
    with pytest.raises(bnsp.BnspError, match="`timeseries` tangent, and this with partial"):
        bnsp.predict(fit, ingest(slice(20, 24), "partial", timeseries="partial"))
    alone = ingest(slice(23, 24), "new", NAMES[::-1], tangent_reference=tmp_path / "fit")
    predictions = [bnsp.predict(fit, each).prediction[-1] for each in (alone, grown)]
    np.testing.assert_allclose(*predictions)


@pytest.mark.parametrize(
    ("triangle", "vectorise"),
    [
        ("upper", lambda matrices: np.array([squareform(each) for each in matrices])),
        ("lower", lambda matrices: sym_matrix_to_vec(matrices, discard_diagonal=True)),
        ("lower-diagonal", lambda matrices: sym_matrix_to_vec(matrices + np.eye(5))),
        ("upper-diagonal", lambda matrices: (matrices + np.eye(5))[:, *np.triu_indices(5)]),
    ],
)
def test_vectors_give_their_matrices(triangle, vectorise, rng, table, tmp_path):
    vectors = vectorise(symmetric(weights := rng.normal(size=(3, 10))))
    np.savetxt(tmp_path / "sub-01.txt", vectors[0])
    np.savetxt(tmp_path / "sub-02.csv", vectors[1:2], delimiter=",")
    np.save(tmp_path / "sub-03.npy", vectors[2])
    np.savez(tmp_path / "stack.npz", edges=vectors, subject_ids=ids(3))
    frame = pd.DataFrame(vectors, pd.Index(["01", "02", "03"], name="participant_id"))
    frame.add_prefix("e").to_csv(tmp_path / "wide.csv", float_format="%.17g")
    forms = [(tmp_path / name, None) for name in ("sub-*", "stack.npz", "wide.csv")]
    for files, subjects in (*forms, (vectors, ids(3))):
        options = {"triangle": triangle, "subjects": subjects, "overwrite": True}
        cohort = bnsp.ingest_connectomes(files, table, tmp_path / "c", **options)
        np.testing.assert_array_equal(cohort.weight, weights)


def test_the_edges_own_names_or_a_diagonal_outweigh_a_wrong_triangle(rng, table, tmp_path):
    matrices = symmetric(weights := rng.normal(size=(3, 10)))
    headings = [f"{NAMES[b]}--{NAMES[a]}" for a, b in zip(*np.tril_indices(5, -1), strict=True)]
    vectors = sym_matrix_to_vec(matrices, discard_diagonal=True)
    pd.DataFrame(vectors, ids(3), headings).to_csv(tmp_path / "wide.csv", float_format="%.17g")
    cohort = bnsp.ingest_connectomes(tmp_path / "wide.csv", table, tmp_path / "c", triangle="upper")
    assert list(cohort.node.values) == NAMES
    np.testing.assert_array_equal(cohort.weight, weights)
    with_diagonal = {"01": sym_matrix_to_vec(matrices[0] + np.eye(5))}
    for triangle in ("lower", "upper-diagonal"):
        with pytest.raises(bnsp.BnspError, match="707: give triangle='lower-diagonal'"):
            bnsp.ingest_connectomes(with_diagonal, table, tmp_path / "d", triangle=triangle)


def test_an_array_takes_its_ids_from_a_list(rng, table, tmp_path):
    matrices = symmetric(weights := rng.normal(size=(3, 10)))
    cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / "c", subjects=ids(3)[::-1])
    np.testing.assert_array_equal(cohort.weight, weights[::-1])
    for subjects, message in ((ids(2), "3 subjects first, but there are 2"), (None, "needs ids")):
        with pytest.raises(bnsp.BnspError, match=message):
            bnsp.ingest_connectomes(matrices, table, tmp_path / "d", subjects=subjects)


@pytest.mark.real_data
def test_pain119_ingests_in_one_command_as_nilearns_matrices(cohorts, command, tmp_path):
    folder = cohorts / "pain119"
    files = sorted(folder.glob("*.tsv.gz"))
    options = "--participants", folder / "participants.tsv", "--nodes", folder / "nodes.tsv"
    status, printed = command(
        "ingest",
        "connectomes",
        *files,
        *options,
        "--timeseries",
        "tangent",
        "--out",
        tmp_path / "c",
    )
    assert (status, "absent or constant, or has a gap (8)" in printed) == (0, True)
    series = [pd.read_csv(file, sep="\t").to_numpy() for file in files]
    expected = upper(ConnectivityMeasure(kind="tangent").fit_transform(series))
    weights = bnsp.open_store(tmp_path / "c").weight.values
    assert np.isnan(weights).sum() == 8 * 121
    assert np.nanmax(np.abs(weights - expected)) < 1e-9
