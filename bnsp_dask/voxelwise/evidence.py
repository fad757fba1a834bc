"""What the screening and the test of each term share."""

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.voxelwise.sums import Regressors

LEAST_TO_FLIP = 5  # with fewer families behind a term, flips cannot reach a q-value of 0.1


def families_behind(regressors: Regressors) -> Floats:
    """Count the families that each term rests on: (sum h)^2 / sum h^2, of their leverages h."""
    leverages = np.add.reduceat(regressors.columns**2, regressors.term_start[:-1], axis=1)
    by_family = summing_matrix(regressors.family, np.ones(len(leverages))) @ leverages
    return by_family.sum(axis=0) ** 2 / np.square(by_family).sum(axis=0)


def correlations(residuals: Floats, present: Mask, columns: Floats) -> Floats:
    """Multiply unit residuals by unit columns, each rescaled to the subjects that a voxel has."""
    products = residuals.T @ columns
    if (gaps := ~present.all(axis=0)).any():
        squares = columns**2
        shares = present[:, gaps].T @ squares / np.maximum(squares.sum(axis=0), 1e-20)
        products[gaps] /= np.sqrt(np.maximum(shares, 1e-12))
    return products


def least_to_stand_out(terms: int) -> float:
    """Count the families whose flips can give a p-value that passes among this many terms."""
    return max(float(np.log2(terms / 0.1)) + 2, LEAST_TO_FLIP) if terms > 1 else LEAST_TO_FLIP
