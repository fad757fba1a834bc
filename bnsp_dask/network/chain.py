"""Starting a chain, advancing it, and reading its draws in the user's units."""

from collections.abc import Callable, Iterator

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.kernels.state import State
from bnsp_dask.network.kernels.sweep import Trace, empty_trace, run_sweeps
from bnsp_dask.network.model import Model
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import NetworkSettings

Draws = dict[str, Floats]

_FADING = np.geomspace(2, 0.02, 20)  # in sds of the response


def dispersed_start(model: Model, rank: int, rng: np.random.Generator) -> State:
    """A start that differs between chains in its nodes, its signs and every scale."""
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
            "exactly, with no noise, or when --no-standardize meets very large or small values."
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
    """A chain's next segment, from the state that the last one left. Warm-up gives no draws."""
    segment = make_schedule(settings).segments[number]
    rng = generator(settings.seed, "chain", chain, number)
    state = state or dispersed_start(model, settings.rank, rng)
    if number == 0 and segment.slot is None and not (model.prior.paper or model.prior.latent):
        _anneal(model, state, rng, segment.sweeps, settings.warmup)
        return state, {}
    trace = advance(model, state, rng, segment.sweeps, settings.warmup)
    return state, {} if segment.slot is None else posterior_draws(model, trace, rng)


def sample_in_memory(
    model: Model, settings: NetworkSettings, reduce: Callable[[Draws], Draws] = dict
) -> Iterator[Draws]:
    """The draws on (chain, draw, ...) at each check, for a fit that is one task of many.

    `reduce` turns a segment's draws into what is worth keeping. Stop when they have converged.
    """
    schedule = make_schedule(settings)
    states: list[State | None] = [None] * settings.chains
    kept: list[list[Draws]] = [[] for _ in states]
    for number in range(len(schedule.segments)):
        for chain, state in enumerate(states):
            states[chain], draws = run_segment(model, settings, chain, number, state)
            kept[chain] += [reduce(draws)] if draws else []
        if number + 1 in schedule.checks:
            yield schedule.window(number + 1).gather(kept)


def posterior_draws(model: Model, trace: Trace, rng: np.random.Generator) -> Draws:
    """A trace on all the edges and nodes. Edges that were left out hold NaN."""
    units, draws = model.units, len(trace.effects)
    effects = trace.effects * (units.response_scale / units.edge_scales)
    noise_sd = np.sqrt(trace.noise_variance) * units.response_scale
    shocks = trace.coefficients
    if not model.prior.latent:
        shocks = noise_sd[:, None] * rng.standard_normal((draws, len(units.fixed_mean)))
    fixed = units.fixed_mean - effects @ units.fixed_slopes.T + shocks @ units.fixed_root.T

    def spread_out(values: Floats, fitted: Floats, fill: float) -> Floats:
        whole = np.full((draws, len(fitted), *values.shape[2:]), fill, values.dtype)
        whole[:, fitted] = values
        return whole

    return {
        "edge_effect": spread_out(effects, units.fitted_edges, np.nan),
        "node_active": spread_out(trace.active, units.fitted_nodes, 0),
        "intercept": fixed[:, 0],
        "adjustment_effect": fixed[:, 1:],
        "noise_sd": noise_sd,
        "effective_rank": np.count_nonzero(trace.lambdas, axis=1),
        "positions": spread_out(trace.positions, units.fitted_nodes, 0),
        "lambdas": trace.lambdas,
    }
