"""Simulated variants, smooth noise, and images of white matter."""

from typing import Any

import nibabel as nib
import numpy as np
from scipy.ndimage import gaussian_filter

from bnsp_dask.arrays import Floats, Mask

NOISE_SD = 0.03  # in fractional anisotropy


def smooth_noise(
    rng: np.random.Generator, mask: Mask, subjects: int, sd: float = 0.85, tails: float = np.inf
) -> Floats:
    """Draw noise of unit variance on (subject, voxel). `sd` is in voxels.

    With finite `tails`, a smooth random scale makes each value Student's t of that many degrees.
    """

    def field() -> Floats:
        white = rng.standard_normal((subjects, *mask.shape), np.float32)
        smooth = gaussian_filter(white, (0, sd, sd, sd), mode="wrap")[:, mask]
        return smooth / smooth.std()

    if np.isinf(tails):
        return field()
    scale = np.sqrt(sum(field() ** 2 for _ in range(int(tails))) / (tails - 2))
    return field() / scale


def genotypes(rng: np.random.Generator, subjects: int, variants: int) -> Floats:
    """Draw counts of alleles whose frequencies lie between 0.15 and 0.5."""
    return rng.binomial(2, rng.uniform(0.15, 0.5, variants), (subjects, variants)).astype(float)


def white_matter(resolution: int) -> tuple[Any, Floats]:
    """Make a mask in MNI space, and each of its voxels' typical anisotropy."""
    from nilearn.datasets import load_mni152_wm_template  # slow to import

    template = load_mni152_wm_template(resolution=resolution)
    inside = template.get_fdata() > 0.5
    mask = nib.Nifti1Image(inside.astype(np.uint8), template.affine)
    mask.set_sform(template.affine, "mni")
    return mask, 0.3 + 0.3 * template.get_fdata()[inside]


def simulate_image(mask: Any, means: Floats, rng: np.random.Generator) -> Any:
    inside, dense = np.asarray(mask.dataobj) > 0, np.zeros(mask.shape, np.float32)
    dense[inside] = means + NOISE_SD * smooth_noise(rng, inside, 1)[0]
    return nib.Nifti1Image(dense, mask.affine, mask.header, dtype=np.float32)


def mask_millimetres(mask: Any) -> Floats:
    return nib.affines.apply_affine(mask.affine, np.argwhere(mask.dataobj))
