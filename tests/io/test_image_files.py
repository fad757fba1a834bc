"""Images as their formats store them, and masks."""

import gzip
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
from scipy.io import netcdf_file

from bnsp_dask import BnspError
from bnsp_dask.io.atlas import regions_at
from bnsp_dask.io.masks import voxels_inside
from bnsp_dask.io.subjects import Source
from bnsp_dask.io.volumes import Grid, image_layers, read_volume, read_volumes
from tests.cohorts import AFFINE

CASES = Path(__file__).parents[1] / "cases"
HEAD = (CASES / "afni-brik" / "sub-01+tlrc.HEAD").read_text()
REAL = "2 0 0 -1 0 2 0 -1 0 0 2 -1"


def read(path, layer=None):
    """Read as an ingest's check does."""
    (volume,) = read_volumes([Source("1", path, layer)], checksums=True)
    if isinstance(volume, BnspError):
        raise volume
    return volume


def place_of(value, volume):
    (index,) = np.argwhere(np.isclose(volume.values, value))
    return nib.affines.apply_affine(volume.grid.affine, index).round(6).tolist()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
@pytest.mark.parametrize("lowest", [-5, -3.7, -1.234])  # with -5, zero is midway between steps
def test_the_holes_of_a_scaled_stack_are_zero_and_nothing_else_is(dtype, lowest, rng, tmp_path):
    values = rng.choice(np.float32([0, lowest, 5, 0.1, -0.1]), (4, 4, 4, 2))
    nib.Nifti1Image(values, AFFINE, dtype=dtype).to_filename(tmp_path / "all.nii")
    found = read(tmp_path / "all.nii", 1).values
    np.testing.assert_array_equal(found == 0, values[..., 1] == 0)
    np.testing.assert_allclose(found, values[..., 1], atol=0.021)


def test_one_step_from_zero_is_a_value(tmp_path):
    image = nib.Nifti1Image(np.arange(8, dtype=np.int16).reshape(2, 2, 2), AFFINE)
    image.header.set_slope_inter(-0.5, 1.125)
    image.to_filename(tmp_path / "a.nii")
    assert read(tmp_path / "a.nii").values.ravel()[:4].tolist() == [1.125, 0.625, 0, -0.375]


def test_an_atlas_saved_as_scaled_integers_keeps_its_labels(tmp_path):
    labels = np.float32([0, 17, 53, 1001, 1002, 2035, 0, 0]).reshape(2, 2, 2)
    nib.Nifti1Image(labels, np.eye(4), dtype=np.int16).to_filename(tmp_path / "atlas.nii")
    atlas = read_volume(tmp_path / "atlas.nii", np.float64)
    found = regions_at(atlas, None, np.argwhere(labels))
    assert list(found) == ["17", "53", "1001", "1002", "2035"]


@pytest.mark.parametrize(("unit", "per_mm"), [("micron", 1e3), ("meter", 1e-3), ("unknown", 1)])
def test_units_become_millimetres(unit, per_mm):
    image = nib.Nifti1Image(np.ones((2, 2, 2)), np.diag([per_mm] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units(unit, "sec")
    np.testing.assert_allclose(read_volume(image).grid.affine, AFFINE)


def afni(folder, head=HEAD, bricks=None, ending=".BRIK"):
    content = (np.arange(1, 9, dtype="<f4") if bricks is None else bricks).tobytes()
    (folder / f"a+tlrc{ending}").write_bytes(gzip.compress(content) if "gz" in ending else content)
    (folder / "a+tlrc.HEAD").write_text(head)
    return folder / "a+tlrc.HEAD"


def test_afni_counts_to_the_left_and_the_back():
    volume = read(CASES / "afni-brik" / "sub-01+tlrc.HEAD")
    assert (place_of(1, volume), place_of(2, volume)) == ([1, 1, -1], [-1, 1, -1])
    assert volume.grid.space_code == 4


def test_an_oblique_afni_dataset_is_placed_as_it_was_scanned(tmp_path):
    head = HEAD.replace(REAL, "1.6 -1.2 0 -1 1.2 1.6 0 -1 0 0 2 -1").replace("2 11 1", "0 11 1")
    volume = read(afni(tmp_path, head, ending=".BRIK.gz"))
    assert (place_of(2, volume), volume.grid.space_code) == ([-0.6, -0.2, -1], 1)


def test_each_sub_brick_has_its_own_scale(tmp_path):
    head = HEAD.replace("3 1 0 0", "3 2 0 0").replace("count = 1\n 3", "count = 2\n 1 1")
    head = head.replace("count = 1\n 0", "count = 2\n 0.5 0.25")
    path = afni(tmp_path, head, np.arange(16, dtype="<i2") - 9)
    assert read(path, 1).values.ravel("F")[:3].tolist() == [-0.25, 0, 0.25]
    with pytest.raises(BnspError, match="holds 2 volumes"):
        read(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 3 4", "1 3 4", "disagree on its orientation"),
        ("IJK_TO_DICOM_REAL", "IJK_TO_DICOM", "3dAFNItoNIFTI"),
        ("count = 1\n 3", "count = 2\n 1 3", "several types"),
        ("2 2 2 0 0", "2 2 3 0 0", "an AFNI dataset; is it empty, damaged or cut short"),
    ],
)
def test_an_afni_dataset_that_cannot_be_read_is_told_why(old, new, message, tmp_path):
    with pytest.raises(BnspError, match=message):
        read(afni(tmp_path, HEAD.replace(old, new)))


def test_half_of_an_afni_dataset_is_named(tmp_path):
    with pytest.raises(BnspError, match=r"a\+tlrc.BRIK is not beside it"):
        read(afni(tmp_path, ending=".other"))


def minc(path, version, values):
    """Write (time, z, y, x) as bytes, scaled slice by slice. x runs from 10 to the left."""
    axes = {"time": (0, 1), "zspace": (-4, 3), "yspace": (5, 2), "xspace": (10, -1)}
    ranges = {"image-min": values.min(axis=(2, 3)), "image-max": values.max(axis=(2, 3))}
    low, high = (end[..., None, None] for end in ranges.values())
    stored = (100 * (values - low) / (high - low)).round().astype(np.int8)
    valid = np.array([0.0, 100.0])
    if version == 1:
        with netcdf_file(path, "w") as file:
            for (name, (start, step)), size in zip(axes.items(), values.shape, strict=True):
                file.createDimension(name, size)
                axis = file.createVariable(name, "i", ())
                axis.start, axis.step, axis.spacing = start, step, "regular__"
            for name, end in ranges.items():
                file.createVariable(name, "d", list(axes)[:2])[:] = end
            image = file.createVariable("image", "b", list(axes))
            image[:], image.signtype, image.valid_range = stored, "signed__", valid
        return path
    with h5py.File(path, "w") as file:
        for name, (start, step) in axes.items():
            file.create_group(f"minc-2.0/dimensions/{name}").attrs.update(start=start, step=step)
        for name, array in (ranges | {"image": stored}).items():
            dataset = file.create_dataset(f"minc-2.0/image/0/{name}", data=array)
            dataset.attrs["dimorder"] = np.bytes_(",".join(list(axes)[: array.ndim]))
        dataset.attrs["valid_range"] = valid
    return path


@pytest.mark.parametrize("version", [1, 2])
def test_minc_has_its_volumes_first_and_a_scale_for_each_slice(version, tmp_path):
    values = np.zeros((2, 3, 4, 5))
    values[:, :, 0, :3] = np.multiply.outer([1, 10, 100], [-0.37, 0.05, 1])
    values[1, 2, 3, 4] = 200
    path = minc(tmp_path / "all.mnc", version, values)
    assert len(image_layers(path, ["a", "b"])) == 2
    volume = read(path, 1)
    np.testing.assert_array_equal(volume.values == 0, values[1] == 0)
    assert place_of(200, volume) == [6, 11, 2]
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(BnspError, match="a MINC image"):
        read(path, 1)


def test_a_cut_or_damaged_mgz_is_said_to_be_one(rng, tmp_path):
    path = tmp_path / "a.mgz"
    nib.MGHImage(rng.random((8, 8, 8), np.float32), AFFINE).to_filename(path)
    whole = path.read_bytes()
    places = [*range(20, 120, 7), len(whole) // 2, len(whole) - 6, len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in places]
    for content in [*(whole[:at] for at in [0, 5, *places]), *flipped]:
        path.write_bytes(content)
        for reader in (read, read_volume):
            with pytest.raises(BnspError, match=r"FreeSurfer \.mgz image.* damaged or cut short"):
                reader(path)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("lh.thickness.mgz", (642, 1, 1, 3)),
        ("a.mgh", (42, 1, 1)),
        ("a.nii", (10242, 1, 1)),
        ("a.nii", (10242,)),
        ("a.nii", (27307, 1, 6)),
        ("a.nii", (427, 1, 6)),
        ("a.nii", (18041, 1, 7)),
        ("a.nii", (42, 47, 83)),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # nibabel leaves an .mgh file open
def test_an_overlay_is_no_volume(name, shape, tmp_path):
    kind = nib.Nifti1Image if "nii" in name else nib.MGHImage
    kind(np.ones(shape, np.uint8), np.eye(4)).to_filename(tmp_path / name)
    with pytest.raises(BnspError, match=r"on a surface.*bnsp ingest surfaces"):
        image_layers(tmp_path / name, ["a", "b", "c"])


def test_gifti_cifti_and_freesurfers_own_files_are_surfaces(tmp_path):
    values = np.ones(9, np.float32)
    nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)]).to_filename(tmp_path / "a.func.gii")
    vertices = nib.cifti2.BrainModelAxis.from_mask(values, "CortexLeft")
    axes = (nib.cifti2.ScalarAxis(["a"]), vertices)
    nib.Cifti2Image(values[None], axes).to_filename(tmp_path / "a.dscalar.nii")
    nib.freesurfer.write_morph_data(tmp_path / "lh.thickness", values)
    for path in tmp_path.iterdir():
        with pytest.raises(BnspError, match="on a surface"):
            read(path)


@pytest.mark.parametrize("shape", [(3, 2, 2), (1, 1, 1), (5, 1, 1), (256, 1, 128), (91, 109, 1)])
def test_slices_and_tiny_volumes_are_volumes(shape):
    assert read_volume(nib.Nifti1Image(np.ones(shape, np.uint8), AFFINE)).values.shape == shape


GRID = Grid([4, 3, 2], np.diag([2.0, 2, 2, 1]).tolist(), 2)


def inside(values, affine=GRID.affine, threshold=None):
    mask = read_volume(nib.Nifti1Image(np.float32(values), np.array(affine)))
    return voxels_inside(mask, threshold, GRID)


def test_a_mask_with_one_value_is_binary_and_one_with_two_is_not(rng, caplog):
    values = rng.choice([0, 255, np.nan], GRID.shape)
    np.testing.assert_array_equal(inside(values), values == 255)
    values[0, 0, 0] = 3
    with pytest.raises(BnspError, match=r"from 3 to 255.*mask_threshold=0\."):
        inside(values)
    np.testing.assert_array_equal(inside(values, threshold=3), values == 255)
    with pytest.raises(BnspError, match="empty above mask_threshold=255"):
        inside(values, threshold=255)
    assert not caplog.records


def test_a_mask_on_another_grid_gives_its_nearest_voxel(rng, caplog):
    fine = rng.random((5, 6, 4)) < 0.5
    right_to_left = nib.affines.from_matvec(np.diag([-1, 1, 1]), [4.2, 0, 0])
    expected = np.concatenate([fine[::-2, ::2, ::2], np.zeros((1, 3, 2), bool)])
    np.testing.assert_array_equal(inside(fine, right_to_left), expected, strict=True)
    assert f"keeps {expected.sum()} of their voxels" in caplog.text
    with pytest.raises(BnspError, match="covers none of their voxels"):
        inside(fine, nib.affines.from_matvec(np.eye(3), [50, 0, 0]))
