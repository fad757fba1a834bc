from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import bnsp_dask as bnsp
from tests.cohorts import AFFINE, as_images, ids, participants

CASES = Path(__file__).parents[1] / "cases"
VALUES = np.random.default_rng(0).uniform(1, 2, (6, 4, 5, 3)).astype(np.float32)
TABLE = participants(np.random.default_rng(0), 6)


def write_files(folder, values=VALUES):
    for subject, image in as_images(values, ids(6)).items():
        image.to_filename(folder / f"{subject}_fa.nii.gz")
    return sorted(folder.glob("*_fa.nii.gz"))


def test_a_mask_picks_the_voxels_and_they_keep_their_places(tmp_path):
    mask = np.zeros((4, 5, 3), np.uint8)
    mask[1, 2, 0] = mask[3, 4, 2] = 1
    write_files(tmp_path)
    cohort = bnsp.ingest_images(
        f"{tmp_path}/*.nii.gz", TABLE[::-1], tmp_path / "c.zarr", mask=nib.Nifti1Image(mask, AFFINE)
    )
    np.testing.assert_array_equal(cohort.value, VALUES[:, mask > 0])
    assert [cohort[axis].values.tolist() for axis in "xyz"] == [[-8, -4], [-16, -12], [5, 11]]


def test_with_no_mask_voxels_with_any_value_are_kept_as_read(tmp_path):
    values = VALUES.copy()
    values[:, 0], values[:, 1], values[2, 2, 0, :2] = 0, np.nan, (0, np.nan)
    cohort = bnsp.ingest_images(write_files(tmp_path, values), TABLE, tmp_path / "c.zarr")
    np.testing.assert_array_equal(cohort.value, values[:, 2:].reshape(6, -1))


def test_flipped_swapped_and_4d_storage_of_the_same_grid_is_the_same(tmp_path):
    files = write_files(tmp_path)
    nib.load(files[0]).as_reoriented([[1, -1], [0, 1], [2, -1]]).to_filename(files[0])
    nib.Nifti1Image(VALUES[1][..., None], AFFINE + 1e-5 * np.eye(4, k=1)).to_filename(files[1])
    cohort = bnsp.ingest_images(files, TABLE, tmp_path / "c.zarr")
    np.testing.assert_array_equal(cohort.value, VALUES.reshape(6, -1))


def test_all_the_faulty_images_are_named_at_once(tmp_path):
    files = write_files(tmp_path)
    nib.Nifti1Image(VALUES[0], AFFINE + np.eye(4, k=3)).to_filename(files[0])
    files[3].write_bytes(files[3].read_bytes()[:-40])
    nib.Nifti1Image(VALUES[4], None).to_filename(files[4])
    nib.Nifti1Image(VALUES[5, :3], AFFINE).to_filename(files[5])
    with pytest.raises(bnsp.BnspError) as refusal:
        bnsp.ingest_images(files, TABLE, tmp_path / "c.zarr")
    faults = str(refusal.value).splitlines()[1:]
    causes = ["origin (-9, -20, 5)", "cut short", "left and right", "has 3x5x3 voxels"]
    for fault, number, cause in zip(faults, (0, 3, 4, 5), causes, strict=True):
        assert files[number].name in fault
        assert cause in fault
    assert not (tmp_path / "c.zarr").exists()


def test_a_soft_mask_needs_a_threshold_and_a_threshold_a_mask(tmp_path):
    folder = CASES / "soft-mask"
    given = (folder / "sub-*", folder / "participants.tsv", tmp_path / "c.zarr")
    mask = folder / "mask_spline.nii.gz"
    with pytest.raises(bnsp.BnspError, match=r"not binary.*mask_threshold=0\.5"):
        bnsp.ingest_images(*given, mask=mask)
    with pytest.raises(bnsp.BnspError, match="`mask_threshold` needs `mask`"):
        bnsp.ingest_images(*given, mask_threshold=0)
    assert bnsp.ingest_images(*given, mask=mask, mask_threshold=0.5).sizes["voxel"] == 64


def test_a_stack_with_no_list_is_told_that_it_needs_one(tmp_path):
    nib.Nifti1Image(np.moveaxis(VALUES, 0, -1), AFFINE).to_filename(tmp_path / "all_FA.nii.gz")
    with pytest.raises(bnsp.BnspError, match=r"all_FA.nii.gz holds 6 volumes.*`subjects`"):
        bnsp.ingest_images(tmp_path / "all_FA.nii.gz", TABLE, tmp_path / "c.zarr")


def test_atlas_labels_that_single_precision_merges_stay_apart(tmp_path):
    labels = np.broadcast_to(2**24 + np.arange(3, dtype=np.int32), (4, 5, 3))
    images, atlas = as_images(VALUES, ids(6)), nib.Nifti1Image(labels, AFFINE)
    cohort = bnsp.ingest_images(images, TABLE, tmp_path / "c.zarr", atlas=atlas)
    assert list(cohort.region.values) == list(map(str, labels.flat))
