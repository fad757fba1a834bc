"""One sweep of the collapsed Gibbs sampler, and a run of sweeps."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.network.kernels.dimensions import dimension_fits, update_scale, update_signs
from bnsp_dask.network.kernels.nodes import update_nodes, update_precision
from bnsp_dask.network.kernels.noise import update_noise
from bnsp_dask.network.kernels.state import Data, Prior, State, Workspace, new_workspace
from bnsp_dask.network.kernels.unstructured import (
    update_effects,
    update_local_variances,
    update_rate,
)
from bnsp_dask.numerics.jit import Floats, Integers, jit, kernel


class Trace(NamedTuple):
    """Draws, on the first axis, in the sampler's units."""

    effects: Floats
    active: Integers
    signs: Floats
    noise_variance: Floats


def empty_trace(draws: int, state: State) -> Trace:
    return Trace(
        np.zeros((draws, len(state.local_variances))),
        np.zeros((draws, len(state.active)), np.int64),
        np.zeros((draws, len(state.signs))),
        np.zeros(draws),
    )


@jit
def sweep(
    data: Data,
    prior: Prior,
    state: State,
    work: Workspace,
    rng: np.random.Generator,
    tuning: float,
    hold_signs: bool,
) -> None:
    # These updates integrate the unstructured part out ...
    update_noise(data, prior, state, work, rng, tuning)
    update_nodes(data, prior, state, work, rng)
    fits = dimension_fits(data, state, work)
    if not hold_signs:
        update_signs(state, work, fits, rng)
    if prior.adaptive:
        update_scale(prior, state, work, fits, rng)
    # ... so it is redrawn before anything conditions on it.
    update_effects(data, state, work, rng)
    update_local_variances(state, work, rng)
    update_rate(prior, state, rng)
    update_precision(prior, state, rng)


@kernel
def run_sweeps(
    data: Data,
    prior: Prior,
    state: State,
    rng: np.random.Generator,
    first: int,
    warmup: int,
    trace: Trace,
) -> bool:
    """Fill the trace, from sweep number `first`. Returns False if the arithmetic broke down."""
    work = new_workspace(data)
    for draw in range(len(trace.effects)):
        number = first + draw
        tuning = 1 / math.sqrt(number + 4) if number < warmup else 0.0
        # A dimension that is switched off early seldom returns, so all stay on for a while.
        sweep(data, prior, state, work, rng, tuning, number < warmup // 2)
        if not math.isfinite(state.noise_variance[0] + state.rate[0]):
            return False
        _record(state, work, trace, draw)
    return True


@jit
def _record(state: State, work: Workspace, trace: Trace, draw: int) -> None:
    for edge, effect in enumerate(work.effects):
        trace.effects[draw, edge] = effect
    for node, active in enumerate(state.active):
        trace.active[draw, node] = active
    for dimension, sign in enumerate(state.signs):
        trace.signs[draw, dimension] = sign
    trace.noise_variance[draw] = state.noise_variance[0]
