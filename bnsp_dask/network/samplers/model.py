"""What the two models have in common: running a chain's segment, and the units of its draws."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.errors import BnspError, named
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.regression import Regression
from bnsp_dask.network.schedule import Segment, make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.variables import POSTERIOR, PREDICTIVE

Draws = dict[str, NDArray[Any]]


class Fits(NamedTuple):
    """How draws fit the rotated subjects, each on (draw, ...), in the units of the draws."""

    fitted: Floats  # (draw, row): by all of the edges' effects
    # What is left, with whatever the sampler integrates out still in it:
    residual: Floats  # (draw, row)
    variances: Floats  # (draw, row); infinite for a covariate with a flat prior
    spare_variance: Floats  # (draw): of the directions beyond the rows
    shifts: Floats  # (draw, subject): latent responses, or what is added to outliers
    outlier_scale: Floats  # (draw): of an outlier's Cauchy prior
    outlier_chance: float


class Model(ABC):
    """A regression with a prior, and its sampler."""

    state_type: ClassVar[Any]  # a named tuple of arrays, which is all of a checkpoint
    calibrates: ClassVar[bool] = False  # its predictions, by leaving one out
    groups: tuple[str, ...] = (POSTERIOR,)  # of which it gives draws

    def __init__(self, regression: Regression, settings: NetworkSettings) -> None:
        self.regression, self.settings = regression, settings

    @abstractmethod
    def start(self, chain: int, rng: np.random.Generator) -> Any:
        """Give a chain's first state, which is far from the other chains'."""

    @abstractmethod
    def advance(self, state: Any, segment: Segment, rng: np.random.Generator) -> Any:
        """Run a segment's sweeps, change `state` in place, and give the kernel's trace."""

    @abstractmethod
    def read(self, trace: Any, rng: np.random.Generator) -> tuple[Draws, Fits]:
        """Put a trace in the user's units, on all edges and nodes. Unfitted edges hold NaN."""

    def run_segment(self, chain: int, number: int, state: Any) -> tuple[Any, Any]:
        """Run a chain's next segment from the last one's state, or from None.

        Gives the new state and, after warm-up, what `read` gives.
        """
        segment = make_schedule(self.settings).segments[number]
        rng = generator(self.settings.seed, "chain", chain, number)
        state = state or self.start(chain, rng)
        trace = self.advance(state, segment, rng)
        return state, None if segment.slot is None else self.read(trace, rng)

    def effects_in_units(self, effects: Floats, covariate_rows: Floats) -> Draws:
        """Name the draws of the scaled edges' effects, and of the covariates' rows."""
        regression, rotation = self.regression, self.regression.rotation
        covariates = covariate_rows @ rotation.root.T - effects @ rotation.slopes.T
        if not regression.likelihood.latent:
            covariates += regression.adjusted_response[0]
        in_units = effects / regression.edge_scales.astype(effects.dtype)
        return {
            "edge_effect": on_all(in_units, regression.weights.fitted, np.nan),
            "intercept": covariates[:, 0],
            "adjustment_effect": covariates[:, 1:],
        }

    def latent_space(self, trace: Any, influential: Mask) -> Draws:
        """Name the draws of the low-rank part."""
        nodes = self.regression.weights.fitted_nodes
        return {
            "node_active": on_all(trace.active, nodes, 0),
            "node_influential": on_all(influential, nodes, False),
            "effective_rank": np.count_nonzero(trace.lambdas, axis=1),
            "positions": on_all(trace.positions, nodes, 0),
            "lambdas": trace.lambdas,
        }


def on_all(values: NDArray[Any], fitted: Mask, fill: float) -> NDArray[Any]:
    """Spread draws of what was fitted, on the second axis, over all edges or nodes."""
    if fitted.all():
        return values
    whole = np.full((len(values), len(fitted), *values.shape[2:]), fill, values.dtype)
    whole[:, fitted] = values
    return whole


def breakdown() -> BnspError:
    return BnspError(
        "The sampler's arithmetic broke down. This happens when the edges give the response "
        f"exactly, with no noise, or when {named('standardize', False)} meets very large or small "
        "values."
    )


def for_predicting(draws: Draws, name: str) -> Floats:
    return draws.get(f"{PREDICTIVE}/{name}", draws[name])


def linear_predictor(draws: Draws, weights: Floats, adjustment: Floats) -> Floats:
    """Give intercept + covariates' effects + edges' effects, on (draw, subject)."""
    linear = for_predicting(draws, "adjustment_effect") @ adjustment.T
    linear += edge_contributions(for_predicting(draws, "edge_effect"), weights)
    return for_predicting(draws, "intercept")[:, None] + linear


def edge_contributions(effects: Floats, weights: Floats) -> Floats:
    """Sum the fitted edges' effects times their weights, on (draw, subject)."""
    fitted = np.isfinite(effects[0])
    return effects[:, fitted].astype(np.float64) @ weights[:, fitted].T
