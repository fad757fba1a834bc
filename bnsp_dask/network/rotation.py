"""The one decomposition that a fit needs: the subjects turned onto their connectomes' eigenvectors.

With W the whitening of the noise, and X the scaled edges less their fit by the covariates,

    W [1, adjustment] = axes[:, :c] inverse(root)        W X = axes design'

The columns of `design` are orthogonal, and the first c are zero. Traits of the same subjects can
share all this.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.network.weights import edge_blocks

_NEGLIGIBLE = 1e-10  # an eigenvalue, over the number of weights


class Rotation(NamedTuple):
    design: Floats  # (edge, row), single precision
    axes: Floats  # (subject, row), orthonormal, single precision
    squares: Floats  # (row): the sums of squares of the design's columns
    root: Floats  # from the covariates' rows to their coefficients
    slopes: Floats  # (covariate, edge): of the scaled edges on the covariates

    @property
    def covariates(self) -> int:
        """The number of rows that the intercept and the adjustment take."""
        return len(self.root)

    @property
    def dof(self) -> int:
        return len(self.axes) - self.covariates

    @property
    def unspanned(self) -> float:
        """The mean squared distance of a subject's edges from the span of all the others'."""
        alone = np.einsum("sr,sr->s", self.axes, self.axes) > 1 - 1e-4  # the rest lie in that span
        shares = np.square(self.axes[alone, self.covariates :])
        inverse = shares @ (1 / self.squares[self.covariates :])
        return float((1 / inverse[inverse > 1e-6 / self.squares.max()]).sum() / len(self.axes))


class Covariates(NamedTuple):
    """The intercept and the adjustment, whitened, as a QR decomposition."""

    whitening: sparse.csr_array
    fixed: Floats
    triangle: Floats

    @classmethod
    def of(cls, adjustment: Floats, whitening: sparse.csr_array) -> "Covariates":
        columns = np.column_stack([np.ones(len(adjustment)), adjustment])
        return cls(whitening, *np.linalg.qr(whitening @ columns))

    @property
    def root(self) -> Floats:
        return np.linalg.inv(self.triangle)

    def slopes(self, weights: Floats, scales: Floats) -> Floats:
        return self.root @ (self.whitening.T @ self.fixed).T @ weights / scales

    def adjusted(self, weights: Floats, scales: Floats, slopes: Floats) -> Floats:
        return self.whitening @ (weights / scales) - self.fixed @ (self.triangle @ slopes)


def leading(gram: Floats, unadjusted: Callable[[], float]) -> tuple[Floats, Floats]:
    """Give the eigenvalues that are not rounding error, with their vectors.

    `unadjusted` sums the scaled edges' variances, to judge by if the covariates leave nothing.
    """
    values, vectors = linalg.eigh(gram, overwrite_a=True, driver="evd")
    size = unadjusted() if values[-1] < 1 else values.sum()
    if not (kept := values > _NEGLIGIBLE * size).any():
        raise BnspError("Every edge can be computed from the adjustment covariates.")
    return values[kept], vectors[:, kept]


def rotate(
    weights: Floats, scales: Floats, adjustment: Floats, whitening: sparse.csr_array
) -> Rotation:
    """Decompose the smaller of the two Gram matrices: the subjects', or the edges'."""
    (subjects, edges), covariates = weights.shape, Covariates.of(adjustment, whitening)
    count, blocks = len(covariates.triangle), edge_blocks(edges)
    slopes = covariates.slopes(weights, scales)

    def adjusted(block: slice) -> Floats:
        return covariates.adjusted(weights[:, block], scales[block], slopes[:, block])

    def unadjusted() -> float:
        return np.square(weights.std(axis=0) / scales).sum()

    if subjects <= edges:
        gram = np.zeros((subjects, subjects))
        for part in map(adjusted, blocks):
            gram += part @ part.T
        squares, axes = leading(gram, unadjusted)
        design = np.zeros((edges, count + len(squares)), np.float32)
        for block in blocks:
            design[block, count:] = adjusted(block).T @ axes
    else:
        whole = adjusted(np.s_[:])
        squares, vectors = leading(whole.T @ whole, unadjusted)
        axes = whole @ (vectors / np.sqrt(squares))
        design = np.hstack([np.zeros((edges, count)), vectors * np.sqrt(squares)], dtype=np.float32)
    return Rotation(
        np.ascontiguousarray(design),
        np.ascontiguousarray(np.hstack([covariates.fixed, axes], dtype=np.float32)),
        np.concatenate([np.zeros(count), squares]),
        covariates.root,
        slopes,
    )
