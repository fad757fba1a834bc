"""The noise between families, between their people and within people, as screening measures it.

Screening whitens all voxels alike. Where people differ more than that, a term that varies between
them would stand out by chance, be held fixed, and use up the few degrees of freedom there are. So
each term is set against the noise at its own levels.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.voxelwise.sums import Regressors

_LEAST = 1e-6


class Splitter(NamedTuple):
    """Splits sums of squares into the three levels."""

    means: tuple[sparse.csr_array, ...]  # of families and of people, as rows of unit length

    @classmethod
    def of(cls, regressors: Regressors) -> "Splitter":
        weights, units = regressors.inverse_noise, (regressors.family, regressors.person)
        rows = (weights / np.sqrt(np.bincount(unit, weights**2))[unit] for unit in units)
        return cls(tuple(map(summing_matrix, units, rows)))

    def squares(self, columns: Floats) -> Floats:
        """Give them on (level, column)."""
        nested = [*(each @ columns for each in self.means), columns]
        return np.diff([np.einsum("sc,sc->c", x, x) for x in nested], axis=0, prepend=0)

    def levels(self, basis: Floats, columns: Floats, squares: Floats) -> "Levels":
        """Take the adjustment's basis, the terms' unit columns, and the residuals' `squares`."""
        nested = [*(each @ columns for each in self.means), columns]
        dof = np.diff([0, *map(len, nested)]) - self.squares(basis).sum(axis=1)
        return Levels(squares, dof, np.diff([x.T @ x for x in nested], axis=0, prepend=0))


class Levels(NamedTuple):
    """Each array has the levels first."""

    squares: Floats  # (level, voxel): of the unit residuals
    dof: Floats
    grams: Floats  # of the terms' columns

    def without(self, columns: Integers, root: Floats, with_values: Floats) -> "Levels":
        """Take out what some held columns explain. `root` makes them orthonormal."""
        shares = np.einsum("ac,lcd,ad->la", root, self.grams[:, columns[:, None], columns], root)
        squares = self.squares - shares @ with_values**2
        return Levels(squares, self.dof - shares.sum(axis=1), self.grams)

    def z_scores(self, cross: Floats, columns: Integers) -> Floats:
        """Turn products with unit columns, on (voxel, column), into independent scans' z-scores."""
        shares, dof = self.grams[:, columns, columns], np.maximum(self.dof, 1)
        own_dof = 1 / (1 / dof @ shares**2)  # Satterthwaite (1946)
        parts = (shares * own_dof / dof[:, None]).astype(np.float32)
        explained = cross**2 / (self.squares.T.clip(_LEAST).astype(np.float32) @ parts)
        # The likelihood ratio is kept, and the dof become those of all the scans.
        exponents = (own_dof / dof.sum()).astype(np.float32)
        explained = -np.expm1(exponents * np.log1p(-explained.clip(max=1 - _LEAST)))
        return np.copysign(np.sqrt(float(dof.sum()) * explained), cross)
