"""Starting a chain, advancing it, and reading its draws in the user's units."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.errors import BnspError, named
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.kernels.state import State
from bnsp_dask.network.kernels.sweep import Trace, empty_trace, run_sweeps
from bnsp_dask.network.model import Model
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import NetworkSettings

Draws = dict[str, NDArray[Any]]

_FADING = np.geomspace(2, 0.02, 20)  # in sds of the response


def dispersed_start(model: Model, rank: int, rng: np.random.Generator) -> State:
    """Draw a start that differs between chains in its nodes, its signs and every scale."""
    nodes, edges = len(model.data.edge_of), len(model.data.design)
    prior = model.prior

    def scatter() -> Floats:
        return np.exp(rng.uniform(-1, 1, size=1))

    active = (rng.random(nodes) < rng.uniform(0.3, 1)).astype(np.int64)
    rate = (1.0 if prior.paper else 2.0 * edges) * scatter()
    signs = rng.choice([-1.0, 1.0]) * (-1.0) ** np.arange(rank)
    return State(
        positions=rng.standard_normal((nodes, rank)) * active[:, None] * 0.3 * scatter(),
        active=active,
        lambdas=signs if prior.paper else signs * prior.lambda_scale * scatter(),
        precision=prior.wishart_dof * np.eye(rank),
        local_variances=rng.exponential(2 / rate, size=edges),
        rate=rate,
        noise_variance=np.ones(1) if prior.latent else prior.noise_scale**2 / 2 * scatter(),
        response=model.data.response.copy(),
        rescale_step=np.ones(1),
    )


def advance(
    model: Model, state: State, rng: np.random.Generator, sweeps: range, warmup: int
) -> Trace:
    """Run the sweeps, keeping one for each step of the range, and change `state` in place."""
    trace = empty_trace(len(sweeps), model.data, state)
    if not run_sweeps(
        model.data, model.prior, state, rng, sweeps.start, sweeps.step, warmup, trace
    ):
        raise BnspError(
            "The sampler's arithmetic broke down. This happens when the edges give the response "
            "exactly, with no noise, or "
            f"when {named('standardize', False)} meets very large or small values."
        )
    return trace


def _anneal(
    model: Model, state: State, rng: np.random.Generator, sweeps: range, warmup: int
) -> None:
    """Begin warm-up on a response with added noise that fades.

    Faced at once with a sharp likelihood, a chain can lock in large dimensions that cancel.
    """
    response = model.data.response
    noise, folded = rng.standard_normal(len(response)), model.data.dof - len(response)
    for piece, sd in zip(np.array_split(sweeps, len(_FADING)), _FADING, strict=True):
        state.response[:] = response + sd * noise
        if folded:  # the last row stands for all the subjects beyond the edges
            state.response[-1] = np.hypot(response[-1], sd * np.sqrt(folded + 1))
        if len(piece):
            advance(model, state, rng, range(piece[0], piece[-1] + 1), warmup)
    state.response[:] = response


def run_segment(
    model: Model, settings: NetworkSettings, chain: int, number: int, state: State | None
) -> tuple[State, Draws]:
    """Run a chain's next segment from the last one's state. Warm-up gives no draws."""
    segment = make_schedule(settings).segments[number]
    rng = generator(settings.seed, "chain", chain, number)
    state = state or dispersed_start(model, settings.rank, rng)
    if number == 0 and segment.slot is None and not (model.prior.paper or model.prior.latent):
        _anneal(model, state, rng, segment.sweeps, settings.warmup)
        return state, {}
    trace = advance(model, state, rng, segment.sweeps, settings.warmup)
    return state, {} if segment.slot is None else posterior_draws(model, trace, rng)


def posterior_draws(model: Model, trace: Trace, rng: np.random.Generator) -> Draws:
    """Put a trace in the user's units, on all edges and nodes. Unfitted edges hold NaN."""
    units, draws = model.units, len(trace.effects)
    effects = trace.effects * (units.response_scale / units.edge_scales)
    noise_sd = np.sqrt(trace.noise_variance) * units.response_scale
    shocks = trace.coefficients[:, : len(units.covariate_mean)]  # random intercepts follow
    if not model.prior.latent:
        shocks = noise_sd[:, None] * rng.standard_normal((draws, len(units.covariate_mean)))
    covariates = (
        units.covariate_mean - effects @ units.covariate_slopes.T + shocks @ units.covariate_root.T
    )

    def on_all(values: NDArray[Any], fitted: Mask, fill: float) -> NDArray[Any]:
        whole = np.full((draws, len(fitted), *values.shape[2:]), fill, values.dtype)
        whole[:, fitted] = values
        return whole

    return {
        "edge_effect": on_all(effects, units.fitted_edges, np.nan),
        "node_active": on_all(trace.active, units.fitted_nodes, 0),
        "intercept": covariates[:, 0],
        "adjustment_effect": covariates[:, 1:],
        "noise_sd": noise_sd,
        "effective_rank": np.count_nonzero(trace.lambdas, axis=1),
        "positions": on_all(trace.positions, units.fitted_nodes, 0),
        "lambdas": trace.lambdas,
    }


def linear_predictor(draws: Draws, weights: Floats, adjustment: Floats) -> Floats:
    """Give intercept + covariates' effects + edges' effects, on (draw, subject)."""
    linear = draws["intercept"][:, None] + draws["adjustment_effect"] @ adjustment.T
    return linear + edge_contributions(draws["edge_effect"], weights)


def edge_contributions(effects: Floats, weights: Floats) -> Floats:
    """Sum the fitted edges' effects times their weights, on (draw, subject)."""
    fitted = np.isfinite(effects[0])
    return effects[:, fitted].astype(np.float64) @ weights[:, fitted].T
