"""Measuring a cohort's scans' noise, beside the terms of a fit."""

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.values import CohortValues
from bnsp_dask.design.noise import noise_levels, unit_residuals
from bnsp_dask.voxelwise.sums import Regressors


def measure_noise(cohort: CohortValues, regressors: Regressors) -> Floats:
    """Give the scans' noise levels, on a sample of the voxels.

    Noise is what the adjustment and the terms leave. Of many terms, the leading ones will do.
    """
    values, subjects, basis = cohort.sample(), len(regressors.matrix), regressors.basis
    if regressors.of_mean:
        basis = np.column_stack([np.full(subjects, subjects**-0.5), basis])
    residuals = unit_residuals(values, ~np.isnan(values), np.ones(subjects), basis)
    explained = np.square(regressors.columns.T @ residuals).sum(axis=1)
    leading = np.argsort(-explained, kind="stable")[: (subjects - regressors.nuisance) // 3]
    if regressors.of_mean:
        leading = leading[:0]
    covariates = np.column_stack([basis[:, 1:], regressors.columns[:, leading]])
    return np.where(cohort.checked, noise_levels(values, covariates), 1)
