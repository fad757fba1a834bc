"""The one decomposition that a fit needs: the subjects turned onto their connectomes' eigenvectors.

With W the whitening of the noise, and X the scaled edges less their fit by the covariates,

    W [1, adjustment] = axes[:, :c] inverse(root)        W X = axes design'

The columns of `design` are orthogonal, and the first c are zero. Traits of the same subjects can
share all this.
"""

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
        shares = np.square(self.axes)
        alone = shares.sum(axis=1) > 1 - 1e-4  # the rest lie within that span
        inverse = shares[alone, self.covariates :] @ (1 / self.squares[self.covariates :])
        return float((1 / inverse[inverse > 1e-6 / self.squares.max()]).sum() / len(shares))


def rotate(
    weights: Floats, scales: Floats, adjustment: Floats, whitening: sparse.csr_array
) -> Rotation:
    """Decompose the smaller of the two Gram matrices: the subjects', or the edges'."""
    subjects, edges = weights.shape
    fixed, triangle = np.linalg.qr(whitening @ np.column_stack([np.ones(subjects), adjustment]))
    root, count, blocks = np.linalg.inv(triangle), len(triangle), edge_blocks(edges)
    slopes = root @ (whitening.T @ fixed).T @ weights / scales

    def adjusted(block: slice) -> Floats:
        whitened = whitening @ (weights[:, block] / scales[block])
        return whitened - fixed @ (triangle @ slopes[:, block])

    def leading(gram: Floats) -> tuple[Floats, Floats]:
        values, vectors = linalg.eigh(gram, overwrite_a=True, driver="evd")
        size = np.square(weights.std(axis=0) / scales).sum() if values[-1] < 1 else values.sum()
        if not (kept := values > _NEGLIGIBLE * size).any():
            raise BnspError("Every edge can be computed from the adjustment covariates.")
        return values[kept], vectors[:, kept]

    if subjects <= edges:
        gram = np.zeros((subjects, subjects))
        for part in map(adjusted, blocks):
            gram += part @ part.T
        squares, axes = leading(gram)
        design = np.zeros((edges, count + len(squares)), np.float32)
        for block in blocks:
            design[block, count:] = adjusted(block).T @ axes
    else:
        whole = adjusted(np.s_[:])
        squares, vectors = leading(whole.T @ whole)
        axes = whole @ (vectors / np.sqrt(squares))
        design = np.hstack([np.zeros((edges, count)), vectors * np.sqrt(squares)], dtype=np.float32)
    return Rotation(
        np.ascontiguousarray(design),
        np.ascontiguousarray(np.hstack([fixed, axes], dtype=np.float32)),
        np.concatenate([np.zeros(count), squares]),
        root,
        slopes,
    )
