from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import ParcelsAxis
from nilearn.datasets import load_fsaverage_data

import bnsp_dask as bnsp
from bnsp_dask.io.hemispheres import differ_beyond_side, side_in_name
from tests.cohorts import ids, participants
from tests.surfaces import (
    COLUMNS,
    VERTICES,
    brain_models,
    cifti,
    sulcus,
    write_mesh,
    write_meshes,
    write_overlay,
)

NAMINGS = [
    ("{}_hemi-L_thickness.shape.gii", "{}_hemi-R_thickness.shape.gii"),
    ("{}.L.thickness.32k.func.gii", "{}.R.thickness.32k.func.gii"),
    ("{}/surf/lh.thickness", "{}/surf/rh.thickness"),
    ("{}/lh.right_hand.mgh", "{}/rh.right_hand.mgh"),
    ("{}_task-left_left.mgz", "{}_task-left_right.mgz"),
    ("{}/lh/ces.mgz", "{}/rh/ces.mgz"),
]


@pytest.fixture
def table(rng):
    return participants(rng, 4)


@pytest.fixture
def values(rng):
    """On (subject, side, vertex), with a medial wall of zeros in the first row."""
    return (rng.normal(3, 0.3, (4, 2, VERTICES)) * (np.arange(VERTICES) >= COLUMNS)).astype("f4")


def write_all(folder, values, naming=NAMINGS[0]):
    return [
        write_overlay(folder / name.format(who), half)
        for who, halves in zip(ids(len(values)), values, strict=True)
        for name, half in zip(naming, halves, strict=True)
    ]


def assert_holds(cohort, values):
    np.testing.assert_array_equal(cohort.value, values[..., COLUMNS:].reshape(len(values), -1))
    assert list(cohort.structure.values[[0, -1]]) == ["left", "right"]
    np.testing.assert_array_equal(cohort.vertex, np.tile(np.arange(COLUMNS, VERTICES), 2))


@pytest.mark.parametrize("naming", NAMINGS, ids=lambda naming: naming[0])
def test_hemispheres_are_paired_by_their_names_in_any_order(naming, values, table, rng, tmp_path):
    files = rng.permutation(write_all(tmp_path, values, naming)).tolist()
    assert_holds(bnsp.ingest_surfaces(files, table, tmp_path / "cohort"), values)


@given(
    st.sampled_from(["hemi-{0}", "{1}h", "{0}", "{2}"]),
    st.sampled_from(["", "sub-01_", "task-right_", "100307."]),
    st.sampled_from([".mgz", "_desc-left.func.gii", ".thickness.fwhm10.mgh"]),
)
def test_a_pair_of_names_has_both_sides_and_nothing_else_differs(mark, before, after):
    spellings = (("L", "l", "left"), ("R", "r", "right"))
    paths = [Path(before + mark.format(*each) + after) for each in spellings]
    assert list(map(side_in_name, paths)) == ["left", "right"]
    assert not differ_beyond_side(*paths)
    assert differ_beyond_side("area" / paths[0], "thickness" / paths[1])


def test_a_contrasts_name_is_no_hemisphere(values, table, tmp_path):
    files = write_all(tmp_path, values, ("{}_MOTOR_RH.L.func.gii", "{}_MOTOR_RH.R.func.gii"))
    with pytest.raises(bnsp.BnspError, match=r"RH\.L\.func\.gii does not tell"):
        bnsp.ingest_surfaces(files, table, tmp_path / "cohort")
    for path, left in zip(files[::2], values[:, 0], strict=True):
        write_overlay(path, left, AnatomicalStructurePrimary="CortexLeft")
    assert_holds(bnsp.ingest_surfaces(files, table, tmp_path / "cohort"), values)


def test_two_columns_may_list_the_files(values, table, tmp_path):
    files = list(map(str, write_all(tmp_path, values)))
    listed = table.assign(a=files[1::2], b=files[::2])
    cohort = bnsp.ingest_surfaces(None, listed, tmp_path / "cohort", file_column="a,b")
    assert_holds(cohort, values)
    assert not {"a", "b"} & set(cohort.attrs["columns"])


def test_metadata_stacks_and_data_in_memory_give_the_same_cohort(values, table, tmp_path):
    stacks = [
        write_overlay(tmp_path / f"{name}.gii", half[::-1], AnatomicalStructurePrimary=anatomy)
        for name, anatomy, half in zip(
            "ba", ("CortexLeft", "CortexRight"), values.swapaxes(0, 1), strict=True
        )
    ]
    overlays = [write_overlay(tmp_path / f"{s}h.mgz", values[::-1, n]) for n, s in enumerate("lr")]
    arrays = [{"right": right, "left": left} for left, right in values[::-1]]
    for number, files in enumerate((stacks[::-1], overlays, arrays)):
        out = tmp_path / f"cohort{number}"
        assert_holds(bnsp.ingest_surfaces(files, table, out, subjects=ids(4)[::-1]), values)


def test_freesurfers_folded_overlay_is_read_in_its_order(rng, table, tmp_path):
    values = rng.normal(size=10242).astype("f4")
    folded = nib.MGHImage(values.reshape((1707, 1, 6), order="F"), np.eye(4))
    folded.to_filename(path := tmp_path / "lh.sub-01.mgh")
    np.testing.assert_array_equal(
        bnsp.ingest_surfaces(path, table, tmp_path / "c").value[0], values
    )


def drop(files, values):
    return files[:-1]


def unnamed(files, values):
    return [*files, write_overlay(files[0].with_name("sub-01.gii"), values[0, 0])]


def contradicted(files, values):
    write_overlay(files[2], values[1, 0], AnatomicalStructurePrimary="CortexRight")


def shorter(files, values):
    write_overlay(files[3], values[1, 1, :-1])


def copied(files, values):
    files[1].write_bytes(files[0].read_bytes())


def cut_short(files, values):
    files[3].write_bytes(files[3].read_bytes()[:-200])


def other_measure(files, values):
    return [files[0], files[1].rename(files[1].with_name("sub-01_hemi-R_area.shape.gii"))]


def two_maps(files, values):
    write_overlay(files[0], values[0])


def a_mesh(files, values):
    write_mesh(files[0], *sulcus())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (drop, "one file of each hemisphere.*\n.*sub-04"),
        (unnamed, "sub-01.gii does not tell its hemisphere"),
        (contradicted, "named as the left hemisphere, but its metadata say CortexRight"),
        (shorter, "287 vertices of right, and the cohort has 288"),
        (copied, "is a copy"),
        (cut_short, "sub-02_hemi-R_thickness.shape.gii, which cannot be read as GIFTI"),
        (other_measure, "may be of two measures"),
        (two_maps, "holds 2 maps. Choose one with `key`"),
        (a_mesh, "is a mesh, with no values"),
    ],
)
def test_a_doubt_or_a_fault_is_named_and_nothing_is_written(
    spoil, message, values, table, tmp_path
):
    files = write_all(tmp_path, values)
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.ingest_surfaces(spoil(files, values) or files, table, tmp_path / "cohort")
    assert not (tmp_path / "cohort").exists()


def test_a_freesurfer_file_that_is_cut_short_is_no_smaller_one(values, table, tmp_path):
    path = write_overlay(tmp_path / "sub-01" / "lh.thickness", values[0, 0])
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(bnsp.BnspError, match="cut short"):
        bnsp.ingest_surfaces(path, table, tmp_path / "cohort")


def test_a_mesh_must_be_the_datas_own(values, table, tmp_path):
    files, (left, right) = write_all(tmp_path, values), write_meshes(tmp_path)
    small = write_mesh(tmp_path / "small.gii", *sulcus(10))
    sphere = write_mesh(tmp_path / "rh.s.gii", *sulcus(), GeometricType="Spherical")
    for mesh, message in (
        ("fsaverage5", "mesh of left has 10,242 vertices, and the data 288"),
        ([left, small], "mesh of right has 120 vertices"),
        (left, "no mesh for the data's right"),
        ([left, sphere], "is inflated, spherical or flat"),
        ([left, files[1]], "holds no triangles"),
    ):
        with pytest.raises(bnsp.BnspError, match=message):
            bnsp.ingest_surfaces(files, table, tmp_path / "cohort", mesh=mesh)
    points, triangles = sulcus()
    nib.freesurfer.write_geometry(white := tmp_path / "lh.white", 2 * points, triangles)
    cohort = bnsp.ingest_surfaces(files, table, tmp_path / "cohort", mesh=f"{right},{white}")
    areas = [float(cohort.bnsp.at(vertex=50, structure=side).area) for side in ("left", "right")]
    assert areas == pytest.approx([4, 1])
    with pytest.raises(bnsp.BnspError, match="Vertex 3 of left is not in this dataset"):
        cohort.bnsp.at(vertex=3, structure="left")
    image = cohort.bnsp.to_surface("value", subject="sub-02")
    np.testing.assert_array_equal(image.data.parts["right"], values[1, 1])
    np.testing.assert_array_equal(image.mesh.parts["right"].faces, triangles)


def test_fsaverage5_needs_no_file_and_loses_its_medial_wall(table, tmp_path):
    thickness = load_fsaverage_data(data_type="thickness")
    cohort = bnsp.ingest_surfaces({"01": thickness}, table, tmp_path / "c", mesh="fsaverage5")
    whole = np.hstack(list(thickness.data.parts.values()))
    assert (whole < 0.5).sum() > 1000  # half of those are not zero
    assert (cohort.value < 0.5).sum() < 60
    assert 0.92 < cohort.sizes["voxel"] / len(whole) < 0.94


@pytest.mark.parametrize("form", ["annot", "gifti", "cifti"])
def test_an_atlas_names_the_regions_and_the_medial_wall(form, values, table, tmp_path):
    names = ["Medial_Wall", "insula", "cuneus"]
    labels = np.digitize(np.arange(VERTICES), [2 * COLUMNS, 100]).astype("i4")
    atlas, options = [], {}
    for side in ("lh", "rh") if form != "cifti" else ():
        atlas.append(tmp_path / f"{side}.aparc.{'annot' if form == 'annot' else 'label.gii'}")
        if form == "annot":
            nib.freesurfer.write_annot(atlas[-1], labels, np.arange(1, 13).reshape(3, 4), names)
            continue
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(labels, "label")])
        for key, name in enumerate(names):
            image.labeltable.labels.append(label := nib.gifti.GiftiLabel(key))
            label.label = name
        image.to_filename(atlas[-1])
    if form == "cifti":
        axis, options = brain_models(), {"atlas_key": 2}
        maps = [np.zeros(len(axis)), labels[axis.vertex]]
        cifti(maps, axis, labels=names).to_filename(atlas := tmp_path / "a.dlabel.nii")
    files = write_all(tmp_path, values)
    cohort = bnsp.ingest_surfaces(files, table, tmp_path / "cohort", atlas=atlas, **options)
    assert cohort.vertex.min() == 2 * COLUMNS
    insula = cohort.bnsp.in_region("insula right")
    np.testing.assert_array_equal(insula.value, values[:, 1, 2 * COLUMNS : 100])


def test_a_mask_keeps_its_vertices(values, table, tmp_path):
    lines = "".join(f"{vertex} 0 0 0 0\n" for vertex in range(20, 30))
    (label := tmp_path / "lh.cortex.label").write_text(f"#!ascii label\n10\n{lines}")
    mask = [label, write_overlay(tmp_path / "rh.mask.gii", np.arange(VERTICES) == 77)]
    cohort = bnsp.ingest_surfaces(write_all(tmp_path, values), table, tmp_path / "c", mask=mask)
    assert cohort.vertex.values.tolist() == [*range(20, 30), 77]
    with pytest.raises(bnsp.BnspError, match="mask says nothing of right"):
        bnsp.ingest_surfaces(write_all(tmp_path, values), table, tmp_path / "d", mask=label)


def test_an_append_gives_what_one_ingest_does(values, table, tmp_path):
    files, mesh = write_all(tmp_path, values), write_meshes(tmp_path)
    whole = bnsp.ingest_surfaces(files, table, tmp_path / "whole", mesh=mesh)
    bnsp.ingest_surfaces(files[4:], table, out := tmp_path / "grown", mesh=mesh)
    moved = [mesh[0], write_mesh(tmp_path / "rh.other.gii", 2 * sulcus()[0], sulcus()[1])]
    for other, message in ((None, "give the same `mesh`"), (moved, "fixed at its first ingest")):
        with pytest.raises(bnsp.BnspError, match=message):
            bnsp.ingest_surfaces(files, table, out, mesh=other, append=True)
    grown = bnsp.ingest_surfaces(files[:6], table, out, mesh=mesh, append=True)
    xr.testing.assert_equal(grown, whole)
    assert grown.attrs["fingerprint"] == whole.attrs["fingerprint"]


def test_cifti_goes_in_and_comes_out_with_its_brain_models(rng, table, tmp_path):
    axis = brain_models()
    values = rng.normal(size=(4, len(axis))).astype("f4") * (np.arange(len(axis)) % 50 > 0)
    for who, each in zip(ids(4), values, strict=True):
        image = cifti([-each, each], axis, ["curvature", "myelin"])
        image.to_filename(tmp_path / f"{who}.dscalar.nii")
    files = tmp_path / "*.dscalar.nii"
    with pytest.raises(bnsp.BnspError, match=r"holds 2 maps \(curvature, myelin\)"):
        bnsp.ingest_surfaces(files, table, tmp_path / "cohort")
    cohort = bnsp.ingest_surfaces(files, table, tmp_path / "cohort", key="myelin")
    image = cohort.bnsp.to_cifti("value", subject="sub-03")
    assert image.header.get_axis(1) == axis
    np.testing.assert_array_equal(image.get_fdata()[0], values[2])
    voxel = cohort.bnsp.at(x=2, y=-18, z=8)
    assert (voxel.structure, voxel.i, voxel.vertex) == ("brain_stem", 6, -1)
    cifti(values[:2], axis[::-1], ["a", "myelin"]).to_filename(tmp_path / "sub-02.dscalar.nii")
    with pytest.raises(bnsp.BnspError, match=r"sub-02\.dscalar\.nii has"):
        bnsp.ingest_surfaces(files, table, tmp_path / "other", key="myelin")


@pytest.mark.parametrize("people", [ids(4), ["100206", "100307", "100408", "100610"]])
def test_a_stack_whose_maps_name_other_subjects_is_refused(people, rng, table, tmp_path):
    axis, names = brain_models(), [f"{who}_Thickness" for who in people]
    cifti(rng.normal(size=(4, len(axis))), axis, names).to_filename(
        stack := tmp_path / "a.dscalar.nii"
    )
    table = table.assign(participant_id=people)
    with pytest.raises(bnsp.BnspError, match=f"map {names[0]} where `subjects` has {people[3]}"):
        bnsp.ingest_surfaces(stack, table, tmp_path / "c", subjects=people[::-1])


def test_a_series_of_one_is_a_map(rng, table, tmp_path):
    values = rng.normal(size=(1, len(axis := brain_models()))).astype("f4")
    image = nib.Cifti2Image(values, (nib.cifti2.SeriesAxis(0, 1, 1), axis))
    image.to_filename(path := tmp_path / "sub-01_cope1.dtseries.nii")
    np.testing.assert_array_equal(bnsp.ingest_surfaces(path, table, tmp_path / "c").value, values)


def test_parcels_are_features_and_go_back_into_their_file(rng, tmp_path):
    table, dense = participants(rng, 30), brain_models()
    parts = np.array_split(np.arange(len(dense)), 12)
    axis = ParcelsAxis.from_brain_models([(f"Vis_{n}", dense[x]) for n, x in enumerate(parts)])
    values = rng.normal(size=(30, 12)) + np.outer(table["age"], np.arange(12) == 9)
    cifti(values, axis).to_filename(stack := tmp_path / "all.pscalar.nii")
    cohort = bnsp.ingest_surfaces(stack, table, tmp_path / "cohort", subjects=ids(30))
    maps = bnsp.fit_voxelwise(cohort, "age", tmp_path / "maps")
    assert maps.feature[maps.significant[0].values].values.tolist() == ["Vis_9"]
    assert maps.attrs["pooling"]["scales"] == []
    bnsp.export(maps, tmp_path / "out")
    image = nib.load(tmp_path / "out" / "term-age_stat-pip_statmap.pscalar.nii")
    assert image.header.get_axis(1) == axis
    np.testing.assert_allclose(image.get_fdata(), maps.pip, rtol=1e-6, atol=1e-30)
    assert "Vis_9" in (tmp_path / "out" / "features.tsv").read_text()


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "key"), [("example", None), ("Conte69.MyelinAndCorrThickness.32k_fs_LR", 2)]
)
def test_real_cifti_goes_in_and_comes_out(name, key, cohorts, table, tmp_path):
    folder = cohorts / "formats" / "cifti"
    given = nib.load(path := folder / f"{name}.dscalar.nii")
    cohort = bnsp.ingest_surfaces({"01": path}, table, tmp_path / "cohort", key=key)
    image = cohort.bnsp.to_cifti("value")
    assert image.header.get_axis(1) == given.header.get_axis(1)
    np.testing.assert_array_equal(image.dataobj[0], given.get_fdata(dtype="f4")[-1])
    atlas = {"atlas": next(folder.glob("*.dlabel.nii")), "atlas_key": 2}
    labelled = bnsp.ingest_surfaces({"01": path}, table, tmp_path / "with", key=key, **atlas)
    assert labelled.bnsp.in_region("4_B05 left").sizes["voxel"] > 500
