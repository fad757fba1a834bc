"""Starting a chain, advancing it, and reading its draws in the user's units."""

import numpy as np

from bnsp_dask.errors import BnspError
from bnsp_dask.network.kernels.state import State
from bnsp_dask.network.kernels.sweep import Trace, empty_trace, run_sweeps
from bnsp_dask.network.model import Model
from bnsp_dask.numerics.jit import Floats


def dispersed_start(model: Model, rank: int, rng: np.random.Generator) -> State:
    """A start that differs between chains in its nodes, its signs and every scale."""
    nodes, edges = len(model.data.edge_of), len(model.data.design)
    prior = model.prior

    def scatter() -> Floats:
        return np.exp(rng.uniform(-1, 1, size=1))

    active = (rng.random(nodes) < rng.uniform(0.3, 1)).astype(np.int64)
    rate = (2.0 * edges if prior.adaptive else 1.0) * scatter()
    return State(
        positions=rng.standard_normal((nodes, rank)) * active[:, None] * 0.3 * scatter(),
        active=active,
        signs=rng.choice([-1.0, 1.0]) * (-1.0) ** np.arange(rank),
        precision=prior.wishart_freedom * np.eye(rank),
        scale=prior.low_rank_scale * scatter() if prior.adaptive else np.ones(1),
        local_variances=rng.exponential(2 / rate, size=edges),
        rate=rate,
        noise_variance=prior.noise_scale**2 / 2 * scatter(),
        rescale_step=np.ones(1),
    )


def advance(
    model: Model, state: State, rng: np.random.Generator, sweeps: range, warmup: int
) -> Trace:
    """Run the sweeps with these numbers, changing `state` in place."""
    trace = empty_trace(len(sweeps), state)
    if not run_sweeps(model.data, model.prior, state, rng, sweeps.start, warmup, trace):
        raise BnspError(
            "The sampler's arithmetic broke down. This happens when the edges give the response "
            "exactly, with no noise, or when --no-standardize meets very large or small values."
        )
    return trace


def posterior_draws(model: Model, trace: Trace, rng: np.random.Generator) -> dict[str, Floats]:
    """The variables of a result's `posterior` group. Edges that were left out hold NaN."""
    units, draws = model.units, len(trace.effects)
    effects = trace.effects * (units.response_scale / units.edge_scales)
    noise_sd = np.sqrt(trace.noise_variance) * units.response_scale
    normals = rng.standard_normal((draws, len(units.fixed_mean)))
    fixed = units.fixed_mean - effects @ units.fixed_slopes.T
    fixed += noise_sd[:, None] * (normals @ units.fixed_root.T)

    edge_effect = np.full((draws, len(units.fitted_edges)), np.nan)
    edge_effect[:, units.fitted_edges] = effects
    node_active = np.zeros((draws, len(units.fitted_nodes)), np.int8)
    node_active[:, units.fitted_nodes] = trace.active
    return {
        "edge_effect": edge_effect,
        "node_active": node_active,
        "intercept": fixed[:, 0],
        "adjustment_effect": fixed[:, 1:],
        "noise_sd": noise_sd,
        "effective_rank": np.count_nonzero(trace.signs, axis=1),
    }
