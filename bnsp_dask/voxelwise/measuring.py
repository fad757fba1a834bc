"""A term's evidence at every voxel, with what is needed to judge it: samples of the noise."""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.term_model import Cell, TermModel

_STEP = 0.25  # between cells, so that a standard error is right to about 3%


class Measured(NamedTuple):
    """Each array has voxels first."""

    t: Floats  # (voxel, column): orthonormal columns' estimates, over the residuals' sd
    dof: Floats  # of those residuals
    excess: Floats  # the variance of t by the families' own scores, over that by the model
    excess_dof: Floats
    probes: Floats  # (voxel, probe): maps that are correlated over space as t's noise is


def measure_term(model: TermModel, values: Floats) -> Measured:
    """Measure the term in values on (subject, voxel), with NaN for missing."""
    return Measured(*model.by_cell(values, _STEP, _Measuring, _Measuring.measure))


class _Measuring(Cell):
    def __init__(self, model: TermModel, ratios: Floats) -> None:
        super().__init__(model, ratios)
        # Each family's part of the scores' variance, and what fitting leaves of it.
        self._shares = self.by_family(self.solved_term).swapaxes(0, 1)  # (family, column, column)
        by_basis = self.by_family(self.solved_basis) * self.by_family(self.to_coefficients.T)
        taken = by_basis.sum(axis=(0, 2)) + np.square(self._shares).sum(axis=(1, 2))
        left = 1 - taken / np.maximum(self.leverages, 1e-20)
        self._restoring = np.where(left > 1e-3, 1 / left.clip(1e-3), 0).astype(np.float32)

    def measure(self, values: Floats) -> Measured:
        present, width = ~np.isnan(values), self.term.shape[1]
        null, dof = self.residuals(values, present)
        partial = null.T @ self.term.astype(np.float32)
        full, gaps = (
            null - np.dot(self.solved_term.astype(np.float32), partial.T),
            ~present.all(axis=0),
        )
        full[:, gaps] *= present[:, gaps]
        if not self.dependent and gaps.any():
            partial[gaps], full[:, gaps] = self._refitted(
                values[:, gaps], null[:, gaps], partial[gaps]
            )
        explained, dof = np.square(partial).sum(axis=1), np.maximum(dof - width, 1)
        sd = np.sqrt(np.maximum(1 - explained, 1e-7) / dof)
        # Of several columns, it is the estimate's own direction whose variance counts.
        direction = partial / np.sqrt(np.maximum(explained, 1e-30))[:, None]
        scores = np.einsum("cfv,vc->fv", self.by_family(full), direction)
        pairs = (direction[:, :, None] * direction[:, None]).reshape(len(sd), -1)
        shares = self._shares.reshape(len(scores), -1) * (self._restoring > 0)[:, None]
        total, squares = (
            pairs @ shares.sum(axis=0),
            (pairs @ (shares.T @ shares) * pairs).sum(axis=1),
        )
        if not self.dependent and gaps.any():
            own = shares[self.family] @ pairs[gaps].T * present[:, gaps]
            total[gaps], squares[gaps] = own.sum(axis=0), np.square(own).sum(axis=0)
        total = np.maximum(total, 1e-12)
        return Measured(
            t=partial / sd[:, None],
            dof=dof,
            excess=self._restoring @ scores**2 / (total * sd**2),
            excess_dof=total**2 / np.maximum(squares, 1e-24),
            probes=self.probes(full),
        )

    def _refitted(self, values: Floats, null: Floats, rough: Floats) -> tuple[Floats, Floats]:
        """Give the correlations and the full residuals on just the subjects that a voxel has.

        Dependent scans go without this, which errs on the safe side.
        """
        basis, weights = (
            np.hstack([self.model.basis, self.term]),
            self.model.covariance.inverse_noise,
        )
        unit = unit_residuals(values, ~np.isnan(values), weights, basis)
        full = unit * np.einsum("sv,sv->v", unit, null)
        lengths = np.linalg.norm(null - full, axis=0) / np.linalg.norm(rough, axis=1).clip(1e-20)
        return rough * lengths[:, None], full
