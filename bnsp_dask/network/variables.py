"""What a network result holds."""

import functools

import xarray as xr

from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, SCAN_WEIGHT, CodingAttributes
from bnsp_dask.errors import named
from bnsp_dask.network.likelihoods import LIKELIHOODS, Likelihood
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.variables import data, label

POSTERIOR = "posterior"
_PILED_UP = 0.5  # the probability of the highest rank
_draws = functools.partial(data, chunks={"chain": 1}, shards={"chain": 64})

VARIABLES = (
    *Edges.coordinates,
    data("node_probability", "node", "Probability that the region is influential"),
    data("node_selected", "node", "Whether that probability is above one half", "bool"),
    data("edge_mean", "edge", "Mean effect, in response units or probits per unit of weight"),
    data("edge_sd", "edge", "Standard deviation of the effect"),
    data("edge_lower", "edge", "2.5% quantile of the effect"),
    data("edge_upper", "edge", "97.5% quantile of the effect"),
    data("edge_qvalue", "edge", "Least false discovery rate that selects the edge"),
    data("edge_selected", "edge", "Whether the q-value is within the chosen rate", "bool"),
    data("edge_rhat", "edge", "Rank-normalised split R-hat of the effect"),
    data("edge_ess", "edge", "Bulk effective sample size of the effect"),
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
    *PARTICIPANT_VARIABLES,
    SCAN_WEIGHT,
)


class TraitAttributes(CodingAttributes):
    """What every result about a trait records."""

    settings: NetworkSettings
    response: str
    classes: list[str] | None
    averaged_within: str | None = None  # each "family" or "person", if the trait hardly varies
    likelihood_name: str | None = None  # format 1 has only the classes to go by

    @property
    def likelihood(self) -> Likelihood:
        name = self.likelihood_name or ("probit" if self.classes else "normal")
        return LIKELIHOODS[name](self.response, self.classes)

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

    def list_cautions(self, result: xr.Dataset) -> list[str]:
        cautions, rank = super().list_cautions(result), self.settings.rank
        if self.settings.preset == "paper":
            cautions.append("The paper's rule selects some edges even in pure noise.")
        if result["rank_probability"].values[-1] > _PILED_UP:
            cautions.append(f"The effective rank is at its limit of {rank}. Raise {named('rank')}.")
        return cautions
