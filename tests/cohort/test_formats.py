"""Files as the field's tools write them."""

import hdf5storage
import nibabel as nib
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

import bnsp_dask as bnsp
from bnsp_dask.design.cells import checked_cells
from tests.cohorts import AFFINE, as_images, ids, participants, read_people, symmetric

NAMES = ["amygdala", "insula", "pons", "thalamus", "vermis"]
NODES = pd.DataFrame({"name": NAMES})
WEIGHTS = np.random.default_rng(0).uniform(0.1, 0.9, (4, 10)).round(3)
WEIGHTS[1, :5] = 0  # the second subject's first region is isolated, in a matrix with other zeros
MATRICES = symmetric(WEIGHTS)
TABLE = participants(np.random.default_rng(0), 4)
ENDS = np.transpose(np.triu_indices(5, 1))


def each(write, ending):
    def to_folder(folder):
        for subject, matrix in zip(ids(4), MATRICES, strict=True):
            write(folder / f"{subject}_conn{ending}", matrix)
        return {"files": folder / "*_conn*"}

    return to_folder


def stacked(write, name, **options):
    def to_folder(folder):
        write(folder / name, MATRICES[::-1])
        (folder / "order.txt").write_text(
            "".join(f"origdata/{s}_FA.nii.gz\n" for s in ids(4)[::-1])
        )
        return {"files": folder / name, "subjects": folder / "order.txt", **options}

    return to_folder


def edge_lines(labels, mark=" ", header=""):
    def write(path, matrix):
        lines = (
            f"{labels[a]}{mark}{labels[b]}{mark}{matrix[a, b]}\n" for a, b in ENDS if matrix[a, b]
        )
        path.write_text(header + "".join(lines))

    return write


def conn(path, matrices):
    z = np.concatenate([matrices + np.diag([np.nan] * 5), np.ones((4, 5, 2))], axis=2)
    names = {"names": np.array(NAMES, object), "names2": np.array([*NAMES, "a", "b"], object)}
    savemat(path, {"Z": np.moveaxis(z, 0, -1), "xyz": np.ones((5, 3)), **names})


def by_column(folder):
    for number, matrix in enumerate(MATRICES):
        np.savetxt(folder / f"Scan {9 - number}", matrix)
    TABLE.assign(path=[f"Scan {9 - n}" for n in range(4)]).to_csv(folder / "t.csv", index=False)
    return {"files": None, "participants": folder / "t.csv", "file_column": "path"}


def in_folders(folder):
    skew = np.triu(np.full((5, 5), 0.125), 1)
    for subject, matrix in zip(ids(4), MATRICES, strict=True):
        (folder / subject).mkdir()
        np.savetxt(
            folder / subject / "fdt_network_matrix", matrix + skew - skew.T, "%.3f", "  ", "  \n"
        )
    return {"files": folder / "*" / "fdt_network_matrix", "symmetrize": True}


FORMS = {
    "ndmg from 1": each(edge_lines(range(1, 6)), ".csv"),
    "ndmg from 0": each(edge_lines(range(5)), ".edgelist"),
    "named edge list": each(edge_lines(NAMES, ",", "source,target,weight\n"), ".csv"),
    "XCP-D": each(
        lambda path, m: pd.DataFrame(m + np.eye(5), NAMES, NAMES).to_csv(
            path, sep="\t", index_label="Node"
        ),
        ".tsv",
    ),
    "npy": each(np.save, ".npy"),
    "npz": each(lambda path, m: np.savez(path, counts=m), ".npz"),
    "MATLAB 5": each(lambda path, m: savemat(path, {"connectivity": np.triu(m), "n": 5}), ".mat"),
    "MATLAB 7.3": each(lambda path, m: hdf5storage.savemat(str(path), {"c": np.triu(m)}), ".mat"),
    "npy stack": stacked(np.save, "all.npy"),
    "MATLAB 7.3 stack": stacked(
        lambda path, m: hdf5storage.savemat(str(path), {"c": m.T, "d": 2 * m.T}), "all.mat", key="c"
    ),
    "CONN": stacked(conn, "resultsROI.mat"),
    "column of paths": by_column,
    "FSL": in_folders,
}


def ingest(folder, **options):
    return bnsp.ingest_connectomes(**({"participants": TABLE, "out": folder / "c.zarr"} | options))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_store(form, tmp_path):
    cohort = ingest(tmp_path, nodes=NODES, **FORMS[form](tmp_path))
    np.testing.assert_allclose(cohort.weight, WEIGHTS, atol=1e-15)
    assert (list(cohort.node.values), list(cohort.subject.values)) == (NAMES, ids(4))
    assert cohort.attrs["columns"] == list(TABLE.columns[1:])


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("FSL", {"symmetrize": False}, "not symmetric; symmetrize=True"),
        ("MATLAB 7.3 stack", {"key": None}, r"several matrices \(c, d\); choose one with `key`"),
        ("npy stack", {"subjects": None}, "holds 4 subjects and no ids"),
        ("npy stack", {"subjects": ids(3)}, "holds 4 subjects, but there are 3 ids"),
        ("ndmg from 1", {"nodes": pd.DataFrame({"name": list("abcdef")})}, "from 0 or 1"),
        ("ndmg from 1", {"nodes": NODES[:4]}, "past 4 regions"),
    ],
)
def test_what_is_ambiguous_is_refused(form, options, message, tmp_path):
    with pytest.raises(bnsp.BnspError, match=message):
        ingest(tmp_path, **(FORMS[form](tmp_path) | options))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("0 1 5\n1 2 5\n2 3 5\n0 3 5", "numbered from 0, and others from 1"),
        ("0,1,2\n1,2,5\n2,3,5\n3,4,5", "starts with 0,1,2"),
        ("1 2 5x\n1 3 5\n2 3 5\n3 4 5", "holds '5x'"),
        ("1 2 5\n2 1 5\n2 3 5\n3 4 5", "not symmetric"),
        ("1 2 5\n1 2 6\n2 3 5\n3 4 5", "twice, with different weights"),
    ],
)
def test_an_edge_list_that_could_be_misread_is_refused(second, message, tmp_path):
    (tmp_path / "sub-01.txt").write_text("1 2 5\n1 3 5\n2 3 5\n3 4 5")
    (tmp_path / "sub-02.txt").write_text(second)
    with pytest.raises(bnsp.BnspError, match=message):
        ingest(tmp_path, files=tmp_path / "*.txt")


@pytest.mark.parametrize("axis", [0, -1])
def test_a_stack_with_as_many_subjects_as_regions_is_read_along_its_subjects(axis, tmp_path):
    np.save(tmp_path / "all.npy", np.moveaxis(MATRICES[:, 1:, 1:], 0, axis))
    cohort = ingest(tmp_path, files=tmp_path / "all.npy", subjects=ids(4))
    np.testing.assert_array_equal(cohort.weight, WEIGHTS[:, 4:])


def test_a_missing_last_region_is_not_taken_for_a_trailing_comma(tmp_path):
    frame = pd.DataFrame(MATRICES[0], NAMES, NAMES)
    frame.loc["vermis"] = frame["vermis"] = np.nan
    frame.to_csv(tmp_path / "sub-01.csv")
    assert ingest(tmp_path, files=tmp_path / "sub-01.csv").weight.isnull().sum() == 4


def test_a_column_of_paths_that_is_out_of_step_with_the_ids_is_refused(tmp_path):
    FORMS["npy"](tmp_path)
    table = TABLE.assign(path=sorted(map(str, tmp_path.glob("*.npy")), reverse=True))
    with pytest.raises(bnsp.BnspError, match="named for another"):
        ingest(tmp_path, files=None, participants=table, file_column="path")


def test_a_compressed_image_with_a_wrong_checksum_is_refused(rng, tmp_path):
    path = tmp_path / "sub-01.nii.gz"
    nib.Nifti1Image(rng.random((30, 30, 30)), AFFINE).to_filename(path)
    path.write_bytes(path.read_bytes()[:-8] + bytes(4) + path.read_bytes()[-4:])
    with pytest.raises(bnsp.BnspError, match="damaged"):
        bnsp.ingest_images(path, TABLE, tmp_path / "c")


def test_a_workbooks_merged_cells_count_and_its_errors_are_named(tmp_path):
    book = openpyxl.Workbook()
    for row in [("id", "site", "age"), (1, "A", 30), (2, None, 40), (3, "B", 50)]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "t.xlsx")
    assert list(read_people(tmp_path / "t.xlsx", ())["site"]) == ["A", "A", "B"]
    for value, message in (("#DIV/0!", "2: '#DIV/0!'"), ("=1+1", "no value, in 2")):
        book.active["C3"] = value
        book.save(tmp_path / "t.xlsx")
        with pytest.raises(bnsp.BnspError, match=message):
            checked_cells(read_people(tmp_path / "t.xlsx"), (), bool)


def test_missing_edges_stay_missing_and_an_unprocessed_subject_is_left_out(tmp_path):
    matrices = MATRICES.copy()
    matrices[3], matrices[0, 4], matrices[0, :, 4] = np.nan, np.nan, np.nan
    conn(tmp_path / "conn.mat", matrices)
    cohort = ingest(tmp_path, files=tmp_path / "conn.mat", subjects=ids(4))
    assert cohort.attrs["left_out"] == {"no data": 1}
    assert (cohort.weight[0].isnull() == (cohort.node_b == "vermis")).all()
    assert "4 are missing in some subject" in bnsp.info(cohort)["Edges"]


def test_transforms_apply_only_within_their_range(tmp_path):
    files = FORMS["XCP-D"](tmp_path)
    for name, function in (("log1p", np.log1p), ("fisher-z", np.arctanh)):
        cohort = ingest(tmp_path, **files, transform=name, overwrite=True)
        np.testing.assert_allclose(cohort.weight, function(WEIGHTS))
        with pytest.raises(bnsp.BnspError, match="sub-01 has a"):
            ingest(tmp_path, files={"sub-01": -5 * MATRICES[0]}, transform=name)


@pytest.mark.parametrize("ending", [".csv", ".npy", ".npz", ".mat", ".nii.gz"])
def test_faulty_files_among_a_hundred_good_ones_are_named(ending, command, rng, tmp_path):
    write = {
        ".csv": np.savetxt,
        ".npy": np.save,
        ".npz": np.savez,
        ".mat": lambda path, m: savemat(path, {"c": m}),
        ".nii.gz": lambda path, m: nib.Nifti1Image(m[..., None], AFFINE).to_filename(path),
    }[ending]
    files = [tmp_path / f"{subject}{ending}" for subject in ids(103)]
    for path in files:
        write(path, MATRICES[0])
    whole = files[0].read_bytes()
    for path, content in zip(
        files[50:], [whole[: len(whole) // 2], b"", b"\x89PNG\r\n" * 99], strict=False
    ):
        path.write_bytes(content)
    participants(rng, 103).to_csv(tmp_path / "table", index=False)
    kind = "images" if "nii" in ending else "connectomes"
    status, printed = command(
        "ingest", kind, *files, "--participants", tmp_path / "table", "--out", tmp_path / "c"
    )
    assert status == 2
    assert [path for path in files if str(path) in printed.partition("Error")[2]] == files[50:53]


def test_a_scaled_4d_image_follows_its_list_and_not_the_table(rng, tmp_path):
    values = rng.integers(1, 999, (4, 3, 4, 5))
    image = nib.Nifti1Image(np.moveaxis(values[[2, 0, 3, 1]], 0, -1).astype(np.int16), AFFINE)
    image.header.set_slope_inter(0.5, 1)
    image.to_filename(tmp_path / "all_FA.nii.gz")
    order = [ids(4)[n] for n in (2, 0, 3, 1)]
    stack = bnsp.ingest_images(tmp_path / "all_FA.nii.gz", TABLE, tmp_path / "a", subjects=order)
    xr.testing.assert_equal(
        stack, bnsp.ingest_images(as_images(values / 2 + 1, ids(4)), TABLE, tmp_path / "b")
    )


def test_images_that_hide_or_contradict_their_sides_are_refused_with_a_remedy(tmp_path):
    nib.AnalyzeImage(np.ones((3, 4, 5), np.float32), AFFINE).to_filename(tmp_path / "sub-01.img")
    image = nib.Nifti1Image(np.ones((3, 4, 5), np.float32), AFFINE)
    image.header.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, 1)
    image.to_filename(tmp_path / "sub-02.nii")
    with pytest.raises(
        bnsp.BnspError, match=r"(?s)01.hdr does not record.*true affine.*02.nii.*fslorient"
    ):
        bnsp.ingest_images(tmp_path / "sub-*", TABLE, tmp_path / "c")


def test_a_workbook_with_a_title_reads_as_its_table(tmp_path):
    table = TABLE.assign(age=[31.5, None, 40, 7], x=1, value=["None", "a", "A ", "a"])
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame([["Read me"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        pd.DataFrame([["Our study"]]).to_excel(book, sheet_name="Data", header=False, index=False)
        table.to_excel(book, sheet_name="Data", startrow=2, index=False)
    files = FORMS["npy"](tmp_path)
    from_book = ingest(tmp_path, **files, participants=tmp_path / "table.xlsx", out=tmp_path / "a")
    xr.testing.assert_identical(from_book, ingest(tmp_path, **files, participants=table))


def test_a_table_of_features_is_fitted_with_zeros_as_values_and_exported(command, rng, tmp_path):
    table, values = participants(rng, 40), rng.poisson(1, (40, 5)).astype(float)
    values[:, 0] += table["age"]
    values[3, 1] = np.nan
    features = pd.DataFrame(values, table["participant_id"], [f"arcuate_{n}" for n in range(5)])
    features[::-1].to_csv(tmp_path / "fa.csv", sep=";", decimal=",")
    cohort = bnsp.ingest_table(tmp_path / "fa.csv", table, tmp_path / "c")
    np.testing.assert_allclose(cohort.value, values, rtol=1e-6)
    assert (
        command("voxelwise", tmp_path / "c", "--terms", "age,site", "--out", tmp_path / "m")[0] == 0
    )
    bnsp.export(tmp_path / "m", tmp_path / "out")
    found = pd.read_csv(tmp_path / "out" / "features.tsv", sep="\t").query("coefficient == 'age'")
    assert list(found["n_subjects"]) == [40, 39, 40, 40, 40]
    assert found.set_index("feature").at["arcuate_0", "significant"]
