"""What the screening and the test of each term share: weights, residuals and z-scores."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.sums import Regressors, slabs

# Gives the voxels in blocks, each on (subject, voxel) with NaN for missing.
ReadBlocks = Callable[[], Iterable[Floats]]

LEAST_TO_FLIP = 5  # with fewer families behind a term, flips cannot reach a q-value of 0.1
_LEAST_FOR_A_LEVEL = 200  # voxels


def residualised(columns: Floats, basis: Floats) -> Floats:
    """Project `basis` out of columns on (..., subject, column), and make them orthonormal."""
    axes, triangle = np.linalg.qr(columns - basis @ (basis.T @ columns))
    return axes * np.where(np.diagonal(triangle, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


def inverse_noise_levels(blocks: Iterable[Floats], basis: Floats, otherwise: Floats) -> Floats:
    """One over each subject's noise level across the voxels or, if those are few, `otherwise`."""
    squares, counts = np.zeros((2, len(basis)))
    for values, present in slices(blocks):
        residuals = unit_residuals(values, present, np.ones(len(basis)), basis)
        squares += np.square(residuals).sum(axis=1)
        counts += present.sum(axis=1)
    expected = counts * (1 - np.square(basis).sum(axis=1))
    known = (expected > _LEAST_FOR_A_LEVEL) & (squares > 0)
    inverse_noise = otherwise.copy()
    if known.any():
        levels = np.sqrt(squares[known] / expected[known])
        inverse_noise[known] = np.minimum(np.median(levels) / levels, 3)
    return inverse_noise


def transformed(regressors: Regressors, transform: Callable[[Floats], Floats]) -> Regressors:
    """The regressors with their rows weighted or whitened, and orthogonalised again."""
    basis = np.linalg.qr(transform(regressors.basis)).Q
    columns = residualised(transform(regressors.columns).T[..., None], basis)[..., 0].T
    matrix = np.column_stack([basis, columns])
    return regressors._replace(matrix=matrix, gram=matrix.T @ matrix)


def families_behind(regressors: Regressors) -> Floats:
    """Count the families that each term rests on: (sum h)^2 / sum h^2, of their leverages h."""
    leverages = np.add.reduceat(regressors.columns**2, regressors.term_start[:-1], axis=1)
    by_family = summing_matrix(regressors.family, np.ones(len(leverages))) @ leverages
    return by_family.sum(axis=0) ** 2 / np.square(by_family).sum(axis=0)


def slices(blocks: Iterable[Floats]) -> Iterator[tuple[Floats, Mask]]:
    """Values, and where they are present, a few voxels at a time."""
    return ((values, ~np.isnan(values)) for block in blocks for values in slabs(block))


def z_scores(correlations: Floats, dof: Floats) -> Floats:
    """Turn partial correlations r, on (voxel, map, column), into z-scores.

        z = r / |r| * sqrt(-dof * log(1 - |r|^2))

    |z|^2 is the likelihood ratio statistic, so it does not depend on how levels are coded.
    """
    explained = np.clip(np.einsum("vmc,vmc->vm", correlations, correlations), 1e-12, 1 - 1e-6)
    return correlations * np.sqrt(np.log1p(-explained) / explained * -dof[:, None])[..., None]
