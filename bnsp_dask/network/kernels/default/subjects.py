"""Each subject's shift: a latent response, or how far out an outlier lies.

The diffuse part is integrated out. Given it, a latent response would hardly move when the edges can
separate the classes (Holmes and Held 2006).
"""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.default.state import (
    Data,
    Prior,
    State,
    Workspace,
    active_pairs,
    add_scaled,
    info_and_score,
    weighted_dot,
)
from bnsp_dask.network.kernels.default.variances import correlated_with, spare_squares
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.linalg import dot
from bnsp_dask.numerics.variates import gamma, normal_between, spike_or_slab

_MOST_SUSPECTS = 256  # of a numeric trait's subjects, visited in a sweep
_CUTPOINT_STEPS = 4


@jit
def update_shifts(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw subjects' shifts, each given all the others."""
    subjects, spare_weight = len(state.shifts), work.spare_weight[0]
    # The directions beyond the rows are all of the subjects' less those of the rows.
    excess = (work.weights - spare_weight).astype(np.float32)
    pulls = (work.weights * work.residual - spare_weight * work.rotated_shifts).astype(np.float32)
    moved, outliers = np.zeros(len(excess), np.float32), np.count_nonzero(state.shifts)
    first = int(rng.integers(0, subjects))
    for turn in range(subjects if prior.latent else min(subjects, _MOST_SUSPECTS)):
        subject = (first + turn) % subjects
        old, direction = state.shifts[subject], data.basis[subject]
        info, slope = _in_the_rows(direction, excess, pulls, moved)
        for at in range(data.starts[subject], data.starts[subject + 1]):
            info += spare_weight * data.precisions[at] * (data.others[at] == subject)
        slope += spare_weight * (
            data.spare_slopes[subject] + correlated_with(data, state.shifts, subject)
        )
        if prior.latent:
            mean, sd, level = old - slope / info, 1 / math.sqrt(info), data.classes[subject]
            low, high = state.cutpoints[level], state.cutpoints[level + 1]
            new = mean + sd * normal_between(rng, (low - mean) / sd, (high - mean) / sd)
        else:
            outliers -= old != 0
            scale = prior.outlier_scale**2 * state.residual_variance[0]
            variance = 1 / gamma(rng, (1 + (old != 0)) / 2, (scale + old * old) / 2)
            log_odds = math.log(prior.outlier_odds) if outliers < prior.most_outliers else -math.inf
            # One whom a covariate fits exactly has no information, which rounding may overshoot.
            new = spike_or_slab(rng, max(info, 0.0), old * info - slope, variance, log_odds)
            outliers += new != 0
        if new != old:
            state.shifts[subject] = new
            add_scaled(moved, np.float32(new - old), direction)
    add_scaled(work.residual, 1.0, moved)
    add_scaled(work.rotated_shifts, 1.0, moved)


@inline
def _in_the_rows(
    direction: Floats, excess: Floats, pulls: Floats, moved: Floats
) -> tuple[float, float]:
    """Give the rows' part of the curvature and the slope of minus the log likelihood in a shift."""
    info = slope = np.float32(0)
    for row in range(len(direction)):
        weighted = direction[row] * excess[row]
        info += weighted * direction[row]
        slope += weighted * moved[row] + direction[row] * pulls[row]
    return np.float64(info), np.float64(slope)


@jit
def stretch_latent(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Multiply the latent responses and all their effects by one drawn factor (Liu and Wu 1999).

    No one changes class, and effects can grow far faster than one subject at a time would let them.
    """
    free = state.cutpoints[2:-1]
    squares = weighted_dot(work.residual, work.weights, work.residual)
    squares += work.spare_weight[0] * spare_squares(data, state, work)
    squares += dot(free, free) / prior.cutpoint_sd**2
    squares += dot(state.singles, state.singles) / state.single_variance[0]
    pairs = active_pairs(state.active.sum())
    squares += pairs * weighted_dot(state.lambdas, work.lambda_precisions, state.lambdas)
    count = len(state.shifts) + len(free)
    count += int(np.count_nonzero(state.singles) + np.count_nonzero(state.lambdas))
    growth = math.sqrt(gamma(rng, count / 2, squares / 2))
    for values in (
        state.shifts,
        state.singles,
        state.lambdas,
        state.cutpoints,
        work.residual,
        work.rotated_shifts,
    ):
        for index in range(len(values)):
            values[index] *= growth


@jit
def update_cutpoints(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Move each free cutpoint, and stretch the latent responses of its two classes along with it.

    Left in place, they would pin it between its two nearest neighbours.
    """
    for cut in range(2, len(state.cutpoints) - 1):
        below, old, above = state.cutpoints[cut - 1 : cut + 2]
        drag, rotated = np.zeros(len(state.shifts)), np.zeros(len(work.residual))
        lower = upper = 0
        for subject, shift in enumerate(state.shifts):
            if data.classes[subject] == cut - 1:
                drag[subject], lower = (shift - below) / (old - below), lower + 1
            elif data.classes[subject] == cut:
                drag[subject], upper = 1 - (shift - old) / (above - old), upper + 1
            if drag[subject] != 0:
                add_scaled(rotated, drag[subject], data.basis[subject])
        info, slope = info_and_score(rotated, work)
        spare_info, spare_slope = -dot(rotated, rotated), -dot(rotated, work.rotated_shifts)
        for subject in range(len(drag)):
            spare_info += drag[subject] * correlated_with(data, drag, subject)
            spare_slope += drag[subject] * correlated_with(data, state.shifts, subject)
        info += work.spare_weight[0] * spare_info + 1 / prior.cutpoint_sd**2
        slope += work.spare_weight[0] * spare_slope + old / prior.cutpoint_sd**2
        change = density = 0.0
        for _ in range(_CUTPOINT_STEPS):
            step = 10 ** rng.uniform(-0.5, 0.7) / math.sqrt(lower + upper + 1)
            proposed = change + step * rng.standard_normal()
            if below < old + proposed < above:
                new_density = lower * math.log1p(proposed / (old - below))
                new_density += upper * math.log1p(-proposed / (above - old))
                new_density -= proposed * (slope + info * proposed / 2)
                if -rng.standard_exponential() < new_density - density:
                    change, density = proposed, new_density
        state.cutpoints[cut] += change
        add_scaled(state.shifts, change, drag)
        add_scaled(work.residual, change, rotated)
        add_scaled(work.rotated_shifts, change, rotated)
