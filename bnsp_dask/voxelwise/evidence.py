"""Each voxel's own evidence for a term, and for its sign flips, as z-scores.

A family's score is the term's column, times the residuals without the term, summed over its scans:

    s = x' V^-1 r        z = sum of s / sqrt(sum of s^2)

If the term has no effect, each s is as likely to have the other sign, whatever its variance. So
flipping whole families' signs gives null maps (Hemerik et al. 2020), even if a group is noisier in
a part of the brain, or V is wrong. An independent scan is a family of its own.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.covariance import Covariance
from bnsp_dask.voxelwise.sums import Regressors, slabs

# Gives the voxels in blocks, each on (subject, voxel) with NaN for missing.
ReadBlocks = Callable[[], Iterable[Floats]]

LEAST_TO_FLIP = 5  # with fewer families behind a term, flips cannot reach a q-value of 0.1
_LEAST_FOR_A_LEVEL = 200  # voxels


class Noise(NamedTuple):
    """What the tests take the noise to be. It sets their power, and not their level."""

    covariance: Covariance
    ratios: Floats  # (2, voxel); zero for independent scans

    @property
    def typical(self) -> Floats:
        """The ratios that the terms' columns are adjusted with, at every voxel alike."""
        return np.median(self.ratios[:, :: 1 + self.ratios.shape[1] // 4096], axis=1)

    def solve(self, columns: Floats) -> Floats:
        """Multiply columns on (subject, ...) by the inverse of the typical V."""
        if not self.covariance.nesting.is_dependent:
            return columns
        flat = columns.reshape(len(columns), -1)
        return self.covariance.solve(flat, self.typical).reshape(columns.shape)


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


class ScoreTest:
    """The test of a term's columns, given an orthonormal basis of what is held fixed.

    Both are weighted by the scans' noise already. If `shuffled`, the subjects are too few to flip.
    They are then taken to be equally noisy, and permuted (Freedman and Lane 1983).
    """

    def __init__(self, columns: Floats, basis: Floats, noise: Noise, shuffled: bool) -> None:
        self._basis, self._noise, self._shuffled = basis, noise, shuffled
        self._nesting, solved = noise.covariance.nesting, noise.solve(basis)
        self._to_coefficients = np.linalg.solve(basis.T @ solved, solved.T)
        self.observed = self._orthonormal(columns[:, None])[:, 0]
        self._summing = [summing_matrix(self._nesting.family, each) for each in self.observed.T]
        # What is held fixed uses up degrees of freedom only where the term has its weight.
        weights = (self.observed * noise.solve(self.observed)).mean(axis=1)
        leverages = summing_matrix(self._nesting.family, np.ones(len(basis))) @ (
            basis * self._to_coefficients.T
        )
        used = np.bincount(self._nesting.family, weights) @ leverages.sum(axis=1).clip(0, 1)
        self._dof_share = 1 - (basis.shape[1] / len(basis) if shuffled else used)

    def null_columns(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw the columns of `count` null maps, on (subject, map, column)."""
        if self._shuffled:
            drawn = np.stack([rng.permutation(self.observed) for _ in range(count)], axis=1)
        else:
            signs = rng.choice([-1.0, 1.0], (self._nesting.families, count, 1))
            drawn = signs[self._nesting.family] * self.observed[:, None]
        return self._orthonormal(drawn)

    def z_maps(self, blocks: Iterable[Floats], columns: Floats) -> Floats:
        """Give z on (voxel, map, column), for columns on (subject, map, column)."""
        flat = np.ascontiguousarray(columns.reshape(len(columns), -1), np.float32)
        z: Floats = np.empty((self._noise.ratios.shape[1], *columns.shape[1:]), np.float32)
        done = 0
        for values, present in slices(blocks):
            voxels = slice(done, done := done + values.shape[1])
            residuals = self._residuals(values, present, self._noise.ratios[:, voxels])
            scores: Floats = (residuals.T @ flat).reshape(z[voxels].shape)
            count = (self._nesting.families * present.mean(axis=0)).astype(np.float32)
            if self._shuffled:
                if (gaps := ~present.all(axis=0)).any():
                    lengths = np.sqrt(np.maximum(present[:, gaps].T @ flat**2, 1e-12))
                    scores[gaps] /= lengths.reshape(scores[gaps].shape)
            else:
                scores = self._studentised(scores, residuals, count)
            z[voxels] = z_scores(scores, count * np.float32(self._dof_share))
        return z

    def _residuals(self, values: Floats, present: Mask, ratios: Floats) -> Floats:
        """Give V^-1 r, in single precision. For independent scans it has unit length."""
        covariance = self._noise.covariance
        residuals = unit_residuals(values, present, covariance.inverse_noise, self._basis)
        if not self._nesting.is_dependent:
            return residuals
        fitted = self._basis.astype(np.float32) @ (
            self._to_coefficients.astype(np.float32) @ residuals
        )
        return covariance.solve((residuals - fitted) * present, ratios, present).astype(np.float32)

    def _studentised(self, scores: Floats, residuals: Floats, families: Floats) -> Floats:
        """Scale scores by their variance over the flips, to be like correlations."""
        by_family = np.stack([each.astype(np.float32) @ residuals for each in self._summing])
        if len(by_family) == 1:
            variances = np.einsum("cfv,cfv->v", by_family, by_family) * families
            return scores / np.sqrt(np.maximum(variances, 1e-20))[:, None, None]
        by_voxel = np.ascontiguousarray(np.moveaxis(by_family, 2, 0))
        variances = (by_voxel @ by_voxel.mT).astype(float) * families[:, None, None]
        ridge = 1e-5 * np.trace(variances, axis1=1, axis2=2)[:, None, None] + 1e-20
        return scores @ _inverse_root(variances, ridge[:, 0]).astype(np.float32)

    def _orthonormal(self, columns: Floats) -> Floats:
        """Adjust each map's columns, on (subject, map, column), and give them unit variance."""
        left = columns - np.tensordot(
            self._basis, np.tensordot(self._to_coefficients, columns, 1), 1
        )
        by_map = np.moveaxis(left, 1, 0)
        grams = by_map.mT @ np.moveaxis(self._noise.solve(left), 1, 0)
        return np.moveaxis(by_map @ _inverse_root(grams, 1e-14), 0, 1)


def _inverse_root(matrices: Floats, least: Floats | float) -> Floats:
    """Give symmetric inverse square roots, which turn no column towards another."""
    sizes, axes = np.linalg.eigh(matrices)
    return axes / np.sqrt(np.maximum(sizes, least))[:, None] @ axes.mT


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
