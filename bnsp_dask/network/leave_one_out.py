"""Predicting each subject from the others, without fitting again, and calibrating by the outcome.

Given a draw, one subject's response is normal given the others', with the diffuse part and the
covariates integrated out (Bürkner, Gabry and Vehtari 2021). Weighing the draws by one over that
density then leaves the subject out of the rest of the posterior too. A subject's relatives and
other visits are left out with them, since a new subject's would not be known.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.likelihoods import Ordinal
from bnsp_dask.network.regression import Regression, winsorised
from bnsp_dask.network.samplers.model import Draws, Fits, for_predicting

_SLOPE_SD = 0.5  # of the calibration slope's prior, about 1
_STEEPEST = 2.0
_LARGEST_GROUP = 24  # scans


class Calibration(NamedTuple):
    """What leaving one out says of a fit, and the linear term that it adds to predictions."""

    explained: float  # the share of the squared error of the covariates alone that the edges save
    slope: float  # by which the edges' part in a prediction is multiplied
    edges: Floats
    covariates: Floats  # the intercept, and the adjustment columns

    def correction(self, weights: Floats, adjustment: Floats) -> Floats:
        return correction(self.edges, self.covariates, weights, adjustment)


def correction(edges: Floats, covariates: Floats, weights: Floats, adjustment: Floats) -> Floats:
    """Give what a calibration's coefficients add to each subject's prediction."""
    fitted = np.isfinite(edges)
    return covariates[0] + adjustment @ covariates[1:] + weights[:, fitted] @ edges[fitted]


def leave_one_out(regression: Regression, draws: Draws, fits: Fits) -> tuple[Floats, Draws]:
    """Give the log likelihoods on (draw, subject), and the averages that `calibrate` pools.

    The likelihoods are of single scans given all the others, as ArviZ takes them.
    """
    groups = _groups(regression)
    errors, sds, shares = _given_the_others(regression, groups, fits)
    log_density, predictions, slopes = _predict(regression, draws, fits, errors, sds)
    response = fits.shifts + (
        0 if regression.likelihood.latent else regression.adjusted_response[1]
    )
    plain_errors, plain_sds = _given_the_covariates(regression, groups, response)
    gains = slopes * (plain_errors - errors)
    # Through the same link and outliers, or the edges would get the credit for those.
    plain = _predict(regression, draws, fits, plain_errors, plain_sds)[1]
    log_density *= np.isfinite(shares)
    # A group's joint density is taken as the product of its members', less what they repeat.
    log_weights = np.zeros(log_density.shape)
    for members in groups:
        log_weights[:, members] = -np.nansum((log_density * shares)[:, members], 2, keepdims=True)
    if len(groups[0]) < len(shares):
        alone = _given_the_others(regression, [np.arange(len(shares))[:, None]], fits)
        log_density = _predict(regression, draws, fits, *alone[:2])[0] * np.isfinite(alone[2])
    weights = special.softmax(log_weights, axis=0)
    return log_density, {
        "log_weight": special.logsumexp(log_weights, axis=0),
        "prediction": np.where(np.isfinite(shares), (weights * predictions).sum(axis=0), np.nan),
        "gain": (weights * gains).sum(axis=0),  # the edges' part in that prediction
        "without_edges": (weights * plain).sum(axis=0),
        "edge_effect": for_predicting(draws, "edge_effect").mean(axis=0, dtype=np.float64),
    }


def _predict(
    regression: Regression, draws: Draws, fits: Fits, errors: Floats, sds: Floats
) -> tuple[Floats, Floats, Floats]:
    """Give the log density of what was observed, its mean, and that mean's latent slope."""
    likelihood, observed = regression.likelihood, regression.subjects.response
    if isinstance(likelihood, Ordinal):
        means, classes = fits.shifts - errors, likelihood.class_numbers(observed)
        cuts = np.pad(draws["cutpoints"], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        low, high = ((cuts[:, classes + side] - means) / sds for side in (0, 1))
        sign = np.where(low > 0, -1, 1)  # the nearer tail keeps its digits
        density = np.abs(special.ndtr(sign * high) - special.ndtr(sign * low))
        predictions, slopes = likelihood.values[0] + np.zeros(means.shape), np.zeros(means.shape)
        for cut, step in zip(draws["cutpoints"].T, np.diff(likelihood.values), strict=True):
            above = (means - cut[:, None]) / sds
            predictions += step * special.ndtr(above)
            slopes += step * stats.norm.pdf(above) / sds
    else:
        errors, slopes = errors - fits.shifts, np.ones(())
        predictions, density = observed - errors, stats.norm.pdf(errors / sds) / sds
        if fits.outlier_chance:
            outlying = special.voigt_profile(errors, sds, fits.outlier_scale[:, None])
            density += fits.outlier_chance * (outlying - density)
    return np.log(np.maximum(density, 1e-300)), predictions, slopes


def calibrate(regression: Regression, segments: list[Draws]) -> Calibration:
    """Pool the segments' averages, and regress the errors on the edges' part in the predictions.

    The model takes the edges to be measured without error, and so shrinks too much where they are
    noisy. Cross-validated ridge regression does not, and this is the same remedy.
    """
    averages = {name: np.array([each[name] for each in segments]) for name in segments[0]}
    weights = special.softmax(averages["log_weight"], axis=0)
    prediction, gain, plain = (
        (weights * averages[name]).sum(axis=0) for name in ("prediction", "gain", "without_edges")
    )
    observed, levels = regression.subjects.response, regression.subjects.levels
    known = np.isfinite(prediction)
    errors, gain = ((observed - prediction) / levels)[known], (gain / levels)[known]
    of_covariates = ((observed - plain) / levels)[known]
    explained = 1 - errors @ errors / (of_covariates @ of_covariates)
    if not regression.likelihood.latent:
        errors = winsorised(errors)
    # Each pair of subjects enters twice, once for either one left out, which doubles the variance.
    repeats = 2 * len(observed) / sum(map(len, _groups(regression)))
    slope = 1 + gain @ errors / (gain @ gain + repeats * errors.var() / _SLOPE_SD**2)
    slope = float(np.clip(slope, 0, _STEEPEST))
    edges = (slope - 1) * averages["edge_effect"].mean(axis=0)
    scaled = edges[regression.weights.fitted] * regression.edge_scales
    return Calibration(float(explained), slope, edges, -regression.rotation.slopes @ scaled)


def _groups(regression: Regression) -> list[Integers]:
    """List who is left out together, on (group, member) for each size. A site is too many."""
    nesting = regression.subjects.nesting
    units = (nesting.family, nesting.person, np.arange(len(nesting.person)))
    unit = next(each for each in units if np.bincount(each).max() <= _LARGEST_GROUP)
    order, sizes = np.argsort(unit, kind="stable"), np.bincount(unit)[unit]
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]


def _given_the_others(
    regression: Regression, groups: list[Integers], fits: Fits
) -> tuple[Floats, Floats, Floats]:
    """Condition the shifted responses on all outside their group, as `_condition` does."""
    basis, precision = regression.basis.astype(np.float64), regression.precision
    pulls, spare_weight = fits.residual / fits.variances @ basis.T, np.zeros((len(fits.shifts), 1))
    if len(basis) > basis.shape[1]:
        beyond = fits.shifts @ precision - fits.shifts @ basis @ basis.T
        if not regression.likelihood.latent:
            beyond += regression.rotated(regression.adjusted_response[1])[1] @ regression.whitening
        spare_weight = 1 / fits.spare_variance[:, None]
        pulls += spare_weight * beyond
    return _condition(regression, groups, pulls, spare_weight, 1 / fits.variances - spare_weight)


def _given_the_covariates(
    regression: Regression, groups: list[Integers], values: Floats
) -> tuple[Floats, Floats]:
    """Predict values on (draw, subject) from the others', with no edge: give errors and sds."""
    basis = regression.basis[:, : regression.rotation.covariates].astype(np.float64)
    values = values - values.mean(axis=1, keepdims=True)
    pulls = values @ regression.precision - values @ basis @ basis.T
    variance = (values * pulls).sum(axis=1, keepdims=True) / regression.rotation.dof
    errors, sds, _ = _condition(
        regression, groups, pulls, np.ones((1, 1)), -np.ones((1, basis.shape[1]))
    )
    return errors, sds * np.sqrt(variance)


def _condition(
    regression: Regression, groups: list[Integers], pulls: Floats, weight: Floats, excess: Floats
) -> tuple[Floats, Floats, Floats]:
    """Give distances from the conditional means and conditional sds, on (draw, subject).

    `pulls` are the residuals times their precision, which is in each draw

        weight * the noise's precision + basis diag(excess) basis'

    Also gives the share of an independent subject that each is worth in their group. That is NaN
    if a covariate rests on the group alone, as on the only subject of a site.
    """
    errors, sds, shares = np.zeros(pulls.shape), np.zeros(pulls.shape), np.zeros(pulls.shape[1])
    for members in groups:
        size, basis = members.shape[1], regression.basis[members, : excess.shape[1]]
        rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None])
        blocks = weight[..., None, None] * regression.precision[
            rows.ravel(), columns.ravel()
        ].reshape(rows.shape)
        for member in range(size):
            products = np.multiply(basis[:, member, None], basis, dtype=np.float64)
            blocks[:, :, member] += np.tensordot(excess, products, (1, 2))
        fixed = regression.rotation.axes[members, : regression.rotation.covariates]
        known = np.linalg.matrix_norm(fixed, ord=2) < 1 - 1e-4
        blocks[:, ~known] = np.eye(size)
        covariances = 1 / blocks if size == 1 else np.linalg.inv(blocks)
        errors[:, members] = (covariances @ pulls[:, members, None])[..., 0]
        sds[:, members] = np.sqrt(np.abs(covariances.diagonal(0, -2, -1)))
        mean = covariances.mean(axis=0)
        worth = np.minimum(mean.trace(0, -2, -1) / mean.sum(axis=(1, 2)), 1)
        shares[members] = np.where(known, worth, np.nan)[:, None]
    return errors, sds, shares
