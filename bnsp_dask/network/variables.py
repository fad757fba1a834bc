"""What a network result holds."""

import functools

import numpy as np
import xarray as xr

from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, SCAN_WEIGHT, CodingAttributes
from bnsp_dask.errors import named
from bnsp_dask.network.likelihoods import LIKELIHOODS, Likelihood
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.variables import Variable, data, label

POSTERIOR, PREDICTIVE, LOG_LIKELIHOOD = "posterior", "predictive", "log_likelihood"
ZERO_ODDS = 0.5  # a priori, dimension r is unused with odds r times this; in the paper, nearly so
ASSOCIATED = 0.05  # the level of the test of association
_MOVED = 0.25  # the share of the rank's prior probability that the data must move
_PILED_UP = 0.5  # the probability of the highest rank
_draws = functools.partial(data, chunks={"chain": 1}, shards={"chain": 64})
_newer = functools.partial(data, optional=True)  # than format 1


def _summaries(name: str, dim: str, what: str) -> tuple[Variable, ...]:
    return (
        _newer(name, dim, f"Mean of {what}"),
        _newer(f"{name}_lower", dim, "Its 2.5% quantile"),
        _newer(f"{name}_upper", dim, "Its 97.5% quantile"),
        _newer(f"{name}_qvalue", dim, "Least false discovery rate at which it has a sign"),
    )


VARIABLES = (
    *Edges.coordinates,
    data("node_probability", "node", "Probability that the region is influential"),
    _newer(
        "node_qvalue", "node", "Least false discovery rate that selects it; 1 if it is unlikely"
    ),
    data("node_selected", "node", "Whether the q-value is within the chosen rate", "bool"),
    data("edge_mean", "edge", "Mean effect, in response units or probits per unit of weight"),
    data("edge_sd", "edge", "Standard deviation of the effect"),
    data("edge_lower", "edge", "2.5% quantile of the effect"),
    data("edge_upper", "edge", "97.5% quantile of the effect"),
    data("edge_qvalue", "edge", "Least false discovery rate that selects the edge"),
    data("edge_selected", "edge", "Whether the q-value is within the chosen rate", "bool"),
    data("edge_rhat", "edge", "Rank-normalised split R-hat of the effect"),
    data("edge_ess", "edge", "Bulk effective sample size of the effect"),
    _newer("edge_support", "edge", "People with a weight that is not the median one", "int32"),
    _newer("edge_missing", "edge", "Subjects who lack it; imputed if it is fitted", "int32"),
    *_summaries("edge_pattern", "edge", "the covariance of the weight with the prediction"),
    label("system_pair", "system_pair", "A grouping and two of its systems", optional=True),
    label("system_grouping", "system_pair", "The column that groups the regions", optional=True),
    label("system_a", "system_pair", "The earlier system", optional=True),
    label("system_b", "system_pair", "The later system, or the same", optional=True),
    _newer("system_edges", "system_pair", "Fitted edges that join the two", "int32"),
    *_summaries("system_effect", "system_pair", "the sum of their effects"),
    *_summaries("system_pattern", "system_pair", "their average pattern"),
    _newer("edge_correction", "edge", "What calibration adds to the effect in a prediction"),
    _newer("weight_mean", "edge", "Mean weight, which a prediction takes for a missing one"),
    _newer("weight_sd", "edge", "Standard deviation of the weight"),
    data("weight_floor", "edge", "Least weight that a prediction takes as it is"),
    data("weight_ceiling", "edge", "Greatest weight that a prediction takes as it is"),
    label("rank", "rank", "Number of latent dimensions in use", "int32"),
    data("rank_probability", "rank", "Probability of each effective rank"),
    label("dimension", "dimension", "Latent dimension, from the strongest", "int32"),
    label(
        "dimension_sign", "dimension", "1 if like positions raise an edge's effect, else -1", "int8"
    ),
    data("latent_position", "node dimension", "Mean aligned position, in standardised units"),
    data("latent_position_sd", "node dimension", "Standard deviation of that position"),
    label("component", "component", "Source of variance: family, person or scan", optional=True),
    data(
        "variance_share",
        "component",
        "For dependent scans, the share of the variance that edges and covariates leave",
        optional=True,
    ),
    label("posterior/chain", "chain", "Chain number", "int32"),
    label("posterior/draw", "draw", "Draw number, after thinning", "int32"),
    label("posterior/node", "node", "Region name"),
    label("posterior/edge", "edge", "The two regions, as in the root group"),
    label("posterior/covariate", "covariate", "Adjustment column", optional=True),
    _draws("posterior/edge_effect", "chain draw edge", "Effect of the edge", "float32"),
    _draws("posterior/node_active", "chain draw node", "1 if the region has a position", "int8"),
    _draws("posterior/intercept", "chain draw", "Response when all else is zero"),
    _draws(
        "posterior/adjustment_effect",
        "chain draw covariate",
        "Effect of the adjustment column, in response units per unit of it",
        optional=True,
    ),
    _draws(
        "posterior/noise_sd",
        "chain draw",
        "Noise sd of a numeric trait, in its units, with any random intercepts",
        optional=True,
    ),
    _draws("posterior/effective_rank", "chain draw", "Latent dimensions in use", "int8"),
    _draws(
        "posterior/variance_explained",
        "chain draw",
        "The edges' share of what the covariates leave of the variance, or of the latent one",
        optional=True,
    ),
    _draws(
        "posterior/scale_power",
        "chain draw",
        "0 if effects are of low rank per sd of weight, and 1 if per unit",
        optional=True,
    ),
    _draws(
        "posterior/cutpoints",
        "chain draw cutpoint",
        "Bounds between an ordinal trait's classes, in probits; the first is 0",
        optional=True,
    ),
    _draws(
        "predictive/edge_effect",
        "chain draw edge",
        "For a binary trait: the effect, less what the fitted subjects cannot show",
        "float32",
        optional=True,
    ),
    _draws("predictive/intercept", "chain draw", "Its intercept", optional=True),
    _draws("predictive/adjustment_effect", "chain draw covariate", "Its others", optional=True),
    label("log_likelihood/chain", "chain", "Chain number", "int32", optional=True),
    label("log_likelihood/draw", "draw", "Draw number, after thinning", "int32", optional=True),
    _draws(
        "log_likelihood/response",
        "chain draw observation",
        "Of each fitted subject, or average of scans, given the others",
        "float32",
        optional=True,
    ),
    *PARTICIPANT_VARIABLES,
    SCAN_WEIGHT,
)


class TraitAttributes(CodingAttributes):
    """What every result about a trait records."""

    settings: NetworkSettings
    response: str
    classes: list[str] | None
    rest: tuple[str, ...] = ()  # the classes that were taken together, against the positive one
    averaged_within: str | None = None  # each "family" or "person", if the trait hardly varies
    likelihood_name: str | None = None  # format 1 has only the classes to go by

    @property
    def likelihood(self) -> Likelihood:
        name = self.likelihood_name or ("probit" if self.classes else "normal")
        return LIKELIHOODS[name](self.response, self.classes, self.rest)

    @property
    def remedy(self) -> str:
        return self.settings.how_to_sample_longer


class Attributes(TraitAttributes):
    transform: str | None
    edges_fitted: int
    max_rhat: float
    min_ess: float
    sweeps: int
    thinning: int
    draws: int
    can_continue: bool = False  # with a higher max_draws, from the work that it keeps
    # Format 1 has none of the rest.
    values_imputed: int = 0
    association_p: float | None = None
    variance_explained: tuple[float, float, float] | None = None  # mean, and 95% interval
    loo_variance_explained: float | None = None
    calibration_slope: float | None = None
    covariate_correction: list[float] | None = None  # as `edge_correction`; the intercept's first

    @property
    def is_associated(self) -> bool:
        return self.association_p is not None and self.association_p <= ASSOCIATED

    def list_cautions(self, result: xr.Dataset) -> list[str]:
        cautions, rank = super().list_cautions(result), self.settings.rank
        if self.settings.preset == "paper":
            cautions.append("The paper's rule selects some edges even in pure noise.")
        if learned_the_rank(result) and result["rank_probability"].values[-1] > _PILED_UP:
            cautions.append(f"The effective rank is at its limit of {rank}. Raise {named('rank')}.")
        return cautions


def learned_the_rank(result: xr.Dataset) -> bool:
    """Say whether regions were found, and the data moved the effective rank from its prior."""
    prior = np.ones(1)
    for dimension in result["rank"].values[1:]:
        prior = np.convolve(prior, [ZERO_ODDS * dimension, 1]) / (1 + ZERO_ODDS * dimension)
    moved = np.abs(result["rank_probability"].values - prior).sum() / 2
    return bool(moved > _MOVED and result["node_selected"].values.any())


def learned_the_variance(result: xr.Dataset) -> bool:
    """Say whether anything was found. If not, the variance explained mostly echoes its prior."""
    attrs = Attributes.of(result)
    found = attrs.settings.preset != "paper" and result["edge_selected"].values.any()
    return attrs.variance_explained is not None and (attrs.is_associated or bool(found))
