"""Each voxel's own evidence for a term, and for its permutations, as z-scores."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.sums import Regressors

# Gives the voxels in blocks, each on (subject, voxel) with NaN for missing.
ReadBlocks = Callable[[], Iterable[Floats]]

_LEAST_FOR_A_LEVEL = 200  # voxels


def residualised(columns: Floats, basis: Floats) -> Floats:
    """Project `basis` out of columns on (..., subject, column), and make them orthonormal."""
    axes, triangle = np.linalg.qr(columns - basis @ (basis.T @ columns))
    return axes * np.where(np.diagonal(triangle, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


def inverse_noise_levels(blocks: Iterable[Floats], basis: Floats) -> Floats:
    """One over each subject's noise level across the voxels.

    Permuting takes subjects to be equally noisy, and patients or one site's scans often are not.
    """
    squares, counts = np.zeros((2, len(basis)))
    for values, present in _slices(blocks):
        residuals = unit_residuals(values, present, np.ones(len(basis)), basis)
        squares += np.square(residuals).sum(axis=1)
        counts += present.sum(axis=1)
    expected = counts * (1 - np.square(basis).sum(axis=1))
    known = (expected > _LEAST_FOR_A_LEVEL) & (squares > 0)
    inverse_noise = np.ones(len(basis))
    if known.any():
        levels = np.sqrt(squares[known] / expected[known])
        inverse_noise[known] = np.minimum(np.median(levels) / levels, 3)
    return inverse_noise


def whitened(regressors: Regressors, inverse_noise: Floats) -> Regressors:
    """The regressors with each subject's row over its noise level, and orthogonalised again."""
    basis = np.linalg.qr(regressors.basis * inverse_noise[:, None]).Q
    scaled = regressors.columns * inverse_noise[:, None]
    columns = residualised(scaled.T[..., None], basis)[..., 0].T
    matrix = np.column_stack([basis, columns])
    return regressors._replace(matrix=matrix, gram=matrix.T @ matrix)


def with_permutations(
    columns: Floats, basis: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """The term's residuals, and then `count` shuffles of them, on (subject, map, column).

    Shuffling the term's residuals against the values' is the scheme of Freedman and Lane (1983)
    turned round, and makes all the permutations one matrix product.
    """
    observed = residualised(columns, basis)
    shuffled = residualised(np.array([rng.permutation(observed) for _ in range(count)]), basis)
    return np.moveaxis(np.concatenate([observed[None], shuffled]), 0, 1)


def correlate(
    blocks: Iterable[Floats], inverse_noise: Floats, basis: Floats, columns: Floats
) -> tuple[Floats, Floats]:
    """Partial correlations on (voxel, column), and each voxel's degrees of freedom.

    The basis and the columns are whitened already. The columns are unit vectors orthogonal to it.
    """
    columns = np.ascontiguousarray(columns, np.float32)
    correlations, dof = [], []
    for values, present in _slices(blocks):
        gaps = ~present.all(axis=0)
        cross = unit_residuals(values, present, inverse_noise, basis).T @ columns
        if gaps.any():
            cross[gaps] /= np.sqrt(np.maximum(present[:, gaps].T @ columns**2, 1e-12))
        correlations.append(cross)
        dof.append(np.maximum(present.sum(axis=0) - basis.shape[1], 0))
    return np.concatenate(correlations), np.concatenate(dof).astype(np.float32)


def _slices(blocks: Iterable[Floats]) -> Iterator[tuple[Floats, Mask]]:
    """Values, and where they are present, in slices narrow enough for any number of subjects."""
    for block in blocks:
        for values in np.array_split(block, 1 + block.size // 2**19, axis=1):
            yield values, ~np.isnan(values)


def z_scores(correlations: Floats, dof: Floats) -> Floats:
    """Turn partial correlations r, on (voxel, map, column), into z-scores.

        z = r / |r| * sqrt(-dof * log(1 - |r|^2))

    |z|^2 is the likelihood ratio statistic, so it does not depend on how levels are coded.
    """
    explained = np.clip(np.einsum("vmc,vmc->vm", correlations, correlations), 1e-12, 1 - 1e-6)
    return correlations * np.sqrt(np.log1p(-explained) / explained * -dof[:, None])[..., None]
