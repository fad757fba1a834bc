"""One sweep of the default sampler, and a run of sweeps."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.kernels.default.dimensions import (
    list_active_edges,
    low_rank_effect,
    update_lambda_precisions,
    update_lambdas,
    update_scale_power,
)
from bnsp_dask.network.kernels.default.nodes import update_nodes
from bnsp_dask.network.kernels.default.singles import update_singles
from bnsp_dask.network.kernels.default.state import (
    Data,
    Prior,
    State,
    Workspace,
    add_scaled,
    new_workspace,
)
from bnsp_dask.network.kernels.default.subjects import (
    stretch_latent,
    update_cutpoints,
    update_shifts,
)
from bnsp_dask.network.kernels.default.variances import set_weights, update_variances
from bnsp_dask.numerics.jit import inline, jit, kernel

_SWEEPS_TO_A_REBUILD = 32  # so that rounding in the residual cannot add up


class Trace(NamedTuple):
    """Draws, on the first axis, in the sampler's units."""

    effects: Floats  # low rank and single edges, in single precision
    residual: Floats
    active: Integers
    positions: Floats
    lambdas: Floats
    scale_power: Floats
    residual_variance: Floats
    diffuse_logit: Floats
    shifts: Floats
    cutpoints: Floats


def empty_trace(draws: int, data: Data, state: State) -> Trace:
    """A trace of zeros, for `run_sweeps` to fill."""
    edges, rows = data.design.shape
    of_state = (getattr(state, name) for name in Trace._fields[2:])
    return Trace(
        np.zeros((draws, edges), np.float32),
        np.zeros((draws, rows)),
        *(np.zeros((draws, *values.shape), values.dtype) for values in of_state),
    )


@jit
def sweep(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator, heat: float
) -> None:
    """Update every kind of parameter once. The posterior is the target only with no `heat`."""
    update_variances(data, prior, state, work, rng)
    set_weights(data, prior, state, work, heat)
    update_shifts(data, prior, state, work, rng)
    update_lambda_precisions(prior, state, work, rng)
    if prior.latent:
        update_cutpoints(data, prior, state, work, rng)
        stretch_latent(data, prior, state, work, rng)
    update_nodes(data, prior, state, work, rng)
    update_lambdas(data, prior, state, work, rng)
    update_scale_power(data, state, work, rng)
    update_singles(data, prior, state, work, rng)


@kernel
def run_sweeps(
    data: Data,
    prior: Prior,
    state: State,
    rng: np.random.Generator,
    thin: int,
    heats: Floats,
    trace: Trace,
) -> bool:
    """Fill the trace, with a heat for each draw. Returns False if the arithmetic broke down."""
    work = new_workspace(data, state)
    for draw, heat in enumerate(heats):
        for number in range(draw * thin, (draw + 1) * thin):
            if number % _SWEEPS_TO_A_REBUILD == 0:
                rebuild(data, state, work)
            sweep(data, prior, state, work, rng, heat)
        if not math.isfinite(work.residual.sum() + state.residual_variance[0]):
            return False
        _record(data, state, work, trace, draw)
    return True


@jit
def rebuild(data: Data, state: State, work: Workspace) -> None:
    """Compute the residual and the rotated shifts from the state."""
    work.rotated_shifts[:] = 0.0
    for subject, shift in enumerate(state.shifts):
        if shift != 0:
            add_scaled(work.rotated_shifts, shift, data.basis[subject])
    _copy(data.response, work.residual)
    add_scaled(work.residual, 1.0, work.rotated_shifts)
    for edge in work.edges[: list_active_edges(data, state, work)]:
        add_scaled(work.residual, -low_rank_effect(data, state, edge), data.design[edge])
    for edge, effect in enumerate(state.singles):
        if effect != 0:
            add_scaled(work.residual, -effect, data.design[edge])


@jit
def _record(data: Data, state: State, work: Workspace, trace: Trace, draw: int) -> None:
    _copy(state.singles, trace.effects[draw])
    for edge in work.edges[: list_active_edges(data, state, work)]:
        trace.effects[draw, edge] += low_rank_effect(data, state, edge)
    _copy(work.residual, trace.residual[draw])
    _copy(state.active, trace.active[draw])
    for node in range(len(state.active)):
        _copy(state.positions[node], trace.positions[draw, node])
    _copy(state.lambdas, trace.lambdas[draw])
    _copy(state.scale_power, trace.scale_power[draw])
    _copy(state.residual_variance, trace.residual_variance[draw])
    _copy(state.diffuse_logit, trace.diffuse_logit[draw])
    _copy(state.shifts, trace.shifts[draw])
    _copy(state.cutpoints, trace.cutpoints[draw])


@inline
def _copy(source: Floats | Integers, target: Floats | Integers) -> None:
    for index in range(len(source)):
        target[index] = source[index]
