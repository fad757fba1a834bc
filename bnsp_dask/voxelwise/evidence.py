"""Each voxel's own evidence for a term, and for its sign flips, as z-scores.

A family's score is the term's column, times the residuals without the term, summed over its scans:

    s = x' V^-1 r        correlation = sum of s / sqrt(x' V^-1 x * r' V^-1 r)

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
_EXCESS = 1.3  # of a variance, which chance or a real effect easily gives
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
        self._summing = [
            summing_matrix(self._nesting.family, each)
            for each in self.observed.T.astype(np.float32)
        ]

    def null_columns(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw the columns of `count` null maps, on (subject, map, column)."""
        if self._shuffled:
            drawn = np.stack([rng.permutation(self.observed) for _ in range(count)], axis=1)
        else:
            signs = rng.choice([-1.0, 1.0], (self._nesting.families, count, 1))
            drawn = signs[self._nesting.family] * self.observed[:, None]
        return self._orthonormal(drawn)

    def z_maps(self, blocks: Iterable[Floats], columns: Floats) -> tuple[Floats, Floats]:
        """Give the z to test, on (voxel, map, column), for columns on (subject, map, column).

        Also gives the first map's plain z, on (voxel, column).
        """
        flat = np.ascontiguousarray(columns.reshape(len(columns), -1), np.float32)
        weights = flat**2 / np.maximum(np.square(flat).sum(axis=0), 1e-20)
        z: Floats = np.empty((self._noise.ratios.shape[1], *columns.shape[1:]), np.float32)
        roots, plain, done = self._model_roots(), np.empty_like(z[:, 0]), 0
        for values, present in slices(blocks):
            voxels = slice(done, done := done + values.shape[1])
            residuals = self._residuals(values, present, self._noise.ratios[:, voxels])
            scores: Floats = residuals.T @ flat
            if (gaps := ~present.all(axis=0)).any():
                scores[gaps] /= np.sqrt(np.maximum(present[:, gaps].T @ weights, 1e-12))
            scores = _times(scores.reshape(z[voxels].shape), roots[voxels])
            dof = np.maximum(present.sum(axis=0) - self._basis.shape[1], 0)
            scores = z_scores(scores, dof.astype(np.float32))
            plain[voxels] = scores[:, 0]
            if not self._shuffled:
                scores = _times(scores, self._damping(roots[voxels], residuals))
            z[voxels] = scores
        return z, plain

    def _residuals(self, values: Floats, present: Mask, ratios: Floats) -> Floats:
        """Give V^-1 r in single precision, scaled so that r' V^-1 r is one."""
        covariance = self._noise.covariance
        residuals = unit_residuals(values, present, covariance.inverse_noise, self._basis)
        if not self._nesting.is_dependent:
            return residuals
        coefficients = self._to_coefficients.astype(np.float32) @ residuals
        residuals -= self._basis.astype(np.float32) @ coefficients
        residuals *= present
        solved = covariance.solve(residuals, ratios, present).astype(np.float32)
        solved /= np.sqrt(np.maximum(np.einsum("sv,sv->v", residuals, solved), 1e-20))
        return solved

    def _model_roots(self) -> Floats:
        """Give (x' V^-1 x)^(-1/2) for each voxel's V, which makes its scores correlations."""
        ratios, width = self._noise.ratios, self.observed.shape[1]
        if not self._nesting.is_dependent:
            return np.broadcast_to(np.eye(width, dtype=np.float32), (ratios.shape[1], width, width))
        cells, cell_of = np.unique(ratios[0] + 1j * ratios[1], return_inverse=True)
        gram = self._noise.covariance.gram
        grams = np.array([gram(self.observed, np.array([x.real, x.imag])) for x in cells])
        return _inverse_root(grams, 1e-14).astype(np.float32)[cell_of]

    def _damping(self, roots: Floats, residuals: Floats) -> Floats:
        """Give factors that shrink z where the families' scores vary more than the model says.

        Else the null maps of one noisy place would set the threshold for all the others.
        """
        by_family = np.stack([each @ residuals for each in self._summing])
        scale = len(residuals) / _EXCESS
        if len(by_family) == 1:
            excess = np.einsum("cfv,cfv->v", by_family, by_family)[:, None, None] * roots**2
            return np.maximum(scale * excess, 1) ** -0.5
        by_voxel = roots @ np.ascontiguousarray(np.moveaxis(by_family, 2, 0))
        return _inverse_root(scale * by_voxel @ by_voxel.mT, 1)

    def _orthonormal(self, columns: Floats) -> Floats:
        """Adjust each map's columns, on (subject, map, column), and give them unit variance."""
        left = columns - np.tensordot(
            self._basis, np.tensordot(self._to_coefficients, columns, 1), 1
        )
        by_map = np.moveaxis(left, 1, 0)
        grams = by_map.mT @ np.moveaxis(self._noise.solve(left), 1, 0)
        return np.moveaxis(by_map @ _inverse_root(grams, 1e-14), 0, 1)


def _times(rows: Floats, matrices: Floats) -> Floats:
    """Multiply each voxel's rows by its matrix. For one column, NumPy's product would be slow."""
    return rows * matrices if matrices.shape[1] == 1 else rows @ matrices


def _inverse_root(matrices: Floats, least: float) -> Floats:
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
