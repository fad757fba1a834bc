"""Predicting each subject from the others, without fitting again, and calibrating by the outcome.

Given a draw, one subject's response is normal given the others', with the diffuse part and the
covariates integrated out (Bürkner, Gabry and Vehtari 2021). Weighing the draws by one over that
density then leaves the subject out of the rest of the posterior too.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.network.likelihoods import Ordinal
from bnsp_dask.network.regression import Regression, winsorised
from bnsp_dask.network.samplers.model import Draws, Fits, for_predicting

_SLOPE_SD = 0.5  # of the calibration slope's prior, about 1
_STEEPEST = 2.0


class Calibration(NamedTuple):
    """What leaving one out says of a fit, and the linear term that it adds to predictions."""

    explained: float  # the share of the squared error of the covariates alone that the edges save
    slope: float  # by which the edges' part in a prediction is multiplied
    edges: Floats
    covariates: Floats  # the intercept, and the adjustment columns

    def correction(self, weights: Floats, adjustment: Floats) -> Floats:
        fitted = np.isfinite(self.edges)
        of_covariates = self.covariates[0] + adjustment @ self.covariates[1:]
        return of_covariates + weights[:, fitted] @ self.edges[fitted]


def leave_one_out(regression: Regression, draws: Draws, fits: Fits) -> tuple[Floats, Draws]:
    """Give the log likelihoods on (draw, subject), and the averages that `calibrate` pools."""
    likelihood, observed = regression.likelihood, regression.subjects.response
    errors, sds = _given_the_others(regression, fits)
    response = fits.shifts + (0 if likelihood.latent else regression.adjusted_response[1])
    gains = _given_the_covariates(regression, response) - errors  # the edges' part in the mean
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
        gains *= slopes
    else:
        errors -= fits.shifts
        predictions, density = observed - errors, stats.norm.pdf(errors / sds) / sds
        if fits.outlier_chance:
            outlying = special.voigt_profile(errors, sds, fits.outlier_scale[:, None])
            density += fits.outlier_chance * (outlying - density)
    log_likelihood = np.log(np.maximum(density, 1e-300)) * _predictable(regression)
    weights = special.softmax(-log_likelihood, axis=0)
    return log_likelihood, {
        "log_weight": special.logsumexp(-log_likelihood, axis=0),
        "prediction": (weights * predictions).sum(axis=0),
        "gain": (weights * gains).sum(axis=0),
        "edge_effect": for_predicting(draws, "edge_effect").mean(axis=0, dtype=np.float64),
    }


def calibrate(regression: Regression, segments: list[Draws]) -> Calibration:
    """Pool the segments' averages, and regress the errors on the edges' part in the predictions.

    The model takes the edges to be measured without error, and so shrinks too much where they are
    noisy. Cross-validated ridge regression does not, and this is the same remedy.
    """
    averages = {name: np.array([each[name] for each in segments]) for name in segments[0]}
    weights, known = special.softmax(averages["log_weight"], axis=0), _predictable(regression)
    prediction, gain = ((weights * averages[name]).sum(axis=0) for name in ("prediction", "gain"))
    observed, levels = regression.subjects.response, regression.subjects.levels
    errors, gain = ((observed - prediction) / levels)[known], (gain / levels)[known]
    of_covariates = (_given_the_covariates(regression, observed) / levels)[known]
    explained = 1 - errors @ errors / (of_covariates @ of_covariates)
    if not regression.likelihood.latent:
        errors = winsorised(errors)
    # Each pair of subjects enters twice, once for either one left out, which doubles the variance.
    slope = 1 + gain @ errors / (gain @ gain + 2 * errors.var() / _SLOPE_SD**2)
    slope = float(np.clip(slope, 0, _STEEPEST))
    edges = (slope - 1) * averages["edge_effect"].mean(axis=0)
    scaled = edges[regression.weights.fitted] * regression.edge_scales
    return Calibration(float(explained), slope, edges, -regression.rotation.slopes @ scaled)


def _given_the_others(regression: Regression, fits: Fits) -> tuple[Floats, Floats]:
    """Give each shifted response's distance from its conditional mean, and its conditional sd."""
    basis, precision = regression.basis, regression.precision
    squares = np.square(basis)
    pulls = (fits.residual / fits.variances).astype(np.float32) @ basis.T
    infos = (1 / fits.variances).astype(np.float32) @ squares.T
    if len(basis) > basis.shape[1]:
        beyond = fits.shifts @ precision - fits.shifts.astype(np.float32) @ basis @ basis.T
        if not regression.likelihood.latent:
            beyond += regression.rotated(regression.adjusted_response[1])[1] @ regression.whitening
        left = np.maximum(precision.diagonal() - squares.sum(axis=1, dtype=np.float64), 0)
        pulls = pulls + beyond / fits.spare_variance[:, None]
        infos = infos + left / fits.spare_variance[:, None]
    infos = np.where(_predictable(regression), infos, 1).astype(np.float64)
    return pulls / infos, infos**-0.5


def _given_the_covariates(regression: Regression, values: Floats) -> Floats:
    """Give the errors of predicting each subject's value from the others', with no edge."""
    basis = regression.basis[:, : regression.rotation.covariates].astype(np.float64)
    infos = regression.precision.diagonal() - np.square(basis).sum(axis=1)
    values = values - values.mean(axis=-1, keepdims=True)
    pulls = values @ regression.precision - values @ basis @ basis.T
    return pulls / np.where(_predictable(regression), infos, 1)


def _predictable(regression: Regression) -> Mask:
    """Find all but those whom a covariate fits exactly, such as the only subject of a site."""
    axes = regression.rotation.axes[:, : regression.rotation.covariates]
    return np.square(axes).sum(axis=1) < 1 - 1e-4
