"""Each term's plain least-squares estimate at each voxel, beside the terms that are held fixed."""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import Group, Regressors, Sums, fittable_groups

_RIDGE, _SINGULAR = 1e-13, 1e-7


class Estimates(NamedTuple):
    """Each array has voxels first. NaN is what cannot be estimated."""

    # On columns, in the users' units:
    estimate: Floats
    standard_error: Floats
    # On terms:
    residual_sd: Floats  # of a scan of ordinary noise, with its family's and its person's parts
    explained: Floats  # the squared partial correlation
    dof: Floats  # of the residuals
    testable: Floats  # whether the voxel has the term's carriers and levels
    subjects: Integers


def estimate_terms(
    regressors: Regressors, sums: Sums, screened: Screened, least_subjects: int
) -> Estimates:
    voxels, widths = len(sums.squares), regressors.widths
    estimate, error = np.full((2, voxels, widths.sum()), np.nan)
    sd, explained, dof = np.full((3, voxels, len(widths)), np.nan)
    testable, subjects = np.zeros(sd.shape, bool), np.zeros(voxels, int)
    models = _models(regressors, screened)
    for group in fittable_groups(regressors, sums, least_subjects):
        at, units = group.voxels, group.units(regressors)
        subjects[at], testable[at] = group.subjects, group.testable
        for held, terms, columns in models:
            on_terms, on_columns = (at[:, None], terms), (at[:, None], columns)
            fit = _fit(group, held, columns, widths[terms])
            residual = np.sqrt(fit.unexplained / fit.dof)
            estimate[on_columns] = fit.coefficients * units[:, columns]
            scale = np.sqrt(fit.unit_variances) * units[:, columns]
            error[on_columns] = np.repeat(residual, widths[terms], axis=1) * scale
            sd[on_terms], dof[on_terms] = residual * group.value_lengths[:, None], fit.dof
            explained[on_terms] = (fit.gain / (fit.gain + fit.unexplained)).clip(0, 1 - 1e-15)
    sd *= np.sqrt(1 + sums.ratios.sum(axis=1, keepdims=True))
    return Estimates(estimate, error, sd, explained, dof, testable, subjects)


def _models(
    regressors: Regressors, screened: Screened
) -> list[tuple[Integers, Integers, Integers]]:
    """List some held columns, and the terms and columns that are estimated beside or among them."""
    alike: dict[frozenset[int], list[int]] = {}
    for term in range(len(regressors.widths)):
        itself = [term] if term in screened.held_fixed else []
        alike.setdefault(frozenset(screened.held_for(term, regressors) + itself), []).append(term)
    return [
        (regressors.columns_of(sorted(held)), np.array(terms), regressors.columns_of(terms))
        for held, terms in alike.items()
    ]


class _Fit(NamedTuple):
    """Of unit vectors. All but the first two are on terms."""

    coefficients: Floats
    unit_variances: Floats
    gain: Floats  # in R²
    unexplained: Floats
    dof: Floats


def _fit(group: Group, held: Integers, columns: Integers, widths: Integers) -> _Fit:
    """Fit some terms one at a time: those among the held columns as they are, and others added."""
    held, gram = held[group.gram.diagonal()[held] > 0], group.gram
    inverse = np.linalg.inv(gram[held[:, None], held] + _RIDGE * np.eye(len(held)))
    of_held, links = group.cross[:, held] @ inverse, gram[held[:, None], columns]
    slopes, starts = inverse @ links, np.cumsum(widths) - widths
    inside = (columns[:, None] == held).any(axis=1)
    rows = np.searchsorted(held, columns[inside])
    # A held term is taken out again. `left` is then its part of X'y, and `sizes` that of X'X.
    left = group.cross[:, columns] - of_held @ links
    sizes = gram.diagonal()[columns] - (links * slopes).sum(axis=0)
    sizes[inside] = 1 / inverse.diagonal()[rows]
    left[:, inside] = of_held[:, rows] * sizes[inside]
    variances = 1 / np.where(sizes > _SINGULAR, sizes, np.nan)
    coefficients = left * variances
    for start, width in zip(starts[widths > 1], widths[widths > 1], strict=True):
        span = slice(start, start + width)
        if inside[start]:
            own = np.searchsorted(held, columns[span])
            block = np.linalg.inv(inverse[own[:, None], own])
            left[:, span] = of_held[:, own] @ block
        else:
            block = gram[columns[span, None], columns[span]] - links[:, span].T @ slopes[:, span]
        estimable = np.linalg.eigvalsh(block)[0] > _SINGULAR
        covariance = np.linalg.inv(block) if estimable else np.full_like(block, np.nan)
        coefficients[:, span], variances[span] = left[:, span] @ covariance, covariance.diagonal()
    gain, added = np.add.reduceat(coefficients * left, starts, axis=1), ~inside[starts]
    unexplained = 1 - (of_held * group.cross[:, held]).sum(axis=1, keepdims=True) - gain * added
    dof = group.dof - len(held) - widths * added
    dof = np.where((dof > 0) & np.isfinite(variances[starts]), dof, np.nan)
    return _Fit(coefficients, variances, gain, np.maximum(unexplained, 1e-15), dof)
