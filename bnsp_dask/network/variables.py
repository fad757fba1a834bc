"""What a network result holds."""

import functools

import xarray as xr

from bnsp_dask.design.attributes import CodingAttributes
from bnsp_dask.errors import named
from bnsp_dask.network.likelihoods import Likelihood, Normal, Probit
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.variables import data, label

POSTERIOR = "posterior"
_PILED_UP = 0.5  # the probability of the highest rank
_draws = functools.partial(data, chain=1)

VARIABLES = (
    *Edges.coordinates,
    data("node_probability", "node", "float64", "Probability that the region is influential"),
    data("node_selected", "node", "bool", "Whether that probability is above one half"),
    data(
        "edge_mean",
        "edge",
        "float64",
        "Mean effect, in response units or probits per unit of weight",
    ),
    data("edge_sd", "edge", "float64", "Standard deviation of the effect"),
    data("edge_lower", "edge", "float64", "2.5% quantile of the effect"),
    data("edge_upper", "edge", "float64", "97.5% quantile of the effect"),
    data("edge_qvalue", "edge", "float64", "Least false discovery rate that selects the edge"),
    data("edge_selected", "edge", "bool", "Whether the q-value is within the chosen rate"),
    data("edge_rhat", "edge", "float64", "Rank-normalised split R-hat of the effect"),
    data("edge_ess", "edge", "float64", "Bulk effective sample size of the effect"),
    data("weight_floor", "edge", "float64", "Least weight that a prediction takes as it is"),
    data("weight_ceiling", "edge", "float64", "Greatest weight that a prediction takes as it is"),
    label("rank", "rank", "int32", "Number of latent dimensions in use"),
    data("rank_probability", "rank", "float64", "Probability of each effective rank"),
    label("dimension", "dimension", "int32", "Latent dimension, from the strongest"),
    label(
        "dimension_sign", "dimension", "int8", "1 if like positions raise an edge's effect, else -1"
    ),
    data(
        "latent_position",
        "node dimension",
        "float64",
        "Mean aligned position, in standardised units",
    ),
    data("latent_position_sd", "node dimension", "float64", "Standard deviation of that position"),
    label("posterior/chain", "chain", "int32", "Chain number"),
    label("posterior/draw", "draw", "int32", "Draw number, after thinning"),
    label("posterior/node", "node", "str", "Region name"),
    label("posterior/edge", "edge", "str", "The two regions, as in the root group"),
    label("posterior/covariate", "covariate", "str", "Adjustment column", optional=True),
    _draws("posterior/edge_effect", "chain draw edge", "float32", "Effect of the edge"),
    _draws("posterior/node_active", "chain draw node", "int8", "1 if the region has a position"),
    _draws("posterior/intercept", "chain draw", "float64", "Response when all else is zero"),
    _draws(
        "posterior/adjustment_effect",
        "chain draw covariate",
        "float64",
        "Effect of the adjustment column, in response units per unit of it",
        optional=True,
    ),
    _draws(
        "posterior/noise_sd",
        "chain draw",
        "float64",
        "Noise sd of a numeric trait, in its units",
        optional=True,
    ),
    _draws("posterior/effective_rank", "chain draw", "int8", "Latent dimensions in use"),
)


class TraitAttributes(CodingAttributes):
    """What every result about a trait records."""

    settings: NetworkSettings
    response: str
    classes: list[str] | None

    @property
    def likelihood(self) -> Likelihood:
        return Probit(self.response, self.classes) if self.classes else Normal(self.response)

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
        cautions, rank = [], self.settings.rank
        if self.settings.preset == "paper":
            cautions.append("The paper's rule selects some edges even in pure noise.")
        if result["rank_probability"].values[-1] > _PILED_UP:
            cautions.append(f"The effective rank is at its limit of {rank}. Raise {named('rank')}.")
        return cautions
