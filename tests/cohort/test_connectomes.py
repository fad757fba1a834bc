import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.storage.opening import open_whole
from tests.cohorts import ids, participants, snapshot, symmetric

NAMES = ["l-amygdala", "r-amygdala", "l-insula", "r-insula", "pons"]
WEIGHTS = np.random.default_rng(0).normal(size=(4, 10)).round(3)
MATRICES = symmetric(WEIGHTS)
TABLE = participants(np.random.default_rng(0), 4)


def labelled(matrix):
    return pd.DataFrame(matrix, NAMES, NAMES)


WRITERS = {
    "labelled": lambda m, path: labelled(m).to_csv(path),
    "shuffled": lambda m, path: labelled(m).sample(frac=1, random_state=1).to_csv(path, sep="\t"),
    "header only": lambda m, path: labelled(m).to_csv(path, index=False),
    "R": lambda m, path: labelled(m).to_csv(path, sep=" ", quoting=2, index_label=False),
    "decimal commas": lambda m, path: labelled(m).to_csv(path, sep=";", decimal=","),
    "numbered": lambda m, path: pd.DataFrame(m).to_csv(path),
    "MRtrix": lambda m, path: np.savetxt(path, np.triu(m + 9 * np.eye(5)), header="a, b"),
    "lower": lambda m, path: np.savetxt(path, np.tril(m), delimiter=","),
    "FSL spacing": lambda m, path: np.savetxt(path, m, delimiter="  ", newline="  \n"),
    "infinite diagonal": lambda m, path: np.savetxt(path, np.where(np.eye(5), np.inf, m)),
}


def write_files(folder, writer=WRITERS["labelled"]):
    for subject, matrix in zip(ids(4), MATRICES, strict=True):
        writer(matrix, folder / f"{subject}_conn.csv")
    return sorted(folder.glob("*_conn.csv"))


@pytest.mark.parametrize("form", WRITERS)
def test_every_form_of_matrix_gives_the_same_weights(form, tmp_path):
    files, nodes = write_files(tmp_path, WRITERS[form]), pd.DataFrame({"name": NAMES})
    cohort = bnsp.ingest_connectomes(files, TABLE, tmp_path / "c.zarr", nodes=nodes)
    np.testing.assert_array_equal(cohort.weight, WEIGHTS)
    assert (cohort.node_a.values[4], cohort.node_b.values[4]) == ("r-amygdala", "l-insula")


def test_the_order_of_files_rows_layers_and_regions_does_not_matter(tmp_path):
    files = write_files(tmp_path)
    expected = bnsp.ingest_connectomes(files, TABLE, tmp_path / "a.zarr")
    labelled(MATRICES[2]).iloc[::-1, ::-1].to_csv(files[2])
    stack = tmp_path / "stack.npz"
    np.savez(stack, matrices=MATRICES[::-1], subject_ids=ids(4)[::-1], node_names=NAMES)
    array = xr.DataArray(MATRICES, {"subject": ids(4), "a": NAMES, "b": NAMES})
    for number, source in enumerate([files[::-1], stack, array]):
        out = tmp_path / f"{number}.zarr"
        xr.testing.assert_equal(
            bnsp.ingest_connectomes(source, TABLE.iloc[[2, 0, 3, 1]], out), expected
        )
        assert list(read_participants(open_whole(out))["age"]) == list(TABLE["age"])


@pytest.mark.parametrize("corner", ["", "Node"])
def test_numbers_can_be_the_regions_names(corner, tmp_path):
    names = [1005, 1001, 1002, 1003, 17]
    files = write_files(
        tmp_path, lambda m, path: pd.DataFrame(m, names, names).to_csv(path, index_label=corner)
    )
    cohort = bnsp.ingest_connectomes(files, TABLE, tmp_path / "c.zarr")
    assert list(cohort.node.values) == list(map(str, names))
    np.testing.assert_array_equal(cohort.weight, WEIGHTS)


def test_in_memory_row_names_align_and_masked_weights_are_missing(tmp_path):
    frames = {
        s: pd.DataFrame(m[::-1, ::-1], NAMES[::-1]) for s, m in zip(ids(4), MATRICES, strict=True)
    }
    nodes = pd.DataFrame({"name": NAMES})
    named = bnsp.ingest_connectomes(frames, TABLE, tmp_path / "a.zarr", nodes=nodes)
    np.testing.assert_array_equal(named.weight, WEIGHTS)
    masked = dict(zip(ids(4), np.ma.masked_greater(MATRICES, 1), strict=True))
    cohort = bnsp.ingest_connectomes(masked, TABLE, tmp_path / "b.zarr")
    np.testing.assert_array_equal(cohort.weight, np.where(WEIGHTS > 1, np.nan, WEIGHTS))


def test_a_column_may_have_any_name(tmp_path):
    names = ["weight", "subject", "a/b", "..", "zarr.json", "Age", "age"]
    table = pd.DataFrame(np.arange(28.0).reshape(4, 7), columns=names).assign(participant_id=ids(4))
    bnsp.ingest_connectomes(write_files(tmp_path), table, tmp_path / "c.zarr")
    stored = read_participants(open_whole(tmp_path / "c.zarr"))
    assert stored.to_dict("list") == table[names].to_dict("list")


def test_a_row_with_no_file_is_left_out_and_counted(tmp_path):
    cohort = bnsp.ingest_connectomes(write_files(tmp_path)[1:], TABLE, tmp_path / "c.zarr")
    assert cohort.attrs["left_out"] == {"no data": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sub-09_conn.csv", labelled(MATRICES[0]).to_csv(), r"no row for:\s+\S+sub-09_conn"),
        ("sub-02_again.csv", labelled(MATRICES[0]).to_csv(), r"sub-02: \S+conn.csv, \S+again.csv"),
        (
            "sub-01_conn.csv",
            labelled(MATRICES[0]).to_csv().replace("pons", "pnos"),
            "lacks pons and adds pnos",
        ),
        ("sub-03_conn.csv", "0,1,2\n1,0,3\n2,3,0", "03_conn.csv has 3"),
        ("sub-03_conn.csv", "0,1,2\n5,0,3\n2,3,0", "03_conn.csv is not symmetric"),
        ("sub-03_conn.csv", "0,1,2\n1,0,3\n2,", "03_conn.csv is cut off within its last line"),
        ("sub-03_conn.csv", "0,1,2\n1,0,x\n2,3,0", "03_conn.csv holds 'x'"),
        ("sub-03_conn.csv", "0;1.200;2\n1.200;0;3\n2;3;0", "decimals or thousands"),
        ("sub-03_conn.csv", "", "03_conn.csv holds no matrix"),
        ("sub-03_gone.csv", None, r"No such file:\s+\S+sub-03_gone"),
    ],
)
def test_a_faulty_file_is_named_and_no_store_is_touched(name, content, message, tmp_path):
    files = write_files(tmp_path)
    bnsp.ingest_connectomes(files, TABLE, tmp_path / "old.zarr")
    before = snapshot(tmp_path / "old.zarr")
    if content is not None:
        (tmp_path / name).write_text(content)
    for out in ("old.zarr", "new.zarr"):
        with pytest.raises(bnsp.BnspError, match=message):
            bnsp.ingest_connectomes(
                [*files, tmp_path / name], TABLE, tmp_path / out, overwrite=True
            )
    assert snapshot(tmp_path / "old.zarr") == before
    assert not (tmp_path / "new.zarr").exists()


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "s.npz", matrices=MATRICES, subject_ids=np.array(ids(4), dtype=object))
    with pytest.raises(bnsp.BnspError, match="Pickles are never loaded"):
        bnsp.ingest_connectomes(tmp_path / "s.npz", TABLE, tmp_path / "c.zarr")


def test_zero_rows_are_missing_unless_most_matrices_have_many(rng, tmp_path):
    table, matrices = participants(rng, 8), symmetric(rng.uniform(1, 2, (8, 45)))

    def gaps(name, count, rows=slice(None)):
        for matrix in matrices[:count]:
            matrix[:3] = matrix[:, :3] = 0
        given = dict(zip(table["participant_id"][rows], matrices[rows], strict=True))
        cohort = bnsp.ingest_connectomes(given, table, tmp_path / name, append=True)
        return list(cohort.weight.isnull().sum("edge").values)

    assert gaps("few", 2) == [24, 24, *[0] * 6]
    assert gaps("most", 8, slice(7)) == [0] * 7
    assert gaps("most", 8, slice(7, None)) == [0] * 8
