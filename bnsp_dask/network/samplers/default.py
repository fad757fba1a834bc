"""The default model: effects of low rank, single edges, and a diffuse part, with outliers."""

import numpy as np
from scipy import special

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.network.kernels.default.state import Data, Prior, State
from bnsp_dask.network.kernels.default.sweep import Trace, empty_trace, run_sweeps
from bnsp_dask.network.regression import FAR, Regression, winsorised
from bnsp_dask.network.samplers.model import Draws, Fits, Model, breakdown
from bnsp_dask.network.samplers.search import find_start
from bnsp_dask.network.schedule import Segment
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.variables import POSTERIOR, PREDICTIVE, ZERO_ODDS
from bnsp_dask.network.weights import edges_of_nodes, fitted_graph

_COVARIATE_SD = 1.5  # the prior's, for a latent response's intercept and standardised covariates
_NEGLIGIBLE = 0.01  # a region's part in the fit, over that of a typical region which has one


class DefaultModel(Model):
    state_type, calibrates = State, True

    def __init__(self, regression: Regression, settings: NetworkSettings) -> None:
        super().__init__(regression, settings)
        self.response_scale = 1.0 if regression.likelihood.latent else _robust_scale(regression)
        self.data = _data(regression, self.response_scale)
        self.prior = _prior(regression)
        self._unspanned = regression.rotation.unspanned if regression.likelihood.classifies else 0
        if self._unspanned:
            self.groups = POSTERIOR, PREDICTIVE

    def start(self, chain: int, rng: np.random.Generator) -> State:
        classes = len(self.regression.likelihood.classes or ())
        return find_start(self.data, self.prior, self.settings, classes, chain, rng)

    def advance(self, state: State, segment: Segment, rng: np.random.Generator) -> Trace:
        draws, thin = len(segment.sweeps), segment.sweeps.step
        if segment.slot is None:
            draws, thin = 1, draws * thin
        trace = empty_trace(draws, self.data, state)
        if not run_sweeps(self.data, self.prior, state, rng, thin, np.zeros(draws), trace):
            raise breakdown()
        return trace

    def read(self, trace: Trace, rng: np.random.Generator) -> tuple[Draws, Fits]:
        data, prior, rotation = self.data, self.prior, self.regression.rotation
        count = rotation.covariates
        diffuse = trace.residual_variance * special.expit(trace.diffuse_logit)
        noise = trace.residual_variance * special.expit(-trace.diffuse_logit)
        variances = noise + diffuse * data.eigenvalues
        variances[:, :count] += prior.covariate_variance
        per_edge = diffuse * rotation.dof / rotation.squares.sum()
        effects, diffuse_fit = self._draw_diffuse(trace, per_edge, noise, variances, rng)
        kept = 1 - noise / variances[:, :count]
        rows = kept * trace.residual[:, :count]
        rows += np.sqrt(kept * noise) * rng.standard_normal(rows.shape)
        # A latent response's unit is the sd of its noise alone.
        unit = noise**-0.5 if prior.latent else np.full(noise.shape, self.response_scale)
        effects += trace.effects
        effects *= unit
        draws = self.effects_in_units(effects, unit * rows)
        draws |= self.latent_space(trace, _influential(self.regression, data, trace, variances))
        draws |= {
            "noise_sd": (unit * np.sqrt(noise))[:, 0],
            "cutpoints": unit * trace.cutpoints[:, 1:-1],
            "scale_power": trace.scale_power[:, 0],
        }
        sd = np.sqrt(trace.residual_variance)
        if not prior.latent:  # a new subject may be an outlier too
            outlying = unit * np.clip(-trace.shifts, -FAR * sd, FAR * sd)
            draws["intercept"] += outlying.mean(axis=1)
            draws["noise_sd"] = np.hypot(draws["noise_sd"], outlying.std(axis=1))
        elif self._unspanned:
            spanned = diffuse_fit[:, count:] / rotation.squares[count:]
            effects = trace.effects + spanned.astype(np.float32) @ data.design[:, count:].T
            new_unit = (noise + per_edge * self._unspanned) ** -0.5
            effects *= new_unit
            predictive = self.effects_in_units(effects, new_unit * rows)
            draws |= {f"{PREDICTIVE}/{name}": values for name, values in predictive.items()}
        fitted = data.response + trace.shifts.astype(np.float32) @ data.basis - trace.residual
        fitted[:, :count] = 0
        return draws, Fits(
            fitted=unit * (fitted + diffuse_fit),
            residual=unit * trace.residual,
            variances=unit**2 * variances,
            spare_variance=(unit**2 * noise)[:, 0],
            shifts=unit * trace.shifts,
            outlier_scale=(unit * sd)[:, 0] * prior.outlier_scale,
            outlier_chance=prior.outlier_odds / (1 + prior.outlier_odds),
        )

    def _draw_diffuse(
        self,
        trace: Trace,
        per_edge: Floats,
        noise: Floats,
        variances: Floats,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """Draw the diffuse part for all draws at once, and give it with its fit to the rows.

        A draw from its prior, of variance `per_edge`, is corrected by the ridge estimate of what it
        leaves (Bhattacharya, Chakraborty and Mallick 2016).
        """
        design = self.data.design
        effects = rng.standard_normal(trace.effects.shape, np.float32)
        effects *= np.sqrt(per_edge).astype(np.float32)
        of_prior = effects @ design
        left = trace.residual - of_prior - np.sqrt(noise) * rng.standard_normal(of_prior.shape)
        correction = per_edge * left / variances
        effects += correction.astype(np.float32) @ design.T
        return effects, of_prior + correction * self.regression.rotation.squares


def _robust_scale(regression: Regression) -> float:
    residuals = winsorised(regression.whitening @ regression.adjusted_response[1])
    return float(residuals.std() * np.sqrt(len(residuals) / regression.rotation.dof))


def _data(regression: Regression, response_scale: float) -> Data:
    rotation, likelihood, scales = (
        regression.rotation,
        regression.likelihood,
        regression.edge_scales,
    )
    subjects, rows = rotation.axes.shape
    adjusted = regression.adjusted_response[1] / response_scale
    response, beyond = regression.rotated(np.zeros(subjects) if likelihood.latent else adjusted)
    precision = regression.precision
    _, node_a, node_b, edge_of = fitted_graph(regression.weights.fitted)
    return Data(
        design=rotation.design,
        eigenvalues=rotation.squares * rotation.dof / rotation.squares.sum(),
        response=response,
        covariates=rotation.covariates,
        node_a=node_a,
        node_b=node_b,
        edge_of=edge_of,
        log_scales=np.log(scales / np.sqrt(np.mean(scales**2))),
        supported=regression.weights.supported[regression.weights.fitted],
        basis=regression.basis,
        classes=likelihood.class_numbers(regression.subjects.response),
        starts=precision.indptr.astype(np.int64),
        others=precision.indices.astype(np.int64),
        precisions=precision.data,
        spare=subjects - rows,
        spare_squares=float(beyond @ beyond),
        spare_slopes=regression.whitening.T @ beyond,
    )


def _prior(regression: Regression) -> Prior:
    latent, response = regression.likelihood.latent, regression.subjects.response
    # Without a limit, a trait that is mostly zero would be all zeros and outliers.
    differing = len(response) - np.unique(response, return_counts=True)[1].max()
    # Hundreds of regions or single edges would imitate the diffuse part, and slowly. A small atlas
    # has too few for that, so it is spared the guard, unless classes leave much to the prior.
    nodes, edges = regression.weights.fitted_nodes.sum(), len(regression.edge_scales)
    return Prior(
        latent=latent,
        covariate_variance=_COVARIATE_SD**2 * len(response) if latent else np.inf,
        # A half-Cauchy's shape of 1/2 would favour fitting a few subjects exactly, in any of
        # countless ways, between which chains hardly move.
        variance_shape=2.0,
        diffuse_shapes=(1.0, 1.0) if latent else (0.25, 0.5),
        inactive_shape=max(3.0, nodes / 5) if latent else max(1.0, nodes / 5 - 3),
        zero_odds=ZERO_ODDS,
        # Classes that the edges separate cannot tame heavy tails.
        tail_dof=6.0 if latent else 1.0,
        dimension_scale=0.5 if latent else 0.25,
        single_scale=0.2 if latent else 0.1,
        inside_shapes=(0.25, 1.0),
        outside_shapes=(0.5, edges / 2),
        single_cost=0.1 if latent else min(0.1, edges / 20_000),
        outlier_odds=0.0 if latent else 0.003,
        outlier_scale=3.0,
        most_outliers=max(1, int(differing // 10)),
        cutpoint_sd=5.0,
    )


def _influential(regression: Regression, data: Data, trace: Trace, variances: Floats) -> Mask:
    """Find the regions whose part in each draw's fit is not negligible, on (draw, node).

    A region's part is the sum of squares that its supported edges fit, each by itself, the diffuse
    part aside. It must pass one subject's noise, and not be tiny beside the other regions'.
    """
    used = np.flatnonzero(trace.effects.any(axis=0) & data.supported)
    squares = np.square(trace.effects[:, used]) * np.square(data.design[used]).sum(axis=1)
    parts = squares @ edges_of_nodes(regression.weights.fitted)[:, used].T
    information = (data.eigenvalues / variances).sum(
        axis=1, keepdims=True
    ) / regression.rotation.dof
    totals = parts.sum(axis=1, keepdims=True)
    typical = np.square(parts).sum(axis=1, keepdims=True) / np.where(totals > 0, totals, 1)
    return (parts * information > 1) & (parts > _NEGLIGIBLE * typical)
