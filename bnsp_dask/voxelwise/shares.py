"""Each voxel's shares of variance between families, people and scans.

They maximise the restricted likelihood (REML) on a grid. Voxels in one cell of it then share the
design's Gram matrix, as in FEMA (Parekh et al. 2024), and so the kernels need no change.
"""

import functools
from collections.abc import Callable

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.kernels.intercepts import add_likelihood_parts
from bnsp_dask.voxelwise.sums import Regressors, slabs

# The grid's first axis is log(1 + scans to a family * both ratios), so that rounding moves a
# standard error by at most a quarter of a step. Its second is the family's part of the two.
_STEP, _LEVELS, _SPLITS = 0.12, 80, 13
# The moves of the search, on those axes. The fixed effects are fitted again between the rounds.
_ROUNDS = (
    ((20, 0), (10, 0), (5, 0), (0, 3), (3, 0), (0, 2), (1, 0), (0, 1)),
    ((2, 0), (0, 2), (1, 0), (0, 1)),
)
_MOST_TERM_COLUMNS, _FEW_REPEATS = 64, 3


class Shares:
    """The estimator of the variance ratios, for one design."""

    def __init__(self, regressors: Regressors) -> None:
        self.covariance, self.basis = regressors.covariance, _fixed_effects(regressors)
        nesting = self.covariance.nesting
        both = np.expm1(_STEP * np.arange(_LEVELS)) * nesting.families / len(self.basis)
        split = np.array([float(nesting.has_relatives)])
        if nesting.has_relatives and nesting.has_visits:
            split = np.linspace(0, 1, _SPLITS)
        self.grid = np.array([np.outer(both, split), np.outer(both, 1 - split)])

    def penalties(self) -> Floats:
        """Give the part of minus twice the log likelihood that is the same for all voxels.

        A prior, worth at most one degree of freedom, keeps a few repeats from passing for no noise.
        """
        cells = np.moveaxis(self.grid, 0, -1)
        sizes = [
            [np.linalg.slogdet(self.covariance.gram(self.basis, ratios))[1] for ratios in row]
            for row in cells
        ]
        repeats = len(self.basis) - self.covariance.nesting.families
        return np.array(sizes) + min(_FEW_REPEATS / repeats, 1) * np.log1p(self.grid.sum(axis=0))

    def estimate(self, values: Floats, penalties: Floats) -> Floats:
        """Give the ratios on (2, voxel), from values on (subject, voxel) with NaN for missing."""

        @functools.cache
        def inverse_gram(level: int, split: int) -> Floats:
            gram = self.covariance.gram(self.basis, self.grid[:, level, split])
            return np.linalg.inv(gram.astype(float))

        return np.hstack([self._search(slab, penalties, inverse_gram) for slab in slabs(values)])

    def _search(
        self, values: Floats, penalties: Floats, inverse_gram: Callable[..., Floats]
    ) -> Floats:
        present, basis, covariance = ~np.isnan(values), self.basis, self.covariance
        residuals = unit_residuals(values, present, covariance.inverse_noise, basis)
        residuals = np.ascontiguousarray(residuals, float)
        cells = np.array(penalties.shape)[:, None] // 2 + np.zeros(values.shape[1], int)
        for number, moves in enumerate(_ROUNDS):
            if number:
                pulls = covariance.solve(residuals, self.grid[:, *cells], present).T @ basis
                # This step is exact where nothing is missing, and falls a little short elsewhere.
                steps = [
                    inverse_gram(*cell) @ pull
                    for cell, pull in zip(cells.T.tolist(), pulls, strict=True)
                ]
                residuals -= basis @ np.transpose(steps) * present
            cells = _descend(
                self._deviance(residuals, present, penalties), cells, moves, penalties.shape
            )
        return self.grid[:, *cells]

    def _deviance(
        self, residuals: Floats, present: Mask, penalties: Floats
    ) -> Callable[[Integers], Floats]:
        """Make the function from each voxel's cell to dof log(r' V^-1 r) + log |V| + penalty."""
        sums = self.covariance.person_sums(residuals, present)
        squares = np.einsum("sv,sv->v", residuals, residuals)
        dof = present.sum(axis=0) - self.basis.shape[1]

        def deviance(cells: Integers) -> Floats:
            absorbed, log_size = np.zeros((2, len(dof)))
            ratios = np.ascontiguousarray(self.grid[:, *cells])
            add_likelihood_parts(self.covariance.runs, *sums, ratios, absorbed, log_size)
            left = np.maximum(squares - absorbed, 1e-300)
            return dof * np.log(left) + log_size + penalties[*cells]

        return deviance


def _descend(
    deviance: Callable[[Integers], Floats],
    cells: Integers,
    moves: tuple[tuple[int, int], ...],
    shape: tuple[int, ...],
) -> Integers:
    """Try each move both ways at every voxel, and keep what lowers its deviance."""
    best, last = deviance(cells), np.array(shape)[:, None] - 1
    for move in (np.array(each)[:, None] for each in moves):
        for tried in ((cells + move).clip(0, last), (cells - move).clip(0, last)):
            if (move * last).any():
                value = deviance(tried)
                cells, best = np.where(value < best, tried, cells), np.fmin(value, best)
    return cells


def _fixed_effects(regressors: Regressors) -> Floats:
    """Make a basis of the mean, the adjustment and as many terms as the families leave room for.

    Terms that vary within families come first: they use up none of that room.
    """
    nesting, columns, loadings = regressors.nesting, regressors.columns, regressors.inverse_noise
    within = regressors.share_within("family")[regressors.nuisance :]
    order = np.argsort(-within.round(1), kind="stable")[
        : min(_MOST_TERM_COLUMNS, len(columns) // 3)
    ]
    room = max(nesting.families / 2 - regressors.nuisance, 1.5)
    chosen = columns[:, order[np.cumsum(1 - within[order]) <= room]]
    axes, sizes, _ = np.linalg.svd(
        np.column_stack([loadings / np.linalg.norm(loadings), regressors.basis, chosen]),
        full_matrices=False,
    )
    return np.ascontiguousarray(axes[:, sizes > 1e-6])
