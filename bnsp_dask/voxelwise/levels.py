"""The noise between families, between their people and within people, as screening measures it.

Screening whitens all voxels alike. Where people differ more than that, a term that varies between
them would stand out by chance, be held fixed, and use up the few degrees of freedom there are. So
each term is set against the noise at its own levels.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.voxelwise.sums import Regressors

_LEAST = 1e-6


class Noise(NamedTuple):
    """What is left once some terms are held fixed. Each array has the three levels first."""

    squares: Floats  # (level, voxel): of the residuals
    dof: Floats
    shares: Floats  # (level, column): of each of the terms' columns

    def z_scores(self, cross: Floats, columns: Integers) -> Floats:
        """Turn products with unit columns, on (voxel, column), into independent scans' z-scores."""
        shares, total = self.shares[:, columns], float(self.dof.sum())
        own_dof = (1 / (1 / self.dof @ shares**2)).astype(np.float32)  # Satterthwaite (1946)
        explained = (cross**2 / (own_dof * self.variances(shares))).clip(max=1 - _LEAST)
        # The likelihood ratio is kept, and the dof become those of all the scans.
        explained = -np.expm1(own_dof / total * np.log1p(-explained))
        return np.copysign(np.sqrt(total * explained), cross)

    def variances(self, shares: Floats) -> Floats:
        """Give the variance of columns' products on (voxel, column), from their `shares`."""
        return self.squares.T @ (shares / self.dof[:, None]).astype(np.float32)


class Levels:
    """Sums of squares and of products at each level, of the terms' columns and the residuals."""

    squares: Floats  # (level, voxel)
    cross: Floats  # (level, column, voxel)

    def __init__(self, regressors: Regressors, basis: Floats, columns: Floats) -> None:
        """Take the adjustment's basis and the terms' unit columns, both whitened."""
        weights = regressors.inverse_noise
        self._means = [
            summing_matrix(unit, weights / np.sqrt(np.bincount(unit, weights**2))[unit])
            for unit in (regressors.family, regressors.person)
        ]
        self._columns = self._nested(columns)
        self._grams = _split([x.T @ x for x in self._columns])
        self._dof = _split([len(x) - np.square(x).sum() for x in self._nested(basis)])

    def measure(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Give some voxels' parts of `squares` and `cross`."""
        nested = self._nested(residuals)
        pairs = zip(self._columns, nested, strict=True)
        squares = _split([np.einsum("sv,sv->v", x, x) for x in nested])
        return squares, _split([columns.T @ x for columns, x in pairs])

    def given(self, held: Integers) -> Noise:
        """Regress the residuals and all the columns on some `held` columns."""
        rows, cross = self._grams[:, held], self.cross[:, held]
        among = rows[..., held]
        inverse = np.linalg.pinv(among.sum(axis=0), _LEAST, hermitian=True)

        def left(squares: Floats, products: Floats) -> Floats:
            slopes = inverse @ products.sum(axis=0)
            return (squares - (slopes * (2 * products - among @ slopes)).sum(axis=1)).clip(_LEAST)

        own = left(np.diagonal(self._grams, axis1=1, axis2=2), rows)
        dof = np.maximum(self._dof - (inverse * among).sum(axis=(1, 2)), 1)
        return Noise(left(self.squares, cross).astype(np.float32), dof, own / own.sum(axis=0))

    def _nested(self, columns: Floats) -> list[Floats]:
        """Give the families' and the people's means, as coordinates, and then the scans' values."""
        return [*(each @ columns for each in self._means), columns]


def _split(nested: list[Floats]) -> Floats:
    return np.diff(nested, axis=0, prepend=0)
