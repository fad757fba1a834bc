"""What is said of each variant once its peak is known: the effect there, and its clump."""

import numpy as np
from scipy import special

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import Nesting, summing_matrix
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.screening.rows import Rows

CLUMPED, CLUMP_SQUARE, CLUMP_BASES = 1e-3, 0.1, 1_000_000  # a p-value, an r² and a distance


def least_squares(values: Floats, dosages: Floats, rows: Rows, nesting: Nesting) -> Floats:
    """Regress each column of values on that of dosages, both on (scan, variant), and adjust.

    Gives the effects, their standard errors and their p-values. A scan that lacks either is left
    out, as in PLINK 2's --glm.
    """
    present, weights = ~np.isnan(values + dosages), rows.inverse_noise
    units, lengths = [], []
    for each in (np.where(present, each, np.nan) for each in (values, dosages)):
        units.append(unit_residuals(each, present, weights, rows.scan_basis))
        filled = np.nan_to_num(each)
        shifted = (filled - filled.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) * present
        lengths.append(np.einsum("sv,sv,s->v", units[-1], shifted, weights))
    correlation = np.einsum("sv,sv->v", *units, dtype=float)
    dof = np.maximum(present.sum(axis=0) - rows.scan_basis.shape[1] - 1, 1)
    variance = np.maximum(1 - correlation**2, 1e-12) / dof
    if nesting.is_dependent:
        summing = summing_matrix(nesting.family, np.ones(len(weights)))
        scores = summing @ (units[1] * (units[0] - correlation * units[1]))
        families = (summing @ present > 0).sum(axis=0)
        dof = np.maximum(families - rows.scan_basis.shape[1] - 1, 1)
        variance = np.maximum(np.square(scores).sum(axis=0), 1e-24) * families / dof
    scale = lengths[0] / np.where(lengths[1] > 0, lengths[1], np.nan)
    pvalues = 2 * special.stdtr(dof, -np.abs(correlation) / np.sqrt(variance)) + 0 * scale
    return np.array([correlation * scale, np.sqrt(variance) * scale, pvalues])


def clump(unit: Floats, chromosome: Integers, position: Integers) -> Integers:
    """Give each variant's lead, of unit vectors on (variant, row) that come strongest first."""
    lead = np.full(len(unit), -1)
    for first in range(len(unit)):
        if lead[first] < 0:
            near = (chromosome == chromosome[first]) & (lead < 0)
            near = np.flatnonzero(near & (np.abs(position - position[first]) <= CLUMP_BASES))
            lead[near[np.square(unit[near] @ unit[first]) >= CLUMP_SQUARE]] = first
    return lead
